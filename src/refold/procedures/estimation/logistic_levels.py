"""What the bootstrap must know of a logistic GLM that has an effect for each of many levels."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from refold.data.dataset import Dataset
from refold.data.errors import InputError, listed
from refold.data.labels import encode
from refold.data.messages import keyword
from refold.data.types import Floats
from refold.models.adapter.fitting import shielded
from refold.models.coefficients.likelihood import (
    ConditionalLikelihood,
    Likelihood,
    logistic_covariance,
)
from refold.models.coefficients.parameters import last_step, transformers
from refold.models.families import family_of
from refold.models.glm.absorb import FixedEffects
from refold.models.glm.bias import bias_of, chances_and_curvatures, rows_of_trials
from refold.models.glm.matrix import ModelMatrix
from refold.models.glm.plan import (
    MANY_DUMMIES,
    FitPlan,
    are_trials,
    as_effects,
    crowded_effects,
    dummy_terms,
    finest,
    term_name,
)
from refold.procedures.estimation.whole_levels import (
    are_mostly_a_few,
    role_across,
    with_levels_whole,
)


class LogisticLevels:
    """A fit's levels, whether they are fixed effects or terms such as `C(id)`."""

    def __init__(self, model: Any, data: Dataset) -> None:
        self.glm, self.data, X = last_step(model), data, shielded(model, data.X)
        self.plan: FitPlan = self.glm._plan
        for step in transformers(model):
            X = step.transform(X)
        formula, reader = self.glm.coding_.formula, self.glm._reader(X)
        values = {factor: reader.values(factor) for factor in self.glm.coding_.categorical}
        self.dummies = {} if self.glm.alpha else dummy_terms(formula, values)
        self.names, self._X = list(map(term_name, formula.effects)), X
        self.drawn = ""  # the effect whose levels were made the groups, if any

    @classmethod
    def of(cls, model: Any, data: Dataset) -> "LogisticLevels | None":
        last = last_step(model)
        if not (family_of(last).has_formula and last._distribution.is_classifier):
            return None
        found = cls(model, data)
        return found if found.names or found.dummies else None

    @cached_property
    def _problem(self) -> ModelMatrix:
        return self.glm._model_matrix(self._X, self.data.y)

    @property
    def _weights(self) -> Floats:
        weights = self.data.design.weights
        return np.ones(len(self.data.y)) if weights is None else weights

    def is_better_corrected(self, in_blocks: bool) -> bool:
        """Whether the fit conditions on levels that it need not, and that cannot well be drawn."""
        if self.plan.conditioned is None or self.glm.estimation != "auto":
            return False
        levels, design = self._problem.effects[self.plan.conditioned], self.data.design
        if not (role_across(design, levels, in_blocks) or are_mostly_a_few(levels, self._weights)):
            return False
        return all(each.can_be_corrected for each in crowded_effects(self._problem, design.weights))

    def to_resample(self, in_blocks: bool) -> Dataset:
        """Make the data ready to be resampled, and return it."""
        data, effect = self.data, self.plan.conditioned
        if effect is None:
            design = data.design
            if not self.plan.corrects or in_blocks or design.units or design.strata:
                return data
            # Rows drawn within levels would show the bias a second time, and whole levels do not.
            effect = finest(self._problem.effects)[0]
            if are_mostly_a_few(self._problem.effects[effect], self._weights):
                return data
        if self.plan.repeats_rows:
            rows = rows_of_trials(self._weights)
            data = replace(data, design=replace(data.design, weights=None)).take(rows)
            self._problem = self._problem.take(rows)
            self.dummies = {term: labels.take(rows) for term, labels in self.dummies.items()}
        levels, name = self._problem.effects[effect], self.names[effect]
        self.data = replace(data, design=with_levels_whole(data.design, levels, name, in_blocks))
        self.drawn = name if self.data.design.groups is levels else ""
        return self.data

    @property
    def way(self) -> str:
        """For the heading: how the slopes were found, unless by maximum likelihood."""
        plan, ways = self.plan, []
        if plan.conditioned is not None:
            name = self.names[plan.conditioned]
            ways.append(f"those of the conditional likelihood within {name}")
        if plan.corrects:
            ways.append(f"corrected analytically for the bias of {plan.cause}")
        return " and ".join(ways) + f", and each {self.drawn} is drawn whole" * bool(self.drawn)

    @property
    def notes(self) -> Iterator[str]:
        if absorbed := list(map(term_name, self.plan.absorbed)):
            yield (
                f"The levels of {listed(absorbed)} are too small to be estimated, so they "
                "are absorbed as fixed effects and not reported."
            )
        if self.glm.estimation == "ml" and self.plan.cause:
            yield (
                f"Beside {self.plan.cause}, maximum likelihood gives slopes that are biased away "
                "from 0, and the intervals do not allow for that. The default estimation does."
            )

    def bias_left(self) -> Floats | None:
        """The bias of each parameter from the levels that the fit made no allowance for."""
        problem, plan = self._problem, self.plan
        every = as_effects(problem, self.dummies)
        settled = range(len(problem.effects)) if plan.corrects else [plan.conditioned]
        sources = [every.effects[each] for each in finest(every.effects) if each not in settled]
        if not sources or self.glm.estimation == "ml":
            return None
        plan = replace(plan, counts_trials=are_trials(every, self.data.design.weights))
        linear = self.glm._linear_predictor(problem)
        return bias_of(problem, linear, self._weights, self.glm.alpha, plan, sources)

    def likelihood(self, rows: Floats) -> ConditionalLikelihood | None:
        """The likelihood of these coordinates, if conditioning has left no effects in it."""
        problem, weights = self._problem, self._weights / self._weights.mean()
        if self.plan.conditioned is None or len(problem.effects) > 1:
            return None
        shared = rows, problem.response, weights, 2, 1, problem.offset
        return ConditionalLikelihood(*shared, levels=problem.effects[0])

    def covariance(self, rows: Floats) -> Floats | None:
        """`logistic_covariance` for these coordinates, with the fixed effects estimated too."""
        problem, weights = self._problem, self._weights / self._weights.mean()
        linear = self.glm._linear_predictor(problem)
        _, curvatures = chances_and_curvatures(problem, linear, weights, self.plan)
        within = FixedEffects(problem.effects, weights * curvatures).remove(rows.T)
        return logistic_covariance(within.T, weights, curvatures)


