"""A predictor gives the model's own outputs, also where it spares a call of the model."""

import numpy as np
import pytest
from sklearn.utils import all_estimators

from refold.models.adapter.predictor import _PICK_CLEAR_LIKELIEST, Predictor

KINDS = dict(all_estimators("classifier"))
SMALL = {"max_iter": 30, "n_estimators": 5, "min_samples_leaf": 4, "random_state": 0}


def fitted(name, n_classes):
    rng, model = np.random.default_rng(0), KINDS[name]()
    X, y = rng.integers(4, size=(80, 3)).astype(float), rng.choice(list("abc")[:n_classes], 80)
    model.set_params(**{key: SMALL[key] for key in SMALL.keys() & model.get_params()})
    return model.fit(X, y), X


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", sorted(_PICK_CLEAR_LIKELIEST))
def test_labels_from_probabilities_are_those_of_predict(name, n_classes, monkeypatch):
    (model, X), classes = fitted(name, n_classes), np.array(["a", "b", "c"])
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
