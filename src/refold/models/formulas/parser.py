"""A formula's text in, its terms out. Nothing is ever run as Python.

formulaic does the algebra of terms. It would evaluate factors as Python, so it never sees them:
each is parsed by the statistic language, and replaced by a plain name.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain
from typing import NoReturn

from refold.data.errors import InputError, shown
from refold.data.limits import EXPRESSION_DEPTH, FORMULA_LENGTH, FORMULA_TERMS, within_limit
from refold.data.messages import keyword, tagged
from refold.models.formulas.factors import (
    NAME,
    Factor,
    columns_of,
    parse_expression,
    parse_factor,
    pieces,
)

Product = tuple[Factor, ...]
_TOKEN = re.compile(
    rf"\s*(?:(?P<call>{NAME}\s*\()|(?P<name>{NAME}|`[^`]+`)|(?P<number>[0-9]+)"
    r"|(?P<mark>\*\*|\S)|(?P<end>\Z))"
)
_RANDOM_EFFECT = re.compile(r"\(\s*1\s*(\+[^()|]*)?\|")  # as mixed models write one
_EXAMPLE = 'as in "y ~ x + z"'


@dataclass(frozen=True, eq=False)
class ParsedFormula:
    """What a formula says, with its products multiplied out and the lower orders first."""

    response: Factor | None
    terms: tuple[Product, ...]
    effects: tuple[Product, ...] = ()  # the fixed effects
    offsets: tuple[Factor, ...] = ()
    has_intercept: bool = True  # false beside fixed effects, which stand in for it
    named: tuple[str, ...] = ()  # every column on the right, even one that is taken away
    has_dot: bool = False

    @cached_property
    def factors(self) -> list[Factor]:
        """Those of the terms, each once."""
        return list(dict.fromkeys(chain(*self.terms)))

    @cached_property
    def columns(self) -> list[str]:
        """The columns that a prediction needs."""
        return columns_of(chain(self.factors, *self.effects, self.offsets))

    @cached_property
    def response_columns(self) -> list[str]:
        return columns_of([self.response] if self.response else [])


def parse_formula(
    text: str | None, columns: Sequence[str], offset: str | None = None
) -> ParsedFormula:
    """The formula, for a table with these columns. None stands for all of them.

    A dot means each column that is not in the response, the fixed effects or an offset.
    """
    return _parsed(text, tuple(columns), offset)


@lru_cache(256)  # every refit of a model asks for the same formula
def _parsed(text: str | None, columns: tuple[str, ...], offset: str | None) -> ParsedFormula:
    offsets = []
    if offset is not None:
        offsets = [Factor.of_column(offset) if offset in columns else parse_expression(offset)]
    if text is None:
        taken = columns_of(offsets)
        terms = tuple((Factor.of_column(name),) for name in columns if name not in taken)
        return ParsedFormula(None, terms, (), tuple(offsets), named=tuple(taken), has_dot=True)
    within_limit("The length of formula", len(text), FORMULA_LENGTH, "Use a dot for all columns.")
    try:
        return _FormulaParser(text, columns, offsets).whole()
    except InputError as error:
        # The statistic language quotes the one term, where the whole formula says more.
        why = re.sub(r"^Cannot use the term", "in", tagged(error))
        raise InputError(f"Cannot use the formula {shown(text)}: {why}") from None


class _FormulaParser:
    """Checks the grammar, and rewrites the formula with a plain name for each factor.

    Each rule returns its new text, and a bound on the number of products that it multiplies out.
    """

    def __init__(self, source: str, columns: tuple[str, ...], offsets: list[Factor]) -> None:
        self.source, self.columns, self.offsets = source, columns, offsets
        self.names: dict[Factor, str] = {}
        self.position, self.kind, self.token, self.depth = 0, "", "", 0
        self.has_intercept, self.has_dot = True, False

    def advance(self) -> str:
        """Move on to the next token, and return the one that was passed. A call is one token."""
        passed, match = self.token, _TOKEN.match(self.source, self.position)
        assert match is not None and match.lastgroup is not None
        self.kind, self.position = match.lastgroup, match.end()
        if self.kind == "call":
            ends = (at for at, depth in pieces(self.source, self.position - 1) if not depth)
            if (end := next(ends, None)) is None or end[0] != ")":
                raise InputError(f"the bracket of {shown(match['call'])} is never closed.")
            self.position = end.end()
        self.token = self.source[match.start(self.kind) : self.position]
        return passed

    def fail(self, expected: str) -> NoReturn:
        if _RANDOM_EFFECT.search(self.source):
            raise InputError(
                "there are no random effects. For (1 | site), name the sites as "
                f"{keyword('groups')}, or give each a fixed effect, as in y ~ x | site."
            )
        at = self.position - len(self.token) + 1
        found = "it ends" if self.kind == "end" else f"character {at} has {shown(self.token)}"
        raise InputError(
            f"{found} where {expected} should come. Arithmetic goes inside I(), as in I(2 * x), "
            "and a name with spaces or signs between backticks, as in `net pay`."
        )

    def whole(self) -> ParsedFormula:
        if not any(at[0] == "~" for at, _ in pieces(self.source)):
            raise InputError(f"it has no ~. Put the response before one, {_EXAMPLE}.")
        self.advance()
        response = None if self.token == "~" else self.response()
        if self.token != "~":
            self.fail("~")
        self.advance()
        right, effects = self.side(takes_constants=True), ""
        if self.token == "|":
            self.advance()
            effects = self.side(takes_constants=False)
        if self.kind != "end":
            self.fail("an operator")
        found = ParsedFormula(response, (), self.fixed_effects(effects), tuple(self.offsets))
        named = tuple(columns_of([*self.names, *self.offsets]))
        taken = {*found.columns, *found.response_columns}
        terms = self.multiplied_out(
            self.with_dot(right, [c for c in self.columns if c not in taken])
        )
        if any(response in product for product in (*terms, *found.effects)):
            raise InputError("the response is on both sides. Take it off the right.")
        has_intercept = self.has_intercept and not found.effects
        if not (terms or found.effects or found.offsets or has_intercept):
            raise InputError(f"it has nothing on the right. Add a term, {_EXAMPLE}.")
        return replace(
            found, terms=terms, has_intercept=has_intercept, named=named, has_dot=self.has_dot
        )

    def response(self) -> Factor:
        if self.kind not in ("name", "call"):
            self.fail("the response")
        factor = parse_factor(self.advance())
        if factor.function != "I":
            raise InputError(
                f"the response cannot be inside {factor.function}(). Name its column, or transform "
                "it row by row, as in log(y) or I(y > 0)."
            )
        return factor

    def side(self, takes_constants: bool) -> str:
        """A sum in which 0, 1 and offsets may stand alone."""
        parts, size = list[str](), 0
        while True:
            sign = "+"
            while self.token in ("+", "-"):
                sign = "+" if self.advance() == sign else "-"
            if takes_constants and self.token in ("0", "1"):
                self.has_intercept = (self.advance() == "1") == (sign == "+")
            elif takes_constants and sign == "+" and re.match(r"offset\s*\(", self.token):
                self.offsets.append(parse_factor(self.advance()))
            else:
                text, count = self.product()
                size = self.bounded(size + count)
                if parts or sign == "+":
                    parts += [sign, text]
            if self.token not in ("+", "-"):
                return " ".join(parts[1:])

    def sum(self) -> tuple[str, int]:
        text, size = self.product()
        while self.token in ("+", "-"):
            operator, (other, count) = self.advance(), self.product()
            text, size = f"{text} {operator} {other}", self.bounded(size + count)
        return text, size

    def product(self) -> tuple[str, int]:
        text, size = self.interaction()
        while self.token in ("*", "/"):
            operator, (other, count) = self.advance(), self.interaction()
            text, size = f"{text} {operator} {other}", self.bounded(size + count + size * count)
        return text, size

    def interaction(self) -> tuple[str, int]:
        text, size = self.power()
        while self.token == ":":
            _, (other, count) = self.advance(), self.power()
            text, size = f"{text} : {other}", self.bounded(size * count)
        return text, size

    def power(self) -> tuple[str, int]:
        text, size = self.operand()
        if self.token not in ("^", "**"):
            return text, size
        self.advance()
        if size == 1 and text != "@":  # which R takes for x itself, to everyone's surprise
            raise InputError("^ crosses the terms of a sum. For a power, write I(x^2).")
        if self.token not in set("123456789"):
            self.fail("a whole number from 1 to 9")
        order = int(self.advance())
        return f"{text} ** {order}", self.bounded(size**order)

    def operand(self) -> tuple[str, int]:
        if self.kind in ("name", "call"):
            factor = parse_factor(self.advance())
            if factor.function == "offset":
                raise InputError("an offset is added on its own, as in y ~ x + offset(log(n)).")
            return self.name_of(factor), 1
        if self.token == ".":
            self.advance()
            self.has_dot = True
            return "@", max(len(self.columns), 1)
        if self.token != "(":
            self.fail("a column or function")
        self.depth += 1
        within_limit("its depth", self.depth, EXPRESSION_DEPTH // 2, "Use fewer brackets.")
        self.advance()
        text, size = self.sum()
        if self.token != ")":
            self.fail("a closing bracket")
        self.advance()
        self.depth -= 1
        return f"({text})", size

    def name_of(self, factor: Factor) -> str:
        return self.names.setdefault(factor, f"f{len(self.names)}")

    def bounded(self, size: int) -> int:
        within_limit("the number of its products", size, FORMULA_TERMS, "Use fewer interactions.")
        return size

    def with_dot(self, text: str, columns: list[str]) -> str:
        if "@" not in text:
            return text
        if not columns:
            raise InputError("no columns are left for the dot to stand for.")
        return text.replace("@", _sum_of([self.name_of(Factor.of_column(c)) for c in columns]))

    def fixed_effects(self, text: str) -> tuple[Product, ...]:
        if "@" in text:
            raise InputError("a dot cannot follow |. Name the fixed effects.")
        effects = self.multiplied_out(text)
        for factor in chain(*effects):
            if factor.transform.learn or factor.settings:
                raise InputError(f"{shown(factor.name)} cannot be a fixed effect. Name a column.")
        return effects

    def multiplied_out(self, text: str) -> tuple[Product, ...]:
        from formulaic.parser import DefaultFormulaParser

        if not text:
            return ()
        try:
            found = DefaultFormulaParser(include_intercept=False).get_terms(text).root
        except TypeError:  # how formulaic fails on (a - a) / b
            raise InputError("nothing is left before a /. Put a term there.") from None
        factors = {name: factor for factor, name in self.names.items()}
        products = (tuple(factors[factor.expr] for factor in term.factors) for term in found)
        return tuple(sorted(products, key=len))


def _sum_of(names: list[str]) -> str:
    """Their sum, in nested halves: formulaic copies all the terms so far at each plus."""
    half = len(names) // 2
    return f"({_sum_of(names[:half])} + {_sum_of(names[half:])})" if half else names[0]
