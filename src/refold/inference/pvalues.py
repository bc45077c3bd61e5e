"""p-values from counts of arrangements at least as extreme as the observed one."""

from typing import Any

import numpy as np

from refold.data.types import Floats, Ints, Mask
from refold.engine.compile import kernel
from refold.engine.run import map_in_parts
from refold.inference.interval import Interval

# A value is made large where it is extreme by taking the larger of these two multiples of it.
_SIGNS = {"greater": (1.0, 1.0), "less": (-1.0, -1.0), "absolute": (1.0, -1.0)}
_LIMITS_BYTES = 2**14  # reading so many takes about as long as finding one p-value's limits


def pvalue(extreme: Any, count: int, exact: bool) -> Any:
    """The share of arrangements that are extreme.

    An enumeration includes the data's own arrangement, and a random sample has it added (Phipson
    and Smyth, 2010).
    """
    return extreme / count if exact else (extreme + 1) / (count + 1)


def pvalue_interval(extreme: Any, count: int, exact: bool) -> Interval:
    """Where the p-value of all arrangements lies, with 95% confidence (Clopper and Pearson)."""
    if exact:
        return Interval(extreme / count, extreme / count)
    from scipy.special import betaincinv

    distinct, which = np.unique(extreme, return_inverse=True)

    def limits(part: slice) -> Floats:
        some = distinct[part]
        low = np.nan_to_num(betaincinv(some, count - some + 1, 0.025), nan=0.0)
        return np.array([low, np.nan_to_num(betaincinv(some + 1, count - some, 0.975), nan=1.0)])

    low, high = np.hstack(map_in_parts(limits, len(distinct), _LIMITS_BYTES))
    return Interval(low[which][()], high[which][()])


def step_down(pvalues: Floats, order: Ints) -> Floats:
    """Each p-value raised to the largest of those that come before it in `order`."""
    adjusted = np.empty_like(pvalues)
    adjusted[order] = np.maximum.accumulate(pvalues[order])
    return adjusted


def holm(pvalues: Floats) -> Floats:
    """P-values adjusted to control the chance of any false finding (Holm, 1979)."""
    order = np.argsort(pvalues)
    return np.minimum(step_down(pvalues * (len(order) - np.argsort(order)), order), 1)


def benjamini_hochberg(pvalues: Floats) -> Floats:
    """P-values adjusted to control the false discovery rate (Benjamini and Hochberg, 1995)."""
    order = np.argsort(pvalues)
    scaled = pvalues * len(order) / (np.argsort(order) + 1)
    return np.minimum(-step_down(-scaled, order[::-1]), 1)  # negated, for a running minimum


def turned(side: str, values: Floats) -> Floats:
    """The values, made large where they are extreme: negated for "less", absolute if two-sided."""
    return values if side == "greater" else -values if side == "less" else np.abs(values)


class Tail:
    """The "greater", "less" or "absolute" tail beyond each output's observed statistic.

    An undefined value never makes for significance. In the data everything is as extreme as it,
    and in an arrangement it counts as extreme.

    `discounted` may hold less extreme values to count from: a row for each output's own p-value,
    and a row for max-T.
    """

    def __init__(
        self, side: str, observed: Floats, tolerance: Floats, discounted: Floats | None = None
    ) -> None:
        self.side, self.observed, self.tolerance = side, observed, tolerance
        extremeness = np.tile(np.where(np.isnan(observed), -np.inf, turned(side, observed)), (2, 1))
        if discounted is not None:
            extremeness = np.fmin(extremeness, turned(side, discounted))
        self.thresholds = extremeness - tolerance
        self.order = np.argsort(extremeness[1], kind="stable")  # from the least extreme output

    def count(self, null: Floats, outputs: Ints, counts: Ints, maxima: Floats) -> None:
        """Take in `null`, as (outputs, replicates), for the next `outputs` in `order`.

        `maxima` keeps each replicate's most extreme output so far. For each output, `counts[0]`
        gets the number of replicates in which it is in the tail, and `counts[1]` the number in
        which that maximum is.
        """
        null = np.ascontiguousarray(null)
        _count(null, _SIGNS[self.side], self.thresholds, outputs, counts, maxima)

    def is_reached_by(self, null: Floats) -> Mask:
        """Which values of a lone output are in the tail."""
        return ~(turned(self.side, null) < self.thresholds[0, 0])

    def smallest_pvalue(self, null: Floats) -> float:
        """The share at the far end of a whole null distribution, or of several outputs' maxima."""
        values = turned(self.side, null) if len(self.order) == 1 else null
        return float(np.mean(~(values < np.fmax.reduce(values) - self.tolerance.max())))


@kernel
def _count(
    null: Floats, signs: tuple, thresholds: Floats, outputs: Ints, counts: Ints, maxima: Floats
) -> None:
    """The loop of `Tail.count`."""
    for row, output in enumerate(outputs):
        values, threshold, of_maxima = null[row], thresholds[0, output], thresholds[1, output]
        alone = together = 0
        for replicate in range(len(values)):
            one, other = signs[0] * values[replicate], signs[1] * values[replicate]
            value = one if one > other else other
            largest = value if value > maxima[replicate] else maxima[replicate]
            maxima[replicate] = largest
            alone += not value < threshold  # an undefined value counts against significance
            together += largest >= of_maxima
        counts[0, output], counts[1, output] = alone, together
