"""The first read of the partitions, which counts their rows and checks that their columns agree."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np

from refold.data.errors import InputError, shown
from refold.data.kinds import Kind, kind_of
from refold.data.storage import categories, type_name, wrapped
from refold.partitioned.reader import Reader, Rows, placing_errors

T = TypeVar("T")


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
        *self.starts, n_rows = np.cumsum([0, *(report.n_rows for report in reports)]).tolist()
        if not n_rows:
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
