"""What the form of an expression says about its test."""

from collections.abc import Sequence

from refold.schemes.permutation import Arrangements
from refold.statistics.evaluated import Evaluated
from refold.statistics.syntax import Call, Constant, Node, aggregates_in, is_aggregate
from refold.statistics.value import TESTS

MANY_COLUMNS = 8  # from here one matrix product is the quicker route to the same results
_ADDITIVE = ("+", "-", "negative")


def has_total(trees: Sequence[Node]) -> bool:
    """Whether any aggregate grows with the number of rows, as a sum does."""
    return any(call.aggregate.is_total for call in aggregates_in(*trees))


def are_many_means(trees: Sequence[Node], evaluated: Evaluated, scheme: Arrangements) -> bool:
    """Whether it is just the mean of each of many columns, whose rows move one by one."""
    tree = trees[0]
    if len(trees) > 1 or len(evaluated.names) < MANY_COLUMNS or not scheme.units.are_rows:
        return False
    return is_aggregate(tree) and tree.aggregate.is_linear and not tree.aggregate.is_total


def is_linear(node: Node) -> bool:
    """Whether it is a mean or a sum, or adds up multiples of those."""
    if not isinstance(node, Call):
        return True
    if is_aggregate(node):  # a mean with a condition is a ratio of two sums
        return node.aggregate.is_linear and (node.aggregate.is_total or not node.condition)
    varies = [bool(aggregates_in(argument)) for argument in node.arguments]
    is_multiple = (node.name == "*" and not all(varies)) or (node.name == "/" and not varies[1])
    return (is_multiple or node.name in _ADDITIVE) and all(map(is_linear, node.arguments))


def is_location(tree: Node) -> bool:
    """Whether flipping signs can test it: it flips with them, and is linear or of one column."""
    calls = aggregates_in(tree)
    are_linear = all(call.aggregate.is_linear for call in calls)
    if all(call.aggregate.ignores_shift for call in calls):  # a skew flips, but locates nothing
        return False
    return _parity(tree) == -1 and (are_linear or len({call.arguments for call in calls}) == 1)


def is_lone_location(tree: Node) -> bool:
    """Whether it is just a mean, total, trimmed mean or quantile, of all the rows."""
    if not is_aggregate(tree) or tree.condition:
        return False
    return len(tree.arguments) == 1 and not tree.aggregate.ignores_shift


def _parity(node: Node) -> int:
    """-1 if flipping every value flips the statistic, 1 if it changes nothing, otherwise 0."""
    if not isinstance(node, Call):
        return 1
    if is_aggregate(node):
        return node.aggregate.parity_at(node.setting)
    parities = [_parity(argument) for argument in node.arguments]
    if node.name in ("*", "/"):
        return parities[0] * parities[1]
    if node.name in _ADDITIVE:
        return parities[0] if len(set(parities)) == 1 else 0
    return int(set(parities) == {1} and node.name not in TESTS)


def is_magnitude(node: Node) -> bool:
    """Whether it is an absolute value or a square, or is made of such, and so has one tail."""
    if not isinstance(node, Call):
        return True
    if node.name == "**":
        return node.arguments[1] in (Constant(2), Constant(4)) or is_magnitude(node.arguments[0])
    if node.name == "abs" or (node.name == "*" and len(set(node.arguments)) == 1):
        return True
    return node.name in ("+", "*", "sqrt") and all(map(is_magnitude, node.arguments))


def slope_numerator(tree: Node) -> Node:
    """The covariance of a slope, whose variance changes only the units; any other tree as it is."""
    if isinstance(tree, Call) and tree.name == "/":
        top, bottom = tree.arguments
        if is_aggregate(top) and is_aggregate(bottom) and bottom.aggregate.is_variance:
            product = top.aggregate.cross_product
            return top if product and product.divisor == "freedom" else tree
    return tree
