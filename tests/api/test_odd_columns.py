"""A column of any type, in any role of any verb, gives an answer or an InputError."""

import enum
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from uuid import UUID

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import refold
from refold import InputError, Linear

N = 24
CODES = [row % 3 for row in range(N)]
Colour = enum.Enum("Colour", "red green blue")
CELLS = {
    "nothing": lambda k: None,
    "complex": lambda k: 1j * k,
    "huge": lambda k: 10**30 + k,
    "unsigned": lambda k: 2**64 - 1 - k,
    "long decimal": lambda k: Decimal(10**30 + k),
    "infinite": lambda k: [1.0, 2.0, np.inf][k],
    "fraction": lambda k: Fraction(k, 3),
    "bytes": lambda k: bytes([250 + k]),
    "uuid": lambda k: UUID(int=k),
    "enum": lambda k: Colour(k + 1),
    "tuple": lambda k: (k, "a"),
    "list": lambda k: [k] * k,
    "dict": lambda k: {"a": k},
    "mixed": lambda k: [1, "a", date(2024, 1, 1)][k],
    "empty text": lambda k: " " * k,
    "far date": lambda k: date(9999, 12, 1 + k),
    "some zones": lambda k: datetime(2024, 1, 1 + k, tzinfo=UTC if k else None),
    "time of day": lambda k: time(k),
    "duration": lambda k: timedelta(k),
    "interval": lambda k: pd.Interval(k, k + 1),
    "period": lambda k: pd.Period(f"2024Q{k + 1}"),
}


def _objects(cells):
    return np.fromiter(cells, object)


CONTAINERS = {
    "lists": dict,
    "objects": lambda own: own | {"c": _objects(own["c"])},
    "masked": lambda own: own | {"c": np.ma.array(_objects(own["c"]), mask=np.arange(N) == 5)},
    "pandas": lambda own: pd.DataFrame(own),
    "categories": lambda own: pd.DataFrame(own).astype({"c": "category"}),
    "pandas on Arrow": lambda own: pa.table(own).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "PyArrow": pa.table,
    "Dask": lambda own: dd.from_pandas(pd.DataFrame(own), 2),
}
OMIT = {"nan_policy": "omit"}
FEW = {"n_resamples": 19, "rng": 0, **OMIT}
CALLS = {
    "mean": lambda d: refold.bootstrap(d, "mean(c)", **FEW),
    "alone": lambda d: refold.bootstrap(d["c"], "median", **FEW),
    "bare": lambda d: refold.jackknife(d, "mean", **OMIT),
    "equal": lambda d: refold.bootstrap(d, "mean(c == 'a')", **FEW),
    "below": lambda d: refold.bootstrap(d, "mean(c < '2024-01-02')", **FEW),
    "itself": lambda d: refold.bootstrap(d, "mean(c <= c)", **FEW),
    "classes": lambda d: refold.bootstrap(d, ["accuracy(c, c)", "f1(c, c)"], **FEW),
    "function": lambda d: refold.permutation_test(
        d, lambda own: np.mean(np.asarray(own["y"])), by="c", **FEW
    ),
    "by": lambda d: refold.bootstrap(d, "mean(y)", by="c", **FEW),
    "groups": lambda d: refold.bootstrap(d, "mean(y)", groups="c", **FEW),
    "time": lambda d: refold.jackknife(d, "mean(y)", time="c", **OMIT),
    "samples": lambda d: refold.permutation_test((d["c"], d["y"]), paired=False, **FEW),
    "shuffle": lambda d: refold.permutation_test(d, "corr(c, y)", shuffle="c", **FEW),
    "feature": lambda d: refold.cross_validate(Linear(), d, "y", cv=2, **OMIT),
    "tree": lambda d: refold.cross_validate(DecisionTreeRegressor(), d, "y", cv=2, **OMIT),
    "target": lambda d: refold.cross_validate(Linear(), d, "c", cv=2, **OMIT),
    "class": lambda d: refold.cross_validate(DecisionTreeClassifier(), d, "c", cv=2, **OMIT),
    "weights": lambda d: refold.cross_validate(Linear(), d, "y", weights="c", cv=2, **OMIT),
    "strata": lambda d: refold.cross_validate(Linear(), d, "y", strata="c", cv=2, **OMIT),
    "folds": lambda d: refold.cross_validate(Linear(), d, "y", groups="c", cv=2, **OMIT),
    "coefficients": lambda d: refold.bootstrap_model(Linear(), d, "y", **FEW),
    "best_subset": lambda d: refold.best_subset(d, "y", **OMIT),
    "Bagging": lambda d: refold.Bagging(Linear(), 3, **OMIT).fit(d, "y"),
}


def built(cells, container):
    """None if the container cannot hold such cells."""
    columns = {"x": np.cos(range(N)), "y": np.sin(range(N)), "c": list(map(CELLS[cells], CODES))}
    try:
        data = CONTAINERS[container](columns)
        if isinstance(data, pd.DataFrame):
            _ = data["c"].dtype.type  # pandas 2 builds a column of Arrow's UUIDs, but cannot use it
    except (TypeError, ValueError, OverflowError, RuntimeError, pa.ArrowException):
        return None
    return data


@pytest.mark.parametrize("call", CALLS)
@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    st.builds(built, *map(st.sampled_from, (list(CELLS), list(CONTAINERS)))).filter(
        lambda own: own is not None
    )
)
def test_it_gives_an_answer_or_an_input_error(call, data):
    try:
        result = CALLS[call](data)
    except InputError as error:
        result = error
    assert str(result)
