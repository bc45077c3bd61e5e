"""The nearest rows, from the whole table of distances."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from refold.data.types import Array, Floats, Ints
from refold.engine.run import CHUNK_BYTES

SCANNED_ROWS = 4096  # up to here a scan beats a tree, except on very few columns
TREE_COLUMNS = 15  # with more, scikit-learn searches by brute force
_BLOCK_BYTES = 2**19  # few enough for the cache
_FEWEST_POINTS = 64  # in a block; with fewer, a matrix product runs well below its speed
_MOST_PASSES = 24  # for the least of each row; a partition costs about as much
_MOST_SINGLE_COLUMNS = 512  # with more, single precision seldom tells the neighbours apart


def squared_lengths(points: Array) -> Floats:
    return np.einsum("ij,ij->i", points, points)


def longest_square(*tables: Floats) -> float:
    """The greatest length² of any of their rows."""
    return float(np.max([squared_lengths(table).max() for table in tables]))


def beats_tree(size: int, width: int) -> bool:
    """Whether a scan of so many rows finds the order of Euclidean neighbours sooner than a tree."""
    return size <= min(SCANNED_ROWS, 2 ** (width + 7))


def product_noise(width: int, length: float) -> float:
    """How far a matrix product may round a distance², if no row's length² exceeds `length`."""
    return 1e-15 * (width + 4) * length


@dataclass(frozen=True, eq=False)
class Scan:
    """Minkowski distances to the `known` rows. Euclidean ones come from a matrix product."""

    known: Floats
    power: float = 2

    def spans(self, points: Floats, single: bool = False) -> list[slice]:
        """Blocks of the points, whose distances are measured together."""
        line_bytes = (4 if single else 8) * len(self.known)
        size = max(_BLOCK_BYTES // line_bytes, min(_FEWEST_POINTS, 1 + CHUNK_BYTES // line_bytes))
        return [slice(start, start + size) for start in range(0, len(points), size)]

    def tables(self, points: Floats, single: bool = False) -> Iterator[tuple[slice, Array]]:
        """Blocks of the points' distances. A Euclidean one is squared, less the point's length²."""
        spans = self.spans(points, single)
        if self.power != 2:
            return ((at, cdist(points[at], self.known, "minkowski", p=self.power)) for at in spans)
        right = self._single_factor if single else self._factor
        left = np.ones((len(points), len(right)), right.dtype)
        left[:, :-1] = -2 * points
        return ((at, left[at] @ right) for at in spans)

    def nearest(self, points: Floats, k: int, single: bool = False) -> tuple[Floats, Ints]:
        """The distances and rows of the points' k nearest."""
        points = points.astype(float, copy=False)
        distances, rows = np.empty((len(points), k)), np.empty((len(points), k), dtype=np.intp)
        for span, table in self.tables(points, single):
            _least(table, distances[span], rows[span])
        if self.power == 2:
            distances += squared_lengths(points)[:, np.newaxis]
            np.sqrt(np.maximum(distances, 0), out=distances)
        return distances, rows

    def in_order(self, length: float, points: Floats, k: int) -> tuple[Floats, Ints]:
        """As `nearest`, for votes that read only the order. No row's length² exceeds `length`.

        Single precision is twice as quick. Where it puts two rows so close that they might tie or
        change places, double precision is used. Ask for one more row than votes, to see such a tie.
        """
        width = points.shape[1]
        pays = self.power == 2 and k <= _MOST_PASSES and width <= _MOST_SINGLE_COLUMNS
        if not (pays and 1e-20 < length < 1e30):
            return self.nearest(points, k)
        distances, rows = self.nearest(points, k, single=True)
        # Twice the most that one distance² can be rounded, and the gap that still counts as a tie.
        doubt = (3.6e-7 * (width + 3) + 5e-6) * length
        if (is_close := (np.diff(distances**2) <= doubt).any(axis=1)).any():
            distances[is_close], rows[is_close] = self.nearest(points[is_close], k)
        return distances, rows

    @cached_property
    def _factor(self) -> Floats:
        return np.column_stack([self.known, squared_lengths(self.known)]).T

    @cached_property
    def _single_factor(self) -> Array:
        return self._factor.astype(np.float32)


def _least(table: Array, values: Floats, places: Ints) -> None:
    """Write the least values of each row in order, and their places. It spoils the table."""
    k, starts = values.shape[1], np.arange(0, table.size, table.shape[1])
    if k > _MOST_PASSES:
        least = table.argpartition(k - 1)[:, :k]
        places[:] = np.take_along_axis(least, np.take_along_axis(table, least, 1).argsort(), 1)
        values[:] = np.take_along_axis(table, places, 1)
        return
    for rank in range(k):
        places[:, rank] = table.argmin(axis=1)
        cells = places[:, rank] + starts
        values[:, rank] = table.take(cells)
        table.put(cells, np.inf)
