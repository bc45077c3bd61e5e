"""Expanded trees, in which each defined aggregate has been replaced by its definition.

Only aggregates of sums and of ranks are left in them, and all their arguments are numbers.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from refold.statistics.aggregates import Aggregate, ArgumentKind
from refold.statistics.syntax import Call, Column, Constant, Node, is_aggregate, parse, walk
from refold.statistics.value import Value, apply, macro_average

# Operations that no user can type. The first five apply to each row.
IS_POSITIVE = "is positive"  # of a column of classes, and any others that share its two classes
IS_CLASS = "is class"  # of a column of classes and a label
AGREE = "agree"  # of two columns of classes
PROBABILITY = "probability"  # its argument, checked to lie between 0 and 1
LIKELIHOOD = "likelihood"  # of whether the row is positive, and the probability that it is
MACRO_AVERAGE = "macro average"  # of each class's value, and then each class's size


@cache
def definition(aggregate: Aggregate) -> Call:
    """An aggregate in terms of those that have no definition. Its arguments are the columns."""
    if aggregate.definition is None:
        return Call(aggregate.name, tuple(map(Column, aggregate.arguments)))
    tree = _expanded(parse(aggregate.definition, any_setting=True), _as_given)
    assert isinstance(tree, Call)
    return replace(tree, defines=aggregate)


def expanded(tree: Node) -> Node:
    """A parsed expression with every definition put in, and classes turned into 0 and 1.

    It takes there to be two classes. `macro_averaged` corrects that once the data is known.
    """
    return _expanded(tree, _as_numbers)


def _expanded(node: Node, bind: Callable[[Call], Mapping[Any, Node]]) -> Node:
    if not isinstance(node, Call):
        return node
    if not is_aggregate(node):
        return Call(node.name, tuple(_expanded(argument, bind) for argument in node.arguments))
    bound = bind(node)
    if node.aggregate.definition is None:
        arguments = tuple(bound[name] for name in node.aggregate.arguments)
        return Call(node.name, arguments, node.setting)
    return _substituted(definition(node.aggregate), bound)


def _substituted(node: Node, bound: Mapping[Any, Node]) -> Node:
    if isinstance(node, Call):
        arguments = tuple(_substituted(argument, bound) for argument in node.arguments)
        return Call(node.name, arguments, node.setting, node.defines)
    return bound.get(node.name, node) if isinstance(node, Column) else node


def _as_given(call: Call) -> dict[str, Node]:
    return dict(zip(call.aggregate.arguments, call.arguments, strict=True))


def _as_numbers(call: Call) -> dict[str, Node]:
    """What each name in the aggregate's definition stands for, in a call on a user's columns."""
    bound, kinds = _as_given(call), call.aggregate.arguments
    classes = {name: bound[name] for name, kind in kinds.items() if kind is ArgumentKind.CLASS}
    for name, kind in kinds.items():
        if kind is ArgumentKind.CLASS:
            others = [node for other, node in classes.items() if other != name]
            bound[name] = Call(IS_POSITIVE, (classes[name], *others))
        elif kind is ArgumentKind.PROBABILITY:
            bound[name] = Call(PROBABILITY, (bound[name],))
            bound["likelihood"] = Call(LIKELIHOOD, (bound["truth"], bound[name]))
    if len(classes) == 2:
        bound["correct"] = Call(AGREE, tuple(classes.values()))
    return bound


def macro_averaged(node: Node, classes_in: Callable[[Sequence[Node]], Sequence[Any]]) -> Node:
    """An expanded tree in which metrics such as F1 are averaged over the classes, if over two.

    `classes_in` gives the labels that a true and a predicted column hold between them.
    """
    if not isinstance(node, Call) or is_aggregate(node):
        return node
    if node.defines is None or node.defines.over_classes != "macro":
        parts = tuple(macro_averaged(argument, classes_in) for argument in node.arguments)
        return replace(node, arguments=parts)
    calls = (part for part in walk(node) if isinstance(part, Call))
    columns = next(call.arguments for call in calls if call.name == IS_POSITIVE)
    labels = classes_in(columns)
    if len(labels) <= 2:
        return node
    values = [_for_class(node, label) for label in labels]
    sizes = [_class_size(columns, label) for label in labels]
    return Call(MACRO_AVERAGE, (*values, *sizes), defines=node.defines)


def _for_class(node: Node, label: Any) -> Node:
    """The tree with this class in the place of the positive one."""
    if not isinstance(node, Call):
        return node
    if node.name == IS_POSITIVE:
        return Call(IS_CLASS, (node.arguments[0], Constant(label)))
    return Call(node.name, tuple(_for_class(part, label) for part in node.arguments), node.setting)


def _class_size(columns: Sequence[Node], label: Any) -> Node:
    """The mean of a class's true and predicted counts, which F1 has to sum anyway."""
    truth, prediction = (Call(IS_CLASS, (column, Constant(label))) for column in columns)
    return Call("sum", (Call("/", (Call("+", (truth, prediction)), Constant(2))),))


def evaluate_tree(node: Node, value_of: Callable[[Call], Value]) -> Value:
    """The value of an expanded tree, given a function for that of each aggregate in it."""
    if isinstance(node, Constant):
        return Value(np.float64(node.value))
    assert isinstance(node, Call)
    if is_aggregate(node):
        return value_of(node)
    values = [evaluate_tree(argument, value_of) for argument in node.arguments]
    if node.name == MACRO_AVERAGE:
        n_classes = len(values) // 2
        return macro_average(values[:n_classes], values[n_classes:])
    return apply(node.name, *values)
