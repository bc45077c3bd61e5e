"""Data larger than memory, a partition at a time: a Dask data frame or a Parquet folder.

Each read may give the rows in another order, as it does after a merge, and each file may store a
column in another type. So rows are known by their values, and never by their place.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from refold.data.containers import accept, column, column_names
from refold.data.errors import InputError, listed, shown
from refold.data.kinds import Kind, kind_of
from refold.data.roles import named_columns
from refold.data.storage import categories, type_name, wrapped
from refold.data.types import ColumnLike, Mask
from refold.data.values import missing_rows

T = TypeVar("T")
_FAN_IN = 8
_SUFFIXES = (".parquet", ".parq", ".pq")


def open_partitioned(source: Any) -> Any:
    """The source as a Dask data frame. No row is read yet."""
    try:
        import dask.dataframe
    except ImportError:
        raise InputError(
            'Partitioned data needs Dask. Install refold\'s extra "cluster".'
        ) from None
    if isinstance(source, dask.dataframe.Series):
        return source.to_frame("x" if source.name is None else source.name)
    if isinstance(source, dask.dataframe.DataFrame):
        column_names(source._meta)  # refuses repeated names
        return source
    if hasattr(source, "__dask_graph__"):
        raise InputError("Only a Dask data frame can stay partitioned. Convert this to one.")
    return _open_folder(source)


def _open_folder(folder: Any) -> Any:
    import dask.dataframe
    import pandas
    import pyarrow.parquet

    # Beside a missing value, pandas would round long integers to floats.
    exact = {pyarrow.int64(): pandas.Int64Dtype(), pyarrow.uint64(): pandas.UInt64Dtype()}
    files = sorted(path for path in Path(folder).rglob("[!._]*") if path.suffix in _SUFFIXES)
    try:
        names = {path: pyarrow.parquet.read_schema(path).names for path in files if path.is_file()}
        frame = dask.dataframe.read_parquet(folder, arrow_to_pandas={"types_mapper": exact.get})
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {shown(str(folder))} as Parquet files: {error}") from None
    if not names:
        raise InputError(f"The folder {shown(str(folder))} has no Parquet files.")
    every = {name for own in names.values() for name in own if not name.startswith("__")}
    for path, own in names.items():
        if lacking := sorted(every.difference(own)):
            raise InputError(
                f"The file {shown(path.name)} lacks {listed(lacking)}, which other files in the "
                "folder have. Give them all the same columns."
            )
    return frame


def role_names(frame: Any, role: str, value: ColumnLike) -> tuple[Hashable, ...]:
    """The columns whose combination is a role such as `by`. Partitioned data needs their names."""
    if value is None:
        return ()
    items = list(value) if isinstance(value, list | tuple) else [value]
    if not (items and all(isinstance(item, str | int) for item in items)):
        raise InputError(f"For partitioned data, {role} must be the name of a column.")
    if role == "groups" and len(items) > 1:
        raise InputError(
            f"groups={shown(value)} needs the data in memory, to see whether they nest or cross. "
            'If they nest, name the outermost alone. For their combination, write "region:site".'
        )
    found = (named_columns(frame._meta, {role: item})[role] for item in items)
    names = tuple(name for own in found for name in own)
    for name in names:
        column(frame._meta, name, role)
    if role in ("y", "weights") and len(names) > 1:
        raise InputError(f"{role} names {len(names)} columns, but takes one. Give just one.")
    return names


def partitions(frame: Any, columns: Sequence[Hashable]) -> list[Any]:
    """Each partition of these columns, as a delayed pandas frame."""
    from dask import delayed

    frame = frame[list(dict.fromkeys(columns))]
    unlisted = [
        name
        for name, own in frame.dtypes.items()
        if own == "category" and not (frame[name].cat.known and len(own.categories))
    ]
    # Dask's full optimisation would join small files, and cast them to one type as it does.
    parts = frame.simplify().to_delayed(optimize_graph=False)
    return [delayed(_in_common_types)(part, unlisted) for part in parts]


def _in_common_types(part: Any, unlisted: list[Hashable]) -> Any:
    """A file lists plain categories as it happened to meet them, so those are sorted."""
    part = part.copy(deep=False)
    for name in unlisted:
        if part[name].dtype == "category" and not part[name].cat.ordered:
            part[name] = part[name].cat.reorder_categories(part[name].cat.categories.sort_values())
    return accept("data", part) if len(part) else part


def complete(part: Any) -> Mask:
    """Which rows have no missing value."""
    kept = np.ones(len(part), dtype=bool)
    for name in part.columns if len(part) else ():
        missing = missing_rows(f"Column {shown(name)}", part[name])
        kept = kept if missing is None else kept & ~missing
    return kept


@dataclass(frozen=True)
class Look(Generic[T]):
    """What one read of a partition found."""

    n_rows: int
    kinds: dict[Hashable, str]
    found: T


def looked(look: Callable[[Any], T], part: Any) -> Look[T]:
    with placed(None):
        kinds = {name: _holds(name, part[name]) for name in part if part[name].notna().any()}
        return Look(len(part), kinds, look(part))


def _holds(name: Hashable, values: Any) -> str:
    """What must be the same in every partition, in the words of a message."""
    what, storage = f"Column {shown(name)}", type_name(values)
    kind = kind_of(what, categories(values)[1] if storage in ("Categorical", "Enum") else values)
    zone = wrapped(values).dtype.time_zone if storage == "Datetime" else None
    return kind.value if zone is None else f"{Kind.TIME.value} in the zone {zone}"


def survey(parts: Sequence[Any], look: Callable[[Any], T]) -> tuple[list[int], list[T]]:
    """One read: the number of each partition's first row, and what `look` finds in it."""
    import dask

    return gathered(dask.compute(*(dask.delayed(looked)(look, part) for part in parts)))


def gathered(looks: Sequence[Look[T]]) -> tuple[list[int], list[T]]:
    """The result of `survey`, from each partition's look. They must agree on each column's kind."""
    starts = np.cumsum([0, *(own.n_rows for own in looks)]).tolist()
    if not starts[-1]:
        raise InputError("The data is empty. Give at least one row.")
    first: dict[Hashable, str] = {}
    for name, kind in (pair for own in looks for pair in own.kinds.items()):
        if first.setdefault(name, kind) != kind:
            raise InputError(
                f"Column {shown(name)} holds {first[name]} in some partitions, and {kind} in "
                "others. Give it one type."
            )
    return starts[:-1], [own.found for own in looks]


def regrouped(pieces: Sequence[Any], example: Any, count: int) -> list[Any]:
    """Delayed frames like `example` as `count` others, with all the rows of a "key" in one."""
    import dask.dataframe
    import pandas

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
    """The delayed sum of delayed terms, taken a few at a time, so that few are held at once."""
    import dask

    while len(terms) > 1:
        runs = (terms[start : start + _FAN_IN] for start in range(0, len(terms), _FAN_IN))
        terms = [dask.delayed(reduce)(add, list(run)) for run in runs]
    return terms[0]


def refuse_changed_rows() -> None:
    raise InputError(
        "The partitions hold other rows each time that they are read. "
        "Fix them first, with .persist() or by writing them to Parquet files."
    )


@contextmanager
def placed(first_row: int | None) -> Iterator[None]:
    """Say where a partition starts, if that is known yet, in any error about its rows."""
    try:
        yield
    except InputError as error:
        if first_row == 0:
            raise
        if first_row is None:
            raise InputError(f"In one of the partitions: {error}") from None
        raise InputError(
            f"In the partition that starts after {first_row:,} rows: {error}"
        ) from None
