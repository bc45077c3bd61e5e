"""How often the default `permutation_test` rejects a true null, under every design.

For a built-in statistic, only the statistic is equal: the samples differ in size and spread, and
effects vary between groups. For a function, whose verdict claims no more, the spreads are equal.
"""

from functools import partial

import numpy as np
from scipy import special

import refold
from studies.designs import DESIGNS, WEIGHTED, Layout, groups, small_strata, with_strata
from studies.outcome import Outcome
from studies.permutation import RESAMPLES

# Each turns a standard normal column into a symmetric one with heavier tails.
POPULATIONS = {
    "reported": lambda z: special.logit(special.ndtr(z)) / 1.81,
    "tuning": lambda z: np.sinh(0.4 * z) / 0.43,
}
SPREAD = 2.0  # of the smaller sample, over that of the larger
BY = {
    "mean": "mean(x)",
    "sum": "sum(x)",
    "ratio": "sum(x + 9) / sum(y + 9)",
    "std": "std(same)",
    "corr": "corr(x, y)",
    "median": "median(x)",
    "quantile": "quantile(upper, 0.75)",
    "trimmed mean": "trimmed_mean(x, 0.2)",
    "auc": "auc(class, x)",
    "spearman": "spearman(x, y)",
    "function": None,
    "F of means": "mean(x)",
    "F of medians": "median(x)",
    "weighted mean": "sum(w * x) / sum(w)",
}
SHUFFLE = {
    "shuffled corr": "corr(x, y)",
    "shuffled spearman": "spearman(x, y)",
    "shuffled auc": "auc(y, x)",
    "shuffled slope": "cov(x, y) / var(y)",
    "shuffled accuracy": "accuracy(x > 0, y > 0)",
}
SIGNS = {"signs, mean": "mean(x)", "signs, median": "median(x)"}


def uneven_strata(r):
    return Layout({"strata": np.repeat([0, 1, 2], [60, 40, 50])}, 150)


# Whether the labels belong to whole groups, or vary within them.
LAYOUTS = {name: (own, False) for name, own in (DESIGNS | WEIGHTED).items()}
LAYOUTS |= {
    "small strata": (partial(small_strata, size=4), False),
    "groups + small strata": (with_strata(groups, 4), False),
    "uneven strata": (uneven_strata, False),
    "within groups": (partial(groups, count=20, typical=16), True),
    "within few groups": (partial(groups, count=8, typical=30), True),
    "within groups + small strata": (with_strata(partial(groups, count=20, typical=16), 2), True),
    # Of ten groups, only an equal split has arrangements enough for a test at 5%.
    "few groups + small strata": (with_strata(partial(groups, count=12, typical=16), 6), False),
}


def labels(layout, design, r, n_samples):
    """Sample 0 has about a third of the units, or half if they are few."""
    if layout.memory:
        return np.digitize(layout.normal(r), [-0.43, 0.43][: n_samples - 1])
    strata = layout.roles.get("strata", np.zeros(layout.size, int))
    is_within = LAYOUTS[design][1]
    units = layout.shared[0] if layout.shared and not is_within else np.arange(layout.size)
    block, found = np.zeros(units.max() + 1, int), np.zeros(units.max() + 1, int)
    block[units] = layout.shared[0] if is_within else strata
    for own in (np.flatnonzero(block == one) for one in np.unique(block)):
        share = 0.5 if "few" in design and not is_within else 0.3
        if design == "uneven strata" or is_within:
            share = 0.2 + 0.15 * (block[own[0]] % 3)
        rank = (r.permutation(len(own)) + 0.5) / len(own)
        found[own] = np.digitize(rank, [share] if n_samples == 2 else [0.28, 0.6])
    return found[units]


def varying_effect(layout, design, r):
    is_within = LAYOUTS[design][1]
    return r.normal(size=layout.size)[layout.shared[0]] * 0.7 if is_within else 0.0


def by_outcome(design, kind, population, run):
    r, shape = np.random.default_rng([run, population == "tuning"]), POPULATIONS[population]
    layout = LAYOUTS[design][0](r)
    by = labels(layout, design, r, 3 if kind.startswith("F") else 2)
    spread = np.where(by == 0, 1.0 if kind == "function" else SPREAD, 1.0)
    # An effect that is as likely to fall on either sample leaves their statistics equal.
    effect = varying_effect(layout, design, r) * np.where(by == 0, 0.5, -0.5)
    z, other = layout.normal(r), layout.normal(r)
    # Strata shift a mean alike in each sample, but would not shift a quantile or a spread alike.
    shift = layout.stratum_effect * (kind in ("mean", "sum", "F of means", "function"))
    if kind in ("corr", "auc", "spearman"):  # the same relation, in other units
        z = z + effect * other
        x = shape(z) * spread
    else:
        x = shape(z) * spread + effect + shift
    data = {
        "x": x,
        "y": shape(0.6 * z + 0.8 * other),
        "class": other + z > 0,
        "same": shape(z) + effect + (by == 0),
        "upper": (shape(z) - shape(0.6745))
        * (spread if np.isscalar(effect) or not effect.any() else 1)
        + effect,
        "w": layout.weights,
    }
    data = {name: own for name, own in data.items() if own is not None}
    if kind == "function":
        return test(x, lambda v, axis: v.mean(axis), run, by=by, **layout.roles)
    return test(data, BY[kind], run, by=by, **layout.roles)


def shuffle_outcome(design, kind, population, run):
    """The spread of x depends on y, and within groups the slope varies, but there is no trend."""
    r, shape = np.random.default_rng([run, population == "tuning"]), POPULATIONS[population]
    layout = LAYOUTS[design][0](r)
    y = layout.normal(r)
    if layout.shared and not LAYOUTS[design][1]:
        y = r.normal(size=layout.size)[layout.shared[0]]
    spread = np.sqrt(0.6 + 0.4 * y**2)
    if kind == "shuffled auc":
        y = 1 - labels(layout, design, r, 2)
        spread = np.where(y == 1, SPREAD, 1.0)
    x = shape(layout.normal(r)) * spread + varying_effect(layout, design, r) * (y - y.mean())
    if kind in ("shuffled corr", "shuffled slope"):
        x, y = x + layout.stratum_effect, y + layout.stratum_effect
    return test({"x": x, "y": y}, SHUFFLE[kind], run, shuffle="y", **layout.roles)


def signs_outcome(design, kind, population, run):
    r = np.random.default_rng([run, population == "tuning"])
    layout = LAYOUTS[design][0](r)
    x = POPULATIONS[population](layout.normal(r))
    x = np.where(x > 0, 1.3 * x, x) if kind == "signs, median" else x  # skewed, with median 0
    return test({"x": x}, SIGNS[kind], run, **layout.roles)


def test(data, statistic, run, **options):
    options |= {"n_resamples": RESAMPLES, "rng": run, "n_jobs": 1}
    return Outcome(pvalue=refold.permutation_test(data, statistic, **options).pvalue)


def cells(population):
    found = {}
    for design, (_, is_within) in LAYOUTS.items():
        kinds = {
            kind: by_outcome for kind in BY if (kind == "weighted mean") == (design in WEIGHTED)
        }
        if design not in WEIGHTED:
            kinds |= dict.fromkeys(SHUFFLE, shuffle_outcome)
            kinds |= dict.fromkeys(() if is_within else SIGNS, signs_outcome)
        for kind, simulate in kinds.items():
            found["permutation_test", design, kind] = partial(simulate, design, kind, population)
    return found


CELLS, TUNING_CELLS = cells("reported"), cells("tuning")
