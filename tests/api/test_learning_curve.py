"""`learning_curve`, against refits on the rows that each model really got."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor

import refold
from refold import InputError
from refold.cli.app import main

DRAW = np.random.default_rng(0).normal
X = np.column_stack([np.arange(120), DRAW(size=(120, 2))])  # the first column numbers the rows
Y = X[:, 1] + DRAW(size=120)


def spied(model_type=LinearRegression):
    """A model, and the rows of each of its fits."""
    fits = []

    class Spy(model_type):
        def fit(self, X, y, sample_weight=None):
            fits.append(np.asarray(X)[:, 0].astype(int))
            return super().fit(X, y, sample_weight)

    return Spy(), fits


def test_scores_are_those_of_fits_to_nested_parts_of_each_training_set():
    (model, fits), splits = spied(), list(refold.KFold(4, rng=0).split(X))
    weights = np.arange(120) % 3 + 1.0
    options = {"cv": splits, "metric": ["mse", "mae"], "weights": weights}
    result = refold.learning_curve(model, X, Y, sizes=[90, 10, 40], **options)
    assert result.sizes.tolist() == [10, 40, 90]
    for place, size in enumerate(result.sizes):
        of_size, held_out, training = [rows for rows in fits if len(rows) == size], Y.copy(), []
        for split, (rows, (train, test)) in enumerate(zip(of_size, splits, strict=True)):
            assert set(fits[8 + split]) <= set(rows) <= set(train)
            errors = Y - LinearRegression().fit(X[rows], Y[rows], weights[rows]).predict(X)
            held_out[test] = errors[test]
            training.append(np.average(errors[rows] ** 2, weights=weights[rows]))
        expected = np.average([held_out**2, abs(held_out)], axis=1, weights=weights)
        np.testing.assert_allclose(result.estimate[place], expected)
        np.testing.assert_allclose(result.train_scores[place, 0], np.mean(training))


def test_the_full_size_is_cross_validation_and_workers_change_nothing():
    cars = refold.load_example("auto")
    whole = refold.cross_validate("mpg ~ weight + C(origin)", cars, rng=3)
    one, two = (
        refold.learning_curve("mpg ~ weight + C(origin)", cars, rng=3, n_jobs=n) for n in (1, 2)
    )
    assert one.estimate[-1] == pytest.approx(whole.estimate)
    pd.testing.assert_frame_equal(one.to_frame(), two.to_frame())


def test_sizes_count_whole_groups():
    (model, fits), groups = spied(), np.arange(120) // 6
    result = refold.learning_curve(model, X, Y, sizes=[3], groups=groups, cv=5, rng=0)
    assert result.unit == "groups"
    assert [np.unique(groups[rows], return_counts=True)[1].tolist() for rows in fits] == [
        [6] * 3
    ] * 5


def test_sizes_in_time_are_the_latest_times():
    model, fits = spied()
    refold.learning_curve(model, X, Y, sizes=[4], time=np.arange(120) // 2, cv=5)
    assert [rows.tolist() for rows in fits] == [list(range(end - 8, end)) for end in (60, 80, 100)]


def test_even_a_small_training_set_has_its_share_of_a_rare_class():
    (model, fits), y = spied(LogisticRegression), np.arange(120) % 10 == 0
    refold.learning_curve(model, X, y, sizes=[2, 50], cv=4, rng=0)
    assert [y[rows].sum() for rows in fits] == [5] * 4 + [1] * 4


def test_a_size_that_fails_is_reported_and_the_rest_are_kept():
    result = refold.learning_curve(KNeighborsRegressor(20), X, Y, sizes=[5, 50], rng=0)
    assert np.isnan(result.estimate).tolist() == [True, False]
    assert "The fit to 5 rows failed" in result.notes[-1]
    assert "undefined" not in result.summary() and len(result.plot().lines) == 2
    with pytest.raises(InputError, match="KNeighborsRegressor failed in split 0"):
        refold.learning_curve(KNeighborsRegressor(20), X, Y, sizes=[5])


class Mean(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.mean_ = y.mean()
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)


def test_the_interval_covers_the_known_curve_of_a_mean():
    sizes, covered = np.array([2, 80]), np.zeros(2)
    for seed in range(150):
        y = np.random.default_rng(seed).normal(size=100)
        low, high = refold.learning_curve(
            Mean(), y, y, sizes=sizes, cv=5, rng=seed
        ).confidence_interval
        covered += (low <= 1 + 1 / sizes) & (1 + 1 / sizes <= high)
    assert (covered >= 135).all()


def test_a_noisy_row_counts_again_through_the_small_fits_that_learn_it():
    """The loss of a mean of m rows is 1 + 1 / m times the variance, and so is its error."""
    y = np.random.default_rng(0).laplace(size=60) ** 3
    folds = refold.KFold(5, repeats=100, rng=0)
    result = refold.learning_curve(Mean(), y, y, sizes=[4, 48], cv=folds, rng=0)
    assert result.standard_error[0] / result.standard_error[1] > 1.2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": 5}, "Give a list of fractions"),
        ({"sizes": [0, 0.5]}, "Give a list of fractions"),
        ({"sizes": [0.5, 20]}, "0.5 beside numbers above 1"),
        ({"sizes": [109]}, "smallest training set has 108 rows"),
        ({"cv": "oob"}, "cannot serve for a learning curve"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        refold.learning_curve(refold.Linear(), X, Y, **options)


def test_the_command(tmp_path):
    arguments = "learning-curve example:auto --target mpg --sizes 0.2,1 --seed 1 --output"
    with pytest.raises(SystemExit, match="0"):
        main([*arguments.split(), str(tmp_path / "curve.csv")])
    cars = refold.load_example("auto")
    expected = refold.learning_curve(refold.Linear(), cars, "mpg", sizes=[70, 352], rng=1)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "curve.csv")["estimate"], expected.estimate)
