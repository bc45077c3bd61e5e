"""The default interval: for each kind of statistic, what covered best in simulation."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refold.inference import textbook
from refold.inference.closed_form import (
    UNBOUNDED,
    Limits,
    Traits,
    closed_form_limits,
    hull,
    rows_needed,
)
from refold.inference.interval import LONGEST_ARM, student
from refold.inference.interval_inputs import IntervalInputs, Verdict
from refold.inference.textbook import NORMAL

_EASING = 0.2  # for rows; unequal groups need both arms in full
_WIDEST_SPREAD = 1.7  # an interval for a variance, in widths of the percentile interval
_FEW_GROUPS = 1000
_FEW_UNITS = 7


@dataclass(frozen=True)
class _Scale:
    """A scale on which a statistic's standard error depends little on its value."""

    forward: Callable[[Any], Any]
    slope: Callable[[Any], Any]
    back: Callable[[Any], Any]


_PLAIN = _Scale(lambda x: x, lambda x: 1.0, lambda x: x)
_SCALES = {
    "smooth": _PLAIN,
    "spread": _Scale(np.log, np.reciprocal, np.exp),
    "correlation": _Scale(np.arctanh, lambda r: 1 / (1 - np.square(r)), np.tanh),
}


def automatic(evidence: IntervalInputs, tail: float) -> Verdict:
    traits = evidence.traits
    with np.errstate(all="ignore"):
        if traits.interval is not None:
            return traits.interval(evidence, tail)
        verdict = _closed_form(evidence, tail)
        if verdict is None:
            verdict = _resampled(evidence, tail)
        elif not traits.closed_forms[0].sufficient:
            resampled = textbook.percentile(evidence.ordered, tail)
            if evidence.block or traits.uneven:
                resampled = _resampled(evidence, tail).limits
            verdict = replace(verdict, limits=hull(verdict.limits, resampled))
    if traits.quantiles:
        verdict = _past_the_data(traits, verdict, tail)
    elif traits.family == "other" and traits.bounds == UNBOUNDED:
        verdict = _at_an_edge(evidence, verdict, tail)
    least, most = (bound - evidence.offset for bound in traits.bounds)
    low, high = (float(min(max(limit, least), most)) for limit in verdict.limits)
    return replace(verdict, limits=(low, high))


def _closed_form(evidence: IntervalInputs, tail: float) -> Verdict | None:
    """It is also the last resort where every group agrees, so that resampling sees no spread."""
    traits = evidence.traits
    if not traits.closed_forms:
        return None
    dependent = evidence.block or not traits.independent
    if dependent and traits.closed_forms[0].sufficient and evidence.standard_error > 0:
        return None
    limits = closed_form_limits(traits, tail)
    if limits is None:
        return None
    return Verdict(
        (limits[0] - evidence.offset, limits[1] - evidence.offset), traits.closed_forms[0].method
    )


def _resampled(evidence: IntervalInputs, tail: float) -> Verdict:
    if evidence.standard_error == 0:
        return Verdict(textbook.percentile(evidence.ordered, tail), "percentile")
    if _is_a_rank(evidence):
        return _of_ranks(evidence, tail)
    if evidence.block:
        return _of_series(evidence, tail)
    if evidence.traits.family in _SCALES and (verdict := _studentized(evidence, tail)):
        return verdict
    return _expanded(evidence, tail)


def _is_a_rank(evidence: IntervalInputs) -> bool:
    """Whether it has the values of a rank or a count, and like those has no units."""
    traits = evidence.traits
    return traits.family == "other" and evidence.has_rank_values and traits.is_discrete()


def _of_ranks(evidence: IntervalInputs, tail: float) -> Verdict:
    reach = student(evidence.influence().degrees_of_freedom(), tail)
    low, high = textbook.percentile(evidence.ordered, _expanded_tail(evidence, reach))
    whole = math.floor(low + evidence.offset), math.ceil(high + evidence.offset)
    limits = whole[0] - evidence.offset, whole[1] - evidence.offset
    return Verdict(hull(limits, (evidence.estimate, evidence.estimate)), "expanded percentile")


def _expanded_tail(evidence: IntervalInputs, reach: float) -> float:
    """The level at which a normal bootstrap distribution gives Student's limits (Hesterberg)."""
    return max(NORMAL.cdf(-reach * evidence.narrowness), 1e-12)


def _studentized(evidence: IntervalInputs, tail: float) -> Verdict | None:
    family, (error, errors) = evidence.traits.family, evidence.errors()
    scale, estimate, replicates = (
        _SCALES[family],
        np.float64(evidence.estimate),
        evidence.replicates,
    )
    if evidence.traits.uneven and evidence.cell_sizes.sum() <= _FEW_GROUPS:
        error = max(error, evidence.influence().standard_error)  # large groups hide their own error
    centre, error = scale.forward(estimate), error * scale.slope(estimate)
    if not (np.isfinite(centre) and 0 < error < math.inf):
        return None
    pivots = textbook.pivots(centre, scale.forward(replicates), errors * scale.slope(replicates))
    least = student(evidence.cell_sizes.sum() - len(evidence.cell_sizes), tail)
    lowest, highest = textbook.percentile(pivots, tail)
    easing = 0.0 if evidence.traits.uneven else _EASING
    down, up = _arm(highest, -lowest, least, easing), _arm(-lowest, highest, least, easing)
    low, high = scale.back(centre - down * error), scale.back(centre + up * error)
    plain = textbook.percentile(evidence.ordered, tail)
    if family == "spread":  # its pivots run wild in small samples
        widest = low + _WIDEST_SPREAD * (plain[1] - plain[0])
        high = min(high, max(widest, scale.back(centre + least * error)))
        if evidence.traits.uneven or evidence.bootknife:
            low, high = hull((low, high), _skewed(evidence, tail))
    return Verdict(
        hull((low, high), plain) if family == "correlation" else (low, high), "studentized"
    )


