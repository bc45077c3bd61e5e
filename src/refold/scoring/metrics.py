"""Metrics of held-out predictions, and the named ones, which come from the table of aggregates.

A metric gives a term for every held-out row, such that the terms' weighted mean is the loss and
their spread is its uncertainty. For a plain mean the terms are the rows' losses; for a ratio or
AUC they are its linearisation. Intervals, comparisons and selection need know nothing else.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from refold.data.types import Array, Floats
from refold.scoring.heldout import Clusters, Needs, Prediction, Truth
from refold.scoring.linearisation import HeldOutMeans, HeldOutRows
from refold.scoring.selection import BINS
from refold.statistics.aggregates import AGGREGATES, Aggregate, ArgumentKind
from refold.statistics.definitions import definition
from refold.statistics.syntax import Call, Constant, aggregates_in, is_aggregate

Form = Literal["loss", "root", "complement", "negative"]

_NEEDS_OF_KIND: dict[ArgumentKind, Needs] = {
    ArgumentKind.NUMBER: "values",
    ArgumentKind.CLASS: "values",
    ArgumentKind.PROBABILITY: "probabilities",
    ArgumentKind.SCORE: "margins",
}


@dataclass(frozen=True, kw_only=True)
class Metric:
    """A way to score held-out predictions. Inside refold it is a loss, so lower is better."""

    name: str
    needs: Needs = "values"
    form: Form = "loss"  # what users see: the loss, its root, 1 - loss, or -loss
    support: Literal["positive", "rate", "any"] = "any"  # the values that the loss can take
    pooled: bool = True  # or else taken in each split, and averaged by size
    per_row: bool = False  # whether each term depends on its own row alone
    directed: bool = True  # whether it is known which way is better
    sided: bool = False  # whether it depends on which of two classes is positive
    power: int = 0  # of a regressor's errors, with which the loss grows

    @property
    def greater_is_better(self) -> bool:
        return self.form in ("complement", "negative")

    def shown(self, loss: Any) -> Any:
        """The score that users see."""
        if self.form == "root":
            return np.sqrt(loss)
        if self.form == "complement":
            return 1 - loss
        return -loss if self.form == "negative" else loss

    def slope(self, loss: float) -> float:
        """The derivative of `shown`."""
        if self.form == "root":
            return 0.5 / np.sqrt(loss) if loss > 0 else 0.0
        return -1.0 if self.greater_is_better else 1.0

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

    def clusterings(self, truth: Truth, ranking: bool = False) -> tuple[Clusters, ...]:
        """The clusters whose influence is measured. Few will do for `ranking` candidates."""
        if not ranking:
            return truth.clusterings
        return tuple(clusters.binned(BINS, truth.seed) for clusters in truth.clusterings)

    def influence(
        self, truth: Truth, prediction: Prediction, terms: Floats, clusters: Clusters
    ) -> Floats:
        """What each cluster adds to the loss, beyond what an average one would."""
        deviations = terms - self.average(truth, terms)
        if not self.pooled:
            deviations = np.nan_to_num(deviations) / truth.mean(~np.isnan(deviations))
        deviations *= truth.shares
        return clusters.sum(deviations)

    def across_splits(self) -> "Metric":
        """The same metric, taken on all the held-out rows at once."""
        return replace(self, pooled=True)

    def error_power(self, truth: Truth, prediction: Prediction) -> float:
        """The power of the errors with which the loss grows, or 0 if it is no such loss."""
        return self.power

    def n_trials(self, truth: Truth, prediction: Prediction) -> float:
        """For a rate, the number of chances to err, which bounds it when no errors are seen."""
        return truth.n_tested if self.per_row else max(_class_sizes(truth).min(), 1)


@dataclass(frozen=True, kw_only=True)
class NamedMetric(Metric):
    """An aggregate of the table, as a metric. `tree` is its loss, in terms of its arguments."""

    aggregate: Aggregate
    tree: Call

    def _rows(self, truth: Truth, prediction: Prediction) -> list[HeldOutRows]:
        """The rows as each class sees them, if the metric is the mean over several classes."""
        if truth.classes is None or self.aggregate.over_classes is None:
            return [HeldOutRows(truth.y, prediction, None)]
        n_classes = len(truth.classes)
        if n_classes == 2:
            return [HeldOutRows(truth.y, prediction, truth.positive)]
        if self.aggregate.over_classes == "added":
            return [HeldOutRows(truth.y, prediction, slice(n_classes))]
        return [HeldOutRows(truth.y, prediction, label) for label in range(n_classes)]

    def _averaged(
        self, truth: Truth, prediction: Prediction, losses_of: Callable[[HeldOutRows], Floats]
    ) -> Floats:
        """The mean of each class's losses, over the classes for which they are defined."""
        of_classes = self._rows(truth, prediction)
        if len(of_classes) == 1:
            return losses_of(of_classes[0])
        total, count = np.zeros(1), np.zeros(1)
        for losses in map(losses_of, of_classes):
            is_undefined = np.isnan(losses)
            if is_undefined.any():
                total, count = total + np.where(is_undefined, 0, losses), count + ~is_undefined
            else:
                total, count = total + losses, count + 1
        return total / count

    def row_losses(self, y: Array, predicted: Array) -> Floats:
        """Each row's loss, for a metric that is a plain mean and reads only predicted values."""
        return HeldOutRows(y, Prediction(predicted), None).evaluate(self.tree.arguments[0])


