"""Correlations and their kin, with one column shuffled against the others."""

from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np

from refold.data.types import Array, Floats, Ints
from refold.engine.compile import kernel
from refold.schemes.permutation import Relabelling
from refold.statistics.formula import Arguments
from refold.statistics.moments import Scale
from refold.statistics.ranks import Ordered
from refold.statistics.statistic import BoundStatistic, Evaluation
from refold.statistics.syntax import Call, Node, names_in

LINEAR = ("corr", "cov", "spearman", "auc")


class Pairing:
    """A shuffle changes these statistics only through one sum of products of centred scores.

    Scores are centred within the blocks, so that differences between those are no part of it.
    """

    def __init__(
        self, trees: Sequence[Node], arguments: Arguments, shuffle: Hashable, scheme: Relabelling
    ) -> None:
        units, self.terms = scheme.units, []
        rows = units.rows(np.arange(units.count))
        unit_starts = np.cumsum(units.sizes) - units.sizes
        blocks = np.append(unit_starts, len(rows))[units.cells[scheme.blocks]]
        for tree in trees:
            assert isinstance(tree, Call)
            sides = [arguments[node][:, rows] for node in tree.arguments]
            ranked = {"spearman": (True, True), "auc": (False, True)}.get(tree.name, (False, False))
            (x, x_unit), (y, y_unit) = map(partial(_scores, blocks), sides, ranked)
            with np.errstate(all="ignore"):
                factor = x_unit * y_unit / (len(rows) - scheme.n_blocks)
                squares = [np.einsum("ij,ij->i", own, own)[:, np.newaxis] for own in (x, y)]
                if tree.name == "auc":
                    factor = y_unit / (x_unit * squares[0] * len(rows))
                elif tree.name != "cov":
                    factor = 1 / np.sqrt(squares[0] * squares[1])
            fixed, moving = (y, x) if names_in(tree.arguments[0]) == [shuffle] else (x, y)
            if not units.are_rows:  # a group has one value of the shuffled column
                fixed = np.add.reduceat(fixed, unit_starts, axis=1)
                moving = centred_within(moving[:, unit_starts], units.cells[scheme.blocks])
            self.terms.append((fixed, fixed**2, moving[0], factor, 0.5 * (tree.name == "auc")))
        self.clusters = scheme.cluster_of_unit
        # Centring within blocks uses up a degree of freedom for each.
        self.inflation = (units.count - 1) / max(units.count - scheme.n_blocks, 1)

    def bind(self, scheme: Relabelling, *, studentize: bool) -> BoundStatistic:
        """Studentized as by DiCiccio and Romano (2017), which also holds if only uncorrelated."""

        def evaluate(chunk: range) -> Evaluation:
            picks, parts = scheme.picks(chunk), []
            for fixed, fixed_squares, moving, factor, centre in self.terms:
                shuffled = scheme.moved(picks, moving)
                sums = np.dot(fixed, shuffled.T)
                if not studentize:
                    with np.errstate(all="ignore"):
                        parts.append(sums * factor + centre)
                    continue
                if self.clusters is None:
                    squares = np.dot(fixed_squares, np.square(shuffled, out=shuffled).T)
                    squares *= self.inflation
                else:
                    squares = _squares_by_cluster(
                        np.ascontiguousarray(fixed), shuffled, self.clusters
                    )
                parts.append(np.divide(sums, np.sqrt(squares), out=sums, where=squares > 0))
            values = parts[0] if len(parts) == 1 else np.concatenate(parts)
            return Evaluation(values, np.zeros(len(values)))

        n_outputs = sum(len(term[0]) for term in self.terms)
        return BoundStatistic(
            evaluate, 64 * scheme.units.count + 32 * n_outputs, "compiled (sums of products)"
        )


def centred_within(values: Floats, bounds: Ints) -> Floats:
    """Each stretch of the last axis, less its own mean. Equal values become exactly 0."""
    sizes = np.diff(bounds)
    values = values - np.repeat(values[:, bounds[:-1]], sizes, axis=1) * (len(sizes) > 1)
    return values - np.repeat(np.add.reduceat(values, bounds[:-1], axis=1) / sizes, sizes, axis=1)


def _scores(blocks: Ints, values: Array, ranked: bool) -> tuple[Floats, Floats]:
    """The values or their ranks, centred, and the unit that they were divided by."""
    values = Ordered(values, np.arange(values.shape[1])).midranks if ranked else values
    scale = Scale.of(values, for_products=True)
    return centred_within(scale.apply(values), blocks), scale.unit


@kernel
def _squares_by_cluster(fixed: Floats, shuffled: Floats, clusters: Ints) -> Floats:
    squares, sums = np.empty((len(fixed), len(shuffled))), np.empty(clusters.max() + 1)
    for output in range(len(fixed)):
        for replicate in range(len(shuffled)):
            sums[:] = 0.0
            for row in range(len(clusters)):
                sums[clusters[row]] += fixed[output, row] * shuffled[replicate, row]
            squares[output, replicate] = np.square(sums).sum()
    return squares
