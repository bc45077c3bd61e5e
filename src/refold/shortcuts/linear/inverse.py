"""The inverse of a penalised matrix for many penalties, from one factorisation."""

from dataclasses import dataclass, replace

import numpy as np

from refold.data.types import Floats
from refold.models.least_squares import inverse_root

MOST_INFLATION = 1e8  # of rounding errors; past it a shortcut does not trust itself
DECADES = 10  # that the alphas of one factorisation may span


@dataclass(frozen=True, eq=False)
class Inverse:
    """For the a-th alpha, the inverse is `axes @ diag(gains[a]) @ axes.T`.

    `slack[a]` is the factor by which errors could still grow. Below 1, the gains are NaN.
    `traces[a]` is the fit's degrees of freedom.
    """

    axes: Floats
    gains: Floats
    slack: Floats
    traces: Floats

    def solve(self, sides: Floats) -> Floats:
        """From (size, targets) to (targets, alphas, size)."""
        along = (sides.T @ self.axes)[:, np.newaxis] * self.gains
        return (along.reshape(-1, along.shape[-1]) @ self.axes.T).reshape(*along.shape[:2], -1)

    def blocks(self, along: Floats) -> Floats:
        """Rows of sets along the axes (sets, m, axes) give the blocks (alphas, sets, m, m)."""
        if along.shape[1] == 1:
            return (self.gains @ np.square(along[:, 0]).T)[..., np.newaxis, np.newaxis]
        return np.stack([(along * gains) @ along.swapaxes(1, 2) for gains in self.gains])

    def limited(self, slack: Floats | float) -> "Inverse":
        slack = np.minimum(self.slack, slack)
        gains = np.where(slack[:, np.newaxis] >= 1, self.gains, np.nan)
        return replace(self, gains=gains, slack=slack)


def times(penalty: Floats, matrix: Floats) -> Floats:
    """A vector stands for a diagonal matrix."""
    return penalty[:, np.newaxis] * matrix if penalty.ndim == 1 else penalty @ matrix


def middle_alpha(alphas: Floats) -> float:
    return float(np.sqrt(alphas.min()) * np.sqrt(alphas.max()))


def invert(gram: Floats, penalty: Floats, alphas: Floats, magnitudes: Floats) -> Inverse:
    """Invert gram + alpha penalty'penalty. Rounding in `gram` is relative to `magnitudes`.

    Whitening at the middle alpha first makes the eigenvalues indifferent to the columns' units.
    """
    middle, matrix = middle_alpha(alphas), gram
    if middle > 0:
        added = middle * (np.diag(penalty**2) if penalty.ndim == 1 else penalty.T @ penalty)
        matrix, magnitudes = gram + added, magnitudes + added.diagonal()
    axes, gains = inverse_root(matrix), np.ones((len(alphas), len(gram)))
    whitened = times(penalty, axes)
    costs = np.einsum("ij,ij->j", whitened, whitened)
    if alphas.min() < alphas.max() and np.isfinite(costs).all():
        costs, vectors = np.linalg.eigh(whitened.T @ whitened)
        axes, gains = axes @ vectors, 1 / (1 + np.outer(alphas - middle, costs))
    inflation = np.abs(gains) @ np.einsum("i,ij,ij->j", magnitudes, axes, axes)
    traces = len(gram) - alphas * (gains @ costs)
    return Inverse(axes, gains, MOST_INFLATION / inflation, traces).limited(np.inf)
