"""A model's fit to all the data, and its fit to any resample."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from itertools import compress
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from refold.data.containers import take
from refold.data.dataset import Dataset
from refold.data.errors import InputError, listed, shown
from refold.data.types import Array, Floats, Ints
from refold.models.adapter.fitting import (
    fit,
    fit_clone,
    is_classifier,
    model_name,
    seeded,
    shielded,
)
from refold.models.coefficients.likelihood import Likelihood
from refold.models.coefficients.parameters import (
    coefficients,
    design_matrix,
    has_coefficients,
    has_intercept,
    parameters,
    penalty,
    term_names,
    with_parameters,
)
from refold.models.coefficients.pipeline import (
    keep_categories,
    last_step,
    rescaling,
    with_last_step,
)
from refold.models.coefficients.readout import Readout
from refold.models.coefficients.separation import Separation, separation
from refold.models.coefficients.whitened import WhitenedDesign
from refold.models.families import family_of
from refold.schemes.scheme import Scheme
from refold.statistics.callables import UNDEFINED
from refold.statistics.outputs import Outputs
from refold.statistics.statistic import BoundStatistic, Evaluation

_NEGLIGIBLE = 1e-4  # a penalty below this, as in C=1e5, is the usual way to ask for none


class Fitted:
    """The fit to all the data, and what is read off it: `statistic`, or else the coefficients."""

    def __init__(
        self, model: Any, data: Dataset, statistic: Callable[[Any], Any] | None, seed: int
    ) -> None:
        try:
            self.model, self.data, self.seed = fit_clone(model, data, seed), data, seed
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"{model_name(model)} cannot be fitted to X and y: {error}") from error
        self.template = seeded(model, seed)
        keep_categories(self.template, self.model)
        self._read = statistic or partial(coefficients, X=data.X)
        self.is_coefficients, returned = statistic is None, self._read(self.model)
        self._outputs = Outputs.of([returned])
        self.names = self._outputs.names("statistic")
        self.estimate = np.ravel(self._outputs.of_one(returned))
        self.signs, self.notes = np.zeros(len(self.names)), tuple[str, ...]()
        self.readout = self._readout(self.model, data, statistic is None)
        self.likelihood: Likelihood | None = None  # where it could lack a maximum
        self.penalty = penalty(self.model)
        last = last_step(self.model)
        if self.readout and family_of(last).can_separate(last):
            self._look_for_separation(self.readout)

    def read(self, model: Any) -> Floats:
        return np.ravel(self._outputs.of_one(self._read(model)))

    def _readout(self, model: Any, data: Dataset, is_coefficients: bool) -> Readout | None:
        design = design_matrix(model, shielded(model, data.X))
        if design is None:
            return None
        terms, scale = WhitenedDesign.of_fit(model, design, data.design.weights), 1.0
        last = last_step(model)
        if not (is_coefficients or is_classifier(model) or family_of(last).can_separate(last)):
            linear = design @ parameters(model)[0]
            if np.allclose(linear, np.ravel(model.predict(data.X)), atol=1e-6 * np.ptp(data.y)):
                scale = max(np.std(data.y - linear), 1e-6 * np.linalg.norm(linear)) or 1.0
        scale *= np.sqrt(terms.weights.mean())
        return Readout(model, self.read, design, terms, scale, is_coefficients)

    def _look_for_separation(self, readout: Readout) -> None:
        last = last_step(self.model)
        likelihood = Likelihood.of(last, readout.whitened, self.data.y)
        if self.penalty and _is_negligible(last, readout.whitened):
            self.penalty = None
        found = separation(likelihood.demands())
        if found and self.penalty:
            self.notes = (f"{self.separates}, so only the penalty keeps the coefficients finite.",)
        elif found:
            self.readout = readout.moderated(found)
            limits, self.signs = self.readout.at_infinity(found)
            self.estimate = np.where(self.signs == 0, self.estimate, limits)
            self.notes = (
                f"{self.separates}: the features predict some rows' outcomes without error, so the "
                "likelihood has no maximum. For finite estimates, merge rare levels or penalise.",
            )
        self.likelihood = None if self.penalty else likelihood

    @property
    def separates(self) -> str:
        return "The classes separate" if is_classifier(self.model) else "Counts of 0 separate"

    @property
    def remarks(self) -> list[str]:
        """For the heading: how the coefficients differ from plain ones in the columns' units."""
        scaled = rescaling(self.model) if has_coefficients(self.model) else None
        classes = np.asarray(getattr(self.model, "classes_", ())).tolist()
        is_sided = has_coefficients(self.model) and len(classes) == 2
        words = [f"for the class {shown(classes[1])}"] if is_sided and classes != [0, 1] else []
        words += [f"penalised ({self.penalty})"] * bool(self.penalty)
        words += [f"those of {scaled}"] * bool(scaled)
        if self.readout and not self.penalty:
            is_tangled = self.readout.whitened.tangled[has_intercept(last_step(self.model)) :]
            if is_tangled.sum() > 1:  # one alone is a constant column, which shares with none
                names = list(compress(term_names(self.model, self.data.X), is_tangled))
                words.append(f"shared out by the solver among collinear columns ({listed(names)})")
        return [f"the coefficients are {' and '.join(words)}"] * bool(words)

    @cached_property
    def predictions(self) -> Floats:
        return np.ravel(self.model.predict(shielded(self.model, self.data.X)))

    def to_targets(self, y: Array) -> Any:
        """The model fitted to the same rows with other targets."""
        return fit(copy.deepcopy(self.template), replace(self.data, y=y), self.seed)

    def on_rows(self, rows: Ints) -> tuple[Floats, bool]:
        """The outputs of a fit to these rows, and whether it separates."""
        model = fit(copy.deepcopy(self.template), self.data, self.seed, rows)
        if len(getattr(model, "classes_", ())) < len(getattr(self.model, "classes_", ())):
            raise ValueError("a class is missing from the resample")
        if self.readout is None:
            return self.read(model), False
        model = self._with_every_level(model, rows)
        values, separated = self.read(model), self._separated(model, self.readout, rows)
        if separated:
            readout, found = separated
            limits, signs = readout.moderated(found).at_infinity(found)
            values = np.where(signs == 0, values, limits)
        lost = self.readout.whitened.lost(rows, self.readout.directions)
        return np.where(lost, np.nan, values), separated is not None

    def _with_every_level(self, model: Any, rows: Ints) -> Any:
        """`Linear` has no term for a level that it never saw, which would shift `coef_`."""
        last, original = last_step(model), last_step(self.model)
        if not family_of(last).has_basis or len(last.coef_) >= len(original.coef_):
            return model
        if self.is_coefficients or last.basis_.columns != original.basis_.columns:
            return model
        complete = with_last_step(model, original)
        design = design_matrix(complete, shielded(model, self.data.X))
        assert design is not None
        solution = np.linalg.lstsq(design[rows], model.predict(take(self.data.X, rows)))[0]
        return with_parameters(complete, solution[np.newaxis])

    def _separated(
        self, model: Any, whole: Readout, rows: Ints
    ) -> tuple[Readout, Separation] | None:
        if self.likelihood is None:
            return None
        rows = np.flatnonzero(np.bincount(rows))
        if not isinstance(model, Pipeline):
            readout, demands = replace(whole, fitted=model), self.likelihood.demands(rows)
        elif own := self._readout(model, self.data.take(rows), False):  # it learns its own terms
            readout = own
            demands = Likelihood.of(last_step(model), own.whitened, self.data.y[rows]).demands()
        else:
            return None
        found = separation(demands)
        return None if found is None else (readout, found)


