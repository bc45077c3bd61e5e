"""Partitions as features, target, weights and bins, with one basis for them all."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar, get_args

import numpy as np
import pandas

from refold.data.choices import NanPolicy
from refold.data.errors import InputError, one_of, shown
from refold.data.labels import encode
from refold.data.limits import FOLD_PRODUCTS, within_limit
from refold.data.types import Array, Floats, Ints
from refold.data.values import complete_rows, numbers
from refold.models.basis import Basis, Indicators
from refold.models.columns import Columns, names_of, read_columns
from refold.partitioned import duplicates
from refold.partitioned.duplicates import BINS, Earlier, checksum
from refold.partitioned.fingerprints import row_keys
from refold.partitioned.reader import (
    Look,
    added,
    complete,
    gathered,
    looked,
    open_partitioned,
    partitions,
    placed,
    refuse_changed_rows,
    role_names,
)

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Rows:
    """A partition's complete rows of positive weight."""

    columns: Columns
    y: Floats
    weights: Floats
    keys: Array  # of the rows' values, sorted; or of their groups
    bins: Ints


@dataclass(frozen=True)
class Summary:
    n_rows: int
    weight: float
    sums: Floats  # of the numeric columns, and then of y
    lowest: Floats
    highest: Floats
    levels: dict[int, Any]  # a series of the weight of each level
    bins: Ints
    checksum: int


@dataclass(frozen=True)
class Reader:
    features: list[Hashable]
    y: Hashable
    groups: tuple[Hashable, ...]
    weights: Hashable
    nan_policy: str
    salt: np.uint64

    @property
    def columns(self) -> list[Hashable]:
        """Those whose values name a row, in an order that no file can change."""
        weights = [] if self.weights is None else [self.weights]
        return [*sorted(self.features, key=str), self.y, *weights]

    def read(self, part: Any) -> tuple[Any, Rows | None, int]:
        """The rows that count, as a frame and as arrays, and how many have missing values."""
        kept = complete(part)
        n_dropped = len(part) - int(kept.sum())
        if self.nan_policy == "raise" and n_dropped:
            complete_rows({f"Column {shown(name)}": part[name] for name in part}, "raise")
        weights = np.ones(len(part))
        if self.weights is not None and kept.any():
            weights[kept] = self._numbers("weights", part[self.weights][kept])
            if (weights < 0).any():
                raise InputError(f"weights is negative in row {weights.argmin()}. Correct it.")
        rows = np.flatnonzero(kept & (weights > 0))
        if not len(rows):
            return part, None, n_dropped
        part, weights = part if len(rows) == len(part) else part.take(rows), weights[rows]
        y = self._numbers("y", part[self.y])
        keys = row_keys(part, self.groups or self.columns)
        if not self.groups:
            order = np.argsort(keys)
            part, y, weights, keys = part.take(order), y[order], weights[order], keys[order]
        columns = read_columns(part[self.features], check=False)
        return part, Rows(columns, y, weights, keys, self.bins(keys)), n_dropped

    def bins(self, keys: Array) -> Ints:
        return (pandas.util.hash_array(keys + self.salt) % np.uint64(BINS)).astype(np.intp)

    def summarise(self, part: Any) -> tuple[int, Summary | None, Array]:
        """How many rows have missing values, what the others hold, and their keys."""
        # A missing value is reported later, once it is known where the partition starts.
        part, rows, dropped = replace(self, nan_policy="omit").read(part)
        if rows is None:
            return dropped, None, np.zeros(0, np.uint64)
        check_terms(2, sum(labels.n_levels for labels in rows.columns.text.values()))
        values = np.c_[rows.columns.numeric, rows.y]
        levels = {
            position: pandas.Series(
                np.bincount(labels.codes, rows.weights),
                part[self.features[position]].array.take(labels.examples),
            )
            for position, labels in rows.columns.text.items()
        }
        totals = len(values), rows.weights.sum(), rows.weights @ values
        ends, bins = (
            (values.min(axis=0), values.max(axis=0)),
            np.flatnonzero(np.bincount(rows.bins)),
        )
        return dropped, Summary(*totals, *ends, levels, bins, checksum(rows.keys)), rows.keys

    @staticmethod
    def _numbers(role: str, values: Any) -> Floats:
        return numbers(f"{role} (column {shown(values.name)})", values).astype(np.float64)


