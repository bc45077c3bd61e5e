"""The intervals of shares and quantiles, which need no resamples."""

import numpy as np
import pytest
from scipy import optimize, stats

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


@pytest.mark.parametrize("seed", [0, 1, 2, 4])  # either error is the larger in some of them
@pytest.mark.parametrize("decimals", [0, 8])
def test_spearman_of_few_rows_gets_fishers_limits_on_the_larger_error(seed, decimals):
    x, noise = np.random.default_rng(seed).normal(size=(2, 14))
    x, y = x.round(decimals), (x + 1.2 * noise).round(decimals)
    rho = stats.spearmanr(x, y).statistic
    left_out = [stats.spearmanr(np.delete(x, i), np.delete(y, i)).statistic for i in range(14)]
    error = max(np.std(left_out) * 13**0.5 / (1 - rho**2), 11**-0.5)
    expected = np.tanh(stats.norm.interval(0.95, np.arctanh(rho), error))
    # The limit towards 0 also allows for a share of stray rows that a likelihood ratio would pass.
    strays = optimize.brentq(lambda p: -2 * stats.binom.logpmf(0, 14, p) - 3.841459, 0, 0.9)
    expected[0] *= 1 - strays * (expected[0] > 0)
    mirrored = bootstrap({"x": x, "y": -y}, "spearman", n_resamples=99).confidence_interval
    assert mirrored == pytest.approx(-expected[::-1])
    found = bootstrap({"x": x, "y": y}, "spearman", n_resamples=99)
    assert found.method == "Fisher's z" and found.confidence_interval == pytest.approx(expected)


@pytest.mark.parametrize("verb", [bootstrap, jackknife])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_perfect_order_of_few_rows_is_not_taken_for_certain(verb, sign):
    def far_limit(n):
        found = verb({"x": np.arange(n), "y": sign * np.arange(n) ** 2}, "spearman", rng=0)
        low, high = sorted(sign * limit for limit in found.confidence_interval)
        assert high == pytest.approx(1)
        return low

    # Unrelated columns agree or disagree perfectly in 2 of 24 orders of 4 rows, and 2 of 720 of 6.
    assert far_limit(4) < 0 < far_limit(6) < far_limit(12) < 0.999


def test_a_close_correlation_is_resampled():
    y = [1, 0, 2, 3, 5, 4, 6, 7, 8, 10, 9, 11]
    found = bootstrap({"x": np.arange(12), "y": y}, "spearman", n_resamples=99, rng=0)
    assert found.method.startswith("expanded bca")


@pytest.mark.parametrize("role", ["groups", "strata", "time", "weights"])
def test_spearman_of_rows_that_are_not_alike_and_independent_is_resampled(role):
    x, noise = np.random.default_rng(0).normal(size=(2, 40))
    labels = np.arange(40) if role == "time" else 1 + np.arange(40) // 4
    found = bootstrap({"x": x, "y": x + noise}, "spearman", n_resamples=99, **{role: labels})
    assert found.method.startswith(("expanded bca", "prewhitened"))
