"""Partitions as features, target and weights, with each row or group in a random bin.

Folds are made of whole bins, and errors are added up by bin, so nothing is kept for each row.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from pandas.util import hash_array

from refold.data.errors import InputError, in_column
from refold.data.labels import encode
from refold.data.limits import FOLD_PRODUCTS, within_limit
from refold.data.messages import keyword
from refold.data.types import Array, Floats, Ints
from refold.models.basis import Basis, Indicators
from refold.models.columns import Columns, names_of, read_columns
from refold.partitioned import duplicates
from refold.partitioned.duplicates import BINS, EarlierCopies, checksum
from refold.partitioned.frames import added, open_partitioned, partitions, role_names
from refold.partitioned.reader import (
    Levels,
    PartitionReport,
    Reader,
    Rows,
    Survey,
    placing_errors,
    refuse_changed_rows,
)

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class BinnedRows:
    """One partition's rows as arrays. Without groups, they are in the order of their keys."""

    columns: Columns
    y: Floats
    weights: Floats
    keys: Array
    bins: Ints


@dataclass(frozen=True, eq=False)
class _Summary:
    """What the common basis and the folds need to know of one partition."""

    n_rows: int
    weight: float
    sums: Floats  # of the numeric columns, and then of y
    lowest: Floats
    highest: Floats
    levels: dict[int, Levels]  # of the text columns, by position
    bins: Ints  # those that have rows
    checksum: int
    keys: Array  # emptied once the partition's copies are counted


@dataclass(frozen=True)
class Binning:
    """Turns a partition's rows into `BinnedRows`. It travels with every task."""

    reader: Reader
    features: list[Hashable]
    salt: np.uint64  # from the seed

    def bins(self, keys: Array) -> Ints:
        return (hash_array(keys + self.salt) % np.uint64(BINS)).astype(np.intp)

    def binned(self, rows: Rows) -> BinnedRows:
        table, y = rows.table, self.reader.numbers("y", rows.table)
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights
        keys = self.reader.keys(table)
        if not self.reader.has_groups:
            order = np.argsort(keys)
            table, y, weights, keys = table.take(order), y[order], weights[order], keys[order]
        columns = read_columns(table[self.features], check=False)
        return BinnedRows(columns, y, weights, keys, self.bins(keys))

    def summarise(self, rows: Rows) -> _Summary:
        binned = self.binned(rows)
        text = binned.columns.text
        check_terms(2, sum(labels.n_levels for labels in text.values()))
        values = np.c_[binned.columns.numeric, binned.y]
        return _Summary(
            n_rows=len(rows),
            weight=binned.weights.sum(),
            sums=binned.weights @ values,
            lowest=values.min(axis=0),
            highest=values.max(axis=0),
            levels={position: rows.levels([self.features[position]])[0] for position in text},
            bins=np.flatnonzero(np.bincount(binned.bins)),
            checksum=checksum(binned.keys),
            keys=binned.keys,
        )


