import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from references import for_each
from scipy import sparse
from sklearn import metrics, model_selection
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor

from refold import InputError, KFold, Linear, cross_validate, tune
from refold.engine.streams import Stream

R = np.random.default_rng
X8, Y8 = np.arange(1.0, 9), np.array([1.2, 1.9, 3.4, 3.8, 5.3, 5.9, 7.4, 12])
APART = np.array([1.0, 2, 3, 4, 5, 6, 11, 12, 13, 14]), np.array([0] * 6 + [1] * 4)


def every_tenth(n):
    return model_selection.PredefinedSplit(np.arange(n) % 10)


def regression(n=60, seed=0):
    r = R(seed)
    X = r.normal(size=(n, 3))
    return X, X[:, 0] + r.normal(size=n)


def classification(n_classes, n=90):
    X, y = regression(n)
    return X, np.array(list("abc"))[y.argsort().argsort() * n_classes // n]


@for_each("loocv", "kfold")
def test_polynomial_errors_match_r(entry):
    data, grid = entry.frame[["mpg", "horsepower"]], {"degree": entry.values["degree"]}
    if entry.kind == "loocv":
        entry.check("loocv_mse", tune(Linear(), grid, data, "mpg", cv="loo").scores)
        return
    result = tune(Linear(), grid, data, "mpg", cv=every_tenth(len(data)))
    entry.check("cv_mse", result.scores)
    entry.check("cv_se", result.score_errors)
    entry.check("gcv", tune(Linear(), grid, data, "mpg", cv="gcv").scores)


@for_each("logistic_kfold")
def test_logistic_errors_match_r(entry):
    data = entry.frame[["default", "balance", "income"]]
    model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    result = cross_validate(
        make_pipeline(StandardScaler(), model),
        data,
        "default",
        cv=every_tenth(len(data)),
        metric=["error", "log_loss", "brier"],
    )
    for key, value in zip(["error_rate", "log_loss", "brier"], result.estimate, strict=True):
        entry.check(key, value)
    entry.check("errors_per_fold", result.fold_scores[:, 0] * len(data) / 10)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("metric", "n_classes", "function", "method"),
    [
        ("mse", 0, metrics.mean_squared_error, "predict"),
        ("rmse", 0, metrics.root_mean_squared_error, "predict"),
        ("neg_mean_absolute_error", 0, metrics.mean_absolute_error, "predict"),
        ("r2", 0, metrics.r2_score, "predict"),
        ("neg_median_absolute_error", 0, metrics.median_absolute_error, "predict"),
        ("error", 3, metrics.zero_one_loss, "predict"),
        ("accuracy", 2, metrics.accuracy_score, "predict"),
        ("balanced_accuracy", 3, metrics.balanced_accuracy_score, "predict"),
        ("f1", 2, lambda *a, **k: metrics.f1_score(*a, pos_label="b", **k), "predict"),
        ("f1", 3, lambda *a, **k: metrics.f1_score(*a, average="macro", **k), "predict"),
        ("log_loss", 3, metrics.log_loss, "predict_proba"),
        (
            "brier",
            2,
            lambda *a, **k: metrics.brier_score_loss(*a, pos_label="b", **k),
            "predict_proba",
        ),
        ("auc", 2, lambda y, p, **k: metrics.roc_auc_score(y, p[:, 1], **k), "predict_proba"),
        (
            "auc",
            3,
            lambda *a, **k: metrics.roc_auc_score(*a, multi_class="ovr", **k),
            "predict_proba",
        ),
        (
            "roc_auc_ovr",
            3,
            lambda *a, **k: metrics.roc_auc_score(*a, multi_class="ovr", **k),
            "predict_proba",
        ),
    ],
)
def test_metrics_match_scikit_learn_pooled_and_by_fold(
    metric, n_classes, function, method, weighted
):
    X, y = classification(n_classes) if n_classes else regression(90)
    model, cv = GaussianNB() if n_classes else Ridge(), KFold(4, rng=0)
    w = R(1).integers(1, 5, len(y)) * 1.0 if weighted else np.ones(len(y))
    held = model_selection.cross_val_predict(
        model, X, y, cv=cv, method=method, params={"sample_weight": w}
    )
    tests = [test for _, test in cv.split(X, y)]
    folds = [function(y[t], held[t], sample_weight=w[t]) for t in tests]
    expected = function(y, held, sample_weight=w)
    if "auc" in metric:
        expected = np.average(folds, weights=[w[t].sum() for t in tests])
    result = cross_validate(model, X, y, cv=cv, metric=metric, weights=w if weighted else None)
    assert result.estimate == pytest.approx(expected)
    np.testing.assert_allclose(result.fold_scores, folds)
    assert result.confidence_interval.low < expected < result.confidence_interval.high


