"""A function of a fit has its coefficient's protection, and each scheme has its own interval."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import (
    LinearRegression,
    LogisticRegression,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

from refold import Linear, bootstrap_model, load_example

r = np.random.default_rng(0)
GROUPS = np.repeat(np.arange(12), 6)
X = np.column_stack([GROUPS < 2, r.normal(size=72)])
Y = r.normal(size=12)[GROUPS] + X[:, 1] + r.normal(size=72)
QUICK = {"n_resamples": 99, "rng": 0}


def limits(*arguments, **options):
    return np.array(bootstrap_model(*arguments, **QUICK | options).confidence_interval)


@pytest.mark.parametrize("treated", [1, 2])
@pytest.mark.parametrize("model", [Linear(), Linear(2.0), LinearRegression(), SVR(kernel="linear")])
def test_a_coefficient_has_one_interval_however_it_is_read(model, treated):
    features = np.column_stack([treated > GROUPS, X[:, 1]])
    expected = limits(model, features, Y, groups=GROUPS)[:, 1:]
    found = limits(model, features, Y, groups=GROUPS, statistic=lambda fit: np.ravel(fit.coef_))
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    assert np.isinf(found[:, 0]).all() == (treated == 1)


@pytest.mark.parametrize("treated", [1, 2])
def test_a_contrast_of_predictions_has_the_interval_of_its_coefficient(treated):
    features = np.column_stack([treated > GROUPS, X[:, 1]])
    scaled = make_pipeline(StandardScaler(), LinearRegression())
    found = limits(
        scaled,
        features,
        Y,
        groups=GROUPS,
        statistic=lambda fit: np.diff(fit.predict([[0, 3], [1, 3]])),
    )
    np.testing.assert_allclose(found, limits(Linear(), features, Y, groups=GROUPS)[:, 1], rtol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"groups": GROUPS},
        {"groups": [GROUPS, np.arange(72) % 6]},
        {"strata": np.arange(72) // 2},
        {"time": np.arange(72)},
        {"resample": "residual"},
        {"resample": "wild", "groups": GROUPS, "weights": 1 + GROUPS},
    ],
)
@pytest.mark.parametrize("model", [Linear(), make_pipeline(Linear())])
def test_a_monotone_function_gets_that_function_of_the_limits(model, options):
    functions = [lambda b: b, np.exp, lambda b: -special.expit(b), lambda b: (b + 9) ** 3]

    def read(fit):
        slope = (fit[-1] if hasattr(fit, "steps") else fit).coef_[1]
        return [function(slope) for function in functions]

    found = limits(model, X, Y, statistic=read, **options)
    expected = np.sort([function(found[:, 0]) for function in functions]).T
    np.testing.assert_allclose(found, expected, rtol=5e-4)


def test_an_odds_ratio_and_a_probability_follow_their_logits():
    model, y = LogisticRegression(C=np.inf, solver="newton-cholesky"), Y > 0

    def read(fit):
        row = [[0, 1.5]]
        odds_ratio = np.exp(fit.coef_[0, 1])
        return [odds_ratio, fit.decision_function(row)[0], fit.predict_proba(row)[0, 1]]

    found = limits(model, X, y, statistic=read)
    np.testing.assert_allclose(found[:, 0], np.exp(limits(model, X, y)[:, 2]), rtol=5e-4)
    np.testing.assert_allclose(found[:, 2], special.expit(found[:, 1]), rtol=5e-4)


@pytest.mark.parametrize("model", [Linear(), make_pipeline(Linear())])
def test_a_position_in_coef_keeps_its_meaning_when_a_level_is_missing(model):
    frame = pd.DataFrame({"kind": ["b"] * 2 + ["a", "c"] * 35, "x": X[:, 1]})
    expected = bootstrap_model(model, frame, Y, **QUICK)
    read = lambda fit: (fit[-1] if hasattr(fit, "steps") else fit).coef_  # noqa: E731
    found = bootstrap_model(model, frame, Y, statistic=read, **QUICK)
    assert found.n_undefined[0] > 0 == found.n_undefined[1]
    assert found.path.startswith("compiled") == isinstance(model, Linear)
    np.testing.assert_allclose(found.replicates, expected.replicates[:, 1:], rtol=1e-8)


def test_a_model_without_coefficients_knows_that_few_groups_were_treated():
    def effect(fit):
        return np.diff(fit.predict([[0], [1]]))

    tree = DecisionTreeRegressor()
    found = bootstrap_model(tree, X[:, :1], Y, groups=GROUPS, statistic=effect, **QUICK)
    # Two treated groups leave between 1 and 3 degrees of freedom, and not the 11 of all groups.
    reach = np.ptp(found.confidence_interval) / 2 / found.standard_error
    assert stats.t.isf(0.025, 3) < reach < stats.t.isf(0.025, 1)


@pytest.mark.parametrize("divisor", [2, 20, 2000])
def test_a_ratio_with_a_sure_divisor_follows_its_numerator(divisor):
    y = 0.01 * Y + divisor * X[:, 1]
    found = limits(Linear(), X, y, groups=GROUPS, statistic=lambda fit: np.divide(*fit.coef_))
    np.testing.assert_allclose(divisor * found, limits(Linear(), X, y, groups=GROUPS)[:, 1], 0.02)


def test_a_divisor_that_could_be_0_leaves_both_limits_open():
    plain = limits(Linear(), X, Y, groups=GROUPS)[:, 1:]
    found = limits(Linear(), X, Y, groups=GROUPS, statistic=lambda fit: 1 / fit.coef_)
    assert plain[0, 0] < 0 < plain[1, 0] and found[:, 0].tolist() == [-np.inf, np.inf]
    np.testing.assert_allclose(found[::-1, 1], 1 / plain[:, 1], rtol=5e-4)


def test_a_statistic_at_its_peak_gets_the_interval_of_any_other_statistic():
    found = bootstrap_model(Linear(), X, Y, statistic=lambda fit: fit.score(X, Y), **QUICK)
    assert found.method.startswith("expanded bca")


def test_residuals_give_the_classical_interval_and_signs_a_robust_one():
    import statsmodels.api as sm

    cars = load_example("auto")[["mpg", "horsepower"]]
    classical = sm.OLS(cars.mpg, sm.add_constant(cars.horsepower))
    for resample, kind in {"residual": "nonrobust", "wild": "HC3"}.items():
        model = Linear(1e-6 * (resample == "wild"))  # under a penalty, no null is imposed
        found = bootstrap_model(model, cars, "mpg", resample=resample, n_resamples=50_000, rng=0)
        expected = np.diff(classical.fit(cov_type=kind, use_t=True).conf_int()).ravel()
        np.testing.assert_allclose(np.ptp(found.confidence_interval, axis=0), expected, rtol=0.02)
        assert found.method == f"{resample} t"


def test_residual_limits_allow_for_the_fitted_terms_in_a_small_sample():
    x, y = r.normal(size=(10, 4)), r.uniform(size=10)
    design = np.column_stack([np.ones(10), x])
    variances = np.linalg.lstsq(design, y)[1] / 5 * np.linalg.inv(design.T @ design).diagonal()
    found = limits(Linear(), x, y, resample="residual", n_resamples=50_000)
    np.testing.assert_allclose(
        np.ptp(found, axis=0), 2 * stats.t.isf(0.025, 5) * variances**0.5, 0.02
    )


def test_a_flexible_fit_has_its_small_residuals_allowed_for():
    model, x = ExtraTreesRegressor(5, min_samples_leaf=2), X[:, 1:]
    read = lambda fit: fit.predict(x).mean()  # noqa: E731
    found = bootstrap_model(model, x, Y, resample="residual", statistic=read, **QUICK)
    noise = np.std(Y - np.polyval(np.polyfit(x[:, 0], Y, 1), x[:, 0]))
    assert np.ptp(found.confidence_interval) > 0.9 * 2 * 1.96 * noise / 72**0.5


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (Linear(), {}),
        (Linear(), {"resample": "residual"}),
        (Linear(), {"resample": "wild", "groups": GROUPS}),
        (Linear(), {"groups": [GROUPS, np.arange(72) % 6]}),
        (LinearRegression(), {}),
    ],
)
def test_a_folded_coefficient_reaches_its_turn_whenever_the_coefficient_reaches_0(model, options):
    x = X[:, 1:]
    flat = Y - np.polyfit(x[:, 0], Y, 1)[0] * x[:, 0]
    low, high = limits(model, x, flat, **options)[:, 1]

    def folded(fit):
        return [abs(fit.coef_[0]), fit.coef_[0] ** 2, 1 - abs(fit.coef_[0])]

    for slope in (-0.97 * low, -0.97 * high, -0.3 * low):
        found = limits(model, x, flat + slope * x[:, 0], statistic=folded, **options)
        assert (found[0, :2] <= 0).all() and found[1, 2] >= 1 - 1e-6
    far = limits(model, x, flat - 2 * low * x[:, 0], statistic=folded, **options)
    assert far[0, 0] > 0 and far[1, 2] < 1


def log_odds_sample(seed):
    generator = np.random.default_rng(seed)
    x = generator.uniform(-2, 2, 50)
    return x, x + generator.logistic(size=50) > -2


@pytest.mark.parametrize(
    ("seed", "strength", "jackknife_is_larger"),
    [(7, np.inf, True), (8, np.inf, False), (7, 300, True)],
)
def test_log_odds_get_students_limits_on_the_larger_error(seed, strength, jackknife_is_larger):
    import statsmodels.api as sm

    def fit(rows):
        return sm.Logit(y[rows], sm.add_constant(x[rows])).fit(disp=False)

    x, y = log_odds_sample(seed)
    whole = fit(slice(None))
    jackknifed = np.std([fit(np.arange(50) != row).params[1] for row in range(50)]) * 49**0.5
    assert (jackknifed > whole.bse[1]) == jackknife_is_larger
    # The rows of a feature with so light a tail count for all their degrees of freedom.
    expected = stats.t.interval(0.95, 49, whole.params[1], max(jackknifed, whole.bse[1]))
    found = limits(LogisticRegression(C=strength, solver="newton-cholesky"), x, y, rng=2)[:, 1]
    np.testing.assert_allclose(found, expected, atol=0.005 if strength == np.inf else 0.02)


def test_an_intercept_that_strata_hold_steady_is_surer_than_the_likelihood_says():
    y = np.arange(60) % 2
    model, x = LogisticRegression(C=np.inf), X[:60, 1] + 0.3 * y
    # With the classes free to vary, its standard error is at least 2 / √n.
    assert np.ptp(limits(model, x, y, strata=y)[:, 0]) / 2 < 0.6 * 1.96 * 2 / 60**0.5


@pytest.mark.parametrize(
    ("strength", "read"),
    [
        (0.3, lambda fit: fit.coef_[0, 0]),
        (np.inf, lambda fit: -fit.intercept_[0] / fit.coef_[0, 0]),
    ],
    ids=["a strong penalty", "a ratio"],
)
def test_other_outputs_of_a_logistic_fit_hold_their_percentile_limits(strength, read):
    model = LogisticRegression(C=strength, solver="newton-cholesky")
    found = bootstrap_model(model, *log_odds_sample(8), statistic=read, **QUICK)
    (low, high), (least, most) = found.confidence_interval, found.interval(method="percentile")
    assert low <= least and most <= high
    assert found.estimate - low != pytest.approx(high - found.estimate, rel=0.01)
