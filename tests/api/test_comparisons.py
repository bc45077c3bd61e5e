"""Comparisons of samples: their own figures, p-values, pairs, adjustments and sides."""

import json
import pickle
from itertools import product

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats

from refold import Blocks, InputError, bootstrap, jackknife
from refold.cli.app import main

r = np.random.default_rng(0)
ROW = np.arange(360)
DATA = pd.DataFrame({"row": ROW, "user": ROW // 6, "day": ROW % 12, "shop": ROW // 180})
DATA["arm"] = np.array(["A", "B", "C"])[DATA.user % 3]
DATA["page"] = np.array(["A", "B", "C"])[ROW % 3]  # each user sees them all
DATA["x"] = r.gamma(4, size=360) + 0.5 * (DATA.arm == "B") + 0.5 * (DATA.page == "C")
DATA["y"] = DATA.x + r.normal(size=360)
ARMS = dict(list(DATA.groupby("arm")))
FEW = {"n_resamples": 399, "rng": 0}
VERBS = [lambda *given, **more: bootstrap(*given, **FEW | more), jackknife]
DESIGNS = {
    "rows": {"by": "arm"},
    "groups": {"by": "arm", "groups": "user"},
    "shared groups": {"by": "page", "groups": "user"},
    "strata": {"by": "arm", "strata": "day"},
    "crossed": {"by": "arm", "groups": ["user", "day"]},
    "blocks": {"by": "arm", "time": "row", "block": Blocks(4, "moving")},
}


def mean_x(rows):
    return np.mean(rows["x"].to_numpy())


def excludes(interval, null=0.0):
    return (interval.low > null) | (interval.high < null)


def assert_agreement(result, null=0.0):
    """The p-values against the interval, and against those at levels on either side of each."""
    pvalues = result.pvalue_adjusted if result.adjust else result.pvalue
    np.testing.assert_array_equal(pvalues < 0.05, excludes(result.confidence_interval, null))
    inside = np.flatnonzero((pvalues > 0.01) & (pvalues < 0.99))
    assert len(inside)
    for row in inside[:3]:
        assert excludes(result.interval(1 - 1.002 * pvalues[row]), null)[row]
        assert not excludes(result.interval(1 - 0.998 * pvalues[row]), null)[row]


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(
    "options",
    [{}, {"contrast": "ratio", "adjust": "maxT"}, {"contrast": "relative", "alternative": "less"}],
    ids=str,
)
def test_pvalues_agree_with_the_default_intervals(design, options):
    statistics = ["mean(x)", "mean(x > 4)", "median(x)", "trimmed_mean(x)", "auc(y > 4, x)"]
    result = bootstrap(DATA, statistics, **DESIGNS[design], **options, **FEW)
    assert_agreement(result, null=float("ratio" in options.values()))


@pytest.mark.parametrize("method", ["percentile", "basic", "normal", "bca", "studentized"])
@pytest.mark.parametrize("alternative", ["two-sided", "greater"])
def test_pvalues_agree_with_the_named_intervals(method, alternative):
    options = {"method": method, "alternative": alternative, "pairwise": True}
    assert_agreement(bootstrap(DATA, ["mean(x)", "std(y)"], by="arm", **options, **FEW))


def test_a_pvalue_past_the_last_replicate_follows_the_normal_tail():
    x, y = r.normal(size=(2, 400))
    result = bootstrap((x + 0.4, y), paired=False, method="percentile", **FEW)
    expected = stats.ttest_ind(x + 0.4, y).statistic
    assert result.replicates.min() > 0
    assert stats.norm.isf(result.pvalue / 2) == pytest.approx(expected, rel=0.25)


@pytest.mark.parametrize("contrast", ["difference", "relative"])
@pytest.mark.parametrize("n_changed", [2, 3])
def test_a_few_changed_pairs_could_be_chance(contrast, n_changed):
    before, after = ROW[:60] < 30, ROW[:60] < 30 + n_changed  # McNemar's exact p is 0.5 or 0.25
    assert bootstrap((after, before), paired=True, contrast=contrast, **FEW).pvalue > 0.05


def test_samples_that_cannot_differ_or_be_bounded_have_a_pvalue_of_one():
    assert bootstrap((np.full(9, 2.0), np.full(8, 2.0)), **FEW).pvalue == 1
    assert bootstrap((np.arange(9) + 50, np.arange(8)), "max", **FEW).pvalue == 1


@pytest.mark.parametrize("alternative", ["two-sided", "less", "greater"])
def test_the_jackknife_of_two_means_is_welch_s_test(alternative):
    x, y = DATA.x[:9], 2 * DATA.y[9:30]
    result = jackknife((y, x), alternative=alternative)
    test = stats.ttest_ind(y, x, equal_var=False, alternative=alternative)
    assert result.pvalue == pytest.approx(test.pvalue, rel=1e-5)
    assert result.confidence_interval == pytest.approx(tuple(test.confidence_interval()))


@pytest.mark.parametrize("alternative", ["less", "greater"])
def test_one_sided_limits_are_scipy_s(alternative):
    x = DATA.x.to_numpy()
    ours = bootstrap(x, method="percentile", alternative=alternative, rng=0)
    theirs = stats.bootstrap((x,), np.mean, method="percentile", alternative=alternative)
    assert ours.confidence_interval == pytest.approx(tuple(theirs.confidence_interval), abs=0.02)
    both = bootstrap(x, method="percentile", confidence_level=0.8, rng=0).confidence_interval
    side = int(alternative == "less")
    assert ours.interval(0.9)[side] == pytest.approx(both[side])
    assert ours.pvalue is None and ours.samples is None


@pytest.mark.parametrize("design", ["rows", "groups", "shared groups", "strata", "blocks"])
@pytest.mark.parametrize("statistic", ["mean(x)", "mean(x > 4)", "median(x)", mean_x])
def test_samples_are_on_the_same_draws(design, statistic):
    options = DESIGNS[design] | {"n_resamples": 40, "rng": 0}
    result = bootstrap(DATA, statistic, **options)
    drawn = result.samples.replicates
    np.testing.assert_allclose(drawn[:, 1:] - drawn[:, :1], result.replicates, atol=1e-12)
    alone = bootstrap(DATA, statistic, contrast=None, **options)
    np.testing.assert_allclose(alone.confidence_interval, result.samples.confidence_interval)
    assert alone.names == ("A", "B", "C") and alone.n.tolist() == [120] * 3
    assert alone.pvalue is None and alone.samples is None


def test_a_function_is_not_called_on_the_resamples_again_for_its_samples():
    calls, x = [], DATA.x.to_numpy()
    result = bootstrap(x, lambda x: calls.append(1) or x.mean(), by=DATA.arm, method="basic", **FEW)
    calls.clear()
    assert result.samples.n_resamples == 399 and len(calls) < 10


@pytest.mark.parametrize("options", [{}, {"block": 2}])
def test_a_small_sample_gets_the_interval_that_it_would_alone(options):
    small, large = r.normal(size=10), r.normal(size=500)
    beside = bootstrap((small, large), rng=0, **options).samples.confidence_interval
    alone = bootstrap(small, rng=0, **options).confidence_interval
    assert beside.high[0] - beside.low[0] == pytest.approx(alone.high - alone.low, rel=0.04)


@pytest.mark.parametrize("verb", VERBS)
def test_frames_say_what_each_row_is_about(verb):
    gappy = DATA.assign(y=DATA.y.where(ROW >= 6))
    statistics = {"first": "mean(x)", "second": "mean(y)"}
    options = {"by": "arm", "groups": "user", "nan_policy": "omit", "adjust": "holm"}
    result = verb(gappy, statistics, pairwise=True, **options)
    frame, samples = result.to_frame(), result.samples.to_frame()
    assert list(frame)[6:] == ["pvalue", "pvalue_adjusted", "statistic", "sample", "baseline", "n"]
    assert list(frame["sample"] + frame.baseline) == ["BA", "CA", "CB"] * 2
    assert list(frame.statistic) == ["first"] * 3 + ["second"] * 3
    assert list(frame.n) == [240, 240, 240, 234, 234, 240]
    means = gappy.groupby("arm")[["x", "y"]].mean()
    np.testing.assert_allclose(samples.estimate, means.to_numpy().T.ravel())
    np.testing.assert_allclose(frame.estimate[[2, 5]], means.loc["C"] - means.loc["B"])
    assert list(samples.n_groups) == [20, 20, 20, 19, 20, 20]


def test_pairs_count_once_and_labels_keep_their_type():
    result = bootstrap((DATA.y, DATA.x), paired=True, **FEW)
    assert (result.n, result.samples.names) == (360, ("data[0]", "data[1]"))
    assert bootstrap(DATA, "mean(x)", by="shop", **FEW).to_frame()["sample"].tolist() == [1]


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize("design", ["rows", "groups"])
@pytest.mark.parametrize("least", [None, 4])
def test_the_standardized_difference_is_cohen_s_d(verb, design, least):
    statistic = "mean(x)" if least is None else f"mean(x, where=y > {least})"
    result = verb(DATA, statistic, contrast="standardized", **DESIGNS[design])
    first, *others = (rows.x[rows.y > (least or -np.inf)] for rows in ARMS.values())
    shares = np.array([1 / len(first) + 1 / len(other) for other in others])
    d = np.array([stats.ttest_ind(other, first).statistic for other in others]) * np.sqrt(shares)
    np.testing.assert_allclose(result.estimate, d)
    np.testing.assert_allclose(result.samples.estimate[0], first.mean())
    if design == "rows":  # Hedges and Olkin's formula, whose second term is negligible here
        np.testing.assert_allclose(result.standard_error, np.sqrt(shares), rtol=0.12)


def test_a_standardized_share_is_not_given_the_limits_of_a_difference():
    result = bootstrap(DATA, "mean(x > 4)", by="shop", contrast="standardized", **FEW)
    low, high = result.confidence_interval
    assert high - low == pytest.approx(2 * 1.96 * np.sqrt(2 / 180), rel=0.15)


@pytest.mark.parametrize("verb", VERBS)
def test_max_t_needs_no_samples_and_spends_nothing_on_a_copy(verb):
    plain = verb(DATA, ["mean(x)", "mean(2 * x)"])
    copies = verb(DATA, ["mean(x)", "mean(2 * x)"], adjust="maxT")
    np.testing.assert_allclose(copies.confidence_interval, plain.confidence_interval, rtol=1e-3)
    unrelated = verb(DATA, ["mean(x)", "mean(y - x)"], adjust="maxT")
    wider = verb(DATA, ["mean(x)", "mean(y - x)"], confidence_level=0.95**0.5)
    np.testing.assert_allclose(unrelated.confidence_interval, wider.confidence_interval, atol=3e-3)


def test_partitioned_data_is_compared_alike():
    options = {"by": "arm", "groups": "user", "pairwise": True, "adjust": "maxT", "rng": 0}
    whole, parts = (
        bootstrap(data, "mean(x)", contrast="standardized", **options)
        for data in (DATA, dd.from_pandas(DATA, npartitions=2))
    )
    assert_agreement(parts)
    for ours, expected in ((parts, whole), (parts.samples, whole.samples)):
        pd.testing.assert_frame_equal(ours.to_frame(), expected.to_frame(), atol=0.05, rtol=0)


def experiment():
    r, n = np.random.RandomState(16), 20_000  # whose stream never changes
    variant, sessions = r.randint(2, size=n), 1 + r.poisson(1.0, n)
    orders = r.binomial(sessions, r.beta(2, 6, n) * (1 + 0.05 * variant))
    revenue = orders * r.lognormal(2, 0.5, n)
    return {"variant": variant, "sessions": sessions, "orders": orders, "revenue": revenue}


# From tea-tasting 1.14: Experiment(...).analyze(experiment()), of `Mean` and `RatioOfMeans`.
METRICS = ["mean(sessions)", "mean(orders > 0)", "sum(orders) / sum(sessions)", "mean(revenue)"]
CONTROL = [1.9980996, 0.38877776, 0.24703409, 4.1584544]
T = np.array([-0.5844283, 3.3833463, 3.8736603, 2.4143823])
EFFECTS = {  # the estimates, both limits, and the lower limits under alternative="greater"
    "difference": [
        [-0.0081976003, 0.023439801, 0.018302795, 0.24769141],
        [-0.035691091, 0.0098603613, 0.0090415306, 0.046606588],
        [0.01929589, 0.037019241, 0.027564059, 0.44877623],
        [-0.031270537, 0.012043738, 0.010530607, 0.078938104],
    ],
    "relative": [
        [-0.0041026985, 0.060291003, 0.074090158, 0.059563334],
        [-0.01774037, 0.024907993, 0.035910618, 0.010914234],
        [0.0097243177, 0.096895545, 0.11367684, 0.11055362],
        [-0.015560297, 0.030516357, 0.041956489, 0.018582858],
    ],
}
ADJUSTED = {  # by its adjust_fwer(method="bonferroni", arbitrary_dependence=True) and adjust_fdr
    "holm": [0.55893879, 0.0021523698, 0.00043021801, 0.03154167],
    "bh": [0.55893879, 0.0014349132, 0.00043021801, 0.02102778],
}


@pytest.mark.parametrize("contrast", EFFECTS)
def test_a_large_experiment_agrees_with_tea_tasting(contrast):
    estimate, low, high, least = EFFECTS[contrast]
    result = bootstrap(experiment(), METRICS, by="variant", contrast=contrast, rng=0)
    np.testing.assert_allclose(result.estimate, estimate, rtol=1e-7)
    np.testing.assert_allclose(result.samples.estimate[::2], CONTROL, rtol=1e-7)
    # The limits of 9,999 resamples are good to 0.03 standard errors.
    misses = np.subtract(result.confidence_interval, [low, high]) / result.standard_error
    assert np.abs(misses).max() < 0.1
    # The least p-value is 0.0001, which takes more resamples than that to measure.
    options = {"by": "variant", "contrast": contrast, "n_resamples": 199_999, "rng": 0}
    pvalues = bootstrap(experiment(), METRICS, **options).pvalue
    np.testing.assert_allclose(stats.norm.isf(pvalues / 2), np.abs(T), rtol=0.06)
    greater = jackknife(
        experiment(), METRICS, by="variant", contrast=contrast, alternative="greater"
    )
    assert np.abs((greater.confidence_interval.low - least) / result.standard_error).max() < 0.05


@pytest.mark.parametrize("adjust", ADJUSTED)
def test_adjusted_pvalues_agree_with_tea_tasting(adjust):
    result = jackknife(experiment(), METRICS, by="variant", adjust=adjust)
    np.testing.assert_allclose(result.pvalue_adjusted, ADJUSTED[adjust], rtol=0.01)


SALES = {
    "arm": ["blue"] * 200 + ["Control"] * 200,
    "bought": [1] * 90 + [0] * 110 + [1] * 60 + [0] * 140,
}


def test_the_table_can_be_read_without_the_manual():
    result = bootstrap(SALES, {"rate": "mean(bought)"}, by="arm", contrast="relative", **FEW)
    lines = [line.split() for line in str(result).splitlines()]
    assert [(line[0], line[1], line[-1]) for line in lines[3:5]] == [
        ("Control", "0.3", "200"),
        ("blue", "0.45", "200"),
    ]
    assert lines[7][:7] == ["blue", "/", "Control", "-", "1", "0.3", "+50.0%"]
    assert "rate is higher in blue than in Control, which is hard to put down" in str(result)
    assert result._repr_html_().count("<table>") == 2
    ax = result.plot()
    assert ax.xaxis.get_major_formatter()(0.25) == "25%"
    pyplot.close(ax.figure)


def test_a_long_table_draws_no_samples_and_finds_only_the_pvalues_that_it_shows():
    result = bootstrap(r.normal(size=(30, 60)), by=ROW[:30] % 2, **FEW)
    assert "baseline" in str(result) and "20 more rows" in str(result)
    assert not {"_samples", "_pvalues"} & set(vars(result))


def test_a_control_that_is_not_first_is_offered_and_not_taken():
    sales = SALES | {"arm": [arm.title() for arm in SALES["arm"]]}
    result = bootstrap(sales, "mean(bought)", by="arm", **FEW)
    assert result.names == ("Control - Blue",) and 'baseline="Control"' in result.notes[0]
    for settled in ({"baseline": "Blue"}, {"contrast": None}, {"pairwise": True}):
        assert not bootstrap(sales, "mean(bought)", by="arm", **settled, **FEW).notes
    assert not bootstrap(SALES, "mean(bought)", by="arm", **FEW).notes


@pytest.mark.parametrize("verb", VERBS)
def test_what_is_computed_on_request_survives_pickling_and_later_changes(verb):
    def found(x):
        return verb(x, ["mean", lambda x: x.std()], by=DATA.shop, adjust="maxT", rng=0)

    x = DATA.x.to_numpy(copy=True)
    result, expected = found(x), found(x).to_dict()
    x[:] = 0
    assert pickle.loads(pickle.dumps(result)).to_dict() == expected
    assert json.loads(json.dumps(expected))["samples"]["n"] == [180] * 4


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pairwise": True}, "pairwise compares samples"),
        ({"contrast": None}, "compare samples"),
        ({"adjust": "holm"}, "no effect on one row"),
        ({"adjust": "bonferroni"}, "is not known"),
        ({"alternative": "absolute"}, "is not known"),
        ({"by": "arm", "pairwise": "yes"}, "True or False"),
        ({"by": "arm", "pairwise": True, "baseline": "B"}, "baseline has no effect"),
        ({"by": "arm", "contrast": None, "baseline": "B"}, "baseline has no effect"),
        ({"by": "arm", "contrast": None, "pairwise": True}, "contrast=None does not"),
        ({"by": "arm", "contrast": "standardized", "statistic": "std(x)"}, "is no mean"),
        ({"by": "arm", "contrast": "standardized", "statistic": "sum(x)"}, "is no mean"),
        ({"by": "arm", "contrast": "standardized", "statistic": mean_x}, "is no mean"),
        ({"by": "row", "pairwise": True}, "number of pairs"),
    ],
)
def test_options_that_cannot_apply_are_refused(verb, options, message):
    with pytest.raises(InputError, match=message):
        verb(DATA, **{"statistic": "mean(x)"} | options)


