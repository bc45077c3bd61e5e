"""Matrices of features that are read as one, a few units at a time, and never copied whole."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from refold.data.containers import is_sparse
from refold.data.types import Floats, Ints


class Stacked:
    """The `parts` one below another, for a `span` of their units.

    A part is a dense array, or sparse rows whose entries are in the order of their units.
    """

    def __init__(self, parts: Sequence[Any], span: slice = slice(None)) -> None:
        self.parts, self._span = parts, range(parts[0].shape[1])[span]
        self.shape = sum(part.shape[0] for part in parts), len(self._span)
        self._rows = [row for part in parts for row in self._rows_of(part)]

    def _rows_of(self, part: Any) -> Iterator[tuple[Floats, Ints | None]]:
        """Each row's values in the span and, if it is sparse, their units."""
        start, stop = self._span.start, self._span.stop
        if not is_sparse(part):
            yield from ((row, None) for row in part[:, start:stop])
            return
        for low, high in pairwise(part.indptr.tolist()):
            first, last = low + _places(part.indices[low:high], [start, stop])
            yield part.data[first:last], part.indices[first:last]

    def __iter__(self) -> Iterator[Floats]:
        """Each row's values, perhaps without those that are 0."""
        return (values for values, _ in self._rows)

    def __getitem__(self, key: tuple[slice, slice | Ints]) -> Floats:
        """`stacked[:, units]` as a dense array, for a run of units or for any of them."""
        _, wanted = key
        chosen = self._span[wanted] if isinstance(wanted, slice) else wanted + self._span.start
        out = np.zeros((self.shape[0], len(chosen)))
        for row, (values, units) in zip(out, self._rows, strict=True):
            if units is None:
                row[:] = values[wanted]
            elif isinstance(chosen, range):
                first, last = _places(units, [chosen.start, chosen.stop])
                row[units[first:last] - chosen.start] = values[first:last]
            elif len(units):
                at = np.minimum(_places(units, chosen), len(units) - 1)
                np.copyto(row, values[at], where=units[at] == chosen)
        return out


def _places(units: Ints, sought: Any) -> Ints:
    return units.searchsorted(np.asarray(sought, units.dtype))  # another type would copy `units`
