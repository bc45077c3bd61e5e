"""The results of `learning_curve` and `importance`, which show why a model scores as it does."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from refold.data.errors import listed
from refold.data.types import FloatOrArray, Floats, Ints
from refold.inference.interval import Interval
from refold.plots.diagnosis import plot_learning
from refold.plots.intervals import plot_rows
from refold.results.assessment import (
    Assessment,
    estimate_columns,
    intervals_by_metric,
    printed_columns,
)
from refold.results.display import Report, number
from refold.results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DRAWN, _MOST_NAMED = 25, 3  # features


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LearningCurve(Assessment):
    """The result of `learning_curve`.

    Values are arrays in the order of `sizes`. Several metrics add a last axis that follows `names`.
    A size at which the model could not be fitted has NaN.

    Attributes
    ----------
    sizes : array of int
        The sizes of the training sets, rising.
    unit : {"rows", "groups", "times"}
        What the sizes count.
    names : tuple of str
        The name of each metric.
    estimate : array
        The held-out score at each size.
    standard_error : array
        Its standard error.
    confidence_interval : Interval
        The limits of the average score of models that are fitted to so many units.
    confidence_level : float
        The level of each interval.
    train_scores : array
        The score of the same models on their own training rows, averaged over the splits.
    scheme : str
        The splits, in words.
    seed : int
        The seed that repeats the result.
    path : str
        Which computation ran, such as a shortcut or refitting.
    notes : tuple of str
        What you should know before relying on the result.

    Examples
    --------
    >>> import refold
    >>> cars = refold.load_example("auto")
    >>> result = refold.learning_curve(refold.Linear(), cars, "mpg", sizes=[20, 300], rng=0)
    >>> result.unit, bool(result.estimate[1] < result.estimate[0])
    ('rows', True)
    """

    sizes: Ints
    unit: str
    train_scores: Floats

    def _columns(self) -> Mapping[str, Any]:
        return {
            "size": np.repeat(self.sizes, len(self.names)),
            "metric": np.tile(self.names, len(self.sizes)),
            **estimate_columns(self),
            "train_score": np.ravel(self.train_scores),
        }

    def _report(self) -> Report:
        columns, printed = self._columns(), printed_columns(self)
        table = {self.unit: columns["size"]}
        if len(self.names) > 1:
            table["metric"] = columns["metric"]
        of = "" if len(self.names) > 1 else f" {self.names[0]}"
        printed = {f"held-out{of}": printed.pop("estimate"), **printed}
        errors = columns["standard_error"]
        printed[f"training{of}"] = list(map(number, columns["train_score"], errors))
        is_failed = np.isnan(columns["estimate"])
        table |= {key: np.where(is_failed, "", cells) for key, cells in printed.items()}
        first_metric = slice(None, None, len(self.names))
        sizes, cells = self.sizes, table[f"held-out{of}"][first_metric]
        steps = [f"{cell} with {n:,}" for n, cell in zip(sizes, cells, strict=True) if cell][-2:]
        sentence = f"On {self._new_data}, {self.names[0]} is {' and '.join(steps)} {self.unit}."
        return Report(self._title, table, sentence)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the held-out score by the first metric, with its band, and the training score.

        A size whose score would flatten the rest is marked as off the scale.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        held_out = intervals_by_metric(self._columns(), self.names, self.confidence_level)[0]
        training, across = np.c_[self.train_scores][:, 0], f"{self.unit} in the training set"
        return plot_learning(self.sizes, held_out, training, across, self._title, ax)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Importance(Result):
    """The result of `importance`.

    Values are arrays in the order of `names`. Several metrics add a last axis that follows
    `metrics`.

    Attributes
    ----------
    names : tuple of str
        The name of each feature, or set of features, in the order of the data or as given.
    metrics : tuple of str
        The name of each metric.
    estimate : array
        How much worse the held-out score gets when the feature is shuffled. Positive is worse,
        whichever way the metric runs.
    standard_error : array
        Its standard error.
    confidence_interval : Interval
        Its limits.
    confidence_level : float
        The level of each interval, with no allowance for the others.
    score : float or array
        The held-out score with nothing shuffled, as `cross_validate` gives it.
    n_resamples : int
        The number of shuffles of each feature.
    scheme : str
        The splits, in words.
    seed : int
        The seed that repeats the result.
    path : str
        Which computation ran, such as a shortcut or refitting.
    notes : tuple of str
        What you should know before relying on the result.

    Examples
    --------
    >>> import refold
    >>> cars = refold.load_example("auto")[["mpg", "weight", "year"]]
    >>> result = refold.importance(refold.Linear(), cars, "mpg", rng=0)
    >>> result.names, (result.confidence_interval.low > 0).tolist()
    (('weight', 'year'), [True, True])
    """

    names: tuple[str, ...]
    metrics: tuple[str, ...]
    estimate: Floats
    standard_error: Floats
    confidence_interval: Interval
    confidence_level: float
    score: FloatOrArray
    n_resamples: int
    scheme: str
    _title: str

    def _columns(self) -> Mapping[str, Any]:
        return {
            "name": np.repeat(np.array(self.names, object), len(self.metrics)),
            "metric": np.tile(self.metrics, len(self.names)),
            **estimate_columns(self),
        }

    def _ranked(self) -> Ints:
        """The rows of the table for the first metric, from the most important feature down."""
        return np.argsort(-np.c_[self.estimate][:, 0], kind="stable") * len(self.metrics)

    def _report(self) -> Report:
        columns, printed, ranked = self._columns(), printed_columns(self), self._ranked()
        table: dict[str, Any] = {"feature": columns["name"]}
        if len(self.metrics) > 1:
            table["metric"] = columns["metric"]
        worse = "worse by" if len(self.metrics) > 1 else f"{self.metrics[0]} worse by"
        table |= {worse: printed.pop("estimate"), **printed}
        rows = (ranked[:, np.newaxis] + np.arange(len(self.metrics))).ravel()
        table = {key: np.asarray(cells, object)[rows] for key, cells in table.items()}
        clear = columns["name"][ranked][columns["low"][ranked] > 0]
        found = "no shuffle makes it worse by more than chance would explain"
        if len(clear):
            leaders = ("most of all " if len(clear) > _MOST_NAMED else "") + listed(
                clear[:_MOST_NAMED]
            )
            found = f"the model clearly relies on {len(clear):,} of {len(self.names):,}: {leaders}"
        sentence = (
            f"With nothing shuffled, {self.metrics[0]} is {np.ravel(self.score)[0]:.4g}, and "
            f"{found}. Features that carry the same information can stand in for each other."
        )
        return Report(self._title, table, sentence)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the most important features by the first metric, each with its interval.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        rows = self._ranked()[:_MOST_DRAWN] // len(self.metrics)
        first = intervals_by_metric(self._columns(), self.metrics, self.confidence_level)[0]
        what = f"worsening of {self.metrics[0]} when shuffled"
        if len(rows) < len(self.names):
            what += f" (the top {len(rows)} of {len(self.names):,})"
        column = replace(first.take(rows), quantity=what, null=0.0)
        return plot_rows([self.names[row] for row in rows], [column], self._title, ax)
