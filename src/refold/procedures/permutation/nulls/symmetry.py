"""The null hypothesis that values or paired differences are symmetric about 0, so signs flip."""

from dataclasses import replace
from functools import partial
from typing import NoReturn

import numpy as np

from refold.data.containers import is_table, joined
from refold.data.errors import InputError, shown
from refold.data.messages import keyword
from refold.data.types import Container, Floats
from refold.data.values import numbers
from refold.inference.studentized import SampleEstimates
from refold.inference.ties import relative_rounding, rounding
from refold.procedures.permutation import contract, pilots
from refold.procedures.permutation.contract import Settings, Test, TestStatistic, on_data
from refold.procedures.permutation.expressions import are_many_means, is_linear, is_location
from refold.schemes.permutation import SignFlips, sign_flips
from refold.statistics.arguments import Argument, changed
from refold.statistics.callables import Called
from refold.statistics.compiled import Compiled, Sample
from refold.statistics.contrasts import Contrasts
from refold.statistics.evaluated import Evaluated, evaluate_rows
from refold.statistics.linearised import Cells, Influences, Linearised
from refold.statistics.many_means import sign_cosines, t_of_cosine
from refold.statistics.named import trees_in
from refold.statistics.observations import Observations
from refold.statistics.syntax import Node, aggregates_in, conditions_in


def symmetry_test(observations: Observations, settings: Settings) -> Test:
    """Test one function, or expressions of one form, of one sample or of a pair's differences."""
    if len(observations.parts) > 2:
        raise InputError(
            f"{keyword('paired', True)} takes two samples. For more, put them in one column, and "
            f"name the samples with {keyword('by')} and the subjects with {keyword('groups')}."
        )
    if observations.design.is_series:
        raise InputError(
            "Flipping signs would break the dependence in a series, and rotating it leaves its "
            f"centre as it is. Use the bootstrap, with the same {keyword('time')}."
        )
    if observations.design.strata is not None:
        raise InputError(
            f"{keyword('strata')} has no effect here: each row or group flips its sign alone, and "
            "none moves between strata. Leave it out."
        )
    scheme = sign_flips(observations.design, settings.seed, settings.n_resamples)
    what = "paired differences" if observations.from_tuple else "values"
    subject, claim = f"the {what}", "are symmetric about 0"
    if trees := trees_in(observations.statistics):
        evaluated = _signed_values(observations)
        studentize = settings.studentize and scheme.units.count > 1
        statistic = replace(_of_expressions(trees, evaluated, scheme, studentize), is_centred=True)
        names, error = evaluated.names, contract.rounding_of_expressions(trees, evaluated, None)
        if studentize:
            centre = names[0] if len(names) == 1 and not observations.several else "centre"
            subject, claim = f"the {centre} of the {what}", "is 0"
        if observations.from_tuple and not all(map(is_linear, trees)):
            names = tuple(f"{name} of the differences" for name in names)
    else:
        called, tail = _checked_function(observations, scheme)
        statistic = replace(TestStatistic.of_effect(called, scheme, False), only_tail=lambda: tail)
        names, error = called.names, _rounding_of_function(observations)
    return Test(subject, claim, scheme, statistic, names, error)


def _refuse(label: str) -> NoReturn:
    raise InputError(
        f"Flipping signs tests whether a mean or median is 0, and cannot test {shown(label)}. To "
        "test against another value, write mean(x - 5). To test whether columns are related, name "
        f"one with {keyword('shuffle', 'column')}. To compare samples, name them with "
        f"{keyword('by')}."
    )


def _signed_values(observations: Observations) -> Evaluated:
    """The values whose signs flip: the aggregates' arguments, or their paired differences."""
    statistics = observations.statistics
    for statistic, tree in zip(statistics, trees_in(statistics), strict=True):
        call, *more = aggregates_in(tree)
        # A loss is never negative, though a difference of losses may be.
        is_loss = call.defines and call.defines.bounds[0] >= 0 and not more
        if not is_location(tree) or (is_loss and len(observations.parts) == 1):
            _refuse(statistic.label)
    first, *others = (evaluate_rows(observations, part) for part in range(len(observations.parts)))
    is_met = {node: first.arguments.pop(node) for node in conditions_in(*trees_in(statistics))}
    if others:
        if any((others[0].arguments[node] != rows).any() for node, rows in is_met.items()):
            raise InputError(
                "A condition holds for just one of a pair, which then has no difference. Put the "
                "samples in one table, and write it as in mean(after - before, where=before > 0)."
            )
        first = first.minus(others[0])
    elif any(values.dtype == bool for values in first.arguments.values()):
        _refuse(statistics[0].label)  # a share is never negative
    floats = {node: values.astype(float, copy=False) for node, values in first.arguments.items()}
    return replace(first, arguments=floats | is_met)


