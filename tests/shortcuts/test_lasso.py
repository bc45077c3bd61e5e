"""The lasso shortcut through the public verbs, against scikit-learn's own fits."""

import pickle
from functools import wraps

import cloudpickle
import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import SimpleImputer
from sklearn.linear_model import ElasticNet, Lasso, LogisticRegression, enet_path, lars_path
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, OneHotEncoder, StandardScaler

import refold
from refold.shortcuts import registry
from refold.shortcuts.contract import Declined
from refold.shortcuts.lasso.grid import Penalties
from refold.shortcuts.lasso.logistic import _ProximalNewton
from refold.shortcuts.lasso.replay import can_replay
from refold.shortcuts.lasso.solver import Quadratic, solve_path

TIGHT = {"tol": 1e-11, "max_iter": 100_000}
SAGA = {"solver": "saga", "tol": 1e-8, "max_iter": 20_000}
LIBLINEAR = {"solver": "liblinear", "tol": 1e-8, "max_iter": 1000}
ALPHAS = {"alpha": [0.02, 5.0, 0.3]}


def regression(n=60, p=6, shared=0.5):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p)) + shared * rng.normal(size=(n, 1)) + 0.5
    return X, X[:, :3] @ [2, -1, 1] + rng.normal(size=n)


def classes(n=60, p=4, names=("no", "yes")):
    X, y = regression(n, p)
    cuts = np.quantile(y, np.linspace(0.2, 1, len(names) + 1)[1:-1])
    return X, np.array(names)[np.digitize(y, cuts)]


@pytest.fixture
def fits(monkeypatch):
    """The models that are really fitted."""
    made = []
    can_replay(Lasso())  # which makes a fit of its own, once in a process
    for kind in (ElasticNet, LogisticRegression):

        @wraps(kind.fit)
        def counted(model, *arguments, fit=kind.fit, **options):
            made.append(model)
            return fit(model, *arguments, **options)

        monkeypatch.setattr(kind, "fit", counted)
    return made


def refitting(verb, *arguments, **options):
    def decline(*_):
        raise Declined("switched off")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "_first", decline)
        result = verb(*arguments, **options)
    assert "switched off" in result.path
    return result


def check_search(model, grid, X, y, fits, route, most_fits=2, rtol=1e-6, **options):
    """One fit checks the solver, and one is the winner."""
    options = {"cv": 3, "rng": 0} | options
    found = refold.tune(model, grid, X, y, **options)
    assert found.path == f"lasso shortcut ({route})"
    assert len(fits) <= most_fits
    expected = refitting(refold.tune, model, grid, X, y, **options)
    np.testing.assert_allclose(found.scores, expected.scores, rtol=rtol)
    np.testing.assert_allclose(found.confidence_interval, expected.confidence_interval, 100 * rtol)
    return found, expected


def dense(path, n_terms):
    table = np.zeros((n_terms, path.coefficients.shape[1]))
    table[path.terms] = path.coefficients
    return table


@pytest.mark.parametrize(("n", "p"), [(200, 120), (60, 400)])
@pytest.mark.parametrize("is_gram", [False, True])
def test_the_solver_meets_the_exact_path_from_near_and_far(n, p, is_gram):
    X, y = regression(n, p, shared=2)
    knots, _, exact = lars_path(X, y, method="lasso", alpha_min=2e-3)
    alphas = np.geomspace(knots[0], 2e-3, 30)
    expected = np.array([np.interp(alphas, knots[::-1], each[::-1]) for each in exact])
    matrix, target = (X.T @ X, X.T @ y) if is_gram else (X.T.copy(), y)
    quadratic = Quadratic(matrix, target, is_gram, np.linalg.norm(y), 0, False)
    for chosen in (slice(None), slice(None, None, 9), slice(-1, None)):
        path = solve_path(quadratic, n * alphas[chosen], 0 * alphas[chosen])
        np.testing.assert_allclose(dense(path, p), expected[:, chosen], atol=1e-5)


