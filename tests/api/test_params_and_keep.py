"""Keywords reach each fit with the right rows, and what a fit leaves behind can be kept."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import model_selection
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import BernoulliNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

import refold
from refold import InputError

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3))
Y = X @ [1, 2, 0] + RNG.normal(size=60)
W = RNG.exponential(size=60)
FOLDS = model_selection.KFold(4, shuffle=True, random_state=0)


class Checking(RegressorMixin, BaseEstimator):
    """Fails unless `first` is the first feature of the very rows that it is fitted to."""

    def __init__(self, shift=0.0):
        self.shift = shift

    def fit(self, X, y, first, word):
        assert word == "hello" and np.array_equal(first, np.asarray(X)[:, 0])
        self.mean_ = np.mean(y) + self.shift
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)


GRID = {"shift": [0.0, 5.0]}
VERBS = {
    "cross_validate": lambda *data, **k: refold.cross_validate(Checking(), *data, cv=3, **k),
    ".632": lambda *data, **k: refold.cross_validate(
        Checking(), *data, cv=".632", n_resamples=3, **k
    ),
    "compare": lambda *data, **k: refold.compare({"a": Checking(), "b": Checking(1)}, *data, **k),
    "tune": lambda *data, **k: refold.tune(Checking(), GRID, *data, search="race", **k),
    "Tuned": lambda *data, **k: refold.cross_validate(
        refold.Tuned(Checking(), GRID, cv=2), *data, cv=2, **k
    ),
    "Bagging": lambda *data, **k: refold.cross_validate(
        refold.Bagging(Checking(), 3), *data, cv=2, **k
    ),
    "test": lambda *data, **k: refold.permutation_test_model(Checking(), *data, n_resamples=3, **k),
    "bootstrap": lambda *data, **k: refold.bootstrap_model(
        Checking(), *data, statistic=lambda m: m.mean_, n_resamples=99, **k
    ),
}


@pytest.mark.parametrize("verb", VERBS)
def test_values_for_each_row_follow_the_rows_that_are_left(verb):
    y, params = np.where(np.arange(60) % 7, Y, np.nan), {"first": X[:, 0], "word": "hello"}
    result = VERBS[verb](X, y, params=params, nan_policy="omit", groups=np.arange(60) // 2, rng=0)
    assert np.isfinite(result.estimate).all() and not getattr(result, "failures", None)
    with pytest.raises((InputError, AssertionError)):
        VERBS[verb](X, y, params=params | {"first": X[::-1, 0]}, nan_policy="omit")


@pytest.mark.parametrize("groups", [None, np.arange(60)])
@pytest.mark.parametrize("names", [["ridge"], ["standardscaler"], ["ridge", "standardscaler"]])
def test_steps_get_their_keywords_as_in_scikit_learn(names, groups):
    model, folds = make_pipeline(StandardScaler(), Ridge(30)), list(FOLDS.split(X))
    params = {f"{name}__sample_weight": W for name in names}
    result = refold.cross_validate(model, X, Y, cv=folds, params=params, groups=groups)
    expected = model_selection.cross_val_predict(model, X, Y, cv=folds, params=params)
    np.testing.assert_allclose(result.predictions, expected)
    assert "params" in result.path


def test_a_bare_name_goes_to_the_last_step_and_may_name_a_column():
    frame, model = pd.DataFrame(X).add_prefix("x"), make_pipeline(StandardScaler(), Ridge(30))
    named = {"sample_weight": "w"}
    result = refold.tune(model, {"alpha": [30]}, frame.assign(w=W), Y, cv=FOLDS, params=named)
    model.fit(frame, Y, ridge__sample_weight=W)
    np.testing.assert_allclose(result.model.predict(frame), model.predict(frame))


def test_a_named_column_reaches_a_model_inside_another():
    frame, inner = pl.DataFrame({"x": X[:, 0], "w": W}), refold.Tuned(Ridge(), {"alpha": [30]})
    result = refold.cross_validate(inner, frame, Y, cv=FOLDS, params={"sample_weight": "w"})
    options = {"cv": FOLDS, "params": {"sample_weight": W}}
    expected = model_selection.cross_val_predict(Ridge(30), X[:, :1], Y, **options)
    np.testing.assert_allclose(result.predictions, expected)


def test_compare_gives_a_model_its_own_keywords():
    params = {"b__sample_weight": W}
    both = refold.compare({"a": Ridge(), "b": Ridge()}, X, Y, cv=FOLDS, params=params)
    for score, given in zip(both.estimate, [{}, {"sample_weight": W}], strict=True):
        predicted = model_selection.cross_val_predict(Ridge(), X, Y, cv=FOLDS, params=given)
        assert score == pytest.approx(np.mean((Y - predicted) ** 2))


def test_bagged_trees_get_the_keywords():
    params = {"sample_weight": np.where(Y > 0, 1.0, 0.0)}
    bagged = refold.Bagging(DecisionTreeRegressor(), 5, random_state=0).fit(X, Y, params=params)
    assert bagged.predict(X).min() > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"params": [W]}, "is not a dict"),
        ({"params": {"sample_weight": W[:45]}}, "has 45"),
        ({"params": {"sample_wieght": W}}, "Did you mean 'sample_weight'"),
        ({"params": {"rigde__sample_weight": W}}, "Did you mean 'ridge'"),
        ({"params": {"sample_weight": np.r_[W[1:], -1]}}, "-1.0 in row 59. .* cannot be negative"),
        ({"params": {"groups": W}}, "Give groups itself"),
        ({"params": {"sample_weight": W}, "weights": W}, "Give only one"),
        ({"keep": "model"}, "Did you mean 'models'"),
        ({"keep": "models", "cv": "gcv"}, "needs a fit to each split"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        refold.cross_validate(make_pipeline(Ridge()), X, Y, **options)


@pytest.mark.parametrize(
    ("model", "y", "metric"),
    [
        (make_pipeline(StandardScaler(), Ridge()), Y, ["r2", "explained_variance"]),
        (RandomForestClassifier(5, max_depth=2, random_state=0), Y > 0, ["accuracy", "roc_auc"]),
    ],
)
def test_kept_models_and_training_scores_are_scikit_learns(model, y, metric):
    frame, keep = pd.DataFrame(X).add_prefix("x"), ["models", "train_scores"]
    result = refold.cross_validate(model, frame, y, cv=FOLDS, metric=metric, keep=keep)
    options = {"return_estimator": True, "return_train_score": True}
    theirs = model_selection.cross_validate(model, frame, y, cv=FOLDS, scoring=metric, **options)
    expected = np.column_stack([theirs[f"train_{name}"] for name in metric])
    np.testing.assert_allclose(result.train_scores, expected)
    np.testing.assert_allclose(result.to_frame()["train_score"], expected.mean(axis=0))
    for ours, their in zip(result.models, theirs["estimator"], strict=True):
        np.testing.assert_allclose(ours.predict(frame), their.predict(frame))
    assert "on training rows" in result.summary() and "models" not in result.to_dict()


def test_a_scorer_of_models_has_training_scores():
    result = refold.cross_validate(
        Ridge(), X, Y, cv=FOLDS, metric=lambda model, X, y: len(y), keep="train_scores"
    )
    assert result.train_scores.tolist() == [45] * 4 and result.models is None


@pytest.mark.parametrize("model", [Ridge(), DecisionTreeRegressor()])
def test_each_split_has_its_time(model):
    result = refold.cross_validate(model, X, Y, cv=4)
    assert result.fit_seconds.shape == (4,) and (result.fit_seconds > 0).all()
    assert result.train_scores is None and result.models is None


@pytest.mark.parametrize("metric", ["error", "auc"])
@pytest.mark.parametrize(
    "model",
    [
        LinearDiscriminantAnalysis(),
        BernoulliNB(),
        RandomForestClassifier(5, random_state=0),
    ],
)
def test_probabilities_are_kept_whatever_the_metric(model, metric):
    result = refold.cross_validate(model, X, Y > 0, cv=FOLDS, metric=metric)
    for found, method in [(result.probabilities, "predict_proba"), (result.predictions, "predict")]:
        expected = model_selection.cross_val_predict(model, X, Y > 0, cv=FOLDS, method=method)
        np.testing.assert_allclose(found, expected, atol=1e-9)


def test_a_model_without_probabilities_has_none():
    assert refold.cross_validate(SVC(), X, Y > 0, cv=3).probabilities is None
