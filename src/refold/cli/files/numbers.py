"""Numbers as people write them: 1 234,5 and (20.25) and $12 and 3 kg."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from refold.data.types import Array

MARKS = (".", ",")
MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n"})
# These could be labels, so they mean "missing" only among numbers and dates.
MISSING_NUMBER = MISSING | {"none", "nil", "missing", "n.a.", "-", "--", "–", "\u2014", ".", "?"}

_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_PLAIN_SIGNS = _FULL_WIDTH | str.maketrans("−–\u2019\u202f\u2009\xa0", "--'   ")
_WRITTEN = re.compile(
    r"(?P<open>\()?(?P<sign>[-+]?)(?P<currency>(?:[A-Z]{0,2}\$|[€£¥₹₩₽]|USD|EUR|GBP|CHF)?) ?"
    r"(?P<inner>[-(]?)(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?)"
    r"(?P<exponent>(?:[eE][-+]?[0-9]+)?)"
    r"(?P<minus>-?) ?(?P<unit>(?!(?:st|nd|rd|th)$)(?:[^\W\d_]|[%°‰$€£¥₹₩₽℃])[^\d\s()]{0,7})?"
    r"(?P<close>\))?"
)
_DIGITS = {
    mark: re.compile(rf"(?:\d*|[1-9]\d{{0,2}}([{other}' ])(?:\d\d\d?\1)*\d{{3}})(?:[{mark}]\d*)?")
    for mark, other in (".,", ",.")
}
UNCLEAR = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # a decimal mark, or thousands?


class Written(NamedTuple):
    sign: str
    digits: str
    exponent: str
    unit: str

    def plain(self, mark: str) -> str | None:
        """As Python writes it, or None if it is no number under this decimal mark."""
        if not _DIGITS[mark].fullmatch(self.digits):
            return None
        digits = re.sub(rf"[^\d{mark}]", "", self.digits).replace(",", ".")
        return self.sign + digits + self.exponent


def written(text: str) -> Written | None:
    """The parts of a number, or None if the text is not one."""
    match = _WRITTEN.fullmatch(text.translate(_PLAIN_SIGNS)) if len(text) < 400 else None
    if not match or bool(match["open"] or match["inner"] == "(") != bool(match["close"]):
        return None
    signs = [part for part in match.group("open", "sign", "inner", "minus") if part]
    unit = match["currency"] + (match["unit"] or "")
    number = Written("-" * (signs not in ([], ["+"])), match["digits"], match["exponent"], unit)
    return number if len(signs) < 2 and any(map(number.plain, MARKS)) else None


def is_number(text: str) -> bool:
    number = written(text.strip())
    return number is not None and not number.unit.isalpha()


def decimal_marks(cells: Iterable[str], delimiter: str | None) -> dict[str, str]:
    """What a sample of the file's cells says about 1.234 and 1,234, as `Sheet.marks`."""
    votes: Counter[str] = Counter()
    for number in filter(None, (written(cell.strip()) for cell in cells)):
        fitting = list(filter(number.plain, MARKS))
        votes.update(fitting if len(fitting) == 1 else ())
    if votes["."] and (delimiter == "," or not votes[","]):
        return dict.fromkeys(MARKS, ".")
    if votes[","] > 1 and not votes["."] and delimiter != ",":
        return dict.fromkeys(MARKS, ",")
    return {} if votes[","] or delimiter == ";" else {".": "."}


def are_plain(texts: Sequence[str], mark: str = ".") -> bool:
    """Whether the texts have only the characters of bare numbers: one quick pass over all."""
    return re.fullmatch(rf"[-+0-9eE{mark}]*", "".join(texts)) is not None


def plain_numbers(texts: Sequence[str]) -> Array | None:
    """Floats, or integers where floats would round them. None unless all are bare numbers."""
    if not are_plain(texts):
        return None
    numbers = None
    with suppress(ValueError, OverflowError):
        numbers = np.array(texts, dtype=np.float64)
        if np.abs(numbers).max() >= 2**53:
            numbers = np.array(list(map(int, texts)), dtype=np.int64)
    return numbers


def spelled(value: object) -> str:
    """A cell of a workbook or a JSON record as text that can be read in one way only."""
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        return text + "0" * bool(UNCLEAR.fullmatch(text))
    return "" if value is None else str(value)
