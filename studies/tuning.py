"""Is the score honest after a race, and is the interval of several targets right?

The candidates of a race each use one feature. Under pure noise they are equally good and unrelated,
which flatters the winner most. The truth is the score of the fit to the whole sample. These cells
decided between ways to correct a race's score.
"""

from functools import partial

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import mean_absolute_error, mean_squared_error, r2_score
from sklearn.neighbors import KNeighborsClassifier

from refold import Linear, cross_validate, tune
from studies.designs_models import Line, draw, holds

ROWS, CANDIDATES = 500, 12
SLOPES = np.linspace(0, 1, CANDIDATES) ** 3


class OneFeature(RegressorMixin, BaseEstimator):
    """Predicts by one column, with the slope that it is given."""

    def __init__(self, column=0, slope=0.5):
        self.column, self.slope = column, slope

    def fit(self, X, y):
        self.mean_ = y.mean()
        return self

    def predict(self, X):
        return self.mean_ + self.slope * X[:, self.column]


def rows(r, count, signal, size):
    """Rows in groups of this size. The later a column, the more it says of the target."""
    latent = r.laplace(size=(count, CANDIDATES + 1)) / 2
    if size > 1:
        latent += 0.5 * r.normal(size=(count // size, CANDIDATES + 1)).repeat(size, axis=0)
    X = latent[:, 1:]
    return X, latent[:, 0] + signal * X @ SLOPES


def race(design, signal, run):
    r, size = np.random.default_rng([26, run]), 1 if design == "independent rows" else 5
    X, y = rows(r, ROWS, signal, size)
    roles = {"groups": {"groups": np.arange(ROWS) // size}, "time": {"time": np.arange(ROWS)}}
    grid = {"column": range(CANDIDATES)}
    result = tune(OneFeature(), grid, X, y, search="race", rng=run, **roles.get(design, {}))
    # The columns and the noise are independent, with a mean of 0 and the same variance.
    model, variance = result.model, 0.5 if size == 1 else 0.75
    missed = signal * SLOPES - model.slope * (np.arange(CANDIDATES) == model.column)
    return holds(result, variance * (1 + missed @ missed) + model.mean_**2)


def race_of_neighbours(run):
    """The classes are coin tosses, so every candidate's true error rate is a half."""
    r, grid = np.random.default_rng([27, run]), {"n_neighbors": range(1, 40, 4)}
    X, y = r.normal(size=(ROWS, 3)), r.integers(2, size=ROWS)
    return holds(tune(KNeighborsClassifier(), grid, X, y, search="race", rng=run, n_jobs=1), 0.5)


METRICS = {"mse": mean_squared_error, "mae": mean_absolute_error, "r2": r2_score}


def several_targets(design, metric, run):
    """Three targets that share half of their noise, on scales of 1, 2 and 4."""
    r, (sample, fresh) = np.random.default_rng([28, run]), draw(design, run, classes=False)
    y, fresh_y = (
        (each.y[:, np.newaxis] + r.laplace(size=(len(each.y), 3)) / 2) * [1, 2, 4]
        for each in (sample, fresh)
    )
    result = cross_validate(Linear(), sample.X, y, metric=metric, rng=run, n_jobs=1, **sample.roles)
    return holds(result, METRICS[metric](fresh_y, Line().fit(sample.X, y).predict(fresh.X)))


DESIGNS = "independent rows", "groups", "time"
CELLS = {
    **{
        ("race", design, kind): partial(race, design, signal)
        for design in DESIGNS
        for kind, signal in {"pure noise": 0, "graded features": 0.6}.items()
    },
    ("race", "independent rows", "neighbours, pure noise"): race_of_neighbours,
    **{
        ("several targets", design, metric): partial(several_targets, design, metric)
        for design in DESIGNS
        for metric in METRICS
    },
}
