"""Permutation tests under strata, groups and time, against closed forms and enumeration."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from refold import InputError, bootstrap, permutation_test

R = np.random.default_rng


def fixed_effects_slope(x, y, blocks):
    return np.linalg.lstsq(np.c_[x, np.eye(blocks.max() + 1)[blocks]], y)[0][0]


@pytest.mark.parametrize("role", ["groups", "strata"])
def test_blocks_in_long_form_get_their_own_t_and_f(role):
    table = R(0).normal(size=(9, 3)) + 5 * R(1).normal(size=(9, 1)) + [0, 0.5, 1]
    long = pd.DataFrame({"x": table.ravel(), "id": np.arange(27) // 3, "arm": np.arange(27) % 3})
    found = permutation_test(long[long["arm"] < 2], by="arm", **{role: "id"})
    paired = permutation_test((table[:, 1], table[:, 0]), paired=True)
    assert found.statistic == pytest.approx(stats.ttest_rel(table[:, 1], table[:, 0]).statistic)
    assert found.pvalue == paired.pvalue
    residuals = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
    expected = 9 * table.mean(0).var(ddof=1) / ((residuals**2).sum() / 16)
    for studentize in (True, False):
        found = permutation_test(long, by="arm", studentize=studentize, rng=0, **{role: "id"})
        assert found.statistic == pytest.approx(expected)
        beyond = np.sum(found.null_distribution >= expected - 1e-9)
        assert found.pvalue == (beyond + 1) / 10_000


def test_replicated_groups_get_the_t_and_f_of_their_own_contrasts():
    groups, arm = np.arange(180) // 15, np.arange(180) % 3
    x = R(0).normal(size=180) + R(1).normal(size=(12, 3))[groups, arm]
    means = x.reshape(12, 5, 3).mean(axis=1)
    contrasts = means[:, 1:] - means[:, :1]
    options = {"by": arm, "groups": groups, "n_resamples": 9}
    for statistic in ("mean", lambda v: v.mean()):
        found = permutation_test(x, statistic, baseline=0, **options)
        np.testing.assert_allclose(found.statistic, stats.ttest_1samp(contrasts, 0).statistic)
        squared = 12 * contrasts.mean(0) @ np.linalg.solve(np.cov(contrasts.T), contrasts.mean(0))
        assert permutation_test(x, statistic, **options).statistic == pytest.approx(
            squared * 10 / 22
        )


def test_blocks_that_lack_a_sample_do_not_pass_for_an_effect():
    block = np.arange(120) // 2
    arm = (block + np.arange(120) % 2) % 3
    x = R(0).normal(size=120) + 20 * (block % 3)
    without, with_arms = (
        np.linalg.lstsq(np.c_[np.eye(60)[block], np.eye(3)[arm][:, 1:count]], x)[1][0]
        for count in (1, 3)
    )
    found = permutation_test(x, by=arm, groups=block, n_resamples=9)
    assert found.statistic == pytest.approx((without - with_arms) / 2 / (with_arms / 58), rel=0.15)


@pytest.mark.parametrize("statistic", ["mean", "sum", "std", "median"])
@pytest.mark.parametrize("role", ["groups", "strata"])
def test_the_f_of_incomplete_blocks_ignores_the_order_of_the_rows(statistic, role):
    block = np.arange(120) // 6
    data = pd.DataFrame({"block": block, "arm": (block + np.arange(120) % 2) % 3})
    data["x"] = R(0).normal(size=120) + block % 3
    one, other = (
        permutation_test(rows, f"{statistic}(x)", by="arm", n_resamples=1, **{role: "block"})
        for rows in (data, data.sample(frac=1, random_state=0))
    )
    assert one.statistic == pytest.approx(other.statistic, rel=1e-9)


def test_incomplete_blocks_measure_each_sample_from_the_means_of_its_blocks():
    block = np.arange(72) // 4
    arm = (block + np.arange(72) % 2) % 3
    x = pd.Series(R(0).normal(size=72) + 20 * (block % 3))
    effects = (x - x.groupby(block).transform("mean")).groupby(arm).mean()
    found = permutation_test(x, by=arm, strata=block, studentize=False, n_resamples=1)
    assert found.statistic == pytest.approx(24 * effects.var())


def incomplete_strata(n_rows):
    """Three strata, each with `n_rows` of two of the three samples."""
    return np.repeat([0, 1, 1, 2, 0, 2], n_rows), np.repeat([0, 1, 2], 2 * n_rows)


def test_the_f_of_incomplete_strata_allows_for_the_centres_that_samples_share():
    by, strata = incomplete_strata(5)
    x = pd.Series(R(0).normal(size=30) * np.where(by == 0, 4, 1) + 9 * strata)
    # Each effect is a weighted sum of the rows, and the effects add up to 0.
    same_stratum = (strata[:, np.newaxis] == strata) / 10
    weights = np.eye(3)[by].T / 10 @ (np.eye(30) - same_stratum)
    variances = x.groupby([by, strata]).transform("var").to_numpy()
    expected = np.sum((weights @ x.to_numpy()) ** 2) / np.sum(weights**2 @ variances)
    found = permutation_test(x, by=by, strata=strata, n_resamples=1)
    assert found.statistic == pytest.approx(expected)


def test_the_f_of_incomplete_strata_keeps_its_level_under_unequal_spreads():
    by, strata = incomplete_strata(20)
    X = R(0).normal(size=(120, 2000)) * np.where(by == 0, 4, 1)[:, np.newaxis]
    found = permutation_test(X + 9 * strata[:, None], by=by, strata=strata, n_resamples=99, rng=0)
    assert 0.035 < np.mean(found.pvalue <= 0.05) < 0.065  # three standard errors each way


def test_strata_that_do_not_connect_the_samples_still_show_an_effect():
    by, strata = np.tile(np.repeat(range(4), 15), 2), np.repeat(range(4), 30)
    X = R(0).normal(size=(120, 100)) + (by == 0)[:, np.newaxis]
    found = permutation_test(X, "median", by=by, strata=strata, n_resamples=99, rng=0)
    assert np.mean(found.pvalue <= 0.05) > 0.6


def confounded():
    stratum = np.repeat([0, 1, 2], [70, 40, 70])
    treated = np.concatenate([np.arange(n) < k for k, n in [(10, 70), (20, 40), (60, 70)]])
    y = treated - 5 * stratum + 0.3 * R(0).normal(size=180)
    return {"y": y, "treated": 1 * treated, "stratum": stratum}


@pytest.mark.parametrize("studentize", [True, False])
@pytest.mark.parametrize("role", ["groups", "strata"])
def test_unbalanced_blocks_give_the_effect_within_them(role, studentize):
    data, options = confounded(), {role: "stratum", "studentize": studentize, "n_resamples": 199}
    expected = fixed_effects_slope(data["treated"], data["y"], data["stratum"])
    for statistic in ("mean(y)", lambda d: np.mean(d["y"])):
        found = permutation_test(data, statistic, by="treated", **options)
        assert found.estimate == pytest.approx(expected) and found.statistic > 0
        assert found.names == (f"1 - 0 within {role}",)
    slope = permutation_test(data, "cov(treated, y) / var(treated)", shuffle="y", **options)
    assert slope.estimate == pytest.approx(expected)
    assert permutation_test(data, "corr(treated, y)", shuffle="y", **options).estimate > 0.5
    median = permutation_test(data, "median(y)", by="treated", **options)
    assert median.estimate == pytest.approx(1, abs=0.25)


def test_strata_get_neymans_error():
    data = confounded()
    cells = pd.DataFrame(data).groupby(["stratum", "treated"])["y"].agg(["size", "var"])
    sizes, variances = (cells[name].unstack().to_numpy() for name in ("size", "var"))
    weights = 1 / (1 / sizes).sum(axis=1)
    error = np.sqrt(weights**2 @ (variances / sizes).sum(axis=1)) / weights.sum()
    found = permutation_test(data, "mean(y)", by="treated", strata="stratum", n_resamples=9)
    assert found.estimate / found.statistic == pytest.approx(error)


def test_a_series_is_rotated_in_the_order_of_time():
    (x, y), order = R(0).normal(size=(2, 40)).cumsum(axis=1), R(1).permutation(40)
    data = {"x": x[order], "y": y[order], "day": order}
    expected = [np.corrcoef(x, np.roll(y, step))[0, 1] for step in range(40)]
    options = {"time": "day", "studentize": False}
    for statistic in ("corr(x, y)", lambda d: np.corrcoef(d["x"], d["y"])[0, 1]):
        found = permutation_test(data, statistic, shuffle="y", **options)
        np.testing.assert_allclose(np.sort(found.null_distribution), np.sort(expected))
    late = np.arange(40) >= 25
    expected = [x[own].mean() - x[~own].mean() for own in (np.roll(late, k) for k in range(40))]
    found = permutation_test(data, "mean(x)", by=late[order], **options)
    np.testing.assert_allclose(np.sort(found.null_distribution), np.sort(expected))


N = 48
UNITS = np.arange(N) // 4
ARMS = {
    "rows": {"by": np.arange(N) % 3 == 0},
    "whole groups": {"by": UNITS % 3 == 0, "groups": UNITS},
    "within groups": {"by": np.arange(N) % 2, "groups": UNITS},
    "within unbalanced groups": {"by": np.arange(N) % 3 == 0, "groups": UNITS},
    "strata": {"by": np.arange(N) % 2, "strata": UNITS // 3},
    "unbalanced strata": {"by": np.arange(N) % 5 < 2, "strata": UNITS // 3},
    "groups in strata": {"by": UNITS % 2, "groups": UNITS, "strata": UNITS // 4},
    "time": {"by": np.arange(N) >= 20, "time": np.arange(N)},
}


@pytest.mark.parametrize("design", ARMS)
@pytest.mark.parametrize(
    "statistic",
    ["mean(x)", "sum(x)", "median(x)", "std(x)", "spearman(x, y)", lambda d: np.mean(d["x"] ** 2)],
)
def test_the_test_and_the_bootstrap_estimate_one_quantity_or_say_not(design, statistic):
    data = dict(zip("xy", R(0).normal(size=(2, N)), strict=True))
    test, drawn = (
        verb(data, statistic, n_resamples=30, rng=0, **ARMS[design])
        for verb in (permutation_test, bootstrap)
    )
    if "unbalanced" in design:
        assert test.names[0].startswith(f"{drawn.names[0]} within ")
    else:
        assert test.names == drawn.names and test.estimate == pytest.approx(drawn.estimate)


def test_paired_labels_say_whether_the_median_or_the_difference_comes_first():
    pair = tuple(R(0).exponential(size=(2, 9)))
    test, drawn = (verb(pair, "median", paired=True) for verb in (permutation_test, bootstrap))
    assert test.names == ("median of the differences",)
    assert test.estimate == pytest.approx(np.median(pair[0] - pair[1]))
    assert drawn.names == ("median of data[0] - median of data[1]",)
    assert drawn.estimate == pytest.approx(np.median(pair[0]) - np.median(pair[1]))
    means = [verb(pair, paired=True).estimate for verb in (permutation_test, bootstrap)]
    assert means[0] == pytest.approx(means[1])


TABLE = {"x": R(0).normal(size=N), "y": R(1).normal(size=N), "of group": UNITS % 5}
ROWS = np.arange(N)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strata": UNITS}, "strata has no effect"),
        ({"time": ROWS}, "Use the bootstrap"),
        ({"by": ROWS % 2, "time": ROWS // 2}, "Use the bootstrap"),
        ({"by": ROWS % 2, "time": ROWS % 4, "groups": UNITS}, "time has no effect"),
        ({"by": UNITS % 2, "groups": [UNITS, ROWS % 4]}, "crossed"),
        ({"by": ROWS % 2, "adjust": "holm"}, "no effect on a single test"),
        ({"by": ROWS % 3, "alternative": "doubled"}, "more than two samples"),
        ({"paired": False}, "no effect"),
        (
            {"by": np.minimum(ROWS % 2 + 2 * (UNITS == 0), 2), "groups": UNITS},
            "sample 2 shares none",
        ),
        ({"statistic": 'corr(x, "of group")', "shuffle": "x", "groups": UNITS}, "do not vary"),
    ],
)
def test_what_has_no_effect_or_no_shuffle_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        permutation_test(TABLE, **{"statistic": "mean(x)"} | options)


def test_a_shuffle_within_a_lone_group_has_no_error_between_groups():
    data = dict(zip("xy", R(0).normal(size=(2, 7)), strict=True))
    found = permutation_test(data, "corr", shuffle="y", groups=np.zeros(7))
    plain = permutation_test(data, "corr", shuffle="y", studentize=False)
    assert (found.statistic, found.pvalue) == pytest.approx((plain.statistic, plain.pvalue))
    assert "that group alone" in found.notes[0]


@pytest.mark.parametrize("seed", range(4))
def test_rotations_that_only_rename_the_samples_tie(seed):
    time = np.arange(36)
    found = permutation_test(R(seed).normal(size=36), by=time // 6 % 3, time=time)
    assert round(36 * found.pvalue) % 6 == 0  # the samples take turns of 6 times each


def test_a_function_averaged_over_groups_is_not_named_as_the_bootstrap_names_it():
    group, by = np.arange(80) // 8, np.arange(80) % 2
    y = R(0).normal(size=80) + group
    options = {"by": by, "groups": group, "n_resamples": 19, "rng": 0}
    found = permutation_test(y, lambda v: v.std(), **options)
    assert found.estimate == pytest.approx(np.diff(y.reshape(10, 4, 2).std(axis=1)).mean())
    assert found.names == (bootstrap(y, lambda v: v.std(), **options).names[0] + " within groups",)
