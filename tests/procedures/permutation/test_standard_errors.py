"""The error that each statistic is divided by, against its closed form."""

from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from refold import bootstrap, permutation_test

R = np.random.default_rng


@pytest.mark.parametrize("statistic", ["sum", np.sum, lambda v: v.sum(), "max", "2 * sum(x) + 1"])
def test_no_two_sided_default_takes_the_null_to_be_centred(statistic):
    x, by = np.r_[20, 21, 22, 1:13], np.arange(15) < 3
    found = permutation_test(x, statistic, by=by)
    assert found.pvalue <= (2 / 455 if statistic != "max" else 2 * 91 / 455) + 1e-12
    if not callable(statistic):
        twice = permutation_test(np.c_[x, x[::-1]], "sum", by=by, adjust="maxT", studentize=False)
        assert twice.pvalue_adjusted[0] < 0.02


def test_totals_of_unequal_samples_are_tested_as_their_means_are():
    data = R(0).normal(5, 3, 7), R(1).normal(5, 1, 12)
    total, mean = (permutation_test(data, own, rng=0) for own in ("sum", "mean"))
    assert total.estimate == pytest.approx(data[0].sum() - data[1].sum())
    assert (total.statistic, total.pvalue) == pytest.approx((mean.statistic, mean.pvalue))
    assert "differ in size" in total.notes[0]


def test_a_trimmed_mean_is_divided_by_yuens_error_in_every_arrangement():
    x = R(0).standard_t(3, 11)

    def t(a, b):
        variances = [
            len(own) * stats.mstats.winsorize(own, (0.2, 0.2)).var(ddof=1) / kept**2
            for own, kept in ((a, 3), (b, 4))
        ]
        return (stats.trim_mean(a, 0.2) - stats.trim_mean(b, 0.2)) / np.sqrt(sum(variances))

    null = [t(x[list(own)], np.delete(x, own)) for own in combinations(range(11), 5)]
    found = permutation_test((x[:5], x[5:]), "trimmed_mean(0.2)", alternative="greater")
    np.testing.assert_allclose(np.sort(found.null_distribution), np.sort(null), atol=1e-12)
    assert found.pvalue == pytest.approx(np.mean(null >= null[0]))


def test_an_auc_is_divided_by_delongs_error():
    r = R(0)
    data = {"y": r.integers(2, size=400), "arm": np.arange(400) % 2}
    data["s"] = (r.normal(size=400) + data["y"]).round(1)
    areas, variance = [], 0
    for arm in (0, 1):
        s, y = (data[name][data["arm"] == arm] for name in "sy")
        wins = np.sign(s[y == 1, None] - s[y == 0]) / 2 + 0.5
        areas.append(wins.mean())
        variance += sum(own.var() / len(own) for own in (wins.mean(0), wins.mean(1))) * 200 / 199
    found = permutation_test(data, "auc(y, s)", by="arm", n_resamples=9)
    assert found.statistic == pytest.approx((areas[1] - areas[0]) / np.sqrt(variance))


@pytest.mark.parametrize(
    "statistic",
    ["spearman(x, y)", "median(x) / mean(y + 5)", "quantile(x, 0.75) - quantile(x, 0.25)"],
)
@pytest.mark.parametrize("clustered", [False, True])
def test_the_error_of_any_expression_is_the_bootstraps_in_large_samples(statistic, clustered):
    r, groups = R(0), np.arange(20_000) // 10
    x = r.normal(size=20_000) + clustered * r.normal(size=2000)[groups]
    data = {"x": x, "y": x + r.normal(size=20_000)}
    options = {"by": groups % 2, "groups": groups if clustered else None, "rng": 0}
    test = permutation_test(data, statistic, n_resamples=1, **options)
    drawn = bootstrap(data, statistic, n_resamples=400, method="normal", **options)
    assert test.estimate == pytest.approx(drawn.estimate)
    assert test.estimate / test.statistic == pytest.approx(drawn.standard_error, rel=0.15)


def test_only_a_studentized_verdict_speaks_of_the_statistic():
    x, by = np.r_[R(0).normal(3, 1, 20), R(1).normal(size=20)], np.arange(40) // 20
    built_in, function = (
        permutation_test(x, own, by=by, n_resamples=99)
        for own in ("median", lambda v: np.median(v))
    )
    assert "same median" in built_in.hypothesis and "distributions" not in repr(built_in)
    assert "only that the distributions differ" in " ".join(repr(function).split())


@pytest.mark.parametrize("statistic", ["median", "trimmed_mean", "quantile(0.8)"])
@pytest.mark.parametrize("value", [0.1, 5.0, 1e9])
def test_constant_samples_do_not_differ(statistic, value):
    found = permutation_test((np.full(5, value), np.full(6, value)), statistic)
    assert (found.statistic, found.pvalue) == (0, 1)


def test_a_sample_of_one_is_named():
    assert "('c')" in permutation_test([1, 2, 3, 4, 5], by=list("aabbc")).notes[0]
