"""The textbook intervals, adjusted so that they cover with few rows, groups or blocks.

A "cell" in a comment is one of the study in docs/coverage-tables.md. Its targets are a coverage of
93% and, where it measures one, a width of at most 1.75 times the percentile interval's.
"""

import math

import numpy as np

from refold.data.types import Floats
from refold.inference import textbook
from refold.inference.closed_form import rows_needed
from refold.inference.influence import Influence
from refold.inference.interval import (
    MOST_STRETCH,
    NORMAL,
    IntervalEstimate,
    Limits,
    clipped,
    hull,
    student,
)
from refold.inference.interval_inputs import NOTABLE_BIAS, SCALES, IntervalInputs

# The share of what skew adds to one side that the other side may give up. At 0, the cell
# "mean, lognormal, n = 10" is 1.83 times as wide as the percentile interval, and covers no better.
_EASING = 0.2
# The most that the interval of a spread may be, in widths of the percentile interval: just under
# the target. Without it, the cell "std, exponential, n = 10" is 3.2 times as wide.
_WIDEST_SPREAD = 1.7
# Up to this many groups, the standard error is at least the jackknife's. At 0, the cell "clusters,
# exponential, 10 groups" covers 92.7%. The two differ by O(1 / groups), so the cap only saves time.
_FEW_GROUPS = 1000
# The block length that best estimates a variance is too short for an interval, where bias matters
# more. So dependence is measured over this many blocks. With 1, the cells "time, std" and "time,
# function" cover 93.0% and 93.2%, which is within simulation error of missing their target.
_BLOCKS_IN_WINDOW = 3
# A series keeps this many windows, or else few degrees of freedom are left. Without it, the cell
# "series, AR(0.8), n = 200" is 1.85 times as wide as the percentile interval.
_FEWEST_WINDOWS = 10
# Up to this length, windows are too short to see a weak dependence that lasts, so a second lag is
# fitted too. Without it, the short series "ARMA(0.7, -0.3), n = 40" covers 91.7%.
_SHORT_SERIES = 100
# With fewer rows that disagree, resamples that have almost none make the bootstrap t far too wide.
# It is the usual least count for a normal approximation, 5, for each of the two ways to disagree.
_FEW_DISAGREE = 10


def studentized(inputs: IntervalInputs, tail: float) -> Limits | None:
    """The bootstrap t on a steadying scale, or None if the estimate has no error there."""
    traits, estimate, freedom = inputs.traits, inputs.estimate, inputs.freedom
    (forward, carried, back), (error, _) = SCALES[traits.family], inputs.errors()
    if traits.uneven and min(inputs.cell_sizes.sum(), traits.most_freedom) <= _FEW_GROUPS:
        # A large group pulls the estimate towards itself, and so hides its own error.
        error = max(error, inputs.influence().standard_error)
        if inputs.bootknife and 2 in inputs.cell_sizes:
            # Draws from a stratum of two show neither its skew nor the noise in its variance.
            # Without this, the tuning cell "survey + condition, sum" covers 91%.
            freedom = min(freedom, inputs.influence().degrees_of_freedom())
    centre, error = forward(estimate), carried(error, estimate)
    if not (math.isfinite(centre) and 0 < error < math.inf):
        return None
    lowest, highest = textbook.percentile(inputs.pivots, tail)
    critical = student(freedom, tail)
    # Groups get no easing: with it, "clusters, exponential, 10 groups" falls from 93.4% to 93.0%.
    easing = 0.0 if traits.uneven else _EASING
    low = back(centre - _restrained(highest, -lowest, critical, easing) * error)
    high = back(centre + _restrained(-lowest, highest, critical, easing) * error)
    if traits.family == "correlation":  # without this, "corr, t(3), n = 20" covers 88%
        return hull((low, high), textbook.percentile(inputs.ordered, tail))
    if traits.family == "spread":
        plain = textbook.percentile(inputs.ordered, tail)
        widest = low + _WIDEST_SPREAD * (plain[1] - plain[0])
        high = min(high, max(widest, back(centre + critical * error)))
        if traits.uneven or inputs.bootknife:  # without this, "few groups, std" covers 91%
            return hull((low, high), _jackknife_limits(inputs, tail))
    return low, high


