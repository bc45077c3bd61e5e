"""Any expression with one column shuffled. Shuffles are laid side by side, as if more columns."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial

import numpy as np

from refold.data.types import Array, Floats
from refold.engine.run import batches
from refold.schemes.permutation import Relabelling
from refold.schemes.scheme import Identity
from refold.schemes.units import Units, inverse
from refold.statistics.compiled import Compiled, Sample
from refold.statistics.kernels.ranks import add_by
from refold.statistics.linearised import Cells, Linearised
from refold.statistics.moments import ROUNDING
from refold.statistics.pairing import centred_within
from refold.statistics.rowwise import Rowwise
from refold.statistics.statistic import BoundStatistic, Contrasts, Evaluation
from refold.statistics.syntax import Node, aggregates_in


class Reshuffled:
    """Expressions whose arguments are evaluated afresh for each shuffle of one column."""

    def __init__(
        self, trees: Sequence[Node], rowwise: Rowwise, shuffle: Hashable, scheme: Relabelling
    ) -> None:
        self.trees, self.rowwise, self.shuffle, self.scheme = trees, rowwise, shuffle, scheme
        self.rows = Units("rows", None, np.array([0, rowwise.n_rows]), np.zeros(1, int))
        ignore_shifts = all(call.aggregate.ignores_shift for call in aggregates_in(*trees))
        # These can be taken about each block's mean, as a slope with fixed effects is.
        self.is_within_blocks = scheme.n_blocks > 1 and ignore_shifts
        self.item_bytes = 128 * rowwise.n_rows * len(trees)

    def _compiled(self, sources: Array) -> Compiled:
        """The expressions with an output for each shuffle."""
        arguments = self.rowwise.shuffled(self.shuffle, sources).arguments(self.trees)
        wide = {node: np.broadcast_to(values, sources.shape) for node, values in arguments.items()}
        if self.is_within_blocks:
            block = self.scheme.block_of_unit[self.scheme.units.of_row]
            order, bounds = np.argsort(block), np.append(0, np.cumsum(np.bincount(block)))
            wide = {
                node: centred_within(1.0 * values[:, order], bounds)[:, inverse(order)]
                for node, values in wide.items()
            }
        return Compiled(self.trees, (), [Sample(wide, None)], self.rows, Contrasts())

    def _bound(self, values: Callable[[Array], Floats], scheme: Relabelling) -> BoundStatistic:
        def evaluate(chunk: range) -> Evaluation:
            return Evaluation(values(scheme.sources(chunk)), np.zeros(len(self.trees)))

        return BoundStatistic(
            evaluate, self.item_bytes, "compiled (columns evaluated for each shuffle)"
        )

    def bind(self, scheme: Relabelling) -> BoundStatistic:
        def values(sources: Array) -> Floats:
            found = self._compiled(sources).bind(Identity(self.rows)).evaluate(range(1))
            return (found.values[:, 0] + found.offsets).reshape(len(self.trees), -1)

        return self._bound(values, scheme)

    def _with_influences(self, sources: Array) -> tuple[Floats, Floats]:
        """The values, as (trees, shuffles), and the influences, as (trees, shuffles, rows)."""
        n_rows = self.rows.count
        cells = Cells(np.arange(n_rows + 1), np.zeros(n_rows, int), np.ones(n_rows))
        found = Linearised(self._compiled(sources), cells)(Identity(self.rows).picks(range(1)))
        values = (found.values[:, 0, 0] + found.offsets).reshape(len(self.trees), -1)
        return values, (found.totals * found.scale).reshape(len(self.trees), -1, n_rows)

    def _under_the_null(self, pilot: Relabelling, count: int) -> tuple[Floats, Floats, Floats]:
        """The mean value, and the mean influence of each row and of each row's shuffled cell.

        Those influences come from one column alone, so no shuffle can change what they add up to.
        """
        shape = len(self.trees), self.rows.count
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
        block = self.scheme.block_of_unit[self.scheme.units.of_row]
        shared = add_by(block[np.newaxis], of_row, self.scheme.n_blocks) / np.bincount(block)
        centre = np.ma.masked_invalid(np.hstack(values)).mean(axis=1, keepdims=True).filled(0)
        return centre, of_row - shared[:, block], of_source / np.maximum(uses, 1)

    def studentized(self, pilot: Relabelling | None, count: int) -> Callable[..., BoundStatistic]:
        """Like `bind`, for the t about the null's centre: as `pilot` shows it, or else 0."""
        zeros = np.zeros((len(self.trees), self.rows.count))
        centre, of_row, of_source = zeros[:, :1], zeros, zeros
        if pilot is not None:
            centre, of_row, of_source = self._under_the_null(pilot, count)
        scheme = self.scheme
        clusters = scheme.clusters.codes if scheme.clusters else scheme.units.of_row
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
