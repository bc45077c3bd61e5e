"""The paths of LogisticRegression on one split, by proximal Newton steps.

Each step minimises the loss's quadratic approximation plus the penalty, over a working set of
coefficients (Lee, Sun and Saunders, 2014). Each penalty starts from the last one's minimum, and a
Hessian is kept for as long as the linear predictor stays near where it was made.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from refold.data.types import Floats, Ints
from refold.shortcuts.lasso.features import AskedRows
from refold.shortcuts.lasso.grid import Penalties, PenaltyGrid
from refold.shortcuts.lasso.newton import (
    INFORMATION,
    MOST_STEPS,
    MOVED,
    N_STEPS,
    SOLVED,
    STALE_MOVE,
    Fit,
    Minima,
    take_steps,
    try_step,
)
from refold.shortcuts.lasso.products import weighted_products
from refold.shortcuts.lasso.solver import Path, Quadratic, State
from refold.shortcuts.lasso.training import PathFits, Training

_FEW = 64  # coefficients, which are all worked on at once
_NEARLY = 0.8  # of the penalty; a coefficient that is pulled so hard is worth working on
# A fit takes a few Hessians of rows × k² each, and a refit about 2,000 × rows × columns.
_SQUARED_SET_PER_COLUMN, _LARGEST_SET = 1000, 2000


def fit_logistic(
    training: Training,
    codes: Ints,
    weights: Floats,
    grid: PenaltyGrid,
    asked: AskedRows | None,
    near: PathFits | None = None,
) -> PathFits:
    """Every candidate's fit. Two classes have one output, and more have one each.

    The paths start from the `near` fits, such as another split's, which saves steps.
    """
    n_classes = int(codes.max()) + 1
    members = (codes == np.arange(n_classes == 2, n_classes)[:, np.newaxis]).astype(float)
    paths, is_free = [], grid.has_free_intercept
    for penalties in grid.paths:
        start = np.zeros((len(training.matrix), len(members)))
        if near and not near.in_doubt[penalties.members[0]]:
            start[near.used] = near.coefficients[penalties.members[0]].T
        elif is_free:
            shares = members @ weights / weights.sum()
            start[0] = np.log(shares / (1 - shares if len(members) == 1 else 1))
        newton = _ProximalNewton(training.matrix, members, weights, is_free, start)
        paths.append(newton.follow(penalties))
    if not weights.all():  # rows of no weight cannot tell collinear terms apart
        training = replace(training, matrix=training.matrix[:, weights > 0])
    return PathFits.of(training, grid, paths, asked)


def probabilities(linear: Floats) -> Floats:
    """From linear predictors (..., outputs, rows) to (..., rows, classes)."""
    if linear.shape[-2] > 1:
        return softmax(linear, axis=-2).swapaxes(-1, -2)
    # Each class is computed apart, so that its odds still rank the rows where the other's is 1.
    return expit(np.stack([-linear[..., 0, :], linear[..., 0, :]], axis=-1))


class _ProximalNewton:
    """Chooses the working sets and makes the Hessians, between runs of `take_steps`."""

    def __init__(
        self, matrix: Floats, members: Floats, weights: Floats, is_free: bool, start: Floats
    ) -> None:
        self._n_outputs = n_outputs = len(members)
        linear, tried, *of_try = np.zeros((4, *members.shape))
        coefficients, pulls = start.ravel(), np.empty(start.size)
        self._fit = Fit._make(
            [matrix, members, weights, coefficients, linear, tried, *of_try, pulls]
        )
        # Adding to every class's intercept changes nothing, so the first class's stays as it is.
        self._free = np.arange(n_outputs > 1, n_outputs * is_free)
        self._first_penalised = n_outputs * is_free
        self._largest = min(math.isqrt(_SQUARED_SET_PER_COLUMN * start.size), _LARGEST_SET)
        _, self._information = try_step(self._fit, np.arange(start.size), coefficients)
        linear[:] = tried

    def follow(self, penalties: Penalties) -> list[Path]:
        """A path for each output."""
        fit, count = self._fit, len(penalties.members)
        shape = len(fit.pulls), count
        tables: Any = np.zeros(shape), *(np.zeros(each, bool) for each in (shape, count, shape[0]))
        minima = Minima(penalties.l1, penalties.l2, *tables)
        progress, solved, is_pulled = np.zeros(5), 0, True
        progress[INFORMATION] = self._information
        while solved < count and progress[N_STEPS] < MOST_STEPS and progress[INFORMATION] > 0:
            if is_pulled and not self._choose_working_set(penalties.l1[solved]):
                break
            if is_pulled or progress[MOVED] > STALE_MOVE:
                hessian, progress[MOVED] = self._hessian(), 0
                hessian /= progress[INFORMATION]
                quadratic = self._quadratic._replace(size=math.sqrt(progress[INFORMATION]))
                shared = self._working, self._outside, hessian, quadratic, self._state
            is_pulled, solved = take_steps(fit, minima, *shared, progress), int(progress[SOLVED])
        is_used: Any = minima.is_used.reshape(-1, self._n_outputs).any(axis=1)
        is_used[0] = True
        terms = np.flatnonzero(is_used)
        table, on_edge = (
            each.reshape(len(is_used), -1, count)[terms].swapaxes(0, 1)
            for each in (minima.coefficients, minima.on_edge)
        )
        if self._n_outputs > 1 and len(self._free):
            table[0, 0] = fit.coefficients[0]
        table[..., solved:] = np.nan
        return [Path(terms, *each, minima.is_tied) for each in zip(table, on_edge, strict=True)]

    def _choose_working_set(self, l1: float) -> bool:
        """Take the coefficients that are active, or nearly. False if they would be too many."""
        matrix, coefficients, first = (
            self._fit.matrix,
            self._fit.coefficients,
            self._first_penalised,
        )
        chosen = penalised = np.arange(first, len(coefficients))
        self._outside = penalised[:0]
        if len(coefficients) > _FEW:
            strengths = np.abs(self._fit.pulls)
            active = first + np.flatnonzero(coefficients[first:])
            strengths[:first] = strengths[active] = 0
            near = np.flatnonzero(strengths >= min(_NEARLY * l1, strengths.max()))
            near = near[near >= first]
            strongest = np.argsort(-strengths[near], kind="stable")[: max(_FEW, len(active))]
            chosen = np.union1d(active, near[strongest])
            if len(active) > self._largest:
                return False
            self._outside = np.delete(penalised, chosen - first)
        self._working = np.concatenate([self._free, chosen])
        of_terms, self._outputs = np.divmod(self._working, self._n_outputs)
        is_used = np.bincount(of_terms) > 0
        terms, self._places = is_used.nonzero()[0], is_used.cumsum()[of_terms] - 1
        self._rows = matrix if len(terms) == len(matrix) else matrix[terms]
        size, n_free = len(self._working), len(self._free)
        self._quadratic = Quadratic(np.empty((size, size)), np.empty(size), True, 0, n_free, False)
        self._state = State.of(self._quadratic)
        return True

    def _hessian(self) -> Floats:
        chances, curvatures, weights = self._fit.chances, self._fit.curvatures, self._fit.weights
        if self._n_outputs == 1:
            return weighted_products(self._rows, curvatures[0])
        rows = self._rows[self._places]
        hessian = -weighted_products(rows * chances[self._outputs], weights)
        for output, of_output in enumerate(curvatures):
            chosen = np.flatnonzero(self._outputs == output)
            hessian[np.ix_(chosen, chosen)] = weighted_products(rows[chosen], of_output)
        return hessian
