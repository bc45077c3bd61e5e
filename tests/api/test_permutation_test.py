import pickle
import tracemalloc
from fractions import Fraction
from itertools import combinations, permutations, product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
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


def mean(values):
    return sum(values) / len(values)


def median(values):
    ordered = sorted(values)
    return (ordered[len(values) // 2] + ordered[~(len(values) // 2)]) / 2


def signed_square_of_t(*samples):
    difference = mean(samples[0]) - sum(map(mean, samples[1:]))
    variance = sum(mean([(x - mean(own)) ** 2 for x in own]) / (len(own) - 1) for own in samples)
    return (
        difference * abs(difference) / variance if variance else difference and difference * np.inf
    )


def exact_pvalues(null):
    counts = [
        [own >= null[0] for own in null],
        [own <= null[0] for own in null],
        [abs(own) >= abs(null[0]) for own in null],
    ]
    return dict(zip(("greater", "less", "absolute"), np.mean(counts, axis=1), strict=True))


DIGITS = st.lists(st.integers(0, 6), min_size=2, max_size=5)
OFFSETS = st.sampled_from([0, 1, 100, -5000, 10**6, 10**9])
SCALES = st.sampled_from([Fraction(10) ** power for power in (-30, -9, -1, 0, 3, 20)])


def decimals(digits, offset, scale):
    exact = [(offset + Fraction(digit, 10)) * scale for digit in digits]
    return exact, np.array(exact, float)


@settings(max_examples=120)
@given(DIGITS, DIGITS, OFFSETS, SCALES)
def test_two_samples_agree_with_exact_arithmetic_on_tied_decimals(first, second, offset, scale):
    (exact, floats), size = decimals(first + second, offset, scale), len(first)
    places = range(len(exact))
    splits = [
        ([exact[j] for j in own], [exact[j] for j in places if j not in own])
        for own in combinations(places, size)
    ]
    for statistic, studentize, rational in [
        ("mean", True, signed_square_of_t),
        ("mean", False, lambda a, b: mean(a) - mean(b)),
        ("median", False, lambda a, b: median(a) - median(b)),
        (lambda a, b, axis: a.mean(axis) - b.mean(axis), False, lambda a, b: mean(a) - mean(b)),
    ]:
        if callable(statistic) and len(set(first + second)) == 1:
            continue
        for side, expected in exact_pvalues([rational(*split) for split in splits]).items():
            found = permutation_test(
                (floats[:size], floats[size:]),
                statistic,
                paired=False,
                studentize=studentize,
                alternative=side,
            )
            assert found.pvalue == pytest.approx(expected), (statistic, studentize, side)


@settings(max_examples=80)
@given(
    st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), min_size=2, max_size=5),
    OFFSETS,
    SCALES,
)
def test_pairs_agree_with_exact_arithmetic_on_tied_decimals(pairs, offset, scale):
    (a, x), (b, y) = (decimals(own, offset, scale) for own in zip(*pairs, strict=True))
    flipped = [
        [sign * (p - q) for sign, p, q in zip(signs, a, b, strict=True)]
        for signs in product([1, -1], repeat=len(a))
    ]
    covariances = [
        sum((p - mean(a)) * q for p, q in zip(a, own, strict=True)) for own in permutations(b)
    ]
    for options, null in [
        ({"paired": True}, map(signed_square_of_t, flipped)),
        ({"paired": True, "studentize": False}, map(mean, flipped)),
        ({"statistic": "cov", "shuffle": 1, "studentize": False}, covariances),
    ]:
        for side, expected in exact_pvalues(list(null)).items():
            if "shuffle" in options and len(set(b)) == 1:
                continue
            found = permutation_test((x, y), alternative=side, **options)
            assert found.pvalue == pytest.approx(expected), (options, side)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_ties_survive_an_offset_in_any_precision(dtype):
    data = (
        np.array([100.8, 100.2, 100.9, 100.6], dtype),
        np.array([100.2, 100.2, 100.2, 100.1], dtype),
    )
    assert permutation_test(data, alternative="greater").pvalue == 4 / 70
    assert permutation_test(data, studentize=False).pvalue == 8 / 70


def test_ties_survive_offsets_that_cancel_within_strata():
    x, options = (
        np.array([1, 2, 3, 4, 2, 1, 4, 5]),
        {"by": [0, 0, 1, 1] * 2, "strata": [0] * 4 + [1] * 4, "studentize": False},
    )
    x[2] = 2
    shifted = x / 10 + np.repeat([0, 1e7], 4)
    assert permutation_test(shifted, **options).pvalue == permutation_test(x, **options).pvalue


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