def test_a_function_gets_the_labels_and_a_scorer_gets_the_model():
    X, y = classification(2)
    metric = ["accuracy", lambda y, y_pred: np.mean(y == y_pred), lambda m, X, y: m.score(X, y)]
    result = cross_validate(RidgeClassifier(), X, y, metric=metric, rng=0)
    np.testing.assert_allclose(result.estimate, np.mean(result.predictions == y))


@pytest.mark.parametrize("metric", ["f1", "recall", metrics.precision_score])
def test_positive_picks_the_class_and_is_printed(metric):
    X, y = classification(2)
    result = cross_validate(GaussianNB(), X, y, metric=metric, positive="a", rng=0)
    function = metric if callable(metric) else getattr(metrics, f"{metric}_score")
    assert result.estimate == pytest.approx(function(y, result.predictions, pos_label="a"))
    assert "positive class 'a'" in repr(result)


@pytest.mark.parametrize("model", [Linear(), LinearRegression()], ids=repr)
def test_scores_are_pooled_over_small_and_unequal_folds(model):
    assert cross_validate(model, X8, Y8, cv="loo", metric="r2").estimate == pytest.approx(
        0.743923, 1e-6
    )
    groups = [0, 0, 0, 0, 1, 1, 1, 2]
    assert cross_validate(model, X8, Y8, cv="loo", groups=groups).estimate == pytest.approx(
        10.794496
    )


def test_f1_is_pooled_and_auc_is_never_pooled():
    assert cross_validate(KNeighborsClassifier(1), *APART, cv="loo", metric="f1").estimate == 1
    assert cross_validate(DummyClassifier(), *APART, cv=3, metric="auc").estimate == pytest.approx(
        0.5
    )
    with pytest.raises(InputError, match="both classes"):
        cross_validate(DummyClassifier(), *APART, cv="loo", metric="auc")


def test_auc_passes_over_a_few_folds_of_one_class():
    result = cross_validate(KNeighborsClassifier(1), *APART, cv=5, metric="auc")
    assert result.estimate == 1
    assert "undefined in 1 of 5" in result.notes[0]


def test_sorted_rows_are_shuffled():
    x = np.arange(50.0)
    assert cross_validate(KNeighborsRegressor(1), x, x, cv=5, metric="r2", rng=0).estimate > 0.98


def test_a_class_missing_from_training_is_scored_and_named():
    y = [0] * 4 + [1] * 4 + [2]
    result = cross_validate(LogisticRegression(), np.arange(9.0), y, cv=3, metric="log_loss")
    assert np.isfinite(result.estimate) and result.probabilities[8, 2] == 0
    assert "never trained on the class 2" in result.notes[0]


def test_a_level_missing_from_training_is_scored_and_named():
    result = cross_validate(Linear(), pd.DataFrame({"kind": list("abababac")}), Y8, cv=4, rng=0)
    assert np.isfinite(result.predictions).all()
    assert any("'kind'" in note and "'c'" in note for note in result.notes)


@pytest.mark.parametrize(
    "model", [Linear(alpha=1), Ridge(), Ridge(solver="lsqr", tol=1e-12)], ids=repr
)
def test_weights_count_in_the_fit_and_the_metric(model):
    result = cross_validate(model, X8, Y8, cv="loo", weights=[1] * 7 + [9])
    assert result.estimate == pytest.approx(9.994355)


