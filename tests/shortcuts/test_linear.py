"""The linear shortcut through the public verbs, against R and exact arithmetic."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from references import for_each
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from refold import Linear, cross_validate, load_example, tune

x8 = np.arange(1.0, 9)
y8 = np.array([1.2, 1.9, 3.4, 3.8, 5.3, 5.9, 7.4, 12])


def fast(result):
    assert "refitting" not in result.path
    return result


def left_out(model, X, y=y8, **options):
    return fast(cross_validate(model, X, y, cv="loo", **options))


@for_each("loocv")
def test_leave_one_out_of_polynomials_matches_r(entry):
    grid = {"degree": entry.values["degree"]}
    result = tune(Linear(), grid, entry.frame[["horsepower"]], entry.frame["mpg"], cv="loo")
    entry.check("loocv_mse", fast(result).scores)


@for_each("kfold")
def test_folds_and_gcv_of_polynomials_match_r(entry):
    X, y, grid = entry.frame[["horsepower"]], entry.frame["mpg"], {"degree": entry.values["degree"]}
    fold = np.arange(len(y)) % 10
    folds = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(10)]
    entry.check("cv_mse", fast(tune(Linear(), grid, X, y, cv=folds)).scores)
    entry.check("gcv", tune(Linear(), grid, X, y, cv="gcv").scores)


@for_each("ols")
@pytest.mark.parametrize("model", [Linear(), LinearRegression(), Ridge(0)])
def test_least_squares_matches_r(entry, model):
    X, y = entry.frame[entry.terms[1:]], entry.frame["mpg"]
    result = left_out(model, X, y)
    entry.check("loocv_mse", result.estimate)
    entry.check("gcv", cross_validate(model, X, y, cv="gcv").estimate)
    residuals = y - Linear().fit(X, y).predict(X)
    entry.check("leverage", 1 - residuals / (y - result.predictions))


@for_each("ridge")
def test_ridge_matches_r(entry):
    X, y = entry.frame.drop(columns=entry.response), entry.frame[entry.response]
    numeric, per_fold = pd.get_dummies(X, drop_first=True, dtype=float), entry.scaling == "per_fold"
    if entry.scaling == "once":
        X = numeric = numeric / numeric.std(ddof=0)
    pipeline = make_pipeline(StandardScaler() if per_fold else None, Ridge())
    cases = [(Linear(scale=per_fold), "alpha", X), (pipeline, "ridge__alpha", numeric)]
    for model, name, features in cases:
        grid = {name: entry.values["alpha"]}
        entry.check("loocv_mse", fast(tune(model, grid, features, y, cv="loo")).scores)
        entry.check("gcv", tune(model, grid, features, y, cv="gcv").scores)


def test_a_row_with_leverage_one_is_named_and_refitted():
    result = left_out(Linear(), np.c_[x8, x8 == 8])
    assert result.estimate == pytest.approx(1.896943, abs=1e-6)
    assert "row 7 (counting from 0) is not estimable" in result.notes[0]


@pytest.mark.parametrize("model", [Linear(), LinearRegression(), Ridge(0)])
def test_an_offset_of_timestamps_changes_nothing(model):
    assert left_out(model, 1.7e9 + x8).estimate == pytest.approx(2.676282823, abs=1e-9)


def test_tiny_penalties_give_the_limit_of_ridge():
    rng = np.random.default_rng(0)
    wide = rng.normal(size=(6, 9)), rng.normal(size=6)
    estimates = [
        left_out(Linear(1e-14), np.c_[x8, 2 * x8]).estimate,
        left_out(Linear(1e-15), np.c_[x8, x8 == 8]).estimate,
        left_out(Linear(1e-14), *wide).estimate,
    ]
    assert estimates == pytest.approx([2.676283, 1.896943, 3.695215], abs=1e-6)


@pytest.mark.parametrize("model", [Linear(), Ridge()])
def test_a_penalty_of_zero_can_be_tuned(model):
    result = fast(tune(model, {"alpha": [0, 1]}, x8, y8, cv="loo"))
    assert result.scores == pytest.approx([2.676283, 2.684960], abs=1e-6)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_level_missing_from_training_is_predicted_and_named(frame):
    result = fast(cross_validate(Linear(), frame({"kind": list("abababac")}), y8, cv="loo"))
    assert result.predictions[7] == pytest.approx(y8[:7].mean())
    assert len(result.notes) == 1
    assert "'c' in column 'kind'" in result.notes[0]


@pytest.mark.parametrize("model", [Linear(1), Ridge(1)])
def test_weights_count_in_the_fit_and_the_metric(model):
    assert left_out(model, x8, weights=[1] * 7 + [9]).estimate == pytest.approx(9.994355, abs=1e-6)


def test_linear_regression_keeps_its_own_answer_where_it_drops_singular_values():
    auto = load_example("auto")
    X, y = auto[["horsepower"]].to_numpy(), auto["mpg"].to_numpy()
    model = make_pipeline(PolynomialFeatures(5), LinearRegression())
    rows = np.arange(len(y))
    result = cross_validate(model, X, y, cv=[(rows[::2], rows[1::2])])
    expected = model.fit(X[::2], y[::2]).predict(X[1::2])
    np.testing.assert_allclose(result.predictions[1::2], expected)
    assert "singular values" in result.path
    assert "refold.Linear" in result.notes[-1]

    grid = {"polynomialfeatures__degree": [2, 5]}
    search = fast(tune(model, grid, X, y, cv=[(rows[::2], rows[1::2])]))
    assert search.scores[1] == pytest.approx(np.mean((y[1::2] - expected) ** 2))
    assert search.notes[-1].startswith("Refitted 1 of 2 candidates.")


@pytest.mark.parametrize("width", [4, 60])
@pytest.mark.parametrize("model", [Linear(), Linear(scale=True), Linear(degree=2), Ridge()])
def test_the_winner_is_the_fit_on_all_rows(model, width):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(9, 2, size=(30, width))).add_prefix("c")
    y, weights = X["c0"] + rng.normal(size=30), rng.uniform(1, 3, 30)
    result = tune(model, {"alpha": [0.5, 20.0]}, X, y, cv=3, weights=weights, rng=0)
    expected = clone(model).set_params(**result.best_params).fit(X, y, sample_weight=weights)
    assert vars(result.model).keys() == vars(expected).keys()
    np.testing.assert_allclose(result.model.coef_, expected.coef_, rtol=1e-8)
    np.testing.assert_allclose(result.model.predict(X + 1), expected.predict(X + 1), rtol=1e-9)


@pytest.mark.parametrize("width", [5, 40])
def test_weighted_gcv_follows_from_the_hat_matrix(width):
    rng = np.random.default_rng(1)
    X, y, weights = rng.normal(size=(25, width)), rng.normal(size=25), rng.uniform(1, 3, 25)
    hat = Ridge(3).fit(X, np.eye(25), sample_weight=weights).predict(X)
    expected = np.average((y - hat @ y) ** 2, weights=weights) / (1 - hat.trace() / 25) ** 2
    result = cross_validate(Linear(3), X, y, cv="gcv", weights=weights)
    assert result.estimate == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("cv", [5, "loo"])
def test_workers_and_containers_change_nothing(cv):
    rng = np.random.default_rng(2)
    X, y = rng.normal(size=(60_000, 20)), rng.normal(size=60_000)
    expected = cross_validate(Linear(1), X, y, cv=cv, rng=0, n_jobs=1).predictions
    for features in (X, pd.DataFrame(X), pl.DataFrame(X)):
        result = cross_validate(Linear(1), features, y, cv=cv, rng=0, n_jobs=2)
        np.testing.assert_allclose(result.predictions, expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize("offset", [0, 1.5, 1e6])
@pytest.mark.parametrize("weights", [None, np.arange(1.0, 13)])
def test_wide_fits_are_exact_whether_or_not_the_columns_need_centring(offset, weights):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(12, 600)), rng.normal(size=12)
    result = tune(Ridge(), {"alpha": [1, 1e3]}, X + offset, y, cv="loo", weights=weights)
    assert "inner products" in result.path
    w, others = np.ones(12) if weights is None else weights, ~np.eye(12, dtype=bool)
    for alpha, score in zip([1, 1e3], result.scores, strict=True):
        held_out = [Ridge(alpha).fit(X[at], y[at], w[at]).predict(X[~at])[0] for at in others]
        assert score == pytest.approx(np.average((y - held_out) ** 2, weights=w), rel=1e-8)
    expected = Ridge(**result.best_params).fit(X, y, w).predict(X)
    np.testing.assert_allclose(result.model.predict(X + offset), expected, atol=1e-7)


def test_columns_whose_squares_underflow_still_count():
    X = np.random.default_rng(0).normal(size=(30, 3))
    tiny, plain = (
        cross_validate(Linear(), X[:, :2] * unit, X.sum(axis=1), rng=0).estimate
        for unit in (1e-170, 1)
    )
    assert tiny == pytest.approx(plain)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow", "numbered"])
def test_the_winner_knows_its_features_as_a_real_fit_does(library):
    values = np.random.default_rng(0).normal(size=(12, 3))
    frame = pd.DataFrame(values, columns=None if library == "numbered" else ["a", "b", "c"])
    if library in ("polars", "pyarrow"):
        module = pytest.importorskip(library)
        frame = (module.DataFrame if library == "polars" else module.table)(frame.to_dict("list"))
    model = tune(Ridge(), {"alpha": [1, 2]}, frame, values[:, 0], cv="loo").model
    real = Ridge().fit(frame, values[:, 0])
    for name in ("n_features_in_", "feature_names_in_"):
        np.testing.assert_equal(getattr(model, name, None), getattr(real, name, None))
