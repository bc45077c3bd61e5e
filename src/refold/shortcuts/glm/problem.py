"""What a model minimises, in the terms of `Objective`: its columns, row weights and penalty."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack
from sklearn.utils.class_weight import compute_class_weight

from refold.data.dataset import Dataset
from refold.data.errors import is_real_number
from refold.data.types import Array, Floats, Ints, Mask
from refold.engine.run import map_in_parts
from refold.models.families import family_of
from refold.models.glm.absorb import FixedEffects
from refold.models.glm.distributions import BINOMIAL, DISTRIBUTIONS, GAUSSIAN, POISSON, Distribution
from refold.models.glm.matrix import ModelMatrix
from refold.shortcuts.contract import Declined, Elsewhere, steps_of
from refold.shortcuts.glm.objective import Fits, Multinomial, Objective
from refold.shortcuts.iterative import Scaling, is_near, logistic_penalty, read_scaler

_TIGHTEST, _LOOSEST = 1e-9, 1e-6  # errors of the linear predictor
_ABSORBED = 1e-7  # a smaller share of a column that is left may be rounding
_NEGLIGIBLE = 0.99e-4  # any ridge that is weaker than C=1e4, the last of the usual grid
_LEAST_SPREAD = 0.5  # of a linear predictor, for `is_near`
_FARTHEST_CHANCE = 0.02  # where the log odds spread widely, a small share of them is not enough
_CANCELLED = 1e-6  # a variance that is a smaller share of the mean square is computed again


@dataclass(frozen=True)
class GlmSettings:
    """Everything about a candidate but the strength of its penalty."""

    law: Distribution
    has_intercept: bool = True
    scaling: Scaling = Scaling(False, False)  # noqa: RUF009
    class_weight: Any = None
    intercept_ridge: float = 0.0  # beside the slopes' 1
    grows_with_weight: bool = False  # whether the penalty is set against the mean loss
    solver_tolerance: float | None = None  # None if the model's own fit is exact

    @property
    def tolerance(self) -> float:
        """The error that the shortcut allows itself: far less than the model's solver does."""
        return float(np.clip((self.solver_tolerance or 0) / 100, _TIGHTEST, _LOOSEST))

    def is_weak(self, strength: Any, weights: Floats | None) -> Any:
        """Whether a penalty cannot be relied on to keep a fit finite."""
        scale = 1 if weights is None or self.grows_with_weight else weights.mean()
        return strength < _NEGLIGIBLE * scale

    @property
    def is_centred(self) -> bool:
        """Whether a free intercept lets the columns be centred."""
        return self.has_intercept and not self.intercept_ridge


def _of_logistic(model: Any) -> tuple[GlmSettings, float]:
    l1_ratio, inverse = logistic_penalty(model)
    if l1_ratio:
        raise Elsewhere("the penalty is not a ridge")
    settings = GlmSettings(BINOMIAL, bool(model.fit_intercept), class_weight=model.class_weight)
    if model.solver == "liblinear" and model.fit_intercept:  # it penalises the intercept too
        if not (is_real_number(model.intercept_scaling) and model.intercept_scaling > 0):
            raise Declined("intercept_scaling is not a positive number")
        settings = replace(settings, intercept_ridge=float(model.intercept_scaling) ** -2)
    return _with_tolerance(settings, model), 1 / inverse


def _of_poisson(model: Any) -> tuple[GlmSettings, float]:
    settings = GlmSettings(POISSON, bool(model.fit_intercept), grows_with_weight=True)
    return _with_tolerance(settings, model), model.alpha


def _of_glm(model: Any) -> tuple[GlmSettings, float]:
    if not (isinstance(model.family, str) and model.family in DISTRIBUTIONS):
        raise Declined("the family is not known")
    return GlmSettings(DISTRIBUTIONS[model.family]), model.alpha


def _of_least_squares(model: Any) -> tuple[GlmSettings, float]:
    if model.positive:
        raise Declined(f"{type(model).__name__} has positive=True")
    settings = GlmSettings(GAUSSIAN, bool(model.fit_intercept), solver_tolerance=0.0)
    return settings, getattr(model, "alpha", 0.0)


def _with_tolerance(settings: GlmSettings, model: Any) -> GlmSettings:
    if not is_real_number(model.tol):
        raise Declined("tol is not a number")
    return replace(settings, solver_tolerance=float(model.tol))


_READERS: dict[str, Callable[[Any], tuple[GlmSettings, float]]] = {
    "LogisticRegression": _of_logistic,
    "PoissonRegressor": _of_poisson,
    "GLM": _of_glm,
    "LinearRegression": _of_least_squares,
    "Ridge": _of_least_squares,
}


