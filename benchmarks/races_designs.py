"""Models under designs that multiply the fits: many origins, several targets and fixed effects."""

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.model_selection import TimeSeriesSplit, cross_val_score

import refold
from benchmarks.harness import Sides, race
from benchmarks.races_glm import SERIAL, folds
from benchmarks.races_shortcuts import MSE


def regression(n, p, n_targets=None):
    rng = np.random.default_rng(0)
    X, last = rng.normal(size=(n, p)), () if n_targets is None else (n_targets,)
    return X, X @ rng.normal(size=(p, *last)) + rng.normal(size=(n, *last))


@race("origins", "`Ridge` backtest, 2,000 origins, 10,000 × 5", "scikit-learn", 2)
def many_origins():
    X, y = regression(10_000, 5)
    ours, theirs = refold.Rolling(2000, horizon=1), TimeSeriesSplit(2000, test_size=1)
    return Sides(
        lambda: refold.cross_validate(Ridge(), X, y, cv=ours, **SERIAL).estimate,
        lambda: -cross_val_score(Ridge(), X, y, cv=theirs, scoring=MSE).mean(),
    )


@race("targets", "10-fold `Ridge`, 30,000 × 12, 8 targets", "scikit-learn", 2)
def several_targets():
    X, y = regression(30_000, 12, 8)
    splits = folds(X, None)
    return Sides(
        lambda: refold.cross_validate(Ridge(), X, y, **SERIAL).estimate,
        lambda: -cross_val_score(Ridge(), X, y, cv=splits, scoring=MSE).mean(),
    )


@race("poisson-effects", "Poisson, two fixed effects, 3,000 rows, 200 resamples", "pyfixest", 2)
def fixed_effects():
    """Both sides give the standard error, which differs by the noise of their own resamples."""
    import pyfixest

    rng, formula = np.random.default_rng(0), "count ~ x | firm + year"
    firm, year = np.divmod(np.arange(3000), 20)
    x = rng.normal(size=3000)
    count = rng.poisson(np.exp(0.7 + 0.5 * x + 0.3 * rng.normal(size=150)[firm]))
    data = pd.DataFrame({"count": count, "x": x, "firm": firm, "year": year})

    def peer():
        draws = np.random.default_rng(0).integers(150, size=(200, 150, 1)) * 20 + np.arange(20)
        fits = (pyfixest.fepois(formula, data.take(rows.ravel()), vcov="iid") for rows in draws)
        return np.std([fit.coef()["x"] for fit in fits])

    def ours():
        model = refold.GLM(formula, family="poisson")
        result = refold.bootstrap_model(model, data, groups="firm", n_resamples=200, **SERIAL)
        return result.replicates.std()

    return Sides(ours, peer, rtol=0.2)
