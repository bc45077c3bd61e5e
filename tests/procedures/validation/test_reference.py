"""The splits' predictions of the reference rows, against a plain loop of fits."""

from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.metrics import hinge_loss
from sklearn.model_selection import cross_val_predict
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVR

import refold
from refold.data.containers import take
from refold.procedures.validation.candidates import candidates_for
from refold.procedures.validation.options import ValidationOptions
from refold.procedures.validation.validation import Validation

N = 60
_r = np.random.default_rng(0)
X = _r.normal(size=(N, 3))
Y = X[:, 0] + _r.normal(size=N)
TWO = (Y > 0).astype(int)
THREE = np.r_[0, 1 + TWO[1:]]  # the split that tests row 0 never sees its class
TEXTS = [" ".join(_r.choice(["red", "green", "blue", "grey"], 3)) for _ in range(N)]


class RefittedLogistic(LogisticRegression):
    """A subclass, which no shortcut serves."""


class Refitted(Lasso):
    """A subclass has no shortcut."""


def validation_of(model, X, y, **options):
    return Validation.of([model], X, y, ValidationOptions(rng=0, **options)).for_intervals()


def table(validation, model, X, y, method="predict", is_kernel=False):
    found, rows = [], validation.reference.rows
    for split in validation.reference.splits:
        train = validation.splits.train(split)
        source = X[:, train] if is_kernel else X
        fitted = clone(model).fit(take(source, train), y[train])
        outputs = getattr(fitted, method)(take(source, rows))
        if method == "predict_proba":
            outputs = outputs @ np.eye(y.max() + 1)[fitted.classes_]
        found.append(outputs)
    return np.concatenate(found)


@pytest.mark.parametrize(
    ("model", "X", "y", "options"),
    [
        (Refitted(0.1), pd.DataFrame(X), Y, {"cv": "loo"}),
        (Refitted(0.1), sparse.csr_array(X), Y, {"time": np.arange(N), "cv": 4}),
        (Refitted(0.1), X, Y, {"cv": ".632", "n_bags": 12}),
        (Lasso(0.1), X, Y, {"metric": lambda model, X, y: model.score(X, y)}),
        (SVR(kernel="precomputed"), X @ X.T, Y, {}),
        (make_pipeline(FunctionTransformer(np.tanh), SVR()), X, Y, {}),
        (make_pipeline(CountVectorizer(), MultinomialNB()), TEXTS, TWO, {}),
        (Ridge(), X, Y, {"cv": refold.KFold(5, repeats=3)}),
        (KNeighborsRegressor(), X, Y, {"groups": np.arange(N) % 3, "cv": 3}),
        (KNeighborsRegressor(), np.sort(X[:, :1], axis=0), Y, {"cv": refold.KFold(2)}),
    ],
)
def test_predictions_are_those_of_each_splits_model(model, X, y, options):
    validation = validation_of(model, X, y, **options)
    _, (score,) = validation.assess(model)
    expected = table(validation, model, X, y, is_kernel=type(model) is SVR)
    np.testing.assert_allclose(score.prediction.reference.values, expected, atol=1e-9)
    truth, splits, rows = score.truth, validation.splits, validation.reference.rows
    np.testing.assert_array_equal(truth.reference.y.reshape(-1, len(rows))[-1], y[rows])
    for place, split in enumerate(validation.reference.splits):
        assert (truth.reference_trained[place] == np.isin(rows, splits.train(split))).all()
        assert (truth.reference_tested[place] == np.isin(rows, splits.test(split))).all()


