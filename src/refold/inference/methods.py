"""The bootstrap interval that `method` names, with the notes that go with it."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from refold.data.messages import keyword
from refold.data.types import Floats
from refold.inference import textbook
from refold.inference.automatic import automatic
from refold.inference.coefficient import model_interval, with_turn
from refold.inference.interval import (
    EMPTY,
    NORMAL,
    UNBOUNDED,
    IntervalEstimate,
    Limits,
    clipped,
    hull,
    two_way_interval,
)
from refold.inference.interval_inputs import IntervalInputs
from refold.inference.inversion import (
    LimitsAt,
    one_side,
    pvalue_of_intervals,
    sided_limits,
    tail_of,
)
from refold.inference.multiplicity import Family, Unscaled
from refold.inference.small_sample import block_error
from refold.inference.wild import WildTest

# Past this share of undefined replicates there is no interval. A resample lacks one given unit at
# least 25% of the time, and two at most 13.5%, so it singles out what rests on one unit.
MOST_UNDEFINED = 0.2


def _percentile(inputs: IntervalInputs, tail: float) -> IntervalEstimate:
    return IntervalEstimate(textbook.percentile(inputs.ordered, tail), "percentile")


def _basic(inputs: IntervalInputs, tail: float) -> IntervalEstimate:
    return IntervalEstimate(textbook.basic(inputs.estimate, inputs.ordered, tail), "basic")


def _normal(inputs: IntervalInputs, tail: float) -> IntervalEstimate:
    return IntervalEstimate(textbook.normal(inputs.estimate, inputs.standard_error, tail), "normal")


def _bca(inputs: IntervalInputs, tail: float) -> IntervalEstimate:
    influence = inputs.influence()
    limits = textbook.bca(inputs.estimate, inputs.ordered, influence.acceleration, tail)
    note = "Leaving a row out never changes it, so BCa's acceleration is undefined and taken as 0."
    is_undefined = influence.is_flat and inputs.standard_error > 0
    return IntervalEstimate(limits, "bca", (note,) if is_undefined else ())


def _studentized(inputs: IntervalInputs, tail: float) -> IntervalEstimate:
    error, errors = inputs.errors()
    if inputs.block_length:
        error = block_error(inputs)
    jackknifed = inputs.jackknifed_replicates
    replicates = jackknifed() if jackknifed else inputs.replicates
    pivots = textbook.pivots(inputs.estimate, replicates, errors)
    n_infinite = int(np.isinf(pivots).sum())
    note = f"{n_infinite:,} resamples have a standard error of 0, and count as an infinite t."
    limits = textbook.studentized(inputs.estimate, error, pivots, tail)
    return IntervalEstimate(limits, "studentized", (note,) if n_infinite else ())


METHODS: dict[str, Callable[[IntervalInputs, float], IntervalEstimate]] = {
    "auto": automatic,
    "percentile": _percentile,
    "basic": _basic,
    "normal": _normal,
    "bca": _bca,
    "studentized": _studentized,
}


def bootstrap_interval(
    inputs: IntervalInputs,
    level: float,
    method: str,
    alternative: str = "two-sided",
    family: Family | None = None,
) -> IntervalEstimate:
    """One output's interval as the user gets it: with the offset put back, and with all notes.

    With a `family`, the level is that of all its intervals together.
    """
    if inputs.is_empty:
        return IntervalEstimate(EMPTY, "")
    miss = family.each(1 - level) if family else 1 - level
    inputs, tail = _centred(inputs), tail_of(miss, alternative)
    if reason := _why_unbounded(inputs, tail, method):
        return IntervalEstimate.unbounded(reason)
    interval = _two_sided(inputs, method, tail_of(1 - level, alternative), tail)
    low, high = interval.limits
    what = f"a {100 * level:.10g}% {'simultaneous ' if family else ''}interval"
    notes = (*interval.notes, *_cautions(inputs, tail, what, method, has_width=high > low))
    limits = one_side(interval.limits, miss, alternative)
    limits = _with_turn_on_one_side(limits, inputs, miss, method, alternative)
    return IntervalEstimate(limits, interval.method, notes)


def bootstrap_pvalue(
    inputs: IntervalInputs, null: float, miss: float, level: float, method: str, alternative: str
) -> float:
    """The p-value of `null`, which is below `miss` exactly if that interval excludes it."""
    if test := _inverted_test(inputs, method):
        return test.pvalue(alternative)
    limits_at = limits_by_tail(inputs, level, method, alternative)

    def interval_at(rate: float) -> Limits:
        limits = sided_limits(limits_at, rate, alternative)
        return _with_turn_on_one_side(limits, inputs, rate, method, alternative)

    return pvalue_of_intervals(interval_at, null, miss, alternative)


def _with_turn_on_one_side(
    limits: Limits, inputs: IntervalInputs, miss: float, method: str, alternative: str
) -> Limits:
    """A one-sided interval, widened to a plausible turning point.

    abs(b) is above 0 whichever way b errs, so its one limit has to answer for both tails of b.
    """
    if alternative == "two-sided" or method != "auto" or math.isnan(limits[0]):
        return limits
    with np.errstate(all="ignore"):
        return with_turn(limits, inputs, tail_of(miss, "two-sided"))


def _inverted_test(inputs: IntervalInputs, method: str) -> WildTest | None:
    """The test whose values that are not rejected make up the interval, if there is one."""
    model = inputs.traits.model
    return model.wild_test if model and method == "auto" and not inputs.one_way else None


def limits_by_tail(
    inputs: IntervalInputs, level: float, method: str, alternative: str = "two-sided"
) -> LimitsAt:
    """The limits of `bootstrap_interval` as a function of their tail, from which p-values come."""
    inputs, asked = _centred(inputs), tail_of(1 - level, alternative)

    def limits_at(tail: float) -> tuple[float, float]:
        if inputs.is_empty:
            return EMPTY
        is_open = _why_unbounded(inputs, tail, method)
        return UNBOUNDED if is_open else _two_sided(inputs, method, asked, tail).limits

    return limits_at


def pivot_replicates(inputs: IntervalInputs) -> Floats | Unscaled:
    """What shows how an output depends on others: each replicate's t, or else its value.

    A few rows make outputs look correlated by chance, and their t statistics much less so.
    """
    if not inputs.traits.has_error_formula or inputs.block_length or inputs.one_way:
        return inputs.replicates
    return Unscaled(inputs.estimate, inputs.replicates, inputs.errors()[1])


def _centred(inputs: IntervalInputs) -> IntervalInputs:
    if inputs.off_centre and math.isfinite(inputs.bias):
        return replace(inputs, replicates=inputs.replicates - inputs.bias)
    return inputs


def _why_unbounded(inputs: IntervalInputs, tail: float, method: str) -> str:
    """The reason why no interval can be given, if there is one."""
    count, n_unusable = len(inputs.replicates), inputs.n_unusable
    if n_unusable > MOST_UNDEFINED * count:
        return f"Undefined in {n_unusable / count:.0%} of resamples, too many for an interval."
    if method == "auto" and tail < inputs.n_inverted / count < 1 - tail:  # Fieller's (1954) case
        return "What it is divided by could be 0, so no limits can hold. Take a difference instead."
    return ""


def _two_sided(inputs: IntervalInputs, method: str, asked: float, tail: float) -> IntervalEstimate:
    """Both limits, with the offset put back.

    A small p-value or a large family needs a smaller tail than was `asked` for, perhaps past the
    last replicate. The limits then go on outwards as a normal law's would.
    """
    interval = _by_method(inputs, tail, method)
    (low, high), finest = interval.limits, min(asked, 1 / (len(inputs.replicates) + 1))
    if tail < finest and math.isfinite(inputs.estimate) and not _is_exact(inputs, interval, method):
        stretch = NORMAL.inv_cdf(tail) / NORMAL.inv_cdf(finest)
        far = _stretched(_by_method(inputs, finest, method).limits, stretch, inputs, method)
        low, high = hull((low, high), far)
    limits = float(low + inputs.offset), float(high + inputs.offset)
    if 0 < high - low < 1e-13 * abs(inputs.offset):  # too narrow for a float: round outwards
        limits = math.nextafter(limits[0], -math.inf), math.nextafter(limits[1], math.inf)
    return IntervalEstimate(limits, interval.method, interval.notes)


def _is_exact(inputs: IntervalInputs, interval: IntervalEstimate, method: str) -> bool:
    """Whether the interval holds at any level, however few the replicates."""
    forms = (form for form in inputs.traits.closed_forms if form.method == interval.method)
    return any(form.sufficient for form in forms) or bool(_inverted_test(inputs, method))


def _stretched(limits: Limits, stretch: float, inputs: IntervalInputs, method: str) -> Limits:
    """The limits, this many times as far from the estimate on the scale that they were built on."""
    model, centre = inputs.traits.model, inputs.estimate
    if model and model.curve and method == "auto":
        low, high = model.curve.limits(*stretch * model.curve.index(np.add(limits, inputs.offset)))
        return low - inputs.offset, high - inputs.offset
    below, above = (limit - centre for limit in limits)
    return clipped((centre + stretch * below, centre + stretch * above), inputs.bounds)


def _by_method(inputs: IntervalInputs, tail: float, method: str) -> IntervalEstimate:
    if inputs.traits.model and (method == "auto" or inputs.traits.diverges):
        return model_interval(inputs, tail)
    compute = METHODS[method]
    if not inputs.one_way:
        return compute(inputs, tail)
    parts = [compute(part, tail).shifted(-part.estimate) for part in inputs.one_way]
    interval = two_way_interval(parts).shifted(inputs.estimate)
    bounds = inputs.bounds if method == "auto" else UNBOUNDED
    return replace(interval, limits=clipped(interval.limits, bounds))


def _cautions(
    inputs: IntervalInputs, tail: float, what: str, method: str, has_width: bool
) -> list[str]:
    count, notes = len(inputs.replicates), []
    if inputs.n_unusable:
        notes.append(f"Undefined in {inputs.n_unusable:,} of {count:,} resamples.")
    needed = math.ceil(1 / tail - 1 - 1e-9)  # for order statistic (B + 1) × tail to exist
    if count < needed:
        notes.append(
            f"{count:,} resamples are too few for {what}, which needs at least {needed:,}. "
            "Use several times that for steady limits."
        )
    if inputs.standard_error == 0 and not has_width:
        notes.append(
            "Every resample gives the same value, as constant data does, so the interval has no "
            "width: the data shows no variation to measure."
        )
    if inputs.off_centre:
        notes.append("Moving blocks are off-centre, so the interval allows for their bias.")
    if method != "auto" and any(quantile in (0, 1) for quantile, _ in inputs.traits.quantiles):
        notes.append(
            f"Resampling cannot bound a minimum or maximum; {keyword('method', 'auto')} leaves "
            "that limit open."
        )
    return notes
