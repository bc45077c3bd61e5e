"""The rule that picks among candidates, and the correction of the winner's score for that."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from refold.data.types import Floats, Ints, Mask
from refold.engine.blas import one_blas_thread
from refold.inference.variance import influence_error
from refold.scoring.batches import ScoreBatch
from refold.scoring.heldout import Truth
from refold.scoring.metrics import Metric
from refold.scoring.score_intervals import LOSS_RANGES
from refold.scoring.scores import Score

_DRAWS = 400  # of the bins; the mean over this many has a twentieth of the error of one draw
_ROUNDING = 1e-12  # losses that differ by less, relatively, are tied


class PickingRule(NamedTuple):
    """Takes the most preferred candidate whose loss is within the best one's tolerance."""

    tolerances: Floats | None  # for rule="1se", each candidate's standard error
    preference: Ints  # the candidates, the most preferred first
    # Those that no race dropped. The others' losses are partly a leader's, and so seem too near.
    finished: Mask

    def pick(self, losses: Floats) -> Ints:
        """The pick for each column of `losses`, which has a row for each candidate."""
        least = losses.min(axis=0)
        reach = least + _ROUNDING * abs(least)
        if self.tolerances is not None:
            tolerance = self.tolerances[losses.argmin(axis=0)]
            reach = reach + np.multiply.outer(self.finished[self.preference], tolerance)
        is_near = losses.take(self.preference, axis=0) <= reach
        return self.preference[is_near.argmax(axis=0)]


class SelectionBias:
    """What picking does to one metric, from each bin's influence on each candidate's score.

    The first metric makes the pick, so its influences are kept too.
    """

    def __init__(self, truth: Truth, metrics: Sequence[Metric], position: int, count: int) -> None:
        self._positions = sorted({0, position})
        binnings = [metrics[each].clusterings(truth, ranking=True) for each in self._positions]
        self._clusterings = min(binnings, key=lambda bins: bins[0].count)  # the fewer cost less
        shape = len(self._positions), count
        self._influences = [np.zeros((bins.count, *shape)) for bins in self._clusterings]

    def add(self, candidate: int | slice, scores: Sequence[Score | ScoreBatch]) -> None:
        """Record a candidate or a batch of them, given the score by every metric."""
        for influence, bins in zip(self._influences, self._clusterings, strict=True):
            for place, position in enumerate(self._positions):
                score = scores[position]
                influence[:, place, candidate] = score.steepness * score.influence(bins)

    def corrected(
        self, scores: Sequence[Score], losses: Floats, rule: PickingRule, picked: int
    ) -> Score:
        """The winner's score, unbiased. `losses` is (metrics, candidates), on the shown scale."""
        winner = scores[self._positions[-1]]
        shares = [bins.sum(winner.truth.shares) for bins in self._clusterings]
        bias = _optimism(losses[self._positions], *_as_one(self._influences, shares), rule, picked)
        lowest, highest = LOSS_RANGES[winner.metric.support]
        loss = min(max(winner.loss + bias / (winner.steepness or 1), lowest), highest)
        return replace(winner, loss=loss, correction=loss - winner.loss)


def _as_one(influences: Sequence[Floats], shares: Sequence[Floats]) -> tuple[Floats, Floats]:
    """The bins of two crossed groupings as one set, scaled to have the two-way variance."""
    if len(influences) == 1:
        return influences[0], shares[0]
    # Only the differences between candidates move the pick.
    gaps = [each[:, 0] - each[:, 0].mean(axis=1, keepdims=True) for each in influences]
    scale = influence_error(gaps) / (influence_error([np.concatenate(gaps[:2])]) or 1)
    return scale * np.concatenate(influences[:2]), np.concatenate(shares[:2]) / 2


def _optimism(
    losses: Floats, influence: Floats, shares: Floats, rule: PickingRule, winner: int
) -> float:
    """By the last metric, how much worse than its loss the winner is likely to be if picked.

    Bins are resampled; the pick is made in the bag, by the first metric, and scored out of it
    (Tsamardinos and others, 2018). `losses` is (metrics, candidates), `influence` is (bins,
    metrics, candidates), and `shares` are the bins' parts of the weight.
    """
    bags = _bags(len(shares))
    with one_blas_thread():
        totals, sums = shares @ bags, influence.reshape(len(shares), -1).T @ bags
    if not (has_both := totals.min(axis=0) > 0).all():
        totals, sums = totals[:, has_both], sums[..., has_both]
    if not sums.size:
        return 0.0
    inside, outside = sums.reshape(2, *losses.shape, -1)
    picks = rule.pick(losses[0, :, np.newaxis] + inside[0] / totals[0])
    # The winner's own mean out of the bag is its loss, so subtracting it removes only noise.
    noise = (outside[:, picks, np.arange(len(picks))] - outside[:, winner]) / totals[1]
    gains = (losses[:, picks] - losses[:, winner, np.newaxis] + noise).sum(axis=1) / len(picks)
    return gains[-1] if gains[0] > 0 else 0.0


@lru_cache(maxsize=8)
def _bags(n_bins: int) -> Floats:
    """How often each bin is in each draw, and whether it is left out. Any fixed draws serve."""
    counts = np.random.default_rng(0).multinomial(n_bins, np.full(n_bins, 1 / n_bins), _DRAWS)
    return np.array([counts.T, counts.T == 0], dtype=float)
