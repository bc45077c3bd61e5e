"""Counting, selecting and naming the rows and columns of whatever type the user gave.

A library is imported only when its objects are met, and so is loaded already.
"""

import os
import re
import sys
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from refold.data import storage
from refold.data.errors import InputError, in_column, listed, shown, suggestion
from refold.data.limits import ROWS, within_limit
from refold.data.messages import keyword
from refold.data.storage import is_arrow, is_pandas, is_polars, type_name, with_common_type, wrapped
from refold.data.types import Array, Container, Ints

_BY_POSITION = "<position>"  # names the index of a series made from values that had none
_PLAIN = np.ndarray | list | Mapping  # the containers that need no library of data frames
_RARE_TYPE = re.compile("[Dd]ecimal|Int128|_view")  # types that NumPy and most models cannot take

# For a file's name that was given as data. pandas' default engine for Excel may not be installed.
_READERS = {
    ".csv": "read_csv(name)",
    ".parquet": "read_parquet(name)",
    **dict.fromkeys((".xlsx", ".xls", ".ods"), 'read_excel(name, engine="calamine")'),
}


def is_sparse(data: Container) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(data)


def is_partitioned(data: Container) -> bool:
    """Whether the data is a Dask collection or a folder, which may be larger than memory."""
    if isinstance(data, str | os.PathLike):
        return os.path.isdir(data)  # noqa: PTH112 (Path.is_dir raises on text too long for a name)
    return hasattr(type(data), "__dask_graph__")  # a frame would look for a column of that name


def is_table(data: Container) -> bool:
    """Whether the data has named columns: a frame, or a dict of columns."""
    if type(data) is np.ndarray:  # the commonest, and a test against Mapping is slow
        return False
    if is_pandas(data) or is_polars(data):  # asking polars for its `columns` makes every name
        return len(data.shape) == 2
    if isinstance(data, Mapping):
        return not is_sparse(data)  # one sparse format is a dict
    n_dimensions = getattr(data, "ndim", 0) or len(getattr(data, "shape", ()))
    return n_dimensions == 2 and hasattr(data, "columns")


def accept(argument: str, data: Any) -> Container:
    """The data as a container whose rows can be counted and selected."""
    if is_partitioned(data):
        takers = "the bootstrap of sums and K-fold cross-validation of Linear"
        remedy = keyword("in_memory", text="Load it into memory first.")
        raise InputError(f"{argument} is partitioned, which only {takers} can take. {remedy}")
    if isinstance(data, np.ndarray):
        data = as_array(argument, data)
    elif is_pandas(data) or is_polars(data):
        data = _with_common_types(data)
    elif is_sparse(data):
        data = data.tocsr()
    elif isinstance(data, str | PurePath) and PurePath(data).suffix.lower() in _READERS:
        reader = _READERS[PurePath(data).suffix.lower()]
        raise InputError(f"{argument} is the name of a file. Read it first, with pandas.{reader}.")
    elif isinstance(data, Mapping):
        data = {name: accept(f"column {shown(name)}", values) for name, values in data.items()}
        same_rows({f"column {shown(name)}": values for name, values in data.items()})
    elif isinstance(data, Sequence) and not isinstance(data, str | bytes):
        within_limit(f"The length of {argument}", len(data), ROWS, "Use a sample of the rows.")
        data = data if isinstance(data, list) else list(data)
    elif hasattr(data, "ngroups"):
        by, groups = keyword("by", text="by="), keyword("groups", text="groups=")
        raise InputError(f"{argument} is grouped. Give the whole table, with {by} or {groups}.")
    else:
        data = _frame_or_series(data)
    if not getattr(data, "shape", ()) and not isinstance(data, list | Mapping):
        is_lazy = hasattr(data, "collect")
        remedy = "Call .collect() first." if is_lazy else "Load its rows into one of these."
        raise InputError(f"{argument} is not a list, array, series or frame. {remedy}")
    if (count := n_rows(data)) == 0:
        raise InputError(f"{argument} is empty. Give at least one row.")
    within_limit(f"The length of {argument}", count, ROWS, "Use a sample of the rows.")
    return data


