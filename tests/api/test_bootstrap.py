"""`bootstrap`: its agreement with R, its arguments, its result and its refusals."""

import dataclasses
import json
import pickle
import tracemalloc
from functools import partial
from unittest.mock import Mock

import numpy as np
import pandas as pd
import polars as pl
import pytest
from references import for_each
from scipy import stats

from refold import Blocks, InputError, bootstrap, jackknife
from refold.inference import textbook
from refold.schemes.blocks import optimal_length
from refold.statistics.sums import Totals

METHODS = ["auto", "percentile", "basic", "normal", "bca", "studentized"]
REFERENCE_STATISTICS = {
    "portfolio": "(var(Y) - cov(X, Y)) / (var(X) + var(Y) - 2 * cov(X, Y))",
    "law": "corr",
    "city": "mean(x) / mean(u)",
    "aircondit": "mean",
}
R = np.random.default_rng
S6 = [2, 3, 5, 7, 11, 13]


def statistic_of(entry):
    return REFERENCE_STATISTICS[entry.name.split("_")[0]]


def studentized_correlation(estimate, replicates, n):
    pivots = textbook.pivots(estimate, replicates, (1 - replicates**2) / n**0.5)
    return textbook.studentized(estimate, (1 - estimate**2) / n**0.5, pivots, 0.025)


@for_each("bootstrap")
def test_bootstrap_matches_r(entry):
    result = bootstrap(entry.frame, statistic_of(entry), n_resamples=10_000, rng=0)
    entry.check("se", result.standard_error)
    entry.check("bias", result.bias)
    entry.check("normal_bias_corrected", np.array(result.interval(method="normal")) - result.bias)
    for method in set(METHODS) & set(entry.values):
        limits = result.interval(method=method)
        if (entry.name, method) == ("law_bootstrap", "studentized"):
            limits = studentized_correlation(result.estimate, result.replicates, len(entry.frame))
        entry.check(method, limits)


@for_each("stratified_bootstrap")
def test_difference_of_samples_matches_r(entry):
    options = {"baseline": entry.levels[1], "n_resamples": 10_000, "method": "percentile", "rng": 0}
    result = bootstrap(entry.frame, by=entry.group, **options)
    assert result.names == ("4 - 5",)
    entry.check("se", result.standard_error)
    entry.check("percentile", result.confidence_interval)


@for_each("block_bootstrap")
def test_blocks_match_r(entry):
    def mean_and_autocorrelation(v, axis):
        e = v - v.mean(axis, keepdims=True)
        return v.mean(axis), (e[..., 1:] * e[..., :-1]).sum(axis) / (e * e).sum(axis)

    block = Blocks(entry.block_length, entry.scheme)
    result = bootstrap(
        entry.frame[entry.column], mean_and_autocorrelation, block=block, n_resamples=10_000, rng=0
    )
    entry.check("se", result.standard_error)
    entry.check("replicate_mean", result.replicates.mean(axis=0))


@for_each("block_limits")
def test_block_standard_errors_tend_to_their_exact_limits(entry):
    for kind, limit in entry.values.items():
        block = Blocks(entry.block_length, kind)
        result = bootstrap(entry.frame[entry.column], block=block, n_resamples=500_000, rng=0)
        assert result.standard_error == pytest.approx(limit, rel=5 / (2 * 500_000) ** 0.5)


@for_each("optimal_block")
def test_automatic_block_length_matches_arch(entry):
    series = entry.frame[entry.column].to_numpy(float)
    for kind, length in entry.values.items():
        entry.check(kind, optimal_length(series, kind))
        assert bootstrap(series, block=Blocks(kind=kind), n_resamples=9).block_length == np.ceil(
            length
        )


@pytest.mark.parametrize("statistic", ["median", "quantile(x, 0.9) - quantile(x, 0.85)"])
def test_drawn_order_statistics_follow_the_law_of_drawn_rows(statistic):
    x = R(0).exponential(size=40)
    quick, slow = bootstrap(x, statistic, rng=0), bootstrap(x, [statistic, "mean"], rng=1)
    assert "order statistics" in quick.path and "order statistics" not in slow.path
    assert stats.ks_2samp(quick.replicates.round(9), slow.replicates[:, 0].round(9)).pvalue > 0.001


