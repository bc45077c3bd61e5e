"""Many GLM fits at once, against scikit-learn's own refits and those of `GLM`."""

import pickle
from functools import wraps
from unittest.mock import Mock

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler as Scaler

import refold
from refold import GLM
from refold.shortcuts.glm import stepping
from refold.shortcuts.glm.kernel import quick_exp

N = 90
TIGHT = {"solver": "newton-cholesky", "tol": 1e-11}
rng = np.random.default_rng(0)
X = rng.normal(size=(N, 3)) * [1, 4, 0.5] + [0, 10, 0]
TABLE = pd.DataFrame(X, columns=["u", "v", "w"]).assign(
    event=(X[:, 0] + 2 * rng.logistic(size=N) > 0).astype(int),
    kind=np.array(["a", "b", "c"])[np.digitize(X[:, 0] + 2 * rng.normal(size=N), [-1, 1])],
    count=rng.poisson(np.exp(0.4 * X[:, 0] + 0.5)),
    amount=rng.gamma(3, np.exp(0.3 * X[:, 0])),
    years=rng.uniform(1, 3, N),
    firm=np.arange(N) // 6,
    year=np.arange(N) % 6,
    rare=(np.arange(N) % 30 == 4).astype(int),
)
WEIGHTS = rng.uniform(0.5, 3, N)


def logistic(**settings):
    return LogisticRegression(**TIGHT | settings)


def both_ways(monkeypatch, call):
    """The result by the shortcut, and by refitting."""
    fast = call()
    with monkeypatch.context() as patch:
        patch.setattr("refold.shortcuts.registry.FAMILIES", {})
        return fast, call()


def test_the_compiled_exponential_has_thirteen_digits():
    x = np.linspace(-299, 299, 1001)
    np.testing.assert_allclose([quick_exp(each) for each in x], np.exp(x), rtol=1e-13)


MODELS = [
    (logistic(), "event"),
    (logistic(C=np.inf), "event"),
    (logistic(class_weight="balanced", fit_intercept=False), "event"),
    (logistic(class_weight={"a": 3}), "kind"),
    (logistic(C=np.inf), "kind"),
    (logistic(solver="liblinear", intercept_scaling=3), "event"),
    (make_pipeline(Scaler(), logistic(C=0.1, class_weight="balanced")), "kind"),
    (make_pipeline(Scaler(with_mean=False), logistic(C=0.1)), "event"),
    (PoissonRegressor(alpha=0, **TIGHT), "count"),
    (make_pipeline(Scaler(), PoissonRegressor(alpha=0.3, **TIGHT)), "count"),
    (GLM("event ~ u*v + kind", "binomial"), None),
    (GLM("event ~ u + kind", "binomial", alpha=2), None),
    (GLM("count ~ poly(u, 2) + kind", "poisson", offset="log(years)"), None),
    (GLM("amount ~ u + w", "gamma", alpha=1), None),
    (GLM("count ~ u + w | year + kind", "poisson"), None),
]


def data_of(target):
    return (TABLE,) if target is None else (X, TABLE[target])


