"""How often the default interval of a score holds the true one, and how narrow it is.

The truth is the score of the model fitted to the whole sample (for a validation set, to the
training rows), taken on many fresh rows. The peer is the naive interval: 1.96 standard errors of
the held-out losses, as if the rows (or the groups, where there are groups) were independent.
The interval was shaped on other populations: independent normal features with a linear signal.
"""

from functools import cache, partial

import numpy as np
from scipy.signal import lfilter
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier

from refold import KFold, Linear, compare, cross_validate, tune
from studies.outcome import FRESH_RUN, rescaled, sharpness, stretch_to_hold

FRESH_ROWS = 20  # for each row of the sample, so that the truth is far surer than the estimate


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


def linear_classes(r, n, p):
    X = features(r, n, p)
    return X, (X[:, 0] + r.logistic(size=n) / 2 > 0.3).astype(int), None


def tied_classes(r, n, p):
    """Features of few values, so that many rows share them all with another."""
    X, y, _ = classes(r, n, p)
    return np.round(3 * X), y, None


def classes_between_groups(r, n, p):
    """Groups of 40 rows, whose features differ more between groups than within them."""
    groups = np.arange(n) // 40
    X = features(r, n, p) / 2 + features(r, n // 40, p)[groups]
    return X, (X[:, 0] / 2 + r.logistic(size=n) / 2 > 0).astype(int), groups


def no_signal(share):
    """Classes that have nothing to do with the features, and of which this share are positive."""

    def population(r, n, p):
        return features(r, n, p), (r.permutation(n) < share * n).astype(int), None

    return population


def symmetric(r, n, p):
    X = features(r, n, p)
    return X, X[:, 0] + X[:, 1] + r.normal(size=n), None


def series(r, n, p):
    """The features and the noise each remember 0.5 of their last value."""
    X, noise = (
        lfilter([0.87], [1, -0.5], v, axis=0) for v in (features(r, n, p), r.normal(size=n))
    )
    return X, X[:, 0] + np.sin(X[:, 1]) + noise, None


def bent(curvature):
    def population(r, n, p):
        X = r.normal(size=(n, p))
        return X, X[:, 0] + curvature * X[:, 0] ** 2 + r.normal(size=n), None

    return population


class Part(RegressorMixin, BaseEstimator):
    """Least squares on a slice of the columns."""

    def __init__(self, start=0, stop=None, step=1):
        self.start, self.stop, self.step = start, stop, step

    def fit(self, X, y):
        self.coef_ = np.linalg.lstsq(self._columns(X), y)[0]
        return self

    def predict(self, X):
        return self._columns(X) @ self.coef_

    def _columns(self, X):
        return np.column_stack([np.ones(len(X)), X[:, self.start : self.stop : self.step]])


def area_under_curve(y, scores, weights=None):
    """For scores without ties. It is far quicker than scikit-learn's."""
    order = np.argsort(scores)
    y, weights = y[order], np.ones(len(y)) if weights is None else weights[order]
    positive, negative = weights * y, weights * (1 - y)
    return positive @ np.cumsum(negative) / positive.sum() / negative.sum()


def true_score(fitted, fresh, metric=None):
    """By default the squared error, which is also the error rate of classes 0 and 1."""
    X, y, _ = fresh
    if metric == "auc":
        return area_under_curve(y, fitted.predict_proba(X)[:, 1])
    if metric == "brier":
        return np.mean((fitted.predict_proba(X)[:, 1] - y) ** 2)
    if metric == "log_loss":
        return -np.log(fitted.predict_proba(X)[np.arange(len(y)), y].clip(1e-15)).mean()
    return np.mean(abs(fitted.predict(X) - y) ** (1 if metric == "mae" else 2))


def draw(population, n, p, run):
    """A sample, and fresh rows."""
    r = np.random.default_rng([n, p, run])
    return population(r, n, p), population(r, max(FRESH_ROWS * n, 4000), p)


def naive(losses, groups=None):
    deviations = losses - losses.mean()
    if groups is not None:
        deviations = np.bincount(groups, deviations)
    reach = 1.96 * deviations.std(ddof=1) * np.sqrt(len(deviations)) / len(losses)
    return losses.mean() - reach, losses.mean() + reach


NO_PEER = np.nan, np.nan


def one_model(model, population, n, p, run, **options):
    """The truth, the estimate, its limits, and the peer's."""
    (X, y, groups), fresh = draw(population, n, p, run)
    time = np.arange(n) if population is series else None
    result = cross_validate(model, X, y, groups=groups, time=time, rng=run, n_jobs=1, **options)
    tested = ~np.isnan(result.predictions)
    fitted = ~tested if isinstance(options.get("cv"), float) else slice(None)
    truth = true_score(clone(model).fit(X[fitted], y[fitted]), fresh, options.get("metric"))
    is_repeated = isinstance(options.get("cv"), KFold) or options.get("cv") == "oob"
    has_peer = "metric" not in options and not is_repeated
    peer = naive((result.predictions - y)[tested] ** 2, groups) if has_peer else NO_PEER
    return truth, result.estimate, *result.confidence_interval, *peer


def two_models(first, second, population, n, p, run, **options):
    (X, y, groups), fresh = draw(population, n, p, run)
    models = {"first": first, "second": second}
    result = compare(models, X, y, groups=groups, rng=run, n_jobs=1, **options)
    scores = [true_score(clone(m).fit(X, y), fresh, options.get("metric")) for m in (first, second)]
    truth = round(scores[1] - scores[0], 12)  # identical models differ by rounding
    return truth, result.difference, *result.difference_interval, *NO_PEER


def parabola(curvature, n, run, **options):
    """Fresh rows would drown so small a difference, so its truth is found by quadrature."""
    X, y, _ = bent(curvature)(np.random.default_rng([n, run]), n, 1)
    result = compare({"line": Linear(), "parabola": Linear(degree=2)}, X, y, rng=run, **options)
    x, weights = _normal_quadrature()
    line, curve = (np.polyval(np.polyfit(X[:, 0], y, k), x) - x - curvature * x**2 for k in (1, 2))
    return weights @ (curve**2 - line**2), result.difference, *result.difference_interval, *NO_PEER


@cache
def _normal_quadrature():
    nodes, weights = np.polynomial.hermite_e.hermegauss(5)
    return nodes, weights / weights.sum()


def search(model, grid, population, n, p, run):
    (X, y, _), fresh = draw(population, n, p, run)
    result = tune(model, grid, X, y, rng=run, n_jobs=1)
    return true_score(result.model, fresh), result.estimate, *result.confidence_interval, *NO_PEER


def summary(simulate, runs, with_power=False):
    rows = np.array([simulate(FRESH_RUN + run) for run in range(runs)])
    truth, estimate, low, high, peer_low, peer_high = rows.T
    found = {
        "coverage": np.mean((low <= truth) & (truth <= high)),
        "miss_low": np.mean(truth < low),
        "miss_high": np.mean(truth > high),
        "sharpness": sharpness(high - low, estimate - truth),
    }
    found["rescaled"] = rescaled(found["sharpness"], stretch_to_hold(truth, estimate, low, high))
    if with_power:
        found["power"] = np.mean((low > 0) | (high < 0))
    if not np.isnan(peer_low).any():
        found["peer_coverage"] = np.mean((peer_low <= truth) & (truth <= peer_high))
        found["width_ratio"] = np.median(high - low) / np.median(peer_high - peer_low)
    return found


def cell(simulate, *case, with_power=False, share_of_runs=1, **options):
    """Slow models take only a share of the runs."""
    simulate = partial(simulate, *case, **options)
    return lambda runs: summary(simulate, round(share_of_runs * runs), with_power)


one, two = partial(cell, one_model), partial(cell, two_models)
LINE, LDA, LOGISTIC = Linear(), LinearDiscriminantAnalysis(), LogisticRegression()
TREE = DecisionTreeClassifier(random_state=0)
FOREST = RandomForestRegressor(25, max_features=0.5, random_state=0)
BOOSTING = HistGradientBoostingRegressor(max_iter=25, learning_rate=0.2, max_leaf_nodes=8)
PENALTIES = {"alpha": np.logspace(-1, 3, 9)}
SLOW = {"share_of_runs": 0.5, "cv": 5}
_SIZES = [(24, 3), (40, 6), (200, 30), (2000, 5), (100, 50), (200, 100), (100, 89), (40, 37)]

CELLS = {f"least squares, {n:,} × {p}": one(LINE, curved, n, p) for n, p in _SIZES} | {
    "least squares, uneven noise, 100 × 8": one(LINE, uneven_noise, 100, 8),
    "least squares, uneven noise, 20 of 100 rows held out": one(LINE, uneven_noise, 100, 3, cv=0.2),
    "least squares, mae, 1,000 × 10": one(LINE, uneven_noise, 1000, 10, metric="mae"),
    "least squares, 40 groups, 400 × 4": one(LINE, clustered, 400, 4),
    "least squares, leave-one-out, 100 × 20": one(LINE, curved, 100, 20, cv="loo"),
    "least squares, 2 folds, 100 × 10": one(LINE, curved, 100, 10, cv=2),
    "least squares, 5 folds 4 times, 100 × 20": one(LINE, curved, 100, 20, cv=KFold(5, repeats=4)),
    "least squares, time splits, 200 × 10": one(LINE, series, 200, 10, cv=5),
    "least squares, time splits, 2,000 × 5": one(LINE, series, 2000, 5),
    "least squares, uneven noise, 30 × 3": one(LINE, uneven_noise, 30, 3),
    "least squares, 60 × 70": one(LINE, curved, 60, 70, share_of_runs=0.5),
    "least squares, 40 × 39": one(LINE, curved, 40, 39, share_of_runs=0.5),
    "least squares, out of bag, 80 × 16": one(LINE, curved, 80, 16, cv="oob", n_resamples=30),
    "ridge, 2 folds, 100 × 40": one(Ridge(30), curved, 100, 40, cv=2),
    "ridge, 80 × 120": one(Ridge(40), curved, 80, 120),
    "lasso, 100 × 200": one(Lasso(0.15), curved, 100, 200, **SLOW),
    "logistic regression, error rate, 80 × 8": one(LOGISTIC, classes, 80, 8, share_of_runs=0.5),
    "logistic regression, log loss, 200 × 20": one(
        LOGISTIC, classes, 200, 20, metric="log_loss", share_of_runs=0.5
    ),
    "logistic regression, nearly separable, log loss, 100 × 40": one(
        LogisticRegression(C=100), classes, 100, 40, metric="log_loss", share_of_runs=0.5
    ),
    "LDA, nearly separable, log loss, 100 × 45": one(LDA, classes, 100, 45, metric="log_loss"),
    "LDA, error rate, 1,000 × 5": one(LDA, classes, 1000, 5),
    "LDA, error rate, leave-one-out, 150 × 4": one(
        LDA, classes, 150, 4, cv="loo", share_of_runs=0.5
    ),
    "LDA, no skill, error rate, 300 × 5": one(LDA, no_signal(0.5), 300, 5),
    "LDA, no skill, log loss, 1,000 × 5": one(LDA, no_signal(0.5), 1000, 5, metric="log_loss"),
    "LDA, no skill, AUC, one positive a fold": one(LDA, no_signal(0.1), 100, 5, metric="auc"),
    "LDA, AUC, 100 × 10": one(LDA, classes, 100, 10, metric="auc"),
    "LDA, AUC, 1,000 × 5": one(LDA, classes, 1000, 5, metric="auc"),
    "LDA, AUC, signal between groups, 12 groups": one(
        LDA, classes_between_groups, 480, 3, metric="auc", cv=12
    ),
    "3 neighbours, error rate, 120 × 3": one(KNeighborsClassifier(3), classes, 120, 3),
    "7 neighbours, 80 × 3": one(KNeighborsRegressor(7), curved, 80, 3),
    "15 neighbours, 1,000 × 3": one(KNeighborsRegressor(15), curved, 1000, 3, share_of_runs=0.5),
    "tree, error rate, 120 × 4": one(TREE, classes, 120, 4),
    "tree, tied rows, Brier, 200 × 3": one(TREE, tied_classes, 200, 3, metric="brier"),
    "tree of depth 2, error rate, 200 × 4": one(
        clone(TREE).set_params(max_depth=2), classes, 200, 4
    ),
    "forest, 300 × 4": one(FOREST, curved, 300, 4, **SLOW),
    "boosting, 1,000 × 4": one(BOOSTING, curved, 1000, 4, **SLOW),
    "compare, equal models, 80 × 8": two(Part(0, None, 2), Part(1, None, 2), symmetric, 80, 8),
    "compare, 2 columns and all, 100 × 20": two(Part(0, 2), LINE, curved, 100, 20, with_power=True),
    "compare, 2 columns and all, 40 groups": two(Part(0, 2), LINE, clustered, 400, 6),
    "compare, LDA and shrunken LDA, AUC, 300 × 5": two(
        LDA,
        clone(LDA).set_params(solver="lsqr", shrinkage=0.3),
        linear_classes,
        300,
        5,
        metric="auc",
        **SLOW,
    ),
    "compare, LDA and tree, error rate, 200 × 4": two(
        LDA, TREE, classes, 200, 4, with_power=True, share_of_runs=0.5
    ),
    "compare, identical models, 100 × 4": two(LINE, Part(), curved, 100, 4, share_of_runs=0.1),
    "compare, parabola, true line, 2,000": cell(parabola, 0, 2000, with_power=True),
    "compare, parabola, curvature 0.04, 2,000": cell(parabola, 0.04, 2000, with_power=True),
    "compare, parabola, curvature 0.07, 2,000": cell(parabola, 0.07, 2000, with_power=True),
    "compare, parabola, curvature 0.15, 200, 5 folds": cell(
        parabola, 0.15, 200, with_power=True, cv=5
    ),
    "tune, ridge, 100 × 30": cell(search, Ridge(), PENALTIES, curved, 100, 30),
    "tune, ridge, 1,000 × 10": cell(search, Ridge(), PENALTIES, curved, 1000, 10),
    "tune, neighbours, error rate, 200 × 3": cell(
        search,
        KNeighborsClassifier(),
        {"n_neighbors": range(1, 30, 2)},
        classes,
        200,
        3,
        share_of_runs=0.5,
    ),
}
