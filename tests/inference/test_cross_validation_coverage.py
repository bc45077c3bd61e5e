from functools import partial

import numpy as np
import pytest

from refold import Linear
from studies.cross_validation import CELLS, clustered, curved, one_model, summary

# Twenty heavy-tailed errors say little of their tail, so this cell takes more runs.
SHORT = "least squares, uneven noise, 20 of 100 rows held out"


@pytest.mark.parametrize("cell", [cell for cell in CELLS if cell != SHORT])
def test_intervals_hold_the_true_error_without_undue_width(cell):
    found = CELLS[cell](60)
    assert found["coverage"] >= 0.92
    assert found["width_ratio"] <= 1.75


def test_a_small_validation_set_covers_far_more_often_than_the_naive_interval():
    found = CELLS[SHORT](200)
    assert found["coverage"] >= max(0.92, found["peer_coverage"] + 0.1)
    assert found["width_ratio"] <= 1.75


def test_the_nested_interval_covers_where_its_correction_would_overshoot_zero():
    options = {"cv": 5, "interval": "nested", "n_resamples": 5}
    assert summary(partial(one_model, Linear(), curved, 40, 20, **options), 60)["coverage"] >= 0.92


def test_two_groups_get_an_upper_limit_that_covers_and_is_not_astronomical():
    runs = [one_model(Linear(), clustered, 20, 2, run, cv=2) for run in range(200)]
    truth, low, high, naive_low, naive_high = np.transpose(runs)
    assert np.mean((low <= truth) & (truth <= high)) >= 0.93
    estimate = (naive_low + naive_high) / 2
    assert np.max(high / estimate) < 200


def test_least_squares_covers_with_as_many_coefficients_as_training_rows():
    assert summary(partial(one_model, Linear(), curved, 100, 89), 100)["coverage"] >= 0.92