class Source:
    """What one read of the partitions tells."""

    def __init__(self, X: Any, roles: dict[str, Any], nan_policy: str, salt: np.uint64) -> None:
        frame, self.reserved = open_partitioned(X), list[Hashable]()
        names: dict[str, tuple[Hashable, ...]] = {}
        for role, value in roles.items():
            if hasattr(value, "__dask_graph__"):
                frame, names[role] = frame.assign(**{f"<{role}>": value}), (f"<{role}>",)
            else:
                names[role] = role_names(frame, role, value)
                self.reserved += names[role] if role != "y" else ()
        taken = [name for own in names.values() for name in own]
        features = [name for name in frame.columns if name not in taken]
        if not features or roles["y"] is None:
            raise InputError("Give y, and leave at least one other column in X as a feature.")
        one_of("nan_policy", nan_policy, get_args(NanPolicy))
        weights = next(iter(names["weights"]), None)
        self.reader = Reader(features, names["y"][0], names["groups"], weights, nan_policy, salt)
        self.example = frame._meta[features]
        self._parts = partitions(frame, [*features, *taken])
        self._survey()
        self.n_rows = sum(summary.n_rows for summary in self._summaries)
        self.basis, self.y_mean = self._basis()

    def _survey(self) -> None:
        import dask

        reader, look = self.reader, dask.delayed(_look, nout=2)
        looks, counts = zip(*(look(reader, *own) for own in enumerate(self._parts)), strict=True)
        compared = [] if reader.groups else duplicates.compared(counts, reader.bins)
        looks, compared = dask.compute(looks, compared)
        self._starts, found = gathered(looks)
        self._summaries = [summary for _, summary in found if summary is not None]
        if not self._summaries:
            raise InputError("Every row has a missing value or no weight. Leave out empty columns.")
        self.n_dropped = sum(dropped for dropped, _ in found)
        checksums = [summary.checksum if summary else 0 for _, summary in found]
        self._checksum = sum(checksums) % 2**64
        self._earlier: Sequence[Earlier | None] = [None] * len(found)
        if reader.groups:
            self._filled = np.isin(range(BINS), np.hstack([own.bins for own in self._summaries]))
        else:
            self._earlier, self._filled = duplicates.earlier_rows(compared, checksums)

    def folds_of_bins(self, n_folds: int) -> Ints:
        """Bins that hold rows are dealt in turn, so that the folds are even and none is empty."""
        return np.cumsum(self._filled) % n_folds

    def total(self, function: Callable[[Rows], T], add: Callable[[T, T], T]) -> T:
        """One more read: the sum of `function(rows)` over the partitions that have rows."""
        from dask import delayed

        terms = [
            delayed(_on_rows)(partial(_binned, self.reader, earlier), function, part, start)
            for part, start, earlier in zip(self._parts, self._starts, self._earlier, strict=True)
        ]
        found, keys = added(terms, partial(_add, add)).compute()
        if keys % 2**64 != self._checksum:
            refuse_changed_rows()
        return found

    def _basis(self) -> tuple[Basis, float]:
        summaries = self._summaries
        if any(summary.levels.keys() != summaries[0].levels.keys() for summary in summaries):
            raise InputError("A column holds categories in some partitions only. Give it one type.")
        weight = sum(summary.weight for summary in summaries)
        lowest = np.min([summary.lowest for summary in summaries], axis=0)
        highest = np.max([summary.highest for summary in summaries], axis=0)
        means = np.clip(sum(summary.sums for summary in summaries) / weight, lowest, highest)
        spreads = np.where(highest > lowest, highest - lowest, 1)[:-1]
        text = {}
        for position in summaries[0].levels:
            totals = pandas.concat([summary.levels[position] for summary in summaries])
            what = f"X (column {shown(self.reader.features[position])})"
            labels = encode(what, totals.index.to_series())
            shares = np.bincount(labels.codes, totals.to_numpy()) / weight
            text[position] = Indicators(labels.levels, shares)
        names = names_of(self.reader.features)
        return Basis.linear(names, means[:-1], spreads, text), means[-1]


def check_terms(n_folds: int, n_terms: int) -> None:
    remedy = "Use fewer columns or levels, and leave out text columns that name each row."
    within_limit("Folds × terms²", n_folds * n_terms**2, FOLD_PRODUCTS, remedy)


def _look(reader: Reader, number: int, part: Any) -> tuple[Look[Any], Any]:
    look = looked(reader.summarise, part)
    dropped, summary, keys = look.found
    counts = None if reader.groups else duplicates.counted(keys, number)
    return Look(look.n_rows, look.kinds, (dropped, summary)), counts


def _binned(reader: Reader, earlier: Earlier | None, part: Any) -> Rows | None:
    """A partition's rows, with identical ones in independent bins unless they have groups."""
    rows = reader.read(part)[1]
    if rows is None or earlier is None:
        return rows
    return replace(rows, bins=reader.bins(earlier.numbered(rows.keys)))


def _on_rows(read: Callable[..., Any], function: Callable[..., Any], part: Any, start: int) -> Any:
    with placed(start):
        rows = read(part)
    return (None, 0) if rows is None else (function(rows), checksum(rows.keys))


def _add(add: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
    sums = [own for own, _ in (first, second) if own is not None]
    return add(*sums) if len(sums) == 2 else next(iter(sums), None), first[1] + second[1]
