"""The null that samples do not differ, so that their labels can be exchanged."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from refold.data.errors import InputError, listed
from refold.data.types import Array, Floats
from refold.inference.studentized import mean_square, one_way_f
from refold.procedures.permutation.blocking import ONE_GROUP, Blocking, arrangements, blocks_named
from refold.procedures.permutation.by_influence import by_influence
from refold.procedures.permutation.by_pieces import by_pieces
from refold.procedures.permutation.pilots import tail_of_samples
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
from refold.schemes.permutation import Relabelling
from refold.statistics.build import build
from refold.statistics.callables import Called
from refold.statistics.compiled import Compiled
from refold.statistics.evaluated import evaluate_rows
from refold.statistics.formula import has_influences
from refold.statistics.many_means import of_samples, welch
from refold.statistics.named import (
    NamedStatistic,
    has_function,
    trees_in,
)
from refold.statistics.observations import Observations
from refold.statistics.statistic import Contrasts, Evaluation
from refold.statistics.syntax import aggregates_in

_FEW_GROUPS = 100  # in a sample; from here, degrees of freedom move the limit of a t by about 1%


def exchanged(
    requests: Sequence[NamedStatistic],
    observations: Observations,
    baseline: Any,
    *,
    studentize: bool,
    seed: int,
    n_resamples: int,
    several: bool,
    is_contrast: bool,
) -> Test:
    """`requests` is one function, or expressions that differ only in their columns.

    `several` says that the result has other statistics too, and `is_contrast` that it has other
    pairs of samples.
    """
    design = observations.design
    assert design.by is not None
    comparison = replace(observations.contrasts("difference", baseline), among_others=several)
    if design.time and design.by.of_each(design.time.crossed(design.strata)) is None:
        raise InputError(
            "Some times have rows of several samples, so the labels are no series that could be "
            "rotated. Use the bootstrap, with the same by and time."
        )
    scheme = arrangements(design, design.by, seed, n_resamples)
    blocking, notes = Blocking(scheme, design), scheme.notes
    if studentize and scheme.clusters and design.groups and blocking.clusters.n_levels < 2:
        studentize = False
        notes += (ONE_GROUP,)
    if studentize and scheme.units.sample_sizes.min() < 2:
        studentize = False
        alone = listed(design.by.levels[scheme.units.sample_sizes < 2])
        notes += (f"A sample of one ({alone}) has no standard error, so the test is plain.",)
    samples = comparison.samples
    if has_function(requests):
        if observations.from_tuple:
            comparison = observations.for_function(comparison, 1 + several, baseline)
        test = _of_function(requests, observations, blocking, comparison, studentize)
    else:
        test = _of_expressions(requests, observations, blocking, comparison, studentize)
    return _labelled(
        replace(test, notes=test.notes + notes), samples, comparison, blocking, is_contrast
    )


def _labelled(
    test: Test,
    samples: tuple[str, ...],
    comparison: Contrasts,
    blocking: Blocking,
    is_contrast: bool,
) -> Test:
    who = f"{', '.join(samples[:-1])} and {samples[-1]}"
    who = who if len(samples) <= 6 else f"all {len(samples):,} samples"
    what = test.names[0] if len(test.names) == 1 and not comparison.among_others else "statistics"
    hypothesis = f"{who} have the same {what if test.studentized else 'distribution'}"
    blocks = blocks_named(blocking.design, blocking.scheme)
    if blocking.scheme.n_blocks > 1:
        hypothesis += f" within {blocks}" + ", on average" * test.studentized
    if len(samples) == 2 and (is_contrast or comparison.subject(test.names)):
        test = replace(
            test, names=comparison.labels(test.names), subject=comparison.subject(test.names)
        )
    elif len(samples) == 2 and comparison.contrast:
        test = replace(test, subject=" - ".join(samples[own] for own in comparison.members[0]))
    if test.is_averaged or not (blocking.is_balanced or test.is_confounded):
        # The estimate then differs from a comparison of all the rows, so its name must too.
        test = replace(test, names=tuple(f"{name} within {blocks}" for name in test.names))
    return replace(test, hypothesis=hypothesis)


def _of_function(
    requests: Sequence[NamedStatistic],
    observations: Observations,
    blocking: Blocking,
    comparison: Contrasts,
    studentize: bool,
) -> Test:
    scheme = blocking.scheme
    apart = replace(comparison, contrast=None) if len(comparison.samples) > 2 else comparison
    called = build(observations, scheme.observed, apart)
    assert isinstance(called, Called)
    test = _pooled(called, scheme, studentize=False)
    test = replace(test, coarse=coarseness_of_data(observations, scheme.anchors))
    if observations.from_tuple:
        test = replace(test, own_tail=partial(tail_of_samples, requests[0], observations, scheme))
    return by_pieces(test, called, blocking, studentize and not observations.from_tuple)


def _of_expressions(
    requests: Sequence[NamedStatistic],
    observations: Observations,
    blocking: Blocking,
    comparison: Contrasts,
    studentize: bool,
) -> Test:
    scheme, trees, sizes = blocking.scheme, trees_in(requests), blocking.scheme.units.sample_sizes
    evaluated = evaluate_rows(observations)
    studentize = studentize and all(map(has_influences, trees))
    has_sum = any(call.aggregate.is_total for call in aggregates_in(*trees))
    is_one_block = scheme.n_blocks == 1 and scheme.clusters is None
    # Without errors or weights, blocks change only the arrangements.
    is_pooled = is_one_block or (blocking.is_balanced and not studentize and len(sizes) == 2)
    if is_pooled and are_many_means(requests, evaluated, scheme):
        (values,) = evaluated.arguments.values()
        test = _of_many_means(values, evaluated.names, scheme, 1 - comparison.baseline, studentize)
    else:
        apart = replace(comparison, contrast=None) if len(sizes) > 2 else comparison
        statistic = build(observations, scheme.observed, apart)
        assert isinstance(statistic, Compiled)
        # Totals of samples of different sizes differ under the null, so they must be scaled.
        is_unequal = has_sum and np.ptp(sizes) > 0 and (studentize or len(sizes) > 2)
        are_few = not scheme.units.are_rows and sizes.min() < _FEW_GROUPS
        if statistic.smooth:
            # An F of few groups, or a t of few against more, needs the floor of `by_influence`.
            needs_influence = studentize and are_few and (len(sizes) > 2 or np.ptp(sizes) > 0)
        else:
            # `_pooled` has no error for ranks, and would pass over the data for each sample.
            needs_influence = studentize or len(sizes) > 2
        if is_pooled and not (needs_influence or is_unequal):
            test = _pooled(statistic, scheme, studentize)
        else:
            test = by_influence(statistic, blocking, comparison.baseline, studentize)
    are_linear = all(map(is_linear, trees)) and (studentize or not has_sum)
    return replace(
        test,
        coarse=coarseness_of_expressions(requests, evaluated, scheme.anchors),
        centred=blocking.is_symmetric or are_linear,
        notes=evaluated.notes + test.notes,
    )


def _pooled(statistic: Called | Compiled, scheme: Relabelling, studentize: bool) -> Test:
    """Each sample's statistic is taken of all its rows, and its error comes from its own sums."""
    sizes, test = scheme.units.sample_sizes, partial(Test, scheme=scheme, names=statistic.names)
    errors = studentize or (len(sizes) > 2 and statistic.smooth)
    finish: Callable[[Evaluation], Floats] = t_ratio if studentize else plain
    estimate = statistic.bind(scheme.observed, errors=errors)
    form = "t" if studentize else "plain"
    if isinstance(statistic, Called) and len(statistic.calls) == 1 and len(sizes) > 2:
        form = "F"  # a function of the whole tuple, which is taken to grow with any difference
    elif len(sizes) > 2:
        form, finish = (
            "F" if errors else "mean square",
            partial(_between_samples, sizes, studentize),
        )
        estimate = finished(estimate, finish)
    return test(
        bind=lambda own: finished(statistic.bind(own, errors=errors), finish),
        estimate=observed(estimate),
        form=form,
        studentized=studentize,
    )


def _of_many_means(
    values: Array, names: tuple[str, ...], scheme: Relabelling, later: int, studentize: bool
) -> Test:
    sizes = scheme.units.sample_sizes

    def difference(means: Evaluation) -> Floats:
        return means.values[later::2] - means.values[1 - later :: 2]

    finish = difference if len(sizes) == 2 else partial(_between_samples, sizes, studentize)
    bind = partial(of_samples, values, finish=finish)
    estimate, form = observed(bind(scheme.observed)), "plain" if len(sizes) == 2 else "F"
    if studentize and form == "plain":
        bind, form = partial(welch, values, later=later), "t"
    return Test(
        scheme=scheme, bind=bind, names=names, estimate=estimate, form=form, studentized=studentize
    )


def _between_samples(sizes: Any, studentize: bool, evaluation: Evaluation) -> Floats:
    """Welch's F, the usual one or, with no standard errors, the mean square between samples."""

    def by_sample(flat: Floats) -> Floats:
        return flat.reshape(-1, len(sizes), flat.shape[1]).swapaxes(1, 2)

    if evaluation.errors is None:
        return mean_square(by_sample(evaluation.values), sizes)
    return one_way_f(by_sample(evaluation.values), by_sample(evaluation.errors), sizes, studentize)
