"""Whether the differences and the ranks of `evaluate` cover, with equal and unequal models."""

from functools import cache, partial

import numpy as np
from scipy import special, stats

import refold
from studies.bootstrap import RESAMPLES
from studies.designs import DESIGNS, WEIGHTED
from studies.outcome import Outcome

LAYOUTS = {
    name: DESIGNS[name] for name in ("rows", "groups", "few groups", "time", "crossed groups")
}
LAYOUTS["groups + weights"] = WEIGHTED["groups + weights"]
POPULATION = 4_000_000  # rows, whose scores stand for the true ones


def seldom_disagree(design, run):
    """Two classifiers, of which the second alone is right in 2% of rows, and the first in 0.5%."""
    r = np.random.default_rng(run)
    layout = LAYOUTS[design](r)
    u = special.ndtr(layout.normal(r))
    right = [(u < 0.005) | (u > 0.3), (u > 0.28)]
    options = {"weights": layout.weights, "n_resamples": RESAMPLES, "rng": run, **layout.roles}
    result = refold.evaluate(predictions=right, **options)
    return Outcome.of_interval(result.difference, result.difference_interval, 0.015)


def predicted(metric, skills, normal):
    """The truth and each model's predictions. Whatever ties rows together ties their errors too.

    A skill is the correlation of a model's score with what decides the truth.
    """
    z, shared = normal(), normal()
    scores = [s * z + np.sqrt(1 - s**2) * (0.6 * shared + 0.8 * normal()) for s in skills]
    if metric == "mse":
        return z, scores
    return (z > 0.3).astype(int), [special.expit(1.5 * (score - 0.3)) for score in scores]


@cache
def true_score(metric, skill):
    r = np.random.default_rng(0)  # the same rows for every skill
    y, (p,) = predicted(metric, [skill], partial(r.normal, size=POPULATION))
    if metric == "auc":
        return (stats.rankdata(p)[y == 1].mean() - (y.sum() + 1) / 2) / (len(y) - y.sum())
    if metric == "log_loss":
        return -np.log(np.where(y, p, 1 - p)).mean()
    return np.mean((y - p) ** 2) if metric == "mse" else np.mean(y == (p > 0.5))


def evaluated(design, metric, skills, run):
    r = np.random.default_rng(run)
    layout = LAYOUTS[design](r)
    y, predictions = predicted(metric, skills, partial(layout.normal, r))
    options = {"weights": layout.weights, "n_resamples": RESAMPLES, "rng": run, **layout.roles}
    result = refold.evaluate(None, y, predictions, metric=metric, **options)
    return result, np.array([true_score(metric, skill) for skill in skills])


def difference(design, metric, skills, run):
    result, truth = evaluated(design, metric, skills, run)
    return Outcome.of_interval(result.difference, result.difference_interval, truth[1] - truth[0])


def ranks(design, metric, skills, run):
    """Every model's interval must hold its rank, and any that it shares with its equals."""
    result, truth = evaluated(design, metric, skills, run)
    losses = truth if metric in ("mse", "log_loss") else -truth
    best, worst = (stats.rankdata(losses, method) for method in ("min", "max"))
    low, high = result.rank_interval
    return Outcome(covered=bool((low <= best).all() and (worst <= high).all()))


DIFFERENCES = {
    "accuracy, equal": ("accuracy", [0.7, 0.7]),
    "accuracy, unequal": ("accuracy", [0.6, 0.8]),
    "auc, equal": ("auc", [0.7, 0.7]),
    "auc, unequal": ("auc", [0.6, 0.8]),
    "log_loss, unequal": ("log_loss", [0.6, 0.8]),
}
RANKS = {
    "accuracy, 5 equal": ("accuracy", [0.7] * 5),
    "auc, 5 equal": ("auc", [0.7] * 5),
    "mse, 5 unequal": ("mse", [0.5, 0.6, 0.7, 0.72, 0.9]),
}
OF_DIFFERENCES, OF_RANKS = "evaluate: a difference", "evaluate: all the ranks"
CELLS = {}
for design in LAYOUTS:
    for kind, case in DIFFERENCES.items():
        CELLS[OF_DIFFERENCES, design, kind] = partial(difference, design, *case)
    CELLS[OF_DIFFERENCES, design, "seldom disagree"] = partial(seldom_disagree, design)
    for kind, case in RANKS.items():
        CELLS[OF_RANKS, design, kind] = partial(ranks, design, *case)
for design in ("rows", "groups"):
    CELLS[OF_RANKS, design, "accuracy, 20 equal"] = partial(ranks, design, "accuracy", [0.7] * 20)
