"""Refitted models of neighbours: the votes are the model's own, though it is seldom asked."""

import numpy as np
import pytest
from sklearn.base import is_classifier
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import refold
from refold.procedures.validation import refit
from refold.shortcuts.neighbours import votes

CV = list(refold.KFold(3, rng=0).split(np.zeros(120)))


def data(width, classifies):
    r = np.random.default_rng(0)
    X = r.normal(size=(120, width))
    y = X[:, 0] + r.normal(size=120)
    return X, np.array(["a", "b", "c"])[np.digitize(y, [-1, 1])] if classifies else y


def assert_as_model(model, X, y, monkeypatch):
    """Against scikit-learn's predictions, and the interval that the model's own outputs give."""
    options = {"cv": CV, "rng": 0, "n_jobs": 1}
    options["metric"] = ["brier", "error"] if y.dtype.kind == "U" else ["mse", "mae"]
    found = refold.cross_validate(model, X, y, **options)
    assert "refitting" in found.path
    monkeypatch.undo()
    monkeypatch.setattr(refit, "with_quick_votes", lambda model, train: model)
    asked, expected = (
        refold.cross_validate(model, X, y, **options),
        cross_val_predict(model, X, y, cv=CV),
    )
    if y.dtype.kind == "U":
        np.testing.assert_array_equal(found.predictions, expected)
    else:
        np.testing.assert_allclose(found.predictions, expected, atol=1e-12)
    np.testing.assert_allclose(found.estimate, asked.estimate)
    np.testing.assert_allclose(found.confidence_interval, asked.confidence_interval)


@pytest.mark.parametrize("kind", [RadiusNeighborsClassifier, RadiusNeighborsRegressor])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize(
    "width, p, size, is_scanned",
    [(3, 2, 2.5, True), (3, 1, 4, True), (20, 2, 7.5, True), (3, 2, 2.5, False)],
)
def test_votes_are_counted_without_the_model(
    kind, weights, width, p, size, is_scanned, monkeypatch
):
    monkeypatch.setattr(kind, "predict", None)
    monkeypatch.setattr(kind, "predict_proba", None, raising=False)
    if not is_scanned:
        monkeypatch.setattr(votes, "SCANNED_ROWS", 0)
    model = make_pipeline(StandardScaler(), kind(size, weights=weights, p=p))
    assert_as_model(model, *data(width, kind is RadiusNeighborsClassifier), monkeypatch)


@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("label", ["most_frequent", "c"])
def test_the_model_decides_on_rows_at_the_radius_and_on_outliers(
    label, weights, algorithm, monkeypatch
):
    X, y = data(2, classifies=True)
    model = RadiusNeighborsClassifier(
        0.3, weights=weights, algorithm=algorithm, outlier_label=label
    )
    assert_as_model(model, X.round(1) + 5, y, monkeypatch)


@pytest.mark.filterwarnings("ignore:One or more samples")
@pytest.mark.parametrize(
    "kind, message",
    [(RadiusNeighborsClassifier, "No neighbors found"), (RadiusNeighborsRegressor, "missing")],
)
def test_a_row_without_neighbours_is_an_error(kind, message):
    with pytest.raises(refold.InputError, match=message):
        refold.cross_validate(kind(0.5), *data(3, kind is RadiusNeighborsClassifier), cv=CV)


@pytest.mark.parametrize("kind", [KNeighborsClassifier, KNeighborsRegressor])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("width", [3, 20])
def test_the_nearest_vote_without_the_model(kind, metric, width, monkeypatch):
    monkeypatch.setattr(kind, "predict", None)
    monkeypatch.setattr(kind, "predict_proba", None, raising=False)
    model = make_pipeline(FunctionTransformer(np.tanh), kind(4, metric=metric))
    assert_as_model(model, *data(width, kind is KNeighborsClassifier), monkeypatch)


@pytest.mark.parametrize("kind", [KNeighborsClassifier, KNeighborsRegressor])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("scale", [1, 5])
def test_the_model_picks_among_tied_neighbours(kind, metric, scale, monkeypatch):
    X, y = data(3, kind is KNeighborsClassifier)
    X[0] = 0 if scale == 1 else X[0]  # a row with no direction
    model = make_pipeline(FunctionTransformer(np.round), kind(4, metric=metric))
    assert_as_model(model, scale * X, y, monkeypatch)


@pytest.mark.parametrize(
    "model",
    [
        KNeighborsRegressor(3),
        KNeighborsRegressor(3, metric="cosine"),
        KNeighborsClassifier(3),
        RadiusNeighborsClassifier(1.8),
        RadiusNeighborsClassifier(1.8, weights="distance"),
    ],
    ids=str,
)
def test_a_brute_search_settles_ties_among_all_the_rows_asked(model, monkeypatch):
    """Its rounding depends on the other rows, so the tied ones alone may get other neighbours."""
    (X, y), sizes = data(18, is_classifier(model)), set()
    name = "kneighbors" if model.n_neighbors else "radius_neighbors"
    search = getattr(type(model), name)

    def counted(self, X, *arguments, **options):
        sizes.add(len(X))
        return search(self, X, *arguments, **options)

    monkeypatch.setattr(type(model), name, counted)
    X = (X / 4).round(1)[np.arange(120) % 100]
    pipeline = make_pipeline(FunctionTransformer(np.positive), model)
    found = refold.cross_validate(pipeline, X, y, cv=CV, rng=0, n_jobs=1)
    assert sizes and sizes <= {40, 120}  # a fold, or that and the other reference rows
    expected = cross_val_predict(pipeline, X, y, cv=CV)
    if is_classifier(model):
        np.testing.assert_array_equal(found.predictions, expected)
    else:
        np.testing.assert_allclose(found.predictions, expected)
