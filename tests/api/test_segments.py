"""`segments` in `bootstrap` and `jackknife`."""

import json
import pickle
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import refold
from refold.cli.app import main
from refold.statistics import compiled, shared_sums
from refold.statistics.many_units import split

VERBS = [refold.bootstrap, refold.jackknife]


def experiment(n=600, seed=0):
    r = np.random.default_rng(seed)
    user = r.integers(n // 4, size=n)
    return pd.DataFrame(
        {
            "user": user,
            "arm": np.array(list("abc"))[user % 3],
            "land": np.array(["DE", "FR", "US"])[user // 3 % 3],
            "app": r.choice(["ios", "web"], n),
            "x": r.normal(size=n // 4)[user] + r.normal(size=n) + 5,
            "w": r.uniform(1, 3, n),
        }
    )


def spread(table):
    return np.std(np.asarray(table["x"]))


@pytest.mark.parametrize("container", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_estimates_are_those_of_pandas(container):
    data = experiment()
    statistics = {"mean": "mean(x)", "median": "median(x)", "spread": spread}
    result = refold.bootstrap(
        container(data), statistics, segments=["land", "app"], groups="user", n_resamples=39
    )
    found = result.to_frame().pivot(index="segment", columns="statistic", values="estimate")
    expected = data.groupby(["land", "app"]).x.agg(["mean", "median", lambda x: x.std(ddof=0)])
    assert list(found.index) == [":".join(key) for key in expected.index]
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("segments", ["land", "app"])
@pytest.mark.parametrize(
    "design", [{}, {"groups": "user"}, {"by": "arm", "groups": "user", "weights": "w"}]
)
def test_a_segment_is_the_call_on_its_rows(segments, design):
    data = experiment()
    for verb, tolerance in zip(VERBS, (0.06, 1e-9), strict=True):
        table = verb(data, "mean(x)", segments=segments, rng=0, **design).to_frame()
        for level, rows in data.groupby(segments):
            alone, found = verb(rows, "mean(x)", rng=1, **design), table[table.segment == level]
            np.testing.assert_allclose(found.estimate, alone.estimate)
            np.testing.assert_allclose(found.standard_error, alone.standard_error, tolerance)
            width = np.diff(alone.confidence_interval, axis=0)[0]
            np.testing.assert_allclose(found.high - found.low, width, tolerance)


def test_a_small_segment_gets_wilsons_interval():
    hits, segment = np.r_[np.zeros(6), np.arange(200) % 2], np.repeat(["few", "many"], [6, 200])
    result = refold.bootstrap(hits, segments=segment, n_resamples=99)
    expected = stats.binomtest(0, 6).proportion_ci(method="wilson").high
    assert result.confidence_interval.high[0] == pytest.approx(expected)


def twins(role, missing):
    """Two segments that measure the same units, of which the second lacks a share."""
    r = np.random.default_rng(0)
    unit = np.tile(np.arange(300), 2)
    x = r.normal(size=300)[unit] + 0.1 * r.normal(size=600)
    data = pd.DataFrame({role: unit, "x": x, "side": np.repeat(["l", "r"], 300)})
    return data[(data.side == "l") | (r.random(600) >= missing)]


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("role", ["groups", "time"])
def test_units_that_span_segments_keep_their_dependence(role, missing):
    data = twins(role, missing)
    result = refold.bootstrap(data, "mean(x)", segments="side", rng=0, **{role: role})
    wide = data.pivot(index=role, columns="side", values="x")
    expected = (wide - wide.mean()).fillna(0).corr().l.r
    assert np.corrcoef(result.replicates.T)[0, 1] == pytest.approx(expected, abs=0.015)


@pytest.mark.parametrize("verb", VERBS)
def test_max_t_counts_twin_segments_as_one_and_unrelated_ones_as_two(verb):
    def critical(**design):
        result = verb(twins("user", 0), "mean(x)", segments="side", adjust="maxT", rng=0, **design)
        return np.mean(np.diff(result.confidence_interval, axis=0) / 2 / result.standard_error)

    assert critical(groups="user") == pytest.approx(2.02, abs=0.07)
    assert critical() == pytest.approx(stats.norm.isf((1 - 0.95**0.5) / 2), abs=0.07)


def test_segments_of_equal_size_do_not_share_draws_by_accident():
    x = np.tile(np.arange(2000) % 2, 2)
    result = refold.bootstrap(x, segments=np.arange(4000) // 2000, rng=0)
    assert abs(np.corrcoef(result.replicates.T)[0, 1]) < 0.04


def pages(n_users=1100, n_pages=12):
    """Users who each visit a few of many pages."""
    r = np.random.default_rng(0)
    user, page = r.integers(n_users, size=2 * n_users), r.integers(n_pages, size=2 * n_users)
    x = r.normal(size=n_users)[user] + r.exponential(size=len(user))
    return pd.DataFrame({"user": user, "page": page, "x": x, "arm": user % 2, "land": user % 7})


def test_segments_that_share_users_are_read_from_one_draw_of_the_users():
    data = pages(200, 4)
    statistics = {"sum": "sum(x)", "rows": "count(x)"}
    totals = refold.bootstrap(data, statistics, groups="user", segments="page", rng=0)
    means = refold.bootstrap(data, "mean(x)", groups="user", segments="page", rng=0)
    sums, rows = totals.replicates[:, ::2], totals.replicates[:, 1::2]
    np.testing.assert_allclose(means.replicates, sums / rows, atol=1e-12)
    of_users = data.pivot_table("x", "user", "page", "sum", 0).to_numpy()
    expected = np.cov(of_users.T, ddof=0) * len(of_users)
    np.testing.assert_allclose(np.cov(sums.T), expected, atol=0.04 * expected.max())


@pytest.mark.parametrize(
    "design",
    [
        {"groups": "user"},
        {"groups": "user", "by": "arm", "strata": "land", "method": "percentile"},
        {"groups": "user", "by": "arm", "covariates": "land"},
        {"time": "user", "block": 3},
        {},
    ],
)
def test_one_product_gives_what_each_segment_gives_on_those_draws(design, monkeypatch):
    def found():
        data = pages(n_pages=2 if "time" in design else 12)
        data = pd.concat([data, data.assign(page=1 - data.page)[::2]]) if "time" in design else data
        statistics = ["mean(x)", "sum(x)"]
        result = refold.bootstrap(
            data, statistics, segments="page", n_resamples=150, rng=0, **design
        )
        shown = result.samples if "by" in design else result
        return np.hstack([*result.interval(method="studentized"), *shown.replicates])

    calls, summed = [], shared_sums._summed
    monkeypatch.setattr(shared_sums, "_summed", lambda *given: calls.append(1) or summed(*given))
    together = found()
    monkeypatch.setattr(shared_sums, "_STORED_BYTES", 0)
    np.testing.assert_allclose(found(), together, rtol=1e-9)
    assert len(calls) == 1
    monkeypatch.setattr(compiled, "_MANY_UNITS", 0)  # which makes each segment's features sparse
    np.testing.assert_allclose(found(), together, rtol=1e-9)


def test_a_segment_that_a_draw_could_miss_keeps_its_size():
    data = pages(n_pages=2)
    data = pd.concat([data, data[:5].assign(page=2, x=1.0), data[:5].assign(page=3, x=2.0)])
    data.iloc[[-1, -6], 2] = 0.0
    result = refold.bootstrap(data, "mean(x)", groups="user", segments="page", rng=0)
    small, twin = result.replicates.T[2:]
    assert np.allclose(5 * small, np.rint(5 * small)) and np.allclose(twin, 2 * small)


@pytest.mark.parametrize("statistic", ["mean(x)", "sum(x)"])
def test_a_segment_of_a_survey_is_a_domain(statistic):
    r = np.random.default_rng(0)
    psu = np.arange(240) // 4
    data = pd.DataFrame({"psu": psu, "stratum": psu // 2, "part": r.choice(3, 240)})
    data["x"] = data.stratum + r.normal(size=240)
    expected = []
    for _, rows in data.groupby("part"):  # the linearised error, with zeros outside the domain
        terms = rows.x if statistic == "sum(x)" else (rows.x - rows.x.mean()) / len(rows)
        totals = np.bincount(rows.psu, terms, 60)
        expected.append(np.linalg.norm(totals[::2] - totals[1::2]))
    for verb in VERBS:
        result = verb(data, statistic, segments="part", groups="psu", strata="stratum", rng=0)
        np.testing.assert_allclose(result.standard_error, expected, rtol=0.03)


def test_the_size_of_a_segment_is_binomial():
    result = refold.bootstrap(experiment(), "count(x)", segments="app", rng=0)
    share = result.estimate / 600
    np.testing.assert_allclose(result.standard_error, np.sqrt(600 * share * (1 - share)), rtol=0.03)


@pytest.mark.parametrize("adjust", ["maxT", "holm"])
@pytest.mark.parametrize("verb", VERBS)
def test_what_a_segment_cannot_give_is_empty(verb, adjust):
    data = experiment()
    data = data[
        ~((data.land == "DE") & (data.arm == "a") | (data.land == "FR") & (data.arm == "b"))
    ]
    statistics = {"all": "mean(x)", "some": "mean(x, where=land != 'US')"}
    result = verb(data, statistics, by="arm", segments="land", adjust=adjust, rng=0)
    table = result.to_frame().set_index(["segment", "statistic", "sample"])
    full = [("FR", "all", "c"), ("FR", "some", "c"), ("US", "all", "b"), ("US", "all", "c")]
    assert len(table) == 12 and list(table.dropna().index) == full
    assert table.drop(full)[["estimate", "low", "high", "pvalue_adjusted"]].isna().all(axis=None)
    assert table.n["FR", "all", "b"] == sum((data.land == "FR") & (data.arm == "a"))
    if adjust == "holm":
        assert table.pvalue_adjusted.min() == pytest.approx(min(4 * table.pvalue.min(), 1))
    text = str(pickle.loads(pickle.dumps(result)))
    assert "no rows of the sample 'a'" in " ".join(text.split()) and "meets the" in text
    samples = result.samples.to_frame().set_index(["segment", "statistic", "sample"])
    assert len(samples) == 18 and samples.n["FR", "all", "b"] == 0


def test_a_segment_of_one_class_keeps_the_positive_class():
    data = {"y": [1, 2, 2, 1, 1, 1], "p": [0.2, 0.7, 0.9, 0.1, 0.2, 0.3]}
    statistics = ["brier(y, p)", "auc(y, p)", lambda rows: 1 / (2 in rows["y"])]
    result = refold.bootstrap(data, statistics, segments=[0, 0, 0, 1, 1, 1], n_resamples=99)
    expected = [0.14 / 3, roc_auc_score([1, 2, 2], data["p"][:3]), 1, 0.14 / 3, np.nan, np.nan]
    np.testing.assert_allclose(result.estimate, expected)


@pytest.mark.parametrize("verb", VERBS)
def test_missing_values_can_take_a_segment_from_one_statistic(verb):
    data = experiment().assign(y=lambda data: data.w.where(data.land != "FR"))
    result = verb(data, ["mean(y)", "mean(x)"], segments="land", nan_policy="omit")
    np.testing.assert_allclose(result.estimate, data.groupby("land")[["y", "x"]].mean().values.flat)


def test_a_series_too_short_for_the_blocks_is_empty():
    x = np.random.default_rng(0).normal(size=64)
    result = refold.bootstrap(x, block=5, segments=np.arange(64) >= 60, n_resamples=99)
    np.testing.assert_allclose(result.estimate, [x[:60].mean(), np.nan])


def test_memory_does_not_grow_with_the_segments():
    r = np.random.default_rng(0)
    x, user, peaks = r.normal(size=60_000), r.integers(30_000, size=60_000), []
    for count in (2, 2, 100):  # the first call loads the kernels
        tracemalloc.start()
        refold.bootstrap(x, segments=r.integers(count, size=len(x)), groups=user, n_resamples=39)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 2 * peaks[1]


@pytest.mark.parametrize(("role", "count"), [("segments", 4), ("segments", 12), ("by", 16)])
def test_parts_that_share_users_need_a_few_times_the_datas_memory(role, count):
    r = np.random.default_rng(0)
    for n in (100_000, 1_000_000):  # the first call loads the kernels
        x, user, page = r.normal(size=n), r.integers(n // 2, size=n), r.integers(count, size=n)
        tracemalloc.start()
        refold.bootstrap(x, groups=user, n_resamples=1999, n_jobs=1, **{role: page})
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 2**24 + 4 * (x.nbytes + user.nbytes + page.nbytes)


@pytest.mark.parametrize("design", [{}, {"by": "arm"}, {"strata": "land"}])
def test_many_users_features_are_read_where_they_lie(design, monkeypatch):
    data = pages(60_000, 12)
    data["page"] = np.where(data.index % 2, 0, data.page)  # so one is dense and the others sparse
    data["visits"] = data.index % 3
    data["land"] = np.where(data.user < 9, data.user % 3, 3 + data.user % 4)
    options = {"groups": "user", "segments": "page", "n_resamples": 999, "rng": 0, **design}
    data = data[data.page < 4]
    with monkeypatch.context() as patch:
        patch.setattr(shared_sums, "CHUNK_BYTES", 0)
        patch.setattr(shared_sums, "_joined", None)
        patch.setattr(split, "CHUNK_BYTES", 0)  # so the pass adds up its blocks as it goes
        apart = refold.bootstrap(data, ["mean(x)", "sum(visits)"], **options)
    monkeypatch.setattr(shared_sums, "CHUNK_BYTES", 2**40)
    monkeypatch.setattr(shared_sums, "Stacked", None)
    joined = refold.bootstrap(data, ["mean(x)", "sum(visits)"], **options)
    assert "normal remainder" in apart.path and apart.path == joined.path
    np.testing.assert_allclose(apart.replicates, joined.replicates, rtol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"segments": "arm", "by": "arm"}, "nothing to compare within"),
        ({"segments": "user", "groups": "user"}, "No segment has two"),
        ({"segments": "app", "statistic": "mean(log(x - 5))"}, "no finite value in row"),
        ({"segments": "app", "groups": "user", "time": "w"}, "has no effect beside"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(refold.InputError, match=message):
        refold.bootstrap(experiment(), **{"statistic": "mean(x)"} | options)


@pytest.mark.parametrize(
    "design",
    [
        {"groups": ["user", "day"], "adjust": "maxT"},
        {"groups": "user", "strata": "land", "by": "arm", "pairwise": True, "weights": "w"},
        {"strata": "land", "by": "arm", "contrast": None},
    ],
)
@pytest.mark.parametrize("verb", VERBS)
def test_ranks_and_functions_under_every_design(verb, design):
    def average(rows, weights=None):
        return np.average(rows["x"], weights=weights)

    data = experiment(160).assign(day=np.arange(160) % 7)
    columns = {name: data[name].to_numpy() for name in data}
    draws = {"n_resamples": 99, "rng": 0} if verb is refold.bootstrap else {}
    result = verb(
        columns, ["mean(x)", "trimmed_mean(x, 0)", average], segments="app", **design, **draws
    )
    table = result.to_frame().groupby("statistic", sort=False)
    for column, tolerance in (("estimate", 1e-9), ("standard_error", 0.15)):
        of_sums, *others = (rows[column].to_numpy() for _, rows in table)
        np.testing.assert_allclose(others, [of_sums] * 2, rtol=tolerance)


def test_a_total_of_a_series_varies_with_its_gaps():
    is_in = np.random.default_rng(0).random(400) < 0.3
    result = refold.bootstrap(np.full(400, 2.0), "sum", block=2, segments=is_in, rng=0)
    np.testing.assert_allclose(result.standard_error, 2 * 20 * is_in.std(), rtol=0.1)


def test_the_command_gives_the_same(tmp_path, capsys):
    data, path = experiment(), str(tmp_path / "data.csv")
    data.to_csv(path, index=False)
    common = [path, "--stat", "mean(x)", "--by", "arm", "--segments", "land,app", "--pairwise"]
    options = {"by": "arm", "segments": ["land", "app"], "pairwise": True}
    for command, covariates in (("bootstrap", ["w"]), ("permute", None)):
        more = ["--covariates", "w"] if covariates else []
        with pytest.raises(SystemExit, match="0"):
            main([command, *common, *more, "-B", "99", "--json"])
        expected = refold.jackknife(data, "mean(x)", covariates=covariates, **options).estimate
        np.testing.assert_allclose(json.loads(capsys.readouterr().out)["estimate"], expected)


@pytest.mark.parametrize(
    ("expression", "function"),
    [
        ("sum(x)", lambda rows: rows["x"].sum()),
        ("log(sum(x))", lambda rows: np.log(rows["x"].sum())),
        ("1 / count(x)", lambda rows: 1 / len(rows["x"])),
        ("var(x)", lambda rows: rows["x"].var(ddof=1)),
    ],
)
@pytest.mark.parametrize("design", [{}, {"strata": "land"}, {"groups": "user", "by": "arm"}])
def test_a_function_has_the_error_of_its_expression_total_or_not(expression, function, design):
    data = {name: values.to_numpy() for name, values in experiment(200).items()}
    for verb, draws in zip(VERBS, ({"n_resamples": 499}, {}), strict=True):
        expected, found = (
            verb(data, statistic, segments="app", rng=0, **design, **draws).standard_error
            for statistic in (expression, function)
        )
        # The jackknives of functions and of expressions differ by O(1 / units) unless linear.
        is_exact = not draws and expression == "sum(x)"
        np.testing.assert_allclose(found, expected, rtol=1e-6 if is_exact else 0.12)


def test_a_function_that_is_no_total_keeps_the_size_of_its_segment():
    x, variance = np.random.default_rng(0).normal(size=40), partial(np.var, ddof=1)
    found = refold.jackknife(x, variance, segments=np.arange(40) >= 5).standard_error
    assert found[0] == pytest.approx(refold.jackknife(x[:5], variance).standard_error)


@pytest.mark.parametrize("total", [np.sum, len])
def test_a_function_that_counts_a_segment_is_binomial(total):
    result = refold.jackknife(np.ones(100), total, segments=np.arange(100) < 30)
    np.testing.assert_allclose(result.standard_error, np.sqrt(100 * 0.3 * 0.7), rtol=0.01)


@pytest.mark.parametrize("verb", [*VERBS, refold.permutation_test])
def test_true_and_false_print_with_their_column(verb):
    data = experiment().assign(mobile=lambda data: data.app == "ios", b=lambda data: data.x > 5)
    result = verb(data, "mean(x)", by="b", segments="mobile", rng=0)
    assert "mobile=False: " in str(result) and "for True" not in " ".join(str(result).split())
    assert list(result.to_frame().segment) == [False, True]
    result = verb(data, "mean(x)", by="b", segments=["land", "mobile"], rng=0)
    assert "DE:mobile=True: " in str(result)
