"""Tests with covariates and of a formula's terms, against statsmodels and plain refits."""

from itertools import combinations, permutations, product

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import refold
from refold import InputError, permutation_test
from refold.procedures.permutation.regression import many_directions, wald


@pytest.fixture(scope="module")
def trial():
    r, n = np.random.default_rng(0), 72
    frame = pd.DataFrame({"site": np.sort(r.integers(0, 12, n)), "ward": np.arange(n) % 3})
    frame = frame.assign(arm=r.choice(["c", "t"], n), sex=r.choice(["f", "m"], n))
    frame = frame.assign(dose=r.choice(["lo", "mid", "top"], n), age=r.normal(50, 9, n))
    noise = r.normal(size=(2, n)) * np.where(frame.arm == "t", 2, 1)
    return frame.assign(y=frame.age / 5 + noise[0], z=noise[1] + frame.site / 4)


def quick(*arguments, **options):
    return permutation_test(*arguments, **{"n_resamples": 99, "rng": 0, **options})


def robust(formula, frame, prefix):
    """statsmodels' HC3 t or F of the coefficients whose names start so, and the first of them."""
    fit = smf.ols(formula, frame).fit(cov_type="HC3")
    names = [name for name in fit.params.index if name.startswith(prefix)]
    if len(names) == 1:
        return fit.tvalues[names[0]], fit.params[names[0]]
    tested = np.eye(len(fit.params))[fit.params.index.get_indexer(names)]
    return float(fit.f_test(tested).fvalue), np.nan


def jackknife_wald(X, y, units, tested, factor=1.0):
    """The t or F of some coefficients, by refitting without each unit in turn."""

    def fit(rows):
        return np.linalg.lstsq(X[rows], y[rows])[0][tested]

    whole = fit(slice(None))
    moves = np.array([fit(units != unit) - whole for unit in np.unique(units)])
    variance = factor * moves.T @ moves
    if len(tested) == 1:
        return whole[0] / np.sqrt(variance[0, 0])
    return whole @ np.linalg.solve(variance, whole) / len(tested)


def residuals(X, y):
    return y - X @ np.linalg.lstsq(X, y)[0]


def hc3(X, Y, tested):
    """The textbook sandwich's t or F, for each column of Y."""
    pinv = np.linalg.pinv(X)
    scaled = (Y - X @ pinv @ Y) / (1 - np.diag(X @ pinv))[:, None]
    effects = (pinv[tested] @ Y).T
    variances = np.einsum("ai,bi,ik->kab", pinv[tested], pinv[tested], scaled**2)
    if len(tested) == 1:
        return effects[:, 0] / np.sqrt(variances[:, 0, 0])
    return np.einsum("ka,kab,kb->k", effects, np.linalg.inv(variances), effects) / len(tested)


def enumerated(X, y, tested, orders):
    """Freedman and Lane's statistic in each order of the residuals. The first is the data's."""
    left = residuals(np.delete(X, tested, axis=1), y)
    return hc3(X, (y - left)[:, None] + left[np.array(list(orders))].T, tested)


def share_as_extreme(null):
    return np.mean(np.abs(null) >= abs(null[0]) - 1e-9)


def test_means_match_statsmodels(trial):
    found = quick(trial, "mean(y)", by="arm", covariates=["age", "dose"])
    assert_allclose((found.statistic, found.estimate), robust("y ~ arm + age + dose", trial, "arm"))
    found = quick(trial, "mean(y)", by="dose", covariates=["age", "sex"], strata="ward")
    assert_allclose(found.statistic, robust("y ~ dose + age + sex + C(ward)", trial, "dose")[0])
    assert found.names == ("mean(y) within strata",)


def test_each_pair_is_tested_on_its_own_rows(trial):
    found = quick(trial, "mean(y)", by="dose", covariates="age", pairwise=True)
    assert found.names == ("mid - lo", "top - lo", "top - mid")
    pairs = combinations(["lo", "mid", "top"], 2)
    expected = [robust("y ~ dose + age", trial[trial.dose.isin(pair)], "dose") for pair in pairs]
    assert_allclose(np.transpose([found.statistic, found.estimate]), expected)
    against = quick(trial, "mean(y)", by="dose", covariates="age", baseline="top")
    assert_allclose(against.estimate, -found.estimate[1:])


