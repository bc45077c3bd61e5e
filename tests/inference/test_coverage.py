"""A quick run of the simulation study. Bounds allow 2.5 standard errors of simulation."""

import pytest

from studies import bootstrap, designs_estimates, designs_tests, permutation
from studies.outcome import summarise

RUNS = 400


def allowance(rate, runs=RUNS):
    return 2.5 * (rate * (1 - rate) / runs) ** 0.5


@pytest.mark.parametrize(
    ("cell", "target"),
    [
        ("mean, normal, n = 10", 0.93),
        ("mean, exponential, n = 10", 0.92),
        ("mean, t(3), n = 20", 0.92),
        ("mean, lognormal, n = 50", 0.92),
        ("mean, 0/1 at 0.1, n = 20", 0.92),
        ("median, exponential, n = 10", 0.93),
        ("corr, normal, n = 10", 0.93),
        ("auc, normal, n = 20", 0.93),
        ("slope, normal, n = 20", 0.93),
        ("clusters, normal, 10 groups", 0.93),
        ("series, AR(0.8), n = 200", 0.92),
        ("series, ARMA(0.7, -0.3), n = 200", 0.92),
    ],
)
def test_default_intervals_cover_without_undue_width(cell, target):
    found = bootstrap.CELLS[cell](RUNS, peer=False)
    assert found["coverage"] >= target - allowance(target)
    assert found["width_ratio"] <= 1.75 and found["open"] == 0


@pytest.mark.parametrize(
    "cell", ["test, normal, 20 + 60, sd ratio 3", "max-T, 200 correlated columns"]
)
def test_default_tests_hold_their_level_where_plain_ones_do_not(cell):
    found = permutation.CELLS[cell](RUNS)
    assert abs(found["coverage"] - 0.95) <= allowance(0.95)
    assert found["peer_coverage"] < 0.9


@pytest.mark.parametrize(
    "cell",
    [
        ("bootstrap", "groups + small strata", "ratio"),
        ("bootstrap", "small strata", "trimmed mean"),
        ("bootstrap", "small strata", "difference"),
        ("bootstrap", "crossed groups", "mean"),
        ("jackknife", "small strata", "mean"),
        ("jackknife", "groups", "std"),
    ],
    ids=", ".join,
)
def test_intervals_cover_under_each_design(cell):
    found = summarise(designs_estimates.CELLS[cell], RUNS)
    assert found["coverage"] >= 0.93 - allowance(0.93) and found["refused"] == 0
    assert abs(found.get("error_ratio", 1) - 1) <= 0.05


@pytest.mark.parametrize(
    "cell",
    [
        ("rows", "median"),
        ("within groups", "mean"),
        ("within groups", "shuffled corr"),
        ("uneven strata", "trimmed mean"),
        ("time", "shuffled corr"),
    ],
    ids=", ".join,
)
def test_tests_hold_their_level_under_each_design(cell):
    found = summarise(designs_tests.CELLS["permutation_test", *cell], RUNS)
    assert abs(found["rejection"] - 0.05) <= allowance(0.05) and found["refused"] == 0
