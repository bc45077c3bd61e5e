"""Dates as people write them."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime

_THREE_NUMBERS = re.compile(r"(?<![\d:./-])(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?![\d.])")
_DATE = re.compile(
    r"\d{1,4}([-/.])\d\d?\1\d{2,4}\b|\d{4}-\d\d-\d\d|\d\d?[- ][A-Za-z]{3,9}[- ,]+\d{2,4}\b"
    r"|[A-Za-z]{3,9}\.? \d\d?, \d{4}"
)
_NO_YEAR = datetime(4, 1, 1)
_YEAR = r"((?:19|20)\d\d)"
_SHORT_FORMS: dict[
    str, str | Callable[[re.Match[str]], str]
] = {  # dates only if the whole column is written so
    rf"(0?[1-9]|1[0-2])\.{_YEAR}": r"\2-\1-01",
    rf"([0-3]?\d) ?([0-3]\d) ?{_YEAR}": r"\1/\2/\3",
    rf"{_YEAR}[年년] ?(\d\d?)[月월] ?(\d\d?)[日일]": r"\1-\2-\3",
    rf"{_YEAR}[- ]?Q([1-4])": lambda part: f"{part[1]}-{3 * int(part[2]) - 2}-01",
    rf"Q([1-4])[- /]?{_YEAR}": lambda part: f"{part[2]}-{3 * int(part[1]) - 2}-01",
}


def written_out(texts: Sequence[str]) -> list[str]:
    """The usual spelling of dates such as 3.2024 and 31012024, which are not numbers, or []."""
    for form, usual in _SHORT_FORMS.items():
        if all(re.fullmatch(form, text) for text in texts):
            return [re.sub(form, usual, text) for text in texts]
    return []


def looks_like_date(text: str) -> bool:
    return _DATE.match(text) is not None


def orders(texts: Sequence[str]) -> tuple[list[str], str]:
    """The orders of day, month and year that may be meant, and a date that they disagree on."""
    dates = [match for match in map(_THREE_NUMBERS.search, texts) if match]
    if not dates:
        return ["ymd"], ""
    possible = ["dmy"] if all(date[2] == "." for date in dates) else ["dmy", "mdy"]
    possible += ["ymd"] * all(date[2] == "-" and len(date[4]) == 2 for date in dates)
    failures = {order: sum(not _in_order(date, order) for date in dates) for order in possible}
    best = [order for order in possible if failures[order] == min(failures.values())]
    for date in dates:
        if len({_in_order(date, order) for order in best} - {None}) > 1:
            return best, date.string
    return best[:1], ""


def _in_order(date: re.Match[str], order: str) -> str | None:
    """The date in ISO form, or None if there is no such day."""
    part = dict(zip(order, date.group(1, 3, 4), strict=True))
    year = int(part["y"])
    year += 0 if year > 99 else 1900 if year > 68 else 2000  # as POSIX has it
    try:
        return datetime(year, int(part["m"]), int(part["d"])).date().isoformat()
    except ValueError:
        return None


def moment(text: str, order: str) -> datetime | None:
    """The time, in UTC if it has a zone, or None if the text is not one."""
    if date := _THREE_NUMBERS.search(text):
        if not (iso := _in_order(date, order)):
            return None
        text = text.replace(date[0], iso)
    time = _parsed(text)
    return time.astimezone(UTC).replace(tzinfo=None) if time and time.tzinfo else time


def _parsed(text: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    from dateutil.parser import parse

    with suppress(ValueError, ArithmeticError):
        time = parse(text, default=_NO_YEAR)
        return None if time.year == _NO_YEAR.year else time
    return None
