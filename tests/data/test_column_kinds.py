"""Each kind of column is read as its owner meant it."""

import subprocess
import sys
from datetime import date, datetime, time
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from sklearn.linear_model import SGDRegressor

import refold
from refold import InputError, Linear, bootstrap, cross_validate, jackknife
from refold.data.labels import encode_time

LEVELS = ["low", "medium", "high"]
SCALE = pd.Categorical(np.repeat(LEVELS, [3, 3, 4]), LEVELS, ordered=True)
MONTHS = ["Jan", "Feb", "Mar", "Apr"]


def share(condition, **columns):
    return jackknife(columns, f"mean({condition})").estimate


def test_decimals_are_numbers_in_memory_and_in_a_folder(tmp_path):
    cents = np.random.default_rng(0).integers(1000, size=200)
    prices = pa.array([Decimal(int(own)) / 100 for own in cents], pa.decimal128(9, 2))
    table = pa.table({"price": prices, "y": cents / 50})
    pq.write_table(table, tmp_path / "all.parquet")
    assert cross_validate(SGDRegressor(), table.to_pandas(), "y", rng=0).estimate < 0.1
    for data in (table, table.to_pandas(), table.to_pandas(types_mapper=pd.ArrowDtype), tmp_path):
        assert cross_validate(Linear(), data, "y").estimate < 1e-20


