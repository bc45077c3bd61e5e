"""Many logistic and Poisson fits at once: over a grid, over resamples, and for the optimism."""

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import refold
from benchmarks.harness import Sides, in_r, race

SERIAL = {"rng": 0, "n_jobs": 1}
CS = np.logspace(-4, 4, 20)
N_RESAMPLES = 2000
MEANS = {"binomial": expit, "poisson": np.exp}


def outcomes(n, p, family="binomial"):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    linear = X @ rng.normal(size=p) / np.sqrt(p)
    if family == "binomial":
        return X, rng.binomial(1, expit(1.5 * linear))
    return X, rng.poisson(np.exp(0.5 * linear))


def folds(X, y, count=10):
    """The peer is handed the folds that refold has to make."""
    return list(refold.KFold(count, rng=0).split(X, y))


@race(21, "`LogisticRegression`, 20 values of C, 10-fold, 20,000 × 50", "`LogisticRegressionCV`", 4)
def penalties():
    X, y = outcomes(20_000, 50)
    settings = {"scoring": "neg_log_loss", "l1_ratios": [0], "use_legacy_attributes": False}
    peer = LogisticRegressionCV(Cs=CS, cv=folds(X, y), **settings)
    return Sides(
        lambda: (
            refold.tune(LogisticRegression(), {"C": CS}, X, y, metric="log_loss", **SERIAL).scores
        ),
        lambda: -peer.fit(X, y).scores_.mean(axis=0).ravel(),
        rtol=1e-4,
    )


@race("glm-wide", "scaled logistic, 10 values of C, 5-fold, 100 × 2,000", "`GridSearchCV`", 2)
def wide():
    X, y = outcomes(100, 2000)
    model = make_pipeline(StandardScaler(), LogisticRegression())
    grid = {"logisticregression__C": np.logspace(-5, -2, 10)}
    peer = GridSearchCV(model, grid, cv=folds(X, y, 5), scoring="neg_log_loss")
    return Sides(
        lambda: refold.tune(model, grid, X, y, cv=5, metric="log_loss", **SERIAL).scores,
        lambda: -peer.fit(X, y).cv_results_["mean_test_score"],
        rtol=1e-3,
    )


def five_folds(n, p, rtol):
    (X, y), model = outcomes(n, p), LogisticRegression()
    splits = folds(X, y, 5)
    return Sides(
        lambda: refold.cross_validate(model, X, y, cv=5, metric="log_loss", **SERIAL).estimate,
        lambda: -cross_val_score(model, X, y, cv=splits, scoring="neg_log_loss").mean(),
        rtol=rtol,
    )


@race("glm-short", "logistic that stops short, 5-fold, 200 × 20,000", "scikit-learn", 1)
def stops_short():
    """The default solver ends far from the optimum here, so only refits give its answer."""
    return five_folds(200, 20_000, rtol=1e-7)


@race("glm-tiny", "`LogisticRegression`, 5-fold, 30 × 3", "scikit-learn", 1)
def tiny():
    return five_folds(30, 3, rtol=1e-3)


def newton(design, y, family, start):
    """The plain loop that a careful user would write."""
    point = start
    while True:
        mean = MEANS[family](design @ point)
        curvature = mean * (1 - mean) if family == "binomial" else mean
        step = np.linalg.solve(design.T * curvature @ design, design.T @ (y - mean))
        point = point + step
        if np.abs(step).max() < 1e-5:  # what is left is about its square
            return point


def coefficients(family, fit):
    """Both sides give the standard errors, which differ by the noise of their own resamples."""
    X, y = outcomes(10_000, 10, family)
    design, model = np.c_[np.ones(len(y)), X], refold.GLM(family=family)

    def peer():
        rng, start = np.random.default_rng(0), fit(design, y, family, np.zeros(11))
        draws = (rng.integers(len(y), size=len(y)) for _ in range(N_RESAMPLES))
        fits = [fit(design.take(rows, axis=0), y[rows], family, start) for rows in draws]
        return np.std(fits, axis=0)

    def ours():
        result = refold.bootstrap_model(model, X, y, n_resamples=N_RESAMPLES, **SERIAL)
        return result.replicates.std(axis=0)

    return Sides(ours, peer, rtol=0.08)


@race(27, "logistic coefficients, 10,000 × 10, 2,000 resamples", "a warm NumPy Newton loop", 3)
def logistic_coefficients():
    return coefficients("binomial", newton)


@race("27-poisson", "the same for Poisson coefficients", "a warm NumPy Newton loop", 3)
def poisson_coefficients():
    return coefficients("poisson", newton)


@race("27-statsmodels", "logistic coefficients, 10,000 × 10, 2,000 resamples", "statsmodels", 15)
def against_statsmodels():
    from statsmodels.api import Logit

    return coefficients("binomial", lambda x, y, _, start: Logit(y, x).fit(start, disp=0).params)


@race(28, "optimism of AUC and calibration slope, 10,000 × 10, 200 resamples", "R's rms", 20)
def optimism():
    X, y = outcomes(10_000, 10)
    model, metrics = refold.GLM(family="binomial"), ["auc", "calibration_slope"]
    return Sides(
        lambda: (
            refold.cross_validate(model, X, y, cv="optimism", metric=metrics, **SERIAL).estimate
        ),
        lambda: in_r(
            "library(rms); set.seed(1)",
            "validate(lrm(y ~ X, x = TRUE, y = TRUE), B = 200)[, 'index.corrected']",
            "result['Dxy'] / 2 + 0.5, result['Slope']",
            repeats=1,
            X=X,
            y=y,
        ),
        rtol=0.008,
    )
