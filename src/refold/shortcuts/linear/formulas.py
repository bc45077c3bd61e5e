"""The linear shortcut for a gaussian GLM, whose matrix on all rows then serves every split."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas

from refold.data.containers import take
from refold.data.errors import InputError
from refold.data.labels import Labels
from refold.data.types import Array, Floats, Ints
from refold.models.adapter.many_fits import Refitter
from refold.models.formulas.factors import FactorReader
from refold.models.formulas.parser import ParsedFormula
from refold.models.linear import Linear, as_table
from refold.shortcuts.contract import Declined, Elsewhere, Job, Shortcut, checked_steps
from refold.shortcuts.linear.shortcut import LinearShortcut
from refold.shortcuts.linear.tall import TallRoute


class FormulaShortcut(LinearShortcut):
    """Runs `Linear` on the formula's matrix, with each fixed effect as a column of levels.

    The two differ where a split lacks a level or is collinear, and there the GLM is refitted.
    `splits_rows` is false if only the fit to all the rows is needed.
    """

    _when_singular = "Of the collinear columns, the last was left out."

    def __init__(self, job: Job, splits_rows: bool = True) -> None:
        models = [checked_steps(candidate, ())[0] for candidate in job.candidates]
        if any(model.family != "gaussian" for model in models):
            raise Elsewhere("the family is not gaussian")
        if any((m.formula, m.offset) != (models[0].formula, models[0].offset) for m in models):
            raise Declined("the candidates have different formulas")
        self._given, is_penalised = replace(job, candidates=models), any(m.alpha for m in models)
        try:
            super().__init__(self._of_linear(is_penalised, splits_rows))
        except InputError:
            raise Declined("the formula's matrix cannot be made on all the rows") from None
        if not isinstance(self._route, TallRoute) and (self._levels or not self._alphas.all()):
            raise Declined("the formula has more columns than there are rows")

    def _of_linear(self, is_penalised: bool, splits_rows: bool) -> Job:
        """The job in which `Linear` stands for the GLM."""
        job, model = self._given, self._given.candidates[0]
        reader = FactorReader(as_table(job.data.X))
        formula = model._parsed(list(reader.keys))
        if not (formula.has_intercept or formula.effects):
            raise Declined("the formula has no intercept")
        if is_penalised and formula.effects:
            raise Declined("the penalty leaves the fixed effects free")
        if splits_rows and not has_one_span(formula, is_penalised):
            raise Declined("the formula learns from each split's rows")
        problem = model._learned_matrix(job.data.X, job.data.y, job.data.design.weights)
        self._offset = np.zeros(reader.n_rows) if problem.offset is None else problem.offset
        values = ((f.argument or f.name, reader.values(f)) for f in formula.factors)
        self._levels = [(name, labels) for name, labels in values if isinstance(labels, Labels)]
        features: Any = problem.matrix[:, int(problem.has_intercept) :]
        if formula.effects:
            features = pandas.DataFrame(features)
            for effect, labels in zip(formula.effects, problem.effects, strict=True):
                self._levels.append((":".join(factor.name for factor in effect), labels))
                codes = pandas.Categorical.from_codes(labels.codes, range(labels.n_levels))
                features[features.shape[1]] = codes
        if not features.shape[1]:
            raise Declined("the formula has only an intercept")
        lacking, notes = self._unseen_levels(job)
        if splits_rows and lacking.all():
            raise Declined("every split lacks some level", tuple(notes))
        data = replace(job.data, X=features, y=job.data.y - self._offset)
        return replace(job, candidates=[Linear(each.alpha) for each in job.candidates], data=data)

    def _labelled(self) -> list[tuple[str, Labels]]:
        return self._levels

    def predict(self, targets: Array) -> Floats:
        return super().predict(targets - self._offset) + self._offset[self.job.splits.test_rows]

    def predict_reference(self, candidate: int) -> Floats:
        assert self.job.reference is not None
        return super().predict_reference(candidate) + self._offset[self.job.reference.rows]

    def fitted(self, candidate: int) -> Any:
        return Shortcut.fitted(self, candidate)

    def _refitters(self) -> list[Refitter]:
        return [Refitter(candidate, seed=0) for candidate in self._given.candidates]

    def _held_out(self, refitter: Refitter, targets: Array, train: Ints, test: Ints) -> Floats:
        data, X = self._given.data, take(self._given.data.X, test)
        fits = (refitter.fit(replace(data, y=y + self._offset), train) for y in targets)
        return np.array([fit.predict(X) for fit in fits]) - self._offset[test]


def has_one_span(formula: ParsedFormula, is_penalised: bool) -> bool:
    """Whether centres and polynomials that are learned from other rows give the same fit."""
    terms = {frozenset(), *map(frozenset, formula.terms)}
    learned = [(term, factor) for term in terms for factor in term if factor.transform.learn]
    return all(
        not is_penalised and factor.transform.keeps_span and term - {factor} in terms
        for term, factor in learned
    )


def gcv_residuals(job: Job) -> Floats:
    return FormulaShortcut(job, splits_rows=False).gcv_residuals()