INTERLEAVED = np.arange(20.0), np.arange(20.0) + 0.001
ARCH = {"x": np.arange(12.0), "y": np.array([1, 2, 3, 4, 5, 6, 6, 5, 4, 3, 2, 1.001])}


@pytest.mark.parametrize(
    ("data", "statistic", "options"),
    [
        (INTERLEAVED, lambda a, b: (a.mean() - b.mean()) ** 2, {}),
        (INTERLEAVED, lambda a, b: stats.ks_2samp(a, b, method="asymp"), {}),
        (INTERLEAVED, lambda a, b, axis: stats.ttest_ind(a, b, axis=axis).pvalue, {}),
        (np.arange(-10.0, 11) + 0.001, lambda v: abs(v.mean()), {}),
        (np.arange(-10.0, 11) + 0.001, stats.wilcoxon, {}),
        (ARCH, "abs(corr(x, y))", {"shuffle": "y"}),
        (ARCH, "100 * corr(x, y) ^ 2", {"shuffle": "y"}),
        (ARCH, lambda d: np.corrcoef(d["x"], d["y"])[0, 1] ** 2, {"shuffle": "y"}),
    ],
)
def test_a_distance_near_its_best_fit_is_not_significant(data, statistic, options):
    assert permutation_test(data, statistic, n_resamples=199, rng=0, **options).pvalue > 0.8


def pearson_pvalue(x, y):
    return stats.pearsonr(x, y).pvalue


@pytest.mark.parametrize("noise", [0.01, 1])
@pytest.mark.parametrize("form", ["tuple", "array", "frame"])
def test_a_function_that_gives_a_p_value_is_tested_in_its_lower_tail(form, noise):
    x = np.linspace(-2, 2, 30)
    y = x + noise * R(0).normal(size=30)
    data, function = {
        "tuple": ((x, y), pearson_pvalue),
        "array": (np.c_[x, y], lambda rows: pearson_pvalue(*rows.T)),
        "frame": (pd.DataFrame({0: x, 1: y}), lambda rows: pearson_pvalue(rows[0], rows[1])),
    }[form]
    found = permutation_test(data, function, shuffle=1, n_resamples=99, rng=0)
    assert (found.alternative, found.pvalue) == ("less", 0.01)


def test_a_distance_that_sorting_makes_small_keeps_its_upper_tail():
    x = np.arange(40) - 19.5
    found = permutation_test(
        (x, np.abs(x) > 10), lambda x, y: abs(np.corrcoef(x**2, y)[0, 1]), shuffle=1, n_resamples=99
    )
    assert (found.alternative, found.pvalue) == ("greater", 0.01)


def test_a_count_of_positive_values_is_the_sign_test():
    found = permutation_test([-1, 2, 3, 4, -5, 6, 7, 8, 9], lambda v: np.sum(v > 0))
    assert found.pvalue == pytest.approx(stats.binomtest(7, 9).pvalue)


def test_units_do_not_change_max_t_of_plain_statistics():
    X, options = R(0).normal(size=(30, 3)), {"by": np.arange(30) % 2, "adjust": "maxT", "rng": 0}
    X[::2, 0] += 2
    one, other = (permutation_test(X * [1, 1, own], "median", **options) for own in (1e3, 1e6))
    np.testing.assert_array_equal(one.pvalue_adjusted, other.pvalue_adjusted)
    assert one.pvalue_adjusted[0] < 0.05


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
USER = np.repeat(range(12), 2)


