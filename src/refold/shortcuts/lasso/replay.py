"""scikit-learn's cyclic coordinate descent, step for step, on terms that are already made.

It has the same sweeps from 0, the same gap-safe screening (Ndiaye and others, 2017) and the same
rule for stopping, so it ends where a real fit does. It is quicker because it works on
cross-products where those are smaller, and otherwise passes over terms that must stay at 0.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import ElasticNet

from refold.data.types import Floats, Mask
from refold.engine.compile import summing_kernel
from refold.shortcuts.lasso.solver import Quadratic, dot

_ROUNDING = 1e-10  # as a share of the target's length; far more than a pull can be off by


class _Descent(NamedTuple):
    coefficients: Floats
    squares: Floats  # of the terms' lengths
    pulls: Floats  # always current for a Gram matrix; otherwise where a duality gap needs it
    is_screened: Mask  # whether the solver has set a term aside for good
    # A term's pull changes by at most its length times the distance that the residuals move.
    residuals: Floats
    anchor: Floats  # the residuals at the start of the sweep
    travelled: Floats  # one number: the distances from each anchor to the next, added up
    still_until: Floats  # the distance travelled up to which each term must stay at 0
    gap: Floats  # one number: the last duality gap


class Replay:
    """One model's solver on one problem. It can be paused between sweeps."""

    def __init__(self, quadratic: Quadratic, model: Any) -> None:
        self._quadratic, self.n_sweeps, self.has_stopped = quadratic, 0, False
        l1, l2 = model.alpha * model.l1_ratio, model.alpha * (1 - model.l1_ratio)
        self._settings, self._most = (float(l1), float(l2), float(model.tol)), int(model.max_iter)
        count, target = len(quadratic.matrix), quadratic.target
        self.coefficients, squares, still_until = np.zeros((3, count))
        pulls = target.copy() if quadratic.is_gram else np.zeros(count)
        of_terms = self.coefficients, squares, pulls, np.zeros(count, dtype=bool)
        travelled, self.gap = np.zeros((2, 1))
        moves = target.copy(), target.copy(), travelled, still_until
        self._state = _Descent(*of_terms, *moves, self.gap)

    @property
    def is_over(self) -> bool:
        return self.has_stopped or self.n_sweeps == self._most

    @property
    def has_converged(self) -> bool:
        """Whether it stopped with sweeps to spare."""
        return self.n_sweeps < self._most and self.has_stopped

    def advance(self, count: int) -> None:
        """Make this many more sweeps, unless the solver stops or runs out of them first."""
        last = min(self.n_sweeps + count, self._most)
        span = self.n_sweeps, last, self._most
        stop = _descend(self._quadratic, self._state, *self._settings, *span)
        self.n_sweeps, self.has_stopped = (last, False) if stop < 0 else (stop, True)


def can_replay(model: Any) -> bool:
    """Whether a replay of this regressor's solver takes the steps of its real fit."""
    has_l1 = model.alpha * model.l1_ratio > 0
    return bool(model.selection == "cyclic" and has_l1 and _follows_this_version())


@cache
def _follows_this_version() -> bool:
    """Whether the installed scikit-learn takes these steps, on a problem that it leaves short."""
    generator = np.random.default_rng(0)
    terms, target = generator.normal(size=(30, 8)), generator.normal(size=8)
    model = ElasticNet(0.05, l1_ratio=0.9, tol=1e-2, fit_intercept=False)
    real = clone(model).fit(terms.T, target).coef_
    terms, target = terms / np.sqrt(len(target)), target / np.sqrt(len(target))
    replay = Replay(Quadratic(terms, target, False, float(np.linalg.norm(target)), 0, False), model)
    replay.advance(model.max_iter)
    return bool(np.abs(replay.coefficients - real).max() < 1e-12)


