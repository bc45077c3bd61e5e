"""The arguments of expressions' aggregates, computed on every row of the observations."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from refold.data.errors import InputError, shown
from refold.data.types import Array, Floats
from refold.statistics.columns import Found
from refold.statistics.named import NamedStatistic, columns_used, trees_in
from refold.statistics.observations import Observations
from refold.statistics.rowwise import Rowwise, arithmetic
from refold.statistics.syntax import AGGREGATES, Node, Unnamed, names_in


@dataclass(frozen=True)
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
    if len({len(sample.names) for sample in samples}) > 1:
        raise InputError("The samples have different numbers of columns. Give them the same ones.")


def evaluate_rows(observations: Observations, part: int = 0, whole: bool = True) -> Evaluated:
    """Evaluate one part of observations whose statistics are all expressions.

    `whole` is false for one partition of a table, where a label may be absent by chance.
    """
    statistics, columns = observations.statistics, {}
    for name in columns_used(statistics):
        found = observations.columns[part][name]
        columns[name] = replace(found, values=observations.complete(found.values))
    rowwise = Rowwise(columns, observations.design.n_rows, observations.kept, whole)
    names: list[str] = []
    for statistic, tree in zip(statistics, trees_in(statistics), strict=True):
        names += _output_names(statistic, tree, columns, observations)
    return Evaluated(rowwise.arguments(trees_in(statistics)), tuple(names), rowwise)


def _output_names(
    statistic: NamedStatistic,
    tree: Node,
    columns: Mapping[Hashable, Found],
    observations: Observations,
) -> list[str]:
    """A statistic's label or, for a bare name such as "mean", a name for each column."""
    label, used = statistic.label, names_in(tree)
    if Unnamed.EACH not in used:
        return [label]
    each = columns[Unnamed.EACH].names
    if len(each) == 1:
        says_column = each != ("x",) and label in AGGREGATES and not observations.several
        return [f"{label}({each[0]})" if says_column else label]
    if set(used) - {Unnamed.EACH, observations.shuffle, *observations.reserved}:
        raise InputError(f"{shown(label)} leaves out a column's name. Name every one.")
    return [f"{label}({name})" for name in each] if observations.several else list(each)