def _frame_or_series(data: Any) -> Container:
    """A frame or series with its rare column types cast, or anything else as an array."""
    if is_arrow(data) and hasattr(data, "column_names"):
        data = sys.modules["pyarrow"].table(data)  # it may be a single batch
        column_names(data)  # refuses repeated names
    elif is_arrow(data) and hasattr(data, "null_count"):
        import pandas

        data = pandas.arrays.ArrowExtensionArray(data)
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.Index | pandas.api.extensions.ExtensionArray):
        if isinstance(data.dtype, np.dtype):
            return np.asarray(data)
        # An array would lose the order of categories, and the zone of times.
        data = pandas.Series(data).rename_axis(_BY_POSITION)
    if not is_pandas(data):
        found = wrapped(data)
        if not hasattr(found, "to_native"):
            return np.asarray(data)
        if type(found).__name__ not in ("DataFrame", "Series"):
            return found
        data = found.to_native()
    return _with_common_types(data)


def _with_common_types(data: Container) -> Container:
    if not is_table(data):
        return with_common_type(data) if type_name(data) else data
    types = column_types(data)
    # polars hashes its types in Python, and their classes tell enough.
    kinds = set(map(type, types) if is_polars(data) else types)
    foreign = (kind for kind in kinds if not isinstance(kind, np.dtype))
    if rare := {kind for kind in foreign if _RARE_TYPE.search(str(kind))}:
        for name, dtype in zip(column_names(data), types, strict=True):
            if dtype in rare or type(dtype) in rare:
                data = with_column(data, name, with_common_type(data[name]))
    return data


def framed(argument: str, data: Container) -> Container:
    """A dict of columns as a pandas frame, for models. Anything else stays as it is."""
    if not (isinstance(data, Mapping) and is_table(data)):
        return data
    import pandas

    columns = accept(argument, data)
    for name, values in columns.items():
        if is_pandas(values):
            columns[name] = values if _has_index(values) else values.array
        elif type_name(values) in ("Categorical", "Enum"):
            (codes, levels, _), is_ordered = storage.categories(values), storage.is_ordered(values)
            order = levels if is_ordered else np.sort(levels)
            categorical = pandas.Categorical.from_codes(codes, levels, is_ordered)
            columns[name] = categorical.reorder_categories(order)
        else:
            columns[name] = as_array(in_column(argument, name), values)
        if len(shape := columns[name].shape) != 1:
            raise InputError(f"Column {shown(name)} has the shape {shape}. Give one column.")
    return pandas.DataFrame(columns)


def n_rows(data: Container) -> int:
    if (shape := getattr(data, "shape", None)) is not None:
        return int(shape[0])
    return n_rows(next(iter(data.values()), [])) if isinstance(data, Mapping) else len(data)


def same_rows(inputs: Mapping[str, Container]) -> None:
    """Refuse inputs that differ in length or, for pandas, in index."""
    if len(inputs) < 2:
        return
    names, lengths = list(inputs), list(map(n_rows, inputs.values()))
    for name, length in zip(names, lengths, strict=True):
        if length != lengths[0]:
            sizes = f"{names[0]} has {lengths[0]:,} rows but {name} has {length:,}"
            raise InputError(f"{sizes}. Give one value for each row.")
    indexed = [name for name in names if _has_index(inputs[name])]
    for name in indexed[1:]:
        if not inputs[name].index.equals(inputs[indexed[0]].index):
            raise InputError(
                f"The pandas indexes of {indexed[0]} and {name} disagree, so their rows may "
                "not match. Align them with .loc, or use .to_numpy() to match by position."
            )


def _has_index(data: Container) -> bool:
    """Whether the rows have a pandas index that the user gave them."""
    return is_pandas(data) and data.index.name != _BY_POSITION


