"""Critical values for a variance that is a weighted sum of chi-squares."""

import numpy as np
import pytest
from scipy import stats

from refold import Linear, bootstrap_model
from refold.inference.coefficient import exact_critical
from refold.models.coefficients.whitened import ScoreLaw, WhitenedDesign

r = np.random.default_rng(0)
GROUPS = np.repeat(np.arange(12), 6)
X = np.column_stack([GROUPS < 2, r.normal(size=72)])


@pytest.mark.parametrize("freedom", [1, 3, 30])
def test_equal_chi_squares_give_students_critical_value(freedom):
    found = exact_critical(np.full(freedom, 1 / freedom), 0.0, 0.025)
    assert found == pytest.approx(stats.t.isf(0.025, freedom), rel=1e-4)


def test_the_critical_value_holds_its_level_with_two_treated_groups():
    design, weights = np.column_stack([np.ones(72), X]), 1.0 + np.arange(72) % 3
    terms, errors = (
        WhitenedDesign.of(design, weights),
        np.random.default_rng(1).normal(size=(72, 100_000)),
    )
    errors += np.random.default_rng(2).normal(size=(12, 100_000))[GROUPS]
    critical = exact_critical(
        *ScoreLaw(terms, GROUPS).spectrum(terms.to_parameters[1], False), 0.025
    )
    pull = np.linalg.solve(design.T * weights @ design, design.T * weights)
    scores = pull[1][:, np.newaxis] * (errors - design @ (pull @ errors))
    error = np.linalg.norm(scores.reshape(12, 6, -1).sum(axis=1), axis=0)
    assert np.mean(np.abs(pull[1] @ errors) > critical * error) == pytest.approx(0.05, abs=0.002)


def test_a_few_large_groups_widen_the_wild_interval():
    """There are too many groups for the jackknife to set a floor, so only the law protects it.

    The penalty keeps the null from being imposed.
    """
    groups, covered = np.repeat(np.arange(300), [25] * 2 + [1] * 298), []
    x = 1.0 * (groups < 150)
    for run in range(300):
        r = np.random.default_rng(run)
        y = x + 3 * r.normal(size=300)[groups] + r.normal(size=len(groups))
        options = {"groups": groups, "resample": "wild", "n_resamples": 199, "n_jobs": 1}
        low, high = bootstrap_model(Linear(1e-6), x, y, rng=run, **options).confidence_interval
        covered.append(low[1] <= 1 <= high[1])
    assert np.mean(covered) > 0.935
