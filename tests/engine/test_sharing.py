"""The routes that long jobs take so that threads can share them, tried on small data."""

import threading
from functools import partial
from itertools import combinations

import numpy as np
import pytest
from scipy.stats import binomtest, ttest_1samp, ttest_ind
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsRegressor

import refold
from refold.engine import run, workers
from refold.inference import interval_inputs
from refold.inference.pvalues import pvalue_interval
from refold.models import basis, columns, products
from refold.models.adapter import fitting
from refold.models.least_squares import inverse_root
from refold.models.subset import search as subset_search
from refold.procedures.estimation import bootstrap
from refold.procedures.permutation.regression import wald
from refold.procedures.validation import optimism
from refold.procedures.validation.search import SelectionBias
from refold.scoring import metrics
from refold.shortcuts.glm import folds
from refold.shortcuts.lasso import convergence, routes, shortcut
from refold.shortcuts.linear import resamples, single_rows, sums, tall
from refold.shortcuts.neighbours import search
from refold.statistics import cell_sums

r = np.random.default_rng(0)
X = r.normal(size=(600, 5))
Y = X[:, 0] + r.normal(size=600)
ALPHAS = {"alpha": [10.0, 0.0, 0.1, 1000.0]}


def spy(monkeypatch, owner, name):
    """A list that gets the thread of each call."""
    threads, original = [], getattr(owner, name)

    def noted(*arguments):
        threads.append(threading.current_thread())
        return original(*arguments)

    monkeypatch.setattr(owner, name, noted)
    return threads


@pytest.mark.parametrize("weights", [None, 1 + np.arange(600) % 3])
def test_leave_one_out_in_long_calls_gives_the_answer_of_refits(weights, monkeypatch):
    monkeypatch.setattr(tall, "_LONG_JOB", 0)
    monkeypatch.setattr(single_rows, "_PRODUCTS_IN_A_CHUNK", 0)
    calls = spy(monkeypatch, single_rows, "_predict")
    features = np.c_[X, np.arange(600) == 7]  # whose leverage is 1, unless it is penalised
    options = {"cv": "loo", "weights": weights}
    found = refold.cross_validate(refold.Linear(), features, Y, n_jobs=2, **options)
    assert len(calls) == 3 and "row 7" in found.notes[0]
    roots = np.sqrt(np.ones(600) if weights is None else weights)
    design = np.c_[np.ones(600), features]
    for row in (0, 255, 256, 599):
        kept = np.arange(600) != row
        fit = np.linalg.lstsq((design * roots[:, None])[kept], (Y * roots)[kept])[0]
        assert found.predictions[row] == pytest.approx(design[row] @ fit, rel=1e-9)
    compiled = refold.tune(Ridge(), ALPHAS, X, Y, **options).scores
    monkeypatch.setattr(tall, "_LONG_JOB", np.inf)
    assert len(calls) == 9  # a penalty of 0 has an inverse of its own
    np.testing.assert_allclose(compiled, refold.tune(Ridge(), ALPHAS, X, Y, **options).scores)


def test_only_named_metrics_score_candidates_on_threads(monkeypatch):
    def squared(y_true, y_pred):
        return np.mean((y_true - y_pred) ** 2)

    def tuned(**options):
        found = refold.tune(Ridge(), ALPHAS, X, Y, rng=0, **options)
        return [*found.scores, *found.score_errors, found.estimate, *found.confidence_interval]

    expected = tuned(n_jobs=1)
    monkeypatch.setattr("refold.procedures.validation.search._MANY_PREDICTIONS", 0)
    monkeypatch.setattr("refold.procedures.validation.search._SCORING_BYTES", run.CHUNK_BYTES)
    monkeypatch.setattr("refold.procedures.validation.search._MOST_KEPT_TERMS", 0)
    threads = spy(monkeypatch, SelectionBias, "add")
    assert tuned(n_jobs=2) == expected
    assert len(threads) == 4 and threading.main_thread() not in threads
    tuned(n_jobs=2, metric=squared, greater_is_better=False)
    assert threads[4:] == [threading.main_thread()] * 4


@pytest.mark.parametrize("features", [X, X.round()], ids=["distinct", "tied"])
def test_neighbours_found_in_pieces_are_the_models_own(features, monkeypatch):
    monkeypatch.setattr(search, "SCANNED_ROWS", 0)  # or one search would serve all the splits
    model, splits = KNeighborsRegressor(), list(refold.KFold(3, rng=0).split(X))
    whole = refold.cross_validate(model, features, Y, cv=splits, rng=0)
    monkeypatch.setattr(search, "_PIECE_WORK", 2**10)
    asked = spy(monkeypatch, search.NeighbourSearch, "_ask")
    found = refold.cross_validate(model, features, Y, cv=splits, rng=0, n_jobs=2)
    assert len(asked) == 18 and found.confidence_interval == whole.confidence_interval
    np.testing.assert_allclose(found.predictions, cross_val_predict(model, features, Y, cv=splits))


