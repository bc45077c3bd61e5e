"""Whether the default intervals cover with sampling weights, and with conditions on the rows."""

from functools import cache, partial

import numpy as np

import refold
from studies.bootstrap import RESAMPLES
from studies.designs import DESIGNS, WEIGHTED
from studies.designs_estimates import POOLED_RUNS, POPULATIONS
from studies.outcome import Outcome


def mean_deviation(table, weights):
    x = table["x"]
    return np.average(np.abs(x - np.average(x, weights=weights)), weights=weights)


STATISTICS = {
    "mean": "mean(x{})",
    "sum": "sum(x{})",
    "share": "mean(x > 0.6{})",
    "corr": "corr(x, y{})",
    "std": "std(x{})",
    "median": "median(x{})",
    "auc": "auc(y > 0, x{})",
    "function": mean_deviation,
}


def survey(r):
    """Two groups a stratum, whose rows share most of their weight."""
    layout = DESIGNS["groups + small strata"](r)
    layout.weights = r.lognormal(0, 0.4, 32)[layout.shared[0]] * r.lognormal(0, 0.2, layout.size)
    return layout


def two_in_five(layout, z, r):
    """Related to the outcome, and as dependent between rows as that is."""
    return 0.5 * z + 0.75**0.5 * layout.normal(r) > 0.25


# For each design: its layout, whether weights rise with the outcome, and its condition.
CASES = {name: (layout, False, None) for name, layout in WEIGHTED.items()} | {
    "informative weights": (WEIGHTED["weights"], True, None),
    "survey": (survey, True, None),
    "survey + condition": (survey, True, two_in_five),
    "condition": (DESIGNS["rows"], False, two_in_five),
    "condition of 15 rows": (DESIGNS["rows"], False, lambda layout, z, r: r.random(100) < 0.15),
    "groups + condition": (DESIGNS["groups"], False, two_in_five),
    "condition of 8 groups": (DESIGNS["groups"], False, lambda layout, z, r: layout.shared[0] < 8),
    "time + condition": (DESIGNS["time"], False, two_in_five),
    "last third of the time": (DESIGNS["time"], False, lambda layout, z, r: np.arange(240) >= 160),
}


def simulated(design, population, run):
    r = np.random.default_rng([run, population == "tuning", 1])
    (make_layout, is_informative, condition), skewed = CASES[design], POPULATIONS[population]
    layout = make_layout(r)
    z, other = layout.normal(r), layout.normal(r)
    data = {"x": skewed(z), "y": skewed(0.6 * z + 0.8 * other)}
    data = {name: values + layout.stratum_effect for name, values in data.items()}
    if layout.weights is not None:
        data["w"] = layout.weights * (1 + 0.5 * np.tanh(z) * is_informative)
    if condition:
        data["met"] = condition(layout, z, r)
    return data, layout


@cache
def true_values(design, population):
    from sklearn.metrics import roc_auc_score

    runs = [simulated(design, population, 10**6 + run)[0] for run in range(POOLED_RUNS)]
    data = {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}
    x, y = data["x"], data["y"]
    w = np.ones(len(x)) * data.get("w", 1) * data.get("met", 1)
    covariance = np.cov(x, y, aweights=w)
    return {
        "mean": np.average(x, weights=w),
        "sum": w @ x / POOLED_RUNS,
        "share": np.average(x > 0.6, weights=w),
        "corr": covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]),
        "std": np.sqrt(covariance[0, 0]),
        "median": np.quantile(x, 0.5, weights=w, method="inverted_cdf"),
        "auc": roc_auc_score(y > 0, x, sample_weight=w),
        "function": mean_deviation(data, w),
    }


def outcome(verb, design, kind, population, run):
    data, layout = simulated(design, population, run)
    options = {"rng": run, "n_jobs": 1, "weights": data.pop("w", None), **layout.roles}
    if verb == "bootstrap":
        options["n_resamples"] = RESAMPLES
    statistic = STATISTICS[kind]
    if callable(statistic):
        data = {"x": data["x"]}
    else:
        statistic = statistic.format(", where=met" * ("met" in data))
    found = getattr(refold, verb)(data, statistic, **options)
    truth = true_values(design, population)[kind]
    return Outcome.of_interval(found.estimate, found.confidence_interval, truth)


def cells(population):
    return {
        (f"{verb} with weights and conditions", design, kind): partial(
            outcome, verb, design, kind, population
        )
        for verb in ("bootstrap", "jackknife")
        for design, (_, _, condition) in CASES.items()
        for kind in STATISTICS
        if not (condition and kind == "function")
    }


CELLS, TUNING_CELLS = cells("reported"), cells("tuning")
