"""The coverage and sharpness of Spearman's correlation of few rows, and of a short series' mean."""

from functools import cache, partial

import numpy as np
from scipy import stats

import refold
from studies.bootstrap import REPORTED_SERIES, RESAMPLES, TUNING_SERIES
from studies.outcome import Outcome


def linear(draw, noise, r, n, strays=0.0):
    """A share of `strays` of the rows have a y that is unrelated to x."""
    x = draw(r, n)
    return x, np.where(r.random(n) < strays, draw(r, n), x + noise * draw(r, n))


def normal(r, n):
    return r.normal(size=n)


def laplace(r, n):
    return r.laplace(size=n)


def fan(slope, r, n):
    x = r.normal(size=n)
    return x, slope * x + abs(x) * r.normal(size=n)


def ratings(levels, r, n):
    """Both columns are cut into a few levels, so that most rows tie."""
    return np.digitize(linear(normal, 1.2, r, n), np.linspace(-1.2, 1.2, levels - 1))


REPORTED = {
    "unrelated": partial(linear, laplace, 1, strays=1),
    "moderate": partial(linear, laplace, 1.5),
    "skewed": partial(linear, lambda r, n: r.lognormal(size=n), 1.3),
    "close": partial(linear, laplace, 0.45),
    "close, with strays": partial(linear, laplace, 0.45, strays=0.1),
    "very close": partial(linear, laplace, 0.15),
    "uneven noise": partial(fan, 0.7),
    "four levels": partial(ratings, 4),
}
TUNING = {
    "moderate": partial(linear, normal, 1),
    "skewed": partial(linear, lambda r, n: r.gamma(0.9, size=n), 4 / 3),
    "close, with strays": partial(linear, normal, 0.3, strays=0.15),
    "very close": partial(linear, normal, 0.25),
    "uneven noise": partial(fan, 0.3),
}


@cache
def true_correlation(population):
    return stats.spearmanr(*population(np.random.default_rng(0), 500_000)).statistic


def spearman(population, n, run):
    x, y = population(np.random.default_rng([n, run]), n)
    found = refold.bootstrap({"x": x, "y": y}, "spearman", n_resamples=RESAMPLES, rng=run, n_jobs=1)
    truth = true_correlation(population)
    return Outcome.of_interval(found.estimate, found.confidence_interval, truth)


def series_mean(process, n, run):
    x = process(np.random.default_rng([n, run]), n)
    found = refold.bootstrap(x, block="auto", n_resamples=RESAMPLES, rng=run, n_jobs=1)
    return Outcome.of_interval(found.estimate, found.confidence_interval, 0.0)


def cells(populations, processes):
    studies = {
        "Spearman's correlation": (spearman, populations, (10, 20, 50)),
        "The mean of a short series": (series_mean, processes, (40, 100, 200)),
    }
    return {
        (title, name, f"n = {n}"): partial(simulate, source, n)
        for title, (simulate, sources, sizes) in studies.items()
        for name, source in sources.items()
        for n in sizes
    }


CELLS, TUNING_CELLS = cells(REPORTED, REPORTED_SERIES), cells(TUNING, TUNING_SERIES)
