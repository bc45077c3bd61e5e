"""Finding out what kind of statistic a user's function is, by trying it on changed data.

A distance such as chi-squared grows with an effect in either direction. Its lower tail holds the
data that fits the null best, and a test that doubled it would call that significant.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from refold.data.types import Array, Floats
from refold.procedures.permutation.pilots import pilot_scheme
from refold.schemes.permutation import Arrangements
from refold.statistics.statistic import Statistic

_TRIALS = 8  # arrangements besides the data's, so that one chance equality decides nothing


def trial_values(function: Statistic, scheme: Arrangements) -> Floats:
    """The function on the data as it is and then in a few arrangements, as (outputs, trials)."""
    on_data = function.bind(scheme.observed).evaluate_first()
    rearranged = function.bind(pilot_scheme(scheme)).evaluate_first(_TRIALS)
    return np.hstack([on_data.values, rearranged.values])


def agree(one: Floats, other: Floats) -> bool:
    """Whether values are equal but for rounding, even that of single precision (1.2e-7)."""
    size = np.abs(one[np.isfinite(one)]).max(initial=0)
    return np.allclose(one, other, rtol=1e-6, atol=1e-6 * size, equal_nan=True)


def shifted(sign: int, values: Array) -> Array:
    """The values moved up or down by more than their range, which is at most twice the largest."""
    return values + sign * 3 * (np.abs(values).max() or 1)


def distance_tail(
    values: Floats,
    with_reversed_effect: Callable[[], Floats],
    with_large_effect: Callable[[], Floats],
) -> str | None:
    """The one tail of a function that ignores the direction of an effect; None for any other.

    Each argument gives `trial_values`. The tail is the upper one unless a large effect lowers the
    function, as it does a p-value.
    """
    tail = None
    with suppress(Exception):  # on data that it was never meant for, it may fail in any way
        if agree(values, with_reversed_effect()):
            tail = "greater"
            extreme = with_large_effect()[:, 0]
            if (extreme < np.median(values, axis=1)).all() and not agree(values[:, 0], extreme):
                tail = "less"
    return tail