def test_partial_correlation(trial):
    found = quick(trial, "corr(z, y)", shuffle="y", covariates="age")
    r = trial[["y", "z", "age"]].corr()
    expected = (r.y.z - r.y.age * r.z.age) / np.sqrt((1 - r.y.age**2) * (1 - r.z.age**2))
    assert_allclose(found.estimate, expected)
    assert_allclose(found.statistic, robust("z ~ y + age", trial, "y")[0])


def test_terms_are_of_type_two(trial):
    found = quick(trial, "y ~ arm*dose + age")
    assert found.names == ("arm", "dose", "age", "arm:dose")
    expected = [
        robust("y ~ arm + dose + age", trial, "arm"),
        robust("y ~ arm + dose + age", trial, "dose"),
        robust("y ~ arm*dose + age", trial, "age"),
        robust("y ~ arm*dose + age", trial, "arm[T.t]:"),
    ]
    assert_allclose(np.transpose([found.statistic, found.estimate]), expected)
    assert "undefined" not in str(found)
    assert "arm[t]" in found.notes[0]


def test_fixed_effects_and_offsets(trial):
    found = quick(trial, "y ~ arm + age + offset(z) | dose + ward")
    expected = robust("I(y - z) ~ arm + age + dose + C(ward)", trial, "arm")
    assert_allclose((found.statistic[0], found.estimate[0]), expected)


@pytest.mark.parametrize("effects", ["", "site", "ward", "site + ward"])
def test_the_error_under_groups_is_their_jackknife(trial, effects):
    found = quick(trial, "z ~ age + dose" + f" | {effects}" * bool(effects), groups="site")
    columns = [trial.age, pd.get_dummies(trial.dose, drop_first=True)]
    columns += [pd.get_dummies(trial[name]) for name in effects.split(" + ") if name]
    X = np.column_stack([*columns, np.ones(len(trial))]).astype(float)
    expected = [
        jackknife_wald(X, trial.z.to_numpy(), trial.site, tested, 11 / 12)
        for tested in ([0], [1, 2])
    ]
    assert_allclose(found.statistic, expected)


