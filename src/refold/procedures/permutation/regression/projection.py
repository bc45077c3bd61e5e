"""The algebra of testing some columns of a regression, which is the same in every arrangement."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from refold.data.labels import Labels
from refold.data.limits import INDICATORS, within_limit
from refold.data.types import Array, Floats
from refold.engine.run import map_in_parts
from refold.models.least_squares import RANK_TOLERANCE, decompose
from refold.procedures.permutation.regression.layout import RegressionLayout, Regressor
from refold.schemes.units import inverse
from refold.statistics.moments import Scale
from refold.statistics.pairing import centred_within

_FITTED_EXACTLY = 1e-8  # a leverage this near 1 is 1: the root of the machine's precision


@dataclass(frozen=True, eq=False)
class Projection:
    """An orthonormal basis of a model, less its absorbed effects, as (directions, rows).

    The first `rank` directions are what the tested columns add to the others.
    """

    layout: RegressionLayout
    basis: Floats
    rank: int
    # Multiplied by the residuals and added up over a row or cluster, these give how far the
    # coefficients of the tested directions would move without it. The sum of the squares of those
    # moves is the variance HC3 or, for clusters, CV3 (MacKinnon, Nielsen and Webb, 2023).
    leave_out: Floats
    n_unmeasured: int  # directions that one row or cluster decides, and that are not tested
    # Of a lone tested column: the length of what the others leave of it, in its own units.
    length: float

    def residuals(self, outcomes: Array) -> tuple[Floats, Floats]:
        """What the untested columns leave of each outcome, as (outcomes, rows), and its unit.

        Each has a mean square of 1, or is 0 if nothing is left but rounding.
        """
        found, n_rows = np.empty(outcomes.shape), outcomes.shape[1]

        def fill(part: slice) -> Floats:
            values, lengths, units = _centred(outcomes[part], self.layout.absorbed)
            values = _without(values, self.basis[self.rank :])
            left = np.sqrt(np.einsum("ij,ij->i", values, values))
            sizes = np.where(left > RANK_TOLERANCE * lengths, left / np.sqrt(n_rows), 0.0)
            gains = np.divide(1, sizes, out=np.zeros(len(sizes)), where=sizes > 0)
            np.multiply(values, gains[:, np.newaxis], out=found[part])
            return sizes * units

        return found, np.concatenate(map_in_parts(fill, len(found), 96 * n_rows))


def project(
    tested: Regressor, others: Sequence[Regressor], layout: RegressionLayout, studentize: bool
) -> Projection:
    """The projection that tests some columns. Its rank is 0 if they add nothing that can be."""
    absorbed, n_rows = layout.absorbed, len(tested.codes if isinstance(tested, Labels) else tested)
    columns, lengths, _ = _centred(_columns([*others, *layout.effects], n_rows), absorbed)
    rest = _span(columns, lengths)
    columns, lengths, units = _centred(_columns([tested], n_rows), absorbed)
    columns = _without(_without(columns, rest), rest)  # twice, for nearly collinear columns
    added, length = _span(columns, lengths), 0.0
    if len(columns) == len(added) == 1:
        norm = np.linalg.norm(columns)
        added, length = columns / norm, float(norm * units[0])
    if absorbed is None:
        rest = np.vstack([rest, np.full(n_rows, n_rows**-0.5)])
    basis, rank = np.vstack([added, rest]), len(added)
    if not (studentize and rank):
        return Projection(layout, basis, rank, added, 0, length)

    if layout.clusters is None:
        leave_out, unmeasured = _leave_out_rows(basis, rank, absorbed)
    else:
        leave_out, unmeasured = _leave_out_clusters(basis, rank, layout.clusters)
    sizes, directions = np.linalg.eigh(unmeasured @ unmeasured.T)  # the measured ones come first
    n_measured = int((sizes < _FITTED_EXACTLY**2 + RANK_TOLERANCE * sizes.max()).sum())
    if n_measured < rank:
        basis[:rank], leave_out = directions.T @ added, directions.T[:n_measured] @ leave_out
    return Projection(layout, basis, n_measured, leave_out, rank - n_measured, length)


def _columns(regressors: Sequence[Regressor], n_rows: int) -> Floats:
    """The regressors as (columns, rows). Categories get one for each level but the first."""
    n_levels = sum(each.n_levels for each in regressors if isinstance(each, Labels))
    remedy = "Merge rare categories, or leave some out."
    within_limit("The number of rows times categories", n_levels * n_rows, INDICATORS, remedy)
    parts = [
        np.arange(1, each.n_levels)[:, np.newaxis] == each.codes
        if isinstance(each, Labels)
        else np.atleast_2d(each.T)
        for each in regressors
    ]
    return np.concatenate([np.empty((0, n_rows)), *parts])


def _centred(columns: Array, absorbed: Labels | None) -> tuple[Floats, Floats, Floats]:
    """Each column in a unit near its range, less its mean in each absorbed level.

    Also its length before that, by which to judge what is left, and the unit.
    """
    if not len(columns):
        return columns, np.zeros(0), np.zeros(0)
    scale = Scale.of(columns, for_products=True)
    values = np.ascontiguousarray(scale.apply(columns))
    values -= values.mean(axis=1, keepdims=True)
    lengths = np.sqrt(np.einsum("ij,ij->i", values, values))
    if absorbed:
        values = centred_within(values.take(absorbed.order, axis=1), absorbed.bounds)
        values = values.take(inverse(absorbed.order), axis=1)
    return values, lengths, scale.unit.ravel()


def _span(columns: Floats, lengths: Floats) -> Floats:
    """An orthonormal basis of the columns, which had these lengths before they became residuals."""
    return decompose(columns.T, lengths).left.T if len(columns) else columns


def _without(values: Floats, basis: Floats) -> Floats:
    """The residuals of each column on an orthonormal basis, in place."""
    values -= (values @ basis.T) @ basis
    return values


def _leave_out_rows(basis: Floats, rank: int, absorbed: Labels | None) -> tuple[Floats, Floats]:
    """`Projection.leave_out`, and the tested directions' values in rows that are fitted exactly."""
    free = 1 - np.einsum("ij,ij->j", basis, basis)
    if absorbed:
        free -= 1 / absorbed.sizes[absorbed.codes]
    is_exact = free < _FITTED_EXACTLY
    return basis[:rank] / np.where(is_exact, np.inf, free), basis[:rank, is_exact]


def _leave_out_clusters(basis: Floats, rank: int, clusters: Labels) -> tuple[Floats, Floats]:
    """As `_leave_out_rows`. A cluster has a leverage along each of its singular vectors.

    The absorbed levels lie inside the clusters, and so are left out with them.
    """
    leave_out, unmeasured = np.empty((rank, basis.shape[1])), []
    for size in np.unique(clusters.sizes):
        starts = clusters.bounds[:-1][clusters.sizes == size]
        rows = clusters.order[starts[:, np.newaxis] + np.arange(size)]
        left, values, right = np.linalg.svd(basis.T[rows], full_matrices=False)
        loadings, free = values[..., np.newaxis] * right[..., :rank], 1 - values**2
        is_exact = free < _FITTED_EXACTLY
        grown = left @ (loadings / np.where(is_exact, np.inf, free)[..., np.newaxis])
        leave_out[:, rows] = grown.transpose(2, 0, 1)
        unmeasured.append(loadings[is_exact].T)
    return leave_out * np.sqrt(1 - 1 / clusters.n_levels), np.hstack(unmeasured)
