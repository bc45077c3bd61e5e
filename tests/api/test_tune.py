"""`tune`: scoring a grid, picking the winner, and correcting its score."""

import json
from typing import ClassVar

import numpy as np
import pytest
from scipy import stats
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import refold
from refold import InputError, KFold, Linear, cross_validate, tune

R = np.random.default_rng
AUTO = refold.load_example("auto")[["mpg", "horsepower"]]


def regression(n=60, seed=0):
    r = R(seed)
    X = r.normal(size=(n, 3))
    return X, X[:, 0] + r.normal(size=n)


class Counted(TransformerMixin, BaseEstimator):
    fits: ClassVar = []

    def __init__(self, power=1):
        self.power = power

    def fit(self, X, y):
        self.fits.append(len(X))
        return self

    def transform(self, X):
        return X**self.power


class Column(RegressorMixin, BaseEstimator):
    """Predicts one column of X, whatever it was fitted to."""

    def __init__(self, which=0):
        self.which = which

    def fit(self, X, y):
        self.seen_ = X
        return self

    def predict(self, X):
        return X[:, self.which]


def test_scores_and_winner_match_grid_search():
    X, y = regression()
    model, cv = make_pipeline(StandardScaler(), Lasso(tol=1e-12)), KFold(5, rng=0)
    grid = {"lasso__alpha": [1, 0.1, 0.01], "standardscaler": [MinMaxScaler(), "passthrough"]}
    peer = GridSearchCV(model, grid, cv=cv, scoring="neg_mean_squared_error").fit(X, y)
    result = tune(model, grid, X, y, cv=cv)
    np.testing.assert_allclose(result.scores, -peer.cv_results_["mean_test_score"])
    assert result.best_index == peer.best_index_
    np.testing.assert_allclose(result.model.predict(X), peer.predict(X))


def test_unchanged_leading_steps_are_fitted_once_a_fold():
    Counted.fits.clear()
    grid = {"alpha": [0.1, 1, 10], "power": [1, 2]}
    tune(make_pipeline(Counted(), Lasso()), grid, *regression(), cv=5)
    assert Counted.fits == [48] * 10 + [60]


def test_a_step_that_writes_to_its_input_harms_neither_other_candidates_nor_the_data():
    X, y = regression()
    grid = {"kw_args": [{"by": 2}, {"by": 3}]}
    in_place, pure = (
        tune(make_pipeline(FunctionTransformer(times), Lasso()), grid, X, y, rng=0).scores
        for times in (lambda X, by: np.multiply(X, by, out=X), lambda X, by: X * by)
    )
    np.testing.assert_equal((in_place, X), (pure, regression()[0]))


@pytest.mark.parametrize("degrees", [range(1, 11), range(10, 0, -1)])
def test_one_standard_error_rule_takes_the_simplest_in_any_order(degrees):
    picks = [
        tune(Linear(), {"degree": degrees}, AUTO, "mpg", cv="loo", rule=rule).best_params
        for rule in ("best", "1se")
    ]
    assert picks == [{"degree": 7}, {"degree": 2}]


@pytest.mark.parametrize("metric", ["rmse", "r2"])
def test_one_standard_error_rule_follows_the_textbook(metric):
    sizes = np.arange(1, 30)
    options = {"rule": "1se", "simpler": {"min_samples_leaf": "high"}, "metric": metric, "cv": 3}
    result = tune(
        DecisionTreeRegressor(), {"min_samples_leaf": sizes}, *regression(), rng=0, **options
    )
    losses = result.scores * (-1 if metric == "r2" else 1)
    near = losses <= losses.min() + result.score_errors[losses.argmin()]
    assert result.best_params == {"min_samples_leaf": sizes[near].max()}


def test_the_winners_estimate_is_free_of_the_luck_that_picked_it():
    """Each of 30 columns of noise has an error of exactly 1."""
    grid = {"which": range(30)}
    results = [
        tune(Column(), grid, R(i).normal(size=(50, 30)), np.zeros(50), cv=2, rng=i)
        for i in range(40)
    ]
    assert np.mean([result.scores.min() for result in results]) < 0.7
    assert np.mean([result.estimate for result in results]) == pytest.approx(1, abs=0.06)


def test_a_clear_winner_needs_no_correction():
    result = tune(Ridge(), {"alpha": [1, 1e9]}, AUTO, "mpg", rng=0)
    alone = cross_validate(Ridge(), AUTO, "mpg", rng=0)
    assert result.estimate == pytest.approx(alone.estimate)
    np.testing.assert_allclose(result.confidence_interval, alone.confidence_interval)


