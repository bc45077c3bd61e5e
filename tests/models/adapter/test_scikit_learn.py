"""Precomputed kernels, text, and scikit-learn's configuration and routing."""

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestRegressor, VotingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.metrics import get_scorer, pairwise_distances
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import refold
from refold import InputError
from refold.engine.run import run

N, FOLDS = 60, KFold(3)
_r = np.random.default_rng(0)
X = pd.DataFrame(_r.normal(size=(N, 3)) * [1, 5, 0.2], columns=list("abc"))
Y = (X.a + X.b / 5 + _r.normal(size=N)).to_numpy()
WEIGHTS = _r.exponential(size=N) * (1 + 5 * (X.a > 0).to_numpy())
KERNEL = X.to_numpy() @ X.to_numpy().T
HOLED = np.where(np.arange(N) == 4, np.nan, Y)


def held_out(model, features=X, y=Y, **options):
    return refold.cross_validate(model, features, y, cv=FOLDS, **options).predictions


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.mark.parametrize("form", [np.array, pd.DataFrame, np.ndarray.tolist])
@pytest.mark.parametrize("cv", [3, "oob", ".632"])
def test_a_row_left_out_of_a_kernel_takes_its_column_along(form, cv):
    options = {"cv": cv, "nan_policy": "omit", "rng": 0}
    options |= {} if cv == 3 else {"n_resamples": 4}
    given = refold.cross_validate(KernelRidge(kernel="precomputed"), form(KERNEL), HOLED, **options)
    computed = refold.cross_validate(KernelRidge(kernel="linear"), X, HOLED, **options)
    assert given.estimate == pytest.approx(computed.estimate)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.EfficiencyWarning")
def test_distances_may_be_sparse():
    distances = sparse.csr_array(pairwise_distances(X) + 1)
    given = held_out(KNeighborsRegressor(metric="precomputed"), distances, HOLED, nan_policy="omit")
    computed = held_out(KNeighborsRegressor(), X, HOLED, nan_policy="omit")
    assert given == pytest.approx(computed, nan_ok=True)


def test_a_kernel_serves_every_verb_that_cross_validates():
    def results(kernel, features):
        model, grid = KernelRidge(kernel=kernel), {"alpha": [0.1, 100]}
        options = {"cv": 3, "nan_policy": "omit", "rng": 0, "groups": np.arange(N) % 12}
        models = {
            "constant": DummyRegressor(),
            "nested": refold.Tuned(model, grid, cv=2, random_state=0),
            "searched": make_pipeline(GridSearchCV(model, grid, cv=KFold(2))),
        }
        tested = refold.permutation_test_model(model, features, HOLED, n_resamples=3, **options)
        return [
            *refold.compare(models, features, HOLED, **options).estimate,
            *refold.tune(model, grid, features, HOLED, **options).scores,
            *tested.null_distribution,
        ]

    assert results("precomputed", KERNEL) == pytest.approx(results("linear", X))


def test_each_candidate_of_a_grid_decides_whether_x_is_a_kernel():
    grid = {"kernel": ["linear", "precomputed"]}
    search = GridSearchCV(KernelRidge(), grid, cv=FOLDS, scoring="neg_mean_squared_error")
    expected = -search.fit(KERNEL, Y).cv_results_["mean_test_score"]
    assert refold.tune(KernelRidge(), grid, KERNEL, Y, cv=FOLDS).scores == pytest.approx(expected)


def test_a_grid_that_makes_x_a_kernel_also_drops_the_columns_of_omitted_rows():
    options = {"cv": FOLDS, "nan_policy": "omit"}
    given = refold.tune(KernelRidge(), {"kernel": ["precomputed"]}, KERNEL, HOLED, **options)
    assert given.scores == pytest.approx(
        refold.tune(KernelRidge(), {"kernel": ["linear"]}, X, HOLED, **options).scores
    )


def test_a_kernel_that_is_not_square_is_refused():
    with pytest.raises(InputError, match="a column for each of its 60 rows, but has 3"):
        held_out(KNeighborsRegressor(metric="precomputed"))


def by_name(*columns):
    return make_column_transformer((StandardScaler(), list(columns)))


@pytest.mark.parametrize("backend", [None, "threading"])
def test_workers_have_the_configuration(backend):
    model = make_pipeline(StandardScaler(), by_name("a", "b"), Lasso(0.1))
    workers = joblib.parallel_config(**{"backend": backend} if backend else {})
    with sklearn.config_context(transform_output="pandas"), workers:
        assert held_out(model, n_jobs=2) == pytest.approx(cross_val_predict(model, X, Y, cv=FOLDS))
    found = run(lambda _: sklearn.get_config(), 2, compiled=False, n_jobs=2)
    assert list(found) == [sklearn.get_config()] * 2  # workers that are used again forget it