def test_a_row_of_leverage_one_and_a_large_offset_give_the_refit_answer():
    lone = np.c_[X8, X8 == 8]
    assert cross_validate(Linear(), lone, Y8, cv="loo").estimate == pytest.approx(1.896943)
    assert cross_validate(Linear(), 1.7e9 + X8, Y8, cv="loo").estimate == pytest.approx(2.676282823)
    scores = tune(Ridge(), {"alpha": [0, 1]}, X8, Y8, cv="loo").scores
    np.testing.assert_allclose(scores, [2.676283, 2.684960], rtol=1e-6)


def test_out_of_bag_rules_match_long_simulations():
    r = R(0)
    X = r.normal(size=(30, 1))
    y = X[:, 0] + r.normal(size=30)
    found = {
        cv: cross_validate(Linear(), X, y, cv=cv, rng=0).estimate for cv in ("oob", ".632", ".632+")
    }
    np.testing.assert_allclose(list(found.values()), [0.939, 0.881, 0.894], atol=0.025)
    assert found[".632"] == pytest.approx(0.368 * 0.780310 + 0.632 * found["oob"], abs=1e-6)


def test_632_takes_the_apparent_error_from_the_fit_to_all_rows():
    X, y = R(0).normal(size=(100, 3)), np.repeat([0, 1], 50)
    for cv, expected in {".632": 0.267, ".632+": 0.388}.items():
        result = cross_validate(KNeighborsClassifier(1), X, y, cv=cv, n_resamples=100, rng=0)
        assert result.estimate == pytest.approx(expected, abs=0.02)


def test_bags_that_leave_nothing_out_are_skipped_and_counted():
    result = cross_validate(Linear(), X8[:4], Y8[:4], cv=".632+", n_resamples=50, rng=0)
    assert np.isfinite(result.estimate)
    assert f"Skipped {50 - len(result.fold_scores)} bootstrap samples" in result.notes[0]


def test_selecting_among_noise_inside_a_pipeline_gives_chance():
    model = make_pipeline(SelectKBest(k=100), KNeighborsClassifier(1))
    errors = [
        cross_validate(model, R(i).normal(size=(50, 5000)), np.arange(50) % 2, cv=5, rng=i).estimate
        for i in range(10)
    ]
    assert 0.42 < np.mean(errors) < 0.58


def real_pipelines():
    X, y = regression()
    frame = pd.DataFrame(
        {"x": np.where(X[:, 1] > 1, np.nan, X[:, 0]), "c": np.where(X[:, 2] > 0, "u", "v")}
    )
    columns = make_column_transformer((SimpleImputer(), ["x"]), (OneHotEncoder(), ["c"]))
    texts = [
        f"{'good' if value > 0 else 'bad'} film number{i % 7}" for i, value in enumerate(X[:, 0])
    ]
    return [
        (make_pipeline(columns, "passthrough", Ridge()), frame, y),
        (make_pipeline(CountVectorizer(), MultinomialNB()), texts, y > 0),
        (HistGradientBoostingRegressor(max_iter=3, min_samples_leaf=3), frame[["x"]], y),
        (LogisticRegression(), X, np.digitize(y, [-0.5, 0.5])),
        (SVR(kernel="precomputed"), X @ X.T, y),
        (DecisionTreeRegressor(random_state=0), sparse.coo_array(X), y),
    ]


@pytest.mark.parametrize(("model", "X", "y"), real_pipelines())
def test_real_pipelines_predict_as_in_scikit_learn(model, X, y):
    cv = KFold(3, rng=0)
    expected = model_selection.cross_val_predict(model, X, y, cv=cv)
    np.testing.assert_allclose(cross_validate(model, X, y, cv=cv).predictions, expected)


def test_dropped_rows_keep_their_place_in_given_splits_and_predictions():
    y = np.where(X8 == 3, np.nan, X8)
    cv = [([0, 1, 2], [5, 6]), ([3, 4], [2, 7])]
    result = cross_validate(DummyRegressor(), X8, y, cv=cv, nan_policy="omit")
    np.testing.assert_equal(result.predictions, [np.nan] * 5 + [1.5, 1.5, 4.5])


