"""The .632 and .632+ rules, which blend the out-of-bag score with the apparent one."""

from dataclasses import replace

import numpy as np

from refold.scoring.heldout import Prediction, Truth
from refold.scoring.metrics import Metric
from refold.scoring.scores import Score

_WEIGHT = 0.632  # of the out-of-bag loss: 1 - 1/e, the chance that a row is in a given bag
# These two limit the cost of the no-information loss, which is a mean over all pairs of rows.
_MOST_SHIFTS = 200
_AMPLE_PAIRS = 2**22  # a mean of so many has a standard error of 1/2048 of their deviation


def point_632(score: Score, all_rows: Truth) -> Score:
    """An out-of-bag score drawn towards the apparent one (Efron, 1983)."""
    apparent = score.metric.loss(all_rows, _apparent_prediction(score))
    return replace(score, loss=(1 - _WEIGHT) * apparent + _WEIGHT * score.loss)


def point_632_plus(score: Score, all_rows: Truth) -> Score:
    """The .632 score, drawn back the more the model overfits (Efron and Tibshirani, 1997)."""
    prediction = _apparent_prediction(score)
    apparent = score.metric.loss(all_rows, prediction)
    chance = _no_information(score.metric, all_rows, prediction)
    gap = min(score.loss, chance) - apparent
    overfitting = gap / (chance - apparent) if gap > 0 else 0.0
    extra = gap * _WEIGHT * (1 - _WEIGHT) * overfitting / (1 - (1 - _WEIGHT) * overfitting)
    return replace(score, loss=point_632(score, all_rows).loss + extra)


def _apparent_prediction(score: Score) -> Prediction:
    assert score.prediction.apparent is not None
    return score.prediction.apparent


def _no_information(metric: Metric, truth: Truth, prediction: Prediction) -> float:
    """The mean loss when targets are paired with other rows' predictions: all pairs, if few."""
    count = len(truth.y)
    order = np.random.default_rng(truth.seed).permutation(count)
    losses, n_shifts = [], min(count, _MOST_SHIFTS, _AMPLE_PAIRS // count + 1)
    # A shift of 0 pairs each row with its own prediction, which is rare among all the pairs.
    for shift in (2 * np.arange(n_shifts) + 1) * count // (2 * n_shifts):
        other = np.empty_like(order)
        other[order] = np.roll(order, shift)
        weights = None if truth.weights is None else truth.weights * truth.weights[other]
        losses.append(metric.loss(replace(truth, y=truth.y[other], weights=weights), prediction))
    return float(np.mean(losses))
