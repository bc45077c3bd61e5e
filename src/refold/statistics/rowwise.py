"""The part of an expression inside its aggregates, evaluated on every row.

Numbers come out as (outputs, rows), where there is one output unless a bare name met a table.
"""

import copy
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from refold.data.errors import InputError, listed, shown
from refold.data.kinds import Kind, holds, is_numeric
from refold.data.labels import Labels, encode
from refold.data.types import Array, Floats, Ints
from refold.data.values import numbers
from refold.inference.ties import rounding
from refold.statistics.columns import Found
from refold.statistics.comparisons import Operand, check_rising, compared_ranks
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
        self.operands = {
            name: Operand(columns[name].what, columns[name].values, own)
            for name, own in self.cells.items()
            if isinstance(own, Labels)
        }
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
            return self._compare(node)
        return arithmetic(node.name, *map(self._numeric, node.arguments))

    def _compare(self, node: Call) -> Array:
        sides = [self._evaluate(argument) for argument in node.arguments]
        is_equality = node.name in ("==", "!=")
        if any(isinstance(side, np.ndarray) for side in sides):
            for own in node.arguments:
                if isinstance(own, Column) and not is_equality:
                    check_rising(self.columns[own.name].what, self.columns[own.name].values)
            return OPERATIONS[node.name](*self._numbers_to_compare(node, sides))
        left, right = (
            self.operands[own.name] if isinstance(own, Column) else Operand.of_text(str(side))
            for own, side in zip(node.arguments, sides, strict=True)
        )
        for text, other in zip(sides, (right, left), strict=True):
            if self.whole and is_equality and isinstance(text, str) and other.lacks(text):
                self.notes[f"No row has the text {shown(text)}."] = None
        ranks = [
            own[side.codes] if isinstance(side, Labels) else own
            for side, own in zip(sides, compared_ranks(left, right, is_equality), strict=True)
        ]
        return np.atleast_2d(OPERATIONS[node.name](*ranks))

    def _numbers_to_compare(self, node: Call, sides: list[Cells]) -> list[Array]:
        """Both sides in the precision of the coarser: 0.1 as a float32 is 0.1, and not above it."""
        precisions = [own for own in map(self._precision, node.arguments) if own is not None]
        if not precisions:
            pairs = zip(node.arguments, sides, strict=True)
            return [own if isinstance(own, np.ndarray) else self._numeric(at) for at, own in pairs]
        coarsest = min(precisions, key=lambda dtype: dtype.itemsize)
        rounded = (_with_rounded_constants(own, coarsest) for own in node.arguments)
        return [_rounded(self._numeric(own), coarsest) for own in rounded]

    def _precision(self, node: Node) -> np.dtype | None:
        """The type of a side's columns, if they are all floats of fewer than 64 bits."""
        types = [getattr(self.cells[name], "dtype", np.dtype(object)) for name in names_in(node)]
        is_coarse = types and all(own.kind == "f" and own.itemsize < 8 for own in types)
        return np.result_type(*types) if is_coarse else None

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
        operands = [self.operands.get(name) for name in names_in(node)]
        orders = [own.order for own in operands if own and own.order and classes <= set(own.order)]
        positive = max(classes, key=orders[0].index) if orders else max(classes)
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
    if holds(found.values, Kind.NUMBER):
        numbers(found.what, found.values)  # names the stray word
    labels = encode(found.what, found.values)
    if is_numeric(labels.levels):  # numbers that are kept as categories
        return numbers(found.what, labels.levels)[labels.codes][np.newaxis]
    return labels


def _rounded(values: Array, dtype: np.dtype) -> Array:
    """Floats rounded to this type, but for those that are outside its range."""
    if values.dtype.kind != "f" or values.dtype == dtype:
        return values
    rounded = values.astype(dtype)
    return np.where(np.isfinite(rounded) & (rounded != 0), rounded, values)


def _with_rounded_constants(node: Node, dtype: np.dtype) -> Node:
    """Only those that are added or subtracted, where a difference could cancel to rounding."""
    if isinstance(node, Constant) and isinstance(node.value, float):
        return Constant(float(_rounded(np.array(node.value), dtype)))
    if isinstance(node, Call) and node.name in ("+", "-", "negative", "abs"):
        return Call(node.name, tuple(_with_rounded_constants(own, dtype) for own in node.arguments))
    return node


def _is_boolean(cells: Cells) -> bool:
    return isinstance(cells, np.ndarray) and cells.dtype == bool


def _levels(cells: Cells) -> list[Any]:
    return (cells.levels if isinstance(cells, Labels) else np.unique(cells)).tolist()
