"""A formula in each verb gives the answer of plain refits on the columns that it names."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from references import FOLDERS
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import refold
from refold import GLM, InputError, Linear, bootstrap_model, compare, cross_validate

PANEL = pd.read_csv(FOLDERS[0] / "data" / "panel.csv")
N = len(PANEL)
# The baseline of `rare` is in one row, and `spike` varies in one row.
PANEL = PANEL.assign(rare=np.where(np.arange(N) == 7, "a", PANEL.b), spike=np.arange(N) == 9)
FOLDS = [(np.flatnonzero(np.arange(N) % 4 != k), np.arange(k, N, 4)) for k in range(4)]


@pytest.mark.parametrize(
    ("model", "path"),
    [
        (GLM("log(amount) ~ x * a + I(z^2)"), "linear shortcut"),
        (GLM("amount ~ poly(x, 2) * b + scale(z)", offset="log(z)"), "linear shortcut"),
        (GLM("amount ~ x:a + rare", alpha=5.0), "linear shortcut"),
        (GLM("amount ~ x + spike + rare:z + a:b + I(2 * x)"), "linear shortcut"),
        (GLM("amount ~ x + I(firm^2) | firm + year:b + rare", offset="z"), "linear shortcut"),
        (GLM("amount ~ bs(x, df=5)"), "learns from each split's rows"),
        (GLM("amount ~ scale(x):z"), "learns from each split's rows"),
        (GLM("amount ~ scale(x)", alpha=5.0), "learns from each split's rows"),
        (GLM("amount ~ x | firm", alpha=5.0), "leaves the fixed effects free"),
        (GLM("amount ~ x - 1"), "no intercept"),
    ],
    ids=lambda value: getattr(value, "formula", ""),
)
@pytest.mark.parametrize("weights", [None, "w"])
def test_held_out_predictions_are_those_of_refits(model, path, weights):
    result, expected = cross_validate(model, PANEL, cv=FOLDS, weights=weights), np.zeros(N)
    for train, test in FOLDS:
        rows = PANEL.iloc[train]
        fit = clone(model).fit(rows, sample_weight=weights and rows.w)
        expected[test] = fit.predict(PANEL.iloc[test])
    assert path in result.path
    np.testing.assert_allclose(result.predictions, expected, rtol=1e-8, atol=1e-9)


def test_knots_are_learned_inside_each_fold():
    expected = np.zeros(N)
    for train, test in FOLDS:
        x = PANEL.x.iloc[train]
        formula = f"amount ~ bs(x, knots=[{x.median()}], lower_bound=-9, upper_bound=9)"
        expected[test] = smf.ols(formula, PANEL.iloc[train]).fit().predict(PANEL.iloc[test])
    found = cross_validate("amount ~ bs(x, df=4)", PANEL, cv=FOLDS).predictions
    np.testing.assert_allclose(found, expected, rtol=1e-7)


@pytest.mark.parametrize("cv", [5, "loo", "gcv"])
def test_a_formula_scores_as_linear_does_and_has_the_interval_of_refits(cv):
    found = cross_validate("amount ~ x + a + offset(z)", pl.from_pandas(PANEL), cv=cv, rng=0)
    expected = cross_validate(Linear(), PANEL[["x", "a"]], PANEL.amount - PANEL.z, cv=cv, rng=0)
    assert found.estimate == pytest.approx(expected.estimate)
    if cv != "gcv":
        pipeline = make_pipeline(FunctionTransformer(), GLM("~ x + a", offset="z"))
        refitted = cross_validate(pipeline, PANEL[["x", "a", "z"]], PANEL.amount, cv=cv, rng=0)
        assert "shortcut" in found.path and "refitting" in refitted.path
        np.testing.assert_allclose(found.confidence_interval, refitted.confidence_interval)


def test_binomial_is_a_classifier():
    rows, options = PANEL.assign(event=PANEL.event.map({0: "no", 1: "yes"})), {"rng": 0, "cv": 4}
    options["metric"] = ["error", "auc", "log_loss"]
    peer = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    expected = cross_validate(peer, rows[["x", "z", "event"]], "event", **options)
    found = cross_validate(GLM("event ~ x + z", "binomial"), rows, **options)
    np.testing.assert_allclose(found.estimate, expected.estimate, rtol=1e-6)


def test_the_formula_alone_says_which_columns_are_used():
    rows = PANEL.assign(empty=np.nan, z=PANEL.z.where(PANEL.index != 3))
    rows.loc[3, "amount"] = -1  # which has no log, but is dropped
    options = {"groups": "firm", "cv": 3, "rng": 0}
    found = cross_validate("log(amount) ~ z + firm", rows, nan_policy="omit", **options)
    rows = rows.drop(index=3)
    options["groups"] = rows.firm
    expected = cross_validate(Linear(), rows[["z", "firm"]], np.log(rows.amount), **options)
    assert found.estimate == pytest.approx(expected.estimate)
    assert "Dropped 1 of 160" in found.notes[0] and "left out" not in str(found)


def test_a_dot_skips_columns_with_roles_and_so_do_models_without_a_formula():
    rows = PANEL[["amount", "x", "z", "firm"]]
    models = {"dot": "log(amount) ~ .", "named": "log(amount) ~ x + z", "plain": Ridge(1e-12)}
    found = compare(models, rows, groups="firm", cv=3, rng=0)
    np.testing.assert_allclose(found.estimate, found.estimate[1])
    assert "left out of the features: 'firm'" in str(found)


def test_tuning_a_formula_or_its_penalty():
    grid = {"formula": ["amount ~ z", "amount ~ x + a", "amount ~ b | year"]}
    expected = [cross_validate(each, PANEL, cv=FOLDS).estimate for each in grid["formula"]]
    found = refold.tune(GLM(), grid, PANEL, cv=FOLDS)
    np.testing.assert_allclose(found.scores, expected)
    assert found.model.terms_ == ["x", "a[q]", "a[r]"]
    assert refold.Tuned(GLM(), grid, cv=FOLDS).fit(PANEL).best_params_ == found.best_params

    grid = {"alpha": [0, 30, 300]}
    expected = refold.tune(Linear(), grid, PANEL[["x", "a"]], PANEL.amount, cv=FOLDS).scores
    np.testing.assert_allclose(
        refold.tune("amount ~ x + a", grid, PANEL, cv=FOLDS).scores, expected
    )


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: refold.Tuned(model, {"alpha": [0, 50]}, cv=3, random_state=0),
        lambda model: refold.Bagging(model, 4, random_state=0),
    ],
)
def test_a_formula_inside_another_model(wrap):
    formula, X, y = "log(amount) ~ x + firm", PANEL[["x", "firm"]], np.log(PANEL.amount)
    expected = wrap(Linear()).fit(X, y, groups=PANEL.firm).predict(X)
    np.testing.assert_allclose(wrap(formula).fit(PANEL, groups="firm").predict(PANEL), expected)
    score = wrap(Linear()).fit(X, y).score(X, y)
    assert wrap(formula).fit(PANEL).score(PANEL) == pytest.approx(score)
    expected = cross_validate(wrap(Linear()), X, y, cv=FOLDS).predictions
    np.testing.assert_allclose(cross_validate(wrap(formula), PANEL, cv=FOLDS).predictions, expected)


def test_a_formula_against_chance():
    options = {"n_resamples": 39, "rng": 0, "stop_early": False}
    expected = refold.permutation_test_model(
        Linear(), PANEL[["z", "rare"]], PANEL.amount, **options
    )
    found = refold.permutation_test_model("amount ~ z + rare", PANEL, **options)
    np.testing.assert_allclose(found.null_distribution, expected.null_distribution)


def test_a_bootstrap_fixes_knots_and_centres_from_all_the_rows():
    model = GLM("amount ~ bs(x, df=4) + scale(z) + poly(year, 2)")
    columns = model._learned_matrix(PANEL).matrix[:, 1:]
    options = {"n_resamples": 30, "rng": 0}
    expected = bootstrap_model(Linear(), columns, PANEL.amount, **options).replicates
    found = bootstrap_model(model.formula, PANEL, **options)
    np.testing.assert_allclose(found.replicates, expected, rtol=1e-7)
    # A function of a pipeline's fit takes the general path.
    slopes = lambda fit: fit[-1].coef_  # noqa: E731
    refitted = bootstrap_model(make_pipeline(model), PANEL, statistic=slopes, **options)
    np.testing.assert_allclose(refitted.replicates, expected[:, 1:], rtol=1e-7)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_absorbed_effects_bootstrap_as_their_indicators_do(family):
    options = {"n_resamples": 30, "rng": 0, "groups": "firm", "weights": "w"}
    found = bootstrap_model(GLM("count ~ x + firm | firm + year", family), PANEL, **options)
    expected = bootstrap_model(GLM("count ~ x + C(firm) + C(year)", family), PANEL, **options)
    assert found.names == ("x",) and "explain them: 'firm'" in str(found)
    replicates = np.ravel(found.replicates)
    np.testing.assert_allclose(replicates, expected.replicates[:, 1], rtol=1e-6)


def test_a_resample_without_the_baseline_has_no_contrast_with_it():
    found = bootstrap_model(make_pipeline(GLM("amount ~ x + rare")), PANEL, n_resamples=30, rng=0)
    intercept, x, *levels = np.isnan(found.replicates.T)
    assert 0 < intercept.sum() < 30 and not x.any() and (levels == intercept).all()


@pytest.mark.parametrize("effects", ["", "| year"])
def test_separation_is_never_printed_as_an_estimate(effects):
    rows = PANEL.assign(rare=np.arange(N) % 20 == 0)
    rows.loc[rows.rare, "count"] = 0
    model = GLM(f"count ~ x + rare {effects}", "poisson", offset="log(z)")
    found = bootstrap_model(model, rows, n_resamples=30, rng=0)
    low, high = found.confidence_interval
    assert found.estimate[-1] == low[-1] == -np.inf and high[-1] > -5
    assert np.isfinite([low[-2], high[-2]]).all()
    assert any("separate in 30 of 30" in note for note in found.notes)


def test_the_limit_for_a_rate_with_no_events_allows_for_the_offset():
    rows = pd.DataFrame({"events": [0] * 12 + [1, 2] * 12, "arm": ["a"] * 12 + ["b"] * 24})
    model = GLM("events ~ arm - 1", "poisson", offset="log(years)")
    highs = [
        bootstrap_model(model, rows.assign(years=years), n_resamples=40, rng=0).confidence_interval[
            1
        ]
        for years in (1.0, 10.0)
    ]
    np.testing.assert_allclose(highs[0] - highs[1], np.log(10), rtol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: compare({1: "z ~ x", 2: "log(z) ~ x"}, PANEL), "different responses"),
        (lambda: cross_validate("z ~ x", PANEL, "z"), "Leave out y='z'"),
        (lambda: cross_validate("log(z) ~ x", PANEL, PANEL.z), "Leave out y"),
        (lambda: cross_validate("z ~ log(x)", PANEL[1:]), "no finite value in row 1"),
        (lambda: cross_validate("b ~ x", PANEL), 'family="binomial"'),
        (lambda: cross_validate("z ~ C(a, ref='t')", PANEL), "no row has that level"),
        (lambda: cross_validate("z ~ . + x:firm", PANEL, groups="firm"), r"Write \(. - firm\)"),
        (lambda: compare({1: "z ~ x | firm", 2: Ridge()}, PANEL, groups="firm"), "must not see"),
        (lambda: cross_validate("z ~ x", PANEL.x.to_numpy()), "must be a table"),
        (lambda: bootstrap_model("z ~ firm | firm", PANEL), "no coefficient to report"),
        (
            lambda: cross_validate(make_pipeline(StandardScaler(), GLM("log(z) ~ x0")), PANEL, "z"),
            "cannot transform its response",
        ),
    ],
)
def test_what_cannot_be_meant_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


# The classes overlap in rows 9 and 10 alone, so leaving out either one separates them.
NEARLY_SEPARATE = pd.DataFrame({"x": np.arange(20.0), "y": [0] * 9 + [1, 0] + [1] * 9})
LOGISTIC = GLM("y ~ x", family="binomial")


@pytest.mark.parametrize(("keep", "path"), [(None, "GLM shortcut"), ("models", "refitting")])
def test_splits_that_separate_are_counted(keep, path):
    result = cross_validate(LOGISTIC, NEARLY_SEPARATE, cv="loo", keep=keep)
    assert result.path.startswith(path)
    assert sum("separate in 2 of 20 splits" in note for note in result.notes) == 1


def test_separation_is_noted_for_the_model_that_has_it():
    models = {"plain": LOGISTIC, "ridge": clone(LOGISTIC).set_params(alpha=1.0)}
    notes = compare(models, NEARLY_SEPARATE, cv="loo").notes
    assert [note[:6] for note in notes if "separate in 2 of 20" in note] == ["plain:"]
    tuned = refold.tune(LOGISTIC, {"alpha": [0.0]}, NEARLY_SEPARATE, cv="loo")
    assert any("separate in 2 of 20" in note for note in tuned.notes)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("max_iter", "n_notes"), [(1, 1), (100, 0)])
def test_splits_that_run_out_of_iterations_are_counted(max_iter, n_notes):
    result = cross_validate(LogisticRegression(max_iter=max_iter), NEARLY_SEPARATE, "y", cv=4)
    assert sum("did not converge in 4 of 4 splits" in note for note in result.notes) == n_notes
