"""Cross-validation of classifiers with and without a shortcut, and a model's permutation test."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
from sklearn import model_selection
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Lasso, LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import refold
from benchmarks.harness import Sides, race

SERIAL = {"rng": 0, "n_jobs": 1}  # the folds that the peer is given, on one thread


def classes(n, p):
    r = np.random.default_rng(0)
    X = r.normal(size=(n, p))
    return X, (X[:, 0] + r.normal(size=n) > 0).astype(int)


def same_folds(n_splits, X, y):
    """The peer is handed the folds that refold has to make."""
    return list(refold.KFold(n_splits, rng=0).split(X, y))


def accuracy(model, n, p, n_splits, container=np.asarray):
    X, y = classes(n, p)
    X, folds = container(X), same_folds(n_splits, X, y)
    return Sides(
        lambda: (
            refold.cross_validate(model, X, y, cv=n_splits, metric="accuracy", **SERIAL).estimate
        ),
        lambda: model_selection.cross_val_score(model, X, y, cv=folds).mean(),
    )


@race(13, "`LogisticRegression`, 100 folds, 1,000 × 10", "scikit-learn", 2)
def logistic():
    return accuracy(LogisticRegression(), 1000, 10, 100)


@race("refit-folds", "`MinMaxScaler` and logistic, 100 folds, 1,000 × 10", "scikit-learn", 1)
def refitted_logistic():
    return accuracy(make_pipeline(MinMaxScaler(), LogisticRegression()), 1000, 10, 100)


@race(17, "LDA, 5-fold, 1,000 × 20, 999 shuffles", "`permutation_test_score`", 50)
def shuffled_lda():
    (X, y), model = classes(1000, 20), LinearDiscriminantAnalysis()
    folds = same_folds(5, X, y)

    def ours():
        result = refold.permutation_test_model(model, X, y, metric="accuracy", **SERIAL)
        return result.estimate, result.pvalue

    return Sides(
        ours,
        lambda: model_selection.permutation_test_score(model, X, y, cv=folds, n_permutations=999)[
            ::2
        ],
    )


@race("cv-tiny", "a tree, 5-fold, 20 × 3", "scikit-learn", 1)
def tiny():
    return accuracy(DecisionTreeClassifier(random_state=0), 20, 3, 5)


@race("cv-tall", "naive Bayes, 10-fold, 500,000 × 5", "scikit-learn", 2)
def tall():
    return accuracy(GaussianNB(), 500_000, 5, 10)


@race("refit-tall", "`BernoulliNB`, 10-fold, 500,000 × 5", "scikit-learn", 1)
def refitted_tall():
    return accuracy(BernoulliNB(), 500_000, 5, 10)


@race("cv-pandas", "a scaled logistic pipeline, 10-fold, 2,000 × 200 in pandas", "scikit-learn", 2)
def wide_frame():
    def sides(**settings):
        model = make_pipeline(StandardScaler(), LogisticRegression(**settings))
        return accuracy(model, 2000, 200, 10, pd.DataFrame)

    # The peer's default tolerance puts one of the 2,000 rows on the other side of the boundary.
    return replace(sides(), converged=sides(solver="newton-cholesky", tol=1e-10).peer)


@race("refit-pandas", "the same with `MinMaxScaler`", "scikit-learn", 1)
def refitted_frame():
    model = make_pipeline(MinMaxScaler(), LogisticRegression())
    return accuracy(model, 2000, 200, 10, pd.DataFrame)


@race("cv-polars", "`LogisticRegression`, 10-fold, 20,000 × 20 in polars", "scikit-learn", 2)
def polars_frame():
    return accuracy(LogisticRegression(), 20_000, 20, 10, pl.DataFrame)


@race("refit-polars", "the same with `RidgeClassifier`", "scikit-learn", 1)
def refitted_polars_frame():
    return accuracy(RidgeClassifier(), 20_000, 20, 10, pl.DataFrame)


def search(model, grid, X, y, scoring):
    peer = model_selection.GridSearchCV(model, grid, cv=same_folds(10, X, y), scoring=scoring)
    return (
        lambda: refold.tune(model, grid, X, y, metric=scoring, **SERIAL).scores,
        lambda: abs(peer.fit(X, y).cv_results_["mean_test_score"]),
    )


@race("cv-pipeline", "scaler, PCA and lasso over 10 penalties, 2,000 × 100", "`GridSearchCV`", 2)
def shared_steps():
    X, _ = classes(2000, 100)
    model = make_pipeline(StandardScaler(), PCA(20, svd_solver="covariance_eigh"), Lasso())
    grid = {"lasso__alpha": np.logspace(-3, 0, 10)}
    return Sides(*search(model, grid, X, X[:, :9].sum(axis=1), "neg_mean_squared_error"))


@race("cv-scorer", "trees of 8 depths by a scikit-learn scorer, 200 × 5", "`GridSearchCV`", 1)
def foreign_scorer():
    model, grid = DecisionTreeClassifier(random_state=0), {"max_depth": range(1, 9)}
    # refold pools the folds' predictions where the peer averages their scores.
    return Sides(*search(model, grid, *classes(200, 5), "balanced_accuracy"), rtol=0.02)
