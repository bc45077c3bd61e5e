"""Do the intervals of ratios, such as R² and recall, cover when most of the error is the fit's own?

That is so for a weak model, whose rows' errors cancel from the ratio, and for a shallow tree, whose
leaves change many labels at once. The rules for those were shaped on normal rows.
"""

from functools import cache, partial

import numpy as np
from sklearn.base import clone
from sklearn.tree import DecisionTreeClassifier

from refold import cross_validate
from studies.designs_models import prepare
from studies.optimism import true_score
from studies.outcome import FRESH_RUN, Outcome

SIGNALS = {"no signal": 0.0, "weak": 0.25, "tree": 1.0}
TREE = DecisionTreeClassifier(max_depth=3, random_state=0)
DESIGNS = "independent rows", "groups", "few groups", "time"
OF_LABELS = ["recall", "specificity", "precision", "f1", "kappa", "mcc"]
OF_CLASSES = [*OF_LABELS, "calibration_slope"]


def skill(y, y_pred):
    """R², as a user would write it."""
    return 1 - np.mean((y - y_pred) ** 2) / y.var()


OF_NUMBERS = {"r2": "r2", "r2 as a function": skill}


def scores_of_classes(y, labels):
    tn, fp, fn, tp = np.bincount(2 * y + labels, minlength=4) / len(y)
    positive, predicted, covariance = tp + fn, tp + fp, tp * tn - fp * fn
    spreads = np.sqrt(positive * (1 - positive) * predicted * (1 - predicted))
    return {
        "recall": tp / positive,
        "specificity": tn / (tn + fp),
        "precision": tp / (predicted or 1),
        "f1": 2 * tp / (positive + predicted),
        "kappa": 2 * covariance / (2 * covariance + fp + fn),
        "mcc": covariance / (spreads or 1),
    }


@cache
def outcomes(design, case, classes, run):
    """One run by every metric, which share its fits."""
    kind, metrics = ("rate", OF_CLASSES) if classes else ("mean loss", OF_NUMBERS)
    metrics = OF_LABELS if case == "tree" else metrics
    sample, fresh, linear, options = prepare(design, kind, FRESH_RUN + run, SIGNALS[case])
    model = TREE if case == "tree" else linear()
    result = cross_validate(model, sample.X, sample.y, **options | {"metric": metrics})
    fitted = clone(model).fit(sample.X, sample.y)
    if classes:
        truths = scores_of_classes(fresh.y, fitted.predict(fresh.X))
        if case != "tree":
            chances = fitted.predict_proba(fresh.X)[:, 1]
            truths["calibration_slope"] = true_score("calibration_slope", fresh.y, chances)
    else:
        truths = dict.fromkeys(metrics, skill(fresh.y, fitted.predict(fresh.X)))
    found = zip(metrics, result.estimate, np.transpose(result.confidence_interval), strict=True)
    return {name: Outcome.of_interval(*rest, truths[name]) for name, *rest in found}


def by_metric(design, case, metric, run):
    return outcomes(design, case, metric not in OF_NUMBERS, run)[metric]


CELLS = {
    ("ratios", f"{design}, {case}", metric): partial(by_metric, design, case, metric)
    for case in SIGNALS
    for design in DESIGNS
    for metric in (OF_LABELS if case == "tree" else [*OF_NUMBERS, *OF_CLASSES])
}
