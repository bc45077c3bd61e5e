"""A model's fit to all the data, and the general path, which fits it to each resample."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.pipeline import Pipeline

from refold.data.containers import take
from refold.data.dataset import Dataset
from refold.data.errors import InputError, listed, shown
from refold.data.labels import Labels
from refold.data.types import Array, Floats, Ints
from refold.engine.streams import Stream
from refold.models.adapter.copies import seeded
from refold.models.adapter.fitting import copies_as_weights, fit_clone, model_name, shielded
from refold.models.adapter.many_fits import Failure, Refitter
from refold.models.adapter.parts import is_classifier
from refold.models.coefficients import parameters
from refold.models.coefficients.likelihood import Likelihood, logistic_covariance, separation
from refold.models.coefficients.parameters import coefficients, design_matrix, last_step
from refold.models.coefficients.readout import Readout
from refold.models.coefficients.whitened import WhitenedDesign
from refold.models.families import family_of
from refold.models.glm.absorb import NotConverged
from refold.models.least_squares import solve_minimum_norm
from refold.procedures.estimation.expressions import ExpressionReadout
from refold.procedures.estimation.logistic_levels import LogisticLevels, bias_of_indicators
from refold.schemes.scheme import Scheme
from refold.shortcuts.iterative import NOT_CONVERGED, has_converged, ran_out
from refold.statistics.callables import UNDEFINED, Outputs
from refold.statistics.coefficients import CoefficientExpressions
from refold.statistics.statistic import BoundStatistic, Evaluation

# A function of a fitted model, expressions of its coefficients, or None for the coefficients.
OfFit = Callable[[Any], Any] | str | Sequence[str] | Mapping[Any, str] | None

# A penalty counts as none if it is set no higher than the weakest that LogisticRegressionCV tries,
# C=1e4, and also shrinks no coefficient by over 0.1%.
_WEAKEST_PENALTY, _UNSEEN_SHRINKAGE = 1e-4, 1e-3
# A penalty that shrinks no coefficient by more than this share leaves the likelihood's curvature a
# good guide: by the same share, it then overstates the standard error.
_SLIGHT_SHRINKAGE = 0.1
_MORE_ITERATIONS = 20  # times `max_iter`, for a resample's fit
_NO_MAXIMUM = (
    "the features predict some rows' outcomes without error, so the likelihood has no maximum. For "
    "finite estimates, merge rare levels or penalise."
)


class FullFit:
    """The fit to all the data. Its outputs are those of `statistic`, or else its coefficients."""

    def __init__(
        self, model: Any, data: Dataset, statistic: OfFit, seed: int, in_blocks: bool
    ) -> None:
        try:
            self.model, self.data, self.seed = fit_clone(model, data, seed), data, seed
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"{model_name(model)} cannot be fitted to X and y: {error}") from error
        self.levels = LogisticLevels.of(self.model, data)
        if self.levels and self.levels.is_better_corrected(in_blocks):
            corrected = seeded(model, seed)
            last_step(corrected)._prefers_correction = True
            self.model = Refitter(corrected, seed).fit(data)
            self.levels = LogisticLevels(self.model, data)
        if self.levels:
            self.data = data = self.levels.to_resample(in_blocks)
        self.refitter = Refitter(seeded(model, seed), seed)
        parameters.keep_categories(self.refitter.template, self.model)
        _allow_more_iterations(self.refitter.template, self.model)
        self._read = statistic if callable(statistic) else partial(coefficients, X=data.X)
        self.is_coefficients, returned = statistic is None, self._read(self.model)
        if self.is_coefficients and not returned:
            raise InputError(
                f"{model_name(model)} has no coefficient to report: fixed effects are absorbed, "
                "and with them any term that is constant within their levels. Add a term that "
                "varies within them, or take a fixed effect out."
            )
        self._outputs = Outputs.of([returned])
        self.names = self._outputs.names("statistic")
        self.estimate = np.ravel(self._outputs.of_one(returned))
        self.expressions: CoefficientExpressions | None = None
        if not (statistic is None or callable(statistic)):
            self.expressions = CoefficientExpressions.of(statistic, self.names)
            self.names = self.expressions.labels
            self.estimate = self.expressions.values(self.estimate)
        self.divergence = np.zeros(len(self.names))  # each output's `ModelOutput.divergence`
        self.notes = list(self.levels.notes) if self.levels else []
        self.readout = self.readout_of(self.model, data, self.is_coefficients)
        self.likelihood: Likelihood | None = None  # where it could lack a maximum
        self.penalty = parameters.penalty(self.model)
        self._bias = self.levels.bias_left() if self.levels and self.readout else None
        if _absorbs(self.model):
            self._take_divergence()
            if self.levels and self.readout and not self.penalty:
                self.likelihood = self.levels.likelihood(self.readout.whitened.unweighted())
        elif self.readout and _can_separate(self.model):
            self._look_for_separation(self.readout)
        if ran_out(self.model) and not self.divergence.any():
            self.notes.append(NOT_CONVERGED)

    def read(self, model: Any) -> Floats:
        """The outputs of any fit."""
        values = self._as_returned(model)
        return self.expressions.values(values) if self.expressions else values

    def _as_returned(self, model: Any) -> Floats:
        """A fit's coefficients, or what the user's function returns for it."""
        return np.ravel(self._outputs.of_one(self._read(model)))

    def readout_of(self, model: Any, data: Dataset, is_coefficients: bool) -> Readout | None:
        """How the outputs depend on a fit's coefficients, if it has any to examine."""
        matrix = self._matrix if model is self.model else None
        design = design_matrix(model, shielded(model, data.X), data.design.weights, matrix)
        if design is None:
            return None
        whitened, scale = WhitenedDesign.of_fit(model, design, data.design.weights), 1.0
        if not (is_coefficients or is_classifier(model) or _can_separate(model)):
            linear, last = design @ parameters.parameters(model)[0], last_step(model)
            predicted = self.predictions if model is self.model else np.ravel(model.predict(data.X))
            is_linear = family_of(last).has_formula and last._distribution.is_linear
            if is_linear or np.allclose(linear, predicted, atol=1e-6 * np.ptp(data.y)):
                scale = float(max(np.std(data.y - predicted), 1e-6 * np.linalg.norm(linear))) or 1.0
        scale *= np.sqrt(whitened.weights.mean())
        shared = model, self.read, design, whitened, scale
        if self.expressions:
            read = self._as_returned
            return ExpressionReadout(*shared, expressions=self.expressions, read_coefficients=read)
        return Readout(*shared, is_coefficients)

    def _look_for_separation(self, readout: Readout) -> None:
        last = last_step(self.model)
        likelihood = _likelihood(self.model, readout.whitened, self.data)
        if self.penalty and _is_negligible(last, readout.whitened):
            self.penalty = None
        is_allowed_for = self.levels or getattr(last, "estimation", None) == "ml"
        if likelihood.n_classes == 2 and not (self.penalty or is_allowed_for):
            self._bias, notes = bias_of_indicators(readout.design, likelihood, readout.point)
            self.notes += notes
        found, cause = separation(likelihood.constraints()), self.what_separates
        if found and self.penalty:
            self.notes.append(f"{cause}, so only the penalty keeps the coefficients finite.")
        elif found:
            self.readout = readout.moderated(found)
            limits, self.divergence = self.readout.at_infinity(found)
            self.estimate = _in_the_limit(self.estimate, limits, self.divergence)
            self.notes.append(f"{cause}: {_NO_MAXIMUM}")
        self.likelihood = None if self.penalty else likelihood

    def _take_divergence(self) -> None:
        """Take a GLM's own word for what runs off, as `Likelihood` has no fixed effects."""
        if not last_step(self.model).separates_:
            return
        finite = parameters.with_parameters(self.model, parameters.parameters(self.model))
        self.divergence = np.sign(self.estimate - self.read(finite))
        self.readout = self.readout and replace(self.readout, fitted=finite)
        if self.divergence.any():
            self.notes.append(f"{self.what_separates}: {_NO_MAXIMUM}")

    @cached_property
    def bias(self) -> Floats | None:
        """The bias that the effects of many levels leave in the whitened coefficients, if any."""
        return None if self._bias is None or not self.readout else self.readout.whiten(self._bias)

    @cached_property
    def covariance(self) -> Floats | None:
        """That of the whitened coefficients by the likelihood, for a logistic fit of two classes.

        There is none if the data separate, or if a penalty does much of the work.
        """
        last, readout = last_step(self.model), self.readout
        is_logistic = _can_separate(last) and len(getattr(last, "classes_", ())) == 2
        if readout is None or not is_logistic or self.divergence.any():
            return None
        whitened = readout.whitened
        if self.levels and self.effects:
            found = self.levels.covariance(whitened.unweighted())
        else:
            likelihood = _likelihood(self.model, whitened, self.data)
            chances = expit(likelihood.linear(readout.point)[0])
            found = logistic_covariance(
                likelihood.rows, likelihood.weights, chances * (1 - chances)
            )
        if found is None or not self.penalty:
            return found
        slopes = whitened.to_parameters[int(last.fit_intercept) :]
        strength = family_of(last).penalty_weight(last, whitened.weights.sum())
        variances = (slopes @ found * slopes).sum(axis=1) / whitened.weights.mean()
        return found if strength * variances.max() <= _SLIGHT_SHRINKAGE else None

    @property
    def what_separates(self) -> str:
        return "The classes separate" if is_classifier(self.model) else "Counts of 0 separate"

    @property
    def remark(self) -> str:
        """For the heading: how the coefficients differ from plain ones in the columns' units."""
        if not parameters.has_coefficients(self.model):
            return ""
        ways, classes = [], np.asarray(getattr(self.model, "classes_", ())).tolist()
        if len(classes) == 2 and classes != [0, 1]:
            ways.append(f"for the class {shown(classes[1])}")
        if self.levels and self.levels.way:
            ways.append(self.levels.way)
        if self.penalty:
            ways.append(f"penalised ({self.penalty})")
        if scaled := parameters.rescaling(self.model):
            ways.append(f"those of {scaled}")
        if self.readout and not self.penalty:
            first_slope = parameters.has_intercept(last_step(self.model))
            is_tangled = self.readout.whitened.tangled[first_slope:]
            if is_tangled.sum() > 1:  # one alone is a constant column, which shares with none
                names = np.array(parameters.term_names(self.model, self.data.X))[is_tangled]
                ways.append(f"shared out by the solver among collinear columns ({listed(names)})")
        remarks = [f"the coefficients are {' and '.join(ways)}"] if ways else []
        if aliased := getattr(last_step(self.model), "aliased_", ()):
            cause = "the fixed effects or " * _absorbs(self.model)
            remarks.append(f"left out, as {cause}earlier terms explain them: {listed(aliased)}")
        return "; ".join(remarks)

    @cached_property
    def _matrix(self) -> Any:
        """The `ModelMatrix` of a GLM, which is costly to make; or None for any other model."""
        if not family_of(last_step(self.model)).has_formula:
            return None
        return parameters.model_matrix_of(self.model, shielded(self.model, self.data.X))

    @cached_property
    def predictions(self) -> Floats:
        if self._matrix and not is_classifier(self.model):
            last = last_step(self.model)
            return last._distribution.mean(last._linear_predictor(self._matrix))
        return np.ravel(self.model.predict(shielded(self.model, self.data.X)))

    @cached_property
    def residuals(self) -> Floats:
        return self.data.y - self.predictions

    @property
    def effects(self) -> tuple[Labels, ...]:
        """The fixed effects that the model absorbs, which `readout.design` is free of."""
        return self._matrix.effects if self._matrix else ()

    @cached_property
    def is_least_squares(self) -> bool:
        """Whether the fit projects any target onto the columns of `readout.design`."""
        if self.readout is None or self.penalty or _can_separate(self.model):
            return False
        last = last_step(self.model)
        if family_of(last).has_formula and (last is self.model or self.effects):
            return bool(last._distribution.is_linear)
        if family_of(self.model).has_basis:
            return True
        # Any other model is tried on noise, to which a step that reads the target would respond.
        whitened, X = self.readout.whitened, shielded(self.model, self.data.X)
        y = self.data.y
        noise = Stream(self.seed, "trial").generator().normal(0, y.std(), len(y))
        try:
            found = np.ravel(self.to_targets(noise).predict(X))
        except UNDEFINED:
            return False
        roots = np.sqrt(whitened.weights)
        expected = whitened.rows @ (noise * roots) @ whitened.rows
        missed = np.linalg.norm(found * roots - expected)
        return bool(missed < _UNSEEN_SHRINKAGE * np.linalg.norm(expected))

    def indices_of(self, outputs: list[int]) -> Callable[[Any], Floats]:
        """The statistic that gives these outputs' indices: their change, to first order."""
        assert self.readout is not None

        def reported(model: Any) -> Floats:
            return np.array(list(coefficients(model, self.data.X).values()))

        # Reported coefficients keep their meaning from fit to fit, which whitened ones do not.
        gradients = self.readout.directions[outputs].reshape(len(outputs), -1)
        of_reported = replace(self.readout, is_coefficients=True).directions
        weights = np.linalg.lstsq(of_reported.reshape(len(of_reported), -1).T, gradients.T)[0]
        start = reported(self.model)
        return lambda model: (reported(model) - start) @ weights

    def to_targets(self, y: Array) -> Any:
        """The model fitted to the same rows with other targets."""
        return self.refitter.fit(replace(self.data, y=y))


