"""The columns of pandas, polars and PyArrow, whatever their storage, as NumPy arrays.

NumPy's own types never need narwhals, which is slow to import. Nor do the commonest types of pandas
and polars, since each wrapping costs as much as reading a short column.
"""

import sys
from typing import Any

import numpy as np

from refold.data.types import Array, Container, Ints

_EXACT = ("Decimal", "Int128", "UInt128")  # numbers that NumPy has no type for
_INTEGERS = [f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
_COMMON = frozenset([*_INTEGERS, "Float32", "Float64", "Boolean", "String"])


def is_pandas(data: Container) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, (pandas.Series, pandas.DataFrame))


def is_arrow(data: Container) -> bool:
    return type(data).__module__.startswith("pyarrow")


def is_polars(data: Container) -> bool:
    """Whether it is a series or an eager frame of polars."""
    polars = sys.modules.get("polars")
    return polars is not None and isinstance(data, (polars.Series, polars.DataFrame))


def _common_polars_type(column: Container) -> str | None:
    """The name of a series' type, if polars has the same name and methods for it as narwhals."""
    name = type(column.dtype).__name__ if is_polars(column) else None
    return name if name in _COMMON else None


def as_series(column: Container) -> Any:
    """A series with the methods of one in narwhals that give cells, lists and missing values."""
    return column if _common_polars_type(column) else wrapped(column)


def wrapped(data: Container) -> Any:
    """A frame or series of any library, behind the narwhals interface."""
    import narwhals

    return narwhals.from_native(data, allow_series=True, pass_through=True)


def type_name(column: Container) -> str | None:
    """The name of a series' type in narwhals, or None where NumPy holds the cells."""
    if isinstance(column, (np.ndarray, list)) or len(getattr(column, "shape", (0,))) != 1:
        return None
    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, np.dtype):
        return None
    if is_pandas(column) and isinstance(dtype, sys.modules["pandas"].StringDtype):
        return "String"
    dtype = getattr(as_series(column), "dtype", None)
    return None if dtype is None else type(dtype).__name__


def with_common_type(column: Container) -> Container:
    """The series, cast if it has a type that NumPy and most models cannot take."""
    if _common_polars_type(column):
        return column
    import narwhals

    name, series = type_name(column), wrapped(column)
    stored = column.dtype if _arrow(column) is None else _arrow(column).type
    if str(stored) == "string_view":
        # Arrow cannot select rows of views, and its older versions cannot cast them either.
        texts = sys.modules["pyarrow"].chunked_array([_arrow(column).to_pylist()], "large_string")
        return texts if is_arrow(column) else _as_pandas(texts, column)
    if name not in _EXACT:
        return column
    if getattr(stored, "scale", 0) != 0:
        # Through text, 0.3 becomes the float that is written 0.3. A direct cast can miss it.
        return series.cast(narwhals.String).cast(narwhals.Float64).to_native()
    fits = series.is_null().all() or -(2**63) <= series.min() <= series.max() < 2**63
    return series.cast(narwhals.Int64).to_native() if fits else column


def cells_of(column: Container) -> Array:
    """A series as an array. Zoned times are in UTC, and missing cells are NaN, NaT or None."""
    series = as_series(column)
    name = type(series.dtype).__name__
    if name in _EXACT:
        column = with_common_type(column)
        name, series = type_name(column) or name, wrapped(column)
    if name in ("Categorical", "Enum"):
        codes, levels, _ = categories(column)
        return levels[codes] if (codes >= 0).all() else np.fromiter([*levels, None], object)[codes]
    if name == "Date" and is_pandas(column):
        return _arrow(column).to_numpy()
    if name in (*_EXACT, "Object") or series.dtype.is_nested():
        return np.fromiter(series.to_list(), object)
    return np.asarray(series.to_numpy(), dtype=object if name == "String" else None)


def texts_of(column: Container) -> list[str]:
    """A series of text as a list."""
    return np.asarray(column.array).tolist() if is_pandas(column) else as_series(column).to_list()


def clock_times(column: Container) -> Array | None:
    """What the clocks of a series' own time zone showed; None if it has no zone."""
    if type_name(column) != "Datetime" or wrapped(column).dtype.time_zone is None:
        return None
    if _arrow(column) is not None:
        import pyarrow.compute

        return pyarrow.compute.local_timestamp(_arrow(column)).to_numpy()
    return wrapped(column).dt.replace_time_zone(None).to_numpy()


def is_ordered(column: Container) -> bool:
    """Whether a column has categories, and says that they have an order."""
    arrow_type = getattr(_arrow(column), "type", None)
    return type_name(column) == "Enum" or getattr(arrow_type, "ordered", False)


def categories(column: Container) -> tuple[Ints, Array, bool]:
    """A categorical series' codes (-1 if missing), categories, and whether the user listed them.

    If not, polars and Arrow list them as they happened to occur.
    """
    listed, arrow = is_ordered(column), _arrow(column)
    if arrow is not None or is_pandas(column):
        found = (column if arrow is None else arrow.to_pandas()).cat
        return found.codes.to_numpy(np.intp), np.asarray(found.categories), listed or arrow is None
    import narwhals

    series = wrapped(column)
    texts = series.cast(narwhals.String)
    levels = list(series.dtype.categories) if listed else texts.drop_nulls().unique().to_list()
    codes = texts.replace_strict(levels, list(range(len(levels))), return_dtype=narwhals.Int64)
    return codes.fill_null(-1).to_numpy(), np.array(levels, dtype=object), listed


def _arrow(column: Container) -> Any:
    """The Arrow array that holds a series of PyArrow or pandas, if one does."""
    if is_arrow(column):
        return column
    is_backed = hasattr(getattr(column, "dtype", None), "pyarrow_dtype")
    return column.array.__arrow_array__() if is_backed else None


def _as_pandas(array: Any, series: Any) -> Any:
    pandas = sys.modules["pandas"]
    return pandas.Series(pandas.arrays.ArrowExtensionArray(array), series.index, name=series.name)
