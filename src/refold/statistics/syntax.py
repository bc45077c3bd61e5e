"""The statistic language: text in, a tree out. Nothing is ever run as Python."""

import math
import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from operator import is_
from typing import Any, NoReturn, TypeGuard

from refold.data.errors import InputError, shown
from refold.data.limits import EXPRESSION_DEPTH, EXPRESSION_LENGTH, within_limit
from refold.data.messages import keyword
from refold.statistics.aggregates import AGGREGATES, Aggregate, Setting
from refold.statistics.spelling import statistic_suggestion
from refold.statistics.value import COMPARISONS, FUNCTIONS, TESTS

# An aggregate's `where=` wraps each of its arguments, as WHERE(argument, CONDITION(as typed)).
WHERE, CONDITION = "in the rows where", "is met"

_PRECEDENCE = {"or": 1, "and": 2, **dict.fromkeys(COMPARISONS, 4), "+": 5, "-": 5, "*": 6, "/": 6}
_PRECEDENCE["**"], _NOT_PRECEDENCE, _SIGN_PRECEDENCE = 8, 3, 7
_FORMS = {"clip": ["x", "low", "high"]}  # the arguments of the functions that take several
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

    __hash__ = object.__hash__  # an Enum's is written in Python, and these are keys of many dicts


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

    @cached_property
    def condition(self) -> Any:
        """The node that says which rows an aggregate uses, or None if it uses them all."""
        first = self.arguments[0]
        return first.arguments[1] if isinstance(first, Call) and first.name == WHERE else None

    @cached_property
    def inner_aggregates(self) -> list["Call"]:
        """The aggregates below it. A metric over many classes has hundreds, and is asked often."""
        return aggregates_in(*self.arguments)

    @cached_property
    def names(self) -> list[Hashable]:
        """The columns below it, each once."""
        return list(dict.fromkeys(name for part in self.arguments for name in names_in(part)))


Node = Constant | Column | Call
WEIGHTS = Call("sampling weights", ())  # stands for them among the aggregates' arguments


def is_aggregate(node: object) -> TypeGuard[Call]:
    return isinstance(node, Call) and node.name in AGGREGATES


def walk(node: Node) -> Iterator[Node]:
    """The node and all those below it, each before its arguments."""
    yield node
    for argument in node.arguments if isinstance(node, Call) else ():
        yield from walk(argument)


def aggregates_in(*trees: Node) -> list[Call]:
    """The trees' aggregates, in the order of `walk`."""
    found = []
    for tree in trees:
        if isinstance(tree, Call):
            if tree.name in AGGREGATES:
                found.append(tree)
            found += tree.inner_aggregates
    return found


def names_in(node: Node) -> list[Hashable]:
    """The columns that a tree names, each once."""
    return [*node.names] if isinstance(node, Call) else [node.name] if type(node) is Column else []


def rewritten(node: Node, rule: Callable[[Any], Node | None]) -> Node:
    """The tree with its parts replaced, from the top down, wherever `rule` gives a replacement."""
    if (replacement := rule(node)) or not isinstance(node, Call):
        return replacement or node
    arguments = tuple(rewritten(argument, rule) for argument in node.arguments)
    is_same = all(map(is_, arguments, node.arguments))  # then it keeps what it has cached
    return node if is_same else Call(node.name, arguments, node.setting, node.defines)


def renamed(node: Node, names: Mapping[Hashable, Hashable]) -> Node:
    """The tree with some of its columns replaced by others."""
    columns = {old: Column(new) for old, new in names.items()}
    return rewritten(node, lambda part: columns.get(part.name) if type(part) is Column else None)


def conditions_in(*trees: Node) -> list[Call]:
    """The conditions of the trees' aggregates, each once."""
    return list(dict.fromkeys(filter(None, (call.condition for call in aggregates_in(*trees)))))


def restricted(tree: Node, condition: Node) -> Any:
    """The tree with each aggregate taken only in the rows that also meet this condition."""

    def with_condition(call: Call) -> Call:
        both = Call("and", (*call.condition.arguments, condition)) if call.condition else condition
        met, arguments = Call(CONDITION, (both,)), unrestricted(call).arguments
        return replace(call, arguments=tuple(Call(WHERE, (part, met)) for part in arguments))

    return rewritten(tree, lambda node: with_condition(node) if is_aggregate(node) else None)


