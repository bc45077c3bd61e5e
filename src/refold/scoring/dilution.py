"""How noise in the splits' fits swells the denominator of a ratio.

A weak fit to few rows is mostly noise. So it predicts a rare class more often, and spreads its log
odds more widely, than the fit to all the data. A pooled precision or calibration slope weighs each
split by just those amounts, and is then mostly the score of the worst fits.
"""

import math

import numpy as np

from refold.data.types import Array, Floats
from refold.scoring.heldout import Prediction, Truth
from refold.scoring.instability import Instability
from refold.scoring.metrics import Metric
from refold.scoring.reference_table import ReferenceTable
from refold.statistics.classes import likelihood_floor

_ROUNDING = 1e-20  # a smaller variance of log odds is that of a constant


def dilution(metric: Metric, truth: Truth, prediction: Prediction, fit: Instability) -> float:
    """The splits' denominator, over that of the fit to all the data.

    The last of forward splits stands in for that fit, and so does the mean of smooth folds.
    """
    rows, predicted, table = truth.reference, prediction.reference, fit.table
    if rows is None or predicted is None or truth.classes is None:
        return 1.0
    if table.is_mutual and not (metric.is_slope and truth.complementary):
        return 1.0
    weights, ratios = rows.shares[rows.spans[0]], []
    for label in [truth.positive] if len(truth.classes) == 2 else range(len(truth.classes)):
        if metric.is_slope:
            chances = predicted.read("probabilities")[:, label].reshape(table.trained.shape)
            ratios.append(_of_log_odds(chances, weights, fit))
        elif (counted := metric.counted(rows, predicted, label)) is not None:
            counted = counted.reshape(table.trained.shape)
            # So few rows can miss a rare class by chance, so at least half of one counts.
            last = max(np.average(counted[-1], weights=weights), 0.5 / len(weights))
            ratios.append(1 + _excess_over_last(counted, weights, table) / last)
    return max(float(np.mean(ratios)), 0) if ratios else 1.0


def _of_log_odds(chances: Floats, weights: Floats, fit: Instability) -> float:
    """The ratio of the variances of the log odds. It is infinite if the final ones do not vary."""
    table, log_odds = fit.table, np.log(likelihood_floor(chances) / likelihood_floor(1 - chances))
    final = log_odds.mean(axis=0) if table.is_mutual else log_odds[-1]
    centre = np.average(final, weights=weights)
    if table.is_mutual:  # averaging also removes jumps, which the fit to all the data keeps
        excess = fit.symmetry * np.average(log_odds.var(axis=0), weights=weights)
    else:
        excess = _excess_over_last(np.square(log_odds - centre), weights, table)
    variance = np.average(np.square(final - centre), weights=weights)
    return float(1 + excess / variance) if variance > _ROUNDING else math.inf


def _excess_over_last(parts: Array, weights: Floats, table: ReferenceTable) -> float:
    """How far the average split's mean of these (splits, rows) lies above the last split's."""
    # A fit is surer of its training rows, so two are compared where both or neither trained.
    alike = weights * (table.trained == table.trained[-1])
    excesses = (np.subtract(parts, parts[-1], dtype=float) * alike).sum(axis=1)
    totals = alike.sum(axis=1)
    return float(np.mean(excesses[totals > 0] / totals[totals > 0]))
