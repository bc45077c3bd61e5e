"""What leaving each unit out says of one output: its standard error, bias and skew."""

import math

import numpy as np

from refold.data.types import Floats, Ints, Mask
from refold.engine.lazy import unlocked_property
from refold.inference.interval import MOST_STRETCH, Limits, student
from refold.inference.variance import satterthwaite


class Influence:
    """The jackknife of one output. A bin is one unit, or several that are left out together.

    `left_out` is the statistic without each bin. Cell c has the bins from `bins[c]` up to
    `bins[c + 1]`, and `freedom[c]` degrees of freedom.
    """

    def __init__(self, left_out: Floats, bins: Ints, freedom: Ints) -> None:
        self.left_out, self.bins, self.freedom = left_out, bins, freedom
        self._counts, finite, defined = bins[1:] - bins[:-1], left_out, None
        # The unit of `values`, which keeps their powers from overflowing.
        self.scale = float(finite.max()) - float(finite.min())
        if not math.isfinite(self.scale):
            finite = left_out[defined := np.isfinite(left_out)]
            self.scale = float(np.ptp(finite)) if len(finite) else 0.0
        self.values = (
            self._influences(finite[0], defined) if self.scale else np.zeros(len(left_out))
        )
        squares = self._per_cell(self.values**2)
        self._variances = squares * self._counts / np.maximum(self._counts - 1, 1)
        self.standard_error = self.scale * math.sqrt(variance := self._variances.sum())
        self.is_flat = not variance  # leaving a bin out never changes the statistic
        # In proportion to each cell's part of the variance.
        self._shares = freedom.astype(np.float64) if self.is_flat else self._variances

    def _influences(self, origin: float, defined: Mask | None) -> Floats:
        """Each bin's share of the statistic's error, in units of `scale`; 0 where undefined."""
        changes, counts = self.left_out - origin, self._counts
        if defined is not None:
            changes[~defined], counts = 0, np.maximum(self._per_cell(defined.astype(float)), 1)
        changes /= self.scale
        np.subtract(self._per_bin(self._per_cell(changes) / counts), changes, out=changes)
        changes *= self._per_bin(1 - 1 / self._counts)
        return changes if defined is None else changes * defined

    def _per_cell(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.bins[:-1])

    def _per_bin(self, of_cells: Floats) -> Floats:
        return of_cells if len(of_cells) == 1 else of_cells.repeat(self._counts)

    def of_cells(self, cells: slice) -> "Influence":
        """The jackknife of only these consecutive cells."""
        bins = self.bins[cells.start : cells.stop + 1]
        if len(bins) == len(self.bins):
            return self
        return Influence(self.left_out[bins[0] : bins[-1]], bins - bins[0], self.freedom[cells])

    def bias(self, estimate: float) -> float:
        return float(self._per_cell(self.left_out - estimate) @ (1 - 1 / self._counts))

    @unlocked_property
    def acceleration(self) -> float:
        """BCa's constant: a sixth of the skewness of the influences' sum (Efron, 1987)."""
        squares = self.values**2
        return 0.0 if self.is_flat else float(squares @ self.values / (6 * squares.sum() ** 1.5))

    def degrees_of_freedom(self) -> float:
        """Satterthwaite's, so that a small cell with much of the variance counts as small."""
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
