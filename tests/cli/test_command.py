"""The command gives the library's answers, speaks in its own options, and keeps files safe."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import refold
from refold import Linear
from refold.cli.app import main
from refold.results.saving.formats import as_json

COMMANDS = ["bootstrap", "permute", "cv", "tune", "compare", "subset", "bag"]


def trial():
    rng = np.random.default_rng(0)
    user = np.arange(60) // 3
    x, z = rng.normal(size=(2, 60)).round(4)
    return pd.DataFrame(
        {
            "user": user,
            "arm": np.where(user % 2, "new", "old"),
            "day": rng.permutation(pd.date_range("2024-01-01", periods=60)),
            "shop": rng.choice(["north", "south", "west"], 60),
            "x": x,
            "z": z,
            "y": (2 * x + rng.normal(size=60)).round(4),
            "gappy": np.where(np.arange(60) == 7, np.nan, z**2).round(4),
        }
    )


DATA = trial()
XZ = DATA[["x", "z"]]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command line in a folder where data.csv holds DATA."""
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("data.csv", index=False)

    def run(line, status=0):
        with pytest.raises(SystemExit) as stopped:
            main(shlex.split(line))
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        return SimpleNamespace(out=printed.out, err=printed.err)

    return run


SAME = {
    "bootstrap --stat 'count()' --groups shop": lambda: refold.bootstrap(
        DATA, "count()", groups="shop", rng=1
    ),
    "bootstrap --stat 'mean(y)' --by arm --baseline old --groups user --contrast difference": (
        lambda: refold.bootstrap(DATA, "mean(y)", by="arm", baseline="old", groups="user", rng=1)
    ),
    "bootstrap --columns x,z --stat median -B 499 --level 0.9 --method basic": lambda: (
        refold.bootstrap(XZ, "median", n_resamples=499, confidence_level=0.9, method="basic", rng=1)
    ),
    "bootstrap --stat 'mean(y)' --time day --block 5 --block-kind stationary": lambda: (
        refold.bootstrap(DATA, "mean(y)", time="day", block=refold.Blocks(5, "stationary"), rng=1)
    ),
    """bootstrap --stat "mean(shop == 'west')" --stat 'mean(gappy)' --nan-policy omit""": lambda: (
        refold.bootstrap(DATA, ["mean(shop == 'west')", "mean(gappy)"], nan_policy="omit", rng=1)
    ),
    "bootstrap --stat 'mean(y)' --groups User,shop": lambda: refold.bootstrap(
        DATA, "mean(y)", groups=["user", "shop"], rng=1
    ),
    "bootstrap --stat 'mean(y)' --groups shop:user --strata arm --strata shop": lambda: (
        refold.bootstrap(DATA, "mean(y)", groups="shop:user", strata=["arm", "shop"], rng=1)
    ),
    "bootstrap --stat 'mean(y)' --by arm,shop --baseline old:west": lambda: refold.bootstrap(
        DATA, "mean(y)", by=["arm", "shop"], baseline="old:west", rng=1
    ),
    "permute --stat 'corr(z, y)' --shuffle y --time day": lambda: refold.permutation_test(
        DATA, "corr(z, y)", shuffle="y", time="day", rng=1
    ),
    "permute --stat 'mean(y)' --by shop --baseline west": lambda: refold.permutation_test(
        DATA, "mean(y)", by="shop", baseline="west", rng=1
    ),
    "cv --target y --features x,shop --groups shop:user --cv 4": lambda: refold.cross_validate(
        Linear(),
        DATA[["x", "shop"]],
        DATA.y,
        groups=DATA.groupby(["shop", "user"]).ngroup(),
        cv=4,
        rng=1,
    ),
    "bootstrap --stat 'var(y)' --jackknife": lambda: refold.jackknife(DATA, "var(y)", rng=1),
    "bootstrap --target y --features x,shop --resample wild": lambda: refold.bootstrap_model(
        Linear(), DATA[["x", "shop"]], DATA.y, resample="wild", rng=1
    ),
    "permute --columns x,y --by arm --adjust maxt --groups user": lambda: refold.permutation_test(
        DATA[["x", "y", "arm", "user"]], by="arm", groups="user", adjust="maxT", rng=1
    ),
    "permute --stat 'corr(z, y)' --shuffle y --no-studentize": lambda: refold.permutation_test(
        DATA, "corr(z, y)", shuffle="y", studentize=False, rng=1
    ),
    "permute --columns x,y --paired": lambda: refold.permutation_test(
        (DATA.x, DATA.y), paired=True, rng=1
    ),
    "cv --target y --features x,shop --groups user --cv 4 --repeats 2 --metric mae": lambda: (
        refold.cross_validate(
            Linear(),
            DATA[["x", "shop"]],
            DATA.y,
            groups=DATA.user,
            cv=refold.KFold(4, repeats=2),
            metric="mae",
            rng=1,
        )
    ),
    "cv --target y --features x,z --time day --cv 3 --gap 2 --set alpha=3": lambda: (
        refold.cross_validate(
            Linear(alpha=3), XZ, DATA.y, time=DATA.day, cv=refold.Rolling(3, gap=2), rng=1
        )
    ),
    "cv --target y --features x,z --cv 0.632": lambda: refold.cross_validate(
        Linear(), XZ, DATA.y, cv=".632", rng=1
    ),
    "cv --target y --features x,gappy --model knn --impute --scale --cv 0.3": lambda: (
        refold.cross_validate(
            make_pipeline(
                SimpleImputer(strategy="median"), StandardScaler(), KNeighborsRegressor()
            ),
            DATA[["x", "gappy"]],
            DATA.y,
            cv=0.3,
            rng=1,
        )
    ),
    "cv --target y --features x,z --permutations 99": lambda: refold.permutation_test_model(
        Linear(), XZ, DATA.y, n_resamples=99, rng=1
    ),
    "tune --target y --features x,z --grid degree=1:3 --grid alpha=0,1 --rule 1se": lambda: (
        refold.tune(Linear(), {"degree": [1, 2, 3], "alpha": [0, 1]}, XZ, DATA.y, rule="1se", rng=1)
    ),
    "compare --target y --features x,z --model linear --model knn --set n_neighbors=3": lambda: (
        refold.compare({"linear": Linear(), "knn": KNeighborsRegressor(3)}, XZ, DATA.y, rng=1)
    ),
    "subset --target y --features x,z --groups user": lambda: refold.best_subset(
        XZ, DATA.y, groups=DATA.user, criterion="cv", rng=1
    ),
    "subset --target y --drop day,gappy,user,arm --criterion AIC": lambda: refold.best_subset(
        DATA[["shop", "x", "z"]], DATA.y, criterion="aic", rng=1
    ),
}


