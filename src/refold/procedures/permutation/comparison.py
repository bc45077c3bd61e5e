"""A difference, t or F, from each sample's value and error in each arrangement.

Those come from each unit's influence for an expression, and from calls on pieces for a function.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from refold.data.labels import Labels, encode
from refold.data.types import Floats, Ints
from refold.inference.studentized import SampleEstimates, f_of_surprise, mean_square, welch_freedom
from refold.inference.variance import satterthwaite
from refold.procedures.permutation.blocking import Blocking
from refold.procedures.permutation.contract import TestStatistic, followed_by, on_data, whole_values
from refold.procedures.permutation.expressions import has_total
from refold.procedures.permutation.pilots import agree
from refold.results.permutation import StatisticKind
from refold.schemes.permutation import Relabelling
from refold.statistics.callables import Called
from refold.statistics.compiled import Compiled
from refold.statistics.contrasts import Contrasts
from refold.statistics.linearised import Cells, Influences, Linearised
from refold.statistics.statistic import BoundStatistic, Evaluation

Finish = Callable[[SampleEstimates], Floats]

# Groups are pooled into this many clusters, since each costs a call for every sample. The degrees
# of freedom allow for it, and on 19 the 5% limit of a t is only 7% above the normal one.
_MOST_CLUSTERS = 20
_UNEQUAL_TOTALS_NOTE = (
    "The samples differ in size, so their totals differ by chance too. The t measures how far the "
    "estimate lies from what the sizes alone would give."
)


@dataclass(frozen=True)
class SampleEstimator:
    """A way to estimate every sample, and the statistics that compare those estimates."""

    blocking: Blocking
    bind: Callable[[Finish, Relabelling], BoundStatistic]  # for a function of the estimates
    sizes: Floats  # each sample's weight in a mean square
    freedom: float  # about that of a comparison's error
    are_independent: bool = False  # whether the samples share no errors
    is_smooth: bool = False  # whether the statistic is a smooth function of sums

    def compare(self, baseline: int, studentize: bool) -> TestStatistic:
        """For two samples their difference or its t, and for more their mean square or an F."""
        if len(self.sizes) <= 2:
            return self._difference(baseline, studentize)
        if studentize:
            return replace(self._studentized_f(), is_studentized=True)
        if self.is_smooth and not self.blocking.has_replicates:  # the classical F of blocks
            return self._of(lambda each: each.anova_type()[0], "F")
        return self._of(lambda each: mean_square(each.values, self.sizes), "mean square")

    def _observed(self, finish: Finish) -> Floats:
        return on_data(partial(self.bind, finish), self.blocking.scheme)

    def _of(self, finish: Finish, kind: StatisticKind, freedom: Any = None) -> TestStatistic:
        """A statistic that is also its own estimate."""
        bind = partial(self.bind, finish)
        return TestStatistic(bind, kind, self._observed(finish), floor_freedom=freedom)

    def _difference(self, baseline: int, studentize: bool) -> TestStatistic:
        signs = np.array([1.0, -1.0] if baseline else [-1.0, 1.0])
        if len(self.sizes) == 1:  # a function of a tuple has already compared the samples
            signs = np.ones(1)
        plain = self._of(lambda each: each.values @ signs, "estimate")
        if not studentize:
            return plain

        def degrees() -> tuple[Any, ...]:
            if not self.are_independent:
                return (self.freedom,)
            within = self.blocking.sample_freedom
            welch = self._observed(lambda each: satterthwaite(each.variances, within))
            return (np.nan_to_num(welch, nan=within.sum()),)

        t = partial(self.bind, lambda each: each.t(signs))
        return TestStatistic(t, "t", plain.estimate, is_studentized=True, floor_freedom=degrees)

    def _studentized_f(self) -> TestStatistic:
        """Welch's F for independent samples, and otherwise Hotelling's or the two-way F."""
        sizes, n_contrasts, freedom = self.sizes, len(self.sizes) - 1, max(self.freedom, 1)
        if self.are_independent:
            of_error = self._observed(lambda each: welch_freedom(each.variances, sizes))
            return self._of(lambda each: each.welch(sizes), "F", lambda: (n_contrasts, of_error))
        # Single rows get the usual F of blocks. Hotelling's F spends a degree of freedom on each
        # further contrast, and is used while it keeps more than half of them. Below that it loses
        # power: for 3 samples in 4 groups, 30% against 75% at an effect of 1.2 with 4 rows a cell.
        # Nor is it used for errors within incomplete blocks, whose covariance can be singular.
        if (
            self.blocking.has_replicates
            and self.blocking.has_clusters
            and freedom > 2 * n_contrasts
        ):
            both = n_contrasts, freedom - n_contrasts + 1
            return self._of(lambda each: each.hotelling(freedom), "F", lambda: both)
        # Arrangements are ranked by the two-way F's p-value, on their own degrees of freedom.
        ratio = self._observed(lambda each: each.anova_type()[0])
        box = self._observed(lambda each: each.anova_type()[1])[0]
        bind = partial(self.bind, lambda each: each.surprise(freedom))
        to_f = partial(f_of_surprise, box_freedom=box, error_freedom=freedom)
        return TestStatistic(bind, "F", ratio, to_reported=to_f, reported=ratio)


def from_influences(
    compiled: Compiled, blocking: Blocking, baseline: int, studentize: bool
) -> TestStatistic:
    """Compare expressions under any design, with errors from each unit's influence."""
    linearised = Linearised(compiled, blocking.cells, blocking.scheme.cluster_of_unit)
    centred, sizes = _centring(compiled, blocking), blocking.cells.sample_sizes

    def bind(finish: Finish, scheme: Relabelling) -> BoundStatistic:
        return linearised.bind(scheme, lambda found: finish(blocking.estimates(centred(found))))

    freedom = blocking.comparison_freedom
    are_independent = blocking.is_complete and not blocking.has_clusters
    estimator = SampleEstimator(blocking, bind, sizes, freedom, are_independent, compiled.smooth)
    statistic = estimator.compare(baseline, studentize)
    if not blocking.is_balanced or len(sizes) > 2:
        return replace(statistic, is_within_blocks=not blocking.is_balanced)
    # The test scales totals to samples of one size, but the estimate is of the totals as they are.
    estimate = on_data(compiled.bind, blocking.scheme)
    is_scaled = has_total(compiled.formula.trees) and sizes[0] != sizes[1]
    if studentize and is_scaled and not np.allclose(statistic.estimate, estimate, 1e-6, 0):
        statistic = replace(statistic, notes=(_UNEQUAL_TOTALS_NOTE,))
    return replace(statistic, estimate=estimate)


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
    # A sample's weights add up to the mean size of the samples, as totals are scaled to that.
    for sample, weights in enumerate(blocking.centre_weights.T * cells.sample_sizes.mean()):
        is_in, spread_out = cells.samples == sample, Cells(cells.bounds, one_sample, weights)
        found = Linearised(compiled, spread_out, scheme.block_of_unit)(picks)
        values[..., sample] = np.nan_to_num(found.values[..., 0])
        of_cells = np.nan_to_num(found.totals * found.scale)
        of_blocks = np.add.reduceat(of_cells, scheme.blocks[:-1], axis=2)
        shares = cells.sizes[is_in] / np.bincount(block, cells.sizes * is_in)[block[is_in]]
        totals[..., is_in] = of_blocks[..., block[is_in]] * shares
    return lambda found: replace(
        found, values=found.values - values, totals=found.totals - totals / found.scale
    )


