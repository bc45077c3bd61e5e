"""The default standard error and interval of a score, and the test of a difference of scores.

The cells named below are those of the coverage study, in `studies/`.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import betaincinv, lambertw, softmax, stdtr

from refold.data.errors import InputError
from refold.data.types import Floats
from refold.inference.interval import NORMAL, Interval, Limits, student, wilson
from refold.inference.variance import influence_error, influence_freedom, two_way_error
from refold.scoring.instability import confidence_error
from refold.scoring.scores import Score
from refold.statistics.classes import likelihood_floor

# The relative variance of a squared error is 2 for normal errors, 5 for Laplace's, and about 7 if
# their spread also varies. Beside the sample, that counts as 25 rows. With 5 for 40 rows, the cell
# "least squares, uneven noise, 30 × 3" covers 92.8%.
_PRIOR_VARIANCE, _PRIOR_ROWS = 7, 25
# Few clusters get `_unseen_cluster_ratio`. Without it, the cell "tune, few groups, mean loss"
# covers 91%. The cutoff saves its passes over the rows where it is not needed: for 50 clusters it
# is at most 1.53, and normal errors already get exp(2.01 √(4 / 50)) = 1.77.
_FEW_CLUSTERS = 50
_AMPLE_ROWS = 4096  # for judging the tails, whose effect falls as 1 / √rows; it bounds the cost
# With less leverage the classes are far from separating. The log odds of a fit with no skill have
# no sure scale either, but allowing for that only widens the cell "LDA, no skill, log loss".
_SEPARATING_LEVERAGE = 0.05
# A score that pools few groups only checks the one within splits, whose limits have their own t.
# So it counts this many times its degrees of freedom. See the cells "few groups, auc".
_CHECKING_FREEDOM = 4
# With fewer, Wilson's near limit is too far from 0, and the exact one-sided limit takes its place.
_FEW_EVENTS = 4
LOSS_RANGES = {"rate": (0.0, 1.0), "positive": (0.0, np.inf), "any": (-np.inf, np.inf)}

ScoreEstimate = tuple[float, float, float, float]  # the value, its standard error, low and high
Difference = tuple[float, float, float, float]  # the value, low, high and the p-value


def estimate_of(score: Score, level: float) -> ScoreEstimate:
    """A score as it is shown, with its standard error and confidence limits."""
    return score.value, standard_error(score), *score_interval(score, level)


def standard_error(score: Score) -> float:
    """The standard error of the score as it is shown."""
    return score.steepness * _loss_error(score, score.trades.swing if score.trades else 0)


def score_interval(score: Score, level: float, loss_error: float | None = None) -> Interval:
    """The confidence limits. Give `loss_error` for a loss that has no bias and this error."""
    limits = [_limits(each, level, loss_error) for each in (score, score.across_splits) if each]
    if cautious := score.cautious:
        limits.append(_limits(cautious, level, loss_error))
    return Interval(min(each.low for each in limits), max(each.high for each in limits))


def _loss_error(score: Score, of_fits: float) -> float:
    """The standard error of the loss. A search's correction is taken to err by half of itself."""
    of_rows = math.sqrt(score.inflation) * score.naive_loss_error
    return math.hypot(of_rows, score.correction / 2, of_fits)


def _freedom(score: Score, influences: list[Floats], inflation: float | None = None) -> float:
    """The degrees of freedom of the variance that these influences give.

    With `inflation`, they are fewer if a few clusters decide the variance. That matters less as the
    clusters' own spread is a smaller part of the whole. It is ignored where it would widen the
    interval by under 2.5%, which costs power and is not needed.
    """
    freedoms = score.freedoms
    if inflation:
        dominant = (max(inflation * influence_freedom(each), 1) for each in influences)
        pairs = zip(dominant, freedoms, strict=False)
        freedoms = [min(few, most) if few < _FEW_CLUSTERS else most for few, most in pairs]
    freedom = min(freedoms)
    if len(influences) > 1 and 0 < (error := influence_error(influences)) < math.inf:
        # Of two clusterings that cross, the one with few clusters may add little to the variance.
        # So each part is widened by its own t, whose square is near z² (1 + 3 / f) at 95%.
        parts = zip(influences, freedoms, strict=True)
        errors = (influence_error([each]) * math.sqrt(1 + 3 / count) for each, count in parts)
        widening = (two_way_error(*errors) / error) ** 2 - 1
        freedom = min(max(3 / max(widening, 1e-12), freedom), max(freedoms))
    return freedom * _CHECKING_FREEDOM if score.pools_groups else freedom


