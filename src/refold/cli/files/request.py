"""Which columns a command wants from a file, and as what."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from refold.cli.options import Reading, items
from refold.data.errors import InputError, listed, shown, suggestion


class Kind(Enum):
    NUMBER = auto()
    LABEL = auto()  # cells are only told apart, so 007 is not 7
    TEXT = auto()  # as written, even NA
    TIME = auto()
    VALUE = auto()  # numbers or categories, but no mixture
    NUMBER_OR_NOTHING = auto()  # a column of text is left out


def plain_name(name: str) -> str:
    """A name without the letter case and spacing that people do not keep to."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


@dataclass(frozen=True)
class Request:
    """`rest` is the kind of every other column, or None to leave them unread."""

    wanted: Mapping[str, Kind]
    rest: Kind | None = None
    options: Reading = field(default_factory=Reading)

    def __post_init__(self) -> None:
        for line in items(self.options.skip):
            if not re.fullmatch("[0-9]{1,12}", line):
                raise InputError(f"--skip has {shown(line)}. Give line numbers, such as 2,40.")
        delimiter = self.options.delimiter
        if delimiter not in (None, "\\t") and (not re.fullmatch('[^"\r\n]', str(delimiter))):
            raise InputError(f"--delimiter is {shown(delimiter)}. Give one character, or \\t.")

    @cached_property
    def skipped(self) -> set[int]:
        return set(map(int, items(self.options.skip)))

    @cached_property
    def plain_names(self) -> set[str]:
        return set(map(plain_name, self.wanted))

    def select(self, header: Sequence[str]) -> dict[str, tuple[int, Kind]]:
        """The position and kind of each column to read, under the name that the user gave it."""
        header = [unicodedata.normalize("NFC", name.strip()) for name in header]
        text = {find(name, header) for name in items(self.options.text)}
        chosen = {name: (find(name, header), kind) for name, kind in self.wanted.items()}
        taken = {at for at, _ in chosen.values()}
        taken |= {find(name, header) for name in items(self.options.drop)}
        for at, name in enumerate(header):
            # A column without a name is a spreadsheet's margin or a frame's row numbers.
            if self.rest and at not in taken and name and not _ROW_NUMBERS.fullmatch(name):
                if name in chosen:
                    raise _repeated(name, [chosen[name][0], at])
                chosen[name] = at, self.rest
        return {n: (at, Kind.TEXT if at in text else kind) for n, (at, kind) in chosen.items()}


_ROW_NUMBERS = re.compile(r"Unnamed: \d+|__index_level_\d+__")


def find(name: str, header: Sequence[str]) -> int:
    found = [at for at, other in enumerate(header) if other == name]
    found = found or [at for at, o in enumerate(header) if o and plain_name(o) == plain_name(name)]
    if not found:
        names = [other for other in header if other]
        raise InputError(f"There is no column {shown(name)}. {suggestion(name, names)}")
    if len(found) > 1:
        raise _repeated(name, found)
    return found[0]


def _repeated(name: str, positions: Sequence[int]) -> InputError:
    numbers = listed(at + 1 for at in positions)
    return InputError(f"Columns {numbers} share the name {shown(name)}. Rename all but one.")
