"""The pair of limits that every result reports."""

from typing import Any, NamedTuple


class Interval(NamedTuple):
    """Floats for one output, arrays for several. An open limit is infinite."""

    low: Any
    high: Any
