"""What the command says on standard error, and the library's messages in its own terms."""

import shlex
import sys
from collections.abc import Mapping

from refold.cli.readers.sheet import Sheet
from refold.data.messages import Keyword, Message, RowNumbers, enumerated
from refold.results.display import printable

# The library's arguments whose options have another name.
OPTION_NAMES = {
    "rng": "seed",
    "random_state": "seed",
    "y": "target",
    "statistic": "stat",
    "n_splits": "cv",
    "test_size": "cv",
}
# What the command says in place of arguments and remedies that only Python has.
PHRASES = {"X": "the data", "data": "the data", "in_memory": "Give one file, not a folder."}


def say(message: str) -> None:
    """Print progress, a note or an error, where it cannot mix with the result."""
    print(printable(message), file=sys.stderr)


def for_command(message: str, options: Mapping[str, str], sheet: Sheet | None) -> str:
    """The message with the command's options for its arguments, and the file's lines for rows."""

    def word(reference: Keyword | RowNumbers) -> str:
        if isinstance(reference, Keyword):
            return _as_option(reference, options)
        if sheet is None or max(reference.numbers) >= sheet.n_rows:
            return reference.text
        lines = [sheet.line_of(row) for row in reference.numbers]
        return enumerated(sheet.unit, lines, reference.has_more)

    parsed = Message(message)
    text, opening = parsed.worded(word), [part for part in parsed.parts if part][:1]
    if opening and isinstance(opening[0], Keyword) and opening[0].name in PHRASES:
        return text[0].upper() + text[1:]
    return text


def _as_option(keyword: Keyword, options: Mapping[str, str]) -> str:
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
