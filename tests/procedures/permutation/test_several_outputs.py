"""Several statistics, columns or contrasts in one result, and the adjustments for them."""

import pickle
import tracemalloc
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from refold import bootstrap, permutation_test
from refold.procedures.permutation import expressions

R = np.random.default_rng


def test_units_do_not_change_max_t_of_plain_statistics():
    X, options = R(0).normal(size=(30, 3)), {"by": np.arange(30) % 2, "adjust": "maxT", "rng": 0}
    X[::2, 0] += 2
    one, other = (permutation_test(X * [1, 1, own], "median", **options) for own in (1e3, 1e6))
    np.testing.assert_array_equal(one.pvalue_adjusted, other.pvalue_adjusted)
    assert one.pvalue_adjusted[0] < 0.05


def test_step_down_over_many_columns_follows_its_definition():
    X = R(0).normal(size=(7, 700)) + np.linspace(0, 4, 700)
    null = abs(
        stats.ttest_1samp(np.array(list(product([1, -1], repeat=7)))[..., None] * X, 0, axis=1)[0]
    )
    order = np.argsort(null[0])
    reached = np.maximum.accumulate(null[:, order], axis=1) >= null[0, order] * (1 - 1e-12)
    expected = np.maximum.accumulate(reached.mean(axis=0)[::-1])[::-1]
    np.testing.assert_allclose(permutation_test(X, adjust="maxT").pvalue_adjusted[order], expected)


def test_many_means_are_on_the_scale_of_other_statistics_under_max_t(monkeypatch):
    X, options = R(0).normal(size=(30, 10)), {"adjust": "maxT", "n_resamples": 199, "rng": 0}
    X[:, 0] += 1.5
    quick = permutation_test(X, ["mean", "median"], **options)
    monkeypatch.setattr(expressions, "MANY_COLUMNS", 100)
    general = permutation_test(X, ["mean", "median"], **options)
    assert quick.path != general.path and quick.pvalue_adjusted[0] == 1 / 200
    np.testing.assert_array_equal(quick.pvalue_adjusted, general.pvalue_adjusted)


def test_holm_and_bh_follow_their_definitions():
    X = R(0).normal(size=(12, 9)) + np.linspace(0, 1.5, 9)
    bh, holm = (permutation_test(X, adjust=own) for own in ("bh", "holm"))
    np.testing.assert_allclose(bh.pvalue_adjusted, stats.false_discovery_control(bh.pvalue))
    p = holm.pvalue
    expected = [min(1, max(q * (p >= q).sum() for q in p if q <= own)) for own in p]
    np.testing.assert_allclose(holm.pvalue_adjusted, expected)


def test_twenty_thousand_columns_stay_in_bounded_memory():
    X, by = R(0).normal(size=(20, 20_000)), np.arange(20) % 2
    X[by == 1, 7] += 6
    tracemalloc.start()
    result = permutation_test(X, by=by, adjust="maxT", n_resamples=2999, rng=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 128 * 2**20 and result.null_distribution.shape == (2999,)
    assert np.flatnonzero(result.pvalue_adjusted < 0.05).tolist() == [7]
    pickle.loads(pickle.dumps(result)).plot().figure.canvas.draw()


def three_arms():
    r = R(0)
    data = pd.DataFrame({"arm": np.arange(60) % 3, "x": r.normal(size=60), "y": r.normal(size=60)})
    return data.assign(x=data["x"] + 50 * (data["arm"] == 1))


@pytest.mark.parametrize("adjust", [None, "holm", "maxT"])
def test_a_baseline_gives_each_contrast_a_test_of_its_own_rows(adjust):
    data, statistics = three_arms(), ["mean(x)", "max(y)", "median(y)"]
    options = {"by": "arm", "baseline": 2, "rng": 0}
    found = permutation_test(data, statistics, adjust=adjust, **options)
    drawn = bootstrap(data, statistics, n_resamples=9, **options)
    assert found.names == drawn.names
    np.testing.assert_allclose(found.estimate, drawn.estimate)
    alone = [
        permutation_test(data[data["arm"] != 1 - arm], own, **options)
        for own in statistics
        for arm in (0, 1)
    ]
    np.testing.assert_allclose(found.statistic, [own.statistic for own in alone])
    if adjust == "maxT":
        assert found.pvalue_adjusted[1] < 0.002 and (found.pvalue_adjusted >= found.pvalue).all()
    else:
        np.testing.assert_array_equal(found.pvalue, [own.pvalue for own in alone])
    found.plot().figure.canvas.draw()


@pytest.mark.parametrize("statistic", [["mean(x)", "mean(y)"], "mean"])
def test_each_test_uses_the_rows_that_are_complete_for_it(statistic):
    data = three_arms().query("arm != 1").assign(y=lambda d: d["y"].where(d["x"] > 0))
    options = {"by": "arm", "nan_policy": "omit", "rng": 0}
    found = permutation_test(data, statistic, **options)
    alone = [permutation_test(data, f"mean({name})", **options) for name in "xy"]
    for key in ("estimate", "pvalue"):
        np.testing.assert_allclose(getattr(found, key), [getattr(own, key) for own in alone])


def test_many_means_of_a_single_case_are_standardised_in_every_arrangement():
    X = R(0).normal(size=(30, 10)) * np.arange(1, 11) ** 2
    X[0, 0] += 20
    options = {"by": np.arange(30) == 0, "adjust": "maxT"}
    compiled = permutation_test(X, **options)
    general = permutation_test(X, lambda rows: rows.mean(axis=0), **options)
    assert compiled.pvalue[0] == 1 / 30
    np.testing.assert_array_equal(compiled.pvalue_adjusted, general.pvalue_adjusted)


def test_contrasts_of_many_columns_stay_in_bounded_memory():
    X, by = R(0).normal(size=(30, 2000)), np.arange(30) % 3
    tracemalloc.start()
    permutation_test(X, by=by, baseline=0, adjust="maxT", n_resamples=4999, rng=0, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 128 * 2**20


def test_a_median_of_many_rows_needs_a_few_times_their_memory():
    for n in (100, 400_000):  # the first call loads the kernels
        x, by = R(0).normal(size=n), R(1).integers(2, size=n)
        tracemalloc.start()
        permutation_test(x, "median", by=by, n_resamples=19, rng=0, n_jobs=1)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 2**22 + 4 * (x.nbytes + by.nbytes)
