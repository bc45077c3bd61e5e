"""Expanded trees, in which each defined aggregate has been replaced by its definition.

Only aggregates of sums and of ranks are left in them, and all their arguments are numbers.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from refold.statistics.aggregates import Aggregate
from refold.statistics.syntax import (
    Call,
    Column,
    Constant,
    Node,
    conditions_in,
    is_aggregate,
    parse,
    restricted,
    rewritten,
    unrestricted,
    walk,
)
from refold.statistics.value import Value, apply, macro_average

# Operations that no user can type. All but the last two apply to each row.
IS_ROW = "is a row"  # 1, whatever its argument holds
IS_POSITIVE = "is positive"  # of a column of classes, and any others that share its two classes
IS_CLASS = "is class"  # of a column of classes and a label
AGREE = "agree"  # of two columns of classes
PROBABILITY = "probability"  # its argument, checked to lie between 0 and 1
LIKELIHOOD = "likelihood"  # of whether the row is positive, and the probability that it is
MACRO_AVERAGE = "macro average"  # of each class's value, and then each class's size
TOTAL = "total"  # of each class's value


@cache
def definition(aggregate: Aggregate) -> Call:
    """An aggregate in terms of those that have no definition. Its arguments are the columns."""
    if aggregate.definition is None:
        return Call(aggregate.name, tuple(map(Column, aggregate.arguments)))
    tree = expanded(parse(aggregate.definition, any_setting=True))
    assert isinstance(tree, Call)
    return replace(tree, defines=aggregate)


def expanded(tree: Node) -> Node:
    """A parsed expression with every definition put in, and classes turned into 0 and 1.

    It takes there to be two classes. `macro_averaged` corrects that once the data is known.
    """
    return rewritten(tree, lambda node: _expanded_call(node) if is_aggregate(node) else None)


def _expanded_call(call: Call) -> Node:
    """An aggregate's definition, with the call's arguments in the place of its names."""
    if call.condition:
        return restricted(_expanded_call(unrestricted(call)), *call.condition.arguments)
    kinds = call.aggregate.arguments
    bound: dict[Any, Node] = dict(zip(kinds, call.arguments, strict=True))
    classes = {name: bound[name] for name, kind in kinds.items() if kind == "class"}
    for name, kind in kinds.items():
        if kind == "class":
            others = [node for other, node in classes.items() if other != name]
            bound[name] = Call(IS_POSITIVE, (classes[name], *others))
        elif kind == "anything":
            bound[name] = Call(IS_ROW, (bound[name],))
        elif kind == "probability":
            bound[name] = Call(PROBABILITY, (bound[name],))
            bound["likelihood"] = Call(LIKELIHOOD, (bound["truth"], bound[name]))
    if len(classes) == 2:
        bound["correct"] = Call(AGREE, tuple(classes.values()))
    if call.aggregate.definition is None:
        return Call(call.name, tuple(bound[name] for name in kinds), call.setting)
    tree: Any = definition(call.aggregate)
    tree = rewritten(tree, lambda node: bound[node.name] if type(node) is Column else None)
    return _balanced(tree) if call.aggregate.over_classes == "balanced" else tree


def macro_averaged(tree: Node, classes_in: Callable[..., Sequence[Any]]) -> Node:
    """An expanded tree in which metrics such as F1 are taken over the classes, if over two.

    `classes_in` gives the labels that a true and a predicted column hold between them, in the
    rows that meet a condition if it is given one.
    """

    def over_classes(node: Any) -> Node | None:
        if is_aggregate(node) or not isinstance(node, Call):
            return node
        if node.defines is None or node.defines.over_classes is None:
            return None
        truth: Any = next(part for part in walk(node) if _is_positive(part))
        conditions = conditions_in(node)[:1]
        if len(labels := classes_in(truth.arguments, *conditions)) <= 2:
            return node
        if node.defines.over_classes == "added":
            return rewritten(node, partial(_added_over, labels))
        if node.defines.over_classes == "balanced":
            value, _, size, _ = node.arguments
        else:
            # A class's size is the mean of its true and predicted counts, which F1 sums anyway.
            both = Call("+", (truth, Call(IS_POSITIVE, truth.arguments[::-1])))
            value, size = node, Call("sum", (Call("/", (both, Constant(2))),))
            for condition in conditions:
                size = restricted(size, *condition.arguments)
        of_classes = tuple(_for_class(part, label) for part in (value, size) for label in labels)
        return Call(MACRO_AVERAGE, of_classes, defines=node.defines)

    return rewritten(tree, over_classes)


def _balanced(share: Call) -> Call:
    """The mean of a share for both classes. Its divisor is the size of the positive one."""

    def opposite(node: Node) -> Node | None:
        return Call("not", (node,)) if _is_positive(node) else None

    first = replace(share, defines=None)
    second: Any = rewritten(first, opposite)
    sizes = first.arguments[1], second.arguments[1]
    return Call(MACRO_AVERAGE, (first, second, *sizes), defines=share.defines)


def _added_over(labels: Sequence[Any], node: Node) -> Node | None:
    is_summed = is_aggregate(node)
    return Call(TOTAL, tuple(_for_class(node, label) for label in labels)) if is_summed else None


def _is_positive(node: Node) -> bool:
    return isinstance(node, Call) and node.name == IS_POSITIVE


def _for_class(node: Node, label: Any) -> Node:
    """The tree with this class in the place of the positive one."""
    if not isinstance(node, Call):
        return node
    if node.name == IS_POSITIVE:
        return Call(IS_CLASS, (node.arguments[0], Constant(label)))
    return Call(node.name, tuple(_for_class(part, label) for part in node.arguments), node.setting)


def evaluate_tree(node: Node, value_of: Callable[[Call], Value]) -> Value:
    """The value of an expanded tree, given a function for that of each aggregate in it."""
    if isinstance(node, Constant):
        return Value(np.float64(node.value))
    assert isinstance(node, Call)
    if is_aggregate(node):
        return value_of(node)
    values = [evaluate_tree(argument, value_of) for argument in node.arguments]
    if node.name == MACRO_AVERAGE:
        return macro_average(values[: len(values) // 2], values[len(values) // 2 :])
    if node.name == TOTAL:
        return reduce(partial(apply, "+"), values)
    value = apply(node.name, *values)
    if node.defines and node.defines.zero_if_undefined:
        return macro_average([value], [Value(1.0)])  # of one class, which counts 0 / 0 as 0
    return value
