"""The default interval for a coefficient, or for anything else that is read off a fit.

It is built for the output's index (see `curve`), as distances from the estimate. The jackknife of
an output with a curve is already on the scale of the index.
"""

import math
from dataclasses import replace

import numpy as np

from refold.data.types import Floats
from refold.inference import textbook
from refold.inference.automatic import automatic
from refold.inference.interval import (
    NORMAL,
    IntervalEstimate,
    Limits,
    hull,
    student,
    two_way_interval,
)
from refold.inference.interval_inputs import IntervalInputs
from refold.inference.small_sample import expanded_tail
from refold.inference.traits import ModelOutput, Traits

# From this many effective units, Student's t is within 3% of the normal, so their exact law no
# longer matters. At 0, the cell "rare level, coefficient, pairs" of docs/coverage-tables.md covers
# 88%.
_MANY_UNITS = 50
# How many times the variance of the others the leading units are allowed to have. At 1, the cell
# "rare level, coefficient, pairs" of docs/coverage-tables.md covers 90.5%.
_NOISIER = 4
# Squared, at the angles of the midpoint rule over a right angle.
_COSECANTS = np.sin((np.arange(200) + 0.5) * np.pi / 400) ** -2.0
_ON_ONE_UNIT = IntervalEstimate.unbounded(
    "It rests on one row or group, whose error cannot be measured."
)


def model_interval(inputs: IntervalInputs, tail: float) -> IntervalEstimate:
    """The interval of an output with `Traits.model`, under one grouping or crossed ones."""
    output, parts = _output_of(inputs), inputs.one_way or (inputs,)
    with np.errstate(all="ignore"):
        if inputs.traits.diverges:
            intervals = [_of_divergent(part, tail) for part in parts]
            return replace(intervals[0], limits=hull(*(found.limits for found in intervals)))
        intervals = [_of_index(part, tail) for part in parts]
        interval = two_way_interval(intervals) if inputs.one_way else intervals[0]
        if output.bias and interval.method:
            method = f"bias-corrected {interval.method}"
            interval = replace(interval.shifted(-output.bias), method=method)
        if output.curve is None:
            interval = interval.shifted(inputs.estimate)
            return replace(interval, limits=with_turn(interval.limits, inputs, tail, inputs.offset))
        low, high = output.curve.limits(*interval.limits)
    limits = low - inputs.offset, high - inputs.offset
    if not output.redraws_residuals and output.curvature_error is None:
        # A ratio's replicates can lie past the ends of its curve.
        limits = hull(limits, textbook.percentile(parts[0].ordered, tail))
    return replace(interval, limits=limits)


def _output_of(inputs: IntervalInputs) -> ModelOutput:
    assert inputs.traits.model is not None
    return inputs.traits.model


def _of_index(inputs: IntervalInputs, tail: float) -> IntervalEstimate:
    """The interval of the index under one grouping, by the way that the fit was resampled."""
    output = _output_of(inputs)
    if output.imposes_null:
        test = output.wild_test
        return IntervalEstimate(test.limits(tail), "inverted wild test") if test else _ON_ONE_UNIT
    if not (output.redraws_residuals or output.has_index):
        # A fit is not tried on changed data, so its values alone must show a rank or a count.
        freedom = output.effective_units - 1
        traits = Traits(most_freedom=freedom, is_discrete=lambda: inputs.has_rank_values)
        return automatic(replace(inputs, traits=traits), tail).shifted(-inputs.estimate)
    if output.curve is None:
        changes = inputs.replicates - inputs.estimate
    else:
        changes = output.curve.index(inputs.replicates + inputs.offset)
    index = replace(inputs, estimate=0.0, replicates=changes)
    if output.redraws_residuals and not output.has_multipliers:
        return _residual_t(index, tail)
    influence, is_few = inputs.influence(), output.effective_units < _MANY_UNITS
    if np.isnan(influence.left_out).any():
        return _ON_ONE_UNIT
    # A normal column has about (Σx²)² / Σx⁴ = (n + 2) / 3 effective units, so the cap gives its
    # slope the classical n - 2 degrees of freedom.
    plain = student(min(influence.degrees_of_freedom(), 3 * output.effective_units - 4), tail)
    is_near_separation = np.isinf(influence.left_out).any()
    if not (is_near_separation or index.block_length or output.curvature_error is None):
        return _of_log_odds(index, output.curvature_error, plain)
    critical = max(plain, output.critical(tail, of_jackknife=True)) if is_few else plain
    half_width = critical * influence.standard_error
    if output.has_multipliers:
        # Flipped residuals are too small, by an amount that is known if variances are equal. Where
        # a few units decide the output, the jackknife makes up for their being unequal.
        half_width = max(output.critical(tail) * index.standard_error, half_width if is_few else 0)
        return IntervalEstimate((-half_width, half_width), "wild t")
    interval = _jackknife_t(index, tail, half_width, plain)
    return _with_likelihood(interval, inputs, tail) if is_near_separation else interval


