"""Dates as people write them."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

from refold.cli.readers.cells import TextCells

Respell = Callable[[str], str]

_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# 31/01/24 or 31-Jan-24, but no part of 2024-01-31 or of a time.
_THREE_PARTS = re.compile(
    rf"(?i)(?<![\d:./-])(?P<first>\d\d?)(?P<mark>[-/. ])(?P<middle>\d\d?|{_MONTHS})"
    r"(?P=mark)(?P<last>\d{4}|\d\d)(?![\d.:])"
)
DATE = (
    r"(\d{1,4}[-/.]\d\d?[-/.]\d{2,4}\b|\d{4}-\d\d-\d\d|\d\d?[- ][A-Za-z]{3,9}[- ,]+\d{2,4}\b"
    r"|[A-Za-z]{3,9}\.? \d\d?, \d{4}).*"
)
_NO_YEAR = datetime(4, 1, 1)  # dateutil fills in what a date leaves out, so this shows it did
_YEAR = r"((?:19|20)\d\d)"
# These are dates only if the whole column is written so.
_SHORT_FORMS: dict[str, str | Callable[[re.Match[str]], str]] = {
    rf"(0?[1-9]|1[0-2])\.{_YEAR}": r"\2-\1-01",
    rf"([0-3]?\d) ?([0-3]\d) ?{_YEAR}": r"\1/\2/\3",
    rf"{_YEAR}[年년] ?(\d\d?)[月월] ?(\d\d?)[日일]": r"\1-\2-\3",
    rf"{_YEAR}[- ]?Q([1-4])": lambda part: f"{part[1]}-{3 * int(part[2]) - 2}-01",
    rf"Q([1-4])[- /]?{_YEAR}": lambda part: f"{part[2]}-{3 * int(part[1]) - 2}-01",
}
# Hours ahead of UTC. Names such as CST and IST belong to several zones, and are not read.
_ZONES = {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "CET": 1, "CEST": 2}
_LEAST_IN_ORDER = 10  # so many dates rise or fall by chance once in 10!/2, or 1.8 million, times


def short_form(cells: TextCells) -> Respell | None:
    """What writes out a column of dates such as 3.2024 and 31012024, which are not numbers."""
    for form, full in _SHORT_FORMS.items():
        if cells.all_match(form):
            return partial(re.sub, form, full)
    if _may_be_months(cells):  # Nov-23 is a month, and not a day, in a monthly or quarterly series
        starts = sorted({_month(text) for text in cells.spellings()})
        months = [12 * int(start[:4]) + int(start[5:7]) for start in starts]
        if {later - earlier for earlier, later in pairwise(months)} in ({1}, {3}):
            return _month
    return None


def doubtful_form(cells: TextCells, order: str | None) -> Respell | None:
    """What writes out cells that may be dates, and would then sort otherwise than as numbers."""
    is_days = cells.all_match(r"\d?\d(0[1-9]|[12]\d|3[01])\d\d") and cells.find(r"\d{6}")
    if is_days and not cells.all_match(rf"{_YEAR}(0[1-9]|1[0-2])"):  # 011123, but not 202401
        return lambda text: f"{text[:-4]}/{text[-4:-2]}/{text[-2:]}"
    has_year = cells.all_match(rf"{_YEAR}\.([1-4]?\d|5[0-3])")  # and a month or a week
    if has_year and cells.find(r"\.1[0-2]$") and cells.find(r"\.[1-9]$"):  # 2024.10 and 2024.1
        return lambda text: f"{text.replace('.', '-')}-01"
    if _may_be_months(cells) and order != "ymd":
        return _month
    if cells.all_match(r"[0-3]\d\.[01]\d") and cells.find("^0"):  # 05.11 has no year to be read
        return str
    return None


def _may_be_months(cells: TextCells) -> bool:
    """Whether the cells look like Nov-23, 11/23, or 1123 beside 0124."""
    if cells.all_match(r"(0[1-9]|1[0-2])\.?\d\d"):
        return bool(cells.find("^0"))
    return cells.all_match(rf"(0?[1-9]|1[0-2])/\d\d|(?i)({_MONTHS})[- ]\d\d")


def _month(text: str) -> str:
    return str(_day("1", text[:-2].rstrip("-/. "), text[-2:]))


def orders(texts: Iterable[str], respell: Respell) -> tuple[list[str], str]:
    """The orders of day, month and year that may be meant, and a cell that they disagree on."""
    found: dict[str, tuple[re.Match[str], str]] = {}  # each date, and the first cell that has it
    full_years: set[int] = set()
    for text in texts:
        if parts := _THREE_PARTS.search(respell(text)):
            found.setdefault(parts[0], (parts, text))
        elif year := re.match(rf"{_YEAR}[-/.]", text):
            full_years.add(int(year[1]))
    dates = [parts for parts, _ in found.values()]
    has_names = all(parts["middle"].isalpha() for parts in dates)
    possible = ["dmy"]
    if not has_names and any(parts["mark"] != "." for parts in dates):  # 1.2.2024 is day first
        possible.append("mdy")
    if all(len(parts["first"]) == len(parts["last"]) == 2 for parts in dates):
        possible.append("ymd")
    days = {order: [_in_order(parts, order) for parts in dates] for order in possible}
    fewest = min(read_as.count(None) for read_as in days.values())
    days = {order: read_as for order, read_as in days.items() if read_as.count(None) == fewest}
    if "ymd" in days and not fewest and _has_year_last(days, full_years, has_names):
        del days["ymd"]
    for at, (_, text) in enumerate(found.values()):
        if len({read_as[at] for read_as in days.values()} - {None}) > 1:
            return list(days), text
    return list(days)[:1], ""


def _has_year_last(days: dict[str, list[Any]], full_years: set[int], has_names: bool) -> bool:
    """Whether the column rules out that 23/11/01 is in 2023. `days` is what each order reads."""
    if len(days) == 1:
        return False
    in_order = {order for order, read in days.items() if sorted(read) in (read, read[::-1])}
    is_long = len(days["ymd"]) >= _LEAST_IN_ORDER
    if has_names:  # 23-Nov-01 is nearly always day first, unless only the other order is sorted
        return not (is_long and in_order == {"ymd"})
    if is_long and in_order:
        return "ymd" not in in_order
    near = {year + step for year in full_years for step in (-1, 0, 1)}
    fitting = {order for order, read_as in days.items() if all(day.year in near for day in read_as)}
    return bool(fitting) and "ymd" not in fitting


def _in_order(parts: re.Match[str], order: str) -> date | None:
    """The day that three parts name in an order such as "dmy", or None if there is none."""
    if parts["middle"].isalpha() and order == "mdy":  # the name shows where the month is
        order = "dmy"
    part = dict(zip(order, parts.group("first", "middle", "last"), strict=True))
    return _day(part["d"], part["m"], part["y"])


@lru_cache(maxsize=100_000)  # many times fall on one day
def _day(day: str, month: str, year: str) -> date | None:
    form = f"%d {'%b' if month.isalpha() else '%m'} {'%Y' if len(year) == 4 else '%y'}"
    with suppress(ValueError):
        return datetime.strptime(f"{day} {month} {year.zfill(2)}", form).date()
    return None


def moment(text: str, order: str) -> datetime | None:
    """The time, in UTC if it has a zone, or None if the text is not one."""
    if parts := _THREE_PARTS.search(text):
        if not (day := _in_order(parts, order)):
            return None
        text = text.replace(parts[0], day.isoformat())
    with suppress(ValueError, OverflowError):
        time = datetime.fromisoformat(text)
        return time.astimezone(UTC) if time.tzinfo else time
    from dateutil.parser import parse

    # dateutil reads UTC+3 as POSIX does, three hours behind. People mean three hours ahead.
    text = re.sub(r"(UTC|GMT) ?(?=[-+]\d)", "", text)
    with suppress(ValueError, ArithmeticError, KeyError):
        time = parse(text, default=_NO_YEAR, tzinfos=_offset)
        if time.year != _NO_YEAR.year:
            return time.astimezone(UTC) if time.tzinfo else time
    return None


def _offset(name: str | None, seconds: int | None) -> int | None:
    """A zone's offset, for which dateutil would otherwise look at this machine's own zone."""
    return 3600 * _ZONES[name] if name and seconds is None else seconds
