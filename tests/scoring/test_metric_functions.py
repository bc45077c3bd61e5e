"""What a metric function is given, and that it gets the inference of the equal named metric."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import cross_val_predict, cross_val_score

from refold import InputError, KFold, Linear, compare, cross_validate, tune

R = np.random.default_rng
FOLDS = KFold(4, rng=0)


class RefittedLogistic(LogisticRegression):
    """A subclass, which no shortcut serves."""


def regression(n):
    r = R(0)
    X = r.normal(size=(n, 3))
    return X, X[:, 0] + r.laplace(size=n)


def classification(labels=("no", "yes"), n=120):
    X, y = regression(n)
    return X, np.array(list(labels))[y.argsort().argsort() ** 2 * len(labels) // n**2]


def absolute_error(y, y_pred, sample_weight=None):
    return np.average(abs(y - y_pred), weights=sample_weight)


def error_rate(y, y_pred, sample_weight=None):
    return np.average(y != y_pred, weights=sample_weight)


@pytest.mark.parametrize("model", [RefittedLogistic(), LinearDiscriminantAnalysis()], ids=repr)
@pytest.mark.parametrize("labels", [("no", "yes"), (0, 1), (1, 2), (False, True)], ids=str)
@pytest.mark.parametrize("side", [0, 1])
def test_a_function_of_probabilities_gets_those_of_the_positive_class(model, labels, side):
    X, y = classification(labels, 60)
    chances = cross_val_predict(model, X, y, cv=FOLDS, method="predict_proba")[:, side]
    actual = y == labels[side]
    functions = [
        lambda y, y_proba: np.mean((y - y_proba) ** 2),
        lambda y, y_prob: np.mean(y * y_prob),
        lambda y, y_score, pos_label=None: np.mean((y == pos_label) * y_score),
    ]
    result = cross_validate(model, X, y, cv=FOLDS, metric=functions, positive=labels[side])
    hits = np.mean(actual * chances)
    np.testing.assert_allclose(result.estimate, [np.mean((actual - chances) ** 2), hits, hits])


def test_a_function_that_looks_for_a_label_gets_the_labels():
    (X, y), model = classification(n=60), LogisticRegression()
    brier = ["brier", lambda y, y_prob: np.mean(((y == "yes") - y_prob) ** 2)]
    named, function = cross_validate(model, X, y, cv=FOLDS, metric=brier).estimate
    assert function == pytest.approx(named)


@pytest.mark.parametrize("labels", [("no", "yes"), ("a", "b", "c")], ids=str)
@pytest.mark.parametrize(
    ("function", "model", "method"),
    [
        (metrics.hinge_loss, LinearDiscriminantAnalysis(), "decision_function"),
        (metrics.d2_log_loss_score, LinearDiscriminantAnalysis(), "predict_proba"),
        (partial(metrics.log_loss, normalize=False), RefittedLogistic(), "predict_proba"),
        (partial(metrics.roc_auc_score, multi_class="ovr"), RefittedLogistic(), "predict_proba"),
        (partial(metrics.fbeta_score, beta=2, average="macro"), RidgeClassifier(), "predict"),
        (metrics.cohen_kappa_score, RidgeClassifier(), "predict"),
    ],
)
def test_scikit_learns_functions_get_what_they_need(function, model, method, labels):
    X, y = classification(labels, 30)
    held = cross_val_predict(model, X, y, cv=FOLDS, method=method)
    expected = function(y, held[:, 1] if held.shape[1:] == (2,) else held)
    assert cross_validate(model, X, y, cv=FOLDS, metric=function).estimate == pytest.approx(
        expected
    )


def test_a_model_without_probabilities_gives_margins():
    X, y = classification(n=60)
    margins = cross_val_predict(RidgeClassifier(), X, y, cv=FOLDS, method="decision_function")
    options = {"metric": lambda y, y_score: y_score.mean(), "positive": "no"}
    result = cross_validate(RidgeClassifier(), X, y, cv=FOLDS, **options)
    assert result.estimate == pytest.approx(-margins.mean())


def test_a_function_that_does_not_say_what_it_needs_is_refused_for_a_classifier():
    with pytest.raises(InputError, match=r"'p'.*y_pred.*y_prob"):
        cross_validate(RidgeClassifier(), *classification(), metric=lambda y, p: 0.0)


@pytest.mark.parametrize(
    ("model", "data", "scoring"),
    [
        (Ridge(), regression(60), None),
        (LogisticRegression(), classification(n=60), None),
        (LinearDiscriminantAnalysis(), classification(n=60), "average_precision"),
        (LogisticRegression(), classification("abc", 60), "roc_auc_ovo"),
    ],
)
def test_scorers_give_the_folds_of_scikit_learn(model, data, scoring):
    X, y = data[0], pd.factorize(data[1], sort=True)[0] if scoring else data[1]
    scorer = metrics.check_scoring(model, scoring)
    result = cross_validate(model, X, y, cv=FOLDS, metric=scorer)
    expected = cross_val_score(model, X, y, cv=FOLDS, scoring=scorer)
    np.testing.assert_allclose(result.fold_scores, expected)


ROW = np.arange(240)
DESIGNS = {
    "rows": {},
    "repeats": {"cv": KFold(3, repeats=2)},
    "validation set": {"cv": 0.3},
    "groups": {"groups": ROW // 20},
    "time": {"time": ROW},
    "weights": {"weights": R(1).exponential(size=240)},
    "crossed groups": {"groups": [ROW // 20, ROW % 20], "cv": 3},
    "groups and time": {"groups": ROW // 20, "time": ROW % 20},
}


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_a_function_has_the_inference_of_the_equal_named_metric(design):
    result = cross_validate(
        Linear(), *regression(240), metric=["mae", absolute_error], rng=0, **design
    )
    for named, function in (result.estimate, result.standard_error, *result.confidence_interval):
        assert function == pytest.approx(named)
    result = cross_validate(
        RidgeClassifier(), *classification(n=240), metric=["error", error_rate], rng=0, **design
    )
    assert result.standard_error[1] == pytest.approx(result.standard_error[0])


def test_comparisons_by_a_function_are_those_by_the_named_metric():
    models = {"line": Linear(), "curve": Linear(degree=2)}
    result = compare(models, *regression(100), metric=["mae", absolute_error], rng=0)
    assert result.pvalue[1] == pytest.approx(result.pvalue[0])


@pytest.mark.parametrize(("n", "seeds"), [(3000, 10), (40_000, 3)])
def test_the_standard_error_of_a_function_barely_depends_on_the_seed(n, seeds):
    X, y = regression(n)
    for seed in range(seeds):
        result = cross_validate(Linear(), X, y, metric=["mae", absolute_error], rng=seed)
        assert result.standard_error[1] == pytest.approx(result.standard_error[0], rel=0.1)


def test_a_median_and_a_total_get_their_own_standard_errors():
    X, y = regression(3000)
    functions = [lambda y, p: np.median(abs(y - p)), lambda y, p: abs(y - p).sum(), "mae"]
    median, total, mean = cross_validate(Linear(), X, y, metric=functions, rng=0).standard_error
    # Absolute Laplace errors are exponential: the density at the median is a half.
    assert median == pytest.approx(np.sqrt(1 / 3000), rel=0.2)
    assert total == pytest.approx(3000 * mean, rel=0.1)


@pytest.mark.parametrize("cv", [5, 0.5, KFold(2, repeats=2)], ids=repr)
def test_a_scorer_of_ranks_has_the_standard_error_of_auc(cv):
    scorer = metrics.make_scorer(
        metrics.roc_auc_score, response_method="predict_proba", average="macro"
    )
    X, y = classification(n=120)
    result = cross_validate(LogisticRegression(), X, y, metric=["auc", scorer], cv=cv, rng=0)
    assert result.estimate[1] == pytest.approx(result.estimate[0])
    assert result.standard_error[1] == pytest.approx(result.standard_error[0], rel=0.25)


def test_a_function_that_counts_no_errors_still_leaves_doubt():
    y = np.arange(200) % 2
    result = cross_validate(RidgeClassifier(), y * 1.0, y, metric=error_rate, rng=0)
    assert result.estimate == 0 and 3 / 200 < result.confidence_interval.high < 0.1


def test_scikit_learns_functions_rank_in_their_own_direction():
    X, y = regression(60)
    for function in (metrics.median_absolute_error, metrics.explained_variance_score):
        result = tune(Ridge(), {"alpha": [1e9, 1]}, X, 9 * X[:, 0] + y, metric=function, cv=2)
        assert result.best_params == {"alpha": 1}


def test_the_positive_class_of_an_ordered_target_is_the_higher():
    X, y = classification(("low", "high"))
    ordered = pd.Series(pd.Categorical(y, ["low", "high"], ordered=True))
    result = cross_validate(RidgeClassifier(), X, ordered, metric="f1", rng=0)
    expected = metrics.f1_score(y, result.predictions, pos_label="high")
    assert result.estimate == pytest.approx(expected)


def test_a_required_option_does_not_make_a_function_a_scorer_of_models():
    X, y = regression(60)
    options = {"cv": FOLDS, "weights": R(1).uniform(1, 3, 60)}
    metric = ["mae", lambda y, fit, sample_weight: absolute_error(y, fit, sample_weight)]
    named, own = cross_validate(Linear(), X, y, metric=metric, **options).estimate
    assert own == pytest.approx(named)

    X, y = classification()
    metric = ["recall", lambda y, y_pred, pos_label: np.mean(y_pred[y == pos_label] == pos_label)]
    model = LinearDiscriminantAnalysis()
    named, own = cross_validate(model, X, y, cv=FOLDS, metric=metric, positive="no").estimate
    assert own == pytest.approx(named)
