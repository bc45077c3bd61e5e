"""A cross-validated score and its uncertainty."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import chdtri, stdtr

from refold.data.types import Floats
from refold.inference.interval import Interval, student, wilson
from refold.inference.variance import effective_count, influence_error, influence_freedom
from refold.scoring.heldout import Clusters, Prediction, Truth
from refold.scoring.metrics import Metric

_MOST_CROWDING = 0.95
# The variance of squared errors over their mean: 2 for normal errors, and 5 for Laplace's. The
# study's validation set of 20 rows needs the latter.
_PRIOR_ROWS, _PRIOR_VARIANCE = 40, 5
# A split's AUC is off by this share of the gap between the AUC within groups and that across.
_FEW_RELATED_PAIRS = 0.1
_FEW_CLUSTERS = 50  # with more, their own spread is a safe guide


@dataclass(frozen=True, eq=False)
class Score:
    """One model's loss by one metric. The `terms` are NaN in splits where it is undefined."""

    metric: Metric
    truth: Truth
    prediction: Prediction
    terms: Floats
    loss: float
    n_coefficients: float = 0  # of a least-squares fit; fewer, in effect, under a penalty
    correction: float = 0  # added to the loss for having been picked, and as unsure as it is large

    @classmethod
    def of(cls, metric: Metric, truth: Truth, prediction: Prediction) -> "Score":
        with np.errstate(all="ignore"):
            terms = metric.terms(truth, prediction)
            return cls(metric, truth, prediction, terms, metric.average(truth, terms))

    @property
    def value(self) -> float:
        return float(self.metric.shown(self.loss))

    @property
    def rounding(self) -> float:
        """Losses this close are tied. Near 0, rounding follows the size of a poor model's loss."""
        shuffled = replace(self.truth, y=np.random.default_rng(0).permutation(self.truth.y))
        with np.errstate(all="ignore"):
            poor = self.metric.loss(shuffled, self.prediction)
        return 1e-10 * abs(self.loss) + 1e-13 * abs(np.nan_to_num(poor, posinf=0, neginf=0))

    @property
    def undefined_share(self) -> float:
        return 0.0 if self.metric.pooled else float(np.isnan(self.terms).mean())

    @cached_property
    def fold_values(self) -> Floats:
        with np.errstate(all="ignore"):
            losses = self.metric.fold_losses(self.truth, self.prediction, self.terms)
            return self.metric.shown(losses)

    def influence(self, clusters: Clusters) -> Floats:
        return self.metric.influence(self.truth, self.prediction, self.terms, clusters)

    @cached_property
    def _clusterings(self) -> tuple[Clusters, ...]:
        return self.metric.clusterings(self.truth)

    @cached_property
    def _shares(self) -> list[Floats]:
        return [clusters.sum(self.truth.shares) for clusters in self._clusterings]

    @cached_property
    def _influences(self) -> list[Floats]:
        """Enlarged for each cluster's pull on the mean, so that its squares sum to the variance."""
        if not self._freedom:
            return [np.full(1, np.nan)]
        pairs = zip(self._clusterings, self._shares, strict=True)
        return [self.influence(clusters) / np.sqrt(1 - shares) for clusters, shares in pairs]

    @cached_property
    def _freedom(self) -> float:
        """Clusters of unequal weight count as fewer. One alone gives none."""
        count = min(map(effective_count, self._shares))
        return max(count - 1, 1) if count > 1 + 1e-9 else 0

    @property
    def naive_spread(self) -> float:
        """The standard deviation of the loss, if the clusters' errors were independent."""
        return influence_error(self._influences)

    @cached_property
    def _crowding(self) -> tuple[float, float]:
        """A least-squares fit's coefficients for each row: in a split, and on all the data."""
        truth = self.truth
        if not (truth.complementary and self.n_coefficients):
            return 0.0, 0.0
        n_train = truth.design.n_rows - len(truth.y) / (len(truth.bounds) - 1)
        share = min(self.n_coefficients / n_train, _MOST_CROWDING)
        return share, share * n_train / truth.design.n_rows

    @property
    def inflation(self) -> float:
        """How much the variance grows because tested rows also train the other splits' fits.

        It is 1 plus the share of the rows that are tested, so 2 for K folds. Nadeau and Bengio's
        (2003) factor, 1 + K / (K - 1), falls to that as K grows. Least squares with g coefficients
        a row may need more: 1 / (1 - g) for the noise in the held-out errors, and g / (1 - g) for
        that in the true error of the fit to all the data.
        """
        truth, (in_split, in_all) = self.truth, self._crowding
        if len(truth.bounds) == 2:
            return 1.0
        tested = truth.tested_share
        if self.metric.needs == "model":  # its clusters are splits, which repeats only multiply
            tested *= len(truth.y) / truth.n_tested
        return max(1 + tested, 1 / (1 - in_split) + in_all / (1 - in_all))

    @property
    def naive_error(self) -> float:
        return abs(self.metric.slope(self.loss)) * self.naive_spread

    @property
    def spread(self) -> float:
        """The standard deviation of the loss."""
        return math.hypot(math.sqrt(self.inflation) * self.naive_spread, self.correction)

    @property
    def standard_error(self) -> float:
        return abs(self.metric.slope(self.loss)) * self.spread

    @property
    def fold_error(self) -> float:
        """The textbook's sd / √K of the folds' scores, where there are such."""
        truth, n_splits = self.truth, len(self.truth.bounds) - 1
        if 1 < n_splits < len(truth.y) and np.isfinite(self.fold_values).all():
            repeats = len(truth.y) / truth.n_tested
            return float(self.fold_values.std(ddof=1) / math.sqrt(n_splits / repeats))
        return self.naive_error

    @cached_property
    def across_splits(self) -> "Score | None":
        """The score of all the held-out rows at once, where splits of few groups call for it.

        A split's AUC then ranks rows mostly within a group, and says little of how new groups rank
        against each other. The pooled one does, but mixes the scales of different fits.
        """
        metric, truth = self.metric, self.truth
        if metric.pooled or metric.needs == "model" or len(truth.bounds) == 2:
            return None
        if truth.related_pairs <= _FEW_RELATED_PAIRS:
            return None
        pooled = Score.of(metric.across_splits(), truth, self.prediction)
        shift = self.loss - metric.average(truth, self.terms)  # by a search, or the .632 rule
        return replace(pooled, loss=pooled.loss + shift, correction=self.correction)

    def interval(self, level: float, spread: float | None = None) -> Interval:
        """The confidence limits. A `spread` that is given is about a loss that has no bias."""
        limits = [own._limits(level, spread) for own in (self, self.across_splits) if own]
        return Interval(min(own.low for own in limits), max(own.high for own in limits))

    def _limits(self, level: float, spread: float | None) -> Interval:
        """They follow the skew: Wilson's for a rate, and on the log scale if positive."""
        loss, support, tail = self.loss, self.metric.support, (1 - level) / 2
        error = self.spread if spread is None else spread
        if not self._freedom:
            low, high = {"rate": (0, 1), "positive": (0, np.inf), "any": (-np.inf, np.inf)}[support]
        elif support == "rate":
            low, high = wilson(loss, self._n_trials(error**2), student(self._freedom, tail))
        elif self._counts_rows:
            limits = wilson(abs(loss), self._n_trials(error**2), student(self._freedom, tail))
            low, high = np.multiply(limits, -1 if self.metric.greater_is_better else 1)
        else:
            # Overlapping fits and a few dominant clusters each call for width: the greater decides.
            t, few = student(self._freedom, tail), min(map(influence_freedom, self._influences))
            reach = max(t * error, student(few, tail) * self.naive_spread)
            low, high = loss - reach, loss + reach
            if loss > 0 and (support == "positive" or self._power):
                down, up = reach / loss, max(reach / loss, t * self._wary_spread())
                # The width already allows for a bias of a tenth of its reach.
                gain = min(self._gain() * (1 + down / 10), 1) if spread is None else 1
                # Past a factor of e the upper limit follows its tangent, so that it stays usable.
                ratio = max(math.exp(up) if up < 1 else math.e * up, self._unmet_ratio(tail))
                high = loss * max(gain * ratio, 1)
                low = loss * gain * math.exp(-down)
        ordered: list[Any] = sorted(float(self.metric.shown(limit)) for limit in (low, high))
        return Interval(*ordered)

    @property
    def _counts_rows(self) -> bool:
        """Whether a user's function is a share of the rows, as an error rate is."""
        if self.metric.support != "any" or self.truth.classes is None:
            return False
        shown = self.metric.shown(self.terms)
        return bool((np.minimum(abs(shown), abs(shown - 1)) < 1e-6).all())

    @cached_property
    def _power(self) -> float:
        return self.metric.error_power(self.truth, self.prediction)

    def _gain(self) -> float:
        """The loss of the fit to all the data over a split's. Squared error goes as 1 / (1 - g)."""
        in_split, in_all = self._crowding
        return ((1 - in_split) / (1 - in_all)) ** (self._power / 2)

    def _wary_spread(self) -> float:
        """Relative to the loss. A small validation set often lacks the rare, large errors."""
        count = self.truth.n_tested
        if count == self.truth.design.n_rows or not self._power:
            return 0.0
        seen = count * (self.naive_spread / self.loss) ** 2
        prior = _PRIOR_VARIANCE * (self._power / 2) ** 2
        return math.sqrt((seen + _PRIOR_ROWS * prior / count) / (count + _PRIOR_ROWS))

    def _unmet_ratio(self, tail: float) -> float:
        """How many times the loss may be what was seen, if no cluster with a large effect was met.

        A few clusters with small effects have a small loss and a small spread, and so mislead
        twice. The part of the squared error that they share gets a variance's chi-squared limit.
        """
        truth, excess = self.truth, []
        for clusters in truth.clusterings[:2]:
            if self._power and truth.has_residuals and clusters.count <= _FEW_CLUSTERS:
                residuals = truth.y - self.prediction.values
                part, count = clusters.shared_part(residuals, truth.shares)
                excess.append(part * (count / chdtri(count, 1 - tail) - 1))
        return (1 + math.hypot(*excess)) ** (self._power / 2)

    def _n_trials(self, variance: float) -> float:
        """How many independent trials would give a rate this variance."""
        rate = abs(self.loss)
        if variance > 1e-20 and 0 < rate < 1:
            matching = rate * (1 - rate) / variance
            if not self.metric.per_row:
                return matching
            return min(matching, self.truth.n_tested / self.inflation)
        n_clusters = min(clusters.count for clusters in self.truth.clusterings)
        return min(self.metric.n_trials(self.truth, self.prediction), n_clusters) / self.inflation


