"""Matrices of features that are read as one, a few units at a time, and never copied whole."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from refold.data.containers import is_sparse
from refold.data.types import Array, Floats, Ints
from refold.engine.compile import kernel


class Stacked:
    """The `parts` one below another, for a `span` of their units.

    A part is a dense array, or sparse rows whose entries are in the order of their units.
    """

    def __init__(self, parts: Sequence[Any], span: slice = slice(None)) -> None:
        self.parts, self._span = parts, range(parts[0].shape[1])[span]
        self.shape = sum(part.shape[0] for part in parts), len(self._span)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Floats]:
        """Each row's values, perhaps without those that are 0."""
        span = self._span.start, self._span.stop
        for part in self.parts:
            if not is_sparse(part):
                yield from part[:, slice(*span)]
                continue
            for low, high in pairwise(part.indptr.tolist()):
                # Any other type of number would have NumPy copy the units.
                ends = part.indices[low:high].searchsorted(np.array(span, part.indices.dtype))
                yield part.data[slice(*low + ends)]

    def __getitem__(self, key: tuple[slice, slice | Ints]) -> Floats:
        """`stacked[:, units]` as a dense array, for a run of units or for some in their order."""
        _, wanted = key
        chosen = self._span[wanted] if isinstance(wanted, slice) else wanted + self._span.start
        out, first = np.zeros((self.shape[0], len(chosen))), 0
        for part in self.parts:
            rows, first = out[first : first + part.shape[0]], first + part.shape[0]
            if not is_sparse(part):
                rows[:] = part[:, self._span.start :][:, : len(self._span)][:, wanted]
            elif isinstance(chosen, range):
                _lay_out(part.indptr, part.indices, part.data, chosen.start, rows)
            else:
                _look_up(part.indptr, part.indices, part.data, chosen, rows)
        return out


def in_spans(features: Any, spans: Iterable[slice]) -> list[Any]:
    """The features in each span of units, from which any units can be taken as a dense array."""
    if isinstance(features, np.ndarray):
        return [features[:, span] for span in spans]
    parts = [features] if is_sparse(features) else features.parts
    return [Stacked(parts, span) for span in spans]


@kernel
def _lay_out(starts: Array, units: Array, values: Floats, first: int, out: Floats) -> None:
    """Write sparse rows' entries for the units from `first` on into zeros."""
    for row in range(len(out)):
        of_row, entries = units[starts[row] : starts[row + 1]], values[starts[row] :]
        low, high = np.searchsorted(of_row, first), np.searchsorted(of_row, first + out.shape[1])
        for at in range(low, high):
            out[row, of_row[at] - first] = entries[at]


@kernel
def _look_up(starts: Array, units: Array, values: Floats, chosen: Ints, out: Floats) -> None:
    """Likewise, for the chosen units, which are in order."""
    for row in range(len(out)):
        at, stop = starts[row], starts[row + 1]
        at += np.searchsorted(units[at:stop], chosen[0] if len(chosen) else 0)
        for place, unit in enumerate(chosen):
            while at < stop and units[at] < unit:
                at += 1
            if at < stop and units[at] == unit:
                out[row, place] = values[at]
