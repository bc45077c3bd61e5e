"""Saved predictions and their metrics as a table and statistics, which the bootstrap can take.

Each metric gives an output for each model, and then one for each pair of models.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from refold.data.containers import as_array
from refold.data.errors import InputError, as_given, flag, listed, shown
from refold.data.kinds import is_numeric
from refold.data.messages import keyword
from refold.data.types import Array, Floats
from refold.data.values import numbers
from refold.inference.rank_intervals import Pair
from refold.procedures.evaluation.classes import Classifiers
from refold.procedures.evaluation.saved import Given, Saved, Y
from refold.scoring.heldout import Prediction, Truth
from refold.scoring.metric_lookup import resolve_metrics, tasks_of
from refold.scoring.metrics import Metric, NamedMetric
from refold.scoring.scorers import PredictionFunction, UserMetric, quietly
from refold.statistics.definitions import expanded
from refold.statistics.named import NamedStatistic, named_statistics
from refold.statistics.syntax import Call, Column, Constant, Node, Unnamed, names_in, renamed

OnRows = Callable[[Array], float]  # a model's score on some rows
_ROW = "<row>"  # the column from which a function learns which rows were drawn


@dataclass(eq=False)
class Scoreboard:
    """The statistics that score and compare some models, and the columns that they read."""

    models: tuple[str, ...]
    pairs: Sequence[Pair]
    notes: tuple[str, ...]
    # For each metric, 1 if higher is better, -1 if lower is, and 0 if that is not known.
    directions: dict[str, int] = field(default_factory=dict)
    statistics: list[NamedStatistic] = field(default_factory=list)
    table: dict[Hashable, Array] = field(default_factory=dict)
    truth: Truth | None = None
    predictions: Mapping[str, Prediction] = field(default_factory=dict)

    @property
    def pair_names(self) -> tuple[str, ...]:
        return tuple(f"{self.models[one]} - {self.models[base]}" for one, base in self.pairs)

    def column(self, values: Array, name: str) -> Column:
        """A column with these values. Equal ones share it, so that they differ by exactly 0."""
        for known_as, known in self.table.items():
            is_alike = known.dtype == values.dtype and np.array_equal(known[:64], values[:64])
            if is_alike and np.array_equal(known, values):
                return Column(known_as)
        while name in self.table:  # only messages show it
            name = f"{name} ({len(self.table)})"
        self.table[name] = values
        return Column(name)

    def add(self, metric: str, direction: int, scores: Sequence[Any]) -> None:
        """Add a metric, from each model's score as a tree or as a function of the rows."""
        self.directions[metric] = direction
        labels = [f"{metric} of {name}" for name in (*self.models, *self.pair_names)]
        if callable(scores[0]):
            self.statistics.append(NamedStatistic(metric, _Together(scores, self.pairs, labels)))
        else:
            differences = [Call("-", (scores[one], scores[base])) for one, base in self.pairs]
            self.statistics += map(NamedStatistic, labels, [*scores, *differences])


@dataclass(frozen=True)
class _Together:
    """A function's scores and their differences, from one call of it for each model."""

    scores: Sequence[OnRows]
    pairs: Sequence[Pair]
    labels: Sequence[str]

    def __call__(self, table: Mapping[Hashable, Array], weights: Any = None) -> dict[str, float]:
        with quietly():  # each score looks its rows' weights up for itself
            found = [score(table[_ROW]) for score in self.scores]
        found += [found[one] - found[base] for one, base in self.pairs]
        return dict(zip(self.labels, found, strict=True))


def scoreboard(
    saved: Saved,
    pairs: Sequence[Pair],
    metric: Any,
    positive: Any,
    threshold: float | None,
    greater_is_better: bool | None,
) -> Scoreboard:
    """The statistics for these predictions, by the metrics that were asked for or that suit."""
    board, n_rows = Scoreboard(tuple(saved.models), pairs, saved.notes), saved.design.n_rows
    board.table[_ROW] = np.arange(n_rows)
    are_classes = _are_classes(saved, metric, positive is not None or threshold is not None)
    for name, value in {"positive": positive, "threshold": threshold}.items():
        if value is not None and not are_classes:
            raise InputError(f"{as_given(name, value)} needs classes in {Y}. Leave it out.")
    if saved.truth is None:
        _add_summaries(board, saved, "mean" if metric is None else metric, greater_is_better)
        return board

    weights = saved.design.weights
    layout = board.table[_ROW], np.array([0, n_rows]), weights, saved.design, saved.seed
    lookup = partial(
        resolve_metrics, greater_is_better=greater_is_better, weighted=weights is not None
    )
    if are_classes:
        found = Classifiers(saved.truth, dict(saved.models), positive)
        metric = found.default_metric(threshold) if metric is None else metric
        metrics = lookup(metric, found.truth, found.positive)
        board.truth = Truth(found.y, *layout, found.truth.levels, found.positive)
        board.predictions = found.predictions(_without_model(metrics), threshold)
        board.notes += tuple(found.notes)
    else:
        metrics = _without_model(lookup(metric, None, 1))
        board.truth = Truth(_amounts(saved.truth), *layout)
        board.predictions = {k: Prediction(_amounts(given)) for k, given in saved.models.items()}
    for each in metrics:
        scores = [_score(board, each, model) for model in board.models]
        board.add(each.name, each.directed * (1 if each.greater_is_better else -1), scores)
    return board


