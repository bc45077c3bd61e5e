"""The bootstrap of partitioned data, against the bootstrap in memory."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import refold
from refold import InputError, Linear, bootstrap

r = np.random.default_rng(0)
USER = r.integers(400, size=3000)
TABLE = pd.DataFrame(
    {
        "user": USER,
        "arm": np.where(USER % 2, "B", "A"),
        "page": r.choice(["home", "cart"], 3000),
        "views": r.integers(1, 9, 3000),
        "spend": r.exponential(size=3000) + USER % 5,
    }
)
STATISTICS = ["sum(spend) / sum(views)", "mean(views > 4)", "corr(spend, views)", "sum(spend)"]


@pytest.mark.parametrize(
    "design",
    [
        {},
        {"by": "arm"},
        {"groups": "user"},
        {"by": "arm", "groups": "user"},
        {"by": "page", "groups": "user"},
    ],
)
def test_partitions_change_nothing_and_agree_with_the_bootstrap_in_memory(design):
    whole, split = (
        bootstrap(dd.from_pandas(TABLE, npartitions=count), STATISTICS, rng=0, **design)
        for count in (1, 9)
    )
    np.testing.assert_allclose(split.replicates, whole.replicates, rtol=1e-8, atol=1e-11)
    in_memory = bootstrap(TABLE, STATISTICS, rng=0, **design)
    assert split.names == in_memory.names
    np.testing.assert_allclose(split.estimate, in_memory.estimate, rtol=1e-10)
    np.testing.assert_allclose(split.standard_error, in_memory.standard_error, rtol=0.04)
    gaps = np.subtract(split.confidence_interval, in_memory.confidence_interval)
    assert (np.abs(gaps) < 0.2 * in_memory.standard_error).all()


def test_missing_values_and_empty_partitions_are_handled():
    table = TABLE.assign(spend=TABLE["spend"].mask(TABLE.index // 300 == 4))
    frame = dd.from_pandas(table, npartitions=10)
    with pytest.raises(InputError, match=r"after 1,200 rows.*'spend'"):
        bootstrap(frame, "mean(spend)")
    frame = frame.map_partitions(lambda part: part[part.index >= 300])
    found = bootstrap(frame, "mean(spend)", nan_policy="omit", n_resamples=99)
    assert found.estimate == pytest.approx(table["spend"][300:].mean())
    assert found.notes == ("Dropped 300 rows with missing values.",)


@pytest.mark.parametrize(
    "call",
    [
        lambda frame: bootstrap(frame, "median(spend)"),
        lambda frame: bootstrap(frame, lambda d: 1),
        lambda frame: bootstrap(frame, "mean(spend)", strata="arm"),
        lambda frame: bootstrap(frame, "mean(spend)", method="bca"),
        lambda frame: refold.jackknife(frame, "mean(spend)"),
        lambda frame: refold.permutation_test(frame, "mean(spend)", by="arm"),
        lambda frame: refold.permutation_test(frame, "corr(spend, views)", shuffle="views"),
        lambda frame: refold.bootstrap_model(Linear(), frame, "spend"),
        lambda frame: refold.best_subset(frame, "spend"),
    ],
)
def test_anything_else_on_partitions_is_refused(call):
    with pytest.raises(InputError, match="memory"):
        call(dd.from_pandas(TABLE, npartitions=3))


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({"y": [1.0, 2, 3], "arm": list("aab")}, {"by": "arm"}, "sample 'b' has only one row"),
        ({"y": [1.0, 2, 3], "user": [7, 7, 7]}, {"groups": "user"}, "data has only one group"),
        ({"y": [np.nan] * 3}, {"nan_policy": "omit"}, "Every row has a missing value"),
        ({"y": np.zeros(0)}, {}, "empty"),
    ],
)
def test_too_little_data_is_refused(table, options, message):
    with pytest.raises(InputError, match=message):
        bootstrap(dd.from_pandas(pd.DataFrame(table), 2), "mean(y)", n_resamples=99, **options)
