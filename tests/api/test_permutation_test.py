"""`permutation_test` against enumeration in R, and what it reports and refuses."""

import numpy as np
import pytest
from references import for_each
from scipy import stats

from refold import InputError, permutation_test
from refold.procedures.permutation import expressions

R = np.random.default_rng
SIDES = {"p_greater": "greater", "p_less": "less", "p_doubled": "doubled", "p_abs": "absolute"}


def check_sides(entry, key, data, statistic, **options):
    for name, side in SIDES.items():
        result = permutation_test(data, statistic, alternative=side, n_resamples=200_000, **options)
        assert result.exact and result.n_resamples == entry.info["arrangements"]
        entry.check(name, result.pvalue, entry.values[key][name])
    return result


@for_each("perm_two_sample")
def test_two_samples_match_enumeration_in_r(entry):
    frame = entry.frame[entry.frame[entry.group].isin(entry.levels)]
    options = {"by": frame[entry.group], "baseline": entry.levels[1]}
    for key, statistic in {
        "mean_difference": "mean",
        "welch_t": "mean",
        "median_difference": "median",
    }.items():
        result = check_sides(
            entry, key, frame[entry.response], statistic, studentize=key == "welch_t", **options
        )
        entry.check(key, result.statistic, entry.values[key]["statistic"])
    check_sides(
        entry, "centred_rank_sum", frame[entry.response].rank(), "mean", studentize=False, **options
    )


@for_each("perm_paired")
def test_sign_flips_match_enumeration_in_r(entry):
    frame = entry.frame
    for key in ("mean", "t"):
        for data, statistic in [
            (frame, "mean(drug2 - drug1)"),
            ((frame.drug2, frame.drug1), "mean"),
        ]:
            result = check_sides(entry, key, data, statistic, paired=True, studentize=key == "t")
            entry.check(key, result.statistic, entry.values[key]["statistic"])


@for_each("perm_k_sample")
def test_several_samples_match_enumeration_in_r(entry):
    values, options = entry.frame[entry.response], {"studentize": False, "n_resamples": 30_000}
    for key, data in {"kruskal_h": values.rank(), "anova_f": values}.items():
        result = permutation_test(data, by=entry.frame[entry.group], **options)
        entry.check(key, result.pvalue, entry.values[key]["p_greater"])
    entry.check("anova_f", result.statistic, entry.values["anova_f"]["statistic"])


@for_each("perm_correlation")
def test_correlations_match_enumeration_in_r(entry):
    for key, statistic in {"pearson": "corr", "spearman": "spearman"}.items():
        result = check_sides(entry, key, entry.frame, statistic, shuffle="GPA", studentize=False)
        entry.check(key, result.statistic, entry.values[key]["statistic"])


@for_each("perm_stratified")
@pytest.mark.parametrize("role", ["strata", "groups"])
def test_shuffles_within_blocks_match_enumeration_in_r(entry, role):
    options = {"by": entry.group, role: entry.stratum, "baseline": 0, "studentize": False}
    check_sides(entry, "mean_difference", entry.frame, "mean", **options)


@for_each("max_t")
@pytest.mark.parametrize("many", [2, 100])
def test_max_t_matches_enumeration_in_r(entry, many, monkeypatch):
    monkeypatch.setattr(expressions, "MANY_COLUMNS", many)
    options = {"by": entry.group, "baseline": "virginica"} if hasattr(entry, "group") else {}
    for key in ("two_sided", "greater", "less"):
        result = permutation_test(
            entry.frame, alternative=key.replace("_", "-"), adjust="maxT", **options
        )
        assert list(result.names) == entry.terms and ("one matrix" in result.path) == (many == 2)
        entry.check("statistic", result.statistic)
        entry.check(key, result.pvalue, entry.values[key]["p_raw"])
        entry.check(key, result.pvalue_adjusted, entry.values[key]["p_step_down"])
        turned = {"greater": result.statistic, "less": -result.statistic}.get(
            key, abs(result.statistic)
        )
        single = (result.null_distribution[:, None] >= turned - 1e-9).mean(axis=0)
        entry.check(key, single, entry.values[key]["p_single_step"])


def test_constant_or_undefined_statistics_are_never_significant():
    assert permutation_test(([3] * 4, [3] * 4)).pvalue == 1
    assert permutation_test(np.zeros(30)).pvalue == 1
    with pytest.raises(InputError, match="constant data"):
        permutation_test(([3] * 4, [3] * 4), lambda a, b: (a.mean() - b.mean()) / a.std())
    X = np.c_[R(0).normal(size=(20, 9)), np.ones(20)]
    assert permutation_test(X, by=np.arange(20) % 2, adjust="maxT").pvalue_adjusted[-1] == 1
    assert (
        permutation_test(X, "corr", shuffle=0, studentize=False, adjust="maxT").pvalue_adjusted[-1]
        == 1
    )


def test_labels_that_cannot_move_are_refused_and_those_that_mostly_cannot_are_noted():
    halves, groups = np.arange(24) // 12, np.arange(24) // 3
    with pytest.raises(InputError, match="No label can move"):
        permutation_test(np.arange(24.0), by=halves, strata=halves)
    halves[0] = 1
    assert (
        "21 of 24 rows never move"
        in permutation_test(np.arange(24.0), by=halves, groups=groups).notes[0]
    )


