"""A regressor with several targets is scored as scikit-learn scores it."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

import refold
from refold import InputError, Linear
from refold.shortcuts.linear.shortcut import LinearShortcut
from tests.shortcuts.test_lasso import refitting

RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 3))
Y = (X @ RNG.normal(size=(3, 2)) + RNG.normal(size=(80, 2))) * [1, 10]
W = RNG.exponential(size=80)
COLUMNS = dict(zip("abcuv", np.c_[X, Y].T, strict=True))
FOLDS = KFold(4, shuffle=True, random_state=0)
METRICS = {
    "mse": metrics.mean_squared_error,
    "rmse": metrics.root_mean_squared_error,
    "mae": metrics.mean_absolute_error,
    "mape": metrics.mean_absolute_percentage_error,
    "r2": metrics.r2_score,
    "explained_variance": metrics.explained_variance_score,
}


@pytest.mark.parametrize(
    ("model", "weights", "path"),
    [
        (Linear(degree=2), None, "linear shortcut"),
        (Ridge(5), W, "linear shortcut"),
        (KNeighborsRegressor(), None, "neighbour"),
        (DecisionTreeRegressor(max_depth=2, random_state=0), W, "refitting"),
        (MultiOutputRegressor(SVR()), None, "refitting"),
    ],
)
def test_scores_are_scikit_learns(model, weights, path):
    result = refold.cross_validate(model, X, Y, cv=FOLDS, metric=list(METRICS), weights=weights)
    params = {} if weights is None else {"sample_weight": weights}
    predicted = cross_val_predict(model, X, Y, cv=FOLDS, params=params)
    np.testing.assert_allclose(result.predictions, predicted)
    expected = [function(Y, predicted, **params) for function in METRICS.values()]
    np.testing.assert_allclose(result.estimate[:5], expected[:5])
    _, test = next(FOLDS.split(X))
    params = {name: values[test] for name, values in params.items()}
    first = [function(Y[test], predicted[test], **params) for function in METRICS.values()]
    np.testing.assert_allclose(result.fold_scores[0], first)
    assert path in result.path


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("step", "path"),
    [
        (None, "lasso shortcut"),
        (MinMaxScaler(), "lasso shortcut"),
        (SelectFromModel(Ridge()), "refitting (SelectFromModel may learn from several targets"),
    ],
)
def test_a_lasso_that_converges_on_one_target_may_not_on_another(step, path):
    wide = np.random.default_rng(1).normal(size=(40, 150))
    targets = np.column_stack([wide[:, 0] + wide[:, 1], 1000 * (wide[:, 2] - wide[:, 3])])
    model, grid = make_pipeline(step, Lasso()), {"lasso__alpha": [300, 0.3]}
    result = refold.tune(model, grid, wide, targets, cv=FOLDS)
    search = GridSearchCV(model, grid, cv=FOLDS, scoring="neg_mean_squared_error")
    expected = -search.fit(wide, targets).cv_results_["mean_test_score"]
    np.testing.assert_allclose(result.scores, expected, rtol=0.01)  # what the shortcut promises
    assert result.path.startswith(path)


@pytest.mark.parametrize("groups", [None, np.arange(80) // 8])
@pytest.mark.parametrize("model", [Ridge(), DecisionTreeRegressor(max_depth=2, random_state=0)])
def test_a_copy_of_the_target_adds_no_certainty(model, groups):
    options = {"metric": ["mse", "rmse", "mae", "r2"], "groups": groups, "rng": 0}
    one = refold.cross_validate(model, X, Y[:, 0], **options)
    two = refold.cross_validate(model, X, Y[:, [0, 0]], **options)
    np.testing.assert_allclose(two.standard_error, one.standard_error, rtol=1e-6)
    np.testing.assert_allclose(two.confidence_interval, one.confidence_interval, rtol=1e-6)


@pytest.mark.parametrize(
    "data",
    [
        (pd.DataFrame(COLUMNS), ["u", "v"]),
        (pl.DataFrame(COLUMNS), ["u", "v"]),
        (pd.DataFrame(X), pd.DataFrame(Y)),
        (X, Y.tolist()),
    ],
)
def test_every_form_of_the_targets(data):
    expected = metrics.mean_squared_error(Y, cross_val_predict(Ridge(), X, Y, cv=FOLDS))
    assert refold.cross_validate(Ridge(), *data, cv=FOLDS).estimate == pytest.approx(expected)


def test_a_row_that_lacks_one_target_is_dropped():
    y = Y.copy()
    y[3, 1] = np.nan
    result = refold.cross_validate(Ridge(), X, y, cv="loo", nan_policy="omit")
    assert np.flatnonzero(np.isnan(result.predictions).all(axis=1)).tolist() == [3]


def test_the_other_verbs():
    alphas = [1, 1e4]
    losses = [np.mean((Y - cross_val_predict(Ridge(a), X, Y, cv=FOLDS)) ** 2) for a in alphas]
    tuned = refold.tune(Ridge(), {"alpha": alphas}, X, Y, cv=FOLDS)
    np.testing.assert_allclose(tuned.scores, losses)
    np.testing.assert_allclose(tuned.model.predict(X), Ridge(1).fit(X, Y).predict(X))
    inner = refold.Tuned(Ridge(), {"alpha": alphas}, search="race")
    both = refold.compare({"tuned": inner, "flat": Ridge(1e4)}, X, Y, cv=FOLDS)
    np.testing.assert_allclose(both.estimate, losses)
    assert both.pvalue < 0.05
    for options in ({"cv": ".632+", "n_resamples": 9}, {"interval": "nested", "n_resamples": 2}):
        low, high = refold.cross_validate(Ridge(), X, Y, rng=0, **options).confidence_interval
        assert low < losses[0] < high


def test_shuffles_move_the_targets_together():
    class Refitted(Ridge):
        pass

    options = {"n_resamples": 19, "stop_early": False, "rng": 0}
    fast, slow = (refold.permutation_test_model(m(), X, Y, **options) for m in (Ridge, Refitted))
    assert "shortcut" in fast.path and "refitting" in slow.path and fast.pvalue == 0.05
    np.testing.assert_allclose(fast.null_distribution, slow.null_distribution)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: refold.cross_validate(SVR(), X, Y), "MultiOutputRegressor"),
        (lambda: refold.cross_validate(LogisticRegression(), X, Y > 0), "one target at a time"),
        (lambda: refold.cross_validate(Ridge(), X, Y, cv="gcv"), "takes one target"),
        (lambda: refold.bootstrap_model(Ridge(), X, Y), "one target at a time"),
        (lambda: refold.Bagging(Ridge()).fit(X, Y), "one target at a time"),
        (lambda: refold.best_subset(X, Y), "one target at a time"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("n_columns", "cv", "n_passes"), [(3, 3, 1), (3, refold.Rolling(2), 1), (3, 10, 2), (90, 3, 2)]
)
def test_large_folds_give_the_interval_from_one_pass(n_columns, cv, n_passes, monkeypatch):
    features = np.c_[X, np.random.default_rng(1).normal(size=(80, n_columns - 3))]
    arguments, options = (Ridge(5), features, Y + np.r_[3, -40]), {"cv": cv, "weights": W, "rng": 0}
    passes, predict = [], LinearShortcut.predict
    monkeypatch.setattr(LinearShortcut, "predict", lambda *it: passes.append(1) or predict(*it))
    found = refold.cross_validate(*arguments, **options)
    assert len(passes) == n_passes
    expected = refitting(refold.cross_validate, *arguments, **options)
    np.testing.assert_allclose(found.confidence_interval, expected.confidence_interval, rtol=1e-7)
