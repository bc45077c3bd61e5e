"""One table of values, in every container and storage type."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

LEVELS = ["low", "medium", "high"]
ZONE = "America/New_York"


def table(seed, gaps=False, n=48):
    """Columns as lists, with None for a missing value."""
    r = np.random.default_rng(seed)
    x, start = r.integers(-9, 10, n), datetime(2024, 1, 1, tzinfo=UTC)
    columns = {
        "x": (x / 10).tolist(),
        "count": r.integers(9, size=n).tolist(),
        "y": ((x + r.integers(-9, 10, n)) / 4).tolist(),
        "won": r.permutation(np.arange(n) % 2 == 0).tolist(),
        "arm": r.permutation(np.resize(["b", "a"], n)).tolist(),
        "level": r.permutation(np.resize(LEVELS, n)).tolist(),
        "user": (np.arange(n) // 4 - 3).tolist(),
        "day": [date(2024, 1, 1) + timedelta(int(own)) for own in r.permutation(n)],
        "moment": [(start + timedelta(hours=own)).astimezone(ZoneInfo(ZONE)) for own in range(n)],
    }
    for values in columns.values() if gaps else ():
        values[r.integers(n)] = None
    return columns


def _decimals(values):
    return [None if own is None else Decimal(str(own)) for own in values]


def _ordered(values):
    codes = [None if own is None else LEVELS.index(own) for own in values]
    return pa.DictionaryArray.from_arrays(pa.array(codes, pa.int8()), LEVELS, ordered=True)


def _arrow(*types):
    return [lambda values, own=own: pa.array(values).cast(own) for own in types]


def _masked(fill, dtype=None):
    return lambda values: np.ma.array(
        [fill if own is None else own for own in values],
        dtype,
        mask=[own is None for own in values],
    )


def _series(*dtypes):
    return [lambda values, own=own: pd.Series(values, dtype=own) for own in dtypes]


def _decimal(digits, scale):
    return lambda values: pa.array(_decimals(values), pa.decimal128(digits, scale))


_WHOLE = [*_arrow(pa.int8(), pa.int64(), pa.float64()), _decimal(38, 0)]
ARROW = {
    "x": [*_arrow(pa.float64(), pa.float32()), _decimal(5, 2)],
    "y": [*_arrow(pa.float64()), _decimal(9, 4)],
    "count": [*_WHOLE, *_arrow(pa.uint8())],
    "user": _WHOLE,
    "won": _arrow(pa.bool_()),
    "arm": [
        *_arrow(pa.string(), pa.large_string()),
        lambda values: pa.array(values).dictionary_encode(),
    ],
    "level": [_ordered],
    "day": _arrow(pa.date32(), pa.date64(), pa.timestamp("s"), pa.timestamp("ns"), pa.string()),
    "moment": _arrow(pa.timestamp("ms", ZONE), pa.timestamp("ns", ZONE)),
}
PANDAS = {
    "x": [
        *_series(float, "Float64", "Float32", np.float32, object),
        lambda v: pd.Series(_decimals(v)),
    ],
    "y": _series(float, "Float64", object, pd.SparseDtype(float)),
    "count": _series(None, "Int8", "UInt64", object),
    "user": _series(None, "Int32", object, "category"),
    "won": _series(None, "boolean", object),
    "arm": _series(None, object, "string[python]", "string[pyarrow]", "category"),
    "level": _series(pd.CategoricalDtype(LEVELS, ordered=True)),
    "day": [
        *_series("datetime64[s]", "datetime64[ns]", object, "category"),
        lambda v: pd.Series(v, dtype="period[D]"),
    ],
    "moment": _series(None, object),
}
NUMPY = {
    "x": [list, _masked(99.0), _masked(99.0, np.float32), _decimals],
    "y": [list, _masked(99.0), lambda values: np.array(values, float)],
    "count": [list, _masked(99), _masked(99, np.uint8)],
    "user": [list, _masked(99), lambda values: np.array(values, object)],
    "won": [list, _masked(True)],
    "arm": [list, _masked("z"), lambda v: np.array(v, np.dtypes.StringDType(na_object=None))],
    "level": [lambda values: pd.Categorical(values, LEVELS, ordered=True)],
    "day": [list, lambda values: np.array(values, "datetime64[D]"), _masked(date.min, "M8[s]")],
    "moment": [list, lambda values: np.array(values, object)],
}


def _polars(arrays):
    frame = pl.from_arrow(pa.table(arrays)).with_columns(pl.col("level").cast(pl.Enum(LEVELS)))
    return frame.cast({pl.Int64: pl.Int128})


def _in_chunks(arrays):
    return pa.table({name: pa.chunked_array([own[:5], own[5:]]) for name, own in arrays.items()})


CONTAINERS = {
    "pandas": (PANDAS, lambda columns: pd.DataFrame(columns).set_axis(range(96, 0, -2))),
    "pandas on Arrow": (ARROW, lambda own: pa.table(own).to_pandas(types_mapper=pd.ArrowDtype)),
    "polars": (ARROW, _polars),
    "PyArrow": (ARROW, _in_chunks),
    "dict of Arrow": (ARROW, dict),
    "dict of NumPy": (NUMPY, dict),
}


def stored(columns, container, choice):
    """The columns in a container. `choice` picks each one's storage type."""
    forms, build = CONTAINERS[container]
    return build(
        {name: forms[name][choice % len(forms[name])](own) for name, own in columns.items()}
    )