def _can_separate(fitted: Any) -> bool:
    return family_of(last_step(fitted)).can_separate(last_step(fitted))


def _allow_more_iterations(template: Any, fitted: Any) -> None:
    """If the fit to all the rows converged, give the resamples' fits the room to converge too.

    On unscaled features a default LogisticRegression can take nearly all of its `max_iter`, and
    half of the resamples then need a little more.
    """
    last = last_step(fitted)
    has_solver = all(hasattr(last, name) for name in ("coef_", "n_iter_", "max_iter"))
    if has_solver and _can_separate(last) and has_converged(last):
        last_step(template).max_iter = _MORE_ITERATIONS * last.max_iter


def _in_the_limit(values: Floats, limits: Floats, signs: Floats) -> Floats:
    """The outputs of a fit that separates, given what `Readout.at_infinity` says of them.

    The difference of two coefficients that run off together reads as NaN, but has a finite limit.
    """
    return np.where((signs == 0) & ~np.isnan(values), values, limits)


def _absorbs(fitted: Any) -> bool:
    """Whether the model has fixed effects."""
    last = last_step(fitted)
    return family_of(last).has_formula and bool(last.coding_.formula.effects)


def _likelihood(fitted: Any, whitened: WhitenedDesign, data: Dataset) -> Likelihood:
    offset = parameters.offset_of(fitted, data.X)
    return Likelihood.of(last_step(fitted), whitened, data.y, offset)