def read_settings(candidate: Any) -> tuple[GlmSettings, float]:
    """A candidate's settings, and the weight of its ridge beside the negative log-likelihood."""
    model, scaling = read_scaler(candidate)
    settings, strength = _READERS[type(model).__name__](model)
    if not (is_real_number(strength) and 0 <= strength < np.inf):
        raise Declined("alpha is not one number from 0 up")
    if family_of(model).has_formula and model is not candidate:
        raise Declined("the GLM is inside a pipeline")
    if scaling.centres and not settings.is_centred:
        raise Declined("a scaler centres the columns, and the model has no free intercept")
    return replace(settings, scaling=scaling), float(strength)


@dataclass(frozen=True, eq=False)
class Problem:
    """One model's likelihood on all the rows, from which any batch of fits is made."""

    settings: GlmSettings
    objective: Objective
    means: Floats  # that were taken off the columns
    weights: Floats | None
    classes: Array | None = None

    @classmethod
    def of(cls, settings: GlmSettings, x: Floats, data: Dataset, is_large: bool) -> "Problem":
        """The problem on these columns, to which it adds any intercept's."""
        law, first, classes = settings.law, int(settings.has_intercept), None
        means = np.zeros(x.shape[1] + first)
        rows = np.empty((len(x), len(means)))

        def fill(part: slice) -> None:
            rows[part, :first] = 1
            np.subtract(x[part], means[first:], out=rows[part, first:])

        if settings.is_centred:
            sums = map_in_parts(lambda at: np.einsum("ij->j", x[at]), len(x), x[0].nbytes)
            means[1:] = np.sum(sums, axis=0) / len(x)
        map_in_parts(fill, len(x), 4 * rows[0].nbytes)
        unit = float(np.std(data.y) or 1) if law.is_linear else 1.0
        objective = Objective(rows, law, np.zeros(len(x)), is_compiled=is_large, unit=unit)
        if law.is_classifier:
            classes = np.unique(data.y)
            if len(classes) > 2:
                objective = Multinomial(rows, law, objective.offset, n_classes=len(classes))
        elif not law.allows(data.y).all():
            raise Declined(f"the target is not {law.needs}")
        return cls(settings, objective, means, data.design.weights, classes)

    @classmethod
    def of_formula(
        cls, settings: GlmSettings, matrix: ModelMatrix, data: Dataset, is_large: bool
    ) -> "Problem":
        """The problem on a GLM's matrix."""
        law, x = settings.law, matrix.matrix[:, int(matrix.has_intercept) :]
        if not matrix.matrix.shape[1]:
            raise Declined("the formula has no coefficients")
        if matrix.effects:
            # The effects make up for what is taken off, and the slopes then hardly depend on them.
            y, weights = matrix.response, data.design.weights
            curvatures = law.curvature(y, law.first_guess(y)) * (1 if weights is None else weights)
            within = FixedEffects(matrix.effects, curvatures).remove(x)
            if not (within.std(axis=0) > _ABSORBED * x.std(axis=0)).all():
                raise Declined("the fixed effects explain a column")
            x = within
        problem = cls.of(replace(settings, has_intercept=matrix.has_intercept), x, data, is_large)
        if problem.objective.n_outputs > 1:
            raise Declined("the response has more than two classes")
        offset = np.zeros(len(x)) if matrix.offset is None else np.array(matrix.offset, float)
        objective = replace(problem.objective, offset=offset, effects=matrix.effects)
        return replace(problem, objective=objective)

    @property
    def first(self) -> int:
        """The position of the first slope."""
        return int(self.settings.has_intercept)

    def start(self, y: Floats) -> Floats:
        """About the point of the fit that has no slopes, as one column."""
        objective = self.objective
        point = np.zeros((objective.size, 1))
        weights = np.ones(len(y)) if self.weights is None else self.weights
        level = np.nan_to_num(objective.level(y, weights), posinf=0, neginf=0)[:, np.newaxis]
        if self.settings.has_intercept:
            point[: objective.n_dense : objective.rows.shape[1]] = level
        elif objective.effects:
            point[objective.n_dense :][: objective.effects[0].n_levels] = level
        return point

    def fits(self, counts: Floats, y: Floats, target: Ints) -> tuple[Fits, Mask]:
        """The fits to rows taken `counts` times, under a ridge of strength 1. It reuses `counts`.

        The mask marks those that have an intercept to find, because they have every outcome.
        """
        settings, objective = self.settings, self.objective
        ridge = np.ones((len(counts), objective.rows.shape[1]))
        if settings.scaling.scales:
            ridge = self.moments(counts)[1]
        ridge[:, : self.first] = settings.intercept_ridge
        weights = counts if self.weights is None else np.multiply(counts, self.weights, out=counts)
        if objective.effects:
            self._set_aside_levels(weights, y[target] if len(y) > 1 else y)
        totals = self._totals(weights, y, target)
        if settings.grows_with_weight:
            ridge *= weights.sum(axis=1, keepdims=True)
        if settings.class_weight is not None:
            codes = y.astype(np.intp)
            factors = np.nan_to_num(self._class_weights(totals), posinf=0)
            weights *= np.take_along_axis(factors, codes[target] if len(y) > 1 else codes, axis=1)
            totals = totals * factors
        penalties = np.zeros((objective.size, len(counts)))
        penalties[: objective.n_dense].reshape(objective.n_outputs, *ridge.T.shape)[:] = ridge.T
        return Fits(weights, y, target, penalties), totals.min(axis=1, initial=1) > 0

    def _totals(self, weights: Floats, y: Floats, target: Ints) -> Floats:
        """Each fit's weight in each class, or away from each extreme of the response."""
        if self.classes is None:
            kinds = y[:, np.newaxis] != np.array(self.settings.law.extremes)[:, np.newaxis]
        else:
            kinds = y[:, np.newaxis] == np.arange(len(self.classes))[:, np.newaxis]
        # np.dot frees the GIL, where @ holds it if the result is small.
        if len(y) == 1:
            return np.dot(weights, kinds[0].T.astype(float))
        firsts = np.searchsorted(target, np.arange(len(y) + 1))
        parts = zip(firsts, firsts[1:], kinds.astype(float), strict=False)
        return np.vstack([np.dot(weights[start:stop], kind.T) for start, stop, kind in parts])

    def _class_weights(self, totals: Floats) -> Floats:
        given = self.settings.class_weight
        if isinstance(given, str) and given == "balanced":
            return totals.mean(axis=1, keepdims=True) / totals
        try:
            factors = compute_class_weight(given, classes=self.classes, y=self.classes)
        except (TypeError, ValueError) as error:
            raise Declined("class_weight does not suit the classes") from error
        return np.broadcast_to(factors, totals.shape)

    def _set_aside_levels(self, weights: Floats, y: Floats) -> None:
        """Give no weight to levels whose responses are all at one extreme, as `fit_glm` does."""
        objective, count = self.objective, weights.size + 1
        while self.settings.law.extremes and count > (count := int(np.count_nonzero(weights))):
            for extreme in self.settings.law.extremes:
                has_other = (objective.members @ (weights * (y != extreme)).T > 0).T
                for levels in objective.levels:
                    weights *= has_other.take(levels, axis=1)

    @cached_property
    def _squares(self) -> Floats:
        return np.square(self.objective.rows)

    def moments(self, counts: Floats) -> tuple[Floats, Floats]:
        """The means and variances that a scaler learns, as (fits, columns). It takes no weights.

        As in StandardScaler, a constant column has the variance 1.
        """
        rows, sizes = self.objective.rows, counts.sum(axis=1, keepdims=True)
        means, squares = counts @ rows / sizes, counts @ self._squares / sizes
        variances = squares - means**2
        variances[:, : self.first] = 1
        for fit, column in np.argwhere(variances <= _CANCELLED * squares).tolist():
            values = rows[:, column] - rows[counts[fit].argmax(), column]
            values -= np.average(values, weights=counts[fit])
            variances[fit, column] = np.average(values**2, weights=counts[fit]) or 1.0
        return means, variances

    def reduced(self, counts: Floats | None) -> "Problem":
        """The same problem on no more columns than rows, scaled for the fit with these `counts`.

        A ridge sees the columns only through the inner products of the rows.
        """
        settings, x = self.settings, self.objective.rows[:, self.first :]
        if counts is not None:
            x = x * self.moments(counts[np.newaxis])[1][0, self.first :] ** -0.5
        root, order, rank, _ = lapack.dpstrf(x @ x.T, lower=True)
        rows = np.ones((len(x), self.first + rank))
        rows[order - 1, self.first :] = np.tril(root)[:, :rank]
        unscaled = replace(settings, scaling=Scaling(False, False))
        return replace(self, settings=unscaled, objective=replace(self.objective, rows=rows))

    def agree(self, real: Floats, optimal: Floats) -> bool:
        """Whether a real fit's linear predictors, as (outputs, rows), are those of the optimum."""
        objective = self.objective
        if self.classes is not None:
            gaps = objective.predictions(real) - objective.predictions(optimal)
            if not np.abs(gaps).max() <= _FARTHEST_CHANCE:
                return False
        return is_near(real.T, optimal.T, _LEAST_SPREAD * objective.unit)

    def point_of(self, fitted: Any) -> Floats:
        """The point of a fit of scikit-learn's, as one column."""
        *scalers, model = steps_of(fitted)
        slopes, intercepts = np.atleast_2d(model.coef_).astype(float), model.intercept_
        for scaler in reversed(scalers):
            slopes /= scaler.scale_ if scaler.with_std else 1
            intercepts = intercepts - (slopes @ scaler.mean_ if scaler.with_mean else 0)
        if self.settings.has_intercept:
            slopes = np.column_stack([intercepts + slopes @ self.means[1:], slopes])
        return (self.objective.contrasts @ slopes).reshape(-1, 1)
