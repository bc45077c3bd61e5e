"""Expressions as feature columns to be summed, and a finish that turns the sums into outputs."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, combinations_with_replacement

import numpy as np

from refold.data.types import Array, Floats, Ints
from refold.statistics.aggregates import OF_SUMS, ROUNDING, Feature, Scale
from refold.statistics.statistic import Contrasts, Evaluation, as_evaluation, concatenated
from refold.statistics.sums import Totals
from refold.statistics.syntax import AGGREGATES, COMPARISONS, Call, Constant, Node, aggregates_in
from refold.statistics.value import Value, apply

Arguments = Mapping[Node, Array]  # each aggregate's arguments in one sample, as (outputs, rows)
Ranked = Mapping[tuple[int, Call], Value]  # each sample's aggregates that are not of sums


def is_smooth(node: Node) -> bool:
    if not isinstance(node, Call) or node.name in OF_SUMS:
        return True
    return node.name not in AGGREGATES + COMPARISONS and all(map(is_smooth, node.arguments))


def has_influences(node: Node) -> bool:
    """Whether it has a standard error: it is no extreme, and compares no aggregates."""
    if not isinstance(node, Call):
        return True
    if node.name in AGGREGATES:
        return not (node.name == "quantile" and node.setting in (0, 1))
    return node.name not in COMPARISONS and all(map(has_influences, node.arguments))


def finish(node: Node, aggregate: Callable[[Call], Value]) -> Value:
    if isinstance(node, Constant):
        return Value(np.float64(node.value))
    assert isinstance(node, Call)
    if node.name in AGGREGATES:
        return aggregate(node)
    return apply(node.name, *(finish(argument, aggregate) for argument in node.arguments))


class Formula:
    """Samples that share units lie side by side in one matrix; others each have their own sums.

    `samples` has each sample's arguments, or one entry that all share. Only scales are kept.
    """

    def __init__(
        self,
        trees: Sequence[Node],
        samples: Sequence[Arguments],
        comparison: Contrasts,
        *,
        side_by_side: bool,
        units_are_rows: bool,
    ) -> None:
        self.trees, self.comparison, self.side_by_side = trees, comparison, side_by_side
        self._counted: list[Feature] = [] if units_are_rows else [()]
        features = list(dict.fromkeys(own for tree in trees for own in self._features(tree)))
        multiplied = {node for feature in features if len(feature) > 1 for node in feature}
        nodes = {node for feature in features for node in feature}
        self.scales = [
            {node: Scale.of(own[node], node in multiplied) for node in nodes} for own in samples
        ]
        self._sizes = [next(iter(own.values())).shape[1] for own in samples]
        widths = [len(samples[0][feature[0]]) if feature else 1 for feature in features]
        self.width = sum(widths)  # of one sample
        self._rows = dict(zip(features, _slices(widths), strict=True))
        calls = (aggregates_in(tree)[0] for tree in trees)
        outputs = [max(len(samples[0][node]) for node in call.arguments) for call in calls]
        self.first_outputs = list(accumulate(outputs, initial=0))  # of each tree
        self._pair_rows: dict[frozenset[Hashable], slice] = {}
        self.pairs = self._pair_up()

    def _features(self, tree: Node) -> list[Feature]:
        calls = [call for call in aggregates_in(tree) if call.name in OF_SUMS]
        found = [own for call in calls for own in OF_SUMS[call.name].features(*call.arguments)]
        return list(dict.fromkeys(found + self._counted)) if found else []

    def rows(self, sample: int, feature: Feature) -> slice:
        own, shift = self._rows[feature], self.width * sample * self.side_by_side
        return slice(own.start + shift, own.stop + shift)

    def _pair_up(self) -> Ints:
        pairs = {}
        for tree in filter(is_smooth, self.trees):
            for members in self.comparison.members if self.side_by_side else [(0,)]:
                rows = [
                    self.rows(own, feature) for own in members for feature in self._features(tree)
                ]
                for left, right in combinations_with_replacement(rows, 2):
                    both = (np.arange(own.start, own.stop) for own in (left, right))
                    pairs[frozenset((left.start, right.start))] = np.array(
                        np.broadcast_arrays(*both)
                    )
        self._pair_rows = dict(
            zip(pairs, _slices([p.shape[1] for p in pairs.values()]), strict=True)
        )
        return np.hstack([np.empty((2, 0), np.int64), *pairs.values()])

    def row_features(self, sample: int, arguments: Arguments) -> Iterator[tuple[slice, Floats]]:
        """Each feature's place in the matrix, and its value in each of a sample's rows."""
        scales = self.scales[sample % len(self.scales)]
        scaled = {node: scale.apply(arguments[node]) for node, scale in scales.items()}
        for feature in self._rows:
            parts = [scaled[node] for node in feature]
            parts = parts or [np.ones((1, next(iter(scaled.values())).shape[1]))]
            yield self.rows(sample, feature), reduce(np.multiply, parts)

    def add_features(
        self, features: Floats, sample: int, arguments: Arguments, units: Ints | None
    ) -> None:
        """Add each row's features to its unit's column. With no `units`, row i is unit i."""
        for rows, values in self.row_features(sample, arguments):
            own = features[rows]
            if units is None:
                own[:] = values
            elif self._counted:
                own += [np.bincount(units, row, features.shape[1]) for row in values]
            else:
                own[:, units] = values

    def evaluate(self, totals: Totals | None, ranked: Ranked, errors: bool) -> Evaluation:
        with np.errstate(all="ignore"):
            return concatenated(
                [self._evaluate(tree, totals, ranked, errors) for tree in self.trees]
            )

    def _evaluate(
        self, tree: Node, totals: Totals | None, ranked: Ranked, errors: bool
    ) -> Evaluation:
        errors = errors and is_smooth(tree)
        samples = range(len(self.comparison.samples))
        outputs = self.comparison.combine(
            [self.value(tree, totals, ranked, own, errors) for own in samples]
        )
        if errors and totals:
            return as_evaluation(outputs, [self._error(own, totals) for own in outputs])
        return as_evaluation(outputs)

    def value(
        self, tree: Node, totals: Totals | None, ranked: Ranked, sample: int, with_slopes: bool
    ) -> Value:
        """One sample's value of one expression."""

        def aggregate(call: Call) -> Value:
            if call.name not in OF_SUMS or totals is None:
                return ranked[sample, call]
            return OF_SUMS[call.name].finish(_Sums(self, totals, sample, with_slopes), call)

        return finish(tree, aggregate)

    def rows_from(self, start: int) -> Ints:
        """The rows of the feature that starts at this one, which is how gradient name it."""
        own = next(rows for rows in self._rows.values() if rows.start == start)
        return np.arange(own.start, own.stop)

    def _error(self, value: Value, totals: Totals) -> Floats:
        """The delta method. Slopes are rescaled first, so that their squares cannot overflow."""
        size = sum(np.abs(slope) for slope in value.gradient.values()) + np.finfo(float).tiny
        gradient = [(key, slope / size) for key, slope in value.gradient.items()]
        variance = magnitude = np.zeros_like(value.rest)
        for (left, one), (right, other) in combinations_with_replacement(gradient, 2):
            (pool, row), (other_pool, other_row) = left, right
            if pool == other_pool:
                covariance = totals.covariances[pool, self._pair_rows[frozenset((row, other_row))]]
                term = (1 if left == right else 2) * one * other * covariance
                variance, magnitude = variance + term, magnitude + np.abs(term)
        return np.sqrt(np.where(variance <= 8 * ROUNDING * magnitude, 0.0, variance)) * size

    def original_size(self, sample: int) -> int:
        return self._sizes[sample] if len(self._sizes) == len(self.comparison.samples) else 0


@dataclass(frozen=True)
class _Sums:
    formula: Formula
    totals: Totals
    sample: int
    with_slopes: bool

    @property
    def _pool(self) -> int:
        return 0 if self.formula.side_by_side else self.sample

    @property
    def expansion(self) -> Floats | None:
        expansion = self.totals.expansion
        return None if expansion is None else expansion[self._pool]

    def of(self, *feature: Node) -> Value:
        formula, pool = self.formula, self._pool
        # Counting from the original size keeps it, times the centre, in the offset of a sum.
        offset = 0.0 if feature else float(formula.original_size(self.sample))
        if not (feature or formula._counted):
            return Value(self.totals.sizes[pool][np.newaxis] - offset, offset)
        rows = formula.rows(self.sample, feature)
        sums = self.totals.sums[pool, rows]
        gradient = {(pool, rows.start): 1.0} if self.with_slopes else {}
        return Value(sums - offset if offset else sums, offset, gradient)

    def scale(self, argument: Node) -> Scale:
        scales = self.formula.scales
        return scales[self.sample % len(scales)][argument]


def _slices(widths: Sequence[int]) -> list[slice]:
    stops = accumulate(widths)
    return [slice(stop - width, stop) for stop, width in zip(stops, widths, strict=True)]
