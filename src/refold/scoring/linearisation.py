"""A metric's definition, evaluated on held-out predictions and linearised row by row."""

from typing import Any

import numpy as np

from refold.data.types import Array, Floats
from refold.scoring.heldout import Prediction, Truth
from refold.statistics.classes import likelihood_floor
from refold.statistics.definitions import evaluate_tree
from refold.statistics.moments import Scale
from refold.statistics.syntax import Call, Column, Constant, Node
from refold.statistics.value import OPERATIONS, Value

_UNSCALED = Scale(np.zeros(1), np.ones(1))
_ONE = Value(np.ones(1))
_TWO = Constant(2)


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
        if isinstance(node, Column):
            return self.column(node.name)
        if isinstance(node, Constant):
            return node.value
        values = [self.evaluate(argument) for argument in node.arguments]
        # The result of an earlier operation can be overwritten, which saves an allocation.
        out = values[0] if isinstance(node.arguments[0], Call) else None
        if node.name == "**" and node.arguments[1] == _TWO:  # faster than a general power
            return np.square(values[0], out=out, dtype=float)
        return OPERATIONS[node.name](*values, out=out, dtype=float)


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
        value = evaluate_tree(tree, self._value_of).whole
        return np.where(np.isfinite(value), value, np.nan)

    def terms(self, tree: Node) -> Floats:
        """The value plus each row's influence, which is gradient · (features - their means)."""
        value = evaluate_tree(tree, self._value_of)
        if not np.isfinite(value.whole[0]):
            return np.full(len(self.truth.y), np.nan)
        terms, at_means = np.zeros(len(self.truth.y)), 0.0
        for feature, derivative in value.gradient.items():
            column, mean = self._features[feature]
            terms += derivative * column
            at_means += derivative * mean.rest
        terms += value.whole - at_means
        return terms

    def of(self, *feature: int) -> Value:
        if not feature:
            return _ONE
        if feature not in self._features:
            column = self._columns[feature[0]]
            for factor in feature[1:]:
                column = column * self._columns[factor]
            self._features[feature] = column, Value(self.mean(column), 0.0, {feature: 1.0})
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

    def mean(self, column: Array) -> Floats:
        if self.by_split:
            return self.truth.fold_means(column).astype(float, copy=False)
        return np.array([self.truth.mean(column)])

    def _centred(self, column: Array) -> Floats:
        """The deviations from the mean. Taking one value off first makes equal ones exactly 0."""
        truth = self.truth
        if self.by_split:
            column = np.subtract(column, truth.spread(column[truth.bounds[:-1]]), dtype=float)
            return column - truth.spread(truth.fold_means(column))
        column = np.subtract(column, column[0], dtype=float)
        column -= truth.mean(column)
        return column
