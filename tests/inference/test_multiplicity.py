"""Simultaneous levels against the normal law's, and p-values against the t table."""

import numpy as np
import pytest
from scipy import stats

from refold.inference.inversion import inverted_pvalue, sided_limits
from refold.inference.multiplicity import Family, adjusted_pvalues, normal_pivots

NORMALS = np.random.default_rng(0).normal(size=(7, 40_000))


def related(correlation):
    return np.sqrt(correlation) * NORMALS[0] + np.sqrt(1 - correlation) * NORMALS[1:]


# From R's mvtnorm::qmvnorm(0.95, corr = ..., tail = "both" or "lower"), for six variables.
@pytest.mark.parametrize(
    ("correlation", "alternative", "critical"),
    [
        (0.5, "two-sided", 2.567),
        (0.5, "greater", 2.292),
        (0.9, "two-sided", 2.304),
        (0.9, "less", 1.999),
    ],
)
def test_the_level_is_dunnett_s_on_any_scale(correlation, alternative, critical):
    replicates = related(correlation)
    replicates[0], replicates[1] = np.exp(3 * replicates[0]), 1e9 * replicates[1]
    miss = Family.of([replicates], alternative).each(0.05)
    tail = miss / 2 if alternative == "two-sided" else miss
    assert stats.norm.isf(tail) == pytest.approx(critical, abs=0.015)


def test_the_level_of_all_pairs_is_tukey_s():
    pairs = [NORMALS[one] - NORMALS[other] for one in range(5) for other in range(one)]
    critical = stats.norm.isf(Family.of([pairs]).each(0.05) / 2)
    assert critical == pytest.approx(2.7278, abs=0.015)  # R's qtukey(0.95, 5, Inf) / sqrt(2)


@pytest.mark.parametrize(
    ("blocks", "count"),
    [
        ([[NORMALS[0]] * 5], 1),
        ([[NORMALS[0]] * 5, [NORMALS[0], -NORMALS[0]]], 2),
        ([np.zeros((4, 9999))], 4),  # ties show no dependence
        ([[NORMALS[0], np.full(40_000, np.nan)]], 1),
        ([NORMALS.reshape(2800, 100)], 2800),  # more outputs than the replicates can resolve
    ],
)
def test_the_level_is_sidak_s_for_the_independent_outputs(blocks, count):
    assert Family.of(blocks).each(0.05) == pytest.approx(1 - 0.95 ** (1 / count), rel=0.04)


def test_a_few_units_do_not_make_unrelated_outputs_look_related():
    influences = NORMALS[:6, :100].T
    family = Family.of([normal_pivots(influences, 0)])
    assert family.each(0.05) == pytest.approx(1 - 0.95 ** (1 / 100), rel=0.1)


def test_rounding_does_not_redraw_outputs_that_are_combinations_of_others():
    a, b, c = NORMALS[:3, :500]
    influences = np.array([a, 3 * a, b, 0 * a, (a - b) * 1e200, c])
    pivots = normal_pivots(influences, 0)
    rounded = normal_pivots(influences * (1 + 1e-15 * NORMALS[1:7, 500:1000]), 0)
    np.testing.assert_allclose(rounded, pivots, atol=1e-8)
    expected = np.corrcoef([a, a, b, a - b, c])
    np.testing.assert_allclose(np.corrcoef(np.delete(pivots, 3, 0)), expected, atol=0.04)


def test_adjusted_pvalues_invert_the_level_and_skip_undefined_ones():
    family, rates = Family.of([related(0.8)]), np.array([1e-9, 0.01, 0.05, 0.5])
    np.testing.assert_allclose(family.adjusted(np.array([*map(family.each, rates)])), rates)
    found = adjusted_pvalues(np.array([0.04, np.nan, 0.01]), "holm")
    np.testing.assert_allclose(found, [0.04, np.nan, 0.02])


@pytest.mark.parametrize("alternative", ["two-sided", "less", "greater"])
@pytest.mark.parametrize("null", [-3.0, -0.5, 0.1, 0.9])
def test_inverting_student_s_interval_gives_the_t_test(alternative, null):
    x = NORMALS[0, :8]
    law, test = (
        stats.t(7, x.mean(), stats.sem(x)),
        stats.ttest_1samp(x, null, 0, "raise", alternative),
    )

    def limits_at(tail):
        return law.ppf(tail), law.isf(tail)

    found = inverted_pvalue(limits_at, null, 0.05, alternative)
    assert found == pytest.approx(test.pvalue, rel=1e-5)
    for level in (0.3, 0.95):
        expected = tuple(test.confidence_interval(level))
        assert sided_limits(limits_at, 1 - level, alternative) == pytest.approx(expected)
