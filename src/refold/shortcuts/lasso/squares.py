"""The paths of Lasso and ElasticNet on one split."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from refold.data.types import Floats
from refold.shortcuts.lasso.features import AskedRows
from refold.shortcuts.lasso.grid import PenaltyGrid
from refold.shortcuts.lasso.replay import Replay
from refold.shortcuts.lasso.solver import Quadratic, solve_path
from refold.shortcuts.lasso.training import FLAT, PathFits, Training

# Cross-products cost more than a few fits do, once there are this many columns.
_COLUMNS_FOR_ONE, _COLUMNS_PER_CANDIDATE, _MOST_COLUMNS = 900, 100, 2000
_RAN_OUT = (
    "Objective did not converge in {:,} iterations. Raise max_iter or alpha, or scale the features."
)


@dataclass(frozen=True, eq=False)
class SquaresProblem:
    """One target on one split. The rows' weights add up to 1, as in the model's objective."""

    training: Training
    target: Floats  # less its offset, in the form of `training`
    offset: float  # its mean, if there is an intercept
    size: float  # its root mean square about that
    # Replays that have started, by alpha and l1_ratio. Candidates differ in nothing else.
    _begun: dict[tuple[float, float], Replay] = field(default_factory=dict, init=False)

    def _quadratic(self, model: Any) -> Quadratic:
        matrix, is_gram = self.training.matrix, self.training.is_gram
        return Quadratic(matrix, self.target, is_gram, self.size, 1, bool(model.positive))

    def fit(self, grid: PenaltyGrid, asked: AskedRows | None) -> PathFits:
        if grid.is_replayed:
            return self.fits_of([self.finished(model).coefficients for model in grid.models])
        if not grid.paths:
            return PathFits(
                self.training.terms, np.arange(1), np.full((len(grid.models), 1, 1), np.nan)
            )
        quadratic = self._quadratic(grid.model)
        paths = [[solve_path(quadratic, each.l1, each.l2)] for each in grid.paths]
        fits = PathFits.of(self.training, grid, paths, asked)
        fits.coefficients[..., 0] += self.offset
        return fits

    def replay(self, model: Any) -> Replay:
        """The model's solver at its start. `finished` will go on from wherever it is left."""
        self._begun[model.alpha, model.l1_ratio] = replay = Replay(self._quadratic(model), model)
        return replay

    def fits_of(self, found: Sequence[Floats]) -> PathFits:
        """The fits that have these coefficients of all the terms, and the target's offset."""
        table = np.array(found)
        used = np.append(0, 1 + np.flatnonzero(table[:, 1:].any(axis=0)))
        table[:, 0] = self.offset
        return PathFits(self.training.terms, used, table[:, np.newaxis, used])

    def finished(self, model: Any) -> Replay:
        """The model's solver where it ends. It warns, as that does."""
        begun = self._begun.pop((model.alpha, model.l1_ratio), None)
        replay = begun or Replay(self._quadratic(model), model)
        if not replay.is_over:
            replay.advance(model.max_iter)
        if not replay.has_stopped:
            warnings.warn(_RAN_OUT.format(model.max_iter), ConvergenceWarning, stacklevel=1)
        return replay


def is_tall(n_rows: int, n_columns: int, grid: PenaltyGrid) -> bool:
    """Whether the paths are quicker on cross-products than on the rows."""
    most = _COLUMNS_FOR_ONE + _COLUMNS_PER_CANDIDATE * len(grid.models)
    return n_columns < min(n_rows, most, _MOST_COLUMNS)


def problems_of_rows(
    training: Training, targets: Floats, shares: Floats, grid: PenaltyGrid
) -> list[SquaresProblem]:
    """A problem for each of the targets, which are (targets, training rows)."""
    offsets = targets @ shares * grid.constant
    targets = np.multiply(targets - offsets[:, np.newaxis], np.sqrt(shares), order="C")
    sizes = np.linalg.norm(targets, axis=1).tolist()
    if is_tall(len(shares), len(training.matrix) - 1, grid):
        targets, training = targets @ training.matrix.T, training.as_gram()
    return [SquaresProblem(training, *each) for each in zip(targets, offsets, sizes, strict=True)]


def problems_of_sums(
    training: Training,
    sums: Floats,
    products: Floats,
    squares: Floats,
    total: Floats,
    offsets: Floats,
) -> list[SquaresProblem] | None:
    """Likewise from weighted sums, unless a target's have lost their accuracy.

    They are of 1 and the shifted columns; of their `products` with the targets less the `offsets`;
    and of those targets' `squares`, which have this `total` on all rows.
    """
    means = products[0] / sums[0]
    variances = squares / sums[0] - means**2
    if not (variances >= FLAT * total / sums[0]).all():
        return None
    sides = (products.T - np.outer(means, sums)) * (training.terms.gains / sums[0])
    each = zip(
        np.ascontiguousarray(sides), offsets + means, np.sqrt(variances).tolist(), strict=True
    )
    return [SquaresProblem(training, *fields) for fields in each]
