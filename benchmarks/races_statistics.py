"""The bootstrap and permutation tests. The two sides draw differently, so they agree to within
Monte Carlo error: a quarter of a standard error for limits, 0.03 for p-values."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from scipy import stats

import refold
from benchmarks.harness import Sides, in_r, race

B = 9999
PERCENTILE = {"method": "percentile", "rng": 0, "n_jobs": 1}
ONE_THREAD = {"rng": 0, "n_jobs": 1}
# From 20,000 units, refold's sums take the route of docs/scale.md, while the peer draws every unit.
REMAINDER = "; normal remainder"


def normal(*shape):
    return np.random.default_rng(1).normal(size=shape)


def intervals(ours, peer, slack=0.25):
    """`ours` returns a result and `peer` its limits."""
    return Sides(lambda: ours().confidence_interval, peer, 0, slack * ours().standard_error)


def pvalues(ours, peer):
    return Sides(lambda: ours().pvalue, peer, 0, 0.03)


def foostrap_limits(x, **options):
    from foostrap import foostrap

    return foostrap(x, boot_samples=B, ci_method="percentile", parallel=False, **options).ci


def scipy_limits(data, statistic, **options):
    batch = max(1, 2_000_000 // data[0].size)
    return stats.bootstrap(data, statistic, rng=0, batch=batch, **options).confidence_interval


@race(1, "mean, n = 10,000", "foostrap", 4)
def mean():
    x = normal(10_000)
    return intervals(partial(refold.bootstrap, x, **PERCENTILE), partial(foostrap_limits, x))


@race(2, "the same, each side's defaults", "SciPy", 10)
def mean_by_default():
    x = normal(10_000)
    return intervals(
        partial(refold.bootstrap, x, **ONE_THREAD),
        lambda: stats.bootstrap((x,), np.mean, rng=0).confidence_interval,
    )


@race(3, "median, n = 10,000", "foostrap", 200)
def median():
    x = normal(10_000)
    ours = partial(refold.bootstrap, x, "median", **PERCENTILE)
    return intervals(ours, partial(foostrap_limits, x, statistic="quantile"))


def blocks(kind):
    import tsbootstrap

    x = np.convolve(normal(10_004), np.ones(5), "valid")
    method = tsbootstrap.CircularBlock(block_length=20)
    if kind == "stationary":
        method = tsbootstrap.StationaryBlock(avg_block_length=20)

    def peer():
        options = {"statistic": "mean", "n_bootstraps": B, "random_state": 0, "backend": "compiled"}
        found = tsbootstrap.bootstrap_reduce(x, method=method, **options)
        return np.ravel(found.quantile([0.025, 0.975]))

    return intervals(
        partial(refold.bootstrap, x, block=refold.Blocks(20, kind), **PERCENTILE), peer
    )


race(4, "mean, circular blocks of 20, n = 10,000", "tsbootstrap", 10)(partial(blocks, "circular"))
race(5, "the same, stationary blocks", "tsbootstrap", 5)(partial(blocks, "stationary"))


@race(6, "AUC, n = 10,000, 999 resamples", "rapidstats", 25)
def auc():
    import rapidstats

    score, noise = normal(2, 10_000)
    y = score + noise > 0
    ours = partial(
        refold.bootstrap, {"y": y, "s": score}, "auc(y, s)", n_resamples=999, **PERCENTILE
    )
    return intervals(ours, lambda: rapidstats.Bootstrap(999, seed=0).roc_auc(y, score)[::2], 0.5)


@race(31, "average precision, n = 10,000, 1,000 resamples", "rapidstats", 100)
def average_precision():
    import rapidstats

    score, noise = normal(2, 10_000)
    y, expression = score + noise > 0, "average_precision(y, s)"
    ours = partial(refold.bootstrap, {"y": y, "s": score}, expression, n_resamples=1000)
    peer = rapidstats.Bootstrap(1000, seed=0).average_precision
    return intervals(partial(ours, **PERCENTILE), lambda: peer(y, score)[::2], 0.5)


@race(32, "weighted mean, 100,000 rows, 200 groups in 50 strata, 1,000 resamples", "svy", 100)
def survey():
    import svy

    r = np.random.default_rng(1)
    group = r.integers(200, size=100_000)
    x, weight = r.normal(size=200)[group] + r.normal(size=len(group)), r.uniform(1, 9, len(group))
    frame = pl.DataFrame({"x": x, "weight": weight, "group": group, "stratum": group // 4})

    def ours():
        design = {"strata": "stratum", "groups": "group", "weights": "weight"}
        found = refold.bootstrap(frame, "mean(x)", **design, n_resamples=1000, **ONE_THREAD)
        return found.estimate, found.standard_error

    def peer():
        sample = svy.Sample(frame, svy.Design(stratum="stratum", psu="group", wgt="weight"))
        replicated = sample.weighting.create_bs_wgts(1000, rstate=0)
        found = replicated.estimation.mean("x", method="replication").estimates[0]
        return found.est, found.se

    return Sides(ours, peer, rtol=0.1)  # each standard error is off by about 1 / √2000


@race(7, "least-squares coefficients, 10,000 × 10, 2,000 resamples", "NumPy loop", 4)
def coefficients():
    X = normal(10_000, 10)
    y = X.sum(axis=1) + np.random.default_rng(2).normal(size=len(X))

    def peer():
        r, design, fits = np.random.default_rng(0), np.column_stack([np.ones(len(X)), X]), []
        for _ in range(2000):
            rows = r.integers(len(X), size=len(X))
            drawn = design.take(rows, axis=0)
            fits.append(np.linalg.solve(drawn.T @ drawn, drawn.T @ y.take(rows)))
        return np.quantile(fits, [0.025, 0.975], axis=0)

    ours = partial(refold.bootstrap_model, refold.Linear(), X, y, n_resamples=2000, **PERCENTILE)
    return intervals(ours, peer, 0.4)


@race(8, "`lambda v: np.mean(v * v)`, n = 10,000", "arch", 2.5)
def function():
    from arch.bootstrap import IIDBootstrap

    x, square = normal(10_000), lambda v: np.mean(v * v)
    return intervals(
        partial(refold.bootstrap, x, square, **PERCENTILE),
        lambda: IIDBootstrap(x, seed=0).conf_int(square, B, method="percentile").ravel(),
    )


@race(15, "permutation test of means, 5,000 + 5,000", "R coin", 5)
def two_samples():
    x, g = normal(10_000), np.repeat([0, 1], 5000)
    call = f"pvalue(oneway_test(x ~ factor(g), distribution = approximate(nresample = {B})))"
    ours = partial(refold.permutation_test, x, by=g, **ONE_THREAD)
    return pvalues(ours, lambda: in_r("library(coin)", call, "result", x=x, g=g))


@race(16, "max-T by sign flips, 100 × 5,000", "MNE", 3)
def max_t():
    from mne.stats import permutation_t_test

    X = normal(100, 5000) + np.append(np.full(20, 0.45), np.zeros(4980))
    # MNE's adjustment is single-step, which with few real effects all but equals step-down.
    return Sides(
        lambda: refold.permutation_test(X, adjust="maxT", **ONE_THREAD).pvalue_adjusted,
        lambda: permutation_t_test(X, B, rng=0, verbose=False)[1],
        rtol=0,
        atol=0.03,
    )


# Everywhere else: other sizes, statistics and containers, beside SciPy on batches of resamples.

CONTAINERS = {"arrays": dict, "pandas": pd.DataFrame, "polars": pl.DataFrame}
STATISTICS = {
    "mean": ("mean(x)", lambda x, axis: x.mean(axis)),
    "std": ("std(x)", lambda x, axis: x.std(axis, ddof=1)),
    "p90": ("quantile(x, 0.9)", lambda x, axis: np.quantile(x, 0.9, axis=axis)),
    "trimmed": ("trimmed_mean(x, 0.1)", lambda x, axis: stats.trim_mean(x, 0.1, axis=axis)),
    "ratio": ("sum(x) / sum(y)", lambda x, y, axis: x.sum(axis) / y.sum(axis)),
    "corr": ("corr(x, y)", lambda x, y, axis: stats.pearsonr(x, y, axis=axis)[0]),
    "spearman": (
        "spearman(x, y)",
        lambda x, y, axis: stats.pearsonr(*stats.rankdata([x, y], axis=-1), axis=axis)[0],
    ),
}


def table(n):
    x, noise = normal(2, n)
    return {"x": x, "y": 9 + x + noise}


def beside_scipy(name, n, count, container):
    (expression, function), columns = STATISTICS[name], table(n)
    data, arrays = (
        CONTAINERS[container](columns),
        tuple(columns.values())[: 1 + ("y" in expression)],
    )
    ours = partial(refold.bootstrap, data, expression, n_resamples=count, **PERCENTILE)
    peer = partial(
        scipy_limits, arrays, function, n_resamples=count, paired=True, method="percentile"
    )
    return intervals(ours, peer, 25 / count**0.5)


for number, name in enumerate(STATISTICS):
    for size, (n, count) in enumerate([(20, B), (3000, 999), (1_000_000, 40)]):
        container = list(CONTAINERS)[(number + size) % 3]
        work = f"{name}, n = {n:,}, {count:,} resamples, {container}"
        work += REMAINDER * (n >= 20_000 and name in ("mean", "std", "ratio", "corr"))
        race(f"boot-{name}-{n}", work, "SciPy", 2)(partial(beside_scipy, name, n, count, container))


def by_default(n):
    x = normal(n)
    return intervals(
        partial(refold.bootstrap, x, **ONE_THREAD), partial(scipy_limits, (x,), np.mean), 0.6
    )


for n in (20, 500):
    race(f"boot-default-{n}", f"mean, n = {n}, defaults", "SciPy", 2)(partial(by_default, n))


@race("boot-batches", "a function with `axis`, n = 700, defaults", "SciPy", 1)
def batched():
    x, function = normal(700), lambda v, axis: np.abs(v).mean(axis)
    return intervals(
        partial(refold.bootstrap, x, function, **ONE_THREAD), partial(scipy_limits, (x,), function)
    )


@race("boot-frame", "a function of a pandas frame, n = 700, 1,999 resamples", "arch", 1)
def of_frame():
    from arch.bootstrap import IIDBootstrap

    frame, function = pd.DataFrame(table(700)), lambda d: d["x"].mean() / d["y"].mean()
    return intervals(
        partial(refold.bootstrap, frame, function, n_resamples=1999, **PERCENTILE),
        lambda: IIDBootstrap(frame, seed=0).conf_int(function, 1999, method="percentile").ravel(),
        0.4,
    )


@race("boot-wide", "means of 200 × 2,000, 999 resamples", "SciPy", 2)
def wide():
    X = normal(200, 2000)
    peer = partial(scipy_limits, (X,), np.mean, n_resamples=999, method="percentile")
    return intervals(partial(refold.bootstrap, X, n_resamples=999, **PERCENTILE), peer, 0.7)


@race(
    "boot-ab",
    f"A/B ratio, 2 million rows, 20,000 users, 1,999 resamples{REMAINDER}",
    "pandas + SciPy",
    2,
)
def experiment():
    r = np.random.default_rng(1)
    user, views = r.integers(20_000, size=2_000_000), r.integers(1, 9, 2_000_000)
    frame = pd.DataFrame({"user": user, "views": views, "clicks": r.binomial(views, 0.1)})
    frame["arm"] = pd.Categorical.from_codes(user % 2, ["A", "B"])

    def peer():
        users = frame.groupby(["arm", "user"])[["clicks", "views"]].sum()
        arms = tuple(users.loc[arm].to_numpy() @ [1, 1j] for arm in "AB")

        def lift(a, b, axis):
            a, b = a.sum(axis), b.sum(axis)
            return b.real / b.imag / (a.real / a.imag) - 1

        return scipy_limits(arms, lift, n_resamples=1999, method="percentile")

    design = {"by": "arm", "groups": "user", "contrast": "relative", "n_resamples": 1999}
    return intervals(
        partial(refold.bootstrap, frame, "sum(clicks) / sum(views)", **design, **PERCENTILE),
        peer,
        0.4,
    )


def difference(function):
    return lambda a, b, axis: function(a, axis=axis) - function(b, axis=axis)


NULLS = {
    "means": ("mean", {}, difference(np.mean), "independent"),
    "medians": ("median", {}, difference(np.median), "independent"),
    "paired": ("mean", {"paired": True}, difference(np.mean), "samples"),
    "corr": ("corr", {"shuffle": 1}, STATISTICS["corr"][1], "pairings"),
}


def permuted(name, n, count):
    (statistic, null, function, kind), data = NULLS[name], tuple(normal(2, n))
    options = {"n_resamples": count, "alternative": "greater", "rng": 0}
    peer = partial(
        stats.permutation_test, data, function, permutation_type=kind, batch=1 + 10**6 // n
    )
    return Sides(
        lambda: refold.permutation_test(data, statistic, n_jobs=1, **null, **options).pvalue,
        lambda: peer(**options).pvalue,
        rtol=0,
        atol=3 / count**0.5,
    )


for name in NULLS:
    for n, count in [(20, B), (2000, 1999), (50_000, 399)]:
        work = f"permutation test, {name}, n = {n:,}, {count:,} resamples"
        work += REMAINDER * (n >= 20_000 and name in ("means", "paired"))
        race(f"permute-{name}-{n}", work, "SciPy", 2)(partial(permuted, name, n, count))


@race("permute-genes", "Welch's t of 20,000 columns, 30 + 30 rows, 199 resamples", "SciPy", 2)
def genes():
    data = tuple(normal(2, 30, 20_000))
    return Sides(
        lambda: refold.permutation_test(data, n_resamples=199, **ONE_THREAD).pvalue.mean(),
        lambda: stats.permutation_test(
            data, difference(np.mean), n_resamples=199, batch=4, rng=0
        ).pvalue.mean(),
        rtol=0,
        atol=0.03,
    )
