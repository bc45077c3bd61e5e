"""What a column is. Every verb and every container gets its answer here.

A series is judged by its type in narwhals, an array by its NumPy type, and a column of Python
objects by the classes of its cells.
"""

from collections.abc import Callable
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache
from numbers import Real

import numpy as np

from refold.data.containers import as_array
from refold.data.errors import InputError, listed, shown
from refold.data.messages import row_numbers
from refold.data.storage import is_ordered, type_name
from refold.data.types import Container


class Kind(Enum):
    """What a column holds. The values are the words that messages use."""

    NUMBER = "numbers"  # booleans too
    ORDERED = "ordered categories"
    CATEGORY = "categories with no order"
    TIME = "dates or times"
    DURATION = "durations or times of day"
    TEXT = "text"
    MISSING = "only missing values"


_INTEGERS = [f"{sign}Int{2**power}" for sign in ("", "U") for power in range(3, 8)]
_NUMBERS = [*_INTEGERS, "Float16", "Float32", "Float64", "Decimal", "Boolean"]
_OF_NARWHALS = dict.fromkeys(_NUMBERS, Kind.NUMBER) | {"String": Kind.TEXT, "Binary": Kind.CATEGORY}
_OF_NARWHALS |= dict.fromkeys(["Date", "Datetime"], Kind.TIME)
_OF_NARWHALS |= dict.fromkeys(["Duration", "Time"], Kind.DURATION)
_OF_NUMPY = dict.fromkeys("biuf", Kind.NUMBER) | dict.fromkeys("UT", Kind.TEXT)
_OF_NUMPY |= {"M": Kind.TIME, "m": Kind.DURATION, "S": Kind.CATEGORY}
# By name, so that their libraries need not be imported.
_OF_CLASS_NAME = dict.fromkeys(["NoneType", "NAType", "NaTType", "MaskedConstant"], Kind.MISSING)
_OF_CLASS_NAME |= {"UUID": Kind.CATEGORY, "Interval": Kind.CATEGORY, "Period": Kind.TIME}
# Durations come before numbers, because NumPy counts its durations as integers.
_OF_CLASS = (
    (str, Kind.TEXT),
    ((date, np.datetime64), Kind.TIME),
    ((time, timedelta, np.timedelta64), Kind.DURATION),
    ((Real, Decimal, np.bool_), Kind.NUMBER),
    ((bytes, tuple), Kind.CATEGORY),
)


def kind_of(what: str, column: Container) -> Kind:
    """The kind of a column. One of an unknown type, or of several kinds, is refused."""
    found = _kinds(what, column)
    if len(found) == 1 and (kind := next(iter(found))) is not None:
        return kind
    cells = as_array(what, column).ravel()
    if None in found:
        row = next(row for row, cell in enumerate(cells) if kind_of_class(type(cell)) is None)
        raise InputError(
            f"{what} holds {shown(cells[row])} as one cell, in {row_numbers([row])}. "
            "Give a data frame or columns, of numbers, text, categories or dates."
        )
    examples = {kind_of_class(type(cell)): cell for cell in cells[::-1] if not is_missing(cell)}
    fault = f"{what} has values of mixed types ({listed(examples.values())})"
    raise InputError(f"{fault}. Convert them all to text or all to numbers.")


def holds(column: Container, kind: Kind) -> bool:
    """Whether any cell is of this kind. It refuses nothing."""
    return kind in _kinds("the data", column)


def is_numeric(column: Container) -> bool:
    """Whether every cell is a number, a boolean or missing. It refuses nothing."""
    return _kinds("the data", column) <= {Kind.NUMBER, Kind.MISSING}


def is_missing(cell: object) -> bool:
    """Whether one cell is missing, in the manner of Python, NumPy or pandas."""
    kind = kind_of_class(type(cell))
    # NaN and NaT differ from themselves.
    return kind is Kind.MISSING or (kind is not None and bool(cell != cell))


def _kind_of_class(cls: type) -> Kind | None:
    """The kind of the cells of a Python class, or None if it is unknown."""
    of_class = (kind for classes, kind in _OF_CLASS if issubclass(cls, classes))
    return _OF_CLASS_NAME.get(cls.__name__) or next(of_class, None)


kind_of_class: Callable[[type], Kind | None] = cache(_kind_of_class)


def _kinds(what: str, column: Container) -> set[Kind | None]:
    """The kinds among the cells that are not missing. None stands for any that is unknown."""
    name = type_name(column)
    if name in ("Categorical", "Enum"):
        return {Kind.ORDERED if is_ordered(column) else Kind.CATEGORY}
    if name in _OF_NARWHALS:
        return {_OF_NARWHALS[name]}
    cells = as_array(what, column)
    if cells.dtype != object:
        return {_OF_NUMPY.get(cells.dtype.kind)}
    found = set(map(kind_of_class, set(map(type, cells.flat)))) - {Kind.MISSING}
    if len(found) > 1:  # NaN stands for a missing cell among text and dates too
        found = {kind_of_class(type(cell)) for cell in cells.flat if not is_missing(cell)}
    return found or {Kind.MISSING}
