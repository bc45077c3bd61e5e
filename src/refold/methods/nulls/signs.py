"""The null that values, or paired differences, are symmetric about 0, so that signs can flip."""

from dataclasses import replace
from functools import partial
from typing import NoReturn

import numpy as np

from refold.data.containers import is_table, joined
from refold.data.errors import InputError, shown
from refold.data.types import Container, Floats
from refold.data.values import numbers
from refold.inference.ties import coarseness, rounding
from refold.methods.nulls.probes import agree, changed, shifted, tail_of_distance, tried
from refold.methods.nulls.test import (
    Test,
    are_many_means,
    coarseness_of_data,
    coarseness_of_expressions,
    finished,
    observed,
    plain,
    t_ratio,
)
from refold.schemes.permutation import SignFlips, sign_flips
from refold.statistics.arguments import Argument
from refold.statistics.callables import Called
from refold.statistics.compiled import Compiled, Sample
from refold.statistics.many_means import cosines, t_of_cosine
from refold.statistics.observations import Observations
from refold.statistics.request import Evaluated, Request, evaluate_rows, trees_in
from refold.statistics.statistic import Comparison, Statistic
from refold.statistics.syntax import AGGREGATES, COMPARISONS, Call, Node, aggregates_in


def symmetric(
    requests: list[Request],
    observations: Observations,
    studentize: bool,
    seed: int,
    n_resamples: int,
) -> Test:
    if len(observations.parts) > 2:
        raise InputError(
            "paired=True takes two samples. For more, put them in one column, and name the "
            "samples with by and the subjects with groups."
        )
    scheme = sign_flips(observations.design, seed, n_resamples)
    what = "paired differences" if observations.from_tuple else "values"
    test = partial(Test, scheme=scheme, hypothesis=f"the {what} are symmetric about 0")
    studentize = studentize and scheme.units.count > 1
    statistic: Statistic
    if any(callable(request.what) for request in requests):
        statistic, tail = _of_function(requests, observations, scheme)
        test, coarse = partial(test, own_tail=lambda: tail), _coarseness_of_function(observations)
    else:
        evaluated = _differences(requests, observations)
        coarse = coarseness_of_expressions(requests, evaluated, None)
        if studentize and are_many_means(requests, evaluated, scheme):
            (values,) = evaluated.arguments.values()
            return test(
                bind=partial(cosines, values),
                shown=partial(t_of_cosine, n_rows=values.shape[1]),
                names=evaluated.names,
                estimate=values.mean(axis=1),
                coarse=coarse,
                form="t",
            )
        mirrored = {node: np.hstack([own, -own]) for node, own in evaluated.arguments.items()}
        sample = Sample(mirrored, scheme.population.of_row)
        statistic = Compiled(
            trees_in(requests), evaluated.names, [sample], scheme.population, Comparison()
        )
    studentize = studentize and statistic.smooth
    return test(
        bind=lambda own: finished(
            statistic.bind(own, errors=studentize), t_ratio if studentize else plain
        ),
        names=statistic.names,
        estimate=observed(statistic.bind(scheme.observed)),
        coarse=coarse,
        form="t" if studentize else "plain",
    )


def _refuse(label: str) -> NoReturn:
    raise InputError(
        f"Flipping signs tests whether a mean or median is 0, and cannot test {shown(label)}. To "
        "test against another value, write mean(x - 5). To test whether columns are related, name "
        'one with shuffle="column". To compare samples, name them with by.'
    )


def _differences(requests: list[Request], observations: Observations) -> Evaluated:
    for request, tree in zip(requests, trees_in(requests), strict=True):
        calls = aggregates_in(tree)
        is_linear = {call.name for call in calls} <= {"mean", "sum"}
        if _parity(tree) != -1 or not (is_linear or len({call.arguments for call in calls}) == 1):
            _refuse(request.label)
    first, *others = (
        evaluate_rows(requests, own, observations, len(requests) > 1) for own in observations.parts
    )
    if others:
        return first.minus(others[0])
    if any(own.dtype == bool for own in first.arguments.values()):
        _refuse(requests[0].label)  # a share is never negative
    return replace(
        first,
        arguments={node: own.astype(float, copy=False) for node, own in first.arguments.items()},
    )


def _parity(node: Node) -> int:
    """-1 if flipping every value flips the statistic, 1 if it changes nothing, otherwise 0."""
    if not isinstance(node, Call) or node.name in ("var", "std"):
        return 1
    if node.name in AGGREGATES:
        is_centre = node.name in ("mean", "sum", "trimmed_mean")
        return -(is_centre or (node.name == "quantile" and node.setting == 0.5))
    parities = [_parity(argument) for argument in node.arguments]
    if node.name in ("*", "/"):
        return parities[0] * parities[1]
    if node.name in ("+", "-", "negative"):
        return parities[0] if len(set(parities)) == 1 else 0
    return int(set(parities) == {1} and node.name not in COMPARISONS)


def _of_function(
    requests: list[Request], observations: Observations, scheme: SignFlips
) -> tuple[Called, str | None]:
    """The function, if it proves to be a statistic of location, and its tail if it has but one."""
    label, function, reserved = requests[0].label, requests[0].what, observations.reserved
    if len(requests) > 1 or not callable(function):
        raise InputError("Sign flips take one function. Return all the statistics from it.")

    def called(parts: list[Container], flipped: bool = False) -> Called:
        mirrors = parts[::-1] if len(parts) == 2 else [changed(parts[0], np.negative, reserved)]
        pairs = zip(mirrors, parts, strict=True) if flipped else zip(parts, mirrors, strict=True)
        arguments = [Argument(joined(pair)) for pair in pairs]
        return Called(function, label, [arguments], Comparison(), scheme.observed, reserved)

    parts = [observations.complete(part) for part in observations.parts]
    values, mirrored = (tried(called(parts, flipped), scheme) for flipped in (False, True))
    up, down = (
        tried(called([changed(parts[0], partial(shifted, sign), reserved), *parts[1:]]), scheme)
        for sign in (1, -1)
    )
    if agree(values[:, 0], up[:, 0]) and agree(values[:, 0], down[:, 0]) and values[:, 0].any():
        _refuse(label)
    if agree(values, -mirrored):
        return called(parts), None
    if agree(values, mirrored):
        return called(parts), tail_of_distance(values, up)
    # Counts and ranks of positive values flip about a centre of their own, and have no units.
    doubled = tried(
        called([changed(own, partial(np.multiply, 2), reserved) for own in parts]), scheme
    )
    centres = values + mirrored
    if not (agree(values, doubled) and agree(centres, centres[:, :1])):
        _refuse(label)
    return called(parts), None


def _coarseness_of_function(observations: Observations) -> Floats:
    parts = [observations.complete(part) for part in observations.parts]
    if len(parts) == 1 or is_table(parts[0]):
        return coarseness_of_data(observations, None)
    one, other = (numbers("data", part).reshape(len(part), -1).T for part in parts)
    differences = np.subtract(one, other, dtype=float)
    return coarseness(differences, rounding(one) + rounding(other), None).max(keepdims=True)
