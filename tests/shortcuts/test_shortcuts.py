"""Every shortcut against refitting, written here as a plain loop."""

from contextlib import suppress
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import PolynomialFeatures as Poly
from sklearn.preprocessing import StandardScaler as Scaler

from refold import Linear, SmoothingSpline
from refold.data.containers import take
from refold.data.dataset import resolve_dataset
from refold.schemes.splits import Splits
from refold.shortcuts.common import steps_of
from refold.shortcuts.contract import Declined, Job
from refold.shortcuts.registry import FAMILIES, find_shortcut

pytestmark = pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")

N = 40
CANDIDATES = {
    "linear": [Linear(alpha) for alpha in (0, 1e-13, 0.1, 50)],
    "linear-scaled": [Linear(alpha, scale=True) for alpha in (0, 0.1, 50)],
    "linear-degrees": [Linear(degree=degree) for degree in (0, 1, 3)],
    "linear-all": [Linear(2.0, 3), Linear(0.5, 2, scale=True), Linear(1.0)],
    "least-squares": [LinearRegression()],
    "least-squares-poly": [make_pipeline(Scaler(), Poly(d), LinearRegression()) for d in (1, 2)],
    "ridge": [Ridge(alpha) for alpha in (0.01, 30)],
    "ridge-scaled": [make_pipeline(Scaler(), Ridge(alpha)) for alpha in (0.01, 30)],
    "ridge-poly": [make_pipeline(Poly(degree), Ridge()) for degree in (1, 2)],
    "ridge-poly-scaled": [make_pipeline(Poly(interaction_only=True), Scaler(), Ridge())],
    "ridge-scaled-poly": [make_pipeline(Scaler(), Poly(3), Ridge())],
    "ridge-uncentred-poly": [make_pipeline(Scaler(with_mean=False), Poly(), Ridge())],
    "ridge-scaled-twice": [make_pipeline(Scaler(), Poly(), Scaler(), Ridge())],
    "spline": [SmoothingSpline(0.1), SmoothingSpline(10.0)],
    "neighbours": [KNeighborsRegressor(k) for k in (1, 4)] + [KNeighborsRegressor(3, p=1)],
    "neighbours-by-distance": [KNeighborsRegressor(k, weights="distance") for k in (2, 5)],
    "votes": [KNeighborsClassifier(k) for k in (1, 2, 9)],
    "votes-scaled": [make_pipeline(Scaler(), KNeighborsClassifier(k)) for k in (1, 4)],
    "discriminant": [LDA()],
    "discriminant-scaled": [make_pipeline(Scaler(), LDA(tol=0.05))],
    "least-squares-through-0": [LinearRegression(fit_intercept=False)],
    "ridge-through-0": [Ridge(alpha, fit_intercept=False) for alpha in (0.01, 30)],
}


def features(design, rng):
    X = rng.normal(size=(N, {"one column": 1, "wide": 50, "square": N - 4}.get(design, 3)))
    if design == "units":
        X *= [1e-4, 1, 1e5]
    elif design == "offset":
        X[:, 0] += 1.7e9
    elif design == "collinear":
        X[:, 2] = X[:, 0] - 2 * X[:, 1]
    elif design == "nearly collinear":
        X[:, 2] = X[:, 0] + 1e-5 * X[:, 2]
    elif design == "outlier":
        X[7, 0] = 300
    elif design == "tied":
        X = np.round(X)
    elif design == "bits":
        X = rng.integers(2, size=(N, 20))
    elif design == "rare":
        X[:, 1], X[:, 2] = np.arange(N) == 30, 0.1
    elif design == "few values":
        X[:, 1], X[:, 2] = np.arange(N) % 2, np.arange(N) % 2 + 3 * (np.arange(N) == 30)
    elif design == "text":
        kind = rng.choice(list("bcd"), N)
        kind[[5, 30]] = "a", "z"
        return pd.DataFrame({"u": X[:, 0], "kind": kind, "v": X[:, 1]})
    return X


def splits_of(scheme, rng):
    order = rng.permutation(N)
    if scheme == "leave one out":
        return Splits.of(N, np.arange(N)[:, None])
    if scheme == "groups":
        return Splits.of(N, [np.sort(rows) for rows in np.split(order, [1, 3, 5, 14])])
    if scheme == "repeats":
        return Splits.of(N, [np.sort(rng.permutation(N)[:25]) for _ in range(3)])
    if scheme == "time":
        trains = [order[:24], order[:30], order[8:35]]
        return Splits.of(N, [order[24:30], order[30:35], order[35:]], trains.__getitem__)
    bags = rng.integers(N, size=(3, N))
    return Splits.of(N, [np.setdiff1d(order, bag) for bag in bags], bags.__getitem__)


