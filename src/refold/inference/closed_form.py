"""Limits that follow from the data itself, and what else is known of a statistic's traits."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING, ClassVar, Protocol

import numpy as np

from refold.data.types import Floats
from refold.inference.interval import wilson

if TYPE_CHECKING:
    from refold.inference.interval_inputs import IntervalInputs, Verdict

Limits = tuple[float, float]
UNBOUNDED = (-math.inf, math.inf)


class ClosedForm(Protocol):
    """A statistic of one sample with an interval of its own. `tail` is each side's miss rate."""

    @property
    def method(self) -> str: ...

    @property
    def sufficient(self) -> bool:
        """If not, it only backs up the bootstrap's interval."""

    @property
    def estimate(self) -> float: ...

    def limits(self, tail: float) -> Limits: ...


@dataclass(frozen=True)
class Traits:
    """What the automatic interval may assume of one output."""

    family: str = "other"  # or "smooth", "spread", "correlation", "quantile", "coefficient"
    bounds: Limits = UNBOUNDED
    closed_forms: tuple[ClosedForm, ...] = ()  # one sample's, or a sample's and its baseline's
    contrast: str = "difference"
    independent: bool = False  # rows and samples are, so `closed_forms` holds as it stands
    quantiles: tuple[tuple[float, int], ...] = ()  # the level of each inside, and its sample's size
    uneven: bool = False  # units hold differing numbers of rows
    most_freedom: float = math.inf  # degrees of it, where the output rests on few units
    is_discrete: Callable[[], bool] = bool  # whether it moves only in steps, and has no units
    interval: "Callable[[IntervalInputs, float], Verdict] | None" = (
        None  # replaces the automatic choice
    )
    separated: bool = False  # the data's own fit diverges in it, so only `interval` can bound it


@dataclass(frozen=True)
class Proportion:
    estimate: float
    trials: float
    method: ClassVar[str] = "Wilson"
    sufficient: ClassVar[bool] = True

    def limits(self, tail: float) -> Limits:
        return wilson(self.estimate, self.trials, -NormalDist().inv_cdf(tail))


@dataclass(frozen=True)
class Area:
    """An AUC, with Newcombe's (2006) score interval on the Hanley-McNeil variance."""

    estimate: float
    class_sizes: tuple[int, int]
    method: ClassVar[str] = "score and percentile"
    sufficient: ClassVar[bool] = False

    def limits(self, tail: float) -> Limits:
        return 1 - self._upper(1 - self.estimate, tail), self._upper(self.estimate, tail)

    def _upper(self, estimate: float, tail: float) -> float:
        areas = np.linspace(estimate, 1, 2001)
        pairs = (sum(self.class_sizes) / 2 - 1) * ((1 - areas) / (2 - areas) + areas / (1 + areas))
        variance = areas * (1 - areas) * (1 + pairs) / math.prod(self.class_sizes)
        return float(
            areas[(areas - estimate) ** 2 <= NormalDist().inv_cdf(tail) ** 2 * variance][-1]
        )


@dataclass(frozen=True)
class Quantile:
    estimate: float
    level: float
    ordered: Floats  # the sorted values, less the offset
    offset: float
    method: ClassVar[str] = "order statistics"
    sufficient: ClassVar[bool] = True

    def limits(self, tail: float) -> Limits:
        low = _lower_limit(self.ordered, self.level, tail) + self.offset
        high = self.offset - _lower_limit(-self.ordered[::-1], 1 - self.level, tail)
        return min(low, self.estimate), max(high, self.estimate)


def _lower_limit(ordered: Floats, level: float, tail: float) -> float:
    """Between the two order statistics whose binomial miss rates enclose `tail` (Nyblom, 1992)."""
    n = len(ordered)
    if level == 1:
        return float(ordered[-1])
    if (1 - level) ** n > tail:
        return -math.inf
    reach = 12 * math.sqrt(n * level * (1 - level)) + 30
    counts = np.arange(max(0, int(n * level - reach)), min(n, int(n * level + reach)))
    log_mass = np.cumsum([0.0, *np.log((n - counts) / (counts + 1) * level / (1 - level))])
    missed = np.cumsum(np.exp(log_mass - log_mass.max()))
    missed /= missed[-1]
    at = max(int(np.searchsorted(missed, tail, "right")), 1)
    rank = int(counts[0]) + at  # the rank-th smallest value misses with chance missed[at - 1]
    spare, short = (
        (n - rank) * level * (tail - missed[at - 1]),
        rank * (1 - level) * (missed[at] - tail),
    )
    step = ordered[min(rank, n - 1)] - ordered[rank - 1]
    return float(ordered[rank - 1] + step * spare / (spare + short))


@dataclass(frozen=True)
class Rescaled:
    """A statistic in other units, such as a share as a percentage."""

    inner: ClosedForm
    factor: float
    shift: float

    @property
    def method(self) -> str:
        return self.inner.method

    @property
    def sufficient(self) -> bool:
        return self.inner.sufficient

    @property
    def estimate(self) -> float:
        return self.factor * self.inner.estimate + self.shift

    def limits(self, tail: float) -> Limits:
        return rescaled(self.inner.limits(tail), self.factor, self.shift)


def hull(*intervals: Limits) -> Limits:
    """The shortest interval that holds them all."""
    lows, highs = zip(*intervals, strict=True)
    return min(lows), max(highs)


def rescaled(limits: Limits, factor: float, shift: float) -> Limits:
    low, high = sorted(factor * limit + shift for limit in limits)
    return low, high


def rows_needed(level: float, tail: float) -> float:
    """The fewest rows whose extremes enclose a quantile, missing it at most `tail` on each side."""
    nearer = max(level, 1 - level)
    return math.inf if nearer == 1 else math.ceil(math.log(tail) / math.log(nearer))


def closed_form_limits(traits: Traits, tail: float) -> Limits | None:
    """Two samples' limits combine by recovering their variances (Newcombe; Donner and Zou)."""
    own, base = traits.closed_forms[0], traits.closed_forms[-1]
    low, high = own.limits(tail)
    if len(traits.closed_forms) == 1:
        return low, high
    (a, b), (base_low, base_high) = (own.estimate, base.estimate), base.limits(tail)
    if traits.contrast == "difference":
        return a - b - math.hypot(a - low, base_high - b), a - b + math.hypot(
            high - a, b - base_low
        )
    if low < 0 or base_low <= 0:
        return None
    shift = traits.contrast == "relative"
    return _least_ratio(a, low, b, base_high) - shift, 1 / _least_ratio(
        b, base_low, a, high
    ) - shift


def _least_ratio(top: float, top_low: float, bottom: float, bottom_high: float) -> float:
    """The smallest r for which top - r × bottom is not clearly positive."""
    if top_low == 0 or math.isinf(bottom_high):
        return np.float64(0.0)
    reach = top_low * (2 * top - top_low)
    return reach / (
        top * bottom
        + math.sqrt((top * bottom) ** 2 - reach * bottom_high * (2 * bottom - bottom_high))
    )
