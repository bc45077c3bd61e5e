"""Comparing an expression between samples, with errors from each unit's influence on it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from refold.data.types import Floats
from refold.procedures.permutation.contract import Bind, TestStatistic, on_data
from refold.procedures.permutation.expressions import has_total
from refold.procedures.permutation.samples.blocking import Blocking
from refold.procedures.permutation.samples.comparison import (
    SampleEstimator,
    compare_samples,
    two_way_f,
)
from refold.statistics.compiled import Compiled
from refold.statistics.linearised import Cells, Influences, Linearised

_UNEQUAL_TOTALS_NOTE = (
    "The samples differ in size, so their totals differ by chance too. The t measures how far the "
    "estimate lies from what the sizes alone would give."
)


def from_influences(
    compiled: Compiled, blocking: Blocking, baseline: int, studentize: bool
) -> TestStatistic:
    """The general route for expressions: it serves ranks, blocks and clusters."""
    scheme, sizes = blocking.scheme, blocking.cells.sample_sizes
    estimator = _estimator(compiled, blocking)
    if len(sizes) > 2 and not studentize and compiled.smooth and blocking.cells.sizes.max() == 1:
        statistic = two_way_f(estimator)  # the classical test of a block design
    else:
        statistic = compare_samples(estimator, baseline, studentize)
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
        of_blocks = np.add.reduceat(
            np.nan_to_num(found.totals * found.scale), scheme.blocks[:-1], 2
        )
        shares = sizes[is_in] / np.bincount(block, sizes)[block[is_in]]
        totals[..., is_in] = of_blocks[..., block[is_in]] * shares
    return lambda found: replace(
        found, values=found.values - values, totals=found.totals - totals / found.scale
    )
