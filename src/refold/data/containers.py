"""Counting, selecting and naming the rows and columns of whatever type the user gave.

pandas, polars and SciPy are never imported here: their objects exist only if they are loaded.
"""

import os
import sys
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from refold.data.errors import InputError, listed, shown, suggestion
from refold.data.limits import ROWS, within_limit
from refold.data.types import Array, Container, Ints


def is_pandas(data: Container) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, pandas.Series | pandas.DataFrame)


def is_sparse(data: Container) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(data)


def is_partitioned(data: Container) -> bool:
    """Whether the data is a Dask collection or a folder, which may be larger than memory."""
    if isinstance(data, str | os.PathLike):
        return os.path.isdir(data)  # noqa: PTH112 (Path.is_dir raises on text too long for a name)
    return hasattr(data, "__dask_graph__")


def is_table(data: Container) -> bool:
    """Whether the data has named columns: a frame, or a dict of columns."""
    return isinstance(data, Mapping) or (hasattr(data, "columns") and len(data.shape) == 2)


def is_plain(data: Container) -> bool:
    return isinstance(data, np.ndarray | list | Mapping)


def wrapped(data: Container) -> Any:
    """A frame or series of any library, behind the narwhals interface."""
    import narwhals

    return narwhals.from_native(data, allow_series=True, pass_through=True)


def accept(argument: str, data: Any) -> Container:
    """The data as a container whose rows can be counted and selected."""
    if is_partitioned(data):
        raise InputError(
            f"{argument} is partitioned, which only the bootstrap of sums and K-fold "
            "cross-validation of Linear can take. Load it into memory first."
        )
    if is_sparse(data):
        data = data.tocsr()
    elif isinstance(data, Mapping):
        data = {name: accept(f"column {shown(name)}", values) for name, values in data.items()}
        same_rows({f"column {shown(name)}": values for name, values in data.items()})
    elif isinstance(data, np.ma.MaskedArray):
        data = np.where(np.ma.getmaskarray(data), np.nan, data.data)
    elif isinstance(data, Sequence) and not isinstance(data, str | bytes):
        within_limit(f"The length of {argument}", len(data), ROWS, "Use a sample of the rows.")
        data = data if isinstance(data, list) else list(data)
    elif isinstance(data, np.ndarray):
        data = np.asarray(data)
    elif hasattr(data, "ngroups"):
        raise InputError(f"{argument} is grouped. Give the whole table, with by= or groups=.")
    elif not (is_pandas(data) or hasattr(wrapped(data), "to_native")):
        # pandas's bare categoricals know their order of levels, which an array would lose.
        data = sys.modules["pandas"].Series(data) if hasattr(data, "codes") else np.asarray(data)
    if not isinstance(data, list | Mapping) and not getattr(data, "shape", ()):
        remedy = "Call .collect() first." if hasattr(data, "collect") else "Give rows of data."
        raise InputError(f"{argument} is not a list, array, series or frame. {remedy}")
    if n_rows(data) == 0:
        raise InputError(f"{argument} is empty. Give at least one row.")
    within_limit(f"The length of {argument}", n_rows(data), ROWS, "Use a sample of the rows.")
    return data


def n_rows(data: Container) -> int:
    if isinstance(data, Mapping):
        return n_rows(next(iter(data.values()), []))
    return len(data) if isinstance(data, list) else int(data.shape[0])


def same_rows(inputs: Mapping[str, Container]) -> None:
    """Refuse inputs that differ in length or, for pandas, in index."""
    lengths = [(name, n_rows(data)) for name, data in inputs.items()]
    for name, length in lengths[1:]:
        if length != lengths[0][1]:
            raise InputError(
                f"{lengths[0][0]} has {lengths[0][1]:,} rows but {name} has {length:,}. "
                "Give one value for each row."
            )
    indexes = [(name, data.index) for name, data in inputs.items() if is_pandas(data)]
    for name, index in indexes[1:]:
        if not index.equals(indexes[0][1]):
            raise InputError(
                f"The pandas indexes of {indexes[0][0]} and {name} disagree, so their rows may "
                "not match. Align them with .loc, or use .to_numpy() to match by position."
            )


