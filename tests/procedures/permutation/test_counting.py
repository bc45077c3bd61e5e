"""Every null hypothesis is counted in one way."""

import pkgutil
from functools import partial

import numpy as np
import pytest

from refold import Linear, permutation_test, permutation_test_model
from refold.procedures.permutation import nulls

X, Y = np.random.default_rng(0).normal(size=(2, 6))
UPPER = partial(permutation_test, alternative="greater")
# For each null hypothesis, a test in the upper tail and its number of arrangements.
NULLS = {
    "equal_samples": (partial(UPPER, (X, Y[:3])), 84),
    "symmetry": (partial(UPPER, X), 64),
    "independence": (partial(UPPER, (X[:5], Y[:5]), "corr", shuffle=1), 120),
    "adjusted": (partial(UPPER, (X[:5], Y[:5]), "corr", shuffle=1, covariates=X[1:]), 120),
    "no_effect": (partial(UPPER, {"x": X[:5], "y": Y[:5]}, "y ~ x"), 120),
    "model": (partial(permutation_test_model, Linear(), X[:5], Y[:5], cv="loo", metric="r2"), 120),
}
each_null = pytest.mark.parametrize(
    "name", [module.name for module in pkgutil.iter_modules(nulls.__path__)]
)


def n_extreme(result):
    return np.sum(result.null_distribution >= result.statistic - 1e-9)


@each_null
def test_an_enumeration_gives_the_share_of_extreme_arrangements(name):
    run, count = NULLS[name]
    result = run(rng=0)
    assert result.exact and result.n_resamples == len(result.null_distribution) == count
    assert result.null_distribution[0] == pytest.approx(result.statistic)
    assert result.pvalue == n_extreme(result) / count
    assert tuple(result.pvalue_interval) == (result.pvalue, result.pvalue)
    assert result.min_pvalue == pytest.approx(1 / count)


@each_null
def test_a_random_sample_counts_the_data_as_one_more_arrangement(name):
    result = NULLS[name][0](n_resamples=39, rng=5)
    assert (result.exact, result.n_resamples, result.seed) == (False, 39, 5)
    assert result.pvalue == (n_extreme(result) + 1) / 40
    assert result.min_pvalue == 1 / 40


def test_undefined_arrangements_count_in_the_smallest_p_value_too():
    def difference(a, b):
        return np.nan if 1 in a else a.mean() - b.mean()

    result = UPPER((np.array([4, 5]), np.array([1, 2, 3])), difference)
    assert result.pvalue == result.min_pvalue == (4 + 1) / 10
    assert "Undefined in 4 arrangements" in result.notes[0]
