"""Dates as people write them."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime

from refold.cli.files.cells import Cells

_THREE_NUMBERS = re.compile(r"(?<![\d:./-])(\d\d?)([-/. ])(\d\d?)\2(\d{4}|\d\d)(?![\d.:])")
DATE = (
    r"(\d{1,4}[-/.]\d\d?[-/.]\d{2,4}\b|\d{4}-\d\d-\d\d|\d\d?[- ][A-Za-z]{3,9}[- ,]+\d{2,4}\b"
    r"|[A-Za-z]{3,9}\.? \d\d?, \d{4}).*"
)
_NO_YEAR = datetime(4, 1, 1)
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


def short_form(cells: Cells) -> Callable[[str], str] | None:
    """What writes out a column of dates such as 3.2024 and 31012024, which are not numbers."""
    form = next((form for form in _SHORT_FORMS if cells.all_match(form)), None)
    return None if form is None else lambda text: re.sub(form, _SHORT_FORMS[form], text)


def packed_form(cells: Cells) -> Callable[[str], str] | None:
    """The same for numbers that may be dates, and would then have another order."""
    is_days = cells.all_match(r"\d?\d(0[1-9]|[12]\d|3[01])\d\d") and cells.find(r"\d{6}")
    if is_days and not cells.all_match(rf"{_YEAR}(0[1-9]|1[0-2])"):  # 202401 is in order
        return lambda text: f"{text[:-4]}/{text[-4:-2]}/{text[-2:]}"
    is_months = cells.all_match(rf"{_YEAR}\.([1-4]?\d|5[0-3])")  # or weeks
    if is_months and cells.find(r"\.1[0-2]$") and cells.find(r"\.[1-9]$"):
        return lambda text: f"{text.replace('.', '-')}-01"
    return None


def orders(texts: Iterable[str], usual: Callable[[str], str]) -> tuple[list[str], str]:
    """The orders of day, month and year that may be meant, and a date that they disagree on."""
    matches = ((_THREE_NUMBERS.search(usual(text)), text) for text in texts)
    found = {date[0]: (date, text) for date, text in matches if date}
    dates = [date for date, _ in found.values()]
    possible = ["dmy"] if all(date[2] == "." for date in dates) else ["dmy", "mdy"]
    possible += ["ymd"] * all(len(date[1]) == len(date[4]) == 2 for date in dates)
    days = {order: [_in_order(date, order) for date in dates] for order in possible}
    fewest = min(own.count("") for own in days.values())
    best = [order for order in possible if days[order].count("") == fewest]
    # Rows that are in order with the year last, and not with it first, have it last.
    rising = {o for o in best if days[o] in (sorted(days[o]), sorted(days[o], reverse=True))}
    if len(dates) >= _LEAST_IN_ORDER and rising and "ymd" not in rising:
        best = [order for order in best if order != "ymd"]
    for at, (_, text) in enumerate(found.values()):
        if len({days[order][at] for order in best} - {""}) > 1:
            return best, text
    return best[:1], ""


def _in_order(date: re.Match[str], order: str) -> str:
    """The date in ISO form, or "" if there is no such day."""
    part = dict(zip(order, date.group(1, 3, 4), strict=True))
    year = int(part["y"])
    year += 0 if year > 99 else 1900 if year > 68 else 2000  # as POSIX has it
    with suppress(ValueError):
        return datetime(year, int(part["m"]), int(part["d"])).date().isoformat()
    return ""


def moment(text: str, order: str) -> datetime | None:
    """The time, in UTC if it has a zone, or None if the text is not one."""
    if date := _THREE_NUMBERS.search(text):
        if not (iso := _in_order(date, order)):
            return None
        text = text.replace(date[0], iso)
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
