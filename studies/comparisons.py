"""Whether simultaneous and one-sided intervals cover, and p-values keep their level."""

from functools import partial

import numpy as np

import refold
from studies.bootstrap import RESAMPLES
from studies.designs import DESIGNS, Layout
from studies.designs_estimates import POPULATIONS
from studies.outcome import Outcome

SHIFT = 0.5  # of the second sample, in standard deviations
LAYOUTS = {
    "rows": lambda r: Layout({}, 240),
    "few rows": lambda r: Layout({}, 36),
    **{name: DESIGNS[name] for name in ("groups", "time", "crossed groups")},
}


def simulated(design, run, n_samples, n_columns=1, correlation=0.7):
    """Skewed columns of mean 0 and variance 1, and the arguments for the samples and design."""
    r = np.random.default_rng([run, 16])
    layout = LAYOUTS[design](r)
    shared = np.sqrt(correlation) * layout.normal(r)
    columns = [shared + np.sqrt(1 - correlation) * layout.normal(r) for _ in range(n_columns)]
    units = layout.shared[0] if layout.shared else np.arange(layout.size)
    samples = (units // 20 if layout.memory else units) % n_samples
    options = {"by": samples, "rng": run, "n_jobs": 1, **layout.roles}
    return POPULATIONS["reported"](np.column_stack(columns)), options


def all_hold(result, truth=0.0):
    low, high = result.confidence_interval
    return Outcome(np.all((low <= truth) & (truth <= high)))


def many_means(verb, simulate):
    x, options = simulate(2, 10)
    return all_hold(verb(x, "mean", adjust="maxT", **options))


def unrelated_means(verb, simulate):
    x, options = simulate(2, 30, 0.0)
    return all_hold(verb(x, "mean", adjust="maxT", **options))


def all_pairs(verb, simulate):
    x, options = simulate(4)
    return all_hold(verb(x[:, 0], "mean", pairwise=True, adjust="maxT", **options))


def mixed_kinds(verb, simulate):
    x, options = simulate(2)
    statistics = ["mean(x)", "mean(x > 0.3)", "trimmed_mean(x, 0.2)", "std(x)"]
    return all_hold(verb({"x": x[:, 0]}, statistics, adjust="maxT", **options))


def one_sided(alternative, verb, simulate):
    x, options = simulate(2)
    x = (x[:, 0] + 4) * (1 + 0.2 * options["by"])
    return all_hold(verb(x, contrast="relative", alternative=alternative, **options), 0.2)


def standardized(verb, simulate):
    x, options = simulate(2)
    found = verb(x[:, 0] + SHIFT * options["by"], contrast="standardized", **options)
    return Outcome.of_interval(found.estimate, found.confidence_interval, SHIFT)


def pvalue(statistic, verb, simulate):
    x, options = simulate(2)
    return Outcome(pvalue=verb({"x": x[:, 0]}, statistic, **options).pvalue)


KINDS = {
    "maxT: 10 related means": many_means,
    "maxT: 30 unrelated": unrelated_means,
    "maxT: 6 pairs": all_pairs,
    "maxT: 4 kinds": mixed_kinds,
    "greater": partial(one_sided, "greater"),
    "less": partial(one_sided, "less"),
    "Cohen's d": standardized,
    "p: mean": partial(pvalue, "mean(x)"),
    "p: share": partial(pvalue, "mean(x > 0.3)"),
}
VERBS = {
    "bootstrap": partial(refold.bootstrap, n_resamples=RESAMPLES),
    "jackknife": refold.jackknife,
}


def outcome(verb, design, kind, run):
    return KINDS[kind](VERBS[verb], partial(simulated, design, run))


CELLS = {
    (f"comparisons by {verb}", design, kind): partial(outcome, verb, design, kind)
    for verb in VERBS
    for design in LAYOUTS
    for kind in KINDS
    if verb == "bootstrap" or (design in ("few rows", "groups") and kind != "maxT: 30 unrelated")
}
