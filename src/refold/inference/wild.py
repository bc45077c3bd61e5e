"""The wild test with the null imposed, and the interval of the values that it does not reject.

A null value is given by its *distance*: the estimate less that value, in standard errors, which is
also the data's t. A draw's numerator is linear in the distance and its variance is quadratic, so
five numbers give its t under every null value (Roodman, MacKinnon, Nielsen and Webb, 2019).
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from refold.data.types import Floats
from refold.inference.interval import Limits
from refold.inference.inversion import MARGIN
from refold.inference.pvalues import pvalue

_TIE = 1e-5  # a t that is this share below the data's ties with it; draws are in single precision
_FARTHEST = 2.0**20  # standard errors; a limit beyond this is open
_PRECISION = 1e-6  # of a limit, as a share of its distance


@dataclass(frozen=True)
class NoisyFew:
    """A few treated units that carry a coefficient, and vary more than the controls.

    Flipping the signs of m units alone gives no p-value below 2 / 2**m. The wild test gets smaller
    ones from the controls' noise, and they are too small if the controls are quieter. So a p-value
    in that range must also hold by the jackknife's t, with the degrees of freedom of the few.
    """

    count: int
    error_ratio: float  # the jackknife's standard error over the test's

    def least_pvalue(self, distance: float) -> float:
        from scipy.special import stdtr

        of_jackknife = 2 * stdtr(max(self.count - 1, 1), -abs(distance) / self.error_ratio)
        return min(float(of_jackknife), 2 / 2**self.count)


@dataclass(frozen=True, eq=False)
class WildTest(ABC):
    """The test of one combination of coefficients, whose values are less the estimate."""

    error: float  # the cluster-robust standard error, with no allowance for a small sample
    null: float  # the value that the p-value is for, or NaN
    effective_units: float  # how many units of equal leverage it rests on
    noisy_few: NoisyFew | None

    @abstractmethod
    def _share_as_far(self, distance: float) -> float:
        """The chance that a draw's t is as far from 0 as the data's."""

    def _pvalue_at(self, distance: float) -> float:
        least = self.noisy_few.least_pvalue(distance) if self.noisy_few else 0.0
        return max(self._share_as_far(distance), least)

    def pvalue(self, alternative: str) -> float:
        """The p-value of `null`. Negating a draw negates its t, so the two tails are equal."""
        if math.isnan(self.null):
            return math.nan
        both = self._pvalue_at(float(np.clip(-self.null / self.error, -_FARTHEST, _FARTHEST)))
        if alternative == "two-sided":
            return both
        return both / 2 if (self.null < 0) == (alternative == "greater") else 1 - both / 2

    def limits(self, tail: float) -> Limits:
        """The values next to the estimate whose p-value is at least twice `tail`."""
        level = 2 * tail * (1 - MARGIN)  # a p-value that equals the level does not reject
        return -self.error * self._reach(1, level), self.error * self._reach(-1, level)

    def _reach(self, sign: int, level: float) -> float:
        """How far the distance can go on one side before the test rejects."""

        def rejects(reach: float) -> bool:
            return self._pvalue_at(sign * reach) < level

        # A p-value need not fall steadily, so the search keeps `null` on the side where it belongs.
        near, most, to_null = 0.0, _FARTHEST, -sign * self.null / self.error
        if 0 < to_null < most:
            near, most = (near, to_null) if rejects(to_null) else (to_null, most)
        while not rejects(far := min(max(2 * near, 2), most)):
            if far == most:
                return math.inf
            near = far
        while far - near > _PRECISION * max(far, 1):
            middle = (near + far) / 2
            near, far = (near, middle) if rejects(middle) else (middle, far)
        return near


@dataclass(frozen=True, eq=False)
class DrawnWildTest(WildTest):
    """The test by counting draws."""

    excess: Floats  # (5, draws): a quartic in the distance, not negative where a draw is extreme
    is_exhaustive: bool

    @staticmethod
    def excess_of(numerators: Floats, variances: Floats) -> Floats:
        """`excess`, from the coefficients of each draw's numerator and variance, constant first."""
        (constant, slope), tied = numerators, (1 - _TIE) ** 2 * variances
        return np.array([constant**2, 2 * constant * slope, slope**2 - tied[0], -tied[1], -tied[2]])

    def _share_as_far(self, distance: float) -> float:
        extreme = int(np.count_nonzero(np.dot(distance ** np.arange(5), self.excess) >= 0))
        if self.is_exhaustive:  # the data's own signs and their opposites always count
            extreme = max(extreme, 2)
        return float(pvalue(extreme, self.excess.shape[1], self.is_exhaustive))


@dataclass(frozen=True, eq=False)
class NormalWildTest(WildTest):
    """The test for so many units that a draw's numerator is normal and its variance steady."""

    spread: Floats  # the numerator's variance over the draws, as a quadratic in the distance
    variance: Floats  # the mean of the draws' own variances, likewise

    def _share_as_far(self, distance: float) -> float:
        powers = distance ** np.arange(3)
        ratio = max(powers @ self.variance, 0) / (powers @ self.spread)
        return math.erfc(abs(distance) * math.sqrt(ratio / 2))
