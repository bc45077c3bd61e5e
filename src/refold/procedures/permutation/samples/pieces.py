"""Comparing a function between samples within blocks, by calling it on pieces of the data.

A function cannot take weights. A piece holds blocks that have the samples in the same proportions,
so that within it the blocks cannot pass for an effect. The pieces' results are averaged. For
groups, the variation between the pieces gives a standard error.
"""

import copy
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from refold.data.labels import Labels, encode
from refold.data.types import Floats, Ints
from refold.inference.studentized import SampleEstimates
from refold.procedures.permutation.contract import (
    Bind,
    TestStatistic,
    followed_by,
    on_data,
    whole_values,
)
from refold.procedures.permutation.pilots import agree
from refold.procedures.permutation.samples.blocking import Blocking
from refold.procedures.permutation.samples.comparison import SampleEstimator, compare_samples
from refold.statistics.callables import Called
from refold.statistics.statistic import Contrasts, Evaluation

# Groups are pooled into this many clusters, since each costs a call for every sample. The degrees
# of freedom allow for it, and on 19 the 5% limit of a t is only 7% above the normal one.
_MOST_CLUSTERS = 20


def from_pieces(called: Called, blocking: Blocking, studentize: bool) -> TestStatistic | None:
    """The statistic within blocks; None if the function of whole samples is as good, or must do."""
    scheme = blocking.scheme
    # Swapping single rows within groups already allows for effects that vary between them.
    has_replicates = scheme.units.cell_sizes.max() > 1
    studentize = bool(studentize and blocking.design.groups and scheme.clusters and has_replicates)
    if (blocking.is_balanced and not studentize) or not blocking.is_complete:
        return None
    estimator = _estimator(called, blocking, studentize)
    if estimator is None:
        return None
    baseline = called.contrasts.baseline
    statistic = compare_samples(estimator, baseline, studentize)
    if statistic.kind == "t" and not np.isfinite(on_data(statistic.bind, scheme)).all():
        statistic = compare_samples(estimator, baseline, studentize=False)
    is_of_all_rows = blocking.is_balanced and (
        len(called.calls) > 2 or agree(statistic.estimate, on_data(called.bind, scheme))
    )
    return replace(statistic, is_within_blocks=not is_of_all_rows)


def _estimator(called: Called, blocking: Blocking, by_group: bool) -> SampleEstimator | None:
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

    def of_estimates(finish: Callable[[SampleEstimates], Floats]) -> Bind:
        return lambda scheme: followed_by(
            on_pieces.bind(scheme), lambda raw: finish(estimates(raw))
        )

    return SampleEstimator(
        scheme=blocking.scheme,
        of_values=lambda finish: of_estimates(lambda each: finish(each.values)),
        of_estimates=of_estimates,
        sizes=np.ones(len(called.calls)),
        cluster_freedom=n_clusters - 1,
    )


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
