"""`jackknife`: its agreement with R, its bins and its refusals."""

import tracemalloc

import numpy as np
import pytest
from references import for_each
from scipy import stats

from refold import InputError, jackknife
from refold.inference import influence
from refold.statistics.traits import ExpressionTraits

REFERENCE_STATISTICS = {
    "portfolio": "(var(Y) - cov(X, Y)) / (var(X) + var(Y) - 2 * cov(X, Y))",
    "law": "corr",
    "city": "mean(x) / mean(u)",
    "aircondit": "mean",
}
R = np.random.default_rng


def statistic_of(entry):
    return REFERENCE_STATISTICS[entry.name.split("_")[0]]


@for_each("jackknife")
def test_jackknife_matches_r(entry):
    result = jackknife(entry.frame, statistic_of(entry))
    for key in entry.values:
        entry.check(key, getattr(result, "standard_error" if key == "se" else key))


def test_the_jackknife_refuses_a_quantile_however_it_is_written():
    x = R(0).exponential(size=40)
    for statistic in ("median", "mean(x) / max(x)", lambda v: np.median(v)):
        with pytest.raises(InputError, match="Use the bootstrap"):
            jackknife(x, statistic)
    assert jackknife(x, lambda v: np.mean(v > 1)).standard_error == pytest.approx(stats.sem(x > 1))


def test_the_jackknife_bins_a_long_sample_for_a_function_but_not_for_sums():
    x = R(0).normal(size=30_000)
    exact, binned = jackknife(x), jackknife(x, lambda v: v.mean(), rng=0)
    assert exact.standard_error == pytest.approx(stats.sem(x), rel=1e-9)
    assert binned.standard_error == pytest.approx(stats.sem(x), rel=0.1)
    assert (len(exact.replicates), len(binned.replicates)) == (30_000, 1000)


def test_the_jackknife_survives_an_outlier():
    assert jackknife([1.0, 2, 3, 1e17], "var").replicates[3] == pytest.approx(1)


def test_the_jackknife_of_a_total_of_few_rows_is_not_too_small():
    x = R(0).exponential(size=6)
    assert jackknife(x, "sum").standard_error == pytest.approx(6 * stats.sem(x))


def test_a_statistic_that_needs_every_row_is_refused():
    with pytest.raises(InputError, match="undefined once one of the rows is left out"):
        jackknife({"y": np.arange(12) == 0, "score": R(0).normal(size=12)}, "auc(y, score)")


@pytest.mark.parametrize("strata", [None, np.arange(30) % 2])
@pytest.mark.parametrize("has_axis", [False, True])
def test_a_function_loses_each_row_in_turn(has_axis, strata):
    (x, z), shapes = np.random.default_rng(0).normal(size=(2, 30)), []

    def in_batches(a, b, axis=-1):
        shapes.append(a.shape)
        return np.mean(a * np.exp(b), axis=axis)

    function = in_batches if has_axis else lambda a, b: in_batches(a, b)
    found = jackknife((x, z), function, paired=True, strata=strata)
    terms = x * np.exp(z)
    by_sums = jackknife(terms, "mean", strata=strata)
    assert found.standard_error == pytest.approx(by_sums.standard_error)
    assert ((30, 29) in shapes) == has_axis
    if strata is None:
        np.testing.assert_allclose(found.replicates, (terms.sum() - terms) / 29)


@pytest.mark.parametrize(
    "variance",
    [
        lambda v, axis=-1: np.mean((v - v.mean()) ** 2, axis=axis),
        lambda v, axis=-1: np.var(v, axis=axis) * v.shape[axis] / len(v),
    ],
)
def test_a_function_that_mixes_up_a_batch_gets_one_draw_at_a_time(variance):
    x = np.random.default_rng(0).normal(size=20)
    expected = [np.var(np.delete(x, row)) for row in range(20)]
    np.testing.assert_allclose(jackknife(x, variance).replicates, expected)


def in_small_parts(monkeypatch, chunk_bytes):
    """Make a short job go the way of one with many millions of rows."""
    for module in ("engine.run", "statistics.statistic", "statistics.compiled"):
        monkeypatch.setattr(f"refold.{module}.CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(influence, "_LONG", 0)


@pytest.mark.parametrize(
    "design",
    [
        {},
        {"by": "arm", "adjust": "maxT"},
        {"by": "arm", "strata": "land"},
        {"groups": ["user", "week"]},
        {"segments": "land", "groups": "user", "adjust": "maxT"},
    ],
)
def test_many_rows_in_parts_give_what_they_give_at_once(design, monkeypatch):
    r, n = R(0), 2000
    data = {"x": r.exponential(size=n), "arm": r.integers(2, size=n), "land": r.integers(5, size=n)}
    data |= {"user": r.integers(1500, size=n), "week": r.integers(40, size=n)}
    data["wild"] = np.where(np.arange(n) == 1700, 1e17, data["x"])  # which swamps every total
    statistics = ["mean(x)", "std(x)", "sum(x)", "mean(wild)"]
    if "segments" in design:  # one segment's is undefined without one row
        data["rare"] = 1.0 * (data["land"] > 0)
        data["rare"][data["land"].argmin()] = 1
        statistics.append("sum(x) / sum(rare)")
    whole = jackknife(data, statistics, rng=0, **design)
    in_small_parts(monkeypatch, 2**13)
    found = [jackknife(data, statistics, rng=0, n_jobs=n_jobs, **design) for n_jobs in (1, 2)]
    for name in ("estimate", "standard_error", "acceleration", "confidence_interval", "replicates"):
        one, two = (getattr(each, name) for each in found)
        np.testing.assert_array_equal(one, two, err_msg=name)
        np.testing.assert_allclose(one, getattr(whole, name), 1e-8, 1e-12, err_msg=name)
    np.testing.assert_allclose(found[0].bias[1], whole.bias[1], rtol=1e-6)
    if not design:
        assert found[0].replicates[1700, 3] == pytest.approx(np.delete(data["x"], 1700).mean())


def test_many_rows_need_a_few_times_their_memory(monkeypatch):
    x = R(0).normal(size=500_000)
    in_small_parts(monkeypatch, 2**19)
    jackknife(x, "std", n_jobs=1)  # which loads the kernels
    tracemalloc.start()
    result = jackknife(x, "std", n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - result.replicates.nbytes < 4 * x.nbytes


def test_plain_columns_share_their_traits_and_shares_keep_their_own(monkeypatch):
    r, calls, of_one = R(0), [], ExpressionTraits._of
    table = np.column_stack([r.normal(size=(40, 2)), r.random((40, 2)) < [0.1, 0.5], r.random(40)])
    apart = [jackknife(column, "mean").confidence_interval for column in table.T]
    monkeypatch.setattr(ExpressionTraits, "_of", lambda *it: calls.append(it[2]) or of_one(*it))
    together = jackknife(table, "mean").confidence_interval
    np.testing.assert_allclose(np.transpose(together), apart, rtol=1e-12)
    assert set(calls) == {0, 2, 3}