def test_a_large_matrix_is_factored_like_a_small_one():
    rows = r.normal(size=(400, 230))
    gram = rows.T @ rows
    before, root = gram.copy(), inverse_root(gram)
    np.testing.assert_allclose(root, np.linalg.inv(np.linalg.cholesky(gram)).T, atol=1e-12)
    np.testing.assert_array_equal(gram, before)
    gram[-1, -1] = -1
    assert np.isnan(inverse_root(gram)).all()


def test_parts_are_added_in_their_order_whenever_they_arrive():
    out, parts = np.zeros(1), [1.0, 1e30, -1e30, 2.0]
    total = sums._OrderedSum(out)
    for number in (3, 2, 1, 0):
        total.add(number, np.array([parts[number]]))
    assert out[0] == 2  # in the order of arrival, it would be 1


def test_wide_folds_in_several_pieces_give_the_same_bits_on_any_threads():
    features = np.random.default_rng(1).normal(size=(4500, 260))
    y, splits = features[:, 0] + np.resize(Y, 4500), list(refold.KFold(2, rng=0).split(features))
    one, four = (
        refold.cross_validate(Ridge(), features, y, cv=splits, rng=0, n_jobs=n) for n in (1, 4)
    )
    assert "cross-products" in one.path
    np.testing.assert_array_equal(one.predictions, four.predictions)
    expected = cross_val_predict(Ridge(), features, y, cv=splits)
    np.testing.assert_allclose(one.predictions, expected, atol=1e-10)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(("cell", "fault"), [(np.nan, "a missing"), (np.inf, "an infinite")])
def test_an_array_checked_on_threads_still_has_its_bad_cell_named(order, cell, fault, monkeypatch):
    monkeypatch.setattr(columns, "_LARGE_BYTES", 0)
    monkeypatch.setattr(run, "CHUNK_BYTES", 2**12)
    threads, features = spy(monkeypatch, columns, "has_finite_sum"), X.copy(order)
    features[599, 4] = cell
    with pytest.raises(refold.InputError, match=f"{fault} value in row 599, column 4"):
        refold.cross_validate(Ridge(), features, Y, n_jobs=2)
    assert len(threads) > 1 and threading.main_thread() not in threads


def test_many_pvalues_get_their_exact_limits_on_threads(monkeypatch):
    pools = spy(monkeypatch, workers, "ThreadPoolExecutor")
    with run.using_n_jobs(2):
        low, high = pvalue_interval(np.arange(3000, -1, -1), 3000, False)
    assert pools
    for extreme in (0, 1023, 1024, 3000):
        expected = binomtest(extreme, 3000).proportion_ci()
        assert (low[3000 - extreme], high[3000 - extreme]) == pytest.approx(expected, abs=1e-9)


SMALL_JOBS = {
    "mean": lambda **kw: refold.bootstrap(Y, **kw),
    "two samples": lambda **kw: refold.permutation_test(Y[:100], by=X[:100, 0] > 0, **kw),
    "ridge": lambda **kw: refold.tune(Ridge(), ALPHAS, X, Y, **kw),
    "leave-one-out": lambda **kw: refold.tune(Ridge(), ALPHAS, X, Y, cv="loo", **kw),
    "neighbours": lambda **kw: refold.cross_validate(KNeighborsRegressor(), X, Y, **kw),
}


@pytest.mark.parametrize("name", SMALL_JOBS)
def test_a_small_job_starts_no_threads(name, monkeypatch):
    pools = spy(monkeypatch, workers, "ThreadPoolExecutor")
    SMALL_JOBS[name](rng=0, n_jobs=16)
    assert not pools


@pytest.mark.parametrize("studentize", [True, False])
def test_a_long_test_with_covariates_gives_the_values_of_a_short_one(studentize, monkeypatch):
    def null(**options):
        options |= {"covariates": X[:, 2:], "studentize": studentize, "adjust": "maxT", "rng": 0}
        found = refold.permutation_test(X[:, :2], by=Y > 0, n_resamples=199, **options)
        return found.null_distribution

    calls, expected = spy(monkeypatch, wald, "_fit_each"), null()
    assert not calls
    monkeypatch.setattr(wald, "_LONG_JOB", 0)
    np.testing.assert_allclose(null(), expected, rtol=1e-10)
    assert calls


