"""What leaving each unit out says of one output: its standard error, bias and skew."""

import math
from collections.abc import Callable

import numpy as np

from refold.data.runs import EVERY_ITEM, added_by_run, runs_in
from refold.data.types import Floats, Ints
from refold.engine.lazy import unlocked_property
from refold.engine.run import CHUNK_BYTES, map_in_parts
from refold.engine.workers import T
from refold.inference.interval import MOST_STRETCH, Limits, student
from refold.inference.variance import satterthwaite

_BIN_BYTES = 16  # the working memory of one bin
_LONG = 2 * CHUNK_BYTES // _BIN_BYTES  # more bins go in parts, and nothing is kept for each


class Influence:
    """The jackknife of one output. A bin is one unit, or several that are left out together.

    `left_out` is the statistic without each bin. Cell c has the bins from `bins[c]` up to
    `bins[c + 1]`, and `freedom[c]` degrees of freedom.
    """

    def __init__(self, left_out: Floats, bins: Ints, freedom: Ints) -> None:
        self.left_out, self.bins, self.freedom = left_out, bins, freedom
        self._counts = counts = bins[1:] - bins[:-1]
        self._kept = 1 - 1 / counts  # the share of a cell's bins that is left without one
        self._is_long, self._origin = len(left_out) > _LONG, left_out[0]
        # The unit of `values`, which keeps their powers from overflowing.
        self.scale = self._range()
        self.is_defined = math.isfinite(self.scale)  # whichever bin is left out
        if not self.is_defined:
            finite = left_out[np.isfinite(left_out)]
            finite = finite if len(finite) else np.zeros(1)
            self.scale, self._origin = float(np.ptp(finite)), finite[0]
            counts = np.maximum(self._per_cell(lambda part: 1.0 * np.isfinite(left_out[part])), 1)
        if self._is_long:
            self._means = self._per_cell(self._changes) / counts
        else:  # so few are quicker kept than made again
            changes = self._changes(EVERY_ITEM)
            self._means = np.add.reduceat(changes, bins[:-1]) / counts
            self.values = self._centred(changes, EVERY_ITEM)
        self._squares = self._per_cell(lambda part: self._values(part) ** 2)
        self._variances = self._squares * self._counts / np.maximum(self._counts - 1, 1)
        self.standard_error = self.scale * math.sqrt(variance := self._variances.sum())
        self.is_flat = not variance  # leaving a bin out never changes the statistic
        # In proportion to each cell's part of the variance.
        self._shares = freedom.astype(np.float64) if self.is_flat else self._variances

    def _range(self) -> float:
        ends = self.left_out
        if self._is_long:
            ends = np.array(self._in_parts(lambda at: (ends[at].min(), ends[at].max())))
        return float(ends.max()) - float(ends.min())

    @unlocked_property
    def values(self) -> Floats:
        """Each bin's share of the statistic's error, in units of `scale`; 0 where undefined."""
        return self._centred(self._changes(EVERY_ITEM), EVERY_ITEM)

    def _values(self, part: slice) -> Floats:
        return self._centred(self._changes(part), part) if self._is_long else self.values

    def _changes(self, part: slice) -> Floats:
        changes = self.left_out[part] - self._origin
        if not self.is_defined:
            changes[~np.isfinite(self.left_out[part])] = 0
        changes /= self.scale or 1.0
        return changes

    def _centred(self, changes: Floats, part: slice) -> Floats:
        """These bins' `values`, in the place of their changes."""
        cells, bounds = runs_in(self.bins, part)
        means, kept = self._means[cells], self._kept[cells]
        if len(means) > 1:
            means, kept = means.repeat(counts := bounds[1:] - bounds[:-1]), kept.repeat(counts)
        np.subtract(means, changes, out=changes)
        changes *= kept
        return changes if self.is_defined else changes * np.isfinite(self.left_out[part])

    def _per_cell(self, of_part: Callable[[slice], Floats]) -> Floats:
        """Each cell's total of what `of_part` gives for its bins."""
        if not self._is_long:
            return np.add.reduceat(of_part(EVERY_ITEM), self.bins[:-1])

        def sums(part: slice) -> tuple[slice, Floats]:
            cells, bounds = runs_in(self.bins, part)
            if len(bounds) == 2:  # `sum` frees the GIL, where `reduceat` may hold it
                return cells, of_part(part).sum(keepdims=True)
            return cells, np.add.reduceat(of_part(part), bounds[:-1])

        return added_by_run(self._in_parts(sums), len(self._counts))

    def _in_parts(self, task: Callable[[slice], T]) -> list[T]:
        return map_in_parts(task, len(self.left_out), _BIN_BYTES)

    def of_cells(self, cells: slice) -> "Influence":
        """The jackknife of only these consecutive cells."""
        bins = self.bins[cells.start : cells.stop + 1]
        if len(bins) == len(self.bins):
            return self
        return Influence(self.left_out[bins[0] : bins[-1]], bins - bins[0], self.freedom[cells])

    def bias(self, estimate: float) -> float:
        changes = self._per_cell(lambda part: self.left_out[part] - estimate)
        return float(changes @ self._kept)

    @unlocked_property
    def acceleration(self) -> float:
        """BCa's constant: a sixth of the skewness of the influences' sum (Efron, 1987)."""
        if self.is_flat:
            return 0.0

        def cubes(part: slice) -> float:
            return float(np.dot((values := self._values(part)) ** 2, values))

        total = sum(self._in_parts(cubes)) if self._is_long else cubes(EVERY_ITEM)
        return total / (6 * float(self._squares.sum()) ** 1.5)

    def degrees_of_freedom(self) -> float:
        """Satterthwaite's, so that a small cell with much of the variance counts as small."""
        if len(self.freedom) == 1:
            return max(float(self.freedom[0]), 1.0)
        return float(satterthwaite(self._shares, np.maximum(self.freedom, 1)))

    def limits(
        self, estimate: float, tail: float, skewed: bool, most_freedom: float = math.inf
    ) -> Limits:
        """Student's limits on the jackknife's standard error.

        If `skewed`, the one in the direction of the skew moves out, by Hall's (1992) cubic
        transformation of t, which removes its first-order skew.
        """
        freedom = min(self.degrees_of_freedom(), most_freedom)
        critical, acceleration = student(freedom, tail), self.acceleration
        below = above = critical
        if skewed and abs(acceleration) > 1e-9:
            ends = np.array([critical, -critical]) - acceleration
            moved = (np.cbrt(1 + 6 * acceleration * ends) - 1) / (2 * acceleration)
            below, above = np.clip(np.abs(moved), critical, MOST_STRETCH * critical).tolist()
        return estimate - below * self.standard_error, estimate + above * self.standard_error

    def narrowness(self) -> float:
        """The true standard error over that of plain draws, which divide by n and not n - 1."""
        return math.sqrt(self._shares.sum() / (self._shares @ (1 - 1 / (self.freedom + 1))))

    @property
    def lost_to_bootknife(self) -> float:
        """The variance that a draw cannot show of itself, if each cell has lost a unit."""
        return float(self.scale**2 * (self._variances / np.maximum(self.freedom, 1)).sum())
