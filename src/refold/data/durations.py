"""Lengths of time, such as "28D" or "3M", and arithmetic with them."""

import re
from dataclasses import dataclass
from datetime import timedelta
from numbers import Integral
from typing import Any

import numpy as np

from refold.data.errors import InputError, as_given, whole_number
from refold.data.types import Array, Ints

# NumPy's name for each unit, how many of those it is, and its spellings in any letter case.
_UNITS = {
    "second": ("s", 1, "s|secs?|seconds?"),
    "minute": ("m", 1, "mins?|minutes?"),
    "hour": ("h", 1, "h|hrs?|hours?"),
    "day": ("D", 1, "d|days?"),
    "week": ("D", 7, "w|weeks?"),
    "month": ("M", 1, "(?-i:M|MS|ME)|mo|months?"),  # a small "m" may as well mean minutes
    "quarter": ("M", 3, "q|quarters?"),
    "year": ("M", 12, "y|years?"),
}
_SECONDS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}
# Times that are stored in nanoseconds overflow after 292 years.
_LONGEST = np.timedelta64(250, "Y")


@dataclass(frozen=True)
class Duration:
    """A whole number of some unit of time. Months, quarters and years follow the calendar."""

    count: int
    unit: str

    @property
    def is_calendar(self) -> bool:
        return _UNITS[self.unit][0] == "M"

    @property
    def one_unit(self) -> Any:
        code, size, _ = _UNITS[self.unit]
        return np.timedelta64(size, code)  # type: ignore[call-overload]

    def before(self, instants: Any) -> Any:
        """The instants that lie this long before the given ones."""
        length = self.count * self.one_unit
        return _months_before(instants, length) if self.is_calendar else instants - length

    def units_since(self, origin: Any, instants: Array) -> Ints:
        """How many of the units lie between `origin` and each later instant, rounded up."""
        elapsed = instants - origin
        if self.is_calendar:
            elapsed = instants.astype("M8[M]") - origin.astype("M8[M]")
            elapsed += (_months_before(instants, elapsed) > origin).astype("m8[M]")
        return -(-elapsed // self.one_unit)


def count_or_duration(argument: str, value: object, least: int) -> int | Duration:
    """A setting that is either a whole number from `least` up, or a length of time."""
    if isinstance(value, np.timedelta64):  # which NumPy counts as an integer
        duration = _of_timedelta(value.astype("m8[us]").item())
    elif isinstance(value, Integral):
        return whole_number(argument, value, least)
    else:
        duration = _of_text(value) if isinstance(value, str) else _of_timedelta(value)
    if duration is None or duration.count < least:
        raise InputError(
            f"{as_given(argument, value)} is not allowed. Give a whole number of times from "
            f'{least} up, or a duration such as "30min", "12h", "28D", "4W", "3M" or "1Y".'
        )
    if (duration.count * duration.one_unit).astype("m8[s]") > _LONGEST.astype("m8[s]"):
        raise InputError(f"{as_given(argument, value)} is over {_LONGEST}. Give a shorter one.")
    return duration


def _of_text(text: str) -> Duration | None:
    for unit, (*_, spellings) in _UNITS.items():
        if found := re.fullmatch(rf"([0-9]{{1,9}}) *(?:{spellings})", text.strip(), re.IGNORECASE):
            return Duration(int(found[1]), unit)
    return None


def _of_timedelta(value: object) -> Duration | None:
    """A `timedelta` of Python or pandas, in the largest unit that divides it."""
    for unit, seconds in _SECONDS.items() if isinstance(value, timedelta) else ():
        count, rest = divmod(value, timedelta(seconds=seconds))  # type: ignore[operator]
        if not rest:
            return Duration(int(count), unit)
    return None


def _months_before(instants: Any, months: Any) -> Any:
    """The same day and hour of an earlier month. The last day of a month goes to a last day."""
    day, month = instants.astype("M8[D]"), instants.astype("M8[M]")
    first, last = (month - months).astype("M8[D]"), (month - months + 1).astype("M8[D]") - 1
    same_day = np.minimum(first + (day - month.astype("M8[D]")), last)
    return np.where((day + 1).astype("M8[M]") == month, same_day, last) + (instants - day)
