"""The pair of limits that every result reports, and the formulas that several intervals share."""

import math
from typing import NamedTuple

from refold.data.types import FloatOrArray

# No limit lies further out than this many times Student's. Without it, the study's cells of
# discrete data, where a resample can have no spread at all, get infinite limits.
LONGEST_ARM = 3.0


class Interval(NamedTuple):
    """A pair of limits, which unpacks as ``low, high``.

    Attributes
    ----------
    low : float or array
        The lower limit, or one for each of several outputs. An open limit is ``-inf``.
    high : float or array
        The upper limit, likewise. An open limit is ``inf``.

    Examples
    --------
    >>> import refold
    >>> low, high = refold.jackknife([2, 4, 6, 8], "mean").confidence_interval
    >>> round(low, 2), round(high, 2)
    (0.89, 9.11)
    """

    low: FloatOrArray
    high: FloatOrArray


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