def bias_of_indicators(
    design: Floats, likelihood: Likelihood, point: Floats
) -> tuple[Floats | None, list[str]]:
    """The bias of a plain logistic fit in which columns of 0s and 1s spell out many levels.

    There is a note where it matters. Levels that are too small for it to be known are refused.
    """
    whole = ModelMatrix(design, likelihood.y, (), (), has_intercept=False)
    weights, sources, notes = likelihood.weights, [], []
    for columns in _exclusive_runs(design):
        sources.append(encode("levels", design[:, columns] @ np.arange(1, len(columns) + 1)))
        problem = replace(whole, matrix=np.delete(design, columns, axis=1), effects=(sources[-1],))
        for crowding in crowded_effects(problem, weights):
            remedy = keyword("formula", "y ~ x | id", text='GLM("y ~ x | id", family="binomial")')
            notes.append(
                f"{len(columns):,} columns are indicators of levels with about "
                f"{crowding.rows_each:.0f} rows each, beside which this model overstates every "
                f"slope. Give the levels as a fixed effect in one column, as in {remedy}."
            )
            if not crowding.can_be_corrected:
                raise InputError(notes[-1])
    if not sources:
        return None, notes
    return bias_of(whole, likelihood.linear(point)[0], weights, 0, FitPlan(), sources), notes


def _exclusive_runs(design: Floats) -> Iterator[list[int]]:
    """The long runs of 0/1 columns in which no row has a 1 twice."""
    runs: list[list[int]] = []
    is_taken = np.ones(len(design), bool)
    for column in np.flatnonzero(((design == 0) | (design == 1)).all(axis=0)).tolist():
        is_one = design[:, column] == 1
        if not runs or (is_taken & is_one).any():
            runs.append([])
            is_taken[:] = False
        runs[-1].append(column)
        is_taken |= is_one
    return (run for run in runs if len(run) >= MANY_DUMMIES)
