"""A cross-validated score, and each cluster's influence on it."""

import math
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from refold.data.types import Floats
from refold.engine.lazy import unlocked_property
from refold.inference.variance import effective_count, influence_error
from refold.scoring.dilution import dilution
from refold.scoring.heldout import Clusters, Prediction, Truth
from refold.scoring.instability import Instability, added_variance
from refold.scoring.metrics import Metric
from refold.scoring.trades import Trades

# AUC is a mean over pairs of rows. So if a share s of a split's pairs lie within a group, its AUC
# is off by s times the gap between the AUC within groups and that across them. Up to this share,
# that is at most a tenth of the gap, and is ignored.
_FEW_RELATED_PAIRS = 0.1


@dataclass(frozen=True, eq=False)
class Score:
    """One model's loss by one metric. A loss is lower when better, whatever the metric shows."""

    metric: Metric
    truth: Truth
    prediction: Prediction
    terms: Floats  # one for each held-out prediction; NaN in splits where the metric is undefined
    loss: float
    correction: float = 0  # the part of the loss that was added because a search picked the model
    shortfall: float = 0  # what the loss may lack, where a correction for optimism is in doubt
    pools_groups: bool = False  # whether it is another score's `across_splits`, for few groups

    @classmethod
    def of(cls, metric: Metric, truth: Truth, prediction: Prediction) -> "Score":
        with np.errstate(all="ignore"):
            terms = metric.terms(truth, prediction)
            return cls(metric, truth, prediction, terms, metric.average(truth, terms))

    @property
    def value(self) -> float:
        """The score as it is shown."""
        return float(self.metric.shown(self.loss))

    @property
    def steepness(self) -> float:
        """How fast the value changes with the loss, which carries errors from one to the other."""
        return abs(self.metric.derivative(self.loss))

    @property
    def rounding(self) -> float:
        """The distance within which losses are tied. Near 0, a poor model's loss sets its scale."""
        shuffled = replace(self.truth, y=np.random.default_rng(0).permutation(self.truth.y))
        with np.errstate(all="ignore"):
            poor = self.metric.loss(shuffled, self.prediction)
        return 1e-10 * abs(self.loss) + 1e-13 * abs(np.nan_to_num(poor, posinf=0, neginf=0))

    @property
    def undefined_share(self) -> float:
        """The share of the predictions that lie in splits where the metric is undefined."""
        return 0.0 if self.metric.pooled else float(np.isnan(self.terms).mean())

    @unlocked_property
    def error_power(self) -> float:
        """The power of the errors with which the loss grows, or 0 if it is no such loss."""
        return self.metric.error_power(self.truth, self.prediction)

    @property
    def noise_power(self) -> float:
        """The same for the noise in the target, which also raises the denominator of R²."""
        is_relative = self.metric.form == "complement"
        return self.error_power * (max(self.value, 0) if is_relative else 1)

    @unlocked_property
    def fold_values(self) -> Floats:
        """Each split's score, as it is shown."""
        with np.errstate(all="ignore"):
            losses = self.metric.fold_losses(self.truth, self.prediction, self.terms)
            return self.metric.shown(losses)

    @property
    def fold_error(self) -> float:
        """The textbook's sd / √K of the K folds' scores. Without folds, the naive error."""
        truth = self.truth
        if 1 < truth.n_splits < len(truth.y) and np.isfinite(self.fold_values).all():
            n_folds = truth.n_splits / truth.n_repeats
            return float(self.fold_values.std(ddof=1) / math.sqrt(n_folds))
        return self.steepness * self.naive_loss_error

    def influence(self, clusters: Clusters) -> Floats:
        """What each of these clusters adds to the loss, beyond what an average one would."""
        return self.metric.influence(self.truth, self.prediction, self.terms, clusters)

    @unlocked_property
    def influences(self) -> list[Floats]:
        """For each clustering, influences whose squares add up to the variance of the loss.

        Each is enlarged for its cluster's pull on the mean, as n / (n - 1) does for equal ones.
        """
        if not self.freedom:
            return [np.full(1, np.nan)]
        return [self.influence(each) / np.sqrt(1 - shares) for each, shares, _ in self._clusterings]

    @unlocked_property
    def freedoms(self) -> list[float]:
        """Each clustering's degrees of freedom.

        Clusters of unequal weight count as fewer, and one gives none.
        """
        return [max(count - 1, 1) if count > 1 + 1e-9 else 0 for *_, count in self._clusterings]

    @property
    def freedom(self) -> float:
        """The fewest of those."""
        return min(self.freedoms)

    @property
    def naive_loss_error(self) -> float:
        """The standard error of the loss, if the clusters' errors were independent."""
        return influence_error(self.influences)

    @unlocked_property
    def instability(self) -> Instability | None:
        """How the splits' models differ, if they predicted reference rows."""
        return Instability.of(self.metric, self.truth, self.prediction, self.terms)

    @property
    def trades(self) -> Trades | None:
        return self.instability.trades if self.instability else None

    @property
    def drift(self) -> float:
        """What the loss lacks because early forward splits make other mistakes than late ones."""
        return self.trades.drift if self.trades else 0.0

    @unlocked_property
    def dilution(self) -> float:
        """For a ratio, the splits' denominator over that of the fit to all the data."""
        fit = self.instability
        return dilution(self.metric, self.truth, self.prediction, fit) if fit else 1.0

    @unlocked_property
    def inflation(self) -> float:
        """How much the variance grows because tested rows also train the other splits' fits."""
        return self._inflation([self.instability])

    def inflation_of_gap(self, baseline: "Score") -> float:
        """The same, for the difference from another model's score on the same splits."""
        return self._inflation([self.instability, baseline.instability])

    def _inflation(self, fits: list[Instability | None]) -> float:
        truth, count = self.truth, self.truth.n_splits
        if count == 1:
            return 1.0
        inflation = 1 + truth.tested_share * added_variance(fits)
        if self.metric.needs != "model":
            return inflation
        # Such a scorer's clusters are splits. Those that test the same rows vary together, and
        # differ less. For repeated validation sets this is Nadeau and Bengio's (2003) factor.
        copies = float(np.bincount(truth.rows)[truth.rows].mean())
        return inflation * copies * (count - 1) / max(count - copies, 1)

    @property
    def is_within_groups(self) -> bool:
        """Whether many of a split's pairs of rows are of one group."""
        return self.truth.related_pairs > _FEW_RELATED_PAIRS

    @unlocked_property
    def across_splits(self) -> "Score | None":
        """The score of all the held-out rows at once, where splits of few groups call for it.

        A split's AUC then ranks rows mostly within a group, and says little of how new groups rank
        against each other. The pooled one does, but mixes the scales of different fits. A metric
        that a split's few rows flatter calls for it too: without it, the interval of the average
        precision covers too seldom when a class is rare.
        """
        metric, truth = self.metric, self.truth
        can_pool = not metric.pooled and metric.needs != "model" and truth.n_splits > 1
        if not (can_pool and (metric.is_biased_in_splits or self.is_within_groups)):
            return None
        pooled = Score.of(metric.across_splits(), truth, self.prediction)
        shift = self.loss - metric.average(truth, self.terms)  # by a search, or the .632 rule
        loss, for_groups = pooled.loss + shift, self.is_within_groups
        return replace(pooled, loss=loss, correction=self.correction, pools_groups=for_groups)

    @property
    def cautious(self) -> "Score | None":
        """The score with its `shortfall` added, if it has one. It shares the work done so far."""
        if not self.shortfall:
            return None
        found = copy(self)
        vars(found).update(loss=self.loss + self.shortfall, shortfall=0, across_splits=None)
        return found

    @unlocked_property
    def _clusterings(self) -> list[tuple[Clusters, Floats | float, float]]:
        """Each way to cluster the predictions, with its shares of the weight and Kish's count."""
        truth, ways = self.truth, self.metric.clusterings(self.truth)
        if truth.weights is None and ways[0].codes is None:  # a search asks for every candidate
            return [(ways[0], 1 / len(truth.y), float(len(truth.y)))]
        return [(way, shares := way.sum(truth.shares), effective_count(shares)) for way in ways]
