"""Intervals that need no resamples: for shares, some statistics of ranks, and their contrasts."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from refold.data.types import Floats
from refold.inference.interval import NORMAL, Limits, wilson


@dataclass
class ClosedForm(ABC):
    """A statistic of one sample with an interval of its own."""

    estimate: float
    method = ""  # as results report it
    sufficient = True  # whether it stands alone; if not, it is widened to the bootstrap's interval

    @abstractmethod
    def limits(self, tail: float) -> Limits: ...


@dataclass
class Proportion(ClosedForm):
    """A share of independent trials, with Wilson's interval."""

    trials: float
    method = "Wilson"

    def limits(self, tail: float) -> Limits:
        return wilson(self.estimate, self.trials, -NORMAL.inv_cdf(tail))


class RoughProportion(Proportion):
    """What is only roughly a share, such as a macro average. Its interval holds the bootstrap's."""

    method, sufficient = "Wilson and percentile", False


@dataclass
class Area(ClosedForm):
    """An AUC, with Newcombe's (2006) score interval on the Hanley-McNeil variance."""

    class_sizes: tuple[float, float]
    method, sufficient = "score and percentile", False

    def limits(self, tail: float) -> Limits:
        return 1 - self._upper(1 - self.estimate, tail), self._upper(self.estimate, tail)

    def _upper(self, estimate: float, tail: float) -> float:
        areas = np.linspace(estimate, 1, 2001)  # a grid that finds the limit to within 0.0005
        pairs = (sum(self.class_sizes) / 2 - 1) * ((1 - areas) / (2 - areas) + areas / (1 + areas))
        variance = areas * (1 - areas) * (1 + pairs) / math.prod(self.class_sizes)
        is_plausible = (areas - estimate) ** 2 <= NORMAL.inv_cdf(tail) ** 2 * variance
        return float(areas[is_plausible][-1])


@dataclass
class RankCorrelation(ClosedForm):
    """Spearman's correlation, with normal limits on Fisher's scale.

    The standard error is the jackknife's, which follows ties and any shape of dependence. It is too
    large on average (Efron and Stein, 1981), so it needs no Student's t. Where chance makes it
    small, that of unrelated columns, 1 / √(n - 3), takes its place.
    """

    n_rows: int
    standard_error: float
    step: float  # the least by which the correlation of these ranks can fall short of 1
    method = "Fisher's z"

    def limits(self, tail: float) -> Limits:
        # A perfect correlation is infinite on this scale, so it gives up half a step.
        size = min(abs(self.estimate), 1 - self.step / 2)
        error = max(self.standard_error / (1 - size**2), (self.n_rows - 3) ** -0.5)
        critical = -NORMAL.inv_cdf(tail)
        weakest, strongest = (math.tanh(math.atanh(size) + k * critical * error) for k in (-1, 1))
        # Stray rows, whose columns are unrelated, weaken a correlation by their share, and a small
        # sample may have none. This is the likelihood's limit for a share that was never seen.
        # Without it, "uneven noise, n = 20" of docs/coverage-tables.md covers under 93%.
        weakest = min(weakest, weakest * math.exp(-(critical**2) / (2 * self.n_rows)))
        strongest = max(strongest, abs(self.estimate))
        return rescaled((weakest, strongest), math.copysign(1, self.estimate), 0)


@dataclass
class Quantile(ClosedForm):
    """A quantile, with limits between order statistics."""

    level: float
    ordered: Floats  # the sorted values, less the offset
    offset: float
    method = "order statistics"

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
    # The binomial mass beyond 12 standard deviations and 30 counts is lost in rounding anyway.
    reach = 12 * math.sqrt(n * level * (1 - level)) + 30
    counts = np.arange(max(0, int(n * level - reach)), min(n, int(n * level + reach)))
    log_mass = np.cumsum([0.0, *np.log((n - counts) / (counts + 1) * level / (1 - level))])
    missed = np.cumsum(np.exp(log_mass - log_mass.max()))
    missed /= missed[-1]
    at = max(int(np.searchsorted(missed, tail, "right")), 1)
    rank = int(counts[0]) + at  # the rank-th smallest value misses with chance missed[at - 1]
    spare = (n - rank) * level * (tail - missed[at - 1])
    short = rank * (1 - level) * (missed[at] - tail)
    step = ordered[min(rank, n - 1)] - ordered[rank - 1]
    return float(ordered[rank - 1] + step * spare / (spare + short))


class Rescaled(ClosedForm):
    """A statistic in other units, such as a share as a percentage."""

    def __init__(self, inner: ClosedForm, factor: float, shift: float) -> None:
        self.inner, self.factor, self.shift = inner, factor, shift
        self.estimate = factor * inner.estimate + shift
        self.method, self.sufficient = inner.method, inner.sufficient

    def limits(self, tail: float) -> Limits:
        return rescaled(self.inner.limits(tail), self.factor, self.shift)


def rescaled(limits: Limits, factor: float, shift: float) -> Limits:
    """The limits of factor × value + shift."""
    low, high = sorted(factor * limit + shift for limit in limits)
    return low, high


def rows_needed(level: float, tail: float) -> float:
    """The fewest rows whose extremes enclose a quantile, missing it at most `tail` on each side."""
    nearer = max(level, 1 - level)
    return math.inf if nearer == 1 else math.ceil(math.log(tail) / math.log(nearer))


def closed_form_limits(forms: Sequence[ClosedForm], contrast: str, tail: float) -> Limits | None:
    """The limits of one sample, or of its contrast with a baseline, which comes second.

    A contrast recovers each sample's variance from its limits (Newcombe, 1998; Donner and Zou,
    2012). A ratio has none unless both samples are clearly positive.
    """
    low, high = forms[0].limits(tail)
    if len(forms) == 1:
        return low, high
    value, base = forms[0].estimate, forms[1].estimate
    base_low, base_high = forms[1].limits(tail)
    if contrast == "difference":
        below = math.hypot(value - low, base_high - base)
        above = math.hypot(high - value, base - base_low)
        return value - base - below, value - base + above
    if low < 0 or base_low <= 0:
        return None
    least = _least_ratio(value, low, base, base_high)
    most = 1 / _least_ratio(base, base_low, value, high)
    return (least - 1, most - 1) if contrast == "relative" else (least, most)


def _least_ratio(top: float, top_low: float, bottom: float, bottom_high: float) -> float:
    """The smallest r for which top - r × bottom is not clearly positive: a quadratic's root."""
    if top_low == 0 or math.isinf(bottom_high):
        return np.float64(0.0)  # its reciprocal is then infinite, and not an error
    constant = top_low * (2 * top - top_low)
    # As a sum of squares, it cannot round to below 0 when the limits are close to the estimates.
    discriminant = constant * (bottom_high - bottom) ** 2 + ((top - top_low) * bottom) ** 2
    return constant / (top * bottom + math.sqrt(discriminant))