@pytest.mark.parametrize("ratio", [0.02, 0.5])  # the first keeps more terms than the factor holds
@pytest.mark.parametrize("positive", [False, True])
def test_the_solver_follows_a_falling_ridge_penalty(ratio, positive):
    X, y = regression(25, 200, shared=0)
    settings = {"l1_ratio": ratio, "positive": positive, **TIGHT}
    alphas, expected, _ = enet_path(X, y, alphas=np.geomspace(100, 0.2, 20), **settings)
    quadratic = Quadratic(X.T.copy(), y, False, np.linalg.norm(y), 0, positive)
    for chosen in (slice(None), slice(-1, None)):
        path = solve_path(quadratic, *np.outer([ratio, 1 - ratio], 25 * alphas[chosen]))
        np.testing.assert_allclose(dense(path, 200), expected[:, chosen], atol=1e-6)


@pytest.mark.parametrize(("p", "route"), [(6, "cross-products"), (90, "active sets")])
@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, pl.DataFrame])
def test_a_grid_over_both_penalties_with_a_scaler_groups_and_weights(p, route, container, fits):
    X, y = regression(p=p)
    model, grid = make_pipeline(StandardScaler(), ElasticNet(**TIGHT)), {"l1_ratio": [1, 0.4]}
    design = {"groups": np.arange(60) % 11, "weights": np.arange(60) % 4}
    check_search(model, ALPHAS | grid, container(X), y, fits, route, most_fits=3, **design)


@pytest.mark.parametrize("scaler", [StandardScaler(), StandardScaler(with_mean=False), None])
@pytest.mark.parametrize("positive", [False, True])
def test_no_intercept_behind_a_scaler(scaler, positive, fits):
    model = make_pipeline(scaler, Lasso(fit_intercept=False, positive=positive, **TIGHT))
    check_search(model, ALPHAS, *regression(), fits, "active sets", weights=np.arange(60) % 4)


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({"l1_ratio": 1, **SAGA}, "ab"),
        ({"l1_ratio": 0.5, "class_weight": {"a": 1.3, "b": 0.5}, **SAGA}, "ab"),
        ({"l1_ratio": 1, "fit_intercept": False, **SAGA}, "ab"),
        ({"l1_ratio": 1, "class_weight": "balanced", **SAGA}, "abc"),
        ({"l1_ratio": 0.3, **SAGA}, "abcd"),
        ({"l1_ratio": 1, **LIBLINEAR}, "ab"),
        ({"l1_ratio": 1, "intercept_scaling": 5, "class_weight": "balanced", **LIBLINEAR}, "ab"),
        ({"penalty": "l1", **LIBLINEAR}, "ab"),
        ({"penalty": "elasticnet", "l1_ratio": 0.5, **SAGA}, "ab"),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:.*penalty")
def test_logistic_regression_under_each_spelling_and_solver(settings, names, fits):
    model, grid = make_pipeline(StandardScaler(), LogisticRegression(**settings)), {"C": [5, 1]}
    options = {"metric": ["log_loss", "error"], "weights": np.arange(60) % 4 / 4, "rtol": 1e-5}
    options["most_fits"] = 5 if "class_weight" in settings else 2
    check_search(model, grid, *classes(names=list(names)), fits, "Newton steps", **options)


@pytest.mark.parametrize("names", ["ab", "abc"])
def test_a_logistic_fit_to_several_blocks_of_rows_meets_the_conditions_of_a_minimum(names):
    (X, y), (l1, l2) = classes(2500, 70, list(names)), (4.0, 1.0)
    codes, matrix = np.unique(y, return_inverse=True)[1], np.r_[np.ones((1, 2500)), X.T]
    members = 1.0 * (codes == np.arange(len(names) == 2, len(names))[:, np.newaxis])
    start = np.full((71, len(members)), 0.5) * np.arange(1, 1 + len(members))  # far too steep
    newton = _ProximalNewton(matrix, members, np.ones(2500), True, start)
    paths = newton.follow(Penalties(np.arange(2), np.array([50, l1]), np.array([12.5, l2])))
    found = np.zeros((len(members), 71))
    found[:, paths[0].terms] = [path.coefficients[:, 1] for path in paths]
    chances = expit(found @ matrix) if len(members) == 1 else softmax(found @ matrix, axis=0)
    pulls, slopes = (members - chances) @ matrix.T, found[:, 1:]
    np.testing.assert_allclose(pulls[:, 0], 0, atol=1e-3)
    expected = np.where(slopes, l1 * np.sign(slopes) + l2 * slopes, pulls[:, 1:].clip(-l1, l1))
    np.testing.assert_allclose(pulls[:, 1:], expected, atol=1e-3)
    assert 0.1 < np.mean(slopes != 0) < 0.9


