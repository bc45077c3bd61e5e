"""Expressions with one column shuffled against the others.

`SumsOfProducts` is the quick route, for correlations and their kin. `Reshuffled` takes any other.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from refold.data.types import Array, Floats, Ints
from refold.engine.compile import kernel
from refold.engine.run import batches
from refold.schemes.permutation import Relabelling
from refold.schemes.scheme import Identity
from refold.schemes.units import Units, bounds_of, inverse
from refold.statistics.aggregates import AGGREGATES
from refold.statistics.compiled import Compiled, Sample
from refold.statistics.contrasts import Contrasts
from refold.statistics.formula import Arguments
from refold.statistics.kernels.ranks import add_by
from refold.statistics.linearised import Cells, Linearised
from refold.statistics.moments import ROUNDING, Scale
from refold.statistics.ranks import Ordered
from refold.statistics.rowwise import Rowwise
from refold.statistics.statistic import BoundStatistic, Evaluation
from refold.statistics.syntax import (
    Call,
    Node,
    aggregates_in,
    conditions_in,
    is_aggregate,
    names_in,
)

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
    blocks = units.cells[scheme.blocks]
    if units.are_rows and units.of_row is not None:
        rows = inverse(units.of_row)
    else:
        rows = units.rows(np.arange(units.count))
        starts = bounds_of(units.sizes)
        unit_starts, blocks = starts[:-1], starts[blocks]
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
    values -= np.repeat(np.add.reduceat(values, bounds[:-1], axis=1) / sizes, sizes, axis=1)
    return values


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


class Reshuffled:
    """Expressions whose arguments are evaluated afresh for each shuffle of one column.

    The shuffles are laid side by side, as if they were more columns.
    """

    def __init__(
        self, trees: Sequence[Node], rowwise: Rowwise, shuffle: Hashable, scheme: Relabelling
    ) -> None:
        self.trees, self.rowwise, self.shuffle, self.scheme = trees, rowwise, shuffle, scheme
        self.rows = Units("rows", None, np.array([0, rowwise.n_rows]), np.zeros(1, int))
        ignore_shifts = all(call.aggregate.ignores_shift for call in aggregates_in(*trees))
        # These can be taken about each block's mean, as a slope with fixed effects is.
        self.is_within_blocks = scheme.n_blocks > 1 and ignore_shifts and not conditions_in(*trees)
        # Ranks are sorted in the rows that meet a condition, which a shuffle may change.
        of_ranks = conditions_in(*(call for call in aggregates_in(*trees) if call.aggregate.ranks))
        self._moving = [condition for condition in of_ranks if shuffle in names_in(condition)]
        self.item_bytes = 128 * rowwise.n_rows * len(trees)

    @cached_property
    def block(self) -> Ints:
        """The block of each row."""
        return self.scheme.block_of_unit[self.scheme.units.of_row]

    def _each_compiled(self, sources: Array) -> Iterator[Compiled | None]:
        """All the shuffles as one, or else each alone. None stands for one that ranks no row."""
        for some in np.split(sources, len(sources)) if self._moving else [sources]:
            arguments = self.rowwise.shuffled(self.shuffle, some).arguments(self.trees)
            has_rows = all(arguments[condition].any() for condition in self._moving)
            yield self._compiled(arguments, some) if has_rows else None

    def _compiled(self, arguments: Arguments, sources: Array) -> Compiled:
        """The expressions with an output for each shuffle."""
        wide = {node: np.broadcast_to(values, sources.shape) for node, values in arguments.items()}
        if self.is_within_blocks:
            order, bounds = np.argsort(self.block), np.append(0, np.cumsum(np.bincount(self.block)))
            wide = {
                node: centred_within(1.0 * values[:, order], bounds)[:, inverse(order)]
                for node, values in wide.items()
            }
        return Compiled(self.trees, ("",), [Sample(wide, None)], self.rows, Contrasts())

    def _bound(self, values: Callable[[Array], Floats], scheme: Relabelling) -> BoundStatistic:
        def evaluate(chunk: range) -> Evaluation:
            return Evaluation(values(scheme.sources(chunk)), np.zeros(len(self.trees)))

        path = "compiled (columns evaluated for each shuffle)"
        return BoundStatistic(evaluate, self.item_bytes, path)

    def bind(self, scheme: Relabelling) -> BoundStatistic:
        def values(compiled: Compiled | None) -> Floats:
            if compiled is None:
                return np.full((len(self.trees), 1), np.nan)
            found = compiled.bind(Identity(self.rows)).evaluate(range(1))
            return (found.values[:, 0] + found.offsets).reshape(len(self.trees), -1)

        def of_shuffles(sources: Array) -> Floats:
            return np.hstack(list(map(values, self._each_compiled(sources))))

        return self._bound(of_shuffles, scheme)

    def _with_influences(self, sources: Array) -> tuple[Floats, Floats]:
        """The values, as (trees, shuffles), and the influences, as (trees, shuffles, rows)."""
        values, influences = zip(*map(self._linearised, self._each_compiled(sources)), strict=True)
        return np.hstack(values), np.hstack(influences) if self._moving else influences[0]

    def _linearised(self, compiled: Compiled | None) -> tuple[Floats, Floats]:
        n_rows = self.rows.count
        if compiled is None:
            return np.full((len(self.trees), 1), np.nan), np.zeros((len(self.trees), 1, n_rows))
        cells = Cells(np.arange(n_rows + 1), np.zeros(n_rows, int), np.ones(n_rows))
        found = Linearised(compiled, cells)(Identity(self.rows).picks(range(1)))
        values = (found.values[:, 0, 0] + found.offsets).reshape(len(self.trees), -1)
        return values, (found.totals * found.scale).reshape(len(self.trees), -1, n_rows)

    def _under_the_null(self, pilot: Relabelling, count: int) -> tuple[Floats, Floats, Floats]:
        """The mean value, and the mean influence of each row and of each row's shuffled cell.

        Those influences come from one column alone, so no shuffle can change what they add up to.
        """
        shape, n_blocks = (len(self.trees), self.rows.count), self.scheme.n_blocks
        values, of_row, of_source, uses = [], np.zeros(shape), np.zeros(shape), np.zeros(shape[1])
        for batch in batches(range(count), self.item_bytes // 32):
            sources = pilot.sources(batch)
            found, influences = self._with_influences(sources)
            influences = np.nan_to_num(influences)
            values.append(found)
            of_row += influences.sum(axis=1) / count
            of_source += [add_by(sources, each, shape[1]).sum(axis=0) for each in influences]
            uses += np.bincount(sources.ravel(), minlength=shape[1])
        # Both hold the mean of the row's block, which must be taken out only once.
        shared = add_by(self.block[np.newaxis], of_row, n_blocks) / np.bincount(self.block)
        centre = np.ma.masked_invalid(np.hstack(values)).mean(axis=1, keepdims=True).filled(0)
        return centre, of_row - shared[:, self.block], of_source / np.maximum(uses, 1)

    def studentized(self, pilot: Relabelling | None, count: int) -> Callable[..., BoundStatistic]:
        """Like `bind`, for the t about the null's centre: as `pilot` shows it, or else 0."""
        zeros = np.zeros((len(self.trees), self.rows.count))
        centre, of_row, of_source = zeros[:, :1], zeros, zeros
        if pilot is not None:
            centre, of_row, of_source = self._under_the_null(pilot, count)
        clusters = self.scheme.clusters.codes if self.scheme.clusters else self.scheme.units.of_row
        assert clusters is not None
        n_clusters = int(clusters.max()) + 1

        def t(sources: Array) -> Floats:
            values, influences = self._with_influences(sources)
            influences -= of_row[:, np.newaxis] + of_source[:, sources]
            sums = np.array([add_by(clusters[np.newaxis], each, n_clusters) for each in influences])
            with np.errstate(all="ignore"):
                errors = sums.std(axis=-1, ddof=1) * np.sqrt(n_clusters)
                is_level = np.abs(values - centre) <= ROUNDING * np.abs(centre)
                return np.where(is_level, 0.0, (values - centre) / errors)

        return partial(self._bound, t)
