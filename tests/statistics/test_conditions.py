"""`where=` and the words that join conditions. Each aggregate's value is in test_aggregates."""

import dask.dataframe
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats
from sklearn import metrics

from refold import InputError, bootstrap, jackknife, permutation_test

r = np.random.default_rng(1)
N = 120
SHOP = pd.DataFrame({"x": r.normal(size=N), "y": r.normal(size=N), "bought": r.random(N) < 0.4})
SHOP["spend"] = np.where(SHOP.bought, r.exponential(30, N), np.nan)
SHOP["card"] = np.where(SHOP.bought, r.choice(["debit", "credit"], N), None)
SHOP["arm"], SHOP["user"] = np.array(["A", "B"])[np.arange(N) // 3 % 2], np.arange(N) // 3
BUYERS, FEW = SHOP[SHOP.bought], {"n_resamples": 99, "rng": 0}
EXCUSED = {
    "mean(spend, where=bought)": BUYERS.spend.mean(),
    "var(spend, where=spend > 9 and bought)": BUYERS.query("spend > 9").spend.var(),
    "mean(card == 'debit', where=bought)": (BUYERS.card == "debit").mean(),
    "count(where=not bought or card == 'debit')": N - (BUYERS.card == "credit").sum(),
    "mean(log(x), where=x > 0)": np.log(SHOP.x[SHOP.x > 0]).mean(),
    "sum(spend, where=bought) / count()": BUYERS.spend.sum() / N,
}


def in_partitions(table):
    return dask.dataframe.from_pandas(table.sort_values("bought", ignore_index=True), 3)


@pytest.mark.parametrize(
    "container",
    [pd.DataFrame.copy, pd.DataFrame.convert_dtypes, pl.from_pandas, pa.table, in_partitions],
)
@pytest.mark.parametrize("nan_policy", ["raise", "omit"])
def test_a_value_that_a_condition_excludes_is_neither_missing_nor_undefined(container, nan_policy):
    result = bootstrap(container(SHOP), list(EXCUSED), nan_policy=nan_policy, **FEW)
    np.testing.assert_allclose(result.estimate, list(EXCUSED.values()))
    assert not any("Dropped" in note for note in result.notes)


@pytest.mark.parametrize("container", [pd.DataFrame.copy, in_partitions])
def test_a_value_that_is_needed_is_still_missing(container):
    table, row = SHOP.copy(), BUYERS.index[2]
    table.loc[row, "spend"] = np.nan
    with pytest.raises(InputError, match=r"'spend'.* has a missing value"):
        bootstrap(container(table), "mean(spend, where=bought)")
    statistics = ["mean(spend, where=bought)", "mean(x, where=bought)", "mean(x)"]
    result = bootstrap(container(table), statistics, nan_policy="omit", **FEW)
    np.testing.assert_allclose(
        result.estimate, [table.spend.mean(), BUYERS.x.mean(), SHOP.x.mean()]
    )


def test_an_infinite_value_can_be_excluded_and_large_values_keep_their_spread():
    table = SHOP.assign(time=np.where(SHOP.x > 1.5, 1e12 + SHOP.y.round(2), np.inf))
    expected = (table.time[SHOP.x > 1.5] - 1e12).std()
    for data in (table, in_partitions(table)):
        assert bootstrap(data, "std(time, where=x > 1.5)", **FEW).estimate == pytest.approx(
            expected
        )


@pytest.mark.parametrize(
    "condition",
    ["x > 0 or y > 0 and bought", "not x > 0 and y > 0", "not (x > 0 or not bought)", "x + y > 1"],
)
def test_the_words_bind_as_in_python(condition):
    shouted = condition.replace("and", "AND").replace("not", "NOT")
    found = bootstrap(SHOP, [f"count(where={condition})", f"sum({shouted})"], **FEW)
    assert found.estimate.tolist() == [len(SHOP.query(condition))] * 2


@pytest.mark.parametrize("name", ["median(x", "mean(y > 0", "quantile(x, 0.9", "f1(x > 0, y > 0"])
def test_a_closed_form_counts_only_the_rows_that_meet_the_condition(name):
    found, expected = bootstrap(SHOP, f"{name}, where=bought)"), bootstrap(BUYERS, f"{name})")
    assert found.method == expected.method in ("Wilson", "order statistics")
    assert found.confidence_interval == pytest.approx(expected.confidence_interval)


def test_a_count_is_a_share_of_all_the_rows():
    expected = stats.binomtest(len(BUYERS), N).proportion_ci(method="wilson")
    found = bootstrap(SHOP, ["count(where=bought)", "count(where=x > 9)"], **FEW)
    assert np.array(found.confidence_interval)[:, 0] / N == pytest.approx(expected)
    assert found.estimate[1] == 0 < found.confidence_interval.high[1]


def test_a_share_of_no_hits_counts_the_groups_of_its_trials():
    result = bootstrap(SHOP, "count(where=x > 9) / count(where=user < 25)", groups="user", **FEW)
    expected = stats.binomtest(0, 25).proportion_ci(method="wilson")
    assert result.confidence_interval == pytest.approx(expected)


def test_a_sum_of_no_rows_is_not_taken_for_a_count():
    result = bootstrap(SHOP, "sum(x, where=x > 9)", **FEW)
    assert result.estimate == 0 and "no variation" in result.notes[0]


@pytest.mark.parametrize("verb", [bootstrap, jackknife])
def test_degrees_of_freedom_count_only_the_groups_that_meet_the_condition(verb):
    result = verb(SHOP, "mean(x, where=user < 5)", groups="user", rng=0)
    means = SHOP.groupby("user").x.mean()[:5]
    low, high = stats.ttest_1samp(means, 0).confidence_interval()
    assert result.confidence_interval.low <= low and high <= result.confidence_interval.high
    if verb is jackknife:
        half_width = result.confidence_interval.high - result.estimate
        assert half_width == pytest.approx(stats.t(4).ppf(0.975) * result.standard_error)


def test_a_condition_that_always_holds_changes_nothing():
    found, expected = (bootstrap(SHOP, f"mean(x{tail})", **FEW) for tail in (", where=x < 9", ""))
    assert found.confidence_interval == pytest.approx(expected.confidence_interval)


@pytest.mark.parametrize("name", ["mean(x", "median(x", "max(x", "trimmed_mean(x", "mae(x, y"])
def test_a_resample_with_no_row_that_meets_it_is_undefined(name):
    statistics = [f"{name}, where=user == 0)", "count(where=user == 0)"]
    result = bootstrap(SHOP, statistics, n_resamples=299, rng=0)
    values, counts = result.replicates.T
    np.testing.assert_array_equal(np.isnan(values), counts == 0)
    assert result.n_undefined[0] == np.sum(counts == 0) > 0


def test_classes_are_those_of_the_rows_that_meet_the_condition():
    table = pd.DataFrame(r.integers(4, size=(N, 2)), columns=["truth", "guess"])
    for condition, options in [("< 2", {}), ("< 3", {"average": "macro"})]:
        condition = f"truth {condition} and guess {condition}"
        rows = table.query(condition)
        found = bootstrap(table, f"f1(truth, guess, where={condition})", **FEW).estimate
        assert found == pytest.approx(metrics.f1_score(rows.truth, rows.guess, **options))


@pytest.mark.parametrize("labels", [(1, 2), ("no", "yes")])
@pytest.mark.parametrize("verb", [bootstrap, permutation_test])
def test_the_positive_class_stays_so_where_the_condition_excludes_it(verb, labels):
    table = SHOP.assign(truth=np.where(SHOP.bought, *labels[::-1]), p=stats.norm.cdf(SHOP.x - 1))
    others = table[~table.bought]
    for name, values in [("brier(truth, p", others.p**2), ("error(truth, p > 0.5", others.p > 0.5)]:
        found = verb(table, f"{name}, where=not bought)", by="arm", **FEW).estimate
        assert found == pytest.approx(values.groupby(others.arm).mean().diff()["B"])


def test_a_condition_does_not_make_class_1_of_2_positive_on_partitioned_data():
    table = SHOP.assign(truth=SHOP.bought + 1, p=stats.norm.cdf(SHOP.x - 1))
    parts = dask.dataframe.from_pandas(table[["truth", "p", "bought"]], npartitions=2)
    with pytest.raises(InputError, match="0 and 1, if the data is partitioned"):
        bootstrap(parts, "brier(truth, p, where=not bought)", **FEW)
    found = bootstrap(parts, "brier(truth == 2, p, where=not bought)", **FEW)
    assert found.estimate == pytest.approx((table.p[~table.bought] ** 2).mean())


@pytest.mark.parametrize("verb", [bootstrap, permutation_test])
@pytest.mark.parametrize(
    ("statistic", "options", "message"),
    [
        ("mean(x, where=x > 9)", {}, "No row meets the condition"),
        ("precision(x > 0, y > 0, where=x > 9)", {"by": "arm"}, "No row meets the condition"),
        ("median(x, where=arm == 'A')", {"by": "arm"}, "No row of the sample 'B' meets"),
        ("mean(x, where=y)", {}, "must be true or false"),
        ("mean(x, where=arm)", {}, "must be true or false"),
        ("mean(x, where=spend > 0)", {}, "'spend'.* has a missing value"),
        (
            "mean(log(x), where=bought)",
            {},
            f"no finite value in row {BUYERS.query('x < 0').index[0]}\\.",
        ),
        ("mean(x, where=x > 0 & y > 0)", {}, "the words and, or and not"),
        ("mean(x, where=x > mean(x))", {}, "inside mean"),
        ("mean(where=bought)", {}, "wrong arguments"),
        ("mean(log(x, where=x > 0))", {}, "takes no condition"),
        ("quantile(x, where=bought, 0.9)", {}, "where= comes last"),
        ("mean(x, where=arm in ('A', 'B'))", {}, "Compare with each value"),
        ("mean(x, weights=y)", {}, "weights beside the statistic"),
        ("count(x > 0)", {}, "Write count.where="),
        ("mean(clip(x, 1, -1))", {}, "wrong order"),
    ],
)
def test_bad_conditions_say_what_is_wrong(verb, statistic, options, message):
    with pytest.raises(InputError, match=message):
        verb(SHOP, statistic, **options)


def test_partitions_refuse_a_sample_with_no_row_that_meets_it():
    with pytest.raises(InputError, match="No row of the sample 'B' meets"):
        bootstrap(in_partitions(SHOP), "mean(x, where=arm == 'A')", by="arm", **FEW)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mean(spend", {"by": "arm"}),
        ("median(spend", {"by": "arm", "groups": "user"}),
        ("mean(spend - 30", {}),
        ("spearman(x, spend", {"shuffle": "spend"}),
    ],
)
def test_a_test_of_one_condition_is_that_of_its_rows(name, options):
    found = permutation_test(SHOP, f"{name}, where=bought)", **options, **FEW)
    expected = permutation_test(BUYERS, f"{name})", **options, **FEW)
    np.testing.assert_array_equal(found.null_distribution, expected.null_distribution)
    assert (found.estimate, found.pvalue) == (expected.estimate, expected.pvalue)