def difference(score: Score, baseline: Score, level: float) -> tuple[float, ...]:
    """The difference of two scores on the same splits, its limits and its p-value."""
    gap, low, high, pvalue = _paired(score, baseline, level)
    if score.across_splits is None or baseline.across_splits is None:
        return gap, low, high, pvalue
    pooled, pooled_low, pooled_high, other = _paired(
        score.across_splits, baseline.across_splits, level
    )
    pvalue = max(pvalue, other) if gap * pooled > 0 else 1.0
    return gap, min(low, pooled_low), max(high, pooled_high), pvalue


def _paired(score: Score, baseline: Score, level: float) -> tuple[float, ...]:
    gap = score.value - baseline.value
    if not (freedom := score._freedom):
        return gap, -math.inf, math.inf, 1.0
    own, base = (
        [s.metric.slope(s.loss) * each for each in s._influences] for s in (score, baseline)
    )
    spread = influence_error(list(map(np.subtract, own, base)))
    error = math.sqrt(max(score.inflation, baseline.inflation)) * spread
    rounding = abs(score.metric.shown(score.loss + score.rounding) - score.value)
    if abs(gap) <= rounding and error <= rounding:
        return 0.0, 0.0, 0.0, 1.0
    reach = student(freedom, (1 - level) / 2) * error
    pvalue = 2 * stdtr(freedom, -abs(gap) / error) if error else 0.0
    if error <= rounding:
        # Not even clusters that all agree are rarer than that many heads in a row.
        pvalue = max(pvalue, 2.0**-freedom)
        reach = reach if pvalue < 1 - level else math.inf
    return gap, gap - reach, gap + reach, float(pvalue)
