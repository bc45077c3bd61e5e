"""Standard errors from influence values, and degrees of freedom."""

import numpy as np
import pytest
from scipy import stats

from refold.inference.variance import (
    effective_count,
    influence_error,
    influence_freedom,
    satterthwaite,
)


def test_satterthwaites_degrees_of_freedom_are_those_of_welchs_test():
    a, b = np.array([1.0, 4, 2, 9]), np.array([3.0, 3.5, 2, 4, 3, 2.5, 5])
    variances = np.array([stats.sem(a), stats.sem(b)]) ** 2
    expected = stats.ttest_ind(a, b, equal_var=False).df
    assert satterthwaite(variances, np.array([3, 6])) == pytest.approx(expected)


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_no_result_depends_on_the_scale(scale):
    assert effective_count(scale * np.array([1.0, 1, 2, 0])) == pytest.approx(16 / 6)
    assert influence_error([scale * np.array([3.0, -4])]) / scale == pytest.approx(5)
    assert influence_freedom(scale * np.array([1.0, -1, 1, -1])) == 3


def test_one_dominant_unit_leaves_about_two_degrees_of_freedom():
    assert influence_freedom(np.append(1.0, np.zeros(99))) == pytest.approx(2 / 0.99)


def test_crossed_variances_add_less_that_of_their_combination():
    first, second, both = np.array([3.0, -4]), np.array([4.0]), np.array([1.0, 2])
    assert influence_error([first, second, both]) ** 2 == pytest.approx(25 + 16 - 5)
