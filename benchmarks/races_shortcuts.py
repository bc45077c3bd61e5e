"""Cross-validation of the models that have shortcuts. The peer is given refold's own folds."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, RadiusNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import refold
from benchmarks.harness import Sides, race

ALPHAS = np.logspace(-3, 3, 20)
PLAIN = {"strata": None, "n_jobs": 1}  # the folds that the peer is given, on one thread
MSE = "neg_mean_squared_error"
FIT_SHAPES = {"tiny": (20, 3), "long": (10**6, 5), "tall": (100_000, 100), "wide": (200, 20_000)}


def regression(n, p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    return X, X @ rng.normal(size=p) + rng.normal(size=n)


def classes(n, p):
    X, y = regression(n, p)
    return X, (y > 0).astype(int)


def folds(X, n_splits=10):
    return refold.KFold(n_splits, rng=0), list(refold.KFold(n_splits, rng=0).split(X))


def one_model(model, X, y, scoring=MSE, metric="mse"):
    cv, splits = folds(X)
    return Sides(
        lambda: refold.cross_validate(model, X, y, cv=cv, metric=metric, **PLAIN).estimate,
        lambda: abs(cross_val_score(model, X, y, cv=splits, scoring=scoring).mean()),
    )


def search(model, grid, X, y, scoring=MSE, metric="mse", n_splits=10):
    cv, splits = folds(X, n_splits)
    peer = GridSearchCV(model, grid, cv=splits, scoring=scoring)
    return Sides(
        lambda: refold.tune(model, grid, X, y, cv=cv, metric=metric, **PLAIN).scores,
        lambda: abs(peer.fit(X, y).cv_results_["mean_test_score"]),
    )


def leave_one_out(X, y):
    peer = RidgeCV(ALPHAS, store_cv_results=True)
    return Sides(
        lambda: refold.tune(Ridge(), {"alpha": ALPHAS}, X, y, cv="loo", n_jobs=1).scores,
        lambda: peer.fit(X, y).cv_results_.mean(axis=0),
    )


@race(9, "10-fold Ridge, 100,000 × 100", "scikit-learn", 10)
def ridge():
    return one_model(Ridge(), *regression(100_000, 100))


@race(10, "the same over 20 penalties", "GridSearchCV", 100)
def penalties():
    return search(Ridge(), {"alpha": ALPHAS}, *regression(100_000, 100))


@race(11, "leave-one-out over those 20", "RidgeCV", 8)
def penalties_left_out():
    return leave_one_out(*regression(100_000, 100))


@race(12, "nearest neighbours, k = 1..30, 10-fold, 5,000 × 10", "GridSearchCV", 20)
def neighbours():
    grid = {"n_neighbors": range(1, 31)}
    return search(KNeighborsClassifier(), grid, *classes(5_000, 10), "accuracy", "accuracy")


@race("linear-tiny", "10-fold Ridge, 20 × 3", "scikit-learn", 2)
def tiny():
    return one_model(Ridge(), *regression(20, 3))


@race("linear-long", "10-fold LinearRegression, 1,000,000 × 5", "scikit-learn", 2)
def long():
    return one_model(LinearRegression(), *regression(1_000_000, 5))


@race("linear-frame", "10-fold scaler and Ridge, pandas, 50,000 × 40", "scikit-learn", 2)
def frame():
    X, y = regression(50_000, 40)
    return one_model(make_pipeline(StandardScaler(), Ridge()), pd.DataFrame(X), y)


@race("linear-square", "10-fold Ridge, 2,000 × 1,000", "scikit-learn", 2)
def square():
    return one_model(Ridge(), *regression(2_000, 1_000))


@race("linear-wide", "10-fold scaler and Ridge, 200 × 20,000", "scikit-learn", 2)
def wide():
    return one_model(make_pipeline(StandardScaler(), Ridge()), *regression(200, 20_000))


@race("linear-wide-loo", "leave-one-out over 20 penalties, 300 × 5,000", "RidgeCV", 2)
def wide_left_out():
    return leave_one_out(*regression(300, 5_000))


@race("linear-small-loo", "leave-one-out over 20 penalties, 300 × 10", "RidgeCV", 2)
def small_left_out():
    return leave_one_out(*regression(300, 10))


@race("linear-read-loo", "the same, with the corrected score read too", "RidgeCV", 2)
def corrected_left_out():
    X, y = regression(300, 10)

    def ours():
        result = refold.tune(Ridge(), {"alpha": ALPHAS}, X, y, cv="loo", n_jobs=1)
        assert np.isfinite(result.estimate)  # a small search works it out only when it is read
        return result.scores

    return Sides(ours, leave_one_out(X, y).peer)


@race("linear-polars-loo", "leave-one-out over 20 penalties, 100 × 1,000 in polars", "RidgeCV", 2)
def frame_left_out():
    X, y = regression(100, 1_000)
    return leave_one_out(pl.DataFrame(X), y)


def one_fit(n, p):
    X, y = regression(n, p)
    return Sides(lambda: refold.Linear(1.0).fit(X, y).coef_, lambda: Ridge().fit(X, y).coef_)


for name, (n, p) in FIT_SHAPES.items():
    race(f"fit-{name}", f"one fit of `Linear`, {n:,} × {p:,}", "Ridge", 1)(partial(one_fit, n, p))


@race("neighbours-one", "10-fold, 5 neighbours, 20,000 × 3", "scikit-learn", 2)
def one_k():
    return one_model(KNeighborsClassifier(), *classes(20_000, 3), "accuracy", "accuracy")


@race("neighbours-scaled", "10-fold scaler and 5 neighbours, 3,000 × 30", "scikit-learn", 2)
def scaled_neighbours():
    model = make_pipeline(StandardScaler(), KNeighborsClassifier())
    return one_model(model, *classes(3_000, 30), "accuracy", "accuracy")


@race("neighbours-cosine", "10-fold, 5 neighbours by cosine, 3,000 × 30", "scikit-learn", 1)
def neighbours_by_cosine():
    model = KNeighborsClassifier(metric="cosine")
    return one_model(model, *classes(3_000, 30), "accuracy", "accuracy")


@race("radius", "10-fold neighbours within a radius, 3,000 × 5", "scikit-learn", 1)
def radius():
    model = RadiusNeighborsClassifier(1.5, outlier_label="most_frequent")
    return one_model(model, *classes(3_000, 5), "accuracy", "accuracy")


@race("radius-grid", "the same over 5 radii, 500 × 5", "GridSearchCV", 1)
def radii():
    model = RadiusNeighborsClassifier(outlier_label="most_frequent")
    grid = {"radius": [1, 1.5, 2, 2.5, 3]}
    return search(model, grid, *classes(500, 5), "accuracy", "accuracy")


@race("lda", "10-fold LDA, 100,000 × 20", "scikit-learn", 2)
def discriminant():
    return one_model(LinearDiscriminantAnalysis(), *classes(100_000, 20), "accuracy", "accuracy")


@race("qda", "10-fold QDA over 10 values of `reg_param`, 10,000 × 20", "GridSearchCV", 2)
def quadratic():
    model, grid = QuadraticDiscriminantAnalysis(), {"reg_param": np.linspace(0, 0.9, 10)}
    return search(model, grid, *classes(10_000, 20), "accuracy", "accuracy")


@race("naive-bayes", "10-fold GaussianNB, 500,000 × 5", "scikit-learn", 2)
def naive_bayes():
    return one_model(GaussianNB(), *classes(500_000, 5), "accuracy", "accuracy")


@race("kernel-ridge", "10-fold KernelRidge over 20 penalties, 1,000 × 10", "GridSearchCV", 2)
def kernel_ridge():
    return search(KernelRidge(kernel="rbf"), {"alpha": ALPHAS}, *regression(1_000, 10))
