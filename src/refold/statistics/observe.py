"""The one way in for the data of `bootstrap`, `jackknife` and `permutation_test`.

Here the user's container, in whichever form it came, becomes columns and a design. Later steps read
the `Observations` that result, and need not ask what the container was.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from refold.data.containers import accept, as_array, column, is_table, joined, n_rows, same_rows
from refold.data.design import resolve_design
from refold.data.errors import InputError, flag, in_column, shown, whole_number
from refold.data.messages import keyword
from refold.data.roles import Roles, named_columns, reserved_columns
from refold.data.types import Container
from refold.data.values import complete_rows
from refold.statistics.columns import DATA, free_columns
from refold.statistics.evaluated import with_classes
from refold.statistics.missing import on_same_rows, used_columns
from refold.statistics.named import Statistics, columns_used, has_function, trees_in
from refold.statistics.observations import Observations
from refold.statistics.syntax import Unnamed, aggregates_in, names_in, renamed


def observe(
    data: Any,
    statistics: Statistics,
    roles: Roles,
    *,
    nan_policy: str,
    paired: bool | None = None,
    shuffle: Any = None,
    for_test: bool = False,
    regressors: Sequence[Hashable] = (),
) -> list[Observations]:
    """The checked data, with an entry for each run of statistics that use the same rows.

    There are several runs only where `nan_policy="omit"` drops different rows for different
    statistics. `roles` maps the arguments that stand for columns (by, groups, strata, time) to what
    the user gave. All are found, aligned and kept from the statistics in the same way.
    So are the `regressors`, the columns on the right of a formula.

    In a test, samples are independent unless `paired` says otherwise, and a lone column can be
    called paired, since it may hold the differences of pairs.
    """
    if paired is not None:
        flag("paired", paired)
    if shuffle is not None:
        data, shuffle, statistics = _with_shuffled_column(data, shuffle, statistics, roles)
    elif paired and is_samples(data):
        data = as_table(data, statistics)

    given, from_tuple = parts_of(data), is_samples(data)
    names = [f"data[{number}]" for number in range(len(given))] if from_tuple else [DATA]
    parts = {what: accept(what, part) for what, part in zip(names, given, strict=True)}
    if from_tuple and roles.get("by") is not None:
        raise InputError("by cannot be used with a tuple, whose parts are already the samples.")

    # A bare statistic such as "mean" applies to every column but these.
    skipped = reserved_columns(parts[names[0]], roles) | ({shuffle, *regressors} - {None})
    runs = on_same_rows(list(parts.values()), statistics, skipped, nan_policy)
    if from_tuple and not paired and shuffle is None:
        if paired is None and not for_test and len(set(map(n_rows, parts.values()))) == 1:
            raise InputError(
                "The samples have equal lengths, so they may be paired. Say paired=True if row i "
                "of each belongs to the same subject, or paired=False if they are independent."
            )
        # Each is checked before they are joined, so that messages count its own rows.
        for run, (what, part) in product(runs, parts.items()):
            complete_rows(used_columns(what, part, run, skipped)[1], nan_policy)
        parts, roles = _pooled(list(parts.values()), roles)
    same_rows(parts)

    tables, observed = tuple(parts.values()), []
    for run in runs:
        found = [used_columns(what, part, run, skipped) for what, part in parts.items()]
        columns = tuple(by_name for by_name, _ in found)
        to_check = {what: values for _, used in found for what, values in used.items()}
        to_check |= {in_column(DATA, name): column(tables[0], name, DATA) for name in regressors}
        design, kept, notes = resolve_design(
            tables[0], to_check, roles, nan_policy, drop_weightless=True
        )
        named, among_others = named_columns(tables[0], roles), len(runs) > 1
        if regressors:
            named["statistic"] = tuple(regressors)
        observations = Observations(
            run, tables, columns, design, named, kept, notes, from_tuple, shuffle, among_others
        )
        if paired is not None and not from_tuple:
            _check_paired(paired, observations, for_test)
        observed.append(with_classes(observations))
    return observed


def _pooled(samples: list[Container], roles: Roles) -> tuple[dict[str, Container], Roles]:
    """Independent samples and their roles, joined end to end and told apart as if by `by`."""
    pooled, sizes = dict(roles), list(map(n_rows, samples))
    for role in (role for role, value in roles.items() if is_samples(value)):
        parts = [accept(role, part) for part in parts_of(roles[role])]
        if (lengths := list(map(n_rows, parts))) != sizes:
            raise InputError(
                f"The samples have {sizes} rows, but the parts of {role} have {lengths}. Give "
                "one part for each sample, in the same order."
            )
        pooled[role] = joined(parts)
    pooled["by"] = np.repeat(np.arange(len(samples)), sizes)
    return {DATA: joined(samples)}, pooled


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
        fault = f"{keyword('paired', True)} with {keyword('by')} needs to know the pairs"
        raise InputError(f"{fault}. Name them with {keyword('groups')}.")
    if shared and not paired:
        raise InputError(
            f"{keyword('paired', False)} has no effect: groups that are in several samples stay "
            f"together. Leave out {keyword('paired')}, or give each sample's groups their own "
            "labels."
        )


def parts_of(data: Any) -> tuple[Any, ...]:
    """The samples of a tuple, even of one. Other data, such as a tuple of numbers, is one part."""
    is_wrapped = isinstance(data, tuple) and len(data) > 0 and not np.isscalar(data[0])
    return data if is_wrapped else (data,)


def is_samples(data: Any) -> bool:
    """Whether the data is a tuple of two samples or more."""
    return len(parts_of(data)) > 1


def as_table(parts: tuple[Any, ...], statistics: Statistics) -> Any:
    """Paired columns as one table if the expressions need them together, or else as they are."""
    names = set(columns_used(statistics))
    if len(names - {Unnamed.EACH}) < 2 or has_function(statistics) or any(map(is_table, parts)):
        return parts
    series_names = [getattr(part, "name", None) for part in parts]
    if names <= set(series_names):
        return dict(zip(series_names, parts, strict=True))
    return {"x": parts[0], "y": parts[1]} if {"x", "y"} <= names else _numbered(parts)


def _numbered(parts: tuple[Any, ...]) -> dict[str, Any]:
    return {f"x{number}": part for number, part in enumerate(parts)}


def _with_shuffled_column(
    data: Any, shuffle: Any, statistics: Statistics, roles: Roles
) -> tuple[Any, Hashable, Statistics]:
    """The data, `shuffle` and the statistics of a test of independence, made explicit.

    Expressions always get a table, and bare names such as "corr" are spelled out. A function may
    also get a tuple or a 2-D array, and `shuffle` is then a position.
    """
    data = data if is_samples(data) else accept(DATA, *parts_of(data))
    if not is_table(data):
        data, shuffle = _by_position(data, shuffle, statistics)
        if has_function(statistics):
            return data, shuffle, statistics
    column(data, shuffle, keyword("shuffle"))  # refuses an unknown name
    free = free_columns(data, reserved_columns(data, roles))
    names: dict[Hashable, Hashable] = {Unnamed.FIRST: shuffle, Unnamed.SECOND: Unnamed.EACH}
    if len(free) == 2:
        names = {Unnamed.FIRST: free[0], Unnamed.SECOND: free[1]}
    spelled_out = []
    for statistic in statistics:
        if not callable(statistic.definition):
            tree = renamed(statistic.definition, names)
            together = map(names_in, aggregates_in(tree))
            if not any(shuffle in used and len(used) > 1 for used in together):
                raise InputError(
                    f"Shuffling {shown(shuffle)} cannot change {shown(statistic.label)}. Use a "
                    "statistic that pairs it with another column, such as corr, or compare "
                    f"samples with {keyword('by')}."
                )
            statistic = replace(statistic, definition=tree)
        spelled_out.append(statistic)
    return data, shuffle, spelled_out


def _by_position(data: Container, shuffle: Any, statistics: Statistics) -> tuple[Any, Hashable]:
    """The data and `shuffle`, for a tuple or an array, whose columns have no names."""
    if trees_in(statistics) and has_function(statistics):
        raise InputError(
            "With shuffle, expressions and functions can share a call only if the data is a "
            "table. Give a frame or a dict of columns, or test them in two calls."
        )
    if not is_samples(data):
        data = as_array(DATA, data)
        if data.ndim != 2 or data.shape[1] < 2:
            remedy = "Give a table, or a tuple of columns."
            raise InputError(f"{keyword('shuffle')} needs two columns or more. {remedy}")
    n_columns = len(data) if is_samples(data) else data.shape[1]
    if isinstance(shuffle, str):
        positions = {"x": 0, "y": 1} | {f"x{number}": number for number in range(n_columns)}
        shuffle = positions.get(shuffle, shuffle)
    position = whole_number("shuffle", shuffle, 0, n_columns - 1)
    if has_function(statistics):
        return data, position
    parts = data if is_samples(data) else tuple(data.T)
    table = as_table(parts, statistics)
    table = table if is_table(table) else _numbered(parts)
    return table, list(table)[whole_number("shuffle", position, 0, len(table) - 1)]
