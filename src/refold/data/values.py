"""Reading a column's cells: which are missing, and what numbers they hold."""

import sys
from collections.abc import Mapping
from decimal import Decimal
from typing import NoReturn, get_args

import numpy as np

from refold.data.choices import NanPolicy
from refold.data.containers import as_array, column, column_types, is_sparse, with_column
from refold.data.errors import InputError, in_column, one_of, shown
from refold.data.kinds import Kind, is_missing, is_numeric, kind_of_class
from refold.data.messages import keyword, row_numbers
from refold.data.storage import as_series, is_pandas, type_name
from refold.data.types import Array, Container, Ints, Mask

_FEW_CELLS = 2**14  # up to here, a temporary mask costs less than setting up a sum
_NAN_POLICIES = get_args(NanPolicy)


def missing_rows(what: str, data: Container) -> Mask | None:
    """The rows with a missing cell, or None if there are none. Infinities are refused."""
    if is_sparse(data):
        is_complete = np.isfinite(data.data).all()
        return None if is_complete else missing_rows(what, np.asarray(abs(data).sum(axis=1)))
    name = type_name(data)
    if name in ("Float16", "Float32", "Float64"):  # where NaN is missing as well as null
        missing = _missing_cells(what, as_series(data).to_numpy())
    elif name in (None, "Object", "Unknown"):
        missing = _missing_cells(what, as_array(what, data))
    elif is_pandas(data):
        missing = np.asarray(data.array.isna())
    else:
        series = as_series(data)
        missing = series.is_null().to_numpy() if series.null_count() else None
    if missing is None or not missing.any():
        return None
    return np.asarray(missing.reshape(len(missing), -1).any(axis=1))


def _missing_cells(what: str, cells: Array) -> Mask | None:
    """Which cells are missing, or None if it is quickly plain that none is."""
    if cells.dtype.kind == "O":
        classes = set(map(type, cells.flat))
        if classes <= {str, int, bool}:
            return None
        if "pandas" in sys.modules and np.ma.core.MaskedConstant not in classes:
            return np.asarray(sys.modules["pandas"].isna(cells))  # the same, but compiled
        return np.vectorize(is_missing, otypes=[bool])(cells)
    if cells.dtype.kind in "mM":
        return np.isnat(cells)
    if cells.dtype.kind != "f":
        return None
    if cells.size <= _FEW_CELLS and np.isfinite(cells).all():
        return None
    if has_finite_sum(cells):
        return None
    _refuse_infinite(what, cells)
    return np.isnan(cells)


def has_finite_sum(cells: Array) -> bool:
    """Whether the sum is finite, which shows that every cell is, with no temporary array."""
    with np.errstate(all="ignore"):
        return bool(np.isfinite(np.einsum(cells, range(cells.ndim), ())))


def _refuse_infinite(what: str, cells: Array) -> None:
    if len(infinite := np.argwhere(np.isinf(cells))):
        place = _place(infinite[0])
        raise InputError(f"{what} has an infinite value in {place}. Correct it or remove the row.")


def _place(position: Ints) -> str:
    """Where a cell is, for a message: its row and, in a 2-D array, its column."""
    return row_numbers(position[:1]) + "".join(f", column {index}" for index in position[1:])


def complete_rows(
    inputs: Mapping[str, Container], nan_policy: str, weightless: Mask | None = None
) -> tuple[Ints | None, tuple[str, ...]]:
    """The rows to keep under `nan_policy` (None for all), and a note on those dropped.

    Rows that are `weightless` are dropped whatever they hold.
    """
    one_of("nan_policy", nan_policy, _NAN_POLICIES)
    dropped = None
    for what, data in inputs.items():
        missing = missing_rows(what, data)
        if missing is not None and weightless is not None:
            missing = missing & ~weightless
        if missing is None or not missing.any():
            continue
        if nan_policy == "raise":
            _refuse_missing(what, data, np.flatnonzero(missing))
        dropped = missing if dropped is None else dropped | missing
    notes = []
    if dropped is not None:
        notes.append(f"Dropped {dropped.sum():,} of {len(dropped):,} rows with missing values.")
    if weightless is not None:
        notes.append(f"Dropped {weightless.sum():,} of {len(weightless):,} rows with no weight.")
        dropped = weightless if dropped is None else dropped | weightless
    if dropped is None:
        return None, ()
    if dropped.all():
        raise InputError("Every row has a missing value. Leave out the columns that are empty.")
    return np.flatnonzero(~dropped), tuple(notes)


