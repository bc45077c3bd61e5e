"""The default interval: a closed form if one holds, or else the method that suits the output.

A limit that lies beyond the data, where no resample can go, is then left open.
"""

import math
from dataclasses import replace

import numpy as np

from refold.inference import small_sample, textbook, unseen
from refold.inference.closed_form import closed_form_limits, rows_needed
from refold.inference.interval import UNBOUNDED, IntervalEstimate, clipped, hull
from refold.inference.interval_inputs import IntervalInputs
from refold.inference.parametric import parametric
from refold.inference.traits import Traits


def automatic(inputs: IntervalInputs, tail: float) -> IntervalEstimate:
    """The default interval under one grouping. A limit that the data cannot give is open."""
    traits = inputs.traits
    with np.errstate(all="ignore"):
        interval = _by_closed_form(inputs, tail) or _by_replicates(inputs, tail)
    if traits.paired_trials and traits.closed_forms and traits.contrast in ("ratio", "relative"):
        interval = small_sample.paired_ratio(interval, inputs, tail)
    elif traits.paired_trials:
        interval = small_sample.paired_shares(interval, inputs, tail)
    elif traits.quantiles:
        interval = _open_quantile(interval, traits, tail)
    elif traits.tail_power:
        moved = inputs.estimate, inputs.influence(), traits.tail_power
        limits = unseen.with_unseen_unit(interval.limits, *moved)
        interval = IntervalEstimate(limits, interval.method, (unseen.NOTE,))
    elif traits.family == "other" and traits.bounds == UNBOUNDED:
        interval = _open_pile(interval, inputs, tail)
    if traits.bounds == UNBOUNDED:
        return interval
    return replace(interval, limits=clipped(interval.limits, inputs.bounds))


def _by_replicates(inputs: IntervalInputs, tail: float) -> IntervalEstimate:
    """The interval by the first of these methods that suits the output."""
    traits = inputs.traits
    if inputs.standard_error == 0:
        return IntervalEstimate(textbook.percentile(inputs.ordered, tail), "percentile")
    if traits.family == "simulated":
        return parametric(inputs, tail)
    if traits.family == "other" and inputs.has_rank_values and traits.is_discrete():
        return small_sample.expanded_whole_numbers(inputs, tail)
    if inputs.block_length is not None:
        return small_sample.prewhitened_percentile(inputs, tail)
    if traits.has_error_formula and (limits := small_sample.studentized(inputs, tail)):
        return IntervalEstimate(limits, "studentized")
    return small_sample.expanded_bca(inputs, tail)


def _by_closed_form(inputs: IntervalInputs, tail: float) -> IntervalEstimate | None:
    """The output's closed form, if it has one that holds under this design."""
    traits = inputs.traits
    if not traits.closed_forms:
        return None
    form = traits.closed_forms[0]
    # With dependent rows it is only a last resort, where resampling sees no spread.
    is_dependent = inputs.block_length or not traits.independent
    if is_dependent and form.sufficient and inputs.standard_error > 0:
        return None
    limits = closed_form_limits(traits.closed_forms, traits.contrast, tail)
    if limits is None:
        return None
    interval = IntervalEstimate(limits, form.method).shifted(-inputs.offset)
    if form.sufficient:
        return interval
    if inputs.block_length or traits.uneven:
        resampled = _by_replicates(inputs, tail).limits
    else:
        resampled = textbook.percentile(inputs.ordered, tail)
    return replace(interval, limits=hull(interval.limits, resampled))


def _open_quantile(interval: IntervalEstimate, traits: Traits, tail: float) -> IntervalEstimate:
    """The interval, left open where a quantile in the output has too few rows beyond it."""
    short = [(level, n) for level, n in traits.quantiles if n < rows_needed(level, tail)]
    if not short:
        return interval
    level, n = max(short, key=lambda quantile: abs(quantile[0] - 0.5))
    (low, high), needed = interval.limits, rows_needed(level, tail)
    if math.isinf(needed):
        note = "No sample can bound a minimum or maximum. A quantile such as 0.99 can be bounded."
    else:
        as_rows = f"The data counts as {n:,} independent rows, which"
        rows = as_rows if traits.uneven else f"{n:,} rows"
        note = f"{rows} cannot bound the {level:g} quantile at this level; {needed:,} would."
    if traits.family == "quantile" and len(traits.closed_forms) == 1:  # one quantile of one sample
        low = -math.inf if (1 - level) ** n > tail else low
        high = math.inf if level**n > tail else high
    elif math.isfinite(high - low):
        low, high = UNBOUNDED
    return IntervalEstimate((low, high), interval.method, (note,))


def _open_pile(interval: IntervalEstimate, inputs: IntervalInputs, tail: float) -> IntervalEstimate:
    """The interval, left open where a function's replicates pile up as an extreme quantile's do."""
    low_is_piled, high_is_piled = (_is_piled(inputs, inputs.finite[end], tail) for end in (0, -1))
    if not (low_is_piled or high_is_piled) or inputs.traits.is_discrete():
        return interval
    note = (
        "Resamples pile up at the end of the data, as with a maximum or an extreme quantile, so "
        "that limit is open. A quantile nearer the middle, or more rows, would close it."
    )
    low, high = interval.limits
    limits = -math.inf if low_is_piled else low, math.inf if high_is_piled else high
    return IntervalEstimate(limits, interval.method, (note,))


def _is_piled(inputs: IntervalInputs, edge: float, tail: float) -> bool:
    """Whether clearly more than `tail` of the replicates equal the least or greatest of them."""
    finite = inputs.finite
    # Even a mean is at its edge when one of n units is drawn n times, which has the chance n^-n.
    n_units = float(inputs.cell_sizes.sum())
    expected = max(tail, n_units**-n_units) * len(finite)
    # The count is about Poisson, so 3 standard deviations and 2 more are seldom passed by chance.
    if np.count_nonzero(finite == edge) <= expected + 3 * math.sqrt(expected) + 2:
        return False
    if round(abs(edge + inputs.offset), 9) in (0, 1):  # the bounds of shares and correlations
        return False
    # Discrete data piles up too, but on few values. A maximum misses its k largest rows with
    # chance exp(-k), so it shows 4 values in as few as 100 resamples. Without these floors, 1% of
    # the intervals are open in the cell "callable, Poisson(2), n = 10" of docs/coverage-tables.md.
    n_distinct = 1 + np.count_nonzero(finite[1:] != finite[:-1])
    return bool(n_distinct >= (4 if edge == inputs.estimate else 10))
