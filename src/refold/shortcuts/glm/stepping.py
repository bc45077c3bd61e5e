"""Stepping a batch of fits to their optima together.

Every fit's Hessian is near that of the batch's average fit, so one factorisation serves them all,
and a step costs only the gradients. This file says when to take a new one, and when to give up.
The steps themselves are in `descent`.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from refold.data.types import Floats, Ints, Mask
from refold.models.least_squares import inverse_root
from refold.shortcuts.glm.descent import MEMORY, Descent, descend
from refold.shortcuts.glm.objective import Fits, Objective, hessians, map_rows

# Distances are root mean squares of the change in the linear predictor, weighted by curvature.
_STALE = 0.15  # a row's curvature changes by at most this share over such a distance
_MOST_STEPS = 60
_PATIENCE, _STRAGGLERS = 15, 16  # steps, after which so few fits each go on alone
_STEP_OVERHEAD = 1e6  # multiplications that take as long as a step's calls in Python
_CHEAP_HESSIAN = 8  # steps; a dearer one waits until steps have cost as much as it does
_LARGEST_HESSIAN = 2500  # coefficients: 50 MB
LONG_JOB = 2**22  # rows of all the fits; so many take about a tenth of a second


def bytes_of_a_fit(objective: Objective, copies: int = 2) -> int:
    """The working memory that each fit of a batch needs, with so many `copies` of its weights."""
    return 8 * copies * len(objective.rows) + 8 * objective.size * (2 * MEMORY + 10)


@dataclass(eq=False)
class Preconditioner:
    """The Hessian that a batch shares. Its arrays are replaced and never changed."""

    objective: Objective
    is_long: bool = False  # whether the job is worth the seconds that compiling the steps takes
    point: Floats | None = None  # where the Hessian was taken
    age: int = 0  # the steps since then
    is_diagonal: bool = False
    lease: tuple[float, float] = 0.0, 0.0  # it is not due within so many steps, or such a distance

    def cost(self, n_fits: int) -> float:
        """The number of steps that a Hessian costs, from their multiplications."""
        n_rows, size = len(self.objective.rows), self.objective.n_dense
        if size > _LARGEST_HESSIAN:
            return np.inf
        hessian = n_rows * size * (size / 2 + 24) + 2 * size**3 / 3
        # A step of under 8 fits waits for memory.
        return hessian / (2 * n_rows * size * max(n_fits, 8) + _STEP_OVERHEAD)

    def renew(self, points: Floats, fits: Fits, chosen: Ints) -> bool:
        """Take the Hessian at the mean of the chosen fits if it is due, and say whether it was."""
        cost, point = self.cost(len(chosen)), points.sum(axis=1) / len(chosen)
        if self.point is not None:
            self.lease = (
                cost - self.age,
                0.0 if self.is_diagonal else _STALE - self._distance(point),
            )
            if max(self.lease) > 0:
                return False
        self.is_diagonal = self.point is None and cost > _CHEAP_HESSIAN
        self._take(point, fits, chosen)
        self.lease = cost, 0.0 if self.is_diagonal else _STALE
        return True

    def settled(self, point: Floats, fit: Fits) -> "Preconditioner":
        """A new one, with the Hessian of a single fit at this point."""
        found = Preconditioner(self.objective, self.is_long, is_diagonal=np.isinf(self.cost(1)))
        found._take(point[:, 0], fit, np.arange(1))
        found.penalise(fit)
        return found

    def _take(self, point: Floats, fits: Fits, chosen: Ints) -> None:
        objective = self.objective
        shares = np.bincount(chosen, minlength=len(fits.weights)) / len(chosen)
        y = fits.y[fits.target[chosen[:1]]]

        def of_part(part: slice) -> tuple[Floats, float, Floats]:
            curvatures = objective.curvatures(y[:, part], objective.linear(point[:, None], part))
            rows, weighted = objective.rows[part], curvatures * (shares @ fits.weights[:, part])
            if self.is_diagonal:
                hessian = np.einsum("ik,ij,ij->kj", weighted[0].diagonal(), rows, rows).ravel()
            else:
                hessian = hessians(rows, weighted)[0]
            return curvatures[0, 0, 0], weighted[0].trace().sum(), hessian

        size = objective.n_dense ** (1 if self.is_diagonal else 2)
        self._curvatures, traces, parts = zip(*map_rows(of_part, objective.rows, size), strict=True)
        self.information = float(sum(traces)) * objective.unit**2
        self._hessian = reduce(np.add, parts)
        self.point, self.age, self._ridge = point, 0, np.full(1, np.nan)

    def _distance(self, point: Floats) -> float:
        assert self.point is not None
        if self.objective.law.is_linear:
            return 0.0  # its Hessian is the same everywhere
        change = (point - self.point)[: self.objective.n_dense]
        return float(np.sqrt(abs(change @ self._hessian @ change) / self.information))

    def penalise(self, fits: Fits) -> None:
        """Prepare for a batch, with its mean penalty and each fit's weight in each level."""
        objective = self.objective
        if objective.effects:
            totals = objective.members @ (fits.weights * np.concatenate(self._curvatures)).T
            self._of_levels = np.divide(1, totals, out=np.zeros_like(totals), where=totals > 0)
        ridge = fits.ridge[: objective.n_dense].sum(axis=1) / len(fits.weights)
        if (np.abs(ridge - self._ridge) <= 0.1 * ridge).all():
            return
        diagonal = self._hessian if self.is_diagonal else self._hessian.diagonal()
        # The trace of a ridge keeps a column that no row of the batch bears on from failing it.
        self._ridge, ridge = ridge, ridge + 1e-13 * diagonal + 1e-300
        if self.is_diagonal:
            self.root, self._inverses = np.empty((0, 0)), 1 / (self._hessian + ridge)
        else:
            penalised = self._hessian.copy()
            penalised.ravel()[:: len(ridge) + 1] += ridge
            root = inverse_root(penalised)
            self.root, self._inverses = np.ascontiguousarray(root.T), np.zeros(len(root))

    def descent(self, points: Floats, gradients: Floats, chosen: Ints) -> Descent:
        """The chosen fits, about to take their first step under this Hessian."""
        inverses = np.empty(points.shape)
        inverses[: len(self._inverses)] = self._inverses[:, np.newaxis]
        if self.objective.effects:
            inverses[len(self._inverses) :] = self._of_levels[:, chosen]
        return Descent.of(chosen, points, gradients, inverses)


