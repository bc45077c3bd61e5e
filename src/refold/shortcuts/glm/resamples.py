"""The coefficients of a GLM on every resample, each stepped from those of all the data."""

from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from refold.data.types import Floats, Mask
from refold.engine.blas import one_blas_thread
from refold.engine.run import CHUNK_BYTES
from refold.models.adapter.parts import children
from refold.models.coefficients.parameters import parameters, with_parameters
from refold.models.families import family_of
from refold.models.glm.conditional import conditional_binomial
from refold.models.glm.matrix import ModelMatrix
from refold.models.glm.solver import set_aside_levels
from refold.schemes.scheme import Scheme
from refold.shortcuts.contract import (
    Declined,
    ResampleJob,
    ResampleShortcut,
    feature_columns,
    steps_of,
)
from refold.shortcuts.glm.objective import Fits
from refold.shortcuts.glm.problem import Problem, read_settings
from refold.shortcuts.glm.stepping import LONG_JOB, Preconditioner, bytes_of_a_fit, minimise
from refold.shortcuts.glm.uniqueness import Curvature, drift
from refold.shortcuts.iterative import NOT_CONVERGED, STOPS_SHORT, has_converged
from refold.statistics.callables import UNDEFINED
from refold.statistics.statistic import BoundStatistic, Evaluation

_PATH = "compiled (all resamples stepped together)"
_NEAR = 0.5  # standard errors, by which the model's own fit may miss the optimum in any direction


def _conditioned(problem: Problem, matrix: ModelMatrix, effect: int) -> Problem:
    """The problem given the events in each level of one effect, for resamples of whole levels."""
    is_used = (
        np.ones(len(matrix.response), bool) if problem.weights is None else problem.weights > 0
    )
    set_aside_levels(matrix, problem.settings.law, is_used)
    law = conditional_binomial(matrix.effects[effect], matrix.response, is_used)
    others = matrix.effects[:effect] + matrix.effects[effect + 1 :]
    objective = replace(problem.objective, law=law, effects=others, is_compiled=False)
    # A level's rows share one weight, so no fit may set some of them aside.
    settings = replace(problem.settings, law=replace(law, extremes=()))
    return replace(problem, settings=settings, objective=objective)


