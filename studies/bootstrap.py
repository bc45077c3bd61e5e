"""How often the default bootstrap interval holds the true value, beside SciPy's and arch's.

The defaults were shaped on the TUNING populations, and are reported on the others.
"""

import warnings
from functools import cache, partial

import numpy as np
from scipy import signal, stats

import refold
from studies.outcome import sharpness

RESAMPLES = 999

REPORTED = {
    "normal": stats.norm(),
    "exponential": stats.expon(),
    "t(3)": stats.t(3),
    "Poisson(2)": stats.poisson(2),
}
TUNING = {
    "logistic": stats.logistic(),
    "gamma(0.9)": stats.gamma(0.9),
    "t(4)": stats.t(4),
    "binomial(10, 0.15)": stats.binom(10, 0.15),
}
SKEWED = {"lognormal": stats.lognorm(1), "0/1 at 0.1": stats.bernoulli(0.1)}


def one_column(draw, r, n):
    return {"x": draw(n)}


def ratio_columns(draw, r, n):
    x = r.uniform(1, 5, n)
    return {"x": x, "y": x * (2 + draw(n))}


def related_columns(draw, r, n):
    x = draw(n)
    return {"x": x, "y": 0.6 * x + 0.8 * draw(n)}


def scored_classes(draw, r, n):
    y = np.arange(n) % 2
    return {"x": y, "y": draw(n) + y}


def uneven_noise(draw, r, n):
    x = r.normal(size=n)
    return {"x": x, "y": x + (0.3 + abs(x)) * draw(n)}


def area(y, score, axis=-1):
    positives, n = y.sum(axis), y.shape[axis]
    ranks = (stats.rankdata(score, axis=axis) * y).sum(axis)
    return (ranks - positives * (positives + 1) / 2) / (positives * (n - positives))


def slope(x, y, axis=-1):
    x = x - x.mean(axis, keepdims=True)
    return (x * y).sum(axis) / (x * x).sum(axis)


def correlation(x, y, axis=-1):
    return slope(x, y, axis) * x.std(axis) / y.std(axis)


def mean_deviation(x, axis=-1):
    return abs(x - x.mean(axis, keepdims=True)).mean(axis)


def by_statistic(statistic, columns, **options):
    return refold.bootstrap(
        columns if isinstance(statistic, str) else columns["x"], statistic, **options
    )


def by_model(columns, **options):
    return refold.bootstrap_model(refold.Linear(), columns["x"], columns["y"], **options)


# For each: the data, refold's call, and the same statistic for SciPy.
STATISTICS = {
    "mean": (one_column, partial(by_statistic, "mean"), np.mean),
    "ratio": (
        ratio_columns,
        partial(by_statistic, "sum(y) / sum(x)"),
        lambda x, y, axis=-1: y.sum(axis) / x.sum(axis),
    ),
    "std": (one_column, partial(by_statistic, "std"), partial(np.std, ddof=1)),
    "corr": (related_columns, partial(by_statistic, "corr"), correlation),
    "median": (one_column, partial(by_statistic, "median"), np.median),
    "p90": (one_column, partial(by_statistic, "quantile(0.9)"), partial(np.quantile, q=0.9)),
    "auc": (scored_classes, partial(by_statistic, "auc"), area),
    "slope": (uneven_noise, by_model, slope),
    "callable": (one_column, partial(by_statistic, mean_deviation), mean_deviation),
}


def drawing(population, r):
    """Draws with variance 1 and, unless they are 0/1 or discrete, mean 0."""
    mean, sd = moments(population)
    if hasattr(population.dist, "pmf"):
        return lambda n: population.rvs(n, random_state=r).astype(float)
    return lambda n: (population.rvs(n, random_state=r) - mean) / sd


@cache
def moments(population):
    return population.mean(), population.std()


@cache
def true_value(statistic, population):
    """Exact where it is simple, and otherwise from four million rows."""
    r, (mean, sd) = np.random.default_rng(0), moments(population)
    mean, sd, unit = (0, sd, 1) if hasattr(population.dist, "pmf") else (mean, 1, sd)
    centre = (population.mean() - mean) / unit
    exact = {"mean": centre, "ratio": 2 + centre, "std": sd, "corr": 0.6, "slope": 1}
    exact |= {
        name: (population.ppf(q) - mean) / unit for name, q in [("median", 0.5), ("p90", 0.9)]
    }
    if statistic in exact:
        return exact[statistic]
    columns, _, function = STATISTICS[statistic]
    return function(*columns(drawing(population, r), r, 4_000_000).values())


def limits(result):
    """The estimate, the default limits and the percentile ones, of the last output."""
    figures = result.estimate, *result.confidence_interval, *result.interval(method="percentile")
    return [np.ravel(figure)[-1] for figure in figures]


def scipy_default(arrays, function, run):
    with warnings.catch_warnings(action="ignore"):
        found = stats.bootstrap(arrays, function, paired=True, n_resamples=RESAMPLES, rng=run)
    return found.confidence_interval


