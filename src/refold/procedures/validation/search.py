"""Scoring a grid's candidates on shared splits, and picking one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from refold.data.choices import TuningRule
from refold.data.errors import InputError, one_of, shown
from refold.data.types import Floats
from refold.models.adapter.fitting import model_name
from refold.models.adapter.many_fits import Failure
from refold.plots.scores import plot_tuning
from refold.procedures.validation.assessment import Assessment, assessed, estimates
from refold.procedures.validation.cautions import constant_note, edge_notes
from refold.procedures.validation.correction import Correction
from refold.procedures.validation.grid import Params, candidates_for, complexity
from refold.procedures.validation.validation import Validation
from refold.results.display import Report, number
from refold.results.result import one_or_many
from refold.scoring.selection import pick

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PRINTED = 30
_REASONS = {
    "best": "has the best score",
    "1se": "is the simplest within a standard error of the best",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tuning(Assessment):
    """The result of `tune`.

    Values are floats for one metric, and arrays in the order of `names` for several.

    Attributes
    ----------
    best_params : dict
        The winner's parameters.
    best_index : int
        Its position in `candidates`.
    rule : {"best", "1se"}
        The rule that picked it, by the first metric.
    model : estimator
        The winner, fitted to all the rows.
    names : tuple of str
        The name of each metric.
    estimate : float or array
        The winner's score, corrected for its having been picked.
    standard_error : float, array or None
        Its standard error. None for "gcv".
    confidence_interval : Interval or None
        Its limits. None for "gcv".
    confidence_level : float
        The level of the interval.
    scheme : str
        The splits, in words.
    candidates : tuple of dict
        Every combination that was tried. In a full grid, the last name changes fastest.
    scores : array
        Each candidate's own score, with a column for each of several metrics. NaN if it failed.
    score_errors : array
        The standard deviation of each candidate's K fold scores, over √K.
    failures : dict of int to str
        For the position of each candidate that failed, the reason.
    seed : int
        The seed that repeats the result.
    path : str
        Which computation ran, such as a shortcut or refitting.
    notes : tuple of str
        What you should know before relying on the result.

    Examples
    --------
    >>> import refold
    >>> cars = refold.load_example("auto")[["mpg", "horsepower"]]
    >>> result = refold.tune(refold.Linear(), {"degree": [1, 2, 3]}, cars, "mpg", cv="loo", rng=0)
    >>> result.scores.round(2).tolist(), result.best_index
    ([24.23, 19.25, 19.33], 1)
    """

    best_params: Params
    best_index: int
    rule: TuningRule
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
        columns: dict[str, Any] = self._parameters()
        for name, scores, errors in self._by_metric():
            error = "standard_error" if name == self.names[0] else f"{name}_standard_error"
            columns |= {name: scores, error: errors}
        return columns | {"chosen": np.arange(len(self.candidates)) == self.best_index}

    def _by_metric(self) -> list[tuple[str, Floats, Floats]]:
        return list(zip(self.names, np.c_[self.scores].T, np.c_[self.score_errors].T, strict=True))

    def _report(self) -> Report:
        rows = sorted({*self._ranking[:_MOST_PRINTED], self.best_index})
        marks = dict.fromkeys(self.failures, "failed")
        marks |= {self._ranking[0]: "best score", self.best_index: "chosen"}
        table = {
            name: [_setting(values[i]) for i in rows] for name, values in self._parameters().items()
        }
        for name, scores, errors in self._by_metric():
            table[name] = ["" if i in self.failures else number(scores[i]) for i in rows]
            heading = f"{name} std. error" if len(self.names) > 1 else "std. error"
            table[heading] = ["" if np.isnan(own) else number(own, own) for own in errors[rows]]
        table[""] = [marks.get(i, "") for i in rows]
        count = len(self.candidates)
        part = f"the best {len(rows)} of " * (len(rows) < count)
        return Report(f"{self._title}; {part}{count:,} candidates", table, self._sentence())

    def _sentence(self) -> str:
        chosen = ", ".join(f"{name}={_setting(value)}" for name, value in self.best_params.items())
        why = _REASONS[self.rule]
        return f"{chosen} {why}; allowing for its having been picked, {self._expectation()}."

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the first metric against the parameters, with error bars and the choice.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        return plot_tuning(
            self._parameters(),
            *self._by_metric()[0][1:],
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
    validation: Validation,
    rule: TuningRule,
    simpler: Mapping[str, str] | None,
    level: float,
) -> Tuning:
    one_se = one_of("rule", rule, get_args(TuningRule)) == "1se"
    if simpler is not None and not one_se:
        raise InputError('simpler has no effect without rule="1se". Add that, or leave it out.')
    validation.check_directed()
    candidates = candidates_for(model, combinations, validation.seed)
    simplicity = complexity(combinations, simpler) if one_se else []
    outcome = validation.run(candidates)

    count, metrics = len(candidates), validation.metrics
    corrections = [Correction(metrics, at, validation.truth, count) for at in range(len(metrics))]
    values, errors = np.full((2, count, len(metrics)), np.nan)
    failures = {}
    for candidate, prediction in enumerate(outcome.predictions):
        scores = validation.scores(prediction)
        if isinstance(scores, Failure):
            failures[candidate] = scores
            continue
        values[candidate] = [score.value for score in scores]
        errors[candidate] = [score.fold_error for score in scores]
        for correction in corrections:
            correction.add(candidate, scores)
    if len(failures) == count:
        raise failures[0].as_error(f"Every candidate failed. {shown(combinations[0])}")

    signs = [-1 if metric.greater_is_better else 1 for metric in metrics]
    losses = np.nan_to_num(signs * values, nan=np.inf).T
    slack = np.nan_to_num(errors[:, 0]) * one_se
    preference = np.lexsort([losses[0], *reversed(simplicity)]) if one_se else np.arange(count)
    winner = int(pick(losses[0], slack, preference))
    scores = validation.scores(outcome.predictions[winner])
    assert not isinstance(scores, Failure)
    scores = validation.with_freedom(scores, candidates[winner], outcome, winner)
    scores = [
        correction.applied(score, losses, slack, preference)
        for correction, score in zip(corrections, scores, strict=True)
    ]
    table = [estimates(score, level) for score in scores]
    trivial = constant_note(scores[0], "The winner")
    cautions = edge_notes(combinations, combinations[winner], floors=bool(trivial)) + trivial
    return Tuning(
        **assessed(validation, table, level, model_name(model)),
        best_params=combinations[winner],
        best_index=winner,
        rule=rule,
        model=validation.fit_all(candidates, outcome, winner),
        candidates=tuple(combinations),
        scores=one_or_many(values),
        score_errors=one_or_many(errors),
        failures={candidate: str(failure) for candidate, failure in failures.items()},
        _ranking=tuple(np.argsort(losses[0], kind="stable").tolist()),
        path=outcome.path,
        notes=validation.notes(scores)
        + outcome.notes
        + _failure_notes(failures, combinations)
        + cautions,
    )


def _failure_notes(
    failures: Mapping[int, Failure], combinations: Sequence[Params]
) -> tuple[str, ...]:
    notes = [
        f"{shown(combinations[i])} failed, and cannot win. {why}" for i, why in failures.items()
    ]
    more = [f"{len(notes) - 3:,} more candidates failed: see `failures`."] * (len(notes) > 3)
    return (*notes[:3], *more)
