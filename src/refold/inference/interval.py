"""The pair of limits that every result reports, and the formulas that several intervals share."""

import math
from typing import Any, NamedTuple

# No limit lies further out than this many times Student's. Without it, the study's cells of
# discrete data, where a resample can have no spread at all, get infinite limits.
LONGEST_ARM = 3.0


class Interval(NamedTuple):
    """Floats for one output, arrays for several. An open limit is infinite."""

    low: Any
    high: Any


def student(degrees_of_freedom: float, tail: float) -> float:
    """The value of Student's t that has `tail` beyond it."""
    from scipy.special import stdtrit

    return float(-stdtrit(max(degrees_of_freedom, 1), tail))


def wilson(share: float, trials: float, critical: float) -> tuple[float, float]:
    """The shares within `critical` of their own standard errors from the one observed."""
    pull = critical**2 / trials
    arm = math.sqrt(max(pull * share * (1 - share), 0) + pull**2 / 4)
    low, high = ((share + pull / 2 + sign * arm) / (1 + pull) for sign in (-1, 1))
    return max(min(low, share), 0.0), min(max(high, share), 1.0)