def independent_rows(statistic, population, n, run, peer):
    r, (columns, ours, function) = np.random.default_rng([n, run]), STATISTICS[statistic]
    data = columns(drawing(population, r), r, n)
    try:
        found = limits(ours(data, n_resamples=RESAMPLES, rng=run, n_jobs=1))
    except refold.InputError:  # a refusal counts as a miss
        found = [np.nan] * 5
    theirs = scipy_default(tuple(data.values()), function, run) if peer else [np.nan] * 2
    return true_value(statistic, population), *found, *theirs


def clusters(population, count, run, peer):
    """Sizes vary about tenfold. SciPy is given each cluster's sum and size to resample."""
    r = np.random.default_rng([count, run])
    draw, groups = (
        drawing(population, r),
        np.repeat(np.arange(count), np.ceil(r.lognormal(2, 0.7, count)).astype(int)),
    )
    x = draw(count)[groups] + draw(len(groups))
    found = limits(refold.bootstrap(x, groups=groups, n_resamples=RESAMPLES, rng=run, n_jobs=1))
    sums = np.bincount(groups), np.bincount(groups, x)
    theirs = scipy_default(sums, STATISTICS["ratio"][2], run) if peer else [np.nan] * 2
    return 2 * true_value("mean", population), *found, *theirs


def arma(ar, ma, r, n):
    return signal.lfilter([1, *ma], [1, *np.negative(ar)], r.normal(size=n + 200))[200:]


def garch(arch, memory, r, n):
    values, variance = r.normal(size=n + 200), 1.0
    for step in range(len(values)):
        values[step] *= variance**0.5
        variance = 1 - arch - memory + arch * values[step] ** 2 + memory * variance
    return values[200:]


REPORTED_SERIES = {
    "AR(0.5)": partial(arma, [0.5], []),
    "AR(0.8)": partial(arma, [0.8], []),
    "MA(0.6, 0.3)": partial(arma, [], [0.6, 0.3]),
    "ARMA(0.7, -0.3)": partial(arma, [0.7], [-0.3]),
    "GARCH(0.15, 0.8)": partial(garch, 0.15, 0.8),
}
TUNING_SERIES = {
    "independent": partial(arma, [], []),
    "AR(0.3)": partial(arma, [0.3], []),
    "AR(0.88)": partial(arma, [0.88], []),
    "AR(0.4, 0.3)": partial(arma, [0.4, 0.3], []),
    "MA(-0.5)": partial(arma, [], [-0.5]),
    "MA(0.9)": partial(arma, [], [0.9]),
    "ARMA(0.8, -0.5)": partial(arma, [0.8], [-0.5]),
}


def series(process, n, run, peer):
    x, theirs = process(np.random.default_rng([n, run]), n), [np.nan] * 2
    found = limits(refold.bootstrap(x, block="auto", n_resamples=RESAMPLES, rng=run, n_jobs=1))
    if peer:
        from arch.bootstrap import StationaryBootstrap, optimal_block_length

        length = max(1, optimal_block_length(x)["stationary"].item())
        theirs = StationaryBootstrap(length, x, seed=run).conf_int(np.mean, RESAMPLES).ravel()
    return 0.0, *found, *theirs


def summary(simulate, runs, peer=True):
    rows = np.array([simulate(run, peer) for run in range(runs)]).T
    truth, estimate, low, high, plain_low, plain_high, peer_low, peer_high = rows
    slack = 1e-9  # discrete data puts limits on the true value itself
    with warnings.catch_warnings(action="ignore"):
        width, plain, peer_width = np.nanmedian(
            [high - low, plain_high - plain_low, peer_high - peer_low], axis=1
        )
        ratio = width / plain
    return {
        "coverage": np.mean((low - slack <= truth) & (truth <= high + slack)),
        "miss_low": np.mean(truth < low - slack),
        "miss_high": np.mean(truth > high + slack),
        "width": width,
        "width_ratio": ratio,
        "sharpness": sharpness(high - low, estimate - truth),
        "open": np.mean(np.isinf(high - low)),
        "peer_coverage": np.mean((peer_low - slack <= truth) & (truth <= peer_high + slack)),
        "peer_width": peer_width,
        "peer_fails": np.mean(np.isnan(peer_high - peer_low)),
    }


def cells(populations, processes, means_only):
    simulations = {
        f"{statistic}, {name}, n = {n}": partial(independent_rows, statistic, population, n)
        for statistic in STATISTICS
        for name, population in (populations | (means_only if statistic == "mean" else {})).items()
        for n in (10, 20, 50, 200)
    }
    for name, population in populations.items():
        simulations |= {
            f"clusters, {name}, {k} groups": partial(clusters, population, k) for k in (10, 40)
        }
    simulations |= {
        f"series, {name}, n = 200": partial(series, process, 200)
        for name, process in processes.items()
    }
    return {name: partial(summary, simulate) for name, simulate in simulations.items()}


CELLS = cells(REPORTED, REPORTED_SERIES, SKEWED)
TUNING_CELLS = cells(TUNING, TUNING_SERIES, {"lognormal(0.9)": stats.lognorm(0.9)})
