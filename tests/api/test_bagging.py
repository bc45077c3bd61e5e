import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import check_estimator

import refold
from refold import Bagging, InputError, Linear

TREE = DecisionTreeRegressor()


class Witness(RegressorMixin, BaseEstimator):
    """A line in the second column that remembers its rows, whose numbers are the first."""

    def fit(self, X, y, sample_weight=None):
        self.rows_ = X[:, 0].astype(int)
        root = None if sample_weight is None else np.sqrt(sample_weight)
        self.line_ = np.polyfit(X[:, 1], y, 1, w=root)
        return self

    def predict(self, X):
        return np.polyval(self.line_, X[:, 1])


def numbered(n=30, seed=0):
    x, noise = np.random.default_rng(seed).normal(size=(2, n))
    return np.c_[np.arange(n), x], 2 * x + noise


def left_out(bagging, n):
    return np.array([~np.isin(np.arange(n), model.rows_) for model in bagging.estimators_])


def clustered(rng, count, size=5):
    groups = np.tile(range(count), size)
    X = rng.normal(size=(count, 3))[groups] + 0.01 * rng.normal(size=(len(groups), 3))
    return X, rng.normal(size=count)[groups], groups


def test_out_of_bag_values_follow_their_definitions():
    (X, y), w = numbered(), np.linspace(1, 3, 30)
    bagging = Bagging(Witness(), 4, random_state=0).fit(X, y, weights=w)
    out, each = left_out(bagging, 30), np.array([m.predict(X) for m in bagging.estimators_])
    with np.errstate(invalid="ignore"):
        running = (out * each).cumsum(axis=0) / out.cumsum(axis=0)
    curve = np.nansum(w * (running - y) ** 2, axis=1) / (~np.isnan(running) @ w)
    assert 0 < np.isnan(running[-1]).sum() == 30 - bagging.result_.n_covered
    np.testing.assert_allclose(bagging.oob_predictions_, running[-1])
    np.testing.assert_allclose(bagging.result_.oob_curve, curve)
    np.testing.assert_allclose(bagging.predict(X), each.mean(axis=0))
    assert bagging.oob_error_ == pytest.approx(curve[-1])
    rows = bagging.estimators_[0].rows_
    np.testing.assert_allclose(each[0], Witness().fit(X[rows], y[rows], w[rows]).predict(X))


def test_rows_that_were_never_out_of_bag_are_not_scored():
    X = np.arange(20.0)[:, None]
    bagging = Bagging(TREE, 3, random_state=0).fit(X, 100 + X[:, 0])
    assert np.isnan(bagging.oob_predictions_).any()
    assert bagging.oob_error_ < 5
    assert "ever out of bag" in bagging.result_.notes[0]
    X, y = np.c_[np.r_[0:10, 100:110]], np.repeat(["no", "yes"], 10)
    bagging = Bagging(DecisionTreeClassifier(), 3, random_state=0).fit(X, y)
    covered = ~pd.isna(bagging.oob_predictions_)
    assert not covered.all()
    assert bagging.oob_error_ == 0
    assert (bagging.oob_predictions_[covered] == y[covered]).all()


def test_groups_are_drawn_whole_so_out_of_bag_error_does_not_leak():
    X, y, groups = clustered(np.random.default_rng(0), 20)
    assert Bagging(TREE, 30, random_state=0).fit(X, y).oob_error_ < 0.2 * y.var()
    assert Bagging(TREE, 30, random_state=0).fit(X, y, groups=groups).oob_error_ > y.var()


def test_strata_keep_their_sizes_and_blocks_follow_time():
    X, y = numbered()
    for model in Bagging(Witness(), 5).fit(X, y, strata=X[:, 0] < 3).estimators_:
        assert (model.rows_ < 3).sum() == 3
    for model in Bagging(Witness(), 5, block=5).fit(X, y, time=-X[:, 0]).estimators_:
        assert (np.diff(model.rows_.reshape(6, 5)) % 30 == 29).all()
    assert "blocks of" in Bagging(Witness(), 2).fit(X, y, time=X[:, 0]).result_.path


