"""The standard error that influence values give, and the degrees of freedom of a variance."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from refold.data.types import Array, Floats


def two_way_error(first: float, second: float, combination: float) -> float:
    """The standard error under crossed groups, from those under each of `Design.one_way()`.

    The variance is the first's plus the second's, less their combination's (Cameron, Gelbach and
    Miller, 2011). That difference is noisy and can be negative, so it is never taken below either
    one-way variance (MacKinnon, Nielsen and Webb, 2024).
    """
    larger = max(first, second)
    if not 0 < larger < math.inf:
        return larger
    shared = min(combination, first, second) / larger  # in units that keep the squares finite
    return larger * math.sqrt((first / larger) ** 2 + (second / larger) ** 2 - shared**2)


def influence_error(influences: Sequence[Floats]) -> float:
    """The standard error from each unit's influence, under one grouping or `Design.one_way()`.

    The influences are scaled so that their squares add up to the variance.
    """
    errors = [_length(np.ravel(influence)) for influence in influences]
    return two_way_error(*errors) if len(errors) > 1 else errors[0]


def _length(values: Floats) -> float:
    """The root of the sum of squares. BLAS's cannot overflow, but it holds the GIL."""
    if len(values) > 10_000 and 1e-200 < (squares := np.einsum("i,i", values, values)) < 1e200:
        return math.sqrt(squares)
    from scipy.linalg.blas import dnrm2

    return float(dnrm2(values))


def satterthwaite(variances: Floats, freedom: Any) -> Any:
    """The degrees of freedom of a sum of independent variances (Satterthwaite, 1946).

    The variances lie along the last axis, and `freedom` has the degrees of freedom of each.
    The result is NaN where they are all 0.
    """
    shares = variances / variances.sum(axis=-1, keepdims=True)
    return 1 / (shares**2 @ (1 / freedom))


def effective_count(weights: Array) -> float:
    """How many equal weights would be as concentrated as these (Kish, 1965)."""
    largest = weights.max()
    if not largest > 0:
        return math.inf
    scaled = weights / largest
    return float(scaled.sum() ** 2 / np.square(scaled).sum())


def influence_freedom(influence: Floats) -> float:
    """The degrees of freedom of a sum of squared influences: few, if a few units decide it.

    A chi-square has 2 mean² / variance of them. Here the variance of the sum is estimated from
    the scatter of the squares.
    """
    count, largest = len(influence), abs(influence).max()
    squares = (influence / (largest or 1)) ** 2
    scatter = np.square(squares).sum() - squares.sum() ** 2 / count
    return min(count - 1, 2 * squares.sum() ** 2 / scatter) if scatter > 0 else count - 1
