"""Each kind of least-squares model, as the regression that `resamples` bootstraps."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from refold.data.errors import is_real_number
from refold.data.labels import Labels
from refold.models.coefficients.parameters import parameters, with_ones
from refold.models.coefficients.whitened import WhitenedDesign
from refold.models.columns import read_columns
from refold.models.glm.absorb import FixedEffects
from refold.models.products import times
from refold.schemes.scheme import Scheme
from refold.shortcuts.contract import Declined, Elsewhere, ResampleJob, ResampleShortcut
from refold.shortcuts.linear.resamples import (
    FittedRegression,
    ResampledCoefficients,
    can_store_sums,
)
from refold.statistics.statistic import BoundStatistic

_MOST_LEVELS = 60  # of fixed effects that get columns; more are quicker to step
_EXACT = 1e-4  # standard errors, by which a fit may miss the solution through rounding


def of_linear(job: ResampleJob) -> ResampleShortcut:
    """The shortcut for `Linear`."""
    fitted, readout = _bare(job), job.readout
    basis = fitted.basis_
    if fitted.alpha and (fitted.scale or fitted.degree > 1 or basis.text):
        raise Declined("the penalty depends on the resample")
    design = readout.design if readout else with_ones(basis.expand(read_columns(job.data.X)))
    roots = np.append(0, np.sqrt(fitted.alpha) / basis.units)
    residuals, names = times(design, -fitted.working_coef_), ["intercept", *basis.names]
    residuals += job.data.y
    return ResampledCoefficients(
        job, FittedRegression(design, roots, residuals, names, basis.reported)
    )


def of_scikit_learn(job: ResampleJob) -> ResampleShortcut:
    """The shortcut for LinearRegression and Ridge, if the fit is the exact solution."""
    fitted, readout, alpha = _bare(job), job.readout, getattr(job.fitted, "alpha", 0.0)
    if fitted.positive or not is_real_number(alpha):
        raise Declined(f"{type(fitted).__name__} has positive=True, or several penalties")
    if readout is None or (len(readout.whitened.null) and not alpha):
        raise Declined("the columns are collinear, or too many")
    point, residuals = parameters(fitted)[0], job.data.y - np.ravel(fitted.predict(job.data.X))
    roots = np.sqrt(alpha) * (np.arange(len(point)) >= fitted.fit_intercept)
    found = ResampledCoefficients(job, FittedRegression(readout.design, roots, residuals, ()))
    missed = found.penalty_gradient - (roots**2 * point) @ found.to_working
    if not np.abs(missed).max() <= _EXACT * found.residuals.std():
        raise Declined(f"{type(fitted).__name__} does not give the exact fit on these features")
    return found


def of_formula(job: ResampleJob) -> ResampleShortcut:
    """The shortcut for a GLM of the gaussian family."""
    fitted, readout, data = _bare(job), job.readout, job.data
    if not fitted._distribution.is_linear:
        raise Elsewhere("the fit is not least squares")
    if readout is None or (len(readout.whitened.null) and not fitted.alpha):
        raise Declined("the columns are collinear, or too many")
    matrix, names = fitted._model_matrix(data.X, data.y), fitted.coding_.names
    roots = np.sqrt(fitted.alpha) * (np.arange(len(names)) >= fitted.fit_intercept)
    left = matrix.response - times(matrix.matrix, fitted.parameters_)
    left -= 0 if matrix.offset is None else matrix.offset
    if not matrix.effects:
        return ResampledCoefficients(job, FittedRegression(readout.design, roots, left, names))
    if job.read:
        raise Declined("the statistic may read the fixed effects")
    left = FixedEffects(matrix.effects, data.design.weights).remove(left)
    within = ResampledCoefficients(job, FittedRegression(readout.design, roots, left, names))
    return _BesideEffects(job, within, matrix.effects)


def _bare(job: ResampleJob) -> Any:
    if isinstance(job.fitted, Pipeline):
        raise Elsewhere("the model is inside a pipeline")
    return job.fitted


class _BesideEffects(ResampleShortcut):
    """The slopes of a regression with fixed effects.

    If the rows stay, the effects can be taken out once and for all. If units are drawn, so can an
    effect whose levels each lie within one unit. The other effects need a column for each level.
    """

    def __init__(self, job: ResampleJob, within: ResampledCoefficients, effects: Sequence[Labels]):
        self._job, self._within, units = job, within, job.units
        self._nested, self._spanning = units.as_labels().nested_and_spanning(effects)
        n_levels = sum(labels.n_levels for labels in self._spanning)
        self._has_few_levels = n_levels <= _MOST_LEVELS
        self.smooth = self._has_few_levels and can_store_sums(units, len(within.rows) + n_levels)

    def bind(self, scheme: Scheme) -> BoundStatistic:
        stays = scheme.is_identity or scheme.redraws_residuals
        return (self._within if stays or not self._spanning else self._for_pairs).bind(scheme)

    @cached_property
    def _for_pairs(self) -> ResampleShortcut:
        weights = self._job.data.design.weights
        if not self._has_few_levels:
            from refold.shortcuts.glm.resamples import ResampledGlm

            return ResampledGlm(self._job)
        columns = np.vstack([np.eye(each.n_levels)[:, each.codes] for each in self._spanning]).T
        if self._nested:
            columns = FixedEffects(self._nested, weights).remove(columns)
            columns = columns[:, np.abs(columns).max(axis=0) > 1e-9]  # the others are rounding
        if not columns.size:
            return self._within
        return self._within.with_nuisance(WhitenedDesign.of(columns, weights).rows)
