"""The kinds of estimate that `cv` can ask for, among them the .632 rules and the optimism."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refold.scoring.heldout import Prediction, Truth
from refold.scoring.metrics import Metric
from refold.scoring.score_intervals import LOSS_RANGES

_WEIGHT = 0.632  # of the out-of-bag loss: 1 - 1/e, the chance that a row is in a given bag
# These two limit the cost of the no-information loss, which is a mean over all pairs of rows.
_MOST_SHIFTS = 200
_AMPLE_PAIRS = 2**22  # a mean of so many has a standard error of 1/2048 of their deviation
_SMOOTH_SHARE = 2 / 3  # see `cautious_loss`


@dataclass(frozen=True)
class EstimateKind:
    """How a score is made from the splits. The defaults describe ordinary cross-validation."""

    scheme: str = "{}"  # in words, around the name of the splits
    # False if a formula on one fit takes the place of held-out rows. There is then no interval.
    holds_out: bool = True
    out_of_bag: bool = False  # whether it fits to bootstrap samples, and tests the rows left out
    ignores_strata: bool = False
    # Mixes the held-out loss with the apparent one, given all the rows and the fit to all of them.
    blend: Callable[[float, Metric, Truth, Prediction], float] | None = None
    fitted_to: str | None = None  # what the scored model is fitted to, unless the splits say
    # Whether each fit predicts all the rows, as in Harrell's unstratified bootstrap.
    measures_optimism: bool = False


@dataclass(eq=False, kw_only=True)
class ApparentFit(Prediction):
    """The predictions of all the rows by the fit to all of them, and how much they flatter it."""

    optimism: Mapping[str, float]  # for each metric, how much too low the loss is


def point_632(loss: float, metric: Metric, truth: Truth, fitted: Prediction) -> float:
    """An out-of-bag loss drawn towards the apparent one (Efron, 1983)."""
    return (1 - _WEIGHT) * metric.loss(truth, fitted) + _WEIGHT * loss


def point_632_plus(loss: float, metric: Metric, truth: Truth, fitted: Prediction) -> float:
    """The .632 loss, drawn back the more the model overfits (Efron and Tibshirani, 1997)."""
    apparent, chance = metric.loss(truth, fitted), _no_information(metric, truth, fitted)
    gap = min(loss, chance) - apparent
    overfitting = gap / (chance - apparent) if gap > 0 else 0.0
    extra = gap * _WEIGHT * (1 - _WEIGHT) * overfitting / (1 - (1 - _WEIGHT) * overfitting)
    return point_632(loss, metric, truth, fitted) + extra


def less_optimism(loss: float, metric: Metric, truth: Truth, fitted: Prediction) -> float:
    """The apparent loss with its optimism taken out (Harrell, Lee and Mark, 1996)."""
    assert isinstance(fitted, ApparentFit)
    corrected = metric.loss(truth, fitted) + fitted.optimism[metric.name]
    return float(np.clip(corrected, *LOSS_RANGES[metric.support]))


def cautious_loss(corrected: float, apparent: float, out_of_bag: float) -> float:
    """The loss corrected for optimism, moved towards the out-of-bag one if the model memorises.

    Take the optimism as a share of the gap from the apparent loss to the out-of-bag one. For a
    smooth fit the share is 2/3, to first order in coefficients / rows, and the correction is right.
    For a fit that recalls each row the share is 1/e, and the out-of-bag loss is right. In between,
    this interpolates.
    """
    shortfall = _SMOOTH_SHARE * (out_of_bag - apparent) - (corrected - apparent)
    moved = corrected + shortfall * _WEIGHT / (_SMOOTH_SHARE - (1 - _WEIGHT))
    return sorted([corrected, moved, out_of_bag])[1]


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


HELD_OUT = EstimateKind()
KINDS = {
    "loo": EstimateKind(ignores_strata=True),
    "gcv": EstimateKind("generalised cross-validation", holds_out=False, ignores_strata=True),
    "oob": EstimateKind("{}, out of bag", out_of_bag=True, fitted_to="a bootstrap sample"),
    ".632": EstimateKind("the .632 rule on {}", out_of_bag=True, blend=point_632),
    ".632+": EstimateKind("the .632+ rule on {}", out_of_bag=True, blend=point_632_plus),
    "optimism": EstimateKind(
        "corrected for optimism on {}", out_of_bag=True, blend=less_optimism, measures_optimism=True
    ),
}


def kind_of(cv: Any) -> EstimateKind:
    """The kind that `cv` asks for. An unknown word is refused later, when the splits are made."""
    return KINDS.get(cv, HELD_OUT) if isinstance(cv, str) else HELD_OUT
