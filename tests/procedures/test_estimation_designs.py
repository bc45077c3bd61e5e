"""The bootstrap and the jackknife under small strata, crossed groups and missing values."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from refold import InputError, bootstrap, jackknife
from refold.statistics import compiled

R = np.random.default_rng
X = np.arange(8.0)


def stratified_error(totals, strata):
    """The standard error of the sum of independent units' totals, drawn within strata."""
    parts = (totals[strata == own] for own in np.unique(strata))
    return np.sqrt(sum(len(own) * own.var(ddof=1) for own in parts))


def panel():
    firm, year = np.divmod(np.arange(900), 30)
    shocks = R(0).normal(size=(2, 30))
    value = shocks[0][firm] + shocks[1][year] + 3 * R(1).normal(size=900)
    return pd.DataFrame({"firm": firm, "year": year, "value": value})


def shoppers():
    r = R(0)
    arm = r.integers(2, size=600)
    bought = r.random(600) < 0.2 + 0.1 * arm
    return pd.DataFrame(
        {"arm": arm, "bought": bought, "basket": np.where(bought, r.exponential(size=600), np.nan)}
    )


@pytest.mark.parametrize("sizes", [[2] * 15, [2, 3, 7, 2, 40, 4]])
def test_stratified_errors_have_their_closed_form(sizes):
    strata = np.repeat(np.arange(len(sizes)), sizes)
    x = R(0).normal(size=len(strata)) + 3 * strata
    expected = stratified_error(x, strata)
    for statistic, rows in [
        ("mean", len(x)),
        (lambda v: v.mean(), len(x)),
        ("trimmed_mean(0)", len(x)),
        ("sum", 1),
        (lambda v: v.sum(), 1),
    ]:
        found = jackknife(x, statistic, strata=strata)
        assert found.standard_error == pytest.approx(expected / rows, rel=1e-9)
        assert found.bias == pytest.approx(0, abs=1e-9)
        drawn = bootstrap(x, statistic, strata=strata, rng=0)
        assert drawn.standard_error == pytest.approx(expected / rows, rel=0.03)


