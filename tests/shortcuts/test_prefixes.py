"""One fit for every size, against a fit of each candidate written here as a plain loop."""

from functools import wraps
from pkgutil import resolve_name
from unittest.mock import patch

import joblib
import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor, reset_parameter
from scipy import sparse
from sklearn import ensemble
from sklearn.base import is_classifier
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBClassifier, XGBRegressor

from refold import tune
from refold.models.adapter.copies import seeded
from refold.procedures.validation.candidates import candidates_for, expand
from refold.procedures.validation.options import ValidationOptions
from refold.procedures.validation.validation import Validation
from refold.shortcuts.prefixes.libraries import PREFIX_FAMILIES, is_exact_pca

N = 80
LIGHT = {"verbose": -1, "min_child_samples": 3, "num_leaves": 4, "n_jobs": 1}
DRAWS = {"subsample": 0.7, "colsample_bytree": 0.7}
CAT = {"verbose": 0, "depth": 2, "thread_count": 1, "border_count": 8}
STOPS = {"n_iter_no_change": 1, "learning_rate": 0.9, "validation_fraction": 0.3}
ROUNDS, ITERATIONS = {"n_estimators": [2, 6, 1]}, {"max_iter": [2, 6, 1]}
COMPONENTS = {"n_components": [2, 4, 1]}
Hist = ensemble.HistGradientBoostingRegressor

# The model, the grid, and what is hard about the data. No model has a seed of its own.
SHARED = [
    (ensemble.GradientBoostingRegressor(subsample=0.6, max_features=2), ROUNDS, "sparse"),
    (ensemble.GradientBoostingRegressor(**STOPS), ROUNDS, "plain"),
    (ensemble.GradientBoostingClassifier(subsample=0.6), ROUNDS, "three classes"),
    (Hist(max_features=0.5, min_samples_leaf=3), ITERATIONS, "categories"),
    (Hist(early_stopping=True, min_samples_leaf=3, **STOPS), ITERATIONS, "missing"),
    (ensemble.HistGradientBoostingClassifier(), ITERATIONS, "missing"),
    (ensemble.AdaBoostClassifier(), ROUNDS, "three classes"),
    (ensemble.AdaBoostRegressor(), ROUNDS, "plain"),
    (ensemble.RandomForestClassifier(class_weight="balanced_subsample"), ROUNDS, "three classes"),
    (ensemble.RandomForestRegressor(max_samples=0.5), ROUNDS, "missing"),
    (ensemble.ExtraTreesClassifier(), ROUNDS, "sparse"),
    (make_pipeline(StandardScaler(), ensemble.ExtraTreesRegressor()), ROUNDS, "plain"),
    (LGBMRegressor(subsample_freq=1, **DRAWS, **LIGHT), ROUNDS, "categories"),
    (LGBMRegressor(objective="poisson", **LIGHT), {"num_boost_round": [2, 6, 1]}, "missing"),
    (LGBMRegressor(reg_sqrt=True, **LIGHT), ROUNDS, "sparse"),
    (LGBMRegressor(min_split_gain=8, learning_rate=0.9, **LIGHT), ROUNDS, "plain"),
    (LGBMRegressor(linear_tree=True, **LIGHT), ROUNDS, "plain"),
    (LGBMClassifier(boosting_type="goss", learning_rate=0.5, **LIGHT), ROUNDS, "plain"),
    (LGBMClassifier(sigmoid=2.0, **LIGHT), ROUNDS, "plain"),
    (LGBMClassifier(**LIGHT), {"num_trees": [2, 6, 1]}, "three classes"),
    (XGBRegressor(enable_categorical=True, n_jobs=1, **DRAWS), ROUNDS, "categories"),
    (XGBClassifier(num_parallel_tree=2, n_jobs=1, **DRAWS), ROUNDS, "three classes"),
    (CatBoostRegressor(learning_rate=0.3, **CAT), {"iterations": [2, 6, 1]}, "missing"),
    (CatBoostClassifier(learning_rate=0.3, cat_features=[3], **CAT), ROUNDS, "categories"),
    (PLSRegression(), COMPONENTS, "units"),
    (PLSRegression(scale=False), COMPONENTS, "collinear"),
    (make_pipeline(PCA(), DecisionTreeRegressor()), COMPONENTS, "units"),
    (make_pipeline(PCA(whiten=True, svd_solver="full"), LogisticRegression()), COMPONENTS, "plain"),
    (
        make_pipeline(PCA(svd_solver="full"), Hist(max_iter=2)).set_output(transform="pandas"),
        COMPONENTS,
        "plain",
    ),
]
REFITTED = [
    (LGBMRegressor(boosting_type="dart", **LIGHT), ROUNDS, "'dart'"),
    (LGBMRegressor(boost="dart", **LIGHT), ROUNDS, "'dart'"),
    (XGBRegressor(booster="dart", rate_drop=0.5, n_jobs=1), ROUNDS, "'dart'"),
    (XGBRegressor(booster="gblinear", n_jobs=1), ROUNDS, "'gblinear'"),
    (CatBoostRegressor(**CAT), ROUNDS, "learning_rate"),
    (CatBoostRegressor(learning_rate=0.3, model_shrink_rate=0.2, **CAT), ROUNDS, "shrank"),
    (make_pipeline(PCA(svd_solver="randomized"), DecisionTreeRegressor()), COMPONENTS, "solver"),
]


