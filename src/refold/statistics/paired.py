"""Tuples of samples, and columns that a statistic such as "corr" needs side by side."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from refold.data.containers import accept, as_array, column, is_table
from refold.data.errors import InputError, shown, whole_number
from refold.data.messages import keyword
from refold.data.roles import reserved_columns
from refold.data.types import ColumnLike, Container
from refold.statistics.columns import DATA, free_columns
from refold.statistics.named import NamedStatistic, columns_used, has_function, trees_in
from refold.statistics.syntax import Unnamed, aggregates_in, names_in, renamed


def parts_of(data: Any) -> tuple[Any, ...]:
    """The samples of a tuple, even of one. Other data, such as a tuple of numbers, is one part."""
    is_wrapped = isinstance(data, tuple) and len(data) > 0 and not np.isscalar(data[0])
    return data if is_wrapped else (data,)


def is_samples(data: Any) -> bool:
    """Whether the data is a tuple of two samples or more."""
    return len(parts_of(data)) > 1


def as_table(parts: tuple[Any, ...], statistics: Sequence[NamedStatistic]) -> Any:
    """Paired columns as one table if the expressions need them together, or else as they are."""
    names = set(columns_used(statistics))
    if len(names - {Unnamed.EACH}) < 2 or has_function(statistics) or any(map(is_table, parts)):
        return parts
    series_names = [getattr(part, "name", None) for part in parts]
    if names <= set(series_names):
        return dict(zip(series_names, parts, strict=True))
    if {"x", "y"} <= names:
        return {"x": parts[0], "y": parts[1]}
    return _numbered(parts)


def _numbered(parts: tuple[Any, ...]) -> dict[str, Any]:
    return {f"x{number}": part for number, part in enumerate(parts)}


def with_shuffled_column(
    data: Any, shuffle: Any, statistics: Sequence[NamedStatistic], roles: Mapping[str, ColumnLike]
) -> tuple[Any, Hashable, Sequence[NamedStatistic]]:
    """The data, `shuffle` and the statistics of a test of independence, made explicit.

    Expressions always get a table, and bare names such as "corr" are spelled out. A function may
    also get a tuple or a 2-D array, and `shuffle` is then a position.
    """
    data = data if is_samples(data) else accept(DATA, *parts_of(data))
    if not is_table(data):
        data, shuffle = _by_position(data, shuffle, statistics)
        if not is_table(data):
            return data, shuffle, statistics
    column(data, shuffle, keyword("shuffle"))  # refuses an unknown name
    free = free_columns(data, reserved_columns(data, roles))
    names: dict[Hashable, Hashable] = {Unnamed.FIRST: shuffle, Unnamed.SECOND: Unnamed.EACH}
    if len(free) == 2:
        names = {Unnamed.FIRST: free[0], Unnamed.SECOND: free[1]}
    return data, shuffle, [_spelled_out(statistic, names, shuffle) for statistic in statistics]


def _by_position(
    data: Container, shuffle: Any, statistics: Sequence[NamedStatistic]
) -> tuple[Any, Hashable]:
    """The data and `shuffle`, for a tuple or an array, whose columns have no names."""
    if trees_in(statistics) and has_function(statistics):
        raise InputError(
            "With shuffle, expressions and functions can share a call only if the data is a "
            "table. Give a frame or a dict of columns, or test them in two calls."
        )
    if not is_samples(data):
        data = as_array(DATA, data)
        if data.ndim != 2 or data.shape[1] < 2:
            raise InputError(
                f"{keyword('shuffle')} needs two columns or more. "
                "Give a table, or a tuple of columns."
            )
    n_columns = len(data) if is_samples(data) else data.shape[1]
    if isinstance(shuffle, str):
        positions = {"x": 0, "y": 1} | {f"x{number}": number for number in range(n_columns)}
        shuffle = positions.get(shuffle, shuffle)
    position = whole_number("shuffle", shuffle, 0, n_columns - 1)
    if has_function(statistics):
        return data, position
    parts = data if is_samples(data) else tuple(data.T)
    table = as_table(parts, statistics)
    if not is_table(table):
        table = _numbered(parts)
    return table, list(table)[whole_number("shuffle", position, 0, len(table) - 1)]


def _spelled_out(
    statistic: NamedStatistic, names: Mapping[Hashable, Hashable], shuffle: Hashable
) -> NamedStatistic:
    """The statistic with these columns in place of unnamed ones. The shuffle must matter to it."""
    if callable(statistic.definition):
        return statistic
    tree = renamed(statistic.definition, names)
    if not any(shuffle in used and len(used) > 1 for used in map(names_in, aggregates_in(tree))):
        raise InputError(
            f"Shuffling {shown(shuffle)} cannot change {shown(statistic.label)}. Use a statistic "
            f"that pairs it with another column, such as corr, or compare samples with "
            f"{keyword('by')}."
        )
    return replace(statistic, definition=tree)
