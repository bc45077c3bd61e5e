"""Early stopping keeps the best round, on rows that respect the design."""

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import refold
from refold import EarlyStopped, InputError

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 3))
Y = 2 * X[:, 0] + RNG.normal(size=200)
W = RNG.uniform(0.2, 2, 200)
ROWS = np.arange(200)


def booster(library, kind, rounds):
    if library == "sklearn":
        return getattr(ensemble, f"HistGradientBoosting{kind}")(max_iter=rounds, learning_rate=0.3)
    module = pytest.importorskip(library)
    prefix, settings = {
        "lightgbm": ("LGBM", {"verbose": -1, "n_jobs": 1}),
        "xgboost": ("XGB", {"n_jobs": 1, "max_depth": 2}),
        "catboost": (
            "CatBoost",
            {"verbose": 0, "thread_count": 1, "depth": 3, "allow_writing_files": False},
        ),
    }[library]
    return getattr(module, prefix + kind)(n_estimators=rounds, learning_rate=0.3, **settings)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("kind", ["Regressor", "Classifier"])
@pytest.mark.parametrize("library", ["sklearn", "lightgbm", "xgboost", "catboost"])
def test_it_is_the_fit_with_the_best_number_of_rounds(library, kind):
    y, loss, method = Y, mean_squared_error, "predict"
    if kind == "Classifier":
        y, loss, method = (Y > 0).astype(int), log_loss, "predict_proba"
    stopped = EarlyStopped(booster(library, kind, 99), 0.25, 3).fit(X, y, time=ROWS, weights=W)
    outputs, losses = [], []
    for rounds in range(1, stopped.n_rounds_ + 4):
        fitted = booster(library, kind, rounds).fit(X[:150], y[:150], sample_weight=W[:150])
        outputs.append(getattr(fitted, method)(X[150:]))
        losses.append(loss(y[150:], outputs[-1], sample_weight=W[150:]))
    assert 1 < stopped.n_rounds_ == np.argmin(losses) + 1
    np.testing.assert_allclose(getattr(stopped, method)(X[150:]), outputs[-4], rtol=1e-5)


@pytest.mark.parametrize("class_weight", [None, (1, 3)])
@pytest.mark.parametrize("library", ["sklearn", "lightgbm"])
def test_the_names_of_the_classes_change_nothing(library, class_weight):
    found = []
    for labels in ([0, 1], [1, 2], ["a", "b"]):
        weights = class_weight and dict(zip(labels, class_weight, strict=True))
        model = booster(library, "Classifier", 99).set_params(
            class_weight=weights if library == "lightgbm" else None
        )
        stopped = EarlyStopped(model, 0.25, 3).fit(X, np.take(labels, Y > 0), time=ROWS)
        found.append(stopped.n_rounds_)
    assert found[0] == found[1] == found[2] > 1


class Recording(HistGradientBoostingClassifier):
    """Keeps the rows of both parts, which its one feature numbers."""

    parts = []  # noqa: RUF012

    def fit(self, X, y, sample_weight=None, X_val=None, y_val=None, sample_weight_val=None):
        Recording.parts.append((X[:, 0].astype(int), X_val[:, 0].astype(int)))
        return super().fit(X, y, X_val=X_val, y_val=y_val)


STOPPED = EarlyStopped(Recording(max_iter=2), test_size=0.25)
GRID = {"max_leaf_nodes": [2, 3]}
MODELS = {
    "alone": STOPPED,
    "in a pipeline": make_pipeline(FunctionTransformer(), STOPPED),
    "around a pipeline": EarlyStopped(make_pipeline(FunctionTransformer(), STOPPED.model)),
    "tuned": refold.Tuned(STOPPED, GRID, cv=2, rule="1se"),
    "bagged": refold.Bagging(STOPPED, 2),
    "calibrated": CalibratedClassifierCV(STOPPED, cv=2),
}
DESIGNS = {
    "groups": ({"groups": ROWS % 40}, lambda a, b: not set(a % 40) & set(b % 40)),
    "time": ({"time": ROWS // 2}, lambda a, b: a.max() // 2 < b.min() // 2),
}


def parts_in(model, **design):
    Recording.parts.clear()
    y = np.array(["no", "yes"])[ROWS % 3 // 2]
    refold.cross_validate(model, ROWS[:, np.newaxis] * 1.0, y, cv=2, rng=0, **design)
    assert len(Recording.parts) >= 2
    return Recording.parts


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("model", MODELS)
def test_the_design_reaches_it(model, design):
    roles, is_apart = DESIGNS[design]
    assert all(is_apart(*parts) for parts in parts_in(MODELS[model], **roles))


def test_copies_crossed_groups_and_strata():
    assert not any(set(a) & set(b) for a, b in parts_in(MODELS["bagged"]))
    for a, b in parts_in(STOPPED, groups=[ROWS // 10, ROWS % 10]):
        assert not (set(a // 10) & set(b // 10) or set(a % 10) & set(b % 10))
    for _, check in parts_in(STOPPED, strata=ROWS // 40):
        assert np.bincount(check // 40).tolist() == [5] * 5


def test_categories_and_named_columns():
    catboost = pytest.importorskip("catboost")
    frame = pd.DataFrame(
        {"x": X[:, 0], "kind": np.where(X[:, 1] > 0, "a", "b"), "y": Y, "g": ROWS // 4}
    )
    model = catboost.CatBoostRegressor(
        iterations=9, cat_features=["kind"], verbose=0, thread_count=1
    )
    result = refold.tune(
        EarlyStopped(model), {"depth": [1, 2]}, frame, "y", groups="g", cv=2, rng=0
    )
    assert not result.failures and result.model.n_rounds_ <= 9
    stopped = EarlyStopped(model).fit(frame, "y", groups="g")
    assert np.array_equal(stopped.predict(frame), stopped.model_.predict(frame[["x", "kind"]]))


@pytest.mark.parametrize(
    ("model", "params", "message"),
    [
        (EarlyStopped(refold.Linear()), None, "and not Linear"),
        (EarlyStopped(HistGradientBoostingRegressor(), patience=0), None, "patience"),
        (EarlyStopped(HistGradientBoostingRegressor(), test_size=1.5), None, "test_size"),
        (EarlyStopped(HistGradientBoostingRegressor()), {"X_val": X[:5]}, "makes its own"),
    ],
)
def test_refusals(model, params, message):
    with pytest.raises(InputError, match=message):
        model.fit(X, Y, params=params)
