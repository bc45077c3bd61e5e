"""Finding out, by trying it on changed data, what kind of statistic a function is.

A distance such as chi-squared grows with an effect in either direction. Its lower tail holds the
data that fits the null best, and a test that doubled it would call that significant.
"""

from collections.abc import Callable, Collection, Hashable
from dataclasses import replace

import numpy as np

from refold.data.containers import column_names, is_table, like
from refold.data.errors import shown
from refold.data.types import Array, Container, Floats
from refold.data.values import numbers
from refold.engine.streams import Stream
from refold.schemes.permutation import Arrangements
from refold.statistics.statistic import Statistic

_TRIALS = 8


def random_few(scheme: Arrangements) -> Arrangements:
    """Random arrangements, the same for every seed, even where all could be enumerated."""
    return replace(scheme, stream=Stream(0, "pilot"), n_resamples=1)


def tried(statistic: Statistic, scheme: Arrangements) -> Floats:
    """The statistic on the data as it is, and then in a few arrangements."""
    parts = (scheme.observed, 1), (random_few(scheme), _TRIALS)
    return np.hstack([statistic.bind(own).here(count).values for own, count in parts])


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


def changed(
    data: Container, change: Callable[[Array], Array], reserved: Collection[Hashable]
) -> Container:
    """The data in its own type, with every column changed but those that hold the design."""

    def of(what: str, values: Container) -> Array:
        return change(numbers(what, values).astype(np.float64))

    if not is_table(data):
        return like(data, of("data", data))
    columns = {name: np.asarray(data[name]) for name in column_names(data)}
    free = {name: own for name, own in columns.items() if name not in reserved}
    return like(
        data, columns | {name: of(f"Column {shown(name)}", own) for name, own in free.items()}
    )