def test_a_survey_ratio_equals_reweighting_by_hand():
    groups = np.repeat(np.arange(12), R(0).integers(2, 9, 12))
    strata, (x, y) = groups // 2, R(1).uniform(1, 5, (2, len(groups)))
    weights = [np.where(groups == own, 0, 1 + (strata == own // 2)) for own in range(12)]
    expected = np.array([own @ y / (own @ x) for own in weights])
    options = {"groups": groups, "strata": strata}
    found = jackknife({"x": x, "y": y}, "sum(y) / sum(x)", **options)
    np.testing.assert_allclose(found.replicates, expected)
    drawn = bootstrap({"x": x, "y": y}, "sum(y) / sum(x)", rng=0, **options)
    assert drawn.standard_error == pytest.approx(found.standard_error, rel=0.04)


def test_the_bias_of_a_square_within_strata_is_the_variance_of_its_root():
    strata = np.arange(30) // 2
    x = R(0).normal(size=30) + strata
    variance = (stratified_error(x, strata) / 30) ** 2
    assert jackknife(x, "mean(x)^2", strata=strata).bias == pytest.approx(variance)
    found = jackknife(x, lambda v: v.mean() ** 2, strata=strata)
    assert found.bias == pytest.approx(variance, rel=0.03)


def test_thousands_of_small_strata_need_few_passes():
    strata, calls = np.arange(30_000) // 3, []
    x = R(0).normal(size=30_000) + 5 * np.sin(strata)
    found = jackknife(x, lambda v: calls.append(1) or v.mean(), strata=strata, rng=0)
    assert len(calls) < 1100
    expected = np.sqrt(3 * x.reshape(-1, 3).var(axis=1, ddof=1).sum()) / len(x)
    assert found.standard_error == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("rows", [1, 10])
def test_matched_pairs_get_the_paired_interval(rows):
    cluster = np.repeat(np.arange(12), rows)
    x = R(0).normal(size=12)[cluster] + R(1).normal(size=len(cluster)) + 4 * (cluster // 2)
    options = {"by": cluster % 2, "strata": cluster // 2, "groups": cluster if rows > 1 else None}
    differences = np.diff(x.reshape(6, 2, rows).mean(axis=2)).ravel()
    expected = stats.ttest_1samp(differences, 0).confidence_interval()
    assert jackknife(x, **options).confidence_interval == pytest.approx(expected)
    drawn = bootstrap(x, rng=0, **options)
    assert drawn.standard_error == pytest.approx(stats.sem(differences), rel=0.03)
    assert 0.9 < np.ptp(drawn.confidence_interval) / np.ptp(expected) < 1.75
    assert "6 matched sets" in repr(drawn)


def test_crossed_groups_add_two_variances_and_take_away_a_third():
    data = panel()
    table = data["value"].to_numpy().reshape(30, 30)
    parts = [stats.sem(own) ** 2 for own in (table.mean(0), table.mean(1), table.ravel())]
    expected = np.sqrt(parts[0] + parts[1] - parts[2])
    assert jackknife(data, groups=["firm", "year"]).standard_error == pytest.approx(expected)
    drawn = bootstrap(data, groups=["firm", "year"], rng=0)
    assert drawn.standard_error == pytest.approx(expected, rel=0.04)
    assert drawn.replicates.std(ddof=1) == pytest.approx(drawn.standard_error)
    assert np.ptp(drawn.interval(method="normal")) == pytest.approx(3.92 * expected, rel=0.04)
    by_value = bootstrap(data["value"], groups=[data["firm"], data["year"]], rng=0)
    assert by_value.confidence_interval == drawn.confidence_interval


def test_nested_groups_count_as_the_outermost_and_columns_combine():
    data = panel().assign(region=lambda d: d["firm"] // 3, site=lambda d: d["firm"] % 3)

    def limits(**options):
        return bootstrap(data, "mean(value)", n_resamples=99, rng=0, **options).confidence_interval

    assert limits(groups=["firm", "region"]) == limits(groups="region")
    assert limits(groups="region:site") == limits(groups="firm")
    assert limits(strata=["region", "site"]) == limits(strata="firm")
    found = bootstrap(data.head(120), "mean(value)", by=["region", "site"], baseline="1:0")
    assert found.names == ("0:0 - 1:0", "0:1 - 1:0", "0:2 - 1:0")


@pytest.mark.parametrize("verb", [bootstrap, jackknife])
def test_time_beside_groups_is_refused_unless_a_function_reads_the_order(verb):
    data, options = panel().head(300), {"groups": "firm", "time": "year"}
    for statistic in ("mean", lambda d: d["value"].mean()):
        with pytest.raises(InputError, match=r'groups=\["firm", "year"\]'):
            verb(data, statistic, **options)
    options |= {"n_resamples": 20} if verb is bootstrap else {}
    found = verb(data[::-1], lambda d: np.mean(np.diff(d["value"]) ** 2), **options)
    assert found.estimate == pytest.approx(np.mean(np.diff(data["value"]) ** 2))


@pytest.mark.parametrize("statistic", [["mean(bought)", "mean(basket)"], "mean"])
@pytest.mark.parametrize("verb", [bootstrap, jackknife])
def test_each_statistic_uses_the_rows_that_are_complete_for_it(verb, statistic):
    options = {"by": "arm", "nan_policy": "omit", "rng": 0}
    found = verb(shoppers(), statistic, **options)
    alone = [verb(shoppers(), f"mean({name})", **options) for name in ("bought", "basket")]
    means = shoppers().groupby("arm").mean()
    np.testing.assert_allclose(found.estimate, means.loc[1] - means.loc[0])
    limits = np.transpose([own.confidence_interval for own in alone])
    np.testing.assert_allclose(found.confidence_interval, limits)
    assert "basket" in found.names[1] and "basket" in found.notes[0]


def test_many_samples_that_share_groups_are_held_sparsely(monkeypatch):
    r, groups = R(0), np.arange(3000) // 10
    x = r.normal(size=3000)
    options = {"by": r.integers(40, size=3000), "groups": groups, "strata": groups // 20, "rng": 0}
    found = []
    for many in (16, 1000):
        monkeypatch.setattr(compiled, "_MANY_SAMPLES", many)
        found.append(bootstrap(x, ["mean", "var"], n_resamples=99, **options))
        features = found[-1]._runs[0][0].analysis.statistic.features
        assert isinstance(features, np.ndarray) == (many == 1000)
    np.testing.assert_allclose(found[0].replicates, found[1].replicates, atol=1e-12)
    np.testing.assert_allclose(*(own.confidence_interval for own in found), atol=1e-10)

    monkeypatch.undo()
    tracemalloc.start()
    options = {"by": r.integers(1000, size=200_000), "groups": np.arange(200_000) // 10}
    bootstrap(r.normal(size=200_000), n_resamples=9, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 256 * 2**20


@pytest.mark.parametrize(
    ("verb", "data", "options", "message"),
    [
        (bootstrap, X, {"by": list("aaabccdd")}, "sample 'b' has only one row"),
        (bootstrap, X, {"paired": True}, "no effect"),
        (bootstrap, X, {"paired": False}, "no effect"),
        (bootstrap, X, {"paired": False, "by": X % 2, "groups": X // 2}, "no effect"),
        (bootstrap, X, {"paired": True, "by": X // 4, "groups": X // 2}, "know the pairs"),
        (bootstrap, (X, X[1:]), {"statistic": lambda a, b: 1.0, "baseline": 0}, "baseline"),
        (bootstrap, X, {"groups": [X % 2, X // 2 % 2, X // 4]}, "most is two"),
        (jackknife, X, {"time": X}, "Use the bootstrap"),
    ],
)
def test_what_has_no_effect_or_no_answer_is_refused(verb, data, options, message):
    with pytest.raises(InputError, match=message):
        verb(data, **options)


@pytest.mark.parametrize("n_lost", [1, 10])
def test_matched_pairs_that_lost_a_member_are_still_drawn_whole(n_lost):
    pair, arm = np.divmod(np.arange(60), 2)
    y = 5 * R(0).normal(size=30)[pair] + R(1).normal(size=60)
    y[: 3 * n_lost : 3] = np.nan
    found = jackknife(y, by=arm, strata=pair, nan_policy="omit")
    without = [
        np.nanmean(y[(pair != own) & (arm == 1)]) - np.nanmean(y[(pair != own) & (arm == 0)])
        for own in range(30)
    ]
    assert found.standard_error == pytest.approx(np.sqrt(29 * np.var(without)))
    assert "30 matched sets;" in str(bootstrap(y, by=arm, strata=pair, nan_policy="omit", rng=0))
