"""One fit of a GLM, against R's glm, statsmodels, pyfixest and scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from references import FOLDERS
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.utils.estimator_checks import check_estimator

from refold import GLM, InputError
from refold.data.labels import encode
from refold.models.glm import absorb, solver

PANEL = pd.read_csv(FOLDERS[0] / "data" / "panel.csv")
RESPONSES = {"gaussian": "amount", "binomial": "event", "poisson": "count", "gamma": "amount"}
LAWS = {
    "gaussian": sm.families.Gaussian(),
    "binomial": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
}


def means(model, rows):
    return model.predict_proba(rows)[:, 1] if model.family == "binomial" else model.predict(rows)


def dummies(*columns):
    return np.hstack([pd.get_dummies(PANEL[name], dtype=float) for name in columns])


@pytest.mark.parametrize(
    "case", list(pd.read_csv(FOLDERS[0] / "glm.csv").itertuples()), ids=lambda c: c[1]
)
def test_coefficients_are_those_of_r(case):
    weights = PANEL.w if case.weighted else None
    model = GLM(case.formula, case.family).fit(PANEL, sample_weight=weights)
    found = np.append(model.intercept_, model.coef_) if model.fit_intercept else model.coef_
    expected = np.array(case.coefficients.replace("NA", "nan").split(), float)
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-7)


# From pyfixest 0.60: feols, fepois and feglm(family="logit"), with tolerances of 1e-12.
@pytest.mark.parametrize(
    ("formula", "family", "weights", "expected"),
    [
        ("log(amount) ~ x*z | firm + year", "gaussian", None, [0.20890002, 0.03804857, 0.05671412]),
        ("amount ~ x + z | firm:b + year + a", "gaussian", PANEL.w, [0.52228733, 0.07874007]),
        ("count ~ x + log(z) | firm + year", "poisson", None, [0.47307412, 1.05429724]),
        ("event ~ x + z | firm + year", "binomial", None, [0.60538310, -0.11351464]),
    ],
)
def test_fixed_effects_give_the_slopes_of_pyfixest(formula, family, weights, expected):
    model = GLM(formula, family).fit(PANEL, sample_weight=weights)
    np.testing.assert_allclose(model.coef_, expected, atol=1e-8)


@pytest.mark.parametrize("most_factorised", [1000, 0])
@pytest.mark.parametrize("family", LAWS)
def test_absorbing_equals_a_column_for_each_level(family, most_factorised, monkeypatch):
    monkeypatch.setattr(absorb, "_MOST_FACTORISED", most_factorised)
    rows = PANEL.assign(region=PANEL.firm // 3, size=PANEL.firm * 0.1)
    formula = f"{RESPONSES[family]} ~ x + size + b | year + firm + a + region"
    model = GLM(formula, family, offset="log(z) / 4").fit(rows, sample_weight=rows.w)
    X = np.c_[rows.x, rows.b == "v", dummies("firm"), dummies("year")[:, 1:], dummies("a")[:, 1:]]
    expected = sm.GLM(
        rows[RESPONSES[family]], X, LAWS[family], np.log(rows.z) / 4, var_weights=rows.w
    ).fit(tol=1e-14)
    assert model.aliased_ == ["size"]
    np.testing.assert_allclose(model.coef_, np.insert(expected.params[:2].values, 1, np.nan), 1e-6)
    np.testing.assert_allclose(means(model, rows), expected.fittedvalues, rtol=1e-6)


@pytest.mark.parametrize("most_factorised", [1000, 0])
def test_the_rank_of_effects_allows_for_nesting_and_islands(most_factorised, monkeypatch):
    monkeypatch.setattr(absorb, "_MOST_FACTORISED", most_factorised)
    firm, year = PANEL.firm.to_numpy(), PANEL.year.to_numpy()
    for columns in [(firm,), (firm, year), (firm // 3, firm), (firm, year + 9 * (firm > 5))]:
        indicators = np.hstack([pd.get_dummies(column, dtype=float) for column in columns])
        effects = absorb.FixedEffects([encode("", column) for column in columns])
        assert effects.rank == np.linalg.matrix_rank(indicators)


def test_effects_with_many_sparse_levels_are_removed():
    rng = np.random.default_rng(0)
    effects = [encode("", rng.integers(count, size=3000)) for count in (700, 300)]
    residuals = absorb.FixedEffects(effects).remove(rng.normal(1e9, 1, size=(3000, 2)))
    assert residuals.std() > 0.7
    for labels in effects:
        assert np.abs(np.bincount(labels.codes, residuals[:, 1])).max() < 1e-9


@pytest.mark.parametrize(
    ("family", "peer"),
    [
        ("gaussian", Ridge(7.0)),
        ("binomial", LogisticRegression(C=1 / 7, solver="newton-cholesky", tol=1e-12)),
        ("poisson", PoissonRegressor(alpha=7 / PANEL.w.sum(), solver="newton-cholesky", tol=1e-12)),
    ],
)
def test_the_penalty_is_that_of_scikit_learn(family, peer):
    X, y = np.c_[PANEL.x, PANEL.z, PANEL.x + PANEL.z], PANEL[RESPONSES[family]]
    model, peer = GLM(None, family, 7.0).fit(X, y, PANEL.w), peer.fit(X, y, PANEL.w)
    np.testing.assert_allclose(model.coef_, np.ravel(peer.coef_), rtol=1e-7)
    assert model.intercept_ == pytest.approx(np.ravel(peer.intercept_)[0])


def test_the_penalty_leaves_fixed_effects_free():
    within = PANEL[["x", "z", "amount"]] - PANEL.groupby("firm")[["x", "z", "amount"]].transform(
        "mean"
    )
    expected = Ridge(30.0).fit(within[["x", "z"]], within.amount).coef_
    np.testing.assert_allclose(GLM("amount ~ x + z | firm", alpha=30).fit(PANEL).coef_, expected)


@pytest.mark.parametrize("effects", ["", "| firm + year"])
@pytest.mark.parametrize("family", LAWS)
def test_offsets_and_units_of_a_column_change_only_its_slope(family, effects):
    rows = PANEL.assign(x=PANEL.x * 1e3 + 1.7e9, z=PANEL.z * 1e-9)
    model = GLM(f"{RESPONSES[family]} ~ x + z {effects}", family)
    expected = model.fit(PANEL).coef_ * [1e-3, 1e9]
    np.testing.assert_allclose(model.fit(rows).coef_, expected, rtol=1e-7)


@pytest.mark.parametrize("effects", ["", "| firm + year"])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_level_with_no_events_has_an_infinite_slope_and_spares_the_others(family, effects):
    response = RESPONSES[family]
    rows = PANEL.assign(rare=np.arange(len(PANEL)) % 20 == 0)
    rows.loc[rows.rare, response] = 0
    model = GLM(f"{response} ~ x + rare {effects}", family).fit(rows)
    rest = GLM(f"{response} ~ x {effects}", family).fit(rows[~rows.rare])
    assert model.separates_ and not rest.separates_
    np.testing.assert_allclose(model.coef_, [rest.coef_[0], -np.inf], rtol=1e-6)
    assert means(model, rows[rows.rare]).max() < 1e-6


@pytest.mark.parametrize("effects", ["f", "f + t", "f + t + s"])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_the_same_slopes_run_off_beside_effects_as_beside_their_indicators(family, effects):
    """On small, wild data, which often separate. With indicators, geometry alone decides that."""
    rng, n_infinite = np.random.default_rng(0), 0
    indicators = " + ".join(f"C({name})" for name in effects.split(" + "))
    for _ in range(25):
        x, (f, t, s, u) = rng.standard_t(2, 30), rng.integers([[4], [3], [2], [9]], size=(4, 30))
        y = rng.poisson(np.exp(np.clip(1.5 * x - 1, -8, 8)))
        y = y > 0 if family == "binomial" else y
        rows = {"y": y, "x": x, "u": u == 0, "f": f, "t": t, "s": s}
        expected = GLM(f"y ~ {indicators} + x + u", family).fit(rows).coef_[-2:]
        found = GLM(f"y ~ x + u | {effects}", family, estimation="ml").fit(rows).coef_
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)
        n_infinite += not np.isfinite(expected).all()
    assert 0 < n_infinite < 25


@pytest.mark.parametrize("estimation", ["ml", "conditional"])
def test_among_many_levels_each_slope_that_runs_off_has_its_sign(estimation):
    rng, level = np.random.default_rng(0), np.arange(600) // 6
    x, y = rng.normal(size=600), rng.random(600) < 0.5
    rows = {"y": y, "x": x, "level": level, "up": y & (level < 5), "down": ~y & (level > 94)}
    model = GLM("y ~ x + up + down | level", "binomial", estimation=estimation).fit(rows)
    assert np.isfinite(model.coef_[0]) and model.coef_[1:].tolist() == [np.inf, -np.inf]


@pytest.mark.parametrize("estimation", ["ml", "conditional"])
def test_a_level_that_is_predicted_almost_without_error_is_not_separation(estimation):
    rng, level = np.random.default_rng(0), np.arange(600) // 3
    x = rng.normal(size=600)
    rows = pd.DataFrame({"y": rng.logistic(size=600) < x, "x": x, "level": level})
    rows.loc[:2, "x"], rows.loc[:2, "y"] = [-300, 200, 900], [False, True, True]
    model = GLM("y ~ x | level", "binomial", 1e-3, estimation=estimation)
    expected = model.fit(rows[3:]).coef_
    assert model.fit(rows).coef_ == pytest.approx(expected) and not model.separates_


def test_more_columns_than_rows_leave_the_first_ones():
    X, y = np.random.default_rng(0).normal(size=(6, 20)), np.arange(6.0)
    model = GLM().fit(X, y)
    assert model.aliased_ == [f"x{number}" for number in range(5, 20)]
    np.testing.assert_allclose(model.coef_[:5], np.linalg.solve(np.c_[X[:, :5], np.ones(6)], y)[:5])


def test_complete_separation_leaves_no_finite_slope():
    model = GLM("I(x > 0) ~ x + z", "binomial").fit(PANEL)
    assert model.coef_[0] == np.inf and not np.isfinite(model.coef_[1])
    assert model.score(PANEL) == 1
    assert np.isfinite(GLM("I(x > 0) ~ x + z", "binomial", alpha=1e-3).fit(PANEL).coef_).all()


def test_a_fixed_effect_with_no_events_is_set_aside():
    rows = PANEL.assign(count=PANEL["count"] * (PANEL.firm != 3))
    model = GLM("count ~ x | firm + year", "poisson").fit(rows)
    rest = GLM("count ~ x | firm + year", "poisson").fit(rows[rows.firm != 3])
    assert model.coef_ == pytest.approx(rest.coef_) and not model.separates_
    assert model.predict(rows[rows.firm == 3]).max() < 1e-9
    np.testing.assert_allclose(
        model.predict(rows.assign(firm=99)), rest.predict(rows.assign(firm=99))
    )


def test_a_fit_that_does_not_converge_gives_no_estimate(monkeypatch):
    monkeypatch.setattr(solver, "_MOST_STEPS", 1)
    with pytest.raises(ValueError, match="did not converge"):
        GLM("count ~ x", "poisson").fit(PANEL)


@pytest.mark.parametrize("formula", ["amount ~ x + a", "amount ~ x | a", "amount ~ x + a - 1"])
def test_an_unseen_level_counts_as_the_average_level(formula):
    model, row = GLM(formula).fit(PANEL), PANEL.head(1)
    expected = np.mean([model.predict(row.assign(a=level)) for level in PANEL.a])
    assert model.predict(row.assign(a="new"))[0] == pytest.approx(expected)


def test_a_row_with_no_weight_is_a_row_left_out():
    model, is_kept = GLM("count ~ x + a | firm", "poisson"), (PANEL.firm != 1) & (PANEL.a != "p")
    expected = model.fit(PANEL[is_kept]).predict(PANEL)
    np.testing.assert_allclose(
        model.fit(PANEL, sample_weight=1.0 * is_kept).predict(PANEL), expected
    )


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, lambda rows: rows.to_dict("list")])
def test_every_table_gives_the_same_fit(convert):
    model = GLM("log(amount) ~ bs(x, df=4) + a * I(b == 'u') | firm:year")
    expected = model.fit(PANEL).predict(PANEL)
    copy = pickle.loads(pickle.dumps(model.fit(convert(PANEL))))
    np.testing.assert_allclose(copy.predict(convert(PANEL.drop(columns="amount"))), expected)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (
            GLM("x ~ z", "poisson"),
            r"counts or rates, from 0 up, but the response has -0.626 in row 0",
        ),
        (GLM("count ~ z", "gamma"), "amounts above 0"),
        (GLM("a ~ z", "binomial"), r"Choose one, as in I\(y == 'r'\)"),
        (GLM("z ~ x", "binomial"), "continuous values"),
        (GLM("z ~ x", "poison"), "Did you mean 'poisson'"),
        (GLM("z ~ x", alpha=-1), "from 0 up"),
        (GLM("z ~ x", offset=PANEL.z), "must name a column"),
        (GLM("z ~ x", offset="log(x)"), "no finite value in row 0"),
        (GLM("~ x"), "y is missing"),
        (GLM(3), "Give a text"),
    ],
)
def test_bad_input_is_refused(model, message):
    with pytest.raises(InputError, match=message):
        model.fit(PANEL)


def test_y_cannot_contradict_the_response():
    with pytest.raises(InputError, match=r"differs from the formula's response, 'log\(amount\)'"):
        GLM("log(amount) ~ x").fit(PANEL, PANEL.amount)


@pytest.mark.parametrize("family", LAWS)
def test_passes_the_estimator_checks(family):

    check_estimator(GLM(family=family))
