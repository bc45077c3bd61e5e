"""Least squares and ridge, and the one test of rank that the whole package uses."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack, lstsq, qr, solve_triangular

from refold.data.types import Floats
from refold.engine.run import map_in_parts
from refold.models.products import summed_products

RANK_TOLERANCE = 1e-11  # of singular values beside the largest, once columns have equal lengths
_CENTRED = 1e-14  # a mean that is a smaller share of its term's size is rounding
_INFLATION = 1e6  # cross-products are used if they lose no more than this factor of accuracy
_PENALTY_RANGE = 1e10  # past it, rounding in a lightly penalised column would replace another
_LONG_FACTORING = 200  # columns; from about here it takes long enough for threads to queue


@dataclass(frozen=True, eq=False)
class Decomposition:
    """The singular value decomposition of a matrix, cut at its numerical rank.

    The matrix is `left * values @ right * lengths`.
    """

    left: Floats  # (rows, rank)
    values: Floats
    right: Floats  # (rank, columns)
    lengths: Floats
    is_borderline: bool  # a singular value is so near the tolerance that rounding sets the rank

    @property
    def rank(self) -> int:
        return len(self.values)

    @property
    def is_collinear(self) -> bool:
        return self.rank < len(self.lengths)

    @property
    def reduced(self) -> Floats:
        """`rank` rows that have the cross-products of the matrix divided by `lengths`."""
        return self.values[:, np.newaxis] * self.right

    @property
    def whitening(self) -> Floats:
        """What the matrix is multiplied by to give `left`, whose columns are orthonormal."""
        return (self.right / self.lengths).T / self.values

    @cached_property
    def null(self) -> Floats:
        """Orthonormal rows that span the null space of the matrix divided by `lengths`."""
        if not self.is_collinear:
            return self.right[:0]
        return np.linalg.qr(self.right.T, mode="complete")[0].T[self.rank :]


def decompose(
    matrix: Floats, lengths: Floats | None = None, tolerance: float = RANK_TOLERANCE
) -> Decomposition:
    """Find the rank of a matrix, whatever the units of its columns.

    Each column is first divided by its length. If the columns are residuals, give the `lengths`
    that they had before, so that what is left of an explained column counts as rounding.
    """
    if lengths is None:
        lengths = np.linalg.norm(matrix, axis=0)
    is_zero = lengths == 0
    lengths = np.where(is_zero, 1.0, lengths)
    left, values, right = np.linalg.svd(matrix / lengths, full_matrices=False)
    relative = values / values.max(initial=1.0) / tolerance
    rank = np.count_nonzero(relative > 1)
    right[:, is_zero] = 0
    is_borderline = bool(((relative > 0.1) & (relative < 100)).any())
    return Decomposition(left[:, :rank], values[:rank], right[:rank], lengths, is_borderline)


def solve(
    terms: Floats,
    targets: Floats,
    weights: Floats,
    alpha: float,
    units: Floats | None,
    sizes: Floats | float = 1.0,
) -> tuple[Floats, bool]:
    """Fit weighted ridge regression with an intercept, overwriting `terms`.

    The penalty is alpha × the sum of (coefficient / unit)²; without `units`, a term's unit is one
    over its standard deviation. At alpha = 0 the answer is the limit of ridge. `sizes` says
    roughly how far each term varies.

    Returns the coefficients (intercept first; a column for each target), and whether the terms
    are collinear.
    """
    total = weights.sum()
    shares = weights / total
    means, offsets = summed_products(terms, shares), shares @ targets
    if not (np.abs(means) < _CENTRED * sizes).all():
        means = centre(terms, shares)
    targets = targets - offsets
    if (weights != 1).any():
        roots = np.sqrt(weights)[:, np.newaxis]
        terms *= roots
        targets *= roots
    varies = terms[shares.argmax()] != 0  # one row settles most columns, which saves a pass
    varies[~varies] = terms[:, ~varies].any(axis=0)
    slopes, is_collinear = np.zeros((len(varies), targets.shape[1])), False
    if varies.any():
        terms = terms if varies.all() else terms[:, varies]
        # The penalty is on each coefficient times its term's cost.
        if units is None:
            costs = np.sqrt(np.einsum("ij,ij->j", terms, terms) / total)
        else:
            costs = 1 / units[varies]
        if terms.shape[1] >= len(terms):
            found = _by_rows(terms, targets, alpha, costs, np.sqrt(shares))
        else:
            gram, sides = summed_products(terms, terms), summed_products(terms, targets)
            found = _by_normal_equations(gram, alpha * costs * costs, sides)
        if found is None:
            found, is_collinear = _by_decomposition(terms, targets, alpha, costs)
        slopes[varies] = found
    return np.vstack([offsets - means @ slopes, slopes]), is_collinear


def solve_full_rank(matrix: Floats, targets: Floats) -> Floats:
    """Least squares, with no intercept, on columns that are known to be independent."""
    q, r = np.linalg.qr(matrix)
    return solve_triangular(r, q.T @ targets)


def solve_minimum_norm(matrix: Floats, targets: Floats) -> Floats:
    """The shortest least-squares solution, with no intercept, on columns of similar lengths."""
    return lstsq(matrix, targets, RANK_TOLERANCE, lapack_driver="gelsy")[0]


def centre(terms: Floats, shares: Floats) -> Floats:
    """Subtract the column means in place, and return them. Constants become exactly 0."""
    origin = terms[shares.argmax()].copy()
    terms -= origin
    means = shares @ terms
    terms -= means
    return origin + means


def triangle(rows: Floats) -> Floats:
    """The R of QR, which has the cross-products of `rows`. Blocks keep the work in the cache."""
    width = rows.shape[1]
    size = max(512, 8 * width)
    if len(rows) <= 4 * size or not width:
        return np.asarray(np.linalg.qr(rows, mode="r"))
    # NumPy frees the GIL only if a call's blocks have over 500 columns in all.
    length, n_whole = size * (1 + 500 // width), len(rows) - len(rows) % size
    starts = range(0, n_whole, length)

    def of_part(part: slice) -> Floats:
        stacks = (rows[:n_whole][at : at + length].reshape(-1, size, width) for at in starts[part])
        return np.concatenate([np.linalg.qr(each, mode="r") for each in stacks]).reshape(-1, width)

    parts = map_in_parts(of_part, len(starts), 2 * rows[:length].nbytes)
    return triangle(np.vstack([*parts, rows[n_whole:]]))


def inverse_root(matrix: Floats) -> Floats:
    """The triangular V with V' matrix V = I, or NaNs if the matrix is not positive definite."""
    if len(matrix) > _LONG_FACTORING:
        from refold.models.lapack import succeeds

        root = np.tril(matrix).astype(np.float64, order="C", copy=False).T
        is_found = succeeds("dpotrf", [b"U"], root) and succeeds("dtrtri", [b"U", b"N"], root)
        return root if is_found else np.full_like(matrix, np.nan)
    factor, failed = lapack.dpotrf(matrix.T, lower=False)
    return np.full_like(matrix, np.nan) if failed else lapack.dtrtri(factor, overwrite_c=True)[0]


