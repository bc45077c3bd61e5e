"""One-sided limits and p-values, from any method that gives two limits at any level.

`miss` is the chance that a whole interval misses: 0.05 at the level of 95%. A p-value is the
`miss` at which the interval just reaches the null value, so the two cannot disagree.
"""

import math
from collections.abc import Callable
from functools import partial

from refold.inference.interval import NORMAL, Limits

LimitsAt = Callable[[float], Limits]  # from the chance that each limit misses

_MIDDLE = 0.4999  # at a tail of a half, a critical value is 0, and some methods divide by it
_FARTHEST = 8.0  # in normal deviates: a tail of 6e-16, past which 1 - tail rounds to 1
_TOLERANCE = 1e-6  # in normal deviates, which gives a p-value to five digits
MARGIN = 1e-9  # keeps a p-value on its side of `miss` through rounding and adjustment


def n_sides(alternative: str) -> int:
    return 2 if alternative == "two-sided" else 1


def tail_of(miss: float, alternative: str) -> float:
    """The chance that each limit misses, in the two-sided interval that has the wanted limits."""
    tail = miss / n_sides(alternative)
    return min(tail, 1 - tail, _MIDDLE)


def one_side(limits: Limits, miss: float, alternative: str) -> Limits:
    """The interval for this alternative, from the two limits at `tail_of`."""
    if alternative == "two-sided" or math.isnan(limits[0]):
        return limits
    # A lower limit that misses 70% of the time is the upper limit that misses 30%.
    low, high = limits if miss <= 0.5 else limits[::-1]
    return (low, math.inf) if alternative == "greater" else (-math.inf, high)


def sided_limits(limits_at: LimitsAt, miss: float, alternative: str) -> Limits:
    """The interval that misses this often. It is open above for "greater", and below for "less"."""
    return one_side(limits_at(tail_of(miss, alternative)), miss, alternative)


def inverted_pvalue(limits_at: LimitsAt, null: float, miss: float, alternative: str) -> float:
    """The p-value of `null`, which is below `miss` exactly if that interval excludes it."""
    interval_at = partial(sided_limits, limits_at, alternative=alternative)
    return pvalue_of_intervals(interval_at, null, miss, alternative)


def pvalue_of_intervals(
    interval_at: Callable[[float], Limits], null: float, miss: float, alternative: str
) -> float:
    """Likewise, from the alternative's own interval as a function of how often it misses."""
    if math.isnan(null):
        return math.nan
    sides = n_sides(alternative)

    def miss_at(deviate: float) -> float:
        return sides * math.erfc(deviate / math.sqrt(2)) / 2

    def gap(rate: float) -> float:
        """How far the interval is from the null value: positive if it excludes it."""
        low, high = interval_at(rate)
        return math.nan if math.isnan(low) or math.isnan(high) else max(low - null, null - high)

    start = -NORMAL.inv_cdf(miss / sides), gap(miss)
    if math.isnan(start[1]):
        return math.nan
    is_excluded = start[1] > 0
    deviate = _FARTHEST if is_excluded else 0.0 if sides == 2 else -_FARTHEST
    end = deviate, gap(miss_at(deviate))
    if (end[1] > 0) != is_excluded:
        bracket = (start, end) if is_excluded else (end, start)
        deviate = _crossing(lambda point: gap(miss_at(point)), *bracket)
    if is_excluded:
        return min(miss_at(deviate), miss * (1 - MARGIN))
    return min(max(miss_at(deviate), miss * (1 + MARGIN)), 1.0)


def _crossing(
    gap: Callable[[float], float], start: tuple[float, float], stop: tuple[float, float]
) -> float:
    """Where `gap` stops being positive, between two points given with their gaps.

    This is the Illinois method (Dowell and Jarratt, 1971). Unlike SciPy's solvers, it halves the
    bracket where a limit is infinite or rests on the null value, as those of discrete data do.
    """
    (left, above), (right, below), moved = start, stop, 0
    while right - left > _TOLERANCE:
        share = above / (above - below) if below < 0 and above - below < math.inf else 0.5
        point = left + share * (right - left)
        point = min(max(point, left + _TOLERANCE / 2), right - _TOLERANCE / 2)
        if (found := gap(point)) > 0:
            left, above, below, moved = point, found, below / (2 if moved < 0 else 1), -1
        else:
            right, below, above, moved = point, found, above / (2 if moved > 0 else 1), 1
    return (left + right) / 2
