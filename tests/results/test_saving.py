"""Every result saves in every format, with its record, and users' text stays text."""

import base64
import json
import re
import zipfile
from functools import cache, partial
from html.parser import HTMLParser
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.linear_model import Ridge
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import refold
from refold import InputError, Linear
from refold.cli.app import main
from refold.results.saving import page, workbook
from refold.results.saving.formats import save_table

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=60), "y": RNG.normal(size=60), "g": np.arange(60) // 3})
ARMS = DATA.assign(arm=np.where(DATA.g % 2, "new", "old"), year=np.arange(60) % 6, w=DATA.g + 0.5)
GAPPY = DATA.assign(x=DATA.x.mask(DATA.g < 2), y=DATA.y.mask(DATA.g < 1))
FEW, BY_G = {"n_resamples": 99, "rng": 7}, {"groups": "g", "rng": 7}
FOLDS, MODEL = {"cv": 3, **BY_G}, (Linear(), DATA, "y")

read_excel = partial(pd.read_excel, engine="openpyxl")


def parts(frame):
    return dd.from_pandas(frame, npartitions=11)  # which cuts through groups


# Each call has 60 rows in 20 groups, unless SIZES says otherwise.
CALLS = {
    "bootstrap": lambda: refold.bootstrap(ARMS, "mean(x)", by="arm", groups="g", **FEW),
    "bootstrap_model": lambda: refold.bootstrap_model(*MODEL, groups="g", **FEW),
    "jackknife": lambda: refold.jackknife(DATA, "mean(x)", **BY_G),
    "permutation_test": lambda: refold.permutation_test(ARMS, "mean(x)", by="arm", **BY_G),
    "permutation_test_model": lambda: refold.permutation_test_model(*MODEL, n_resamples=9, **FOLDS),
    "cross_validate": lambda: refold.cross_validate(*MODEL, **FOLDS),
    "compare": lambda: refold.compare({"a": Linear(), "b": Linear(degree=2)}, DATA, "y", **FOLDS),
    "tune": lambda: refold.tune(Linear(), {"degree": [1, 2]}, DATA, "y", **FOLDS),
    "evaluate": lambda: refold.evaluate(DATA, "y", "x", groups="g", **FEW),
    "learning_curve": lambda: refold.learning_curve(*MODEL, sizes=[5, 10], **FOLDS),
    "importance": lambda: refold.importance(*MODEL, **FOLDS),
    "best_subset": lambda: refold.best_subset(DATA, "y", **FOLDS),
    "Bagging": lambda: (
        refold.Bagging(Linear(), 9, random_state=7).fit(DATA, "y", groups="g").result_
    ),
}
VARIANTS = {
    "samples": lambda: result_of("bootstrap").samples,
    "segments": lambda: refold.bootstrap(ARMS, "mean(x)", segments="arm", groups="g", **FEW),
    "omitted": lambda: refold.bootstrap(GAPPY, groups="g", nan_policy="omit", **FEW),
    "tuple": lambda: refold.permutation_test((DATA.x[:25], DATA.x[25:]), **FEW),
    "formula": lambda: refold.permutation_test(ARMS, "y ~ arm", groups="g", **FEW),
    "simulated": lambda: refold.bootstrap(DATA.x, simulate=lambda x, r: r.normal(size=60), **FEW),
    "crossed": lambda: refold.bootstrap(ARMS, "mean(x)", groups=["g", "year"], **FEW),
    "parts": lambda: refold.bootstrap(parts(ARMS), "mean(x)", weights="w", **FEW),
    "parts by arm": lambda: refold.bootstrap(parts(ARMS), "mean(x)", by="arm", groups="g", **FEW),
    "parts, folds": lambda: refold.cross_validate(Linear(), parts(DATA), "y", cv=3, rng=7),
    "parts, groups": lambda: refold.cross_validate(Linear(), parts(DATA), "y", **FOLDS),
}
SIZES = dict.fromkeys(["tuple", "simulated", "parts", "parts, folds"], (60, None))
SIZES["omitted"] = 57, 19


