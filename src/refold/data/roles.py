"""Finding the columns that an argument such as `groups` or `by` stands for."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from refold.data.containers import accept, column, column_names, is_table, n_rows
from refold.data.errors import InputError, in_column
from refold.data.messages import keyword
from refold.data.types import ColumnLike, Container

Roles = Mapping[str, ColumnLike]  # what the user gave for groups, by and so on
_MOST_LISTED = 16  # a longer list is one value for each row, unless it names columns


def _listed_parts(data: Container, value: ColumnLike) -> list[ColumnLike]:
    """The items of a list of columns, given by name or by value; or else the value alone."""
    if not isinstance(value, list | tuple) or not value:
        return [value]
    if len(value) > _MOST_LISTED and not (is_table(data) and _are_columns(data, value)):
        return [value]
    if is_table(data) and all(isinstance(item, str) for item in value):
        known = set(column_names(data))
        are_columns = all(known.issuperset(_names(data, item)) for item in value)
        are_names = are_columns and len(set(value)) == len(value)
        return list(value) if are_names or len(value) != n_rows(data) else [value]
    are_arrays = all(isinstance(item, str) or np.ndim(item) == 1 for item in value)
    return list(value) if are_arrays and not all(map(np.isscalar, value)) else [value]


def _are_columns(table: Container, items: Sequence[object]) -> bool:
    known = column_names(table)
    return len(items) <= len(known) and all(isinstance(it, str) and it in known for it in items)


def _names(data: Container, part: ColumnLike) -> tuple[Hashable, ...]:
    """The columns that one item names: none for values, and several for "region:site"."""
    if not isinstance(part, (str, int) if is_table(data) else str):
        return ()
    if isinstance(part, str) and ":" in part and is_table(data) and part not in column_names(data):
        return tuple(name.strip() for name in part.split(":"))
    return (part,)


def named_columns(data: Container, roles: Roles) -> dict[str, tuple[Hashable, ...]]:
    """The roles that were given by name, each with the columns that it names."""
    found = {
        role: tuple(name for part in _listed_parts(data, value) for name in _names(data, part))
        for role, value in roles.items()
        if value is not None
    }
    return {role: names for role, names in found.items() if names}


def reserved_columns(data: Container, roles: Roles) -> set[Hashable]:
    """The columns that have a role, and so are neither features nor measurements."""
    return {name for names in named_columns(data, roles).values() for name in names}


def part_columns(data: Container, role: str, value: ColumnLike) -> list[dict[str, Container]]:
    """For each item of a role's list, its columns, under the names that messages use."""
    argument, parts, found = keyword(role), _listed_parts(data, value), []
    for number, part in enumerate(parts):
        names = _names(data, part)
        named = {in_column(argument, name): column(data, name, argument) for name in names}
        what = argument if len(parts) == 1 else f"{argument}[{number}]"
        found.append(named or {what: accept(what, part)})
    return found


def role_columns(data: Container, roles: Roles) -> dict[str, Container]:
    """The columns of all the roles that were given, under the names that messages use."""
    found = (part_columns(data, role, value) for role, value in roles.items() if value is not None)
    return {what: values for parts in found for part in parts for what, values in part.items()}


def role_column(data: Container, role: str, value: ColumnLike) -> tuple[str, Container]:
    """The name in messages, and the values, of a role that takes one column, such as `y`."""
    found = {what: part[what] for part in part_columns(data, role, value) for what in part}
    if (count := len(found)) > 1:
        raise InputError(f"{keyword(role)} names {count} columns, but takes one. Give just one.")
    return found.popitem()
