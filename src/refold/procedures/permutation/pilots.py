"""Finding out, by trying it on changed data, what kind of statistic a function is.

A distance such as chi-squared grows with an effect in either direction. Its lower tail holds the
data that fits the null best, and a test that doubled it would call that significant.
"""

from contextlib import suppress
from typing import TypeVar

import numpy as np

from refold.data.types import Array, Container, Floats
from refold.engine.streams import Stream
from refold.schemes.permutation import Arrangements, Relabelling
from refold.statistics.arguments import Argument, changed
from refold.statistics.callables import Called
from refold.statistics.named import (
    NamedStatistic,
)
from refold.statistics.observations import Observations
from refold.statistics.statistic import Contrasts, Statistic

A = TypeVar("A", bound=Arrangements)
_TRIALS = 8
NULL_PILOT = 200  # arrangements; they place the centre of the null within 0.07 of its spread


def random_few(scheme: A) -> A:
    """Random arrangements, the same for every seed, even where all could be enumerated."""
    return scheme.at_random(Stream(0, "pilot"))


def tried(statistic: Statistic, scheme: Arrangements) -> Floats:
    """The statistic on the data as it is, and then in a few arrangements."""
    parts = (scheme.observed, 1), (random_few(scheme), _TRIALS)
    return np.hstack([statistic.bind(own).evaluate_first(count).values for own, count in parts])


def agree(one: Floats, other: Floats) -> bool:
    size = np.abs(one[np.isfinite(one)]).max(initial=0)
    return np.allclose(one, other, rtol=1e-6, atol=1e-6 * size, equal_nan=True)


def tail_of_distance(values: Floats, far_off: Floats) -> str:
    """The tail that a large effect moves a statistic to, if any; p-values move to the lower."""
    return (
        "less"
        if (far_off[:, 0] < np.median(values, axis=1)).all()
        and not agree(values[:, 0], far_off[:, 0])
        else "greater"
    )


def shifted(sign: int, values: Array) -> Array:
    return values + sign * 3 * (np.abs(values).max() or 1)


def tail_of_samples(
    request: NamedStatistic, observations: Observations, scheme: Relabelling
) -> str | None:
    """A function of two samples is a distance if it does not care which comes first."""
    by, pooled = observations.design.by, observations.complete(observations.parts[0])
    function = request.definition
    assert by is not None and callable(function)

    def values(data: Container, order: tuple[int, int]) -> Floats:
        call = [Argument(data, sample) for sample in order]
        return tried(Called(function, "", [call], Contrasts(), scheme.observed), scheme)

    def apart(cells: Array) -> Array:
        return np.where(by.codes == 0, shifted(1, cells).T, cells.T).T

    plain_values, tail = values(pooled, (0, 1)), None
    with suppress(Exception):  # on data that it was never meant for, it may fail in any way
        if agree(plain_values, values(pooled, (1, 0))):
            tail = "greater"
            tail = tail_of_distance(plain_values, values(changed(pooled, apart, ()), (0, 1)))
    return tail
