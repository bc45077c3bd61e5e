"""A statistic gets the same analysis in a list as alone, under a name that is true of it."""

import numpy as np
import pandas as pd
import pytest

from refold import InputError, bootstrap, jackknife, permutation_test

QUICK = {"n_resamples": 199, "rng": 0}


@pytest.fixture(scope="module")
def table():
    r, rows = np.random.default_rng(0), np.arange(90)
    site = rows % 3
    return pd.DataFrame(
        {
            "x": r.normal(size=90) + 10 * site,
            "y": r.exponential(size=90) + 10 * site,
            "z": r.normal(size=90),
            "site": site,
            "treated": r.random(90) < 0.2 + 0.2 * site,
            "arm": np.array(list("ABC"))[rows // 30],
        }
    )


def correlation(rows):
    return np.corrcoef(rows["x"], rows["y"])[0, 1]


@pytest.mark.parametrize(
    ("statistics", "design"),
    [
        (["mean(z)", "median(z)", "std(z)", "trimmed_mean(z)"], {"by": "treated"}),
        (["mean(z)", "trimmed_mean(z)"], {"by": "treated", "strata": "site"}),
        (["corr(x, y)", "mean(x * y)", "cov(x, y) / var(x)"], {"shuffle": "y", "strata": "site"}),
        (["corr(z, y)", "corr(z, y) ** 2"], {"shuffle": "y"}),
    ],
)
def test_neighbours_change_no_test(table, statistics, design):
    together = permutation_test(table, statistics, **design, **QUICK)
    for output, statistic in enumerate(statistics):
        alone = permutation_test(table, statistic, **design, **QUICK)
        for field in ("estimate", "statistic", "pvalue"):
            assert getattr(together, field)[output] == pytest.approx(getattr(alone, field))


def test_expressions_and_functions_share_a_shuffle(table):
    columns = table[["x", "y", "z"]]
    found = permutation_test(columns, ["corr", correlation], shuffle="y", **QUICK)
    assert found.names == ("corr(x)", "corr(z)", "correlation")
    assert found.estimate == pytest.approx(columns.corr()["y"][["x", "z", "x"]].to_numpy())
    with pytest.raises(InputError, match="cannot change"):
        permutation_test(columns, ["corr(x, z)", correlation], shuffle="y")
    with pytest.raises(InputError, match="two calls"):
        permutation_test(columns.to_numpy(), ["corr(x0, x1)", lambda a: a[0, 0]], shuffle=0)


def test_statistics_that_miss_whole_samples_name_those_they_compare(table):
    holed = table.assign(x=table.z.where(table.arm != "A"), y=table.z.where(table.arm != "C"))
    options = {"by": "arm", "nan_policy": "omit", **QUICK}
    found = permutation_test(holed, ["mean(x)", "mean(y)"], **options)
    assert found.names == ("mean(x): C - B", "mean(y): B - A")
    assert found.estimate == pytest.approx(np.diff(table.groupby("arm").z.mean())[::-1])
    assert found.hypothesis.startswith("the samples that are not missing")
    with pytest.raises(InputError, match="what is compared with what"):
        permutation_test(holed, ["mean(z)", "mean(x)"], alternative="greater", **options)
    for verb in (bootstrap, permutation_test):
        with pytest.raises(InputError, match=r"not a sample.*Dropped 30 of 90"):
            verb(holed, "mean(x)", baseline="A", **options)


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize("verb", [bootstrap, jackknife, permutation_test])
def test_columns_need_no_complete_row_in_common(verb, container):
    cells = np.random.default_rng(0).normal(size=(12, 12))
    np.fill_diagonal(cells, np.nan)
    found = verb(container(cells), "mean", nan_policy="omit", rng=0)
    assert found.estimate == pytest.approx(np.nanmean(cells, axis=0))


def test_max_t_reports_its_null_in_the_units_of_the_f(table):
    design = {"by": np.arange(90) % 3, "groups": np.arange(90) // 3, **QUICK}
    alone = permutation_test(table, "mean(z)", **design)
    twice = permutation_test(table, ["mean(z)", "2 * mean(z)"], adjust="maxT", **design)
    assert twice.null_distribution == pytest.approx(alone.null_distribution)


def test_a_refusal_names_the_statistic_beside_the_contrast(table):
    with pytest.raises(InputError, match=r"median\(z\): B - A"):
        jackknife(table, "median(z)", by="arm")
    with pytest.raises(InputError, match=r"corr\(x, one\): B - A"):
        bootstrap(table.assign(one=1), "corr(x, one)", by="arm")


def test_an_empty_tuple_is_refused_when_missing_values_are_omitted():
    with pytest.raises(InputError, match="empty"):
        bootstrap((), nan_policy="omit")
