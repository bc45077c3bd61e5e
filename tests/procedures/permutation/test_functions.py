"""Which tail a user's function is tested in."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from refold import permutation_test

R = np.random.default_rng
INTERLEAVED = np.arange(20.0), np.arange(20.0) + 0.001
ARCH = {"x": np.arange(12.0), "y": np.array([1, 2, 3, 4, 5, 6, 6, 5, 4, 3, 2, 1.001])}


@pytest.mark.parametrize(
    ("data", "statistic", "options"),
    [
        (INTERLEAVED, lambda a, b: (a.mean() - b.mean()) ** 2, {}),
        (INTERLEAVED, lambda a, b: stats.ks_2samp(a, b, method="asymp"), {}),
        (INTERLEAVED, lambda a, b, axis: stats.ttest_ind(a, b, axis=axis).pvalue, {}),
        (np.arange(-10.0, 11) + 0.001, lambda v: abs(v.mean()), {}),
        (np.arange(-10.0, 11) + 0.001, stats.wilcoxon, {}),
        (ARCH, "abs(corr(x, y))", {"shuffle": "y"}),
        (ARCH, "100 * corr(x, y) ^ 2", {"shuffle": "y"}),
        (ARCH, lambda d: np.corrcoef(d["x"], d["y"])[0, 1] ** 2, {"shuffle": "y"}),
    ],
)
def test_a_distance_near_its_best_fit_is_not_significant(data, statistic, options):
    assert permutation_test(data, statistic, n_resamples=199, rng=0, **options).pvalue > 0.8


def pearson_pvalue(x, y):
    return stats.pearsonr(x, y).pvalue


@pytest.mark.parametrize("noise", [0.01, 1])
@pytest.mark.parametrize("form", ["tuple", "array", "frame"])
def test_a_function_that_gives_a_p_value_is_tested_in_its_lower_tail(form, noise):
    x = np.linspace(-2, 2, 30)
    y = x + noise * R(0).normal(size=30)
    data, function = {
        "tuple": ((x, y), pearson_pvalue),
        "array": (np.c_[x, y], lambda rows: pearson_pvalue(*rows.T)),
        "frame": (pd.DataFrame({0: x, 1: y}), lambda rows: pearson_pvalue(rows[0], rows[1])),
    }[form]
    found = permutation_test(data, function, shuffle=1, n_resamples=99, rng=0)
    assert (found.alternative, found.pvalue) == ("less", 0.01)


def test_a_distance_that_sorting_makes_small_keeps_its_upper_tail():
    x = np.arange(40) - 19.5
    found = permutation_test(
        (x, np.abs(x) > 10), lambda x, y: abs(np.corrcoef(x**2, y)[0, 1]), shuffle=1, n_resamples=99
    )
    assert (found.alternative, found.pvalue) == ("greater", 0.01)


def test_a_count_of_positive_values_is_the_sign_test():
    found = permutation_test([-1, 2, 3, 4, -5, 6, 7, 8, 9], lambda v: np.sum(v > 0))
    assert found.pvalue == pytest.approx(stats.binomtest(7, 9).pvalue)
