"""A few runs of the study's cells, which would show an interval that is far off."""

from functools import partial

import numpy as np
import pytest
from scipy import stats

from refold import Linear
from studies.cross_validation import CELLS, clustered, curved, one_model, summary
from studies.outcome import Outcome, summarise

QUICK = [
    "least squares, 40 × 6",
    "least squares, 100 × 50",
    "least squares, 100 × 89",
    "least squares, 40 × 37",
    "least squares, 40 × 39",
    "least squares, uneven noise, 20 of 100 rows held out",
    "least squares, 40 groups, 400 × 4",
    "least squares, 2 folds, 100 × 10",
    "least squares, time splits, 200 × 10",
    "LDA, AUC, 100 × 10",
    "LDA, no skill, log loss, 1,000 × 5",
    "7 neighbours, 80 × 3",
    "tree, error rate, 120 × 4",
    "compare, 2 columns and all, 100 × 20",
    "compare, parabola, true line, 2,000",
    "tune, ridge, 100 × 30",
]


@pytest.mark.parametrize("cell", QUICK)
def test_intervals_hold_the_true_error_without_undue_width(cell):
    found = CELLS[cell](150)
    assert found["coverage"] >= 0.92
    assert found["sharpness"] <= 1.5


def test_the_log_loss_of_a_fit_that_is_far_too_sure_is_covered():
    assert CELLS["LDA, nearly separable, log loss, 100 × 45"](100)["coverage"] >= 0.93


def test_the_auc_is_covered_where_the_signal_lies_between_few_groups():
    assert CELLS["LDA, AUC, signal between groups, 12 groups"](100)["coverage"] >= 0.93


def test_rescaling_removes_slack_and_leaves_the_price_of_few_values():
    """Student's interval for five values, made twice as wide as it should be."""
    samples, t = np.random.default_rng(0).normal(size=(10_000, 5)), stats.t(4).ppf(0.975)
    means, arms = samples.mean(axis=1), 2 * t * stats.sem(samples, axis=1)
    limits = np.column_stack([means - arms, means + arms])
    found = summarise(lambda run: Outcome.of_interval(means[run], limits[run], 0), len(means))
    exact = t * np.sqrt(stats.chi2(4).median() / 4) / stats.norm.ppf(0.975)
    assert (found["sharpness"], found["rescaled"]) == pytest.approx((2 * exact, exact), rel=0.04)


def test_a_slight_curve_is_found_often():
    assert CELLS["compare, parabola, curvature 0.07, 2,000"](150)["power"] >= 0.35


def test_the_nested_interval_covers_where_its_correction_would_overshoot_zero():
    options = {"cv": 5, "interval": "nested", "n_resamples": 5}
    assert summary(partial(one_model, Linear(), curved, 40, 20, **options), 60)["coverage"] >= 0.92


def test_two_groups_get_an_upper_limit_that_covers_and_is_not_astronomical():
    runs = [one_model(Linear(), clustered, 20, 2, run, cv=2) for run in range(200)]
    truth, estimate, low, high, *_ = np.transpose(runs)
    assert np.mean((low <= truth) & (truth <= high)) >= 0.93
    assert np.max(high / estimate) < 200
