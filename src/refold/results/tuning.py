"""The result of `tune`."""

# ruff: noqa: RUF009 (`_from_verdict` gives a field, and not a default)

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from refold.data.choices import TuningRule, TuningSearch
from refold.data.types import FloatOrArray, Floats, MaybeNone
from refold.inference.interval import Interval
from refold.plots.scores import plot_tuning
from refold.results.assessment import FullFitAssessment
from refold.results.display import Report, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PRINTED, _FEWEST_PRINTED = 30, 10  # dropped candidates only fill a table up to the latter


def _from_verdict(name: str) -> Any:
    """A field that is read from `_verdict`, which may be computed only then."""
    return field(init=False, default=property(lambda result: result._verdict()[name]))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tuning(FullFitAssessment):
    """The result of `tune`.

    Values are floats for one metric, and arrays in the order of `names` for several. After a small
    search, the corrected score, its interval and the notes are computed when one is first read.

    Attributes
    ----------
    best_params : dict
        The winner's parameters.
    best_index : int
        Its position in `candidates`.
    rule : {"best", "1se"}
        The rule that picked it, by the first metric.
    search : {"all", "race"}
        Whether every candidate ran on all the splits, or the beaten ones were dropped.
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
    apparent : float, array or None
        For cv="optimism", the score of `model` on the rows that it was fitted to.
    optimism : float, array or None
        For cv="optimism", `apparent` less `estimate`, which includes the effect of picking.
    candidates : tuple of dict
        Every combination that was tried. In a full grid, the last name changes fastest.
    scores : array
        Each candidate's own score, with a column for each of several metrics. NaN if it failed
        or was dropped.
    score_errors : array
        The standard deviation of each candidate's K fold scores, over √K.
    failures : dict of int to str
        For the position of each candidate that failed, the reason.
    dropped : dict of int to int
        For the position of each candidate that a race dropped, how many splits it had run.
        `to_frame` has these as `dropped_after`.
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

    best_params: dict[str, Any]
    best_index: int
    rule: TuningRule
    search: TuningSearch
    model: Any
    candidates: tuple[dict[str, Any], ...]
    scores: Floats
    score_errors: Floats
    failures: Mapping[int, str]
    dropped: Mapping[int, int]
    _ranking: tuple[int, ...]  # the candidates' positions, from the best score to the worst
    _verdict: Callable[[], Mapping[str, Any]]
    estimate: FloatOrArray = _from_verdict("estimate")
    standard_error: FloatOrArray | MaybeNone = _from_verdict("standard_error")
    confidence_interval: Interval | MaybeNone = _from_verdict("confidence_interval")
    notes: tuple[str, ...] = _from_verdict("notes")

    def _parameters(self) -> dict[str, list[Any]]:
        names = dict.fromkeys(name for params in self.candidates for name in params)
        return {name: [params.get(name, "") for params in self.candidates] for name in names}

    def _columns(self) -> Mapping[str, Any]:
        columns: dict[str, Any] = self._parameters()
        for name, scores, errors in self._by_metric():
            error = "standard_error" if name == self.names[0] else f"{name}_standard_error"
            columns |= {name: scores, error: errors}
        if self.search == "race":
            positions = range(len(self.candidates))
            columns["dropped_after"] = np.array([self.dropped.get(i, np.nan) for i in positions])
        return columns | {"chosen": np.arange(len(self.candidates)) == self.best_index}

    def _by_metric(self) -> list[tuple[str, Floats, Floats]]:
        return list(zip(self.names, np.c_[self.scores].T, np.c_[self.score_errors].T, strict=True))

    def _report(self) -> Report:
        n_printed = min(
            max(len(self.candidates) - len(self.dropped), _FEWEST_PRINTED), _MOST_PRINTED
        )
        rows = sorted({*self._ranking[:n_printed], self.best_index})
        marks = dict.fromkeys(self.failures, "failed")
        for i, count in self.dropped.items():
            marks[i] = f"dropped after {count:,} split{'s' * (count > 1)}"
        marks |= {self._ranking[0]: "best score", self.best_index: "chosen"}
        parameters = self._parameters().items()
        table = {name: [_setting(values[i]) for i in rows] for name, values in parameters}
        for name, scores, errors in self._by_metric():
            table[name] = ["" if np.isnan(scores[i]) else number(scores[i]) for i in rows]
            heading = f"{name} std. error" if len(self.names) > 1 else "std. error"
            table[heading] = ["" if np.isnan(each) else number(each, each) for each in errors[rows]]
        table[""] = [marks.get(i, "") for i in rows]
        count = len(self.candidates)
        part = f"the best {len(rows)} of " if len(rows) < count else ""
        chosen = ", ".join(f"{name}={_setting(value)}" for name, value in self.best_params.items())
        simplest = "is the simplest within a standard error of the best"
        why = simplest if self.rule == "1se" else "has the best score"
        sentence = f"{chosen} {why}; allowing for its having been picked, {self._expectation()}."
        raced = f", {len(self.dropped):,} dropped in a race" if self.search == "race" else ""
        return Report(f"{self._title}; {part}{count:,} candidates{raced}", table, sentence)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the first metric against the parameters, with error bars and the choice.

        It has curves along the numeric parameter with most values or, failing that, the best
        candidates as rows. Those that would flatten the rest are marked as off the scale, and
        those that failed or that a race dropped are marked too.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        metric, scores, errors = self._by_metric()[0]
        marked = self._ranking[0], self.best_index
        parameters, title = self._parameters(), self._title
        return plot_tuning(parameters, scores, errors, marked, self.dropped, metric, title, ax)


def _setting(value: Any) -> str:
    return number(value) if isinstance(value, float) else " ".join(str(value).split())[:60]
