"""Comparisons and `evaluate`, with the defaults and the printed table.

The peers give percentile limits alone. refold's are studentized, and come with p-values.
"""

import numpy as np
import pandas as pd
import polars as pl

import refold
from benchmarks.harness import race
from benchmarks.races_statistics import ONE_THREAD, B, difference, intervals, scipy_limits


def printed(verb, *arguments, **options):
    def ours():
        result = verb(*arguments, **options, **ONE_THREAD)
        str(result)
        return result

    return ours


def trial(n, n_segments=1):
    r = np.random.default_rng(1)
    segment, arm = np.divmod(r.permutation(n) % (2 * n_segments), 2)
    columns = {"x": r.normal(size=n), "before": r.normal(size=n), "user": r.permutation(n) // 4}
    return pd.DataFrame({**columns, "arm": np.array(["A", "B"])[arm], "segment": segment})


def difference_limits(rows):
    arms = tuple(part.to_numpy() for _, part in rows.groupby("arm").x)
    return scipy_limits(arms[::-1], difference(np.mean), method="percentile")


@race("compare-40", "difference of two means, n = 40, pandas", "SciPy", 2)
def tiny():
    table = trial(40)
    ours = printed(refold.bootstrap, table, "mean(x)", by="arm")
    return intervals(ours, lambda: difference_limits(table), 0.4)


@race("compare-segments", "the same in 40 segments, n = 30,000", "SciPy", 2)
def in_segments():
    table = trial(30_000, 40)
    return intervals(
        printed(refold.bootstrap, table, "mean(x)", by="arm", segments="segment"),
        lambda: np.transpose([difference_limits(rows) for _, rows in table.groupby("segment")]),
    )


@race("compare-shared", "means of 40 segments that share 750 users", "pandas and NumPy loop", 2)
def segments_that_share_groups():
    table = trial(3000, 40)

    def peer():
        totals = table.pivot_table("x", "user", "segment", ["sum", "count"], 0).to_numpy(float)
        r, n = np.random.default_rng(0), len(totals)
        drawn = [np.bincount(r.integers(n, size=n), minlength=n) @ totals for _ in range(B)]
        return np.quantile(np.divide(*np.hsplit(np.array(drawn), 2)), [0.025, 0.975], axis=0)

    ours = printed(refold.bootstrap, table, "mean(x)", groups="user", segments="segment")
    return intervals(ours, peer, 0.5)


@race("compare-covariate", "difference given a covariate, n = 3,000, polars", "NumPy loop", 2)
def with_a_covariate():
    table = trial(3000)
    table["x"] += table.before

    def peer():
        r, n, effects = np.random.default_rng(0), len(table), []
        columns = np.column_stack([table.arm == "B", np.ones(n), table.before, table.x])
        for _ in range(B):
            drawn = columns.take(r.integers(n, size=n), axis=0)
            products = drawn[:, :3].T @ drawn
            effects.append(np.linalg.solve(products[:, :3], products[:, 3])[0])
        return np.quantile(effects, [0.025, 0.975])

    frame = pl.from_pandas(table)
    ours = printed(refold.bootstrap, frame, "mean(x)", by="arm", covariates="before")
    return intervals(ours, peer)


@race("evaluate-auc", "AUC of 4 models, n = 3,000, 999 resamples", "rapidstats", 25)
def models():
    import rapidstats

    signal, *noises = np.random.default_rng(1).normal(size=(6, 3000))
    y = signal + noises[0] > 0
    scores = {f"model {k}": 1 / (1 + np.exp(k * noises[k] / 2 - signal)) for k in range(1, 5)}
    peer = rapidstats.Bootstrap(999, seed=0).roc_auc
    return intervals(
        printed(refold.evaluate, None, y, scores, metric="auc", n_resamples=999),
        lambda: np.transpose([peer(y, score)[::2] for score in scores.values()]),
        0.5,
    )
