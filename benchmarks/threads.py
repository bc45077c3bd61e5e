"""What threads gain: `python -m benchmarks.threads [--threads 2 16] [words of a job's name]`.

Each job takes over a second on one thread, and has the default interval or test. It is timed on one
thread and on each number asked for, which needs idle cores. It is also run under `serial_share.py`,
which needs only one, for the share that holds the GIL or runs on one thread, the returns to Python
a second, and the most that 16 threads could gain.
"""

import argparse
import time
from functools import partial

import numpy as np
from joblib import cpu_count
from scipy.special import expit
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Lasso, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor

import refold
from benchmarks.serial_share import profile

REPEATS = 3  # of each measurement, whose median is given


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def regression(n, p):
    X = normal(n, p)
    return X, X[:, :20].sum(axis=1) / min(p, 20) ** 0.5 + normal(n)


def classes(n, p):
    X, y = regression(n, p)
    return X, y > 0


def resampled(verb, count, *arguments, **options):
    return partial(verb, *arguments, n_resamples=count, **options)


def penalties(model, low, high, count, *data, **options):
    return partial(refold.tune, model, {"alpha": np.geomspace(low, high, count)}, *data, **options)


def auc():
    X, y = classes(20_000, 1)
    return resampled(refold.bootstrap, 49_999, {"y": y, "score": X[:, 0]}, "auc(y, score)")


def groups():
    data = {"x": np.exp(normal(100_000)), "y": np.exp(normal(100_000, 1)[:, 0])}
    options = {"groups": np.arange(100_000) % 5_000}
    return resampled(refold.bootstrap, 149_999, data, "sum(x) / sum(y)", **options)


def covariates():
    X, y = regression(10_000, 6)
    return resampled(refold.permutation_test, 39_999, y, by=X[:, 0] > 0, covariates=X[:, 1:])


def factor():
    X, y = regression(6_000, 5)
    return partial(refold.permutation_test, y, by=np.arange(6_000) % 25, covariates=X)


def saved_predictions():
    X, y = classes(25_000, 3)
    chances, metrics = dict(zip("abc", expit(X.T), strict=True)), ["auc", "log_loss"]
    return resampled(refold.evaluate, 9_999, None, y, chances, metric=metrics)


def logistic(count, *data, **settings):
    grid = {"C": np.geomspace(1e-4, 1, count)}
    return partial(refold.tune, LogisticRegression(**settings), grid, *data, metric="log_loss")


def optimism():
    options = {"cv": "optimism", "metric": ["auc", "calibration_slope"]}
    model = refold.GLM(family="binomial")
    return partial(refold.cross_validate, model, *classes(40_000, 10), **options)


def wild():
    options = {"resample": "wild", "groups": np.arange(3_000_000) % 50}
    return partial(refold.bootstrap_model, refold.Linear(), *regression(3_000_000, 10), **options)


def subsets():
    X = normal(300, 64)
    y = 0.07 * X[:, :40].sum(axis=1) + normal(300)
    return partial(refold.best_subset, X, y, criterion="aic")


