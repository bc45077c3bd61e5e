"""The wild test with the null imposed, against refits of every draw and against pyfixest."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import HuberRegressor, LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from refold import GLM, InputError, Linear, bootstrap_model
from refold.models.coefficients import restricted
from refold.procedures.estimation import wild

WILD = {"resample": "wild", "rng": 0}
WEBB = np.r_[np.sqrt([0.5, 1, 1.5]), -np.sqrt([0.5, 1, 1.5])]
# The p-values of `treated` and `x` from pyfixest 0.60, by feols(formula, panel(n_firms),
# vcov={"CRV1": "firm"}, fixef_rm="none").wildboottest(param=..., reps=199_999, seed=1,
# bootstrap_type="31"), with weights_type="webb" for 8 firms. For 12 it takes every pattern.
PYFIXEST = [
    ("y ~ treated + x", 12, [0.7578125, 0.58251953125]),
    ("y ~ treated + x | firm + year", 12, [0.865234375, 0.8212890625]),
    ("y ~ treated + x | firm + year", 8, [0.14575, 0.83933]),
    ("y ~ treated + x | firm + year", 30, [0.36021, 0.44097]),
]


def panel(n_firms, n_years=6):
    """An unbalanced panel, in which four firms are treated from the fourth year on."""
    r = np.random.default_rng(n_firms)
    firm, year = np.divmod(np.arange(n_firms * n_years), n_years)
    x, treated = r.normal(size=len(firm)) + r.normal(size=n_firms)[firm], (firm < 4) * (year > 2)
    y = 0.3 * x + 0.5 * treated + r.normal(size=n_firms)[firm] + r.standard_t(5, len(firm))
    frame = {"firm": firm, "year": year, "x": x, "treated": 1.0 * treated, "y": y}
    frame = pd.DataFrame(frame | {"w": r.uniform(1, 5, len(firm))})
    return frame.iloc[r.permutation(len(firm))[: len(firm) * 5 // 6]].reset_index(drop=True)


def refitted_pvalue(design, y, groups, column, null=0.0, weights=None, leave_out=True):
    """WCR-S as it is defined, with a least-squares fit to the targets of every pattern."""
    roots = np.ones(len(y)) if weights is None else np.sqrt(np.asarray(weights))
    design = np.asarray(design, float) * roots[:, np.newaxis]
    y, groups = np.asarray(y) * roots - null * design[:, column], pd.factorize(np.array(groups))[0]
    others, member = np.delete(design, column, axis=1), groups == np.unique(groups)[:, np.newaxis]
    fitted = others @ np.linalg.lstsq(others, y)[0]
    residuals = y - fitted
    for rows in member if leave_out else ():
        residuals[rows] = y[rows] - others[rows] @ np.linalg.lstsq(others[~rows], y[~rows])[0]
    patterns = np.array(list(product(WEBB if len(member) <= 10 else [1, -1], repeat=len(member))))
    targets = np.column_stack([y, (fitted + patterns[:, groups] * residuals).T])
    pull = np.linalg.pinv(design)
    scores = member * pull[column] @ (targets - design @ (pull @ targets))
    t = np.abs(pull[column] @ targets) / np.linalg.norm(scores, axis=0)
    return np.mean(t[1:] >= t[0] * (1 - 1e-5))


def assert_inverts(result, output, pvalue_at, tolerance=1e-12):
    """Its p-value is that of 0, and each limit parts the rejected values from the others."""
    assert result.method == "inverted wild test"
    assert np.atleast_1d(result.pvalue)[output] == pytest.approx(pvalue_at(0.0), abs=tolerance)
    low, high = np.reshape(result.confidence_interval, (2, -1))[:, output]
    step = 1e-4 * (high - low)
    assert min(pvalue_at(low + step), pvalue_at(high - step)) >= 0.05
    assert max(pvalue_at(low - step), pvalue_at(high + step)) < 0.05


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("units", ["5 firms", "11 firms", "11 rows"])
def test_the_test_equals_refits_of_every_pattern(units, weighted):
    data = panel(int(units.split()[0]))
    data = data[:11] if "rows" in units else data
    groups, weights = None if "rows" in units else data.firm, data.w if weighted else None
    X = data[["x", "year"]]
    found = bootstrap_model(Linear(), X, data.y, groups=groups, weights=weights, **WILD)
    inputs = np.c_[np.ones(len(X)), X], data.y, data.index if groups is None else groups
    for column in range(3):
        assert_inverts(found, column, lambda b, j=column: refitted_pvalue(*inputs, j, b, weights))


def test_a_contrast_is_tested_beside_a_coefficient_that_rests_on_one_group():
    data = panel(11).assign(alone=lambda it: 1.0 * (it.firm == 7))
    asked = {"groups": data.firm, "statistic": ["treated - 2 * x", "alone"], **WILD}
    found = bootstrap_model(Linear(), data[["treated", "x", "alone"]], data.y, **asked)
    design = np.c_[data.treated, data.x + 2 * data.treated, data.alone, np.ones(len(data))]
    assert_inverts(found, 0, lambda b: refitted_pvalue(design, data.y, data.firm, 0, b))
    assert (found.confidence_interval.high[1], found.pvalue[1]) == (np.inf, 1)


def test_the_draws_that_repeat_the_data_count_as_extreme():
    y = np.arange(1.0, 12) + 100
    found = bootstrap_model(Linear(degree=0), y, y, **WILD)
    assert found.pvalue == 2 / 2**11


@pytest.mark.parametrize("model", [LinearRegression(), make_pipeline(StandardScaler(), Linear())])
def test_any_least_squares_model_gets_the_test(model):
    data, options = panel(30), {"n_resamples": 99, **WILD}
    found, expected = (
        bootstrap_model(it, data[["x", "treated"]], data.y, groups=data.firm, **options)
        for it in (model, Linear())
    )
    assert found.pvalue[1:].tolist() == expected.pvalue[1:].tolist()


@pytest.mark.parametrize(
    "model",
    [Linear(5.0), HuberRegressor(alpha=0), make_pipeline(SelectKBest(f_regression, k=1), Linear())],
)
def test_other_models_say_that_no_null_is_imposed(model):
    data = panel(30)
    X = np.c_[data.x, np.random.default_rng(0).normal(size=(len(data), 9))]
    found = bootstrap_model(model, X, data.y + data.x, groups=data.firm, n_resamples=19, **WILD)
    assert found.method == "wild t" and "do not impose the null" in "".join(found.notes)


def test_very_many_rows_get_the_limit_of_the_draws(monkeypatch):
    r = np.random.default_rng(0)
    x = r.uniform(-1, 1, (2000, 1))
    y = 0.05 * x[:, 0] + r.uniform(-1, 1, 2000) * (1 + x[:, 0] ** 2)
    normal = bootstrap_model(Linear(), x, y, n_resamples=99, **WILD)
    monkeypatch.setattr(wild, "_NORMAL_FROM", np.inf)
    drawn = bootstrap_model(Linear(), x, y, statistic="x0", n_resamples=20_000, **WILD)
    assert abs(normal.pvalue[1] - drawn.pvalue) < 4 * stats.binom.std(20_000, drawn.pvalue) / 20_000
    widths = np.ptp(normal.confidence_interval, axis=0)[1], np.ptp(drawn.confidence_interval)
    assert widths[0] == pytest.approx(widths[1], rel=0.025)


def test_workers_do_not_change_the_test():
    data = panel(30)
    found = [
        bootstrap_model(Linear(), data[["x"]], data.y, groups=data.firm, n_jobs=n_jobs, **WILD)
        for n_jobs in (1, 2)
    ]
    assert found[0].to_frame().equals(found[1].to_frame())


def with_indicators(data, *effects):
    return np.column_stack([data.treated, data.x, *(pd.get_dummies(data[it]) for it in effects)])


@pytest.mark.parametrize(
    ("effects", "groups", "weights"),
    [
        ("firm + year", "firm", None),
        ("firm + year", "firm", "w"),
        ("firm", "firm", "w"),
        ("year", "firm", None),
        ("firm + year", "region", "w"),
        ("firm + phase + year", "region", None),
    ],
)
def test_fixed_effects_are_fitted_again_to_every_draw(effects, groups, weights):
    data = panel(11 if groups == "firm" else 33, 5)
    data = data.assign(region=data.firm % 11, phase=data.firm % 11 * 2 + (data.year > 1))
    formula = f"y ~ treated + x | {effects}"
    found = bootstrap_model(formula, data, groups=groups, weights=weights, **WILD)
    inputs = with_indicators(data, *effects.split(" + ")), data.y, data[groups]
    for column in range(2):
        pvalue_at = partial(refitted_pvalue, *inputs, column, weights=data.get(weights))
        assert_inverts(found, column, pvalue_at)


@pytest.mark.parametrize("groups", ["year", None])
def test_an_effect_with_many_levels_is_fitted_to_every_draw_without_columns(groups, monkeypatch):
    monkeypatch.setattr(restricted, "_MOST_COLUMNS", 0)
    data = panel(6, 11) if groups else panel(4, 4).assign(y=lambda it: it.y + it.x)
    found = bootstrap_model("y ~ x | firm", data, groups=groups, weights="w", **WILD)
    # With no other column to fit, the residuals under the null are taken as they are.
    inputs = with_indicators(data, "firm")[:, 1:], data.y, data[groups] if groups else data.index
    assert_inverts(found, 0, partial(refitted_pvalue, *inputs, 0, weights=data.w, leave_out=False))


@pytest.mark.parametrize(("formula", "n_firms", "expected"), PYFIXEST)
def test_pvalues_match_pyfixest(formula, n_firms, expected):
    found = bootstrap_model(formula, panel(n_firms), groups="firm", **WILD)
    error = 4 * np.sqrt(np.multiply(expected, np.subtract(1, expected)) / 9999)
    assert (np.abs(found.pvalue[-2:] - expected) <= (1e-9 if n_firms == 12 else error)).all()


def test_a_note_names_the_coefficients_that_few_groups_carry():
    data = panel(40)
    found = bootstrap_model("y ~ treated + x | firm", data, groups="firm", n_resamples=99, **WILD)
    assert [note[:33] for note in found.notes] == ["Only a few groups carry 'treated'"]


@pytest.mark.parametrize(("n_treated", "noise"), [(3, 5), (4, 5), (4, 0.2), (6, 5)])
def test_a_few_noisy_treated_groups_must_also_convince_the_jackknife(n_treated, noise):
    r, group = np.random.default_rng(1), np.arange(39) // 3
    x = 1.0 * (group < n_treated)
    y = 4 * x + (r.normal(size=13)[group] + r.normal(size=39)) * noise**x
    design, is_guarded = np.c_[np.ones(39), x], n_treated < 6 and noise > 1
    slope = np.linalg.lstsq(design, y)[0][1]
    left_out = [np.linalg.lstsq(design[group != g], y[group != g])[0][1] for g in range(13)]

    def pvalue_at(null):
        t = abs(slope - null) / np.linalg.norm(left_out - slope)
        least = min(2 * stats.t.sf(t, n_treated - 1), 2 / 2**n_treated) if is_guarded else 0
        return max(refitted_pvalue(design, y, group, 1, null), least)

    found = bootstrap_model(Linear(), x, y, groups=group, **WILD)
    assert_inverts(found, 1, pvalue_at, 1e-9)  # the jackknife's inverses have a ridge of 1e-9
    limit = found.confidence_interval.low[1]
    assert (refitted_pvalue(design, y, group, 1, limit + 0.01) < 0.05) == is_guarded
    assert ("jackknife" in " ".join(found.notes)) == is_guarded


def test_counts_are_refused():
    data = panel(12).assign(y=lambda it: 1.0 * (it.y > 0))
    with pytest.raises(InputError, match=r'no poisson response has\. Use "pairs"\.'):
        bootstrap_model(GLM("y ~ x", family="poisson"), data, **WILD)