def _is_negligible(last: Any, terms: WhitenedDesign) -> bool:
    """Whether a penalty is tiny, both as it is set and beside what the data say."""
    if hasattr(last, "C_"):
        return False
    setting = 1 / last.C if hasattr(last, "C") else last.alpha
    strength = setting if hasattr(last, "C") else setting * terms.weights.sum()
    variances = (terms.to_parameters[int(last.fit_intercept) :] ** 2).sum(axis=1)
    return bool(setting <= _NEGLIGIBLE and strength * variances.max() <= 10 * _NEGLIGIBLE)


class Refitted:
    """The general path, which fits the model to each resample."""

    smooth = False

    def __init__(self, fitted: Fitted, reason: str) -> None:
        self.fitted, self.path = fitted, f"general (refitting: {reason})"

    def bind(self, scheme: Scheme) -> BoundStatistic:
        item_bytes = 16 * len(self.fitted.names)
        return BoundStatistic(partial(self._evaluate, scheme), item_bytes, self.path, False)

    def _evaluate(self, scheme: Scheme, chunk: range) -> Evaluation:
        fitted, offsets = self.fitted, np.zeros(len(self.fitted.names))
        if scheme.is_identity:
            return Evaluation(fitted.estimate[:, np.newaxis], offsets)
        values, failure, n_separated = np.full((len(offsets), len(chunk)), np.nan), None, 0
        for column, replicate in enumerate(chunk):
            try:
                if scheme.redraws_residuals:
                    errors = scheme.errors(fitted.data.y - fitted.predictions)
                    y = fitted.predictions + errors(range(replicate, replicate + 1))[0]
                    values[:, column] = fitted.read(fitted.to_targets(y))
                else:
                    values[:, column], separated = fitted.on_rows(scheme.rows(replicate))
                    n_separated += separated
            except UNDEFINED as error:
                failure = f"{type(error).__name__}: {error}"
        return Evaluation(values, offsets, failure=failure, n_separated=n_separated)
