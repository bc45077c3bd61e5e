"""Metrics of held-out predictions, and the named ones, which come from the table of aggregates.

A metric gives a term for every held-out row, such that the terms' weighted mean is the loss and
their spread is its uncertainty. For a plain mean the terms are the rows' losses; for a ratio or
AUC they are its linearisation. Intervals, comparisons and selection need know nothing else.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import iadd
from typing import Any, ClassVar, Literal

import numpy as np

from refold.data.types import Array, Floats
from refold.engine.run import map_in_parts
from refold.inference.interval import UNBOUNDED
from refold.scoring.heldout import Clusters, Needs, Prediction, Truth
from refold.statistics.aggregates import AGGREGATES, Aggregate
from refold.statistics.classes import likelihood_floor
from refold.statistics.definitions import definition, evaluate_tree
from refold.statistics.syntax import Call, Column, Constant, Node, aggregates_in, is_aggregate
from refold.statistics.value import OPERATIONS, Value

# For ranking candidates, rows are summed into bins, which only bounds the cost: a spread from B
# bins is off by about 1 / √(2B) of itself, which is 6% here.
_RANKING_BINS = 128
# What takes as long to read as a row takes to rank; in shorter splits, threads wait for the GIL.
_RANKING_BYTES, _LONG_SPLIT = 1024, 8192

Form = Literal["loss", "root", "complement", "negative"]

_NEEDS_OF_KIND: dict[str, Needs] = {"probability": "probabilities", "score": "margins"}
_ONE, _TWO = Constant(1), Constant(2)
_ONE_AND_CORRECT = _ONE, Column("correct")


@dataclass(frozen=True, kw_only=True)
class Metric:
    """A way to score held-out predictions. Inside refold it is a loss, so lower is better."""

    name: str
    needs: Needs = "values"
    form: Form = "loss"  # what users see: the loss, its root, 1 - loss, or -loss
    span: float = 1  # a complement is 1 - span × loss, so that a score from -1 to 1 is a rate
    support: Literal["positive", "rate", "any"] = "any"  # the values that the loss can take
    pooled: bool = True  # or else taken in each split, and averaged by size
    per_row: bool = False  # whether each term depends on its own row alone
    is_biased_in_splits: bool = False  # whether few rows flatter it, so that all are needed too
    directed: bool = True  # whether it is known which way is better
    uses_positive: bool = False  # whether it depends on which of two classes is positive
    is_slope: bool = False  # of the class on its log odds, so that noise in those flattens it
    is_of_predicted: bool = False  # whether it is a share of the rows that are given a class
    power: int = 0  # of a regressor's errors, with which the loss grows

    runs_on_threads: ClassVar[bool] = False  # a user's function may not be safe on them

    @property
    def greater_is_better(self) -> bool:
        return self.form in ("complement", "negative")

    def shown(self, loss: Any) -> Any:
        """The score that users see."""
        if self.form == "root":
            return np.sqrt(loss)
        if self.form == "complement":
            return 1 - self.span * loss
        return -loss if self.form == "negative" else loss

    def derivative(self, loss: float) -> float:
        """The derivative of the score that users see, by the loss."""
        if self.form == "root":
            return 0.5 / np.sqrt(loss) if loss > 0 else 0.0
        return -self.span if self.greater_is_better else 1.0

    def terms(self, truth: Truth, prediction: Prediction) -> Floats:
        """Each held-out row's term. It is NaN where the metric is undefined."""
        raise NotImplementedError

    def loss(self, truth: Truth, prediction: Prediction) -> float:
        return self.average(truth, self.terms(truth, prediction))

    def average(self, truth: Truth, terms: Floats) -> float:
        """The terms' mean. A metric that is not pooled skips the splits where it is undefined."""
        if self.pooled or (defined := ~np.isnan(terms)).all():
            return truth.mean(terms)
        return float(np.divide(truth.mean(np.where(defined, terms, 0)), truth.mean(defined)))

    def fold_losses(self, truth: Truth, prediction: Prediction, terms: Floats) -> Floats:
        """The loss in each split."""
        return truth.fold_means(terms)

    def split_losses(self, truth: Truth, prediction: Prediction) -> Floats:
        """The loss in each split, where the terms are not wanted too."""
        return self.fold_losses(truth, prediction, self.terms(truth, prediction))

    def clusterings(self, truth: Truth, ranking: bool = False) -> tuple[Clusters, ...]:
        """The clusters whose influence is measured. Few will do for `ranking` candidates."""
        if not ranking:
            return truth.clusterings
        return tuple(clusters.binned(_RANKING_BINS, truth.seed) for clusters in truth.clusterings)

    def influence(
        self, truth: Truth, prediction: Prediction, terms: Floats, clusters: Clusters
    ) -> Floats:
        """What each cluster adds to the loss, beyond what an average one would."""
        deviations = terms - self.average(truth, terms)
        if not self.pooled:
            deviations = np.nan_to_num(deviations) / truth.mean(~np.isnan(deviations))
            if truth.classes is not None:
                # Terms are centred on their split's loss, so a class's only row in a split seems to
                # have no influence. Its split's deviation is mostly its doing, and is moved to it.
                of_splits = truth.spread(truth.folds.sum(deviations * truth.shares))
                deviations += of_splits * truth.excess_of_rare_classes
        deviations *= truth.shares
        return clusters.sum(deviations)

    def across_splits(self) -> "Metric":
        """The same metric, taken on all the held-out rows at once."""
        return replace(self, pooled=True)

    def error_power(self, truth: Truth, prediction: Prediction) -> float:
        """The power of the errors with which the loss grows, or 0 if it is no such loss."""
        return self.power

    def has_baseline(self, truth: Truth) -> bool:
        """Whether it measures a fit of numbers or chances against a constant one, as R² does."""
        return self.pooled and not self.per_row

    def counted(self, truth: Truth, prediction: Prediction, label: int) -> Array | None:
        """For a rate of one class at a time, how much each row adds to its denominator."""
        return None

    def most_trials(self, truth: Truth) -> float:
        """A rate is taken to be no surer than one of this many independent trials."""
        return truth.n_tested if self.per_row else math.inf

    def n_trials(self, truth: Truth, prediction: Prediction) -> float:
        """For a rate, the number of chances to err, which bounds it when no errors are seen."""
        return truth.n_tested if self.per_row else max(_class_sizes(truth).min(), 1)


