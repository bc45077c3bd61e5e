"""The one reader, which turns a partition into checked rows, and the survey that first uses it.

The survey counts the partitions' rows, and checks that their columns agree.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain
from typing import Any, Generic, NoReturn, TypeVar, get_args

import numpy as np
import pandas

from refold.data.choices import NanPolicy
from refold.data.errors import InputError, in_column, one_of, shown
from refold.data.kinds import Kind, kind_of
from refold.data.labels import Labels, encode
from refold.data.messages import keyword, row_numbers, tagged
from refold.data.storage import categories, type_name, wrapped
from refold.data.types import Array, Floats, Ints, Mask
from refold.data.values import complete_rows, missing_rows, numbers
from refold.partitioned.fingerprints import row_keys
from refold.statistics.columns import Found
from refold.statistics.gaps import with_gaps_filled
from refold.statistics.rowwise import Rowwise
from refold.statistics.syntax import Node, conditions_in, names_in

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Levels:
    """The combinations of values that occur in some columns, and the weight of each."""

    examples: Any  # a frame with one row for each, indexed by its key
    weights: Floats

    @classmethod
    def joined(cls, pieces: Sequence["Levels"]) -> "Levels":
        """Several partitions' levels end to end, so a level may come more than once."""
        examples = pandas.concat([piece.examples for piece in pieces])
        return cls(examples, np.concatenate([piece.weights for piece in pieces]))


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows of a partition that count: those with no missing value and a positive weight."""

    table: Any  # a pandas frame, which may be empty
    weights: Floats | None
    n_dropped: int  # for missing values
    incomplete: list[Hashable]  # the columns that had them

    def __len__(self) -> int:
        return len(self.table)

    def levels(self, names: Sequence[Hashable]) -> tuple[Levels, Ints]:
        """The combinations of these columns' values, and which of them each row has."""
        names = list(dict.fromkeys(names))
        encoded = (encode(f"Column {shown(name)}", self.table[name]) for name in names)
        labels = reduce(Labels.crossed, encoded)
        examples = self.table[names].take(labels.examples)
        weights = np.bincount(labels.codes, self.weights).astype(np.float64)
        return Levels(examples.set_axis(row_keys(examples, names)), weights), labels.codes


@dataclass(frozen=True)
class Reader:
    """Which columns a verb reads, and how. It is small, since it travels with every task."""

    columns: list[Hashable]  # including those that have a role
    roles: Mapping[str, tuple[Hashable, ...]]  # the columns of y, by, groups or weights
    nan_policy: str
    trees: Sequence[Node] = ()  # of the statistics, whose conditions may excuse missing values

    def __post_init__(self) -> None:
        one_of("nan_policy", self.nan_policy, get_args(NanPolicy))

    @property
    def has_groups(self) -> bool:
        return bool(self.roles["groups"])

    def read(self, part: Any) -> Rows:
        """The rows that count. A missing value is an error unless `nan_policy` is "omit"."""
        kept, incomplete = np.ones(len(part), dtype=bool), []
        needed, weightless = self._needed(part) if len(part) else {}, self._weightless(part)
        for name, values in needed.items():
            missing = missing_rows(f"Column {shown(name)}", values)
            if missing is not None and (missing := missing & ~weightless).any():
                kept &= ~missing
                incomplete.append(name)
        if incomplete and self.nan_policy == "raise":
            columns = {f"Column {shown(name)}": needed[name] for name in incomplete}
            complete_rows(columns, "raise", weightless)
        n_dropped, weights = len(part) - int(kept.sum()), None
        if self.roles.get("weights") and kept.any():
            weights = np.zeros(len(part))
            weights[kept] = self.numbers("weights", part[list(self.roles["weights"])][kept])
            if (weights < 0).any():
                raise InputError(
                    f"{keyword('weights')} is negative in {row_numbers([weights.argmin()])}. "
                    "Correct it."
                )
            kept = weights > 0
            weights = weights[kept]
        return Rows(part if kept.all() else part[kept], weights, n_dropped, incomplete)

    def _needed(self, part: Any) -> dict[Hashable, Any]:
        """The columns, with stand-ins for the missing cells that conditions exclude."""
        columns = {name: part[name] for name in part.columns}
        named = {name for tree in self.trees for name in names_in(tree)}
        if not conditions_in(*self.trees) or not named <= columns.keys():  # a bare name needs all
            return columns
        filled, with_roles = self._filled(part), chain.from_iterable(self.roles.values())
        return columns | {name: filled[name].values for name in named.difference(with_roles)}

    def _filled(self, table: Any) -> dict[Hashable, Found]:
        """The columns that the trees name, as `with_gaps_filled` gives them."""
        names = {name for tree in self.trees for name in names_in(tree) if name in table.columns}
        found = {name: Found(f"Column {shown(name)}", table[name], ()) for name in names}
        return with_gaps_filled(found, self.trees)

    def rows_meeting(self, table: Any) -> list[Mask]:
        """For each of the trees' conditions, which of the rows that count meet it."""
        if not (conditions := conditions_in(*self.trees)):
            return []
        rowwise = Rowwise(self._filled(table), len(table), None, whole=False)
        return [rowwise.numbers(condition)[0] for condition in conditions]

    def _weightless(self, part: Any) -> Mask:
        """The rows of weight 0, in which a statistic needs no values."""
        if self.trees and self.roles.get("weights") and len(part):
            return self.numbers("weights", part) == 0
        return np.zeros(len(part), bool)

    def numbers(self, role: str, table: Any) -> Floats:
        """The values of a role that takes one numeric column."""
        (name,) = self.roles[role]
        return numbers(in_column(keyword(role), name), table[name]).astype(np.float64)

    def keys(self, table: Any) -> Array:
        """Each row's key: that of its group, or else of its values in every column."""
        if self.has_groups:
            return row_keys(table, self.roles["groups"])
        last = [*self.roles.get("y", ()), *self.roles.get("weights", ())]
        others = sorted((name for name in self.columns if name not in last), key=str)
        names = [*others, *last]  # in an order that no file can change
        return row_keys(table, names, may_have_gaps=bool(conditions_in(*self.trees)))