def _are_classes(saved: Saved, metric: Any, has_positive: bool) -> bool:
    """Whether `y` holds classes: as its type or the metrics say, or else as the numbers look."""
    truth, models, tasks = saved.truth, saved.models.values(), tasks_of(metric)
    if truth is None:
        return False
    if not is_numeric(truth.only) and not is_numeric(as_array(truth.what, truth.only)):
        return True
    if "regression" in tasks:
        return False
    values = numbers(truth.what, truth.only)
    if values.dtype.kind == "f" and (values % 1).any():
        if tasks or has_positive:
            raise InputError(
                f"{truth.what} has amounts such as {shown(values[(values % 1).argmax()])}, where "
                f"classes are needed. Give classes, or use {keyword('metric', 'mse')}."
            )
        return False
    if tasks or has_positive or not is_numeric(truth.only) or any(m.is_matrix for m in models):
        return True
    levels = np.unique(values)
    if len(levels) <= 2:
        return len(levels) == 2
    # Whole numbers are amounts, unless no model ever predicts anything but one of them.
    return all(np.isin(as_array(model.what, model.only), levels).all() for model in models)


def _amounts(given: Given) -> Array:
    if given.is_matrix:
        fault = f"{given.what} has {len(given.columns)} columns"
        raise InputError(f"{fault}, which only a classifier may have. Give one.")
    values = numbers(given.what, given.only)
    return values if values.dtype.kind == "i" else values.astype(float, copy=False)


def _without_model(metrics: tuple[Metric, ...]) -> tuple[Metric, ...]:
    for metric in metrics:
        if metric.needs == "model":
            raise InputError(
                f"The metric {metric.name} is called with a fitted model, and there is none here. "
                "Give a function of the truth and the predictions, as in `lambda y, y_prob: ...`."
            )
    return metrics


def _score(board: Scoreboard, metric: Metric, model: str) -> Node | OnRows:
    """One model's score: the metric's aggregate of its columns, or else a function of the rows."""
    truth, prediction = board.truth, board.predictions[model]
    assert truth is not None
    if isinstance(metric, PredictionFunction):
        return partial(_shown, metric, metric.loss_function(truth, prediction))
    assert isinstance(metric, NamedMetric)

    def aggregate(*columns: Array, name: str = metric.aggregate.name) -> Node:
        names = ["y", model][-len(columns) :]
        return expanded(Call(name, tuple(map(board.column, columns, names))))

    def of_class(label: int) -> Node:
        outputs = prediction.read(metric.needs)
        predicted = outputs == label if metric.needs == "values" else outputs[:, label]
        return aggregate(truth.y == label, predicted)

    if truth.classes is not None and len(truth.classes) == 2:
        return of_class(truth.positive)
    if metric.needs == "values":
        return aggregate(truth.y, prediction.values)
    # An expression has one column of probabilities, so those of several classes are joined here.
    record = replace(metric.aggregate, over_classes=None)
    if metric.per_row:
        tree: Any = aggregate(metric.shown(metric.terms(truth, prediction)), name="mean")
        return replace(tree, defines=replace(record, bounds=(0.0, np.inf)))
    of_classes = list(map(of_class, np.unique(truth.y)))
    return Call("/", (_total(of_classes), Constant(len(of_classes))), defines=record)


def _shown(metric: Metric, loss_on: OnRows, rows: Array) -> float:
    return metric.shown(loss_on(rows))


def _total(trees: Sequence[Node]) -> Node:
    """Their sum, as a balanced tree, which stays shallow with hundreds of classes."""
    half = len(trees) // 2
    return Call("+", (_total(trees[:half]), _total(trees[half:]))) if half else trees[0]


def _add_summaries(board: Scoreboard, saved: Saved, metric: Any, higher: bool | None) -> None:
    """With no truth, each column holds a score for each row, and a metric is a summary of it."""
    direction = 1 if higher is None or flag("greater_is_better", higher) else -1
    for given in saved.models.values():
        if not is_numeric(given.only):
            raise InputError(
                f"{given.what} does not hold numbers. Give the true classes as {Y}, or give each "
                "model's own score on each row, such as 1 for right and 0 for wrong."
            )
    columns = list(map(_amounts, saved.models.values()))
    for statistic in named_statistics(metric):
        label, tree = statistic.label, statistic.definition
        if label in board.directions:
            label = f"{label} {len(board.directions) + 1}"
        if callable(tree):
            summary = partial(_summary, UserMetric(name=label, function=tree), saved.design.weights)
            board.add(label, direction, [partial(summary, values) for values in columns])
            continue
        if not set(names_in(tree)) <= {Unnamed.EACH, "x"}:
            named = listed(name for name in names_in(tree) if isinstance(name, str))
            fault = f"names {named}" if named else "needs the true values"
            raise InputError(
                f"The metric {shown(label)} {fault}. Give {Y}; or, for columns that hold each "
                'row\'s own score, use a summary of x, such as "mean" or "mean(x >= 4)".'
            )
        names = (found.name for found in map(board.column, columns, board.models))
        board.add(label, direction, [renamed(tree, {Unnamed.EACH: k, "x": k}) for k in names])


def _summary(metric: UserMetric, weights: Floats | None, values: Floats, rows: Array) -> float:
    return metric.call(values[rows], weights=None if weights is None else weights[rows])