def _limits(score: Score, level: float, loss_error: float | None) -> Interval:
    """Limits that follow the skew: Wilson's for a rate, and on the log scale if positive.

    Without `loss_error`, they then reach from the splits' fits to the fit to all the data.
    """
    loss, metric, tail = score.loss, score.metric, (1 - level) / 2
    if (error := loss_error) is None:
        error = _loss_error(score, score.trades.reach if score.trades else 0)
    if not score.freedom:
        low, high = LOSS_RANGES[metric.support]
    elif unit := _unit_of_rate(score):
        low, high = np.multiply(_rate_limits(score, loss / unit, error / unit, tail), unit)
    else:
        half_width = student(_freedom(score, score.influences, score.inflation), tail) * error
        if loss > 0 and (metric.support == "positive" or score.error_power):
            low, high = _log_limits(score, half_width, error, tail)
        else:
            low, high = loss - half_width, loss + half_width
    if score.pools_groups and score.freedom:
        # A fit that lacks a group errs away from it, which spoils the ranking across splits. With
        # G groups that costs about 2 / √G standard errors: see the cell "signal between groups".
        n_groups = min(score.freedoms[: len(score.truth.design.groupings)]) + 1
        pessimism = 2 * score.naive_loss_error / math.sqrt(n_groups)
        low, high = max(low - pessimism, LOSS_RANGES[metric.support][0]), high - pessimism
    if loss_error is None:
        # A penalised fit learns less than least squares, so the upper limit falls only half way.
        ratio = _full_fit_ratio(score)
        low = min(low, low * min(ratio, 1) * _less_sure_ratio(score))
        high = max(high * max(math.sqrt(ratio), ratio), loss)
        if drift := score.drift:
            moved = low + min(drift, 0), high + max(drift, 0)
            low, high = np.clip(moved, *LOSS_RANGES[metric.support])
        if metric.is_slope:
            low, high = _undiluted(low, high, score.dilution)
    ends: list[Any] = [float(metric.shown(low)), float(metric.shown(high))]
    return Interval(min(ends), max(ends))


def _undiluted(low: float, high: float, dilution: float) -> Limits:
    """A slope's limits, reaching to those of log odds without the splits' extra noise.

    Such noise adds to their variance, which is the slope's denominator, and not to its numerator.
    """
    if dilution == math.inf:
        return LOSS_RANGES["any"]
    return min(low, low * dilution), max(high, high * dilution)


def _log_limits(score: Score, half_width: float, error: float, tail: float) -> Limits:
    """The limits of a positive loss, which lie a factor below and above it."""
    down = up = half_width / score.loss
    if score.error_power:
        # The allowances below for unseen large errors replace the lost degrees of freedom in the
        # upper limit. Unequal weights need both: see the cells "weights, mean loss".
        weights = score.truth.weights
        if weights is None or weights.min() == weights.max():
            up = student(_freedom(score, score.influences), tail) * error / score.loss
        up = max(up, student(score.truth.n_tested - 1, tail) * _cautious_error(score))
        up += min(up, 1) ** 2 * _heavy_tail(score)
    # With very few clusters exp(up) is astronomical, or overflows. So from up = 1, the one point
    # whose tangent passes through 0, the limit grows in proportion to the half-width instead. With
    # 2 groups, in the coverage tests, it stays below 200 times the loss, and still covers.
    ratio = max(math.exp(up) if up < 1 else math.e * up, _unseen_cluster_ratio(score, tail))
    return score.loss * math.exp(-down), score.loss * ratio


def _full_fit_ratio(score: Score) -> float:
    """The loss of the fit to all the data, over that of a split's fit."""
    metric = score.metric
    has_floor = score.error_power or metric.support != "any" or metric.form == "complement"
    if not (has_floor and score.instability):
        return 1.0
    return score.instability.full_fit_ratio ** ((score.error_power or 2) / 2)


def _less_sure_ratio(score: Score) -> float:
    """How much lower the loss would be if the fit to all the data were less sure than the splits'.

    The scale of the log odds is lowered by two standard errors. Where the classes nearly separate,
    the splits' fits are far too sure, and a few more rows can end that. See the cells "nearly
    separable".
    """
    metric, chances = score.metric, score.prediction.probabilities
    if chances is None or not (metric.pooled and metric.needs in ("probabilities", "scores")):
        return 1.0
    if not (fit := score.instability) or fit.leverage < _SEPARATING_LEVERAGE:
        return 1.0
    if not (loss := metric.average(score.truth, score.terms)) > 0:
        return 1.0
    change = 2 * confidence_error(fit.table, score.prediction)
    less_sure = softmax(math.exp(-change) * np.log(likelihood_floor(chances)), axis=1)
    try:
        lower = metric.loss(score.truth, replace(score.prediction, probabilities=less_sure))
    except InputError:
        return 1.0
    return lower / loss if 0 < lower < loss else 1.0


