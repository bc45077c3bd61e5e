"""Expressions of a model's coefficients, such as "exp(smoke)", and the value that each tests."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from refold.data.errors import InputError, as_given, listed, shown, suggestion
from refold.data.messages import keyword
from refold.data.types import Floats
from refold.statistics.syntax import Call, Column, Constant, Node, names_in, parse_rowwise, walk
from refold.statistics.value import FUNCTIONS, OPERATIONS, TESTS

_PLAIN = re.compile(r"[^\W\d][\w.]*|[\d.]*")  # what the parser reads as one name or number
_CALLED = re.compile(r'"(?:[^"]|"")*"|([^\W\d][\w.]*)\s*(\()?')
_CATEGORY = re.compile(r"\bC\((\w+)\)\[(?:T\.)?")  # C(race)[T.2] is race[2], as statsmodels has it


def labelled_texts(statistic: Any) -> list[tuple[str, str]]:
    """The label and text of each expression in one text, a list of them, or a dict by label."""
    if isinstance(statistic, Mapping):
        pairs = [(str(label), text) for label, text in statistic.items()]
    else:
        texts = statistic if isinstance(statistic, list | tuple) else [statistic]
        pairs = [(str(text).strip(), text) for text in texts]
    if not pairs or not all(isinstance(text, str) for _, text in pairs):
        raise InputError(
            f"{as_given('statistic', statistic)} is not allowed. Give an expression of the "
            'coefficients, such as "exp(smoke)", or a list or dict of them. Or give one function '
            "of the fit, which may return a dict."
        )
    return pairs


@dataclass(frozen=True, eq=False)
class CoefficientExpressions:
    """Labelled expressions, in which a `Column` is a coefficient."""

    labels: tuple[str, ...]
    trees: tuple[Node, ...]
    positions: Mapping[Any, int]  # of each coefficient, by name

    @classmethod
    def of(cls, statistic: Any, names: Sequence[str]) -> Self:
        labels, texts = zip(*labelled_texts(statistic), strict=True)
        positions = {name: position for position, name in enumerate(names)}
        return cls(labels, tuple(_parsed(text, names) for text in texts), positions)

    def values(self, coefficients: Floats) -> Floats:
        """From (coefficients, ...) to (expressions, ...)."""
        with np.errstate(all="ignore"):
            return np.array([self._value(tree, coefficients) for tree in self.trees])

    def _value(self, node: Node, coefficients: Floats) -> Any:
        if isinstance(node, Call):
            return OPERATIONS[node.name](*(self._value(it, coefficients) for it in node.arguments))
        if isinstance(node, Column):
            return coefficients[self.positions[node.name]]
        return np.float64(node.value)

    @property
    def used(self) -> list[list[int]]:
        """For each expression, the positions of the coefficients that it names."""
        return [[self.positions[name] for name in names_in(tree)] for tree in self.trees]

    @cached_property
    def nulls(self) -> Floats:
        """Each expression's value of no effect, or NaN if it has no natural one.

        It is 0 for a sum of coefficients and numbers, and 1 for the exponential of one. Anything
        else has one only if coefficients of 0 make it 0, or make a product or power 1.
        """
        at_zero = self.values(np.zeros(len(self.positions)))
        return np.array(list(map(_null, self.trees, at_zero)))


def _null(tree: Node, at_zero: float) -> float:
    if _is_linear(tree) or at_zero == 0:
        return 0.0
    assert isinstance(tree, Call)
    if tree.name == "exp" and _is_linear(tree.arguments[0]):
        return 1.0
    return 1.0 if at_zero == 1 and tree.name in ("exp", "*", "/", "**", "sqrt") else math.nan


def _is_linear(node: Node) -> bool:
    """Whether it is a sum of multiples of coefficients, and perhaps a number."""
    if not isinstance(node, Call) or not names_in(node):
        return True
    varies = [bool(names_in(argument)) for argument in node.arguments]
    is_scaled = (node.name == "*" and not all(varies)) or (node.name == "/" and not varies[1])
    is_sum = node.name in ("+", "-", "negative")
    return (is_scaled or is_sum) and all(map(_is_linear, node.arguments))


def _parsed(text: str, names: Sequence[str]) -> Node:
    """The checked tree of one expression."""
    opening, known = f"Cannot use the statistic {shown(text)}:", " ".join(names)
    source = _quoted(
        _CATEGORY.sub(lambda it: it[0] if it[0] in known else f"{it[1]}[", text), names
    )
    for called, bracket in _CALLED.findall(source):
        if bracket and called.lower() not in FUNCTIONS:
            raise InputError(
                f"{opening} {shown(called)} is not a function. Use {listed(FUNCTIONS)}, of the "
                f"coefficients {listed(names, 24)}."
            )
    try:
        tree = parse_rowwise(source, "statistic")
    except InputError as error:
        raise InputError(f"{error} The coefficients are {listed(names, 24)}.") from None
    for node in walk(tree):
        if isinstance(node, Column) and node.name not in names:
            hint = suggestion(node.name, names)
            raise InputError(f"{opening} {shown(node.name)} is not a coefficient. {hint}")
        if isinstance(node, Constant) and isinstance(node.value, str):
            raise InputError(f"{opening} single quotes are text. Put a name in double quotes.")
        if isinstance(node, Call) and node.name in TESTS:
            raise InputError(
                f"{opening} true or false has no interval. Write a difference, such as a - b, "
                f"with {keyword('alternative', 'greater')} to test one direction."
            )
    if not names_in(tree):
        raise InputError(f"{opening} it names no coefficient. Choose from {listed(names, 24)}.")
    return tree


def _quoted(text: str, names: Sequence[str]) -> str:
    """The text with double quotes around each name that is in backticks, or would need quotes.

    So `treated:post` and `log(x)` can be written just as the table of coefficients prints them.
    """
    odd = [name for name in names if name in text and not _PLAIN.fullmatch(name)]
    bare = "|".join(map(re.escape, sorted(odd, key=len, reverse=True))) or "(?!)"
    pattern = rf'"(?:[^"]|"")*"|(?<![\w.])({bare})(?![\w.])|`([^`]*)`'

    def quoted(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        return '"{}"'.format(name.replace('"', '""')) if name else match[0]

    return re.sub(pattern, quoted, text)