def _jackknife_agrees(evidence: IntervalInputs) -> bool:
    """Whether the jackknife sees the error that the draws do, as it does not for a quantile."""
    return evidence.influence().standard_error < 1.5 * evidence.narrowness * evidence.standard_error


def _skewed(evidence: IntervalInputs, tail: float) -> Limits:
    """The jackknife's limits. Draws of a few groups cannot reach as far as their skew does."""
    below, above = evidence.influence().arms(tail, skewed=True)
    return evidence.estimate - below, evidence.estimate + above


def _arm(own: float, other: float, least: float, easing: float) -> float:
    """At least Student's, less a part of what skew adds to the other arm; finite if discrete."""
    longest = LONGEST_ARM * least
    eased = least - easing * (min(max(other, least), longest) - least)
    return min(max(own, eased), longest)


def _expanded(evidence: IntervalInputs, tail: float) -> Verdict:
    """Percentile limits at Hesterberg's level, which allows for the size of the sample, widened
    to BCa's."""
    influence, estimate = evidence.influence(), evidence.estimate
    freedom = min(influence.degrees_of_freedom(), evidence.traits.most_freedom)
    reach = student(freedom, tail)
    wider = _expanded_tail(evidence, reach)
    plain = textbook.percentile(evidence.ordered, wider)
    adjusted = textbook.bca(estimate, evidence.ordered, influence.acceleration, wider)
    # With very few units that level lies beyond the last replicate, so go by their spread.
    arm = reach * evidence.narrowness * evidence.standard_error * (freedom < _FEW_UNITS)
    limits = hull(plain, adjusted, (estimate - arm, estimate + arm))
    if evidence.traits.uneven and not evidence.traits.quantiles and _jackknife_agrees(evidence):
        limits = hull(limits, _skewed(evidence, tail))
    if evidence.is_biased and not evidence.traits.quantiles:
        # The truth is then likely to lie beyond the replicates, where BCa's limits cannot go.
        return Verdict(
            hull(limits, textbook.basic(estimate, evidence.ordered, wider)),
            "expanded bca and basic",
        )
    return Verdict(limits, "expanded bca")


def _of_series(evidence: IntervalInputs, tail: float) -> Verdict:
    """Percentile limits, stretched by the dependence that blocks cut and by their small number."""
    assert evidence.block is not None
    influence, length = evidence.influence(), evidence.block_in_bins
    # The length that best estimates a variance is too short for an interval, where bias matters.
    bins = len(influence.left_out)
    window, own_error = max(length, min(3 * length, bins // 10)), influence.block_error(length)
    stretch = max(1.0, influence.prewhitened_error(window) / own_error) if own_error else 1.0
    stretch *= student(bins / window - 1, tail) / -NORMAL.inv_cdf(tail)
    centre = textbook.quantile(evidence.ordered, 0.5)
    low, high = textbook.percentile(evidence.ordered, tail)
    around = [
        (at + stretch * (low - centre), at + stretch * (high - centre))
        for at in (centre, evidence.estimate)
    ]
    if evidence.traits.family == "spread" and around[0][0] > 0:
        # A spread's error grows with it, so its limits are symmetric on the log scale.
        around.append((evidence.estimate, evidence.estimate**2 / around[0][0]))
    return Verdict(hull(*around), "prewhitened percentile")


def _past_the_data(traits: Traits, verdict: Verdict, tail: float) -> Verdict:
    """Leave open any limit on a quantile that lies beyond the data, where no resample can go."""
    short = [(level, n) for level, n in traits.quantiles if n < rows_needed(level, tail)]
    if not short:
        return verdict
    level, n = max(short, key=lambda own: abs(own[0] - 0.5))
    (low, high), needed = verdict.limits, rows_needed(level, tail)
    rows = (
        f"These groups count as {n:,} independent rows, which" if traits.uneven else f"{n:,} rows"
    )
    note = f"{rows} cannot bound the {level:g} quantile at this level; {needed:,} would."
    if math.isinf(needed):
        note = "No sample can bound a minimum or maximum. A quantile such as 0.99 can be bounded."
    if traits.family == "quantile" and len(traits.closed_forms) == 1:  # one quantile of one sample
        low = -math.inf if (1 - level) ** n > tail else low
        high = math.inf if level**n > tail else high
    elif math.isfinite(high - low):
        low, high = UNBOUNDED
    return Verdict((low, high), verdict.method, (note,))


def _at_an_edge(evidence: IntervalInputs, verdict: Verdict, tail: float) -> Verdict:
    """A function's replicates pile up against the end of the data if it is an extreme quantile.

    Piles are no such sign among few distinct values, or at the natural bounds 0 and ±1.
    """
    finite = evidence.finite
    distinct = 1 + np.count_nonzero(finite[1:] != finite[:-1])
    expected = tail * len(finite)
    piled = [
        np.count_nonzero(finite == edge) > expected + 3 * math.sqrt(expected) + 2
        and distinct >= (4 if edge == evidence.estimate else 10)
        and round(abs(edge + evidence.offset), 9) not in (0, 1)
        for edge in (finite[0], finite[-1])
    ]
    if not any(piled) or evidence.traits.is_discrete():
        return verdict
    note = (
        "Resamples pile up at the end of the data, as with a maximum or an extreme quantile, so "
        "that limit is open. A quantile nearer the middle, or more rows, would close it."
    )
    low, high = np.where(np.array(piled), UNBOUNDED, verdict.limits)
    return Verdict((low, high), verdict.method, (note,))
