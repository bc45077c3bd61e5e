"""The same values give the library's answer from every form of file, in every command."""

import csv
import gzip
import json
import shlex
from contextlib import redirect_stdout
from functools import cache
from io import StringIO

import numpy as np
import openpyxl
import pyarrow.parquet as pq
import pytest
from containers import stored, table
from hypothesis import given, settings
from hypothesis import strategies as st

import refold
from refold import Linear
from refold.cli.app import main


def rows(columns):
    return [list(columns), *zip(*columns.values(), strict=True)]


def as_text(delimiter, opener=open):
    def write(path, columns, choice):
        with opener(path, "wt", newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows(rows(columns))

    return write


def as_json(path, columns, choice):
    names, *records = rows(columns)
    lines = [json.dumps(dict(zip(names, own, strict=True)), default=str) for own in records]
    path.write_text("\n".join(lines) if choice % 2 else f"[{','.join(lines)}]")


def as_workbook(path, columns, choice):
    clocks = [own and own.replace(tzinfo=None) for own in columns["moment"]]  # Excel has no zones
    book = openpyxl.Workbook()
    for row in rows(columns | {"moment": clocks}):
        book.active.append(row)
    book.save(path)


def as_parquet(path, columns, choice):
    pq.write_table(stored(columns, "PyArrow", choice), path)


FORMS = {
    "data.csv": as_text(","),
    "data.tsv": as_text("\t"),
    "data.csv.gz": as_text(";", gzip.open),
    "data.json": as_json,
    "data.xlsx": as_workbook,
    "data.parquet": as_parquet,
}
SHARES = ["mean(x <= 0.1)", "mean(day < '2024-02-01')", "mean(won)"]
STATS = " ".join(f'--stat "{own}"' for own in SHARES)
FEATURES, MODEL = ["x", "count", "arm", "y"], "--target y --features x,count,arm"
OPTIONS = {"nan_policy": "omit", "rng": 0}
COMMANDS = {
    f"bootstrap {STATS} -B 39": lambda d: refold.bootstrap(d, SHARES, n_resamples=39, **OPTIONS),
    "bootstrap --stat 'var(y)' --jackknife --groups user": lambda d: refold.jackknife(
        d, "var(y)", groups="user", **OPTIONS
    ),
    f"bootstrap {MODEL} -B 39": lambda d: refold.bootstrap_model(
        Linear(), d[FEATURES], "y", n_resamples=39, **OPTIONS
    ),
    "permute --stat 'mean(count)' --by arm -B 39": lambda d: refold.permutation_test(
        d, "mean(count)", by="arm", n_resamples=39, **OPTIONS
    ),
    f"cv {MODEL} --time day --cv 2": lambda d: refold.cross_validate(
        Linear(), d[FEATURES], "y", time=d["day"], cv=2, **OPTIONS
    ),
    f"tune {MODEL} --grid alpha=1,9 --time moment --cv 2": lambda d: refold.tune(
        Linear(), {"alpha": [1, 9]}, d[FEATURES], "y", time=d["moment"], cv=2, **OPTIONS
    ),
}


@cache
def expected(command, seed, gaps):
    return COMMANDS[command](stored(table(seed, gaps), "pandas", 0)).estimate


def estimate(command, path):
    name, *options = shlex.split(command)
    with redirect_stdout(StringIO()) as out, pytest.raises(SystemExit) as stopped:
        main([name, str(path), *options, "--nan-policy", "omit", "--seed", "0", "--json"])
    assert stopped.value.code == 0
    return json.loads(out.getvalue())["estimate"]


@pytest.mark.parametrize("command", COMMANDS)
@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.sampled_from(list(FORMS)), st.integers(0, 59), st.integers(0, 1), st.booleans())
def test_every_file_gives_the_answer_in_memory(tmp_path_factory, command, form, choice, seed, gaps):
    path = tmp_path_factory.mktemp("file") / form
    FORMS[form](path, table(seed, gaps), choice)
    np.testing.assert_allclose(estimate(command, path), expected(command, seed, gaps), rtol=1e-5)


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.integers(0, 59), st.integers(0, 59), st.booleans())
def test_a_folder_of_files_in_other_types_gives_it_too(tmp_path_factory, first, second, gaps):
    folder, columns = tmp_path_factory.mktemp("folder"), table(0, gaps)
    for name, choice, span in (("a", first, slice(20)), ("b", second, slice(20, None))):
        part = stored(columns, "PyArrow", choice).drop_columns("day")[span]
        pq.write_table(
            part.append_column("day", [columns["day"][span]]), folder / f"{name}.parquet"
        )
    command = next(iter(COMMANDS))
    np.testing.assert_allclose(estimate(command, folder), expected(command, 0, gaps), rtol=1e-5)
