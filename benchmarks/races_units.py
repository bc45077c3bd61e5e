"""An experiment with very many users. The peer has only formulas, and refold resamples."""

import numpy as np
import pandas as pd

import refold
from benchmarks.harness import Sides, race

STATISTICS = [
    "mean(sessions)",
    "mean(converted)",
    "mean(revenue)",
    "sum(orders) / sum(sessions)",
    "sum(revenue) / sum(orders)",
]


def experiment(n_users, n_rows=None):
    """A row for each user, or `n_rows` shared among them. Revenue is mostly 0, with a long tail."""
    rng = np.random.default_rng(0)
    user = np.arange(n_users) if n_rows is None else rng.integers(n_users, size=n_rows)
    arm = rng.choice(["control", "treatment"], n_users)[user]
    sessions = 1 + rng.poisson(rng.gamma(1, 2, len(user)))
    orders = rng.binomial(sessions, 0.04)
    revenue = orders * rng.lognormal(3, 1, len(user))
    columns = {"sessions": sessions, "orders": orders, "converted": 1 * (orders > 0)}
    return pd.DataFrame({"user": user, "arm": arm, **columns, "revenue": revenue})


def ab_table(table, by_user=None):
    """`by_user` adds up each user's rows, which the peer needs done and refold does by `groups`."""
    import tea_tasting as tt

    def mean(column):
        return tt.RatioOfMeans(column, "rows") if by_user else tt.Mean(column)

    metrics = {name: mean(name) for name in ("sessions", "converted", "revenue")}
    metrics["rate"] = tt.RatioOfMeans("orders", "sessions")
    metrics["value"] = tt.RatioOfMeans("revenue", "orders")

    def ours():
        groups = "user" if by_user else None
        found = refold.bootstrap(table, STATISTICS, by="arm", groups=groups, rng=0, n_jobs=1)
        str(found)
        return np.concatenate([found.estimate / found.standard_error, 3 * found.pvalue])

    def peer():
        found = tt.Experiment(metrics, variant="arm").analyze(by_user(table) if by_user else table)
        str(found)
        rows = found.values()
        return [row.statistic for row in rows] + [3 * row.pvalue for row in rows]

    # A standard error from 9,999 resamples is within 2%, and a p-value within 0.03.
    return Sides(ours, peer, rtol=0.02, atol=0.09)


@race(
    33,
    "A/B table, 500,000 users, 5 means and ratios; normal remainder",
    "tea-tasting's formulas",
    1,
)
def users():
    return ab_table(experiment(500_000))


@race("users-polars", "the same, from polars", "tea-tasting's formulas", 1)
def users_in_polars():
    import polars

    return ab_table(polars.from_pandas(experiment(500_000)))


def added_by_user(table):
    sums = {name: (name, "sum") for name in ("sessions", "orders", "converted", "revenue")}
    return table.groupby("user").agg(arm=("arm", "first"), rows=("orders", "size"), **sums)


@race("users-groups", "the same, with 1,500,000 rows", "pandas and tea-tasting", 1)
def users_with_several_rows():
    return ab_table(experiment(500_000, 1_500_000), added_by_user)


@race("users-text", "the same, with user IDs as text", "pandas and tea-tasting", 1)
def users_with_text_ids():
    table = experiment(500_000, 1_500_000)
    return ab_table(table.assign(user="u" + (table.user * 7919).astype(str)), added_by_user)