def unrestricted(tree: Node) -> Any:
    """The tree without its conditions."""
    return rewritten(
        tree, lambda node: node.arguments[0] if type(node) is Call and node.name == WHERE else None
    )


def columns_in(expression: str, is_condition: bool = False) -> dict[str, bool]:
    """The columns that an expression names, and whether each must hold numbers."""
    tree = Call(CONDITION, (parse_condition(expression),)) if is_condition else parse(expression)
    numeric = [part for call in walk(tree) if type(call) is Call for part in _numeric_parts(call)]
    return {name: Column(name) in numeric for name in names_in(tree) if isinstance(name, str)}


def _numeric_parts(call: Call) -> list[Node]:
    """The arguments of a call that must be numbers."""
    if is_aggregate(call):
        kinds = zip(unrestricted(call).arguments, call.aggregate.arguments.values(), strict=True)
        return [argument for argument, kind in kinds if kind not in ("class", "anything")]
    constants = [part.value for part in call.arguments if isinstance(part, Constant)]
    may_be_text = call.name in COMPARISONS and all(isinstance(value, str) for value in constants)
    return [] if may_be_text or call.name == WHERE else list(call.arguments)


def parse(expression: str, any_setting: bool = False) -> Node:
    """The tree of an expression. A definition may give `any_setting`, also those users cannot."""
    parser = _Parser(expression, any_setting)
    tree = parser.whole()
    if isinstance(tree, Column) and expression.strip() == tree.name:
        tree = parser.call(expression.strip(), [], is_bare=True)
    parser.check(tree, depth=0, inside=None)
    if not aggregates_in(tree):
        parser.refuse("it summarises no column. Use an aggregate, as in mean(x).")
    return tree


def parse_condition(text: str) -> Node:
    """The tree of a condition on each row, as `where=` takes it."""
    return parse_rowwise(text, "condition")


def parse_rowwise(text: str, noun: str) -> Node:
    """The tree of an expression that has a value in each row. Messages call it by `noun`."""
    parser = _Parser(text, noun=noun)
    tree = parser.whole()
    parser.check(tree, depth=0, inside=f"a {noun}")
    return tree


