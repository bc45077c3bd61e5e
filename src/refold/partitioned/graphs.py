"""Combining the partitions' delayed results, without holding many of them at once."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeVar

import pandas

T = TypeVar("T")
_FAN_IN = 8


def regrouped(pieces: Sequence[Any], example: Any, count: int) -> list[Any]:
    """Shuffle delayed frames like `example` into `count` others, keeping each "key" in one."""
    import dask.dataframe

    if count == 1:
        return [dask.delayed(pandas.concat)(list(pieces))]
    frame = dask.dataframe.from_delayed(pieces, example, verify_meta=False)
    # Dask's default on a cluster buffers up to 1 GiB outside a worker's memory limit, which kills
    # small workers. The results of plain tasks are spilled to disk instead.
    is_cluster = dask.utils.get_default_shuffle_method() == "p2p"
    shuffled = frame.shuffle(
        "key", npartitions=count, ignore_index=True, shuffle_method="tasks" if is_cluster else None
    )
    return shuffled.to_delayed()


def added(terms: Sequence[Any], add: Callable[[T, T], T]) -> Any:
    """The delayed sum of delayed terms, taken a few at a time."""
    import dask

    while len(terms) > 1:
        runs = (terms[start : start + _FAN_IN] for start in range(0, len(terms), _FAN_IN))
        terms = [dask.delayed(reduce)(add, list(run)) for run in runs]
    return terms[0]
