"""A quick slice of the coefficients' study. Bounds allow 2.5 standard errors of simulation."""

import pytest

from studies.designs_coefficients import CELLS
from studies.outcome import summarise


@pytest.mark.parametrize(
    ("design", "statistic", "runs"),
    [
        ("few treated groups", "coefficient, pairs", 200),
        ("rare level", "coefficient, pairs", 300),
        ("crossed groups + weights", "coefficient, pairs", 100),
        ("small strata", "coefficient, residual", 200),
        ("time", "coefficient, residual", 100),
        ("few groups", "coefficient, wild", 200),
        ("few treated groups", "ratio of coefficients", 100),
        ("rare events", "logistic coefficient", 30),
    ],
)
def test_default_intervals_cover(design, statistic, runs):
    found = summarise(CELLS["bootstrap_model", design, statistic], runs)
    assert found["coverage"] >= 0.94 - 2.5 * (0.94 * 0.06 / runs) ** 0.5
    assert found.get("error_ratio", 1) == pytest.approx(1, abs=0.05)
