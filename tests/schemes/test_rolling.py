"""Rolling origins with a horizon and a step, in counts and in durations."""

from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import refold
from refold import InputError, Rolling

DAYS = pd.date_range("2024-01-01", "2024-12-31")


def stretches(splitter, times):
    """For each split: the first and last time trained on, and the first and last tested."""
    pairs = splitter.split(np.zeros(len(times)), time=times)
    cells = np.asarray(times)
    return [
        [str(cells[rows[end]])[:10] for rows in (train, test) for end in (0, -1)]
        for train, test in pairs
    ]


@given(*(st.integers(low, 6) for low in (1, 1, 1, 0, 1)))
def test_counts_and_days_agree_with_the_definition(n_splits, horizon, step, gap, window):
    order = np.random.default_rng(0).permutation(120)
    day = np.repeat(np.arange(60), 2)[order]
    counted = Rolling(n_splits, window, gap, horizon, step)
    dated = Rolling(n_splits, f"{window}D", timedelta(gap), f"{horizon} days", f"{24 * step}h")
    for splitter, times in (counted, day), (dated, DAYS[day]):
        splits = list(splitter.split(day, time=times))
        assert len(splits) == n_splits
        for before_last, (train, test) in enumerate(reversed(splits)):
            start = 60 - before_last * step - horizon
            assert sorted(test) == list(np.flatnonzero((day >= start) & (day < start + horizon)))
            past = (day >= start - gap - window) & (day < start - gap)
            assert sorted(train) == list(np.flatnonzero(past))


def test_a_duration_follows_the_calendar_where_a_count_follows_the_rows():
    working_days = pd.bdate_range("2024-01-01", "2024-03-29")
    assert stretches(Rolling(2, window="2W", horizon="1W"), working_days) == [
        ["2024-03-04", "2024-03-15", "2024-03-18", "2024-03-22"],
        ["2024-03-11", "2024-03-22", "2024-03-25", "2024-03-29"],
    ]
    assert stretches(Rolling(1, horizon=7), working_days)[0][2] == "2024-03-21"


def test_months_of_daily_rows_end_where_the_months_do():
    assert stretches(Rolling(2, window="1Q", gap="1M", horizon="1M"), DAYS[:121]) == [
        ["2024-01-01", "2024-01-31", "2024-03-01", "2024-03-31"],
        ["2024-01-01", "2024-02-29", "2024-04-01", "2024-04-30"],
    ]


@pytest.mark.parametrize(
    "months",
    [
        *(pd.date_range("2023-01-01", periods=18, freq=day) for day in ("MS", "ME", "BME")),
        pd.period_range("2023-01", periods=18, freq="M"),
        [f"{2023 + month // 12}-{month % 12 + 1:02}" for month in range(18)],
        pl.Series(pd.date_range("2023-01-01", periods=18, freq="ME").date.tolist()),
    ],
)
def test_monthly_rows_count_as_months_however_they_are_dated(months):
    splits = Rolling(4, window="6M", horizon="2M", step="1M").split(np.zeros(18), time=months)
    assert [(list(train), list(test)) for train, test in splits] == [
        (list(range(start - 6, start)), [start, start + 1]) for start in range(13, 17)
    ]


def test_a_day_is_a_day_on_the_clock_when_the_clocks_change():
    hours = pd.date_range("2024-10-24", "2024-10-28 23:00", freq="h", tz="Europe/Oslo")
    splits = Rolling(3, horizon="1D").split(np.zeros(len(hours)), time=hours)
    assert [len(test) for _, test in splits] == [24, 25, 24]


def test_a_hole_in_the_data_is_stepped_over():
    times = DAYS[:20].append(DAYS[100:107])
    assert [split[2:] for split in stretches(Rolling(2, horizon="7D"), times)] == [
        ["2024-01-17", "2024-01-20"],
        ["2024-04-10", "2024-04-16"],
    ]


def test_a_gap_in_days_serves_the_equal_stretches_too():
    for _, last_trained, first_tested, _ in stretches(Rolling(3, gap="10D"), DAYS):
        assert np.datetime64(first_tested) - np.datetime64(last_trained) == 11


def test_an_inner_search_can_measure_durations():
    draw = np.random.default_rng(0).normal
    frame = pd.DataFrame({"day": DAYS, "x": draw(size=366), "y": draw(size=366)})
    scores = [
        refold.cross_validate(
            refold.Tuned(refold.Linear(), {"degree": [0, 1, 5]}, cv=Rolling(3, horizon=horizon)),
            frame,
            "y",
            time="day",
            cv=3,
        ).predictions
        for horizon in ("14D", 14)
    ]
    np.testing.assert_array_equal(*scores)


@pytest.mark.parametrize("value", ["28", "1m", "0D", "-3D", 1.5, "1.5h", True, 0, timedelta(0)])
def test_a_horizon_that_is_no_clear_length_is_refused(value):
    with pytest.raises(InputError, match=r"horizon=.* is not allowed"):
        Rolling(horizon=value)


@pytest.mark.parametrize(
    ("splitter", "times", "message"),
    [
        (Rolling(horizon="7D"), np.arange(366), "horizon is a duration, but the times are not"),
        (Rolling(window="7D"), None, "window is a duration, but the times are not"),
        (Rolling(5, horizon="100D"), DAYS, "no room for 5 splits.*at most 3 splits"),
        (Rolling(1, horizon="2Y"), DAYS, "no room for 1 splits.*Use a shorter"),
    ],
)
def test_splits_that_cannot_be_made_are_refused(splitter, times, message):
    with pytest.raises(InputError, match=message):
        list(splitter.split(np.zeros(366), time=times))
