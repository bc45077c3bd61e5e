"""Pairs of limits, and the formulas that several intervals share.

Throughout this folder, `tail` is the chance that one limit misses: 0.025 for a 95% interval.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

from refold.data.records import record
from refold.data.types import FloatOrArray
from refold.inference.variance import two_way_error

Limits = tuple[float, float]
UNBOUNDED = (-math.inf, math.inf)
EMPTY = (math.nan, math.nan)  # the limits of an output that has no estimate
NORMAL = NormalDist()

# No limit that follows the skew lies further out than this many times Student's. A resample with
# no spread has an infinite t, so discrete data needs a cap to get finite limits. Uncapped, the cell
# "mean, lognormal, n = 10" of docs/coverage-tables.md also reaches its greatest allowed width.
MOST_STRETCH = 3.0


class Interval(NamedTuple):
    """A pair of limits, which unpacks as ``low, high``.

    Attributes
    ----------
    low : float or array
        The lower limit, or one for each of several outputs. An open limit is ``-inf``.
    high : float or array
        The upper limit, likewise. An open limit is ``inf``.

    Examples
    --------
    >>> import refold
    >>> low, high = refold.jackknife([2, 4, 6, 8], "mean").confidence_interval
    >>> round(low, 2), round(high, 2)
    (0.89, 9.11)
    """

    low: FloatOrArray
    high: FloatOrArray


@record
class IntervalEstimate:
    """One output's limits, the method that gave them, and what the user should know of them."""

    limits: Limits
    method: str  # empty if no method could bound the output
    notes: tuple[str, ...] = ()

    @classmethod
    def unbounded(cls, reason: str) -> "IntervalEstimate":
        return cls(UNBOUNDED, "", (reason,))

    def shifted(self, amount: float) -> "IntervalEstimate":
        low, high = self.limits
        return IntervalEstimate((low + amount, high + amount), self.method, self.notes)


def hull(*intervals: Limits) -> Limits:
    """The shortest interval that holds them all."""
    lows, highs = zip(*intervals, strict=True)
    return min(lows), max(highs)


def clipped(limits: Limits, bounds: Limits) -> Limits:
    """The limits, each moved inside the bounds."""
    (low, high), (least, most) = limits, bounds
    return float(min(max(low, least), most)), float(min(max(high, least), most))


def two_way_limits(estimate: float, parts: Sequence[Limits]) -> Limits:
    """The limits under crossed groups, from those under each of `Design.one_way()`.

    Their distances from the estimate combine as standard errors do. That keeps the skew, and the
    allowance for few groups, that the one-way intervals have.
    """
    below = two_way_error(*(max(estimate - low, 0.0) for low, _ in parts))
    above = two_way_error(*(max(high - estimate, 0.0) for _, high in parts))
    return estimate - below, estimate + above


def two_way_interval(parts: Sequence[IntervalEstimate]) -> IntervalEstimate:
    """`two_way_limits` with a method and notes, for limits that are distances from the estimate."""
    (first, second, _), limits = parts, two_way_limits(0.0, [part.limits for part in parts])
    notes = tuple(dict.fromkeys(first.notes + second.notes))
    return IntervalEstimate(limits, first.method and f"two-way {first.method}", notes)


def student(degrees_of_freedom: float, tail: float) -> float:
    """The value of Student's t that has `tail` beyond it."""
    return _student(max(float(degrees_of_freedom), 1.0), float(tail))


@lru_cache(maxsize=64)  # the outputs of one result mostly ask for the same
def _student(degrees_of_freedom: float, tail: float) -> float:
    import scipy.special  # `from` would run Python code in every call

    return -float(scipy.special.stdtrit(degrees_of_freedom, tail))


def wilson(share: float, trials: float, critical: float) -> Limits:
    """Wilson's (1927) limits: the shares within `critical` standard errors of the one observed."""
    pull = critical**2 / trials
    half_width = math.sqrt(max(pull * share * (1 - share), 0) + pull**2 / 4)
    low, high = ((share + pull / 2 + sign * half_width) / (1 + pull) for sign in (-1, 1))
    return max(min(low, share), 0.0), min(max(high, share), 1.0)
