"""Whether the intervals of `learning_curve`, `importance` and `by_horizon` cover."""

from functools import cache, partial

import numpy as np
from scipy import signal
from sklearn.dummy import DummyRegressor

import refold
from studies.outcome import Outcome

SLOPES = np.array([0.8, 0.25, 0, 0])
N_FITS = 4000  # over which the true score of a size is averaged


def regression(r, n, group_size=1):
    """Four features and Laplace errors. Half of the variance of each belongs to the row's group."""
    groups = np.arange(n) // group_size
    X = (r.normal(size=(n, 4))[groups] + r.normal(size=(n, 4))) / 2**0.5
    errors = (r.laplace(size=n)[groups] + r.laplace(size=n)) / 2
    return X, X @ SLOPES + errors, {"groups": groups} if group_size > 1 else {}


def learning(size, n, group_size, run):
    r = np.random.default_rng(run)
    X, y, design = regression(r, n, group_size)
    result = refold.learning_curve(refold.Linear(), X, y, sizes=[size, n // group_size * 4 // 5],
                                   cv=5, rng=run, **design)  # fmt: skip
    limits = np.array(result.confidence_interval)[:, 0]
    return Outcome.of_interval(result.estimate[0], limits, mean_error(size, group_size))


@cache
def mean_error(size, group_size):
    """The squared error on new rows, averaged over fits to many training sets."""
    r, excesses = np.random.default_rng(2**40), []
    for _ in range(N_FITS):
        X, y, _ = regression(r, size * group_size, group_size)
        fitted = np.linalg.lstsq(np.column_stack([X, np.ones(len(y))]), y)[0]
        excesses.append(np.sum((fitted - [*SLOPES, 0]) ** 2))
    return 1 + np.mean(excesses)


def importance(feature, n, group_size, run):
    X, y, design = regression(np.random.default_rng(run), n, group_size)
    result = refold.importance(refold.Linear(), X, y, [feature], cv=5, rng=run, **design)
    # On new rows, shuffling a feature of variance 1 adds twice its true times its fitted slope.
    truth = 2 * SLOPES[feature] * refold.Linear().fit(X, y).coef_[feature]
    return Outcome.of_interval(result.estimate[0], np.ravel(result.confidence_interval), truth)


def lead(ahead, n_splits, step, run):
    """Forecasts of an AR(0.7) series by its last value, whose error at each lead is known."""
    y = signal.lfilter([1], [1, -0.7], np.random.default_rng(run).normal(size=500))
    rolling = refold.Rolling(n_splits, window=1, horizon=6, step=step)
    table = refold.cross_validate(DummyRegressor(), y, y, cv=rolling).by_horizon()
    row, truth = table.iloc[ahead - 1], 2 * (1 - 0.7**ahead) / (1 - 0.7**2)
    return Outcome.of_interval(row["estimate"], (row["low"], row["high"]), truth)


DESIGNS = {"80 rows": (80, 1), "600 rows": (600, 1), "40 groups of 5": (200, 5)}
CELLS = {}
for design, (n, group_size) in DESIGNS.items():
    for name, share in {"a quarter": 4, "half": 2}.items():
        size = n // group_size // share
        CELLS["learning_curve", design, name] = partial(learning, size, n, group_size)
    for name, feature in {"strong": 0, "weak": 1, "useless": 2}.items():
        CELLS["importance", design, name] = partial(importance, feature, n, group_size)
for design, splits in {"12 origins, 6 apart": (12, 6), "40 origins, 1 apart": (40, 1)}.items():
    for ahead in 1, 6:
        CELLS["by_horizon", design, f"lead {ahead}"] = partial(lead, ahead, *splits)
