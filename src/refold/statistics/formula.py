"""Expressions as feature columns to be summed, and a finish that turns the sums into outputs."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import Any, cast

import numpy as np

from refold.data.types import Array, Floats, Ints
from refold.engine.lazy import altered
from refold.engine.run import map_over_columns
from refold.schemes.units import Places
from refold.statistics.contrasts import Contrasts, Spread
from refold.statistics.definitions import evaluate_tree
from refold.statistics.layout import feature_layout, variance_of
from refold.statistics.moments import ROUNDING, Feature, Scale, Sums
from refold.statistics.statistic import Evaluation, as_evaluation, concatenated
from refold.statistics.sums import Totals
from refold.statistics.syntax import WEIGHTS, Call, Node, is_aggregate
from refold.statistics.value import ONE, TESTS, Value

Arguments = Mapping[Node, Array]  # each aggregate's arguments in one sample, as (outputs, rows)
Ranked = Mapping[tuple[int, Call], Value]  # each sample's values of the aggregates of ranks
Known = dict[tuple[int, Call, bool], Value]  # aggregates by sample, with or without a gradient


def has_influences(node: Node) -> bool:
    """Whether it has a standard error: it is no extreme, and compares no aggregates."""
    if not isinstance(node, Call):
        return True
    if is_aggregate(node):
        return not (node.aggregate.is_order_statistic and node.setting in (0, 1))
    return node.name not in TESTS and all(map(has_influences, node.arguments))


class Formula:
    """The matrix of the features that some expressions need, and their finish.

    The matrix is (features, units). Samples that share units lie `side_by_side`, each in a block of
    rows; otherwise all use the same rows, and each has sums of its own. `samples` has each sample's
    arguments, or one entry that all share. Only their scales are kept. Unless they are `whole`,
    they are just some of the rows.

    An aggregate's condition, as 0 or 1, and the sampling weights are more factors of its features.
    """

    def __init__(
        self,
        trees: Sequence[Node],
        samples: Sequence[Arguments],
        contrasts: Contrasts,
        *,
        side_by_side: bool,
        units_are_rows: bool,
        whole: bool = True,
    ) -> None:
        self.trees, self.contrasts, self.side_by_side = trees, contrasts, side_by_side
        # Where units differ in size, the number of rows is one more feature.
        self.counts_rows = not units_are_rows
        weights = [sample[WEIGHTS] for sample in samples if WEIGHTS in sample]
        self.weight_unit = max((float(part.max()) for part in weights), default=1.0)
        # Equal weights only multiply the totals.
        self.is_weighted = any(not whole or part.min() < self.weight_unit for part in weights)
        widths = tuple((node, len(values)) for node, values in samples[0].items())
        settings = contrasts.needs_spreads, self.is_weighted, self.counts_rows, whole
        self.layout = layout = feature_layout(tuple(trees), widths, self._blocks(), *settings)
        self.width, self.pairs, self.first_outputs = (
            layout.width,
            layout.pairs,
            layout.first_outputs,
        )
        self.scales = list(map(self._scales, samples))
        self._sizes = [next(iter(sample.values())).shape[1] for sample in samples]

    def _blocks(self) -> tuple[tuple[int, ...], ...]:
        """The blocks of the matrix that go into each contrast."""
        return tuple(self.contrasts.members) if self.side_by_side else ((0,),)

    def compared(self, contrasts: Contrasts) -> "Formula":
        """A copy with the same features, for some of its contrasts or for the samples alone."""
        return altered(self, contrasts=contrasts)

    def _scales(self, sample: Arguments) -> dict[Node, Scale]:
        """The scale of every factor. An argument's is that of the rows that meet its condition."""
        scales: dict[Node, Scale] = {}
        for call in self.layout.calls:
            for node in self.layout.weight(call):
                unit = self.weight_unit if node is WEIGHTS else 1.0
                scales[node] = Scale(np.zeros((1, 1)), np.full((1, 1), unit))
            for node in set(call.arguments).difference(scales):
                values = sample[node]
                if call.condition and (is_met := sample[call.condition].any(axis=0)).any():
                    values = values.compress(is_met, axis=1)
                scales[node] = Scale.of(values, node in self.layout.multiplied)
        return scales

    def rows(self, sample: int, feature: Feature) -> slice:
        """Where one sample's feature lies in the matrix. It has a row for each output."""
        return self.layout.in_block(sample * self.side_by_side, feature)

    def rows_from(self, start: int) -> Ints:
        """All the rows of the feature that starts at this one, which is its key in a gradient."""
        found = next(rows for rows in self.layout.rows.values() if rows.start == start)
        return np.arange(found.start, found.stop)

    def row_features(
        self, sample: int, arguments: Arguments, into: Floats | None = None
    ) -> Iterator[tuple[slice, Floats]]:
        """Each feature's place in the matrix, and its value in each of a sample's rows.

        Given the sample's columns of the matrix, it scales a lone factor straight `into` those.
        """
        scaled = {}
        for node, scale in self.scales[sample % len(self.scales)].items():
            is_placed = into is not None and (node,) in self.layout.rows
            room = cast(Floats, into)[self.rows(sample, (node,))] if is_placed else None
            scaled[node] = scale.apply(arguments[node], room)
        for feature in self.layout.rows:
            factors = [scaled[node] for node in feature]
            factors = factors or [np.ones((1, next(iter(scaled.values())).shape[1]))]
            yield self.rows(sample, feature), reduce(np.multiply, factors)

    def add_features(
        self, features: Floats, sample: int, arguments: Arguments, units: Places
    ) -> None:
        """Add each row's features to its unit's column."""
        if isinstance(units, np.ndarray) and self.counts_rows:
            for rows, values in self.row_features(sample, arguments):
                for total, row in zip(features[rows], values, strict=True):
                    np.add.at(total, units, row)
            return
        if isinstance(units, np.ndarray):
            for rows, values in self.row_features(sample, arguments):
                features[rows, units] = values
            return
        columns = features if units is None else features[:, units]

        def fill(part: slice) -> None:
            into, some = columns[:, part], {node: it[:, part] for node, it in arguments.items()}
            for rows, values in self.row_features(sample, some, into):
                into[rows] = values

        map_over_columns(fill, (self.width, columns.shape[1]), 8)

    def evaluate(self, totals: Totals | None, ranked: Ranked, errors: bool) -> Evaluation:
        """Every output in every replicate, and if asked the standard errors of the smooth ones."""
        parts, samples = [], range(len(self.contrasts.samples))
        known: Known = {}
        with np.errstate(all="ignore"):
            for tree, is_smooth in zip(self.trees, self.layout.are_smooth, strict=True):
                has_errors = errors and is_smooth
                values = [self.value(tree, totals, ranked, it, has_errors, known) for it in samples]
                spreads = []
                if self.contrasts.needs_spreads and totals:
                    spreads = [self._spread(tree, totals, each, has_errors) for each in samples]
                outputs, found = self.contrasts.combine(values, spreads), None
                if has_errors and totals:
                    found = [_error(output, totals, self.layout.pair_rows) for output in outputs]
                parts.append(as_evaluation(outputs, found))
        return concatenated(parts)

    def value(
        self,
        tree: Node,
        totals: Totals | None,
        ranked: Ranked,
        sample: int,
        with_gradient: bool,
        known: Known | None = None,
    ) -> Value:
        """One sample's value of one expression. Several can share the aggregates in `known`."""
        found = {} if known is None else known

        def value_of(call: Call) -> Value:
            finish = call.aggregate.finish
            if finish is None or totals is None:
                return ranked[sample, call]
            if (key := (sample, call, with_gradient)) in found:
                return found[key]
            sums = self._sums(call, totals, sample, with_gradient)
            value = found[key] = finish(sums, call.arguments, call.setting)
            if call.condition and not call.aggregate.is_total:  # undefined if no row meets it
                value.rest = np.where(sums.of().rest > 0, value.rest, np.nan)
            return value

        return evaluate_tree(tree, value_of)

    def _spread(self, mean: Node, totals: Totals, sample: int, with_gradient: bool) -> Spread:
        call = variance_of(mean)
        n_rows = self._sums(call, totals, sample, with_gradient).n_rows()
        return Spread(self.value(call, totals, {}, sample, with_gradient), n_rows)

    def _sum(self, totals: Totals, sample: int, with_gradient: bool, *feature: Node) -> Value:
        """One sample's sum. A gradient's key is the place of a sum in the totals: (pool, row)."""
        pool = 0 if self.side_by_side else sample
        # The count's offset is the sample's size in the data, unless it is drawn anew each time.
        has_size = not feature and len(self._sizes) == len(self.contrasts.samples)
        offset = float(self._sizes[sample]) if has_size else 0.0
        if not (feature or self.counts_rows):
            return Value(totals.sizes[pool][np.newaxis] - offset, offset)
        rows = self.rows(sample, feature)
        sums = totals.sums[pool, rows] - offset if offset else totals.sums[pool, rows]
        return Value(sums, offset, {(pool, rows.start): ONE} if with_gradient else {})

    def _sums(self, call: Call, totals: Totals, sample: int, with_gradient: bool) -> Sums:
        """One sample's sums, as an aggregate's finish takes them."""
        pool = 0 if self.side_by_side else sample
        sum_of = partial(self._sum, totals, sample, with_gradient)
        expansion = None if totals.expansion is None else totals.expansion[pool]
        weight, scales = self.layout.weight(call), self.scales[sample % len(self.scales)]
        weighted = (lambda *factors: sum_of(*factors, *weight)) if weight else sum_of
        n_rows = partial(sum_of, call.condition) if call.condition else sum_of
        return Sums(weighted, n_rows, scales.__getitem__, expansion, self.weight_unit)


