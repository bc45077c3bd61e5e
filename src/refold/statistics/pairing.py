"""Correlations and their kin, with one column shuffled against the others."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from refold.data.types import Array, Floats, Ints
from refold.engine.compile import kernel
from refold.schemes.permutation import Relabelling
from refold.statistics.aggregates import AGGREGATES
from refold.statistics.formula import Arguments
from refold.statistics.moments import Scale
from refold.statistics.ranks import Ordered
from refold.statistics.statistic import BoundStatistic, Evaluation
from refold.statistics.syntax import Call, Node, is_aggregate, names_in

CROSS_PRODUCTS = [name for name, aggregate in AGGREGATES.items() if aggregate.cross_product]


def is_cross_product(tree: Node, shuffle: Hashable) -> bool:
    """Whether `SumsOfProducts` can evaluate it: it pairs the shuffled column with others alone."""
    if not (is_aggregate(tree) and tree.aggregate.cross_product):
        return False
    sides = [names_in(argument) for argument in tree.arguments]
    return [shuffle] in sides and any(shuffle not in side for side in sides)


class _Product(NamedTuple):
    """An aggregate as `centre + factor * (fixed @ moving)`, of scores in the order of the units."""

    fixed: Floats  # (outputs, units)
    fixed_squares: Floats
    moving: Floats  # (units,): the scores of the shuffled column
    factor: Floats
    centre: float


class SumsOfProducts:
    """Aggregates that a shuffle changes only through one sum of products of centred scores.

    Scores are centred within the blocks, so that differences between those are no part of it.
    """

    def __init__(
        self, trees: Sequence[Node], arguments: Arguments, shuffle: Hashable, scheme: Relabelling
    ) -> None:
        self._products = [_product(tree, arguments, shuffle, scheme) for tree in trees]
        self.are_centred = not any(product.centre for product in self._products)
        self._clusters = scheme.cluster_of_unit
        # Centring within blocks uses up a degree of freedom for each.
        self._inflation = (scheme.units.count - 1) / max(scheme.units.count - scheme.n_blocks, 1)

    def bind(self, scheme: Relabelling, *, studentize: bool = False) -> BoundStatistic:
        """The aggregates or, to test for no correlation, the t of DiCiccio and Romano (2017)."""

        def values_of(product: _Product, picks: Array) -> Floats:
            shuffled = scheme.moved(picks, product.moving)
            sums = np.dot(product.fixed, shuffled.T)
            if not studentize:
                with np.errstate(all="ignore"):
                    return sums * product.factor + product.centre
            if self._clusters is None:
                squares = np.dot(product.fixed_squares, np.square(shuffled, out=shuffled).T)
                squares *= self._inflation
            else:
                fixed = np.ascontiguousarray(product.fixed)
                squares = _squares_by_cluster(fixed, shuffled, self._clusters)
            return np.divide(sums, np.sqrt(squares), out=sums, where=squares > 0)

        def evaluate(chunk: range) -> Evaluation:
            picks = scheme.picks(chunk)
            parts = [values_of(product, picks) for product in self._products]
            values = parts[0] if len(parts) == 1 else np.concatenate(parts)
            return Evaluation(values, np.zeros(len(values)))

        n_outputs = sum(len(product.fixed) for product in self._products)
        item_bytes = 64 * scheme.units.count + 32 * n_outputs
        return BoundStatistic(evaluate, item_bytes, "compiled (sums of products)")


def _product(call: Node, arguments: Arguments, shuffle: Hashable, scheme: Relabelling) -> _Product:
    assert isinstance(call, Call) and call.aggregate.cross_product
    form, units = call.aggregate.cross_product, scheme.units
    rows, unit_starts = units.rows(np.arange(units.count)), np.cumsum(units.sizes) - units.sizes
    blocks = np.append(unit_starts, len(rows))[units.cells[scheme.blocks]]
    (x, x_scale), (y, y_scale) = (
        _scores(blocks, arguments[node][:, rows], ranked)
        for node, ranked in zip(call.arguments, form.ranked, strict=True)
    )
    x_squares, y_squares = (np.einsum("ij,ij->i", side, side)[:, np.newaxis] for side in (x, y))
    with np.errstate(all="ignore"):
        if form.divisor == "freedom":
            factor = x_scale * y_scale / (len(rows) - scheme.n_blocks)
        elif form.divisor == "pairs":
            factor = y_scale / (x_scale * x_squares * len(rows))
        else:
            factor = 1 / np.sqrt(x_squares * y_squares)
    fixed, moving = (y, x) if names_in(call.arguments[0]) == [shuffle] else (x, y)
    if not units.are_rows:  # a group has one value of the shuffled column
        fixed = np.add.reduceat(fixed, unit_starts, axis=1)
        moving = centred_within(moving[:, unit_starts], units.cells[scheme.blocks])
    return _Product(fixed, fixed**2, moving[0], factor, form.centre)


def centred_within(values: Floats, bounds: Ints) -> Floats:
    """Each stretch of the last axis, less its own mean. Equal values become exactly 0."""
    sizes = np.diff(bounds)
    values = values - np.repeat(values[:, bounds[:-1]], sizes, axis=1) * (len(sizes) > 1)
    return values - np.repeat(np.add.reduceat(values, bounds[:-1], axis=1) / sizes, sizes, axis=1)


def _scores(blocks: Ints, values: Array, ranked: bool) -> tuple[Floats, Floats]:
    """The values or their ranks, centred, and the scale that they were divided by."""
    values = Ordered(values, np.arange(values.shape[1])).midranks if ranked else values
    scale = Scale.of(values, for_products=True)
    return centred_within(scale.apply(values), blocks), scale.unit


@kernel
def _squares_by_cluster(fixed: Floats, shuffled: Floats, clusters: Ints) -> Floats:
    """The sum of the squares of each cluster's sum of products, as (outputs, replicates)."""
    squares, sums = np.empty((len(fixed), len(shuffled))), np.empty(clusters.max() + 1)
    for output in range(len(fixed)):
        for replicate in range(len(shuffled)):
            sums[:] = 0.0
            for row in range(len(clusters)):
                sums[clusters[row]] += fixed[output, row] * shuffled[replicate, row]
            squares[output, replicate] = np.square(sums).sum()
    return squares