class _MeanLoss(NamedMetric):
    """The mean of a loss for each row."""

    def terms(self, truth: Truth, prediction: Prediction) -> Floats:
        if self.aggregate.over_classes is None:
            return HeldOutRows(truth.y, prediction, None).evaluate(self.tree.arguments[0])

        def losses_of(rows: HeldOutRows) -> Floats:
            losses = rows.evaluate(self.tree.arguments[0])
            return losses if losses.ndim == 1 else np.einsum("ij->i", losses)

        return self._averaged(truth, prediction, losses_of)


class _FunctionOfMeans(NamedMetric):
    """A smooth function of several means, such as a ratio."""

    def terms(self, truth: Truth, prediction: Prediction) -> Floats:
        return self._from_means(truth, prediction, HeldOutMeans.terms)

    def loss(self, truth: Truth, prediction: Prediction) -> float:
        return float(self._from_means(truth, prediction, HeldOutMeans.value).item())

    def fold_losses(self, truth: Truth, prediction: Prediction, terms: Floats) -> Floats:
        return self._from_means(truth, prediction, HeldOutMeans.value, by_split=True)

    def _from_means(
        self, truth: Truth, prediction: Prediction, result: Callable, by_split: bool = False
    ) -> Floats:
        def losses_of(rows: HeldOutRows) -> Floats:
            means = HeldOutMeans(truth, rows, by_split)
            losses = result(means, self.tree)
            if rows.label is None or not np.isnan(losses).any():
                return losses
            # As in scikit-learn, a class that occurs but has no defined score is given 0.
            occurs = means.mean(rows.column("truth") | rows.column("prediction")) > 0
            return np.where(np.isnan(losses) & occurs, 1.0, losses)

        return self._averaged(truth, prediction, losses_of)

    def n_trials(self, truth: Truth, prediction: Prediction) -> float:
        """The rows of the positive class, or fewer if the rate is out of fewer, as precision is."""
        sizes = _class_sizes(truth)
        if len(sizes) > 2:
            return max(sizes.min(), 1)
        rows, divisor = self._rows(truth, prediction)[0], aggregates_in(self.tree)[-1]
        n_counted = np.count_nonzero(rows.evaluate(divisor.arguments[0]))
        return max(min(sizes[truth.positive], n_counted * truth.n_tested / len(truth.y)), 1)


class _OfRanks(NamedMetric):
    """1 - an aggregate of ranks, in each split alone: different fits' scores share no scale."""

    def terms(self, truth: Truth, prediction: Prediction) -> Floats:
        bounds = truth.bounds[[0, -1]] if self.pooled else truth.bounds

        def losses_of(rows: HeldOutRows) -> Floats:
            columns = list(map(rows.column, self.aggregate.arguments))
            terms = np.full(len(truth.y), np.nan)
            for split in np.flatnonzero(np.diff(bounds) > 1):
                span = slice(bounds[split], bounds[split + 1])
                weights = truth.shares[span]
                arguments = (column[span] for column in columns)
                value, influences = self.aggregate.ranks.in_one_sample(*arguments, weights)
                terms[span] = (1 - value) - influences * weights.sum()
            return terms

        return self._averaged(truth, prediction, losses_of)


def _class_sizes(truth: Truth) -> Floats:
    """How many distinct held-out rows each class has."""
    return np.bincount(truth.y, minlength=2) * truth.n_tested / len(truth.y)


def _as_loss(aggregate: Aggregate) -> tuple[Call, Form]:
    """A metric's definition as a loss, and the form that turns that back into the metric."""
    tree, one = definition(aggregate), Constant(1)
    inner = tree.arguments[-1]
    if aggregate.better == "lower":
        return (
            (inner, "root") if tree.name == "sqrt" and isinstance(inner, Call) else (tree, "loss")
        )
    assert aggregate.bounds[1] == 1, "a score is taken to be 1 at best"
    if tree.name == "-" and tree.arguments[0] == one and isinstance(inner, Call):
        return inner, "complement"
    if is_aggregate(tree) and tree.aggregate.is_linear:
        return Call(tree.name, (Call("-", (one, inner)),)), "complement"
    return Call("-", (one, tree)), "complement"


def _named_metric(aggregate: Aggregate) -> NamedMetric:
    tree, form = _as_loss(aggregate)
    per_row = is_aggregate(tree) and tree.aggregate.is_linear
    kind = _MeanLoss if per_row else _OfRanks if aggregate.ranks else _FunctionOfMeans
    return kind(
        name=aggregate.name,
        needs=_NEEDS_OF_KIND[list(aggregate.arguments.values())[-1]],
        form=form,
        support="rate" if aggregate.scale == "rate" else "positive",
        pooled=not aggregate.ranks,
        per_row=per_row,
        sided=aggregate.over_classes == "macro",
        power=aggregate.error_power,
        aggregate=aggregate,
        tree=tree,
    )


METRICS = {name: _named_metric(record) for name, record in AGGREGATES.items() if record.better}
