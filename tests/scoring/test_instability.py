"""The instability of a fit, against refits by hand and what is known of least squares."""

from functools import partial

import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from refold import KFold, Linear, compare, cross_validate, load_example
from refold.scoring.score_intervals import _variance_limit


def sample(n, p, seed=0):
    r = np.random.default_rng(seed)
    X = r.normal(size=(n, p))
    return X, X[:, 0] + r.normal(size=n)


def inflation(model, X, y, **options):
    """The variance over that of independent losses."""
    result = cross_validate(model, X, y, rng=0, **options)
    return result.standard_error**2 * len(y) / np.square(result.predictions - y).var(ddof=1)


def test_hard_labels_add_the_jackknife_variance_of_refits_over_the_total():
    X, y = sample(100, 10)
    y, folds = (y > 0).astype(int), list(KFold(5, rng=0).split(X))
    fits = [RidgeClassifier().fit(X[train], y[train]) for train, _ in folds]
    losses = np.array([fit.predict(X) != y for fit in fits])
    held_out = np.concatenate([losses[k, test] for k, (_, test) in enumerate(folds)])
    jackknife = 4 * losses.var(axis=0, ddof=1).mean()
    expected = 1 + jackknife / (jackknife + held_out.var())
    assert inflation(RidgeClassifier(), X, y, cv=folds) == pytest.approx(expected)


@pytest.mark.parametrize("cv", [10, "loo", KFold(50)], ids=repr)
@pytest.mark.parametrize(("n", "p"), [(2000, 5), (400, 40), (400, 120), (1500, 400)])
def test_least_squares_has_about_its_known_factor(n, p, cv):
    g = (p + 1) / n
    found = np.mean([inflation(Linear(), *sample(n, p, seed), cv=cv) for seed in range(3)])
    assert found == pytest.approx((1 + g) / (1 - g), rel=0.2)


def test_a_wide_ridge_is_not_widened_for_the_pull_of_rows_on_themselves():
    """A linear smoother's factor is 1 + 2 Σ ρ² over the correlations of a row's residual. Its
    leverage would make that of least squares 5."""
    X, y = sample(100, 200)
    centred = X - X.mean(axis=0)
    residual_maker = np.linalg.inv(centred @ centred.T + 60 * np.eye(100) + 1e6)
    scales = np.sqrt(np.diag(residual_maker))
    exact = 2 * np.square(residual_maker / np.outer(scales, scales)).sum() / 100 - 1
    assert exact < inflation(Ridge(60), X, y) < 1.4 * exact


def test_a_model_that_learns_nothing_needs_no_more_than_the_naive_variance():
    constant = DummyRegressor(strategy="constant", constant=1)
    assert inflation(constant, *sample(50, 2)) == pytest.approx(1)