def test_wide_logistic_regression_by_auc(fits):
    model, grid = LogisticRegression(l1_ratio=1, **LIBLINEAR), {"C": [0.1, 1, 5]}
    options = {"metric": ["auc", "log_loss"], "rtol": 1e-5}
    check_search(model, grid, *classes(p=300), fits, "Newton steps", **options)


def test_a_logistic_grid_may_include_the_ridge_penalty(fits):
    options = {"metric": "log_loss", "rtol": 1e-5, "most_fits": 4}
    model, grid = LogisticRegression(**SAGA), {"l1_ratio": [0, 0.5, 1]}
    check_search(model, grid, *classes(), fits, "Newton steps", **options)


def test_other_steps_are_fitted_inside_each_split(fits):
    X, y = regression()
    table = pd.DataFrame(X).add_prefix("x").assign(kind=list("abc") * 20)
    table.loc[::7, "x0"] = np.nan
    columns = make_column_transformer((OneHotEncoder(), ["kind"]), remainder=SimpleImputer())
    model = make_pipeline(columns, MinMaxScaler(), SelectKBest(f_regression, k=6), Lasso(**TIGHT))
    check_search(model, ALPHAS, table, y, fits, "active sets")


def test_sparse_features_are_served_unless_they_are_large_and_nearly_empty(fits):
    X, y = regression()
    check_search(Lasso(**TIGHT), ALPHAS, sparse.csr_array(X * (X > 1)), y, fits, "active sets")
    X = sparse.random_array((60, 5000), density=0.002, rng=0, format="csr")
    assert "too sparse" in refold.tune(Lasso(), ALPHAS, X, y, cv=2).path


@pytest.mark.parametrize("p", [6, 90])
def test_duplicates_are_served_and_twins_in_training_alone_are_refitted(p, fits):
    X, y = regression(p=p)
    X[:, 4] = X[:, 0]
    model, route = Lasso(**TIGHT), "active sets" if p > 60 else "cross-products"
    check_search(model, ALPHAS, X, y, fits, route)
    X[7, 4] += 3
    fits.clear()
    # The split that tests row 7 has no one answer, so scikit-learn's is wanted.
    check_search(model, ALPHAS, X, y, fits, route, most_fits=4)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("n", "p"), [(60, 6), (4000, 50), (90, 2000)])
def test_candidates_that_would_not_converge_are_scored_as_they_are(n, p, fits):
    (X, y), grid = regression(n, p, shared=3), {"alpha": [1e3, 0.01, 500, 0.05]}
    route = "active sets" if p > n else "cross-products"
    found, _ = check_search(Lasso(max_iter=3), grid, X, y, fits, route, most_fits=10)
    assert any("Refitted the 2 of 4 candidates" in note for note in found.notes)
    assert "stops short" in refold.cross_validate(Lasso(0.01, max_iter=3), X, y, cv=3).path


def wide(seed, n=100, p=1500):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    return X, X[:, :10] @ rng.normal(size=10) + rng.normal(size=n)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("seed", "weakest"), [(3, 0.015), (4, 0.03), (6, 0.01)])
def test_default_wide_scores_are_within_a_hundredth_of_grid_searchs(seed, weakest):
    (X, y), grid = wide(seed), {"alpha": np.geomspace(0.6, weakest, 6)}
    found = refold.tune(Lasso(), grid, X, y, cv=KFold(4))
    search = GridSearchCV(Lasso(), grid, cv=KFold(4), scoring="neg_mean_squared_error").fit(X, y)
    assert "lasso shortcut" in found.path and any("Refitted" in note for note in found.notes)
    np.testing.assert_allclose(found.scores, -search.cv_results_["mean_test_score"], rtol=0.01)
    assert found.best_index == search.best_index_


def test_a_borderline_penalty_whose_refits_score_alike_vouches_for_the_rest(fits):
    (X, y), grid = wide(13), {"alpha": np.geomspace(0.6, 0.015, 6)}
    found = refold.tune(Lasso(), grid, X, y, cv=KFold(4))
    assert not found.notes and 0.015 not in [model.alpha for model in fits]
    expected = refitting(refold.tune, Lasso(), grid, X, y, cv=KFold(4))
    np.testing.assert_allclose(found.scores, expected.scores, rtol=0.005)
    assert found.scores[-1] == pytest.approx(expected.scores[-1], rel=1e-10)


