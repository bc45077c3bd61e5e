"""The factors of a formula, such as `age`, `log(dose)` or `C(site)`, and their values."""

import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from refold.data.containers import column, column_names, column_suggestion, is_table, n_rows
from refold.data.errors import InputError, in_column, shown
from refold.data.labels import Labels, encode
from refold.data.messages import keyword, row_numbers
from refold.data.types import Array, Container, Floats, Ints
from refold.data.values import numbers
from refold.engine.run import map_in_parts
from refold.models.columns import is_categorical, names_of, refuse_missing
from refold.models.formulas.transforms import TRANSFORMS, Transform
from refold.statistics.columns import Found
from refold.statistics.rowwise import Rowwise
from refold.statistics.spelling import statistic_suggestion
from refold.statistics.syntax import Column, Node, names_in, parse_rowwise
from refold.statistics.value import FUNCTIONS

NAME = r"[^\W\d][\w.]*"
QUOTED = r"""`[^`]*`|"(?:[^"]|"")*"|'(?:[^']|'')*'"""
_PIECE = re.compile(rf"{QUOTED}|.", re.DOTALL)
_CALLED = re.compile(rf"{QUOTED}|(?<![\w.])({NAME})\s*\(")
_SETTING = re.compile(rf"\s*({NAME})\s*=(?!=)(.*)", re.DOTALL)
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_LIST = re.compile(r"\[(.*)\]|c?\((.*)\)", re.DOTALL)
_TRUTHS = {"true": True, "false": False}
_MOST_PASSES = 8  # columns that are read from an array before it is worth turning over
_BLOCK_VALUES = 2**16  # which stay in the cache
FORMULA = keyword("formula", text="The formula")


@dataclass(frozen=True)
class Factor:
    """An expression of each row's cells, perhaps inside one of the `TRANSFORMS`."""

    name: str = field(compare=False)  # as it was written
    node: Node
    function: str = "I"
    settings: tuple[tuple[str, Any], ...] = ()
    argument: str = field(default="", compare=False)  # the text of `node`, if in a transform

    @classmethod
    def of_column(cls, name: str) -> "Factor":
        return cls(name, Column(name))

    @property
    def transform(self) -> Transform:
        return TRANSFORMS[self.function]

    @property
    def is_column(self) -> bool:
        return self.function == "I" and isinstance(self.node, Column)


def columns_of(factors: Iterable[Factor]) -> list[str]:
    """The columns that these factors read, each once."""
    return list(dict.fromkeys(str(name) for each in factors for name in names_in(each.node)))


def pieces(text: str, start: int = 0) -> Iterator[tuple[re.Match[str], int]]:
    """Each character or quoted text, with the number of brackets that are open after it."""
    depth = 0
    for match in _PIECE.finditer(text, start):
        depth += (match[0] in ("(", "[")) - (match[0] in (")", "]"))
        yield match, depth


def parse_factor(text: str) -> Factor:
    """The factor that a name or a call spells."""
    if text.startswith("`"):
        return Factor.of_column(text[1:-1])
    function, bracket, inside = text.partition("(")
    function = function.strip()
    if not bracket:
        return Factor.of_column(text)
    if function not in TRANSFORMS:
        return parse_expression(text)
    transform, inside = TRANSFORMS[function], inside[:-1]
    commas = [at.start() for at, depth in pieces(inside) if at[0] == "," and not depth]
    argument, *rest = (
        inside[a + 1 : b] for a, b in zip([-1, *commas], [*commas, None], strict=True)
    )
    settings: dict[str, Any] = {}
    for place, given in enumerate(rest):
        match = _SETTING.fullmatch(given)
        name = match[1] if match else next(iter(transform.settings[place:]), "")
        value = _literal(match[2] if match else given)
        if name not in transform.settings or name in settings or value is None:
            fault = f"{function} cannot take {shown(given.strip())}"
            raise InputError(f"{fault}. Write it as in {transform.example}.")
        settings[name] = value
    inner = parse_expression(argument)
    return Factor(
        _unquoted(text), inner.node, function, tuple(sorted(settings.items())), inner.name
    )


def parse_expression(text: str) -> Factor:
    """The factor that an expression of the statistic language spells."""
    for name in filter(None, _CALLED.findall(text)):
        if name in TRANSFORMS:
            raise InputError(f"{name}() must stand around a whole term, not inside a function.")
        if name.lower() not in (*FUNCTIONS, "and", "or", "not"):
            known = statistic_suggestion(name, [*TRANSFORMS, *FUNCTIONS])
            raise InputError(f"{shown(name)} is not a function of formulas. {known}")

    def in_double_quotes(match: re.Match[str]) -> str:
        return '"' + match[0][1:-1].replace('"', '""') + '"' if match[0][0] == "`" else match[0]

    node = parse_rowwise(re.sub(QUOTED, in_double_quotes, text), "term")
    if not names_in(node):
        raise InputError(f"{shown(text.strip())} names no column.")
    return Factor(_unquoted(text.strip()), node)


def _unquoted(text: str) -> str:
    return text.replace("`", "")


