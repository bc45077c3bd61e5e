"""Dask's part: opening a frame or a Parquet folder, and combining its partitions' results.

No row is read here.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

import pandas

from refold.data.containers import accept, column, column_names
from refold.data.errors import InputError, as_given, listed, shown
from refold.data.messages import keyword
from refold.data.roles import named_columns
from refold.data.types import ColumnLike

T = TypeVar("T")
_FAN_IN = 8
_SUFFIXES = (".parquet", ".parq", ".pq")


def open_partitioned(source: Any) -> Any:
    """The source as a Dask data frame."""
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


class _ExactIntegers(dict[str, Any]):
    """Options that keep long integers, which pandas would round to floats beside a missing value.

    At each read of a file, Dask gets the mapper of types from these options and stores it back
    inside one of its own. It must always get the first, or the nesting would overflow the stack.
    """

    def get(self, key: str, default: Any = None) -> Any:
        import pyarrow

        exact = {pyarrow.int64(): pandas.Int64Dtype(), pyarrow.uint64(): pandas.UInt64Dtype()}
        return exact.get if key == "types_mapper" else super().get(key, default)


def _open_folder(folder: Any) -> Any:
    """The Parquet files in a folder, which must all have the same columns."""
    import dask.dataframe
    import pyarrow.parquet

    files = sorted(path for path in Path(folder).rglob("[!._]*") if path.suffix in _SUFFIXES)
    try:
        names = {path: pyarrow.parquet.read_schema(path).names for path in files if path.is_file()}
        frame = dask.dataframe.read_parquet(folder, arrow_to_pandas=_ExactIntegers())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {shown(str(folder))} as Parquet files: {error}") from None
    if not names:
        raise InputError(f"The folder {shown(str(folder))} has no Parquet files.")
    every = {name for columns in names.values() for name in columns if not name.startswith("__")}
    for path, columns in names.items():
        if lacking := sorted(every.difference(columns)):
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
        raise InputError(f"For partitioned data, {keyword(role)} must be the name of a column.")
    if role == "groups" and len(items) > 1:
        raise InputError(
            f"{as_given('groups', value)} needs the data in memory, to see whether they nest or "
            "cross. If they nest, name the outermost alone. For their combination, write "
            '"region:site".'
        )
    found = (named_columns(frame._meta, {role: item})[role] for item in items)
    names = tuple(name for columns in found for name in columns)
    for name in names:
        column(frame._meta, name, role)
    if role in ("y", "weights") and len(names) > 1:
        raise InputError(
            f"{keyword(role)} names {len(names)} columns, but takes one. Give just one."
        )
    return names


def partitions(frame: Any, columns: Sequence[Hashable]) -> list[Any]:
    """Each partition of these columns, as a delayed pandas frame."""
    from dask import delayed

    frame = frame[list(dict.fromkeys(columns))]
    unlisted = [
        name
        for name, dtype in frame.dtypes.items()
        if dtype == "category" and not (frame[name].cat.known and len(dtype.categories))
    ]
    # Dask's full optimisation would join small files, and cast them to one type as it does.
    parts = frame.simplify().to_delayed(optimize_graph=False)
    return [delayed(_in_common_types)(part, unlisted) for part in parts]


def _in_common_types(part: Any, unlisted: list[Hashable]) -> Any:
    """The partition with its `unlisted` categories sorted, since each file has its own order."""
    part = part.copy(deep=False)
    for name in unlisted:
        if part[name].dtype == "category" and not part[name].cat.ordered:
            part[name] = part[name].cat.reorder_categories(part[name].cat.categories.sort_values())
    return accept("data", part) if len(part) else part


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