def test_a_loose_tolerance_is_checked_at_stronger_penalties_too():
    # The solver stops at once where slopes of 0 meet its rule, as at 1.5 but not at 0.001.
    arguments = Lasso(tol=0.05), {"alpha": [1.5, 1e-3]}, *regression(shared=0)
    found, expected = (
        refold.tune(*arguments, cv=KFold(3)),
        refitting(refold.tune, *arguments, cv=KFold(3)),
    )
    np.testing.assert_allclose(found.scores, expected.scores, rtol=1e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_refits_to_a_split_share_its_scaler(monkeypatch):
    made, fit = [], StandardScaler.fit
    monkeypatch.setattr(
        StandardScaler, "fit", wraps(fit)(lambda *a, **k: made.append(1) or fit(*a, **k))
    )
    model, grid = (
        make_pipeline(StandardScaler(), Lasso(max_iter=3, selection="random")),
        [1e3, 0.1, 0.03, 0.01],
    )
    found = refold.tune(model, {"alpha": grid}, *regression(shared=3), cv=3, rng=0)
    assert any("Refitted the 3 of 4" in note for note in found.notes)
    assert len(made) == 5  # for the check, each split and the winner


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_saga_on_unscaled_features_is_refitted():
    X, y = classes()
    model = LogisticRegression(l1_ratio=1, solver="saga")
    assert "stops short" in refold.cross_validate(model, X * [1, 1, 1, 1000], y, cv=3).path


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("heaviest", [1, 3])
def test_saga_is_scored_as_it_is_with_no_slopes_or_with_heavy_rows(heaviest):
    model = LogisticRegression(l1_ratio=1, class_weight="balanced" if heaviest > 1 else None)
    model = make_pipeline(StandardScaler(), model.set_params(**SAGA | {"max_iter": 2000}))
    arguments = model, {"C": [1e-3, 0.3, 2]}, *classes(names=list("abc"))
    options = {"weights": np.arange(60) % 4 * heaviest / 3, "cv": 3, "metric": "log_loss", "rng": 0}
    expected = refitting(refold.tune, *arguments, **options).scores
    np.testing.assert_allclose(refold.tune(*arguments, **options).scores, expected, rtol=1e-5)


@pytest.mark.parametrize(("settings", "names"), [(SAGA, "abc"), (LIBLINEAR, "ab")])
def test_a_large_logistic_winner_is_that_of_a_real_fit(settings, names, fits, monkeypatch):
    for module in ("shortcut", "convergence"):
        monkeypatch.setattr(f"refold.shortcuts.lasso.{module}.QUICK_FIT", 0)
    X, y = classes(names=list(names))
    model = make_pipeline(StandardScaler(), LogisticRegression(l1_ratio=1, **settings))
    both = check_search(model, {"C": [1, 3]}, X, y, fits, "Newton steps", rtol=1e-5)
    found, expected = (each.model[-1] for each in both)
    assert vars(found).keys() == vars(expected).keys() and found.n_iter_ == [0]
    np.testing.assert_allclose(found.coef_, expected.coef_, atol=1e-4)
    np.testing.assert_allclose(found.intercept_, expected.intercept_, atol=1e-4)
    np.testing.assert_array_equal(*(each.model.predict(X) for each in both))


@pytest.mark.parametrize("p", [8, 90])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_small_searchs_winner_ends_where_its_real_fit_does(p, intercept, fits):
    (X, y), weights = regression(60, p), 1 + np.arange(60) % 3
    model = Lasso(fit_intercept=intercept)
    found = refold.tune(model, {"alpha": [1, 0.3]}, X, y, weights=weights, rng=0).model
    assert not fits
    expected = model.set_params(alpha=found.alpha).fit(X, y, sample_weight=weights)
    assert vars(found).keys() == vars(expected).keys() and found.n_iter_ == expected.n_iter_ > 0
    for name in ("coef_", "intercept_", "dual_gap_"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), atol=1e-10)


