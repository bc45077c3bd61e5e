"""Solving the normal equations of indicators, some of which may depend on the others."""

import numpy as np
from scipy.linalg import cho_solve, lapack, solve_triangular

from refold.data.types import Floats

# A column depends on the others if they explain all but this share of its sum of squares.
_DEPENDENT = 1e-10


class PivotedCholesky:
    """The factor of a matrix of cross-products, which it overwrites.

    Multiplying each column by its one of the `scales` gives it the length 1, so that one tolerance
    suits them all.
    """

    def __init__(self, gram: Floats, scales: Floats) -> None:
        gram *= scales
        gram *= scales[:, np.newaxis]
        factor, order, rank, _ = lapack.dpstrf(gram, _DEPENDENT, overwrite_a=True)
        # LAPACK takes the first pivot however small it is.
        self.rank = rank = int(np.count_nonzero(factor.diagonal()[:rank] ** 2 > _DEPENDENT))
        self._solved, self._dependent, self._scales = order[:rank] - 1, order[rank:] - 1, scales
        self._root = np.asfortranarray(factor[:rank, :rank])
        self._coupling = factor[:rank, rank:].copy()

    def solve(self, sides: Floats) -> Floats:
        """The solution for one right side or a column of each, with 0 for dependent columns."""
        found, solved, scales = np.zeros(sides.shape), self._solved, self._scales[self._solved]
        if self.rank:
            scaled = (sides[solved].T * scales).T
            scaled = cho_solve((self._root, False), scaled, check_finite=False)
            found[solved] = (scaled.T * scales).T
        return found

    def null_space(self) -> Floats:
        """The directions that change no fitted value, with a column for each."""
        free = np.zeros((len(self._scales), len(self._dependent)))
        free[self._dependent, range(len(self._dependent))] = 1
        free[self._solved] = -solve_triangular(self._root, self._coupling, check_finite=False)
        return free * self._scales[:, np.newaxis]