@pytest.mark.parametrize("line", SAME)
def test_command_gives_what_python_gives(run, line):
    command, options = line.split(" ", 1)
    printed = json.loads(run(f"{command} data.csv {options} --seed 1 --json").out)
    expected = (result := SAME[line]()).to_dict()
    assert printed.keys() == json.loads(as_json(result)).keys()
    answers = {"estimate", "confidence_interval", "pvalue", "scores", "difference", "bic"}
    for key in answers & expected.keys():
        np.testing.assert_allclose(np.array(printed[key], float), np.array(expected[key], float))
    assert printed.get("selected") == expected.get("selected")


@pytest.mark.parametrize("name", ["shop, user", "shop:user"])
def test_column_whose_name_has_a_comma_or_colon_is_that_column(run, name):
    DATA.assign(**{name: np.arange(60) // 5}).to_csv("data.csv", index=False)
    assert "of 12 groups" in run(f"bootstrap data.csv --columns y --groups '{name}'").out


def test_baseline_gives_a_test_for_each_other_sample(run):
    printed = run("permute data.csv --columns y --by shop --baseline west --json")
    assert len(json.loads(printed.out)["pvalue"]) == 2


@pytest.mark.parametrize(
    "command",
    [
        *(
            "cv",
            "tune --grid alpha=0,1",
            "compare --model linear --model knn",
        ),
        *("subset", "bag --n-estimators 30", "cv --permutations 19", "bootstrap -B 99"),
    ],
)
def test_heading_names_a_column_that_its_role_keeps_out_of_the_features(run, command):
    name, _, options = command.partition(" ")
    line = f"{name} data.csv {options} --target y --groups user"
    heading = " ".join(run(f"{line} --drop day,gappy,arm").out.split())
    assert "left out of the features: 'user'" in heading
    assert "left out of the features" not in " ".join(run(f"{line} --features x,user").out.split())


def test_textbook_figures_come_from_the_fast_paths(run):
    line = "tune example:auto --target mpg --features horsepower --grid degree=1:3 --cv loo --json"
    result = json.loads(run(line).out)
    np.testing.assert_allclose(result["scores"], [24.2315, 19.2482, 19.3350], atol=1e-4)
    auto = refold.load_example("auto")
    direct = refold.tune(Linear(), {"degree": [1, 2, 3]}, auto[["horsepower"]], auto.mpg, cv="loo")
    assert result["path"] == direct.path


def test_logistic_regression_has_no_hidden_penalty(run):
    result = json.loads(
        run(
            "bootstrap example:default --target default -B 50 --json "
            "--model logistic --method normal"
        ).out
    )
    np.testing.assert_allclose(result["estimate"], [-11.54, 5.647e-3, 2.081e-5], rtol=1e-3)


@pytest.mark.parametrize("model", ["logistic", "lda", "knn", "tree", "forest", "boosting"])
def test_classifiers_take_text_features_and_classes(run, model):
    DATA.assign(sign=np.where(DATA.shop == "west", "up", "down")).to_csv("data.csv", index=False)
    settings = {"forest": "n_estimators=5", "boosting": "min_samples_leaf=2", "logistic": "C=9"}
    settings["lda"] = "solver=lsqr,shrinkage=0.1"
    model += f":{settings[model]}" if model in settings else ""
    line = f"cv data.csv --target sign --features shop --model {model} --cv 2 --seed 0 --json"
    assert json.loads(run(line).out)["estimate"] == 0


@pytest.mark.parametrize(
    ("condition", "days"), [("day < '2024-01-11'", 10), ("'2024-02-03' == day", 1)]
)
def test_dates_are_compared_as_dates_however_they_are_spelled(run, condition, days):
    DATA.to_csv("data.csv", index=False, date_format="%d.%m.%Y")
    printed = run(f'bootstrap data.csv --stat "sum({condition})" --json')
    assert json.loads(printed.out)["estimate"] == pytest.approx(days)


def test_selection_happens_inside_the_folds(run):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 1000))).add_prefix("g")
    noise.assign(y=["a", "b"] * 20).to_csv("noise.csv", index=False)
    line = "cv noise.csv --target y --model knn --select 20 --cv 5 --seed 0 --json"
    assert json.loads(run(line).out)["estimate"] > 0.3


