"""The statistic language: text in, a tree out. Nothing is ever run as Python."""

import math
import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NoReturn, TypeGuard

from refold.data.errors import InputError, shown, suggestion
from refold.data.limits import EXPRESSION_DEPTH, EXPRESSION_LENGTH, within_limit
from refold.statistics.aggregates import AGGREGATES, Aggregate, Setting
from refold.statistics.value import COMPARISONS, FUNCTIONS

_PRECEDENCE = {**dict.fromkeys(COMPARISONS, 1), "+": 2, "-": 2, "*": 3, "/": 3, "**": 5}
_SIGN_PRECEDENCE = 4
_TOO_LARGE = "Compute part of it as a column first."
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
    """A number, a quoted text, or the label of a class."""

    value: int | float | str


@dataclass(frozen=True)
class Column:
    """A column of the data, by its name or as one of the `Unnamed`."""

    name: Hashable


@dataclass(frozen=True)
class Call:
    """An operator, a function or an aggregate. `setting` is a quantile's level and the like."""

    name: str
    arguments: tuple["Node", ...]
    setting: float | None = None
    # In an expanded tree, the aggregate whose definition this call is.
    defines: Aggregate | None = field(default=None, compare=False, repr=False)

    @property
    def aggregate(self) -> Aggregate:
        """Its record, if it is an aggregate."""
        return AGGREGATES[self.name]


Node = Constant | Column | Call


def is_aggregate(node: object) -> TypeGuard[Call]:
    return isinstance(node, Call) and node.name in AGGREGATES


def walk(node: Node) -> Iterator[Node]:
    """The node and all those below it, each before its arguments."""
    yield node
    for argument in node.arguments if isinstance(node, Call) else ():
        yield from walk(argument)


def aggregates_in(*trees: Node) -> list[Call]:
    return [node for tree in trees for node in walk(tree) if is_aggregate(node)]


def names_in(node: Node) -> list[Hashable]:
    """The columns that a tree names, each once."""
    return list(dict.fromkeys(part.name for part in walk(node) if isinstance(part, Column)))


def rewritten(node: Node, rule: Callable[[Any], Node | None]) -> Node:
    """The tree with its parts replaced, from the top down, wherever `rule` gives a replacement."""
    if (replacement := rule(node)) or not isinstance(node, Call):
        return replacement or node
    arguments = tuple(rewritten(argument, rule) for argument in node.arguments)
    return Call(node.name, arguments, node.setting, node.defines)


def renamed(node: Node, names: Mapping[Hashable, Hashable]) -> Node:
    """The tree with some of its columns replaced by others."""
    columns = {old: Column(new) for old, new in names.items()}
    return rewritten(node, lambda part: columns.get(part.name) if type(part) is Column else None)


def columns_in(expression: str) -> dict[str, bool]:
    """The columns that an expression names, and whether each must hold numbers."""
    tree = parse(expression)
    numeric = [part for call in walk(tree) if type(call) is Call for part in _numeric_parts(call)]
    return {name: Column(name) in numeric for name in names_in(tree) if isinstance(name, str)}


def _numeric_parts(call: Call) -> list[Node]:
    """The arguments of a call that must be numbers."""
    if is_aggregate(call):
        kinds = zip(call.arguments, call.aggregate.arguments.values(), strict=True)
        return [argument for argument, kind in kinds if kind != "class"]
    constants = [part.value for part in call.arguments if isinstance(part, Constant)]
    may_be_text = call.name in COMPARISONS and all(isinstance(value, str) for value in constants)
    return [] if may_be_text else list(call.arguments)


def parse(expression: str, any_setting: bool = False) -> Node:
    """The tree of an expression. A definition may give `any_setting`, also those users cannot."""
    within_limit("The length of statistic", len(expression), EXPRESSION_LENGTH, _TOO_LARGE)
    parser = _Parser(expression, any_setting)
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
    """A parser by precedence climbing, which looks at one token at a time."""

    def __init__(self, source: str, any_setting: bool) -> None:
        self.source, self.any_setting, self.position, self.depth = source, any_setting, 0, 0
        self.kind = self.token = ""
        self.advance()

    def advance(self) -> str:
        """Move on to the next token, and return the one that was passed."""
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
        """Read on for as long as the operators have a precedence above this one."""
        self.depth += 1
        within_limit("The depth of statistic", self.depth, EXPRESSION_DEPTH, _TOO_LARGE)
        left = self.operand()
        while self.kind == "mark" and _PRECEDENCE.get(self.token, 0) > above:
            operator = self.advance()
            right = self.expression(_SIGN_PRECEDENCE if operator == "**" else _PRECEDENCE[operator])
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
        signed = self.expression(_SIGN_PRECEDENCE)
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
        """A call of a function or an aggregate. No arguments means that the name stood bare."""
        name, setting = spelled.lower(), None
        if name in FUNCTIONS:
            form = ["x"]
        elif name in AGGREGATES:
            form, rule = list(AGGREGATES[name].arguments), AGGREGATES[name].setting
            if rule and (rule.is_public or self.any_setting):
                is_given = arguments and isinstance(arguments[-1], Constant)
                setting = self.setting(name, rule, arguments.pop() if is_given else None)
            unnamed = [Unnamed.FIRST, Unnamed.SECOND] if len(form) == 2 else [Unnamed.EACH]
            arguments = arguments or [Column(which) for which in unnamed]
        else:
            hint = "" if arguments else f" If it is a column, write mean({spelled})."
            known = suggestion(name, [*AGGREGATES, *FUNCTIONS])
            self.refuse(f"{shown(spelled)} is not a function.{hint} {known}")
        if len(arguments) != len(form):
            example = ", ".join(form if setting is None else [*form, "0.1"])
            self.refuse(f"{name} has the wrong arguments. Write {name}({example}).")
        return Call(name, tuple(arguments), setting)

    def setting(self, name: str, rule: Setting, given: Node | None) -> float | None:
        value = given.value if isinstance(given, Constant) else rule.default
        if value is None and not rule.is_public:
            return None
        number = float(value) if isinstance(value, int | float) else math.inf
        if number > rule.limit or (number == rule.limit and not rule.may_equal_limit):
            self.refuse(f"{name} needs a number between 0 and {rule.limit}, as in {name}(x, 0.1).")
        return number

    def check(self, node: Node, depth: int, inside: str | None) -> None:
        """Columns and text belong inside an aggregate, and aggregates do not nest."""
        within_limit("The depth of statistic", depth, EXPRESSION_DEPTH, _TOO_LARGE)
        if isinstance(node, Call):
            if node.name in AGGREGATES and inside:
                self.refuse(f"{node.name} is inside {inside}. Use a function for such statistics.")
            for argument in node.arguments:
                self.check(argument, depth + 1, node.name if node.name in AGGREGATES else inside)
        elif not inside and isinstance(node, Column):
            column = shown(node.name)
            self.refuse(f"{column} is outside any aggregate. Put it in mean() or another.")
        elif not inside and isinstance(node, Constant) and isinstance(node.value, str):
            self.refuse(f"the text {shown(node.value)} can only be compared with a column.")
