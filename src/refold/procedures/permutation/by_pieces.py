"""Tests of a function within blocks. It cannot take weights, so it is called on pieces of the data.

A piece holds blocks that have the samples in the same proportions, so that within it the blocks
cannot pass for an effect. The pieces' results are averaged. For groups, the variation between
the pieces gives a standard error.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from refold.data.labels import Labels, encode
from refold.data.types import Floats, Ints
from refold.inference.studentized import Estimated, mean_square
from refold.procedures.permutation.blocking import Blocking
from refold.procedures.permutation.by_influence import between_clusters
from refold.procedures.permutation.pilots import agree
from refold.procedures.permutation.test import Test, finished, observed, plain
from refold.schemes.permutation import Arrangements
from refold.statistics.callables import Called
from refold.statistics.statistic import BoundStatistic, Contrasts, Evaluation

_MOST_CLUSTERS = 20  # groups are pooled into this many, since each costs a call for every sample


def by_pieces(pooled: Test, called: Called, blocking: Blocking, studentize: bool) -> Test:
    """The test within blocks, or `pooled` where that already is one."""
    scheme, n_samples = blocking.scheme, len(blocking.scheme.units.sample_sizes)
    # Swapping single rows within groups already allows for effects that vary between them.
    studentize = studentize and bool(blocking.design.groups and scheme.clusters)
    studentize = studentize and bool(scheme.units.cell_sizes.max() > 1)
    if blocking.is_balanced and not studentize:
        return pooled
    if not blocking.is_complete:
        return replace(pooled, is_confounded=True)
    pieces, clusters = _pieces(blocking, studentize)
    in_pieces = _on_pieces(called, blocking, pieces)
    shape = len(called.names), pieces.n_levels, len(called.calls), -1

    def by_piece(found: Evaluation) -> Floats:
        return plain(found).reshape(shape).transpose(0, 3, 1, 2)

    first = by_piece(in_pieces.bind(scheme.observed).evaluate_first())
    weights = np.bincount(pieces.codes, blocking.block_weights) * np.isfinite(first).all(
        axis=(0, 1, 3)
    )
    if np.count_nonzero(weights) < 1 + studentize:
        return replace(pooled, is_confounded=not blocking.is_balanced)
    used, shares = weights > 0, weights[weights > 0] / weights.sum()
    members = np.unique(clusters[used])[:, np.newaxis] == clusters[used]

    def estimated(found: Evaluation) -> Estimated:
        values = by_piece(found)[:, :, used]
        means = shares @ values
        errors = (members * shares) @ (values - means[:, :, np.newaxis])
        errors *= np.sqrt(len(members) / max(len(members) - 1, 1))
        return Estimated(means, np.zeros(means.shape), errors)

    def bind(finish: Callable[[Estimated], Floats], own: Arrangements) -> BoundStatistic:
        return finished(in_pieces.bind(own), lambda found: finish(estimated(found)))

    test = partial(replace, pooled, studentized=studentize)
    if len(called.calls) > 2:
        if studentize:
            return between_clusters(test, bind, blocking, len(members) - 1, True)
        spread = partial(bind, lambda own: mean_square(own.values, np.ones(n_samples)))
        return test(bind=spread, estimate=observed(spread(scheme.observed)))
    signs = np.array([1.0, -1.0] if called.comparison.baseline else [-1.0, 1.0])
    signs = signs if len(called.calls) == 2 else np.ones(1)  # a function of a tuple compares them
    effect = partial(bind, lambda own: own.values @ signs)
    estimate = observed(effect(scheme.observed))
    test = partial(test, is_averaged=not agree(estimate, pooled.estimate))
    t = partial(bind, lambda own: own.t(signs))
    if studentize and np.isfinite(observed(t(scheme.observed))).all():
        return test(bind=t, estimate=estimate, form="t", freedom=(len(members) - 1,))
    return test(bind=effect, estimate=estimate, studentized=False)


def _pieces(blocking: Blocking, by_group: bool) -> tuple[Labels, Ints]:
    """Each block's piece, and each piece's cluster."""
    scheme, (blocks, samples, sizes) = blocking.scheme, blocking.part_sizes
    table = np.zeros((scheme.n_blocks, len(scheme.units.sample_sizes)))
    table[blocks, samples] = sizes / np.bincount(blocks, sizes)[blocks]
    alike = encode("shares", np.unique(table, axis=0, return_inverse=True)[1].ravel())
    if not by_group:
        return alike, np.arange(alike.n_levels)
    assert scheme.clusters is not None
    group = scheme.of_cells(scheme.clusters)[scheme.blocks[:-1]]
    # Groups with the same proportions are pooled together, which keeps the pieces few.
    kind = np.zeros(scheme.clusters.n_levels, int)
    kind[group] = alike.codes
    rank = np.argsort(np.argsort(kind, kind="stable"))
    cluster = encode("clusters", (rank * min(_MOST_CLUSTERS, len(rank)) // len(rank))[group])
    pieces = cluster.crossed(alike)
    return pieces, pieces.levels // alike.n_levels


def _on_pieces(called: Called, blocking: Blocking, pieces: Labels) -> Called:
    """The function with its calls repeated for each piece. A piece that lacks a sample borrows
    all of that sample's rows, and has no weight."""
    units, piece_of_place = blocking.scheme.units, pieces.codes[blocking.scheme.block_of_unit]

    def places(piece: int, sample: int | None) -> Ints | None:
        assert sample is not None
        own = units.sample_places[sample]
        own = own[piece_of_place[own] == piece]
        return own if len(own) else None

    repeated = copy.copy(called)
    repeated.calls = [
        [replace(argument, places=places(piece, argument.sample)) for argument in call]
        for piece in range(pieces.n_levels)
        for call in called.calls
    ]
    repeated.comparison = Contrasts(("",) * len(repeated.calls))
    return repeated