def _error(value: Value, totals: Totals, pair_rows: Mapping[frozenset[int], slice]) -> Floats:
    """The standard error by the delta method: the root of gradient' × covariance × gradient."""
    if len(value.gradient) == 1:  # as for a mean, whose error takes half the steps
        (((pool, row), part),) = value.gradient.items()
        variance = totals.covariances[pool, pair_rows[frozenset((row,))]]
        errors = np.maximum(variance, 0.0, out=np.empty(value.rest.shape))
        np.sqrt(errors, out=errors)
        errors *= abs(part)
        return errors
    # The gradient is scaled to a size of 1 first, so that its squares cannot overflow.
    size: Any = sum(map(abs, value.gradient.values()), sys.float_info.min)
    gradient = [(*key, part / size) for key, part in value.gradient.items()]
    variance, crossed = (np.empty if gradient else np.zeros)(value.rest.shape), []
    for place, (pool, row, part) in enumerate(gradient):
        covariances = totals.covariances[pool]
        factors = part * part, covariances[pair_rows[frozenset((row,))]]
        if place:
            variance += np.multiply(*factors)
        else:
            np.multiply(*factors, out=variance)
        for other_pool, other_row, other in gradient[:place]:
            if pool == other_pool:  # the sums of different pools are independent
                crossed.append((part, other, covariances[pair_rows[frozenset((row, other_row))]]))
    if crossed:
        magnitude = variance.copy()
        for part, other, covariance in crossed:
            term = 2.0 * part * other * covariance
            variance += term
            magnitude += np.abs(term)
        # Terms that cancel to within their rounding, as in mean(x) / mean(x), leave no variance.
        variance[variance <= 8 * ROUNDING * magnitude] = 0.0
    errors = np.sqrt(np.maximum(variance, 0.0, out=variance), out=variance)
    errors *= size
    return errors
