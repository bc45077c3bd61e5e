"""The result of `evaluate`: saved predictions' scores, differences and ranks."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from refold.data.choices import Adjustment, CurveKind
from refold.data.errors import InputError, as_given
from refold.data.labels import spelled_level
from refold.data.messages import keyword
from refold.data.types import Array, IntOrArray, Ints, MaybeNone
from refold.inference.interval import Interval
from refold.plots.intervals import IntervalSet, plot_rows
from refold.results.comparison import Comparison
from refold.results.contrasts import shown_pvalue
from refold.results.curves import plot_curves
from refold.results.display import MOST_ROWS, Report, number, percent, span
from refold.results.pictures import Cell, plot_cells, plot_named
from refold.scoring.heldout import Prediction, Truth

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMED = 5  # models or segments, in the closing sentence


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Leaderboard(Comparison):
    """The result of `evaluate`.

    Scores and ranks follow `models`, and are plain numbers for a lone column or array. Differences
    and p-values follow `pairs`, and are floats for one pair. Several metrics add a last axis that
    follows `names`, and segments add a first axis.

    Attributes
    ----------
    models : tuple of str
        The names of the models.
    names : tuple of str
        The name of each metric.
    segments : tuple or None
        The label of each segment, if there are any.
    n : int or array
        The number of rows that were scored, in all or in each segment.
    estimate : float or array
        Each model's score.
    standard_error : float or array
        The standard error of each score.
    confidence_interval : Interval
        The limits of each score.
    rank_interval : Interval
        The best and the worst rank that each model could have, 1 being best. They hold for all the
        models at once, by one metric in one segment.
    confidence_level : float
        The level of each interval.
    best : str, tuple or None
        The model with the best score by the first metric, or that of each segment. It is None if
        the metric has no known direction.
    baseline : str or None
        The model that the others are compared with, unless every pair is compared.
    pairs : tuple of str
        The name of each comparison: one model less another.
    difference : float or array
        The difference between the scores of each pair.
    difference_interval : Interval
        The limits of each difference. Under `adjust="maxT"` they all hold at once.
    pvalue : float or array
        The p-value for no difference.
    pvalue_adjusted : float or array
        That, allowing for all the pairs, metrics and segments.
    adjust : {"maxT", "holm", "bh"}
        How it allows for them.
    failures : dict
        Empty, since no model is fitted.
    scheme : str
        The resamples, in words.
    apparent, optimism : None
        Saved predictions have no fit to correct.
    method : str
        The kinds of interval that were used.
    n_resamples : int
        The number of resamples.
    seed : int
        The seed that repeats the result.
    path : str
        Which computation ran.
    notes : tuple of str
        What you should know before relying on the result.

    Examples
    --------
    >>> import refold
    >>> right = {"small": [1, 0, 0, 0] * 20, "large": [1, 1, 1, 0] * 20, "twin": [1, 1, 0, 1] * 20}
    >>> result = refold.evaluate(predictions=right, rng=0)
    >>> result.estimate.tolist(), [ranks.tolist() for ranks in result.rank_interval]
    ([0.25, 0.75, 0.75], [[3, 1, 1], [3, 2, 2]])
    """

    segments: tuple[Any, ...] | MaybeNone
    n: IntOrArray
    rank_interval: Interval
    best: Any
    baseline: str | MaybeNone
    adjust: Adjustment
    method: str
    n_resamples: int
    _segment_column: Any
    _members: tuple[tuple[int, int], ...]  # the positions of each pair's models
    _directions: tuple[int, ...]  # of each metric: 1 if higher is better, -1 if lower, or else 0
    _truth: Truth | None
    _predictions: Mapping[str, Prediction]

    def _spelled(self, segment: Any) -> str:
        return spelled_level(segment, self._segment_column)

    def _full(self, values: Any) -> Array:
        """An attribute with all its axes: (segments, models or pairs, metrics)."""
        return np.reshape(values, (len(self.segments or [None]), -1, len(self.names)))

    def _table(self, models: Ints, pairs: Ints) -> dict[str, Array]:
        """A row for each segment, metric, and model with its pair, which is -1 if it has none."""
        shape = len(self.segments or [None]), len(models), len(self.names)
        segment, row, metric = np.indices(shape).reshape(3, -1)
        bases = np.array([*(self.models[base] for _, base in self._members), None])
        columns: dict[str, Any] = {}
        if self.segments:
            columns["segment"] = np.fromiter(self.segments, object)[segment]
        columns |= {
            "model": np.array(self.models)[models[row]],
            "metric": np.array(self.names)[metric],
        }
        of_models = {"estimate": self.estimate, "standard_error": self.standard_error}
        of_models |= self.confidence_interval._asdict()
        of_pairs = {"difference": self.difference}
        of_pairs |= {f"difference_{k}": v for k, v in self.difference_interval._asdict().items()}
        of_pairs |= {"pvalue": self.pvalue, "pvalue_adjusted": self.pvalue_adjusted}
        for name, values in of_models.items():
            columns[name] = self._full(values)[segment, models[row], metric]
        for name, values in of_pairs.items():
            padded = np.insert(self._full(values), len(self.pairs), np.nan, axis=1)
            columns[name] = padded[segment, pairs[row], metric]
        for name, values in self.rank_interval._asdict().items():
            columns[f"rank_{name}"] = self._full(values)[segment, models[row], metric]
        return columns | {"baseline": bases[pairs[row]], "n": np.atleast_1d(self.n)[segment]}

    def _columns(self) -> dict[str, Array]:
        """Each model has a row for each one that it is set against, or else one row."""
        rows = [(one, pair) for pair, (one, _) in enumerate(self._members)]
        rows += [(model, -1) for model in set(range(len(self.models))) - dict(rows).keys()]
        return self._table(*np.array(sorted(rows)).T)

    def _ranked(self) -> dict[str, Array]:
        """A row for each model, from the best to the worst within each segment and metric."""
        count, pair_of = len(self.models), {one: k for k, (one, _) in enumerate(self._members)}
        columns = self._table(
            np.arange(count), np.array([pair_of.get(k, -1) for k in range(count)])
        )
        losses = -self._full(self.estimate) * self._directions
        places = np.arange(losses.size).reshape(losses.shape)
        order = np.take_along_axis(places, np.argsort(losses, axis=1, kind="stable"), axis=1)
        return {name: values[order.swapaxes(1, 2).ravel()] for name, values in columns.items()}

    def _labels(self, columns: Mapping[str, Array]) -> dict[str, Any]:
        """The printed columns that say what each row is about."""
        table: dict[str, Any] = {}
        if self.segments:
            table |= {"segment": list(map(self._spelled, columns["segment"])), "n": columns["n"]}
        if len(self.names) > 1:
            table["metric"] = columns["metric"]
        return table | {"model": columns["model"]}

    def _differences(self, columns: Mapping[str, Array], heading: str) -> dict[str, Any]:
        gaps, lows, highs = (columns[f"difference{end}"] for end in ("", "_low", "_high"))
        precisions = (highs - lows) / 4  # about a standard error
        is_adjusted = np.size(self.pvalue) > 1
        cells = {
            heading: map(number, gaps, precisions),
            "its interval": map(span, lows, highs, precisions),
            "adjusted p" if is_adjusted else "p": map(shown_pvalue, columns["pvalue_adjusted"]),
        }
        return {key: np.where(np.isnan(gaps), "", list(texts)) for key, texts in cells.items()}

    def _report(self) -> Report:
        columns = self._ranked()
        errors, table = columns["standard_error"], self._labels(columns)
        heading = self.names[0] if len(self.names) == 1 and self.names[0] not in table else "score"
        table[heading] = list(map(number, columns["estimate"], errors))
        intervals = map(span, columns["low"], columns["high"], errors)
        table[f"{percent(self.confidence_level)} interval"] = list(intervals)
        if self.pairs and any(self._directions):
            ranks = zip(columns["rank_low"], columns["rank_high"], strict=True)
            table["rank"] = [f"{low} to {high}" if low < high else str(low) for low, high in ranks]
        if self.baseline is not None:
            table |= self._differences(columns, f"less {self.baseline}")
        elif self.pairs and len(errors) <= MOST_ROWS:
            ones = np.array(self._members)[:, 0]
            columns = self._table(ones, np.arange(len(ones)))
            of_pairs = self._labels(columns) | {"less": columns["baseline"]}
            of_pairs |= self._differences(columns, "difference")
            return Report(self._title, of_pairs, self._sentence(), table)
        return Report(self._title, table, self._sentence())

    def _sentence(self) -> str:
        metric, level = self.names[0], percent(self.confidence_level)
        if not self.pairs and self.segments:
            return f"Each interval holds its own true value with {level} confidence."
        if not self.pairs:
            return f"From {self.models[0]}, {self._expectation()}."
        if not self._directions[0]:
            count = np.count_nonzero(np.ravel(self.pvalue_adjusted) < 1 - self.confidence_level)
            return (
                f"Differences beyond what chance would explain: {count} of {np.size(self.pvalue)}."
            )
        could_lead = self._full(self.rank_interval.low)[..., 0] == 1
        if self.segments:
            leaders = [
                "unknown" if best is None else _either(self.models, leads)
                for best, leads in zip(self.best, could_lead, strict=True)
            ]
            found = list(map("{} for {}".format, leaders, map(self._spelled, self.segments)))
            rest = [f"and so on for {len(found) - _MOST_NAMED} more"] * (len(found) > _MOST_NAMED)
            listed = "; ".join(found[:_MOST_NAMED] + rest)
            return f"With {level} confidence in each segment, the best by {metric} is {listed}."
        if could_lead.sum() == 1:
            return f"{self.best} has the best {metric}, by more than chance would explain."
        scores = self._full(self.estimate)[0, :, 0]
        is_tied = np.count_nonzero(scores == scores[self.models.index(self.best)]) > 1
        return (
            f"{self.best} {'shares' if is_tied else 'has'} the best {metric} here; with {level} "
            f"confidence, the best on {self._new_data} is {_either(self.models, could_lead[0])}."
        )

    def plot(self, ax: "Axes | None" = None, *, kind: CurveKind | None = None) -> "Axes":
        """Draw the scores in their intervals, in a panel by metric; or the classifiers' curves.

        In each segment the models run from the best by the first metric down, and the best by
        each metric is coloured. Nine or more segments that are dates or numbers give a line for
        each model instead. Too many scores for rows are drawn by rank, for the first metric.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.
        kind : {"roc", "precision_recall", "calibration"}, optional
            The curve to draw for each model, with its band.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        if kind is not None:
            title = self._title.removesuffix(f": {self.scheme}")  # bands have their own resamples
            return plot_curves(kind, self._lines(kind), self.confidence_level, title, ax)
        cells, whole = self._drawn()
        quantities, across = dict(zip(self.names, self.names, strict=True)), self._segment_column
        across = "segment" if across is None else str(across)
        if drawn := plot_cells(cells, whole, quantities, (across, "model"), self._title, ax):
            return drawn
        if len(cells) == len(self.names):
            ones = [
                replace(whole.take(np.array([at])), quantity=it) for at, it in enumerate(self.names)
            ]
            return plot_rows(self.models, ones, self._title, ax)
        first = np.arange(0, len(cells), len(self.names))
        return plot_named([cells[at].row for at in first], whole.take(first), self._title, ax)

    def _drawn(self) -> tuple[list[Cell], IntervalSet]:
        """Every score and its place in the picture, with the metric changing fastest."""
        merits = np.nan_to_num(self._full(self.estimate) * self._directions, nan=-np.inf)
        is_best = (merits == merits.max(axis=1, keepdims=True)) & np.isfinite(merits)
        is_best &= np.array(self._directions) != 0
        ranks = np.argsort(-merits[..., :1], axis=1, kind="stable")
        order = np.take_along_axis(np.arange(merits.size).reshape(merits.shape), ranks, 1).ravel()
        cells = []
        for segment, model, metric in np.transpose(np.unravel_index(order, merits.shape)):
            level = self.segments[segment] if self.segments else None
            text = self._spelled(level) if self.segments else ""
            cells.append(Cell(self.names[metric], level, text, None, self.models[model]))
        scores, limits = np.ravel(self.estimate), np.reshape(self.confidence_interval, (2, -1))
        whole = IntervalSet(
            self.names[0],
            scores,
            limits,
            f"{percent(self.confidence_level)} interval",
            np.array([number(score, score) for score in scores]),
            stands_out=is_best.ravel() if self.pairs else None,
            why="best score" + " in its segment" * bool(self.segments),
        )
        return cells, whole.take(order)

    def _lines(self, kind: CurveKind) -> dict[str, tuple[Truth, Prediction]]:
        """What each curve is drawn from: a model's predictions in one segment."""
        truth = self._truth
        if truth is None:
            raise InputError(f"{as_given('kind', kind)} needs the true classes, as {keyword('y')}.")
        if (segments := truth.design.segments) is None:
            return {name: (truth, found) for name, found in self._predictions.items()}
        lines = {}
        for code, label in enumerate(segments.levels):
            rows = segments.rows(code)
            design = truth.design.take(rows)
            layout = np.arange(len(rows)), np.array([0, len(rows)]), design.weights, design
            part = Truth(truth.y[rows], *layout, truth.seed, truth.classes, truth.positive)
            for name, found in self._predictions.items():
                outputs = found.probabilities, found.margins
                chances, margins = (each if each is None else each[rows] for each in outputs)
                prediction = Prediction(part.y[:0], chances, margins)
                lines[f"{name}, {self._spelled(label)}"] = part, prediction
        return lines


def _either(models: tuple[str, ...], is_chosen: Array) -> str:
    """Such as "a", "a, b or c", or "one of 12"."""
    *others, last = np.array(models)[is_chosen].tolist()
    if len(others) >= _MOST_NAMED:
        return f"one of {len(others) + 1} models"
    return f"{', '.join(others)} or {last}" if others else last
