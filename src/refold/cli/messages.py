"""The library's messages in the command's own words."""

import re
import shlex
import sys
from collections.abc import Mapping

from refold.cli.files.table import Table
from refold.methods.display import printable

_RENAMED = {"rng": "seed", "random_state": "seed", "y": "target", "statistic": "stat"}
_QUOTED = r"(?<![\w=])'[^']*'(?!\w)"  # a user's name or value, which stays as it is
_KEYWORD = re.compile(
    rf"{_QUOTED}|(?<![\w(-])(?<!--set )(?<!--grid )(?P<name>\w+)"
    r"""(?:=(?P<value>"[^"]*"|'[^']*'|[\w.+-]*[\w+]|)|(?= \(column |\ names\ '))"""
)
_ROWS = re.compile(
    rf"{_QUOTED}|\b[Rr]ow(?P<plural>s?) (?P<rows>\d+(?:, \d+)*)(?: \(counting from 0\))?"
)


def say(message: str) -> None:
    """Progress, notes and errors go to standard error."""
    print(printable(message), file=sys.stderr)


def as_options(message: str, options: Mapping[str, str]) -> str:
    """`cv="loo"` becomes `--cv loo`, for each keyword that the command has an option for."""

    def translate(match: re.Match[str]) -> str:
        option = options.get(_RENAMED.get(match["name"], match["name"]))
        if option is None:
            return "a feature" if match[0] == "X" else match[0]
        if not match["value"] or match["value"] == "True":
            return option
        if match["value"] == "False":
            return option.replace("--", "--no-")
        return f"{option} {shlex.quote(match['value'].strip(chr(34) + chr(39)))}"

    return _KEYWORD.sub(translate, message)


def with_lines(message: str, table: Table) -> str:
    """The library counts rows from 0; a user knows the file's lines."""

    def translate(match: re.Match[str]) -> str:
        rows = [int(row) for row in (match["rows"] or "").split(", ") if row]
        if not rows or max(rows) >= table.n_rows:
            return match[0]
        lines = ", ".join(str(table.sheet.line_of(row)) for row in rows)
        return f"{table.sheet.unit}{match['plural']} {lines}"

    return _ROWS.sub(translate, message)
