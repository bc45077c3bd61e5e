"""Critical values for an estimated variance whose law is a weighted sum of chi-squares."""

import math

import numpy as np

from refold.data.types import Floats

# How many times the variance of the others the leading units are allowed to have. At 1, the cell
# "rare level, coefficient, pairs" of docs/coverage.md covers 90.5%.
_NOISIER = 4
_ANGLES = (np.arange(200) + 0.5) * np.pi / 400  # the midpoint rule over a right angle


def exact_critical(weights: Floats, rest: float, tail: float) -> float:
    """Student's critical value, for a variance that is `rest` plus a weighted sum of chi-squares.

    Craig's (1991) form of the normal tail turns the tail's mean into one integral over an angle.
    """
    from scipy.optimize import brentq

    def excess(log_critical: float) -> float:
        ratios = math.exp(2 * log_critical) / np.sin(_ANGLES) ** 2
        logs = np.log1p(np.outer(ratios, weights)).sum(axis=1) + rest * ratios
        return float(np.exp(-logs / 2).mean() / 2 - tail)

    return math.exp(brentq(excess, -20, 20, xtol=1e-10)) if excess(20) < 0 else math.inf


def with_noisier_leaders(weights: Floats, rest: float) -> tuple[Floats, float]:
    """The same sum of chi-squares if its largest parts came from noisier units than the others.

    A few treated units may vary more than the controls, and then the controls' steady part of the
    variance is less of a safeguard. The total is kept.
    """
    tilted = weights * (1 + (_NOISIER - 1) * weights / weights.max())
    scale = (weights.sum() + rest) / (tilted.sum() + rest)
    return tilted * scale, rest * scale
