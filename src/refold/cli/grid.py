"""The values of --set and --grid. They are parsed, never evaluated."""

import math
import re
from collections.abc import Iterable
from decimal import Decimal

import numpy as np

from refold.data.errors import InputError, shown
from refold.data.limits import CANDIDATES, within_limit

Value = bool | int | float | str | None

_WORDS = {"true": True, "false": False, "none": None}
_WHOLE = re.compile(r"[-+]?[0-9]{1,18}")
_NUMBER = re.compile(r"[-+]?([0-9]{1,30}(\.[0-9]{0,30})?|\.[0-9]{1,30})([eE][-+]?[0-9]{1,2})?")
_LOG_POINTS = 20
_LONG_FORMS = "FROM:TO:STEP or log:FROM:TO:COUNT"


def value(text: str) -> Value:
    """The number, truth value or None that the text spells, or else the text."""
    text = text.strip()
    if _WHOLE.fullmatch(text):
        return int(text)
    if _NUMBER.fullmatch(text) or text == "inf":
        return float(text)
    return _WORDS.get(text.lower(), text)


def settings(texts: Iterable[str], option: str = "--set") -> dict[str, Value]:
    """The parameters in texts such as `degree=2`."""
    return {name: value(text) for name, text in _pairs(texts, option, "degree=2").items()}


def grid(texts: Iterable[str]) -> dict[str, list[Value]]:
    """The values to try, from texts such as `degree=1:10`."""
    return {name: _values(text) for name, text in _pairs(texts, "--grid", "degree=1:10").items()}


def _pairs(texts: Iterable[str], option: str, example: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        name, _, values = (part.strip() for part in text.partition("="))
        if not name or not values or "=" in values:
            remedy = f"Give one name at a time, as in {example!r}."
            raise InputError(f"{option} has {shown(text)}. {remedy}")
        if name in pairs:
            raise InputError(f"{option} gives {shown(name)} twice. Give it once.")
        pairs[name] = values
    return pairs


def _values(text: str) -> list[Value]:
    values: list[Value] = []
    for item in map(str.strip, text.split(",")):
        if not item:
            raise InputError(f"--grid has an empty value in {shown(text)}. Remove its comma.")
        values += _range(item) if ":" in item else [value(item)]
        _check_size(len(values))
    return values


def _check_size(size: int) -> None:
    within_limit("The number of values in --grid", size, CANDIDATES, "Take larger steps.")


def _range(text: str) -> list[Value]:
    """`1:10`, `0:1:0.25` or `log:0.01:100:9`, with both ends included."""
    is_log, given = text.startswith("log:"), f"--grid has {shown(text)}"
    parts = [part.strip() for part in text.removeprefix("log:").split(":")]
    if len(parts) not in (2, 3) or not all(map(_NUMBER.fullmatch, parts)):
        raise InputError(f"{given}, which is not a range. Write FROM:TO, {_LONG_FORMS}.")
    are_whole = all(map(_WHOLE.fullmatch, parts))
    low, high, third = map(Decimal, [*parts, _LOG_POINTS if is_log else 1][:3])  # type: ignore[arg-type]
    if is_log:
        if min(low, high) <= 0 or third < 2 or third != int(third):
            raise InputError(f"{given}. A log range needs ends above 0 and a count from 2 up.")
        _check_size(int(third))
        points = np.geomspace(float(low), float(high), int(third))
        return [float(f"{point:.12g}") for point in points]  # 0.1, and not 0.09999999999999999
    if third <= 0 or high < low:
        raise InputError(f"{given}. Go from low to high, in steps above 0.")
    if len(parts) == 2 and (high - low) != int(high - low):
        raise InputError(f"{given}, whose steps of 1 would miss its end. Write {_LONG_FORMS}.")
    count = math.floor((high - low) / third) + 1
    _check_size(count)
    return [(int if are_whole else float)(low + step * third) for step in range(count)]