@summing_kernel
def _descend(
    quadratic: Quadratic,
    state: _Descent,
    l1: float,
    l2: float,
    tol: float,
    first: int,
    last: int,
    most: int,
) -> int:
    """Make the sweeps after `first`, up to `last`. Returns the one that meets the rule, or -1."""
    matrix, is_gram, positive = quadratic.matrix, quadratic.is_gram, quadratic.positive
    coefficients, squares, pulls, is_screened, residuals, anchor, travelled, still_until, _ = state
    n_terms, n_rows = matrix.shape
    margin, allowed = _ROUNDING * quadratic.size, tol * quadratic.size**2
    if first == 0:
        for term in range(n_terms):
            square = matrix[term, term] if is_gram else 0.0
            for row in range(0 if is_gram else n_rows):
                square += matrix[term, row] ** 2
            squares[term], is_screened[term] = square, term < quadratic.n_free or square <= 0
            still_until[term] = np.inf if is_screened[term] else 0.0
        if _is_done(quadratic, state, l1, l2, allowed):
            return 0
    for sweep in range(first + 1, last + 1):
        largest, largest_change, before, distance = 0.0, 0.0, travelled[0], 0.0
        for term in range(n_terms):
            if still_until[term] > before + distance or is_screened[term]:
                continue
            old, pull = coefficients[term], pulls[term] if is_gram else 0.0
            for row in range(0 if is_gram else n_rows):
                pull += matrix[term, row] * residuals[row]
            pull += old * squares[term]
            excess = (pull if positive else abs(pull)) - l1
            new = 0.0
            if excess > 0:
                new = np.copysign(excess, pull) / (squares[term] + l2)
            elif old == 0:
                if not is_gram:
                    room = -excess / np.sqrt(squares[term]) - margin
                    still_until[term] = before + room - distance
                continue
            coefficients[term], change, moved = new, new - old, 0.0
            if is_gram:
                for row in range(n_rows):
                    pulls[row] -= change * matrix[term, row]
            else:
                for row in range(n_rows):
                    residuals[row] -= change * matrix[term, row]
                    moved += (residuals[row] - anchor[row]) ** 2
            distance, still_until[term] = np.sqrt(moved), 0.0
            largest, largest_change = max(largest, abs(new)), max(largest_change, abs(change))
        _drop_anchor(state)
        is_slow = largest == 0 or largest_change / largest <= tol
        if (is_slow or sweep == most) and _is_done(quadratic, state, l1, l2, allowed):
            return sweep
    return -1


@summing_kernel
def _is_done(quadratic: Quadratic, state: _Descent, l1: float, l2: float, allowed: float) -> bool:
    """Whether the duality gap is within what is allowed. If not, it screens the terms."""
    matrix, target, is_gram = quadratic.matrix, quadratic.target, quadratic.is_gram
    coefficients, squares, pulls, is_screened, residuals, _, travelled, still_until, _ = state
    n_terms, n_rows = matrix.shape
    strongest, penalty, explained = l1, 0.0, 0.0
    for term in range(quadratic.n_free, n_terms):
        if not is_gram:
            if still_until[term] > travelled[0]:  # so it is 0, and pulled by less than l1
                continue
            pulls[term] = pull = dot(matrix, term, residuals)
            if is_screened[term]:
                room = (l1 - abs(pull)) / np.sqrt(squares[term]) - _ROUNDING * quadratic.size
                still_until[term] = travelled[0] + room
        net = pulls[term] - l2 * coefficients[term]
        strongest = max(strongest, net if quadratic.positive else abs(net))
        penalty, explained = penalty + abs(coefficients[term]), explained + net * coefficients[term]
    with_target = quadratic.size**2 if is_gram else 0.0  # the residuals' product with the target
    for at in range(n_rows):
        with_target += target[at] * (-coefficients[at] if is_gram else residuals[at])
    scale = l1 / strongest
    gap = (1 + scale**2) * (with_target - explained) / 2 + l1 * penalty - scale * with_target
    state.gap[0] = gap
    if gap <= allowed:
        return True
    radius, changed = np.sqrt(2 * gap) / l1, pulls if is_gram else residuals
    for term in range(n_terms):
        if is_screened[term] or radius**2 * (squares[term] + l2) >= 1:  # no pull is weak enough
            continue
        if not is_gram and still_until[term] > travelled[0]:
            pulls[term] = dot(matrix, term, residuals)
        net = pulls[term] - l2 * coefficients[term]
        is_screened[term] = 1 - abs(net) / strongest > radius * np.sqrt(squares[term] + l2)
    for term in range(n_terms):
        if is_screened[term] and coefficients[term]:
            for row in range(n_rows):
                changed[row] += coefficients[term] * matrix[term, row]
            coefficients[term] = 0
    _drop_anchor(state)
    return False


@summing_kernel
def _drop_anchor(state: _Descent) -> None:
    moved = 0.0
    for row in range(len(state.anchor)):
        moved += (state.residuals[row] - state.anchor[row]) ** 2
        state.anchor[row] = state.residuals[row]
    state.travelled[0] += np.sqrt(moved)
