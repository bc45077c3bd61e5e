"""The design reaches cross-validation that runs inside another library's search or ensemble."""

import pickle

import numpy as np
import pytest
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    AdaBoostRegressor,
    BaggingClassifier,
    BaggingRegressor,
    StackingRegressor,
    VotingRegressor,
)
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import RFECV
from sklearn.linear_model import LassoCV, Ridge, RidgeCV
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    TunedThresholdClassifierCV,
    cross_val_score,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, TargetEncoder

import refold
from refold import InputError
from refold.models.adapter.fitting import dataset_for, fit_clone

N = 144
FIRM, YEAR = np.arange(N) % 12, np.arange(N) // 12
_r = np.random.default_rng(0)
X = np.c_[FIRM, YEAR, _r.normal(size=N)]
Y = X[:, 2] + _r.normal(size=N)
DESIGNS = {
    "groups": {"groups": FIRM},
    "time": {"time": YEAR},
    "crossed": {"groups": [FIRM, YEAR]},
}
SEEN = []  # for each score of a Witness, the features that it was fitted to and scored on


class Witness(RegressorMixin, BaseEstimator):
    def __init__(self, which=0):
        self.which = which

    def fit(self, X, y):
        self.trained_on_ = X
        return self

    def predict(self, X):
        return X[:, 2]

    def score(self, X, y):
        SEEN.append((self.trained_on_, X))
        return 0.0


class Grouped(Witness):
    def fit(self, X, y, groups=None):
        SEEN.append((X[:, 0], groups))
        return super().fit(X, y)


class Remembering(GaussianNB):
    def fit(self, X, y):
        self.trained_on_ = X
        return super().fit(X, y)


def witnessed(model, X, y):
    return Witness.score(model, X, y)


BY_WITNESS = {"metric": witnessed, "greater_is_better": True}


def leaks(design, train, test):
    if design == "time":
        return train[:, 1].max() >= test[:, 1].min()
    columns = [0, 1] if design == "crossed" else [0]
    return any(set(train[:, column]) & set(test[:, column]) for column in columns)


def fitted(model, design, y=Y):
    SEEN.clear()
    return fit_clone(model, dataset_for([model], X, y, nan_policy="raise", **design), 0)


def outer_search(inner):
    pipeline = Pipeline([("first", FunctionTransformer()), ("inner", inner)])
    return GridSearchCV(pipeline, {"first__validate": [True]}, cv=2, scoring="r2")


def encoding_firms():
    return make_column_transformer((TargetEncoder(), [0]), remainder="passthrough")


WRAPPERS = {
    "search": outer_search,
    "bags": lambda inner: BaggingRegressor(inner, 2),
    "vote of searches": lambda inner: VotingRegressor([("only", outer_search(inner))]),
}


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_search_inside_a_search_or_ensemble_respects_the_design(wrapper, design):
    model = WRAPPERS[wrapper](GridSearchCV(Witness(), {"which": [0]}, cv=2, error_score="raise"))
    fitted(model, {})
    assert any(leaks(design, *pair) for pair in SEEN)
    fitted(model, DESIGNS[design])
    assert len(SEEN) >= 4 and not any(leaks(design, *pair) for pair in SEEN)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: CalibratedClassifierCV(inner, cv=2),
        lambda inner: CalibratedClassifierCV(inner, cv=2, ensemble=False),
        lambda inner: TunedThresholdClassifierCV(inner, cv=2),
        lambda inner: RFECV(inner, cv=2, importance_getter=lambda model: np.ones(3), step=3),
        lambda inner: BaggingClassifier(inner, 2),
        lambda inner: HalvingGridSearchCV(
            inner, {"n_jobs": [1]}, cv=2, min_resources=100, scoring="f1"
        ),
    ],
)
@pytest.mark.parametrize("search", [GridSearchCV, refold.Tuned])
def test_groups_reach_a_search_inside_the_wrappers_of_classifiers(search, wrap):
    scoring = {"scoring": witnessed} if search is GridSearchCV else BY_WITNESS
    model = wrap(search(Remembering(), {"var_smoothing": [0.1]}, cv=2, **scoring))
    fitted(model, DESIGNS["groups"], Y > 0)
    pairs = [(train, test) for train, test in SEEN if train.shape[1] == 3]
    assert pairs and not any(leaks("groups", *pair) for pair in pairs)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_an_estimator_that_names_groups_gets_those_of_its_own_rows(wrapper):
    fitted(WRAPPERS[wrapper](Grouped()), DESIGNS["groups"])
    assert SEEN and all(np.array_equal(*pair) for pair in SEEN)


@pytest.mark.parametrize("model", [Grouped(), make_pipeline(Grouped()), outer_search(Grouped())])
def test_a_fit_that_takes_one_grouping_is_refused_crossed_ones(model):
    with pytest.raises(InputError, match="only one grouping can reach the fit of Grouped"):
        fitted(model, DESIGNS["crossed"])


def test_refolds_own_search_gets_both_groupings():
    class Predicting(Witness):
        def predict(self, X):
            if not SEEN or SEEN[-1][0] is not self.trained_on_:  # reference rows come second
                self.score(X, None)
            return X[:, 2]

    search = refold.Tuned(Predicting(), {"which": [0]}, cv=2)
    fitted(make_pipeline(search), DESIGNS["crossed"])
    assert SEEN and not any(leaks("crossed", *pair) for pair in SEEN)


def test_a_fitted_model_with_routed_splits_is_still_an_ordinary_model():
    model = fitted(BaggingRegressor(LassoCV(), 2), DESIGNS["groups"])
    assert pickle.loads(pickle.dumps(model)).predict(X) == pytest.approx(model.predict(X))
    assert clone(model.estimators_[0]).fit(X[:50], Y[:50]).coef_[2] > 0.5


@pytest.mark.parametrize(
    "model",
    [
        StackingRegressor([("lasso", LassoCV())], cv=2),
        outer_search(make_pipeline(encoding_firms(), LassoCV())),
        outer_search(VotingRegressor([("a", LassoCV()), ("b", AdaBoostRegressor(n_estimators=2))])),
        GridSearchCV(Pipeline([("last", LassoCV())]), {"last": [Ridge()]}, error_score="raise"),
    ],
)
def test_a_model_that_routing_cannot_serve_still_fits(model):
    assert fitted(model, DESIGNS["groups"]).score(X, Y) > 0.3


@pytest.mark.parametrize("options", [{"store_cv_results": True}, {"alpha_per_target": True}])
def test_ridge_cv_takes_groups_whatever_it_was_to_keep_of_leave_one_out(options):
    model = fitted(RidgeCV([1, 30, 1000], **options), DESIGNS["groups"])
    assert not any(leaks("groups", X[train], X[test]) for train, test in model.cv)
    scoring = {"cv": model.cv, "scoring": "neg_mean_squared_error"}
    scores = [cross_val_score(Ridge(alpha), X, Y, **scoring).mean() for alpha in model.alphas]
    assert model.best_score_ == pytest.approx(max(scores))