def _jackknife_limits(inputs: IntervalInputs, tail: float) -> Limits:
    freedom = inputs.traits.most_freedom
    return inputs.influence().limits(inputs.estimate, tail, skewed=True, most_freedom=freedom)


def _restrained(pivot: float, opposite: float, critical: float, easing: float) -> float:
    """One side's pivot, kept between about Student's critical value and a multiple of it.

    Without the floor, the cell "mean, t(3), n = 10" covers 92.5%.
    """
    most = MOST_STRETCH * critical
    # An infinite pivot shows resamples with no spread, as of a few rare events, and not skew.
    added_opposite = min(max(opposite, critical), most) - critical if opposite < math.inf else 0.0
    return min(max(pivot, critical - easing * added_opposite), most)


def paired_shares(usual: IntervalEstimate, inputs: IntervalInputs, tail: float) -> IntervalEstimate:
    """A difference of shares, widened to normal limits as if two more rows disagreed, one each way.

    No resample shows a kind of disagreement that the data lacks, and two good classifiers have
    few (Bonett and Price, 2012). Their share is found from the variance, so any design will do.
    """
    n, difference = inputs.traits.paired_trials, inputs.estimate + inputs.offset
    n_disagreeing = n * (n * inputs.standard_error**2 + difference**2)
    centre = n * difference / (n + 2)
    variance = ((n_disagreeing + 2) / (n + 2) - centre**2) / (n + 2)
    half_width = -NORMAL.inv_cdf(tail) * math.sqrt(variance)
    low, high = clipped((centre - half_width, centre + half_width), (-1.0, 1.0))
    if n_disagreeing < _FEW_DISAGREE and inputs.traits.independent and not inputs.block_length:
        usual = IntervalEstimate(textbook.percentile(inputs.ordered, tail), "adjusted Wald")
    limits = hull(usual.limits, (low - inputs.offset, high - inputs.offset))
    return IntervalEstimate(limits, usual.method)


def paired_ratio(usual: IntervalEstimate, inputs: IntervalInputs, tail: float) -> IntervalEstimate:
    """A ratio of shares, widened as in `paired_shares`, but on the log scale.

    The variance of its log is the number of rows that disagree, over the product of the counts.
    """
    traits = inputs.traits
    shift = (traits.contrast == "relative") + inputs.offset
    ratio, bottom = inputs.estimate + shift, traits.paired_trials * traits.closed_forms[1].estimate
    if not ratio > 0:
        return usual
    top, n_disagreeing = ratio * bottom, (bottom * inputs.standard_error) ** 2 / ratio
    n_disagreeing = min(n_disagreeing, top + bottom)  # each is an event in one sample
    centre, variance = (top + 1) / (bottom + 1), (n_disagreeing + 2) / ((top + 1) * (bottom + 1))
    factor = math.exp(-NORMAL.inv_cdf(tail) * math.sqrt(variance))
    return IntervalEstimate(
        hull(usual.limits, (centre / factor - shift, centre * factor - shift)), usual.method
    )


def expanded_tail(inputs: IntervalInputs, critical: float) -> float:
    """The tail at which normal replicates give Student's limits (Hesterberg, 2015)."""
    return max(NORMAL.cdf(-critical * inputs.narrowness), 1e-12)  # at 0 it has no normal quantile


def expanded_whole_numbers(inputs: IntervalInputs, tail: float) -> IntervalEstimate:
    """Percentile limits at the expanded level, rounded outwards, for a rank or a count."""
    freedom = min(inputs.influence().degrees_of_freedom(), inputs.traits.most_freedom)
    critical, offset = student(freedom, tail), inputs.offset
    low, high = textbook.percentile(inputs.ordered, expanded_tail(inputs, critical))
    limits = math.floor(low + offset) - offset, math.ceil(high + offset) - offset
    return IntervalEstimate(hull(limits, (inputs.estimate, inputs.estimate)), "expanded percentile")


