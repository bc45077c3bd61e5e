"""Correcting the scores of a search's winner for its having been picked."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from refold.data.types import Floats
from refold.inference.variance import influence_error
from refold.scoring.heldout import Truth
from refold.scoring.metrics import Metric
from refold.scoring.scores import Score
from refold.scoring.selection import PickingRule, optimism


class SelectionBias:
    """What picking does to one metric, from each bin's influence on each candidate's score.

    The first metric makes the pick, so its influences are kept too.
    """

    def __init__(
        self, metrics: Sequence[Metric], position: int, truth: Truth, n_candidates: int
    ) -> None:
        self._positions = sorted({0, position})
        binnings = [metrics[each].clusterings(truth, ranking=True) for each in self._positions]
        self._clusterings = min(binnings, key=lambda bins: bins[0].count)  # the fewer cost less
        shape = len(self._positions), n_candidates
        self._influences = [np.zeros((bins.count, *shape)) for bins in self._clusterings]

    def add(self, candidate: int, scores: Sequence[Score]) -> None:
        """Record a candidate, given its score by every metric."""
        for influence, bins in zip(self._influences, self._clusterings, strict=True):
            for place, position in enumerate(self._positions):
                score = scores[position]
                influence[:, place, candidate] = score.steepness * score.influence(bins)

    def corrected(self, winner: Score, losses: Floats, rule: PickingRule) -> Score:
        """The winner's score, unbiased. `losses` is (metrics, candidates), on the shown scale."""
        shares = [bins.sum(winner.truth.shares) for bins in self._clusterings]
        bias = optimism(losses[self._positions], *_as_one(self._influences, shares), rule)[-1]
        loss = winner.loss + bias / (winner.steepness or 1)
        if winner.metric.support != "any":
            loss = max(loss, 0)
        if winner.metric.support == "rate":
            loss = min(loss, 1)
        return replace(winner, loss=loss, correction=loss - winner.loss)


def _as_one(influences: Sequence[Floats], shares: Sequence[Floats]) -> tuple[Floats, Floats]:
    """The bins of two crossed groupings as one set, scaled to have the two-way variance."""
    if len(influences) == 1:
        return influences[0], shares[0]
    # Only the differences between candidates move the pick.
    gaps = [each[:, 0] - each[:, 0].mean(axis=1, keepdims=True) for each in influences]
    scale = influence_error(gaps) / (influence_error([np.concatenate(gaps[:2])]) or 1)
    return scale * np.concatenate(influences[:2]), np.concatenate(shares[:2]) / 2