@pytest.mark.parametrize(("n", "p"), [(4000, 50), (90, 2000)])
def test_a_large_search_takes_no_real_fit_and_its_winner_is_one(n, p, fits):
    (X, y), grid = regression(n, p, shared=0), {"alpha": [1, 0.3, 0.1]}
    X, weights = pd.DataFrame(X).add_prefix("x"), 1 + np.arange(n) % 3
    route = "active sets" if p > n else "cross-products"
    both = check_search(Lasso(**TIGHT), grid, X, y, fits, route, most_fits=0, weights=weights)
    found, expected = (each.model for each in both)
    assert vars(found).keys() == vars(expected).keys()
    np.testing.assert_allclose(found.coef_, expected.coef_, atol=1e-7)
    np.testing.assert_allclose(found.predict(X), expected.predict(X), atol=1e-6)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (Lasso(0.1, **TIGHT), regression()),
        (Lasso(0.3, **TIGHT), regression(p=90)),
        (LogisticRegression(l1_ratio=1, class_weight="balanced", **LIBLINEAR), classes()),
    ],
)
def test_shuffles_share_one_check(model, data, fits):
    options = {"cv": 3, "n_resamples": 9, "rng": 0}
    found = refold.permutation_test_model(model, *data, **options)
    is_replayed = isinstance(model, ElasticNet)
    assert "lasso shortcut" in found.path and len(fits) == (0 if is_replayed else 1)
    expected = refitting(refold.permutation_test_model, model, *data, **options)
    np.testing.assert_allclose(found.null_distribution, expected.null_distribution, rtol=1e-5)


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_a_bootstrap_keeps_exact_zeros_and_refits_where_a_rare_column_is_lost(fit_intercept, fits):
    X, y = regression()
    X[:, 5] = np.isin(np.arange(60), [3, 40])
    arguments = Lasso(0.1, fit_intercept=fit_intercept, **TIGHT), X, y
    options = {"n_resamples": 30, "method": "percentile", "rng": 0}
    found = refold.bootstrap_model(*arguments, **options)
    assert "lasso" in found.path and 1 < len(fits) < 15
    expected = refitting(refold.bootstrap_model, *arguments, **options)
    np.testing.assert_allclose(found.replicates, expected.replicates, rtol=1e-6)


@pytest.mark.parametrize("p", [6, 90])
def test_workers_that_share_no_memory_give_the_same(p, monkeypatch):
    def on_copies(backend, task, chunks, n_jobs):
        yield from (pickle.loads(cloudpickle.dumps(task))(chunk) for chunk in chunks)

    arguments = Lasso(), ALPHAS, *regression(p=p)
    expected = refold.tune(*arguments, cv=3, rng=0)
    monkeypatch.setattr("refold.engine.run.on_joblib", on_copies)
    with joblib.parallel_config(backend="loky"):
        found = refold.tune(*arguments, cv=3, rng=0)
    assert found.path == expected.path
    np.testing.assert_array_equal(found.confidence_interval, expected.confidence_interval)


def test_compare_and_tuned_use_it_and_workers_change_nothing():
    X, y = regression()
    tuned = refold.Tuned(Lasso(), ALPHAS, cv=3, random_state=0)
    assert "lasso shortcut" in clone(tuned).fit(X, y).result_.path
    models = {"lasso": Lasso(0.1), "net": ElasticNet(0.1)}
    one, two = (refold.compare(models, X, y, rng=0, n_jobs=n_jobs) for n_jobs in (1, 2))
    assert one.path.count("lasso shortcut") == 2
    np.testing.assert_array_equal(one.estimate, two.estimate)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("model", "grid", "n_failures"),
    [
        (Lasso(**TIGHT), {"alpha": [0.1, 0, 1]}, 0),
        (Lasso(**TIGHT), {"alpha": [0.1, -1]}, 1),
        (Lasso(**TIGHT), {"alpha": [0.1, 1], "positive": [False, True, "yes"]}, 2),
        (make_pipeline(FunctionTransformer(np.tanh), Lasso()), ALPHAS, 0),
    ],
)
def test_odd_grids_give_what_refits_give(model, grid, n_failures):
    arguments = model, grid, *regression()
    found = refold.tune(*arguments, cv=3, rng=0)
    assert len(found.failures) == n_failures
    expected = refitting(refold.tune, *arguments, cv=3, rng=0)
    np.testing.assert_allclose(found.scores, expected.scores, rtol=1e-6)
