"""Intervals of metrics that are ratios, whose uncertainty can be mostly that of the fit."""

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import recall_score

from refold import Linear, compare, cross_validate


def skill(y, y_pred):
    return 1 - np.mean((y - y_pred) ** 2) / y.var()


@pytest.mark.parametrize(("metric", "sharpness"), [("r2", 1.25), (skill, 1.5)])
def test_the_r2_of_a_useless_line_is_covered_by_a_narrow_interval(metric, sharpness):
    rows = []
    for seed in range(100):
        x, y = np.random.default_rng(seed).normal(size=(2, 60))
        result = cross_validate(Linear(), x, y, metric=metric, rng=seed)
        truth = -np.square(np.polyfit(x, y, 1)).sum()
        rows.append((truth, result.estimate, *result.confidence_interval))
    truth, estimate, low, high = np.transpose(rows)
    assert ((low <= truth) & (truth <= high)).sum() >= 93
    assert np.median(high - low) < sharpness * np.ptp(np.quantile(estimate - truth, [0.025, 0.975]))


def test_a_function_that_has_no_baseline_is_not_widened_as_r2_is():
    x, y = np.random.default_rng(0).normal(size=(2, 400))
    result = cross_validate(Linear(), x, y, metric=lambda y, y_pred: np.mean(abs(y - y_pred) < 1))
    share = result.estimate
    assert result.standard_error == pytest.approx((share * (1 - share) / 400) ** 0.5, rel=0.05)


class Cut(ClassifierMixin, BaseEstimator):
    """Predicts 1 above a threshold, which is a given function of the training rows."""

    classes_ = np.arange(2)

    def __init__(self, threshold):
        self.threshold = threshold

    def fit(self, X, y):
        self.cut_ = self.threshold(np.ravel(X))
        return self

    def predict(self, X):
        return (np.ravel(X) > self.cut_).astype(int)


Y = np.arange(4000) % 2
X = np.random.default_rng(0).normal(Y - 0.5)  # so the recall at a threshold t is Φ(0.5 - t)


def gap_in_recall(first, second, **options):
    models = {"first": first, "second": second}
    return compare(models, X, Y, metric="recall", rng=0, **options).difference_interval


def either_side(x):
    return 0.3 if int(1000 * abs(x.sum())) % 2 else -0.3


@pytest.mark.parametrize("metric", ["recall", "specificity", recall_score])
def test_a_threshold_that_jumps_makes_recall_as_unsure_as_the_fits_differ(metric):
    result = cross_validate(Cut(either_side), X, Y, metric=metric, keep="models", rng=0)
    recalls = norm.cdf([0.5 - fit.cut_ for fit in result.models])
    assert recalls.std() > 0.08
    assert result.standard_error == pytest.approx(recalls.std(), rel=0.25)


def test_that_leaves_the_error_rate_sure_and_cancels_between_models_that_jump_together():
    assert cross_validate(Cut(either_side), X, Y, rng=0).standard_error < 0.012
    nearly = Cut(lambda x: either_side(x) + 0.02)
    assert np.ptp(gap_in_recall(Cut(either_side), nearly)) < 0.05
    assert np.ptp(gap_in_recall(Cut(either_side), Cut(lambda x: 0))) > 0.3


def test_forward_splits_reach_the_recall_of_the_fit_to_all_the_past():
    settling, time = Cut(lambda x: 1000 / len(x)), np.arange(4000)
    truth = norm.cdf(0.5 - 1000 / 4000)
    result = cross_validate(settling, X, Y, metric="recall", time=time)
    assert truth - result.estimate > 0.1
    assert result.confidence_interval.low < truth < result.confidence_interval.high
    low, high = gap_in_recall(Cut(lambda x: 0), settling, time=time)
    assert low < truth - norm.cdf(0.5) < high


def test_a_few_wrong_guesses_do_not_show_a_negative_correlation():
    """Unrelated classes give Matthews's correlation a variance of 1 / rows, whatever the shares."""
    y, x = np.arange(300) % 3 == 0, np.isin(np.arange(300), [1, 2]).astype(float)
    result = cross_validate(Cut(lambda x: 0.5), x, y.astype(int), metric="mcc", rng=0)
    assert result.estimate < 0 < result.confidence_interval.high
    assert np.ptp(result.confidence_interval) == pytest.approx(2 * 1.96 / 300**0.5, rel=0.05)
