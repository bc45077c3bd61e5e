"""Arrangements that tie on paper must tie in floats, whatever the offset and the units."""

from fractions import Fraction
from itertools import combinations, permutations, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refold import permutation_test


def mean(values):
    return sum(values) / len(values)


def median(values):
    ordered = sorted(values)
    return (ordered[len(values) // 2] + ordered[~(len(values) // 2)]) / 2


def signed_square_of_t(*samples):
    difference = mean(samples[0]) - sum(map(mean, samples[1:]))
    variance = sum(mean([(x - mean(own)) ** 2 for x in own]) / (len(own) - 1) for own in samples)
    return (
        difference * abs(difference) / variance if variance else difference and difference * np.inf
    )


def exact_pvalues(null):
    counts = [
        [own >= null[0] for own in null],
        [own <= null[0] for own in null],
        [abs(own) >= abs(null[0]) for own in null],
    ]
    return dict(zip(("greater", "less", "absolute"), np.mean(counts, axis=1), strict=True))


DIGITS = st.lists(st.integers(0, 6), min_size=2, max_size=5)
OFFSETS = st.sampled_from([0, 1, 100, -5000, 10**6, 10**9])
SCALES = st.sampled_from([Fraction(10) ** power for power in (-30, -9, -1, 0, 3, 20)])


def decimals(digits, offset, scale):
    exact = [(offset + Fraction(digit, 10)) * scale for digit in digits]
    return exact, np.array(exact, float)


@settings(max_examples=120)
@given(DIGITS, DIGITS, OFFSETS, SCALES)
def test_two_samples_agree_with_exact_arithmetic_on_tied_decimals(first, second, offset, scale):
    (exact, floats), size = decimals(first + second, offset, scale), len(first)
    places = range(len(exact))
    splits = [
        ([exact[j] for j in own], [exact[j] for j in places if j not in own])
        for own in combinations(places, size)
    ]
    for statistic, studentize, rational in [
        ("mean", True, signed_square_of_t),
        ("mean", False, lambda a, b: mean(a) - mean(b)),
        ("median", False, lambda a, b: median(a) - median(b)),
        (lambda a, b, axis: a.mean(axis) - b.mean(axis), False, lambda a, b: mean(a) - mean(b)),
    ]:
        if callable(statistic) and len(set(first + second)) == 1:
            continue
        for side, expected in exact_pvalues([rational(*split) for split in splits]).items():
            found = permutation_test(
                (floats[:size], floats[size:]),
                statistic,
                paired=False,
                studentize=studentize,
                alternative=side,
            )
            assert found.pvalue == pytest.approx(expected), (statistic, studentize, side)


@settings(max_examples=80)
@given(
    st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), min_size=2, max_size=5),
    OFFSETS,
    SCALES,
)
def test_pairs_agree_with_exact_arithmetic_on_tied_decimals(pairs, offset, scale):
    (a, x), (b, y) = (decimals(own, offset, scale) for own in zip(*pairs, strict=True))
    flipped = [
        [sign * (p - q) for sign, p, q in zip(signs, a, b, strict=True)]
        for signs in product([1, -1], repeat=len(a))
    ]
    covariances = [
        sum((p - mean(a)) * q for p, q in zip(a, own, strict=True)) for own in permutations(b)
    ]
    for options, null in [
        ({"paired": True}, map(signed_square_of_t, flipped)),
        ({"paired": True, "studentize": False}, map(mean, flipped)),
        ({"statistic": "cov", "shuffle": 1, "studentize": False}, covariances),
    ]:
        for side, expected in exact_pvalues(list(null)).items():
            if "shuffle" in options and len(set(b)) == 1:
                continue
            found = permutation_test((x, y), alternative=side, **options)
            assert found.pvalue == pytest.approx(expected), (options, side)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_ties_survive_an_offset_in_any_precision(dtype):
    data = (
        np.array([100.8, 100.2, 100.9, 100.6], dtype),
        np.array([100.2, 100.2, 100.2, 100.1], dtype),
    )
    assert permutation_test(data, alternative="greater").pvalue == 4 / 70
    assert permutation_test(data, studentize=False).pvalue == 8 / 70


def test_ties_survive_offsets_that_cancel_within_strata():
    x, options = (
        np.array([1, 2, 3, 4, 2, 1, 4, 5]),
        {"by": [0, 0, 1, 1] * 2, "strata": [0] * 4 + [1] * 4, "studentize": False},
    )
    x[2] = 2
    shifted = x / 10 + np.repeat([0, 1e7], 4)
    assert permutation_test(shifted, **options).pvalue == permutation_test(x, **options).pvalue
