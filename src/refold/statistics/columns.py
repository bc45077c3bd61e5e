"""Finding the columns that an expression means, in data with or without names."""

import re
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass

import numpy as np

from refold.data.containers import as_array, column, column_names, is_sparse, is_table, without
from refold.data.errors import InputError, listed, shown
from refold.data.kinds import is_numeric
from refold.data.types import Container
from refold.data.values import numbers
from refold.statistics.syntax import Unnamed


@dataclass(frozen=True)
class Found:
    what: str  # for messages
    values: Container  # one column, or for "each column" a 2-D array
    names: tuple[str, ...]


def find_columns(
    data: Container, names: Collection[Hashable], reserved: Collection[Hashable] = ()
) -> dict[Hashable, Found]:
    """Bare names skip the `reserved` columns, which hold the groups and the like.

    A lone column answers to x, and an array's columns to x0, x1 and so on.
    """
    if not is_table(data):
        data = as_array("data", data) if isinstance(data, list) or is_sparse(data) else data
        if len(data.shape) > 2:
            raise InputError(f"data has the shape {data.shape}. Give a table, or use a function.")
        if len(data.shape) == 1:
            return _lone_column(data, names)
        if list(names) == [Unnamed.EACH]:
            labels = tuple(f"x{number}" for number in range(data.shape[1]))
            return {Unnamed.EACH: Found("data", data, labels)}
        data = {f"x{number}": data[:, number] for number in _positions(names, data.shape[1])}
    return {name: _in_table(data, name, reserved) for name in names}


def _positions(names: Collection[Hashable], n_columns: int) -> Collection[int]:
    """Just the named columns of an array, which may be very wide; or all, to choose from."""
    digits = (re.fullmatch(r"x(0|[1-9][0-9]{0,9})", str(name)) for name in names)
    positions = [int(own[1]) if own else n_columns for own in digits]
    return positions if max(positions, default=n_columns) < n_columns else range(n_columns)


def _lone_column(data: Container, names: Collection[Hashable]) -> dict[Hashable, Found]:
    if Unnamed.FIRST in names:
        raise InputError("This statistic needs two columns, but data has one. Give a table.")
    own = getattr(data, "name", None)
    for name in names:
        if name not in (Unnamed.EACH, own, "x") and (own or len(set(names) - {Unnamed.EACH}) > 1):
            raise InputError(
                f"statistic names {shown(name)}, but data is one column: use {shown(own or 'x')}."
            )
    return dict.fromkeys(names, Found("data", data, (str(own or "x"),)))


def _in_table(table: Container, name: Hashable, reserved: Collection[Hashable]) -> Found:
    if not isinstance(name, Unnamed):
        return Found(f"Column {shown(name)}", column(table, name, "statistic"), (str(name),))
    free = [other for other in column_names(table) if other not in reserved]
    if name is not Unnamed.EACH and len(free) != 2:
        raise InputError(
            f"This statistic needs two columns, but data has {listed(free) or 'none'}. "
            "Name them, as in corr(a, b)."
        )
    if not free:
        raise InputError("data has no column left for the statistic. Add the measured values.")
    if name is not Unnamed.EACH or len(free) == 1:
        return _in_table(table, free[name is Unnamed.SECOND], reserved)
    return Found("data", _stacked(without(table, reserved), free), tuple(map(str, free)))


def _stacked(table: Container, names: list[Hashable]) -> Container:
    if not isinstance(table, Mapping) and len(names) > 100:  # one conversion beats thousands
        cells = np.asarray(table)
        if cells.dtype.kind in "biuf":
            return cells
    for name in names:
        if not is_numeric(column(table, name, "statistic")):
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
