"""Messages that know which arguments and rows they speak of.

Python users read `cv="loo"` and "row 3", where users of the command must read `--cv loo` and
"line 5". So a message never spells these out. It gets them from the functions here:

    raise InputError(f"{keyword('time')} is missing in {row_numbers([3])}.")

Each returns a tag, which is a string and so can be formatted, joined and passed on like any other.
`InputError` makes a `Message` of its text, and `Result` of each note, which turns the tags into
fields. Nothing else is ever reworded, so a user's column names and values are safe.
"""

import json
import re
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

# Unicode sets these two code points aside for a program's internal use, so no text has them.
_OPEN, _CLOSE = "\ufdd0", "\ufdd1"
_TAG = re.compile(f'{_OPEN}(\\["(?:Keyword|RowNumbers)", [ -~]*\\]){_CLOSE}')
_MOST_ROWS = 5


class Keyword(NamedTuple):
    """An argument that a message names, with its value unless that is None."""

    text: str  # as Python spells it
    name: str
    value: Any


class RowNumbers(NamedTuple):
    """The rows that a message names, counted from 0. There may be more than are listed."""

    text: str
    numbers: list[int]
    has_more: bool


class Message(str):
    """The text of an error or a note as Python users read it, and the parts that it is made of."""

    parts: tuple[str | Keyword | RowNumbers, ...]

    def __new__(cls, text: str) -> Self:
        pieces = _TAG.split(tagged(text))  # plain text and tags, in turn
        parts = [_read_tag(piece) if at % 2 else piece for at, piece in enumerate(pieces)]
        message = super().__new__(cls, _joined(parts, lambda reference: reference.text))
        message.parts = tuple(parts)
        return message

    def worded(self, word: Callable[[Keyword | RowNumbers], str]) -> str:
        """The message with each argument and row as `word` spells it."""
        return _joined(self.parts, word)


def keyword(name: str, value: Any = None, *, text: str | None = None) -> str:
    """The tag of an argument: `groups`, or with a value to try, `cv="loo"`.

    `text` is for where Python says it another way, such as `cv=KFold(10, repeats=3)`.
    """
    value = value.item() if isinstance(value, np.generic) else value
    if text is None and value is not None:
        literal = repr(value) if isinstance(value, bool) else json.dumps(value, ensure_ascii=False)
        text = f"{name}={literal}"
    return _tag(Keyword(text or name, name, value))


def row_numbers(rows: Iterable[Any], *, say_origin: bool = False) -> str:
    """The tag of some rows: "row 3" or "rows 3, 8", and perhaps "(counting from 0)"."""
    first = [int(row) for row in islice(rows, _MOST_ROWS + 1)]
    numbers, has_more = first[:_MOST_ROWS], len(first) > _MOST_ROWS
    text = enumerated("row", numbers, has_more)
    if say_origin:
        text += " (counting from 0)"
    return _tag(RowNumbers(text, numbers, has_more))


def enumerated(noun: str, numbers: list[int], has_more: bool) -> str:
    """Such as "row 3" or "lines 5, 10", with an ellipsis if there are more."""
    plural = "s" if len(numbers) > 1 else ""
    return f"{noun}{plural} {', '.join(map(str, numbers))}{', ...' if has_more else ''}"


def tagged(message: object) -> str:
    """A message or an error with its tags put back, for quoting it inside another message."""
    if isinstance(message, BaseException) and len(message.args) == 1:
        message = message.args[0] if isinstance(message.args[0], Message) else message
    return message.worded(_tag) if isinstance(message, Message) else str(message)


def _joined(
    parts: Iterable[str | Keyword | RowNumbers], word: Callable[[Keyword | RowNumbers], str]
) -> str:
    return "".join(part if isinstance(part, str) else word(part) for part in parts)


def _tag(reference: Keyword | RowNumbers) -> str:
    return f"{_OPEN}{json.dumps([type(reference).__name__, *reference])}{_CLOSE}"


def _read_tag(content: str) -> Keyword | RowNumbers:
    kind, *fields = json.loads(content)
    return Keyword(*fields) if kind == "Keyword" else RowNumbers(*fields)