def test_a_seed_fixes_the_result_whatever_the_container_or_workers():
    X, y = regression()
    columns = {"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "y": y}
    model, cv = ExtraTreeRegressor(), model_selection.KFold(4, shuffle=True)
    first = cross_validate(model, X, y, cv=cv)
    for data in (columns, pd.DataFrame(columns), pl.DataFrame(columns)):
        assert cross_validate(model, data, "y", cv=cv, rng=first.seed).estimate == first.estimate
    assert (
        cross_validate(model, X.tolist(), y, cv=cv, rng=first.seed, n_jobs=2).estimate
        == first.estimate
    )
    assert cross_validate(model, X, y, cv=cv, rng=first.seed + 1).estimate != first.estimate
    assert model.random_state is None and cv.random_state is None


def test_shifting_scaling_and_reordering_change_only_the_units():
    X, y = regression()
    order = R(1).permutation(len(y))
    plain, moved = (
        cross_validate(Linear(), *data, cv="loo", metric=["rmse", "mae", "r2"])
        for data in [(X, y), (X[order], 1e-90 * (y[order] + 1e4))]
    )
    for name in ("estimate", "standard_error", "confidence_interval"):
        expected = np.multiply(getattr(plain, name), [1e-90, 1e-90, 1])
        np.testing.assert_allclose(getattr(moved, name), expected, rtol=1e-7)


def test_models_that_work_in_place_leave_the_data_alone():
    X, y = regression()
    model = make_pipeline(StandardScaler(copy=False), Ridge(copy_X=False, solver="lsqr"))
    tune(model, {"alpha": [1, 2]}, X, y, cv=3)
    np.testing.assert_equal(X, regression()[0])


def test_no_errors_still_leave_doubt_and_more_so_with_few_groups():
    y = np.arange(200) % 2
    rows, groups = (
        cross_validate(KNeighborsClassifier(1), y * 1.0, y, cv=4, groups=g).confidence_interval
        for g in (None, np.arange(200) // 25)
    )
    assert rows.low == groups.low == 0
    assert 3 / 200 < rows.high < 0.05 and 3 / 8 < groups.high < 0.7


def test_the_standard_error_counts_groups_not_rows_or_repeats():
    X, y = regression(20)
    once = cross_validate(Linear(), X, y, cv="loo")
    copies = np.repeat(np.arange(20), 5)
    copied = cross_validate(Linear(), X[copies], y[copies], cv=KFold(20, 3), groups=copies)
    losses = (y - once.predictions) ** 2
    assert 1 < once.standard_error / (losses.std(ddof=1) / np.sqrt(20)) < 1.4
    # The two measure the instability on different splits.
    assert copied.standard_error == pytest.approx(once.standard_error, rel=0.05)


def test_the_nested_standard_error_follows_its_definition():
    X, y = regression(20, seed=5)
    k, repeats, excess = 4, 6, []

    def errors(train, test):
        return (LinearRegression().fit(X[train], y[train]).predict(X[test]) - y[test]) ** 2

    for seed in Stream(0, "nested").generator().integers(2**32, size=repeats):
        folds = list(KFold(k, rng=seed).split(X))
        for train, test in folds:
            others = [inner for _, inner in folds if inner is not test]
            inside = np.mean([errors(np.setdiff1d(train, inner), inner) for inner in others])
            outside = errors(train, test)
            excess.append((inside - outside.mean()) ** 2 - outside.var(ddof=1) / len(test))
    result = cross_validate(Linear(), X, y, cv=k, interval="nested", n_resamples=repeats, rng=0)
    naive = np.var((y - result.predictions) ** 2, ddof=1) / 20
    assert naive < result.standard_error**2 < k * naive  # so the clipping hides nothing
    assert result.standard_error**2 == pytest.approx(np.mean(excess) * (k - 1) / k)


@pytest.mark.parametrize("cv", [5, "gcv", 0.3])
def test_the_result_prints_converts_pickles_and_plots(cv):
    result = cross_validate(Linear(), *regression(), cv=cv, metric=["mse", "r2"], rng=0)
    assert (result.confidence_interval is None) == (cv == "gcv")
    assert json.loads(json.dumps(result.to_dict()))["estimate"] == list(result.to_frame().estimate)
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    (mark,) = [line for line in result.plot().lines if line.get_label() == "estimate"]
    assert result.estimate[0] in mark.get_xydata()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": Ridge}, "is a class"),
        ({"model": "ridge"}, "not a model"),
        ({"model": GaussianNB()}, "continuous"),
        ({"model": GaussianNB(), "y": [1] * 8}, "only the class 1"),
        ({"model": KNeighborsRegressor(7)}, "failed in split 0"),
        ({"model": KNeighborsRegressor(1), "weights": X8}, "cannot be fitted with weights"),
        ({"model": DecisionTreeRegressor(), "cv": "gcv"}, "linear smoother"),
        ({"model": RidgeClassifier(), "y": X8 % 2, "metric": "brier"}, "predict_proba"),
        ({"model": GaussianNB(), "y": X8 % 2, "positive": 3}, "positive=3"),
        ({"X": np.where(X8 == 3, np.nan, X8)}, "row 2"),
        ({"X": pd.DataFrame({"x": X8}), "y": pd.Series(Y8)[::-1]}, "indexes"),
        ({"y": list("abcdefgh")}, "must hold numbers"),
        ({"y": np.ones(8), "metric": "r2"}, "undefined"),
        ({"metric": "msee"}, "Did you mean 'mse'"),
        ({"metric": "auc"}, "does not suit regression"),
        ({"metric": lambda a, b: a - b}, "one number"),
        ({"metric": lambda a, b: 0.0, "weights": X8}, "sample_weight"),
        ({"metric": "mae", "cv": "gcv"}, "not mae"),
        ({"interval": "nested", "cv": "loo"}, "3 or more folds"),
        ({"confidence_level": 95}, "confidence_level=95"),
    ],
)
def test_bad_input_is_refused_with_its_cause(changes, message):
    with pytest.raises(InputError, match=message):
        cross_validate(**{"model": Linear(), "X": X8, "y": Y8, "cv": 4, **changes})


