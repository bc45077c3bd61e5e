"""The null that values, or paired differences, are symmetric about 0, so that signs can flip."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NoReturn

import numpy as np

from refold.data.containers import is_table, joined
from refold.data.design import Design
from refold.data.errors import InputError, shown
from refold.data.types import Container, Floats
from refold.data.values import numbers
from refold.inference.studentized import Estimated
from refold.inference.ties import coarseness, rounding
from refold.procedures.permutation.by_influence import influence_evaluator
from refold.procedures.permutation.pilots import agree, shifted, tail_of_distance, tried
from refold.procedures.permutation.test import (
    Test,
    are_many_means,
    coarseness_of_data,
    coarseness_of_expressions,
    finished,
    is_linear,
    observed,
    plain,
    t_ratio,
)
from refold.schemes.permutation import SignFlips, sign_flips
from refold.statistics.arguments import Argument, changed
from refold.statistics.callables import Called
from refold.statistics.compiled import Compiled, Sample
from refold.statistics.evaluated import Evaluated, evaluate_rows
from refold.statistics.linearised import Cells, Influences, Linearised
from refold.statistics.many_means import cosines, t_of_cosine
from refold.statistics.named import (
    NamedStatistic,
    trees_in,
)
from refold.statistics.observations import Observations
from refold.statistics.statistic import BoundStatistic, Contrasts, Statistic
from refold.statistics.syntax import AGGREGATES, COMPARISONS, Call, Node, aggregates_in


def symmetric(
    requests: Sequence[NamedStatistic],
    observations: Observations,
    *,
    studentize: bool,
    seed: int,
    n_resamples: int,
    several: bool,
) -> Test:
    if len(observations.parts) > 2:
        raise InputError(
            "paired=True takes two samples. For more, put them in one column, and name the "
            "samples with by and the subjects with groups."
        )
    _check_design(observations.design)
    scheme = sign_flips(observations.design, seed, n_resamples)
    what = "paired differences" if observations.from_tuple else "values"
    test = partial(
        Test, scheme=scheme, hypothesis=f"the {what} are symmetric about 0", centred=True
    )
    studentize = studentize and scheme.units.count > 1
    statistic: Statistic
    if any(callable(request.definition) for request in requests):
        statistic, tail = _of_function(requests, observations, scheme)
        test, studentize = partial(test, own_tail=lambda: tail, centred=False), False
        coarse, names = _coarseness_of_function(observations), statistic.names
    else:
        evaluated = _differences(requests, observations)
        names = evaluated.names
        if observations.from_tuple and not all(map(is_linear, trees_in(requests))):
            names = tuple(f"{name} of the differences" for name in names)
        if studentize:
            centre = (
                names[0].removesuffix(" of the differences")
                if len(names) == 1 and not several
                else "centre"
            )
            test = partial(test, hypothesis=f"the {centre} of the {what} is 0")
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
                studentized=True,
            )
        mirrored = {node: np.hstack([own, -own]) for node, own in evaluated.arguments.items()}
        sample = Sample(mirrored, scheme.population.of_row)
        statistic = Compiled(
            trees_in(requests), evaluated.names, [sample], scheme.population, Contrasts()
        )

    def bind(own: SignFlips) -> BoundStatistic:
        if statistic.smooth or not studentize:
            return finished(
                statistic.bind(own, errors=studentize), t_ratio if studentize else plain
            )
        assert isinstance(statistic, Compiled)
        cells = Cells(scheme.units.cells, np.zeros(1, int), np.ones(1))
        return influence_evaluator(
            Linearised(statistic, cells), partial(_t, scheme.units.count), own
        )

    return test(
        bind=bind,
        names=names,
        studentized=studentize,
        estimate=observed(statistic.bind(scheme.observed)),
        coarse=coarse,
        form="t" if studentize else "plain",
    )


def _t(n_units: int, found: Influences) -> Floats:
    values = (found.values + found.offsets[:, np.newaxis, np.newaxis]) / found.unit
    variances = found.scatters * n_units / (n_units - 1)
    return Estimated(values, variances, np.zeros((*values.shape[:2], 0, 1))).t(np.ones(1))


def _check_design(design: Design) -> None:
    if design.time is not None:
        raise InputError(
            "Flipping signs would break the dependence in a series, and rotating it leaves its "
            "centre as it is. Use the bootstrap, with the same time."
        )
    if design.strata is not None:
        raise InputError(
            "strata has no effect here: each row or group flips its sign alone, and none moves "
            "between strata. Leave it out."
        )


def _refuse(label: str) -> NoReturn:
    raise InputError(
        f"Flipping signs tests whether a mean or median is 0, and cannot test {shown(label)}. To "
        "test against another value, write mean(x - 5). To test whether columns are related, name "
        'one with shuffle="column". To compare samples, name them with by.'
    )


def _differences(requests: Sequence[NamedStatistic], observations: Observations) -> Evaluated:
    for request, tree in zip(requests, trees_in(requests), strict=True):
        calls = aggregates_in(tree)
        is_additive = {call.name for call in calls} <= {"mean", "sum"}
        if _parity(tree) != -1 or not (is_additive or len({call.arguments for call in calls}) == 1):
            _refuse(request.label)
    first, *others = (evaluate_rows(observations, part) for part in range(len(observations.parts)))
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
    requests: Sequence[NamedStatistic], observations: Observations, scheme: SignFlips
) -> tuple[Called, str | None]:
    """The function, if it proves to be a statistic of location, and its tail if it has but one."""
    label, function, reserved = requests[0].label, requests[0].definition, observations.reserved
    assert callable(function)

    def called(parts: list[Container], flipped: bool = False) -> Called:
        mirrors = parts[::-1] if len(parts) == 2 else [changed(parts[0], np.negative, reserved)]
        pairs = zip(mirrors, parts, strict=True) if flipped else zip(parts, mirrors, strict=True)
        arguments = [Argument(joined(pair)) for pair in pairs]
        return Called(function, label, [arguments], Contrasts(), scheme.observed, reserved)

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
