"""What a user's function is given: the rows of each draw, in their own type or as a batch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from refold.data.containers import as_array, is_table, like, take, with_column
from refold.data.kinds import is_numeric
from refold.data.types import Array, Container, Ints
from refold.data.values import numbers
from refold.engine.compile import kernel
from refold.schemes.permutation import Relabelling
from refold.schemes.scheme import Scheme
from refold.statistics.columns import Names, free_columns


@dataclass(frozen=True)
class Argument:
    """One sample's rows of one part, as a function is given them."""

    data: Container
    sample: int | None = None  # None: all the rows of the draw
    member: Array | None = None  # where units span samples, the rows that belong to this one
    places: Ints | None = None  # if it takes only some of the sample's places in the draw
    column: Any = None  # the name or position of a column that moves alone; None for whole rows

    def rows(self, scheme: Scheme, picks: Array, kept: Array | None) -> Ints:
        """The rows that this argument has in a draw, or in each of a batch of draws."""
        if self.sample is not None and self.member is None:
            places = scheme.units.sample_places[self.sample] if self.places is None else self.places
            picks, kept = picks.take(places, axis=-1), None if kept is None else kept[places]
        rows = scheme.population.rows(picks if kept is None else picks[kept])
        return rows if self.member is None else rows[self.member[rows]]

    def taken(self, rows: Ints, rows_last: bool) -> Container:
        """The data of these rows, which lie on the last axis if `rows_last`."""
        if self.column is not None:
            values = self.data[self.column] if is_table(self.data) else self.data[:, self.column]
            return with_column(self.data, self.column, take(values, rows))
        if self.is_plain_column:
            out = np.empty(rows.size, self.data.dtype)  # Numba is slow to return a new array
            _gather(self.data, rows.ravel(), out)
            return out if rows.ndim == 1 else out.reshape(rows.shape)
        return self.data.take(rows, axis=-1) if rows_last else take(self.data, rows)

    def without_each(self, rows: Ints) -> Iterator[Array]:
        """A plain column without each of these rows in turn. Two copies beat gathering the rest."""
        data = self.data
        return (np.concatenate((data[:row], data[row + 1 :])) for row in rows.tolist())

    @cached_property
    def is_plain_column(self) -> bool:
        data = self.data
        return isinstance(data, np.ndarray) and data.ndim == 1 and data.dtype in (float, int)


@dataclass(frozen=True)
class Shuffled(Argument):
    """A part whose rows, or just one of whose columns, are shuffled against the other parts."""

    moves: bool = True  # false for the parts that stay in place

    def rows(self, scheme: Scheme, picks: Array, kept: Array | None) -> Ints:
        assert scheme.relabels and scheme.units.of_row is not None
        shape = *picks.shape[:-1], len(scheme.units.of_row)
        if self.moves:
            return cast(Relabelling, scheme).sources_of(np.atleast_2d(picks)).reshape(shape)
        return np.broadcast_to(np.arange(shape[-1], dtype=np.uint32), shape).copy()


Arguments = Sequence[Argument]  # those of one call


def converted(calls: Sequence[Arguments], convert: Callable[[Any], Any]) -> list[Arguments]:
    """The calls with each distinct container converted, once."""
    distinct = {id(argument.data): argument.data for call in calls for argument in call}
    new = {key: convert(data) for key, data in distinct.items()}
    return [[replace(item, data=new[id(item.data)]) for item in call] for call in calls]


def changed(data: Container, change: Callable[[Array], Array], reserved: Names) -> Container:
    """The data in its own type, with every column of numbers changed but those of the design."""

    def of(values: Container) -> Array:
        return change(numbers("data", values).astype(np.float64))

    if not is_table(data):
        return like(data, of(data))
    for name in free_columns(data, reserved):
        if is_numeric(data[name]):
            data = with_column(data, name, of(data[name]))
    return data


def with_rows_last(reserved: Names, data: Container) -> Array:
    """The measurements as one array with the rows on its last axis, as `axis=-1` needs."""
    if is_table(data):
        data = np.array([np.asarray(data[name]) for name in free_columns(data, reserved)])
        return data[0] if len(data) == 1 else data
    return np.ascontiguousarray(np.moveaxis(as_array("data", data), 0, -1))


@kernel
def _gather(values: Array, rows: Ints, out: Array) -> None:
    """Write `values[rows]`, without NumPy's copy of 32-bit row numbers to 64 bits."""
    for place in range(len(rows)):
        out[place] = values[rows[place]]