def data_for(model, design):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, 4))
    y = np.exp(X[:, 0] / 2) + X[:, 1] ** 2 + rng.uniform(size=N)
    if is_classifier(model):
        y = y.argsort().argsort() * (3 if design == "three classes" else 2) // N
    if design in ("missing", "categories"):
        X[::7, 0] = np.nan
    if design == "categories":
        X = pd.DataFrame(X[:, :3], columns=list("abc")).assign(d=rng.choice(list("uvw"), N))
        X = X.astype({"d": "category"})
    elif design == "units":
        X = X * [1e-3, 1, 1e3, 1] + [0, 0, 0, 1e4]
    elif design == "collinear":
        X[:, 3] = X[:, 0] - X[:, 1]
    return sparse.csr_matrix(X) if design == "sparse" else X, y


def run_and_check(model, grid, design="plain", weighted=False):
    """Assert that every output equals a refit's. Returns the path, and the fits for each split."""
    X, y = data_for(model, design)
    weights = np.arange(N) % 3 + 0.5 if weighted else None
    metric = ["error", "log_loss", "auc"] if is_classifier(model) else "mse"
    options = ValidationOptions(cv=2, metric=metric, weights=weights, rng=0)
    validation = Validation.of([model], X, y, options).for_intervals()
    candidates = candidates_for(model, expand(grid, None, 0), 0)
    steps = [step for _, step in getattr(model, "steps", [(None, model)])]
    kind, fits = type(steps[0] if type(steps[0]) is PCA else steps[-1]), []
    method = "fit_transform" if kind is PCA else "fit"
    real = getattr(kind, method)

    @wraps(real)
    def counted(*arguments, **options):
        fits.append(1)
        return real(*arguments, **options)

    with patch.object(kind, method, counted):
        outcome = validation.run(candidates)
    splits, reference = validation.splits, validation.reference.rows
    train, test = splits.train(1), splits.test(1)
    rows = X.iloc if isinstance(X, pd.DataFrame) else X
    name = f"{model.steps[-1][0]}__" if isinstance(model, Pipeline) else ""
    passed = {f"{name}sample_weight": weights[train]} if weighted else {}
    for candidate, found in zip(candidates, outcome.predictions, strict=True):
        fitted = seeded(candidate, 0).fit(rows[train], y[train], **passed)
        for part, asked in [
            (found.part(splits.span(1)), rows[test]),
            (found.reference.part(slice(len(reference), None)), rows[reference]),
        ]:
            np.testing.assert_allclose(part.values, np.ravel(fitted.predict(asked)), rtol=1e-9)
            if is_classifier(model):
                np.testing.assert_allclose(part.probabilities, fitted.predict_proba(asked), 1e-9)
            if hasattr(fitted, "decision_function") and len(fitted.classes_) == 2:
                np.testing.assert_allclose(part.margins[:, 1], fitted.decision_function(asked))
    return outcome.path, len(fits) / len(splits)


def name_of(value):
    return type(value).__name__ if hasattr(value, "fit") else None


def test_every_model_of_every_record_has_a_case():
    steps = [step for model, *_ in SHARED for _, step in getattr(model, "steps", [(0, model)])]
    for family in PREFIX_FAMILIES.values():
        assert set(map(resolve_name, family.models)) <= set(map(type, steps))


@pytest.mark.parametrize(("model", "grid", "design"), SHARED, ids=name_of)
def test_one_fit_gives_the_outputs_of_every_size(model, grid, design):
    weighted = type(model) is not PLSRegression and design != "sparse"
    path, n_fits = run_and_check(model, grid, design, weighted)
    assert path.startswith("prefix shortcut") and n_fits == 1


@pytest.mark.parametrize(("model", "grid", "reason"), REFITTED, ids=name_of)
def test_a_fit_that_is_no_prefix_is_not_shared(model, grid, reason):
    path, n_fits = run_and_check(model, grid)
    assert path.startswith("refitting") and reason in path and n_fits == 3


def test_rounds_that_leave_no_tree_are_not_counted_as_trees():
    model = LGBMRegressor(min_split_gain=4, colsample_bytree=0.25, **LIGHT)
    assert run_and_check(model, {"n_estimators": [3, 6, 12]})[1] > 1


