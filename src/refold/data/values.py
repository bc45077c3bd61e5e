"""Reading a column's cells: which are missing, and whether they are numbers."""

from collections.abc import Mapping
from decimal import Decimal
from numbers import Integral, Real

import numpy as np

from refold.data.containers import as_array, is_pandas, is_plain, is_sparse, wrapped
from refold.data.errors import InputError, listed, one_of, shown
from refold.data.types import Array, Container, Ints, Mask

_NUMBER = (Real, Decimal, np.bool_)


def _is_missing(cell: object) -> bool:
    # pandas's NA is neither equal nor unequal to itself.
    return cell is None or type(cell).__name__ == "NAType" or bool(cell != cell)


def missing_rows(what: str, data: Container) -> Mask | None:
    """The rows with a missing cell, or None if there are none. Infinities are refused."""
    if is_sparse(data):
        if np.isfinite(data.data).all():
            return None
        return missing_rows(what, np.asarray(abs(data).sum(axis=1)))
    if is_pandas(data) and getattr(data, "dtype", np.dtype(float)).kind == "O":
        missing = data.isna().to_numpy()
    elif not (is_plain(data) or is_pandas(data) or wrapped(data).dtype.is_float()):
        missing = wrapped(data).is_null().to_numpy()
    else:
        missing = _missing_cells(what, as_array(what, data))
    if missing is None or not missing.any():
        return None
    return missing.reshape(len(missing), -1).any(axis=1)


def _missing_cells(what: str, cells: Array) -> Mask | None:
    if cells.dtype.kind == "O":
        if set(map(type, cells.flat)) <= {str, int, bool}:
            return None
        return np.vectorize(_is_missing, otypes=[bool])(cells)
    if cells.dtype.kind in "mM":
        return np.isnat(cells)
    if cells.dtype.kind != "f":
        return None
    with np.errstate(all="ignore"):
        # One pass with no temporary array settles the usual case.
        if np.isfinite(np.einsum(cells, range(cells.ndim), ())):
            return None
    _refuse_infinite(what, cells)
    return np.isnan(cells)


def _refuse_infinite(what: str, cells: Array) -> None:
    infinite = np.argwhere(np.isinf(cells))
    if len(infinite):
        raise InputError(
            f"{what} has an infinite value in {_place(infinite[0])}. Correct it or remove the row."
        )


def _place(position: Ints) -> str:
    return f"row {position[0]}" + "".join(f", column {index}" for index in position[1:])


def complete_rows(
    inputs: Mapping[str, Container], nan_policy: str
) -> tuple[Ints | None, tuple[str, ...]]:
    """The rows to keep under `nan_policy` (None for all), and a note on those dropped."""
    one_of("nan_policy", nan_policy, ("raise", "omit"))
    dropped = None
    for what, data in inputs.items():
        missing = missing_rows(what, data)
        if missing is None:
            continue
        if nan_policy == "raise":
            rows = np.flatnonzero(missing)
            place = f"row{'s' * (len(rows) > 1)} {listed(rows, most=5)}"
            if len(rows) == 1 and getattr(data, "ndim", 1) == 2 and isinstance(data, np.ndarray):
                place = _place(np.argwhere(_missing_cells(what, data))[0])  # type: ignore[arg-type]
            raise InputError(
                f"{what} has a missing value in {place} (counting from 0). "
                'Fill it in, or drop such rows with nan_policy="omit".'
            )
        dropped = missing if dropped is None else dropped | missing
    if dropped is None:
        return None, ()
    if dropped.all():
        raise InputError("Every row has a missing value. Leave out the columns that are empty.")
    note = f"Dropped {dropped.sum():,} of {len(dropped):,} rows with missing values."
    return np.flatnonzero(~dropped), (note,)


def is_numeric(data: Container) -> bool:
    """Whether a column holds numbers or booleans, rather than text, categories or dates."""
    if is_pandas(data) and data.dtype != object:
        return data.dtype.kind in "biuf"
    if not (is_plain(data) or is_pandas(data)):
        dtype = wrapped(data).dtype
        return dtype.is_numeric() or dtype.is_boolean()
    cells = as_array("the data", data)
    if cells.dtype.kind == "O":
        return all(isinstance(cell, _NUMBER) or _is_missing(cell) for cell in cells.flat)
    return cells.dtype.kind in "biuf"


def numbers(what: str, data: Container) -> Array:
    """The cells as a numeric array. Integers stay integers, so that large ones stay exact."""
    cells = as_array(what, data)
    if cells.dtype.kind in "biuf":
        return cells
    if cells.dtype.kind in "mMc":
        raise InputError(f"{what} holds {cells.dtype} values. Convert them to real numbers.")
    wrong = [
        position
        for position, cell in enumerate(cells.flat)
        if not (isinstance(cell, _NUMBER) or _is_missing(cell))
    ]
    if wrong:
        # Among numbers stored as text, the stray word is the cell to show.
        worst = next((at for at in wrong if not _spells_number(cells.flat[at])), wrong[0])
        raise InputError(
            f"{what} must hold numbers, but has {shown(cells.flat[worst])} in "
            f"{_place(np.array(np.unravel_index(worst, cells.shape)))}. Convert it to numbers."
        )
    if all(isinstance(cell, Integral) and abs(int(cell)) < 2**63 for cell in cells.flat):
        return cells.astype(np.int64)
    floats = np.where(np.vectorize(_is_missing, otypes=[bool])(cells), np.nan, cells).astype(
        np.float64
    )
    _refuse_infinite(what, floats)
    return floats


def _spells_number(cell: object) -> bool:
    return str(cell).strip().lstrip("+-").replace(".", "", 1).isdigit()