def _of_log_odds(
    index: IntervalInputs, curvature_error: float, critical: float
) -> IntervalEstimate:
    """Student's limits on the jackknife's standard error, or the likelihood's if that is larger.

    A logistic fit overstates its coefficients, and the fit to a resample, which is nearer to
    separating, does so again. So percentiles reach far out on the side where the truth is least
    likely to be. The likelihood guards against a jackknife that a few events make small by chance.
    It knows nothing of strata or balanced classes, so it counts only up to the replicates' error.
    """
    floor = min(curvature_error, index.standard_error or math.inf)
    half_width = critical * max(index.influence().standard_error, floor)
    return IntervalEstimate((-half_width, half_width), "jackknife t")


def _jackknife_t(
    index: IntervalInputs, tail: float, half_width: float, critical: float
) -> IntervalEstimate:
    """Student's limits on the jackknife's error, widened to the expanded percentile limits."""
    # The plain percentiles rank the resamples that separate, and so can leave a limit open.
    limits = hull((-half_width, half_width), textbook.percentile(index.ordered, tail))
    if len(index.finite) < 2:
        return IntervalEstimate(limits, "percentile")
    if index.block_length:
        of_series = automatic(replace(index, replicates=index.finite), tail)
        return replace(of_series, limits=hull(limits, of_series.limits))
    expanded = textbook.percentile(index.finite, expanded_tail(index, critical))
    return IntervalEstimate(hull(limits, expanded), "jackknife t")


def _residual_t(index: IntervalInputs, tail: float) -> IntervalEstimate:
    """Student's limits, widened to the basic limits on the same scale.

    With X fixed, the replicates' errors have the law of the estimate's error, but are too small.
    So the basic limits are stretched by as much as makes them Student's if that law is normal.
    """
    critical, error = _output_of(index).critical(tail), index.standard_error
    if len(index.cell_sizes) > 1:
        # Each stratum has a variance to estimate, and an effect that the model may leave out.
        # Where X is not balanced, such effects shift the replicates as they did the estimate,
        # though only by (n - 1) / n as much in strata of n rows.
        error = math.hypot(error, index.bias * index.influence().narrowness() ** 2)
        by_stratum = student(index.influence().degrees_of_freedom(), tail)
        critical *= max(by_stratum / student(index.cell_sizes.sum() - 1, tail), 1)
    centred = replace(index, replicates=index.replicates - index.bias)
    if index.block_length:
        method, (low, high) = "prewhitened residual t", automatic(centred, tail).limits
    else:
        method, (low, high) = "residual t", textbook.percentile(centred.ordered, tail)
    half_width, stretch = critical * error, critical / -NORMAL.inv_cdf(tail)
    basic = -stretch * high, -stretch * low
    return IntervalEstimate(hull((-half_width, half_width), basic), method)


