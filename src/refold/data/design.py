"""The structure of the rows, resolved once for every scheme to read."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np

from refold.data.containers import accept, column, is_table, n_rows, same_rows, take
from refold.data.errors import InputError, shown
from refold.data.labels import Labels, encode
from refold.data.types import ColumnLike, Container, Floats, Ints
from refold.data.values import complete_rows, numbers

_YEAR_FIRST = re.compile(r"(1[5-9]|2[01])\d\d($|[-/. ]?([QW]\d|0[1-9]|1[0-2]))")


@dataclass(frozen=True, eq=False)
class Design:
    """Rows stay in the input's order; the codes of `time` rise with time."""

    n_rows: int
    groups: Labels | None = None
    strata: Labels | None = None
    time: Labels | None = None
    by: Labels | None = None
    weights: Floats | None = None

    def take(self, rows: Ints) -> "Design":
        groups, strata, time, by = (
            None if labels is None else labels.take(rows)
            for labels in (self.groups, self.strata, self.time, self.by)
        )
        weights = None if self.weights is None else self.weights[rows]
        return Design(len(rows), groups, strata, time, by, weights)


def named_columns(data: Container, roles: Mapping[str, ColumnLike]) -> dict[str, Hashable]:
    """The roles that were given as the name of a column, with that name."""
    scalar = (str, int) if is_table(data) else str
    return {role: value for role, value in roles.items() if isinstance(value, scalar)}


def role_column(data: Container, role: str, value: ColumnLike) -> tuple[str, Container]:
    """What messages call a role such as `groups`, and its values."""
    if named_columns(data, {role: value}):
        return f"{role} (column {shown(value)})", column(data, value, role)
    return role, accept(role, value)


def resolve_design(
    data: Container,
    used: Mapping[str, Container],
    roles: Mapping[str, ColumnLike],
    nan_policy: str,
) -> tuple[Design, Ints | None, tuple[str, ...]]:
    """The design, the rows kept (None for all), and notes.

    `used` holds the other columns that must be complete, under the names that messages use.
    """
    given = {
        role: role_column(data, role, value) for role, value in roles.items() if value is not None
    }
    same_rows({"the data": data, **dict(given.values())})
    kept, notes = complete_rows({**used, **dict(given.values())}, nan_policy)
    if kept is not None:
        given = {role: (what, take(values, kept)) for role, (what, values) in given.items()}
    weights = _weights(*given.pop("weights"), kept) if "weights" in given else None
    labels = {role: encode(what, values) for role, (what, values) in given.items()}
    if "time" in labels:
        _check_time(given["time"][0], labels["time"], given["time"][1])
    size = n_rows(data) if kept is None else len(kept)
    return Design(size, weights=weights, **labels), kept, notes


def _weights(what: str, values: Container, kept: Ints | None) -> Floats:
    weights = numbers(what, values).astype(np.float64)
    if weights.ndim != 1:
        raise InputError(f"{what} has the shape {weights.shape}. Give one column.")
    if weights.min() < 0 or weights.max() == 0:
        row = int(weights.argmin())
        raise InputError(
            f"{what} has {shown(weights[row])} in row {row if kept is None else kept[row]}. "
            "Weights cannot be negative, and some must be positive."
        )
    return weights


def _check_time(what: str, time: Labels, values: Container) -> None:
    """Text sorts by spelling, which is the order of time only for year-first fixed widths."""
    ordered = str(getattr(values, "dtype", "")).startswith(("category", "Enum"))
    if ordered or not isinstance(time.levels[0], str):
        return
    width = len(time.levels[0])
    for level in time.levels:
        if len(level) != width or not _YEAR_FIRST.match(level):
            raise InputError(
                f"{what} has the text {shown(level)}, whose order in time is not clear. "
                "Convert the column to dates or numbers, or write dates as 2024-01-31."
            )
