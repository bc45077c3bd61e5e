"""The library's messages in the command's own words."""

import re
import shlex
import sys
from collections.abc import Mapping

from refold.cli.readers.sheet import Sheet
from refold.results.display import printable

_RENAMED = {"rng": "seed", "random_state": "seed", "y": "target", "statistic": "stat"}
_QUOTED = r"(?<![\w=])'[^']*'(?!\w)"  # a user's name or value, which stays as it is
_NAME = r"(?<![\w(-])(?<!--set )(?<!--grid )(?P<name>\w+)"
_VALUE = r"""(?P<value>"[^"]*"|'[^']*'|\{[^}]*\}|\[[^]]*\]|[\w.+-]*[\w+]|)"""
_KEYWORD = re.compile(rf"{_QUOTED}|{_NAME}(?:={_VALUE}|(?= \(column | names '))")
_ALONE = re.compile(  # as a message's subject, or as its remedy
    r"(?:^(?=\w+ (?:has|is|are|holds|must|needs|serves|names|compares) )"
    r"|(?<= with )(?=\w+\.|by )|(?<=[Ll]eave out )(?=\w+[.,])|(?<= beside ))"
    r"(?P<name>\w+)(?P<value>)"
)
_ROWS = re.compile(rf"{_QUOTED}|\b[Rr]ow(s?) (\d+(?:, \d+)*)(?: \(counting from 0\))?")


def say(message: str) -> None:
    """Progress, notes and errors go to standard error."""
    print(printable(message), file=sys.stderr)


def as_options(message: str, options: Mapping[str, str]) -> str:
    """`cv="loo"` becomes `--cv loo`, for each keyword that the command has an option for."""

    def translate(match: re.Match[str]) -> str:
        option, value = options.get(_RENAMED.get(match["name"], match["name"])), match["value"]
        if option is None:
            return "The data" if match[0] in ("X", "data") else match[0]
        if value in (None, "", "True"):
            return option
        if value == "False":
            return option.replace("--", "--no-")
        bare = re.sub(r"[]\"'{}[]", "", value).replace(": ", "=").replace(", ", ",")
        return f"{option} {shlex.quote(bare)}"

    message = re.sub(r"Load it [^.]*(\.compute\(\))?\.$", "Give one file, not a folder.", message)
    message = re.sub(r"cv=\w+\([\d.]+, (repeats=\d+)\)", r"\1", message)
    return _ALONE.sub(translate, _KEYWORD.sub(translate, message))


def with_lines(message: str, sheet: Sheet) -> str:
    """The library counts rows from 0; a user knows the file's lines."""

    def translate(match: re.Match[str]) -> str:
        rows = [int(row) for row in (match[2] or "").split(", ") if row]
        if not rows or max(rows) >= sheet.n_rows:
            return match[0]
        lines = ", ".join(str(sheet.line_of(row)) for row in rows)
        return f"{sheet.unit}{match[1]} {lines}"

    return _ROWS.sub(translate, message)
