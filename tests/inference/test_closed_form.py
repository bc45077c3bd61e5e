"""The intervals of shares and quantiles, which need no resamples."""

import numpy as np
import pytest
from scipy import stats

from refold import bootstrap, jackknife


@pytest.mark.parametrize("hits", [0, 3, 20])
def test_a_share_gets_wilsons_interval(hits):
    expected = stats.binomtest(hits, 20).proportion_ci(method="wilson")
    assert bootstrap(np.arange(20) < hits).confidence_interval == pytest.approx(expected)


def test_a_share_in_other_units_keeps_wilsons_interval():
    low, high = stats.binomtest(0, 20).proportion_ci(method="wilson")
    found = bootstrap(np.zeros(20), ["100 * mean(x)", "1 - mean(x)", "sum", "-mean(x) / 2 - 3"])
    expected = [(0, 100 * high), (1 - high, 1), (0, 20 * high), (-high / 2 - 3, -3)]
    np.testing.assert_allclose(np.transpose(found.confidence_interval), expected, atol=1e-12)
    assert jackknife(np.zeros(20)).confidence_interval == pytest.approx((low, high))


def test_a_difference_of_shares_gets_newcombes_interval():
    # Newcombe (1998), table II: 56/70 against 48/80, and 0/10 against 0/20.
    found = bootstrap((np.arange(70) < 56, np.arange(80) < 48)).confidence_interval
    assert found == pytest.approx((0.0524, 0.3339), abs=5e-5)
    found = bootstrap((np.zeros(10), np.zeros(20))).confidence_interval
    assert found == pytest.approx((-0.1611, 0.2775), abs=5e-5)


def test_a_quantile_gets_limits_between_the_binomial_order_statistics():
    # Of 20 values, the 6th and 7th lie above the median with chances 0.021 and 0.058.
    low, high = bootstrap(np.arange(1, 21), "median").confidence_interval
    assert 6 < low < 7 and high == pytest.approx(21 - low)


@pytest.mark.parametrize(("contrast", "shift"), [("ratio", 0), ("relative", 1)])
def test_a_ratio_of_shares_ends_where_newcombes_difference_reaches_zero(contrast, shift):
    found = bootstrap((np.arange(70) < 56, np.arange(80) < 48), contrast=contrast, n_resamples=99)
    least, most = np.add(found.confidence_interval, shift)
    low, high = stats.binomtest(56, 70).proportion_ci(method="wilson")
    base_low, base_high = stats.binomtest(48, 80).proportion_ci(method="wilson")
    assert 0.8 - least * 0.6 == pytest.approx(np.hypot(0.8 - low, least * (base_high - 0.6)))
    assert most * 0.6 - 0.8 == pytest.approx(np.hypot(high - 0.8, most * (0.6 - base_low)))