def test_results_go_to_standard_output_and_the_rest_to_standard_error(run):
    printed = run("bootstrap data.csv --stat 'mean(Gappy)' --nan-policy omit")
    assert "Read 60 rows from data.csv." in printed.err and "note: Dropped 1 of 60" in printed.err
    assert "mean(Gappy)" in printed.out and "Dropped" not in printed.out


BAD = {
    "bootstrap nothing.csv": "no file 'nothing.csv'",
    "bootstrap date.csv": "Did you mean 'data.csv'",
    "bootstrap example:atuo": "Did you mean 'auto'",
    "bootstrap data.csv --stat 'maen(y)'": "Did you mean 'mean'",
    "bootstrap data.csv --stat 'mean(y)' --by arn": "Did you mean 'arm'",
    "bootstrap data.csv --stat 'mean(shop)'": "in line 2, column 'shop', is not a number",
    "bootstrap data.csv --stat 'mean(gappy)'": "missing in line 9, column 'gappy'",
    "bootstrap data.csv --columns y --level 95": "--confidence-level 95",
    "bootstrap data.csv --columns y --seed -1": "--seed -1",
    "bootstrap data.csv --columns y --contrast ratio": "--contrast has no meaning without --by",
    "bootstrap data.csv --columns y --baseline old": "Name them with --by.",
    "bootstrap data.csv --columns y --groups user --time day": "as --groups firm,year.",
    "bootstrap data.csv --columns y --groups user,shpo": "Did you mean 'shop'",
    "bootstrap data.csv --columns y --skip 9:2": "such as 2,40 or 17:22",
    "permute data.csv --columns y --strata shop": "--strata has no effect",
    "bootstrap data.csv --columns y --encoding nothing": "--encoding",
    "permute data.csv --columns y --by arm --baseline odl": "Did you mean 'old'",
    "cv data.csv --target y": "--time day",
    "cv data.csv --target day --features x": "holds dates",
    "cv data.csv --target y --features gappy": "--impute",
    "cv data.csv --target y --features x,Y": "includes the target",
    "cv data.csv --target y --features x --model forrest": "Did you mean 'forest'",
    "cv data.csv --target y --features x --set degre=2": "Did you mean 'degree'",
    "cv data.csv --target y --features x --model tree --set max_depth=-1": "max_depth",
    "cv data.csv --target y --features x --groups arm": "--cv 2",
    "cv data.csv --target y --features x --weights z": "in line ",
    "cv data.csv --target y --features x --window 3": "--window has no meaning without --time",
    "cv data.csv --target y --features x --select 2": "--select 2",
    "cv data.csv --target arm --features x --model linear": "--model logistic",
    "cv data.csv --target y --features x --n-resamples 9": "give --repeats 3.",
    "cv data.csv --target y --features x --no-stop-early": "no meaning without --permutations",
    "tune data.csv --target y --features x --grid degree=1:2 --set degree=2": "--set and --grid",
    "permute data.csv --columns x --paired": "two --columns",
    "permute data.csv --columns x,y --paired --stat 'quantile(0.5)'": "a bare --stat",
    "bootstrap data.csv --sheet one": "--sheet is for workbooks",
    "bag . --target y": "is a folder",
    "compare data.csv --target y --model knn": "at least twice",
    "tune data.csv --target y --features x": "--grid",
    "subset data.csv --target y --criterion big": "'bic'",
}