def test_a_sampled_p_value_is_never_zero_and_shows_its_doubt():
    result = permutation_test((np.arange(100, 120), np.arange(20)), n_resamples=999)
    assert (result.pvalue, result.min_pvalue, result.exact) == (0.001, 0.001, False)
    assert result.pvalue_interval == pytest.approx(stats.binomtest(0, 999).proportion_ci())


def test_both_two_sided_definitions_are_offered_and_printed():
    data = [9, 30], range(1, 9)
    doubled = permutation_test(data, studentize=False)
    absolute = permutation_test(data, studentize=False, alternative="absolute")
    assert (doubled.pvalue, absolute.pvalue) == pytest.approx((2 / 45, 1 / 45))
    assert "twice" in repr(doubled) and "absolute" in repr(absolute)


def test_several_samples_use_the_upper_tail_of_welchs_f():
    equal = [1, 5, 9], [2, 6, 7], [3, 4, 8]
    assert permutation_test(equal).pvalue == 1
    assert (
        permutation_test(equal, lambda *own, axis: stats.f_oneway(*own, axis=axis)[0]).pvalue == 1
    )
    samples = tuple(R(n).normal(size=n) * n for n in (5, 9, 14))
    assert permutation_test(samples).statistic == pytest.approx(
        stats.f_oneway(*samples, equal_var=False)[0]
    )


def test_labels_and_signs_move_as_whole_groups():
    groups = np.repeat(range(8), 3)
    x = 5 * (groups % 2) + 0.1 * R(0).normal(size=24)
    assert permutation_test(x, by=groups % 2, groups=groups).pvalue == 2 / 70
    assert permutation_test(np.c_[x, groups % 2], "corr", shuffle=1, groups=groups).pvalue == 2 / 70
    assert permutation_test(x + 1, groups=groups).pvalue == 2 / 256


def test_unbalanced_strata_are_judged_around_their_own_null():
    # The raw difference is large in every arrangement; the true effect pulls it towards 0.
    strata, by = np.repeat([0, 1], 40), np.repeat([0, 1, 0, 1], [30, 10, 10, 30])
    assert (
        permutation_test(
            10 * strata - 2 * by + R(0).normal(size=80), by=by, strata=strata, rng=0
        ).pvalue
        < 0.001
    )


TABLE = {"x": R(0).normal(size=24).round(1), "y": R(1).normal(size=24), "c": np.arange(24) % 2}


def test_random_arrangements_are_uniform():
    # Each of the 60 arrangements has a sum of its own.
    def code(a, b, c, axis):
        return a.sum(axis) + 100 * b.sum(axis)

    drawn = [
        permutation_test(
            ([1], [2, 4], [8, 16, 32]), code, n_resamples=59, rng=seed
        ).null_distribution
        for seed in range(100)
    ]
    counts = np.unique(drawn, return_counts=True)[1]
    assert len(counts) == 60 and stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (([1, 2, np.nan, 4], [2, 3, 4, 5]), {}, r"data\[0\] has a missing value in row 2"),
        (TABLE, {"statistic": "corr(x, y)"}, "shuffle"),
        (TABLE, {"statistic": "std(x)"}, "shuffle"),
        (TABLE, {"statistic": "mean(x > 0)"}, "shuffle"),
        (TABLE, {"statistic": "mean(x) - 5"}, r"mean\(x - 5\)"),
        (TABLE, {"statistic": "mean(x) / mean(y)"}, "shuffle"),
        (TABLE, {"statistic": "median(x) - median(y)"}, "shuffle"),
        (TABLE["x"], {"statistic": lambda v: v.std()}, "shuffle"),
        (TABLE["x"], {"statistic": lambda v: v.mean() - 1}, "shuffle"),
        (TABLE["x"], {"statistic": lambda v: np.mean(v > 1)}, "shuffle"),
        (TABLE["x"], {"statistic": lambda v: np.quantile(v, 0.9)}, "shuffle"),
        ((TABLE["x"], TABLE["y"]), {"statistic": "corr", "paired": True}, "shuffle"),
        (
            (TABLE["x"], TABLE["y"]),
            {"statistic": lambda a, b: np.corrcoef(a, b)[0, 1], "paired": True},
            "shuffle",
        ),
        ({"a": [5, 6, 7], "b": [5, 7, 6]}, {"paired": True}, "To compare them"),
        (TABLE, {"statistic": "mean(x)", "shuffle": "x"}, "cannot change"),
        (TABLE, {"statistic": "corr(x, y)", "shuffle": "Y"}, "Did you mean 'y'"),
        (TABLE, {"by": "c", "alternative": "less"}, "baseline"),
        (TABLE, {"by": "c", "shuffle": "x"}, "different hypotheses"),
        (TABLE, {"by": "c", "paired": True}, "groups"),
        (TABLE, {"adjust": "maxT", "alternative": "doubled"}, "absolute"),
        (TABLE, {"adjust": "bonferroni"}, "not known"),
    ],
)
def test_what_cannot_be_tested_is_refused(data, options, message):
    with pytest.raises(InputError, match=message):
        permutation_test(data, **options)
