"""The routes to a statistic that compares samples.

From sums is the quick one, for samples that are compared as wholes. From each unit's influence is
the general one for expressions, which serves ranks, blocks and clusters.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from refold.data.types import Array, Floats, Ints
from refold.inference.studentized import mean_square, one_way_f
from refold.procedures.permutation.contract import Bind, TestStatistic, followed_by, on_data
from refold.procedures.permutation.expressions import has_total
from refold.procedures.permutation.samples.blocking import Blocking
from refold.procedures.permutation.samples.comparison import SampleEstimator, compare_samples
from refold.results.permutation import StatisticKind
from refold.schemes.permutation import Relabelling
from refold.statistics.compiled import Compiled
from refold.statistics.linearised import Cells, Influences, Linearised
from refold.statistics.many_means import sample_means, welch_t
from refold.statistics.statistic import BoundStatistic, Evaluation, Statistic

_UNEQUAL_TOTALS_NOTE = (
    "The samples differ in size, so their totals differ by chance too. The t measures how far the "
    "estimate lies from what the sizes alone would give."
)


def from_sums(statistic: Statistic, scheme: Relabelling, studentize: bool) -> TestStatistic:
    """`statistic` gives the difference of two samples, or the value of each of several."""
    sizes = scheme.units.sample_sizes
    if len(sizes) == 2:
        return TestStatistic.of_effect(statistic, scheme, studentize)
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


def from_influences(
    compiled: Compiled, blocking: Blocking, baseline: int, studentize: bool
) -> TestStatistic:
    """Compare expressions under any design, with errors from each unit's influence."""
    scheme, sizes = blocking.scheme, blocking.cells.sample_sizes
    statistic = compare_samples(_estimator(compiled, blocking), baseline, studentize)
    if not blocking.is_balanced:
        return replace(statistic, is_within_blocks=True)
    if len(sizes) > 2:
        return statistic
    # The test scales totals to samples of one size, but the estimate is of the totals as they are.
    estimate = on_data(compiled.bind, scheme)
    is_scaled = has_total(compiled.formula.trees) and sizes[0] != sizes[1]
    if studentize and is_scaled and not np.allclose(statistic.estimate, estimate, 1e-6, 0):
        statistic = replace(statistic, notes=(_UNEQUAL_TOTALS_NOTE,))
    return replace(statistic, estimate=estimate)


def _estimator(compiled: Compiled, blocking: Blocking) -> SampleEstimator:
    linearised = Linearised(compiled, blocking.cells, blocking.scheme.cluster_of_unit)
    centred = _centring(compiled, blocking)

    def of_influences(finish: Callable[[Influences], Floats]) -> Bind:
        return partial(linearised.bind, finish=lambda influences: finish(centred(influences)))

    return SampleEstimator(
        scheme=blocking.scheme,
        of_values=lambda finish: of_influences(lambda found: finish(found.values)),
        of_estimates=lambda finish: of_influences(lambda found: finish(blocking.estimates(found))),
        is_smooth=compiled.smooth,
        sizes=blocking.cells.sample_sizes,
        cluster_freedom=blocking.cluster_freedom if blocking.has_clusters else None,
        sample_freedom=None if blocking.has_clusters else blocking.sample_freedom,
    )


def _centring(compiled: Compiled, blocking: Blocking) -> Callable[[Influences], Influences]:
    """Where blocks lack some samples, each is measured from what its own blocks would give.

    That is the statistic of all the units of those blocks, each weighted by its chance of falling
    in the sample. For a mean it is exactly the mean over the arrangements. It is the same for every
    arrangement, so the test stays exact.
    """
    if blocking.is_complete:
        return lambda found: found
    scheme, cells, block = blocking.scheme, blocking.cells, blocking.scheme.block_of_cell
    picks, one_sample = scheme.observed.picks(range(1)), np.zeros(len(block), int)
    shape = len(compiled.names), 1
    values, totals = np.zeros((*shape, len(cells.sample_sizes))), np.zeros((*shape, len(block)))
    for sample, size in enumerate(cells.sample_sizes):
        is_in = cells.samples == sample
        sizes = cells.sizes * is_in
        weights = np.bincount(block, cells.weights * sizes) / np.bincount(block, cells.sizes)
        weights *= cells.sample_sizes.mean() / size  # as totals are scaled
        spread_out = Cells(cells.bounds, one_sample, weights[block])
        found = Linearised(compiled, spread_out, scheme.block_of_unit)(picks)
        values[..., sample] = np.nan_to_num(found.values[..., 0])
        of_cells = np.nan_to_num(found.totals * found.scale)
        of_blocks = np.add.reduceat(of_cells, scheme.blocks[:-1], axis=2)
        shares = sizes[is_in] / np.bincount(block, sizes)[block[is_in]]
        totals[..., is_in] = of_blocks[..., block[is_in]] * shares
    return lambda found: replace(
        found, values=found.values - values, totals=found.totals - totals / found.scale
    )