def test_random_search_repeats_and_never_lists_a_vast_grid():
    def drawn(grid):
        return tune(Ridge(), grid, *regression(), n_candidates=6, cv=3, rng=0).candidates

    spread = {"alpha": stats.loguniform(0.1, 10), "fit_intercept": [True, False]}
    assert drawn(spread) == drawn(spread)
    assert len({params["alpha"] for params in drawn({"alpha": range(10**12)})}) == 6


def test_a_grid_too_vast_to_number_is_still_sampled():
    grid = {"alpha": range(10**12), "max_iter": range(1, 10**12)}
    drawn = tune(Ridge(), grid, *regression(), n_candidates=6, cv=3, rng=0).candidates
    assert [list(params) for params in drawn] == [["alpha", "max_iter"]] * 6
    assert len({value for params in drawn for value in params.values()}) == 12


@pytest.mark.parametrize("n_candidates", [None, 3])
def test_candidates_keep_the_order_of_the_grid_and_the_last_name_changes_fastest(n_candidates):
    grid = {"tol": [0.2, 0.1], "alpha": np.array([3, 1])}
    result = tune(Ridge(), grid, *regression(), n_candidates=n_candidates, cv=3, rng=0)
    tried = [tuple(params.values()) for params in result.candidates]
    assert tried == [pair for pair in [(0.2, 3), (0.2, 1), (0.1, 3), (0.1, 1)] if pair in tried]
    assert len(tried) == (n_candidates or 4) and type(tried[0][1]) is int


@pytest.mark.parametrize("model", [Linear(), Ridge(), Lasso()], ids=repr)
def test_a_failing_candidate_is_reported_and_never_wins(model):
    result = tune(model, {"alpha": [-1, 0.1, 1e3]}, *regression(), rng=0)
    assert result.best_params == {"alpha": 0.1} and list(result.failures) == [0]
    assert np.isnan(result.scores[0]) and "failed" in result.notes[0]


@pytest.mark.parametrize(("higher", "expected"), [(False, 1), (True, 1e9)])
def test_a_function_ranks_in_the_direction_given(higher, expected):
    options = {"metric": lambda a, b: np.abs(a - b).mean(), "greater_is_better": higher}
    result = tune(Ridge(), {"alpha": [1, 1e9]}, AUTO, "mpg", **options)
    assert result.best_params == {"alpha": expected} and (result.scores > 0).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"grid": {}}, "empty"),
        ({"grid": {"alpha": 1}}, "list of values"),
        ({"grid": {"alpha": []}}, "list of values"),
        ({"grid": {"alhpa": [1]}}, "Did you mean 'alpha'"),
        ({"grid": {"alpha": range(10**9)}}, "past the limit"),
        ({"grid": {"alpha": stats.uniform()}}, "n_candidates"),
        ({"grid": {"alpha": [-1, -2]}}, "Every candidate failed"),
        ({"grid": {"tol": [0.1, 0.2]}, "rule": "1se"}, "simpler="),
        ({"metric": lambda a, b: 0.0}, "greater_is_better"),
    ],
)
def test_a_bad_search_is_refused_with_its_cause(changes, message):
    with pytest.raises(InputError, match=message):
        tune(**{"model": Ridge(), "grid": {"alpha": [1]}, "X": AUTO, "y": "mpg", **changes})


@pytest.mark.parametrize(
    ("grid", "scale"),
    [
        ({"alpha": np.logspace(-2, 3, 6), "fit_intercept": [True, False]}, "log"),
        ({"solver": ["svd", "lsqr"]}, "linear"),
    ],
)
def test_a_search_converts_and_its_picture_marks_the_choice(grid, scale):
    result = tune(Ridge(), grid, *regression(), rng=0)
    assert json.loads(json.dumps(result.to_dict()))["best_params"] == result.best_params
    assert result.to_frame().chosen.argmax() == result.best_index
    ax = result.plot()
    (mark,) = [line for line in ax.lines if line.get_label() == "chosen"]
    assert result.scores[result.best_index] in mark.get_xydata() and ax.get_xscale() == scale


def test_a_candidate_that_the_metric_cannot_score_does_not_end_the_search():
    x = np.linspace(-3, 3, 40)
    result = tune(Linear(), {"degree": [1, 0]}, x, np.exp(x), metric="neg_mean_poisson_deviance")
    assert list(result.failures) == [0]
    assert result.best_params == {"degree": 0}


def test_steps_in_the_grid_decide_whether_missing_features_pass():
    x = np.arange(30.0)
    model = Pipeline([("fill", "passthrough"), ("fit", Linear())])
    grid = {"fill": [SimpleImputer(strategy=strategy) for strategy in ("constant", "mean")]}
    result = tune(model, grid, np.where(x == 15, np.nan, x), x, rng=0)
    assert result.best_index == 1
