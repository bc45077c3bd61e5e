"""A predictor gives the model's own outputs, also where it spares a call of the model."""

import numpy as np
import pytest
from scipy.stats import rankdata
from sklearn.svm import SVC, SVR, NuSVC, NuSVR
from sklearn.utils import all_estimators

from refold.models.adapter.predictor import _PICK_CLEAR_LIKELIEST, Predictor
from refold.models.adapter.support_vectors import machine_decisions, machine_predictions

KINDS = dict(all_estimators("classifier"))
BOOSTERS = {"LGBMClassifier": "lightgbm", "XGBClassifier": "xgboost"}
SMALL = {"max_iter": 30, "n_estimators": 5, "min_samples_leaf": 4, "random_state": 0}


def fitted(name, n_classes):
    kind = KINDS.get(name) or getattr(pytest.importorskip(BOOSTERS[name]), name)
    rng, model = np.random.default_rng(0), kind(**{"n_jobs": 1} if name in BOOSTERS else {})
    X, y = rng.integers(4, size=(80, 3)).astype(float), rng.choice(n_classes, 80)
    y = y if name == "XGBClassifier" else np.array(["a", "b", "c"])[y]
    model.set_params(**{key: SMALL[key] for key in SMALL.keys() & model.get_params()})
    return model.fit(X, y), X


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", sorted(_PICK_CLEAR_LIKELIEST))
def test_labels_from_probabilities_are_those_of_predict(name, n_classes, monkeypatch):
    model, X = fitted(name, n_classes)
    classes = np.arange(3) if name == "XGBClassifier" else np.array(["a", "b", "c"])
    predictor, labels = Predictor(model, classes), model.predict(X)
    chances = predictor.probabilities(X)
    np.testing.assert_allclose(chances[:, :n_classes], model.predict_proba(X), rtol=1e-12)
    assert classes[predictor.values_given(X, chances)].tolist() == labels.tolist()

    monkeypatch.setattr(Predictor, "values", lambda *_: "asked")
    is_clear = np.diff(np.sort(chances))[:, -1] > 1e-4
    codes = predictor.values_given(X[is_clear], chances[is_clear])
    assert classes[codes].tolist() == labels[is_clear].tolist()
    assert predictor.values_given(X[:1], np.array([[0.5, 0.5, 0]])) == "asked"


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_logistic_regression_still_refuses_a_missing_feature():
    model, X = fitted("LogisticRegression", 2)
    with pytest.raises(ValueError, match="NaN"):
        Predictor(model, model.classes_).probabilities(X * np.nan)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize("kind", [SVC, NuSVC, SVR, NuSVR])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_matrix_products_give_a_support_vector_machines_own_outputs(kind, kernel, n_classes):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(700, 4)) + 1e6 * (kernel == "rbf"), rng.choice(n_classes, 700) + 3
    model = kind(kernel=kernel, coef0=0.5).fit(X[:80], y[:80])
    np.testing.assert_allclose(machine_predictions(model, X), model.predict(X), rtol=1e-9)
    if kind is SVC and n_classes == 2:
        found = machine_decisions(model, X)
        np.testing.assert_allclose(found, model.decision_function(X), atol=1e-10)


def test_a_support_vector_machine_is_asked_itself_where_rounding_could_decide():
    X, y = np.array([[-1.0], [1.0]]), np.array([0, 1])
    model = SVC().fit(X, y)
    assert machine_predictions(model, X).tolist() == [0, 1]
    assert machine_predictions(model, np.array([[0.0]])) is None
    close = np.array([[0.1], [0.1 + 1e-15]])
    assert machine_decisions(model, close).tolist() == model.decision_function(close).tolist()
    with pytest.raises(ValueError, match="infinity"):
        Predictor(SVC(kernel="sigmoid").fit(X, y), y).values(np.abs(X) * np.inf)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
def test_a_support_vector_machine_keeps_its_ties_and_its_order(kernel):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(137, 3)).astype(float)
    y = X.sum(axis=1) + rng.normal(size=137)
    regressor, classifier = SVR(kernel=kernel).fit(X, y), SVC(kernel=kernel).fit(X, y > 1.5)
    for size in range(2, 40):  # a product rounds the rows at the edge of its blocks differently
        rows = X[:size]
        found = machine_predictions(regressor, rows), machine_decisions(classifier, rows)
        own = regressor.predict(rows), classifier.decision_function(rows)
        np.testing.assert_array_equal(rankdata(found, axis=1), rankdata(own, axis=1))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_support_vector_machine_is_asked_itself_where_its_terms_cancel():
    rng = np.random.default_rng(0)
    X, y = rng.integers(4, size=(30, 2)).astype(float), rng.normal(size=30)
    model = SVR(kernel="poly", degree=7, gamma=50, coef0=1, max_iter=300).fit(X, y)
    assert machine_predictions(model, X[:1]) is None


@pytest.mark.parametrize("n_classes", [4, 5])
def test_a_support_vector_machine_may_have_a_class_of_no_weight(n_classes):
    X, y = np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) % n_classes
    model = SVC().fit(X, y, sample_weight=y < n_classes - 1)
    assert Predictor(model, model.classes_).values(X).tolist() == model.predict(X).tolist()
