"""p-values from counts of arrangements at least as extreme as the observed one."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from refold.data.types import Floats, Ints
from refold.engine.compile import kernel
from refold.inference.interval import Interval


def pvalue(extreme: Any, count: int, exact: bool) -> Any:
    """An enumeration includes the observed arrangement; a random sample has it added."""
    return extreme / count if exact else (extreme + 1) / (count + 1)


def pvalue_interval(extreme: Any, count: int, exact: bool) -> Interval:
    """Where the p-value of all arrangements lies, with 95% confidence (Clopper and Pearson)."""
    if exact:
        return Interval(extreme / count, extreme / count)
    from scipy.special import betaincinv

    distinct, which = np.unique(extreme, return_inverse=True)
    low = np.nan_to_num(betaincinv(distinct, count - distinct + 1, 0.025), nan=0.0)
    high = np.nan_to_num(betaincinv(distinct + 1, count - distinct, 0.975), nan=1.0)
    return Interval(low[which][()], high[which][()])


def holm(pvalues: Floats) -> Floats:
    order = np.argsort(pvalues)
    adjusted = np.empty_like(pvalues)
    adjusted[order] = np.maximum.accumulate(pvalues[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def benjamini_hochberg(pvalues: Floats) -> Floats:
    order = np.argsort(pvalues)[::-1]
    adjusted = np.empty_like(pvalues)
    scaled = pvalues[order] * len(order) / np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum.accumulate(scaled)
    return np.minimum(adjusted, 1)


@dataclass(frozen=True)
class Tail:
    """Counts how often null statistics reach the observed ones, a chunk at a time."""

    side: str  # "greater", "less" or "absolute"
    thresholds: Floats  # the observed statistics, turned to the upper tail, less the tolerance
    order: Ints  # outputs from the least extreme to the most

    @classmethod
    def beyond(cls, side: str, observed: Floats, tolerance: Floats) -> "Tail":
        turned = _turned(side, observed)
        return cls(side, turned - tolerance, np.argsort(turned, kind="stable"))

    def count(self, null: Floats, outputs: Ints, counts: Ints, maxima: Floats) -> None:
        """Take in `null`, as (outputs, replicates), for the next `outputs` in `order`.

        `counts` is (2, all outputs), plain and step-down; `maxima` has an entry for each replicate.
        """
        sign = -1.0 if self.side == "less" else 1.0
        other = -1.0 if self.side == "absolute" else sign
        _count(np.ascontiguousarray(null), sign, other, self.thresholds, outputs, counts, maxima)

    def rarest(self, null: Floats, tolerance: float, are_maxima: bool) -> float:
        """The share of a whole null distribution that lies at its far end."""
        turned = null if are_maxima else _turned(self.side, null)
        return float(np.mean(turned >= turned.max() - tolerance))

    def step_down(self, pvalues: Floats) -> Floats:
        """Westfall and Young's last step: no output does better than a more extreme one."""
        adjusted = np.empty_like(pvalues)
        adjusted[self.order[::-1]] = np.maximum.accumulate(pvalues[self.order[::-1]])
        return adjusted


def _turned(side: str, values: Floats) -> Floats:
    """Large where extreme. An undefined value is never significant."""
    turned = np.abs(values) if side == "absolute" else -values if side == "less" else values
    return np.where(np.isnan(turned), -np.inf, turned)


@kernel
def _count(
    null: Floats,
    sign: float,
    other_sign: float,
    thresholds: Floats,
    outputs: Ints,
    counts: Ints,
    maxima: Floats,
) -> None:
    for row, output in enumerate(outputs):
        values, threshold = null[row], thresholds[output]
        alone = together = 0
        for replicate in range(len(values)):
            one, other = sign * values[replicate], other_sign * values[replicate]
            value = one if one > other else other
            largest = value if value > maxima[replicate] else maxima[replicate]
            maxima[replicate] = largest
            alone += not value < threshold  # an undefined value counts against significance
            together += largest >= threshold
        counts[0, output], counts[1, output] = alone, together
