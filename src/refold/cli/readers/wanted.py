"""Which columns a command wants from a file, and as what."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from refold.cli.options import Reading, items
from refold.data.errors import InputError, listed, shown, suggestion

_ROW_NUMBERS = re.compile(r"Unnamed: \d+|__index_level_\d+__")


class Need(Enum):
    """What a command needs a column for, which decides how its text may be read."""

    NUMBER = auto()
    LABEL = auto()  # cells are only told apart, so 007 is not 7
    TEXT = auto()  # as written, even NA
    TIME = auto()
    VALUE = auto()  # numbers or categories, but no mixture
    FEATURE = auto()  # a value, but codes such as 02134 are categories
    NUMBER_OR_NOTHING = auto()  # a column of text is left out


def plain_name(name: str) -> str:
    """A name without the letter case and spacing that people do not keep to."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


@dataclass(frozen=True)
class WantedColumns:
    """`rest` is the need for every other column, or None to leave them unread."""

    wanted: Mapping[str, Need]
    rest: Need | None = None
    options: Reading = field(default_factory=Reading)
    # Columns whose names are known only once the header is, and the names that they may have.
    more: Callable[[Sequence[str]], Mapping[str, Need]] = lambda header: {}
    more_names: Sequence[str] = ()

    def __post_init__(self) -> None:
        delimiter = self.options.delimiter
        if delimiter not in (None, "\\t") and (not re.fullmatch('[^"\r\n]', str(delimiter))):
            raise InputError(f"--delimiter is {shown(delimiter)}. Give one character, or \\t.")

    @cached_property
    def _skipped(self) -> list[tuple[int, int]]:
        spans = []
        for item in items(self.options.skip):
            span = re.fullmatch("([0-9]{1,12})(?:[:-]([0-9]{1,12}))?", item)
            if not span or int(span[1]) > int(span[2] or span[1]):
                raise InputError(f"--skip has {shown(item)}. Give lines, such as 2,40 or 17:22.")
            spans.append((int(span[1]), int(span[2] or span[1])))
        return spans

    def skips(self, first: int, last: int = 0) -> bool:
        """Whether this line is skipped, or any from `first` to `last`."""
        spans = self._skipped
        return bool(spans) and any(low <= (last or first) and first <= high for low, high in spans)

    def skip_option(self, *lines: object) -> str:
        """The option that skips these lines too."""
        return f"--skip {','.join(map(str, [*items(self.options.skip), *lines]))}"

    @cached_property
    def plain_names(self) -> set[str]:
        return set(map(plain_name, [*self.wanted, *self.more_names]))

    def select(self, header: Sequence[str]) -> dict[str, tuple[int, Need]]:
        """The position and need of each column to read, under the name that the user gave it."""
        header = [unicodedata.normalize("NFC", name.strip()) for name in header]
        chosen = {name: (find(name, header), need) for name, need in self.wanted.items()}
        name_at = {at: name for name, (at, _) in chosen.items()}
        for name, need in self.more(header).items():
            if (at := find(name, header)) not in name_at or need is Need.TIME:
                chosen[name_at.setdefault(at, name)] = at, need
        taken = name_at.keys() | {find(name, header) for name in items(self.options.drop)}
        for at, name in enumerate(header):
            # A column without a name is a spreadsheet's margin or a frame's row numbers.
            if self.rest and at not in taken and name and not _ROW_NUMBERS.fullmatch(name):
                if name in chosen:
                    raise _repeated(name, [chosen[name][0], at])
                chosen[name] = at, self.rest
        told = {Need.TEXT: self.options.text, Need.NUMBER: self.options.numbers}
        needs = {find(name, header): need for need, names in told.items() for name in items(names)}
        return {name: (at, needs.get(at, need)) for name, (at, need) in chosen.items()}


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