def test_the_engines_own_threads_have_the_configuration():
    with sklearn.config_context(working_memory=7):
        found = run(lambda _: sklearn.get_config(), 4, compiled=True, n_jobs=2, item_bytes=2**24)
        assert [config["working_memory"] for config in found] == [7] * 4


@pytest.mark.parametrize("output", ["pandas", "polars"])
@pytest.mark.parametrize("last", [Ridge(), refold.Linear(), KNeighborsRegressor()], ids=repr)
def test_shortcuts_hold_when_steps_return_frames(last, output):
    model = make_pipeline(StandardScaler(), last)
    with sklearn.config_context(transform_output=output):
        assert held_out(model) == pytest.approx(cross_val_predict(model, X, Y, cv=FOLDS))


def score_where_a_is_positive(model, features, y):
    return model.score(features[features["a"] > 0], y[features["a"] > 0])


STEPS = Pipeline([("first", "passthrough"), ("last", Ridge())])


@pytest.mark.parametrize(
    "search",
    [
        GridSearchCV(STEPS, {"first": [by_name("c"), by_name("a", "b")]}),
        GridSearchCV(STEPS, [{"first": (by_name("c"),)}, {"first": [make_pipeline(by_name("a"))]}]),
        GridSearchCV(Ridge(), {"alpha": [1e4, 1]}, scoring=score_where_a_is_positive),
    ],
)
def test_names_reach_whatever_may_read_them(search):
    search = clone(search).set_params(cv=2, error_score="raise")
    assert held_out(search) == pytest.approx(cross_val_predict(search, X, Y, cv=FOLDS))
    bagged = refold.Bagging(search, 2, random_state=0).fit(X, Y)
    assert list(bagged.estimators_[0].feature_names_in_) == list(X)


def test_steps_in_another_librarys_grid_are_seeded_and_may_fill_missing_values():
    grid = {"first": [SimpleImputer()], "last": [RandomForestRegressor(2)]}
    search, holed = GridSearchCV(STEPS, grid, cv=2), X.mask(np.eye(N, 3, dtype=bool))
    first, again, other = (held_out(search, holed, rng=seed).tolist() for seed in (0, 0, 1))
    assert first == again != other


def asking(model, wanted):
    return model.set_fit_request(sample_weight=wanted)


def searched(model, weighted_score):
    scorer = get_scorer("neg_mean_squared_error").set_score_request(sample_weight=weighted_score)
    return GridSearchCV(model, {"alpha": np.geomspace(1, 300, 8)}, cv=2, scoring=scorer)


@pytest.mark.parametrize(
    "make",
    [
        lambda: asking(Ridge(30), True),
        lambda: asking(Ridge(30), False),
        lambda: asking(refold.Linear(), False),
        lambda: asking(DecisionTreeRegressor(max_depth=2, random_state=0), False),
        lambda: make_pipeline(asking(StandardScaler(), True), asking(Ridge(30), True)),
        lambda: make_pipeline(asking(StandardScaler(), True), asking(Ridge(30), False)),
        lambda: make_pipeline(asking(StandardScaler(), False), asking(Lasso(0.1, tol=1e-12), True)),
        lambda: make_pipeline(
            make_column_transformer((asking(StandardScaler(), True), ["a", "b"])),
            asking(Ridge(30), False),
        ),
        lambda: VotingRegressor([("a", asking(Ridge(), True)), ("b", asking(Lasso(), False))]),
        lambda: VotingRegressor([("a", asking(Ridge(), False))]),
        lambda: searched(asking(Ridge(), False), True),
        lambda: searched(asking(Ridge(), True), False),
    ],
)
@pytest.mark.usefixtures("routing")
def test_requests_for_weights_are_obeyed(make):
    def by_hand(rows):
        voters = [("only", make()), ("idle", asking(DummyRegressor(), True))]
        routed = VotingRegressor(voters, weights=[1, 0])  # which passes on what is requested
        return routed.fit(X.iloc[rows], Y[rows], sample_weight=WEIGHTS[rows])

    found = held_out(make(), weights=WEIGHTS)
    for train, test in FOLDS.split(X):
        assert found[test] == pytest.approx(by_hand(train).predict(X.iloc[test]))
    tuned = refold.Tuned(Pipeline([("only", make())]), {"verbose": [False]}, cv=2)
    assert tuned.fit(X, Y, WEIGHTS).predict(X) == pytest.approx(by_hand(np.arange(N)).predict(X))
    assert held_out(tuned, weights=WEIGHTS) == pytest.approx(found)