@pytest.mark.parametrize("case", range(len(MODELS)))
def test_splits_are_those_of_refitting(case, monkeypatch):
    (model, target), cv = MODELS[case], "loo" if case in (2, 10) else [4, "oob"][case // 2 % 2]
    options = {"cv": cv, "rng": 0, "weights": WEIGHTS if case % 2 else None}
    options |= {"metric": "log_loss" if is_classifier(model) else "mse"}
    options |= {"n_resamples": 5} if cv == "oob" else {}
    monkeypatch.setattr("refold.shortcuts.glm.folds._WORTH_COMPILING", 0 if case % 4 else np.inf)
    monkeypatch.setattr("refold.shortcuts.glm.folds.LONG_JOB", 0 if case % 3 else np.inf)
    fast, slow = both_ways(
        monkeypatch, lambda: refold.cross_validate(model, *data_of(target), **options)
    )
    assert fast.path.startswith("GLM shortcut")
    np.testing.assert_allclose(fast.fold_scores, slow.fold_scores, rtol=1e-6, atol=1e-7)
    np.testing.assert_allclose(fast.confidence_interval, slow.confidence_interval, rtol=1e-5)


RESAMPLED = [
    *MODELS,
    (LinearRegression(), "amount"),
    (Ridge(5.0, fit_intercept=False), "amount"),
    (make_pipeline(Scaler(), Ridge(5.0)), "amount"),
    (GLM("amount ~ u + kind", offset="years"), None),
    (GLM("amount ~ u + w | firm + year"), None),
    (GLM("amount ~ u + w | firm + year", alpha=3), None),
    (GLM("amount ~ u + v | firm", alpha=3), None),
    (GLM("event ~ u | firm", "binomial"), None),
    (GLM("count ~ u + w | firm + year", "poisson"), None),
]


def resampled(model, data, **options):
    options = {"n_resamples": 8, "method": "percentile", "rng": 0} | options
    return refold.bootstrap_model(model, *data, **options)


@pytest.mark.parametrize("case", range(len(RESAMPLED)))
def test_resamples_are_those_of_refitting(case, monkeypatch):
    model, target = RESAMPLED[case]
    options = {"groups": TABLE.firm, "weights": WEIGHTS} if case % 2 else {}
    monkeypatch.setattr("refold.shortcuts.glm.resamples.LONG_JOB", 0 if case % 3 else np.inf)
    real_fits = []
    with monkeypatch.context() as patch:
        patch.setattr(
            "refold.procedures.estimation.full_fit.Refitting._replicate",
            lambda *_: real_fits.append(1) or (0, False),
        )
        fast = resampled(model, data_of(target), **options)
    _, slow = both_ways(monkeypatch, lambda: resampled(model, data_of(target), **options))
    assert fast.path.startswith("compiled") and not real_fits
    np.testing.assert_allclose(fast.replicates, slow.replicates, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("resample", ["pairs", "wild", "residual"])
def test_many_crossing_effects_are_served_under_every_scheme(resample, monkeypatch):
    monkeypatch.setattr("refold.shortcuts.linear.resampled_models._MOST_LEVELS", 3)
    model = GLM("amount ~ u + w | firm + year")
    fast, slow = both_ways(monkeypatch, lambda: resampled(model, [TABLE], resample=resample))
    assert ("stepped together" if resample == "pairs" else "from sums") in fast.path
    np.testing.assert_allclose(fast.replicates, slow.replicates, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    "model",
    [
        GLM("event ~ u + rare", "binomial"),
        GLM("event ~ u + rare", "binomial", alpha=1),
        GLM("count ~ u + rare | firm", "poisson"),
        GLM("amount ~ u + rare | firm + year"),
    ],
    ids=str,
)
def test_resamples_that_separate_or_lack_a_level_are_found_and_counted(model, monkeypatch):
    table = TABLE.copy()
    table.loc[table.rare == 1, ["event", "count"]] = [[0, 0], [1, 2], [1, 3]]
    fast, slow = both_ways(monkeypatch, lambda: resampled(model, [table], n_resamples=60))
    assert fast.path.startswith("compiled") and not np.isfinite(slow.replicates).all()
    np.testing.assert_allclose(fast.replicates, slow.replicates, rtol=1e-6, atol=1e-7)
    assert fast.notes == slow.notes


@pytest.mark.parametrize(("n_resamples", "is_compiled"), [(9999, False), (49_999, True)])
def test_only_a_long_bootstrap_needs_the_steps_compiled(n_resamples, is_compiled, monkeypatch):
    steps = Mock(side_effect=stepping.descend, function=stepping.descend.function)
    monkeypatch.setattr(stepping, "descend", steps)
    X, y = np.random.default_rng(0).normal(size=(100, 1)), np.arange(100) % 2
    refold.bootstrap_model(refold.GLM(family="binomial"), X, y, n_resamples=n_resamples, rng=0)
    assert steps.called == is_compiled


def test_a_function_of_a_pipeline_sees_each_resamples_scaler_and_jackknife(monkeypatch):
    model, data = make_pipeline(Scaler(), logistic(C=0.3)), (X[:30], TABLE.event[:30])
    options = {"statistic": lambda fit: fit.predict_proba(X[:2])[:, 1], "method": "bca"}
    fast, slow = both_ways(monkeypatch, lambda: resampled(model, data, n_resamples=20, **options))
    assert fast.path.startswith("compiled")
    np.testing.assert_allclose(fast.replicates, slow.replicates, rtol=1e-6)
    np.testing.assert_allclose(fast.confidence_interval, slow.confidence_interval, rtol=1e-5)


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("width", [3, 120])
def test_a_grid_of_penalties_is_that_of_refitting(width, scaled, monkeypatch):
    wide = np.c_[X, np.random.default_rng(1).normal(size=(N, width - 3)), TABLE.rare]
    model = make_pipeline(*[Scaler()] * scaled, logistic())
    grid = {"logisticregression__C": [1, 0.01, 30], "logisticregression__fit_intercept": [True]}
    options = {"cv": 3, "metric": "log_loss", "groups": np.arange(N) % 30, "rng": 0}
    fast, slow = both_ways(
        monkeypatch, lambda: refold.tune(model, grid, wide, TABLE.event, **options)
    )
    assert fast.path == "GLM shortcut (all splits stepped together)"
    np.testing.assert_allclose(fast.scores, slow.scores, rtol=1e-6)
    np.testing.assert_allclose(fast.confidence_interval, slow.confidence_interval, rtol=1e-5)


def test_shuffled_targets_are_those_of_refitting(monkeypatch):
    model = logistic(class_weight="balanced")
    options = {"cv": 3, "metric": "log_loss", "n_resamples": 9, "rng": 0}
    fast, slow = both_ways(
        monkeypatch, lambda: refold.permutation_test_model(model, X, TABLE.kind, **options)
    )
    assert fast.path.startswith("GLM shortcut")
    np.testing.assert_allclose(fast.null_distribution, slow.null_distribution, rtol=1e-6)


def test_a_split_that_separates_or_lacks_a_level_is_refitted(monkeypatch):
    table = TABLE.assign(kind=np.where(np.arange(N) == 7, "A", TABLE.kind))
    table.loc[table.rare == 1, "event"] = [0, 1, 1]
    for model in GLM("event ~ u + rare", "binomial"), GLM("event ~ kind", "binomial", alpha=1):
        fast, slow = both_ways(
            monkeypatch,
            lambda model=model: refold.cross_validate(model, table, metric="log_loss", rng=0),
        )
        assert fast.path.startswith("GLM shortcut")
        np.testing.assert_allclose(fast.probabilities, slow.probabilities, rtol=1e-6)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")
@pytest.mark.parametrize(
    ("spelling", "inverse"),
    [
        ({"penalty": None, "C": 0.01}, np.inf),
        ({"penalty": "l2", "l1_ratio": 0.5, "C": 0.01}, 0.01),
        ({"l1_ratio": None, "C": 0.01}, 0.01),
        ({"l1_ratio": 1, "C": np.inf}, np.inf),
    ],
)
def test_every_spelling_of_the_penalty_is_read(spelling, inverse):
    found, expected = (
        refold.cross_validate(model, X, TABLE.event, metric="log_loss", rng=0)
        for model in (logistic(**spelling), logistic(C=inverse))
    )
    assert found.path.startswith("GLM shortcut")
    assert found.estimate == pytest.approx(expected.estimate)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("settings", [{"max_iter": 2}, {"tol": 0.3}])
def test_a_solver_that_stops_short_is_scored_as_it_is(settings):
    model, y = LogisticRegression(**settings), TABLE.event.to_numpy()
    folds = list(refold.KFold(3, rng=0).split(X, y))
    result = refold.cross_validate(model, X, y, cv=folds, metric="log_loss")
    assert "stops short" in result.path
    for train, test in folds:
        expected = clone(model).fit(X[train], y[train]).predict_proba(X[test])
        np.testing.assert_allclose(result.probabilities[test], expected)
    result = resampled(model, (X, y))
    assert "stops short" in result.path and "not reliable" in " ".join(result.notes)


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize("steps", [[], [Scaler()]])
def test_the_fit_that_shows_a_solver_to_stop_short_is_not_made_again(steps, container, monkeypatch):
    model, fits = make_pipeline(*steps, LogisticRegression(tol=0.3)), []
    fit = LogisticRegression.fit
    monkeypatch.setattr(
        LogisticRegression, "fit", wraps(fit)(lambda *it: fits.append(1) or fit(*it))
    )
    declined, plain = both_ways(
        monkeypatch, lambda: refold.cross_validate(model, container(X), TABLE.event, cv=3, rng=0)
    )
    assert "stops short" in declined.path and len(fits) == 3 + 3
    assert declined.confidence_interval == pytest.approx(plain.confidence_interval)
    np.testing.assert_allclose(declined.probabilities, plain.probabilities)
    assert len(declined.fit_seconds) == 3


@pytest.mark.parametrize(("inverse", "path"), [(0.01, "GLM shortcut"), (100, "seldom reaches")])
def test_few_wide_fits_are_tried_only_where_the_solver_may_get_there(inverse, path, monkeypatch):
    model, wide = LogisticRegression(C=inverse), np.random.default_rng(1).normal(size=(N, 400))
    found, plain = both_ways(
        monkeypatch, lambda: refold.cross_validate(model, wide, TABLE.event, cv=3, rng=0)
    )
    assert path in found.path
    np.testing.assert_allclose(found.probabilities, plain.probabilities, atol=2e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_only_the_penalties_that_stop_short_are_refitted():
    model, grid = LogisticRegression(max_iter=12), {"C": [1e-3, 1e-2, 1e4]}
    wide = np.random.default_rng(1).normal(size=(N, 60))
    assert "2 of 3 candidates" in refold.tune(model, grid, wide, TABLE.event, cv=3, rng=0).path


class Refitted(LogisticRegression):
    """A logistic regression that has no shortcut."""


def test_resamples_may_take_more_iterations_than_a_fit_that_just_converged():
    data, options = (X, TABLE.event), {"n_resamples": 30}
    just_enough = int(Refitted().fit(*data).n_iter_[0]) + 1
    steps = resampled(Refitted(), data, statistic=lambda fit: fit.n_iter_, **options).replicates
    assert (steps >= just_enough).mean() > 0.2
    free, limited = (resampled(Refitted(max_iter=n), data, **options) for n in (1000, just_enough))
    np.testing.assert_array_equal(limited.replicates, free.replicates)
    assert np.isfinite(limited.confidence_interval).all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_resamples_that_run_out_of_iterations_are_counted_and_give_no_value(monkeypatch):
    monkeypatch.setattr("refold.procedures.estimation.full_fit._MORE_ITERATIONS", 1)
    data, options = (X, TABLE.event), {"n_resamples": 60}
    steps = resampled(Refitted(), data, statistic=lambda fit: fit.n_iter_, **options).replicates
    free, limited = (
        resampled(Refitted(max_iter=most), data, **options) for most in (1000, int(steps.max()))
    )
    failed = np.isnan(limited.replicates).all(axis=1)
    np.testing.assert_array_equal(failed, (steps == steps.max()).ravel())
    assert f"Undefined in {failed.sum()} of 60" in " ".join(limited.notes)
    np.testing.assert_allclose(limited.replicates[~failed], free.replicates[~failed])


def test_workers_that_get_copies_of_the_work_give_the_same(monkeypatch):
    def on_copies(task, chunks, *_):
        yield from (pickle.loads(cloudpickle.dumps(task))(chunk) for chunk in chunks)

    model = GLM("event ~ u + rare", "binomial")

    def answers():
        folds = refold.cross_validate(model, TABLE, metric="brier", rng=0)
        assert folds.path.startswith("GLM shortcut")
        return np.append(folds.fold_scores, resampled(model, [TABLE], n_resamples=40).replicates)

    expected = answers()
    monkeypatch.setattr("refold.engine.run.on_threads", on_copies)
    np.testing.assert_array_equal(answers(), expected)
