"""What the command says on standard error, and the library's messages in its own terms."""

import shlex
import sys
from collections.abc import Mapping

from refold.cli.readers.sheet import Sheet
from refold.data.messages import ROWS, Message, Reference, numbered
from refold.results.display import printable

# The library's arguments whose options have another name.
OPTION_NAMES = {"rng": "seed", "random_state": "seed", "y": "target", "statistic": "stat"}
OPTION_NAMES |= {"n_splits": "cv", "test_size": "cv"}
# What the command says in place of arguments and remedies that only Python has.
PHRASES = {"X": "the data", "data": "the data", "in_memory": "Give one file, not a folder."}


def say(message: str) -> None:
    """Print progress, a note or an error, where it cannot mix with the result."""
    print(printable(message), file=sys.stderr)


def for_command(message: str, options: Mapping[str, str], sheet: Sheet | None) -> str:
    """The message with the command's options for its arguments, and the file's lines for rows."""

    def word(reference: Reference) -> str:
        if reference.name != ROWS:
            return _as_option(reference, options)
        if sheet is None or max(reference.value) >= sheet.n_rows:
            return reference.text
        return numbered(sheet.unit, [sheet.line_of(row) for row in reference.value])

    text = Message(message).worded(word)
    return "T" + text[1:] if text.startswith(PHRASES["data"]) else text


def _as_option(keyword: Reference, options: Mapping[str, str]) -> str:
    """`cv="loo"` as `--cv loo`. An argument that has no option keeps Python's spelling."""
    option, value = options.get(OPTION_NAMES.get(keyword.name, keyword.name)), keyword.value
    if option is None:
        return PHRASES.get(keyword.name, keyword.text)
    if value is None or value is True:
        return option
    if value is False:
        return option.replace("--", "--no-", 1)
    if isinstance(value, dict):
        value = [f"{name}={item}" for name, item in value.items()]
    if isinstance(value, list):
        value = ",".join(map(str, value))
    return f"{option} {shlex.quote(str(value))}"
