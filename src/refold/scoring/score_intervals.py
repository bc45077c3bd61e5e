"""The default standard error and interval of a score, and the test of a difference of scores.

The cells named below are those of the coverage study, in `studies/`.
"""

import math
from typing import Any

import numpy as np
from scipy.special import chdtri, stdtr

from refold.inference.interval import Interval, Limits, student, wilson
from refold.inference.variance import influence_error, influence_freedom
from refold.scoring.scores import Score

# The relative variance of a squared error is 2 for normal errors, and 5 for Laplace's.
# Beside a validation set, the latter counts as 40 rows. With 2, or with no such rows, the cell
# "least squares, uneven noise, 20 of 100 rows held out" covers 90%.
_PRIOR_VARIANCE, _PRIOR_ROWS = 5, 40
# Few clusters get `_unseen_cluster_ratio`. Without it, the cell "tune, few groups, mean loss"
# covers 91%. The cutoff saves its passes over the rows where it is not needed: for 50 clusters it
# is at most 50 / χ²(50, 0.025) = 1.55, and normal errors already get exp(2.01 √(4 / 50)) = 1.77.
_FEW_CLUSTERS = 50
# A bias of this share of the half-width is left uncorrected, since a normal 95% interval then still
# covers Φ(1.96 · 0.9) - Φ(-1.96 · 1.1) = 94.6%.
_BIAS_ALLOWED = 0.1
LOSS_RANGES = {"rate": (0.0, 1.0), "positive": (0.0, np.inf), "any": (-np.inf, np.inf)}

ScoreEstimate = tuple[float, float, float, float]  # the value, its standard error, low and high
Difference = tuple[float, float, float, float]  # the value, low, high and the p-value


def estimate_of(score: Score, level: float) -> ScoreEstimate:
    """A score as it is shown, with its standard error and confidence limits."""
    return score.value, standard_error(score), *score_interval(score, level)


def standard_error(score: Score) -> float:
    """The standard error of the score as it is shown."""
    return score.steepness * _loss_error(score)


def score_interval(score: Score, level: float, loss_error: float | None = None) -> Interval:
    """The confidence limits. Give `loss_error` for a loss that has no bias and this error."""
    limits = [_limits(each, level, loss_error) for each in (score, score.across_splits) if each]
    return Interval(min(each.low for each in limits), max(each.high for each in limits))


def _loss_error(score: Score) -> float:
    """The standard error of the loss. A correction for picking is as unsure as it is large."""
    return math.hypot(math.sqrt(_inflation(score)) * score.naive_loss_error, score.correction)


def _inflation(score: Score) -> float:
    """How much the variance grows because tested rows also train the other splits' fits.

    It is 1 plus the share of the rows that are tested, so 2 for K folds. Nadeau and Bengio's
    (2003) factor, 1 + K / (K - 1), falls to that as K grows. Least squares with g coefficients
    a row may need more: 1 / (1 - g) for the noise in the held-out errors, and g / (1 - g) for
    that in the true error of the fit to all the data.
    """
    truth, (in_split, in_all) = score.truth, _coefficients_per_row(score)
    if truth.n_splits == 1:
        return 1.0
    tested = truth.tested_share
    if score.metric.needs == "model":  # its clusters are splits, which repeats only multiply
        tested *= truth.n_repeats
    return max(1 + tested, 1 / (1 - in_split) + in_all / (1 - in_all))


def _coefficients_per_row(score: Score) -> tuple[float, float]:
    """Those of a least-squares fit to a split's training rows, and of one to all the data."""
    truth = score.truth
    if not (truth.complementary and score.n_coefficients):
        return 0.0, 0.0
    n_train = truth.design.n_rows - len(truth.y) / truth.n_splits
    # The factors divide by the fit's residual degrees of freedom, of which they need at least one.
    count = min(score.n_coefficients, n_train - 1)
    return count / n_train, count / truth.design.n_rows


def _limits(score: Score, level: float, loss_error: float | None) -> Interval:
    """Limits that follow the skew: Wilson's for a rate, and on the log scale if positive."""
    loss, metric, tail = score.loss, score.metric, (1 - level) / 2
    error = _loss_error(score) if loss_error is None else loss_error
    if not score.freedom:
        low, high = LOSS_RANGES[metric.support]
    elif metric.support == "rate" or _is_share_of_rows(score):
        sign = -1 if metric.form == "negative" else 1  # a user's accuracy has a loss below 0
        limits = wilson(abs(loss), _n_trials(score, error**2), student(score.freedom, tail))
        low, high = np.multiply(limits, sign)
    else:
        # Overlapping fits and a few dominant clusters each call for width: the greater decides.
        least_freedom = min(map(influence_freedom, score.influences))
        for_dominant = student(least_freedom, tail) * score.naive_loss_error
        half_width = max(student(score.freedom, tail) * error, for_dominant)
        if loss > 0 and (metric.support == "positive" or score.error_power):
            low, high = _log_limits(score, half_width, tail, is_biased=loss_error is None)
        else:
            low, high = loss - half_width, loss + half_width
    ends: list[Any] = [float(metric.shown(low)), float(metric.shown(high))]
    return Interval(min(ends), max(ends))


