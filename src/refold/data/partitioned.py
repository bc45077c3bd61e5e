"""Data larger than memory, a partition at a time: a Dask data frame or a Parquet folder."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from refold.data.containers import column
from refold.data.errors import InputError, shown
from refold.data.types import Array

T = TypeVar("T")
_FAN_IN = 8


def open_partitioned(source: Any) -> Any:
    """The source as a Dask data frame. Nothing is read yet."""
    try:
        import dask.dataframe
    except ImportError:
        raise InputError(
            'Partitioned data needs Dask. Install refold\'s extra "cluster".'
        ) from None
    if isinstance(source, dask.dataframe.Series):
        return source.to_frame("x" if source.name is None else source.name)
    if isinstance(source, dask.dataframe.DataFrame):
        return source
    if hasattr(source, "__dask_graph__"):
        raise InputError("Only a Dask data frame can stay partitioned. Convert this to one.")
    try:
        frame = dask.dataframe.read_parquet(source)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {shown(str(source))} as Parquet files: {error}") from None
    if not len(frame.columns):
        raise InputError(f"The folder {shown(str(source))} has no Parquet files.")
    return frame


def column_role(frame: Any, role: str, name: Any) -> Hashable:
    """A role such as `groups`, which for partitioned data must name a column."""
    if name is not None:
        if not isinstance(name, str):
            raise InputError(f"For partitioned data, {role} must be the name of a column.")
        column(frame, name, role)
    return name


def partitions(frame: Any, columns: Sequence[Hashable]) -> list[Any]:
    """Each partition of these columns, as a delayed pandas frame."""
    return frame[list(dict.fromkeys(columns))].to_delayed()


def survey(parts: Sequence[Any], look: Callable[[Any], T]) -> tuple[list[int], list[T]]:
    """One read: the number of each partition's first row, and what `look` finds in it."""
    import dask

    found = dask.compute(*(dask.delayed(_looked)(part, look) for part in parts))
    starts = np.cumsum([0, *(length for length, _ in found)]).tolist()
    if not starts[-1]:
        raise InputError("The data is empty. Give at least one row.")
    return starts[:-1], [own for _, own in found]


def _looked(part: Any, look: Callable[[Any], T]) -> tuple[int, T]:
    return len(part), look(part)


def unit_keys(part: Any, first_row: int, groups: Hashable = None) -> Array:
    """For each row, a uint64 that names it, or its group, however the data is partitioned."""
    if groups is None:
        return np.arange(first_row, first_row + len(part), dtype=np.uint64)
    from pandas.util import hash_array

    codes, levels = part[groups].factorize()
    levels = np.asarray(levels)
    if levels.dtype.kind == "f" and not (levels % 1).any():  # integers, but for a missing value
        levels = levels.astype(np.int64)
    return np.append(hash_array(levels), np.uint64(0))[codes]


def added(terms: Sequence[Any], add: Callable[[T, T], T]) -> T:
    """Compute delayed terms and add them up, a few at a time, so that few are held at once."""
    import dask

    while len(terms) > 1:
        runs = (terms[start : start + _FAN_IN] for start in range(0, len(terms), _FAN_IN))
        terms = [dask.delayed(reduce)(add, list(run)) for run in runs]
    return terms[0].compute()


@contextmanager
def placed(first_row: int) -> Iterator[None]:
    """Say where a partition starts, in any error about its rows."""
    try:
        yield
    except InputError as error:
        if not first_row:
            raise
        raise InputError(
            f"In the partition that starts after {first_row:,} rows: {error}"
        ) from None