@pytest.mark.parametrize(
    ("statistic", "options"),
    [
        ("mean", {}),
        ("mean", {"strata": np.arange(600) % 100}),
        ("mean", {"block": 3}),
        ("mean", {"block": refold.Blocks(3, "stationary")}),
        ("trimmed_mean", {}),
    ],
)
def test_kernels_that_draw_for_themselves_pick_the_rows_that_a_function_gets(
    statistic, options, monkeypatch
):
    monkeypatch.setattr(run, "CHUNK_BYTES", 2**19)  # for several passes, of several batches each
    function = {"mean": np.mean, "trimmed_mean": lambda v: np.sort(v)[60:540].mean()}[statistic]
    options = options | {"n_resamples": 700, "method": "percentile", "rng": 0}
    found = refold.bootstrap(Y, statistic, n_jobs=2, **options)
    expected = refold.bootstrap(Y, lambda values: function(values), **options)
    assert "compiled" in found.path and "compiled" not in expected.path
    np.testing.assert_allclose(found.replicates, expected.replicates, atol=1e-12)


@pytest.mark.parametrize(
    "job",
    [
        lambda: refold.bootstrap(X[:, :2], "corr", n_resamples=999, rng=0).replicates,
        lambda: refold.bootstrap(X, strata=Y > 0, n_resamples=999, rng=0).replicates,
        lambda: (
            refold.permutation_test(X, "var", by=Y > 0, n_resamples=999, rng=0).null_distribution
        ),
    ],
    ids=["one cell", "strata", "samples"],
)
def test_a_long_jobs_kernel_multiplies_counts_as_blas_does(job, monkeypatch):
    calls = spy(monkeypatch, cell_sums, "times_counts")
    for module in (run, cell_sums):
        monkeypatch.setattr(module, "CHUNK_BYTES", 2**16)
    monkeypatch.setattr(cell_sums, "MOST_TERMS", 0)
    expected = job()
    assert not calls
    monkeypatch.setattr(cell_sums, "MOST_TERMS", 128)
    np.testing.assert_allclose(job(), expected, rtol=1e-9, atol=1e-13)
    assert calls


def test_wide_folds_are_solved_again_if_all_the_rows_show_the_columns_to_be_poor():
    features = np.random.default_rng(2).normal(size=(900, 260))
    features[:, 1] = features[:, 0] + 1e-5 * features[:, 1]
    y, splits = features[:, 2] + np.resize(Y, 900), list(refold.KFold(3, rng=0).split(features))
    found = refold.cross_validate(refold.Linear(), features, y, cv=splits, n_jobs=3)
    assert "cross-products" in found.path
    terms = np.c_[np.ones(900), features]
    for train, test in splits:
        expected = terms[test] @ np.linalg.lstsq(terms[train], y[train])[0]
        np.testing.assert_allclose(found.predictions[test], expected, atol=1e-7)


@pytest.mark.parametrize("by", [None, np.arange(40) % 2])
def test_many_outputs_are_prepared_on_the_verbs_threads_alone(by, monkeypatch):
    monkeypatch.setattr(run, "CHUNK_BYTES", 2**14)
    values = np.random.default_rng(3).normal(size=(40, 300))
    test = partial(refold.permutation_test, values, by=by, adjust="maxT", n_resamples=99, rng=0)
    pools = spy(monkeypatch, workers, "ThreadPoolExecutor")
    one = test(n_jobs=1)
    assert not pools
    three = test(n_jobs=3)
    assert len(pools) > 3
    np.testing.assert_array_equal(one.null_distribution, three.null_distribution)
    np.testing.assert_array_equal(one.pvalue_adjusted, three.pvalue_adjusted)
    if by is None:
        expected = ttest_1samp(values, 0)
    else:
        expected = ttest_ind(values[1::2], values[::2], equal_var=False)
    np.testing.assert_allclose(three.statistic, expected.statistic, rtol=1e-9)


WIDER, FOLDS = np.c_[X, X**2], {"cv": 4, "metric": "log_loss"}
IN_PARTS = {
    "optimism": lambda **options: refold.cross_validate(
        refold.GLM(family="binomial"), WIDER, Y > 0, cv="optimism", metric="auc", **options
    ),
    "folds": lambda n_resamples, **options: refold.cross_validate(
        refold.GLM(family="binomial", alpha=30), np.c_[WIDER, X**3], Y > 0, **options, **FOLDS
    ),
    "simultaneous": lambda **options: refold.bootstrap(
        np.c_[X, X > 0, np.ones(600)], "median", adjust="maxT", **options
    ),
}


