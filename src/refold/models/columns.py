"""A table of features, split into its numeric columns and its text columns."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from refold.data.containers import as_floats, column_names, is_all_numbers, is_table, n_rows
from refold.data.errors import InputError, in_column
from refold.data.kinds import Kind, kind_of
from refold.data.labels import Labels, encode
from refold.data.messages import keyword, row_numbers
from refold.data.types import Container, Floats
from refold.data.values import has_finite_sum, missing_rows, numbers
from refold.engine.run import map_in_parts

# A text column with more levels than this, and nearly one for each row, is an ID.
_ID_LEVELS, _ID_SHARE = 1000, 0.9
_LARGE_BYTES = 2**26  # a smaller array is read sooner than threads start


@dataclass(frozen=True, eq=False)
class Columns:
    """A table as its numeric columns, side by side, and its text columns by position."""

    names: list[str]
    numeric: Floats
    text: dict[int, Labels]

    def take(self, rows: Any) -> "Columns":
        text = {position: labels.take(rows) for position, labels in self.text.items()}
        return Columns(self.names, self.numeric[rows], text)


def read_columns(X: Container, check: bool = True) -> Columns:
    """Split a frame or a 2-D array. `check` refuses missing and infinite cells."""
    keys = column_names(X) if is_table(X) else range(X.shape[1])
    names, numeric = names_of(keys) if is_table(X) else list(_numbered(len(keys))), X
    text: dict[int, Labels] = {}
    if not is_all_numbers(X):
        cells = [X[key] if is_table(X) else X[:, key] for key in keys]
        numeric = np.empty((len(cells), n_rows(X))).T
        for position, values in enumerate(cells):
            what = in_column(keyword("X"), names[position])
            # Dates would be a level each, which nobody means, so `numbers` refuses them.
            if not is_categorical(values, what):
                numeric[:, position - len(text)] = numbers(what, values)
            else:
                refuse_missing(what, values)
                text[position] = encode(what, values)
        numeric = numeric[:, : len(cells) - len(text)]
    numeric = as_floats(numeric)
    if check and not is_large_and_finite(numeric) and missing_rows("X", numeric) is not None:
        for name, values in zip(np.delete(names, list(text)), numeric.T, strict=True):
            refuse_missing(in_column(keyword("X"), name), values)
    return Columns(names, numeric, text)


def is_large_and_finite(X: Container) -> bool:
    """Whether X is an array that is worth checking on threads, and all its cells are finite."""
    if type(X) is not np.ndarray or X.dtype.kind != "f" or X.ndim != 2 or X.nbytes < _LARGE_BYTES:
        return False
    lines = X.T if X.flags.f_contiguous else X
    parts = map_in_parts(lambda at: has_finite_sum(lines[at]), len(lines), lines[0].nbytes)
    return all(parts)


def is_categorical(values: Container, what: str = "A column") -> bool:
    """Whether a column holds text or categories, which a model needs as indicators."""
    return kind_of(what, values) in (Kind.TEXT, Kind.CATEGORY, Kind.ORDERED)


def names_of(keys: Iterable[Any]) -> list[str]:
    """The columns' names, with "x0", "x1" and so on for numbered ones."""
    return [key if isinstance(key, str) else f"x{key}" for key in keys]


@lru_cache(maxsize=1)
def _numbered(count: int) -> tuple[str, ...]:
    """The names of an array's columns. Making thousands takes as long as a fit to few rows."""
    return tuple(names_of(range(count)))


def refuse_missing(what: str, values: Container) -> None:
    missing = missing_rows(what, values)
    if missing is not None:
        raise InputError(
            f"{what} has a missing value (NaN) in {row_numbers([missing.argmax()])}. Fill it in, "
            "or drop the row."
        )


def is_id(labels: Labels) -> bool:
    """Whether a text column names the rows, and so cannot predict new ones."""
    return labels.n_levels > max(_ID_LEVELS, _ID_SHARE * len(labels.codes))