def take(data: Container, rows: Ints) -> Container:
    """A copy of these rows, in the type that was given."""
    if isinstance(data, np.ndarray) or is_pandas(data):
        return data.take(rows, axis=0)
    if isinstance(data, list):
        return [data[row] for row in rows.tolist()]
    if isinstance(data, Mapping):
        return {name: take(values, rows) for name, values in data.items()}
    return data[rows] if is_sparse(data) or is_polars(data) else wrapped(data)[rows].to_native()


def joined(parts: Sequence[Container]) -> Container:
    """The rows of several containers, end to end, in their type if they share one."""
    first, are_alike = parts[0], len({type(part) for part in parts}) == 1
    if all(map(is_table, parts)):
        names = column_names(first)
        if any(set(column_names(part)) != set(names) for part in parts):
            raise InputError("The samples have different column names. Give them the same columns.")
        if not (are_alike and is_pandas(first)):
            columns = {name: joined([part[name] for part in parts]) for name in names}
            return like(first, columns) if are_alike else columns
    if not are_alike or isinstance(first, np.ndarray) or is_sparse(first):
        return _joined_arrays(parts)
    if isinstance(first, list):
        return [item for part in parts for item in part]
    if is_pandas(first):
        return sys.modules["pandas"].concat(parts, ignore_index=True).rename_axis(_BY_POSITION)
    if any(wrapped(part).dtype != wrapped(first).dtype for part in parts):
        cells = _joined_arrays(parts)
        return cells if cells.dtype == object else like(first, cells)
    import narwhals

    frame = narwhals.concat([wrapped(part).alias("").to_frame() for part in parts])
    return frame[""].alias(getattr(first, "name", "")).to_native()


def _joined_arrays(parts: Sequence[Container]) -> Array:
    arrays = [as_array("a sample", part) for part in parts]
    if len({array.shape[1:] for array in arrays}) > 1:
        shapes = listed(array.shape for array in arrays)
        raise InputError(f"The samples have the shapes {shapes}. Give them the same columns.")
    kinds = {array.dtype.kind for array in arrays}
    if len(kinds) > 1 and not kinds <= set("biuf"):  # NumPy would turn the numbers into text
        arrays = [np.fromiter(array.flat, object).reshape(array.shape) for array in arrays]
    return np.concatenate(arrays)


def like(data: Container, values: Any) -> Container:
    """An array, or for a table a dict of columns, in the type of `data`."""
    if isinstance(data, _PLAIN):
        return values.tolist() if isinstance(data, list) else values
    import narwhals

    library = narwhals.get_native_namespace(wrapped(data))
    if is_table(data):
        return narwhals.from_dict(values, backend=library).to_native()
    return narwhals.new_series(wrapped(data).name, values, backend=library).to_native()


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
    values = like(table[name], values) if isinstance(values, _PLAIN) else values
    return wrapped(table).with_columns(wrapped(values).alias(name)).to_native()


def column_names(table: Container) -> list[Any]:
    """The names of a table's columns, which must all differ."""
    names = table.columns.tolist() if is_pandas(table) else list(_names(table))
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise InputError(f"Several columns are named {listed(repeated)}. Rename or drop them.")
    return names


def column_types(frame: Container) -> list[Any]:
    """The type of each of a frame's columns, as its own library gives it."""
    return list(frame.schema.types if is_arrow(frame) else frame.dtypes)


def _names(table: Container) -> Collection[Any]:
    if isinstance(table, Mapping):
        return table
    return table.column_names if is_arrow(table) else table.columns


def is_all_numbers(X: Container) -> bool:
    """Whether a 2-D array or a table converts to floats in one call, by `as_floats`."""
    if not is_table(X):
        return X.dtype.kind in "biuf"
    if isinstance(X, Mapping):
        return False  # its columns must be put side by side
    if is_pandas(X):
        kinds = set(column_types(X))
        return all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in kinds)
    kinds = set(map(type, column_types(X) if is_polars(X) else wrapped(X).schema.dtypes()))
    return all(kind.is_float() or kind.is_integer() for kind in kinds)