def from_pieces(called: Called, blocking: Blocking, studentize: bool) -> TestStatistic | None:
    """Compare a function within blocks; None if that of whole samples is as good, or must do.

    A function cannot take weights, so it is called on pieces, and the results are averaged. A piece
    holds blocks that have the samples in the same proportions, so that within it the blocks cannot
    pass for an effect. For groups, the variation between the pieces gives a standard error.
    """
    scheme = blocking.scheme
    # Swapping single rows within groups already allows for effects that vary between them.
    studentize &= bool(blocking.design.groups and scheme.clusters and blocking.has_replicates)
    if (blocking.is_balanced and not studentize) or not blocking.is_complete:
        return None
    estimator = _by_pieces(called, blocking, studentize)
    if estimator is None:
        return None
    statistic = estimator.compare(called.contrasts.baseline, studentize)
    if statistic.kind == "t" and not np.isfinite(on_data(statistic.bind, scheme)).all():
        statistic = estimator.compare(called.contrasts.baseline, studentize=False)
    is_of_all_rows = blocking.is_balanced and (
        len(called.calls) > 2 or agree(statistic.estimate, on_data(called.bind, scheme))
    )
    return replace(statistic, is_within_blocks=not is_of_all_rows)


def _by_pieces(called: Called, blocking: Blocking, by_group: bool) -> SampleEstimator | None:
    """The weighted mean over the pieces on which the function is defined; None if too few are."""
    pieces, cluster_of_piece = _pieces(blocking, by_group)
    on_pieces = _called_on_pieces(called, blocking, pieces)
    shape = len(called.names), pieces.n_levels, len(called.calls), -1

    def by_piece(evaluation: Evaluation) -> Floats:
        """As (outputs, replicates, pieces, samples)."""
        return whole_values(evaluation).reshape(shape).transpose(0, 3, 1, 2)

    observed = by_piece(on_pieces.bind(blocking.scheme.observed).evaluate_first())
    is_defined = np.isfinite(observed).all(axis=(0, 1, 3))
    weights = np.bincount(pieces.codes, blocking.block_weights) * is_defined
    is_used = weights > 0
    if is_used.sum() < (2 if by_group else 1):
        return None
    shares, clusters = weights[is_used] / weights.sum(), cluster_of_piece[is_used]
    membership = np.unique(clusters)[:, np.newaxis] == clusters
    n_clusters = len(membership)

    def estimates(evaluation: Evaluation) -> SampleEstimates:
        values = by_piece(evaluation)[:, :, is_used]
        means = shares @ values
        errors = (membership * shares) @ (values - means[:, :, np.newaxis])
        errors *= np.sqrt(n_clusters / max(n_clusters - 1, 1))
        return SampleEstimates(means, np.zeros(means.shape), errors)

    def bind(finish: Finish, scheme: Relabelling) -> BoundStatistic:
        return followed_by(on_pieces.bind(scheme), lambda raw: finish(estimates(raw)))

    return SampleEstimator(blocking, bind, np.ones(len(called.calls)), n_clusters - 1)


