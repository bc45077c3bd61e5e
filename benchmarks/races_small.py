"""The jackknife, and the bootstrap of a small regression, against the loops that users write."""

from functools import partial

import numpy as np
from scipy import stats
from sklearn.linear_model import LinearRegression

import refold
from benchmarks.harness import Sides, race
from benchmarks.races_shortcuts import regression
from benchmarks.races_statistics import ONE_THREAD, B, normal


def mean_square(values):
    return np.mean(values * values)


def jackknife(n, statistic, function):
    x = normal(n)

    def peer():
        return np.std([function(np.delete(x, row)) for row in range(n)]) * np.sqrt(n - 1)

    return Sides(lambda: refold.jackknife(x, statistic, **ONE_THREAD).standard_error, peer)


JACKKNIVES = {
    "mean": ("a mean", "mean", np.mean, 2),
    "function": ("a function", mean_square, mean_square, 1),
    "batches": ("a function with `axis`", stats.skew, stats.skew, 1),
}
for name, (what, statistic, function, target) in JACKKNIVES.items():
    for n in (20, 2000):
        register = race(f"jack-{name}-{n}", f"jackknife of {what}, n = {n:,}", "NumPy loop", target)
        register(partial(jackknife, n, statistic, function))


def in_a_loop(designs, targets):
    return [np.linalg.lstsq(*each)[0] for each in zip(designs, targets, strict=True)]


def all_at_once(designs, targets):
    return np.linalg.solve(designs.mT @ designs, designs.mT @ targets[..., np.newaxis])[..., 0]


def coefficients(solve):
    X, y = regression(20, 3)

    def ours():
        result = refold.bootstrap_model(LinearRegression(), X, y, **ONE_THREAD)
        return result.standard_error

    def peer():
        draws, design = np.random.default_rng(0).integers(20, size=(B, 20)), np.c_[np.ones(20), X]
        return np.std(solve(design[draws], y[draws]), axis=0)

    return Sides(ours, peer, rtol=0.06)


WORK = "least-squares coefficients, 20 × 3, defaults"
race("model-20", WORK, "NumPy loop", 2)(partial(coefficients, in_a_loop))
race("model-20-batched", WORK, "one batched NumPy solve", 2)(partial(coefficients, all_at_once))
