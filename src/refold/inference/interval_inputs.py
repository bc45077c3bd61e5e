"""All that an interval may draw on for one output, and the named intervals in its terms."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from refold.data.types import Floats, Ints
from refold.inference import textbook
from refold.inference.closed_form import Limits, Traits
from refold.inference.influence import Influence

NOTABLE_BIAS = 0.25  # in standard errors


@dataclass(frozen=True, eq=False)
class IntervalInputs:
    """Values are given less `offset`. The functions do their work only if an interval asks."""

    estimate: float
    replicates: Floats
    offset: float
    traits: Traits
    cell_sizes: Ints
    block: int | None  # the length of the blocks, if the draws are of blocks
    errors: Callable[[], tuple[float, Floats]]  # of the estimate, and within each replicate
    influence: Callable[[], Influence]
    bootknife: bool = False  # whether the draws already have the variance that small cells lose
    one_way: tuple[
        "IntervalInputs", ...
    ] = ()  # for crossed groups, under each of `Design.one_way()`

    @cached_property
    def ordered(self) -> Floats:
        ordered = np.sort(self.replicates)
        return ordered[: ordered.searchsorted(np.nan)] if math.isnan(ordered[-1]) else ordered

    @cached_property
    def finite(self) -> Floats:
        ordered = self.ordered
        return ordered[ordered.searchsorted(-np.inf, "right") : ordered.searchsorted(np.inf)]

    @cached_property
    def _moments(self) -> tuple[float, float]:
        """The mean and standard deviation, safe from overflow and exact for equal values."""
        finite, count = self.finite, len(self.finite)
        if count < 2:
            return math.nan, math.nan
        middle, size = float(finite[count // 2]), float(finite[-1] - finite[0])
        if size <= 1e-15 * abs(middle):  # equal data can give sums that differ in the last digit
            return middle, 0.0
        scaled = finite - middle
        scaled /= size
        mean = float(scaled.sum()) / count
        variance = (float(np.einsum("i,i", scaled, scaled)) - count * mean**2) / (count - 1)
        return middle + size * mean, size * math.sqrt(variance)

    @property
    def standard_error(self) -> float:
        return self._moments[1]

    @property
    def bias(self) -> float:
        return self._moments[0] - self.estimate

    @property
    def has_rank_values(self) -> bool:
        """Whether no replicate is negative, and all are whole or the halves that ties give."""
        values = self.finite + self.offset
        return bool((values >= 0).all() and not np.any(values % 0.5))

    @property
    def is_biased(self) -> bool:
        """Whether the bias is large enough to matter (Efron and Tibshirani, 1993, section 10.2)."""
        return abs(self.bias) > NOTABLE_BIAS * self.standard_error > 0

    @property
    def narrowness(self) -> float:
        """The true standard error over that of the replicates."""
        return 1.0 if self.bootknife else self.influence().narrowness()

    @property
    def block_in_bins(self) -> int:
        assert self.block is not None
        return max(1, round(self.block * len(self.influence().left_out) / self.cell_sizes.sum()))


@dataclass(frozen=True)
class Verdict:
    limits: Limits  # less the offset
    method: str
    notes: tuple[str, ...] = ()


def _percentile(evidence: IntervalInputs, tail: float) -> Verdict:
    return Verdict(textbook.percentile(evidence.ordered, tail), "percentile")


def _basic(evidence: IntervalInputs, tail: float) -> Verdict:
    return Verdict(textbook.basic(evidence.estimate, evidence.ordered, tail), "basic")


def _normal(evidence: IntervalInputs, tail: float) -> Verdict:
    return Verdict(textbook.normal(evidence.estimate, evidence.standard_error, tail), "normal")


def _bca(evidence: IntervalInputs, tail: float) -> Verdict:
    influence = evidence.influence()
    limits = textbook.bca(evidence.estimate, evidence.ordered, influence.acceleration, tail)
    note = "Leaving a row out never changes it, so BCa's acceleration is undefined and taken as 0."
    return Verdict(limits, "bca", (note,) * (influence.is_flat and evidence.standard_error > 0))


def _studentized(evidence: IntervalInputs, tail: float) -> Verdict:
    error, errors = evidence.errors()
    if evidence.block:
        error = evidence.influence().block_error(evidence.block_in_bins)
    pivots = textbook.pivots(evidence.estimate, evidence.replicates, errors)
    infinite = int(np.isinf(pivots).sum())
    note = f"{infinite:,} resamples have a standard error of 0, and count as an infinite t."
    limits = textbook.studentized(evidence.estimate, error, pivots, tail)
    return Verdict(limits, "studentized", (note,) * (infinite > 0))


NAMED: dict[str, Callable[[IntervalInputs, float], Verdict]] = {
    "percentile": _percentile,
    "basic": _basic,
    "normal": _normal,
    "bca": _bca,
    "studentized": _studentized,
}