def with_turn(limits: Limits, inputs: IntervalInputs, tail: float, offset: float = 0.0) -> Limits:
    """The limits, widened to a plausible turning point, such as the 0 of an absolute value.

    No replicate lies past a turn, so only the interval of the signed index can tell. `tail` is that
    of each of the index's limits, and `offset` is what has been taken off these.
    """
    output = inputs.traits.model
    if output and output.turn and output.index_inputs:
        (index, value), of_index = output.turn, output.index_inputs
        low, high = model_interval(of_index, tail).shifted(of_index.offset).limits
        if low <= index <= high:
            return hull(limits, (value - offset,) * 2)
    return limits


def _with_likelihood(
    interval: IntervalEstimate, inputs: IntervalInputs, tail: float
) -> IntervalEstimate:
    """The interval, widened to the profile likelihood's, if one unit keeps the fit from separating.

    Resamples of so few events say too little.
    """
    output = _output_of(inputs)
    found = [output.likelihood_limit(side, tail, inputs.block_length) for side in (-1, 1)]
    if None in found:
        return interval
    values, curve = np.array(found), output.curve
    low, high = curve.index(values) if curve else values - inputs.offset - inputs.estimate
    return replace(interval, limits=hull(interval.limits, (low, high)), method="profile likelihood")


def _of_divergent(inputs: IntervalInputs, tail: float) -> IntervalEstimate:
    """The interval of an output that runs off because the data separate.

    No resample has the outcome that the data lack, so the likelihood sets the other limit.
    """
    output, estimate = _output_of(inputs), inputs.estimate
    sign = output.divergence
    if math.isnan(sign):
        return IntervalEstimate.unbounded("It has no estimate: any value of it fits as well.")
    closed = output.likelihood_limit(-int(sign), tail, inputs.block_length)
    is_open = closed is None
    closed = -sign * math.inf if closed is None else closed - inputs.offset
    limits = hull((estimate, estimate), (closed, closed))
    if len(inputs.ordered):
        limits = hull(limits, textbook.percentile(inputs.ordered, tail))
    note = f"It has no finite estimate, so its {'upper' if sign > 0 else 'lower'} limit is open."
    if math.isfinite(estimate):
        note = "It rests on a coefficient with no finite estimate, and is given at its limit."
    if is_open:
        return IntervalEstimate(limits, "", (f"{note} This model cannot bound the other side.",))
    return IntervalEstimate(limits, "profile likelihood", (note,))


def exact_critical(weights: Floats, rest: float, tail: float) -> float:
    """Student's critical value, for a variance that is `rest` plus a weighted sum of chi-squares.

    Craig's (1991) form of the normal tail turns the tail's mean into one integral over an angle.
    """
    from scipy.optimize import brentq

    spread, steady = np.outer(weights, _COSECANTS), rest * _COSECANTS

    def excess(log_critical: float) -> float:
        """On the log-log scale the tail is nearly straight, so the search takes few steps."""
        square = math.exp(2 * log_critical)
        logs = (np.log1p(square * spread).sum(axis=0) + square * steady) / 2
        surprise = logs[-1] - math.log(np.exp(logs[-1] - logs).sum() / len(logs))
        return math.log((1e-12 - math.log(2 * tail)) / (1e-12 + surprise))

    return math.exp(brentq(excess, -20, 20, xtol=1e-10)) if excess(20) < 0 else math.inf


def with_noisier_leaders(weights: Floats, rest: float) -> tuple[Floats, float]:
    """The same sum of chi-squares if its largest parts came from noisier units than the others.

    A few treated units may vary more than the controls, and then the controls' steady part of the
    variance is less of a safeguard. The total is kept.
    """
    tilted = weights * (1 + (_NOISIER - 1) * weights / weights.max())
    scale = (weights.sum() + rest) / (tilted.sum() + rest)
    return tilted * scale, rest * scale
