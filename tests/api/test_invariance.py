"""Shifts, scales, row order, containers, workers and chunks change only what they should."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import refold
from refold import Linear
from refold.engine import run


def table(seed, n=96):
    r = np.random.default_rng(seed)
    x, z, noise = r.normal(size=(3, n))
    return {"x": x, "z": z, "y": x + noise, "user": np.arange(n) // 4}


def of_model(verb, *arguments, **settings):
    return lambda data, **options: verb(
        *arguments, data, "y", groups="user", rng=0, **settings, **options
    )


def of_statistic(verb, statistic, **settings):
    return lambda data, **options: verb(
        data, statistic, groups="user", rng=0, **settings, **options
    )


def arms(result):
    return np.subtract(result.confidence_interval, result.estimate)


# Each verb, the numbers to compare, and the power of y's unit that they carry.
VERBS = {
    "mean": (of_statistic(refold.bootstrap, "mean(y)"), arms, 1),
    "std": (of_statistic(refold.bootstrap, "std(y)"), arms, 1),
    "corr": (of_statistic(refold.bootstrap, "corr(x, y)"), arms, 0),
    "median": (of_statistic(refold.bootstrap, "median(y)"), arms, 1),
    "function": (
        of_statistic(refold.bootstrap, lambda d: np.asarray(d["y"]).std(), n_resamples=99),
        arms,
        1,
    ),
    "jackknife": (of_statistic(refold.jackknife, "var(y)"), arms, 2),
    "bootstrap_model": (of_model(refold.bootstrap_model, Linear(), n_resamples=999), arms, 1),
    "permutation_test": (
        of_statistic(refold.permutation_test, "mean(y)", by="arm"),
        lambda own: own.pvalue,
        0,
    ),
    "cross_validate": (of_model(refold.cross_validate, Linear()), arms, 2),
    "tune": (of_model(refold.tune, Linear(), {"alpha": [0, 30]}), lambda own: own.scores, 2),
    "compare": (
        of_model(refold.compare, {"a": Linear(), "b": Linear(degree=2)}),
        lambda own: own.pvalue,
        0,
    ),
    "permutation_test_model": (
        of_model(refold.permutation_test_model, Linear(), n_resamples=99),
        lambda own: own.estimate,
        2,
    ),
    "best_subset": (of_model(refold.best_subset), lambda own: own.to_frame()["rss"], 2),
}
each_verb = pytest.mark.parametrize("name", VERBS)


def answer(name, data, container=dict, **options):
    call, read, _ = VERBS[name]
    data = data | {"arm": data["user"] % 2} if name == "permutation_test" else data
    return np.asarray(read(call(container(data), **options)), float)


@each_verb
@settings(max_examples=8)
@given(seed=st.integers(0, 99), shift=st.sampled_from([0, -40, 1e6]), power=st.integers(-60, 60))
def test_shifting_and_scaling_carry_through(name, seed, shift, power):
    data, scale = table(seed), 10.0**power
    moved = answer(name, data | {"y": (data["y"] + shift) * scale})
    np.testing.assert_allclose(moved / scale ** VERBS[name][2], answer(name, data), rtol=1e-6)


@pytest.mark.parametrize("name", [name for name in VERBS if name != "permutation_test_model"])
def test_row_order_does_not_matter_when_groups_are_drawn(name):
    data, order = table(0), np.random.default_rng(1).permutation(96)
    shuffled = answer(name, {key: values[order] for key, values in data.items()})
    np.testing.assert_allclose(shuffled, answer(name, data), rtol=1e-8)


@each_verb
@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame])
def test_containers_agree_and_are_left_as_they_were(name, container):
    data = table(0)
    np.testing.assert_allclose(answer(name, data, container), answer(name, data), rtol=1e-10)
    np.testing.assert_equal(data, table(0))


@each_verb
def test_workers_and_chunks_do_not_matter(name, monkeypatch):
    expected = answer(name, table(0), n_jobs=1)
    monkeypatch.setattr(run, "CHUNK_BYTES", 50_000)
    monkeypatch.setattr(run, "_CACHE_BYTES", 700)
    chunked = answer(name, table(0), n_jobs=1)
    np.testing.assert_allclose(chunked, expected, rtol=1e-10)
    np.testing.assert_array_equal(answer(name, table(0), n_jobs=2), chunked)


@pytest.mark.parametrize("statistic", ["mean", "median", "var", lambda v: v.mean()])
def test_more_resamples_extend_fewer(statistic):
    few, many = (
        refold.bootstrap(table(0)["x"], statistic, n_resamples=own, rng=0) for own in (50, 700)
    )
    np.testing.assert_allclose(many.replicates[:50], few.replicates, rtol=1e-12)


@pytest.mark.parametrize("scale", [1e-300, 1e300])
@pytest.mark.parametrize("statistic", ["mean", "std", "median"])
def test_the_ends_of_the_float_range_neither_overflow_nor_vanish(statistic, scale):
    x = table(0)["x"]
    expected = refold.bootstrap(x, statistic, rng=0)
    found = refold.bootstrap(x * scale, statistic, rng=0)
    np.testing.assert_allclose(
        np.divide(found.confidence_interval, scale), expected.confidence_interval
    )
    assert found.standard_error / scale == pytest.approx(expected.standard_error)