def _pieces(blocking: Blocking, by_group: bool) -> tuple[Labels, Ints]:
    """Each block's piece, and each piece's cluster."""
    scheme, parts = blocking.scheme, blocking.parts
    table = np.zeros((scheme.n_blocks, len(scheme.units.sample_sizes)))
    block_sizes = np.bincount(parts.blocks, parts.sizes)
    table[parts.blocks, parts.samples] = parts.sizes / block_sizes[parts.blocks]
    proportions = encode("shares", np.unique(table, axis=0, return_inverse=True)[1].ravel())
    if not by_group:
        return proportions, np.arange(proportions.n_levels)
    assert scheme.clusters is not None
    n_groups = scheme.clusters.n_levels
    group_of_block = scheme.of_cells(scheme.clusters)[scheme.blocks[:-1]]
    # Groups with the same proportions are pooled together, which keeps the pieces few.
    group_proportions = np.zeros(n_groups, int)
    group_proportions[group_of_block] = proportions.codes
    rank = np.argsort(np.argsort(group_proportions, kind="stable"))
    cluster_of_group = rank * min(_MOST_CLUSTERS, n_groups) // n_groups
    pieces = encode("clusters", cluster_of_group[group_of_block]).crossed(proportions)
    return pieces, pieces.levels // proportions.n_levels


def _called_on_pieces(called: Called, blocking: Blocking, pieces: Labels) -> Called:
    """The function with its calls repeated for each piece.

    A piece that lacks a sample borrows all of that sample's rows, and has no weight.
    """
    units, piece_of_place = blocking.scheme.units, pieces.codes[blocking.scheme.block_of_unit]

    def places(piece: int, sample: int | None) -> Ints | None:
        assert sample is not None
        of_sample = units.sample_places[sample]
        in_piece = of_sample[piece_of_place[of_sample] == piece]
        return in_piece if len(in_piece) else None

    repeated = copy.copy(called)
    repeated.calls = [
        [replace(argument, places=places(piece, argument.sample)) for argument in call]
        for piece in range(pieces.n_levels)
        for call in called.calls
    ]
    repeated.contrasts = Contrasts(("",) * len(repeated.calls))
    return repeated
