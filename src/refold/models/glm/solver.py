"""One fit of a GLM by Newton's method, which finds aliased columns and separation on the way."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import pinvh

from refold.data.labels import Labels
from refold.data.limits import STORED_VALUES, within_limit
from refold.data.types import Floats, Mask
from refold.models.glm.absorb import FixedEffects, NotConverged
from refold.models.glm.conditional import conditional_binomial
from refold.models.glm.distributions import Distribution
from refold.models.glm.matrix import ModelMatrix
from refold.models.least_squares import RANK_TOLERANCE, centre, decompose, inverse_root, triangle

_MOST_STEPS, _MOST_HALVINGS = 100, 40
# Newton's method squares the error at each step, so after a step this small only rounding is left.
_SETTLED = 1e-7
# Where rows separate, each step moves them by ¼ or more and gains less and less. They are looked
# for once the gain is below this share of the information.
_NO_GAIN, _RUNNING = 1e-10, 0.1
_FAR = 30.0  # the effect of a level that separates: its mean is within 1e-13 of its limit
_ABSORBED = 1e-9  # the tolerance for rank after fixed effects, which are solved less exactly
_INFLATION = 1e6  # cross-products are used if they lose no more than this factor of accuracy
_INVOLVED = 1e-6  # the part that a column must have in a dependence among columns


@dataclass(frozen=True, eq=False)
class GLMFit:
    """The solution. All its numbers are finite, so that it can predict."""

    coefficients: Floats  # 0 for an aliased column
    linear: Floats  # each row's linear predictor
    effects: list[Floats]  # for each fixed effect, the coefficient of each level
    aliased: Mask  # the columns that the earlier ones, or the fixed effects, explain
    tangled: Mask  # those, and the columns that explain them
    divergence: Floats  # for each coefficient: 0, or ±1 if it runs off, or NaN if it may go any way
    separates: bool = False  # whether the likelihood has no maximum, single levels aside
    is_used: Mask | None = None  # the rows that counted, unless all did


def fit_glm(
    problem: ModelMatrix,
    distribution: Distribution,
    weights: Floats | None = None,
    alpha: float = 0.0,
    conditioned: int | None = None,
) -> GLMFit:
    """Minimise the weighted deviance plus alpha × the sum of squared slopes.

    A binomial fit may be `conditioned` on the events in each level of the fixed effect at this
    position. Those levels' effects then come out arbitrary.
    """
    remedy = "Use fewer columns or, for ridge, Linear."
    within_limit("Coefficients²", problem.matrix.shape[1] ** 2, STORED_VALUES, remedy)
    is_used = np.ones(len(problem.response), bool) if weights is None else weights > 0
    pushes = set_aside_levels(problem, distribution, is_used)
    if is_used.all():
        return _fit(problem, distribution, weights, alpha, conditioned)
    rows = np.flatnonzero(is_used)
    if not len(rows):
        raise NotConverged(
            "The response is at its limit within every level of the fixed effects, so no row says "
            "anything about the coefficients. Use coarser fixed effects."
        )
    used_weights = None if weights is None else weights[rows]
    fit = _fit(problem.take(rows), distribution, used_weights, alpha, conditioned)
    linear = problem.matrix @ fit.coefficients + (0 if problem.offset is None else problem.offset)
    effects = []
    for labels, found, push in zip(problem.effects, fit.effects, pushes, strict=True):
        totals = np.bincount(labels.codes[rows], used_weights, labels.n_levels)
        of_level = push + np.average(found, weights=totals[totals > 0])
        of_level[totals > 0] = found
        effects.append(of_level)
        linear += of_level[labels.codes]
    return replace(fit, linear=linear, effects=effects, is_used=is_used)


def set_aside_levels(problem: ModelMatrix, law: Distribution, is_used: Mask) -> list[Floats]:
    """Unmark the rows of each level whose responses are all at one extreme, as when all are 0.

    Such a level's effect is infinite, and its rows say nothing of the rest. Returns what to add to
    the effect of each level.
    """
    pushes = [np.zeros(labels.n_levels) for labels in problem.effects]

    def any_in(labels: Labels, is_chosen: Mask) -> Mask:
        return np.bincount(labels.codes, is_chosen, labels.n_levels) > 0

    has_changed = bool(pushes)
    while has_changed:
        has_changed = False
        for labels, push in zip(problem.effects, pushes, strict=True):
            for extreme, sign in zip(law.extremes, (-1, 1), strict=False):
                has_other = any_in(labels, is_used & (problem.response != extreme))
                if (is_extreme := any_in(labels, is_used) & ~has_other).any():
                    push[is_extreme], has_changed = sign * _FAR, True
                    is_used &= ~is_extreme[labels.codes]
    return pushes


class _Coordinates:
    """The columns less their fixed effects or means, and the map that makes them orthonormal."""

    def __init__(self, problem: ModelMatrix, weights: Floats | None, alpha: float) -> None:
        matrix, first = problem.matrix, int(problem.has_intercept)
        self.effects = FixedEffects(problem.effects, weights) if problem.effects else None
        self.means = np.zeros(matrix.shape[1])
        if self.effects:
            self.columns = self.effects.remove(matrix)
        else:
            self.columns = np.array(matrix, order="F")
            if first:
                shares = np.ones(len(matrix)) if weights is None else weights
                self.means[1:] = centre(self.columns[:, 1:], shares / shares.sum())
        self.penalties = np.full(len(self.means), alpha)
        self.penalties[:first] = 0
        rooted = self.columns if weights is None else self.columns * np.sqrt(weights)[:, None]
        gram = rooted.T @ rooted + np.diag(self.penalties)
        # What is left of a column is rounding if it is tiny beside what the column was.
        before = np.einsum("ij,ij->j", matrix, matrix) * (1 if weights is None else weights.mean())
        share = 1e-4 if self.effects else 1e-6
        lengths = np.sqrt(np.maximum(gram.diagonal(), share * before))
        self.lengths = np.where(lengths > 0, lengths, 1)
        self.null, self.aliased = np.zeros((0, len(gram))), np.zeros(len(gram), bool)
        self.whitening = inverse_root(gram) if len(gram) else gram
        if (lengths**2 @ self.whitening**2).sum() < _INFLATION:
            return
        factor = triangle(rooted)
        if alpha:
            factor = np.vstack([factor, np.diag(np.sqrt(self.penalties))])
        svd = decompose(factor, lengths, _ABSORBED if self.effects else RANK_TOLERANCE)
        self.null, self.aliased = svd.null, _dependent_columns(svd.right)
        kept = ~self.aliased
        self.whitening = np.zeros((len(gram), kept.sum()))
        self.whitening[kept] = decompose(factor[:, kept], tolerance=1e-300).whitening

    @property
    def tangled(self) -> Mask:
        """The columns that have a part in some dependence, the intercept among them."""
        found = np.linalg.norm(self.null, axis=0) > _INVOLVED
        if found.any() and self.means.any():
            parts = self.null[:, found] / self.lengths[found] * self.means[found]
            found[0] = (np.abs(parts.sum(axis=1)) > _INVOLVED * np.abs(parts).sum(axis=1)).any()
        return found

    def raw(self, centred: Floats) -> Floats:
        """The coefficients of the columns as given, on the first axis."""
        found = centred.copy()
        found[:1] -= self.means @ centred
        return found


def _dependent_columns(row_space: Floats) -> Mask:
    """The columns that earlier ones explain, which R drops too. The rows must be orthonormal."""
    rank, width = row_space.shape
    is_dependent, found, count = np.ones(width, bool), np.empty((rank, rank)), 0
    for column, left in enumerate(row_space.T):
        if count == rank:
            break
        for _ in range(2):  # the second round corrects the rounding of the first
            left = left - found[:count] @ left @ found[:count]
        if (length := np.linalg.norm(left)) > _INVOLVED:
            is_dependent[column], found[count] = False, left / length
            count += 1
    return is_dependent


def _fit(
    problem: ModelMatrix,
    distribution: Distribution,
    weights: Floats | None,
    alpha: float,
    conditioned: int | None,
) -> GLMFit:
    """The fit to rows that all count."""
    space, separation = _Coordinates(problem, weights, alpha), None
    offset = 0.0 if problem.offset is None else problem.offset
    if distribution.is_linear:
        target = problem.response - offset
        coefficients = _least_squares(space, target, weights, problem.has_intercept)
    else:
        point, linear, separation = _Newton(
            problem, distribution, weights, space, conditioned
        ).run()
        coefficients, target = space.raw(space.whitening @ point), linear - offset
    linear, effects = problem.matrix @ coefficients, []
    if space.effects:
        effects = space.effects.solve(target - linear)
        linear += space.effects.of_rows(effects)
    divergence = np.zeros(len(coefficients)) if separation is None else separation
    linear, separates = linear + offset, separation is not None
    return GLMFit(
        coefficients, linear, effects, space.aliased, space.tangled, divergence, separates
    )


def _least_squares(
    space: _Coordinates, target: Floats, weights: Floats | None, has_intercept: bool
) -> Floats:
    level = target[0] if has_intercept else 0.0
    target = space.effects.remove(target) if space.effects else target - level
    found, whitening = np.zeros(len(space.means)), space.whitening
    for is_first in (True, False):  # the second round corrects the rounding of the first
        residuals = target if is_first else target - space.columns @ found
        pull = (residuals if weights is None else weights * residuals) @ space.columns
        found += whitening @ ((pull - space.penalties * found) @ whitening)
    found[:1] += level
    return space.raw(found)


class _Newton:
    """Newton's method with step halving. A *point* has the coefficients of orthonormal columns."""

    def __init__(
        self,
        problem: ModelMatrix,
        law: Distribution,
        weights: Floats | None,
        space: _Coordinates,
        conditioned: int | None,
    ) -> None:
        self.unseen = None  # the effect that the likelihood is blind to
        if conditioned is not None:
            law = conditional_binomial(problem.effects[conditioned], problem.response)
            self.unseen = FixedEffects([problem.effects[conditioned]])
        self.problem, self.law, self.space, self.y = problem, law, space, problem.response
        self.weights = np.ones(len(self.y)) if weights is None else weights
        self.rows = space.whitening.T @ space.columns.T
        self.penalty = space.whitening.T * space.penalties @ space.whitening

    def run(self) -> tuple[Floats, Floats, Floats | None]:
        """The best point, its linear predictor, and any `GLMFit.divergence`."""
        y, law, weights = self.y, self.law, self.weights
        offset = 0.0 if self.problem.offset is None else self.problem.offset
        guess = law.first_guess(y)
        curvatures = weights * law.curvature(y, guess)
        information, point = curvatures.sum(), np.zeros(len(self.rows))
        # The start fits the link of a guess at the means, as in R.
        pulls = curvatures * (law.link(guess) - offset) + weights * law.score(y, guess)
        point, linear = self._step(point, pulls, curvatures)
        linear += offset
        loss, may_separate = self._loss(point, linear), law.can_separate
        for _ in range(_MOST_STEPS):
            mean = law.mean(linear)
            pulls = weights * law.score(y, mean)
            curvatures = weights * law.curvature(y, mean)
            step, moves = self._step(point, pulls, curvatures)
            moves = self.unseen.remove(moves) if self.unseen else moves
            longest = np.abs(moves).max()
            if longest < _SETTLED:
                return point + step, linear + moves, None
            gain = (pulls @ moves - step @ self.penalty @ point) / information
            if gain < _NO_GAIN and may_separate and longest > _RUNNING:
                # A row that ran off faster than the rest may be too far gone to move any more.
                is_suspect = (curvatures < 100 * _NO_GAIN * information) | (abs(moves) > _RUNNING)
                is_suspect &= np.isin(y, law.extremes)
                if (divergence := self._divergence(moves, ~is_suspect)) is not None:
                    return point + step, linear + moves, divergence
                may_separate = False
            elif gain < _SETTLED**2 and law.can_separate and not may_separate:
                return point, linear, None  # the rows that still move are fitted all but exactly
            for _ in range(_MOST_HALVINGS):
                # Where the loss is flat, rounding could hide the gain.
                found = self._loss(point + step, linear + moves)
                if found <= loss + _NO_GAIN * information:
                    break
                step, moves = step / 2, moves / 2
            else:
                break
            point, linear, loss = point + step, linear + moves, found
        raise NotConverged(
            f"The {law.name} fit did not converge, so it has no estimate. Look for extreme values, "
            "and for an offset that is not on the scale of the link, or give a penalty."
        )

    def _loss(self, point: Floats, linear: Floats) -> float:
        with np.errstate(all="ignore"):
            deviance = self.weights @ self.law.deviance(self.y, linear)
        return float(deviance + point @ self.penalty @ point)

    def _step(self, point: Floats, pulls: Floats, curvatures: Floats) -> tuple[Floats, Floats]:
        """Newton's step of the point and of the linear predictor, from the weighted derivatives."""
        rows, moves = self.rows, np.zeros(len(pulls))
        if self.problem.effects:
            effects = FixedEffects(self.problem.effects, curvatures)
            rows = effects.remove(rows.T).T
            moves = effects.of_rows(effects.solve_weighted(pulls))
        if not len(rows):
            return point, moves
        hessian = rows * curvatures @ rows.T + self.penalty
        gradient, root = rows @ pulls - self.penalty @ point, inverse_root(hessian)
        if np.isfinite(root).all():
            step = root @ (gradient @ root)
        else:
            step = pinvh(hessian, check_finite=False) @ gradient
        return step, moves + step @ rows

    def _divergence(self, moves: Floats, is_staying: Mask) -> Floats | None:
        """Which way each coefficient runs off, or None if the likelihood has a maximum."""
        from refold.models.coefficients.likelihood import Likelihood, separation
        from refold.models.glm.runaway import runaway_signs

        space, problem = self.space, self.problem
        to_raw = space.raw(space.whitening)
        if problem.effects:
            steps = (
                np.zeros((len(to_raw), 0)) if space.penalties.any() else self._hidden(is_staying)
            )
            return runaway_signs(problem, is_staying, steps)
        if space.penalties.any():  # only the intercept is free to run off
            if np.ptp(self.y) or not problem.has_intercept:
                return None
            return np.eye(len(to_raw))[0] * np.sign(moves[0])
        likelihood = Likelihood(self.rows, self.y, self.weights, 2 * self.law.is_classifier, 1)
        how = separation(likelihood.constraints())
        return None if how is None else np.array([how.sign(row) for row in to_raw])

    def _hidden(self, is_staying: Mask) -> Floats:
        """A column for each step of the slopes that the effects can cancel in the staying rows."""
        kept = ~self.space.aliased
        if not (is_staying.any() and kept.any()):
            return np.eye(len(kept))[:, kept]
        left = _Coordinates(
            self.problem.with_columns(kept).take(np.flatnonzero(is_staying)), None, 0
        )
        steps = np.zeros((len(kept), len(left.null)))
        steps[kept] = (left.null * left.tangled / left.lengths).T
        return steps
