"""Expressions of coefficients, computed from the coefficients of many fits at once."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from refold.data.types import Floats
from refold.models.coefficients.readout import Readout
from refold.schemes.scheme import Scheme
from refold.shortcuts.contract import ResampleShortcut
from refold.statistics.coefficients import CoefficientExpressions
from refold.statistics.statistic import BoundStatistic, Evaluation


@dataclass(frozen=True, eq=False, kw_only=True)
class ExpressionReadout(Readout):
    """A `Readout` of expressions, which moves the coefficients and not a copy of the fit."""

    expressions: CoefficientExpressions
    read_coefficients: Callable[[object], Floats]

    @cached_property
    def of_coefficients(self) -> Readout:
        shared = self.design, self.whitened, self.scale
        return Readout(self.fitted, self.read_coefficients, *shared, is_coefficients=True)

    def along(self, steps: Floats) -> Floats:
        start, directions = self.of_coefficients.values, self.of_coefficients.directions
        changes = directions.reshape(len(start), -1) @ steps.T
        return self.expressions.values(start[:, np.newaxis] + changes).T


@dataclass(frozen=True, eq=False)
class ResampledExpressions(ResampleShortcut):
    """Expressions of the coefficients that another shortcut gives.

    A contrast can have a value where its coefficients have none, as two levels' difference does in
    a resample that lacks the baseline. Only those resamples go to `one_by_one()`.
    """

    expressions: CoefficientExpressions
    coefficients: ResampleShortcut
    one_by_one: Callable[[], ResampleShortcut]

    @property
    def smooth(self) -> bool:  # type: ignore[override]
        return self.coefficients.smooth

    def bind(self, scheme: Scheme) -> BoundStatistic:
        bound, slow = self.coefficients.bind(scheme), cache(lambda: self.one_by_one().bind(scheme))
        contrasts = [used for used in self.expressions.used if len(used) > 1]

        def evaluate(chunk: range) -> Evaluation:
            found = bound.evaluate(chunk)
            coefficients = found.values + found.offsets[:, np.newaxis]
            values, is_lost = self.expressions.values(coefficients), ~np.isfinite(coefficients)
            n_lost = [is_lost[used].sum(axis=0) for used in contrasts]
            for column in np.flatnonzero(np.max(n_lost, axis=0, initial=0) > 1):
                again = slow().evaluate(chunk[column : column + 1])
                values[:, column] = again.values[:, 0] + again.offsets
            return replace(found, values=values, offsets=np.zeros(len(values)))

        return replace(bound, evaluate=evaluate)
