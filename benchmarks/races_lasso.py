"""Tuning the lasso, the elastic net and L1 logistic regression, on refold's own folds."""

import numpy as np
from sklearn.linear_model import ElasticNet, ElasticNetCV, Lasso, LassoCV, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import refold
from benchmarks.harness import Sides, in_r, race
from benchmarks.races_shortcuts import MSE, PLAIN, folds, one_model, search


def sparse_signal(n, p):
    """Neighbouring columns are correlated by 0.5, and 20 of them matter."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    for column in range(1, p):
        X[:, column] = 0.5 * X[:, column - 1] + np.sqrt(0.75) * X[:, column]
    return X, X[:, :20] @ rng.normal(size=min(p, 20)), rng


def regression(n, p, l1_ratio=1.0):
    """The penalties are the peers' defaults: 100, from the least that leaves no coefficient."""
    X, signal, rng = sparse_signal(n, p)
    y = signal + rng.normal(size=n)
    largest = np.abs((y - y.mean()) @ X).max() / n / l1_ratio
    return X, y, np.geomspace(largest, largest * (1e-3 if n > p else 1e-2), 100)


def against_path(model, peer_type, X, y, alphas, **settings):
    cv, splits = folds(X)
    peer = peer_type(alphas=alphas, cv=splits, **settings)
    return Sides(
        lambda: refold.tune(model, {"alpha": alphas}, X, y, cv=cv, **PLAIN).scores,
        lambda: peer.fit(X, y).mse_path_.mean(axis=1),
        rtol=2e-3 if len(X) > X.shape[1] else 2e-2,  # the peer stops at its tolerance
    )


def glmnet(X, y, penalties, options=""):
    fold = np.empty(len(X))
    for number, (_, test) in enumerate(folds(X)[1], start=1):
        fold[test] = number
    call = f"cv.glmnet(X, y, lambda = penalties, foldid = fold, standardize = FALSE{options})"
    return in_r("library(glmnet)", call, "result$cvm", X=X, y=y, penalties=penalties, fold=fold)


@race(19, "`Lasso`, 100 penalties, 10-fold, 20,000 × 200, correlated columns", "`LassoCV`", 5)
def tall():
    return against_path(Lasso(), LassoCV, *regression(20_000, 200))


@race(20, "the same, 200 × 5,000", "R cv.glmnet", 2)
def wide(**settings):
    (X, y, alphas), model = regression(200, 5_000), Lasso(**settings)
    return Sides(
        lambda: refold.tune(model, {"alpha": alphas}, X, y, cv=folds(X)[0], **PLAIN).scores,
        lambda: glmnet(X, y, alphas),
        rtol=2e-2,  # glmnet stops at its tolerance
    )


@race("20-tight", "race 20 with `tol=1e-8`, which reaches the optimum", "R cv.glmnet", 2)
def wide_and_tight():
    return wide(tol=1e-8)


@race(22, "L1 `LogisticRegression`, 20 values of C, 10-fold, 20,000 × 50", "R cv.glmnet", 2)
def logistic():
    X, signal, rng = sparse_signal(20_000, 50)
    y, grid = (signal / 2 + rng.logistic(size=len(X)) > 0).astype(int), np.logspace(-4, 4, 20)
    model, options = LogisticRegression(l1_ratio=1, solver="saga"), {"cv": folds(X)[0], **PLAIN}
    return Sides(
        lambda: refold.tune(model, {"C": grid}, X, y, metric="log_loss", **options).scores * 2,
        lambda: glmnet(X, y, 1 / (grid * 0.9 * len(X)), ', family = "binomial"'),
        rtol=1e-4,
    )


@race("lasso-net", "`ElasticNet`, 100 penalties, 10-fold, 200 × 2,000", "`ElasticNetCV`", 2)
def elastic_net():
    return against_path(ElasticNet(), ElasticNetCV, *regression(200, 2_000, 0.5))


@race("lasso-small", "`Lasso`, 100 penalties, 10-fold, 100 × 10", "`LassoCV`", 1)
def small():
    return against_path(Lasso(), LassoCV, *regression(100, 10))


@race("lasso-tiny", "10-fold, one `Lasso`, 20 × 3", "scikit-learn", 2)
def tiny():
    sides = one_model(Lasso(0.1), *regression(20, 3)[:2])
    return Sides(sides.ours, sides.peer, rtol=1e-3)


@race("lasso-short", "10-fold, one `Lasso` that stops short, 120 × 1,200", "scikit-learn", 2)
def stopping_short():
    return one_model(Lasso(0.01), *regression(120, 1_200)[:2])


@race("lasso-scaled", "scaler and `Lasso`, 10 penalties, 2,000 × 100", "`GridSearchCV`", 10)
def scaled():
    X, y, alphas = regression(2_000, 100)
    model = make_pipeline(StandardScaler(), Lasso())
    sides = search(model, {"lasso__alpha": alphas[::10]}, X, y, MSE)
    return Sides(sides.ours, sides.peer, rtol=1e-3)