def test_catboost_changes_its_defaults_at_200_rounds():
    model = CatBoostClassifier(learning_rate=0.1, **CAT)
    assert run_and_check(model, {"iterations": [3, 199, 200, 201]})[1] == 2


def test_each_set_of_other_settings_has_a_fit_of_its_own():
    grid = {"n_estimators": [1, 3], "max_features": [1, 1.0], "random_state": [1, 2]}
    assert run_and_check(ensemble.RandomForestRegressor(), grid)[1] == 4
    grid = {"n_estimators": [1, 3], "feature_fraction_bynode": [0.5, 1.0]}
    assert run_and_check(LGBMRegressor(**LIGHT), grid)[1] == 2


def test_components_and_trees_are_both_shared():
    model = make_pipeline(StandardScaler(), PCA(), ensemble.RandomForestRegressor())
    path, n_fits = run_and_check(model, {"n_estimators": [1, 3], **COMPONENTS})
    assert "components and of trees" in path and n_fits == 3  # forests


@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (PLSRegression(), COMPONENTS),
        (ensemble.RandomForestRegressor(random_state=0), ROUNDS),
        (XGBRegressor(n_jobs=1, random_state=0), ROUNDS),
        (make_pipeline(PCA(), LinearRegression()), {"pca__n_components": [1, 3]}),
        (KernelRidge(kernel="rbf"), {"alpha": [0.1, 1]}),
    ],
    ids=name_of,
)
def test_several_targets_are_served(model, grid):
    X, y = data_for(model, "plain")
    Y = np.column_stack([y, X[:, 2] - y])
    result = tune(model, grid, X, Y, cv=KFold(2), metric="mse")
    peer = GridSearchCV(model, grid, cv=KFold(2), scoring="neg_mean_squared_error").fit(X, Y)
    assert "refitting" not in result.path
    np.testing.assert_allclose(result.scores, -peer.cv_results_["mean_test_score"], rtol=1e-6)


def test_a_race_shares_fits_and_scores_its_finishers_as_a_full_search_does():
    model, grid = Hist(min_samples_leaf=3), {"max_iter": [1, 2, 8], "max_depth": [1, 2]}
    arguments = model, grid, *data_for(model, "plain")
    raced, whole = (tune(*arguments, cv=5, search=each, rng=0) for each in ("race", "all"))
    finished = ~np.isnan(raced.scores)
    assert "prefix shortcut" in raced.path and finished.any()
    np.testing.assert_allclose(raced.scores[finished], whole.scores[finished])


def test_params_that_may_depend_on_the_size_turn_the_sharing_off():
    model = LGBMRegressor(**LIGHT)
    arguments = model, ROUNDS, *data_for(model, "plain")
    slowing = {"callbacks": [reset_parameter(learning_rate=lambda round: 1 / (1 + round))]}
    assert tune(*arguments, cv=2, params=slowing).path.startswith("refitting")
    assert tune(*arguments, cv=2, params={"feature_name": "auto"}).path.startswith("prefix")


def test_sizes_that_cannot_be_fitted_fail_alone():
    grid = {"n_components": [1, 9, 0, 3, 2]}
    result = tune(PLSRegression(), grid, *data_for(PLSRegression(), "plain"), cv=2, rng=0)
    assert set(result.failures) == {1, 2} and result.path.startswith("prefix shortcut")


@pytest.mark.parametrize("shape", [(500, 60), (501, 60), (600, 60), (20, 501)])
def test_the_rule_for_an_exact_solver_is_that_of_scikit_learn(shape):
    pca = PCA(1).fit(np.random.default_rng(0).normal(size=shape))
    assert is_exact_pca(pca, *shape) == (pca._fit_svd_solver != "randomized")


def test_workers_and_scorers_of_models_give_the_scores_of_a_grid_search():
    model = ensemble.RandomForestRegressor(random_state=0)
    (X, y), grid = data_for(model, "plain"), {"n_estimators": [1, 3], "max_depth": [1, 3]}
    grid = dict(sorted(grid.items()))
    peer = GridSearchCV(model, grid, cv=KFold(2), scoring="neg_mean_squared_error").fit(X, y)
    with joblib.parallel_config(backend="threading"):
        shared = tune(model, grid, X, y, cv=KFold(2), metric="mse", n_jobs=2)

    def scorer(estimator, X, y):
        return np.mean((estimator.predict(X) - y) ** 2) + 0 * len(estimator.estimators_)

    whole = tune(model, grid, X, y, cv=KFold(2), metric=scorer, greater_is_better=False)
    assert shared.path.startswith("prefix shortcut") and whole.path.startswith("refitting")
    for result in shared, whole:
        np.testing.assert_allclose(result.scores, -peer.cv_results_["mean_test_score"])
        np.testing.assert_allclose(result.model.predict(X), peer.predict(X))
