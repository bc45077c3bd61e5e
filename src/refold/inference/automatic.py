"""The default interval: a closed form if one holds, or else the first of `RULES` that fits."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from refold.inference import series, small_sample, textbook
from refold.inference.closed_form import closed_form_limits
from refold.inference.extremes import open_at_a_pile, open_past_the_data
from refold.inference.interval import UNBOUNDED, IntervalEstimate, Limits, clipped, hull
from refold.inference.interval_inputs import IntervalInputs


@dataclass(frozen=True)
class Rule:
    """A method of the default interval, and the outputs that it is for."""

    method: str  # as results report it
    applies: Callable[[IntervalInputs], bool]
    limits: Callable[[IntervalInputs, float], Limits | None]  # None passes on to the next rule


def _is_a_rank(inputs: IntervalInputs) -> bool:
    """Whether it has the values of a rank or a count, and like those has no units."""
    traits = inputs.traits
    return traits.family == "other" and inputs.has_rank_values and traits.is_discrete()


RULES = (
    Rule(
        "percentile",
        lambda inputs: inputs.standard_error == 0,
        lambda inputs, tail: textbook.percentile(inputs.ordered, tail),
    ),
    Rule("expanded percentile", _is_a_rank, small_sample.expanded_whole_numbers),
    Rule(
        "prewhitened percentile",
        lambda inputs: inputs.block_length is not None,
        series.prewhitened_percentile,
    ),
    Rule("studentized", lambda inputs: inputs.traits.has_error_formula, small_sample.studentized),
    Rule(
        "expanded bca and basic",
        lambda inputs: inputs.is_biased and not inputs.traits.quantiles,
        small_sample.expanded_bca_and_basic,
    ),
    Rule("expanded bca", lambda inputs: True, small_sample.expanded_bca),
)


def automatic(inputs: IntervalInputs, tail: float) -> IntervalEstimate:
    """The default interval under one grouping. A limit that the data cannot give is open."""
    traits = inputs.traits
    with np.errstate(all="ignore"):
        interval = _by_closed_form(inputs, tail) or _by_rule(inputs, tail)
    if traits.quantiles:
        interval = open_past_the_data(interval, traits, tail)
    elif traits.family == "other" and traits.bounds == UNBOUNDED:
        interval = open_at_a_pile(interval, inputs, tail)
    return replace(interval, limits=clipped(interval.limits, inputs.bounds))


def _by_rule(inputs: IntervalInputs, tail: float) -> IntervalEstimate:
    for rule in RULES:
        if rule.applies(inputs) and (limits := rule.limits(inputs, tail)):
            return IntervalEstimate(limits, rule.method)
    raise AssertionError("The last rule applies to every output.")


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
        resampled = _by_rule(inputs, tail).limits
    else:
        resampled = textbook.percentile(inputs.ordered, tail)
    return replace(interval, limits=hull(interval.limits, resampled))
