"""The named bootstrap intervals, and what becomes of undefined replicates."""

import numpy as np
import pandas as pd
import pytest
from references import for_each
from scipy import stats

from refold import Blocks, InputError, bootstrap, jackknife
from refold.inference import textbook

METHODS = ["auto", "percentile", "basic", "normal", "bca", "studentized"]
R = np.random.default_rng
S6 = [2, 3, 5, 7, 11, 13]


def studentized_correlation(estimate, replicates, n):
    pivots = textbook.pivots(estimate, replicates, (1 - replicates**2) / n**0.5)
    return textbook.studentized(estimate, (1 - estimate**2) / n**0.5, pivots, 0.025)


@for_each("fixed_replicates")
def test_interval_formulas_match_r_on_stored_replicates(entry):
    replicates = pd.read_csv(entry.folder / entry.replicates)["t"].to_numpy()
    found, ordered = jackknife(entry.frame, "corr"), np.sort(replicates)
    entry.check("percentile", textbook.percentile(ordered, 0.025))
    entry.check("basic", textbook.basic(found.estimate, ordered, 0.025))
    entry.check("normal", textbook.normal(found.estimate, ordered.std(ddof=1), 0.025))
    entry.check("bca", textbook.bca(found.estimate, ordered, found.acceleration, 0.025))
    entry.check("studentized", studentized_correlation(found.estimate, replicates, 15))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("statistic", ["mean", lambda v: v.mean()])
def test_constant_data_has_no_width_and_says_so(statistic, method):
    result = bootstrap(np.full(8, 4.2), statistic, method=method, n_resamples=99)
    assert result.confidence_interval == pytest.approx((4.2, 4.2), rel=1e-15)
    assert result.standard_error == 0
    assert "constant data" in " ".join(result.notes)


def test_a_median_with_a_flat_jackknife_matches_the_ideal_bootstrap():
    result = bootstrap([1, 2, 3, 3, 3, 4, 5, 9], "median", method="bca", n_resamples=400_000, rng=0)
    assert result.standard_error == pytest.approx(0.702343, rel=0.01)
    assert result.interval(method="percentile") == (2, 5)
    assert result.confidence_interval == (1.5, 4)
    assert "acceleration is undefined" in result.notes[0]


def test_bca_of_unequal_samples_matches_scipy():
    data, difference = (
        (np.arange(9.0) ** 2 + 0.1 * R(0).normal(size=9), R(1).normal(size=5)),
        lambda a, b, axis: a.mean(axis) - b.mean(axis),
    )
    expected = stats.bootstrap(data, difference, n_resamples=200_000, rng=0).confidence_interval
    for statistic in ("mean", difference):
        found = bootstrap(data, statistic, method="bca", n_resamples=200_000, rng=0)
        assert found.confidence_interval == pytest.approx(expected, abs=0.25)


def test_bca_needs_no_more_resamples_than_rows():
    low, high = bootstrap(
        np.sqrt(np.arange(1, 301)), method="bca", n_resamples=199, rng=0
    ).confidence_interval
    assert 10.9 < low < 11.3 and 11.8 < high < 12.2


def test_one_constant_output_spares_the_others():
    result = bootstrap(S6, lambda v: [v.mean(), (v > 1).mean()], method="bca", rng=0)
    low, high = result.confidence_interval
    assert low[0] < 41 / 6 < high[0] and (low[1], high[1]) == (1, 1)
    assert result.notes[0].startswith("'statistic[1]'")


def test_a_few_undefined_replicates_are_counted():
    pair = [1, 2, 3, 4, 5], [2, 1, 4, 3, 7]
    result = bootstrap(pair, "corr", paired=True, method="percentile", n_resamples=500_000, rng=0)
    assert result.n_undefined == pytest.approx(500_000 * 5 / 3125, rel=0.15)
    assert result.confidence_interval == pytest.approx((0.48795, 1), abs=1e-5)


def test_too_many_undefined_replicates_fail_with_the_cause():
    data = {"y": np.arange(30) == 0, "s": R(0).normal(size=30)}
    with pytest.raises(InputError, match=r"undefined in 3,\d\d\d of 9,999.*strata"):
        bootstrap(data, "auc(y, s)")
    with pytest.raises(InputError, match="ZeroDivisionError"):
        bootstrap(data, lambda d: 1 / int(d["y"].sum()), n_resamples=99)


def test_replicates_without_spread_count_as_infinite_t():
    result = bootstrap([0, 0, 0, 0, 0, 1, 2, 5], method="studentized", n_resamples=100_000, rng=0)
    assert int(result.notes[0].split()[0].replace(",", "")) == pytest.approx(2330, rel=0.1)
    assert not np.isnan(result.confidence_interval).any()
    assert np.isfinite(bootstrap([0, 0, 0, 0, 0, 0, 0, 5]).confidence_interval).all()


def test_a_studentized_function_equals_the_compiled_mean():
    x = R(0).exponential(size=12)
    found = [
        bootstrap(x, own, method="studentized", n_resamples=199, rng=0)
        for own in ("mean", lambda v: v.mean())
    ]
    assert found[0].confidence_interval == pytest.approx(found[1].confidence_interval)


def test_moving_blocks_are_off_centre_and_their_interval_is_not():
    x = np.arange(1, 13) ** 2
    result = bootstrap(
        x, block=Blocks(4, "moving"), method="percentile", n_resamples=200_000, rng=0
    )
    assert result.replicates.mean() == pytest.approx(50.1667, abs=0.2)
    plain = np.quantile(result.replicates, [0.025, 0.975])
    assert result.confidence_interval == pytest.approx(plain + 4, abs=0.3)


def test_studentized_blocks_are_near_the_normal_interval_in_a_long_series():
    x = np.convolve(R(0).normal(size=20_000), np.ones(4), "valid")
    result = bootstrap(x, block=40, method="studentized", rng=0)
    assert result.confidence_interval == pytest.approx(
        result.interval(method="normal"), abs=0.15 * result.standard_error
    )


def test_too_few_resamples_say_how_many_are_needed():
    assert "at least 199" in bootstrap(S6, confidence_level=0.99, n_resamples=10).notes[0]
