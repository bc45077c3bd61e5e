"""--where gives the answer for a file of those rows alone, but keeps the true file's lines."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest

from tests.cli import test_command

DATA, run = test_command.DATA, test_command.run

COMMANDS = [
    "bootstrap --stat 'median(y)' --groups user -B 99",
    "bootstrap --target y --features x,z -B 99",
    "permute --stat 'mean(y)' --by arm -B 99",
    "cv --target y --features x,z --cv 3",
    "tune --target y --features x --grid degree=1:2 --cv 3",
    "compare --target y --features x --model linear --model linear:degree=2 --cv 3",
    "evaluate --target y --predictions x,z -B 99",
    "subset --target y --features x,z",
    "bag --target y --features x,z --model linear --n-estimators 9 --predict data.csv",
]
CONDITIONS = {
    "x > 0": DATA.x > 0,
    "not (shop == 'west' or abs(z) > 1) and user != 3": (
        (DATA.shop != "west") & (DATA.z.abs() <= 1) & (DATA.user != 3)
    ),
    "day >= '2024-02-01'": DATA.day >= "2024-02-01",
    '"User" < 7': DATA.user < 7,
}


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.split()[0])
def test_every_command_gives_the_result_for_the_rows_alone(run, command):
    DATA[(DATA.shop != "west") & (DATA.z < 1)].to_csv("part.csv", index=False)
    found = run(f"{command} data.csv --where \"shop != 'west' and z < 1\" --seed 1 --json")
    assert found.out == run(f"{command} part.csv --seed 1 --json").out


@pytest.mark.parametrize("file", ["data.csv", "data.parquet", "data.jsonl"])
@pytest.mark.parametrize("condition", CONDITIONS)
def test_conditions_keep_the_rows_that_pandas_does(run, file, condition):
    DATA.to_parquet("data.parquet")
    DATA.astype({"day": str}).to_json("data.jsonl", orient="records", lines=True)
    rows = CONDITIONS[condition]
    found = run(f"bootstrap {file} --stat 'sum(y)' --where {shlex.quote(condition)} -B 9 --json")
    assert json.loads(found.out)["estimate"] == pytest.approx(DATA.y[rows].sum())
    assert "Read 60 rows" in found.err and f"Kept {rows.sum()} of 60 rows" in found.err


def test_messages_and_saved_predictions_have_the_files_lines(run):
    line = "data.csv --where 'user > 1' --where 'user != 5'"
    assert "line 9," in run(f"bootstrap {line} --stat 'mean(gappy)'", 2).err
    first = DATA.index[(DATA.user > 1) & (DATA.x <= 0)][0] + 2
    assert f"line {first}." in run(f"bootstrap {line} --stat 'mean(log(x))'", 2).err
    assert "line 9." in run(f"bootstrap {line} --where 'gappy > 0'", 2).err
    run(f"cv {line} --target y --features x --predictions held.csv")
    saved = pd.read_csv("held.csv")
    assert list(saved.line - 2) == list(DATA.index[(DATA.user > 1) & (DATA.user != 5)])
    np.testing.assert_allclose(saved.observed, DATA.y[saved.line - 2])


def test_rows_that_are_left_out_may_hold_anything(run):
    table = DATA.assign(y=DATA.y.astype(object).where(DATA.arm == "new", "failed"))
    table.to_csv("tries.csv", index=False)
    found = run("bootstrap tries.csv --stat 'mean(y)' --where \"arm == 'new'\" -B 9 --json")
    assert json.loads(found.out)["estimate"] == pytest.approx(DATA.y[DATA.arm == "new"].mean())
    run("bootstrap data.csv --stat 'mean(gappy)' --where 'user != 2' -B 9")


def test_a_row_that_cannot_be_judged_follows_the_nan_policy(run):
    line = "bootstrap data.csv --stat 'mean(y)' --where 'not gappy > 1' -B 9"
    refusal = run(line, 2).err
    assert "line 9" in refusal and "--nan-policy omit" in refusal
    found = run(f"{line} --nan-policy omit --json")
    assert json.loads(found.out)["estimate"] == pytest.approx(DATA.y[DATA.gappy <= 1].mean())
    assert "Dropped 1 of 60" in found.err
    run("bootstrap data.csv --stat 'mean(y)' --where 'user != 2 and gappy < 1' -B 9")


def test_a_column_that_only_chose_the_rows_is_no_feature(run):
    where = "--where \"arm == 'new' and day > '2024-01-05' and z < 2 and user > 0\""
    found = run(f"cv data.csv --target y --drop user,shop,gappy {where} --cv 3")
    assert "Predicting y from x, z." in found.err and "Left out 'arm', 'day'" in found.err


def test_a_row_of_totals_is_refused_only_if_it_is_kept(run):
    sales = pd.DataFrame({"shop": [*"abcdef", "Total"], "sold": [3, 14, 15, 9, 26, 5, 72]})
    sales.to_csv("sales.csv", index=False)
    assert "line 8 is labelled" in run("bootstrap sales.csv --where 'sold > 5'", 2).err
    run("bootstrap sales.csv --where \"shop != 'Total'\" -B 9")


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("x > 99", "No row meets"),
        ("arm == 'third'", "No row has the text 'third'"),
        ("arm == new", "single quotes"),
        ("x = 1", "== compares"),
        ("x", "true or false"),
        ("x > mean(x)", "mean is inside a condition"),
        ("len(arm) > 1", "not a function"),
    ],
)
def test_bad_conditions_are_refused(run, condition, message):
    line = f"bootstrap data.csv --stat 'mean(y)' --where {shlex.quote(condition)}"
    assert message in run(line, 2).err