@dataclass(frozen=True, kw_only=True)
class NamedMetric(Metric):
    """An aggregate of the table, as a metric. `tree` is its loss, in terms of its arguments."""

    aggregate: Aggregate
    tree: Call

    runs_on_threads = True

    def row_losses(self, y: Array, predicted: Array) -> Floats:
        """Each row's loss, for a metric that is a plain mean and reads only predicted values."""
        return _in_rows(self.tree.arguments[0], y, Prediction(predicted))

    def _over_classes(self, truth: Truth, losses_of: Callable[[int | None], Any]) -> Any:
        """The positive class's losses, or those of several classes put together.

        A macro average leaves out the classes whose loss is undefined.
        """
        way = self.aggregate.over_classes
        if truth.classes is None or way is None:
            return losses_of(None)
        if len(truth.classes) == 2 and way != "balanced":
            return losses_of(truth.positive)
        if way == "added":
            return losses_of(None)
        of_classes = map(losses_of, range(len(truth.classes)))
        total, count = np.zeros(()), np.zeros(())
        for losses in of_classes:
            is_defined = ~np.isnan(losses)
            total, count = total + np.where(is_defined, losses, 0), count + is_defined
        return total / count

    def _averaged(
        self, call: Call, truth: Truth, prediction: Prediction, label: int | None, by_split: bool
    ) -> Array:
        """The column that an aggregate of the definition is the mean of: for one class or, if they
        are added up and `label` is None, for all."""

        def column_of(label: int | None) -> Array:
            columns = [_in_rows(node, truth.y, prediction, label) for node in call.arguments]
            if not call.aggregate.ignores_shift:
                return columns[0]
            deviations = [_deviations(column, truth, by_split) for column in columns]
            return np.multiply(deviations[0], deviations[-1], out=deviations[0])

        if label is None and truth.classes is not None and self.aggregate.over_classes:
            return reduce(np.add, map(column_of, range(len(truth.classes))))
        return column_of(label)


class _MeanLoss(NamedMetric):
    """The mean of a loss for each row."""

    def terms(self, truth: Truth, prediction: Prediction) -> Floats:
        losses_of = partial(self._averaged, self.tree, truth, prediction, by_split=False)
        return self._over_classes(truth, losses_of)