def test_multinomial_counts_follow_the_law_of_drawn_rows():
    x, arm = R(0).integers(1, 4, 4000), np.arange(4000) % 2
    quick, slow = bootstrap(x, "var", by=arm, rng=0), bootstrap(x, ["var", "median"], by=arm, rng=1)
    assert "multinomial" in quick.path and "multinomial" not in slow.path
    assert stats.ks_2samp(quick.replicates, slow.replicates[:, 0]).pvalue > 0.001
    slack = 0.15 * quick.standard_error
    assert quick.confidence_interval == pytest.approx(
        np.array(slow.confidence_interval)[:, 0], abs=slack
    )


@pytest.mark.parametrize("options", [{}, {"strata": "half"}, {"segments": "half", "groups": "id"}])
def test_a_jackknifed_error_divides_its_own_resample(options):
    x = R(0).choice([0, 1, 50], 4000, p=[0.6, 0.396, 0.004])
    data = {"x": x, "half": np.arange(4000) % 2, "id": np.arange(4000) // 2}
    if "segments" in options:
        data["x"] = np.minimum(x, 2)
    rough = "mean(x) * (mean(x) > 0)"  # which has no formula for its error
    options = options | {"method": "studentized", "n_resamples": 99, "rng": 0}
    quick, slow = bootstrap(data, rough, **options), bootstrap(data, [rough, "sum(id)"], **options)
    assert "multinomial" in quick.path and "multinomial" not in slow.path
    expected = np.array(slow.confidence_interval)[:, ::2]
    np.testing.assert_allclose(np.reshape(quick.confidence_interval, (2, -1)), expected, rtol=1e-9)


@pytest.mark.parametrize("statistic", ["mean", "trimmed_mean", lambda v: v.mean()])
def test_memory_does_not_grow_with_rows_times_resamples(statistic):
    x = R(0).normal(size=100_000)
    bootstrap(x[:50], statistic, method="bca")
    tracemalloc.start()
    result = bootstrap(x, statistic, n_resamples=999, method="bca", rng=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 64 * 2**20
    assert np.ptp(result.confidence_interval) == pytest.approx(
        3.92 * result.standard_error, rel=0.1
    )


@pytest.mark.parametrize(("shape", "count"), [((20,), 6_000_000), ((20, 2000), 9999)])
def test_memory_beyond_the_replicates_is_bounded(shape, count):
    x = R(0).normal(size=shape) + 9
    tracemalloc.start()
    result = bootstrap(x, n_resamples=count, rng=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - result.replicates.nbytes < 200 * 2**20
    first = bootstrap(x.reshape(20, -1)[:, 0], rng=0)
    np.testing.assert_allclose(result.replicates.reshape(count, -1)[:9999, 0], first.replicates)
    limits = np.reshape(result.confidence_interval, (2, -1))[:, 0]
    assert limits == pytest.approx(first.confidence_interval, abs=0.1 * first.standard_error)


def test_time_orders_the_rows():
    x, order = np.cumsum(R(0).normal(size=90)), R(1).permutation(90)
    days = pd.date_range("2024-01-01", periods=90)
    expected = bootstrap(x, block="auto", rng=0).confidence_interval
    for time in (days[order], days.strftime("%Y-%m-%d")[order].tolist()):
        assert bootstrap(x[order], time=time, rng=0).confidence_interval == pytest.approx(expected)


def test_strata_keep_their_sizes_and_groups_their_number():
    small = np.arange(60) < 3
    assert set(bootstrap(small, lambda v: v.sum(), strata=small, n_resamples=200).replicates) == {3}
    frame = pd.DataFrame({"g": np.repeat(range(5), [1, 1, 1, 1, 16])})
    drawn = bootstrap(
        frame, lambda d: (d["g"] < 4).sum() + (d["g"] == 4).sum() / 16, groups="g", n_resamples=50
    )
    assert set(drawn.replicates) == {5}


@pytest.mark.parametrize("library", [pd, pl])
def test_a_group_drawn_twice_is_two_groups_to_a_function(library):
    table = {"user": np.repeat(list("abcdefgh"), range(1, 9)), "x": R(0).normal(size=36)}

    def mean_of_means(d):
        return pd.Series(np.asarray(d["x"])).groupby(np.asarray(d["user"])).mean().mean()

    found = bootstrap(library.DataFrame(table), mean_of_means, groups="user", n_resamples=50, rng=0)
    means = pd.DataFrame(table).groupby("user")["x"].mean()
    np.testing.assert_allclose(found.replicates, bootstrap(means, n_resamples=50, rng=0).replicates)


def test_a_table_is_paired_and_a_tuple_must_say():
    a = np.arange(20)
    b = a + R(0).normal(size=20)
    for data, paired in [(np.c_[a, b], None), ((a, b), True)]:
        found = bootstrap(data, "corr", paired=paired, method="percentile", rng=0)
        assert found.confidence_interval == pytest.approx((0.976, 0.996), abs=0.002)
    np.testing.assert_allclose(
        bootstrap((a, b), paired=True, rng=0).replicates,
        bootstrap(a - b, rng=0).replicates,
        atol=1e-12,
    )
    with pytest.raises(InputError, match="paired=True"):
        bootstrap((a, b))


def test_contrasts_compare_later_levels_with_the_first():
    frame = pd.DataFrame(
        {"x": [1, 3, 3, 5, 9, 11.0], "arm": pd.Categorical(list("zzaabb"), list("zba"))}
    )
    found = {
        own: bootstrap(frame, by="arm", contrast=own) for own in ("difference", "ratio", "relative")
    }
    assert found["difference"].names == ("b - z", "a - z")
    np.testing.assert_allclose([own.estimate for own in found.values()], [[8, 2], [5, 2], [4, 1]])


@pytest.mark.parametrize("container", [np.array, list, pd.Series, pl.Series])
def test_timestamps_keep_their_spread(container):
    stamps = container([1_700_000_000_000_000_000 + step for step in (0, 10, 20, 50, 90, 130)])
    result = bootstrap(stamps, n_resamples=200_000, rng=0)
    assert result.standard_error == pytest.approx(19.0029, rel=0.01)
    assert result.confidence_interval.low < result.confidence_interval.high


def test_numpy_functions_compile_with_their_own_meaning():
    x = R(0).normal(size=15)
    for function in (np.mean, np.std, np.var, np.sum):
        compiled, general = (
            bootstrap(x, own, n_resamples=50, rng=0)
            for own in (function, lambda v, f=function: f(v))
        )
        assert compiled.path.startswith("compiled")
        np.testing.assert_allclose(compiled.replicates, general.replicates)


@pytest.mark.parametrize(
    "data",
    [
        S6,
        np.array(S6),
        pd.Series(S6),
        pl.Series(S6),
        pd.DataFrame({"a": S6}),
        pl.DataFrame({"a": S6}),
    ],
)
def test_a_function_receives_the_type_that_was_given(data):
    seen = set()
    bootstrap(data, lambda own: seen.add(type(own)) or np.mean(np.asarray(own)), n_resamples=9)
    assert seen == {type(data)}


def test_a_function_with_axis_gets_batches_only_if_it_can_take_them():
    X, options = (
        R(0).normal(size=(12, 2)),
        {"groups": np.arange(12) // 3, "n_resamples": 30, "rng": 0},
    )
    found = bootstrap(X, lambda d, axis=0: d[:, 0].mean(), **options)
    np.testing.assert_allclose(found.replicates, bootstrap(X, "mean(x0)", **options).replicates)

    def fussy(v, axis):
        if (v.mean(axis) > 9.5).any():
            raise ValueError("too large")
        return v.mean(axis)

    means = bootstrap(S6, n_resamples=99, rng=0).replicates
    found = bootstrap(S6, fussy, n_resamples=99, rng=0)
    np.testing.assert_allclose(found.replicates, np.where(means > 9.5, np.nan, means))
    assert found.n_undefined > 0


def test_labelled_outputs_are_matched_by_label():
    colours = pd.Series(["red"] * 30 + ["blue"] * 29)
    result = bootstrap(colours, lambda v: v.value_counts(), n_resamples=99, rng=0)
    red = bootstrap(colours, "sum(x == 'red')", n_resamples=99, rng=0)
    np.testing.assert_allclose(result.replicates[:, result.names.index("red")], red.replicates)


@pytest.mark.parametrize("method", METHODS)
def test_a_later_interval_equals_asking_at_the_start(method):
    x = R(0).exponential(size=30)
    for statistic in ("std", lambda v: v.std()):
        data = x.copy()
        first = bootstrap(data, statistic, method="basic", n_resamples=99, rng=0)
        first = pickle.loads(pickle.dumps(first)) if statistic == "std" else first
        data[:] = 0
        asked = bootstrap(x, statistic, method=method, confidence_level=0.8, n_resamples=99, rng=0)
        assert first.interval(0.8, method) == asked.confidence_interval


def test_a_result_is_frozen_repeatable_and_printable():
    result = bootstrap(pd.DataFrame({"<b>\x1b[31m$a": S6, "b": S6}))
    np.testing.assert_array_equal(
        bootstrap(np.c_[S6, S6], rng=result.seed).replicates, result.replicates
    )
    assert list(result.to_frame()) == ["name", "estimate", "standard_error", "bias", "low", "high"]
    assert all(
        hasattr(result, key) for key in json.loads(json.dumps(result.to_dict(), allow_nan=False))
    )
    assert "\x1b" not in repr(result) and "&lt;b&gt;" in result._repr_html_()
    for own in (result, bootstrap(S6, "max"), jackknife(S6)):
        own.plot().figure.canvas.draw()
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.estimate = 0
    with pytest.raises(ValueError, match="read-only"):
        result.replicates[0] = 0


def test_missing_values_are_dropped_only_on_request_and_only_where_used():
    frame = pd.DataFrame({"x": [1, 2, None, 4, 5, 7], "unused": [None] * 6})
    result = bootstrap(frame, "mean(x)", nan_policy="omit", rng=0)
    assert result.confidence_interval == bootstrap([1, 2, 4, 5, 7], rng=0).confidence_interval
    assert result.notes == ("Dropped 1 of 6 rows with missing values.",)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([1, 2, np.nan, 4], {}, "missing value in row 2"),
        (pd.Series([1, None, 3], dtype="Int64"), {}, "missing value in row 1"),
        (pl.Series([1, None, 3]), {}, "missing value in row 1"),
        (np.ma.array([1, 2, 3], mask=[0, 1, 0]), {}, "missing value in row 1"),
        (([1, 2, 3], [1, np.nan]), {}, r"data\[1\] has a missing value in row 1"),
        ([1, np.inf, 3], {"nan_policy": "omit"}, "infinite value in row 1"),
        ([1, "two", 3], {}, "'two' in row 1"),
        ([], {}, "empty"),
        (5, {}, "not a list"),
        ([5], {}, "only one row"),
        (S6, {"groups": [1, 2]}, "6 rows but groups has 2"),
        (S6, {"groups": [1] * 6}, "only one group"),
        (S6, {"groups": "user"}, "no column names"),
        (S6, {"groups": [1, 1, "1", "1", 2, 2]}, "mixed types"),
        (S6, {"groups": ["a", "a", None, np.nan, "b", "b"]}, "rows 2, 3"),
        (
            S6,
            {"groups": [1, 1, 2, 2, 3, 3], "strata": [0, 1, 1, 1, 0, 0]},
            "group 1 has rows in several",
        ),
        (S6, {"groups": [1, 1, 2, 2, 3, 3], "block": 2}, "cannot be combined"),
        (S6, {"strata": range(6)}, "only one row"),
        (S6, {"by": [0] * 6}, "nothing to compare"),
        (S6, {"by": [0] * 5 + [1]}, "only one row"),
        (S6, {"by": [0, 1] * 3, "groups": [0, 0, 1, 0, 2, 0]}, "only one group"),
        (S6, {"by": list("ababab"), "baseline": "A"}, "Did you mean 'a'"),
        (S6, {"contrast": "ratio"}, "Name them with by"),
        (S6, {"time": ["1/2/24", "2/1/24"] * 3}, "order in time is not clear"),
        (pd.Series(S6), {"by": pd.Series([0, 1] * 3, index=range(5, -1, -1))}, "indexes"),
        (S6, {"time": ["01022020", "02012020"] * 3}, "order in time is not clear"),
        ([{"x": 1}, {"x": 2}], {}, "Give a data frame"),
        (pd.Series(S6).groupby([0, 1] * 3), {}, "is grouped"),
        (S6, {"block": 6}, "block=6 is too long for a series of 6"),
        (S6, {"block": 2, "method": "bca"}, "not valid here"),
        (S6, {"statistic": "median", "method": "studentized"}, "a quantile"),
        (S6, {"confidence_level": 95}, "confidence_level=95"),
        (S6, {"n_resamples": 0}, "n_resamples=0"),
        (S6, {"method": "BCa"}, "Did you mean 'bca'"),
        (S6, {"rng": -1}, "not a seed"),
        (S6, {"n_jobs": 0}, "n_jobs=0"),
        (S6, {"statistic": lambda v: "high"}, "Return real numbers"),
        (S6, {"statistic": np.unique}, "same number each time"),
    ],
)
def test_bad_input_names_the_cause(data, options, message):
    with pytest.raises(InputError, match=message):
        bootstrap(data, **options)


@pytest.mark.parametrize("statistic", ["mean", lambda v: v.mean()])
def test_a_rise_from_a_negative_baseline_is_positive(statistic):
    noise, arm = np.tile([-1, 1, -0.5, 0.5], 10), np.arange(40) // 20
    options = {"by": arm, "contrast": "relative", "n_resamples": 199, "rng": 0}
    found = bootstrap(noise - 10 + 5 * arm, statistic, **options)
    assert found.estimate == pytest.approx(0.5) and found.names == ("(1 - 0) / |0|",)
    assert 0.4 < found.confidence_interval.low < 0.5 < found.confidence_interval.high < 0.6


def test_a_result_of_a_lambda_pickles_and_still_gives_other_intervals():
    found = bootstrap(R(0).normal(size=20), lambda v: v.std(), method="basic", n_resamples=99)
    assert pickle.loads(pickle.dumps(found)).interval(0.8, "bca") == found.interval(0.8, "bca")


@pytest.mark.parametrize("design", [{}, {"by": "arm"}, {"groups": "user"}, {"strata": "user"}])
def test_replicates_that_are_finished_at_once_are_those_finished_in_chunks(design, monkeypatch):
    r, n = np.random.default_rng(0), 12_000
    data = {"x": r.exponential(size=n), "arm": r.integers(2, size=n)}
    data["user"] = np.arange(n) // 2
    statistics = ["mean(x)", "sum(x) / (mean(x) - 1)", "trimmed_mean(x)"]
    call = partial(bootstrap, data, statistics, n_resamples=499, rng=0, **design)
    with monkeypatch.context() as patch:
        join = Mock(wraps=Totals.joined)
        patch.setattr(Totals, "joined", join)
        at_once = call()
    monkeypatch.setattr("refold.statistics.statistic.CHUNK_BYTES", 0)
    in_chunks = call()
    assert join.called and at_once.notes == in_chunks.notes
    np.testing.assert_array_equal(at_once.replicates, in_chunks.replicates)
    np.testing.assert_array_equal(at_once.confidence_interval, in_chunks.confidence_interval)
