"""Under nan_policy="omit", each statistic uses the rows that are complete for it."""

from collections.abc import Hashable, Sequence
from itertools import groupby

import numpy as np

from refold.data.containers import column_names, is_table
from refold.data.errors import in_column, listed
from refold.data.messages import tagged
from refold.data.types import Array, Container
from refold.data.values import complete_rows, missing_rows
from refold.engine.run import map_in_parts
from refold.statistics.columns import DATA, Found, Names, find_columns, free_columns
from refold.statistics.gaps import with_gaps_filled
from refold.statistics.named import NamedStatistic, Statistics, columns_used, has_function, trees_in
from refold.statistics.syntax import Unnamed, names_in, renamed

_MOST_NOTES = 12
_NOTES_IF_CUT = 8  # fewer, so that "more notes" never stands for just one or two


def used_columns(
    what: str, part: Container, statistics: Statistics, skipped: Names
) -> tuple[dict[Hashable, Found], dict[str, Container]]:
    """The columns that the expressions name, and those that must be complete.

    The latter have the names that messages use, and are all the columns if there is a function.
    """
    columns = find_columns(part, columns_used(statistics), skipped)
    if is_table(part) and has_function(statistics):
        return columns, {in_column(what, name): part[name] for name in column_names(part)}
    if not is_table(part) and (has_function(statistics) or len(getattr(part, "shape", ())) != 2):
        return columns, {what: part}
    columns, checked = with_gaps_filled(columns, trees_in(statistics)), {}
    for found in columns.values():
        if len(found.names) == 1:
            checked[in_column(what, found.names[0])] = found.values
        # Thousands of columns are listed only if one pass over them all finds a fault.
        elif found.values.dtype.kind != "f" or not _are_finite(found.values):
            names = (in_column(what, name) for name in found.names)
            checked |= zip(names, found.values.T, strict=True)
    return columns, checked


def _are_finite(cells: Array) -> bool:
    parts = map_in_parts(lambda at: np.isfinite(cells[at]).all(), len(cells), cells[:1].nbytes)
    return all(parts)


def on_same_rows(
    parts: Sequence[Container], statistics: Statistics, skipped: Names, nan_policy: str
) -> list[Statistics]:
    """The statistics in order, cut into runs that miss the same rows.

    A bare name such as "mean" counts as one statistic for each column that is not `skipped`.
    """
    if nan_policy != "omit":
        return [statistics]

    def rows_kept(statistic: NamedStatistic) -> list[bytes | None]:
        used = (used_columns(DATA, part, [statistic], skipped)[1] for part in parts)
        kept = (complete_rows(columns, nan_policy)[0] for columns in used)
        return [None if rows is None else rows.tobytes() for rows in kept]

    used = (used_columns(DATA, part, statistics, skipped)[1] for part in parts)
    if all(missing_rows(*item) is None for columns in used for item in columns.items()):
        return [statistics]
    free, several = free_columns(parts[0], skipped), len(statistics) > 1
    singles = [single for item in statistics for single in _by_column(item, free, several)]
    runs: list[Statistics] = [list(run) for _, run in groupby(singles, rows_kept)]
    return runs if len(runs) > 1 else [statistics]


def _by_column(statistic: NamedStatistic, columns: Names, several: bool) -> Statistics:
    """A bare name such as "mean" as one statistic for each column."""
    tree = statistic.definition
    if callable(tree) or Unnamed.EACH not in names_in(tree) or len(columns) < 2:
        return [statistic]
    labels = [f"{statistic.label}({name})" if several else str(name) for name in columns]
    trees = [renamed(tree, {Unnamed.EACH: name}) for name in columns]
    return list(map(NamedStatistic, labels, trees))


def notes_by_name(
    names: Sequence[Sequence[str]], notes: Sequence[Sequence[str]]
) -> tuple[str, ...]:
    """The notes of several analyses. One that is not shared says which outputs it concerns."""
    if not any(notes):
        return ()
    concerned: dict[str, list[str]] = {}
    for outputs, their_notes in zip(names, notes, strict=True):
        for note in dict.fromkeys(their_notes):
            concerned.setdefault(note, []).extend(outputs)
    n_outputs = sum(map(len, names))
    merged = [
        note if len(outputs) == n_outputs else f"{listed(outputs, 5)}: {tagged(note)}"
        for note, outputs in concerned.items()
    ]
    if len(merged) > _MOST_NOTES:
        return (*merged[:_NOTES_IF_CUT], f"{len(merged) - _NOTES_IF_CUT:,} more notes.")
    return tuple(merged)
