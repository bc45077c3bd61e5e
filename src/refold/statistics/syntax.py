"""The statistic language: text in, a tree out. Nothing is ever run as Python."""

import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from typing import NoReturn

from refold.data.errors import InputError, shown, suggestion
from refold.data.limits import EXPRESSION_DEPTH, EXPRESSION_LENGTH, within_limit

FUNCTIONS = ("log", "exp", "sqrt", "abs")
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
OF_ONE = ("mean", "sum", "var", "std", "median", "quantile", "trimmed_mean", "min", "max")
OF_LABELS = ("accuracy", "precision", "recall", "f1")
OF_TWO = ("cov", "corr", "spearman", "auc", *OF_LABELS)
AGGREGATES = OF_ONE + OF_TWO

_POWER = {**dict.fromkeys(COMPARISONS, 1), "+": 2, "-": 2, "*": 3, "/": 3, "**": 5}
_SIGN_POWER = 4
_TOKEN = re.compile(
    r"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    |(?P<name>[^\W\d][\w.]*)|(?P<column>"(?:[^"]|"")*")|(?P<text>'(?:[^']|'')*')
    |(?P<mark>\*\*|[=!<>]=|\S)|(?P<end>\Z))""",
    re.VERBOSE,
)


class Unnamed(Enum):
    """The columns that a bare name such as "mean" or "corr" applies to."""

    EACH = "each column"
    FIRST = "the first column"
    SECOND = "the second column"


@dataclass(frozen=True)
class Constant:
    value: int | float | str


@dataclass(frozen=True)
class Column:
    name: Hashable


@dataclass(frozen=True)
class Call:
    """An operator, a function or an aggregate. `setting` is a quantile's level and the like."""

    name: str
    arguments: tuple["Node", ...]
    setting: float | None = None


Node = Constant | Column | Call


def walk(node: Node) -> Iterator[Node]:
    yield node
    for argument in node.arguments if isinstance(node, Call) else ():
        yield from walk(argument)


def aggregates_in(node: Node) -> list[Call]:
    return [part for part in walk(node) if isinstance(part, Call) and part.name in AGGREGATES]


def uses_aggregate(trees: Iterable[Node], name: str) -> bool:
    return any(call.name == name for tree in trees for call in aggregates_in(tree))


def names_in(node: Node) -> list[Hashable]:
    return list(dict.fromkeys(part.name for part in walk(node) if isinstance(part, Column)))


def renamed(node: Node, names: Mapping[Hashable, Hashable]) -> Node:
    if isinstance(node, Call):
        return replace(node, arguments=tuple(renamed(own, names) for own in node.arguments))
    return Column(names.get(node.name, node.name)) if isinstance(node, Column) else node


def columns_in(expression: str) -> dict[str, bool]:
    """The columns that an expression names, and whether each must hold numbers."""
    tree = parse(expression)
    numeric = dict.fromkeys(names_in(tree), False)
    for call in walk(tree):
        if not isinstance(call, Call) or call.name in OF_LABELS:
            continue
        constants = [part.value for part in call.arguments if isinstance(part, Constant)]
        if call.name in COMPARISONS and all(isinstance(value, str) for value in constants):
            continue
        for part in call.arguments[call.name == "auc" :]:
            if isinstance(part, Column):
                numeric[part.name] = True
    return {name: must for name, must in numeric.items() if isinstance(name, str)}


def parse(expression: str) -> Node:
    remedy = "Compute part of it as a column first."
    within_limit("The length of statistic", len(expression), EXPRESSION_LENGTH, remedy)
    parser = _Parser(expression)
    tree = parser.expression()
    if parser.kind != "end":
        parser.fail("an operator")
    if isinstance(tree, Column) and expression.strip() == tree.name:
        tree = parser.call(expression.strip(), [])
    parser.check(tree, depth=0, inside=None)
    if not aggregates_in(tree):
        parser.refuse("it summarises no column. Use an aggregate, as in mean(x).")
    return tree


