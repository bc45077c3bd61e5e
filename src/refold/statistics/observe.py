"""The one way in for the data of `bootstrap`, `jackknife` and `permutation_test`.

Here the user's container, in whichever form it came, becomes columns and a design. Later steps read
the `Observations` that result, and need not ask what the container was.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from refold.data.containers import accept, is_table, joined, n_rows, same_rows
from refold.data.design import resolve_design
from refold.data.errors import InputError, flag
from refold.data.messages import keyword
from refold.data.roles import named_columns, reserved_columns
from refold.data.types import ColumnLike, Container
from refold.data.values import complete_rows
from refold.statistics.columns import DATA, find_columns
from refold.statistics.evaluated import with_classes
from refold.statistics.missing import columns_to_check, on_same_rows
from refold.statistics.named import NamedStatistic, columns_used
from refold.statistics.observations import Observations
from refold.statistics.paired import as_table, is_samples, parts_of, with_shuffled_column


def observe(
    data: Any,
    statistics: Sequence[NamedStatistic],
    roles: Mapping[str, ColumnLike],
    *,
    nan_policy: str,
    paired: bool | None = None,
    shuffle: Any = None,
    for_test: bool = False,
) -> list[Observations]:
    """The checked data, with an entry for each run of statistics that use the same rows.

    There are several runs only where `nan_policy="omit"` drops different rows for different
    statistics. `roles` maps the arguments that stand for columns (by, groups, strata, time) to what
    the user gave. All are found, aligned and kept from the statistics in the same way.

    In a test, samples are independent unless `paired` says otherwise, and a lone column can be
    called paired, since it may hold the differences of pairs.
    """
    if paired is not None:
        flag("paired", paired)
    if shuffle is not None:
        data, shuffle, statistics = with_shuffled_column(data, shuffle, statistics, roles)
    elif paired and is_samples(data):
        data = as_table(data, statistics)

    parts = _accepted(data)
    first, from_tuple = next(iter(parts.values())), len(parts) > 1
    are_aligned = not from_tuple or paired or shuffle is not None
    if from_tuple and roles.get("by") is not None:
        raise InputError("by cannot be used with a tuple, whose parts are already the samples.")
    if are_aligned:
        same_rows(parts)
    elif paired is None and not for_test and len(set(map(n_rows, parts.values()))) == 1:
        raise InputError(
            "The samples have equal lengths, so they may be paired. Say paired=True if row i of "
            "each belongs to the same subject, or paired=False if they are independent."
        )

    # A bare statistic such as "mean" applies to every column but these.
    skipped = reserved_columns(first, roles) | ({shuffle} if shuffle is not None else set())
    runs = on_same_rows(list(parts.values()), statistics, skipped, nan_policy)
    read = _aligned if are_aligned else _pooled
    observed = []
    for run in runs:
        observations = with_classes(read(parts, run, roles, skipped, nan_policy))
        if paired is not None and not from_tuple:
            _check_paired(paired, observations, for_test)
        observed.append(
            replace(
                observations, from_tuple=from_tuple, shuffle=shuffle, among_others=len(runs) > 1
            )
        )
    return observed


def _accepted(data: Any) -> dict[str, Container]:
    """The data or a tuple's samples, under the names that messages use."""
    parts = parts_of(data)
    names = [f"data[{number}]" for number in range(len(parts))] if len(parts) > 1 else [DATA]
    return {what: accept(what, part) for what, part in zip(names, parts, strict=True)}


def _aligned(
    parts: Mapping[str, Container],
    statistics: Sequence[NamedStatistic],
    roles: Mapping[str, ColumnLike],
    skipped: Collection[Hashable],
    nan_policy: str,
) -> Observations:
    """One table or column, or paired samples, whose rows belong together."""
    first, columns = next(iter(parts.values())), []
    must_be_complete: dict[str, Container] = {}
    for what, part in parts.items():
        columns.append(find_columns(part, columns_used(statistics), skipped))
        must_be_complete |= columns_to_check(what, part, statistics, columns[-1])
    design, kept, notes = resolve_design(first, must_be_complete, roles, nan_policy)
    role_columns = named_columns(first, roles)
    return Observations(
        statistics, tuple(parts.values()), tuple(columns), design, role_columns, kept, notes
    )


def _pooled(
    parts: Mapping[str, Container],
    statistics: Sequence[NamedStatistic],
    roles: Mapping[str, ColumnLike],
    skipped: Collection[Hashable],
    nan_policy: str,
) -> Observations:
    """Independent samples, joined end to end and told apart as if by `by`."""
    for what, part in parts.items():  # checked apart, so that messages count each sample's rows
        columns = find_columns(part, columns_used(statistics), skipped)
        complete_rows(columns_to_check(what, part, statistics, columns), nan_policy)
    roles = {
        role: joined([accept(role, part) for part in value]) if is_samples(value) else value
        for role, value in roles.items()
    }
    roles["by"] = np.repeat(np.arange(len(parts)), [n_rows(part) for part in parts.values()])
    return _aligned({DATA: joined(list(parts.values()))}, statistics, roles, skipped, nan_policy)


def _check_paired(paired: bool, observations: Observations, for_test: bool) -> None:
    """Refuse a `paired` that is untrue of the data. Outside a tuple, it changes nothing."""
    design, data = observations.design, observations.parts[0]
    if design.by is None:
        if paired and (for_test or is_table(data) or np.ndim(data) == 2):
            return
        raise InputError(
            f"{keyword('paired', bool(paired))} has no effect on this data, whose rows always stay "
            "together. Leave it out, or give the samples as a tuple."
        )
    shared = design.groups is not None and design.by.of_each(design.groups) is None
    if paired and not (shared or design.strata):
        raise InputError(
            f"{keyword('paired', True)} with {keyword('by')} needs to know the pairs. "
            f"Name them with {keyword('groups')}."
        )
    if shared and not paired:
        raise InputError(
            f"{keyword('paired', False)} has no effect: groups that are in several samples stay "
            f"together. Leave out {keyword('paired')}, or give each sample's groups their own "
            "labels."
        )
