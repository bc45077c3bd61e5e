"""Grids over a model's size, which one fit serves. The peer is given refold's own folds."""

import warnings

import numpy as np
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

import refold
from benchmarks.harness import Sides, race
from benchmarks.races_shortcuts import PLAIN, classes, folds, regression, search

ROUNDS = list(range(20, 201, 20))
COMPONENTS = list(range(1, 16))


@race(23, "`HistGradientBoostingRegressor`, 10 sizes, 5-fold, 3,000 × 15", "`GridSearchCV`", 4)
def histogram_boosting():
    model = HistGradientBoostingRegressor(random_state=0)
    return search(model, {"max_iter": ROUNDS}, *regression(3_000, 15), n_splits=5)


@race(24, "LightGBM, 10 sizes, on those folds", "`lightgbm.cv` at the largest", 0.7)
def light_boosting():
    import lightgbm

    X, y = regression(3_000, 15)
    (cv, splits), grid = folds(X, 5), {"n_estimators": ROUNDS}
    model = lightgbm.LGBMRegressor(n_jobs=1, verbose=-1)
    settings = {"objective": "regression", "num_threads": 1, "verbose": -1}

    def peer():
        history = lightgbm.cv(settings, lightgbm.Dataset(X, y), max(ROUNDS), folds=splits)
        return np.take(history["valid l2-mean"], np.subtract(ROUNDS, 1))

    # The peer takes its bins from all the rows, the held-out ones too, and so grows other trees.
    return Sides(
        lambda: refold.tune(model, grid, X, y, cv=cv, metric="mse", **PLAIN).scores, peer, rtol=0.05
    )


@race("early-stopped", "`EarlyStopped` LightGBM, 5-fold, 1,000 × 10", "a loop over the folds", 1)
def early_stopped():
    import lightgbm

    X, y = regression(1_000, 10)
    (cv, splits), settings = folds(X, 5), {"n_estimators": 1000, "n_jobs": 1, "verbose": -1}
    model = refold.EarlyStopped(lightgbm.LGBMRegressor(**settings), random_state=0)
    # The peer sets the same rows aside, so that both sides boost for as many rounds.
    parts = [next(refold.Holdout(0.1, rng=0).split(train)) for train, _ in splits]

    def error(train, test, fitted, aside):
        options = {"eval_set": [(X[train[aside]], y[train[aside]])]}
        options["callbacks"] = [lightgbm.early_stopping(20, verbose=False)]
        with warnings.catch_warnings(action="ignore"):  # of eval_set, in later versions
            fit = lightgbm.LGBMRegressor(**settings).fit(
                X[train[fitted]], y[train[fitted]], **options
            )
        return np.mean((fit.predict(X[test]) - y[test]) ** 2)

    return Sides(
        lambda: refold.cross_validate(model, X, y, cv=cv, **PLAIN).estimate,
        lambda: np.mean([error(*split, *part) for split, part in zip(splits, parts, strict=True)]),
    )


@race("25-forest", "a forest, 6 sizes up to 100 trees, 5-fold, 500 × 15", "`GridSearchCV`", 2.5)
def forest():
    model, grid = RandomForestRegressor(random_state=0), {"n_estimators": [10, 20, 40, 60, 80, 100]}
    return search(model, grid, *regression(500, 15), n_splits=5)


@race("25-pca", "1 to 15 principal components, 5-fold, 3,000 × 15", "`GridSearchCV`", 8)
def principal_components():
    model, grid = make_pipeline(PCA(), LinearRegression()), {"pca__n_components": COMPONENTS}
    return search(model, grid, *regression(3_000, 15), n_splits=5)


@race("25-pls", "1 to 15 components of PLS, on those folds", "`GridSearchCV`", 5)
def partial_least_squares():
    grid = {"n_components": COMPONENTS}
    return search(PLSRegression(), grid, *regression(3_000, 15), n_splits=5)


@race("forest-depths", "a forest of 50 trees, 4 depths, 5-fold, 500 × 15", "`GridSearchCV`", 1)
def forest_depths():
    model, grid = RandomForestClassifier(50, random_state=0), {"max_depth": [2, 4, 8, None]}
    return search(model, grid, *classes(500, 15), "accuracy", "accuracy", n_splits=5)