def _cautious_error(score: Score) -> float:
    """The relative error of the loss, drawn towards that of heavy tails.

    A small sample often lacks the rare, large errors, and so understates its own uncertainty.
    """
    count = score.truth.n_real_rows or score.truth.n_tested
    seen = count * (score.naive_loss_error / score.loss) ** 2
    prior = _PRIOR_VARIANCE * (score.noise_power / 2) ** 2
    return math.sqrt((seen + _PRIOR_ROWS * prior / count) / (count + _PRIOR_ROWS))


def _heavy_tail(score: Score) -> float:
    """The share of the squared errors' variance that normal errors would not have.

    Heavy tails make a loss more skewed than its logarithm allows for. Without this, the cell "least
    squares, uneven noise, 100 × 8" covers 92%.
    """
    truth = score.truth
    if not truth.has_residuals:
        return 0.0
    some = slice(None, None, len(truth.y) // _AMPLE_ROWS + 1)
    errors = truth.y[some] - score.prediction.values[some]
    squares = np.square(errors / (abs(errors).max() or 1))
    if truth.weights is not None:
        squares = squares.T * truth.shares[some]
    normal = 2 * squares.mean() ** 2
    return 1 - normal / max(squares.var(), normal) if normal else 0.0


def _unseen_cluster_ratio(score: Score, tail: float) -> float:
    """How many times the loss may be what was seen, if no cluster with a large effect was met.

    A few clusters with small effects have a small loss and a small spread, and so mislead
    twice. The part of the squared error that they share gets the upper limit of a variance.
    """
    truth, excesses = score.truth, []
    for clusters in truth.clusterings[:2]:
        if score.error_power and truth.has_residuals and clusters.count <= _FEW_CLUSTERS:
            part, count = clusters.shared_part(truth.y - score.prediction.values, truth.shares)
            # A search is flattered by the clusters that it met, so its correction is shared too.
            # In a panel it counts once, for the groups: see the cell "tune, groups + time".
            if not (truth.design.is_panel and clusters is truth.clusterings[1]):
                part += (1 - part) * max(score.correction, 0) / score.loss
            excesses.append(part * (_variance_limit(count, tail) - 1))
    return (1 + math.hypot(*excesses)) ** (score.noise_power / 2)


def _variance_limit(freedom: float, tail: float) -> float:
    """The upper limit of a normal variance, over its estimate, by the ratio of likelihoods.

    That interval is shorter than one with equal tails: for 8 values it reaches 3.3 times the
    estimate, and not 3.7. With Bartlett's correction b, x = 1 / limit solves x - 1 - log x = b z².
    """
    deviance = NORMAL.inv_cdf(tail) ** 2 * (1 + 1 / (3 * freedom)) / freedom
    return float(-1 / lambertw(-math.exp(-1 - deviance)).real)


def _unit_of_rate(score: Score) -> float:
    """What the loss is divided by to give a rate, or 0 if it is no multiple of one."""
    metric, truth, chances = score.metric, score.truth, score.prediction.probabilities
    if metric.support == "rate":
        return 1.0
    if truth.classes is None:
        return 0.0
    if metric.per_row and chances is not None and _is_certain(chances):
        # A model that is always certain, as a deep tree is, pays the same for each mistake.
        wrong = np.eye(len(truth.classes))[truth.y - 1]
        return metric.loss(truth, replace(score.prediction, probabilities=wrong))
    shown = metric.shown(score.terms)  # a user's function may give each row 0 or 1
    if metric.support == "any" and (np.minimum(abs(shown), abs(shown - 1)) < 1e-6).all():
        return -1.0 if metric.form == "negative" else 1.0
    return 0.0


def _is_certain(chances: Floats) -> bool:
    """Whether each row gives all its probability to one class. The first row usually settles it."""
    return np.count_nonzero(chances[0]) == 1 and np.count_nonzero(chances) == len(chances)


def _rate_limits(score: Score, rate: float, error: float, tail: float) -> Limits:
    """Wilson's limits, for as many trials as would give the rate this standard error."""
    # The fit to all the data is judged on only as many trials as it would have made.
    metric, trials = score.metric, _n_trials(score, rate, error**2) / max(score.dilution, 1)
    # They allow for few errors, but not for the few rows of a class that decide an AUC. Without
    # fewer degrees of freedom, ten positive rows in all are covered 91% of the time.
    freedom = _freedom(score, score.influences, None if metric.pooled else 1)
    low, high = wilson(rate, trials, student(freedom, tail))
    events, others = rate * trials, (1 - rate) * trials
    # If one split's fit always gives the same class, so may the fit to all the data, and then a few
    # events do not show that it has any. See the cells "ratios, groups, no signal".
    may_vanish = score.trades and score.trades.has_constant_fit
    if metric.pooled and 0 < events < _FEW_EVENTS:
        low = 0.0 if may_vanish else min(low, betaincinv(events, others + 1, 2 * tail))
    if metric.pooled and 0 < others < _FEW_EVENTS:
        high = 1.0 if may_vanish else max(high, 1 - betaincinv(others, events + 1, 2 * tail))
    return low, high


def _n_trials(score: Score, rate: float, variance: float) -> float:
    """How many independent trials would give a rate this variance."""
    truth = score.truth
    if variance > 1e-20 and 0 < rate < 1:  # a smaller variance is only rounding
        matching = rate * (1 - rate) / variance
        return min(matching, score.metric.most_trials(truth) / score.inflation)
    n_clusters = min(clusters.count for clusters in truth.clusterings)
    return min(score.metric.n_trials(truth, score.prediction), n_clusters) / score.inflation


def difference(score: Score, baseline: Score, level: float) -> Difference:
    """The difference of two scores on the same splits.

    Where they are also taken across the splits, or with caution, all versions must agree on a
    difference.
    """
    gap, low, high, pvalue = _paired(score, baseline, level)
    versions = []
    if score.across_splits and baseline.across_splits:
        versions.append((score.across_splits, baseline.across_splits))
    if score.shortfall or baseline.shortfall:
        versions.append((score.cautious or score, baseline.cautious or baseline))
    for pair in versions:
        other_gap, other_low, other_high, other_pvalue = _paired(*pair, level)
        pvalue = max(pvalue, other_pvalue) if gap * other_gap > 0 else 1.0
        low, high = min(low, other_low), max(high, other_high)
    return gap, low, high, pvalue


def error_of_gap(score: Score, baseline: Score, influences: list[Floats]) -> tuple[float, float]:
    """The standard error and degrees of freedom of a gap in values, from its influences."""
    inflation = score.inflation_of_gap(baseline)
    trades = score.trades.less(baseline.trades) if score.trades else baseline.trades
    of_fits = score.steepness * trades.reach if trades else 0
    error = math.hypot(math.sqrt(inflation) * influence_error(influences), of_fits)
    return error, _freedom(score, influences, inflation)


def _error_of_dilution(score: Score) -> float:
    """What `dilution` adds to the error of a gap: a rate has fewer trials, and a slope grows."""
    growth = score.dilution ** (2 if score.metric.is_slope else 1)
    return math.sqrt(growth - 1) * standard_error(score) if growth > 1 else 0.0


def _paired(score: Score, baseline: Score, level: float) -> Difference:
    """A paired t test over the clusters, with the variance inflated for overlapping fits."""
    gap = score.value - baseline.value
    if not score.freedom or math.inf in (score.dilution, baseline.dilution):
        return gap, -math.inf, math.inf, 1.0
    gradient, baseline_gradient = (each.metric.derivative(each.loss) for each in (score, baseline))
    pairs = zip(score.influences, baseline.influences, strict=True)
    influences = [gradient * a - baseline_gradient * b for a, b in pairs]
    error, freedom = error_of_gap(score, baseline, influences)
    rounding = abs(score.metric.shown(score.loss + score.rounding) - score.value)
    if abs(gap) <= rounding and error <= rounding:
        return 0.0, 0.0, 0.0, 1.0
    error = math.hypot(error, _error_of_dilution(score), _error_of_dilution(baseline))
    half_width = student(freedom, (1 - level) / 2) * error
    # The gap between the fits to all the data, which learn unequally from the rows held out.
    full = [each.loss * _full_fit_ratio(each) + each.drift for each in (score, baseline)]
    if score.metric.is_slope:
        full = [each.loss * each.dilution for each in (score, baseline)]
    less_sure = np.multiply(full, [_less_sure_ratio(each) for each in (score, baseline)])
    gaps = [gap, *(float(np.subtract(*score.metric.shown(np.array(p)))) for p in (full, less_sure))]
    least, most = min(gaps), max(gaps)
    pvalue = 2 * stdtr(freedom, -max(least, -most, 0) / error) if error else 0.0
    if error <= rounding:
        # All the clusters show the same gap. By the sign test, n of them agree with a chance
        # of 2^(1 - n), so the p-value can be no smaller.
        pvalue = max(pvalue, 2.0**-score.freedom)
        if pvalue >= 1 - level:
            half_width = math.inf
    return gap, least - half_width, most + half_width, float(pvalue)