def _by_normal_equations(gram: Floats, ridge: Floats | float, sides: Floats) -> Floats | None:
    """Their solution, or None if it would lose too many digits. `gram` is overwritten."""
    gram[np.diag_indices_from(gram)] += ridge
    root = inverse_root(gram)
    return root @ (root.T @ sides) if (gram.diagonal() @ root**2).sum() < _INFLATION else None


def _by_rows(
    terms: Floats, targets: Floats, alpha: float, costs: Floats, constant: Floats
) -> Floats | None:
    """The slopes of more terms than rows, from the rows' inner products if those are accurate.

    `constant` is the intercept's weighted column, of length 1.
    """
    terms = terms if (costs == 1).all() else terms / costs
    gram = terms @ terms.T
    gram += np.outer(constant, constant * gram.diagonal().mean())  # centring emptied this axis
    duals = _by_normal_equations(gram, alpha, targets)
    return None if duals is None else terms.T @ duals / costs[:, np.newaxis]


def _by_decomposition(
    terms: Floats, targets: Floats, alpha: float, costs: Floats
) -> tuple[Floats, bool]:
    """The slopes for terms of any rank and condition, and whether they are collinear."""
    width = terms.shape[1]
    if len(terms) > width:
        factor = triangle(np.hstack([terms, targets]))[:width]
        terms, targets = factor[:, :width], factor[:, width:]
    svd = decompose(terms)
    costs = costs / svd.lengths
    if svd.is_collinear:
        space = _least_penalised_space(svd.right, costs)
        penalty = triangle(costs[:, np.newaxis] * space)
    else:
        space, penalty = np.eye(width), np.diag(costs)
    stacked = np.vstack([svd.reduced @ space, np.sqrt(alpha) * penalty])
    reached = svd.left.T @ targets
    solution = solve_full_rank(stacked, np.vstack([reached, np.zeros_like(reached)]))
    return space @ solution / svd.lengths[:, np.newaxis], svd.is_collinear


def _least_penalised_space(row_space: Floats, costs: Floats) -> Floats:
    """A basis of the coefficients that reach each possible fit at the least penalty."""
    costs = np.maximum(costs, costs.max() / _PENALTY_RANGE)[:, np.newaxis]
    order = np.argsort(costs[:, 0])  # QR is accurate in every row if the large rows come first
    q = qr((row_space.T / costs)[order], mode="economic", pivoting=True)[0]
    return q[np.argsort(order)] / costs