@cache
def result_of(name):
    return (CALLS | VARIANTS)[name]()


class Page(HTMLParser):
    """A saved page's tags with their attributes, and its text."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)


def cells_of(path, sheet="table"):
    return list(openpyxl.load_workbook(path)[sheet].iter_rows())


def about(path):
    return {name.value: value.value for name, value in cells_of(path, "about")}


def test_every_verb_is_tried():
    verbs = {name for name in refold.__all__ if name.islower()} - {"load_example"}
    assert verbs | {"Bagging"} == set(CALLS)


@pytest.mark.parametrize("name", CALLS | VARIANTS)
def test_json_has_the_record_beside_the_attributes(name, tmp_path):
    result = result_of(name)
    saved = json.loads(result.save(tmp_path / "r.json").read_text())
    assert saved.items() >= result.to_dict().items()
    assert (saved["n_rows"], saved["n_groups"]) == SIZES.get(name, (60, 20))
    assert saved.get("n_crossed_groups") == (6 if name == "crossed" else None)
    assert (saved["version"], saved["seed"]) == (refold.__version__, 7) and saved["method"]
    assert saved["confidence_level"] == (None if name in ("best_subset", "Bagging") else 0.95)


@pytest.mark.parametrize("name", CALLS)
def test_tables_read_back(name, tmp_path):
    result = result_of(name)
    numbers = result.to_frame().select_dtypes("number")
    for ending, read in {
        "csv": pd.read_csv,
        "parquet": pd.read_parquet,
        "xlsx": read_excel,
    }.items():
        saved = read(result.save(tmp_path / f"r.{ending}"))
        assert list(saved) == list(result.to_frame())
        np.testing.assert_allclose(saved[list(numbers)], numbers, rtol=1e-12)
    record = about(tmp_path / "r.xlsx")
    assert (record["n_rows"], record["n_groups"], record["seed"]) == (60, 20, 7)
    assert record["finding"] in " ".join(result.summary().split())


@pytest.mark.parametrize("name", CALLS)
def test_page_stands_alone(name, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "_DPI", 20)
    monkeypatch.delattr(pyplot, "figure")  # so no window can open, nor any figure be left
    saved = Page(result_of(name).save(tmp_path / "r.html"))
    (source,) = [attrs[key] for _, attrs in saved.tags for key in ("src", "href") if key in attrs]
    assert base64.b64decode(source.removeprefix("data:image/png;base64,"))[1:4] == b"PNG"
    assert "script" not in dict(saved.tags) and not re.search(
        r"url\(|@import", "".join(saved.texts)
    )
    assert {refold.__version__, "60", "20", "7", *result_of(name).notes} <= set(saved.texts)


def test_workbook_of_a_comparison_has_the_samples(tmp_path):
    samples = read_excel(result_of("bootstrap").save(tmp_path / "r.xlsx"), "samples")
    means = ARMS.groupby("arm").x.mean()
    np.testing.assert_allclose(samples.estimate, means[samples["sample"]])


def test_page_has_the_whole_table_up_to_its_limit(tmp_path, monkeypatch):
    result = refold.jackknife({f"c{number}": DATA.x for number in range(70)})
    assert "c69" in Page(result.save(tmp_path / "r.html")).texts
    monkeypatch.setattr(page, "MOST_PAGE_ROWS", 50)
    texts = Page(result.save(tmp_path / "r.html")).texts
    assert "c49" in texts and "c50" not in texts and "first 50 rows" in "".join(texts)


LABELS = ["=1+1", "{=A1}", "@a", "http://a.invalid", "007", '"><script>a</script>', "<r><a</r>"]


def test_labels_stay_text(tmp_path):
    result = refold.jackknife(dict.fromkeys(LABELS, DATA.x))
    names = list(result.names)
    assert names == LABELS
    cells = [row[0] for row in cells_of(result.save(tmp_path / "r.xlsx"))[1:]]
    assert [(it.value, it.data_type, it.hyperlink) for it in cells] == [
        (n, "s", None) for n in names
    ]
    saved = Page(result.save(tmp_path / "r.html"))
    assert set(names) <= set(saved.texts) and "script" not in dict(saved.tags)
    in_csv = pd.read_csv(result.save(tmp_path / "r.csv")).name.tolist()
    assert in_csv == ["'=1+1", "{=A1}", "'@a", *names[3:]]


def test_workbook_keeps_what_excel_has_no_type_for(tmp_path):
    zoned, day = pd.Timestamp("2024-05-01 12:00", tz="Europe/Paris"), pd.Timestamp("2024-05-01")
    given = [np.inf, -np.inf, np.nan, 2**63, zoned, day, pd.Timestamp("1850-01-01"), pd.NaT, True]
    given += [("a", "b"), "x" * 40_000, "a\ud800", "bell\x07"]
    save_table(pd.DataFrame({"value": pd.Series(given, dtype=object)}), tmp_path / "r.xlsx")
    *found, _ = (row[0].value for row in cells_of(tmp_path / "r.xlsx")[1:])
    assert found == [
        *("inf", "-inf", None, str(2**63), "2024-05-01 12:00:00+02:00", day),
        *("1850-01-01 00:00:00", None, True, "a, b", "x" * 32_766 + "…", "a?"),
    ]
    assert b"bell_x0007_" in zipfile.ZipFile(tmp_path / "r.xlsx").read("xl/worksheets/sheet1.xml")


def test_table_too_long_for_excel_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "MOST_ROWS", 60)  # the heading takes one
    with pytest.raises(InputError, match=r"60 rows.*\.csv or \.parquet"):
        result_of("Bagging").save(tmp_path / "r.xlsx")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("ending", ["csv", "parquet", "json", "xlsx", "html"])
def test_grid_of_objects_is_saved_as_text(ending, tmp_path):
    model = Pipeline([("scale", StandardScaler()), ("fit", Ridge())])
    grid = {"scale": [StandardScaler(), MinMaxScaler(), "passthrough"]}
    path = refold.tune(model, grid, DATA, "y", cv=2).save(tmp_path / f"r.{ending}")
    read = {"parquet": pd.read_parquet, "xlsx": read_excel}.get(ending, Path.read_text)
    assert "MinMaxScaler()" in str(read(path))


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("r.xls", r"must end in one of \.csv, .*\.html"),
        ("r", "must end in"),
        ("absent/r.csv", "folder that does not exist"),
        ("folder.csv", "cannot be written"),
        (None, "not the name of a file"),
    ],
)
def test_bad_path_is_refused(path, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("folder.csv").mkdir()
    with pytest.raises(InputError, match=message):
        result_of("jackknife").save(path)


def test_tilde_is_the_home_folder(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    assert result_of("jackknife").save("~/r.CSV") == tmp_path / "r.CSV"
    assert (tmp_path / "r.CSV").read_text().startswith("name,estimate")


@pytest.mark.parametrize(
    ("line", "column"),
    [
        ("cv --time day --cv 3 --by-horizon --predictions p.xlsx", "horizon"),
        ("bag --model linear --n-estimators 30 --predict data.csv --level 0.8", "prediction"),
    ],
)
def test_command_saves_its_own_results(line, column, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(page, "_DPI", 20)
    DATA.assign(day=range(60)).to_csv("data.csv", index=False)
    for ending in ("json", "xlsx", "html"):
        with pytest.raises(SystemExit, match="0"):
            main(f"{line} data.csv --target y --features x --output r.{ending}".split())
    saved = json.loads(Path("r.json").read_text())
    assert saved["n_rows"] == about("r.xlsx")["n_rows"] == 60 and saved["method"]
    assert saved["confidence_level"] == (0.8 if "--level" in line else 0.95)
    assert column in read_excel("r.xlsx") and column in Page("r.html").texts
