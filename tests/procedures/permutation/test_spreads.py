"""Adjusted p-values when the samples differ in spread, which shuffles alone would hide."""

from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from refold import permutation_test
from refold.procedures.permutation.regression import spreads

R = np.random.default_rng


def samples(seed, sizes, ratio, n_columns):
    """Columns with equal means, whose first sample is `ratio` times as spread out."""
    by = np.repeat(np.arange(len(sizes)), sizes)
    return R(seed).normal(size=(len(by), n_columns)) * np.where(by == 0, ratio, 1)[:, None], by


def called(form, X, by, **options):
    if form == "by":
        return permutation_test(X, by=by, **options)
    if form == "covariates":
        return permutation_test(X, by=by, covariates=R(1).normal(size=len(by)), **options)
    return permutation_test(np.column_stack([1.0 * by, X]), ". ~ x0", **options)


@pytest.mark.parametrize(
    ("form", "sizes"),
    [("by", (10, 30)), ("by", (10, 10)), ("formula", (10, 30)), ("covariates", (10, 30))],
)
def test_max_t_keeps_its_level(form, sizes):
    """Shuffles alone reject about a fifth of these. At 5%, 17 of 150 is over three errors high."""
    options = {"adjust": "maxT", "n_resamples": 39}
    found = [called(form, *samples(run, sizes, 3, 60), rng=run, **options) for run in range(150)]
    assert sum(result.pvalue_adjusted.min() <= 0.05 for result in found) < 17


@pytest.mark.parametrize("form", ["by", "covariates"])
def test_max_t_keeps_its_level_on_a_series(form):
    """Rotations alone reject about a fifth of these too."""
    options, rejected = {"adjust": "maxT", "n_resamples": 39, "time": np.arange(144)}, 0
    for run in range(150):
        X, by = samples(run, (18, 126), 4, 60)
        order = (R(run).permutation(48)[:, np.newaxis] * 3 + np.arange(3)).ravel()  # spells of 3
        found = called(form, X[order], by[order], rng=run, **options)
        rejected += found.pvalue_adjusted.min() <= 0.05
    assert rejected < 17


def test_the_levels_of_several_series_do_not_change_the_t():
    """If they counted as error, they would hide a noisy sample, and max-T would reject 17%."""
    series, time = np.divmod(np.arange(3 * 36), 36)
    X, by = R(0).normal(size=(108, 4)), R(1).random(108) < 0.3
    plain, shifted = (
        permutation_test(values, by=by, strata=series, time=time, adjust="maxT", rng=0)
        for values in (X, X + 50 * series[:, np.newaxis])
    )
    np.testing.assert_allclose(shifted.statistic, plain.statistic)
    np.testing.assert_array_equal(shifted.pvalue_adjusted, plain.pvalue_adjusted)


def test_max_t_allows_for_a_noisy_sample_that_lies_in_one_stretch():
    """Its own noise is then missing from the t, and rotations alone reject nearly all of these."""
    options = {"adjust": "maxT", "n_resamples": 39, "time": np.arange(64), "rng": 0}
    found = [called("by", *samples(run, (6, 58), 4, 60), **options) for run in range(40)]
    assert sum(result.pvalue_adjusted.min() <= 0.05 for result in found) < 7


def test_max_t_of_medians_keeps_its_level():
    """A mean's allowance leaves 11% of these rejected, and at most 6.5% may be."""
    options = {"statistic": "median", "adjust": "maxT", "n_resamples": 19}
    found = [called("by", *samples(run, (20, 60), 3, 200), rng=run, **options) for run in range(90)]
    assert np.mean([result.pvalue_adjusted.min() <= 0.05 for result in found]) <= 0.065


@pytest.mark.parametrize("ratio", [1, 3])
def test_only_quantiles_with_unequal_spreads_get_the_larger_allowance(ratio, monkeypatch):
    X, by = samples(0, (20, 60), ratio, 4)
    X[:20] += ratio
    statistics = ["median(x0)", "quantile(x1, 0.4)", "trimmed_mean(x2)", "mean(x3)"]
    options = {"by": by, "adjust": "holm", "n_resamples": 1999, "rng": 0}
    found = permutation_test(X, statistics, **options).pvalue
    monkeypatch.setattr(spreads, "_QUANTILE_FREEDOM", 1.0)
    as_for_means = permutation_test(X, statistics, **options).pvalue
    assert np.sign(found - as_for_means).tolist() == [ratio > 1, ratio > 1, 0, 0]


@pytest.mark.parametrize("adjust", ["holm", "bh"])
def test_holm_and_bh_get_p_values_that_hold_far_into_the_tail(adjust):
    X, by = samples(0, (10, 30), 3, 20_000)
    options = {"by": by, "n_resamples": 999, "rng": 0}
    plain, adjusted = permutation_test(X, **options), permutation_test(X, adjust=adjust, **options)
    assert (adjusted.pvalue <= 0.002).sum() < 60 < 100 < (plain.pvalue <= 0.002).sum()  # 40 are due
    assert (adjusted.pvalue >= plain.pvalue).all()
    np.testing.assert_array_equal(adjusted.statistic, plain.statistic)
    assert any("spreads differ" in note for note in adjusted.notes)


@pytest.mark.parametrize("form", ["by", "formula"])
def test_equal_distributions_get_the_exact_max_t(form):
    X, by = samples(0, (6, 6), 1, 12)
    X[:6, 0] += 2
    members = np.array([np.isin(range(12), rows) for rows in combinations(range(12), 6)])
    first, second = (np.array([X[rows] for rows in side]) for side in (members, ~members))
    null = abs(stats.ttest_ind(first, second, axis=1).statistic)
    order = np.argsort(null[0])
    reached = np.maximum.accumulate(null[:, order], axis=1) >= null[0, order] * (1 - 1e-10)
    expected = np.maximum.accumulate(reached.mean(axis=0)[::-1])[::-1]
    np.testing.assert_allclose(called(form, X, by, adjust="maxT").pvalue_adjusted[order], expected)


@pytest.mark.parametrize("form", ["by", "formula"])
@pytest.mark.parametrize("sizes", [(20, 20), (15, 45)])
def test_equal_distributions_are_counted_as_they_are(form, sizes):
    X, by = samples(0, sizes, 1, 30)
    result = called(form, X, by, adjust="maxT", n_resamples=999, rng=0)
    extreme = (result.null_distribution >= abs(result.statistic).max()).sum()
    assert result.pvalue_adjusted.min() == (extreme + 1) / 1000


def test_a_real_difference_is_still_found():
    X, by = samples(0, (20, 60), 3, 200)
    X[:20, 0] += 5
    result = permutation_test(X, by=by, adjust="maxT", n_resamples=999, rng=0)
    assert result.pvalue_adjusted[0] <= 0.002
