"""Which columns a command wants from a file, and as what."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from refold.cli.options import FileOptions, items
from refold.cli.readers.names import TypedRoles, find, flattened, plain_name, split_roles
from refold.data.errors import InputError, shown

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


Selection = dict[str, tuple[int, Need]]
_ROLE_NEEDS = {"time": Need.TIME, "weights": Need.NUMBER, "shuffle": Need.VALUE}
_ROLE_NEEDS |= {"target": Need.VALUE, "sample_weight": Need.NUMBER}
_ROLE_NEEDS |= {"covariates": Need.FEATURE}  # any other role needs a LABEL


@dataclass(frozen=True)
class WantedColumns:
    """What a command wants from a file, and the options that say how to read it."""

    needs: Mapping[str, Need]
    rest: Need | None = None  # the need for every other column, or None to leave them unread
    options: FileOptions = field(default_factory=FileOptions)
    roles: TypedRoles = field(default_factory=dict)
    tested: Mapping[str, Need] = field(default_factory=dict)  # the columns that --where names
    looks_for_ids: bool = False  # whether to keep the first cells of columns named like IDs

    def __post_init__(self) -> None:
        delimiter = self.options.delimiter
        if delimiter not in (None, "\\t") and (not re.fullmatch('[^"\r\n]', str(delimiter))):
            raise InputError(f"--delimiter is {shown(delimiter)}. Give one character, or \\t.")

    @cached_property
    def _skipped(self) -> list[tuple[int, int]]:
        """The first and last line of each item of --skip."""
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
        """Every name by which the header could be recognised, before it is known."""
        texts = [text for typed in self.roles.values() for text in typed]
        parts = flattened(*split_roles(self.roles, ()).values())
        return set(map(plain_name, [*self.needs, *self.tested, *texts, *items(texts), *parts]))

    def select(self, header: Sequence[str]) -> Selection:
        """The position and need of each column to read, under the name that the user gave it."""
        header = _trimmed(header)
        chosen = {name: (find(name, header), need) for name, need in self.needs.items()}
        name_at = {at: name for name, (at, _) in chosen.items()}
        # A column with two roles is read for the one that needs more than labels.
        roles = sorted(split_roles(self.roles, header).items(), key=lambda x: x[0] in _ROLE_NEEDS)
        role_of = {name: role for role, parts in roles for name in flattened(parts)}
        for name, role in role_of.items():
            at = find(name, header)
            if at not in name_at or role == "time":
                chosen[name_at.setdefault(at, name)] = at, _ROLE_NEEDS.get(role, Need.LABEL)
        taken = name_at.keys() | {find(name, header) for name in items(self.options.drop)}
        for at, name in enumerate(header):
            # A column without a name is a spreadsheet's margin or a frame's row numbers.
            if self.rest and at not in taken and name and not _ROW_NUMBERS.fullmatch(name):
                if name in chosen:
                    find(name, header)  # refuses it, since two columns have this name
                chosen[name] = at, self.rest
        return self._as_told(chosen, header)

    def select_tested(self, header: Sequence[str]) -> Selection:
        """Likewise for the columns that --where names."""
        header = _trimmed(header)
        try:
            tested = {name: (find(name, header), need) for name, need in self.tested.items()}
        except InputError as error:
            raise InputError(f"--where: {error} Text goes in single quotes.") from None
        return self._as_told(tested, header)

    def _as_told(self, chosen: Selection, header: Sequence[str]) -> Selection:
        """The columns, with the needs that --text and --numbers give them."""
        told = {Need.TEXT: self.options.text, Need.NUMBER: self.options.numbers}
        forced = {find(name, header): need for need, names in told.items() for name in items(names)}
        return {name: (at, forced.get(at, need)) for name, (at, need) in chosen.items()}


def _trimmed(header: Sequence[str]) -> list[str]:
    return [unicodedata.normalize("NFC", name.strip()) for name in header]
