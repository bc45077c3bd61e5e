"""The textbook bootstrap intervals, for one output. `tail` is each side's miss rate.

Replicates come sorted and without NaN. They may hold infinities, which keep their rank.
"""

import math

import numpy as np

from refold.data.types import Floats
from refold.inference.interval import NORMAL, Limits


def quantile(ordered: Floats, level: float) -> float:
    """Order statistic (B + 1) × level, interpolated on the normal scale (Davison and Hinkley)."""
    n_gaps = len(ordered) + 1
    rank = math.floor(n_gaps * level + 1e-9)
    if not 1 <= rank < n_gaps - 1:
        return float(ordered[0 if rank < 1 else -1])
    low, high = ordered[rank - 1 : rank + 1].tolist()
    if n_gaps * level - rank < 1e-9 or low == high or math.isinf(low):
        return low
    start, point, stop = map(NORMAL.inv_cdf, (rank / n_gaps, level, (rank + 1) / n_gaps))
    return low + (point - start) / (stop - start) * (high - low)


def percentile(ordered: Floats, tail: float) -> Limits:
    return quantile(ordered, tail), quantile(ordered, 1 - tail)


def basic(estimate: float, ordered: Floats, tail: float) -> Limits:
    low, high = percentile(ordered, tail)
    return 2 * estimate - high, 2 * estimate - low


def normal(estimate: float, standard_error: float, tail: float) -> Limits:
    half_width = -NORMAL.inv_cdf(tail) * standard_error
    return estimate - half_width, estimate + half_width


def _shares_around(estimate: float, ordered: Floats) -> tuple[float, float]:
    """The shares of replicates below and above the estimate by more than rounding."""
    finite = ordered[np.isfinite(ordered)]
    spread = finite[-len(finite) // 50] - finite[len(finite) // 50]  # safe from a few outliers
    rounding = 1e-10 * spread + 1e-15 * abs(estimate)
    below = np.searchsorted(ordered, estimate - rounding)
    not_above = np.searchsorted(ordered, estimate + rounding, "right")
    return below / len(ordered), 1 - not_above / len(ordered)


def bias_correction(estimate: float, ordered: Floats) -> float:
    """The normal deviate of the share of replicates below the estimate. Ties count as half."""
    below, above = _shares_around(estimate, ordered)
    edge = 0.5 / len(ordered)  # half a replicate, so that the shift stays finite
    return NORMAL.inv_cdf(min(max((1 + below - above) / 2, edge), 1 - edge))


def bca(estimate: float, ordered: Floats, acceleration: float, tail: float) -> Limits:
    """Efron's (1987) bias-corrected and accelerated limits."""
    shift = bias_correction(estimate, ordered)

    def limit(z: float) -> float:
        stretch = 1 - acceleration * (shift + z)
        level = NORMAL.cdf(shift + (shift + z) / stretch) if stretch > 0 else float(z > 0)
        return quantile(ordered, level)

    return limit(NORMAL.inv_cdf(tail)), limit(-NORMAL.inv_cdf(tail))


def t_ratios(estimate: float, replicates: Floats, errors: Floats) -> Floats:
    """Each replicate's t. It is infinite where the replicate has no spread."""
    ratios = replicates - estimate
    with np.errstate(all="ignore"):
        ratios /= errors
    if math.isnan(np.maximum.reduce(ratios)):
        ratios[(replicates == estimate) & math.isfinite(estimate)] = 0.0
    return ratios


def pivots(estimate: float, replicates: Floats, errors: Floats) -> Floats:
    """The `t_ratios` in order, without NaN."""
    ratios = t_ratios(estimate, replicates, errors)
    ratios.sort()
    return ratios[: ratios.searchsorted(np.nan)] if math.isnan(ratios[-1]) else ratios


def studentized(estimate: float, error: float, ordered_pivots: Floats, tail: float) -> Limits:
    if not error > 0:
        return estimate, estimate
    low, high = percentile(ordered_pivots, tail)
    return estimate - error * high, estimate - error * low
