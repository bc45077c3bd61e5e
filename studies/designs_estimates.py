"""Whether the default intervals of `bootstrap` and `jackknife` cover, under every design."""

from functools import cache, partial

import numpy as np
from scipy import special

import refold
from studies.bootstrap import RESAMPLES, mean_deviation
from studies.designs import DESIGNS
from studies.outcome import Outcome

# Each turns a standard normal column into a mildly skewed one.
POPULATIONS = {
    "reported": lambda z: (special.gammaincinv(6, special.ndtr(z)) - 6) / 6**0.5,
    "tuning": lambda z: np.expm1(0.3 * z) / 0.3,
}
STATISTICS = {
    "mean": "mean(x)",
    "sum": "sum(x)",
    "share": "mean(x > 0.6)",
    "ratio": "sum(y + 6) / sum(x + 6)",
    "std": "std(x)",
    "corr": "corr(x, y)",
    "median": "median(x)",
    "quantile": "quantile(x, 0.75)",
    "trimmed mean": "trimmed_mean(x, 0.2)",
    "auc": "auc(y > 0, x)",
    "spearman": "spearman(x, y)",
    "function": mean_deviation,
    "difference": "mean(x)",
}
POOLED_RUNS = 3000  # whose rows together stand for the population


def simulated(design, population, run):
    r = np.random.default_rng([run, population == "tuning"])
    layout, skewed = DESIGNS[design](r), POPULATIONS[population]
    z = layout.normal(r)
    data = {
        "x": skewed(z) + layout.stratum_effect,
        "y": skewed(0.6 * z + 0.8 * layout.normal(r)) + layout.stratum_effect,
    }
    return data, layout, r


@cache
def pooled(design, population):
    runs = [simulated(design, population, 10**6 + run)[0] for run in range(POOLED_RUNS)]
    return {name: np.concatenate([own[name] for own in runs]) for name in runs[0]}


@cache
def true_value(design, population, kind):
    from scipy import stats

    data = pooled(design, population)
    x, y = data["x"], data["y"]
    return {
        "mean": x.mean,
        "sum": lambda: x.sum() / POOLED_RUNS,
        "share": lambda: np.mean(x > 0.6),
        "ratio": lambda: (y + 6).sum() / (x + 6).sum(),
        "std": x.std,
        "corr": lambda: np.corrcoef(x, y)[0, 1],
        "median": lambda: np.median(x),
        "quantile": lambda: np.quantile(x, 0.75),
        "trimmed mean": lambda: stats.trim_mean(x, 0.2),
        "auc": lambda: stats.mannwhitneyu(x[y > 0], x[y <= 0])[0] / (y > 0).sum() / (y <= 0).sum(),
        "spearman": lambda: stats.spearmanr(x, y)[0],
        "function": lambda: mean_deviation(x),
        "difference": lambda: 0.0,
    }[kind]()


def closed_form(x, layout):
    """The standard error of a mean: by units within strata, and two-way for crossed groups."""
    strata, errors = layout.roles.get("strata", np.zeros(len(x), int)), (x - x.mean()) / len(x)

    def variance(units, strata):
        totals, stratum = np.bincount(units, errors), np.zeros(units.max() + 1, int)
        stratum[units] = strata
        return sum(len(own := totals[stratum == h]) * own.var(ddof=1) for h in np.unique(strata))

    rows = np.arange(len(x))
    if len(layout.shared) < 2:
        return np.sqrt(variance(layout.shared[0] if layout.shared else rows, strata))
    first, second = layout.shared
    return np.sqrt(variance(first, strata) + variance(second, 0 * strata) - variance(rows, strata))


def arms(layout, r):
    """Half of the units of each stratum: groups if there are any, and else rows."""
    units = layout.shared[0] if layout.shared else np.arange(layout.size)
    if layout.memory:
        return np.arange(layout.size) // 20 % 2
    pair, flipped = units // 2, r.integers(2, size=units.max() + 1)
    return (units + flipped[pair]) % 2


def outcome(verb, design, kind, population, run):
    data, layout, r = simulated(design, population, run)
    options = {"rng": run, "n_jobs": 1, **layout.roles}
    if verb == "bootstrap":
        options["n_resamples"] = RESAMPLES
    if kind == "difference":
        options["by"] = arms(layout, r)
    statistic = STATISTICS[kind]
    found = getattr(refold, verb)(data["x"] if kind == "function" else data, statistic, **options)
    truth, ratio = true_value(design, population, kind), np.nan
    if kind == "mean" and not layout.memory:
        ratio = found.standard_error / closed_form(data["x"], layout)
    return Outcome.of_interval(found.estimate, found.confidence_interval, truth, error_ratio=ratio)


def cells(population):
    pairs = [(design, kind) for design in DESIGNS for kind in STATISTICS]
    return {
        (verb, *pair): partial(outcome, verb, *pair, population)
        for verb in ("bootstrap", "jackknife")
        for pair in pairs
    }


CELLS, TUNING_CELLS = cells("reported"), cells("tuning")
