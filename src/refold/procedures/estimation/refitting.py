"""The general path of `bootstrap_model`, which fits the model to each resample."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from refold.data.containers import take
from refold.data.types import Floats, Ints
from refold.models.adapter.fitting import shielded
from refold.models.adapter.many_fits import Failure
from refold.models.coefficients.likelihood import Likelihood
from refold.models.coefficients.parameters import (
    design_matrix,
    with_parameters,
)
from refold.models.coefficients.pipeline import (
    last_step,
    with_last_step,
)
from refold.models.coefficients.readout import Readout
from refold.models.coefficients.separation import Separation, separation
from refold.models.families import family_of
from refold.models.least_squares import solve_minimum_norm
from refold.procedures.estimation.full_fit import FullFit
from refold.schemes.scheme import Scheme
from refold.statistics.callables import UNDEFINED
from refold.statistics.statistic import BoundStatistic, Evaluation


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
            errors = scheme.errors(fit.data.y - fit.predictions)(range(replicate, replicate + 1))
            return fit.read(fit.to_targets(fit.predictions + errors[0])), False
        rows = scheme.rows(replicate)
        model = fit.refitter.fit(fit.data, rows)
        if len(getattr(model, "classes_", ())) < len(getattr(fit.model, "classes_", ())):
            raise ValueError("a class is missing from the resample")
        if fit.readout is None:
            return fit.read(model), False
        model = self._with_every_level(model, rows)
        values, separated = fit.read(model), self._separation(model, fit.readout, rows)
        if separated:
            readout, how = separated
            limits, signs = readout.moderated(how).at_infinity(how)
            values = np.where(signs == 0, values, limits)
        lost = fit.readout.whitened.lost(rows, fit.readout.directions)
        return np.where(lost, np.nan, values), separated is not None

    def _with_every_level(self, model: Any, rows: Ints) -> Any:
        """The fit, with terms for the levels that its rows lack, so `coef_` keeps its order."""
        last, original, X = last_step(model), last_step(self.fit.model), self.fit.data.X
        if not family_of(last).has_basis or len(last.coef_) >= len(original.coef_):
            return model
        if self.fit.is_coefficients or last.basis_.columns != original.basis_.columns:
            return model
        complete = with_last_step(model, original)
        design = design_matrix(complete, shielded(model, X))
        assert design is not None
        solution = solve_minimum_norm(design[rows], model.predict(take(X, rows)))
        return with_parameters(complete, solution[np.newaxis])

    def _separation(
        self, model: Any, whole: Readout, rows: Ints
    ) -> tuple[Readout, Separation] | None:
        """The readout of a fit to these rows and how they separate, if they do."""
        fit = self.fit
        if fit.likelihood is None:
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
        return None if how is None else (readout, how)
