"""The .632 and .632+ rules, which blend the out-of-bag score with the apparent one."""

from dataclasses import replace

import numpy as np

from refold.scoring.heldout import Prediction, Truth
from refold.scoring.metrics import Metric
from refold.scoring.scores import Score

_OUT_OF_BAG_SHARE = 0.632
_MOST_SHIFTS = 200
_AMPLE_PAIRS = 2**22  # of a target and a prediction; they give the loss of chance within 0.1%


def point_632(score: Score, everyone: Truth, plus: bool) -> Score:
    """An out-of-bag score drawn towards the apparent one (Efron and Tibshirani, 1997)."""
    fitted = score.prediction.apparent
    assert fitted is not None
    apparent, out_of_bag, share = score.metric.loss(everyone, fitted), score.loss, _OUT_OF_BAG_SHARE
    loss = (1 - share) * apparent + share * out_of_bag
    if plus:
        chance = _no_information(score.metric, everyone, fitted)
        capped = min(out_of_bag, chance)
        rate = (capped - apparent) / (chance - apparent) if capped > apparent else 0.0
        loss += (capped - apparent) * share * (1 - share) * rate / (1 - (1 - share) * rate)
    return replace(score, loss=loss)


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