def test_a_split_that_trains_on_one_class_predicts_it():
    X, y = R(0).normal(size=(40, 2)), np.r_[[0] * 10, [1, 0] * 15]
    result = cross_validate(LogisticRegression(), X, y, time=np.arange(40), cv=3)
    assert list(result.predictions[10:20]) == [0] * 10
    assert "Split 0 never trained on the class 1" in result.notes[0]


def test_a_ranking_function_is_given_scores_rather_than_classes():
    X, y = regression()
    named, function = (
        cross_validate(GaussianNB(), X, y > 0, metric=metric, cv=3, rng=0).estimate
        for metric in ("average_precision", metrics.average_precision_score)
    )
    assert function == named


def test_a_metric_that_does_not_suit_the_target_is_named():
    with pytest.raises(InputError, match="f1_macro failed"):
        cross_validate(Linear(), *regression(), metric="f1_macro")


def test_a_winner_on_a_precomputed_kernel_keeps_its_rows_in_order():
    (X, y), options = regression(), {"time": -np.arange(60), "cv": 3}
    kernel = tune(SVR(kernel="precomputed", tol=1e-9), {"C": [1]}, X @ X.T, y, **options).model
    plain = SVR(kernel="linear", tol=1e-9).fit(X, y)
    assert kernel.predict(X @ X.T) == pytest.approx(plain.predict(X), abs=1e-4)


def test_crowded_least_squares_has_one_interval_on_either_path():
    r = R(0)
    X, y = r.normal(size=(80, 40)), r.normal(size=80)
    refitted = type("Refitted", (LinearRegression,), {})()
    fast, slow = (cross_validate(model, X, y, rng=0) for model in (Linear(), refitted))
    assert fast.confidence_interval == pytest.approx(slow.confidence_interval)
    naive = ((fast.predictions - y) ** 2).std(ddof=1) / np.sqrt(80)
    known = naive * np.sqrt(72 / (72 - 41) + 41 / (80 - 41))  # for normal features and noise
    assert fast.standard_error == pytest.approx(known, rel=0.15)