@pytest.mark.parametrize("line", BAD)
def test_bad_input_exits_with_2_and_says_why(run, line):
    printed = run(line, status=2)
    assert BAD[line] in printed.err and not printed.out


@pytest.mark.parametrize("command", COMMANDS)
def test_examples_in_the_help_run(run, command):
    lines = [line.strip() for line in run(f"{command} --help").out.splitlines()]
    examples = [line for line in lines if line.startswith(f"refold {command} example:")]
    assert examples
    for example in examples:
        assert "seed" in run(example.removeprefix("refold ")).out


def test_saved_files_hold_the_result(run):
    line = "bootstrap data.csv --columns x,z --seed 1"
    for ending in ("json", "CSV", "parquet"):
        run(f"{line} --output out.{ending}")
    printed = json.loads(run(f"{line} --json --plot out.png").out)
    assert json.loads(Path("out.json").read_text()) == printed
    np.testing.assert_allclose(pd.read_csv("out.CSV").estimate, XZ.mean())
    np.testing.assert_allclose(duckdb.read_parquet("out.parquet").df().estimate, XZ.mean())
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")


def test_held_out_predictions_follow_the_file(run):
    run("cv data.csv --target y --features gappy --nan-policy omit --cv loo --predictions p.csv")
    saved, others = pd.read_csv("p.csv"), DATA.drop(index=[0, 7])
    line = np.polyfit(others.gappy, others.y, 1)
    assert saved.prediction[0] == pytest.approx(np.polyval(line, DATA.gappy[0]))
    assert saved.prediction.isna().equals(DATA.gappy.isna()) and saved.observed.equals(DATA.y)


def test_bag_predicts_new_rows_as_python_does(run):
    Path("new.csv").write_text("Z;X\n0,5;1,5\n-1;0\n")
    line = "bag data.csv --target y --features x,z --groups user --n-estimators 30 --seed 1"
    run(f"{line} --model linear --predict new.csv --level 0.8 --output out.csv")
    bagging = refold.Bagging(Linear(), 30, random_state=1).fit(XZ, DATA.y, groups=DATA.user)
    new = pd.DataFrame({"x": [1.5, 0], "z": [0.5, -1]})
    expected = [bagging.predict(new), *bagging.predict_interval(new, 0.8)]
    np.testing.assert_allclose(pd.read_csv("out.csv")[["prediction", "low", "high"]].T, expected)
    assert "change the input" in run(f"{line} --predict new.csv --output new.csv", status=2).err


def test_new_rows_are_encoded_by_the_levels_of_training(run):
    DATA.assign(y=DATA.shop == "west").to_csv("data.csv", index=False)
    Path("new.csv").write_text("shop\nwest\nsouth\neast\n")
    printed = run("bag data.csv --target y --features shop --predict new.csv --seed 0 --json")
    assert json.loads(printed.out)["predictions"][:2] == [True, False]
    assert "never saw 'east'" in printed.err