def _of_expressions(
    trees: list[Node], evaluated: Evaluated, scheme: SignFlips, studentize: bool
) -> TestStatistic:
    if studentize and are_many_means(trees, evaluated, scheme):
        (values,) = evaluated.arguments.values()
        (means, bind), to_t = sign_cosines(values), partial(t_of_cosine, n_rows=values.shape[1])
        return TestStatistic(bind, "t", means, is_studentized=True, to_reported=to_t)
    conditions = conditions_in(*trees)
    mirrored = {
        node: np.hstack([values, values if node in conditions else -values])
        for node, values in evaluated.arguments.items()
    }
    sample = Sample(mirrored, scheme.population.of_row)
    compiled = Compiled(trees, evaluated.names, [sample], scheme.population, Contrasts())
    if compiled.smooth or not studentize:
        return TestStatistic.of_effect(compiled, scheme, studentize)
    linearised = Linearised(compiled, Cells(scheme.units.cells, np.zeros(1, int), np.ones(1)))
    t = partial(linearised.bind, finish=partial(_one_sample_t, scheme.units.count))
    return TestStatistic(t, "t", on_data(compiled.bind, scheme), is_studentized=True)


def _one_sample_t(n_units: int, influences: Influences) -> Floats:
    values = (influences.values + influences.offsets[:, np.newaxis, np.newaxis]) / influences.scale
    variances = influences.scatters * n_units / (n_units - 1)
    return SampleEstimates(values, variances, np.zeros((*values.shape[:2], 0, 1))).t(np.ones(1))


def _checked_function(observations: Observations, scheme: SignFlips) -> tuple[Called, str | None]:
    """The function, if it proves to be a statistic of location, and its tail if it has but one."""
    (statistic,) = observations.statistics
    label, function, reserved = statistic.label, statistic.definition, observations.reserved
    assert callable(function)

    def called(parts: list[Container], flipped: bool = False) -> Called:
        """The function of each part followed by its mirror image, as `SignFlips` picks from."""
        mirrors = parts[::-1] if len(parts) == 2 else [changed(parts[0], np.negative, reserved)]
        pairs = zip(mirrors, parts, strict=True) if flipped else zip(parts, mirrors, strict=True)
        arguments = [Argument(joined(pair)) for pair in pairs]
        return Called(function, label, [arguments], Contrasts(), scheme.observed, reserved)

    def trials(parts: list[Container], flipped: bool = False) -> Floats:
        return pilots.trial_values(called(parts, flipped), scheme)

    parts = [observations.complete(part) for part in observations.parts]
    values, mirrored = trials(parts), trials(parts, flipped=True)
    raised, lowered = (
        trials([changed(parts[0], partial(pilots.shifted, sign), reserved), *parts[1:]])
        for sign in (1, -1)
    )
    observed = values[:, 0]
    if observed.any() and all(pilots.agree(observed, moved[:, 0]) for moved in (raised, lowered)):
        _refuse(label)  # it ignores the location
    if pilots.agree(values, -mirrored):
        return called(parts), None
    tail = pilots.distance_tail(values, lambda: mirrored, lambda: pilots.is_lowered(values, raised))
    if tail is None:
        # Counts and ranks of positive values flip about a centre of their own, and have no units.
        doubled = trials([changed(part, partial(np.multiply, 2), reserved) for part in parts])
        centres = values + mirrored
        if not (pilots.agree(values, doubled) and pilots.agree(centres, centres[:, :1])):
            _refuse(label)
    return called(parts), tail


def _rounding_of_function(observations: Observations) -> Floats:
    """`Test.rounding` for a function of one sample, or of the differences between two."""
    parts = [observations.complete(part) for part in observations.parts]
    if len(parts) == 1 or is_table(parts[0]):
        return contract.rounding_of_data(observations, None)
    one, other = (numbers("data", part).reshape(len(part), -1).T for part in parts)
    error = rounding(one) + rounding(other)
    return relative_rounding(np.subtract(one, other, dtype=float), error, None).max(keepdims=True)
