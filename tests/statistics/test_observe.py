"""Data in any container becomes the same columns and design, once, for every verb."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import refold
from refold.statistics import missing
from refold.statistics.named import named_statistics
from refold.statistics.observe import observe
from refold.statistics.syntax import Unnamed

TABLE = {
    "a": [1.0, 4.0, 2.0, 8.0, 5.0, 7.0, 3.0, 9.0],
    "b": [2.0, None, 1.0, 6.0, 3.0, 9.0, 4.0, 5.0],
    "arm": list("xyxyxyxy"),
    "site": list("ppppqqqq"),
}
CONTAINERS = [dict, pd.DataFrame, pl.DataFrame, pa.table]


@pytest.mark.parametrize("container", CONTAINERS)
def test_each_statistic_gets_its_complete_rows_and_their_design(container):
    roles = {"by": "arm", "strata": "site"}
    whole, gappy = observe(container(TABLE), named_statistics("mean"), roles, nan_policy="omit")
    assert [run.statistics[0].label for run in (whole, gappy)] == ["a", "b"]
    assert whole.kept is None and gappy.kept.tolist() == [0, 2, 3, 4, 5, 6, 7]
    assert np.asarray(gappy.complete(gappy.columns[0]["b"].values)).tolist() == [
        2,
        1,
        6,
        3,
        9,
        4,
        5,
    ]
    assert gappy.design.by.codes.tolist() == [0, 0, 1, 0, 1, 0, 1]
    assert whole.several and whole.reserved == {"arm", "site"}


@pytest.mark.parametrize("role", ["by", "groups", "strata", "time", "weights"])
def test_column_with_any_role_is_no_measurement(role):
    table = {"a": [1.0, 4.0, 2.0, 8.0], "b": [3.0, 1.0, 2.0, 2.0], "role": [1, 1, 2, 2]}
    (run,) = observe(table, named_statistics("mean"), {role: "role"}, nan_policy="raise")
    assert run.columns[0][Unnamed.EACH].names == ("a", "b")
    assert getattr(run.design, role) is not None


def test_independent_samples_are_joined_and_paired_ones_kept_apart():
    samples, mean = ([1, 2, 3], [4, 5, 6]), named_statistics("mean")
    (joined,) = observe(samples, mean, {}, nan_policy="raise", paired=False)
    (paired,) = observe(samples, mean, {}, nan_policy="raise", paired=True)
    assert joined.parts == ([1, 2, 3, 4, 5, 6],)
    assert joined.design.by.codes.tolist() == [0, 0, 0, 1, 1, 1]
    assert paired.parts == samples and paired.design.by is None


@pytest.mark.parametrize(
    ("statistic", "expected"), [("corr", "x1"), ("corr(x, y)", "y"), (lambda x, y: 0.0, 1)]
)
@pytest.mark.parametrize("shuffle", [1, "y", "x1"])
def test_shuffle_is_a_column_for_expressions_and_a_position_for_functions(
    statistic, expected, shuffle
):
    data = ([1, 2, 3], [4, 6, 5])
    (run,) = observe(data, named_statistics(statistic), {}, nan_policy="raise", shuffle=shuffle)
    assert run.shuffle == expected


@pytest.mark.parametrize("verb", [refold.bootstrap, refold.jackknife, refold.permutation_test])
def test_verbs_find_their_columns_once(verb, monkeypatch):
    calls, find_columns = [], missing.find_columns
    monkeypatch.setattr(missing, "find_columns", lambda *a: calls.append(a) or find_columns(*a))
    result = verb(pd.DataFrame(TABLE), "mean(a)", by="arm", rng=0)
    assert len(calls) == 1 and result.estimate == pytest.approx(7 - 2.75)
