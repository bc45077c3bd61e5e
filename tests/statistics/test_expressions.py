import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from refold import Blocks, InputError, bootstrap, jackknife
from refold.statistics import sums
from refold.statistics.aggregates import AGGREGATES
from refold.statistics.syntax import columns_in
from refold.statistics.value import FUNCTIONS

r = np.random.default_rng(0)
N = 72
TABLE = {
    "x": r.normal(size=N).round(1),
    "y": r.exponential(size=N) + 50,
    "unit price": r.integers(1, 9, N),
    "country": r.choice(["US", "DE", "it's"], N),
    "truth": r.choice(["no", "yes"], N),
    "guess": r.choice(["no", "yes"], N),
}
USER = np.repeat(np.arange(24), [1, 5, 3] * 8)


def area(truth, score):
    pairs = score[truth == "yes", None] - score[truth == "no"]
    return np.mean((pairs > 0) + (pairs == 0) / 2)


def counted(d):
    return [
        (d["truth"] == a) & (d["guess"] == b)
        for a, b in [("yes", "yes"), ("no", "yes"), ("yes", "no")]
    ]


MEANINGS = {
    "mean(y)": lambda d: d["y"].mean(),
    "sum(y) - 2 * sum(x)": lambda d: d["y"].sum() - 2 * d["x"].sum(),
    "var(y) / std(x)": lambda d: d["y"].var(ddof=1) / d["x"].std(ddof=1),
    "cov(x, y) + corr(x, y)": lambda d: (
        np.cov(d["x"], d["y"])[0, 1] + np.corrcoef(d["x"], d["y"])[0, 1]
    ),
    "spearman(x, y)": lambda d: np.corrcoef(stats.rankdata([d["x"], d["y"]], axis=1))[0, 1],
    "median(x) - quantile(y, 0.83)": lambda d: np.median(d["x"]) - np.quantile(d["y"], 0.83),
    "trimmed_mean(x, 0.2) * mean(y)": lambda d: stats.trim_mean(d["x"], 0.2) * d["y"].mean(),
    "max(y) - min(x)": lambda d: d["y"].max() - d["x"].min(),
    "auc(truth, x) - auc(truth, -y)": lambda d: (
        area(d["truth"], d["x"]) - area(d["truth"], -d["y"])
    ),
    "accuracy(truth, guess)": lambda d: np.mean(d["truth"] == d["guess"]),
    "recall(truth, guess)": lambda d: (c := np.sum(counted(d), axis=1))[0] / (c[0] + c[2]),
    'mean("unit price" * (x >= 0.1))': lambda d: np.mean(d["unit price"] * (d["x"] >= 0.1)),
    "mean(country == 'it''s')": lambda d: np.mean(d["country"] == "it's"),
    "exp(mean(log(y))) - -sqrt(abs(mean(x) - 9))^3": lambda d: (
        np.exp(np.log(d["y"]).mean()) + abs(d["x"].mean() - 9) ** 1.5
    ),
    "mean(clip(x, -0.5, y - 50)) + clip(mean(x), 0, 0.1)": lambda d: (
        d["x"].clip(-0.5, d["y"] - 50).mean() + d["x"].mean().clip(0, 0.1)
    ),
    "std(y, where=x > 0 or not country == 'US') / count(where=x < 0)": lambda d: (
        d["y"][(d["x"] > 0) | (d["country"] != "US")].std(ddof=1) / np.sum(d["x"] < 0)
    ),
    "(mean(y) > 51 and not mean(x) > 0.0123)": lambda d: (
        d["y"].mean() > 51 and d["x"].mean() <= 0.0123
    ),
    "(mean(y) > 51) + 2 ** -1 ** 2": lambda d: (d["y"].mean() > 51) + 0.5,
}
DESIGNS = {
    "rows": {},
    "groups": {"groups": USER},
    "strata": {"strata": USER % 3},
    "groups in strata": {"groups": USER, "strata": USER % 2},
    "by": {"by": np.arange(N) % 2},
    "by within strata": {"by": np.arange(N) % 2, "strata": USER % 3, "baseline": 1},
    "groups in samples": {"by": USER % 2, "groups": USER},
    "groups across samples": {"by": np.arange(N) % 2, "groups": USER},
    "circular": {"block": 5},
    "moving within strata": {"block": Blocks(4, "moving"), "strata": USER % 2},
    "stationary by sample": {"block": Blocks(3, "stationary"), "by": np.arange(N) % 2},
    "tied times": {"time": -USER, "block": 3},
    "times across samples": {"time": np.arange(N) // 2, "by": np.arange(N) % 2, "block": 3},
}


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_compiled_expressions_equal_plain_functions_on_the_same_draws(design):
    options = {"n_resamples": 40, "rng": 1, "method": "percentile", **design}
    compiled = bootstrap(TABLE, list(MEANINGS), **options)
    general = bootstrap(TABLE, list(MEANINGS.values()), **options)
    assert compiled.path.startswith("compiled") and general.path.startswith("general")
    np.testing.assert_allclose(compiled.estimate, general.estimate, rtol=1e-10, atol=1e-11)
    np.testing.assert_allclose(compiled.replicates, general.replicates, rtol=1e-10, atol=1e-11)
    alone = bootstrap(TABLE, "mean(y)", **options)  # few features take another route
    np.testing.assert_allclose(alone.replicates, general.replicates[:, 0], rtol=1e-10, atol=1e-11)


@pytest.mark.parametrize("design", list(DESIGNS.values())[:8], ids=list(DESIGNS)[:8])
def test_compiled_jackknife_equals_leaving_out_and_recomputing(design):
    smooth = {
        key: own for key, own in MEANINGS.items() if not key.startswith(("median", "max", "("))
    }
    compiled, general = (jackknife(TABLE, list(own), **design) for own in (smooth, smooth.values()))
    np.testing.assert_allclose(compiled.replicates, general.replicates, rtol=1e-10, atol=1e-11)


@pytest.mark.parametrize("design", list(DESIGNS.values())[:8], ids=list(DESIGNS)[:8])
@pytest.mark.parametrize(
    "statistic", ["sum(y) / sum(x + 9)", "corr(x, y)", "log(std(x)) * mean(y)^2"]
)
def test_delta_method_errors_match_the_jackknife_in_large_samples(statistic, design):
    r, copies = np.random.default_rng(3), np.repeat(np.arange(200), N)
    x = r.normal(size=len(copies))
    table = {"x": x, "y": x + r.normal(size=len(x)) + 5}
    design = {key: np.tile(own, 200) if key != "baseline" else own for key, own in design.items()}
    design |= {"groups": design["groups"] + 24 * copies} if "groups" in design else {}
    found = bootstrap(table, statistic, n_resamples=9, **design)._runs[0][0].inputs(0).errors()[0]
    assert found == pytest.approx(jackknife(table, statistic, **design).standard_error, rel=0.005)


@pytest.mark.parametrize("design", list(DESIGNS.values())[:8], ids=list(DESIGNS)[:8])
def test_every_route_to_the_sums_gives_the_same_studentized_interval(design, monkeypatch):
    def found():
        options = {"method": "studentized", "n_resamples": 99, "rng": 0, **design}
        result = bootstrap(TABLE, "corr(x, y) * mean(y)", **options)
        return np.append(result.replicates, result.confidence_interval)

    multiplied = found()
    monkeypatch.setattr(sums, "_MANY_FEATURES", 1000)
    np.testing.assert_allclose(found(), multiplied, rtol=1e-9)
    monkeypatch.setattr(sums, "_CACHE_BYTES", 0)
    np.testing.assert_allclose(found(), multiplied, rtol=1e-9)


@pytest.mark.parametrize("name", ["precision", "recall", "f1"])
def test_classification_metrics_equal_scikit_learns(name):
    result = bootstrap(TABLE, f"{name}(truth, guess)", n_resamples=99)
    expected = getattr(metrics, f"{name}_score")(TABLE["truth"], TABLE["guess"], pos_label="yes")
    assert result.estimate == pytest.approx(expected)
    assert "The positive class is 'yes'." in result.notes


def test_dates_compare_with_text():
    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=10)})
    assert bootstrap(frame, "mean(day < '2024-01-04')").estimate == pytest.approx(0.3)


