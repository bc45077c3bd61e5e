"""Wald's F of many directions, such as a factor's levels, from their covariances.

With single rows, one matrix product gives the covariances in a whole batch of arrangements. That is
several times faster than orthogonalising the directions' errors, though it can lose more digits.
"""

import numpy as np

from refold.data.types import Floats
from refold.engine.compile import kernel
from refold.procedures.permutation.regression.projection import Projection

_FEWEST_DIRECTIONS, _FEWEST_ROWS = 8, 500  # with fewer, little is saved
_BLOCK_ROWS = 256  # whose products then stay in the cache
# If the earlier directions leave this share of one's variance, two digits are lost.
_LEAST_UNSHARED = 0.01


def has_many_directions(projection: Projection) -> bool:
    rank, n_rows = projection.leave_out.shape
    is_large = rank >= _FEWEST_DIRECTIONS and n_rows >= _FEWEST_ROWS
    return is_large and projection.layout.clusters is None


def f_of_covariances(moved: Floats, projection: Projection, nothing: float) -> Floats:
    """The F of each row of `moved`, or NaN where a variance is too near `nothing` to tell."""
    basis, leave_out = map(np.ascontiguousarray, (projection.basis, projection.leave_out))
    coefficients = np.dot(moved, basis.T)
    covariances = _covariances(moved, coefficients, basis, leave_out)
    return _by_cholesky(covariances, coefficients, projection.rank, nothing)


@kernel
def _covariances(moved: Floats, coefficients: Floats, basis: Floats, directions: Floats) -> Floats:
    """Each fit's squared residuals, times each direction and itself or an earlier one."""
    n_pairs = len(directions) * (len(directions) + 1) // 2
    found = np.zeros((len(moved), n_pairs))
    for start in range(0, moved.shape[1], _BLOCK_ROWS):
        size = min(_BLOCK_ROWS, moved.shape[1] - start)
        block, products, pair = np.empty((len(basis), size)), np.empty((n_pairs, size)), 0
        for column in range(len(basis)):
            for row in range(size):
                block[column, row] = basis[column, start + row]
        for one in range(len(directions)):
            for other in range(one + 1):
                left, right = directions[one, start:], directions[other, start:]
                for row in range(size):
                    products[pair, row] = left[row] * right[row]
                pair += 1
        squares = np.dot(coefficients, block)
        for fit in range(len(moved)):
            values = moved[fit, start:]
            for row in range(size):
                squares[fit, row] = (squares[fit, row] - values[row]) ** 2
        sums = np.dot(squares, products.T)
        for fit in range(len(moved)):
            for pair in range(n_pairs):
                found[fit, pair] += sums[fit, pair]
    return found


@kernel
def _by_cholesky(covariances: Floats, coefficients: Floats, rank: int, nothing: float) -> Floats:
    """Each fit's covariances are a lower triangle, row after row, which its factor replaces."""
    values, effects, roots = np.zeros(len(covariances)), np.empty(rank), np.empty(rank)
    for fit in range(len(values)):
        for one in range(rank):
            row, effect = covariances[fit, one * (one + 1) // 2 :], coefficients[fit, one]
            variance = row[one]
            for other in range(one):
                earlier, left = covariances[fit, other * (other + 1) // 2 :], row[other]
                for column in range(other):
                    left -= row[column] * earlier[column]
                row[other] = left / roots[other]
                variance -= row[other] * row[other]
                effect -= row[other] * effects[other]
            if not variance > _LEAST_UNSHARED * row[one] + nothing:
                values[fit] = np.nan
                break
            roots[one] = np.sqrt(variance)
            effects[one] = effect / roots[one]
            if effect * effect > nothing:
                values[fit] += effects[one] * effects[one] / rank
    return values