class _FunctionOfMeans(NamedMetric):
    """A smooth function of several means, such as a ratio."""

    def terms(self, truth: Truth, prediction: Prediction) -> Floats:
        """The loss plus each row's influence, which is gradient · (its values - their means)."""

        def terms_of(label: int | None) -> Floats:
            loss, parts = self._of_class(truth, prediction, label)
            if not parts:
                return np.full(len(truth.y), loss)
            terms = reduce(iadd, (derivative * column for derivative, _, column in parts))
            terms += loss - sum(derivative * mean for derivative, mean, _ in parts)
            return terms

        return self._over_classes(truth, terms_of)

    def loss(self, truth: Truth, prediction: Prediction) -> float:
        return float(self._over_classes(truth, lambda k: self._of_class(truth, prediction, k)[0]))

    def fold_losses(self, truth: Truth, prediction: Prediction, terms: Floats) -> Floats:
        return self._over_classes(truth, lambda k: self._of_class(truth, prediction, k, True)[0])

    def _of_class(
        self, truth: Truth, prediction: Prediction, label: int | None, by_split: bool = False
    ) -> tuple[Any, list[tuple[float, float, Array]]]:
        """One class's loss, in all the rows or in each split.

        Second, if it is one defined number, come its derivative by each mean, that mean, and the
        column that it is the mean of.
        """
        mean: Callable[[Array], Any] = truth.fold_means if by_split else truth.mean
        averaged: list[tuple[Any, Array]] = []

        def value_of(call: Call) -> Value:
            column = self._averaged(call, truth, prediction, label, by_split)
            averaged.append((np.float64(mean(column)), column))
            return Value(averaged[-1][0], 0.0, {} if by_split else {len(averaged) - 1: 1.0})

        loss = evaluate_tree(self.tree, value_of)
        if not by_split and math.isfinite(loss.whole):
            return loss.whole, [(loss.gradient[k], *pair) for k, pair in enumerate(averaged)]
        if_undefined: Any = np.nan
        if self.aggregate.zero_if_undefined:
            # A macro average still leaves out a class that is neither true nor predicted.
            occurs = mean((truth.y == label) | (prediction.values == label)) > 0
            is_binary = truth.classes is not None and len(truth.classes) == 2
            if_undefined = np.where(occurs | is_binary | (label is None), 1 / self.span, np.nan)
        return np.where(np.isfinite(loss.whole), loss.whole, if_undefined), []

    def counted(self, truth: Truth, prediction: Prediction, label: int) -> Array | None:
        divisor = aggregates_in(self.tree)[-1].arguments[0]
        return _in_rows(divisor, truth.y, prediction, label) if self.uses_positive else None

    def most_trials(self, truth: Truth) -> float:
        """Matthews's correlation looks very sure when a class is seldom predicted and always
        wrongly. But it divides by how often that is, so its variance stays near 1 / rows."""
        is_binary = truth.classes is not None and len(truth.classes) == 2
        return truth.n_tested if is_binary and self.aggregate.zero_if_undefined else math.inf

    def n_trials(self, truth: Truth, prediction: Prediction) -> float:
        """The rows that a perfect model's rate is out of, or fewer if this one's is, as precision
        can be. For a metric of all the classes, the smallest one decides."""
        sizes = _class_sizes(truth)
        if len(sizes) > 2 or not self.uses_positive:
            return max(sizes.min(), 1) * self.span
        both = prediction, Prediction(truth.y)
        counted: Any = (self.counted(truth, each, truth.positive) for each in both)
        return max(min(map(np.count_nonzero, counted)) / truth.n_repeats, 1)


class _OfRanks(NamedMetric):
    """An aggregate with an algorithm of its own.

    One of scores is taken in each split alone, because different fits' scores share no scale.
    """

    def terms(self, truth: Truth, prediction: Prediction) -> Floats:
        bounds = truth.bounds[[0, -1]] if self.pooled else truth.bounds
        names, splits = self.aggregate.arguments, np.flatnonzero(np.diff(bounds) > 1)

        def terms_of(label: int | None) -> Floats:
            columns = [_column(name, truth.y, prediction, label) for name in names]
            terms = np.full(len(truth.y), np.nan)

            def fill(part: slice) -> None:
                for split in splits[part]:
                    span = slice(bounds[split], bounds[split + 1])
                    arguments = (column[span] for column in (*columns, truth.shares))
                    value, influences = self.aggregate.ranks.in_one_sample(*arguments)
                    np.add(value, influences, out=terms[span])

            size = len(terms) // len(bounds)
            map_in_parts(fill, len(splits), _RANKING_BYTES * size * (size >= _LONG_SPLIT))
            return np.subtract(1, terms, out=terms) if self.greater_is_better else terms

        return self._over_classes(truth, terms_of)

    def fold_losses(self, truth: Truth, prediction: Prediction, terms: Floats) -> Floats:
        if self.pooled:
            terms = replace(self, pooled=False).terms(truth, prediction)
        return truth.fold_means(terms)

    def split_losses(self, truth: Truth, prediction: Prediction) -> Floats:
        value_of = getattr(self.aggregate.ranks, "unweighted_value", None)
        if value_of is None or truth.weights is not None:
            return truth.fold_means(replace(self, pooled=False).terms(truth, prediction))

        def losses_of(label: int | None) -> Floats:
            columns = [
                _column(name, truth.y, prediction, label) for name in self.aggregate.arguments
            ]
            values = np.array([value_of(*(each[span] for each in columns)) for span in truth.spans])
            return 1 - values if self.greater_is_better else values

        return self._over_classes(truth, losses_of)