def test_the_command_learns_which_columns_must_be_numbers():
    found = columns_in("auc(y, s) + mean((c == 'US') * \"unit price\") + mean(n > 3)")
    assert found == {"y": False, "s": True, "c": False, "unit price": True, "n": True}


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("meen(x)", "Did you mean 'mean'"),
        ("mean(Country)", "Did you mean 'country'"),
        ("mean(country)", "must hold numbers.*row 0"),
        ("mean", "'country' does not hold numbers"),
        ("corr", "needs two columns"),
        ("mean(country == 'us')", "Did you mean 'US'"),
        ("mean(x == 'US')", "can only be compared with a column of text"),
        ("mean(x) + y", "outside any aggregate"),
        ("mean(x - mean(x))", "inside mean"),
        ("mean(0 < x < 1)", "cannot be chained"),
        ("mean(x = 1)", "== compares"),
        ("mean(x", "closing bracket"),
        ("quantile(x, 99)", "between 0 and 1"),
        ("quantile(x)", "between 0 and 1"),
        ("mean(log(x))", "no finite value in row 1"),
        ("auc(x, truth)", "needs two classes"),
        ("accuracy(x > 0, y)", "needs two classes"),
        ("mean(x) / 0", "no finite value on the data"),
        ("1 + 1", "summarises no column"),
        ("", "it ends"),
        ("__import__('os').getpid()", "not a function"),
    ],
)
def test_bad_expressions_say_what_is_wrong(expression, message):
    with pytest.raises(InputError, match=message):
        bootstrap(TABLE, expression)