class _Parser:
    """Precedence climbing over one token at a time."""

    def __init__(self, source: str) -> None:
        self.source, self.position, self.depth = source, 0, 0
        self.kind = self.token = ""
        self.advance()

    def advance(self) -> str:
        passed, match = self.token, _TOKEN.match(self.source, self.position)
        assert match is not None and match.lastgroup is not None
        self.kind, self.position = match.lastgroup, match.end()
        self.token = "**" if match[self.kind] == "^" else match[self.kind]
        return passed

    def refuse(self, why: str) -> NoReturn:
        raise InputError(f"Cannot use the statistic {shown(self.source)}: {why}")

    def fail(self, expected: str) -> NoReturn:
        at = self.position - len(self.token) + 1
        found = "it ends" if self.kind == "end" else f"character {at} has {shown(self.token)}"
        hint = "Double quotes name a column, single quotes are text, and == compares."
        self.refuse(f"{found} where {expected} should come. {hint}")

    def expression(self, above: int = 0) -> Node:
        self.depth += 1
        self.check_depth(self.depth)
        left = self.operand()
        while self.kind == "mark" and _POWER.get(self.token, 0) > above:
            operator = self.advance()
            right = self.expression(_SIGN_POWER if operator == "**" else _POWER[operator])
            if operator in COMPARISONS and self.token in COMPARISONS:
                self.refuse("comparisons cannot be chained. Write (0 < x) * (x < 1).")
            left = Call(operator, (left, right))
        self.depth -= 1
        return left

    def operand(self) -> Node:
        kind = self.kind
        if kind == "end" or (kind == "mark" and self.token not in ("(", "+", "-")):
            self.fail("a column, number or function")
        token = self.advance()
        if kind == "number":
            return Constant(int(token) if token.isdigit() and len(token) < 20 else float(token))
        if kind in ("column", "text"):
            content = token[1:-1].replace(2 * token[0], token[0])
            return Column(content) if kind == "column" else Constant(content)
        if kind == "name":
            return self.call(token, self.arguments()) if self.token == "(" else Column(token)
        if token == "(":
            inner = self.expression()
            self.close()
            return inner
        signed = self.expression(_SIGN_POWER)
        return Call("negative", (signed,)) if token == "-" else signed

    def arguments(self) -> list[Node]:
        arguments: list[Node] = []
        while not arguments or self.token == ",":
            self.advance()
            arguments.append(self.expression())
        self.close()
        return arguments

    def close(self) -> None:
        if self.token != ")":
            self.fail("a closing bracket")
        self.advance()

    def call(self, spelled: str, arguments: list[Node]) -> Call:
        name, known = spelled.lower(), AGGREGATES + FUNCTIONS
        if name not in known:
            hint = "" if arguments else f" If it is a column, write mean({spelled})."
            self.refuse(f"{shown(spelled)} is not a function.{hint} {suggestion(name, known)}")
        setting = None
        if name in ("quantile", "trimmed_mean"):
            given = arguments and isinstance(arguments[-1], Constant)
            setting = self.setting(name, arguments.pop() if given else None)
        if not arguments and name in AGGREGATES:
            unnamed = [Unnamed.FIRST, Unnamed.SECOND] if name in OF_TWO else [Unnamed.EACH]
            arguments = [Column(which) for which in unnamed]
        if len(arguments) != 1 + (name in OF_TWO):
            form = "x, y" if name in OF_TWO else "x" if setting is None else "x, 0.1"
            self.refuse(f"{name} has the wrong arguments. Write {name}({form}).")
        return Call(name, tuple(arguments), setting)

    def setting(self, name: str, given: Node | None) -> float:
        value = given.value if isinstance(given, Constant) else 0.1 if name != "quantile" else ""
        if isinstance(value, str) or value > 1 or (name != "quantile" and value >= 0.5):
            top = 1 if name == "quantile" else 0.5
            self.refuse(f"{name} needs a number between 0 and {top}, as in {name}(x, 0.1).")
        return float(value)

    def check_depth(self, depth: int) -> None:
        remedy = "Compute part of it as a column first."
        within_limit("The depth of statistic", depth, EXPRESSION_DEPTH, remedy)

    def check(self, node: Node, depth: int, inside: str | None) -> None:
        """Columns and text belong inside an aggregate, and aggregates do not nest."""
        self.check_depth(depth)
        if isinstance(node, Call):
            if node.name in AGGREGATES and inside:
                self.refuse(f"{node.name} is inside {inside}. Use a function for such statistics.")
            for argument in node.arguments:
                self.check(argument, depth + 1, node.name if node.name in AGGREGATES else inside)
        elif not inside and isinstance(node, Column):
            self.refuse(
                f"{shown(node.name)} is outside any aggregate. Put it in mean() or another."
            )
        elif not inside and isinstance(node, Constant) and isinstance(node.value, str):
            self.refuse(f"the text {shown(node.value)} can only be compared with a column.")
