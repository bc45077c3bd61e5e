"""What the user asked for as `statistic`, and building it on their data."""

import statistics
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from refold.data.containers import column, is_table, n_rows, take
from refold.data.errors import InputError, shown
from refold.data.labels import encode
from refold.data.types import Array, Container, Floats
from refold.schemes.scheme import Scheme
from refold.statistics.aggregates import simplified
from refold.statistics.arguments import Argument
from refold.statistics.callables import Called
from refold.statistics.columns import find_columns
from refold.statistics.compiled import Compiled, Sample
from refold.statistics.observations import Observations
from refold.statistics.rowwise import Rowwise, arithmetic
from refold.statistics.statistic import Contrasts, Several, Statistic
from refold.statistics.syntax import AGGREGATES, Call, Column, Node, Unnamed, names_in, parse

# Functions with an aggregate of the same meaning, and its ddof where that is not 1.
_KNOWN: dict[Any, tuple[str, float | None]] = {
    **{getattr(np, name): (name, None) for name in ("mean", "sum", "median", "min", "max")},
    **{np.amin: ("min", None), np.amax: ("max", None), np.var: ("var", 0.0), np.std: ("std", 0.0)},
    **{statistics.mean: ("mean", None), statistics.median: ("median", None)},
    **{statistics.variance: ("var", None), statistics.stdev: ("std", None)},
}


@dataclass(frozen=True)
class NamedStatistic:
    label: str
    what: Node | Callable[..., Any]


def requests_in(statistic: Any) -> list[NamedStatistic]:
    if isinstance(statistic, Mapping):
        found = [replace(_request(own), label=str(label)) for label, own in statistic.items()]
    else:
        found = list(
            map(_request, statistic if isinstance(statistic, list | tuple) else [statistic])
        )
    if not found:
        raise InputError('statistic is empty. Give at least one, such as "mean".')
    return found


def _request(statistic: Any) -> NamedStatistic:
    if isinstance(statistic, str):
        return NamedStatistic(statistic.strip(), simplified(parse(statistic)))
    if not callable(statistic):
        raise InputError(
            f'statistic={shown(statistic)} is not allowed. Give text such as "mean", or a function.'
        )
    label = getattr(statistic, "__name__", "statistic").replace("<lambda>", "statistic")
    for known, (name, ddof) in _KNOWN.items():
        if statistic is known:
            return NamedStatistic(label, simplified(Call(name, (Column(Unnamed.EACH),), ddof)))
    return NamedStatistic(label, statistic)


def trees_in(requests: list[NamedStatistic]) -> list[Node]:
    return [request.what for request in requests if not callable(request.what)]


def columns_used(requests: list[NamedStatistic]) -> list[Hashable] | None:
    """None if there is a function, which may use any."""
    if len(trees_in(requests)) < len(requests):
        return None
    return list(dict.fromkeys(name for tree in trees_in(requests) for name in names_in(tree)))


def as_table(data: tuple[Any, ...], requests: list[NamedStatistic]) -> Any:
    """Paired columns as one table, for a statistic such as "corr" that needs them together."""
    names = columns_used(requests) or []
    if len(set(names) - {Unnamed.EACH}) < 2 or any(map(is_table, data)):
        return data
    known = ["x", "y"] if {"x", "y"} <= set(names) else [f"x{j}" for j in range(len(data))]
    own = [getattr(part, "name", None) for part in data]
    return dict(zip(own if set(names) <= set(own) else known, data, strict=False))


@dataclass(frozen=True)
class Evaluated:
    """The arguments of some expressions' aggregates, on every row."""

    arguments: dict[Node, Array]
    names: tuple[str, ...]
    rowwise: Rowwise
    subtracted: Rowwise | None = None

    def minus(self, other: "Evaluated") -> "Evaluated":
        check_widths([self, other])
        arguments = {
            node: arithmetic("-", own, other.arguments[node]).astype(np.float64)
            for node, own in self.arguments.items()
        }
        return replace(self, arguments=arguments, subtracted=other.rowwise)

    def rounding(self, node: Node) -> Floats:
        return self.rowwise.rounding(node) + (
            self.subtracted.rounding(node) if self.subtracted else 0
        )

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(self.rowwise.notes)