@pytest.mark.parametrize(
    "model",
    [KNeighborsRegressor(1), DecisionTreeRegressor(), RandomForestRegressor(5)],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize(("n", "p", "cv"), [(60, 55, 10), (700, 3, 5), (40, 3, "loo")])
def test_fits_that_jump_at_most_double_it(model, n, p, cv):
    assert 1.3 < inflation(model, *sample(n, p), cv=cv) < 2.1


@pytest.mark.parametrize("n_positive", [10, 20])
def test_the_error_of_auc_counts_a_class_with_a_row_or_two_in_each_fold(n_positive):
    """Scores unrelated to the classes have the variance of Mann and Whitney in each fold."""
    y, r = np.arange(200) < n_positive, np.random.default_rng(0)
    results = [
        cross_validate(FirstColumn(), r.normal(size=(200, 1)), y, metric="auc", rng=0)
        for _ in range(40)
    ]
    m = n_positive / 10
    exact = 21 / (12 * m * (20 - m)) / 10
    assert np.mean([each.standard_error**2 for each in results]) == pytest.approx(exact, rel=0.25)


def test_the_auc_of_a_useless_linear_model_has_at_least_twice_the_naive_variance():
    """Two rows move each other's ranks equally, which doubles the variance of independent rows."""
    y, r, model = np.arange(1000) < 500, np.random.default_rng(0), LinearDiscriminantAnalysis()
    errors = [
        cross_validate(model, r.normal(size=(1000, 5)), y, metric="auc", rng=0).standard_error
        for _ in range(30)
    ]
    mann_whitney = (1000 + 1) / (12 * 500 * 500)
    assert 2 < np.mean(np.square(errors)) / mann_whitney < 3.5


def test_the_auc_of_a_useless_model_is_unstable_when_a_class_is_rare():
    """Its direction is all noise, so the folds' AUCs are correlated. The truth is 0.5."""
    y, r, model = np.arange(200) < 20, np.random.default_rng(0), LinearDiscriminantAnalysis()
    intervals = [
        cross_validate(model, r.normal(size=(200, 3)), y, metric="auc", rng=0).confidence_interval
        for _ in range(300)
    ]
    assert np.mean([low < 0.5 < high for low, high in intervals]) > 0.9


class FirstColumn(ClassifierMixin, BaseEstimator):
    """A classifier that learns nothing, so that its folds are independent."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, X):
        return X[:, 0]

    def predict(self, X):
        return X[:, 0] > 0


def test_the_labels_of_a_stable_classifier_add_little_however_many_the_folds():
    """V of hard labels grows with the folds, but the covariance does not."""
    X, y = sample(1000, 2)
    for cv in 10, 100, "loo":
        assert inflation(LinearDiscriminantAnalysis(), X, (y > 0).astype(int), cv=cv) < 1.15


def test_a_long_series_has_more_stretches():
    """1,000 times are tested, so the error is that of 20 batch means."""
    X, y = sample(1250, 1)
    constant = DummyRegressor(strategy="constant", constant=0)
    result = cross_validate(constant, X, y, time=np.arange(1250), cv=4)
    means = np.square(y[250:]).reshape(20, -1).mean(axis=1)
    assert result.standard_error == pytest.approx(means.std(ddof=1) / 20**0.5)


@pytest.mark.parametrize("freedom", [5, 8, 40])
def test_the_limit_of_a_variance_is_that_of_the_unbiased_interval(freedom):
    """Neyman's interval has equal densities of χ² with two more degrees of freedom at its ends."""

    def outside(low):
        density = partial(stats.chi2.logpdf, df=freedom + 2)
        high = optimize.brentq(lambda x: density(x) - density(low), freedom, 100 * freedom)
        return stats.chi2.cdf(low, freedom) + stats.chi2.sf(high, freedom) - 0.05

    exact = freedom / optimize.brentq(outside, 0.01, 0.9 * freedom)
    assert _variance_limit(freedom, 0.025) == pytest.approx(exact, rel=0.01)


def test_a_deep_tree_on_tied_rows_is_widened_no_more_than_any_that_jumps():
    cars = load_example("auto")[["mpg", "horsepower", "weight"]]
    result = cross_validate(DecisionTreeRegressor(), cars, "mpg", rng=0)
    naive = ((result.predictions - cars["mpg"]) ** 2).std() / len(cars) ** 0.5
    assert 1.2 < result.standard_error / naive <= 2**0.5 * (1 + 1e-9)


def test_a_deep_classifier_on_tied_rows_is_widened_little_more():
    X, y = sample(300, 3)
    tree, y = DecisionTreeClassifier(random_state=0), y > 0
    result = cross_validate(tree, np.round(3 * X), y, metric="brier", rng=0)
    naive = np.square(np.asarray(result.probabilities)[:, 1] - y).std() / 300**0.5
    assert 1.1 < result.standard_error / naive < 1.5


def test_two_close_and_stable_classifiers_get_nearly_the_paired_interval():
    X, y = sample(2000, 3)
    y, lda = (y > 0).astype(int), LinearDiscriminantAnalysis
    models = {"plain": lda(), "shrunken": lda(solver="lsqr", shrinkage=0.5)}
    folds = list(KFold(10, rng=0).split(X))
    first, second = (cross_validate(each, X, y, cv=folds).predictions for each in models.values())
    paired = stats.ttest_rel(1.0 * (first != y), 1.0 * (second != y)).confidence_interval()
    found = compare(models, X, y, cv=folds, rng=0).difference_interval
    assert 1 <= np.ptp(found) / np.ptp(paired) < 1.15


def test_equal_weights_leave_the_interval_as_it_is():
    X, y = sample(80, 3)
    plain, weighted = (
        cross_validate(Linear(), X, y, weights=weights, rng=0).confidence_interval
        for weights in (None, np.full(80, 3.0))
    )
    assert weighted == pytest.approx(plain)