def minimise(
    shared: Preconditioner,
    fits: Fits,
    start: Floats,
    tolerance: float,
    chosen: Ints | None = None,
    gradients: Floats | None = None,
    limit: int | None = None,
) -> tuple[Floats, Mask]:
    """Each fit's optimum, and whether it was reached. A fit that was not keeps its start.

    `start` has a column for each fit, or one for them all. Only the `chosen` fits are stepped, and
    their `gradients` at the start can be given. With a `limit` on the steps, each ends where it is.
    """
    objective, n_fits = shared.objective, len(fits.weights)
    active = np.arange(n_fits) if chosen is None else chosen
    optima, is_reached = start.repeat(n_fits // start.shape[1], axis=1), np.zeros(n_fits, bool)
    if not len(active):
        return optima, is_reached
    points = optima.take(active, axis=1)
    if gradients is None:
        gradients = objective.gradients(start if start.shape[1] == 1 else points, fits, active)
    shared.renew(points, fits, active)
    shared.penalise(fits)
    state, count, renewed = shared.descent(points, gradients, active), 0, 0
    waiting = min(shared.cost(n_fits), 200) if shared.is_diagonal else 0
    most = limit or _MOST_STEPS * (1 + bool(objective.effects)) + int(2 * waiting)
    # A ridge promises an optimum, so a fit that is slow to reach it is worth a Hessian of its own.
    patience = _PATIENCE + len(active[:_STRAGGLERS]) * shared.cost(1)
    can_part = n_fits > 1 and patience < np.inf and fits.ridge.any() and not objective.effects
    in_one_call = shared.is_long and objective.is_compiled and not objective.shares_rows
    take_steps = descend if in_one_call else descend.function
    loss = objective.loss(fits) if in_one_call else (objective, fits)
    while count < most:
        is_going = ~(is_near := np.zeros(len(active), bool))
        scale = shared.information, tolerance, *shared.lease
        turn = count - renewed, min(most - count, MEMORY)
        n_steps = take_steps(loss, shared.root, state, is_near, is_going, *turn, *scale)
        count, shared.age = count + n_steps, shared.age + n_steps
        if (n_going := np.count_nonzero(is_going)) < len(active):
            done = active[is_near]
            optima[:, done], is_reached[done] = state.points.compress(is_near, axis=1), True
            if not n_going:
                break
            state = Descent(*(each.compress(is_going, axis=-1) for each in state))
        active, points = state.fits, state.points
        if shared.renew(points, fits, active):
            shared.penalise(fits)
            fresh = shared.descent(points, state.gradients, active)
            state, renewed = fresh._replace(shares=state.shares), count
        if can_part and (count == most or (count > patience and len(active) <= _STRAGGLERS)):
            for fit, point in zip(active.tolist(), points.T[..., np.newaxis], strict=True):
                alone = fits.only(fit)
                found, reached = minimise(shared.settled(point, alone), alone, point, tolerance)
                if reached[0]:
                    optima[:, fit], is_reached[fit] = found[:, 0], True
            break
        if count == limit:
            optima[:, active] = points
    return optima, is_reached