@pytest.mark.parametrize("name", IN_PARTS)
def test_work_in_parts_gives_the_whole_answer_and_the_same_bits_on_any_threads(name, monkeypatch):
    def figures(n_jobs):
        found = IN_PARTS[name](n_resamples=60 if name == "optimism" else 999, rng=0, n_jobs=n_jobs)
        return np.hstack([found.estimate, *found.confidence_interval])

    whole = figures(1)
    monkeypatch.setattr(run, "CHUNK_BYTES", 2**15)
    for setting in ("folds._WORTH_COMPILING", "objective._LONG", "objective._LEAST_PRODUCTS"):
        monkeypatch.setattr(f"refold.shortcuts.glm.{setting}", 0)
    monkeypatch.setattr("refold.shortcuts.glm.objective.CHUNK_BYTES", 2**15)
    monkeypatch.setattr("refold.models.formulas.factors._BLOCK_VALUES", 2**6)
    monkeypatch.setattr("refold.procedures.validation.optimism._SCORED_AT_ONCE", 2**12)
    pools, one = spy(monkeypatch, workers, "ThreadPoolExecutor"), figures(1)
    assert not pools
    np.testing.assert_array_equal(figures(3), one)
    assert len(pools) > 1
    np.testing.assert_allclose(one, whole, rtol=1e-6)


def test_optimism_in_parts_and_batches_is_that_of_one_piece(monkeypatch):
    def assessed(**options):
        options |= {"cv": "optimism", "metric": ["auc", "calibration_slope"], "rng": 0}
        found = refold.cross_validate(refold.GLM(family="binomial"), X, Y > 0, **options)
        return np.r_[found.estimate, found.standard_error]

    expected = assessed()
    monkeypatch.setattr(run, "CHUNK_BYTES", 2**17)
    monkeypatch.setattr(metrics, "_LONG_SPLIT", 0)
    monkeypatch.setattr(optimism, "_REUSED", 0)
    problems, batches = (
        spy(monkeypatch, folds, "_problem_of"),
        spy(monkeypatch, optimism, "_Samples"),
    )
    one, many = assessed(n_jobs=1), assessed(n_jobs=3)
    assert len(problems) == 2 and len(batches) == 10
    np.testing.assert_array_equal(one, many)
    np.testing.assert_allclose(one, expected, rtol=1e-6)


def test_batches_of_wide_samples_may_differ_in_whether_they_reduce_the_columns(monkeypatch):
    def assessed():
        model, wide = refold.GLM(family="binomial", alpha=100), X.reshape(50, 60)
        options = {"cv": "optimism", "metric": "log_loss", "n_resamples": 100, "rng": 0}
        return refold.cross_validate(model, wide, Y[:50] > 0, **options).estimate

    expected = assessed()
    monkeypatch.setattr(folds, "_ROWS_PER_FIT", 1)
    monkeypatch.setattr(optimism, "_REUSED", 50 * 60)
    anchors = spy(monkeypatch, folds.GlmShortcut, "_anchors")
    assert assessed() == pytest.approx(expected, rel=1e-6) and len(anchors) == 2


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("max_iter", [1000, 10])
def test_a_solver_checked_beside_the_splits_is_judged_as_before_them(max_iter, monkeypatch):
    def tuned(**options):
        model = LogisticRegression(l1_ratio=1, solver="saga", max_iter=max_iter, random_state=0)
        return refold.tune(model, {"C": [0.05, 1]}, X, Y > 0, metric="log_loss", rng=0, **options)

    for module in (convergence, shortcut):
        monkeypatch.setattr(module, "QUICK_FIT", 0)
    with monkeypatch.context() as patch:
        patch.setattr(routes, "_CHEAP_PATH", 0)
        expected = tuned()
    monkeypatch.setattr(routes, "_WORTH_A_THREAD", 0)
    threads = spy(monkeypatch, routes, "Screening")
    one, many = tuned(n_jobs=1), tuned(n_jobs=3)
    assert threads[-1] is not threading.main_thread()
    assert one.path == many.path == expected.path
    assert any("Refitted the 1 of 2" in note for note in one.notes) == (max_iter < 1000)
    np.testing.assert_array_equal(one.scores, many.scores)
    np.testing.assert_allclose(one.scores, expected.scores, rtol=1e-6)


