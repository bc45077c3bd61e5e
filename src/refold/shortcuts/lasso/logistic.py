"""The paths of LogisticRegression on one split, by proximal Newton steps.

Each step minimises the loss's quadratic approximation plus the penalty, over a working set of
coefficients (Lee, Sun and Saunders, 2014). Each penalty starts from the last one's minimum, and a
Hessian is kept for as long as the linear predictor stays near where it was made.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.special import expit, softmax

from refold.data.types import Floats, Ints
from refold.shortcuts.lasso.features import AskedRows
from refold.shortcuts.lasso.grid import Penalties, PenaltyGrid
from refold.shortcuts.lasso.products import weighted_products
from refold.shortcuts.lasso.solver import Path, Quadratic, solve_path
from refold.shortcuts.lasso.training import PathFits, Training

# A row's curvature changes by at most the factor exp(d) when its linear predictor moves by d. So
# within log 2 of the Hessian's place a whole step lowers the objective, and needs no search.
_SAFE_MOVE, _STALE_MOVE = math.log(2), 0.4
# Of the linear predictor. The error after a step is about the step times its ratio to the last.
# A long step says little about that ratio.
_SHORT_STEP, _LONG_STEP, _ERROR_LEFT = 5e-6, 5e-3, 5e-7
_MOST_STEPS, _MOST_HALVINGS = 100, 30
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
    """The coefficients are one vector, with all the outputs of a term side by side."""

    def __init__(
        self, matrix: Floats, members: Floats, weights: Floats, is_free: bool, start: Floats
    ) -> None:
        self._matrix, self._members, self._weights = matrix, members, weights
        self._n_outputs = n_outputs = len(members)
        self._coefficients = start.ravel()
        # Adding to every class's intercept changes nothing, so the first class's stays as it is.
        self._free = np.arange(n_outputs > 1, n_outputs * is_free)
        self._first_penalised = n_outputs * is_free
        used = start.any(axis=1)
        self._linear = start[used].T @ matrix[used]
        self._largest = min(
            math.isqrt(_SQUARED_SET_PER_COLUMN * len(self._coefficients)), _LARGEST_SET
        )
        self._working = np.arange(0)
        self._moved = np.inf  # since the Hessian was made
        self._evaluate()

    def follow(self, penalties: Penalties) -> list[Path]:
        """A path for each output."""
        count, found = len(penalties.members), []
        for l1, l2 in zip(penalties.l1.tolist(), penalties.l2.tolist(), strict=True):
            if (minimum := self._minimum(l1, l2)) is None:
                break
            found.append(minimum)
        terms = np.unique(np.concatenate([[0], *(each.terms // self._n_outputs for each in found)]))
        table = np.zeros((self._n_outputs, len(terms), count))
        on_edge, is_tied = np.zeros(table.shape, dtype=bool), np.zeros(count, dtype=bool)
        table[0, 0] = self._coefficients[0] * (self._n_outputs > 1 and len(self._free) > 0)
        for step, minimum in enumerate(found):
            of_terms, outputs = np.divmod(minimum.terms, self._n_outputs)
            places = outputs, terms.searchsorted(of_terms), step
            table[places], on_edge[places] = minimum.coefficients[:, 0], minimum.on_edge[:, 0]
            is_tied[step] = minimum.is_tied[0]
        table[..., len(found) :] = np.nan
        return [Path(terms, *each, is_tied) for each in zip(table, on_edge, strict=True)]

    def _minimum(self, l1: float, l2: float) -> Path | None:
        """The minimum at one penalty, unless it is out of reach."""
        penalties, last_length = np.array([[l1], [l2]]), 0.0
        for _ in range(_MOST_STEPS):
            if not self._choose_working_set(l1):
                return None
            if self._moved > _STALE_MOVE:
                self._make_hessian()
            # An old Hessian is mostly out by a common factor.
            size = math.sqrt(self._curvatures.sum())
            hessian, now = (
                self._hessian * (size / self._size) ** 2,
                self._coefficients[self._working],
            )
            sides = hessian @ now + self._pulls[self._working]
            quadratic = Quadratic(hessian, sides, True, size, len(self._free), False)
            path = solve_path(quadratic, penalties[0], penalties[1], now)
            step = -now
            step[path.terms] += path.coefficients[:, 0]
            length = math.sqrt(abs(step @ hessian @ step)) / (size or np.nan)
            if length <= _SHORT_STEP or length**2 <= _ERROR_LEFT * min(last_length, _LONG_STEP):
                return path._replace(terms=self._working[path.terms])
            if not (np.isfinite(length) and self._take(step, l1, l2)):
                return None
            last_length = length
        return None

    def _choose_working_set(self, l1: float) -> bool:
        """Renew the set if a coefficient outside it should move. False if it would be too large."""
        n_coefficients, first = len(self._coefficients), self._first_penalised
        if len(self._working) == len(self._free) + n_coefficients - first:
            return True
        strengths = np.abs(self._pulls)
        strengths[:first] = 0
        outside = strengths.copy()
        outside[self._working] = 0
        if len(self._working) and outside.max() < l1:
            return True
        chosen = np.arange(first, n_coefficients)
        if n_coefficients > _FEW:
            active = first + np.flatnonzero(self._coefficients[first:])
            strengths[active] = 0
            near = np.flatnonzero(strengths >= min(_NEARLY * l1, strengths.max()))
            near = near[near >= first]
            strongest = np.argsort(-strengths[near], kind="stable")[: max(_FEW, len(active))]
            chosen = np.union1d(active, near[strongest])
            if len(active) > self._largest:
                return False
        self._working, self._moved = np.concatenate([self._free, chosen]), np.inf
        of_terms, self._outputs = np.divmod(self._working, self._n_outputs)
        is_used = np.bincount(of_terms) > 0
        terms, self._places = is_used.nonzero()[0], is_used.cumsum()[of_terms] - 1
        self._rows = self._matrix if len(terms) == len(self._matrix) else self._matrix[terms]
        return True

    def _evaluate(self) -> None:
        linear, is_binary = self._linear, self._n_outputs == 1
        self._chances = 1 / (1 + np.exp(-linear)) if is_binary else softmax(linear, axis=0)
        self._curvatures = self._weights * self._chances * (1 - self._chances)
        residuals = (self._members - self._chances) * self._weights
        self._pulls = np.dot(self._matrix, residuals.T).ravel()  # `@` would hold the GIL

    def _make_hessian(self) -> None:
        chances, curvatures = self._chances, self._curvatures
        self._size, self._moved = math.sqrt(curvatures.sum()), 0.0
        if self._n_outputs == 1:
            self._hessian = weighted_products(self._rows, curvatures[0])
            return
        rows = self._rows[self._places]
        self._hessian = -weighted_products(rows * chances[self._outputs], self._weights)
        for output, of_output in enumerate(curvatures):
            chosen = np.flatnonzero(self._outputs == output)
            self._hessian[np.ix_(chosen, chosen)] = weighted_products(rows[chosen], of_output)

    def _take(self, step: Floats, l1: float, l2: float) -> bool:
        """Move by the step, halved until the objective falls. False if it never does."""
        by_output = np.zeros((self._n_outputs, len(self._rows)))
        by_output[self._outputs, self._places] = step
        change = by_output @ self._rows
        move = float(np.abs(change).max() if self._n_outputs == 1 else 2 * np.ptp(change, 0).max())
        now, before = self._coefficients[self._working], None
        for _ in range(_MOST_HALVINGS):
            if self._moved + move <= _SAFE_MOVE:
                break
            before = self._objective(self._linear, now, l1, l2) if before is None else before
            if self._objective(self._linear + change, now + step, l1, l2) < before:
                break
            step, change, move = step / 2, change / 2, move / 2
        else:
            return False
        self._coefficients[self._working] += step
        self._linear += change
        self._moved += move
        self._evaluate()
        return True

    def _objective(self, linear: Floats, coefficients: Floats, l1: float, l2: float) -> float:
        if self._n_outputs == 1:
            normaliser = np.maximum(linear[0], 0) + np.log1p(np.exp(-np.abs(linear[0])))
        else:
            highest = linear.max(axis=0)
            normaliser = highest + np.log(np.exp(linear - highest).sum(axis=0))
        losses, penalised = (
            normaliser - (self._members * linear).sum(axis=0),
            coefficients[len(self._free) :],
        )
        return float(
            losses @ self._weights + l1 * np.abs(penalised).sum() + l2 * (penalised @ penalised) / 2
        )
