"""Which features some expressions sum, and where those lie in a matrix. No data is needed."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, combinations_with_replacement

import numpy as np

from refold.statistics.definitions import MACRO_AVERAGE, TOTAL
from refold.statistics.moments import Feature
from refold.statistics.syntax import WEIGHTS, Call, Node, aggregates_in, is_aggregate
from refold.statistics.value import TESTS


def is_smooth(node: Node) -> bool:
    """Whether it is a differentiable function of sums.

    With over two classes, a macro average often jumps as one is lost, and a total over them has too
    many covariances to draw.
    """
    if not isinstance(node, Call):
        return True
    if is_aggregate(node):
        return node.aggregate.ranks is None
    has_many_classes = node.name == MACRO_AVERAGE and len(node.arguments) > 4
    is_rough = has_many_classes or node.name in (*TESTS, TOTAL)
    return not is_rough and all(map(is_smooth, node.arguments))


def variance_of(mean: Node) -> Call:
    assert isinstance(mean, Call)
    return Call("var", mean.arguments)


class FeatureLayout:
    """The rows of each feature in one sample's block of the matrix, and the pairs of rows whose
    covariances the delta method needs.

    `widths` has each argument's number of outputs, and `blocks` the blocks that each contrast uses.
    """

    def __init__(
        self,
        trees: tuple[Node, ...],
        widths: tuple[tuple[Node, int], ...],
        blocks: tuple[tuple[int, ...], ...],
        needs_spreads: bool,
        is_weighted: bool,
        counts_rows: bool,
        is_whole: bool,
    ) -> None:
        self._needs_spreads, self._is_weighted = needs_spreads, is_weighted
        self._counts_rows, self._is_whole, width_of = counts_rows, is_whole, dict(widths)

        def n_outputs(nodes: Sequence[Node]) -> int:
            return max((width_of[node] for node in nodes), default=1)

        self.calls, self.are_smooth = self._summed(*trees), list(map(is_smooth, trees))
        products = [product for call in self.calls for product in _products(call)]
        self.multiplied = {node for product in products if len(product) > 1 for node in product}
        features = self.features(*trees)
        edges = list(accumulate(map(n_outputs, features), initial=0))
        self.rows = dict(zip(features, map(slice, edges, edges[1:]), strict=True))
        self.width = edges[-1]
        outputs = (n_outputs(aggregates_in(tree)[0].arguments) for tree in trees)
        self.first_outputs = list(accumulate(outputs, initial=0))  # of each tree
        self._pair_up(trees, blocks)

    def _summed(self, *trees: Node) -> list[Call]:
        """The aggregates of sums in these trees, and the variances that a contrast needs."""
        calls = aggregates_in(*trees)
        calls += [*map(variance_of, calls)] if self._needs_spreads else []
        return [call for call in calls if call.aggregate.features]

    def features(self, *trees: Node) -> list[Feature]:
        """The features that these trees sum, each once."""
        features: list[Feature] = []
        for tree in trees:
            for call in self._summed(tree):
                products, weight = _products(call), self.weight(call)
                features += [(*product, *weight) for product in products]
                features += [weight] if weight else []
                is_spread = any(len(product) > 1 for product in products)
                # The number of rows, for n - 1, or for `n` if they cannot be counted at once.
                if call.condition and (is_spread or not self._is_whole):
                    features.append((call.condition,))
            if features and self._counts_rows:
                features.append(())
        return list(dict.fromkeys(features))

    def weight(self, call: Call) -> Feature:
        """The factors whose product is a row's weight in an aggregate."""
        return (call.condition,) * bool(call.condition) + (WEIGHTS,) * self._is_weighted

    def in_block(self, block: int, feature: Feature) -> slice:
        """Where a feature lies in one block of the matrix. It has a row for each output."""
        rows, shift = self.rows[feature], self.width * block
        return slice(rows.start + shift, rows.stop + shift) if shift else rows

    def _pair_up(self, trees: Sequence[Node], blocks: Sequence[Sequence[int]]) -> None:
        """Set `pairs`, as (2, pairs), and where each two features are in it, by their rows."""
        pairs: dict[frozenset[int], tuple[range, range]] = {}
        for tree in filter(is_smooth, trees):
            features = self.features(tree)
            for used in blocks:
                rows = [self.in_block(block, feature) for block in used for feature in features]
                for left, right in combinations_with_replacement(rows, 2):
                    both = range(left.start, left.stop), range(right.start, right.stop)
                    pairs[frozenset((left.start, right.start))] = both
        lefts, rights, self.pair_rows = list[int](), list[int](), dict[frozenset[int], slice]()
        for key, (first, second) in pairs.items():  # a feature of one row serves every output
            width = max(len(first), len(second))
            self.pair_rows[key] = slice(len(lefts), len(lefts) + width)
            lefts += [*first] * (width // len(first))
            rights += [*second] * (width // len(second))
        self.pairs = np.array([lefts, rights], np.int64)


# A layout never changes, so the segments of a table, or a loop of small calls, share one.
feature_layout = lru_cache(maxsize=16)(FeatureLayout)


def _products(call: Call) -> list[Feature]:
    """The products of its arguments that an aggregate sums."""
    return call.aggregate.features(*call.arguments) if call.aggregate.features else []