def refitted(job, y):
    X, weights, found = job.data.X, job.data.design.weights, []
    for candidate in job.candidates:
        found.append([])
        for split in range(len(job.splits)):
            train, test = job.splits.train(split), take(X, job.splits.test(split))
            prefix = f"{candidate.steps[-1][0]}__" if isinstance(candidate, Pipeline) else ""
            options = {} if weights is None else {f"{prefix}sample_weight": weights[train]}
            model = clone(candidate).fit(take(X, train), y[train], **options)
            if is_classifier(model):
                found[-1].extend(model.predict_proba(test) @ np.eye(y.max() + 1)[model.classes_])
            else:
                found[-1].extend(model.predict(test))
    return np.array(found)


def check(name, design, scheme, weighted, seed=0):
    """Assert that the shortcut equals refitting; Declined passes through."""
    rng, candidates = np.random.default_rng(seed), CANDIDATES[name]
    X, targets = features(design, rng), rng.normal(5, 1, size=(3, N))
    if is_classifier(candidates[0]):
        targets = rng.permuted(np.tile(np.r_[0, 1 + np.arange(N - 1) % 3], (3, 1)), axis=1)
    weights = rng.integers(weighted == "with zeros", 5, N) - (weighted == "with zeros") + 0.0
    weights = {False: None, True: weights + 0.5}.get(weighted, weights)
    job = Job(candidates, resolve_dataset(X, targets[0], weights=weights), splits_of(scheme, rng))
    shortcut = find_shortcut(job)
    first, later = shortcut.predict(targets[:1]), shortcut.predict(targets[::-1])
    np.testing.assert_allclose(later[2], first[0], rtol=1e-7, atol=1e-8)
    tolerance = 1e-4 if design in ("offset", "nearly collinear") else 1e-6
    np.testing.assert_allclose(later[1], refitted(job, targets[1]), rtol=tolerance, atol=tolerance)


DESIGNS = ["plain", "one column", "wide", "square", "units", "offset", "collinear"]
DESIGNS += ["nearly collinear", "outlier", "tied", "rare", "few values", "text"]
SCHEMES = ["leave one out", "groups", "repeats", "time", "bags"]


def test_every_entry_of_the_table_has_candidates_here():
    tested = {type(steps_of(group[0])[-1]) for group in CANDIDATES.values()}
    assert tested == {resolve_name(name) for family in FAMILIES.values() for name in family.models}


@pytest.mark.parametrize("name", CANDIDATES)
def test_ordinary_data_is_served_and_equals_refitting(name):
    if name == "spline":
        check(name, "one column", "leave one out", weighted=True)
        return
    takes_weights = name.startswith(("linear", "least", "ridge"))
    for index, scheme in enumerate(SCHEMES):
        check(name, "plain", scheme, weighted=takes_weights and index % 2 == 1)


@pytest.mark.parametrize("design", DESIGNS[1:])
@pytest.mark.parametrize("name", CANDIDATES)
def test_hard_designs_equal_refitting_or_are_declined(name, design):
    seed = list(CANDIDATES).index(name) + DESIGNS.index(design)
    takes_weights = name.startswith(("linear", "least", "ridge"))
    weighted = takes_weights and (False, True, "with zeros")[seed % 3]
    with suppress(Declined):
        check(name, design, SCHEMES[seed % len(SCHEMES)], weighted, seed)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("name", ["linear", "linear-scaled"])
def test_linear_is_served_on_hard_designs(name, design):
    check(name, design, "groups", weighted=True)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("design", ["tied", "bits"])
@pytest.mark.parametrize("name", ["neighbours", "neighbours-by-distance", "votes"])
def test_tied_neighbours_are_those_the_model_picks(name, design, scheme):
    check(name, design, scheme, weighted=False)


@pytest.mark.parametrize("name", ["linear-all", "linear", "ridge-scaled", "votes", "discriminant"])
@pytest.mark.parametrize("scheme", ["groups", "time"])
def test_small_chunks_and_no_memory_change_nothing(name, scheme, monkeypatch):
    monkeypatch.setattr("refold.engine.run.CHUNK_BYTES", 1)
    monkeypatch.setattr("refold.shortcuts.common.KEPT_BYTES", 0)
    monkeypatch.setattr("refold.shortcuts.linear.sums.KEPT_BYTES", 0)
    monkeypatch.setattr("refold.shortcuts.linear.terms._WORTH_COMPILING", 0)
    monkeypatch.setattr("refold.shortcuts.linear.terms.Terms.block_rows", 2)
    check(name, "plain", scheme, weighted=False)


class Subclass(Ridge):
    pass


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (Subclass(), "Subclass has no shortcut"),
        (Ridge(solver="sag"), "solver 'sag'"),
        (Ridge(alpha=-1), "alpha"),
        (LinearRegression(positive=True), "positive"),
        (make_pipeline(PCA(2), Ridge()), "PCA"),
        (KNeighborsRegressor(N), "more than the training rows"),
        (LDA(solver="lsqr", shrinkage=0.5), "settings"),
    ],
)
def test_the_reason_for_declining_is_given(model, reason):
    rng = np.random.default_rng(0)
    data = resolve_dataset(features("plain", rng), np.arange(N) % 2)
    with pytest.raises(Declined, match=reason):
        find_shortcut(Job([model], data, splits_of("groups", rng)))