def take(data: Container, rows: Ints) -> Container:
    """A copy of these rows, in the type that was given."""
    if isinstance(data, np.ndarray) or is_pandas(data):
        return data.take(rows, axis=0)
    if isinstance(data, list):
        return [data[row] for row in rows.tolist()]
    if isinstance(data, Mapping):
        return {name: take(values, rows) for name, values in data.items()}
    return data[rows] if is_sparse(data) else wrapped(data)[rows].to_native()


def joined(parts: Sequence[Container]) -> Container:
    """The rows of several containers, end to end, in their type if they share one."""
    first = parts[0]
    if len({type(part) for part in parts}) > 1 or isinstance(first, np.ndarray):
        arrays = [as_array("a sample", part) for part in parts]
        if len({array.shape[1:] for array in arrays}) > 1:
            shapes = listed(array.shape for array in arrays)
            raise InputError(f"The samples have the shapes {shapes}. Give them the same columns.")
        return np.concatenate(arrays)
    if isinstance(first, list):
        return [item for part in parts for item in part]
    if is_table(first) and any(
        set(column_names(part)) != set(column_names(first)) for part in parts
    ):
        raise InputError("The samples have different column names. Give them the same columns.")
    if isinstance(first, Mapping):
        return {name: joined([part[name] for part in parts]) for name in first}
    if is_pandas(first):
        return sys.modules["pandas"].concat(parts, ignore_index=True)
    if is_table(first):
        return like(first, {name: joined([part[name] for part in parts]) for name in first.columns})
    return like(first, np.concatenate(parts))


def like(data: Container, values: Any) -> Container:
    """An array, or for a table a dict of columns, in the type of `data`."""
    if is_plain(data):
        return values.tolist() if isinstance(data, list) else values
    import narwhals

    library = narwhals.get_native_namespace(wrapped(data))
    if is_table(data):
        return narwhals.from_dict(values, backend=library).to_native()
    return narwhals.new_series(data.name, values, backend=library).to_native()


def with_column(table: Container, name: Any, values: Container) -> Container:
    """A copy of the table with one column replaced."""
    if isinstance(table, Mapping):
        return {**table, name: values}
    if isinstance(table, np.ndarray):
        table = table.copy()
        table[:, name] = values
        return table
    if is_pandas(table):
        table = table.copy(deep=False)
        table[name] = getattr(values, "array", values)  # by position, not by index
        return table
    values = like(table[name], values) if is_plain(values) else values
    return wrapped(table).with_columns(wrapped(values)).to_native()


def column_names(table: Container) -> list[Any]:
    if isinstance(table, Mapping):
        return list(table)
    names = list(table.columns if is_pandas(table) else wrapped(table).columns)
    if len(set(names)) < len(names):
        repeated = {name for name in names if names.count(name) > 1}
        raise InputError(f"Several columns are named {listed(repeated)}. Rename or drop them.")
    return names


def column(table: Container, name: Hashable, argument: str) -> Container:
    """The column that `argument` names."""
    if not is_table(table):
        raise InputError(
            f"{argument} names the column {shown(name)}, but the data has no column names. "
            "Give a data frame, or the values themselves."
        )
    if name not in (table if isinstance(table, Mapping) else table.columns):
        raise InputError(
            f"{argument} names {shown(name)}, which is not a column. "
            + suggestion(name, column_names(table))
        )
    return table[name]


def without(table: Container, names: Collection[Hashable]) -> Container:
    if not names:
        return table
    if isinstance(table, Mapping):
        return {name: values for name, values in table.items() if name not in names}
    return wrapped(table).drop(list(names)).to_native()


def as_array(argument: str, data: Container) -> Array:
    """The data as an array. Lists that hold text keep their items as they are."""
    if isinstance(data, np.ndarray):
        return data
    if not isinstance(data, list):
        return np.asarray(data)
    if isinstance(data[0], str):
        return np.array(data, dtype=object)
    try:
        array = np.asarray(data)
    except ValueError:
        raise InputError(f"The rows of {argument} differ in length. Make them equal.") from None
    return np.array(data, dtype=object) if array.dtype.kind in "US" else array
