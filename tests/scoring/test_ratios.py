"""Intervals of metrics that are ratios, whose uncertainty can be mostly that of the fit."""

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm, t
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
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


class Noisy(ClassifierMixin, BaseEstimator):
    """The first column is the true log odds. The second is noise, which fades by 3,000 rows."""

    classes_ = np.arange(2)

    def __init__(self, noise):
        self.noise = noise

    def fit(self, X, y):
        self.slopes_ = [1, self.noise * (len(X) < 3000)]
        return self

    def predict_proba(self, X):
        return expit(np.outer(X @ self.slopes_, [-1, 1]))

    def predict(self, X):
        return (X @ self.slopes_ > 0).astype(int)


def weak_classes(n, seed=0):
    r = np.random.default_rng(seed)
    X = r.normal([-1.2, 0], [0.5, 1], (n, 2))
    return X, (r.random(n) < expit(X[:, 0])).astype(int)


@pytest.mark.parametrize("metric", ["calibration_slope", "precision"])
def test_noisy_early_fits_do_not_decide_the_score_of_the_fit_to_all_the_past(metric):
    (X, y), odds = weak_classes(4000), weak_classes(10**6, seed=1)[0][:, 0]
    truth = expit(odds[odds > 0]).mean() if metric == "precision" else 1
    options = {"metric": metric, "time": np.arange(4000), "rng": 0}
    result = cross_validate(Noisy(1.5), X, y, **options)
    assert truth - result.estimate > 0.25
    assert result.confidence_interval.low < truth < result.confidence_interval.high
    models, options["metric"] = {"steady": Noisy(0), "noisy": Noisy(1.5)}, ["brier", metric]
    low, high = (np.ravel(end)[1] for end in compare(models, X, y, **options).difference_interval)
    assert low < 0 < high  # their fits to all the rows are the same


def test_precision_rests_on_as_few_rows_as_the_last_forward_fit_calls_positive():
    r = np.random.default_rng(0)
    x, y, time = r.random(4000), r.integers(2, size=4000), np.arange(4000)
    settling = Cut(lambda x: 0.4 if len(x) < 2500 else 0.95)
    result = cross_validate(settling, x, y, metric="precision", time=time, rng=0)
    of_coin_tosses = 2 * 1.96 * 0.5 / (0.05 * 3600) ** 0.5  # 3,600 rows are tested
    assert np.ptp(result.confidence_interval) == pytest.approx(of_coin_tosses, rel=0.3)


def test_fits_that_agree_keep_the_plain_interval_of_the_slope():
    result = cross_validate(
        Noisy(0), *weak_classes(4000), metric="calibration_slope", time=np.arange(4000)
    )
    half_width = t.ppf(0.975, 19) * result.standard_error  # of twenty stretches
    assert np.ptp(result.confidence_interval) == pytest.approx(2 * half_width)


@pytest.mark.parametrize(("cut", "reaches"), [(lambda x: x.max(), True), (lambda x: 398.5, False)])
def test_a_few_false_alarms_may_vanish_if_some_fit_raises_none(cut, reaches):
    """Only the fit that lacks the largest value finds a row above all those that it has seen."""
    x, y = np.arange(400.0), np.arange(400) % 2 == 0
    result = cross_validate(Cut(cut), x, y.astype(int), metric="specificity", rng=0)
    assert result.estimate < 1
    assert (result.confidence_interval.high == 1) == reaches


def test_the_limits_of_a_jumping_recall_are_those_of_predicting_one_more_fit():
    result = cross_validate(Cut(either_side), X, Y, metric="recall", rng=0)
    half_width = t.ppf(0.975, 9) * (11 / 9) ** 0.5 * result.standard_error  # from ten folds
    assert np.ptp(result.confidence_interval) == pytest.approx(2 * half_width, rel=0.15)


def test_a_leaf_of_ordinary_rows_that_comes_and_goes_makes_precision_as_unsure_as_the_fits_differ():
    r = np.random.default_rng(0)
    x = r.random(4000)
    y = (r.random(4000) < np.where(x > 0.9, 0.6, 0.2)).astype(int)
    model = Cut(lambda x: 0.9 if either_side(x) > 0 else 0.8)
    result = cross_validate(model, x, y, metric="precision", keep="models", rng=0)
    precisions = np.array([0.6 if fit.cut_ == 0.9 else 0.4 for fit in result.models])
    assert precisions.std() > 0.08
    assert result.standard_error == pytest.approx(precisions.std(), rel=0.35)


class RefittedLDA(LinearDiscriminantAnalysis):
    """A subclass, which no shortcut serves."""


@pytest.mark.parametrize("design", [{"time": np.arange(300)}, {"groups": np.arange(300) // 30}])
def test_a_weak_classifier_has_the_same_limits_on_a_shortcut_as_on_refits(design):
    options = {"metric": ["calibration_slope", "precision", "specificity"], "rng": 0, **design}
    models = LinearDiscriminantAnalysis(), RefittedLDA()
    fast, slow = (cross_validate(model, *weak_classes(300), **options) for model in models)
    assert fast.path != slow.path
    np.testing.assert_allclose(fast.confidence_interval, slow.confidence_interval, atol=1e-9)