def test_trees_on_weighted_distinct_rows_equal_trees_on_the_drawn_rows():
    (X, y), w = numbered(80), np.linspace(1, 3, 80)
    stump = DecisionTreeRegressor(max_depth=2, random_state=0)
    quick, plain = (
        Bagging(model, 10, random_state=0).fit(X[:, 1:], y, weights=w)
        for model in (stump, make_pipeline(stump))
    )
    np.testing.assert_allclose(quick.predict(X[:, 1:]), plain.predict(X[:, 1:]))


@pytest.mark.parametrize(
    "model", [LogisticRegression(), RidgeClassifier(), DecisionTreeClassifier()]
)
def test_classes_missing_from_a_bag_keep_their_columns(model):
    X, y = np.c_[[-30, 0, 1, 2, 3, 30]], np.array(list("abbbbc"))
    bagging = Bagging(model, 60, random_state=0).fit(X, y)
    assert {len(member.classes_) for member in bagging.estimators_} == {1, 2, 3}
    np.testing.assert_allclose(bagging.predict_proba(X).sum(axis=1), 1)
    rare = bagging.predict_proba(X)[[0, -1]][:, [0, 2]]
    assert rare.diagonal().min() > 0.3 > rare[::-1].diagonal().max()


def test_copies_of_a_row_do_not_mislead_an_inner_loop():
    x = np.linspace(0, 1, 80)
    y = np.sin(6 * x) + 0.3 * np.random.default_rng(0).normal(size=80)
    bagging = Bagging(refold.SmoothingSpline(), 10, random_state=0).fit(x[:, None], y)
    assert np.median([model.df_ for model in bagging.estimators_]) < 12


def test_intervals_follow_the_jackknife_plus_definition():
    (X, y), new = numbered(39), numbered(3, seed=1)[0]
    bagging = Bagging(Witness(), 30, random_state=0).fit(X, y)
    out, each = left_out(bagging, 39), np.array([m.predict(new) for m in bagging.estimators_])
    means = np.array([each[out[:, row]].mean(axis=0) for row in range(39)])
    misses = np.abs(y - bagging.oob_predictions_)[:, None]
    low, high = bagging.predict_interval(new, 0.9)
    np.testing.assert_allclose(low, np.sort(means - misses, axis=0)[4 - 1])
    np.testing.assert_allclose(high, np.sort(means + misses, axis=0)[36 - 1])
    alone = Bagging(Witness(), 30, random_state=0).fit(X, y, groups=np.arange(39))
    np.testing.assert_allclose(alone.predict_interval(new, 0.9), (low, high))


@pytest.mark.parametrize("grouped", [False, True])
def test_intervals_reach_their_level(grouped):
    rng, covered = np.random.default_rng(0), []
    for run in range(60):
        X, y, groups = clustered(rng, 240, size=4 if grouped else 1)
        y, old = y * np.exp(X[:, 1] / 2) + 2 * X[:, 0], groups < 40
        bagging = Bagging(TREE, 40, random_state=run)
        bagging.fit(X[old], y[old], groups=groups[old] if grouped else None)
        low, high = bagging.predict_interval(X[~old], 0.9)
        covered.append(np.mean((low <= y[~old]) & (y[~old] <= high)))
    assert 0.885 < np.mean(covered) < 0.95  # the simulation's standard error is about 0.006


def test_an_interval_from_too_few_groups_is_refused():
    X, y, groups = clustered(np.random.default_rng(0), 10)
    with pytest.raises(InputError, match=r"needs 19 groups.*there are 10"):
        Bagging(TREE, 40, random_state=0).fit(X, y, groups=groups).predict_interval(X)


@pytest.mark.parametrize("n", [40, 3000])
def test_workers_and_containers_change_nothing_and_more_bags_extend_fewer(n):
    X, y = numbered(n)
    model = DecisionTreeRegressor(max_depth=3, max_features=1)
    expected = Bagging(model, 6, random_state=0, n_jobs=1).fit(X, y).result_.oob_curve
    for features, n_jobs in [(X, 2), (pd.DataFrame(X), 1), (pl.DataFrame(X), 1), (X.tolist(), 1)]:
        curve = Bagging(model, 8, random_state=0, n_jobs=n_jobs).fit(features, y).result_.oob_curve
        np.testing.assert_array_equal(curve[:6], expected)


