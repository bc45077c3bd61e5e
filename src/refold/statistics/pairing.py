"""Expressions with one column shuffled against the others."""

from collections.abc import Hashable, Sequence

import numpy as np

from refold.data.types import Array, Floats
from refold.schemes.permutation import Relabelling
from refold.schemes.scheme import Scheme
from refold.schemes.units import Units, inverse
from refold.statistics.aggregates import Scale
from refold.statistics.compiled import Compiled, Sample
from refold.statistics.formula import Arguments
from refold.statistics.ranks import Ordered
from refold.statistics.rowwise import Rowwise
from refold.statistics.statistic import Comparison, Evaluation, Evaluator
from refold.statistics.syntax import Call, Node, names_in

LINEAR = ("corr", "cov", "spearman", "auc")


class Pairing:
    """A shuffle changes these statistics only through one sum of products of centred scores."""

    def __init__(
        self, trees: Sequence[Node], arguments: Arguments, shuffle: Hashable, scheme: Relabelling
    ) -> None:
        assert scheme.units.of_row is not None
        rows = inverse(scheme.units.of_row)
        self.terms = []
        for tree in trees:
            assert isinstance(tree, Call)
            sides = [arguments[node][:, rows] for node in tree.arguments]
            ranked = {"spearman": (True, True), "auc": (False, True)}.get(tree.name, (False, False))
            (x, x_unit), (y, y_unit) = map(_scores, sides, ranked)
            with np.errstate(all="ignore"):
                factor = x_unit * y_unit / (len(rows) - 1)
                squares = [np.einsum("ij,ij->i", own, own)[:, np.newaxis] for own in (x, y)]
                if tree.name == "auc":
                    factor = y_unit / (x_unit * squares[0] * len(rows))
                elif tree.name != "cov":
                    factor = 1 / np.sqrt(squares[0] * squares[1])
            fixed, moving = (y, x) if names_in(tree.arguments[0]) == [shuffle] else (x, y)
            self.terms.append((fixed, fixed**2, moving[0], factor, 0.5 * (tree.name == "auc")))

    def bind(self, scheme: Relabelling, *, studentize: bool) -> Evaluator:
        """Studentized as by DiCiccio and Romano (2017), which also holds if only uncorrelated."""

        def evaluate(chunk: range) -> Evaluation:
            picks, parts = scheme.picks(chunk), []
            for fixed, fixed_squares, moving, factor, centre in self.terms:
                shuffled = scheme.moved(picks, moving).T
                sums = np.dot(fixed, shuffled)
                with np.errstate(all="ignore"):
                    if studentize:
                        spread = np.sqrt(np.dot(fixed_squares, np.square(shuffled, out=shuffled)))
                        parts.append(np.divide(sums, spread, out=sums, where=spread > 0))
                    else:
                        parts.append(sums * factor + centre)
            values = parts[0] if len(parts) == 1 else np.concatenate(parts)
            return Evaluation(values, np.zeros(len(values)))

        n_outputs = sum(len(term[0]) for term in self.terms)
        return Evaluator(
            evaluate, 64 * scheme.units.count + 32 * n_outputs, "compiled (sums of products)"
        )


def _scores(values: Array, ranked: bool) -> tuple[Floats, Floats]:
    """The values or their ranks, centred, and the unit that they were divided by."""
    values = Ordered(values, np.arange(values.shape[1])).midranks if ranked else values
    scale = Scale.of(values, for_products=True)
    scores = scale.apply(values)
    return scores - scores.mean(axis=1, keepdims=True), scale.unit


def reshuffled(
    trees: Sequence[Node], rowwise: Rowwise, shuffle: Hashable, scheme: Relabelling
) -> Evaluator:
    """Any expression: a chunk's shuffles are laid side by side, as if they were more columns."""
    n_rows = rowwise.n_rows
    rows = Units("rows", None, np.array([0, n_rows]), np.zeros(1, int))

    def evaluate(chunk: range) -> Evaluation:
        arguments = rowwise.shuffled(shuffle, scheme.sources(chunk)).arguments(trees)
        wide = {node: np.broadcast_to(own, (len(chunk), n_rows)) for node, own in arguments.items()}
        compiled = Compiled(trees, (), [Sample(wide, None)], rows, Comparison())
        found = compiled.bind(Scheme(rows)).evaluate(range(1))
        values = (found.values[:, 0] + found.offsets).reshape(len(trees), len(chunk))
        return Evaluation(values, np.zeros(len(trees)))

    return Evaluator(
        evaluate, 128 * n_rows * len(trees), "compiled (columns evaluated for each shuffle)"
    )