def test_neighbours_that_are_all_held_out_are_sought_further():
    x, model = np.arange(200.0)[:, None] ** 1.5, KNeighborsRegressor(3)
    halves = np.split(np.arange(200), 2)
    validation = validation_of(model, x, np.sin(x[:, 0]), cv=[halves, halves[::-1]])
    expected = table(validation, model, x, np.sin(x[:, 0]))
    np.testing.assert_allclose(validation.assess(model)[1][0].prediction.reference.values, expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("model", [GaussianNB(), LinearDiscriminantAnalysis()])
def test_a_class_that_a_split_never_saw_has_no_probability(model):
    validation = validation_of(model, X, THREE, metric="brier")
    found = validation.assess(model)[1][0].prediction.reference.probabilities
    np.testing.assert_allclose(
        found, table(validation, model, X, THREE, "predict_proba"), atol=1e-9
    )


@pytest.mark.parametrize("needs", ["margins", "decisions"])
def test_margins_and_decisions(needs):
    model = RefittedLogistic()
    validation = validation_of(model, X, TWO, metric="auc" if needs == "margins" else hinge_loss)
    found = validation.assess(model)[1][0].prediction.reference.read(needs)[:, 1]
    np.testing.assert_allclose(found, table(validation, model, X, TWO, "decision_function"))


@pytest.mark.parametrize("kept_bytes", [0, 2**26])
@pytest.mark.parametrize("last", [Refitted(), Ridge()])
def test_each_candidate_of_a_grid_has_its_own_however_little_is_kept(last, kept_bytes, monkeypatch):
    monkeypatch.setattr("refold.procedures.validation.validation.KEPT_BYTES", kept_bytes)
    model = make_pipeline(PCA(2) if type(last) is Refitted else StandardScaler(), last)
    candidates = candidates_for(model, [{"alpha": 0.1}, {"alpha": 0.5}], 0)
    validation = validation_of(model, X, Y)
    outcome = validation.run(candidates)
    assert outcome.has_reference == bool(kept_bytes)
    (score,) = validation.final_scores(outcome, candidates[1], 1)
    expected = table(validation, candidates[1], X, Y)
    np.testing.assert_allclose(score.prediction.reference.values, expected)


def test_a_shortcut_that_kept_nothing_predicts_them_afresh(monkeypatch):
    monkeypatch.setattr("refold.shortcuts.contract.KEPT_BYTES", 0)
    validation = validation_of(Ridge(), X, Y, cv=2)
    found = validation.assess(Ridge())[1][0].prediction.reference.values
    np.testing.assert_allclose(found, table(validation, Ridge(), X, Y))


class Counted(Lasso):
    calls: ClassVar = []

    def fit(self, X, y):
        self.calls.append("fit")
        return super().fit(X, y)

    def predict(self, X):
        self.calls.append(len(X))
        return super().predict(X)


@pytest.mark.parametrize(
    ("verb", "n_fits", "n_predicted"),
    [
        (lambda: refold.cross_validate(Counted(), X, Y, cv=3), 3, N + 3 * N),
        (lambda: refold.cross_validate(Counted(), X, Y, cv=[(range(40), range(40, N))]), 1, 20),
        (lambda: refold.permutation_test_model(Counted(), X, Y, cv=3, n_resamples=19), 60, 20 * N),
        (
            lambda: refold.cross_validate(
                refold.Tuned(Counted(), {"alpha": [1]}, cv=2), X, Y, cv=3
            ),
            3 * (2 + 1),
            3 * 40 + N + 3 * N,
        ),
    ],
    ids=["folds", "one split", "shuffles", "inner search"],
)
def test_they_take_no_fit_and_are_asked_only_for_an_interval(verb, n_fits, n_predicted):
    Counted.calls.clear()
    verb()
    assert Counted.calls.count("fit") == n_fits
    assert sum(call for call in Counted.calls if call != "fit") == n_predicted


def test_a_users_function_sees_the_test_rows_alone():
    model = make_pipeline(FunctionTransformer(lambda X: X - X.mean(axis=0)), Lasso(0.1))
    folds = list(refold.KFold(3, rng=0).split(X))
    found = refold.cross_validate(model, X, Y, cv=folds).predictions
    np.testing.assert_allclose(found, cross_val_predict(model, X, Y, cv=folds))


def test_a_model_that_cannot_predict_later_rows_is_still_scored():
    kind = np.c_[np.r_[np.arange(40) % 2, np.full(20, 2)]]
    model = make_pipeline(OneHotEncoder(), Lasso(0.1))
    cv = [(range(20), range(20, 40)), (range(50), range(50, N))]
    _, (score,) = validation_of(model, kind, Y, cv=cv).assess(model)
    assert score.prediction.reference is None
    assert np.isfinite(refold.cross_validate(model, kind, Y, cv=cv).standard_error)


@pytest.mark.parametrize("cv", [10, 200, "loo", refold.KFold(5, repeats=20)], ids=str)
@pytest.mark.parametrize("groups", [None, np.arange(20_000) % 400])
def test_the_table_is_small_and_every_row_in_it_is_tested(cv, groups):
    zeros = np.zeros(20_000)
    reference = validation_of(Ridge(), np.c_[zeros], zeros, cv=cv, groups=groups).reference
    assert reference.tested.size < 6000
    assert reference.tested.any(axis=0).all() and reference.tested.any(axis=1).all()
    if groups is not None and cv == 10:
        assert np.median(np.unique(groups[reference.rows], return_counts=True)[1]) == 16
