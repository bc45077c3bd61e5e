import json
from typing import ClassVar

import numpy as np
import pytest
import sklearn
from scipy import stats
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin
from sklearn.ensemble import VotingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, LassoCV, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.model_selection import KFold as RowFolds
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

import refold
from refold import InputError, KFold, Linear, Tuned, compare, cross_validate, tune
from refold.models.adapter.fitting import dataset_for, fit_clone

R = np.random.default_rng
AUTO = refold.load_example("auto")[["mpg", "horsepower"]]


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


class Forecaster(Column):
    """Its first column is the time, and it fails if asked about the past."""

    def predict(self, X):
        assert self.seen_[:, 0].max() < X[:, 0].min()
        return super().predict(X)


def test_scores_and_winner_match_grid_search():
    X, y = regression()
    model, cv = make_pipeline(StandardScaler(), Lasso()), KFold(5, rng=0)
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


@parametrize_with_checks(
    [Tuned(Ridge(), {"alpha": [1, 2]}, cv=2), Tuned(LogisticRegression(), {"C": [1]}, cv=2)]
)
def test_tuned_passes_the_estimator_checks(estimator, check):
    check(estimator)


def test_a_difference_is_a_paired_t_test_with_twice_the_variance():
    models = {"line": Linear(), "curve": Linear(degree=2)}
    result = compare(models, AUTO, "mpg", rng=0)
    line, curve = (
        (cross_validate(m, AUTO, "mpg", rng=0).predictions - AUTO.mpg) ** 2 for m in models.values()
    )
    t = stats.ttest_rel(curve, line)
    assert (result.best, result.pairs) == ("curve", ("curve - line",))
    assert result.difference == pytest.approx(np.mean(curve - line))
    assert result.pvalue == pytest.approx(2 * stats.t.sf(abs(t.statistic) / np.sqrt(2), t.df))
    assert np.ptp(result.difference_interval) == pytest.approx(
        np.ptp(t.confidence_interval()) * np.sqrt(2)
    )


def test_models_that_differ_only_by_rounding_do_not_differ():
    result = compare({"a": Linear(), "b": Linear(scale=True), "c": Ridge(0)}, AUTO, "mpg")
    assert result.pvalue.tolist() == [1, 1]
    exact = compare({"a": Linear(), "b": Linear(degree=3)}, AUTO.mpg, 0.3 * AUTO.mpg, metric="rmse")
    assert exact.pvalue == 1


def test_a_failing_model_is_reported_and_the_rest_are_compared():
    models = {"broken": Lasso(-1), "line": Linear(), "curve": Linear(degree=2)}
    result = compare(models, AUTO, "mpg", metric=["r2", "mae"], baseline="curve", rng=0)
    assert (result.best, list(result.failures)) == ("curve", ["broken"])
    assert (
        np.isnan(result.difference[0]).all()
        and result.difference[1, 0] < 0 < result.difference[1, 1]
    )
    assert "failed" in repr(result) and len(result.to_frame()) == 6
    assert [tick.get_text() for tick in result.plot().get_yticklabels()] == [
        "broken (failed)",
        "line",
    ]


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
