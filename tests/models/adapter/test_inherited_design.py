"""A search inside cross-validation inherits the groups, time and weights of the outer loop."""

import numpy as np
import pytest
import sklearn
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import VotingRegressor
from sklearn.linear_model import LassoCV, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.model_selection import KFold as RowFolds
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from refold import InputError, Tuned, cross_validate
from refold.models.adapter.fitting import dataset_for, fit_clone

R = np.random.default_rng


def regression(n=60, seed=0):
    r = R(seed)
    X = r.normal(size=(n, 3))
    return X, X[:, 0] + r.normal(size=n)


def clustered():
    """No signal across groups, and near copies within them."""
    r = R(0)
    groups = np.tile(range(20), 5)
    X = r.normal(size=(20, 3))[groups] + 0.01 * r.normal(size=(100, 3))
    return X, r.normal(size=20)[groups], groups


class Column(RegressorMixin, BaseEstimator):
    """Predicts one column of X, whatever it was fitted to."""

    def __init__(self, which=0):
        self.which = which

    def fit(self, X, y):
        self.seen_ = X
        return self

    def predict(self, X):
        return X[:, self.which]


class Forecaster(Column):
    """Its first column is the time, and it fails if asked about the past."""

    def predict(self, X):
        assert self.seen_[:, 0].max() < X[:, 0].min()
        return super().predict(X)


NEIGHBOURS = KNeighborsRegressor(), {"n_neighbors": [1, 40]}
BY_ERROR = {"scoring": "neg_mean_squared_error"}


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        Tuned(*NEIGHBOURS, cv=3),
        make_pipeline(FunctionTransformer(), make_pipeline(Tuned(*NEIGHBOURS, cv=3))),
        VotingRegressor([("only", Tuned(*NEIGHBOURS, cv=3))]),
        GridSearchCV(*NEIGHBOURS, cv=3, **BY_ERROR),
        GridSearchCV(*NEIGHBOURS, cv=GroupKFold(3), **BY_ERROR),
        make_pipeline(GridSearchCV(*NEIGHBOURS, cv=RowFolds(3, shuffle=True), **BY_ERROR)),
    ],
)
def test_inner_loops_inherit_the_groups(model, routing):
    X, y, groups = clustered()
    with sklearn.config_context(enable_metadata_routing=routing):
        result = cross_validate(model, X, y, cv=GroupKFold(4), groups=groups, rng=0)
    assert result.estimate == pytest.approx(1.047, abs=1e-3)  # picking one neighbour gives 3.134


@pytest.mark.parametrize(
    "search", [Tuned, lambda *a, **k: GridSearchCV(*a, error_score="raise", **k)]
)
@pytest.mark.parametrize("inner", [3, RowFolds(3)])
def test_inner_loops_inherit_the_time(search, inner):
    X, y = regression()
    model = make_pipeline(search(Forecaster(), {"which": [1, 2]}, cv=inner))
    assert np.isfinite(cross_validate(model, X, y, cv=3, time=X[:, 0]).estimate)
    with pytest.raises(InputError, match="AssertionError"):
        cross_validate(model, X, y, cv=3)


def test_inner_loops_never_test_on_a_copy_of_a_training_row():
    r = R(0)
    X, y, rows = r.normal(size=(100, 3)), r.integers(0, 2, 100), r.integers(0, 100, 100)
    model = Tuned(KNeighborsClassifier(), {"n_neighbors": [1]}, cv=5, metric="accuracy")
    data = dataset_for([model], X, y, nan_policy="raise")
    assert model.fit(X[rows], y[rows]).result_.estimate > 0.65
    assert fit_clone(model, data, 0, rows).result_.estimate < 0.6
    data = dataset_for([LassoCV()], X, y, nan_policy="raise")
    for train, test in fit_clone(LassoCV(), data, 0, rows).cv:
        assert not set(rows[train]) & set(rows[test])


def test_an_inner_loop_yields_to_a_design_that_its_cv_cannot_serve():
    X, y, groups = clustered()

    def scheme(cv, **design):
        return Tuned(Ridge(), {"alpha": [1]}, cv=cv).fit(X, y, **design).result_.scheme

    assert scheme("gcv", groups=groups) == "leave-one-group-out"
    assert scheme(10, groups=groups % 3) == "3-fold cross-validation"
    assert scheme("loo", time=groups).startswith("5 forward splits")


def test_inner_loops_inherit_the_weights():
    X, y = regression()
    options = {"weights": R(1).exponential(size=60), "cv": 3, "rng": 0}
    expected = cross_validate(Ridge(2), X, y, **options).estimate
    for search in (Tuned, GridSearchCV):
        model = search(make_pipeline(FunctionTransformer(), Ridge()), {"ridge__alpha": [2]}, cv=2)
        assert cross_validate(model, X, y, **options).estimate == pytest.approx(expected)