@pytest.mark.parametrize(
    "ids",
    [
        pl.Series([10**30 + row // 2 for row in range(8)], dtype=pl.Int128),
        pa.array([Decimal(10**30 + row // 2) for row in range(8)]),
        np.ma.array([2**60 + row // 2 for row in range(8)], mask=np.arange(8) == 0),
        [np.nan, *(2**60 + row // 2 for row in range(1, 8))],
        np.ma.array(list("aabbccdd"), mask=np.arange(8) == 0),
        pa.array([None, *"abbccdd"], pa.string_view()),
    ],
)
def test_ids_in_rare_types_stay_apart(ids):
    assert "4 groups" in str(jackknife(np.arange(8.0), groups=ids, nan_policy="omit"))


def test_ordered_categories_compare_in_their_order():
    assert share("c >= 'medium'", c=SCALE) == pytest.approx(0.7)
    assert share("c > 'medium'", c=SCALE[SCALE != "medium"]) == pytest.approx(4 / 7)
    assert share("c < d", c=SCALE, d=["high"] * 10) == pytest.approx(0.6)
    ends = {"c": SCALE[SCALE != "medium"], "score": range(7)}
    assert bootstrap(ends, "auc(c, score)", n_resamples=99).estimate == 1


DAYS = ["01/31/2024", "12/01/2023"]


@pytest.mark.parametrize(
    ("condition", "columns", "message"),
    [
        ("c < 'med'", {"c": SCALE}, "not one of the ordered"),
        ("c < d", {"c": SCALE, "d": SCALE.reorder_categories(LEVELS[::-1])}, "the same ones"),
        ("c < 2", {"c": pd.Categorical([1, 2], [3, 2, 1], ordered=True)}, "order of their"),
        ("c < 'medium'", {"c": SCALE.as_unordered()}, "ordered categories"),
        ("c < 'medium'", {"c": LEVELS}, "ordered categories"),
        ("c < '2024-02-01'", {"c": DAYS}, "'01/31/2024'"),
        ("c < d", {"c": DAYS, "d": DAYS[::-1]}, "ISO"),
        ("c < '02/01/2024'", {"c": ["2024-01-31", "2024-02-02"]}, "'02/01/2024'"),
        ("c < '2024-01-02T00:00+01:00'", {"c": [date(2024, 1, 1), date(2024, 1, 3)]}, "zone"),
        ("c > '2 days'", {"c": np.array([1, 10], "m8[D]")}, "durations"),
    ],
)
def test_a_comparison_with_no_clear_order_is_refused(condition, columns, message):
    with pytest.raises(InputError, match=message):
        share(condition, **columns)


@pytest.mark.parametrize(
    ("values", "limit"),
    [
        (["2024-01-31", "2024-02-01 08:00"], "2024-02"),
        (["2024-02-01T01:00+02:00", "2024-02-01T00:30Z"], "2024-02-01T00:00Z"),
        (["2023Q4", "2024Q1"], "2024Q1"),
        (["2024/09/30", "2024/10/01"], "2024/10/01"),
        (np.array(["2024-01-01", "9999-12-31"], "M8[s]"), "2025-01-01"),
        ([time(9), time(10, 30)], "10:00"),
    ],
)
def test_times_compare_in_the_order_of_time(values, limit):
    assert share(f"(c < '{limit}') * w", c=values, w=[2, 4]) == 1


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_short_float_equals_the_number_that_it_prints_as(dtype):
    v = np.array([0.1, 0.1, 0.2, 0.3], dtype)
    for condition in ("v <= 0.1", "0.1 == v", "v - 0.1 <= 0", "v * 10 <= 1", "v == w"):
        assert share(condition, v=v, w=[0.1] * 4) == 0.5


@pytest.mark.parametrize("convert", [pd.Series, pl.Series, pa.array, list])
def test_zoned_times_are_read_in_their_own_zone(convert):
    times = pd.date_range("2024-01-01 22:00", periods=4, freq="h", tz="Asia/Tokyo").to_series()
    assert share("t < '2024-01-02'", t=convert(times)) == 0.5
    assert share("t < '2024-01-01T14:00Z'", t=convert(times)) == 0.25
    repeated = pd.date_range("2024-10-27 00:00", periods=4, freq="30min", tz="UTC").to_series()
    codes = encode_time("time", convert(repeated.dt.tz_convert("Europe/Paris"))).codes
    assert codes.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "months",
    [
        pd.Categorical(MONTHS),
        pd.Categorical(MONTHS, MONTHS),
        pl.Series(MONTHS, dtype=pl.Categorical),
        pa.array(MONTHS).dictionary_encode(),
        ["2024/01/01 11:00 AM", "2024/01/01 01:00 PM"] * 2,
    ],
)
def test_time_with_no_order_is_refused(months):
    with pytest.raises(InputError, match="order in time"):
        cross_validate(Linear(), np.arange(4.0), np.arange(4.0), time=months, cv=2)


def test_time_follows_ordered_categories_and_the_values_of_others():
    days = [datetime(2024, 1, day).isoformat() for day in (1, 2, 3, 4)]
    for column in (pd.Categorical(MONTHS, MONTHS, True), pd.Categorical(days, days[::-1])):
        assert encode_time("time", pd.Series(column)).codes.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "model", [Linear(), refold.SmoothingSpline(), refold.BestSubset(), refold.Bagging(Linear(), 3)]
)
def test_masked_cells_are_missing_in_every_model(model):
    X, y, mask = np.arange(20.0)[:, np.newaxis], np.sin(range(20)), np.arange(20) == 3
    masked = np.ma.array(X, mask=mask)
    with pytest.raises(ValueError, match=r"missing|NaN"):
        model.fit(masked, y)
    with pytest.raises(ValueError, match=r"missing|NaN"):
        model.fit(X, np.ma.array(y, mask=mask))
    with pytest.raises(ValueError, match=r"missing|NaN"):
        model.fit(X, X[:, 0] + y).predict(masked)


CELLS = np.arange(24.0).reshape(8, 3) ** 2


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame(CELLS, columns=["x", "x", "y"]), "Several columns are named 'x'"),
        (pa.table(list(CELLS.T), ["x", "x", "y"]), "Several columns are named 'x'"),
        (pl.LazyFrame(CELLS, ["x", "z", "y"]), "collect"),
    ],
)
def test_a_table_that_cannot_be_read_is_refused_by_every_verb(data, message):
    for call in (
        lambda: bootstrap(data, "mean(x)"),
        lambda: refold.permutation_test(data, "corr(x, y)", shuffle="y"),
        lambda: cross_validate(Linear(), data, "y", cv=2),
        lambda: refold.Bagging(Linear()).fit(data, "y"),
        lambda: Linear().fit(data, CELLS[:, 0]),
    ):
        with pytest.raises(InputError, match=message):
            call()


@pytest.mark.parametrize("statistic", ["mean", "mean(x0)", np.mean])
def test_a_sparse_matrix_is_refused_by_expressions(statistic):
    with pytest.raises(InputError, match="toarray"):
        bootstrap(sparse.csr_array(CELLS), statistic)


def test_arrays_need_no_library_of_frames():
    code = (
        "import sys, numpy, refold; x = numpy.arange(9.0);"
        "refold.bootstrap({'x': x, 'g': list('abcabcabc')}, 'mean(x)', groups='g');"
        "sys.exit(bool({'narwhals', 'pandas'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
