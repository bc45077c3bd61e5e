"""What a null hypothesis hands to the permutation test."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from refold.data.containers import as_array, column_names, is_table
from refold.data.kinds import is_numeric
from refold.data.types import Floats, Ints
from refold.data.values import numbers
from refold.inference.ties import coarseness, rounding
from refold.schemes.permutation import Arrangements
from refold.statistics.evaluated import Evaluated
from refold.statistics.named import (
    NamedStatistic,
    trees_in,
)
from refold.statistics.observations import Observations
from refold.statistics.statistic import BoundStatistic, Evaluation
from refold.statistics.syntax import Call, Node, aggregates_in

MANY_COLUMNS = 8  # from here, means go through one matrix product


@dataclass(frozen=True, kw_only=True)
class Test:
    """`bind(scheme)` evaluates the test statistic, or something that `shown` turns into it."""

    scheme: Arrangements
    bind: Callable[[Any], BoundStatistic]
    names: tuple[str, ...]
    estimate: Floats
    form: str  # "t", "F", "mean square", or "plain" for the estimate itself
    studentized: bool  # whether the level holds when only the statistic is equal
    # The data's rounding over its spread.
    coarse: Floats = field(default_factory=lambda: np.zeros(1))
    hypothesis: str = ""
    subject: str = ""
    centred: bool = False  # whether the null is known to lie about 0
    is_confounded: bool = False  # whether the blocks alone move the estimate away from 0
    is_averaged: bool = False  # whether the estimate is a mean over blocks, unlike that of all rows
    own_tail: Callable[[], str | None] = lambda: None  # of a statistic that has only one
    shown: Callable[[Floats], Floats] = np.asarray
    reported: Floats | None = None  # the observed statistic, if `shown` cannot give it
    # The degrees of freedom of the t or F, if its textbook p-value is a floor for the test's.
    freedom: tuple[Any, ...] = ()
    parts: tuple["Test", ...] = ()  # if it lays several tests side by side
    notes: tuple[str, ...] = ()

    def statistic(self, values: Floats) -> Floats:
        """As it is reported, from the observed value of what `bind` evaluates."""
        return self.shown(values) if self.reported is None else self.reported


def finished(evaluator: BoundStatistic, finish: Callable[[Evaluation], Floats]) -> BoundStatistic:
    def evaluate(chunk: range) -> Evaluation:
        evaluation = evaluator.evaluate(chunk)
        with np.errstate(all="ignore"):
            values = finish(evaluation)
        return Evaluation(values, np.zeros(len(values)), failure=evaluation.failure)

    return replace(evaluator, evaluate=evaluate)


def plain(evaluation: Evaluation) -> Floats:
    return evaluation.values + evaluation.offsets[:, np.newaxis]


def t_ratio(evaluation: Evaluation) -> Floats:
    assert evaluation.errors is not None
    values = plain(evaluation)
    return np.where(values == 0, 0.0, values / evaluation.errors)


def observed(evaluator: BoundStatistic) -> Floats:
    return plain(evaluator.evaluate_first())[:, 0]


def is_linear(node: Node) -> bool:
    """Whether it is a mean or a sum, or adds up multiples of those."""
    if not isinstance(node, Call) or node.name in ("mean", "sum"):
        return True
    varying = [bool(aggregates_in(own)) for own in node.arguments]
    scales = (node.name == "*" and not all(varying)) or (node.name == "/" and not varying[1])
    return (scales or node.name in ("+", "-", "negative")) and all(map(is_linear, node.arguments))


def are_many_means(
    requests: Sequence[NamedStatistic], evaluated: Evaluated, scheme: Arrangements
) -> bool:
    tree = requests[0].definition
    is_mean = len(requests) == 1 and isinstance(tree, Call) and tree.name == "mean"
    return is_mean and len(evaluated.names) >= MANY_COLUMNS and scheme.units.are_rows


def coarseness_of_expressions(
    requests: Sequence[NamedStatistic], evaluated: Evaluated, anchors: Ints | None
) -> Floats:
    of_node = {
        node: coarseness(values, evaluated.rounding(node), anchors)
        for node, values in evaluated.arguments.items()
    }
    trees = (
        [of_node[node] for call in aggregates_in(tree) for node in call.arguments]
        for tree in trees_in(requests)
    )
    return np.concatenate([np.max(np.broadcast_arrays(*own), axis=0) for own in trees])


def coarseness_of_data(observations: Observations, anchors: Ints | None) -> Floats:
    """For a function, which may use any numeric column."""
    worst = [0.0]
    for part in map(observations.complete, observations.parts):
        columns = (
            [part[name] for name in column_names(part) if name not in observations.reserved]
            if is_table(part)
            else [as_array("data", part)]
        )
        for values in filter(is_numeric, columns):
            values = numbers("data", values).reshape(observations.design.n_rows, -1).T
            worst.append(coarseness(values, rounding(values), anchors).max())
    return np.array([max(worst)])
