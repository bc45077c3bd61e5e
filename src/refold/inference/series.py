"""Standard errors and the default interval for a series that is resampled in blocks."""

import math

import numpy as np

from refold.data.types import Floats
from refold.inference import textbook
from refold.inference.influence import Influence
from refold.inference.interval import NORMAL, Limits, hull, student
from refold.inference.interval_inputs import IntervalInputs

# The block length that best estimates a variance is too short for an interval, where bias matters
# more. So dependence is measured over this many blocks. With 1, the cells "time, std" and "time,
# function" of docs/coverage.md fall from 93.8% and 93.4% to the edge of their target, 93%.
_BLOCKS_IN_WINDOW = 3
# A series keeps this many windows, or else few degrees of freedom are left. Without it, the cell
# "series, AR(0.8), n = 200" is 1.85 times as wide as the percentile interval.
_FEWEST_WINDOWS = 10


def prewhitened_percentile(inputs: IntervalInputs, tail: float) -> Limits:
    """Percentile limits, stretched by the dependence that blocks cut and by their small number."""
    influence, length = inputs.influence(), _bins_in_block(inputs)
    n_bins = len(influence.left_out)
    window = max(length, min(_BLOCKS_IN_WINDOW * length, n_bins // _FEWEST_WINDOWS))
    seen = block_error(inputs)
    stretch = max(1.0, _prewhitened_error(influence, window) / seen) if seen else 1.0
    stretch *= student(n_bins / window - 1, tail) / -NORMAL.inv_cdf(tail)
    median = textbook.quantile(inputs.ordered, 0.5)
    low, high = textbook.percentile(inputs.ordered, tail)
    below, above = stretch * (median - low), stretch * (high - median)
    estimate = inputs.estimate
    limits = hull((median - below, median + above), (estimate - below, estimate + above))
    if inputs.traits.family == "spread" and median > below:
        # A spread's error grows with it, so the upper limit mirrors the lower on the log scale.
        # Without this, the cell "time, std" covers 91%.
        return hull(limits, (estimate, estimate**2 / (median - below)))
    return limits


def block_error(inputs: IntervalInputs) -> float:
    """The standard error that circular blocks give, to first order."""
    influence, length = inputs.influence(), _bins_in_block(inputs)
    variance = sum(_block_variance(series, length) for series in _each_series(influence))
    return influence.scale * math.sqrt(variance)


def _prewhitened_error(influence: Influence, window: int) -> float:
    """The standard error with the dependence that blocks miss (Andrews and Monahan, 1992).

    An AR(1) fit is taken out of the influences, and put back into their variance.
    """
    variance = 0.0
    for series in _each_series(influence):
        count = len(series)
        if count < 4 or not series.any():  # a mean and a slope would fit it exactly
            variance += _block_variance(series, window)
            continue
        slope = float(series[1:] @ series[:-1] / (series @ series))
        whitened = series[1:] - slope * series[:-1]
        # Kendall's (1954) correction for the slope's bias can reach 1, where the variance has no
        # bound. So it is capped where the dependence would last as long as the whole series.
        slope = min(slope + (1 + 3 * slope) / count, 1 - 1 / count)
        # Centring takes this share from a block's variance. No block is over half of the series.
        lost_to_mean = min(window / count, 0.5)
        long_run = _block_variance(whitened - whitened.mean(), window) / (1 - lost_to_mean)
        variance += long_run / (1 - slope) ** 2
    return influence.scale * math.sqrt(variance)


def _bins_in_block(inputs: IntervalInputs) -> int:
    assert inputs.block_length is not None
    n_bins = len(inputs.influence().left_out)
    return max(1, round(inputs.block_length * n_bins / inputs.cell_sizes.sum()))


def _each_series(influence: Influence) -> list[Floats]:
    return np.split(influence.values, influence.bins[1:-1])


def _block_variance(centred: Floats, length: int) -> float:
    """The variance of the series' sum, from the sums of all its circular blocks."""
    length = max(1, min(length, len(centred) // 2))
    running = np.cumsum(np.concatenate([[0], centred, centred[: length - 1]]))
    sums = running[length:] - running[:-length]
    return float(np.square(sums).sum() / length)