@pytest.mark.parametrize("container", [dict, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("expression", "function", "options"),
    [
        (
            "var(x) / median(y + 9)",
            lambda d: np.var(d["x"], ddof=1) / np.median(d["y"] + 9),
            {"by": "c"},
        ),
        (
            "corr(x, y)",
            lambda d: np.corrcoef(d["x"], d["y"])[0, 1],
            {"by": USER % 2, "groups": USER},
        ),
        ("median(x)", lambda d: np.median(d["x"]), {"by": USER % 3, "strata": "c"}),
        (
            "trimmed_mean(x - y, 0.2)",
            lambda d: stats.trim_mean(d["x"] - d["y"], 0.2),
            {"groups": USER},
        ),
        (
            "spearman(x, y)",
            lambda d: stats.spearmanr(d["x"], d["y"])[0],
            {"shuffle": "x"},
        ),
        (
            "auc(c, x)",
            lambda d: stats.mannwhitneyu(d["x"][d["c"] == 1], d["x"][d["c"] == 0])[0] / 144,
            {"shuffle": "c"},
        ),
        ("median(x * y) + mean(c)", lambda d: np.median(d["x"] * d["y"]) + 0.5, {"shuffle": "y"}),
    ],
)
def test_compiled_nulls_equal_those_of_plain_functions(expression, function, options, container):
    def on_arrays(data):
        return function({name: np.asarray(data[name]) for name in TABLE})

    options = options | {"studentize": False, "n_resamples": 60, "rng": 0}
    compiled, general = (
        permutation_test(container(TABLE), own, **options) for own in (expression, on_arrays)
    )
    np.testing.assert_allclose(compiled.null_distribution, general.null_distribution, atol=1e-12)
    assert compiled.pvalue == general.pvalue


def test_large_samples_give_welchs_t_in_every_arrangement():
    data = R(0).normal(size=1200) + 1e6, R(1).normal(size=2000) * 3 + 1e6
    options = {"n_resamples": 50, "rng": 0}
    general = permutation_test(
        data, lambda a, b: stats.ttest_ind(a, b, equal_var=False)[0], **options
    )
    np.testing.assert_allclose(
        permutation_test(data, **options).null_distribution, general.null_distribution, atol=1e-7
    )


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


def test_step_down_over_many_columns_follows_its_definition():
    X = R(0).normal(size=(7, 700)) + np.linspace(0, 4, 700)
    null = abs(
        stats.ttest_1samp(np.array(list(product([1, -1], repeat=7)))[..., None] * X, 0, axis=1)[0]
    )
    order = np.argsort(null[0])
    reached = np.maximum.accumulate(null[:, order], axis=1) >= null[0, order] * (1 - 1e-12)
    expected = np.maximum.accumulate(reached.mean(axis=0)[::-1])[::-1]
    np.testing.assert_allclose(permutation_test(X, adjust="maxT").pvalue_adjusted[order], expected)


@pytest.mark.parametrize("studentize", [True, False])
@pytest.mark.parametrize("n_samples", [2, 3])
def test_many_means_at_once_equal_the_general_route(n_samples, studentize, monkeypatch):
    X = (R(0).normal(size=(19, 12)) * np.arange(1, 13) + 500).round(1)
    options = {"by": np.arange(19) % n_samples, "studentize": studentize}
    quick = permutation_test(X, adjust="maxT", n_resamples=499, rng=0, **options)
    monkeypatch.setattr(expressions, "MANY_COLUMNS", 100)
    general = permutation_test(X, adjust="maxT", n_resamples=499, rng=0, **options)
    assert quick.path != general.path
    for key in ("estimate", "statistic", "pvalue", "pvalue_adjusted", "null_distribution"):
        np.testing.assert_allclose(
            getattr(quick, key), getattr(general, key), rtol=1e-9, err_msg=key
        )


def test_many_means_are_on_the_scale_of_other_statistics_under_max_t(monkeypatch):
    X, options = R(0).normal(size=(30, 10)), {"adjust": "maxT", "n_resamples": 199, "rng": 0}
    X[:, 0] += 1.5
    quick = permutation_test(X, ["mean", "median"], **options)
    monkeypatch.setattr(expressions, "MANY_COLUMNS", 100)
    general = permutation_test(X, ["mean", "median"], **options)
    assert quick.path != general.path and quick.pvalue_adjusted[0] == 1 / 200
    np.testing.assert_array_equal(quick.pvalue_adjusted, general.pvalue_adjusted)


def test_holm_and_bh_follow_their_definitions():
    X = R(0).normal(size=(12, 9)) + np.linspace(0, 1.5, 9)
    bh, holm = (permutation_test(X, adjust=own) for own in ("bh", "holm"))
    np.testing.assert_allclose(bh.pvalue_adjusted, stats.false_discovery_control(bh.pvalue))
    p = holm.pvalue
    expected = [min(1, max(q * (p >= q).sum() for q in p if q <= own)) for own in p]
    np.testing.assert_allclose(holm.pvalue_adjusted, expected)


def test_twenty_thousand_columns_stay_in_bounded_memory():
    X, by = R(0).normal(size=(20, 20_000)), np.arange(20) % 2
    X[by == 1, 7] += 6
    tracemalloc.start()
    result = permutation_test(X, by=by, adjust="maxT", n_resamples=2999, rng=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 128 * 2**20 and result.null_distribution.shape == (2999,)
    assert np.flatnonzero(result.pvalue_adjusted < 0.05).tolist() == [7]
    pickle.loads(pickle.dumps(result)).plot().figure.canvas.draw()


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
