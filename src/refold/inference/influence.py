"""What leaving each unit out says of one output: its standard error, bias and skew."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from refold.data.types import Floats, Ints
from refold.inference.interval import MOST_STRETCH, Limits, student
from refold.inference.variance import satterthwaite


@dataclass(frozen=True, eq=False)
class Influence:
    """The jackknife of one output. A bin is one unit, or several that are left out together."""

    left_out: Floats  # the statistic without each bin
    bins: Ints  # cell c has the bins from `bins[c]` up to `bins[c + 1]`
    freedom: Ints  # each cell's degrees of freedom

    @cached_property
    def _counts(self) -> Ints:
        return np.diff(self.bins)

    @cached_property
    def scale(self) -> float:
        """The unit of `values`, which keeps their powers from overflowing."""
        defined = self.left_out[np.isfinite(self.left_out)]
        return float(np.ptp(defined)) if len(defined) else 0.0

    @cached_property
    def values(self) -> Floats:
        """Each bin's share of the statistic's error, in units of `scale`; 0 where undefined."""
        defined = np.isfinite(self.left_out)
        if not self.scale:
            return np.zeros(len(defined))
        changes = np.where(defined, self.left_out - self.left_out[defined.argmax()], 0) / self.scale
        means = self._per_cell(changes) / np.maximum(self._per_cell(defined.astype(float)), 1)
        shrink = np.repeat(1 - 1 / self._counts, self._counts)
        return (np.repeat(means, self._counts) - changes) * shrink * defined

    def _per_cell(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.bins[:-1])

    @cached_property
    def _variances(self) -> Floats:
        return self._per_cell(self.values**2) * self._counts / np.maximum(self._counts - 1, 1)

    @property
    def is_flat(self) -> bool:
        """Whether leaving a bin out never changes the statistic."""
        return not self._variances.any()

    @property
    def standard_error(self) -> float:
        return self.scale * math.sqrt(self._variances.sum())

    def bias(self, estimate: float) -> float:
        return float(self._per_cell(self.left_out - estimate) @ (1 - 1 / self._counts))

    @property
    def acceleration(self) -> float:
        """BCa's constant: a sixth of the skewness of the influences' sum (Efron, 1987)."""
        squares = self.values**2
        return 0.0 if self.is_flat else float(squares @ self.values / (6 * squares.sum() ** 1.5))

    @property
    def _shares(self) -> Floats:
        """In proportion to each cell's part of the variance."""
        return self.freedom.astype(np.float64) if self.is_flat else self._variances

    def degrees_of_freedom(self) -> float:
        """Satterthwaite's, so that a small cell with much of the variance counts as small."""
        return float(satterthwaite(self._shares, np.maximum(self.freedom, 1)))

    def limits(self, estimate: float, tail: float, skewed: bool) -> Limits:
        """Student's limits on the jackknife's standard error.

        If `skewed`, the one in the direction of the skew moves out, by Hall's (1992) cubic
        transformation of t, which removes its first-order skew.
        """
        critical, acceleration = student(self.degrees_of_freedom(), tail), self.acceleration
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
