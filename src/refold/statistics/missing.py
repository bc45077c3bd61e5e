"""Under nan_policy="omit", each statistic uses the rows that are complete for it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from refold.data.containers import accept, as_array, column_names, is_table
from refold.data.errors import listed
from refold.data.roles import reserved_columns
from refold.data.types import ColumnLike, Container
from refold.data.values import complete_rows, missing_rows
from refold.statistics.observations import columns_to_check, parts_of
from refold.statistics.request import NamedStatistic, columns_used
from refold.statistics.syntax import Unnamed, names_in, renamed

_MOST_NOTES = 8


def on_same_rows(
    data: Any, requests: list[NamedStatistic], roles: Mapping[str, ColumnLike], nan_policy: str
) -> list[list[NamedStatistic]]:
    """The statistics in order, cut into runs that miss the same rows."""
    if nan_policy != "omit":
        return [requests]
    parts = [accept("data", part) for part in parts_of(data)]

    def used(own: list[NamedStatistic]) -> list[dict[str, Container]]:
        return [columns_to_check("data", part, columns_used(own), roles) for part in parts]

    def kept(request: NamedStatistic) -> list[bytes | None]:
        found = (complete_rows(columns, nan_policy)[0] for columns in used([request]))
        return [None if rows is None else rows.tobytes() for rows in found]

    if all(missing_rows(*own) is None for part in used(requests) for own in part.items()):
        return [requests]
    columns, several = _free_columns(parts[0], roles), len(requests) > 1
    spelled = [own for request in requests for own in _by_column(request, columns, several)]
    runs = [list(run) for _, run in groupby(spelled, kept)]
    return runs if len(runs) > 1 else [requests]


def _free_columns(data: Container, roles: Mapping[str, ColumnLike]) -> list[Hashable]:
    if is_table(data):
        reserved = reserved_columns(data, roles)
        return [name for name in column_names(data) if name not in reserved]
    shape = as_array("data", data).shape
    return [f"x{number}" for number in range(shape[1] if len(shape) == 2 else 0)]


def _by_column(
    request: NamedStatistic, columns: list[Hashable], several: bool
) -> list[NamedStatistic]:
    """A bare name such as "mean" as one statistic for each column."""
    tree = request.what
    if callable(tree) or Unnamed.EACH not in names_in(tree) or len(columns) < 2:
        return [request]
    return [
        replace(
            request,
            label=f"{request.label}({name})" if several else str(name),
            what=renamed(tree, {Unnamed.EACH: name}),
        )
        for name in columns
    ]


def notes_by_name(
    names: Sequence[Sequence[str]], notes: Sequence[Sequence[str]]
) -> tuple[str, ...]:
    """The notes of several analyses. One that is not shared says which outputs it concerns."""
    concerned: dict[str, list[str]] = {}
    for own_names, own_notes in zip(names, notes, strict=True):
        for note in dict.fromkeys(own_notes):
            concerned.setdefault(note, []).extend(own_names)
    total = sum(map(len, names))
    found = [
        note if len(own) == total else f"{listed(own, 5)}: {note}"
        for note, own in concerned.items()
    ]
    if len(found) > _MOST_NOTES + 4:
        return (*found[:_MOST_NOTES], f"{len(found) - _MOST_NOTES:,} more notes.")
    return tuple(found)
