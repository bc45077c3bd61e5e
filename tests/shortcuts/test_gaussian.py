"""Naive Bayes and QDA where the contract's small designs do not reach, against scikit-learn."""

import joblib
import numpy as np
import pytest
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis as QDA
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.naive_bayes import GaussianNB

from refold import cross_validate, permutation_test_model, tune

RNG = np.random.default_rng(0)
Y = RNG.integers(2, size=200)
X = RNG.normal(size=(200, 3)) + Y[:, np.newaxis]
FOLDS = KFold(4)


@pytest.mark.parametrize(
    ("model", "name"), [(GaussianNB(), "var_smoothing"), (QDA(), "reg_param")], ids=["NB", "QDA"]
)
def test_a_grid_of_priors_and_smoothing_is_one_job(model, name):
    grid = {"priors": [None, [0.9, 0.1]], name: [1e-9, 0.3]}
    result = tune(model, grid, X, Y, cv=FOLDS, metric="log_loss")
    peer = GridSearchCV(model, grid, cv=FOLDS, scoring="neg_log_loss").fit(X, Y)
    assert result.path.endswith("shortcut (class sums)")
    np.testing.assert_allclose(result.scores, -peer.cv_results_["mean_test_score"], rtol=1e-9)


def test_candidates_that_the_model_refuses_fail_alone():
    collinear = np.c_[X, X.sum(axis=1)]
    grid = {"reg_param": [0.1, 0.0, 0.5], "priors": [None, [1.0, 0.5, 0.5]]}
    result = tune(QDA(), grid, collinear, Y, cv=FOLDS, metric="accuracy")
    assert set(result.failures) == {1, 2, 3, 5}
    assert result.path.startswith("QDA shortcut (class sums) for 2 of 6 candidates")
    expected = cross_val_score(QDA(reg_param=0.5), collinear, Y, cv=FOLDS).mean()
    assert result.scores[4] == pytest.approx(expected)


@pytest.mark.parametrize("model", [GaussianNB(), QDA()], ids=["NB", "QDA"])
def test_rows_rank_as_in_a_refit_where_probabilities_round_to_0_or_1(model):
    # Each fold tests rows of both classes that lie far beyond any that it trains on.
    far = X + 6 * Y[:, np.newaxis]
    far[150:170] += np.linspace(5, 300, 20)[:, np.newaxis]
    splits = [(np.arange(150), np.arange(150, 200))]
    result = cross_validate(model, far, Y, cv=splits, metric="auc")
    assert "shortcut" in result.path
    (expected,) = cross_val_score(model, far, Y, cv=splits, scoring="roc_auc")
    assert result.estimate == pytest.approx(expected, abs=1e-12)


def test_a_column_that_varies_only_in_the_test_rows_favours_no_class():
    rare = np.c_[X, np.zeros(200)]
    rare[:6, 3] = RNG.uniform(0.1, 1, 6)
    result = cross_validate(GaussianNB(), rare, Y, cv=FOLDS, metric="log_loss")
    expected = -cross_val_score(GaussianNB(), rare, Y, cv=FOLDS, scoring="neg_log_loss").mean()
    assert "shortcut" in result.path and result.estimate == pytest.approx(expected, rel=1e-7)


def test_shuffles_are_scored_as_refits_score_them():
    class Refitted(GaussianNB):
        pass

    options = {"cv": 2, "metric": "auc", "n_resamples": 9, "rng": 0}
    with joblib.parallel_config(backend="threading"):
        fast = permutation_test_model(GaussianNB(), X, Y, **options)
    slow = permutation_test_model(Refitted(), X, Y, **options)
    assert "shortcut" in fast.path and "refitting" in slow.path
    np.testing.assert_allclose(fast.null_distribution, slow.null_distribution)