@pytest.mark.parametrize(
    ("typed", "options"),
    [
        ("--contrast none", {"contrast": None}),
        ("--pairwise --adjust maxt", {"pairwise": True, "adjust": "maxT"}),
        ("--alternative less", {"alternative": "less"}),
    ],
)
def test_the_command_has_the_same_options(typed, options, tmp_path, capsys):
    rounded = DATA.round(3)
    rounded.to_csv(tmp_path / "data.csv", index=False)
    arguments = f"--stat mean(x) --by arm -B 399 --seed 0 --json {typed}".split()
    with pytest.raises(SystemExit):
        main(["bootstrap", str(tmp_path / "data.csv"), *arguments])
    expected = bootstrap(rounded, "mean(x)", by="arm", **options, **FEW)
    assert json.loads(capsys.readouterr().out).items() >= expected.to_dict().items()


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize("weights", [None, "x"])
def test_sizes_count_what_meets_the_condition(verb, weights):
    statistics = ["std(x, where=y > 7)", "mean(x)", "count(where=y > 7)", "mean(x, where=y > 7)"]
    result = verb(DATA, statistics, by="arm", groups="user", weights=weights)
    met, samples = DATA[DATA.y > 7].groupby("arm").user, result.samples.to_frame()
    assert samples.n.tolist() == [*met.size(), *[120] * 6, *met.size()]
    assert samples.n_groups.tolist() == [*met.nunique(), *[20] * 6, *met.nunique()]
    assert result.n[:2].tolist() == (met.size()["A"] + met.size()[1:]).tolist()


