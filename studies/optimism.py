"""How often the interval of cv="optimism" holds the true score of the model fitted to all the rows.

Each run has 50 bootstrap samples. No constant was tuned on these populations.
"""

from functools import cache, partial

import numpy as np
from scipy.special import expit, logit
from sklearn.base import clone
from sklearn.neighbors import KNeighborsClassifier

from refold import GLM, cross_validate
from studies.cross_validation import area_under_curve, features
from studies.outcome import Outcome

FRESH_ROWS, N_RESAMPLES = 10_000, 50
METRICS = ["auc", "brier", "calibration_slope"]
LOGISTIC = GLM(family="binomial")


def patients(r, n, p, intercept, group_size):
    """A risk that is not quite logistic. Groups share part of their features and of their risk."""
    X, groups = features(r, n, p), np.arange(n) // group_size
    shared = r.normal(size=(n, p + 1))[groups] * 0.6 * (group_size > 1)
    X += shared[:, 1:]
    linear = intercept + X[:, 0] - X[:, 1] / 2 + X[:, 2] ** 2 / 5 + shared[:, 0]
    return X, r.binomial(1, expit(linear)), groups if group_size > 1 else None


# The model; the rows, features, intercept and size of a group; and the metrics.
DESIGNS = {
    "logistic, 500 × 5": (LOGISTIC, (500, 5, -1, 1), METRICS),
    "logistic, 150 × 10": (LOGISTIC, (150, 10, -1, 1), METRICS),
    "logistic, 400 × 5, 7% events": (LOGISTIC, (400, 5, -3.3, 1), METRICS),
    "logistic, 300 × 5, 30 groups": (LOGISTIC, (300, 5, -1, 10), METRICS),
    "one neighbour, 200 × 3": (KNeighborsClassifier(1), (200, 3, -1, 1), ["brier"]),
    "five neighbours, 200 × 3": (KNeighborsClassifier(5), (200, 3, -1, 1), ["brier"]),
}


def true_score(metric, y, chances):
    if metric == "calibration_slope":
        return clone(LOGISTIC).fit(logit(chances)[:, np.newaxis], y).coef_[0]
    return area_under_curve(y, chances) if metric == "auc" else np.mean((y - chances) ** 2)


@cache
def outcomes(design, run):
    """One run by every metric, which share its fits."""
    model, (n, *population), metrics = DESIGNS[design]
    r = np.random.default_rng([n, run])
    (X, y, groups), fresh = patients(r, n, *population), patients(r, FRESH_ROWS, *population)
    options = {"groups": groups, "n_resamples": N_RESAMPLES, "rng": run, "n_jobs": 1}
    result = cross_validate(model, X, y, cv="optimism", metric=metrics, **options)
    chances = clone(model).fit(X, y).predict_proba(fresh[0])[:, 1]
    found = np.column_stack([result.estimate, *result.confidence_interval])
    return {
        metric: Outcome.of_interval(estimate, limits, true_score(metric, fresh[1], chances))
        for metric, (estimate, *limits) in zip(metrics, found, strict=True)
    }


def by_metric(design, metric, run):
    return outcomes(design, run)[metric]


CELLS = {
    ("optimism", design, metric): partial(by_metric, design, metric)
    for design, (*_, metrics) in DESIGNS.items()
    for metric in metrics
}
