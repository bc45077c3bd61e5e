"""The part of an expression inside its aggregates, evaluated on every row.

Numbers come out as (outputs, rows), where there is one output unless a bare name met a table.
"""

import copy
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from refold.data.errors import InputError, listed, shown
from refold.data.labels import Labels, encode
from refold.data.types import Array, Floats, Ints
from refold.data.values import is_numeric, numbers
from refold.inference.ties import rounding
from refold.statistics.columns import Found
from refold.statistics.syntax import (
    COMPARISONS,
    Call,
    Column,
    Constant,
    Node,
    aggregates_in,
    names_in,
)

OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "negative": np.negative,
    "log": np.log,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}

Cells = Array | Labels | str


class Rowwise:
    """`whole` is false for one partition of a table, where a label may be absent by chance."""

    def __init__(
        self, columns: Mapping[Hashable, Found], n_rows: int, kept: Ints | None, whole: bool
    ) -> None:
        self.columns, self.n_rows, self.kept, self.whole = columns, n_rows, kept, whole
        self.cells = {name: _read(found) for name, found in columns.items()}
        self.notes: dict[str, None] = {}  # each once, in order

    def arguments(self, trees: Sequence[Node]) -> dict[Node, Array]:
        nodes = (node for tree in trees for call in aggregates_in(tree) for node in call.arguments)
        return {node: self.numbers(node) for node in dict.fromkeys(nodes)}

    def numbers(self, node: Node) -> Array:
        with np.errstate(all="ignore"):
            values = self._numeric(node)
        values = np.broadcast_to(values, (len(values), self.n_rows))
        if not isinstance(node, Column) and not np.isfinite(values).all():
            row = np.argwhere(~np.isfinite(values))[0, 1]
            raise InputError(
                f"The statistic's arithmetic on {listed(names_in(node)) or 'constants'} has no "
                f"finite value in row {row if self.kept is None else self.kept[row]}. Look for a "
                "division by 0, or a log or root of a value that is not positive."
            )
        return values

    def shuffled(self, name: Hashable, sources: Array) -> "Rowwise":
        """With one column replaced by its shuffles, which lie where outputs otherwise would."""
        own, changed = self.cells[name], copy.copy(self)
        own = Labels(own.codes[sources], own.levels) if isinstance(own, Labels) else own[0][sources]
        changed.cells = {**self.cells, name: own}
        return changed

    def rounding(self, node: Node) -> Floats:
        """About the most by which rounding has changed a value, in the data or the arithmetic."""
        values = self.numbers(node)
        own = rounding(values) * (values.dtype.kind == "f")
        if not isinstance(node, Call) or values.dtype.kind != "f":
            return own
        for argument in node.arguments:
            error = self.rounding(argument)
            if node.name not in ("+", "-"):  # relative errors carry over
                sizes = [np.abs(part).max(axis=1) for part in (values, self._numeric(argument))]
                error = error * sizes[0] / np.maximum(sizes[1], np.finfo(float).tiny)
            own = own + error
        return own

    def _numeric(self, node: Node) -> Array:
        values = self._evaluate(node)
        if isinstance(values, str):
            raise InputError(
                f"The text {shown(values)} can only be compared with a column of text. "
                "Double quotes name a column, and numbers take no quotes."
            )
        if isinstance(values, Labels):
            assert isinstance(node, Column)
            found = self.columns[node.name]
            return numbers(found.what, found.values)[np.newaxis]
        return values

    def _evaluate(self, node: Node) -> Cells:
        if isinstance(node, Constant):
            return node.value if isinstance(node.value, str) else np.array([[node.value]])
        if isinstance(node, Column):
            return self.cells[node.name]
        if node.name in ("is positive", "agree"):
            return self._classes(node)
        if node.name in COMPARISONS:
            left, right = map(self._evaluate, node.arguments)
            if isinstance(left, Labels | str) and isinstance(right, Labels | str):
                return self._compare_text(node.name, left, right)
            return OPERATIONS[node.name](*map(self._numeric, node.arguments))
        return arithmetic(node.name, *map(self._numeric, node.arguments))

    def _compare_text(self, comparison: str, *sides: Labels | str) -> Array:
        levels = [side.levels if isinstance(side, Labels) else np.array([side]) for side in sides]
        if any(own.dtype.kind == "M" for own in levels):
            levels = [_as_dates(own) for own in levels]
        else:
            levels = [own.astype(str) for own in levels]
            for side, others in zip(sides, levels[::-1], strict=True):
                is_sought = self.whole and isinstance(side, str) and comparison in ("==", "!=")
                if is_sought and side not in others:
                    _refuse_near_miss(str(side), others)
                    self.notes[f"No row has the text {shown(side)}."] = None
        known = np.unique(np.concatenate(levels))
        ranks = [
            np.searchsorted(known, own)[side.codes if isinstance(side, Labels) else slice(None)]
            for side, own in zip(sides, levels, strict=True)
        ]
        return np.atleast_2d(OPERATIONS[comparison](*ranks))

    def _classes(self, node: Call) -> Array:
        """Whether two labels agree, or whether the first is the later of the two classes."""
        sides = [self._evaluate(argument) for argument in node.arguments]
        own = sides[0]
        if any(isinstance(side, str) for side in sides):
            raise InputError("A class must be a column or a comparison, as in f1(y, score > 0.5).")
        if node.name == "agree" and not any(map(_is_boolean, sides)):
            return self._agree(node, sides)
        if node.name == "agree":
            return np.equal(
                *(self._classes(Call("is positive", (part,))) for part in node.arguments)
            )
        if _is_boolean(own):
            return own  # type: ignore[return-value]
        classes = {label for side in sides if not _is_boolean(side) for label in _levels(side)}
        if classes <= {0, 1}:
            classes = {0, 1}
        elif len(classes) != 2 or len({isinstance(c, str) for c in classes}) > 1 or not self.whole:
            raise InputError(
                f"This statistic needs two classes (0 and 1, if the data is partitioned), but "
                f"{listed(names_in(node))} gives {listed(sorted(classes, key=str), most=5)}. Put "
                "the true class first, and compare to make classes: f1(y == 'yes', p > 0.5)."
            )
        positive = max(classes)
        if classes != {0, 1}:
            self.notes[f"The positive class is {shown(positive)}."] = None
        if isinstance(own, Labels):
            return np.atleast_2d((own.levels == positive)[own.codes])
        return own == positive

    def _agree(self, node: Call, sides: list[Cells]) -> Array:
        if self.whole and not set(_levels(sides[0])) & set(_levels(sides[1])):
            fractional = any(isinstance(level, float) and level % 1 for level in _levels(sides[1]))
            if fractional or len(_levels(sides[0])) > 1:
                raise InputError(
                    f"accuracy compares classes, but {listed(names_in(node))} have none in common. "
                    "Turn scores into classes, as in accuracy(y, score > 0.5)."
                )
        return self._numeric(Call("==", node.arguments))


