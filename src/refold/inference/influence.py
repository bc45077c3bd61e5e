"""What leaving each unit out says of one output: its standard error, skew and dependence."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from refold.data.types import Floats, Ints
from refold.inference.interval import LONGEST_ARM, student
from refold.inference.variance import satterthwaite


@dataclass(frozen=True, eq=False)
class Influence:
    """`left_out[j]` is the statistic without bin j. Cell c has the bins from `bins[c]` on."""

    left_out: Floats
    bins: Ints
    freedom: Ints  # each cell's degrees of freedom

    @cached_property
    def _counts(self) -> Ints:
        return np.diff(self.bins)

    @cached_property
    def _scale(self) -> float:
        defined = self.left_out[np.isfinite(self.left_out)]
        return float(np.ptp(defined)) if len(defined) else 0.0

    @cached_property
    def series(self) -> Floats:
        """Each bin's share of the statistic's error, in units of `_scale`; 0 where undefined."""
        defined = np.isfinite(self.left_out)
        if not self._scale:
            return np.zeros(len(defined))
        values = np.where(
            defined, (self.left_out - self.left_out[defined.argmax()]) / self._scale, 0
        )
        means = self._per_cell(values) / np.maximum(self._per_cell(defined.astype(float)), 1)
        shrink = np.repeat(1 - 1 / self._counts, self._counts)
        return (np.repeat(means, self._counts) - values) * shrink * defined

    def _per_cell(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.bins[:-1])

    @cached_property
    def _variances(self) -> Floats:
        return self._per_cell(self.series**2) * self._counts / np.maximum(self._counts - 1, 1)

    @property
    def is_flat(self) -> bool:
        return not self._variances.any()

    @property
    def standard_error(self) -> float:
        return self._scale * math.sqrt(self._variances.sum())

    def bias(self, estimate: float) -> float:
        return float(self._per_cell(self.left_out - estimate) @ (1 - 1 / self._counts))

    @property
    def acceleration(self) -> float:
        squares = self.series**2
        return 0.0 if self.is_flat else float(squares @ self.series / (6 * squares.sum() ** 1.5))

    @property
    def _shares(self) -> Floats:
        """In proportion to each cell's part of the variance."""
        return self.freedom.astype(np.float64) if self.is_flat else self._variances

    def degrees_of_freedom(self) -> float:
        """Satterthwaite's, so that a small cell with much of the variance counts as small."""
        return float(satterthwaite(self._shares, np.maximum(self.freedom, 1)))

    def arms(self, tail: float, skewed: bool) -> tuple[float, float]:
        """How far Student's limits lie below and above the estimate.

        If `skewed`, the one in the direction of the skew moves out, by Hall's (1992) cubic
        transformation of t, which removes its first-order skew.
        """
        reach, acceleration = student(self.degrees_of_freedom(), tail), self.acceleration
        below = above = reach
        if skewed and abs(acceleration) > 1e-9:
            ends = np.array([reach, -reach]) - acceleration
            moved = (np.cbrt(1 + 6 * acceleration * ends) - 1) / (2 * acceleration)
            below, above = np.clip(np.abs(moved), reach, LONGEST_ARM * reach).tolist()
        return below * self.standard_error, above * self.standard_error

    def narrowness(self) -> float:
        """The true standard error over that of plain draws, which divide by n and not n - 1."""
        return math.sqrt(self._shares.sum() / (self._shares @ (1 - 1 / (self.freedom + 1))))

    @property
    def lost_to_bootknife(self) -> float:
        """The variance that a draw cannot show of itself, if each cell has lost a unit."""
        return float(self._scale**2 * (self._variances / np.maximum(self.freedom, 1)).sum())

    def _cells(self) -> list[Floats]:
        return np.split(self.series, self.bins[1:-1])

    def block_error(self, length: int) -> float:
        """The standard error that circular blocks of this many bins give."""
        return self._scale * math.sqrt(sum(_block_variance(own, length) for own in self._cells()))

    def prewhitened_error(self, length: int) -> float:
        """Blocks miss the dependence between them, so take out an AR(1) fit and put it back.

        After Andrews and Monahan (1992), with Kendall's correction for the fit's bias.
        """
        variance = 0.0
        for own in self._cells():
            if len(own) < 4 or not own.any():
                variance += _block_variance(own, length)
                continue
            slope = float(own[1:] @ own[:-1] / (own @ own))
            whitened = own[1:] - slope * own[:-1]
            slope = min(slope + (1 + 3 * slope) / len(own), 1 - 1 / len(own) ** 0.75)
            lost_to_mean = min(length / len(own), 0.5)
            long_run = _block_variance(whitened - whitened.mean(), length) / (1 - lost_to_mean)
            variance += long_run / (1 - slope) ** 2
        return self._scale * math.sqrt(variance)


def _block_variance(centred: Floats, length: int) -> float:
    length = max(1, min(length, len(centred) // 2))
    running = np.cumsum(np.concatenate([[0], centred, centred[: length - 1]]))
    sums = running[length:] - running[:-length]
    return float(np.square(sums).sum() / length)