def _log_limits(score: Score, half_width: float, tail: float, is_biased: bool) -> Limits:
    """The limits of a positive loss, which lie a factor below and above it."""
    down = half_width / score.loss
    up = max(down, student(score.freedom, tail) * _holdout_error(score))
    # With very few clusters exp(up) is astronomical, or overflows. So from up = 1, the one point
    # whose tangent passes through 0, the limit grows in proportion to the half-width instead. With
    # 2 groups, in the coverage tests, it stays below 200 times the loss where exp(up) reaches two
    # million times, and both cover 96.5%.
    ratio = max(math.exp(up) if up < 1 else math.e * up, _unseen_cluster_ratio(score, tail))
    shrinkage = min(_full_fit_ratio(score) * (1 + _BIAS_ALLOWED * down), 1) if is_biased else 1
    return score.loss * shrinkage * math.exp(-down), score.loss * max(shrinkage * ratio, 1)


def _full_fit_ratio(score: Score) -> float:
    """The loss of a least-squares fit to all the data, over that of a split's fit.

    With g coefficients a row, the squared error on new rows goes as 1 / (1 - g).
    """
    in_split, in_all = _coefficients_per_row(score)
    return ((1 - in_split) / (1 - in_all)) ** (score.error_power / 2)


def _holdout_error(score: Score) -> float:
    """The relative error of the loss on a validation set, drawn towards that of heavy tails.

    A small set often lacks the rare, large errors, and so understates its own uncertainty.
    """
    count = score.truth.n_tested
    if count == score.truth.design.n_rows or not score.error_power:
        return 0.0
    seen = count * (score.naive_loss_error / score.loss) ** 2
    prior = _PRIOR_VARIANCE * (score.error_power / 2) ** 2
    return math.sqrt((seen + _PRIOR_ROWS * prior / count) / (count + _PRIOR_ROWS))


def _unseen_cluster_ratio(score: Score, tail: float) -> float:
    """How many times the loss may be what was seen, if no cluster with a large effect was met.

    A few clusters with small effects have a small loss and a small spread, and so mislead
    twice. The part of the squared error that they share gets a variance's chi-squared limit.
    """
    truth, excesses = score.truth, []
    for clusters in truth.clusterings[:2]:
        if score.error_power and truth.has_residuals and clusters.count <= _FEW_CLUSTERS:
            part, count = clusters.shared_part(truth.y - score.prediction.values, truth.shares)
            excesses.append(part * (count / chdtri(count, 1 - tail) - 1))
    return (1 + math.hypot(*excesses)) ** (score.error_power / 2)


def _is_share_of_rows(score: Score) -> bool:
    """Whether a user's function gives each row 0 or 1, as an error rate does."""
    if score.metric.support != "any" or score.truth.classes is None:
        return False
    shown = score.metric.shown(score.terms)
    return bool((np.minimum(abs(shown), abs(shown - 1)) < 1e-6).all())


def _n_trials(score: Score, variance: float) -> float:
    """How many independent trials would give a rate this variance."""
    rate, truth = abs(score.loss), score.truth
    if variance > 1e-20 and 0 < rate < 1:  # a smaller variance is only rounding
        matching = rate * (1 - rate) / variance
        most = truth.n_tested / _inflation(score) if score.metric.per_row else math.inf
        return min(matching, most)
    n_clusters = min(clusters.count for clusters in truth.clusterings)
    return min(score.metric.n_trials(truth, score.prediction), n_clusters) / _inflation(score)


def difference(score: Score, baseline: Score, level: float) -> Difference:
    """The difference of two scores on the same splits.

    Where they are also taken across the splits, both versions must agree on a difference.
    """
    gap, low, high, pvalue = _paired(score, baseline, level)
    if score.across_splits and baseline.across_splits:
        across = _paired(score.across_splits, baseline.across_splits, level)
        across_gap, across_low, across_high, across_pvalue = across
        pvalue = max(pvalue, across_pvalue) if gap * across_gap > 0 else 1.0
        low, high = min(low, across_low), max(high, across_high)
    return gap, low, high, pvalue


def _paired(score: Score, baseline: Score, level: float) -> Difference:
    """A paired t test over the clusters, with the variance inflated for overlapping fits."""
    gap, freedom = score.value - baseline.value, score.freedom
    if not freedom:
        return gap, -math.inf, math.inf, 1.0
    gradient, baseline_gradient = (each.metric.derivative(each.loss) for each in (score, baseline))
    pairs = zip(score.influences, baseline.influences, strict=True)
    naive_error = influence_error([gradient * a - baseline_gradient * b for a, b in pairs])
    error = math.sqrt(max(_inflation(score), _inflation(baseline))) * naive_error
    rounding = abs(score.metric.shown(score.loss + score.rounding) - score.value)
    if abs(gap) <= rounding and error <= rounding:
        return 0.0, 0.0, 0.0, 1.0
    half_width = student(freedom, (1 - level) / 2) * error
    pvalue = 2 * stdtr(freedom, -abs(gap) / error) if error else 0.0
    if error <= rounding:
        # All the clusters show the same gap. By the sign test, n of them agree with a chance
        # of 2^(1 - n), so the p-value can be no smaller.
        pvalue = max(pvalue, 2.0**-freedom)
        if pvalue >= 1 - level:
            half_width = math.inf
    return gap, gap - half_width, gap + half_width, float(pvalue)
