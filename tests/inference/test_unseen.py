"""The intervals of skew and kurtosis, whose true values rest on rows that a sample may lack."""

import numpy as np
import pytest
from scipy import stats

import refold


@pytest.mark.parametrize("verb", [refold.bootstrap, refold.jackknife])
def test_they_cover_the_moments_of_a_gamma_distribution(verb):
    population, covered = stats.gamma(10), np.zeros(2)
    truth = np.array(population.stats("sk"))
    draws = {"n_resamples": 299} if verb is refold.bootstrap else {}
    for seed in range(200):
        x = population.rvs(300, random_state=seed)
        low, high = verb(x, ["skew", "kurtosis"], rng=seed, **draws).confidence_interval
        covered += (low <= truth) & (truth <= high)
    assert (covered >= 180).all()
