import pytest

from studies.cross_validation import CELLS


@pytest.mark.parametrize("cell", CELLS)
def test_intervals_hold_the_true_error_without_undue_width(cell):
    found = CELLS[cell](60)
    assert found["coverage"] >= 0.92
    assert found["width_ratio"] <= 1.75
