"""A difference, t or F, from each sample's value and error in each arrangement."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from refold.data.types import Floats
from refold.inference.studentized import (
    SampleEstimates,
    f_of_surprise,
    f_surprise,
    mean_square,
    one_way_f,
    welch_f_freedom,
)
from refold.procedures.permutation.contract import Bind, TestStatistic, on_data
from refold.schemes.permutation import Relabelling


@dataclass(frozen=True, kw_only=True)
class SampleEstimator:
    """A way to estimate every sample. Given a function of the estimates, it gives a statistic."""

    scheme: Relabelling
    of_values: Callable[[Callable[[Floats], Floats]], Bind]  # the samples are the last axis
    of_estimates: Callable[[Callable[[SampleEstimates], Floats]], Bind]  # with their errors
    sizes: Floats  # each sample's weight in a mean square
    cluster_freedom: float | None  # None if the samples share no clusters, and are independent
    sample_freedom: Floats | None = None  # of each sample's error, if they are independent
    is_smooth: bool = False  # whether the statistic is a smooth function of sums

    def observed(self, finish: Callable[[SampleEstimates], Floats]) -> Floats:
        return on_data(self.of_estimates(finish), self.scheme)


def compare_samples(estimator: SampleEstimator, baseline: int, studentize: bool) -> TestStatistic:
    """For two samples their difference or its t, and for more their mean square or an F."""
    if len(estimator.sizes) <= 2:
        return _difference(estimator, baseline, studentize)
    has_replicates = estimator.scheme.units.cell_sizes.max() > 1
    if not studentize and estimator.is_smooth and not has_replicates:
        return _two_way_f(estimator)  # the classical test of a block design
    if not studentize:
        bind = estimator.of_values(lambda values: mean_square(values, estimator.sizes))
        return _omnibus(estimator, bind, kind="mean square")
    if estimator.cluster_freedom is None:
        return _welch_f(estimator)
    # Single rows get the usual F of blocks. Hotelling's F spends a degree of freedom on each
    # further contrast, and is used while it keeps more than half of them. Below that it loses
    # power: for 3 samples in 4 groups, 30% against 75% at an effect of 1.2 with 4 rows a cell.
    if has_replicates and estimator.cluster_freedom > 2 * (len(estimator.sizes) - 1):
        return _hotelling_f(estimator, estimator.cluster_freedom)
    return _box_adjusted_f(estimator, max(estimator.cluster_freedom, 1))


def _two_way_f(estimator: SampleEstimator) -> TestStatistic:
    """The F of a two-way analysis of variance, of samples by clusters."""
    return _omnibus(estimator, estimator.of_estimates(lambda each: each.anova_type()[0]))


def _omnibus(estimator: SampleEstimator, bind: Bind, **fields: Any) -> TestStatistic:
    """A statistic of several samples, which is also its own estimate. By default it is an F."""
    fields = {"kind": "F"} | fields
    return TestStatistic(bind=bind, estimate=on_data(bind, estimator.scheme), **fields)


def _difference(estimator: SampleEstimator, baseline: int, studentize: bool) -> TestStatistic:
    signs = np.array([1.0, -1.0] if baseline else [-1.0, 1.0])
    if len(estimator.sizes) == 1:  # a function of a tuple has already compared the samples
        signs = np.ones(1)
    difference = estimator.of_values(lambda values: values @ signs)
    estimate = on_data(difference, estimator.scheme)
    if not studentize:
        return TestStatistic(bind=difference, kind="estimate", estimate=estimate)

    def degrees_of_freedom() -> tuple[Any, ...]:
        within = estimator.sample_freedom
        if within is None:
            return (estimator.cluster_freedom,)
        return (estimator.observed(lambda each: each.welch_freedom(within)),)

    return TestStatistic(
        bind=estimator.of_estimates(lambda each: each.t(signs)),
        kind="t",
        estimate=estimate,
        is_studentized=True,
        degrees_of_freedom=degrees_of_freedom,
    )


def _welch_f(estimator: SampleEstimator) -> TestStatistic:
    sizes = estimator.sizes

    def ratio(each: SampleEstimates) -> Floats:
        return one_way_f(each.values, np.sqrt(each.variances), sizes, welch=True)

    def degrees_of_freedom() -> tuple[Any, ...]:
        of_error = estimator.observed(lambda each: welch_f_freedom(each.variances, sizes))
        return len(sizes) - 1, of_error

    bind = estimator.of_estimates(ratio)
    return _omnibus(estimator, bind, is_studentized=True, degrees_of_freedom=degrees_of_freedom)


def _hotelling_f(estimator: SampleEstimator, freedom: float) -> TestStatistic:
    n_contrasts = len(estimator.sizes) - 1
    return _omnibus(
        estimator,
        estimator.of_estimates(lambda each: each.hotelling(freedom)),
        is_studentized=True,
        degrees_of_freedom=lambda: (n_contrasts, freedom - n_contrasts + 1),
    )


def _box_adjusted_f(estimator: SampleEstimator, freedom: float) -> TestStatistic:
    """The two-way F, with arrangements ranked by its p-value on their own degrees of freedom."""
    statistic = _two_way_f(estimator)
    observed_freedom = estimator.observed(lambda each: each.anova_type()[1])[0]
    return replace(
        statistic,
        bind=estimator.of_estimates(lambda each: f_surprise(*each.anova_type(), freedom)),
        to_reported=partial(f_of_surprise, box_freedom=observed_freedom, error_freedom=freedom),
        reported=statistic.estimate,
        is_studentized=True,
    )