def refuse_changed_rows() -> NoReturn:
    raise InputError(
        "The partitions hold other rows each time that they are read. "
        "Fix them first, with .persist() or by writing them to Parquet files."
    )


@contextmanager
def placing_errors(first_row: int | None) -> Iterator[None]:
    """Say where a partition starts, if that is known yet, in any error about its rows."""
    try:
        yield
    except InputError as error:
        if first_row == 0:
            raise
        if first_row is None:
            raise InputError(f"In one of the partitions: {tagged(error)}") from None
        raise InputError(
            f"In the partition that starts after {first_row:,} rows: {tagged(error)}"
        ) from None


@dataclass(frozen=True)
class PartitionReport(Generic[T]):
    """What the survey learns from one partition."""

    n_rows: int  # before any is dropped
    n_dropped: int
    incomplete: list[Hashable]
    kinds: dict[Hashable, str]
    summary: T | None  # None if no row counts

    @classmethod
    def of(cls, reader: Reader, summarise: Callable[[Rows], T], part: Any) -> "PartitionReport[T]":
        with placing_errors(None):
            kinds = {name: _kind(name, part[name]) for name in part if part[name].notna().any()}
            # A missing value is refused in a later read, which knows where the partition starts.
            rows = replace(reader, nan_policy="omit").read(part)
            summary = summarise(rows) if len(rows) else None
        return cls(len(part), rows.n_dropped, rows.incomplete, kinds, summary)


class Survey(Generic[T]):
    """The partitions' reports together."""

    def __init__(self, reports: Sequence[PartitionReport[T]]) -> None:
        *self.starts, self.n_rows = np.cumsum([0, *(it.n_rows for it in reports)]).tolist()
        if not self.n_rows:
            raise InputError("The data is empty. Give at least one row.")
        _check_kinds(reports)
        self.incomplete = {name for report in reports for name in report.incomplete}
        self.summaries = [report.summary for report in reports if report.summary is not None]
        n_dropped = sum(report.n_dropped for report in reports)
        self.notes = (f"Dropped {n_dropped:,} rows with missing values.",) if n_dropped else ()

    @classmethod
    def of(
        cls, parts: Sequence[Any], reader: Reader, summarise: Callable[[Rows], T]
    ) -> "Survey[T]":
        """Read every delayed partition once."""
        import dask

        report = dask.delayed(PartitionReport.of)
        return cls(dask.compute(*(report(reader, summarise, part) for part in parts)))


def _kind(name: Hashable, values: Any) -> str:
    """What a column holds, in the words of a message."""
    what, storage = f"Column {shown(name)}", type_name(values)
    kind = kind_of(what, categories(values)[1] if storage in ("Categorical", "Enum") else values)
    zone = wrapped(values).dtype.time_zone if storage == "Datetime" else None
    return kind.value if zone is None else f"{Kind.TIME.value} in the zone {zone}"


def _check_kinds(reports: Sequence[PartitionReport]) -> None:
    first: dict[Hashable, str] = {}
    for report in reports:
        for name, kind in report.kinds.items():
            if first.setdefault(name, kind) != kind:
                raise InputError(
                    f"Column {shown(name)} holds {first[name]} in some partitions, and {kind} in "
                    "others. Give it one type."
                )