def _refuse_missing(what: str, data: Container, rows: Ints) -> NoReturn:
    place = row_numbers(rows, say_origin=True)
    if len(rows) == 1 and isinstance(data, np.ndarray) and data.ndim == 2:
        cell = np.argwhere(_missing_cells(what, data))[0]  # type: ignore[arg-type]
        place = f"{_place(cell)} (counting from 0)"
    remedy = f"Fill it in, or drop such rows with {keyword('nan_policy', 'omit')}."
    raise InputError(f"{what} has a missing value in {place}. {remedy}")


def numbers(what: str, data: Container) -> Array:
    """The cells as a numeric array. Integers stay integers, so that large ones stay exact."""
    cells = as_array(what, data)
    if cells.dtype.kind in "biuf":
        if type_name(data) in ("Categorical", "Enum"):  # which `missing_rows` takes for labels
            _refuse_infinite(what, cells)
        return cells
    if cells.dtype.kind in "mMcV":
        raise InputError(f"{what} holds {cells.dtype} values. Convert them to real numbers.")
    if not is_numeric(cells):
        present = (at for at, cell in np.ndenumerate(cells) if not is_missing(cell))
        wrong = [at for at in present if kind_of_class(type(cells[at])) is not Kind.NUMBER]
        # Among numbers stored as text, the stray word is the cell to show.
        worst = next((at for at in wrong if not _spells_number(cells[at])), wrong[0])
        found = f"{shown(cells[worst])} in {_place(np.array(worst))}"
        remedy = "Convert it to numbers."
        labels = {str(cells[at]) for at in wrong}
        if len(wrong) == cells.size and len(labels) == 2 and not _spells_number(cells[worst]):
            remedy += f" Comparing it with a label, as in == {shown(max(labels))}, gives 1 and 0."
        raise InputError(f"{what} must hold numbers, but has {found}. {remedy}")
    classes, missing = set(map(type, cells.flat)), _missing_cells(what, cells)
    if missing is not None and missing.any():
        cells = np.where(missing, np.nan, cells)
    elif len(classes) == 1 and (only := np.dtype(next(iter(classes)))).kind in "bf":
        cells = cells.astype(only)  # booleans and float32 stay what they are
    try:
        floats = cells.astype(np.float64) if cells.dtype == object else cells
    except OverflowError:
        raise InputError(f"{what} has a number past 1e308. Divide it by a constant.") from None
    _refuse_infinite(what, floats)
    if cells.dtype == object and (np.abs(floats) < 2**63).all() and not (floats % 1).any():
        return cells.astype(np.int64)
    return floats


def without_decimals(X: Container) -> Container:
    """Features with pandas's columns of Python decimals as floats, which every model takes."""
    if is_pandas(X) and X.ndim == 2 and np.dtype(object) in set(column_types(X)):
        for at in (at for at, dtype in enumerate(column_types(X)) if dtype == np.dtype(object)):
            cells = column(X, name := X.columns[at], "X").to_numpy()
            if Decimal in set(map(type, cells)) and is_numeric(cells):
                X = with_column(X, name, numbers(in_column(keyword("X"), name), cells))
    return X


def _spells_number(cell: object) -> bool:
    """Whether a cell is a plain number stored as text."""
    return str(cell).strip().lstrip("+-").replace(".", "", 1).isdigit()
