"""Ridge and least squares: by cross-products where they are accurate, and by QR where not."""

import numpy as np
from scipy.linalg import lapack, qr, solve_triangular

from refold.data.types import Floats

RANK_TOLERANCE = 1e-11  # of singular values, once columns are centred and of equal length
_CENTRED = 1e-14  # a mean of working terms, whose size is near 1
_INFLATION = 1e6  # cross-products lose this factor of accuracy at most
_PENALTY_RANGE = 1e10  # past it, rounding in a cheap column would stand in for a costly one


def solve(
    terms: Floats, targets: Floats, weights: Floats, alpha: float, units: Floats | None
) -> tuple[Floats, bool]:
    """Coefficients (intercept first; a column for each target), and whether terms are collinear.

    The penalty is alpha × the sum of (coefficient / unit)²; without `units`, a term's unit is one
    over its standard deviation. At alpha = 0 the answer is the limit of ridge. `terms` is spoilt.
    """
    shares, roots = weights / weights.sum(), np.sqrt(weights)[:, np.newaxis]
    means, offsets = shares @ terms, shares @ targets
    if not (np.abs(means) < _CENTRED).all():
        means = centre(terms, shares)
    if (weights != 1).any():
        terms *= roots
    targets = (targets - offsets) * roots
    lengths = np.sqrt(np.einsum("ij,ij->j", terms, terms))
    live = lengths > 0
    slopes, is_collinear = np.zeros((len(live), targets.shape[1])), False
    if live.any():
        terms = terms if live.all() else terms[:, live]
        costs = lengths[live] / np.sqrt(weights.sum()) if units is None else 1 / units[live]
        found = _by_cross_products(terms, targets, alpha, costs, np.sqrt(shares))
        if found is None:
            found, is_collinear = _by_qr(terms, targets, alpha, costs)
        slopes[live] = found
    return np.vstack([offsets - means @ slopes, slopes]), is_collinear


def centre(terms: Floats, shares: Floats) -> Floats:
    """Subtract the column means in place, and return them. Constants become exactly 0."""
    origin = terms[shares.argmax()].copy()
    terms -= origin
    means = shares @ terms
    terms -= means
    return origin + means


def triangle(rows: Floats) -> Floats:
    """The R of QR, which has the cross-products of `rows`. Blocks keep the work in the cache."""
    size = max(2048, 8 * rows.shape[1])
    if len(rows) > size:
        blocks = [triangle(rows[start : start + size]) for start in range(0, len(rows), size)]
        return triangle(np.vstack(blocks))
    return np.asarray(np.linalg.qr(rows, mode="r"))


def inverse_root(matrix: Floats) -> Floats:
    """The triangular V with V' matrix V = I, or NaNs if the matrix is not positive definite."""
    factor, failed = lapack.dpotrf(matrix.T, lower=False)
    return np.full_like(matrix, np.nan) if failed else lapack.dtrtri(factor, overwrite_c=True)[0]


def _by_cross_products(
    terms: Floats, targets: Floats, alpha: float, costs: Floats, constant: Floats
) -> Floats | None:
    wide = terms.shape[1] >= len(terms)
    if wide:
        terms = terms / costs
        gram = terms @ terms.T
        gram += np.outer(constant, constant * gram.diagonal().mean())  # centring emptied this axis
    else:
        gram = terms.T @ terms
    gram[np.diag_indices_from(gram)] += alpha if wide else alpha * costs * costs
    root = inverse_root(gram)
    if not (gram.diagonal() @ root**2).sum() < _INFLATION:
        return None
    if wide:
        return terms.T @ (root @ (root.T @ targets)) / costs[:, np.newaxis]
    return root @ (root.T @ (terms.T @ targets))


def _by_qr(terms: Floats, targets: Floats, alpha: float, costs: Floats) -> tuple[Floats, bool]:
    width = terms.shape[1]
    if len(terms) > width:
        reduced = triangle(np.hstack([terms, targets]))[:width]
        terms, targets = reduced[:, :width], reduced[:, width:]
    lengths = np.linalg.norm(terms, axis=0)
    left, values, right = np.linalg.svd(terms / lengths, full_matrices=False)
    rank = np.count_nonzero(values > RANK_TOLERANCE * values[0])
    design, costs = values[:rank, np.newaxis] * right[:rank], costs / lengths
    if rank == width:
        space, penalty = np.eye(width), np.diag(costs)
    else:
        space = _cheapest_space(right[:rank], costs)
        penalty = triangle(costs[:, np.newaxis] * space)
    q, r = np.linalg.qr(np.vstack([design @ space, np.sqrt(alpha) * penalty]))
    solution = solve_triangular(r, q[:rank].T @ (left[:, :rank].T @ targets))
    return space @ solution / lengths[:, np.newaxis], bool(rank < width)


def _cheapest_space(row_space: Floats, costs: Floats) -> Floats:
    """A basis of the coefficients that reach each possible fit at the least penalty."""
    costs = np.maximum(costs, costs.max() / _PENALTY_RANGE)[:, np.newaxis]
    order = np.argsort(costs[:, 0])  # QR is accurate in every row if the large rows come first
    q = qr((row_space.T / costs)[order], mode="economic", pivoting=True)[0]
    return q[np.argsort(order)] / costs
