"""Missing cells that no aggregate needs, because conditions exclude their rows.

Each gets a stand-in from its own column, so that later steps see complete data. A condition with a
missing cell is unknown, as in SQL, unless the other side of an `and` or `or` settles it.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from refold.data.containers import as_array, take
from refold.data.errors import InputError
from refold.data.kinds import is_numeric
from refold.data.types import Container, Mask
from refold.data.values import missing_rows
from refold.statistics.columns import Found
from refold.statistics.rowwise import Rowwise
from refold.statistics.syntax import CONDITION, WHERE, Call, Column, Node, conditions_in, names_in

Columns = dict[Hashable, Found]


def with_gaps_filled(columns: Columns, trees: Sequence[Node]) -> Columns:
    """The columns with stand-ins for the missing and infinite cells that the trees do not need."""
    conditions = conditions_in(*trees)
    gaps = {
        name: gaps_in(found.what, found.values) for name, found in columns.items() if conditions
    }
    if not (gaps := {name: rows for name, rows in gaps.items() if rows is not None}):
        return columns
    tested = {name: columns[name] for condition in conditions for name in names_in(condition)}
    tested |= {name: _filled(tested[name], gaps[name], gaps[name]) for name in gaps.keys() & tested}
    needs = _Needs(tested, gaps)
    for tree in trees:
        needs.add(tree, needs.every_row)
    return columns | {
        name: _filled(columns[name], rows, rows & ~needs.rows[name]) for name, rows in gaps.items()
    }


class _Needs:
    """The rows in which each column with gaps is needed."""

    def __init__(self, tested: Columns, gaps: Mapping[Hashable, Mask]) -> None:
        self.gaps, self.every_row = gaps, np.ones(len(next(iter(gaps.values()))), bool)
        self.rowwise = Rowwise(tested, len(self.every_row), None, whole=False)
        self.rows = dict.fromkeys(gaps, ~self.every_row)

    def add(self, node: Node, rows: Mask) -> None:
        """Note what it takes to know a node's value in these rows."""
        if isinstance(node, Column) and node.name in self.rows:
            self.rows[node.name] = self.rows[node.name] | rows
        if not isinstance(node, Call):
            return
        if node.name == WHERE:
            argument, condition = node.arguments
            self.add(argument, rows & ~self.is_known(condition, False))
            self._add_condition(condition, rows)
        else:
            for argument in node.arguments:
                self.add(argument, rows)

    def _add_condition(self, node: Node, rows: Mask) -> None:
        if isinstance(node, Call) and node.name in ("and", "or"):
            for side, other in (node.arguments, node.arguments[::-1]):
                self._add_condition(side, rows & ~self.is_known(other, node.name == "or"))
        elif isinstance(node, Call) and node.name in ("not", CONDITION):
            self._add_condition(node.arguments[0], rows)
        else:
            self.add(node, rows)

    def is_known(self, node: Node, value: bool) -> Mask:
        """The rows in which a condition has this value, whatever its missing cells would hold."""
        if isinstance(node, Call) and node.name in ("not", CONDITION):
            return self.is_known(node.arguments[0], value != (node.name == "not"))
        if isinstance(node, Call) and node.name in ("and", "or"):
            left, right = (self.is_known(side, value) for side in node.arguments)
            return left | right if value == (node.name == "or") else left & right
        is_complete = self.every_row
        for name in self.gaps.keys() & names_in(node):
            is_complete = is_complete & ~self.gaps[name]
        return is_complete & (
            self.rowwise.is_true(node)[0] == value if is_complete.any() else False
        )


def gaps_in(what: str, values: Container) -> Mask | None:
    """The rows with a missing or infinite cell, or None if there are none."""
    try:
        return missing_rows(what, values)
    except InputError:  # an infinite value, which is refused later if it is needed
        cells = as_array(what, values).astype(float)
        return ~np.isfinite(cells).reshape(len(cells), -1).all(axis=1)


def _filled(found: Found, gaps: Mask, rows: Mask) -> Found:
    """The column with a stand-in in these rows, which are some of its `gaps`."""
    if not rows.any():
        return found
    if not gaps.all():
        values = take(found.values, np.where(rows, gaps.argmin(), np.arange(len(rows))))
    elif is_numeric(found.values):
        values = np.where(rows, 0.0, np.nan)
    else:
        values = np.where(rows, "", np.array(None))
    return replace(found, values=values, is_filled=True)