def as_floats(X: Container) -> Array:
    """Such an array or table as float64. A frame's own method is the quicker."""
    return np.asarray(X.to_numpy() if is_polars(X) or is_pandas(X) else X, dtype=np.float64)


def column_suggestion(name: object, names: Collection[Any]) -> str:
    """The sentences that end a message about an unknown column."""
    hint = suggestion(name, names)
    # pandas names a column so when its header is blank, as are the cells beside a title.
    if 2 * sum(str(known).startswith("Unnamed: ") for known in names) > len(names):
        hint += (
            " A title may have been read as the header. Read the file again with skiprows= the "
            "number of rows above the real header."
        )
    return hint


def column(table: Container, name: Hashable, argument: str) -> Container:
    """The column that `argument` names."""
    if not is_table(table):
        raise InputError(
            f"{argument} names the column {shown(name)}, but the data has no column names. "
            "Give a data frame, or the values themselves."
        )
    if name not in _names(table):
        hint = column_suggestion(name, column_names(table))
        raise InputError(f"{argument} names {shown(name)}, which is not a column. {hint}")
    values = table[name]
    if is_pandas(table) and is_table(values):
        raise InputError(f"Several columns are named {shown(name)}. Rename or drop them.")
    has_rows = isinstance(values, list) and isinstance(values[0], list | tuple)
    is_wide = isinstance(values, np.ndarray) and values.size != len(values)
    if has_rows or is_wide or is_table(values):
        raise InputError(f"Column {shown(name)} has several values in each row. Give it one.")
    return values


def without(table: Container, names: Collection[Hashable]) -> Container:
    """The table without these columns."""
    if not names:
        return table
    if isinstance(table, Mapping):
        return {name: values for name, values in table.items() if name not in names}
    if is_pandas(table):
        return table.drop(columns=list(names))
    return wrapped(table).drop(list(names)).to_native()


def as_array(argument: str, data: Container) -> Array:
    """The data as an array. Lists that hold text keep their items as they are."""
    if type(data) is np.ndarray and data.dtype.kind != "T":
        return data
    if isinstance(data, np.ma.MaskedArray):
        return _unmasked(data)
    if isinstance(data, np.ndarray):
        return data.astype(object) if data.dtype.kind == "T" else np.asarray(data)
    if is_pandas(data) and data.ndim == 1 and isinstance(data.dtype, np.dtype):
        return np.asarray(data.values)  # several times quicker than NumPy's own conversion
    if is_sparse(data):
        raise InputError(f"{argument} is a sparse matrix, which only models take. Use .toarray().")
    if not isinstance(data, list):
        return storage.cells_of(data) if type_name(data) else np.asarray(data)
    if data and isinstance(data[0], str):
        return np.fromiter(data, object, len(data))
    try:
        array = np.asarray(data)
    except ValueError:
        raise InputError(f"The rows of {argument} differ in length. Make them equal.") from None
    # NumPy would turn numbers among text into text, and round large integers beside a NaN.
    is_rounded = array.dtype == float and np.isnan(array).any() and (abs(array) >= 2**53).any()
    return np.array(data, dtype=object) if array.dtype.kind in "US" or is_rounded else array


def _unmasked(data: np.ma.MaskedArray) -> Array:
    """Masked cells become missing ones."""
    cells, mask = np.asarray(data.data), np.ma.getmaskarray(data)
    if cells.dtype.names or not mask.any():
        return cells
    if cells.dtype.kind in "mM":
        return np.where(mask, np.array("NaT", cells.dtype), cells)
    if cells.dtype.kind in "bf" or (cells.dtype.kind in "iu" and (np.abs(cells) < 2**53).all()):
        return np.where(mask, np.nan, cells)
    return np.where(mask, np.array(None), cells.astype(object))
