"""Do the intervals of ratios, such as R² and Matthews's correlation, cover for a weak model?

Its score is then near that of a constant, and the rows' errors cancel from the ratio, so that most
of the uncertainty is the fit's own. The rules for that were shaped on normal rows.
"""

from functools import cache, partial

import numpy as np

from refold import cross_validate
from studies.designs_models import prepare
from studies.optimism import true_score
from studies.outcome import FRESH_RUN, Outcome

SIGNALS = {"no signal": 0.0, "weak": 0.25}
DESIGNS = "independent rows", "groups", "few groups", "time"
OF_CLASSES = ["specificity", "f1", "balanced_accuracy", "kappa", "mcc", "calibration_slope"]


def skill(y, y_pred):
    """R², as a user would write it."""
    return 1 - np.mean((y - y_pred) ** 2) / y.var()


OF_NUMBERS = {"r2": "r2", "r2 as a function": skill}


def scores_of_classes(y, chances):
    """In the order of `OF_CLASSES`."""
    tn, fp, fn, tp = np.bincount(2 * y + (chances > 0.5), minlength=4) / len(y)
    positive, predicted, covariance = tp + fn, tp + fp, tp * tn - fp * fn
    spreads = np.sqrt(positive * (1 - positive) * predicted * (1 - predicted))
    return [
        tn / (tn + fp),
        2 * tp / (positive + predicted),
        (tp / positive + tn / (tn + fp)) / 2,
        2 * covariance / (2 * covariance + fp + fn),
        covariance / (spreads or 1),
        true_score("calibration_slope", y, chances),
    ]


@cache
def outcomes(design, signal, classes, run):
    """One run by every metric, which share its fits."""
    kind, metrics = ("rate", OF_CLASSES) if classes else ("mean loss", OF_NUMBERS)
    sample, fresh, model, options = prepare(design, kind, FRESH_RUN + run, signal)
    result = cross_validate(model(), sample.X, sample.y, **options | {"metric": metrics})
    fitted = model().fit(sample.X, sample.y)
    if classes:
        truths = scores_of_classes(fresh.y, fitted.predict_proba(fresh.X)[:, 1])
    else:
        truths = [skill(fresh.y, fitted.predict(fresh.X))] * len(metrics)
    limits = np.transpose(result.confidence_interval)
    return dict(
        zip(metrics, map(Outcome.of_interval, result.estimate, limits, truths), strict=True)
    )


def by_metric(design, signal, metric, run):
    return outcomes(design, signal, metric in OF_CLASSES, run)[metric]


CELLS = {
    ("weak models", f"{design}, {name}", metric): partial(by_metric, design, signal, metric)
    for design in DESIGNS
    for name, signal in SIGNALS.items()
    for metric in [*OF_NUMBERS, *OF_CLASSES]
}
