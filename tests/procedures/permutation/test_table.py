"""A row for each pair of samples, and for each segment."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import refold

_r = np.random.default_rng(0)
DATA = pd.DataFrame({"arm": np.tile(list("abc"), 10), "land": np.repeat(["DE", "FR"], 15)})
DATA["x"], DATA["y"] = _r.normal(size=30) + (DATA.arm == "c"), _r.normal(size=30)


def exact(one, other):
    def size_of_t(one, other, axis):
        return np.abs(stats.ttest_ind(one, other, equal_var=False, axis=axis).statistic)

    return stats.permutation_test((one, other), size_of_t, alternative="greater").pvalue


def test_each_pair_in_each_segment_has_its_exact_test():
    options = {"by": "arm", "pairwise": True, "segments": "land", "adjust": "holm"}
    table = refold.permutation_test(DATA, {"x": "mean(x)", "y": "mean(y)"}, **options).to_frame()
    assert list(table["sample"] + table.baseline) == ["ba", "ca", "cb"] * 4
    assert list(table.name + table.segment)[::3] == ["xDE", "yDE", "xFR", "yFR"]
    for row in table.itertuples():
        values = DATA[DATA.land == row.segment].set_index("arm")[row.name]
        one, other = values[row.sample], values[row.baseline]
        assert (row.estimate, row.n) == (pytest.approx(one.mean() - other.mean()), 10)
        assert row.pvalue == pytest.approx(exact(one, other))
    assert table.pvalue_adjusted.min() == pytest.approx(12 * table.pvalue.min())


def test_pairs_of_a_tuple_are_later_less_earlier():
    result = refold.permutation_test(([1, 2, 3], [4, 5, 9], [7, 8, 9]), pairwise=True)
    assert result.names == ("data[1] - data[0]", "data[2] - data[0]", "data[2] - data[1]")
    np.testing.assert_allclose(result.estimate, [4, 6, 2])


@pytest.mark.parametrize(
    "test",
    [
        {"statistic": "mean(x)", "by": "arm"},
        {"statistic": "median(x)"},
        {"statistic": "corr(x, y)", "shuffle": "y"},
        {"statistic": lambda rows: rows.x.max(), "by": "arm", "baseline": "b"},
    ],
)
def test_a_segment_is_the_call_on_its_rows(test):
    result = refold.permutation_test(DATA, segments="land", n_resamples=99, rng=0, **test)
    alone = [
        refold.permutation_test(rows, n_resamples=99, rng=0, **test)
        for _, rows in DATA.groupby("land")
    ]
    np.testing.assert_allclose(result.pvalue, np.ravel([each.pvalue for each in alone]))


@pytest.mark.parametrize("adjust", ["maxT", "bh"])
def test_a_segment_that_lacks_a_sample_has_empty_rows(adjust):
    data = DATA[(DATA.land == "FR") | (DATA.arm != "b")]
    options = {"by": "arm", "segments": "land", "adjust": adjust, "n_resamples": 299}
    pairs = refold.permutation_test(data, "mean(x)", pairwise=True, **options)
    assert list(np.isnan(pairs.pvalue_adjusted)) == [True, False, True, False, False, False]
    assert "no rows of the sample 'b'" in pairs.notes[-1] and "of 4 outputs" in str(pairs)
    one_f = refold.permutation_test(data, "mean(x)", **options)
    np.testing.assert_allclose(one_f.pvalue_adjusted, [np.nan, one_f.pvalue[1]])


def test_max_t_moves_the_same_groups_together_in_each_segment():
    user = np.tile(np.arange(40), 2)
    x = np.random.default_rng(1).normal(size=40)[user] + 0.4 * (user % 2)
    options = {"by": user % 2, "segments": np.arange(80) // 40, "adjust": "maxT", "rng": 0}
    twins = refold.permutation_test(x, groups=user, **options)
    np.testing.assert_allclose(twins.pvalue_adjusted, twins.pvalue)
    apart = refold.permutation_test(x, **options)
    assert apart.pvalue_adjusted.min() == pytest.approx(1 - (1 - apart.pvalue.min()) ** 2, abs=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pairwise": True}, "pairwise compares samples"),
        ({"pairwise": True, "by": "arm", "baseline": "a"}, "baseline has no effect"),
        ({"segments": "y"}, "No segment has two"),
        ({"segments": "land", "strata": "arm"}, "strata has no effect"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(refold.InputError, match=message):
        refold.permutation_test(DATA, "mean(x)", **options)