def test_many_outputs_sorted_on_threads_get_the_same_intervals(monkeypatch):
    def limits(**options):
        found = refold.bootstrap(X[:50], ["mean", "median", "std"], adjust="maxT", rng=0, **options)
        return np.array(found.confidence_interval)

    expected = limits()
    monkeypatch.setattr(bootstrap, "_KEPT_VALUES", 0)
    monkeypatch.setattr(interval_inputs, "HELD_VALUES", 70_000)
    monkeypatch.setattr(interval_inputs, "SORTING_BYTES", 2**12)
    threads = spy(monkeypatch, interval_inputs.textbook, "pivots")
    np.testing.assert_array_equal(limits(n_jobs=2), expected)
    assert set(threads) - {threading.main_thread()}


def test_subtrees_searched_on_threads_find_the_best_subset_of_each_size(monkeypatch):
    features = np.random.default_rng(1).normal(size=(40, 11)) + X[:40, :1]
    monkeypatch.setattr(subset_search, "_SLICE", 0)  # a node at a time
    splits = spy(monkeypatch, subset_search._Subtree, "split")
    one, many = (refold.best_subset(features, Y[100:140], n_jobs=n) for n in (1, 3))
    assert len(splits) >= 10
    np.testing.assert_array_equal(one.rss, many.rss)
    for size in range(1, 11):
        designs = (np.c_[np.ones(40), features[:, each]] for each in combinations(range(11), size))
        least = min(np.linalg.lstsq(design, Y[100:140])[1][0] for design in designs)
        assert one.rss[size] == pytest.approx(least, rel=1e-10)


@pytest.mark.parametrize("resample", ["wild", "pairs"])
def test_coefficients_prepared_in_parts_are_those_of_one_piece(resample, monkeypatch):
    def tested(n_jobs=2):
        options = {"resample": resample, "groups": np.arange(600) ** 2 % 37, "rng": 0}
        options |= {"n_jobs": n_jobs}
        found = refold.bootstrap_model(refold.Linear(), X, Y, n_resamples=199, **options)
        return np.r_[found.pvalue, np.ravel(found.confidence_interval)]

    expected, pools = tested(), spy(monkeypatch, workers, "ThreadPoolExecutor")
    for module in (run, fitting, products, resamples):
        monkeypatch.setattr(module, "CHUNK_BYTES", 2**13)
    monkeypatch.setattr(basis, "_BLOCK_VALUES", 100)
    monkeypatch.setattr("refold.models.coefficients.restricted._LONG_UNIT", 32)
    np.testing.assert_allclose(found := tested(), expected, rtol=1e-7)
    assert len(pools) >= 10
    np.testing.assert_array_equal(tested(n_jobs=1), found)


def test_a_copy_made_in_parts_shares_nothing_with_the_users_arrays(monkeypatch):
    for module in (run, fitting):
        monkeypatch.setattr(module, "CHUNK_BYTES", 2**12)
    given = {"weights": 1 + Y**2, "groups": np.arange(600) % 7}
    data = fitting.dataset_for([Ridge()], X, Y, nan_policy="raise", **given)
    copied = fitting.copy_of(data)
    assert copied.design.groups is data.design.groups  # which `take` would have made anew
    arrays = copied.X, copied.y, copied.design.weights, copied.design.groups.codes
    for found, own in zip(arrays, (X, Y, *given.values()), strict=True):
        np.testing.assert_array_equal(found, own)
        assert not np.shares_memory(found, own)


@pytest.mark.parametrize("targets", [Y, np.c_[Y, Y**2]], ids=["one", "two"])
def test_a_fit_shares_its_products_only_inside_a_verb(targets, monkeypatch):
    for module in (run, products):
        monkeypatch.setattr(module, "CHUNK_BYTES", 2**12)
    design, shared = np.c_[np.ones(600), X], spy(monkeypatch, products, "map_in_parts")
    expected = design @ np.linalg.lstsq(design, targets)[0]
    np.testing.assert_allclose(refold.Linear().fit(X, targets).predict(X), expected)
    assert not shared
    with run.using_n_jobs(2):
        np.testing.assert_allclose(refold.Linear().fit(X, targets).predict(X), expected)
    assert len(shared) == 4


def test_a_large_fit_may_have_no_numeric_columns(monkeypatch):
    for module in (run, products):
        monkeypatch.setattr(module, "CHUNK_BYTES", 2**10)
    levels = np.array(["a", "b", "c"])[np.arange(600) % 3]
    with run.using_n_jobs(2):
        fitted = refold.Linear().fit({"level": levels}, Y).predict({"level": levels[:3]})
    np.testing.assert_allclose(fitted, Y.reshape(-1, 3).mean(axis=0))
