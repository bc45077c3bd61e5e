"""The same values give the same answer, in any container, storage type or file, in every verb."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from containers import CONTAINERS, stored, table
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeRegressor

import refold
from refold import Linear
from refold.data.containers import without
from refold.data.labels import encode

SHARES = [
    "mean(x <= 0.1)",
    "mean(level >= 'medium')",
    "mean(day < '2024-02-01')",
    "mean(moment < '2024-01-02')",
    "mean(day < moment)",
    "mean(arm == 'a')",
    "auc(won, x)",
    "median(count)",
]
OMIT = {"nan_policy": "omit"}
SEEDED = {"rng": 0, **OMIT}
FEW = {"n_resamples": 39, **SEEDED}


def only(data, *names):
    return without(data, set(table(0)) - set(names))


def difference(data):
    return np.mean(np.asarray(data["y"], float) - np.asarray(data["x"], float))


def limits(result):
    return [result.estimate, *result.confidence_interval]


def fitted(model, data, *names, **options):
    complete = stored(table(9), "pandas", 0)
    return model.fit(only(data, "y", *names), "y", **options).predict(only(complete, *names))


MIXED = ("x", "count", "won", "arm", "level", "y")
VERBS = {
    "bootstrap": lambda d: limits(refold.bootstrap(d, SHARES, groups="user", **FEW)),
    "by": lambda d: limits(refold.bootstrap(d, "mean(y)", by="level", strata="arm", **FEW)),
    "bare": lambda d: limits(refold.bootstrap(only(d, "x", "count", "won"), "std", **FEW)),
    "series": lambda d: limits(refold.bootstrap(d["y"], groups=d["user"], **FEW)),
    "samples": lambda d: limits(refold.bootstrap((d["y"], d["x"]), paired=False, **FEW)),
    "tables": lambda d: limits(refold.bootstrap((d, d), SHARES[1:4], paired=False, **FEW)),
    "function": lambda d: limits(refold.bootstrap(d, difference, groups="user", **FEW)),
    "blocks": lambda d: limits(refold.bootstrap(d, "mean(y)", time="day", block=3, **FEW)),
    "jackknife": lambda d: limits(refold.jackknife(d, SHARES[:6], **OMIT)),
    "test": lambda d: refold.permutation_test(d, "mean(y)", by="arm", **FEW).statistic,
    "pairs": lambda d: refold.permutation_test((d["y"], d["x"]), paired=True, **FEW).statistic,
    "shuffle": lambda d: (
        refold.permutation_test(
            d, "mean(y * (level > 'low'))", shuffle="level", **FEW
        ).null_distribution
    ),
    "shuffled function": lambda d: (
        refold.permutation_test(d, difference, shuffle="x", **FEW).estimate
    ),
    "compared function": lambda d: refold.permutation_test(d, difference, by="won", **FEW).estimate,
    "bootstrap_model": lambda d: limits(
        refold.bootstrap_model(Linear(), only(d, *MIXED), "y", **FEW)
    ),
    "cross_validate": lambda d: limits(
        refold.cross_validate(Linear(), only(d, *MIXED, "day"), "y", time="day", cv=2, **SEEDED)
    ),
    "refitting": lambda d: limits(
        refold.cross_validate(
            DecisionTreeRegressor(max_depth=1),
            only(d, "x", "won", "y", "user"),
            "y",
            groups="user",
            cv=3,
            **SEEDED,
        )
    ),
    "classes": lambda d: (
        refold.cross_validate(
            LogisticRegression(),
            only(d, "x", "count", "arm"),
            "arm",
            metric="log_loss",
            cv=3,
            **SEEDED,
        ).estimate
    ),
    "tune": lambda d: (
        refold.tune(
            Ridge(),
            {"alpha": [1, 9]},
            only(d, "x", "y", "count"),
            "y",
            weights="count",
            cv=3,
            **SEEDED,
        ).scores
    ),
    "compare": lambda d: (
        refold.compare(
            {"a": Linear(), "b": Linear(9.0)},
            only(d, *MIXED, "moment"),
            "y",
            time="moment",
            cv=2,
            **SEEDED,
        ).estimate
    ),
    "permutation_test_model": lambda d: (
        refold.permutation_test_model(Linear(), only(d, *MIXED), d["y"], cv=3, **FEW).estimate
    ),
    "best_subset": lambda d: refold.best_subset(only(d, *MIXED), "y", **OMIT).to_frame()["rss"],
    "Bagging": lambda d: fitted(refold.Bagging(Linear(), 5, random_state=0, **OMIT), d, "x", "arm"),
}


@cache
def expected(verb, seed, gaps):
    return VERBS[verb](stored(table(seed, gaps), "pandas", 0))


@pytest.mark.parametrize("verb", VERBS)
@settings(max_examples=14, deadline=None, derandomize=True)
@given(st.sampled_from(list(CONTAINERS)), st.integers(0, 59), st.integers(0, 1), st.booleans())
def test_every_container_and_type_gives_one_answer(verb, container, choice, seed, gaps):
    found = VERBS[verb](stored(table(seed, gaps), container, choice))
    np.testing.assert_allclose(found, expected(verb, seed, gaps), rtol=1e-4, atol=1e-6)


def assert_encoded_in_sorted_order(texts):
    levels = sorted(set(texts))
    columns = [texts, pd.Series(texts, dtype=str), pd.Series(texts, dtype=object), np.array(texts)]
    for column in (*columns, pl.Series(texts), pa.chunked_array([texts[:9], texts[9:]])):
        labels = encode("by", column)
        assert labels.levels.tolist() == levels and labels.levels[labels.codes].tolist() == texts


@pytest.mark.parametrize("stray", ["b", "a rare one"])
def test_a_long_column_of_few_texts_is_encoded_in_sorted_order(stray):
    assert_encoded_in_sorted_order(["b", stray, *["é", "b", "B"] * 5000])


@pytest.mark.parametrize("stray", ["", "user 1 ", "\U0001f600", "a\0b", "long" * 20])
def test_many_ids_are_encoded_in_sorted_order(stray):
    numbers = np.random.default_rng(0).integers(10**4, size=2 * 10**4)
    prefixes = ["user ", "é", "", "a common prefix, "]
    texts = [f"{prefixes[row % 4]}{number}" for row, number in enumerate(numbers)]
    assert_encoded_in_sorted_order([stray, *texts])


@pytest.mark.parametrize("n_levels", [3, 300, 100_000])
def test_labels_sort_their_rows_stably_however_many_levels(n_levels):
    cells = np.random.default_rng(0).integers(n_levels, size=150_000)
    labels = encode("labels", cells)
    np.testing.assert_array_equal(labels.order, np.argsort(cells, kind="stable"))
    np.testing.assert_array_equal(labels.sizes, np.unique(cells, return_counts=True)[1])
    np.testing.assert_array_equal(labels.rows(1), np.flatnonzero(cells == labels.levels[1]))
