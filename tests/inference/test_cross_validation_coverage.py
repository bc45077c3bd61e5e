import pytest

from studies.cross_validation import CELLS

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
