"""Comparing samples as wholes: each statistic is of all a sample's rows, and so is its error."""

from collections.abc import Callable
from functools import partial

from refold.data.types import Array, Floats, Ints
from refold.inference.studentized import mean_square, one_way_f
from refold.procedures.permutation.contract import TestStatistic, effect_or_t, followed_by, on_data
from refold.results.permutation import StatisticKind
from refold.schemes.permutation import Relabelling
from refold.statistics.many_means import sample_means, welch_t
from refold.statistics.statistic import BoundStatistic, Evaluation, Statistic


def from_sums(statistic: Statistic, scheme: Relabelling, studentize: bool) -> TestStatistic:
    """`statistic` gives the difference of two samples, or the value of each of several."""
    sizes = scheme.units.sample_sizes
    if len(sizes) == 2:
        return effect_or_t(statistic, scheme, studentize)
    finish = partial(_between_samples, sizes, studentize)

    def bind(scheme: Relabelling) -> BoundStatistic:
        return followed_by(statistic.bind(scheme, errors=statistic.smooth), finish)

    kind: StatisticKind = "F" if statistic.smooth else "mean square"
    estimate = on_data(bind, scheme)
    return TestStatistic(bind=bind, kind=kind, estimate=estimate, is_studentized=studentize)


def from_many_means(
    values: Array, scheme: Relabelling, baseline: int, studentize: bool
) -> TestStatistic:
    """What `from_sums` gives for the mean of each row of `values`, by one matrix product."""
    sizes, other = scheme.units.sample_sizes, 1 - baseline

    def difference(means: Evaluation) -> Floats:
        return means.values[other::2] - means.values[baseline::2]

    finish: Callable[[Evaluation], Floats] = difference
    kind: StatisticKind = "estimate"
    if len(sizes) > 2:
        finish, kind = partial(_between_samples, sizes, studentize), "F"
    bind = partial(sample_means, values, finish=finish)
    estimate = on_data(bind, scheme)
    if studentize and len(sizes) == 2:
        bind, kind = partial(welch_t, values, sample=other), "t"
    return TestStatistic(bind=bind, kind=kind, estimate=estimate, is_studentized=studentize)


def _between_samples(sizes: Ints, studentize: bool, evaluation: Evaluation) -> Floats:
    """Welch's F, the usual one or, with no standard errors, the mean square between samples."""

    def by_sample(flat: Floats) -> Floats:
        return flat.reshape(-1, len(sizes), flat.shape[1]).swapaxes(1, 2)

    if evaluation.errors is None:
        return mean_square(by_sample(evaluation.values), sizes)
    return one_way_f(by_sample(evaluation.values), by_sample(evaluation.errors), sizes, studentize)