class BinnedData:
    """Surveyed partitions, with one basis for them all. Making it takes one read."""

    def __init__(self, X: Any, roles: Mapping[str, Any], nan_policy: str, salt: np.uint64) -> None:
        frame = open_partitioned(X)
        self.reserved: list[Hashable] = []  # the columns of X that groups and weights name
        names: dict[str, tuple[Hashable, ...]] = {}
        for role, value in roles.items():
            if hasattr(value, "__dask_graph__"):
                frame, names[role] = frame.assign(**{f"<{role}>": value}), (f"<{role}>",)
            else:
                names[role] = role_names(frame, role, value)
                self.reserved += names[role] if role != "y" else ()
        taken = [name for columns in names.values() for name in columns]
        features = [name for name in frame.columns if name not in taken]
        if not features or roles["y"] is None:
            raise InputError("Give y, and leave at least one other column in X as a feature.")
        self.reader = Reader([*features, *taken], names, nan_policy)
        self.binning = Binning(self.reader, features, salt)
        self.example = frame._meta[features]
        self._parts = partitions(frame, self.reader.columns)
        self._take_survey()
        self.n_rows = sum(summary.n_rows for summary in self.survey.summaries)
        self.basis, self.y_mean = _common_basis(features, self.survey.summaries)

    def _take_survey(self) -> None:
        """Summarise the partitions and, in the same read, find the rows that they share."""
        import dask

        report = dask.delayed(_report_and_copies, nout=2)
        pairs = (report(self.binning, number, part) for number, part in enumerate(self._parts))
        reports, copies = zip(*pairs, strict=True)
        if self.reader.has_groups:
            compared = duplicates.count_distinct(copies)
        else:
            compared = duplicates.compared(copies, self.binning.bins)
        reports, compared = dask.compute(reports, compared)
        self.n_groups = sum(compared) if self.reader.has_groups else None
        self.survey: Survey[_Summary] = Survey(reports)
        if not self.survey.summaries:
            raise InputError("Every row has a missing value or no weight. Leave out empty columns.")
        checksums = [report.summary.checksum if report.summary else 0 for report in reports]
        self._checksum = sum(checksums) % 2**64
        self._earlier: Sequence[EarlierCopies | None] = [None] * len(reports)
        if self.reader.has_groups:
            filled = np.hstack([summary.bins for summary in self.survey.summaries])
            self._is_filled = np.isin(range(BINS), filled)
        else:
            self._earlier, self._is_filled = duplicates.earlier_copies(compared, checksums)

    def folds_of_bins(self, n_folds: int) -> Ints:
        """Each bin's fold. Bins that hold rows are dealt in turn, so that the folds are even."""
        return np.cumsum(self._is_filled) % n_folds

    def total(self, function: Callable[[BinnedRows], T], add: Callable[[T, T], T]) -> T:
        """One more read: the sum of `function(rows)` over the partitions that have rows."""
        from dask import delayed

        terms = [
            delayed(partial(_apply, self.binning, earlier, function))(part, start)
            for part, start, earlier in zip(
                self._parts, self.survey.starts, self._earlier, strict=True
            )
        ]
        total, checked = added(terms, partial(_add_with_checksums, add)).compute()
        if checked % 2**64 != self._checksum:
            refuse_changed_rows()
        return total


def check_terms(n_folds: int, n_terms: int) -> None:
    """Refuse more terms than the folds' cross-products can hold."""
    remedy = "Use fewer columns or levels, and leave out text columns that name each row."
    within_limit("Folds × terms²", n_folds * n_terms**2, FOLD_PRODUCTS, remedy)


def _common_basis(features: list[Hashable], summaries: list[_Summary]) -> tuple[Basis, float]:
    """A basis with the centres and levels of all the rows, and the mean of y."""
    if any(summary.levels.keys() != summaries[0].levels.keys() for summary in summaries):
        raise InputError("A column holds categories in some partitions only. Give it one type.")
    weight = sum(summary.weight for summary in summaries)
    lowest = np.min([summary.lowest for summary in summaries], axis=0)
    highest = np.max([summary.highest for summary in summaries], axis=0)
    means = np.clip(sum(summary.sums for summary in summaries) / weight, lowest, highest)
    spreads = np.where(highest > lowest, highest - lowest, 1)[:-1]
    text = {}
    for position in summaries[0].levels:
        name = features[position]
        joined = Levels.joined([summary.levels[position] for summary in summaries])
        labels = encode(in_column(keyword("X"), name), joined.examples[name])
        shares = np.bincount(labels.codes, joined.weights) / weight
        text[position] = Indicators(labels.levels, shares)
    return Basis.linear(names_of(features), means[:-1], spreads, text), means[-1]


def _report_and_copies(binning: Binning, number: int, part: Any) -> tuple[PartitionReport, Any]:
    """A partition's report, which is small, and its distinct keys, which stay on the workers."""
    report = PartitionReport.of(binning.reader, binning.summarise, part)
    keys = no_keys = np.zeros(0, np.uint64)
    if report.summary is not None:
        keys = report.summary.keys
        report = replace(report, summary=replace(report.summary, keys=no_keys))
    return report, duplicates.counted(np.sort(keys) if binning.reader.has_groups else keys, number)


def _apply(
    binning: Binning,
    earlier: EarlierCopies | None,
    function: Callable[[BinnedRows], T],
    part: Any,
    first_row: int,
) -> tuple[T | None, int]:
    """The function of a partition's rows, or None if it has none; and their checksum."""
    with placing_errors(first_row):
        rows = binning.reader.read(part)
        if not len(rows):
            return None, 0
        binned = binning.binned(rows)
        del rows  # it may be a copy of the partition
        if earlier is not None:  # identical rows go to independent bins
            binned = replace(binned, bins=binning.bins(earlier.numbered(binned.keys)))
    return function(binned), checksum(binned.keys)


def _add_with_checksums(
    add: Callable[[T, T], T], first: tuple[T | None, int], second: tuple[T | None, int]
) -> tuple[T | None, int]:
    left, right, checked = first[0], second[0], first[1] + second[1]
    if left is None or right is None:
        return right if left is None else left, checked
    return add(left, right), checked
