"""Smoothing splines, subset selection and bagging."""

import numpy as np

import refold
from benchmarks.harness import Sides, in_r, race


def wave(n):
    rng = np.random.default_rng(0)
    x = np.sort(rng.random(n))
    return x, np.sin(2 * np.pi * x) + 0.3 * rng.normal(size=n)


def regression(n, p):
    """Half the coefficients are 1, and the noise has unit variance."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    return X, X[:, : p // 2].sum(axis=1) + rng.normal(size=n)


def spline_beside_r(n, options):
    x, y = wave(n)
    grid = np.linspace(0, 1, 11)[:, np.newaxis]
    call, answer = f"smooth.spline(x, y{options})", "predict(result, 0:10 / 10)$y"
    return Sides(
        lambda: refold.SmoothingSpline().fit(x[:, np.newaxis], y).predict(grid),
        lambda: in_r("library(stats)", call, answer, repeats=15 if n < 10_000 else 3, x=x, y=y),
        atol=2e-3,  # each side stops its search for the penalty at its own tolerance
    )


@race(14, "smoothing spline by GCV, n = 2,000, every knot", "R smooth.spline", 2)
def spline():
    # R's default range of penalties stops short of the best one for these x.
    return spline_beside_r(2000, ", all.knots = TRUE, control.spar = list(high = 2)")


@race(
    "spline-tall", "smoothing spline, n = 200,000; the peer keeps 200 knots", "R smooth.spline", 1
)
def spline_tall():
    return spline_beside_r(200_000, "")


@race("spline-tiny", "smoothing spline, n = 20", "SciPy", 2)
def spline_tiny():
    from scipy.interpolate import make_smoothing_spline

    x, y = wave(20)
    return Sides(
        lambda: refold.SmoothingSpline().fit(x[:, np.newaxis], y).predict(x[:, np.newaxis]),
        lambda: make_smoothing_spline(x, y)(x),
        atol=0.02,
    )


def subsets_beside_leaps(n, p, search, repeats):
    X, y = regression(n, p)
    call = f'regsubsets(X, y, nvmax = {p}, method = "{search}", really.big = TRUE)'
    return Sides(
        lambda: refold.best_subset(X, y, search=search, n_jobs=1).rss[1:],
        lambda: in_r("library(leaps)", call, "summary(result)$rss", repeats=repeats, X=X, y=y),
    )


@race(18, "best subset of every size, 1,000 × 34", "R leaps", 330)
def subsets():
    return subsets_beside_leaps(1000, 34, "exhaustive", 1)


@race("subset-tall", "best subset, 100,000 × 12", "R leaps", 2)
def subsets_tall():
    return subsets_beside_leaps(100_000, 12, "exhaustive", 3)


@race("subset-forward", "forward search, 2,000 × 200", "R leaps", 2)
def subsets_forward():
    return subsets_beside_leaps(2000, 200, "forward", 3)


def bagged_trees(n, p, count, n_jobs, classify=False):
    from sklearn import ensemble, tree

    X, y = regression(n, p)
    model = tree.DecisionTreeClassifier() if classify else tree.DecisionTreeRegressor()
    peer = ensemble.BaggingClassifier if classify else ensemble.BaggingRegressor
    y, options = y > 0 if classify else y, {"random_state": 0, "n_jobs": n_jobs}

    def theirs():
        score = peer(model, count, oob_score=True, **options).fit(X, y).oob_score_
        return (1 - score) * (1 if classify else y.var())

    return Sides(
        lambda: refold.Bagging(model, count, **options).fit(X, y).oob_error_, theirs, rtol=0.15
    )


@race("bag", "50 bagged trees with out-of-bag error, 5,000 × 10", "scikit-learn", 1)
def bagging():
    return bagged_trees(5000, 10, 50, 1)


@race("bag-two", "the same, two workers a side", "scikit-learn", 1)
def bagging_on_two():
    return bagged_trees(5000, 10, 50, 2)


@race("bag-small", "200 bagged classification trees, 300 × 4", "scikit-learn", 1)
def bagging_small():
    return bagged_trees(300, 4, 200, 1, classify=True)
