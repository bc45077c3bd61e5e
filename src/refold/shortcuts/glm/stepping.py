"""Stepping a batch of fits to their optima together.

Every fit's Hessian is near that of the batch's average fit, so one factorisation serves them all,
and a step costs only the gradients. Each fit corrects the rest from its own last few steps, by the
limited-memory BFGS update (Nocedal and Wright, 2006, section 7.2).
"""

from dataclasses import dataclass

import numpy as np

from refold.data.types import Floats, Ints, Mask
from refold.models.least_squares import inverse_root
from refold.shortcuts.glm.objective import Fits, Objective, hessians

# Distances are root mean squares of the change in the linear predictor, weighted by curvature.
_LONGEST_STEP = 2.0
_STALE = 0.15  # a row's curvature changes by at most this share over such a distance
_MEMORY, _MOST_STEPS = 8, 60
_PATIENCE, _STRAGGLERS = 15, 16  # steps, after which so few fits each go on alone
_STEP_OVERHEAD = 1e6  # multiplications that take as long as a step's calls in Python
_FASTEST_RATE = 0.03  # no step is trusted to leave less than this share of its length to go
_CHEAP_HESSIAN = 8  # steps; a dearer one waits until steps have cost as much as it does
_LARGEST_HESSIAN = 2500  # coefficients: 50 MB


def bytes_of_a_fit(objective: Objective, copies: int = 2) -> int:
    """The working memory that each fit of a batch needs, with so many `copies` of its weights."""
    return 8 * copies * len(objective.rows) + 8 * objective.size * (2 * _MEMORY + 10)