def check_widths(samples: list[Evaluated]) -> None:
    if len({len(own.names) for own in samples}) > 1:
        raise InputError("The samples have different numbers of columns. Give them the same ones.")


def evaluate_rows(
    requests: list[NamedStatistic],
    part: Container,
    observations: Observations,
    several: bool,
    whole: bool = True,
) -> Evaluated:
    found = find_columns(part, columns_used(requests) or [], observations.reserved)
    found = {
        key: replace(own, values=observations.complete(own.values)) for key, own in found.items()
    }
    rowwise = Rowwise(found, observations.design.n_rows, observations.kept, whole)
    names: list[str] = []
    for request, tree in zip(requests, trees_in(requests), strict=True):
        each = found[Unnamed.EACH].names if Unnamed.EACH in names_in(tree) else ()
        named = [name for name in names_in(tree) if name not in observations.reserved]
        if len(each) > 1 and len(named) > 1:
            raise InputError(f"{shown(request.label)} leaves out a column's name. Name every one.")
        spelled = [f"{request.label}({name})" if several else name for name in each]
        is_named = each not in ((), ("x",)) and request.label in AGGREGATES and not several
        names += (
            spelled
            if len(each) > 1
            else [f"{request.label}({each[0]})" if is_named else request.label]
        )
    return Evaluated(rowwise.arguments(trees_in(requests)), tuple(names), rowwise)


def build(
    requests: list[NamedStatistic],
    observations: Observations,
    original: Scheme,
    comparison: Contrasts,
) -> Statistic:
    """`original` leaves the data as it is, on the units that the statistic will be drawn by."""
    parts: list[Statistic] = []
    for is_function, run in groupby(requests, lambda request: callable(request.what)):
        if is_function:
            parts += [_called(own, observations, original, comparison) for own in run]
        else:
            several = len(requests) > 1 or comparison.among_others
            parts.append(_compiled(list(run), observations, original, comparison, several))
    return parts[0] if len(parts) == 1 else Several(parts, len(comparison.members))


def _compiled(
    requests: list[NamedStatistic],
    observations: Observations,
    original: Scheme,
    comparison: Contrasts,
    several: bool,
) -> Compiled:
    evaluated = [
        evaluate_rows(requests, part, observations, several) for part in observations.parts
    ]
    first, units, by = evaluated[0], original.population, observations.design.by
    check_widths(evaluated)
    samples = [Sample(own.arguments, units.of_row) for own in evaluated]
    if by is not None and type(original) is Scheme:
        samples = [
            Sample(
                {node: own.take(rows, axis=1) for node, own in first.arguments.items()},
                units.of_rows(rows),
            )
            for rows in map(by.rows, range(by.n_levels))
        ]
    return Compiled(trees_in(requests), first.names, samples, units, comparison, first.notes)


def _called(
    request: NamedStatistic, observations: Observations, original: Scheme, comparison: Contrasts
) -> Called:
    assert callable(request.what)
    by, kept = observations.design.by, observations.kept
    # A copy, so that an interval asked for later sees the data as it was.
    parts = [
        take(own, np.arange(n_rows(own)) if kept is None else kept) for own in observations.parts
    ]
    arguments = [Argument(part) for part in parts]
    if by is not None:
        spanning = len(original.units.sample_sizes) < by.n_levels
        arguments = [
            Argument(parts[0], sample, by.codes == sample if spanning else None)
            for sample in range(by.n_levels)
        ]
    calls = [arguments] if observations.from_tuple else [[own] for own in arguments]
    # Only drawing with replacement can bring a group in twice.
    groups = _group_column(observations) if type(original) is Scheme else None
    return Called(
        request.what, request.label, calls, comparison, original, observations.reserved, groups
    )


def _group_column(observations: Observations) -> Hashable:
    """The column, if there is one, whose labels are the groups that are drawn."""
    groups, table = observations.design.groups, observations.parts[0]
    for name in (observations.named or {}).get("groups", ()):
        own = encode("groups", observations.complete(column(table, name, "groups")))
        if groups and own.n_levels == groups.n_levels and own.of_each(groups):
            return name
    return None
