"""What a search needs of many candidates' scores, from array operations on them all.

On few rows, making a `Score` for each candidate takes longer than a shortcut takes to fit it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from refold.data.types import Array, Floats
from refold.engine.lazy import altered
from refold.scoring.heldout import Clusters, Prediction, Truth
from refold.scoring.metrics import Metric, NamedMetric

_FARTHEST = 1e100  # a loss beyond this, or its reciprocal, may have squares that are no floats


@dataclass(frozen=True, eq=False)
class ScoreBatch:
    """Scores by a plain mean, with a line for each candidate. It mirrors `Score`."""

    metric: Metric
    truth: Truth
    terms: Floats  # (candidates, predictions)
    losses: Floats
    steepness: Floats

    @classmethod
    def of(cls, metric: Metric, truth: Truth, predictions: Sequence[Prediction]) -> Self | None:
        """None unless the metric, the design and every candidate's loss are of the plain kind."""
        is_mean = isinstance(metric, NamedMetric) and metric.per_row and metric.pooled
        has_error = _has_folds(truth) or (truth.clusterings[0].codes is None and len(truth.y) > 1)
        if not (is_mean and has_error and truth.weights is None and truth.y.ndim == 1):
            return None
        # Each term depends on its own row alone, so the candidates can be laid end to end.
        outputs = np.concatenate([each.read(metric.needs) for each in predictions])
        repeated = altered(truth, y=np.concatenate([truth.y] * len(predictions)))
        with np.errstate(all="ignore"):
            terms = metric.terms(repeated, Prediction(outputs, probabilities=outputs))
            terms = np.asarray(terms, dtype=float).reshape(len(predictions), -1)
            losses = terms.sum(axis=1) / len(truth.y)
        if not all(1 / _FARTHEST < loss < _FARTHEST for loss in losses.tolist()):
            return None
        steepness = np.array([abs(metric.derivative(loss)) for loss in losses.tolist()])
        return cls(metric, truth, terms, losses, steepness)

    @property
    def value(self) -> Floats:
        return self.metric.shown(self.losses)

    @property
    def fold_error(self) -> Floats:
        truth, count = self.truth, len(self.truth.y)
        if not _has_folds(truth):
            deviations = self.terms - self.losses[:, np.newaxis]
            squares = np.einsum("ij,ij->i", deviations, deviations)
            return self.steepness * np.sqrt(squares / (count * (count - 1)))
        means = np.add.reduceat(self.terms, truth.bounds[:-1], axis=1) / truth.fold_weights
        spreads = self.metric.shown(means).std(axis=1, ddof=1)
        return spreads / math.sqrt(truth.n_splits / truth.n_repeats)

    def influence(self, bins: Clusters) -> Floats:
        """What each bin adds to each loss, as (bins, candidates)."""
        assert bins.codes is not None
        deviations = (self.terms - self.losses[:, np.newaxis]) * (1 / len(self.truth.y))
        cells = bins.codes + bins.count * np.arange(len(self.terms))[:, np.newaxis]
        sums: Array = np.bincount(cells.ravel(), deviations.ravel(), len(cells) * bins.count)
        return sums.reshape(-1, bins.count).T


def _has_folds(truth: Truth) -> bool:
    return 1 < truth.n_splits < len(truth.y)
