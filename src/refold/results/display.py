"""A result as a short table, in text and in HTML. Users' names stay text in both."""

import html
import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

MOST_ROWS = 40
_WIDTH = 100
_NUMBER = re.compile(r"[-+<.,%e0-9]*(inf)?|undefined")


Table = Mapping[str, Sequence[Any] | np.ndarray]  # numbers are formatted, text is kept


class Report(NamedTuple):
    """What a result prints."""

    title: str
    table: Table
    sentence: str  # what the numbers mean, in plain words
    above: Table | None = None  # a short table that leads up to the main one

    @property
    def tables(self) -> list[Table]:
        return [self.above, self.table] if self.above else [self.table]


def number(value: float, precision: float | None = None) -> str:
    """A number in six significant digits, or in enough to show three of its uncertainty."""
    if not math.isfinite(value):
        return "undefined" if math.isnan(value) else str(value)
    value, digits = float(value), 6
    if value and precision and math.isfinite(precision):
        spare = math.floor(math.log10(abs(value))) - math.floor(math.log10(abs(precision)))
        digits = min(max(spare + 3, 4), 17)
    if 1e3 <= abs(value) < 1e15:  # plain digits read better than an exponent
        digits = max(digits, len(f"{abs(value):.0f}"))
    return f"{value + 0.0:.{digits}g}"


def span(low: float, high: float, precision: float) -> str:
    return f"{number(low, precision)} to {number(high, precision)}"


def percent(level: float) -> str:
    return f"{100 * level:.10g}%"


def printable(text: str) -> str:
    """Text with its control characters spelled out, so that it cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def cell_text(value: Any) -> str:
    """A cell that is not a number, as text. A tuple of names becomes a list with commas."""
    return ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def are_numbers(cells: Sequence[str]) -> bool:
    """Whether a column's texts are all numbers, which line up on the right."""
    return all(map(_NUMBER.fullmatch, cells))


def _cell(value: Any) -> str:
    if isinstance(value, (float, np.floating)):
        return number(float(value))
    return "" if value is None else printable(str(value))


def shown_columns(table: Table) -> list[list[str]]:
    """The cells to show in each column, with its heading first."""
    return [[printable(key), *map(_cell, cells[:MOST_ROWS])] for key, cells in table.items()]


def _rest(report: Report) -> list[str]:
    """A line that counts the rows left out, if there are any."""
    hidden = len(next(iter(report.table.values()))) - MOST_ROWS
    return [f"... and {hidden:,} more rows"] if hidden > 0 else []


def _as_lines(table: Table) -> str:
    padded = []
    for cells in shown_columns(table):
        pad, width = str.rjust if are_numbers(cells[1:]) else str.ljust, max(map(len, cells))
        padded.append(map(pad, cells, repeat(width)))
    return "\n".join("  " + "  ".join(row).rstrip() for row in zip(*padded, strict=True))


def as_text(report: Report, footer: str, notes: Sequence[str]) -> str:
    tables = "\n\n".join(map(_as_lines, report.tables))
    after = [footer, *(f"note: {note}" for note in notes), report.sentence]
    return "\n".join([_fill(report.title), "", tables, *_rest(report), "", *map(_fill, after)])


def _fill(text: str) -> str:
    if len(text := printable(text).rstrip()) <= _WIDTH:
        return text
    return textwrap.fill(text, _WIDTH, subsequent_indent="  ", break_on_hyphens=False)


def as_html(report: Report, footer: str, notes: Sequence[str]) -> str:
    def element(tag: str, text: str) -> str:
        return f"<{tag}>{html.escape(text)}</{tag}>"

    def as_table(table: Table) -> str:
        rows = "".join(
            "<tr>" + "".join(element("td" if position else "th", cell) for cell in row) + "</tr>"
            for position, row in enumerate(zip(*shown_columns(table), strict=True))
        )
        return f"<table>{rows}</table>"

    tables = "".join(map(as_table, report.tables))
    small = "<br>".join(element("small", line) for line in (*_rest(report), footer, *notes))
    # The classes keep MathJax from reading dollar signs in names.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore">{element("b", report.title)}'
        f"{tables}{small}{element('p', report.sentence)}</div>"
    )