ATOMS = st.sampled_from(
    ["x", "y", "country", "truth", '"unit price"', "'US'", "0", "0.5", "2", "1e999", "9" * 19]
)
OPERATORS = st.sampled_from(["+", "-", "*", "/", "**", "==", "<", ",", "!=", "and", "or"])


def trees(leaves, names):
    return st.recursive(
        leaves,
        lambda inner: (
            st.builds("({} {} {})".format, inner, OPERATORS, inner)
            | st.builds("{}({})".format, st.sampled_from(names), inner)
            | st.builds("clip({}, {}, {})".format, inner, leaves, leaves)
        ),
        max_leaves=3,
    )


ROWS = trees(ATOMS, [*FUNCTIONS, "-", "not"])
CONDITIONS = trees(st.sampled_from(["x > 0", "x > 2", "y < 0", "truth == 'yes'", "1"]), ["not"])
CALLS = st.builds(
    "{}({}{})".format,
    st.sampled_from(list(AGGREGATES)),
    st.lists(ROWS | ATOMS, min_size=1, max_size=2).map(",".join),
    st.just("") | (CONDITIONS | ROWS).map(", where={}".format),
)


@settings(max_examples=600)
@given(
    trees(CALLS | st.sampled_from(["1", "0"]), list(FUNCTIONS))
    | st.text("xmean(),'\"+*.19e_ ²٣\n", max_size=14)
    | st.lists(
        st.sampled_from(["count", "(", ")", ",", "x", "where", "=", "not", "and", "or"]), max_size=8
    ).map(" ".join)
    | st.text(max_size=8),
    st.sampled_from([None, "y"]),
)
def test_any_text_gives_a_defined_answer_or_an_input_error(expression, weights):
    with contextlib.suppress(InputError):
        result = bootstrap(TABLE, expression, weights=weights, n_resamples=40, rng=0)
        assert not np.isnan(
            [result.estimate, result.standard_error, *result.confidence_interval]
        ).any()
