"""The p-values of coefficients, and expressions of coefficients."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression, LogisticRegression

from refold import GLM, InputError, Linear, bootstrap_model

r = np.random.default_rng(0)
GROUPS = np.repeat(np.arange(12), 6)
X = pd.DataFrame({"a": 1.0 * (GROUPS < 3), "b": r.normal(size=72), "a:b c": r.normal(size=72)})
Y = r.normal(size=12)[GROUPS] + X.a + 0.25 * X.b + 3 * X["a:b c"] + r.normal(size=72)
QUICK = {"n_resamples": 199, "rng": 0}
LOGISTIC = LogisticRegression(C=np.inf, solver="newton-cholesky")
DESIGNS = [
    {},
    {"groups": GROUPS, "weights": 1 + GROUPS},
    {"groups": [GROUPS, np.arange(72) % 6]},
    {"time": np.arange(72)},
    {"resample": "residual"},
    {"resample": "wild"},
    {"resample": "wild", "groups": GROUPS},
    {"resample": "wild", "groups": [GROUPS, np.arange(72) % 6]},
]


def table(statistic=None, model=None, y=Y, **options):
    return bootstrap_model(model or Linear(), X, y, statistic=statistic, **QUICK | options)


@pytest.mark.parametrize("alternative", ["two-sided", "greater", "less"])
@pytest.mark.parametrize("options", [*DESIGNS, {"method": "percentile"}], ids=" ".join)
def test_an_interval_reaches_0_at_the_level_of_its_pvalue(options, alternative):
    found = table("b", alternative=alternative, **options)
    for factor in (0.98, 1.001):
        low, high = found.interval(1 - found.pvalue * factor)
        assert (low <= 0 <= high) == (factor < 1)


def test_residuals_give_the_pvalues_of_the_textbook():
    x, y = r.normal(size=30), r.uniform(size=30)
    found = bootstrap_model(
        Linear(), x, y + 0.1 * x, resample="residual", n_resamples=99_999, rng=0
    )
    assert found.pvalue[1] == pytest.approx(stats.linregress(x, y + 0.1 * x).pvalue, rel=0.1)
    assert "p-value" in str(found) and list(found.to_frame())[-1] == "pvalue"


@pytest.mark.parametrize("options", DESIGNS, ids=" ".join)
def test_a_monotone_function_has_the_pvalue_and_limits_of_its_coefficient(options):
    plain = table(**options)
    found = table(["exp(a)", "100 * (exp(b) - 1)", "exp(-`a:b c`)"], **options)
    (a, b, c), limits = np.array(plain.confidence_interval).T[1:], found.confidence_interval
    np.testing.assert_allclose(
        np.transpose(limits), [np.exp(a), 100 * np.expm1(b), np.exp(-c[::-1])], 1e-5
    )
    np.testing.assert_allclose(found.pvalue, plain.pvalue[1:], rtol=1e-4)
    assert found.to_frame()["null"].tolist() == [1, 0, 1]
    assert found.path.startswith("compiled")


def test_an_odds_ratio_has_the_pvalue_of_its_coefficient_even_if_classes_separate():
    for y in (Y > 0.5, (Y > 0.5) & (X.a == 0)):
        plain, found = (table(it, LOGISTIC, y, n_resamples=39) for it in ("a", "exp(a)"))
        assert found.pvalue == pytest.approx(plain.pvalue, rel=1e-4)
        np.testing.assert_allclose(
            found.confidence_interval, np.exp(plain.confidence_interval), 1e-5
        )
    assert found.estimate == 0


@pytest.mark.parametrize("model", [Linear(), LinearRegression()])
def test_expressions_equal_the_same_functions_of_the_fit(model):
    def read(fit):
        a, b, c = fit.coef_
        return {"gap": a - b, "ratio": b / c, "size": abs(b)}

    expressions = {"gap": "a - b", "ratio": "b / a:b c", "size": 'abs("b")'}
    found, expected = (table(it, model, groups=GROUPS) for it in (expressions, read))
    assert found.names == expected.names
    np.testing.assert_allclose(found.replicates, expected.replicates, rtol=1e-8)
    np.testing.assert_allclose(found.confidence_interval, expected.confidence_interval, rtol=1e-3)
    assert found.pvalue[0] == pytest.approx(expected.pvalue[0], rel=1e-4)


@pytest.mark.parametrize("slope", [-0.4, 0.06, 0.2, 0.3])
@pytest.mark.parametrize(("size", "away"), [("abs(b)", "greater"), ("-abs(b)", "less")])
def test_a_one_sided_test_of_a_size_counts_both_tails_of_its_coefficient(slope, size, away):
    y = Y + (slope - Linear().fit(X, Y).coef_[1]) * X.b
    signed, found = table("b", y=y), table(size, y=y, alternative=away)
    assert found.pvalue == pytest.approx(signed.pvalue, rel=1e-3)
    low, high = found.confidence_interval
    assert (low <= 0 <= high) == (signed.pvalue >= 0.05)
    assert table(size, y=y, alternative="less" if away == "greater" else "greater").pvalue > 0.5


def test_a_contrast_of_levels_keeps_its_value_in_resamples_that_lack_the_baseline():
    frame = pd.DataFrame({"kind": ["a"] + ["b", "c"] * 35 + ["b"]})
    found = bootstrap_model(Linear(), frame, Y, statistic="kind[c] - kind[b]", **QUICK)
    expected = bootstrap_model(Linear(), frame.replace("a", "z"), Y, **QUICK)
    np.testing.assert_allclose(found.replicates, expected.replicates[:, 1])
    assert found.pvalue == pytest.approx(expected.pvalue[1], rel=1e-4)


@pytest.mark.parametrize(
    ("statistic", "null"),
    [
        *(("b - 1", 0), ("(a + b) / 2 + 1", 0), ("a * b", 0), ("exp(a) - exp(b)", 0)),
        *(("exp(b - 1)", 1), ("exp(a) / exp(b)", 1), ("2 ** b", 1)),
        *(("b / a", np.nan), ("1 / (1 + exp(-b))", np.nan), ("100 * exp(b)", np.nan)),
    ],
)
def test_only_a_natural_null_is_tested(statistic, null):
    found = table([statistic, "exp(b)"])
    np.testing.assert_equal(found.to_frame()["null"][0], null)
    assert np.isnan(found.pvalue[0]) == np.isnan(null) == ("no p-value" in "".join(found.notes))


def test_a_formula_gives_the_names_that_expressions_use():
    frame = X.assign(y=Y > 0, site=GROUPS % 3)
    model = GLM("y ~ a*b + C(site)", family="binomial")
    plain = bootstrap_model(model, frame, n_resamples=39, rng=0).to_frame().set_index("name")
    asked = ["exp(a:b)", "exp(site[2])", "exp(C(site)[T.1])"]
    found = bootstrap_model(model, frame, statistic=asked, n_resamples=39, rng=0)
    expected = plain.loc[["a:b", "site[2]", "site[1]"]]
    np.testing.assert_allclose(found.estimate, np.exp(expected.estimate))
    np.testing.assert_allclose(found.pvalue, expected.pvalue, rtol=1e-4)


def test_outputs_with_no_null_have_no_pvalue():
    for found in (table("b / a"), table(lambda fit: np.exp(fit.coef_), adjust="maxT")):
        assert found.pvalue is found.pvalue_adjusted is None
        assert "pvalue" not in found.to_frame() and "p-value tests" not in str(found)


@pytest.mark.parametrize("resample", ["pairs", "wild"])
def test_adjustments_are_over_all_the_rows(resample):
    plain = table(resample=resample)
    found = table(resample=resample, adjust="bh")
    np.testing.assert_allclose(found.pvalue_adjusted, stats.false_discovery_control(plain.pvalue))
    joint = pickle.loads(pickle.dumps(table(resample=resample, adjust="maxT")))
    low, high = joint.confidence_interval
    assert (low < plain.confidence_interval.low).all() and "adjusted (maxT)" in str(joint)
    assert ((low > 0) | (high < 0)).tolist() == (joint.pvalue_adjusted < 0.05).tolist()


@pytest.mark.parametrize(
    ("statistic", "options", "message"),
    [
        ("exp(bb)", {}, "'bb' is not a coefficient. Did you mean 'b'"),
        ("__import__('os').getcwd()", {}, "not a function"),
        ("mean(a)", {}, "Use 'log', 'exp'"),
        ("a +", {}, "The coefficients are 'intercept', 'a'"),
        ("a > b", {}, "Write a difference"),
        ("'a' + b", {}, "single quotes"),
        ("2", {}, "names no coefficient"),
        ("log(-a * a)", {}, "no finite value"),
        ([], {}, "not allowed"),
        (["a", len], {}, "one function"),
        ("a", {"adjust": "holm"}, "no effect on one row"),
        (["a / b", "b / a"], {"adjust": "holm"}, "natural value"),
    ],
)
def test_bad_expressions_are_refused(statistic, options, message):
    with pytest.raises(InputError, match=message):
        table(statistic, **options)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("baseline_events", [0, 1])
def test_two_levels_are_compared_though_the_baseline_separates(family, baseline_events):
    y = np.arange(40) < np.array([[baseline_events], [10], [20]])
    data = pd.DataFrame({"y": 1 * y.ravel(), "arm": np.repeat(["a", "b", "c"], 40)})
    options = {"statistic": "exp(arm[c] - arm[b])", "n_resamples": 39, "rng": 0}
    found = bootstrap_model(GLM("y ~ arm", family), data, **options)
    assert found.estimate == pytest.approx(3 if family == "binomial" else 2)
    assert np.isfinite(found.replicates).all() and np.isfinite(found.confidence_interval).all()
    assert 0.005 < found.pvalue < 0.15  # Fisher's exact test gives 0.037
