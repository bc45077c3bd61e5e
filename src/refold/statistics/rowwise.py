"""The parts of an expression that lie inside its aggregates, evaluated on every row.

Numbers come out as (outputs, rows), where there is one output unless a bare name met a table.
"""

import copy
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from refold.data.containers import take
from refold.data.errors import InputError, listed, shown
from refold.data.kinds import Kind, holds, is_numeric
from refold.data.labels import Labels, encode
from refold.data.messages import row_numbers
from refold.data.types import Array, Floats, Ints
from refold.data.values import numbers
from refold.inference.ties import rounding
from refold.statistics import classes
from refold.statistics.columns import Found
from refold.statistics.comparisons import Operand, check_rising, compared_ranks
from refold.statistics.definitions import (
    AGREE,
    IS_CLASS,
    IS_POSITIVE,
    IS_ROW,
    LIKELIHOOD,
    PROBABILITY,
)
from refold.statistics.syntax import (
    CONDITION,
    WHERE,
    Call,
    Column,
    Constant,
    Node,
    aggregates_in,
    conditions_in,
    names_in,
)
from refold.statistics.value import COMPARISONS, LOGIC, OPERATIONS

Cells = Array | Labels | str  # numbers, a column of anything else, or a quoted text

_ADDITIVE = ("+", "-", "negative", "abs")


