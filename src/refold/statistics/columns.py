"""Finding the columns that an expression means, in data with or without names."""

import re
from collections.abc import Collection, Hashable, Mapping

import numpy as np

from refold.data.containers import as_array, column, column_names, is_sparse, is_table, without
from refold.data.errors import InputError, listed, shown
from refold.data.kinds import is_numeric
from refold.data.messages import keyword
from refold.data.records import record
from refold.data.types import Container
from refold.data.values import numbers
from refold.statistics.syntax import Unnamed

DATA, _STATISTIC = keyword("data"), keyword("statistic")
Names = Collection[Hashable]  # of columns


@record
class Found:
    """The column, or columns, that one name in an expression stands for."""

    what: str  # for messages
    values: Container  # one column or, for a bare statistic on a table, a 2-D array
    names: tuple[str, ...]
    is_filled: bool = False  # whether it has stand-ins for missing cells that conditions exclude


def find_columns(data: Container, names: Names, reserved: Names) -> dict[Hashable, Found]:
    """The values that each name stands for.

    Bare statistics skip the `reserved` columns, which hold the groups and the like. A lone column
    answers to x, and an array's columns to x0, x1 and so on.
    """
    if not names:
        return {}
    if not is_table(data):
        data = as_array(DATA, data) if isinstance(data, list) or is_sparse(data) else data
        if len(data.shape) > 2:
            raise InputError(f"{DATA} has the shape {data.shape}. Give a table, or use a function.")
        if len(data.shape) == 1:
            return _lone_column(data, names)
        if list(names) == [Unnamed.EACH]:
            labels = tuple(f"x{number}" for number in range(data.shape[1]))
            return {Unnamed.EACH: Found(DATA, data, labels)}
        data = {f"x{number}": data[:, number] for number in _positions(names, data.shape[1])}
    return {name: _in_table(data, name, reserved) for name in names}


def free_columns(data: Container, reserved: Names) -> list[Hashable]:
    """The names of the columns that a bare statistic applies to. A lone column has none."""
    if is_table(data):
        return [name for name in column_names(data) if name not in reserved]
    shape = as_array(DATA, data).shape
    return [f"x{number}" for number in range(shape[1] if len(shape) == 2 else 0)]


def _positions(names: Names, n_columns: int) -> Collection[int]:
    """The positions of an array's named columns or, if a name is unknown, all to choose from."""
    matches = (re.fullmatch(r"x(0|[1-9][0-9]{0,9})", str(name)) for name in names)
    positions = [int(match[1]) if match else n_columns for match in matches]
    return positions if max(positions, default=n_columns) < n_columns else range(n_columns)


def _lone_column(data: Container, names: Names) -> dict[Hashable, Found]:
    if Unnamed.FIRST in names:
        raise InputError("This statistic needs two columns, but data has one. Give a table.")
    series_name = getattr(data, "name", None)
    spelling = series_name or "x"
    # A column with no name of its own answers to any one name.
    takes_any = not series_name and len(set(names) - {Unnamed.EACH}) <= 1
    for name in names:
        if name not in (Unnamed.EACH, series_name, "x") and not takes_any:
            fault = f"{_STATISTIC} names {shown(name)}, but {DATA} is one column"
            raise InputError(f"{fault}: use {shown(spelling)}.")
    return dict.fromkeys(names, Found(DATA, data, (str(spelling),)))


def _in_table(table: Container, name: Hashable, reserved: Names) -> Found:
    if not isinstance(name, Unnamed):
        return Found(f"Column {shown(name)}", column(table, name, _STATISTIC), (str(name),))
    free = free_columns(table, reserved)
    if name is not Unnamed.EACH and len(free) != 2:
        raise InputError(
            f"This statistic needs two columns, but {DATA} has {listed(free) or 'none'}. "
            "Name them, as in corr(a, b)."
        )
    if not free:
        raise InputError(f"{DATA} has no column left for the statistic. Add the measured values.")
    if name is not Unnamed.EACH or len(free) == 1:
        return _in_table(table, free[name is Unnamed.SECOND], reserved)
    return Found(DATA, _stacked(without(table, reserved), free), tuple(map(str, free)))


def _stacked(table: Container, names: list[Hashable]) -> Container:
    """The columns of numbers side by side, in a 2-D array."""
    if not isinstance(table, Mapping) and len(names) > 100:  # one conversion beats thousands
        cells = np.asarray(table)
        if cells.dtype.kind in "biuf":
            return cells
    for name in names:
        if not is_numeric(column(table, name, _STATISTIC)):
            raise InputError(
                f"Column {shown(name)} does not hold numbers, and a bare statistic applies to "
                "every column. Name the one you mean, as in mean(x), or leave this one out."
            )
    columns = [numbers(f"Column {shown(name)}", table[name]) for name in names]
    cells = np.array(columns).T
    for name, values in zip(names, columns, strict=True):
        if values.dtype.kind in "iu" and cells.dtype.kind == "f" and np.abs(values).max() > 2**53:
            raise InputError(
                f"Column {shown(name)} has integers too large to mix with decimals. "
                'Name each column in a list of statistics, as in ["mean(a)", "mean(b)"].'
            )
    return cells
