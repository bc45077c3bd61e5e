"""Every offer of every record in the registry, against refitting written here as a plain loop.

Each case says whether it must be served or must be declined, and why. Anything else fails.
"""

import zlib
from dataclasses import replace
from functools import wraps
from pkgutil import resolve_name
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone, is_classifier
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis as QDA
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import (
    BayesianRidge,
    ElasticNet,
    Lasso,
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import PolynomialFeatures as Poly
from sklearn.preprocessing import StandardScaler as Scaler
from sklearn.utils.validation import has_fit_parameter

from refold import GLM, Linear, SmoothingSpline, bootstrap_model
from refold.data.containers import take
from refold.data.dataset import resolve_dataset
from refold.schemes.bootstrap import Wild, bootstrap_scheme
from refold.schemes.splits import Splits
from refold.schemes.units import design_units
from refold.scoring.reference import choose_reference
from refold.shortcuts import registry
from refold.shortcuts.contract import Declined, Job
from refold.shortcuts.registry import FAMILIES, gcv_residuals

pytestmark = pytest.mark.filterwarnings(
    "ignore::scipy.linalg.LinAlgWarning", "ignore::RuntimeWarning:sklearn.naive_bayes"
)

N = 40
DESIGNS = ["plain", "one column", "wide", "square", "units", "offset", "collinear"]
DESIGNS += ["nearly collinear", "outlier", "tied", "rare", "few values", "text"]
SCHEMES = ["leave one out", "groups", "repeats", "time", "bags"]

TIGHT = {"tol": 1e-12, "max_iter": 20_000}
NEWTON = {"solver": "newton-cholesky", "tol": 1e-11}
L1_LOGISTIC = {"l1_ratio": 1, "solver": "liblinear", "tol": 1e-9, "random_state": 0}

# A new family needs a line here. It is then tested for all that its record offers.
CANDIDATES = {
    "linear": [Linear(alpha) for alpha in (0, 1e-13, 0.1, 50)],
    "linear-scaled": [Linear(alpha, scale=True) for alpha in (0, 0.1, 50)],
    "linear-degrees": [Linear(degree=degree) for degree in (0, 1, 3)],
    "linear-all": [Linear(2.0, 3), Linear(0.5, 2, scale=True), Linear(1.0)],
    "linear-glm": [GLM(alpha=alpha) for alpha in (0, 0.1, 50)],
    "least-squares": [LinearRegression()],
    "least-squares-poly": [make_pipeline(Scaler(), Poly(d), LinearRegression()) for d in (1, 2)],
    "ridge": [Ridge(alpha) for alpha in (0.01, 30)],
    "ridge-scaled": [make_pipeline(Scaler(), Ridge(alpha)) for alpha in (0.01, 30)],
    "ridge-poly": [make_pipeline(Poly(degree), Ridge()) for degree in (1, 2)],
    "ridge-poly-scaled": [make_pipeline(Poly(interaction_only=True), Scaler(), Ridge())],
    "ridge-scaled-poly": [make_pipeline(Scaler(), Poly(3), Ridge())],
    "ridge-uncentred-poly": [make_pipeline(Scaler(with_mean=False), Poly(), Ridge())],
    "ridge-scaled-twice": [make_pipeline(Scaler(), Poly(), Scaler(), Ridge())],
    "lasso": [Lasso(alpha, **TIGHT) for alpha in (0.1, 0.3)],
    "lasso-net-scaled": [make_pipeline(Scaler(), ElasticNet(0.1, **TIGHT))],
    "lasso-positive-through-0": [Lasso(0.2, fit_intercept=False, positive=True, **TIGHT)],
    "lasso-logistic": [make_pipeline(Scaler(), LogisticRegression(C=0.7, **L1_LOGISTIC))],
    "spline": [SmoothingSpline(0.1), SmoothingSpline(10.0)],
    "neighbours": [KNeighborsRegressor(k) for k in (1, 4)] + [KNeighborsRegressor(3, p=1)],
    "neighbours-by-distance": [KNeighborsRegressor(k, weights="distance") for k in (2, 5)],
    "votes": [KNeighborsClassifier(k) for k in (1, 2, 9)],
    "votes-scaled": [make_pipeline(Scaler(), KNeighborsClassifier(k)) for k in (1, 4)],
    "discriminant": [LDA()],
    "discriminant-scaled": [make_pipeline(Scaler(), LDA(tol=0.05))],
    "logistic": [make_pipeline(Scaler(), LogisticRegression(C=C, **NEWTON)) for C in (0.1, 5)],
    "poisson": [make_pipeline(Scaler(), PoissonRegressor(alpha=0.1, **NEWTON))],
    "gamma": [GLM(family="gamma", alpha=alpha) for alpha in (0.5, 20)],
    "bayes": [GaussianNB(var_smoothing=amount) for amount in (1e-9, 0.1)],
    "bayes-scaled": [make_pipeline(Scaler(), GaussianNB(var_smoothing=1e-6))],
    "quadratic": [QDA(reg_param=amount) for amount in (0.01, 0.5)],
    "quadratic-scaled": [make_pipeline(Scaler(), QDA(reg_param=0.01))],
    "kernel": [KernelRidge(0.01, kernel="rbf"), KernelRidge(3, kernel="laplacian")],
    "kernel-scaled": [make_pipeline(Scaler(), KernelRidge(0.1, kernel="poly"))],
    "components": [make_pipeline(PCA(size), LinearRegression()) for size in (2, None)],
    "components-scaled": [
        make_pipeline(Scaler(), PCA(size, whiten=True), Ridge(alpha))
        for size, alpha in [(1, 9), (2, 0.1)]
    ],
    "components-linear": [make_pipeline(PCA(1, svd_solver="full"), Linear(2.0))],
    "least-squares-through-0": [LinearRegression(fit_intercept=False)],
    "ridge-through-0": [Ridge(alpha, fit_intercept=False) for alpha in (0.01, 30)],
}

# The hard designs that must be declined, and why. Every other pair must be served.
WIDE = ["wide", "square"]  # the second is wide once it has polynomial terms
DECLINED = {
    "not all numbers": {
        "text": [name for name in CANDIDATES if not name.startswith(("linear", "spline", "gamma"))]
    },
    "the formula has more columns than there are rows": {"wide": ["linear-glm"]},
    "collinear, and some weights are 0": {
        "rare": ["linear", "least-squares-poly"],
        "square": ["linear-scaled", "least-squares"],
        "collinear": ["linear-scaled", "linear-degrees", "least-squares", "linear-glm"],
    },
    "on the edge of being collinear": {"nearly collinear": ["least-squares-poly"]},
    "more polynomial terms than rows, centred": {
        design: ["linear-degrees", "linear-all", "ridge-scaled-twice"] for design in WIDE
    },
    "more polynomial terms than rows, scaled": {
        design: ["least-squares-poly", "ridge-scaled-poly", "ridge-uncentred-poly"]
        for design in WIDE
    },
    "more terms than rows, and no intercept": {
        "wide": ["least-squares-through-0", "ridge-through-0"]
    },
    "LinearRegression may drop singular values": {
        "units": ["least-squares", "least-squares-through-0"],
        "square": ["least-squares-through-0"],
        "offset": ["least-squares-through-0"],
        "collinear": ["least-squares-through-0"],
        "nearly collinear": ["least-squares-through-0"],
    },
    "Ridge solves ill-conditioned equations": {
        design: ["ridge-scaled-twice"] for design in ("rare", "few values")
    },
    "a level has no weight": {"text": ["gamma"]},
    "constant in a class": {"offset": ["bayes", "bayes-scaled"]},
    "rows than columns": {
        design: [name for name in CANDIDATES if name.startswith(("quadratic", "components"))]
        for design in WIDE
    },
    "a class's covariance is singular": {"units": ["quadratic"]},
    "alpha is so small beside the kernel": {"units": ["kernel"], "offset": ["kernel"]},
    "n_components is not a number of": {"one column": ["components", "components-scaled"]},
    "rounding decides which components": {
        design: ["components"]
        for design in ("units", "offset", "collinear", "nearly collinear", "rare", "few values")
    },
    "or their coefficients": {"rare": ["components-scaled"]},
    "pooled covariance is singular": {
        "outlier": ["discriminant-scaled"],
        **{
            design: ["discriminant", "discriminant-scaled"]
            for design in (*WIDE, "collinear", "nearly collinear", "rare", "few values")
        },
    },
}
# Served, but by refitting each split, since every one lacks a rare level or value.
ALL_REFITTED = {
    "square": ["linear-glm"],
    "text": ["linear-degrees", "linear-all"],
    "rare": ["least-squares-through-0"],
}

# For resamples: the model, the design, and the reason if it must be declined.
RESAMPLED = [
    (Linear(), "plain", None),
    (Linear(), "units", None),
    (Linear(), "offset", None),
    (Linear(), "outlier", None),
    (Linear(degree=2, scale=True), "plain", None),
    (Linear(7.0), "plain", None),
    (Linear(7.0), "collinear", None),
    (Linear(7.0), "wide", None),
    (Lasso(0.05, **TIGHT), "offset", None),
    (ElasticNet(0.05, positive=True, **TIGHT), "plain", None),
    (Lasso(0.05, **TIGHT), "collinear", "the columns are collinear"),
    (Linear(7.0, scale=True), "plain", "the penalty depends on the resample"),
    (Linear(7.0, degree=2), "plain", "the penalty depends on the resample"),
    (Ridge(), "plain", None),
    (LinearRegression(), "outlier", None),
    (GLM(alpha=2.0), "plain", None),
    (LogisticRegression(**NEWTON), "plain", None),
    (PoissonRegressor(**NEWTON), "plain", None),
    (BayesianRidge(), "plain", "no shortcut for BayesianRidge"),
]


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


def last_step(candidate):
    return candidate[-1] if isinstance(candidate, Pipeline) else candidate


def is_spline(candidates):
    return type(candidates[0]) is SmoothingSpline


def offering(offer):
    """The names of the candidates whose family makes this offer."""
    families = [family for family in FAMILIES.values() if getattr(family, offer)]
    types = {resolve_name(model) for family in families for model in family.models}
    return [name for name, group in CANDIDATES.items() if type(last_step(group[0])) in types]


def fitted(candidate, X, y, weights):
    prefix = f"{candidate.steps[-1][0]}__" if isinstance(candidate, Pipeline) else ""
    options = {} if weights is None else {f"{prefix}sample_weight": weights}
    return clone(candidate).fit(X, y, **options)


def held_out_by_refitting(job, y):
    X, weights, found = job.data.X, job.data.design.weights, []
    for candidate in job.candidates:
        found.append([])
        for split in range(len(job.splits)):
            train, test = job.splits.train(split), take(X, job.splits.test(split))
            train_weights = None if weights is None else weights[train]
            model = fitted(candidate, take(X, train), y[train], train_weights)
            if is_classifier(model):
                found[-1].extend(model.predict_proba(test) @ np.eye(y.max() + 1)[model.classes_])
            else:
                found[-1].extend(model.predict(test))
    return np.array(found)


def job_and_targets(candidates, design, scheme, weighting=None, seed=0):
    """Weights are given only to the models that take them."""
    rng = np.random.default_rng(seed)
    X, targets = features(design, rng), rng.normal(5, 1, size=(3, N))
    if is_spline(candidates):
        X, scheme = np.asarray(X)[:, :1].astype(float), "leave one out"
    if is_classifier(candidates[0]):
        targets = rng.permuted(np.tile(np.r_[0, 1 + np.arange(N - 1) % 3], (3, 1)), axis=1)
    if type(last_step(candidates[0])) is QDA:  # each class needs more rows than columns
        targets = rng.permuted(np.tile(np.arange(N) % 2, (3, 1)), axis=1)
    if getattr(last_step(candidates[0]), "solver", "") == "newton-cholesky":
        targets = targets % 3 if is_classifier(candidates[0]) else targets  # a lone row is refitted
    if getattr(last_step(candidates[0]), "solver", "") == "liblinear":  # it takes two classes
        targets = targets % 2
    counts = rng.integers(5, size=N)
    weights = {None: None, "positive": counts + 0.5, "with zeros": counts + 0.0}[weighting]
    if not has_fit_parameter(last_step(candidates[0]), "sample_weight"):
        weights = None
    data = resolve_dataset(X, targets[0], weights=weights)
    return Job(candidates, data, splits_of(scheme, rng)), targets


def find_shortcut(job):
    """The first shortcut that accepts the job, before it has predicted anything."""
    kind = registry._shared_model_type(job.candidates, job.data)
    return registry._first("held_out", kind, registry._NONE, lambda make: make(job))


def check_served(job, targets, tolerance=1e-6, with_reference=True):
    """Assert that the shortcut equals refitting. Returns the share of the fits that it made."""
    reference = choose_reference(job.splits, job.data.design, seed=0) if with_reference else None
    shortcut = find_shortcut(replace(job, reference=reference))
    first = shortcut.predict(targets[:1])
    model_type, fits = type(last_step(job.candidates[0])), []
    fit = model_type.fit

    @wraps(fit)
    def counted(*arguments, **options):
        fits.append(1)
        return fit(*arguments, **options)

    if reference:
        with patch.object(model_type, "fit", counted):
            tables = [shortcut.predict_reference(each) for each in range(len(job.candidates))]
        assert not fits
        on_reference = replace(job, splits=reference.as_splits(job.splits))
        expected = held_out_by_refitting(on_reference, targets[0])
        expected = expected.reshape(len(tables), *reference.tested.shape, *expected.shape[2:])
        np.testing.assert_allclose(tables, expected, rtol=tolerance, atol=tolerance)
    with patch.object(model_type, "fit", counted):
        later = shortcut.predict(targets[::-1])
    np.testing.assert_allclose(later[2], first[0], rtol=1e-7, atol=1e-8)
    expected = held_out_by_refitting(job, targets[1])
    np.testing.assert_allclose(later[1], expected, rtol=tolerance, atol=tolerance)
    return len(fits) / (len(job.candidates) * len(job.splits))


def hard_job(name, design):
    """Each pair gets one scheme and one weighting, which adding other lines does not change."""
    seed = zlib.crc32(name.encode()) + DESIGNS.index(design)
    weighting = (None, "positive", "with zeros")[seed % 3]
    return job_and_targets(CANDIDATES[name], design, SCHEMES[seed % 5], weighting, seed)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_model_of_every_record_has_cases(family):
    record = FAMILIES[family]
    types = set(map(resolve_name, record.models))
    assert types <= {type(last_step(group[0])) for group in CANDIDATES.values()}
    if record.resampled:
        assert types <= {type(model) for model, _, reason in RESAMPLED if reason is None}


@pytest.mark.parametrize("name", offering("held_out"))
def test_ordinary_data_is_served_without_any_fit(name):
    candidates = CANDIDATES[name]
    for index, scheme in enumerate(SCHEMES[:2] if is_spline(candidates) else SCHEMES):
        weighting = "positive" if index % 2 else None
        assert check_served(*job_and_targets(candidates, "plain", scheme, weighting)) == 0


@pytest.mark.parametrize("design", DESIGNS[1:])
@pytest.mark.parametrize("name", offering("held_out"))
def test_hard_designs_are_served_or_declined_as_listed(name, design):
    job, targets = hard_job(name, design)
    reasons = [why for why, cases in DECLINED.items() if name in cases.get(design, ())]
    if reasons:
        with pytest.raises(Declined, match=reasons[0]):
            find_shortcut(job).predict(targets)
        return
    tolerance = 1e-4 if design in ("offset", "nearly collinear") else 1e-6
    share_refitted = check_served(job, targets, tolerance)
    assert (share_refitted == 1) == (name in ALL_REFITTED.get(design, ()))


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("name", ["linear", "linear-scaled"])
def test_linear_is_served_on_every_design_with_groups_and_weights(name, design):
    check_served(*job_and_targets(CANDIDATES[name], design, "groups", "positive"))


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("design", ["tied", "bits"])
@pytest.mark.parametrize("name", ["neighbours", "neighbours-by-distance", "votes"])
def test_tied_neighbours_are_those_the_model_picks(name, design, scheme):
    check_served(*job_and_targets(CANDIDATES[name], design, scheme))


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("name", ["neighbours-by-distance", "votes-scaled"])
def test_neighbours_among_reordered_rows_are_the_same(name, scheme, monkeypatch):
    monkeypatch.setattr("refold.shortcuts.neighbours.search._WORTH_ORDERING", 0)
    monkeypatch.setattr("refold.shortcuts.neighbours.search._BRUTE_ROWS", 0)
    monkeypatch.setattr("refold.shortcuts.neighbours.search._LEAF_ROWS", 2)
    check_served(*job_and_targets(CANDIDATES[name], "plain", scheme))


@pytest.mark.parametrize("name", ["linear-all", "linear", "ridge-scaled", "votes", "discriminant"])
@pytest.mark.parametrize("scheme", ["groups", "time"])
def test_small_chunks_and_no_memory_change_nothing(name, scheme, monkeypatch):
    monkeypatch.setattr("refold.engine.run.CHUNK_BYTES", 1)
    monkeypatch.setattr("refold.shortcuts.contract.KEPT_BYTES", 0)
    monkeypatch.setattr("refold.shortcuts.linear.sums.KEPT_BYTES", 0)
    monkeypatch.setattr("refold.shortcuts.linear.working._WORTH_COMPILING", 0)
    monkeypatch.setattr("refold.shortcuts.linear.working.WorkingColumns.block_rows", 2)
    assert (
        check_served(*job_and_targets(CANDIDATES[name], "plain", scheme), with_reference=False) == 0
    )


@pytest.mark.parametrize("eigh_cost", [1e-9, 7])
@pytest.mark.parametrize("closed_cost", [0, np.inf])
def test_every_route_of_kernel_ridge_gives_the_same(eigh_cost, closed_cost, monkeypatch):
    module = "refold.shortcuts.kernel_ridge"
    monkeypatch.setattr(f"{module}._EIGH_COST", eigh_cost)
    monkeypatch.setattr(f"{module}.KernelRidgeShortcut._closed_cost", lambda *_: closed_cost)
    candidates = [KernelRidge(alpha, kernel="cosine") for alpha in (0.01, 3)]
    for scheme in ("groups", "repeats"):
        assert check_served(*job_and_targets(candidates, "plain", scheme, "positive")) == 0


def test_components_of_a_scaled_column_that_is_constant_in_one_split():
    candidates = [make_pipeline(Scaler(), PCA(1), Ridge())]
    job, targets = job_and_targets(candidates, "plain", "groups", "positive")
    X = np.column_stack([job.data.X, np.arange(N) == 30])
    job = replace(job, data=replace(job.data, X=X))
    assert check_served(job, targets) == 0


class Subclass(Ridge):
    pass


@pytest.mark.parametrize(
    ("candidates", "reason"),
    [
        ([Subclass()], "Subclass has no shortcut"),
        ([Ridge(), Linear()], "different kinds of model"),
        ([Ridge(solver="sag")], "solver 'sag'"),
        ([Ridge(alpha=-1)], "alpha"),
        ([Ridge(), Ridge(fit_intercept=False)], "terms in different ways"),
        ([LinearRegression(positive=True)], "positive"),
        ([make_pipeline(PCA(2), Scaler(), Ridge())], "PCA"),
        ([make_pipeline(PCA(2, svd_solver="randomized"), Ridge())], "solver"),
        ([make_pipeline(PCA(0.9), Ridge())], "n_components"),
        ([make_pipeline(PCA(2), Linear(degree=2))], "expands"),
        ([KernelRidge(kernel="sigmoid")], "positive definite"),
        ([KernelRidge(1e-12)], "rounding"),
        ([QDA(reg_param=2)], "out of range"),
        ([make_pipeline(Poly((1, 2)), Ridge())], "degree is not a whole number"),
        ([make_pipeline(Scaler(), Linear(degree=2))], "transformed already"),
        ([Linear(scale="yes")], "scale is not True or False"),
        ([KNeighborsRegressor(N)], "more than the training rows"),
        ([KNeighborsRegressor(0)], "not a whole number"),
        ([KNeighborsRegressor(metric="cosine")], "Minkowski"),
        ([KNeighborsRegressor(weights=np.exp)], "not uniform or by distance"),
        ([make_pipeline(PCA(2), KNeighborsRegressor())], "PCA"),
        ([LDA(solver="lsqr", shrinkage=0.5)], "settings"),
        ([LDA(), LDA(tol=0.1)], "differ in tol"),
        ([make_pipeline(PCA(2), LDA())], "PCA"),
        ([SmoothingSpline(1.0)], "one numeric column"),
        ([make_pipeline(Scaler(), SmoothingSpline(1.0))], "inside a pipeline"),
    ],
)
def test_settings_that_the_algebra_does_not_cover_are_declined(candidates, reason):
    rng = np.random.default_rng(0)
    data = resolve_dataset(features("plain", rng), np.arange(N) % 2)
    with pytest.raises(Declined, match=reason):
        find_shortcut(Job(candidates, data, splits_of("leave one out", rng)))


@pytest.mark.parametrize(
    ("model", "scheme", "weights", "reason"),
    [
        (SmoothingSpline(1.0), "groups", None, "leave-one-out only"),
        (SmoothingSpline("gcv"), "leave one out", None, "lam is chosen again"),
        (SmoothingSpline(1.0), "leave one out", np.r_[1e9, np.ones(N - 1)], "all the weight"),
        (KNeighborsRegressor(), "groups", np.arange(N) + 1, "no row weights"),
        (LDA(), "groups", np.arange(N) + 1, "no row weights"),
    ],
)
def test_splits_and_weights_that_it_does_not_cover_are_declined(model, scheme, weights, reason):
    data = resolve_dataset(np.c_[np.arange(N) // 2], np.arange(N) % 2, weights=weights)
    with pytest.raises(Declined, match=reason):
        find_shortcut(Job([model], data, splits_of(scheme, np.random.default_rng(0))))


def test_weights_that_are_routed_to_a_scaler_are_declined():
    with sklearn.config_context(enable_metadata_routing=True):
        model = make_pipeline(Scaler().set_fit_request(sample_weight=True), Ridge())
        with pytest.raises(Declined, match="routing"):
            find_shortcut(job_and_targets([model], "plain", "groups", "positive")[0])


def hat_matrix(candidate, data):
    """Column j is the fit to a target that is 1 in row j and 0 elsewhere."""
    weights = data.design.weights
    if type(candidate) in (SmoothingSpline, GLM):  # they take one target at a time
        return np.array(
            [fitted(candidate, data.X, y, weights).predict(data.X) for y in np.eye(N)]
        ).T
    return fitted(candidate, data.X, np.eye(N), weights).predict(data.X)


NO_GCV = ("components", "kernel-scaled", "gamma")  # whose smoother is not worked out


@pytest.mark.parametrize("name", [name for name in offering("gcv") if not name.startswith(NO_GCV)])
def test_gcv_follows_from_the_hat_matrix(name):
    job, (y, *_) = job_and_targets(CANDIDATES[name], "plain", "groups", "positive")
    hats = [hat_matrix(candidate, job.data) for candidate in job.candidates]
    expected = [(y - hat @ y) / (1 - hat.trace() / N) for hat in hats]
    np.testing.assert_allclose(gcv_residuals(job), expected, rtol=1e-6, atol=1e-8)


def test_gcv_of_other_models_is_declined():
    with pytest.raises(Declined, match="KNeighborsRegressor is not a linear smoother"):
        gcv_residuals(job_and_targets(CANDIDATES["neighbours"], "plain", "groups")[0])


def refits_of_resamples(model, X, y, resample, count, **roles):
    """The fit to each of the resamples that seed 0 draws."""
    design = resolve_dataset(X, y, **roles).design
    draws = bootstrap_scheme(design, design_units(design), 0, None, None)
    weights, unit_of_row = roles.get("weights"), roles.get("groups", np.arange(N))
    predictions = fitted(model, X, y, weights).predict(X)
    residuals = y - predictions
    for replicate in range(count):
        rows = draws.rows(replicate)
        if resample == "pairs":
            yield fitted(model, take(X, rows), y[rows], None if weights is None else weights[rows])
        elif resample == "residual":
            yield fitted(model, X, predictions + residuals[rows] - residuals.mean(), weights)
        else:
            signs = Wild.from_draws(draws).multipliers(range(replicate, replicate + 1))[0]
            yield fitted(model, X, predictions + residuals * signs[unit_of_row], weights)


@pytest.mark.parametrize(
    ("resample", "clustered"),
    [("pairs", False), ("pairs", True), ("residual", False), ("wild", False), ("wild", True)],
)
@pytest.mark.parametrize("outputs", ["coefficients", "predictions"])
@pytest.mark.parametrize(("model", "design", "reason"), RESAMPLED, ids=str)
def test_resamples_are_served_or_declined_as_listed(
    model, design, reason, outputs, resample, clustered
):
    rng = np.random.default_rng(0)
    X, y = features(design, rng), rng.normal(5, 1, N)
    if is_classifier(model):
        y, resample = (y > 5).astype(int), "pairs"
    elif type(model) is PoissonRegressor and resample != "pairs":
        reason = "the targets are drawn anew"
    roles = {"groups": np.arange(N) % 13, "weights": rng.uniform(1, 4, N)} if clustered else {}

    def read(fit):
        if outputs == "predictions":
            return getattr(fit, "decision_function", fit.predict)(X[:2])
        return np.r_[fit.intercept_, np.ravel(fit.coef_)]

    statistic = read if outputs == "predictions" else None
    options = {"resample": resample, "n_resamples": 6, "method": "percentile", "rng": 0}
    result = bootstrap_model(model, X, y, statistic=statistic, **options, **roles)
    assert f"refitting: {reason}" in result.path if reason else result.path.startswith("compiled")
    expected = [read(fit) for fit in refits_of_resamples(model, X, y, resample, 6, **roles)]
    np.testing.assert_allclose(result.replicates, expected, rtol=1e-6)


def test_a_function_of_collinear_coefficients_is_declined():
    rng = np.random.default_rng(0)
    X, y = features("collinear", rng), rng.normal(size=N)
    result = bootstrap_model(
        Linear(), X, y, statistic=lambda fit: fit.predict(X[:1]), n_resamples=6, method="percentile"
    )
    assert "the columns are collinear" in result.path