def test_names_stay_text(run):
    XZ.set_axis(["=HYPERLINK(1)", "[red]\x1b[2J$a_{$"], axis=1).to_csv("odd.csv", index=False)
    printed = run("bootstrap odd.csv --output out.csv --plot out.svg")
    assert "[red]\\x1b[2J" in printed.out and "\x1b" not in printed.out + printed.err
    assert not any(str(cell).startswith("=") for cell in pd.read_csv("out.csv").to_numpy().flat)


@pytest.mark.parametrize(
    "option",
    [
        *("--output data.csv", "--output link.csv", "--output hard.csv", "--output no/out.csv"),
        *("--output out.txt", "--plot out.csv", "--predictions data.csv"),
        "--output out.csv --predictions ./out.csv",
    ],
)
def test_unsafe_output_is_refused_before_any_work(run, option):
    Path("link.csv").symlink_to("data.csv")
    Path("hard.csv").hardlink_to("data.csv")
    before = Path("data.csv").read_bytes()
    assert "Read" not in run(f"cv data.csv --target y --features x {option}", status=2).err
    assert Path("data.csv").read_bytes() == before


def test_failed_save_leaves_the_old_file(run, monkeypatch):
    def fill_the_disk(frame, path, **options):
        path.write_text("half")
        raise OSError("No space left on device")

    Path("out.csv").write_text("old")
    monkeypatch.setattr(pd.DataFrame, "to_csv", fill_the_disk)
    assert "No space" in run("bootstrap data.csv --columns y --output out.csv", status=2).err
    assert {path.name for path in Path().iterdir()} == {"data.csv", "out.csv"}
    assert Path("out.csv").read_text() == "old"


def test_folder_of_parquet_files_is_read_a_part_at_a_time(run):
    pytest.importorskip("dask.dataframe", exc_type=ImportError)
    Path("parts").mkdir()
    for number, part in enumerate([DATA[:25], DATA[25:]]):
        duckdb.from_df(part).write_parquet(f"parts/{number}.parquet")
    result = json.loads(run("bootstrap parts --columns X,y -B 99 --seed 0 --json").out)
    np.testing.assert_allclose(result["estimate"], DATA[["x", "y"]].mean())
    line = "cv parts --target y --features x,z --seed 0"
    in_memory = refold.cross_validate(Linear(), XZ, DATA.y, cv="loo").estimate
    # The folds differ, so the scores agree only as two draws of folds do.
    assert json.loads(run(f"{line} --json").out)["estimate"] == pytest.approx(in_memory, rel=0.1)
    assert "one file" in run(f"{line} --model knn", status=2).err
    assert "change the input" in run("bootstrap parts --output parts/new.parquet", status=2).err


def test_cluster_gives_the_local_result(run):
    distributed = pytest.importorskip("dask.distributed")
    line = "bootstrap data.csv --columns y --seed 1 --json"
    options = {
        "n_workers": 1,
        "processes": False,
        "protocol": "tcp",
        "dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(host="127.0.0.1", **options) as cluster:
        on_cluster = run(f"{line} --scheduler {cluster.scheduler_address}").out
        assert cluster.scheduler.n_tasks > 0
    assert on_cluster == run(line).out


def started(*arguments, **streams):
    command = [sys.executable, "-m", "refold", *arguments]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **streams)


def test_closed_pipe_is_no_error_worth_a_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    with started("bootstrap", "example:auto", stdout=writer) as process:
        os.close(writer)
        assert "Error" not in process.stderr.read()


def test_ctrl_c_stops_quietly():
    with started("bootstrap", "example:default", "-B", "5000000") as process:
        assert process.stderr.readline().startswith("Read")
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130


@pytest.mark.parametrize(
    ("arguments", "unneeded"),
    [
        (["--help"], {"numpy", "rich"}),
        (["bootstrap", "example:auto"], {"pandas", "sklearn", "chardet", "scipy.stats"}),
    ],
)
def test_start_loads_only_what_it_needs(arguments, unneeded):
    command = [sys.executable, "-X", "importtime", "-m", "refold", *arguments]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "typer" in loaded and not loaded & unneeded
