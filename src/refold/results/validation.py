"""The result of `cross_validate`."""

import pickle
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from refold.data.choices import CurveKind
from refold.data.errors import InputError
from refold.data.messages import keyword
from refold.data.types import Array, Floats, MaybeNone
from refold.plots.intervals import LinePanel, plot_rows
from refold.plots.scores import Periods, plot_folds
from refold.results.assessment import (
    FullFitAssessment,
    estimate_columns,
    intervals_by_metric,
    printed_columns,
)
from refold.results.curves import HeldOutScores, check_curve, plot_curves
from refold.results.display import Report, number

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes


def mean_of_splits(scores: Floats) -> Floats:
    """For each metric, the mean score of the splits that have one."""
    return np.ma.masked_invalid(np.c_[scores]).mean(axis=0).filled(np.nan)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CrossValidation(FullFitAssessment):
    """The result of `cross_validate`.

    Values are floats for one metric, and arrays in the order of `names` for several.

    Attributes
    ----------
    names : tuple of str
        The name of each metric.
    estimate : float or array
        The cross-validated score.
    standard_error : float, array or None
        Its standard error. None for "gcv".
    confidence_interval : Interval or None
        Its limits. None for "gcv".
    confidence_level : float
        The level of the interval.
    scheme : str
        The splits, in words.
    apparent : float, array or None
        For cv="optimism", the score of the fit to all the rows on those same rows.
    optimism : float, array or None
        For cv="optimism", `apparent` less `estimate`. It is negative for a loss.
    interval_for : str or None
        In words, the quantity that the interval is for.
    fold_scores : array or None
        Each split's own score, with a column for each of several metrics. None for "gcv".
    train_scores : array or None
        Likewise, each split's score on its own training rows, if `keep` names them.
    models : tuple of estimator, or None
        Each split's fitted model, if `keep` names them. A split whose training rows are all of one
        class has a constant one.
    fit_seconds : array
        How long each split's fit took. A shortcut makes no such fits, so its whole time is shared
        evenly among the splits. `to_dict` leaves out these and `models`.
    predictions : array or None
        A held-out prediction for each row of the input, with a column for each of several targets.
        A row held out several times has the mean, or the commonest class; one never held out has
        NaN, or None. There are none for "gcv" or for partitioned data.
    probabilities : array or None
        Likewise, with a column for each class. They are kept whenever the model has them.
    classes : array or None
        A classifier's classes, in the order of the columns of `probabilities`.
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
    >>> result = refold.cross_validate(refold.Linear(), cars, "mpg", cv=5, rng=0)
    >>> result.names, result.fold_scores.shape, result.predictions.shape
    (('mse',), (5,), (392,))
    """

    interval_for: str | None
    fold_scores: Floats | MaybeNone
    train_scores: Floats | MaybeNone
    models: tuple[Any, ...] | MaybeNone
    fit_seconds: Floats
    classes: Array | MaybeNone
    predictions: Array | MaybeNone
    probabilities: Floats | MaybeNone
    _fitted_to: str
    _held_out: HeldOutScores | None  # a classifier's
    _by_lead: Callable[[], dict[str, Any]] | None  # if the splits go forward in time
    _periods: Periods | None
    _has_horizon: bool

    def __getstate__(self) -> dict[str, Any]:
        """The scores by lead may call a user's lambda, which plain pickle cannot store."""
        import cloudpickle

        return vars(self) | {"_by_lead": cloudpickle.dumps(self._by_lead)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _by_lead=pickle.loads(state["_by_lead"]))

    def by_horizon(self) -> "pandas.DataFrame":
        """Give a backtest's score at each lead: one step ahead, two steps ahead, and so on.

        Returns
        -------
        pandas.DataFrame
            A row for each lead and metric, with the columns horizon, metric, estimate,
            standard_error, low, high and n, the number of predictions. The lead runs from the end
            of training, and so includes any gap. It counts distinct times or, if the horizon of
            `Rolling` is a duration, the units of that: days for "28D".

        Raises
        ------
        InputError
            If the splits are not refold's own in time, or a metric is a scorer of fitted models.

        Examples
        --------
        >>> import refold
        >>> cars = refold.load_example("auto")[["mpg", "weight", "year"]]
        >>> rolling = refold.Rolling(6, horizon=3, step=1)
        >>> result = refold.cross_validate(refold.Linear(), cars, "mpg", cv=rolling, time="year")
        >>> result.by_horizon()["horizon"].tolist()
        [1, 2, 3]
        """
        import pandas

        if self._by_lead is None:
            rolling = keyword("horizon", 7, text="cv=Rolling(horizon=7)")
            raise InputError(
                f"Only a backtest has leads. Give {keyword('time')}, with a number of folds or "
                f"with {rolling}."
            )
        return pandas.DataFrame(self._by_lead())

    _not_in_dict = ("models", "fit_seconds")

    def _columns(self) -> Mapping[str, Any]:
        columns = {"metric": self.names, **estimate_columns(self)}
        if self.train_scores is not None:
            columns["train_score"] = mean_of_splits(self.train_scores)
        return columns

    def _report(self) -> Report:
        sentence = f"From the model fitted to {self._fitted_to}, {self._expectation()}."
        table = {"metric": self.names, **printed_columns(self)}
        if self.train_scores is not None:
            means = mean_of_splits(self.train_scores)
            table["on training rows"] = [number(each, each / 10) for each in means]
        return Report(self._title, table, sentence)

    def plot(self, ax: "Axes | None" = None, *, kind: CurveKind | None = None) -> "Axes":
        """Draw each split's score with the estimate and its interval, or a classifier's curve.

        The scores are by the first metric. A backtest has the times that were tested on its axis
        and, if `Rolling` was given a horizon, a second panel with the score at each lead. Where
        splits have no scores of their own, each metric is drawn in its interval, and for
        cv="optimism" beside its apparent score.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.
        kind : {"roc", "precision_recall", "calibration"}, optional
            A curve of all the held-out predictions, with a pointwise band at `confidence_level`.
            It is the positive class's or, of more than two, each one's against the rest. For a
            model with no probabilities, the first curve may make the fits again, to get scores.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        if kind is not None:
            check_curve(kind, self._held_out is not None)
            assert self._held_out is not None
            lines = {"the model": self._held_out.for_curve(kind)}
            return plot_curves(kind, lines, self.confidence_level, self._title, ax)
        return self._plot_splits(ax, self._has_horizon)

    def _plot_splits(self, ax: "Axes | None", with_leads: bool) -> "Axes":
        by_metric = intervals_by_metric(estimate_columns(self), self.names, self.confidence_level)
        scores = np.empty(0) if self.fold_scores is None else np.c_[self.fold_scores][:, 0]
        if self.apparent is not None or not np.isfinite(scores).any():
            return plot_rows([""], by_metric, self._title, ax)
        by_lead = None
        if with_leads and self._by_lead is not None:
            with suppress(InputError):  # a scorer of fitted models has no score for each lead
                columns = self._by_lead()
                first = intervals_by_metric(columns, self.names, self.confidence_level)[0]
                first = replace(first, caption=f"{first.caption} at a lead")
                if len(leads := np.unique(columns["horizon"])) > 1:
                    across = "lead: how far ahead the prediction is"
                    by_lead = LinePanel(across, {"each lead": (leads, first)})
        return plot_folds(scores, by_metric[0], self._periods, by_lead, self._title, ax)
