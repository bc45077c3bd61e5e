"""Candidates that differ only in their penalty, sorted into paths."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from refold.data.errors import is_real_number
from refold.data.types import Floats, Ints, Mask
from refold.models.adapter.copies import settings_key
from refold.shortcuts.contract import Declined, Elsewhere, steps_of
from refold.shortcuts.iterative import logistic_penalty

_VARIED = dict.fromkeys(["alpha", "C", "l1_ratio"])


class Penalties(NamedTuple):
    """The candidates with one l1_ratio, from the strongest penalty to the weakest."""

    members: Ints  # their positions in the job
    l1: Floats
    l2: Floats

    def up_to(self, candidate: int) -> "Penalties":
        count = self.members.tolist().index(candidate) + 1
        return Penalties(self.members[:count], self.l1[:count], self.l2[:count])


@dataclass(frozen=True, eq=False)
class PenaltyGrid:
    """What the candidates share, and their paths. One with no penalty is on no path."""

    leading: list[Any]  # the steps before the model
    models: list[Any]  # each candidate's last step
    paths: list[Penalties]
    is_replayed: bool = False  # whether each model's solver is followed, in place of any path

    @classmethod
    def of(cls, candidates: Sequence[Any]) -> "PenaltyGrid":
        pipelines = list(map(steps_of, candidates))
        leading, models = pipelines[0][:-1], [steps[-1] for steps in pipelines]
        read = _of_logistic if type(models[0]) is LogisticRegression else _of_squares
        ratios, strengths = read(models)
        settings = vars(models[0]) | _VARIED
        for *steps, model in pipelines:
            is_alike = len(steps) == len(leading) and all(map(_are_alike, steps, leading))
            if not (is_alike and vars(model) | _VARIED == settings):
                raise Declined("the candidates differ in more than their penalty")
        if not strengths.any():
            raise Declined("there is no penalty")
        order, paths = np.argsort(-strengths, kind="stable"), []
        for ratio in np.unique(ratios[strengths > 0]):
            members = order[(ratios[order] == ratio) & (strengths[order] > 0)]
            paths.append(Penalties(members, *np.outer([ratio, 1 - ratio], strengths[members])))
        return cls(leading, models, paths)

    def replaying(self, chosen: Sequence[int]) -> "PenaltyGrid":
        """The grid of just these candidates, each to be fitted as its own solver would."""
        return PenaltyGrid(self.leading, [self.models[each] for each in chosen], [], True)

    def without(self, is_dropped: Mask) -> "PenaltyGrid":
        """The grid with some candidates, the last of their paths, taken off them."""
        kept = [(path, path.members[~is_dropped[path.members]]) for path in self.paths]
        return replace(self, paths=[path.up_to(left[-1]) for path, left in kept if len(left)])

    @property
    def model(self) -> Any:
        """One of the models, for the settings that they share."""
        return self.models[0]

    @property
    def is_logistic(self) -> bool:
        return type(self.model) is LogisticRegression

    @property
    def is_stochastic(self) -> bool:
        """Whether the model's solver is saga, whose steps follow one row at a time."""
        return getattr(self.model, "solver", "") == "saga"

    @property
    def constant(self) -> float:
        """The value of the intercept's term."""
        if not self.model.fit_intercept:
            return 0.0
        return 1.0 if self.has_free_intercept else float(self.model.intercept_scaling)

    @property
    def has_free_intercept(self) -> bool:
        """Whether there is an intercept with no penalty. liblinear penalises it."""
        return bool(self.model.fit_intercept) and getattr(self.model, "solver", "") != "liblinear"


def _are_alike(step: Any, other: Any) -> bool:
    return step is other or settings_key(step, ()) == settings_key(other, ())


def _of_squares(models: list[Any]) -> tuple[Floats, Floats]:
    """Each model's l1_ratio and alpha. Invalid settings are left for its own fit to refuse."""
    first = models[0]
    flags = [first.fit_intercept, first.positive, first.copy_X, first.warm_start]
    flags += [model.precompute for model in models]
    if not all(isinstance(flag, bool | np.bool_) for flag in flags):
        raise Declined("precompute, or another switch, is not True or False")
    has_limits = isinstance(first.max_iter, Integral) and is_real_number(first.tol)
    if not (has_limits and first.max_iter > 0 and first.tol >= 0):
        raise Declined("max_iter or tol is not valid")
    if first.selection not in ("cyclic", "random"):
        raise Declined("selection is not valid")
    penalties = [(model.l1_ratio, model.alpha) for model in models]
    for ratio, alpha in penalties:
        are_numbers = is_real_number(ratio) and is_real_number(alpha)
        if not (are_numbers and 0 <= ratio <= 1 and 0 <= alpha < np.inf):
            raise Declined("the penalty's settings are not valid")
    ratios, alphas = np.array(penalties, dtype=float).T
    return ratios, alphas


def _of_logistic(models: list[Any]) -> tuple[Floats, Floats]:
    """Each model's share of L1, and 1 / C."""
    ratios, inverses = np.array(list(map(logistic_penalty, models))).T
    if not ratios.any():
        raise Elsewhere("the penalty has no L1 part")
    for model, ratio in zip(models, ratios, strict=True):
        if model.solver != "saga" and not (model.solver == "liblinear" and ratio in (0, 1)):
            raise Declined("the solver does not take this penalty")
    scaling = models[0].intercept_scaling
    if not (is_real_number(scaling) and 0 < scaling < np.inf):
        raise Declined("intercept_scaling is not a positive number")
    return ratios, 1 / inverses
