"""The bootstrap's heading names a column that may have been meant as `groups`."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import refold
from refold.cli.app import main
from refold.data.ids import is_named_like_id, repeated_id, rows_to_inspect

ROWS = np.arange(40)
VISITS = pd.DataFrame({"y": ROWS % 7, "x": ROWS % 3, "row_id": ROWS, "user_id": ROWS // 4})
VISITS["user_id"] = "u" + VISITS.user_id.astype(str)
SAID = "'user_id' looks like an ID and repeats"


def is_said(result):
    return SAID in " ".join(result.summary().split())


def test_names():
    ids = "id ID user_id userId UserID userid id_user patient Subject patient_no uuid customer.id"
    others = "paid valid grid width idle user_age students humid store_size"
    assert [name for name in ids.split() if not is_named_like_id(name)] == []
    assert [name for name in [*others.split(), 0] if is_named_like_id(name)] == []


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, pa.table, dict])
def test_heading_says_so_in_any_table(container):
    assert is_said(refold.bootstrap(container(VISITS.to_dict("list")), "mean(y)", n_resamples=9))


def test_heading_says_so_for_a_model_and_in_the_jackknife():
    assert is_said(refold.bootstrap_model("y ~ x", VISITS, n_resamples=20))
    assert is_said(refold.jackknife(VISITS, "mean(y)"))


@pytest.mark.parametrize("role", ["groups", "strata", "segments", "by"])
def test_id_with_a_role_is_not_named(role):
    assert (
        "an ID"
        not in refold.bootstrap(VISITS, "mean(y)", n_resamples=9, **{role: "user_id"}).summary()
    )


@pytest.mark.parametrize(
    "values",
    [ROWS, ROWS % 2, ROWS // 4 + 0.5, np.where(ROWS < 9, np.nan, ROWS), [[1]] * 40, [{}] * 40],
    ids=["unique", "a category", "measured", "only gaps repeat", "lists", "dicts"],
)
def test_other_columns_are_not_named(values):
    assert repeated_id(pd.DataFrame({"user_id": values}), {}) is None


def test_large_table_is_judged_from_few_rows():
    pairs = np.arange(1_000_000) // 2
    for ids in (pairs, np.random.default_rng(1).permutation(pairs), np.tile(pairs[::2], 2)):
        assert repeated_id({"id": ids}, {}) == "id"
    assert repeated_id({"id": np.arange(1_000_000)}, {}) is None
    assert len(rows_to_inspect(1_000_000)) < 6000


def test_partitioned_data_is_judged_from_its_first_part(tmp_path, capsys):
    parts = dd.from_pandas(VISITS, npartitions=2)
    assert is_said(refold.bootstrap(parts, "mean(y)", n_resamples=20))
    assert not is_said(refold.bootstrap(parts, "mean(y)", groups="user_id", n_resamples=20))
    assert not is_said(refold.bootstrap(parts, "mean(y)", by="user_id", n_resamples=200, rng=0))
    parts.to_parquet(tmp_path)
    with pytest.raises(SystemExit, match="0"):
        main(["bootstrap", str(tmp_path), "--stat", "mean(y)", "-B", "20"])
    assert SAID in " ".join(capsys.readouterr().out.split())


WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "parquet": pd.DataFrame.to_parquet,
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


@pytest.mark.parametrize("ending", WRITERS)
def test_command_looks_at_columns_that_it_does_not_use(ending, tmp_path, capsys):
    wide = pd.concat([pd.DataFrame({f"c{at}": ROWS % 5 for at in range(9)}), VISITS], axis=1)
    WRITERS[ending](wide, path := tmp_path / f"visits.{ending}")

    def times_said(*options):
        with pytest.raises(SystemExit, match="0"):
            main(["bootstrap", str(path), "-B", "20", *options])
        return " ".join(capsys.readouterr().out.split()).count(SAID)

    assert times_said("--stat", "mean(y)") == times_said() == times_said("--formula", "y~x") == 1
    assert times_said("--stat", "mean(y)", "--groups", "user_id") == 0
    assert times_said("--stat", "mean(y)", "--strata", "USER_ID") == 0
    one_row_each = " or ".join(f"row_id == {row}" for row in range(0, 40, 4))
    assert times_said("--stat", "mean(y)", "--where", one_row_each) == 0
