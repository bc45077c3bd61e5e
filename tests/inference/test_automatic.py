"""Which interval is the default, and when a limit is left open."""

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression

from refold import bootstrap, bootstrap_model, jackknife

R = np.random.default_rng


def test_a_ratio_has_no_limits_if_its_divisor_could_be_zero():
    x = R(0).normal(size=40)
    for found in (
        bootstrap(x - x.mean() + 0.1, "1 / mean(x)"),
        bootstrap(
            x, lambda v: v.mean(), by=np.arange(40) % 2, contrast="relative", n_resamples=199
        ),
    ):
        assert found.confidence_interval == (-np.inf, np.inf) and "could be 0" in found.notes[0]
    assert np.isfinite(bootstrap(x - 1, "1 / mean(x)").confidence_interval).all()


def test_few_units_are_not_taken_for_many_rows():
    groups = np.repeat(range(20), 10)
    x = R(0).normal(size=20)[groups] + 0.1 * R(1).normal(size=200)
    assert bootstrap(x, "quantile(0.95)", groups=groups).confidence_interval.high == np.inf
    assert bootstrap(x, "median", groups=groups // 10).confidence_interval == (-np.inf, np.inf)
    three = bootstrap([1.0, 2, 4], lambda v: v.mean(), rng=0).confidence_interval
    assert three == pytest.approx(stats.ttest_1samp([1, 2, 4], 0).confidence_interval(), rel=0.05)


@pytest.mark.parametrize(
    "statistic", ["max", "quantile(0.99)", lambda v: v.max(), lambda v: np.quantile(v, 0.99)]
)
def test_what_lies_beyond_the_data_gets_an_open_limit(statistic):
    result = bootstrap(R(0).normal(size=50), statistic, n_resamples=999, rng=0)
    assert np.isfinite(result.confidence_interval.low) and result.confidence_interval.high == np.inf
    assert result.notes and "at least" in repr(result)
    assert result.to_dict()["confidence_interval"][1] is None


def test_the_note_on_an_open_quantile_says_how_many_rows_would_do():
    assert "368 would" in bootstrap(R(0).normal(size=367), "quantile(0.99)").notes[0]
    assert np.isfinite(bootstrap(R(0).normal(size=368), "quantile(0.99)").confidence_interval).all()


def test_a_biased_function_shows_its_bias_and_is_still_covered():
    def calibration_error(d):
        bins = np.minimum(d[:, 0] * 10, 9).astype(int)
        return np.abs(np.bincount(bins, d[:, 1] - d[:, 0])).sum() / len(d)

    covered = []
    for run in range(60):
        p = R(run).beta(2, 5, 2000)
        data = np.c_[p, R([run, 1]).random(2000) < p + 0.01]
        found = bootstrap(data, calibration_error, n_resamples=199, rng=run)
        covered.append(found.confidence_interval.low <= 0.01)
    assert np.mean(covered) >= 0.85 and "bias" in repr(found)


def test_ranks_have_limits_among_the_ranks_and_a_whole_maximum_stays_open():
    scores = R(0).normal(size=(200, 5))
    scores += np.array([0, 0.5, 1, 1.5, 1.55]) - scores.mean(axis=0)
    found = bootstrap(scores, lambda d: stats.rankdata(d.mean(axis=0)), n_resamples=499, rng=0)
    np.testing.assert_array_equal(found.confidence_interval, [[1, 2, 3, 4, 4], [1, 2, 3, 5, 5]])
    largest = bootstrap(R(0).integers(1000, size=50), lambda v: int(v.max()), n_resamples=499)
    assert largest.confidence_interval.high == np.inf


def test_tied_ranks_have_limits_that_are_possible_ranks():
    is_right = R(0).random((50, 5)) < np.linspace(0.5, 0.8, 5)
    found = bootstrap(is_right, lambda rows: stats.rankdata(rows.mean(0)), n_resamples=499, rng=0)
    assert (found.replicates % 1).any()
    assert set(np.ravel(found.confidence_interval)) <= {1, 2, 3, 4, 5}


def test_a_yes_or_no_of_a_fit_has_limits_that_it_can_take():
    x = R(0).normal(size=(60, 1))
    y = R(1).normal(size=60)
    slope = np.polyfit(x[:, 0], y, 1)[0]
    found = bootstrap_model(
        LinearRegression(),
        x,
        y,
        statistic=lambda fit: fit.coef_[0] > slope + 0.02,
        n_resamples=99,
        rng=0,
    )
    assert tuple(found.confidence_interval) == (0, 1)


SKEWED = R(0).exponential(size=40)
# For each method, a call that it must serve: the data, the statistic and any other arguments.
SERVED = {
    "percentile": (np.full(8, 4.2), "mean", {}),
    "expanded percentile": (SKEWED, lambda v: np.sum(v > 1), {}),
    "prewhitened percentile": (SKEWED, "mean", {"block": 4}),
    "studentized": (SKEWED, "mean", {}),
    "expanded bca and basic": (SKEWED - SKEWED.mean(), lambda v: v.mean() ** 2, {}),
    "expanded bca": (SKEWED, "trimmed_mean(0.1)", {}),
}


@pytest.mark.parametrize("method", SERVED)
def test_each_method_is_reached_and_gives_nested_limits_around_the_estimate(method):
    data, statistic, options = SERVED[method]
    found = bootstrap(data, statistic, n_resamples=999, rng=0, **options)
    assert found.method == method
    (low, high), (inner_low, inner_high) = found.confidence_interval, found.interval(0.8)
    assert low <= inner_low <= found.estimate <= inner_high <= high


def test_a_function_of_few_groups_holds_the_jackknifes_limits():
    x, groups = R(0).lognormal(size=80), np.arange(80) // 10
    options = {"statistic": lambda v: np.abs(v - v.mean()).mean(), "groups": groups, "rng": 0}
    low, high = bootstrap(x, n_resamples=999, **options).confidence_interval
    least, most = jackknife(x, **options).confidence_interval
    assert low <= least + 1e-12 and high >= most - 1e-12


def test_the_mean_of_three_rows_is_not_taken_for_an_extreme():
    found = bootstrap([1.0, 2.3, 4.1], lambda v: v.mean(), rng=0).confidence_interval
    expected = stats.ttest_1samp([1, 2.3, 4.1], 0).confidence_interval()
    assert found == pytest.approx(expected, rel=0.05)
