"""A metric's definition, evaluated on held-out predictions and linearised row by row."""

import math
import operator
from functools import reduce
from typing import Any

import numpy as np

from refold.data.types import Array, Floats
from refold.scoring.heldout import Prediction, Truth
from refold.statistics.classes import likelihood_floor
from refold.statistics.definitions import evaluate_tree
from refold.statistics.moments import Scale
from refold.statistics.syntax import Call, Column, Constant, Node, is_aggregate
from refold.statistics.value import OPERATIONS, Value

_UNSCALED = Scale(np.zeros(1), np.ones(1))
_ONE = Value(np.ones(1))


class HeldOutRows:
    """The columns that a definition may name, read from a model's predictions.

    `label` is the code of the class that counts as 1. It is None for numbers, and a slice of all
    the classes gives a column for each.
    """

    def __init__(self, y: Array, prediction: Prediction, label: int | slice | None) -> None:
        self.y, self.prediction, self.label = y, prediction, label

    def column(self, name: Any) -> Array:
        prediction, label = self.prediction, self.label
        if name == "truth":
            return self._indicator(self.y)
        if name == "prediction":
            return self._indicator(prediction.values)
        if name == "correct":
            return self.y == prediction.values
        if name == "score":
            return prediction.read("margins")[:, label]
        probabilities = prediction.read("probabilities")
        if name == "probability":
            return probabilities[:, label]
        assert name == "likelihood"
        return likelihood_floor(probabilities[np.arange(len(self.y)), self.y])

    def _indicator(self, codes: Array) -> Array:
        if isinstance(self.label, slice):
            return codes[:, np.newaxis] == np.arange(self.label.stop)
        return codes if self.label is None else codes == self.label

    def evaluate(self, node: Node) -> Any:
        """An aggregate's argument in every row."""
        if type(node) is Column:
            return self.column(node.name)
        if type(node) is Constant:
            return node.value
        assert type(node) is Call
        first, last = node.arguments[0], node.arguments[-1]
        values = self.evaluate(first)
        # The result of an earlier operation can be overwritten, which saves an allocation.
        out = values if type(first) is Call else None
        if len(node.arguments) == 1:
            return OPERATIONS[node.name](values, out, dtype=float)
        if node.name == "**" and type(last) is Constant and last.value == 2:
            return np.square(values, out, dtype=float)  # faster than a general power
        return OPERATIONS[node.name](values, self.evaluate(last), out, dtype=float)


class HeldOutMeans:
    """A function of the weighted means of some features, over all the rows or in each split.

    It serves an aggregate's finish as its `Sums`, with weights that add up to 1.
    """

    expansion = None

    def __init__(self, truth: Truth, rows: HeldOutRows, by_split: bool = False) -> None:
        self.truth, self.rows, self.by_split = truth, rows, by_split
        self._columns: list[Array] = []  # each argument's values; a factor is a place in this list
        self._features: dict[tuple[int, ...], tuple[Array, Value]] = {}

    def value(self, tree: Node) -> Floats:
        """The tree's value in each split, or a single one. NaN where it is undefined."""
        value = self._without_gradient(tree)
        return np.where(np.isfinite(value), value, np.nan)

    def _without_gradient(self, node: Node) -> Any:
        """Plain arithmetic, which is several times faster on the few numbers of one shuffle."""
        if not isinstance(node, Call):
            return self.rows.evaluate(node)
        if not is_aggregate(node):
            return OPERATIONS[node.name](*map(self._without_gradient, node.arguments))
        if node.aggregate.is_linear:
            return self.mean(self.rows.evaluate(node.arguments[0]))
        return self._value_of(node).whole

    def terms(self, tree: Node) -> Floats:
        """The value plus each row's influence, which is gradient · (features - their means)."""
        value = evaluate_tree(tree, self._value_of)
        estimate = value.whole.item()
        if not math.isfinite(estimate):
            return np.full(len(self.truth.y), np.nan)
        parts, at_means = [], 0.0
        for feature, derivative in value.gradient.items():
            column, mean = self._features[feature]
            derivative = derivative.item() if isinstance(derivative, np.ndarray) else derivative
            parts.append(derivative * column)
            at_means += derivative * mean.rest.item()
        terms = reduce(operator.iadd, parts)
        terms += estimate - at_means
        return terms

    def of(self, *feature: int) -> Value:
        if not feature:
            return _ONE
        if feature not in self._features:
            column = self._columns[feature[0]]
            for factor in feature[1:]:
                column = column * self._columns[factor]
            mean = np.array(self.mean(column), ndmin=1)
            self._features[feature] = column, Value(mean, 0.0, {feature: 1.0})
        return self._features[feature][1]

    def scale(self, factor: int) -> Scale:
        return _UNSCALED

    def _value_of(self, call: Call) -> Value:
        aggregate, first = call.aggregate, len(self._columns)
        columns = map(self.rows.evaluate, call.arguments)
        self._columns += map(self._centred, columns) if aggregate.ignores_shift else columns
        if aggregate.is_linear:
            return self.of(first)
        assert aggregate.finish is not None
        return aggregate.finish(self, range(first, len(self._columns)), call.setting)

    def mean(self, column: Array) -> Any:
        """The weighted mean of all the rows, or an array of each split's."""
        if self.by_split:
            return self.truth.fold_means(column).astype(float, copy=False)
        return self.truth.mean(column)

    def _centred(self, column: Array) -> Floats:
        """The deviations from the mean. Taking one value off first makes equal ones exactly 0."""
        truth = self.truth
        if self.by_split:
            column = np.subtract(column, truth.spread(column[truth.bounds[:-1]]), dtype=float)
            return column - truth.spread(truth.fold_means(column))
        column = np.subtract(column, column[0], dtype=float)
        column -= truth.mean(column)
        return column