def _literal(text: str) -> Any:
    """A number, a quoted text, a truth value or a list of numbers; None for anything else."""
    text = text.strip()
    if _NUMBER.fullmatch(text):
        return int(text) if text.lstrip("+-").isdigit() and len(text) < 20 else float(text)
    if re.fullmatch(QUOTED, text):
        return text[1:-1].replace(2 * text[0], text[0])
    if listed := _LIST.fullmatch(text):
        items = [item.strip() for item in (listed[1] or listed[2] or "").split(",")]
        return tuple(map(float, items)) if all(map(_NUMBER.fullmatch, items)) else None
    return _TRUTHS.get(text.lower())


def _by_column(X: Array) -> Array:
    """The array stored by columns, if it is so large that each takes a pass through memory."""
    if X.size < 32 * _BLOCK_VALUES or X.flags.f_contiguous:
        return X
    copied, size = np.empty(X.shape, X.dtype, order="F"), max(_BLOCK_VALUES // X.shape[1], 64)
    starts = range(0, len(X), size)

    def copy(part: slice) -> None:
        for start in starts[part]:
            copied[start : start + size] = X[start : start + size]

    map_in_parts(copy, len(starts), 4 * X[:size].nbytes)
    return copied


class FactorReader:
    """Evaluates factors on a table. An array's columns are named x0, x1 and so on.

    `kept` has each row's number in the user's data, if some were dropped.
    """

    def __init__(self, X: Container, kept: Ints | None = None) -> None:
        self.X, self.kept, self.n_rows = X, kept, n_rows(X)
        keys = column_names(X) if is_table(X) else range(X.shape[1])
        self.keys: dict[str, Hashable] = dict(zip(names_of(keys), keys, strict=True))
        self._array, self._n_read = X, 0

    def require(self, names: Iterable[str]) -> None:
        """Refuse a name that is not a column."""
        for name in names:
            if name not in self.keys:
                hint = column_suggestion(name, self.keys)
                raise InputError(f"{FORMULA} names {shown(name)}, which is not a column. {hint}")

    def column(self, name: str) -> Container:
        self.require([name])
        key = self.keys[name]
        if is_table(self.X):
            return column(self.X, key, FORMULA)
        self._n_read += 1
        if self._n_read == _MOST_PASSES and type(self.X) is np.ndarray:
            self._array = _by_column(self.X)
        return self._array[:, key]

    def cells(self, factor: Factor) -> Container:
        """The factor's column as it is, or else the values of its expression."""
        found: dict[Hashable, Found] = {}
        for name in columns_of([factor]):
            found[name] = Found(in_column(keyword("X"), name), self.column(name), (name,))
            refuse_missing(found[name].what, found[name].values)
        if isinstance(factor.node, Column):
            return found[factor.node.name].values
        with np.errstate(all="ignore"):
            values = Rowwise(found, self.n_rows, self.kept, whole=False).classes(factor.node)
        return self.finite(factor, np.ravel(np.asarray(values)))

    def finite(self, factor: Factor, values: Floats) -> Floats:
        """The values, whose last axis is the rows. Any that is not finite is refused."""
        if not (is_finite := np.isfinite(values)).all():
            row = np.argwhere(~is_finite)[0, -1]
            place = row_numbers([row if self.kept is None else self.kept[row]], say_origin=True)
            raise InputError(
                f"{shown(factor.name)} has no finite value in {place}. Look for a division by 0, "
                "or a log or root of a value that is not positive."
            )
        return values

    def numbers(self, factor: Factor, cells: Container = None) -> Floats:
        """Its values as floats. Give its `cells` if they are known already."""
        cells = self.cells(factor) if cells is None else cells
        return numbers(_what(factor), cells).astype(np.float64, copy=False).reshape(self.n_rows)

    def labels(self, factor: Factor, cells: Container = None) -> Labels:
        """Its values as levels, spelled alike whichever rows there are."""
        labels = encode(_what(factor), self.cells(factor) if cells is None else cells)
        levels = labels.levels
        if levels.dtype.kind == "M":
            levels = np.datetime_as_string(levels, unit="auto").astype(object)
        elif levels.dtype.kind == "f" and (np.abs(levels) < 2**53).all() and not (levels % 1).any():
            levels = levels.astype(np.int64)
        return Labels(labels.codes, levels)

    def values(self, factor: Factor) -> Floats | Labels:
        """Its levels if it is text, categories or inside C(), and otherwise its numbers."""
        cells = self.cells(factor)
        if factor.transform.makes_levels or (
            factor.is_column and is_categorical(cells, _what(factor))
        ):
            return self.labels(factor, cells)
        return self.numbers(factor, cells)

    def combinations(self, factors: Iterable[Factor]) -> Labels:
        """The levels of one factor, or each combination of several factors' levels that occurs."""
        first, *others = parts = [self.labels(factor) for factor in factors]
        if not others:
            return first
        for labels in others:
            first = first.crossed(labels)
        levels = zip(*(p.levels[p.codes[first.examples]].tolist() for p in parts), strict=True)
        return Labels(first.codes, np.fromiter(levels, object, first.n_levels))


def _what(factor: Factor) -> str:
    is_named = isinstance(factor.node, Column)
    return in_column(keyword("X"), *names_in(factor.node)) if is_named else shown(factor.name)