def arithmetic(name: str, *values: Array) -> Array:
    """Integers add exactly, which keeps the difference of two timestamps right."""
    exact = name in ("+", "-", "negative", "abs") and all(own.dtype.kind in "biu" for own in values)
    exact = exact and sum(max(int(own.max()), -int(own.min())) for own in values) < 2**63
    return OPERATIONS[name](*values, dtype=np.int64 if exact else float, casting="unsafe")


def _read(found: Found) -> Array | Labels:
    if len(found.values.shape if hasattr(found.values, "shape") else [0]) == 2:
        return numbers(found.what, found.values).T
    if is_numeric(found.values):
        return numbers(found.what, found.values)[np.newaxis]
    if {isinstance(cell, str) for cell in np.asarray(found.values[:1000], object)} == {True, False}:
        numbers(found.what, found.values)  # names the stray word
    labels = encode(found.what, found.values)
    return labels.levels[labels.codes][np.newaxis] if labels.levels.dtype.kind in "biuf" else labels


def _is_boolean(cells: Cells) -> bool:
    return isinstance(cells, np.ndarray) and cells.dtype == bool


def _levels(cells: Cells) -> list[Any]:
    return (cells.levels if isinstance(cells, Labels) else np.unique(cells)).tolist()


def _as_dates(levels: Array) -> Array:
    try:
        return levels.astype("datetime64[ns]")
    except ValueError:
        raise InputError(f"{shown(levels[0])} is not a date. Write it as '2024-01-31'.") from None


def _refuse_near_miss(text: str, levels: Array) -> None:
    alike = levels[np.strings.strip(np.char.lower(levels)) == text.strip().lower()]
    if len(alike):
        raise InputError(f"No row has the text {shown(text)}. Did you mean {shown(alike[0])}?")