def expanded_bca(inputs: IntervalInputs, tail: float) -> IntervalEstimate:
    """The wider of the percentile and BCa limits, at the expanded level."""
    estimate, ordered, traits = inputs.estimate, inputs.ordered, inputs.traits
    freedom = min(inputs.influence().degrees_of_freedom(), traits.most_freedom)
    critical = student(freedom, tail)
    wider = expanded_tail(inputs, critical)
    bca = textbook.bca(estimate, ordered, inputs.influence().acceleration, wider)
    limits = hull(textbook.percentile(ordered, wider), bca, (estimate, estimate))
    if freedom < rows_needed(0.5, tail):
        # No replicate passes the ends of the data, and so few values may not enclose even their
        # median. Without this, the mean of 3 normal values, as a function, covers 81%.
        half_width = critical * inputs.narrowness * inputs.standard_error
        limits = hull(limits, (estimate - half_width, estimate + half_width))
    if traits.uneven and not traits.quantiles:
        # The jackknife follows the skew of a few groups further than draws of them can.
        # Without this, the cell "few groups, function" loses 2.5 points.
        limits = hull(limits, _jackknife_limits(inputs, tail))
    if abs(inputs.bias) > NOTABLE_BIAS * inputs.standard_error > 0 and not traits.quantiles:
        # The truth is then likely to lie beyond the replicates, where BCa's limits cannot go.
        basic = textbook.basic(estimate, ordered, wider)
        return IntervalEstimate(hull(limits, basic), "expanded bca and basic")
    return IntervalEstimate(limits, "expanded bca")


def prewhitened_percentile(inputs: IntervalInputs, tail: float) -> IntervalEstimate:
    """Percentile limits, stretched by the dependence that blocks cut and by their small number."""
    influence, length = inputs.influence(), _bins_in_block(inputs)
    n_bins = len(influence.left_out)
    window = max(length, min(_BLOCKS_IN_WINDOW * length, n_bins // _FEWEST_WINDOWS))
    seen = block_error(inputs)
    stretch = max(1.0, _prewhitened_error(influence, window) / seen) if seen else 1.0
    stretch *= student(_freedom_of_windows(inputs, window), tail) / -NORMAL.inv_cdf(tail)
    median = textbook.quantile(inputs.ordered, 0.5)
    low, high = textbook.percentile(inputs.ordered, tail)
    below, above = stretch * (median - low), stretch * (high - median)
    estimate = inputs.estimate
    limits = hull((median - below, median + above), (estimate - below, estimate + above))
    if inputs.traits.family == "spread" and median > below:
        # A spread's error grows with it, so the upper limit mirrors the lower on the log scale.
        # Without this, the cell "time, std" covers 91%.
        limits = hull(limits, (estimate, estimate**2 / (median - below)))
    return IntervalEstimate(limits, "prewhitened percentile")


def _freedom_of_windows(inputs: IntervalInputs, window: int) -> float:
    """The number of windows less one. Under a condition, only those with any influence count."""
    values, most = inputs.influence().values, inputs.traits.most_freedom
    n_windows = len(values) / window
    if math.isinf(most):
        return n_windows - 1
    # Rows that count for nothing have equal influences, but for rounding. The range is about 1.
    changes = np.flatnonzero(np.abs(np.diff(values)) > 1e-9)
    return max(min(n_windows - 1, len(np.unique(changes // window)) - 1, most), 1)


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
        whitened -= whitened.mean()
        of_two_lags = _second_lag_factor(series, slope) * float(whitened @ whitened)
        # Kendall's (1954) correction for the slope's bias can reach 1, where the variance has no
        # bound. So it is capped where the dependence would last as long as the whole series.
        slope = min(slope + (1 + 3 * slope) / count, 1 - 1 / count)
        # Centring takes this share from a block's variance. No block is over half of the series.
        lost_to_mean = min(window / count, 0.5)
        long_run = _block_variance(whitened, window) / (1 - lost_to_mean)
        variance += max(long_run, of_two_lags) / (1 - slope) ** 2
    return influence.scale * math.sqrt(variance)


def _second_lag_factor(series: Floats, slope: float) -> float:
    """A short series' long-run variance as an AR(2), over that as an AR(1); 0 for a longer one."""
    count = len(series)
    if count > _SHORT_SERIES:
        return 0.0
    partial = (float(series[2:] @ series[:-2] / (series @ series)) - slope**2) / (1 - slope**2)
    # Its bias is -(2 + 4 × itself) / count (Shaman and Stine, 1988). The cap keeps this finite.
    partial = min(partial + (2 + 4 * partial) / count, 0.7)
    return (1 + partial) / (1 - partial)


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
