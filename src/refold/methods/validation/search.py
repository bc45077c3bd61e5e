"""Scoring a grid's candidates on shared splits, and picking one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from refold.data.errors import one_of, shown
from refold.data.types import Floats
from refold.inference.scorers import Custom
from refold.inference.scores import Score
from refold.inference.selection import BINS, optimism, pick
from refold.methods.display import Report, number
from refold.methods.result import one_or_many
from refold.methods.validation.assessment import Assessment, assessed, estimates
from refold.methods.validation.grid import Params, candidates_for, complexity
from refold.methods.validation.refit import Failure
from refold.methods.validation.trial import Trial
from refold.models.fitting import model_name
from refold.plots.scores import plot_tuning

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PRINTED = 30
_REASONS = {
    "best": "has the best score",
    "1se": "is the simplest within a standard error of the best",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tuning(Assessment):
    """`estimate` is the winner's score, corrected for its having been picked.

    `scores` and `score_errors` (sd / √K) follow `candidates`, and are NaN for one that failed. The
    first metric decides.
    """

    best_params: Params
    best_index: int
    rule: str
    model: Any
    candidates: tuple[Params, ...]
    scores: Floats
    score_errors: Floats
    failures: Mapping[int, str]
    _ranking: tuple[int, ...]

    def _parameters(self) -> dict[str, list[Any]]:
        names = dict.fromkeys(name for params in self.candidates for name in params)
        return {name: [params.get(name, "") for params in self.candidates] for name in names}

    def _columns(self) -> Mapping[str, Any]:
        return {
            **self._parameters(),
            **dict(zip(self.names, np.c_[self.scores].T, strict=True)),
            "standard_error": self.score_errors,
            "chosen": np.arange(len(self.candidates)) == self.best_index,
        }

    def _report(self) -> Report:
        rows = sorted({*self._ranking[:_MOST_PRINTED], self.best_index})
        marks = dict.fromkeys(self.failures, "failed")
        marks |= {self._ranking[0]: "best score", self.best_index: "chosen"}
        table = {
            name: [_setting(values[i]) for i in rows] for name, values in self._parameters().items()
        }
        for name, column in zip(self.names, np.c_[self.scores].T, strict=True):
            table[name] = ["" if i in self.failures else number(column[i]) for i in rows]
        errors = self.score_errors[rows]
        table["std. error"] = ["" if np.isnan(error) else number(error, error) for error in errors]
        table[""] = [marks.get(i, "") for i in rows]
        count = len(self.candidates)
        part = f"the best {len(rows)} of " * (len(rows) < count)
        return Report(f"{self._title}; {part}{count:,} candidates", table, self._sentence())

    def _sentence(self) -> str:
        chosen = ", ".join(f"{name}={_setting(value)}" for name, value in self.best_params.items())
        why = _REASONS[self.rule]
        return f"{chosen} {why}; allowing for its having been picked, {self._expectation()}."

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The first metric against the parameters, with error bars and the choice."""
        return plot_tuning(
            self._parameters(),
            np.c_[self.scores][:, 0],
            self.score_errors,
            (self._ranking[0], self.best_index),
            self.names[0],
            self._title,
            ax,
        )


def _setting(value: Any) -> str:
    return number(value) if isinstance(value, float) else " ".join(str(value).split())[:60]


def search(
    model: Any,
    combinations: Sequence[Params],
    trial: Trial,
    rule: str,
    simpler: Mapping[str, str] | None,
    level: float,
) -> Tuning:
    one_se = one_of("rule", rule, _REASONS) == "1se"
    trial.check_directed()
    candidates = candidates_for(model, combinations, trial.seed)
    simplicity = complexity(combinations, simpler) if one_se else []
    outcome = trial.run(candidates)

    count, metric = len(candidates), trial.metrics[0]
    bins = metric.clusters(trial.truth).binned(BINS, trial.seed)
    values, errors = np.full((count, len(trial.metrics)), np.nan), np.full(count, np.nan)
    influence, failures = np.zeros((count, bins.count)), {}
    by_fold = one_se or not isinstance(metric, Custom)  # calling one on each fold is slow
    for candidate, prediction in enumerate(outcome.predictions):
        scores = trial.scores(prediction)
        if isinstance(scores, Failure):
            failures[candidate] = scores
            continue
        values[candidate] = [score.value for score in scores]
        errors[candidate] = scores[0].fold_error if by_fold else scores[0].naive_error
        influence[candidate] = abs(metric.slope(scores[0].loss)) * scores[0].influence(bins)
    if len(failures) == count:
        raise failures[0].of(f"Every candidate failed. {shown(combinations[0])}")

    losses = np.nan_to_num(-values[:, 0] if metric.greater_is_better else values[:, 0], nan=np.inf)
    slack = np.nan_to_num(errors) * one_se
    preference = np.lexsort([losses, *reversed(simplicity)]) if one_se else np.arange(count)
    winner = int(pick(losses, slack, preference))
    scores = trial.scores(outcome.predictions[winner])
    assert not isinstance(scores, Failure)
    shares = bins.sum(scores[0].truth.shares)
    gain = optimism(losses, influence.T, shares, slack, preference)
    table = [estimates(s, level) for s in (_worsened(scores[0], gain), *scores[1:])]
    return Tuning(
        **assessed(trial, table, level, model_name(model)),
        best_params=combinations[winner],
        best_index=winner,
        rule=rule,
        model=trial.fit_all(candidates, outcome, winner),
        candidates=tuple(combinations),
        scores=one_or_many(values),
        score_errors=errors,
        failures={candidate: str(failure) for candidate, failure in failures.items()},
        _ranking=tuple(np.argsort(losses, kind="stable").tolist()),
        path=outcome.path,
        notes=trial.notes(scores) + outcome.notes + _failure_notes(failures, combinations),
    )


def _worsened(score: Score, gain: float) -> Score:
    loss = score.loss + gain / (abs(score.metric.slope(score.loss)) or 1)
    return replace(score, loss=min(loss, 1) if score.metric.support == "rate" else loss)


def _failure_notes(
    failures: Mapping[int, Failure], combinations: Sequence[Params]
) -> tuple[str, ...]:
    notes = [
        f"{shown(combinations[i])} failed, and cannot win. {why}" for i, why in failures.items()
    ]
    more = [f"{len(notes) - 3:,} more candidates failed: see `failures`."] * (len(notes) > 3)
    return (*notes[:3], *more)