def _is_negligible(last: Any, whitened: WhitenedDesign) -> bool:
    """Whether a penalty is tiny, both as it is set and beside what the data say."""
    penalty_weight = family_of(last).penalty_weight
    setting, strength = penalty_weight(last, 1.0), penalty_weight(last, whitened.weights.sum())
    variances = (whitened.to_parameters[int(last.fit_intercept) :] ** 2).sum(axis=1)
    # To first order, a ridge shrinks a coefficient by the share strength × variance.
    return bool(setting <= _WEAKEST_PENALTY and strength * variances.max() <= _UNSEEN_SHRINKAGE)


class Refitting:
    """What stands in for a `ResampleShortcut` when each declines, for the `reason` given."""

    smooth = False

    def __init__(self, fit: FullFit, reason: str) -> None:
        self.fit, self.path = fit, f"general (refitting: {reason})"

    def bind(self, scheme: Scheme) -> BoundStatistic:
        item_bytes = 16 * len(self.fit.names)
        return BoundStatistic(partial(self._evaluate, scheme), item_bytes, self.path, False)

    def _evaluate(self, scheme: Scheme, chunk: range) -> Evaluation:
        fit, offsets = self.fit, np.zeros(len(self.fit.names))
        if scheme.is_identity:
            return Evaluation(fit.estimate[:, np.newaxis], offsets)
        values, failure, n_separated = np.full((len(offsets), len(chunk)), np.nan), None, 0
        for column, replicate in enumerate(chunk):
            found = fit.refitter.attempt(self._replicate, scheme, replicate, tolerated=UNDEFINED)
            if isinstance(found, Failure):
                failure = f"{type(found.error).__name__}: {found.error}"
            else:
                values[:, column], separates = found
                n_separated += separates
        return Evaluation(values, offsets, failure=failure, n_separated=n_separated)

    def _replicate(self, scheme: Scheme, replicate: int) -> tuple[Floats, bool]:
        """The outputs of one resample's fit, and whether that resample separates."""
        fit = self.fit
        if scheme.redraws_residuals:
            errors = scheme.errors(fit.residuals)(range(replicate, replicate + 1))
            return fit.read(fit.to_targets(fit.predictions + errors[0])), False
        rows = scheme.rows(replicate)
        is_conditional = fit.levels and fit.levels.plan.conditioned is not None
        drawn = copies_as_weights(fit.data, rows) if is_conditional else (fit.data, rows)
        model = fit.refitter.fit(*drawn)
        if len(getattr(model, "classes_", ())) < len(getattr(fit.model, "classes_", ())):
            raise ValueError("a class is missing from the resample")
        model = self._with_every_level(model, rows) if fit.readout else model
        at_infinity = fit.readout and self._at_infinity(model, fit.readout, rows)
        # If the fit to all the rows did not converge either, a note says so for them all.
        if ran_out(model) and not (at_infinity or ran_out(fit.model)):
            raise NotConverged("the solver did not converge, so raise max_iter")
        values = fit.read(model)
        if fit.readout is None:
            return values, False
        if at_infinity:
            values = _in_the_limit(values, *at_infinity)
        lost = fit.readout.whitened.lost(rows, fit.readout.directions)
        separates = at_infinity is not None or getattr(last_step(model), "separates_", False)
        return np.where(lost, np.nan, values), separates

    def _with_every_level(self, model: Any, rows: Ints) -> Any:
        """The fit, with terms for the levels that its rows lack, so `coef_` keeps its order."""
        last, original, X = last_step(model), last_step(self.fit.model), self.fit.data.X
        if not family_of(last).has_basis or len(last.coef_) >= len(original.coef_):
            return model
        if self.fit.is_coefficients or last.basis_.columns != original.basis_.columns:
            return model
        complete = parameters.with_last_step(model, original)
        design = design_matrix(complete, shielded(model, X))
        assert design is not None
        solution = solve_minimum_norm(design[rows], model.predict(take(X, rows)))
        return parameters.with_parameters(complete, solution[np.newaxis])

    def _at_infinity(self, model: Any, whole: Readout, rows: Ints) -> tuple[Floats, Floats] | None:
        """`Readout.at_infinity` for a fit to these rows, if they separate."""
        fit = self.fit
        if fit.likelihood is None or _absorbs(model):  # a GLM then finds what runs off by itself
            return None
        rows = np.flatnonzero(np.bincount(rows))
        if isinstance(model, Pipeline):  # its terms are learned anew from the rows
            readout = fit.readout_of(model, fit.data.take(rows), is_coefficients=False)
            if readout is None:
                return None
            likelihood = Likelihood.of(last_step(model), readout.whitened, fit.data.y[rows])
            constraints = likelihood.constraints()
        else:
            readout, constraints = replace(whole, fitted=model), fit.likelihood.constraints(rows)
        how = separation(constraints)
        return None if how is None else readout.moderated(how).at_infinity(how)