@pytest.mark.usefixtures("routing")
def test_requests_that_are_unset_or_aliased_mean_what_they_mean_without_routing():
    def model(ridge):
        grid = {"ridge__alpha": [30]}
        return GridSearchCV(make_pipeline(StandardScaler(), ridge), grid, cv=2, scoring="r2")

    with sklearn.config_context(enable_metadata_routing=False):
        expected = held_out(model(Ridge()), weights=WEIGHTS)
    assert expected != pytest.approx(held_out(model(Ridge())))
    for ridge in (Ridge(), asking(Ridge(), True), asking(Ridge(), "fit_weight")):
        assert held_out(model(ridge), weights=WEIGHTS) == pytest.approx(expected)


@pytest.mark.usefixtures("routing")
def test_bagged_trees_obey_a_request():
    def bagged(tree, **options):
        return refold.Bagging(tree, 3, random_state=0).fit(X, Y, **options).predict(X).tolist()

    tree = DecisionTreeRegressor(max_depth=2)
    assert bagged(tree) == bagged(asking(clone(tree), False), weights=WEIGHTS)
    assert bagged(tree) != bagged(asking(clone(tree), True), weights=WEIGHTS)


def test_a_split_that_the_linear_shortcut_refits_takes_weights_with_routing_on():
    table = X.assign(level=np.where(np.arange(N) == 7, "rare", np.where(X.c > 0, "up", "down")))
    expected = held_out(refold.Linear(), table, weights=WEIGHTS)
    with sklearn.config_context(enable_metadata_routing=True):
        result = refold.cross_validate(refold.Linear(), table, Y, cv=FOLDS, weights=WEIGHTS)
    assert "refitting" not in result.path and result.predictions == pytest.approx(expected)


def test_requests_count_only_while_routing_is_on():
    with sklearn.config_context(enable_metadata_routing=True):
        model = asking(Lasso(0.1), False)
    assert held_out(model, weights=WEIGHTS) == pytest.approx(held_out(Lasso(0.1), weights=WEIGHTS))


TEXTS = pd.DataFrame({"review": np.where(Y > 0, "good film", "bad film"), "liked": Y > 0})
READER = make_pipeline(TfidfVectorizer(), LogisticRegression())
VERBS = [
    lambda model, *data: refold.cross_validate(model, *data, cv=2),
    lambda model, *data: refold.tune(model, {"C": [1]}, *data, cv=2),
    lambda model, *data: refold.permutation_test_model(model, *data, cv=2, n_resamples=2),
    lambda model, *data: refold.bootstrap_model(model, *data, n_resamples=9, rng=0),
    lambda model, *data: refold.Bagging(model, 2).fit(*data),
    lambda model, *data: refold.Tuned(model, {"C": [1]}, cv=2).fit(*data),
]


@pytest.mark.parametrize("verb", VERBS)
def test_a_table_given_to_a_vectorizer_is_refused_with_remedies_that_work(verb):
    with pytest.raises(InputError, match=r"X=data\['review'\].*make_column_transformer"):
        verb(READER, TEXTS, "liked")
    verb(READER, TEXTS["review"], TEXTS["liked"])
    picking = make_column_transformer((TfidfVectorizer(), "review"))
    verb(make_pipeline(picking, LogisticRegression()), TEXTS, "liked")


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize("steps", [(), (StandardScaler(),)])
def test_text_given_to_a_model_of_numbers_is_named(verb, steps):
    with pytest.raises(InputError, match=r"not numbers in 'review'.*OneHotEncoder"):
        verb(make_pipeline(*steps, LogisticRegression()), TEXTS.assign(a=X.a), "liked")


@pytest.mark.parametrize("model", [DecisionTreeRegressor(), GridSearchCV(Ridge(), {"alpha": [1]})])
def test_text_is_named_in_bags_of_any_model(model):
    with pytest.raises(InputError, match="not numbers in 'other'"):
        refold.Bagging(model, 2).fit(X.assign(other=TEXTS["review"]), Y)


def test_dates_are_named_too():
    with pytest.raises(InputError, match="not numbers in 'day'"):
        held_out(Ridge(), X.assign(day=pd.date_range("2024-01-01", periods=N)))


def test_another_fault_is_not_blamed_on_text():
    picking = make_column_transformer((TfidfVectorizer(), "review"))
    with pytest.raises(InputError, match="'C' parameter"):
        VERBS[2](
            Pipeline([("all", make_pipeline(picking, LogisticRegression(C=-1)))]), TEXTS, "liked"
        )