@dataclass(eq=False)
class Preconditioner:
    """The Hessian that a batch shares. Its arrays are replaced and never changed."""

    objective: Objective
    point: Floats | None = None  # where the Hessian was taken
    age: int = 0  # the steps since then
    is_diagonal: bool = False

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
        cost = self.cost(len(chosen))
        if self.point is not None and self.age < cost:
            return False
        point = points.mean(axis=1)
        if self.point is not None and not self.is_diagonal and self._distance(point) < _STALE:
            return False
        self.is_diagonal = self.point is None and cost > _CHEAP_HESSIAN
        self._take(point, fits, chosen)
        return True

    def settled(self, point: Floats, fit: Fits) -> "Preconditioner":
        """A new one, with the Hessian of a single fit at this point."""
        found = Preconditioner(self.objective, is_diagonal=np.isinf(self.cost(1)))
        found._take(point[:, 0], fit, np.arange(1))
        found.penalise(fit)
        return found

    def _take(self, point: Floats, fits: Fits, chosen: Ints) -> None:
        objective = self.objective
        shares = np.bincount(chosen, minlength=len(fits.weights)) / len(chosen)
        y = fits.y[fits.target[chosen[:1]]]
        self._curvatures = objective.curvatures(y, objective.linear(point[:, np.newaxis]))
        weighted = self._curvatures * (shares @ fits.weights)
        self.information = float(np.trace(weighted[0]).sum()) * objective.unit**2
        if self.is_diagonal:
            rows = objective.rows
            self._hessian = np.einsum("ik,ij,ij->kj", weighted[0].diagonal(), rows, rows).ravel()
        else:
            self._hessian = hessians(objective.rows, weighted)[0]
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
            totals = objective.members @ (fits.weights * self._curvatures[0, 0, 0]).T
            self._of_levels = np.divide(1, totals, out=np.zeros_like(totals), where=totals > 0)
        ridge = fits.ridge[: objective.n_dense].mean(axis=1)
        if (np.abs(ridge - self._ridge) <= 0.1 * ridge).all():
            return
        diagonal = self._hessian if self.is_diagonal else self._hessian.diagonal()
        # The trace of a ridge keeps a column that no row of the batch bears on from failing it.
        self._ridge, ridge = ridge, ridge + 1e-13 * diagonal + 1e-300
        if self.is_diagonal:
            self._root = 1 / np.sqrt(self._hessian + ridge)[:, np.newaxis]
        else:
            self._root = inverse_root(self._hessian + np.diag(ridge))

    def solve(self, sides: Floats, chosen: Ints) -> Floats:
        """The inverse of the Hessian times each column."""
        root, dense = self._root, sides[: self.objective.n_dense]
        found = root**2 * dense if self.is_diagonal else root @ (root.T @ dense)
        if not self.objective.effects:
            return found
        return np.vstack([found, sides[len(dense) :] * self._of_levels[:, chosen]])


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
    optima, is_reached = np.broadcast_to(start, (len(start), n_fits)).copy(), np.zeros(n_fits, bool)
    if not len(active):
        return optima, is_reached
    points = optima[:, active]
    if gradients is None:
        gradients = objective.gradients(start if start.shape[1] == 1 else points, fits, active)
    shared.renew(points, fits, active)
    shared.penalise(fits)
    history = _History(shared)
    previous, share = np.zeros(len(active)), np.ones(len(active))
    waiting = min(shared.cost(n_fits), 200) if shared.is_diagonal else 0
    most = limit or _MOST_STEPS * (1 + bool(objective.effects)) + int(2 * waiting)
    # A ridge promises an optimum, so a fit that is slow to reach it is worth a Hessian of its own.
    patience = _PATIENCE + len(active[:_STRAGGLERS]) * shared.cost(1)
    can_part = n_fits > 1 and patience < np.inf and fits.ridge.any() and not objective.effects
    for count in range(1, most + 1):
        steps = history.steps(gradients, active)
        slopes = _dots(steps, gradients)
        lengths = np.sqrt(np.abs(slopes) / shared.information)
        is_near = lengths * np.fmin(np.maximum(lengths / previous, _FASTEST_RATE), 1) < tolerance
        goes_on = ~is_near & np.isfinite(lengths)
        if not goes_on.all():
            optima[:, active[is_near]] = (points + steps)[:, is_near]
            is_reached[active[is_near]] = True
            if not goes_on.any():
                break
            active, share, slopes, lengths, points, gradients, steps = (
                each.compress(goes_on, axis=-1)
                for each in (active, share, slopes, lengths, points, gradients, steps)
            )
            history.keep(goes_on)
        taken = share * np.minimum(_LONGEST_STEP / lengths, 1)
        steps *= taken
        found = objective.gradients(points + steps, fits, active)
        # The loss is convex, so its slope along a step shows whether the step went too far.
        is_good = _dots(steps, found) <= -0.8 * slopes * taken
        if not is_good.all():
            steps, found = np.where(is_good, steps, 0), np.where(is_good, found, gradients)
        history.add(steps, found - gradients, active)
        points, gradients, previous = points + steps, found, lengths
        share, shared.age = np.where(is_good, 1, share / 3), shared.age + 1
        if shared.renew(points, fits, active):
            shared.penalise(fits)
            history, previous = _History(shared), 0 * lengths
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


class _History:
    """Each fit's last steps, and how they changed its gradient."""

    def __init__(self, shared: Preconditioner) -> None:
        self._shared = shared
        self._pairs: list[tuple[Floats, ...]] = []  # the steps, the changes, 1 / their products
        self._scales = np.ones(1)

    def add(self, steps: Floats, changes: Floats, active: Ints) -> None:
        products = _dots(steps, changes)
        is_curved = products > 0
        self._pairs = [*self._pairs[1 - _MEMORY :], (steps, changes, 1 / products)]
        self._pairs[-1][2][~is_curved] = 0
        scales = products / _dots(changes, self._shared.solve(changes, active))
        self._scales = np.where(is_curved, scales.clip(1e-3, 1e3), self._scales)

    def keep(self, kept: Mask) -> None:
        self._pairs = [tuple(each.compress(kept, axis=-1) for each in p) for p in self._pairs]
        self._scales = self._scales[kept] if self._pairs else self._scales

    def steps(self, gradients: Floats, active: Ints) -> Floats:
        """The next steps, by the two-loop recursion."""
        sides, parts = -gradients, []
        for steps, changes, inverse in reversed(self._pairs):
            parts.append(_dots(steps, sides) * inverse)
            sides -= changes * parts[-1]
        found = self._shared.solve(sides, active) * self._scales
        for steps, changes, inverse in self._pairs:
            found += steps * (parts.pop() - _dots(changes, found) * inverse)
        return found


def _dots(first: Floats, second: Floats) -> Floats:
    return np.einsum("ij,ij->j", first, second)