def _in_rows(node: Node, y: Array, prediction: Prediction, label: int | None = None) -> Any:
    """A part of a definition, in every held-out row. `label` is the class that counts as 1."""
    if not isinstance(node, Call):
        return _column(node.name, y, prediction, label) if isinstance(node, Column) else node.value
    first, last = node.arguments[0], node.arguments[-1]
    if node.name == "-" and node.arguments == _ONE_AND_CORRECT:  # the error rate, in one pass
        return (y != prediction.values).astype(float)
    values = _in_rows(first, y, prediction, label)
    # The result of an earlier operation can be overwritten, which saves an allocation.
    out = values if isinstance(first, Call) else None
    if len(node.arguments) == 1:
        return OPERATIONS[node.name](values, out, dtype=float)
    if node.name == "**" and last == _TWO:
        return np.square(values, out, dtype=float)  # faster than a general power
    other = _in_rows(last, y, prediction, label)
    if node.name == "*" and np.result_type(values, other) == np.bool_:
        return (values & other).astype(float)
    return OPERATIONS[node.name](values, other, out, dtype=float)


def _column(name: Any, y: Array, prediction: Prediction, label: int | None) -> Array:
    """One of the columns that a definition may name."""
    if name in ("truth", "prediction"):
        values = y if name == "truth" else prediction.values
        return values if label is None else values == label
    if name == "likelihood":
        return likelihood_floor(prediction.read("probabilities")[np.arange(len(y)), y])
    return prediction.read(_NEEDS_OF_KIND[name])[:, label]


def _deviations(values: Array, truth: Truth, by_split: bool) -> Floats:
    """From the mean of all, or of each split. Taking one value off first makes equal ones 0."""
    first = truth.spread(values[truth.bounds[:-1]]) if by_split else values[0]
    values = np.subtract(values, first, dtype=float)
    values -= truth.spread(truth.fold_means(values)) if by_split else truth.mean(values)
    return values


def _class_sizes(truth: Truth) -> Floats:
    """How many distinct held-out rows each class has."""
    return np.bincount(truth.y, minlength=2) * truth.n_tested / len(truth.y)


def _as_loss(aggregate: Aggregate) -> tuple[Call, Form]:
    """A metric's definition as a loss, and the form that turns that back into the metric."""
    tree = replace(definition(aggregate), defines=None)  # `_of_class` deals with 0 / 0 itself
    inner: Any = tree.arguments[-1]
    if aggregate.better != "higher":
        return (inner, "root") if tree.name == "sqrt" else (tree, "loss")
    if tree.name == "-" and tree.arguments[0] == _ONE:
        return inner, "complement"
    if is_aggregate(tree) and tree.aggregate.is_linear:
        return Call(tree.name, (Call("-", (_ONE, inner)),)), "complement"
    return Call("-", (_ONE, tree)), "complement"


def _named_metric(aggregate: Aggregate) -> NamedMetric:
    tree, form = _as_loss(aggregate)
    low, high = aggregate.bounds
    is_rate = aggregate.scale in ("rate", "agreement")
    span = high - low if is_rate else 1
    tree = tree if span == 1 else Call("/", (tree, Constant(span)))
    per_row = is_aggregate(tree) and tree.aggregate.is_linear
    kind = _MeanLoss if per_row else _OfRanks if aggregate.ranks else _FunctionOfMeans
    divisor = aggregates_in(tree)[-1].arguments
    return kind(
        name=aggregate.name,
        needs=_NEEDS_OF_KIND.get(list(aggregate.arguments.values())[-1], "values"),
        form=form,
        span=span,
        support="rate" if is_rate else "any" if (low, high) == UNBOUNDED else "positive",
        pooled="score" not in aggregate.arguments.values(),
        is_biased_in_splits=aggregate.is_biased,
        directed=aggregate.better in ("lower", "higher"),
        per_row=per_row,
        uses_positive=aggregate.over_classes == "macro",
        is_slope=aggregate.better == "nearer 1",
        is_of_predicted=aggregate.scale == "rate" and divisor == (Column("prediction"),),
        power=aggregate.error_power,
        aggregate=aggregate,
        tree=tree,
    )


METRICS = {name: _named_metric(record) for name, record in AGGREGATES.items() if record.better}