def test_named_columns_are_not_features_and_omitted_rows_keep_their_places():
    X, y = numbered()
    table = pd.DataFrame({"x": X[:, 1], "kind": list("pq") * 15, "user": X[:, 0] // 2, "y": y})
    whole = table.drop(3)
    expected = Bagging(Linear(), 30, random_state=0).fit(whole[["x", "kind"]], whole.y, whole.user)
    table.loc[3, "x"] = np.nan
    bagging = Bagging(Linear(), 30, random_state=0, nan_policy="omit").fit(table, "y", "user")
    np.testing.assert_allclose(bagging.predict(whole), expected.predict(whole[["x", "kind"]]))
    np.testing.assert_allclose(
        bagging.oob_predictions_, np.insert(expected.oob_predictions_, 3, np.nan)
    )


def test_texts_sparse_and_missing_features_reach_the_model():
    y = np.arange(40) % 2
    for model, X in [
        (make_pipeline(CountVectorizer(), LogisticRegression()), ["bad film", "good film"] * 20),
        (DecisionTreeClassifier(), sparse.csr_array(np.c_[y])),
        (DecisionTreeClassifier(), np.c_[np.where(y, np.nan, 1)]),
    ]:
        bagging = Bagging(model, 5, random_state=0).fit(X, y)
        assert bagging.oob_error_ == 0
        assert (bagging.predict(X) == y).all()


def test_inside_cross_validation_it_beats_one_tree():
    auto = refold.load_example("auto")[["mpg", "horsepower", "weight", "year"]]
    one, many = (
        refold.cross_validate(m, auto, "mpg", cv=3, rng=0) for m in (TREE, Bagging(TREE, 20))
    )
    assert many.estimate < 0.85 * one.estimate


def test_the_result_prints_converts_and_plots():
    bagging = pickle.loads(pickle.dumps(Bagging(TREE, 25, random_state=0).fit(*numbered())))
    result = bagging.result_
    assert f"mean squared error is {bagging.oob_error_:.6g}" in str(result)
    assert json.loads(json.dumps(result.to_dict()))["oob_error"] == bagging.oob_error_
    assert result.to_frame().shape == (30, 2)
    np.testing.assert_array_equal(result.plot().lines[0].get_ydata(), result.oob_curve)


@pytest.mark.parametrize(
    ("bagging", "roles", "message"),
    [
        (Bagging(TREE, 0), {}, "n_estimators=0"),
        (Bagging("tree"), {}, "not a model"),
        (Bagging(TREE), {"groups": np.zeros(30)}, "every bag would be the same"),
    ],
)
def test_bad_settings_are_refused(bagging, roles, message):
    with pytest.raises(InputError, match=message):
        bagging.fit(*numbered(), **roles)


def test_a_missing_feature_is_named_by_its_row_in_the_input():
    X, y = numbered()
    X[7, 1] = np.nan
    with pytest.raises(InputError, match="row 7"):
        Bagging(Linear(), 5, random_state=0).fit(X, y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("model", [TREE, DecisionTreeClassifier(), LogisticRegression(), Linear()])
def test_estimator_checks(model):
    check_estimator(Bagging(model, 5))


def test_with_time_the_error_is_that_of_forecasts():
    time = np.random.default_rng(0).permutation(120)
    X, y = np.c_[time], time.astype(float)
    bagging = Bagging(TREE, 20, random_state=0).fit(X, y, time=time)
    # A tree predicts a value that it has seen, and y is the time.
    stretch_start = time // 20 * 20
    assert np.isnan(bagging.oob_predictions_[time < 20]).all()
    assert (bagging.oob_predictions_ < stretch_start)[time >= 20].all()
    assert bagging.predict([[119]])[0] > 110
    assert bagging.predict_interval([[130]]).high[0] > 130


def test_a_precomputed_kernel_is_refused():
    with pytest.raises(InputError, match="precomputed kernel"):
        Bagging(KernelRidge(kernel="precomputed")).fit(np.eye(9), np.arange(9))


@pytest.mark.parametrize("n_times", [2, 60])
def test_forecasts_start_where_the_model_has_enough_rows(n_times):
    (X, y), time = numbered(60), np.arange(60) * n_times // 60
    bagging = Bagging(KNeighborsRegressor(20), 30, random_state=0).fit(X, y, time=time)
    assert np.isnan(bagging.oob_predictions_[:10]).all()
    assert np.isfinite(bagging.oob_predictions_[40:]).all()