def gap(function):
    return lambda table: function(table["x"][table["y"] > 0]) - function(table["x"][table["y"] < 0])


@pytest.mark.parametrize("options", [{"by": "arm"}, {"shuffle": "y"}, {"shuffle": "x"}], ids=str)
@pytest.mark.parametrize("name", ["mean", "median", "sum"])
def test_with_several_conditions_every_row_moves(name, options):
    table = {column: SHOP[column].to_numpy() for column in ["x", "y", "arm"]}
    expression = f"{name}(x, where=y > 0) - {name}(x, where=y < 0)"
    compiled, general = (
        permutation_test(table, statistic, studentize=False, **options, **FEW)
        for statistic in (expression, gap(getattr(np, name)))
    )
    np.testing.assert_allclose(compiled.null_distribution, general.null_distribution, atol=1e-12)
    assert permutation_test(table, expression, **options, **FEW).pvalue > 0.02
    table["x"] = table["x"] + 3 * (table["y"] > 0) * (
        (table["arm"] == "A") | ("shuffle" in options)
    )
    assert permutation_test(table, expression, **options, **FEW).pvalue <= 0.02


def test_a_test_of_a_count_sees_how_many_rows_meet_the_condition():
    found = permutation_test(SHOP, "count(where=bought)", by="arm", **FEW)
    assert found.pvalue == permutation_test(SHOP, "sum(bought)", by="arm", **FEW).pvalue < 1


def test_signs_flip_under_several_conditions_but_the_conditions_stay():
    table = {"x": np.array([1.0, 2, 4, 8]), "first": np.array([1, 1, 0, 0])}
    expression = "mean(x, where=first) + sum(x, where=not first)"
    found = permutation_test(table, expression, studentize=False).null_distribution
    expected = [a + b for a in (-1.5, -0.5, 0.5, 1.5) for b in (-12, -4, 4, 12)]
    np.testing.assert_allclose(np.sort(found), np.sort(expected))


def test_a_shuffle_of_all_the_rows_refuses_the_gaps_that_it_would_move():
    with pytest.raises(InputError, match="need a value of 'spend'"):
        permutation_test(SHOP, "mean(spend, where=bought)", shuffle="bought")
