"""A race among candidates that have no shortcut. The peer is given refold's own folds."""

import time

import numpy as np
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

import refold
from benchmarks.harness import Sides, Timed, race
from benchmarks.races_shortcuts import PLAIN, folds


@race(26, '`search="race"`, 40 `SVC` candidates, 10-fold, 2,000 × 20', "`GridSearchCV`", 3)
def support_vectors():
    X, y = make_classification(2_000, 20, n_informative=8, random_state=0)
    (cv, splits), grid = folds(X), {"C": np.logspace(-2, 2, 8), "gamma": np.logspace(-4, 0, 5)}

    def ours():
        result = refold.tune(SVC(), grid, X, y, cv=cv, metric="accuracy", search="race", **PLAIN)
        return result.scores[result.best_index]

    def peer():  # it takes about a minute, and so is timed once
        started = time.perf_counter()
        best = GridSearchCV(SVC(), grid, cv=splits).fit(X, y).best_score_
        return Timed(best, time.perf_counter() - started)

    # The pick is as good if its accuracy on all the folds is within 0.005, about a standard error.
    return Sides(ours, peer, atol=0.005)
