"""Dates and times, from any container or from text, on one scale."""

import re
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from typing import Any

import numpy as np

from refold.data.containers import as_array
from refold.data.errors import InputError, shown
from refold.data.kinds import Kind, kind_of
from refold.data.storage import clock_times
from refold.data.types import Array, Container

# A year, then perhaps a quarter, a week or a month, and then digits and separators only.
_YEAR_FIRST = r"(1[5-9]|2[01])\d\d([-/. ]?([QW]\d|0[1-9]|1[0-2])[-/.: T\d]*(Z|UTC)?)?"
_YEAR_OR_MONTH = re.compile(r"\d{4}(-\d\d)?")


@dataclass(frozen=True, eq=False)
class Times:
    """A column of times, as the clock read in their zone and, if they have a zone, in UTC."""

    clock: Array
    utc: Array | None = None

    @property
    def instants(self) -> Array:
        """The times on a scale that orders them, which a clock that goes back an hour does not."""
        return self.clock if self.utc is None else self.utc

    def take(self, rows: Any) -> "Times":
        return Times(self.clock[rows], None if self.utc is None else self.utc[rows])


def read_times(what: str, column: Container) -> Times:
    """A complete column of times, of durations, or of text in the form of ISO 8601."""
    cells, clock = as_array(what, column), clock_times(column)
    if cells.dtype.kind in "mM":
        return Times(cells) if clock is None else Times(clock, cells)
    items = [_parsed(what, cell) if isinstance(cell, str) else cell for cell in cells.tolist()]
    offsets = [item.utcoffset() if isinstance(item, datetime) else None for item in items]
    clock = np.array([_on_the_clock(item) for item in items])
    if None not in offsets:
        return Times(clock, clock - np.array(offsets, dtype="timedelta64[s]"))
    if any(offset is not None for offset in offsets):
        raise InputError(
            f"{what} has times with a zone, and {shown(cells[offsets.index(None)])} with none. "
            "Give a zone to all of them or to none."
        )
    return Times(clock)


def instants_of(ordered: Array) -> Array | None:
    """Distinct times that are in order, as NumPy's dates or durations; None if they are neither."""
    if kind_of("time", ordered) not in (Kind.TIME, Kind.DURATION, Kind.TEXT):
        return None
    try:
        times = read_times("time", ordered)
    except InputError:
        return None
    if ordered.dtype.kind in "mM":
        return np.maximum.accumulate(times.clock)  # a clock that goes back an hour waits instead
    return times.instants if (times.instants[1:] > times.instants[:-1]).all() else None


def sorts_by_spelling(texts: Array) -> bool:
    """Whether the texts are dates with the year first and one layout, such as 2024/01 or 2024Q1."""
    layout = re.sub(r"\d", r"\\d", re.escape(texts[0]))
    return all(map(re.compile(f"(?={layout}$){_YEAR_FIRST}").fullmatch, texts.tolist()))


def in_coarsest_unit(times: Array) -> Array:
    """The same times, so that they print alike whatever unit their container stored them in."""
    for unit in ("D", "s", "ms", "us"):
        coarse = times.astype(f"{times.dtype.kind}8[{unit}]")
        if (coarse == times).all():
            return coarse
    return times


def sort_keys(times: Array) -> Array:
    """Keys that order times of any unit exactly: seconds and nanoseconds as complex numbers.

    NumPy sorts those by one part and then the other. No single unit holds both the year 9999 and a
    nanosecond, and NumPy overflows without a word.
    """
    seconds = times.astype(f"{times.dtype.kind}8[s]")
    return seconds.astype(np.int64) + 1j * (times - seconds).astype("m8[ns]").astype(np.int64)


def _parsed(what: str, text: str) -> datetime:
    """A time in ISO form. A year or a month stands for its first day."""
    day = f"{text}-01-01"[:10] if _YEAR_OR_MONTH.fullmatch(text) else text
    try:
        return datetime.fromisoformat(day)
    except ValueError:
        raise InputError(
            f"{what} has the text {shown(text)}, which is not a date in ISO form, so its order in "
            "time is not clear. Convert it to dates, numbers or ordered categories, or write "
            "dates as 2024-01-31."
        ) from None


def _on_the_clock(item: Any) -> Any:
    """A date, time or duration of Python, pandas or NumPy, as NumPy's, with no zone."""
    item = getattr(item, "start_time", item)  # of a period
    if isinstance(item, datetime):
        item = item.replace(tzinfo=None)
    elif isinstance(item, time):
        item = datetime.combine(datetime.min, item, None) - datetime.min
    if hasattr(item, "to_numpy"):  # pandas's have nanoseconds
        return item.to_numpy()
    is_duration = isinstance(item, timedelta | np.timedelta64)
    return np.timedelta64(item) if is_duration else np.datetime64(item)
