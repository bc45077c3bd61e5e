"""Numbers as people write them: 1 234,5 and (20.25) and $12 and 1.5K and 3 kg."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from refold.cli.readers.cells import TextCells

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n"})
# These could be labels, so they mean "missing" only among numbers and dates.
MISSING_NUMBER = MISSING | {"none", "nil", "missing", "n.a.", "-", "--", "–", "\u2014", ".", "?"}

_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_PLAIN_SIGNS = _FULL_WIDTH | str.maketrans("−–\u2019\u202f\u2009\xa0", "--'   ")
_CURRENCY = r"[A-Z]{0,2}\$|[€£¥₹₩₽]|USD|EUR|GBP|CHF"
_WRITTEN = re.compile(
    rf"""(?P<open>\()? (?P<sign>[-+]?) (?P<currency>(?:{_CURRENCY})?) [ ]?
    (?P<inner>[-(]?)                     # $-3 and $(3)
    (?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?) (?P<exponent>(?:[eE][-+]?[0-9]+)?)
    (?P<minus>-?) [ ]?                   # 3-
    (?P<unit>(?!(?:st|nd|rd|th)$)        # 1st is a word
        (?:[^\W\d_]|[%°‰$€£¥₹₩₽℃]) [^\d\s()]{{0,7}})?
    (?P<close>\))?""",
    re.VERBOSE,
)
_LONGEST = 399  # characters; the largest float, written out, has 309 digits
_POWERS = {"k": "e3", "m": "e6", "b": "e9", "bn": "e9", "t": "e12"}
_OTHER = {".": ",", ",": "."}
# For each decimal mark: the digits that it allows, in groups of three or, as in India, of two.
_DIGITS = {
    mark: re.compile(rf"(?:\d*|[1-9]\d{{0,2}}([{other}' ])(?:\d\d\d?\1)*\d{{3}})(?:[{mark}]\d*)?")
    for mark, other in _OTHER.items()
}
# For each decimal mark: the numbers that prove it. The examples are for the point.
SHOWS = {
    mark: rf"[{mark}](\d\d?|\d{{4,}})([^\d.,]|$)"  # 1.5 and 1.2345
    rf"|[{mark}]\d+[eE][-+]?\d"  # 1.234e5
    rf"|(^\D*0?|\d{{4}}|\d[{other}' ]\d{{3}})[{mark}]\d"  # 0.123 and 1234.567 and 1,234.567
    rf"|[{other}]\d+[{other}]\d{{3}}"  # 1,234,567
    for mark, other in _OTHER.items()
}
_UNCLEAR = {mark: rf"^\D*[1-9]\d?\d?[{mark}]\d{{3}}\D*$" for mark in _OTHER}  # 1.234


class Written(NamedTuple):
    """The parts of a number as it was written."""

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


def written(text: str, is_scaled: bool = True) -> Written | None:
    """The parts of a number, or None if the text is not one. If `is_scaled`, 2K is 2e3."""
    match = _WRITTEN.fullmatch(text.translate(_PLAIN_SIGNS)) if len(text) <= _LONGEST else None
    if not match or bool(match["open"] or match["inner"] == "(") != bool(match["close"]):
        return None
    signs = [part for part in match.group("open", "sign", "inner", "minus") if part]
    exponent, unit = match["exponent"], match["unit"] or ""
    if is_scaled and not exponent and unit.lower() in _POWERS:
        exponent, unit = _POWERS[unit.lower()], ""
    sign = "" if signs in ([], ["+"]) else "-"
    number = Written(sign, match["digits"], exponent, match["currency"] + unit)
    return number if len(signs) < 2 and any(map(number.plain, _OTHER)) else None


def is_number(text: str) -> bool:
    """Whether the text is a number, with no letters for a unit."""
    return (number := written(text)) is not None and not number.unit.isalpha()


def bare(chunk: pa.Array, mark: str) -> pa.Array:
    """The cells as floats. It raises unless they have only digits and this decimal mark."""
    if mark == ",":  # a point must then fail, and not pass for the decimal mark
        chunk = pc.replace_substring(pc.replace_substring(chunk, ".", "!"), ",", ".")
    return chunk.cast("float64")


def are_scaled(cells: TextCells) -> bool:
    """Whether K, M and B multiply. One letter in every cell is a unit, such as kelvins."""
    found = pc.extract_regex(cells.arrow, r"\d ?(?P<letter>bn|[kKmMbBT])\)?$")
    letters = set(TextCells(pc.struct_field(found, "letter")).spellings())
    if not letters:
        return False
    has_bare = found.null_count > cells.arrow.null_count
    is_metres = "m" in letters and cells.find(r"^\d,?\d{3,} ?m$")  # millions would be 1.2bn
    is_bytes = {"B", "K"} <= letters and cells.find(r"^\d{3,} ?B$") and not cells.find(r"\.\d+ ?B")
    if is_metres or is_bytes:
        return False
    is_mixed = len({letter.lower() for letter in letters}) > 1
    # Beside bare numbers, 5m may be metres and 12B a house.
    return is_mixed or (has_bare and bool(letters & {"k", "K", "M"}))


def marks_shown(cells: Iterable[str]) -> Counter[str]:
    """How many of the numbers among these cells can have only a decimal point, or only a comma."""
    return Counter(m for c in cells for m in _OTHER if re.search(SHOWS[m], c) and written(c))


def decimal_mark(
    cells: TextCells, unit: str, in_file: Counter[str], point_is_usual: bool
) -> tuple[str, str | None]:
    """The column's decimal mark and, if it is in doubt, a cell such as 1.234 that depends on it.

    The column's numbers decide, then the file's other numbers, then what is usual.
    """
    in_column = {m: pc.sum(pc.match_substring_regex(cells.arrow, SHOWS[m])).as_py() for m in _OTHER}
    n_points, n_commas = max(in_column["."], in_file["."]), max(in_column[","], in_file[","])
    if in_column[","] > in_column["."]:
        # One mistyped 12,5 must not turn every 1.234 in the column into thousands.
        return ",", None if n_commas > 1 else cells.find(_UNCLEAR["."])
    if in_column["."] or (n_points and point_is_usual):
        return ".", None
    if n_commas > 1 and not n_points and not point_is_usual:
        return ",", None
    # A program that writes 1.200 with three decimals would write 900 as 900.000.
    looks_grouped = cells.find(r"\.\d\d0") and cells.find(r"^[^.]*[1-9][^.]*$")
    if n_points and not n_commas and not looks_grouped:
        return ".", None
    is_money = unit != "$" and re.search(_CURRENCY, unit)  # which seldom has three decimals
    if point_is_usual and not (n_commas or looks_grouped or is_money):
        return ".", cells.find(_UNCLEAR[","])
    return ".", cells.find("|".join(_UNCLEAR.values()))


def spelled(value: object) -> str:
    """A cell of a workbook or a JSON record as text that can be read in one way only."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        return f"{text}0" if re.match(_UNCLEAR["."], text) else text  # 1.2340 has no thousands
    return "" if value is None else str(value)