class ResampledGlm(ResampleShortcut):
    """Each resample's optimum. One that may have none is left to the general path."""

    smooth = False
    _absorbs = False  # whether the model has fixed effects, in the objective or conditioned away

    def __init__(self, job: ResampleJob) -> None:
        settings, self._strength = read_settings(job.fitted)
        steps, data, self.job = steps_of(job.fitted), job.data, job
        if len(steps) > 2 or any(isinstance(step, Pipeline) for step in children(job.fitted)):
            raise Declined("the pipeline has more than a scaler and the model")
        with np.errstate(all="ignore"), one_blas_thread():
            if family_of(job.fitted).has_formula:
                matrix = job.fitted._model_matrix(data.X, data.y)
                if matrix.effects and job.read:
                    raise Declined("the statistic may read the fixed effects")
                problem = Problem.of_formula(settings, matrix, data, is_large=True)
                self._absorbs, conditioned = bool(matrix.effects), job.fitted._plan.conditioned
                if conditioned is not None:
                    problem = _conditioned(problem, matrix, conditioned)
            else:
                problem = Problem.of(settings, feature_columns(data).numeric, data, is_large=True)
            self._prepare(problem, data.y)

    def _prepare(self, problem: Problem, y: Any) -> None:
        """Find the optimum on all the rows, and decline unless it is the model's own fit."""
        job, objective, self._problem = self.job, problem.objective, problem
        y = y if problem.classes is None else np.searchsorted(problem.classes, y)
        self._y, self._shared = np.array(y, float, ndmin=2), Preconditioner(objective)
        start, self._curvature = problem.start(self._y[0]), None
        if not self._strength and objective.n_dense >= len(y):
            raise Declined("there are more coefficients than rows, and no penalty")
        if (job.readout or not self._strength) and not self._absorbs:
            self._curvature = Curvature(objective, problem.weights, self._y[0], start)
            if self._curvature.is_collinear and not self._strength:
                raise Declined("the columns are collinear, or nearly")
        fits, moments, self._optimum, is_sure = self._solve(
            self._shared, np.ones((1, len(y))), start
        )
        if not is_sure.all():
            raise Declined("the data separate, or nearly")
        # The replicates centre on the model's own fit, which may be corrected, or a little off.
        self._shift = parameters(job.fitted) - self._parameters(self._optimum, moments)[0]
        if problem.settings.solver_tolerance is not None:
            self._check_real_fit(fits)
        self._shared = self._shared.settled(self._optimum, fits)
        self._estimate = job.read(job.fitted) if job.read else parameters(job.fitted).ravel()

    def _check_real_fit(self, fits: Fits) -> None:
        objective, fitted = self._problem.objective, self.job.fitted
        real = objective.linear(self._problem.point_of(fitted))[0]
        optimal = objective.linear(self._optimum)
        gaps, weights = (real - optimal[0]) / objective.unit, fits.weights[0] / fits.weights.mean()
        curvatures = objective.curvatures(self._y, optimal)[0]
        distance = np.einsum("ki,kli,li,i", gaps, curvatures, gaps, weights)
        is_close = distance <= _NEAR**2 and self._problem.agree(real, optimal[0])
        if not (is_close and (objective.law.is_linear or has_converged(fitted))):
            raise Declined(STOPS_SHORT, () if is_close else (NOT_CONVERGED,))
        if len(self._shift) > 1 and not np.allclose(self._shift.sum(axis=0), 0, atol=1e-6):
            raise Declined("the solver's coefficients do not add up to 0 over the classes")

    def _solve(
        self, shared: Preconditioner, counts: Floats, start: Floats
    ) -> tuple[Fits, Any, Floats, Mask]:
        """The fits, what any scaler learns in each, their optima, and which of those are sure."""
        problem, objective = self._problem, self._problem.objective
        moments = problem.moments(counts) if any(problem.settings.scaling) else None
        fits, is_sure = problem.fits(counts, self._y, np.zeros(len(counts), np.intp))
        fits = replace(fits, ridge=fits.ridge * self._strength)
        tolerance = problem.settings.tolerance
        points, is_sure = minimise(shared, fits, start, tolerance, np.flatnonzero(is_sure))
        if self._absorbs:
            spreads = np.sqrt(np.square(objective.rows).mean(axis=0))[:, np.newaxis]
            drifts = drift(shared, fits, points, is_sure)[: objective.n_dense]
            is_sure &= (np.abs(drifts * spreads) < 1).all(axis=0)
        elif self._curvature:
            # A penalty keeps a fit finite, but gives a value even where no drawn row bears on it.
            can_run_off = problem.settings.is_weak(self._strength / 2, problem.weights)
            can_run_off &= objective.law.can_separate
            is_sure = self._curvature.is_curved(fits, points if can_run_off else None, is_sure)
        return fits, moments, points, is_sure

    def _parameters(self, points: Floats, moments: Any) -> Floats:
        """The model's `parameters` at each point, as (fits, its linear predictors, columns)."""
        problem, objective = self._problem, self._problem.objective
        found = points[: objective.n_dense].T.reshape(points.shape[1], objective.n_outputs, -1)
        found, scaling = objective.contrasts.T @ found, problem.settings.scaling
        if problem.settings.is_centred:
            origins = moments[0][:, np.newaxis] if scaling.centres else -problem.means
            found[..., 0] += (found * origins)[..., 1:].sum(axis=2)
        return found * np.sqrt(moments[1])[:, np.newaxis] if scaling.scales else found

    def bind(self, scheme: Scheme) -> BoundStatistic:
        if scheme.redraws_residuals:
            raise Declined("the targets are drawn anew")
        # Each batch holds the GIL for a fixed time, so it has as many fits as memory allows. But
        # a jackknife has so few that this would leave nothing to share.
        problem = self._problem
        is_plain = self.job.units.of_row is None and problem.settings.class_weight is None
        copies = 1 if is_plain and not problem.objective.effects else 2
        size = bytes_of_a_fit(problem.objective, copies)
        evaluate = partial(self._evaluate, scheme)
        most = max(CHUNK_BYTES // (4 * size), 8) if scheme.is_jackknife else None
        return BoundStatistic(evaluate, size, _PATH, not self.job.read, 8, most)

    def _evaluate(self, scheme: Scheme, chunk: range) -> Evaluation:
        job, offsets, failure = self.job, np.zeros(len(self._estimate)), None
        if scheme.is_identity:
            return Evaluation(self._estimate[:, np.newaxis].copy(), offsets)
        counts = scheme.counts(chunk, np.float64)
        counts = counts if job.units.of_row is None else counts.take(job.units.of_row, axis=1)
        shared = copy(self._shared)
        shared.is_long = max(scheme.n_wanted, chunk.stop) * counts.shape[1] > LONG_JOB
        with np.errstate(all="ignore"):
            _, moments, points, is_sure = self._solve(shared, counts, self._optimum)
            found = self._parameters(points, moments) + self._shift
        if job.read is None:
            return Evaluation(found.reshape(len(chunk), -1).T, offsets, in_doubt=~is_sure)
        values = np.full((len(offsets), len(chunk)), np.nan)
        for column in np.flatnonzero(is_sure).tolist():
            try:
                values[:, column] = job.read(self._model(found, moments, column))
            except UNDEFINED as error:
                failure = f"{type(error).__name__}: {error}"
        return Evaluation(values, offsets, failure=failure, in_doubt=~is_sure)

    def _model(self, found: Floats, moments: Any, column: int) -> Any:
        """The model as if it had been fitted to one resample."""
        model, problem = with_parameters(self.job.fitted, found[column]), self._problem
        if moments is None:
            return model
        original = steps_of(model)[0]
        scaler, slopes = copy(original), slice(problem.first, None)
        scaler.mean_ = (moments[0][column] + problem.means)[slopes]
        if scaler.with_std:
            scaler.var_ = moments[1][column, slopes]
            scaler.scale_ = np.sqrt(scaler.var_)
        model.steps = [(name, scaler if step is original else step) for name, step in model.steps]
        return model
