"""Default intervals where unequal weights hide some of the error from the resamples."""

import numpy as np
import pytest
from scipy import signal, stats

from refold import bootstrap, jackknife


def test_a_heavy_row_at_the_median_does_not_hide_the_dependence_of_a_series():
    x = signal.lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=401))
    weights = np.where(x == np.median(x), 3.0, 1.0)  # no other row's absence moves the median
    options = {"time": np.arange(len(x)), "n_resamples": 999, "rng": 0}
    plain = bootstrap({"x": x}, "median(x)", **options)
    weighted = bootstrap({"x": x}, "median(x)", weights=weights, **options)
    assert plain.block_length > 5
    assert weighted.block_length == pytest.approx(plain.block_length, abs=1)
    widths = [np.ptp(result.confidence_interval) for result in (weighted, plain)]
    assert widths[0] == pytest.approx(widths[1], rel=0.15)


def test_a_total_that_rests_on_few_strata_of_two_has_their_degrees_of_freedom():
    differences = np.array([9.0, 7, 6, *[1] * 13])
    x = np.column_stack([np.ones(16), 1 + differences]).ravel()
    weights = np.repeat(np.linspace(1, 1.2, 16), 2)
    design = {"strata": np.arange(32) // 2, "weights": weights}
    result = bootstrap({"x": x}, "sum(x)", **design, n_resamples=999, rng=0)
    variances = (weights[::2] * differences) ** 2
    freedom = variances.sum() ** 2 / np.square(variances).sum()
    expected = stats.t.interval(0.95, freedom, weights @ x, np.sqrt(variances.sum()))
    assert tuple(result.confidence_interval) == pytest.approx(expected, rel=1e-3)


def test_the_jackknife_follows_the_skew_of_a_total_under_a_condition():
    table = {"x": np.linspace(1, 2, 60), "met": np.arange(60) % 10 == 0}
    result = jackknife(table, "sum(x, where=met)")
    low, high = result.confidence_interval
    assert high - result.estimate > 1.2 * (result.estimate - low)


def test_the_jackknife_bounds_a_correlation_under_a_condition_on_fishers_scale():
    x, noise = np.random.default_rng(0).normal(size=(2, 40))
    result = jackknife({"x": x, "y": x + noise, "met": np.arange(40) < 20}, "corr(x, y, where=met)")
    r = np.corrcoef(x[:20], (x + noise)[:20])[0, 1]
    expected = stats.t.interval(0.95, 19, np.arctanh(r), result.standard_error / (1 - r**2))
    assert tuple(result.confidence_interval) == pytest.approx(np.tanh(expected))


def test_the_jackknife_does_not_trust_a_perfect_auc_of_few_rows():
    """Four positives all beat twelve negatives in a sixth of normal samples with an AUC of 0.9."""
    rows = np.arange(32)
    table = {"y": rows % 16 >= 12, "score": rows % 16, "met": rows < 16}
    low, high = jackknife(table, "auc(y, score, where=met)").confidence_interval
    assert low < 0.9
    assert high == 1
