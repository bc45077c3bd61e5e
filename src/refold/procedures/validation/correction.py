"""Correcting the scores of a search's winner for its having been picked."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from refold.data.types import Floats, Ints
from refold.inference.variance import influence_error
from refold.scoring.heldout import Truth
from refold.scoring.metrics import Metric
from refold.scoring.scores import Score
from refold.scoring.selection import optimism


class Correction:
    """For one metric, each bin's influence on each candidate: by it and by the one that picks."""

    def __init__(self, metrics: Sequence[Metric], metric: int, truth: Truth, count: int) -> None:
        self._metrics = sorted({0, metric})
        options = [metrics[at].clusterings(truth, ranking=True) for at in self._metrics]
        self._bins = min(options, key=lambda bins: bins[0].count)  # the fewer cost less
        self._influences = [np.zeros((bins.count, len(options), count)) for bins in self._bins]

    def add(self, candidate: int, scores: Sequence[Score]) -> None:
        for influence, bins in zip(self._influences, self._bins, strict=True):
            for place, score in enumerate(scores[at] for at in self._metrics):
                influence[:, place, candidate] = _steepness(score) * score.influence(bins)

    def applied(self, winner: Score, losses: Floats, slack: Floats, preference: Ints) -> Score:
        """`losses` is (metrics, candidates), on the scale that is shown."""
        shares = [bins.sum(winner.truth.shares) for bins in self._bins]
        bins = _as_one(self._influences, shares)
        gain = optimism(losses[self._metrics], *bins, slack, preference)[-1]
        loss, support = winner.loss + gain / (_steepness(winner) or 1), winner.metric.support
        loss = loss if support == "any" else max(loss, 0)
        loss = min(loss, 1) if support == "rate" else loss
        return replace(winner, loss=loss, correction=loss - winner.loss)


def _as_one(influences: Sequence[Floats], shares: Sequence[Floats]) -> tuple[Floats, Floats]:
    """The bins of two crossed groupings as one set, scaled to have the two-way variance."""
    if len(influences) == 1:
        return influences[0], shares[0]
    # Only the differences between candidates move the pick.
    gaps = [own[:, 0] - own[:, 0].mean(axis=1, keepdims=True) for own in influences]
    scale = influence_error(gaps) / (influence_error([np.concatenate(gaps[:2])]) or 1)
    return scale * np.concatenate(influences[:2]), np.concatenate(shares[:2]) / 2


def _steepness(score: Score) -> float:
    return abs(score.metric.slope(score.loss))
