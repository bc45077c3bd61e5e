"""The arguments of expressions' aggregates, computed on every row of the observations."""

from collections.abc import Sequence
from dataclasses import replace
from operator import is_
from typing import Any

import numpy as np

from refold.data.errors import InputError, shown
from refold.data.records import record
from refold.data.types import Array, Floats
from refold.statistics.aggregates import AGGREGATES
from refold.statistics.classes import classes_to_average
from refold.statistics.columns import Names
from refold.statistics.definitions import macro_averaged
from refold.statistics.named import columns_used, trees_in
from refold.statistics.observations import Observations
from refold.statistics.rowwise import Rowwise, arithmetic
from refold.statistics.syntax import (
    WEIGHTS,
    Node,
    Unnamed,
    conditions_in,
    names_in,
    unrestricted,
)


@record
class Evaluated:
    """Each argument's values, as (columns, rows), and the names of the outputs."""

    arguments: dict[Node, Array]
    names: tuple[str, ...]
    rowwise: Rowwise
    subtracted: Rowwise | None = None

    def minus(self, other: "Evaluated") -> "Evaluated":
        """The differences of two paired samples."""
        check_widths([self, other])
        arguments = {
            node: arithmetic("-", values, other.arguments[node]).astype(np.float64)
            for node, values in self.arguments.items()
        }
        return replace(self, arguments=arguments, subtracted=other.rowwise)

    def rounding(self, node: Node) -> Floats:
        """How far rounding may have moved an argument's values."""
        rounding = self.rowwise.rounding(node)
        return rounding + self.subtracted.rounding(node) if self.subtracted else rounding

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(self.rowwise.notes)


def check_widths(samples: list[Evaluated]) -> None:
    """Refuse samples that give different numbers of outputs."""
    if len({len(sample.names) for sample in samples}) > 1:
        raise InputError("The samples have different numbers of columns. Give them the same ones.")


def evaluate_rows(observations: Observations, part: int = 0, whole: bool = True) -> Evaluated:
    """Evaluate one part of observations whose statistics are all expressions.

    `whole` is false for one partition of a table, where a label may be absent by chance.
    """
    statistics = observations.statistics
    rowwise = _rowwise(observations, part, columns_used(statistics), whole)
    names, trees = list[str](), trees_in(statistics)
    for statistic, tree in zip(statistics, trees, strict=True):
        names += _output_names(
            statistic.label,
            names_in(unrestricted(tree) if conditions_in(tree) else tree),
            observations,
            part,
        )
    arguments, weights = rowwise.arguments(trees), observations.design.weights
    if weights is not None:
        arguments[WEIGHTS] = weights[np.newaxis]
    return Evaluated(arguments, tuple(names), rowwise)


def with_classes(observations: Observations) -> Observations:
    """The observations, with metrics such as F1 averaged over the classes if there are several."""

    def classes_in(columns: Sequence[Node], condition: Node | None = None) -> list[Any]:
        names = list(dict.fromkeys(name for column in columns for name in names_in(column)))
        used = [*names, *names_in(condition)] if condition else names
        parts = [_rowwise(observations, part, used) for part in range(len(observations.parts))]
        if condition:
            rows = [np.flatnonzero(part.numbers(condition)) for part in parts]
            if not all(map(len, rows)):
                return []
            parts = [part.among(met, names) for part, met in zip(parts, rows, strict=True)]
        return classes_to_average([list(map(part.classes, columns)) for part in parts], names)

    statistics = []
    for statistic in observations.statistics:
        tree = statistic.definition
        if not callable(tree) and (averaged := macro_averaged(tree, classes_in)) is not tree:
            statistic = replace(statistic, definition=averaged)
        statistics.append(statistic)
    is_same = all(map(is_, statistics, observations.statistics))
    return observations if is_same else replace(observations, statistics=statistics)


def _rowwise(observations: Observations, part: int, names: Names, whole: bool = True) -> Rowwise:
    columns = {name: observations.columns[part][name] for name in names}
    for name, found in columns.items() if observations.kept is not None else ():
        columns[name] = replace(found, values=observations.complete(found.values))
    rowwise = Rowwise(columns, observations.design.n_rows, observations.kept, whole)
    rowwise.positives.update(observations.positives)
    return rowwise


def _output_names(label: str, used: Names, observations: Observations, part: int) -> list[str]:
    """A statistic's label or, for a bare name such as "mean", a name for each column."""
    if Unnamed.EACH not in used:
        return [label]
    each = observations.columns[part][Unnamed.EACH].names
    if len(each) == 1:
        says_column = each != ("x",) and label in AGGREGATES and not observations.several
        return [f"{label}({each[0]})" if says_column else label]
    if set(used) - {Unnamed.EACH, observations.shuffle, *observations.reserved}:
        raise InputError(f"{shown(label)} leaves out a column's name. Name every one.")
    return [f"{label}({name})" for name in each] if observations.several else list(each)
