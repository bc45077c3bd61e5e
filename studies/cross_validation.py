"""How often the default interval of `cross_validate` and `compare` holds the true error.

The truth is the error of the model fitted to the whole sample (for a validation set, to the
training rows), taken on many fresh rows. The peer is the naive interval: 1.96 standard errors of
the held-out losses, as if the rows (or the groups, where there are groups) were independent.
The interval was shaped on other populations: independent normal features with a linear signal.
"""

from functools import partial

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier

from refold import Linear, compare, cross_validate

FRESH_ROWS = 4000


def features(r, n, p):
    """Bounded, and correlated through a shared factor."""
    return r.uniform(-1.5, 1.5, (n, p)) + r.uniform(-1, 1, (n, 1))


def curved(r, n, p):
    X = features(r, n, p)
    return X, X[:, 0] + np.sin(2 * X[:, 1]) + r.normal(size=n), None


def uneven_noise(r, n, p):
    X = features(r, n, p)
    return X, X[:, 0] + (0.5 + 0.5 * abs(X[:, 1])) * r.laplace(size=n), None


def clustered(r, n, p):
    """Groups of about ten rows, which share part of their features and of their noise."""
    groups = r.integers(n // 10, size=n)
    X = features(r, n, p) + r.normal(size=(n // 10, p))[groups]
    return X, X[:, 0] + r.normal(size=n) + 0.7 * r.normal(size=n // 10)[groups], groups


def classes(r, n, p):
    X = features(r, n, p)
    return X, (X[:, 0] + X[:, 1] ** 2 / 2 + r.normal(size=n) > 0.8).astype(int), None


class Half(RegressorMixin, BaseEstimator):
    """Least squares on the even or the odd columns: two equally good models."""

    def __init__(self, first=0):
        self.first = first

    def fit(self, X, y):
        self.coef_ = np.linalg.lstsq(self._columns(X), y)[0]
        return self

    def predict(self, X):
        return self._columns(X) @ self.coef_

    def _columns(self, X):
        return np.column_stack([np.ones(len(X)), X[:, self.first :: 2]])


def symmetric(r, n, p):
    X = features(r, n, p)
    return X, X[:, 0] + X[:, 1] + r.normal(size=n), None


def naive(losses, groups=None):
    deviations = losses - losses.mean()
    if groups is not None:
        deviations = np.bincount(groups, deviations)
    reach = 1.96 * deviations.std(ddof=1) * np.sqrt(len(deviations)) / len(losses)
    return losses.mean() - reach, losses.mean() + reach


def one_model(model, population, n, p, run, **options):
    """Squared error is also the error rate of classes 0 and 1."""
    r = np.random.default_rng([n, p, run])
    (X, y, groups), (fresh_X, fresh_y, _) = population(r, n, p), population(r, FRESH_ROWS, p)
    result = cross_validate(model, X, y, groups=groups, rng=run, **options)
    tested = ~np.isnan(result.predictions)
    fitted = slice(None) if tested.all() else ~tested
    truth = np.mean((clone(model).fit(X[fitted], y[fitted]).predict(fresh_X) - fresh_y) ** 2)
    losses = (result.predictions - y)[tested] ** 2
    return truth, *result.confidence_interval, *naive(losses, groups)


def equal_models(n, p, run):
    """By symmetry neither is better, so the interval for the difference should hold 0."""
    X, y, _ = symmetric(np.random.default_rng([n, p, run]), n, p)
    models = {"even": Half(0), "odd": Half(1)}
    even, odd = ((cross_validate(m, X, y, rng=run).predictions - y) ** 2 for m in models.values())
    return 0.0, *compare(models, X, y, rng=run).difference_interval, *naive(odd - even)


def summary(simulate, runs):
    truth, low, high, peer_low, peer_high = np.array([simulate(run) for run in range(runs)]).T
    width, peer_width = np.median(high - low), np.median(peer_high - peer_low)
    return {
        "coverage": np.mean((low <= truth) & (truth <= high)),
        "miss_low": np.mean(truth < low),
        "miss_high": np.mean(truth > high),
        "width": width,
        "peer_coverage": np.mean((peer_low <= truth) & (truth <= peer_high)),
        "peer_width": peer_width,
        "width_ratio": width / peer_width,
    }


_MODELS = {
    "least squares": [
        (Linear(), curved, *size) for size in [(24, 3), (40, 6), (200, 30), (200, 100)]
    ],
    "least squares, uneven noise": [(Linear(), uneven_noise, 100, 8)],
    "least squares, 40 groups": [(Linear(), clustered, 400, 4)],
    "logistic regression": [(LogisticRegression(), classes, 80, 8)],
    "nearest neighbours, error rate": [(KNeighborsClassifier(3), classes, 120, 3)],
    "nearest neighbours, squared error": [(KNeighborsRegressor(7), curved, 80, 3)],
    "tree": [(DecisionTreeClassifier(random_state=0), classes, 120, 4)],
}
CELLS = {
    f"{name}, {case[2]} × {case[3]}": partial(summary, partial(one_model, *case))
    for name, cases in _MODELS.items()
    for case in cases
}
CELLS["least squares, uneven noise, 20 of 100 rows held out"] = partial(
    summary, partial(one_model, Linear(), uneven_noise, 100, 3, cv=0.2)
)
CELLS["compare, equal models, 80 × 8"] = partial(summary, partial(equal_models, 80, 8))