@pytest.mark.parametrize("options", [{}, {"weights": "x", "groups": "user"}])
def test_partitioned_sizes_count_what_meets_the_condition(options):
    statistics = ["mean(x)", "mean(x, where=y > 7)"]
    result = bootstrap(dd.from_pandas(DATA, npartitions=2), statistics, by="arm", **FEW | options)
    assert result.samples.n.tolist() == [*[120] * 3, *DATA[DATA.y > 7].groupby("arm").size()]


def test_the_samples_heading_says_how_they_were_estimated():
    samples = bootstrap(DATA, "mean(x)", by="arm", weights="x", covariates="day", **FEW).samples
    assert "weighted; adjusted for covariates" in " ".join(str(samples).split())


@pytest.mark.parametrize(("contrast", "least"), [("relative", -1), ("ratio", 0)])
def test_a_share_cannot_fall_by_more_than_all_of_it(contrast, least):
    data = DATA.assign(won=DATA.row.isin([0, 18, 36, 54, 6]))
    result = bootstrap(
        data[data.arm < "C"], "mean(won)", by="arm", groups="user", contrast=contrast, **FEW
    )
    assert result.confidence_interval.low == least


@pytest.mark.parametrize("contrast", ["relative", "ratio"])
def test_a_ratio_of_paired_shares_is_judged_as_by_the_sign_test(contrast):
    def pvalue(n_up):
        before = np.arange(200) < 80
        return bootstrap(
            (np.arange(200) < 80 + n_up, before), paired=True, contrast=contrast, **FEW
        ).pvalue

    assert pvalue(4) > 0.05  # the sign test gives 0.125
    assert pvalue(9) < 0.05  # and 0.004


@pytest.mark.parametrize(
    ("verb", "statistic"),
    [*product([bootstrap, jackknife], ["mean(x)", "sum(x) / sum(n)"]), (bootstrap, "median(x)")],
)
@pytest.mark.parametrize(("contrast", "least"), [("relative", -1), ("ratio", 0)])
def test_an_amount_cannot_fall_by_more_than_all_of_it(verb, contrast, least, statistic):
    x = np.array([9, 10, 11, 12, 10, 0.1, 0.2, 0.3, 9, 20])

    def lower_limit(x):
        data = {"x": x, "n": np.arange(10) % 2 + 2, "arm": np.repeat(["a", "b"], 5)}
        return verb(data, statistic, by="arm", contrast=contrast, rng=0).confidence_interval.low

    assert lower_limit(x) == least
    assert lower_limit(x - 0.15) < least