def test_pairs_get_the_paired_t():
    values = np.random.default_rng(1).normal(size=(9, 2))
    long = {"y": values.ravel(), "after": [0, 1] * 9, "id": np.arange(18) // 2}
    long["age"] = long["id"] ** 2
    found = permutation_test(
        long, "mean(y)", by="after", groups="id", covariates="age", paired=True
    )
    plain = permutation_test(values[:, 1] - values[:, 0])
    assert_allclose(found.statistic, stats.ttest_rel(values[:, 1], values[:, 0]).statistic)
    assert (found.exact, found.pvalue) == (True, plain.pvalue)
    assert "do not vary within groups" in found.notes[0]


SMALL = {
    "y": np.array([3.1, 1.2, 4.7, 6.0, 2.9, 8.3, 5.5]),
    "arm": np.array([0, 0, 0, 1, 1, 1, 1]),
    "age": np.array([2.0, 1, 5, 3, 1.5, 6, 2.5]),
    "kind": np.array(list("aabbccc")),
}


@pytest.mark.parametrize("alternative", ["two-sided", "less", "greater"])
def test_a_t_matches_enumeration(alternative):
    X = np.column_stack([SMALL["arm"], SMALL["age"], np.ones(7)])
    null = enumerated(X, SMALL["y"], [0], permutations(range(7)))
    tails = {"less": np.mean(null <= null[0] + 1e-9), "greater": np.mean(null >= null[0] - 1e-9)}
    options = {"by": "arm", "baseline": 0, "covariates": "age", "alternative": alternative}
    found = permutation_test(SMALL, "mean(y)", **options)
    assert found.exact
    assert_allclose(np.sort(found.null_distribution), np.sort(null), atol=1e-9)
    assert_allclose(found.pvalue, tails.get(alternative, share_as_extreme(null)))
    as_term = permutation_test(SMALL, "y ~ arm + age", alternative=alternative)
    assert as_term.pvalue[0] == found.pvalue


def test_an_f_matches_enumeration():
    X = np.column_stack([SMALL["kind"] == "b", SMALL["kind"] == "c", SMALL["age"], np.ones(7)])
    found = permutation_test(SMALL, "y ~ kind + age")
    nulls = (enumerated(X, SMALL["y"], at, permutations(range(7))) for at in ([0, 1], [2]))
    assert_allclose(found.pvalue, list(map(share_as_extreme, nulls)))


def test_rows_that_are_alike_are_enumerated_once():
    y, arm = np.array([1.0, 2, 2, 4, 3, 5, 5, 7, 4, 2]), np.arange(10) >= 4
    orders = ([*c, *np.delete(range(10), c)] for c in combinations(range(10), 4))
    null = enumerated(np.column_stack([arm, np.ones(10)]), y, [0], orders)
    found = permutation_test({"y": y, "arm": arm}, "y ~ arm")
    assert found.n_resamples == 210
    assert_allclose(found.pvalue, share_as_extreme(null))


def test_groups_exchange_their_means_and_rows_move_inside_them():
    group, x = np.array([0, 0, 1, 1, 1, 2, 3, 3]), np.array([0.0, 3, 1, 5, 2, 4, 7, 1])
    y = np.array([1.0, 4, 0, 3, 7, 5, 6, 2.5])
    X, left = np.column_stack([x, np.ones(8)]), y - y.mean()
    means = np.bincount(group, left) / np.bincount(group)
    inside = product(*(permutations(np.flatnonzero(group == one)) for one in range(4)))
    null = [
        jackknife_wald(X, within + np.array(moved)[group], group, [0], 3 / 4)
        for within in ((left - means[group])[np.concatenate(rows)] for rows in inside)
        for moved in permutations(means)
    ]
    found = permutation_test({"y": y, "x": x}, "y ~ x", groups=group)
    assert_allclose(np.sort(found.null_distribution), np.sort(null), atol=1e-9)
    assert_allclose(found.pvalue, share_as_extreme(np.array(null)))


def test_a_series_is_rotated():
    x, z, y = np.random.default_rng(2).normal(size=(3, 16)).cumsum(axis=1)
    X = np.column_stack([x, z, np.ones(16)])
    left, stretches = residuals(X[:, 1:], y), np.arange(16) // 4
    null = [jackknife_wald(X, np.roll(left, step), stretches, [0], 3 / 4) for step in range(16)]
    order = np.random.default_rng(0).permutation(16)
    data = {"x": x[order], "y": y[order], "z": z[order], "day": order}
    found = permutation_test(data, "corr(x, y)", shuffle="x", covariates="z", time="day")
    assert_allclose(np.sort(found.null_distribution), np.sort(null))


def test_without_an_error_the_coefficient_is_tested():
    X = np.column_stack([SMALL["arm"], SMALL["age"], np.ones(7)])
    left = residuals(X[:, 1:], SMALL["y"])
    null = np.linalg.lstsq(X, left[np.array(list(permutations(range(7))))].T)[0][0]
    found = permutation_test(SMALL, "mean(y)", by="arm", covariates="age", studentize=False)
    assert_allclose(np.sort(found.null_distribution), np.sort(null), atol=1e-9)


def test_max_t_matches_enumeration():
    Y = np.random.default_rng(3).normal(size=(7, 12)) + np.outer(SMALL["arm"], np.arange(12))
    X = np.column_stack([SMALL["arm"], SMALL["age"], np.ones(7)])
    null = np.abs([enumerated(X, y, [0], permutations(range(7))) for y in Y.T])
    order = np.argsort(null[:, 0])
    maxima = np.maximum.accumulate(null[order])
    shares = np.mean(maxima >= null[order, :1] - 1e-9, axis=1)
    found = permutation_test(Y, by=SMALL["arm"], covariates=SMALL["age"], adjust="maxT")
    assert "one matrix product" in found.path
    assert_allclose(found.pvalue_adjusted[order], np.maximum.accumulate(shares[::-1])[::-1])


@pytest.mark.parametrize("roles", [{}, {"strata": "ward"}])
def test_many_outcomes_get_the_tests_they_would_get_alone(trial, roles):
    Y = np.random.default_rng(4).normal(size=(len(trial), 300))
    Y[:, 1] = 5.0
    roles = {role: trial[name] for role, name in roles.items()}
    options = {"by": trial.arm, "covariates": trial[["age", "dose"]], "n_resamples": 499, **roles}
    found = quick(Y, adjust="maxT", **options)
    assert "one matrix product" in found.path
    for column in (0, 299):
        alone = quick(Y[:, column], **options)
        assert "each shuffle" in alone.path
        assert_allclose(found.statistic[column], alone.statistic)
        assert found.pvalue[column] == alone.pvalue
    assert found.pvalue[1] == 1
    assert "x1" in found.notes[0]
    threaded = quick(Y, adjust="maxT", n_jobs=2, **options)
    assert (threaded.pvalue_adjusted == found.pvalue_adjusted).all()


def test_max_t_keeps_its_level_when_the_small_sample_is_the_noisy_one():
    """Counting from the observed t as it is finds something in over 15% of these."""
    r, arm = np.random.default_rng(5), np.arange(48) < 8
    found = []
    for run in range(60):
        Y, age = r.normal(size=(48, 200)) * np.where(arm, 3, 1)[:, None], r.normal(size=48) + arm
        found.append(quick(Y, by=arm, covariates=age, adjust="maxT", rng=run).pvalue_adjusted.min())
    assert np.mean(np.less_equal(found, 0.05)) < 0.14


def test_max_t_compares_terms_of_different_sizes(trial):
    data = trial.assign(y=trial.y + 3 * (trial.dose == "top"))
    found = quick(data, "y + z ~ dose + arm + age", adjust="maxT", n_resamples=499)
    assert found.names[:4] == ("y: dose", "y: arm", "y: age", "z: dose")
    assert (found.pvalue_adjusted <= 0.05).tolist() == [True, False, True, False, False, False]
    plain = quick(data, "cbind(y, z) ~ dose + arm + age", n_resamples=499)
    assert_allclose(found.statistic, plain.statistic)
    assert (found.pvalue == plain.pvalue).all()
    assert (found.pvalue_adjusted >= found.pvalue).all()


def test_each_outcome_and_segment_uses_its_own_rows(trial):
    data = trial[["y", "z", "arm", "age", "sex"]].copy()
    data.loc[3, "y"] = data.loc[5, "age"] = np.nan
    found = quick(data, ". ~ arm + age", segments="sex", nan_policy="omit").to_frame()
    for sex, outcome in product("fm", "yz"):
        row = found[(found.segment == sex) & (found.name == f"{outcome}: arm")]
        expected = robust(f"{outcome} ~ arm + age", data[data.sex == sex], "arm")
        assert_allclose(row[["statistic", "estimate"]].to_numpy()[0], expected)


def test_containers_units_and_offsets_change_nothing(trial):
    expected = quick(trial, "y ~ arm + age", groups="site")
    moved = trial.assign(y=trial.y * 1e-30, age=trial.age + 1e7)
    for data in (pl.from_pandas(trial), trial.to_dict("list"), moved):
        found = quick(data, "y ~ arm + age", groups="site")
        assert_allclose(found.statistic, expected.statistic, rtol=1e-6)
        assert (found.pvalue == expected.pvalue).all()


def test_a_term_that_cannot_be_tested_is_left_empty(trial):
    data = trial.assign(region=trial.site // 4, lone=trial.site == 3)
    found = quick(data, "y ~ arm + region | site", groups="site")
    assert np.isnan(found.pvalue).tolist() == [False, True]
    assert "cannot be told apart" in found.notes[-1]
    found = quick(data, "y ~ arm + lone", groups="site")
    assert np.isnan(found.pvalue).tolist() == [False, True]
    assert "single group" in found.notes[-1]


def test_a_level_of_one_row_is_left_out_of_its_term(trial):
    data = trial.assign(dose=["odd", *trial.dose[1:]])
    found = quick(data, "y ~ dose + age")
    assert_allclose(found.statistic[0], robust("y ~ dose + age", data[1:], "dose")[0])
    assert any("single row" in note for note in found.notes)


@pytest.mark.parametrize(
    ("statistic", "options", "message"),
    [
        ("median(y)", {"by": "arm", "covariates": "age"}, "mean of a value of each row"),
        ("sum(y)", {"by": "arm", "covariates": "age"}, "linear regression"),
        (lambda rows: 1.0, {"by": "arm", "covariates": "age"}, "linear regression"),
        ("spearman(y, z)", {"shuffle": "y", "covariates": "age"}, "Use corr"),
        ("mean(y)", {"covariates": "age"}, "adjust a comparison"),
        ("mean(y)", {"by": "arm", "covariates": "arm"}, "cannot be told apart"),
        ("mean(y)", {"by": "arm", "covariates": "y"}, "nothing is left"),
        ("y ~ arm", {"by": "sex"}, "beside a formula"),
        ("y ~ arm", {"covariates": "age"}, "as terms"),
        ("y ~ arm", {"groups": ["site", "ward"]}, "crossed"),
        ("y ~ arm", {"adjust": "holm"}, "single test"),
        ("y ~ dose", {"alternative": "less"}, "several columns"),
        ("y ~ arm - 1", {}, "no intercept"),
        ("y ~ 1", {}, "no term"),
        ("~ arm", {}, "lacks an outcome"),
        ("y + z ~ z", {}, "both sides"),
        ("y ~ agee", {}, "Did you mean 'age'"),
        (["y ~ arm", "z ~ arm"], {}, "is a formula"),
    ],
)
def test_refusals(trial, statistic, options, message):
    with pytest.raises(InputError, match=message):
        quick(trial, statistic, **options)


def test_a_tilde_in_quotes_makes_no_formula():
    data = {"mark": ["~", "a", "~", "a", "a", "a"], "arm": [0, 0, 0, 1, 1, 1]}
    assert_allclose(refold.permutation_test(data, "mean(mark == '~')", by="arm").estimate, -2 / 3)


@pytest.mark.parametrize("n_events", [300, 8])
def test_a_factor_of_many_levels(n_events, monkeypatch):
    """With few events, most levels have no variance, which the covariances cannot tell."""
    r, n, found = np.random.default_rng(1), 700, []
    level = np.arange(n) % 12
    y = np.column_stack([r.permutation(n) < n_events, r.normal(size=n) * (1 + level / 6)])

    def recorded(*arguments):
        found.append(many_directions.f_of_covariances(*arguments))
        return found[-1].copy()

    monkeypatch.setattr(wald, "f_of_covariances", recorded)
    frame = pd.DataFrame({"level": level, "event": 1.0 * y[:, 0], "age": r.normal(size=n)})
    calls = [
        lambda: quick(frame, "event ~ C(level)", n_resamples=300, n_jobs=1),
        lambda: quick(y, by=level, covariates=frame.age, adjust="maxT", n_jobs=1),
    ]
    results = [call() for call in calls]
    assert np.isnan(np.concatenate(found)).any() == (n_events == 8)
    X = np.column_stack([np.eye(12)[level][:, 1:], np.ones(n), frame.age])
    assert_allclose(results[1].statistic[1], hc3(X, y[:, 1:], np.arange(11))[0])
    monkeypatch.setattr(wald, "has_many_directions", lambda _: False)
    for result, general in zip(results, (call() for call in calls), strict=True):
        assert_allclose(result.null_distribution, general.null_distribution, rtol=1e-9)
        assert_allclose(result.pvalue, general.pvalue)
