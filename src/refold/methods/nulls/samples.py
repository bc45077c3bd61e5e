"""The null that samples have one distribution, so that their labels can be exchanged."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from refold.data.types import Array, Container, Floats, Ints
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
from refold.schemes.permutation import Relabelling, relabelling
from refold.statistics.arguments import Argument
from refold.statistics.callables import Called
from refold.statistics.many_means import of_samples, welch
from refold.statistics.observations import Observations
from refold.statistics.request import Request, build, columns_used, evaluate_rows
from refold.statistics.statistic import Comparison, Evaluation


def same_distribution(
    requests: list[Request],
    observations: Observations,
    baseline: Any,
    studentize: bool,
    seed: int,
    n_resamples: int,
) -> Test:
    design, comparison = observations.design, observations.comparison("difference", baseline)
    assert design.by is not None
    scheme = relabelling(design, design.by, seed, n_resamples)
    sizes, samples = scheme.units.sample_sizes, comparison.samples
    hypothesis = f"{', '.join(samples[:-1])} and {samples[-1]} have the same distribution"
    if len(samples) > 6:
        hypothesis = f"all {len(samples):,} samples have the same distribution"
    if design.strata or (design.groups and scheme.units.noun == "rows"):
        hypothesis += " within every " + ("stratum" if design.strata else "group")
    test = partial(Test, scheme=scheme, hypothesis=hypothesis, centred=scheme.is_balanced)
    notes = scheme.notes
    if studentize and sizes.min() < 2:
        studentize = False
        notes += ("A sample of one has no standard error, so the test is plain.",)

    if columns_used(requests) is None:
        coarse = coarseness_of_data(observations, scheme.anchors)
        if observations.from_tuple:
            comparison = observations.for_function(comparison, len(requests), baseline)
            test = partial(test, own_tail=partial(_own_tail, requests, observations, scheme))
    else:
        evaluated = evaluate_rows(requests, observations.parts[0], observations, len(requests) > 1)
        coarse = coarseness_of_expressions(requests, evaluated, scheme.anchors)
        if are_many_means(requests, evaluated, scheme):
            (values,) = evaluated.arguments.values()
            test = partial(test, names=evaluated.names, coarse=coarse, notes=notes)
            return test(**_of_many_means(values, scheme, 1 - comparison.baseline, studentize))

    several = len(comparison.samples) > 2
    comparison = replace(comparison, contrast=None) if several else comparison
    statistic = build(requests, observations, scheme.observed, comparison)
    studentize = studentize and statistic.smooth
    finish = partial(_f_type, sizes, studentize) if several else t_ratio if studentize else plain
    errors = studentize or (several and statistic.smooth)
    estimate = statistic.bind(scheme.observed, errors=errors)
    return test(
        bind=lambda own: finished(statistic.bind(own, errors=errors), finish),
        names=comparison.labels(statistic.names) if len(statistic.names) == 1 else statistic.names,
        estimate=observed(finished(estimate, finish) if several else estimate),
        coarse=coarse,
        form="F" if len(samples) > 2 else "t" if studentize else "plain",
        subject=comparison.subject(statistic.names),
        notes=statistic.notes + notes,
    )


def _of_many_means(
    values: Array, scheme: Relabelling, later: int, studentize: bool
) -> dict[str, Any]:
    sizes = scheme.units.sample_sizes

    def difference(means: Evaluation) -> Floats:
        return means.values[later::2] - means.values[1 - later :: 2]

    finish = difference if len(sizes) == 2 else partial(_f_type, sizes, studentize)
    bind = partial(of_samples, values, finish=finish)
    estimate, form = observed(bind(scheme.observed)), "plain" if len(sizes) == 2 else "F"
    if studentize and form == "plain":
        bind, form = partial(welch, values, later=later), "t"
    return {"bind": bind, "estimate": estimate, "form": form}


def _own_tail(
    requests: list[Request], observations: Observations, scheme: Relabelling
) -> str | None:
    """A function of two samples is a distance if it does not care which comes first."""
    by, pooled = observations.design.by, observations.complete(observations.parts[0])
    function = requests[0].what
    assert by is not None and callable(function)

    def values(data: Container, order: tuple[int, int]) -> Floats:
        call = [Argument(data, sample) for sample in order]
        return tried(Called(function, "", [call], Comparison(), scheme.observed), scheme)

    def apart(cells: Array) -> Array:
        return np.where(by.codes == 0, shifted(1, cells).T, cells.T).T

    plain_values, tail = values(pooled, (0, 1)), None
    with suppress(Exception):  # on data that it was never meant for, it may fail in any way
        if agree(plain_values, values(pooled, (1, 0))):
            tail = "greater"
            tail = tail_of_distance(plain_values, values(changed(pooled, apart, ()), (0, 1)))
    return tail


def _f_type(sizes: Ints, studentize: bool, evaluation: Evaluation) -> Floats:
    """Welch's F, the usual one or, with no standard errors, the mean square between samples."""
    k, n = len(sizes), sizes[:, np.newaxis]
    values = evaluation.values.reshape(-1, k, evaluation.values.shape[1])
    between = _mean_square(values, n)
    if evaluation.errors is None:
        return between
    errors = evaluation.errors.reshape(values.shape)
    largest = errors.max(axis=1, keepdims=True)
    values, variances = values / largest, (errors / largest) ** 2
    if studentize:
        weights = 1 / np.maximum(variances, 1e-12)  # a constant sample all but fixes the centre
        spare = ((1 - weights / weights.sum(axis=1, keepdims=True)) ** 2 / (n - 1)).sum(axis=1)
        ratio = _mean_square(values, weights) / (1 + 2 * (k - 2) / (k**2 - 1) * spare)
    else:
        ratio = _mean_square(values, n) * (n.sum() - k) / (variances * n * (n - 1)).sum(axis=1)
    return np.where(largest[:, 0] == 0, np.where(between > 0, np.inf, 0.0), ratio)


def _mean_square(values: Floats, weights: Any) -> Floats:
    values = values - values[:, :1]
    centre = (values * weights).sum(axis=1, keepdims=True) / weights.sum(axis=-2, keepdims=True)
    return (weights * (values - centre) ** 2).sum(axis=1) / (values.shape[1] - 1)
