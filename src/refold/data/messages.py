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
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

# Unicode sets these two code points aside for a program's internal use, so no text has them.
_OPEN, _CLOSE = "\ufdd0", "\ufdd1"
_TAG = re.compile(f'{_OPEN}(\\["[ -~]*\\]){_CLOSE}')
_MOST_ROWS = 5
ROWS = "<rows>"  # the name of a mention of rows


class Mention(NamedTuple):
    """An argument that a message names, with its value unless that is None; or some rows."""

    text: str  # as Python users read it
    name: str
    value: Any


class Message(str):
    """The text of an error or a note as Python users read it, and the parts that it is made of."""

    parts: list[str | Mention]

    def __new__(cls, text: str) -> Self:
        parts: list[Any] = _TAG.split(tagged(text))  # plain text and tags, in turn
        parts[1::2] = [Mention(*json.loads(tag)) for tag in parts[1::2]]
        message = super().__new__(cls, "".join(getattr(part, "text", part) for part in parts))
        message.parts = parts
        return message

    def worded(self, word: Callable[[Mention], str]) -> str:
        """The message with each mention as `word` spells it."""
        return "".join(part if isinstance(part, str) else word(part) for part in self.parts)


def keyword(name: str, value: Any = None, *, text: str | None = None) -> str:
    """The tag of an argument: `groups`, or with a value to try, `cv="loo"`.

    `text` is for where Python says it another way, such as `cv=KFold(10, repeats=3)`.
    """
    if value is None and text is None:
        return _bare_keyword(name)
    value = value.item() if isinstance(value, np.generic) else value
    if text is None:
        literal = repr(value) if isinstance(value, bool) else json.dumps(value, ensure_ascii=False)
        text = f"{name}={literal}"
    return _tag(Mention(text or name, name, value))


@lru_cache(maxsize=256)
def _bare_keyword(name: str) -> str:
    """Checks ask for these before they know of any fault, and so in every call."""
    return _tag(Mention(name, name, None))


def row_numbers(rows: Iterable[Any], *, say_origin: bool = False) -> str:
    """The tag of some rows: "row 3" or "rows 3, 8", and perhaps "(counting from 0)"."""
    first = [int(row) for row in islice(rows, _MOST_ROWS + 1)]  # the extra one shows there are more
    origin = " (counting from 0)" if say_origin else ""
    return _tag(Mention(numbered("row", first) + origin, ROWS, first))


def numbered(noun: str, numbers: list[int]) -> str:
    """Such as "row 3" or "lines 5, 10", with an ellipsis past the first few."""
    items = [*numbers[:_MOST_ROWS], "..."] if len(numbers) > _MOST_ROWS else numbers
    return f"{noun}{'s' if len(numbers) > 1 else ''} {', '.join(map(str, items))}"


def tagged(message: object) -> str:
    """A message or an `InputError` with its tags put back, for quoting it in another message."""
    message = getattr(message, "message", message)
    return message.worded(_tag) if isinstance(message, Message) else str(message)


def _tag(mention: Mention) -> str:
    return f"{_OPEN}{json.dumps(mention)}{_CLOSE}"
