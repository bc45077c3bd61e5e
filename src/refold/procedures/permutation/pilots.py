"""Pilots: trying a statistic on a few random arrangements, to learn what its form does not say.

They show where a null distribution lies and, on changed data, what kind of statistic a user's
function is. A distance such as chi-squared grows with an effect in either direction. Its lower tail
holds the data that fits the null best, and a test that doubled it would call that significant.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from refold.data.errors import listed
from refold.data.types import Array, Floats
from refold.engine.run import CHUNK_BYTES
from refold.engine.streams import Stream
from refold.procedures.permutation.contract import TestStatistic
from refold.schemes.permutation import Arrangements
from refold.statistics.statistic import Statistic

# The pilot's mean then has a standard error of 1 / √200 = 7% of the null's spread, and its
# standard deviation one of 1 / √400 = 5%.
PILOT_SIZE = 200
PILOT_STREAM = Stream(0, "pilot")  # the same for every seed
_TRIALS = 8  # arrangements besides the data's, so that one chance equality decides nothing


def pilot_values(statistic: TestStatistic, scheme: Arrangements, count: int) -> Floats:
    """The statistic in a pilot, as (outputs, arrangements)."""
    bound = statistic.bind(scheme.at_random(PILOT_STREAM))
    if bound.compiled and count * bound.item_bytes <= CHUNK_BYTES:
        return bound.evaluate_first(count).values  # which may share many outputs among threads
    return bound.evaluate_all(count, n_jobs=1).values


def centre_and_spread(statistic: TestStatistic, scheme: Arrangements) -> tuple[Floats, Floats]:
    """The mean and standard deviation of each output's null distribution, where it is finite."""
    values = np.ma.masked_invalid(pilot_values(statistic, scheme, PILOT_SIZE))
    return values.mean(axis=1).filled(0), values.std(axis=1).filled(0)


def notes_on_confounding(statistic: TestStatistic, scheme: Arrangements) -> tuple[str, ...]:
    """For blocks that differ: how far they alone move an estimate that is of all the rows."""
    if statistic.kind != "estimate" or statistic.is_within_blocks:
        return ()
    centres = listed(float(f"{centre:.4g}") for centre in centre_and_spread(statistic, scheme)[0])
    return (f"The strata or groups alone give about {centres}; the test measures from there.",)


def trial_values(function: Statistic, scheme: Arrangements) -> Floats:
    """The function on the data as it is and then in a few arrangements, as (outputs, trials)."""
    on_data = function.bind(scheme.observed).evaluate_first()
    rearranged = function.bind(scheme.at_random(PILOT_STREAM)).evaluate_first(_TRIALS)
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
    falls_with_effect: Callable[[], bool],
) -> str | None:
    """The one tail of a function that ignores the direction of an effect; None for any other.

    The first two arguments give `trial_values`. The tail is the upper one, unless a large effect
    lowers the function as it does a p-value.
    """
    tail = None
    with suppress(Exception):  # on data that it was never meant for, it may fail in any way
        if agree(values, with_reversed_effect()):
            tail = "greater"  # stands if the next trial fails
            tail = "less" if falls_with_effect() else "greater"
    return tail


def is_lowered(values: Floats, when_shifted: Floats) -> bool:
    """Whether a shift of the data moved a function below its usual values. Both are trials."""
    shifted_value = when_shifted[:, 0]
    is_low = (shifted_value < np.median(values, axis=1)).all()
    return bool(is_low) and not agree(values[:, 0], shifted_value)