class Rowwise:
    """Evaluates the arguments of aggregates on a table's columns.

    `kept` has each row's number in the user's data, if some were dropped. `whole` is false for one
    partition of a table, where a label may be absent by chance.
    """

    def __init__(
        self, columns: Mapping[Hashable, Found], n_rows: int, kept: Ints | None, whole: bool
    ) -> None:
        self.columns, self.n_rows, self.kept, self.whole = columns, n_rows, kept, whole
        self.cells = {name: _read(found) for name, found in columns.items()}
        self.operands = {
            name: Operand(columns[name].what, columns[name].values, cells)
            for name, cells in self.cells.items()
            if isinstance(cells, Labels)
        }
        self.notes: dict[str, None] = {}  # each once, in order
        self.positives: dict[Node, Any] = {}  # each node's two classes, and the positive one
        self._is_shuffled = False
        self._all_rows: Rowwise | None = None  # if these are only the rows that meet a condition

    def arguments(self, trees: Sequence[Node]) -> dict[Node, Array]:
        """The values of every argument of the trees' aggregates, and of their conditions."""
        nodes = [node for call in aggregates_in(*trees) for node in call.arguments]
        return {node: self.numbers(node) for node in dict.fromkeys(nodes + conditions_in(*trees))}

    def numbers(self, node: Node) -> Array:
        """A node's value in every row, which must be finite."""
        with np.errstate(all="ignore"):
            values = self._numeric(node)
        if values.shape[1] == self.n_rows:  # the same view as below, made far more quickly
            values = values.view()
            values.flags.writeable = False
        else:
            values = np.broadcast_to(values, (len(values), self.n_rows))
        if not isinstance(node, Column) and not np.isfinite(values).all():
            raise InputError(
                f"The statistic's arithmetic on {listed(names_in(node)) or 'constants'} has no "
                f"finite value in {self._first_row(~np.isfinite(values))}. Look for a "
                "division by 0, or a log or root of a value that is not positive."
            )
        return values

    def classes(self, node: Node) -> Array | Labels:
        """A node's value in every row, where labels will do as well as numbers."""
        with np.errstate(all="ignore"):
            cells = self._evaluate(node)
        if isinstance(cells, str):
            raise InputError("A class must be a column or a comparison, as in f1(y, score > 0.5).")
        return cells

    def is_true(self, node: Node) -> Array:
        """Whether each row meets a condition, which must be true or false, or else 1 or 0."""
        with np.errstate(all="ignore"):
            cells = self._evaluate(node)
        if not isinstance(cells, np.ndarray) or (
            cells.dtype != bool and (cells * (cells != 1)).any()
        ):
            raise InputError(
                "A condition must be true or false, or 1 or 0, but that on "
                f"{listed(names_in(node)) or 'constants'} gives other values. Compare, as in x > 0 "
                "or answer == 'yes'."
            )
        return np.broadcast_to(cells.astype(bool, copy=False), (len(cells), self.n_rows))

    def among(self, rows: Ints, names: Sequence[Hashable]) -> "Rowwise":
        """Some of the columns, as if the table had only these rows. Its notes are kept here."""
        columns = {
            name: replace(self.columns[name], values=take(self.columns[name].values, rows))
            for name in names
        }
        part = Rowwise(
            columns, len(rows), rows if self.kept is None else self.kept[rows], self.whole
        )
        part.notes, part._all_rows = self.notes, self
        return part

    def shuffled(self, name: Hashable, sources: Array) -> "Rowwise":
        """A copy with one column replaced by its shuffles, one in the place of each output."""
        old, changed = self.cells[name], copy.copy(self)
        new = Labels(old.codes[sources], old.levels) if isinstance(old, Labels) else old[0][sources]
        changed.cells, changed._is_shuffled = {**self.cells, name: new}, True
        return changed

    def rounding(self, node: Node) -> Floats:
        """About the most by which rounding has changed a value, in the data or the arithmetic."""
        if isinstance(node, Call) and node.name == WHERE:
            argument, rows = node.arguments[0], np.flatnonzero(self.numbers(node.arguments[1]))
            return (
                self.among(rows, names_in(argument)).rounding(argument)
                if len(rows)
                else np.zeros(1)
            )
        values = self.numbers(node)
        total = rounding(values) * (values.dtype.kind == "f")
        if not isinstance(node, Call) or values.dtype.kind != "f":
            return total
        for argument in node.arguments:
            error = self.rounding(argument)
            if node.name not in ("+", "-"):  # relative errors carry over
                sizes = [np.abs(part).max(axis=1) for part in (values, self._numeric(argument))]
                error = error * sizes[0] / np.maximum(sizes[1], np.finfo(float).tiny)
            total = total + error
        return total

    def _first_row(self, is_wrong: Array) -> str:
        row = np.argwhere(is_wrong)[0, 1]
        return row_numbers([row if self.kept is None else self.kept[row]])

    def _numeric(self, node: Node, cells: Cells | None = None) -> Array:
        """A node's value, which must be numbers. Give its `cells` if they are known already."""
        cells = self._evaluate(node) if cells is None else cells
        if isinstance(cells, str):
            raise InputError(
                f"The text {shown(cells)} can only be compared with a column of text. "
                "Double quotes name a column, and numbers take no quotes."
            )
        if isinstance(cells, Labels):
            assert isinstance(node, Column)
            found = self.columns[node.name]
            return numbers(found.what, found.values)[np.newaxis]
        return cells

    def _evaluate(self, node: Node) -> Cells:
        if isinstance(node, Constant):
            return node.value if isinstance(node.value, str) else np.array([[node.value]])
        if isinstance(node, Column):
            return self.cells[node.name]
        if node.name in COMPARISONS:
            return self._compare(node)
        if node.name in LOGIC:
            return LOGIC[node.name](*map(self.is_true, node.arguments))
        if node.name == CONDITION:
            return self.is_true(*node.arguments)
        if node.name == WHERE:
            return self._where(*node.arguments)
        if node.name == IS_ROW:
            cells = self._evaluate(*node.arguments)
            return np.ones((len(cells) if isinstance(cells, np.ndarray) else 1, 1), bool)
        if node.name in OPERATIONS:
            return arithmetic(node.name, *map(self._numeric, node.arguments))
        if node.name == LIKELIHOOD:
            is_positive, probability = map(self._numeric, node.arguments)
            return classes.likelihood_floor(np.where(is_positive, probability, 1 - probability))
        if node.name == PROBABILITY:
            return self._probability(node)
        readers = {IS_POSITIVE: self._is_positive, IS_CLASS: self._is_class, AGREE: self._agree}
        return readers[node.name](node)

    def _where(self, argument: Node, condition: Node) -> Array:
        """An argument in the rows that meet a condition. The others get one of those rows' values,
        which is finite and of the right size, and which no aggregate counts."""
        is_met = self.numbers(condition)
        if not is_met.any():
            return np.zeros(is_met.shape)
        if self._is_shuffled:  # the rows may differ from one shuffle to the next
            values, is_met = np.broadcast_arrays(self._numeric(argument), is_met)
            return np.where(is_met, values, values.flat[is_met.argmax()])
        values = self.among(np.flatnonzero(is_met), names_in(argument)).numbers(argument)
        return values.take(np.maximum(is_met[0].cumsum() - 1, 0), axis=1)

    def _compare(self, node: Call) -> Array:
        sides = [self._evaluate(argument) for argument in node.arguments]
        is_equality = node.name in ("==", "!=")
        if any(isinstance(side, np.ndarray) for side in sides):
            for argument in node.arguments:
                if isinstance(argument, Column) and not is_equality:
                    found = self.columns[argument.name]
                    check_rising(found.what, found.values)
            return OPERATIONS[node.name](*self._numbers_to_compare(node, sides))
        left, right = (
            self.operands[part.name] if isinstance(part, Column) else Operand.of_text(str(side))
            for part, side in zip(node.arguments, sides, strict=True)
        )
        for text, other in zip(sides, (right, left), strict=True):
            if self.whole and is_equality and isinstance(text, str) and other.lacks(text):
                self.notes[f"No row has the text {shown(text)}."] = None
        ranks = [
            of_levels[side.codes] if isinstance(side, Labels) else of_levels
            for side, of_levels in zip(sides, compared_ranks(left, right, is_equality), strict=True)
        ]
        return np.atleast_2d(OPERATIONS[node.name](*ranks))

    def _numbers_to_compare(self, node: Call, sides: list[Cells]) -> list[Array]:
        """Both sides in the precision of the coarser: 0.1 as a float32 is 0.1, and not above it."""
        precisions = [dtype for dtype in map(self._precision, node.arguments) if dtype is not None]
        if not precisions:
            return list(map(self._numeric, node.arguments, sides))
        coarsest = min(precisions, key=lambda dtype: dtype.itemsize)
        arguments = (_with_rounded_constants(argument, coarsest) for argument in node.arguments)
        return [_rounded(self._numeric(argument), coarsest) for argument in arguments]

    def _precision(self, node: Node) -> np.dtype | None:
        """The type of a side's columns, if they are all floats of fewer than 64 bits."""
        types = [getattr(self.cells[name], "dtype", np.dtype(object)) for name in names_in(node)]
        is_coarse = types and all(dtype.kind == "f" and dtype.itemsize < 8 for dtype in types)
        return np.result_type(*types) if is_coarse else None

    def _is_positive(self, node: Call) -> Array:
        """Whether each row has the later of two classes, in their categories' order or sorted."""
        column = self.classes(node.arguments[0])
        if classes.is_boolean(column):
            return np.asarray(column)
        labels, positive = self._two_classes(node)
        if labels != {0, 1}:
            self.notes[f"The positive class is {shown(positive)}."] = None
        return classes.is_class(column, positive)

    def _two_classes(self, node: Call) -> tuple[set[Any], Any]:
        """The two classes, and the positive one, which stays so if a condition excludes it."""
        if self._all_rows is not None:
            try:
                return self._all_rows._two_classes(node)
            except InputError:
                # Of more classes, a condition may keep two. One partition cannot tell which.
                if not self.whole:
                    raise
        if node not in self.positives:
            columns, names = list(map(self.classes, node.arguments)), names_in(node)
            labels = classes.two_classes(columns, names, self.whole)
            orders = [self.operands[name].order for name in names if name in self.operands]
            order = next((order for order in orders if order and labels <= set(order)), None)
            self.positives[node] = labels, max(labels, key=order.index) if order else max(labels)
        return self.positives[node]

    def _is_class(self, node: Call) -> Array:
        column, label = node.arguments
        assert isinstance(label, Constant)
        if not self.whole:
            raise InputError(
                "On partitioned data this statistic needs two classes, 0 and 1. Compare to make "
                "them, as in f1(y == 'yes', guess == 'yes'), or load the data first."
            )
        note = "There are more than two classes, so a rate such as recall is their mean (macro)."
        self.notes[note] = None
        return classes.is_class(self.classes(column), label.value)

    def _agree(self, node: Call) -> Array:
        truth, prediction = map(self.classes, node.arguments)
        if classes.is_boolean(truth) or classes.is_boolean(prediction):
            sides = (self._is_positive(Call(IS_POSITIVE, (part,))) for part in node.arguments)
            return np.equal(*sides)
        if self.whole:
            classes.check_comparable(truth, prediction, names_in(node))
        return self._compare(Call("==", node.arguments))

    def _probability(self, node: Call) -> Array:
        values = self._numeric(node.arguments[0]).astype(float, copy=False)
        is_outside = ~((values >= 0) & (values <= 1))
        if is_outside.any():
            raise InputError(
                f"This statistic needs probabilities, but {listed(names_in(node)) or 'it'} gives "
                f"{values[is_outside][0]:g} in {self._first_row(is_outside)}. Put the true "
                "class first, and then the probability of the positive class."
            )
        return values


def arithmetic(name: str, *values: Array) -> Array:
    """An operation on columns. Integers add exactly, as the difference of two timestamps must."""
    exact = name in _ADDITIVE and all(part.dtype.kind in "biu" for part in values)
    exact = exact and sum(max(int(part.max()), -int(part.min())) for part in values) < 2**63
    return OPERATIONS[name](*values, dtype=np.int64 if exact else float, casting="unsafe")


def _read(found: Found) -> Array | Labels:
    """A column as numbers if it holds them, and otherwise as labels."""
    if len(getattr(found.values, "shape", ())) == 2:
        return numbers(found.what, found.values).T
    if is_numeric(found.values):
        return numbers(found.what, found.values)[np.newaxis]
    if holds(found.values, Kind.NUMBER):
        numbers(found.what, found.values)  # raises, and names the word among the numbers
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
    """The tree with its added and subtracted constants rounded, so that x - 0.1 can be 0."""
    if isinstance(node, Constant) and isinstance(node.value, float):
        return Constant(float(_rounded(np.array(node.value), dtype)))
    if isinstance(node, Call) and node.name in _ADDITIVE:
        arguments = (_with_rounded_constants(argument, dtype) for argument in node.arguments)
        return Call(node.name, tuple(arguments))
    return node