# Each makes its data and returns the call. Jobs of sums are made long by their resamples, since
# from 20,000 units they take a route that draws few of them, and end in a fraction of a second.
JOBS = {
    "bootstrap, mean": lambda: resampled(refold.bootstrap, 249_999, normal(10_000)),
    "bootstrap, correlation": lambda: resampled(
        refold.bootstrap, 119_999, normal(10_000, 2), "corr"
    ),
    "bootstrap, trimmed mean": lambda: partial(refold.bootstrap, normal(120_000), "trimmed_mean"),
    "bootstrap, AUC": auc,
    "bootstrap, blocks": lambda: resampled(refold.bootstrap, 699_999, normal(18_000), block=10),
    "bootstrap, groups": groups,
    "bootstrap, 1,200 simultaneous intervals": lambda: partial(
        refold.bootstrap, normal(500, 1_200), adjust="maxT"
    ),
    "evaluate, three models": saved_predictions,
    "bootstrap, coefficients": lambda: resampled(
        refold.bootstrap_model, 29_999, refold.Linear(), *regression(20_000, 8)
    ),
    "bootstrap, logistic coefficients": lambda: partial(
        refold.bootstrap_model, refold.GLM(family="binomial"), *classes(10_000, 10)
    ),
    "wild test, three million rows": wild,
    "jackknife, twelve million rows": lambda: partial(
        refold.jackknife, normal(12_000_000, 2), ["mean", "std"]
    ),
    "permutation, two samples": lambda: resampled(
        refold.permutation_test, 149_999, normal(16_000), by=np.arange(16_000) % 2
    ),
    "permutation, max-T": lambda: partial(
        refold.permutation_test, normal(200, 15_000), adjust="maxT"
    ),
    "permutation, max-T of two samples": lambda: partial(
        refold.permutation_test, normal(200, 7_000), by=np.arange(200) % 2, adjust="maxT"
    ),
    "permutation, covariates": covariates,
    "permutation, a factor of 25 levels": factor,
    "10-fold ridge": lambda: partial(
        refold.cross_validate, refold.Linear(1.0), *regression(66_000, 800)
    ),
    "leave-one-out, 50 penalties": lambda: penalties(
        refold.Linear(), 0.01, 1000, 50, *regression(450_000, 135), cv="loo"
    ),
    "10-fold neighbours": lambda: partial(
        refold.cross_validate, KNeighborsRegressor(), *regression(20_000, 10)
    ),
    "10-fold lasso, 100 penalties": lambda: penalties(
        Lasso(), 0.001, 0.3, 100, *regression(52_000, 800)
    ),
    "10-fold LDA": lambda: partial(
        refold.cross_validate, LinearDiscriminantAnalysis(), *classes(120_000, 600)
    ),
    "10-fold logistic, 20 penalties": lambda: logistic(20, *classes(100_000, 60)),
    "10-fold L1 logistic, 20 penalties": lambda: logistic(
        20, *classes(60_000, 50), l1_ratio=1, solver="saga"
    ),
    "optimism of a logistic model": optimism,
    "best subset of 64 variables": subsets,
}


def seconds(job, n_jobs):
    started = time.perf_counter()
    job(rng=0, n_jobs=n_jobs)
    return time.perf_counter() - started


def row(job, counts):
    """The cells of one job's line. Its first call compiles it, and is not measured."""
    job(rng=0)
    profiles = [profile(partial(job, rng=0)) for _ in range(REPEATS)]
    figures = [
        (it.seconds, it.serial_share, it.n_returns / it.seconds, it.best_gain(16))
        for it in profiles
    ]
    cpu_seconds, share, returns, bound = np.median(figures, axis=0)
    timed = [1, *counts] if counts else []
    rounds = [[seconds(job, count) for count in timed] for _ in range(REPEATS)]
    one, *others = np.median(rounds, axis=0) if counts else [cpu_seconds]
    gains = [f"{one / each:.2f}×" for each in others]
    return f"{one:.2f}", *gains, f"{share:.1%}", f"{round(returns, -1):,.0f}", f"{bound:.1f}×"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run the jobs whose names have any of these")
    advice = "the numbers to time; by default all cores, and with none given, nothing is timed"
    parser.add_argument("--threads", nargs="*", type=int, default=[cpu_count()], help=advice)
    asked = parser.parse_args()
    gains = [f"gain on {count}" for count in asked.threads]
    heads = ["one thread, s", *gains, "serial share", "returns a second", "bound on 16"]
    print(f"| work | {' | '.join(heads)} |\n|---|{'--:|' * len(heads)}")
    for name, make in JOBS.items():
        if any(word in name for word in asked.words or [""]):
            print(f"| {name} | {' | '.join(row(make(), asked.threads))} |", flush=True)


if __name__ == "__main__":
    main()
