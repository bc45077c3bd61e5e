"""The ranks that each of several outputs could have, from all their differences at once.

An output's best rank is 1 plus the number that clearly beat it, and its worst is the count less
the number that it clearly beats (Mogstad, Romano, Shaikh and Wilhelm, 2024). If every difference's
interval holds, so does every rank's.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations

import numpy as np

from refold.data.types import Ints
from refold.inference.influence import Influence
from refold.inference.interval import student
from refold.inference.interval_inputs import IntervalInputs, two_way_inputs
from refold.inference.methods import bootstrap_interval
from refold.inference.traits import Traits

Pair = tuple[int, int]  # an output, and the one that it is compared with


def rank_limits(signs: Mapping[Pair, float], count: int) -> tuple[Ints, Ints]:
    """The best and worst ranks. A pair's sign is 1 if its first clearly wins, -1 if it loses."""
    beats = np.zeros((count, count), bool)
    for (one, other), sign in signs.items():
        beats[one, other], beats[other, one] = sign > 0, sign < 0
    return 1 + beats.sum(axis=0), count - beats.sum(axis=1)


def clear_signs(
    outputs: Sequence[IntervalInputs],
    known: Mapping[Pair, IntervalInputs],
    level: float,
    method: str,
) -> dict[Pair, float]:
    """The sign of every difference, or 0 where its simultaneous interval holds 0.

    `known` has the differences that were resampled as outputs themselves. Each pair gets Šidák's
    (1967) share of the error rate. For equally correlated outputs, that is about 3% wider than the
    range of Tukey's test, and it needs no replicates in the far tail.
    """
    signs, pairs = {}, list(combinations(range(len(outputs)), 2))
    for other, one in pairs:
        if outputs[one].is_empty or outputs[other].is_empty:
            continue
        pair = (other, one) if (other, one) in known else (one, other)
        inputs = known.get(pair) or difference_inputs(outputs[pair[0]], outputs[pair[1]])
        signs[pair] = _clear_sign(inputs, level, method, level ** (1 / len(pairs)))
    return signs


def _clear_sign(inputs: IntervalInputs, level: float, method: str, own_level: float) -> float:
    """The usual interval, stretched to its `own_level` as Student's would be, is set against 0."""
    estimate = inputs.estimate + inputs.offset
    if abs(estimate) <= inputs.standard_error:  # a quick answer, for most close pairs
        return 0.0
    low, high = bootstrap_interval(inputs, level, method).limits
    freedom = min(map(_freedom, inputs.one_way[:2] or [inputs]))
    stretch = student(freedom, (1 - own_level) / 2) / student(freedom, (1 - level) / 2)
    towards_zero = estimate - low if estimate > 0 else high - estimate
    return math.copysign(abs(estimate) > stretch * towards_zero, estimate)


def _freedom(inputs: IntervalInputs) -> float:
    if inputs.block_length:
        return inputs.cell_sizes.sum() / inputs.block_length - 1
    return min(inputs.influence().degrees_of_freedom(), inputs.traits.most_freedom)


def difference_inputs(one: IntervalInputs, other: IntervalInputs) -> IntervalInputs:
    """The inputs of one output less another that has the same draws."""
    if one.one_way:
        return two_way_inputs(list(map(difference_inputs, one.one_way, other.one_way)))

    @cache
    def influence() -> Influence:
        first, second = one.influence(), other.influence()
        return Influence(first.left_out - second.left_out, first.bins, first.freedom)

    def errors() -> tuple[float, np.ndarray]:
        """No replicate's own error is known, so all have that of the estimate."""
        error = inputs.standard_error
        return error, np.full(len(inputs.replicates), error)

    freedom = min(one.traits.most_freedom, other.traits.most_freedom)
    inputs = replace(
        one,
        estimate=one.estimate - other.estimate,
        replicates=one.replicates - other.replicates,
        offset=one.offset - other.offset,
        n_inverted=0,
        traits=Traits(uneven=one.traits.uneven, most_freedom=freedom),
        errors=errors,
        influence=influence,
    )
    return inputs
