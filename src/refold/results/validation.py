"""The results of `cross_validate` and `compare`: scores on held-out rows."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from refold.data.choices import CurveKind
from refold.data.errors import InputError
from refold.data.messages import keyword
from refold.data.types import Array, FloatOrArray, Floats, MaybeNone
from refold.inference.interval import Interval
from refold.plots.intervals import IntervalSet, LinePanel, plot_rows
from refold.plots.scale import unflattened
from refold.plots.scores import Periods, plot_folds
from refold.results.curves import HeldOutScores, check_curve, plot_curves
from refold.results.display import Report, number, percent, span
from refold.results.result import Result

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes

_CORRECTION = "apparent", "optimism"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Assessment(Result):
    """Cross-validated scores. With several metrics, a last axis follows `names`."""

    names: tuple[str, ...]
    estimate: FloatOrArray
    standard_error: FloatOrArray | MaybeNone
    confidence_interval: Interval | MaybeNone
    confidence_level: float
    scheme: str
    _title: str
    _new_data: str

    def _expectation(self) -> str:
        """The end of the printed sentence, which states the score by the first metric."""
        printed = printed_columns(self)
        value, *uncertainty = (printed[name][0] for name in printed if name not in _CORRECTION)
        text = f"expect {self.names[0]} of about {value} on {self._new_data}"
        if uncertainty:
            text += f", and with {percent(self.confidence_level)} confidence {uncertainty[-1]}"
        return text


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FullFitAssessment(Assessment):
    """Scores of models that are fitted to all the rows, which may be corrected for optimism."""

    apparent: FloatOrArray | MaybeNone = None

    @property
    def optimism(self) -> FloatOrArray | MaybeNone:
        """`apparent` less `estimate`, if there is an apparent score."""
        return None if self.apparent is None else self.apparent - self.estimate


def estimate_columns(result: Any) -> dict[str, np.ndarray]:
    """The estimates, and their uncertainty if they have one, as columns."""
    columns = {"estimate": result.estimate}
    if result.confidence_interval is not None:
        columns |= {"standard_error": result.standard_error, **result.confidence_interval._asdict()}
    if getattr(result, "apparent", None) is not None:
        columns |= {"apparent": result.apparent, "optimism": result.optimism}
    return {name: np.ravel(values) for name, values in columns.items()}


def intervals_by_metric(
    columns: Mapping[str, Any], metrics: Sequence[str], level: float, of: str = "estimate"
) -> list[IntervalSet]:
    """What to draw for each metric, from the `columns` of a table in which that changes fastest."""
    values, start = np.asarray(columns[of], float), "" if of == "estimate" else f"{of}_"
    blank = np.full(len(values), np.nan)
    limits = np.array([columns.get(f"{start}{end}", blank) for end in ("low", "high")])
    figures = np.array(["" if np.isnan(it) else number(it, it) for it in values])
    apparent = columns.get("apparent") if of == "estimate" else None
    if apparent is not None:
        figures = np.char.add(figures, [f"\napparent {number(it, it)}" for it in apparent])
    whole = IntervalSet(
        "", values, limits, f"{percent(level)} interval", figures, apparent=apparent
    )
    places = np.arange(len(values)).reshape(-1, len(metrics)).T
    return [replace(whole.take(at), quantity=it) for at, it in zip(places, metrics, strict=True)]


def printed_columns(
    result: Any, columns: Mapping[str, Any] | None = None
) -> dict[str, Sequence[Any]]:
    """The result's columns, or others like them, as they are printed under their headings."""
    columns = columns or estimate_columns(result)
    if "low" not in columns:
        return {"estimate": list(map(number, columns["estimate"]))}
    errors = columns["standard_error"]
    intervals = map(span, columns["low"], columns["high"], errors)
    shown = [name for name in (*_CORRECTION, "estimate") if name in columns]
    return {
        **{name: list(map(number, columns[name], errors)) for name in shown},
        "std. error": list(map(number, errors, errors)),
        f"{percent(result.confidence_level)} interval": list(intervals),
    }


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
        return columns if self.train_scores is None else columns | {"train_score": self._training()}

    def _training(self) -> Floats:
        """For each metric, the mean of `train_scores` over the splits that have one."""
        return np.ma.masked_invalid(np.c_[self.train_scores]).mean(axis=0).filled(np.nan)

    def _report(self) -> Report:
        sentence = f"From the model fitted to {self._fitted_to}, {self._expectation()}."
        table = {"metric": self.names, **printed_columns(self)}
        if self.train_scores is not None:
            table["on training rows"] = [number(each, each / 10) for each in self._training()]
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


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(FullFitAssessment):
    """The result of `compare`.

    Scores follow `models`. Differences and p-values follow `pairs`, and are floats for one pair.
    Several metrics add a last axis that follows `names`. A model that failed has NaN.

    Attributes
    ----------
    models : tuple of str
        The names of the models.
    names : tuple of str
        The name of each metric.
    estimate : array
        Each model's cross-validated score.
    standard_error : array
        The standard error of each score.
    confidence_interval : Interval
        The limits of each score.
    confidence_level : float
        The level of each interval, with no allowance for the others.
    scheme : str
        The splits, in words.
    apparent : float, array or None
        For cv="optimism", the score of the fit to all the rows on those same rows.
    optimism : float, array or None
        For cv="optimism", `apparent` less `estimate`. It is negative for a loss.
    best : str
        The model with the best score by the first metric.
    baseline : str
        The model that the others are compared with.
    pairs : tuple of str
        The name of each comparison: another model less the baseline.
    difference : float or array
        The difference between the scores of each pair.
    difference_interval : Interval
        The limits of each difference.
    pvalue : float or array
        The p-value for no difference.
    pvalue_adjusted : float or array
        Holm's adjustment of it, over the pairs.
    failures : dict of str to str
        For each model that failed, the reason.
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
    >>> models = {"mean": refold.Linear(degree=0), "line": refold.Linear()}
    >>> result = refold.compare(models, cars, "mpg", rng=0)
    >>> result.pairs, result.pvalue < 0.05
    (('line - mean',), True)
    """

    models: tuple[str, ...]
    best: str
    baseline: str
    pairs: tuple[str, ...]
    difference: FloatOrArray
    difference_interval: Interval
    pvalue: FloatOrArray
    pvalue_adjusted: FloatOrArray
    failures: Mapping[str, str]

    def _columns(self) -> Mapping[str, Any]:
        place, width = self.models.index(self.baseline), len(self.names)

        def by_model(of_pairs: FloatOrArray) -> Floats:
            return np.insert(np.reshape(of_pairs, (-1, width)), place, np.nan, axis=0).ravel()

        return {
            "model": np.repeat(self.models, width),
            "metric": np.tile(self.names, len(self.models)),
            **estimate_columns(self),
            "difference": by_model(self.difference),
            "difference_low": by_model(self.difference_interval.low),
            "difference_high": by_model(self.difference_interval.high),
            "pvalue": by_model(self.pvalue),
            "pvalue_adjusted": by_model(self.pvalue_adjusted),
        }

    def _report(self) -> Report:
        columns, printed = self._columns(), printed_columns(self)
        del printed["std. error"]
        table = {"model": columns["model"]}
        if len(self.names) > 1:
            table["metric"] = columns["metric"]
        else:
            printed = {self.names[0] if k == "estimate" else k: v for k, v in printed.items()}
        for heading, cells in printed.items():
            table[heading] = np.where(np.isnan(columns["estimate"]), "failed", cells)

        gaps, lows, highs = (columns[f"difference{end}"] for end in ("", "_low", "_high"))
        precisions = (highs - lows) / 4  # about a standard error
        pvalue_heading = "adjusted p" if len(self.pairs) > 1 else "p"
        is_blank, pvalues = np.isnan(gaps), columns["pvalue_adjusted"]
        table["difference"] = np.where(is_blank, "", list(map(number, gaps, precisions)))
        table["its interval"] = np.where(is_blank, "", list(map(span, lows, highs, precisions)))
        table[pvalue_heading] = np.where(is_blank, "", [f"{pvalue:.2g}" for pvalue in pvalues])
        return Report(self._title, table, self._sentence())

    def _sentence(self) -> str:
        others, pvalues = self._of_pairs("model", "pvalue_adjusted")
        if np.isnan(pvalues).all():
            return f"Only {self.best} could be fitted, so there is nothing to compare."
        different = others[pvalues < 1 - self.confidence_level]
        subject = ", ".join(different) or "no model"
        verb = "differ" if len(different) > 1 else "differs"
        text = (
            f"{self.best} has the best {self.names[0]}; {subject} {verb} from {self.baseline} by "
            "more than chance would explain"
        )
        if len(others) > 1:
            text += f", allowing for {len(others)} comparisons (each interval is for its own alone)"
        return f"{text}."

    def _of_pairs(self, *headings: str) -> list[Any]:
        """These columns, for the first metric and without the baseline."""
        columns, rows = self._columns(), [model != self.baseline for model in self.models]
        return [columns[heading][:: len(self.names)][rows] for heading in headings]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each model's difference from the baseline in its interval, in a panel by metric.

        For cv="optimism" it draws each model's corrected score beside its apparent one. A model
        so bad that it would flatten the others is marked as off the scale.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        of = "difference" if self.apparent is None else "estimate"
        names = [name for name in self.models if name != self.baseline or of == "estimate"]
        rows, best = np.array(list(map(self.models.index, names))), self.models.index(self.best)
        columns = []
        for every in intervals_by_metric(self._columns(), self.names, self.confidence_level, of):
            column = every.take(rows)
            if of == "difference":
                quantity = f"{column.quantity} less that of {self.baseline}"
                column = replace(column, quantity=quantity, null=0.0)
            anchors = every.estimates[best], column.null
            span = unflattened(column.estimates, column.limits, anchors)
            columns.append(replace(column, span=span))
        names = [name + " (failed)" * (name in self.failures) for name in names]
        return plot_rows(names, columns, self._title, ax)
