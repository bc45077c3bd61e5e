"""The verbs about models under every design: do their intervals cover, and their tests keep level?

Rows share parts of their features and of their noise with their group, stratum or neighbours in
time. The truth is the score, on many fresh rows, of the model fitted to the whole sample. Fresh
rows come from new groups and distant times, but from the same strata, which are fixed.
The intervals were shaped on other populations: normal rows, with other effects and another signal.
"""

from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from refold import Bagging, Linear, compare, cross_validate, permutation_test_model, tune
from studies.cross_validation import area_under_curve
from studies.outcome import FRESH_RUN, Outcome

ROWS, FRESH_ROWS, FEATURES = 400, 10_000, 4
SHARED = 0.7  # the standard deviation of a shared effect, where a row's own is about 1
MEMORY = 0.6  # the correlation of effects one time apart

_PARTS = ["groups", "few groups", "small strata", "time", "crossed groups", "weights"]
_SAME = [("groups", "few groups"), ("groups", "crossed groups")]
DESIGNS = [
    "independent rows",
    *_PARTS,
    *(" + ".join(pair) for pair in combinations(_PARTS, 2) if pair not in _SAME),
]


class Sample(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    roles: dict


def layout(design):
    """The labels of each role. Groups and times, or two kinds of groups, form a panel."""
    parts, row = design.split(" + "), np.arange(ROWS)
    count = 8 if "few groups" in parts else 20 if "crossed groups" in parts else 40
    unit, turn = np.divmod(row, ROWS // count)
    roles = {}
    if "groups" in design:
        roles["groups"] = [unit, turn] if "crossed groups" in parts else unit
    if "time" in parts:
        roles["time"] = turn if roles else row
    if "small strata" in parts:
        roles["strata"] = (unit if "groups" in design else row) // 2
    return roles


def draw(design, run, classes, signal=1.0):
    """A sample, and fresh rows of its population."""
    r = np.random.default_rng([ROWS, DESIGNS.index(design), run])
    roles, width = layout(design), FEATURES + 1
    old, new = (0.55 * r.logistic(size=(rows, width)) for rows in (ROWS, FRESH_ROWS))
    groups = roles.get("groups", [])
    for labels in groups if isinstance(groups, list) else [groups]:
        old += SHARED * r.normal(size=(labels.max() + 1, width))[labels]
        new += SHARED * r.normal(size=new.shape)
    if "time" in roles:
        shocks = r.normal(size=(50 + roles["time"].max() + 1, width)) * np.sqrt(1 - MEMORY**2)
        old += SHARED * lfilter([1], [1, -MEMORY], shocks, axis=0)[50:][roles["time"]]
        new += SHARED * r.normal(size=new.shape)
    if "strata" in roles:
        effects = SHARED * r.normal(size=(roles["strata"].max() + 1, width))
        old += effects[roles["strata"]]
        new += effects[r.integers(len(effects), size=FRESH_ROWS)]

    def sample(latent, roles):
        X, noise = latent[:, 1:], latent[:, 0]
        if "weights" in design:  # the rows that stand for more people are the noisier ones
            roles = roles | {"weights": np.exp(0.6 * r.normal(size=len(X)))}
            noise = noise * roles["weights"] ** 0.3
        y = signal * (0.45 * X.sum(axis=1) + 0.4 * np.tanh(X[:, 0] * X[:, 1])) + noise
        return Sample(X, (y > 0.5).astype(int) if classes else y, roles)

    return sample(old, roles), sample(new, {})


class Line(RegressorMixin, BaseEstimator):
    """Least squares without one of the columns, and without the cost of checking its input."""

    def __init__(self, without=None):
        self.without = without

    def fit(self, X, y, sample_weight=None):
        terms = self._terms(X)
        weighted = terms.T if sample_weight is None else terms.T * sample_weight
        self.coef_ = np.linalg.solve(weighted @ terms + 1e-9 * np.eye(len(weighted)), weighted @ y)
        return self

    def predict(self, X):
        return self._terms(X) @ self.coef_

    def _terms(self, X):
        kept = [column for column in range(X.shape[1]) if column != self.without]
        return np.column_stack([np.ones(len(X)), X[:, kept]])


class Threshold(ClassifierMixin, BaseEstimator):
    """That line through classes 0 and 1, cut at a half."""

    classes_ = np.arange(2)

    def __init__(self, without=None):
        self.without = without

    def fit(self, X, y, sample_weight=None):
        self.line_ = Line(self.without).fit(X, y, sample_weight)
        return self

    def predict(self, X):
        return (self.line_.predict(X) > 0.5).astype(int)

    def predict_proba(self, X):
        chance = expit(4 * self.line_.predict(X) - 2)
        return np.column_stack([1 - chance, chance])


def relative_error(y, y_pred, sample_weight=None):
    """A ratio of two sums, which no named metric gives."""
    weights = 1 if sample_weight is None else sample_weight
    return (weights * abs(y - y_pred)).sum() / (weights * abs(y)).sum()


METRICS = {"mean loss": "mse", "rate": "error", "auc": "auc", "function": relative_error}


def true_score(kind, model, sample, fresh):
    model = clone(model).fit(sample.X, sample.y, sample.roles.get("weights"))
    weights = fresh.roles.get("weights")
    if kind == "auc":
        return area_under_curve(fresh.y, model.predict_proba(fresh.X)[:, 1], weights)
    if kind == "function":
        return relative_error(fresh.y, model.predict(fresh.X), weights)
    return np.average((fresh.y - model.predict(fresh.X)) ** 2, weights=weights)


def prepare(design, kind, run, signal=1.0):
    """The sample, fresh rows, the class of model, and the options of the call."""
    classes = kind in ("rate", "auc")
    sample, fresh = draw(design, run, classes, signal)
    options = {"metric": METRICS[kind], "rng": run, "n_jobs": 1, **sample.roles}
    if kind == "function":
        options["greater_is_better"] = False
    if "crossed" in design or "few groups" in design or "groups + time" in design:
        options["cv"] = 5  # fewer than the groups or times, and quick with two kinds of groups
    return sample, fresh, Threshold if classes else Line, options


def holds(result, truth):
    return Outcome.of_interval(result.estimate, result.confidence_interval, truth)


def one_model(design, kind, run):
    sample, fresh, model, options = prepare(design, kind, FRESH_RUN + run)
    result = cross_validate(model(), sample.X, sample.y, **options)
    return holds(result, true_score(kind, model(), sample, fresh))


def two_models(design, kind, run):
    sample, fresh, model, options = prepare(design, kind, FRESH_RUN + run)
    first, second = model(without=0), model(without=1)
    result = compare({"first": first, "second": second}, sample.X, sample.y, **options)
    truth = true_score(kind, second, sample, fresh) - true_score(kind, first, sample, fresh)
    return Outcome.of_interval(result.difference, result.difference_interval, truth)


def search(design, kind, run):
    """The candidates are about equally good, so that the winner's score is the most flattered."""
    sample, fresh, model, options = prepare(design, kind, FRESH_RUN + run)
    result = tune(model(), {"without": range(FEATURES)}, sample.X, sample.y, **options)
    truth = true_score(kind, model(**result.best_params), sample, fresh)
    return holds(result, truth)


def model_test(design, kind, run, signal):
    """The sample, and the p-value of a linear model of it."""
    sample, _, model, options = prepare(design, kind, run, signal)
    if model is Line:
        model = Linear
    elif "weights" not in design:
        model = LinearDiscriminantAnalysis
    result = permutation_test_model(model(), sample.X, sample.y, n_resamples=99, **options)
    return sample, result.pvalue


def no_signal(design, kind, run):
    return Outcome(pvalue=model_test(design, kind, run, signal=0.0)[1])


def new_rows(design, run):
    sample, fresh = draw(design, run, classes=False)
    bagging = Bagging(Line(), 50, random_state=run, n_jobs=1)
    bagging.fit(sample.X, sample.y, **sample.roles)
    some = slice(200)
    low, high = bagging.predict_interval(fresh.X[some])
    weights = fresh.roles["weights"][some] if "weights" in design else None
    return Outcome(np.average((low <= fresh.y[some]) & (fresh.y[some] <= high), weights=weights))


_VERBS = {
    "cross_validate": one_model,
    "compare": two_models,
    "tune": search,
    "permutation_test_model": no_signal,
}
CELLS = {
    (verb, design, kind): partial(simulate, design, kind)
    for verb, simulate in _VERBS.items()
    for design in DESIGNS
    for kind in METRICS
} | {("Bagging", design, "prediction interval"): partial(new_rows, design) for design in DESIGNS}
