"""The score of a backtest at each lead: one step ahead, two steps ahead, and so on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refold.data.errors import InputError
from refold.data.labels import encode
from refold.data.types import Ints
from refold.scoring.heldout import Prediction, Truth
from refold.scoring.metrics import Metric
from refold.scoring.score_intervals import ScoreEstimate, estimate_of
from refold.scoring.scores import Score


def scores_by_lead(
    metrics: Sequence[Metric], truth: Truth, prediction: Prediction, leads: Ints, level: float
) -> dict[str, list[Any]]:
    """The columns of a table that has a row for each lead and metric."""
    for metric in metrics:
        if metric.needs == "model":
            raise InputError(
                f"The scorer {metric.name} gives one number for each split, and none for each "
                "lead. Use a named metric, or a function of the predictions."
            )
    by_lead, rows = encode("leads", leads), []
    for code, lead in enumerate(by_lead.levels.tolist()):
        places = by_lead.rows(code)
        part = truth.part(places), prediction.part(places)
        rows += [(lead, it.name, *_estimate(it, *part, level), len(places)) for it in metrics]
    headings = "horizon", "metric", "estimate", "standard_error", "low", "high", "n"
    return dict(zip(headings, map(list, zip(*rows, strict=True)), strict=True))


def _estimate(metric: Metric, truth: Truth, prediction: Prediction, level: float) -> ScoreEstimate:
    """The score of one lead's predictions, or NaN where they are too few for the metric."""
    if truth.weights is None or truth.weights.any():
        # At one lead, a split may have too few rows for a metric such as AUC, and all must serve.
        for version in (metric, metric.across_splits()):
            score = Score.of(version, truth, prediction)
            if np.isfinite(score.loss) and score.undefined_share <= 0.5:
                return estimate_of(score, level)
    return np.nan, np.nan, np.nan, np.nan