class _Parser:
    """A parser by precedence climbing, which looks at one token at a time."""

    def __init__(self, source: str, any_setting: bool = False, noun: str = "statistic") -> None:
        within_limit(f"The length of {noun}", len(source), EXPRESSION_LENGTH, _TOO_LARGE)
        self.source, self.any_setting, self.position, self.depth = source, any_setting, 0, 0
        self.noun, self.kind, self.token = noun, "", ""
        self.advance()

    def advance(self) -> str:
        """Move on to the next token, and return the one that was passed."""
        passed, match = self.token, _TOKEN.match(self.source, self.position)
        assert match is not None and match.lastgroup is not None
        self.kind, self.position = match.lastgroup, match.end()
        self.token = "**" if match[self.kind] == "^" else match[self.kind]
        return passed

    def refuse(self, why: str) -> NoReturn:
        raise InputError(f"Cannot use the {self.noun} {shown(self.source)}: {why}")

    def fail(self, expected: str) -> NoReturn:
        at = self.position - len(self.token) + 1
        found = "it ends" if self.kind == "end" else f"character {at} has {shown(self.token)}"
        hint = "Double quotes name a column, single quotes are text, and == compares."
        if self.token in ("&", "|", "~", "!"):
            hint = "Join conditions with the words and, or and not."
        elif self.token.lower() == "in":
            hint = "Compare with each value, as in x == 'a' or x == 'b'."
        self.refuse(f"{found} where {expected} should come. {hint}")

    def whole(self) -> Node:
        tree = self.expression()
        if self.kind != "end":
            self.fail("an operator")
        return tree

    def expression(self, above: int = 0) -> Node:
        """Read on for as long as the operators have a precedence above this one."""
        self.depth += 1
        within_limit("The depth of statistic", self.depth, EXPRESSION_DEPTH, _TOO_LARGE)
        left = self.operand()
        while _PRECEDENCE.get(self.token.lower(), 0) > above:
            operator = self.advance().lower()
            right = self.expression(_SIGN_PRECEDENCE if operator == "**" else _PRECEDENCE[operator])
            if operator in COMPARISONS and self.token in COMPARISONS:
                self.refuse("comparisons cannot be chained. Write 0 < x and x < 1.")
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
        if token.lower() == "not":
            return Call("not", (self.expression(_NOT_PRECEDENCE),))
        if kind == "name":
            return self.call(token, *self.arguments()) if self.token == "(" else Column(token)
        if token == "(":
            inner = self.expression()
            self.close()
            return inner
        signed = self.expression(_SIGN_PRECEDENCE)
        return Call("negative", (signed,)) if token == "-" else signed

    def arguments(self) -> tuple[list[Node], Node | None]:
        """What stands between a call's brackets: its arguments, and last any condition."""
        arguments, condition = list[Node](), None
        self.advance()
        while self.token != ")" and condition is None:
            if arguments and self.token != ",":
                break
            if arguments:
                self.advance()
            argument = self.expression()
            if self.token == "=" and argument in (Column("where"), Column("WHERE")):
                self.advance()
                condition = self.expression()
                if self.token == ",":
                    self.refuse("where= comes last, and once. Join conditions with the word and.")
            elif self.token == "=" and argument == Column("weights"):
                self.refuse(f"give {keyword('weights')} beside the statistic, not inside it.")
            else:
                arguments.append(argument)
        self.close()
        return arguments, condition

    def close(self) -> None:
        if self.token != ")":
            self.fail("a closing bracket")
        self.advance()

    def call(
        self, spelled: str, arguments: list[Node], where: Node | None = None, is_bare: bool = False
    ) -> Call:
        """A call of a function or an aggregate. A bare name has no brackets."""
        name, setting = spelled.lower(), None
        if name in FUNCTIONS:
            form = _FORMS.get(name, ["x"])
            if where:
                self.refuse(f"{name} takes no condition. Give where= to the aggregate.")
        elif name in AGGREGATES:
            form, rule = list(AGGREGATES[name].arguments), AGGREGATES[name].setting
            if rule and (rule.is_public or self.any_setting):
                is_given = arguments and isinstance(arguments[-1], Constant)
                is_bare = is_bare or bool(is_given and len(arguments) == 1 and not where)
                setting = self.setting(name, rule, arguments.pop() if is_given else None)
            if is_bare:
                unnamed = [Unnamed.FIRST, Unnamed.SECOND] if len(form) == 2 else [Unnamed.EACH]
                arguments = [Column(which) for which in unnamed]
            if "anything" in AGGREGATES[name].arguments.values():
                arguments = arguments or [Constant(1)]
                if isinstance(arguments[0], Call) and arguments[0].name in TESTS:
                    self.refuse(f"{name} takes every row, true or not. Write {name}(where=x > 0).")
        else:
            hint = f" If it is a column, write mean({spelled})." if is_bare else ""
            known = statistic_suggestion(name, [*AGGREGATES, *FUNCTIONS])
            self.refuse(f"{shown(spelled)} is not a function.{hint} {known}")
        if len(arguments) != len(form):
            example = ", ".join(form if setting is None else [*form, "0.1"])
            self.refuse(f"{name} has the wrong arguments. Write {name}({example}).")
        if name == "clip" and _number(arguments[1]) > _number(arguments[2]):
            self.refuse("clip has its limits in the wrong order. Write clip(x, low, high).")
        call = Call(name, tuple(arguments), setting)
        return restricted(call, where) if where else call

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


def _number(node: Node) -> float:
    """The value of a number with any signs, or NaN for anything else."""
    if isinstance(node, Call) and node.name == "negative":
        return -_number(node.arguments[0])
    is_number = isinstance(node, Constant) and not isinstance(node.value, str)
    return float(getattr(node, "value", 0)) if is_number else math.nan
