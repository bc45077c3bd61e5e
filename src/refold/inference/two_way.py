"""Standard errors and limits under crossed groups, from those under three plain groupings."""

import math
from collections.abc import Sequence

from refold.inference.closed_form import Limits


def two_way(first: float, second: float, combination: float) -> float:
    """The standard error by two groupings (Cameron, Gelbach and Miller, 2011).

    The difference is noisy and can be negative, so it is never taken below either one-way error
    (MacKinnon, Nielsen and Webb, 2024).
    """
    larger = max(first, second)
    if not 0 < larger < math.inf:
        return larger
    squares = [(own / larger) ** 2 for own in (first, second, min(combination, first, second))]
    return larger * math.sqrt(squares[0] + squares[1] - squares[2])


def two_way_limits(estimate: float, limits: Sequence[Limits]) -> Limits:
    """Each side's distance combines as a standard error does, and so keeps the skew and the
    allowance for few groups that the one-way intervals have."""
    below = two_way(*(max(estimate - low, 0.0) for low, _ in limits))
    above = two_way(*(max(high - estimate, 0.0) for _, high in limits))
    return estimate - below, estimate + above
