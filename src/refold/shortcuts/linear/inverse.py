"""The inverse of a penalised matrix for many penalties, from one factorisation."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from refold.data.types import Floats
from refold.models.least_squares import inverse_root

MOST_INFLATION = 1e8  # of rounding errors; past it a shortcut does not trust itself
_PLAIN_INFLATION = 1e6  # up to here, eigenvalues are accurate without whitening
DECADES = 10  # that the alphas of one factorisation may span


@dataclass(eq=False)
class Inverse:
    """A penalised matrix's inverse for each alpha: `axes @ diag(gains[a]) @ axes.T` for the a-th.

    `headroom[a]` is the factor by which rounding errors could still grow before the answer is in
    doubt. Where it is below 1, the gains are NaN.
    `traces[a]` is the fit's degrees of freedom.
    """

    axes: Floats
    gains: Floats
    headroom: Floats
    traces: Floats

    def solve(self, sides: Floats) -> Floats:
        """The solutions, as (targets, alphas, size), for right-hand sides (size, targets)."""
        along = (sides.T @ self.axes)[:, np.newaxis] * self.gains
        return (along.reshape(-1, along.shape[-1]) @ self.axes.T).reshape(*along.shape[:2], -1)

    def blocks(self, along: Floats) -> Floats:
        """X inverse X' for sets of m rows X, as (alphas, sets, m, m). `along` is X @ axes."""
        if along.shape[1] == 1:
            return (self.gains @ np.square(along[:, 0]).T)[..., np.newaxis, np.newaxis]
        return np.stack([(along * gains) @ along.swapaxes(1, 2) for gains in self.gains])

    def limit(self, headroom: Floats | float) -> "Inverse":
        """Lower the headroom to no more than this, in place."""
        self.headroom = np.minimum(self.headroom, headroom)
        self.gains[~(self.headroom >= 1)] = np.nan
        return self


def times(penalty: Floats, matrix: Floats) -> Floats:
    """The matrix product, where a `penalty` that is a vector stands for a diagonal matrix."""
    return penalty[:, np.newaxis] * matrix if penalty.ndim == 1 else penalty @ matrix


def middle_alpha(alphas: Floats) -> float:
    """The geometric mean of the least and the greatest."""
    values = alphas.tolist()
    return math.sqrt(min(values)) * math.sqrt(max(values))


def invert(gram: Floats, penalty: Floats, alphas: Floats, magnitudes: Floats) -> Inverse:
    """Invert gram + alpha penalty'penalty. Rounding in `gram` is relative to `magnitudes`.

    Whitening at the middle alpha first makes the eigenvalues indifferent to the columns' units.
    """
    middle, least, most = middle_alpha(alphas), min(alphas.tolist()), max(alphas.tolist())
    added = middle * (penalty**2 if penalty.ndim == 1 else penalty.T @ penalty) if middle else 0
    magnitudes = magnitudes + (np.diagonal(added) if np.ndim(added) == 2 else added)
    are_several = least < most
    if are_several and _needs_no_whitening(gram, penalty, least):
        values, axes = np.linalg.eigh(gram)
        gains, costs = 1 / np.add.outer(alphas, values), np.ones(len(gram))
    else:
        axes = inverse_root(_plus(gram, added) if middle else gram)
        gains = np.ones((len(alphas), len(gram)))
        if penalty.ndim == 1 and not are_several:
            costs = np.einsum("i,ij,ij->j", penalty**2, axes, axes)
        else:
            whitened = times(penalty, axes)
            costs = np.einsum("ij,ij->j", whitened, whitened)
        if are_several and np.isfinite(costs).all():
            costs, vectors = np.linalg.eigh(whitened.T @ whitened)
            axes, gains = axes @ vectors, 1 / (1 + np.multiply.outer(alphas - middle, costs))
    inflation = np.abs(gains) @ np.einsum("i,ij,ij->j", magnitudes, axes, axes)
    traces = len(gram) - alphas * (gains @ costs)
    return Inverse(axes, gains, MOST_INFLATION / inflation, traces).limit(np.inf)


def _needs_no_whitening(gram: Floats, penalty: Floats, alpha: float) -> bool:
    """Whether the penalty is the identity, and leaves no eigenvalue tiny beside their sum."""
    if penalty.ndim > 1 or (penalty != 1).any() or not 0 < (total := gram.trace()) < np.inf:
        return False
    lowered = _plus(gram, alpha - total / _PLAIN_INFLATION)
    return not lapack.dpotrf(lowered.T, overwrite_a=True, clean=False)[1]


def _plus(matrix: Floats, added: Floats | float) -> Floats:
    """The sum of two matrices, where a vector or a number stands for a diagonal one."""
    if np.ndim(added) == 2:
        return matrix + added
    total = matrix.copy()
    total.ravel()[:: len(total) + 1] += added
    return total
