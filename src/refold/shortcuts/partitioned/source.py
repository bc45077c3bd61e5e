"""Partitions as features, target, weights and bins, with one basis for them all."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas

from refold.data.errors import InputError, one_of, shown
from refold.data.labels import encode
from refold.data.partitioned import (
    column_role,
    open_partitioned,
    partitions,
    placed,
    survey,
    unit_keys,
)
from refold.data.types import Floats, Ints
from refold.data.values import complete_rows, numbers
from refold.models.basis import Basis, Columns, names_of, read_columns

BINS = 4096  # enough to judge the spread of the errors, and to fill the folds evenly


@dataclass(frozen=True, eq=False)
class Rows:
    """A partition's complete rows of positive weight."""

    columns: Columns
    y: Floats
    weights: Floats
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


@dataclass(frozen=True)
class Reader:
    features: list[Hashable]
    y: Hashable
    groups: Hashable
    weights: Hashable
    nan_policy: str
    salt: np.uint64

    def read(self, part: Any, first_row: int) -> tuple[Any, Rows] | None:
        keys = unit_keys(part, first_row, self.groups)
        kept = part.notna().all(axis=1).to_numpy()
        with placed(first_row):
            if self.nan_policy == "raise" and not kept.all():
                complete_rows({f"Column {shown(name)}": part[name] for name in part}, "raise")
            weights = np.ones(len(part))
            if self.weights is not None:
                weights = self._numbers("weights", part[self.weights].where(kept, 0))
                if (weights < 0).any():
                    raise InputError(f"weights is negative in row {weights.argmin()}. Correct it.")
            kept = kept & (weights > 0)
            if not kept.any():
                return None
            part = part if kept.all() else part[kept]
            columns, y = read_columns(part[self.features]), self._numbers("y", part[self.y])
        return part, Rows(columns, y, weights[kept], self.bins(keys[kept]))

    def bins(self, keys: Any) -> Ints:
        return (pandas.util.hash_array(keys + self.salt) % np.uint64(BINS)).astype(np.intp)

    def summarise(self, part: Any) -> tuple[int, Summary | None]:
        """How many rows have missing values, and what the others hold."""
        dropped = int(part.isna().any(axis=1).sum())
        # A missing value is reported later, once it is known where the partition starts.
        try:
            found = replace(self, nan_policy="omit").read(part, 0)
        except InputError as error:
            raise InputError(f"In one of the partitions: {error}") from None
        if found is None:
            return dropped, None
        part, rows = found
        values, weights = np.c_[rows.columns.numeric, rows.y], pandas.Series(rows.weights)
        levels = {
            position: weights.groupby(part[self.features[position]].array, observed=True).sum()
            for position in rows.columns.text
        }
        totals = len(values), weights.sum(), rows.weights @ values
        ends = values.min(axis=0), values.max(axis=0)
        return dropped, Summary(*totals, *ends, levels, np.unique(rows.bins))

    @staticmethod
    def _numbers(role: str, values: Any) -> Floats:
        floats = numbers(f"{role} (column {shown(values.name)})", values).astype(np.float64)
        complete_rows({role: floats}, "raise")  # which refuses infinities
        return floats


class Source:
    """What one read of the partitions tells."""

    def __init__(self, X: Any, roles: dict[str, Any], nan_policy: str, salt: np.uint64) -> None:
        frame = open_partitioned(X)
        for role, value in roles.items():
            if hasattr(value, "__dask_graph__"):
                frame, value = frame.assign(**{f"<{role}>": value}), f"<{role}>"
            roles = roles | {role: column_role(frame, role, value)}
        features = [name for name in frame.columns if name not in roles.values()]
        if not features or roles["y"] is None:
            raise InputError("Give y, and leave at least one other column in X as a feature.")
        one_of("nan_policy", nan_policy, ("raise", "omit"))
        self.reader = Reader(features, **roles, nan_policy=nan_policy, salt=salt)
        self.example = frame._meta[features]
        self._parts = partitions(frame, [*features, *filter(None, roles.values())])
        self._starts, looks = survey(self._parts, self.reader.summarise)
        self._summaries = [summary for _, summary in looks if summary is not None]
        if not self._summaries:
            raise InputError("Every row has a missing value or no weight. Leave out empty columns.")
        self.n_dropped = sum(dropped for dropped, _ in looks)
        self.n_rows = sum(summary.n_rows for summary in self._summaries)
        self.basis, self.y_mean = self._basis()

    def folds_of_bins(self, n_folds: int) -> Ints:
        """Bins that hold rows are dealt in turn, so that the folds are even and none is empty."""
        if self.reader.groups is None:
            bins = self.reader.bins(np.arange(min(self.n_rows, 100 * BINS), dtype=np.uint64))
        else:
            bins = np.concatenate([summary.bins for summary in self._summaries])
        return np.cumsum(np.bincount(bins, minlength=BINS) > 0) % n_folds

    def each(self, function: Callable[..., Any]) -> Iterator[Any]:
        """`function(rows)` for each partition, delayed; None where no rows are left."""
        from dask import delayed

        for part, start in zip(self._parts, self._starts, strict=True):
            yield delayed(_on_rows)(self.reader.read, function, part, start)

    def _basis(self) -> tuple[Basis, float]:
        summaries = self._summaries
        if any(summary.levels.keys() != summaries[0].levels.keys() for summary in summaries):
            raise InputError("A column holds text in some partitions only. Give it one type.")
        weight = sum(summary.weight for summary in summaries)
        lowest = np.min([summary.lowest for summary in summaries], axis=0)
        highest = np.max([summary.highest for summary in summaries], axis=0)
        means = np.clip(sum(summary.sums for summary in summaries) / weight, lowest, highest)
        spreads = np.where(highest > lowest, highest - lowest, 1)[:-1]
        levels, shares = {}, {}
        for position in summaries[0].levels:
            totals = pandas.concat([summary.levels[position] for summary in summaries])
            what = f"X (column {shown(self.reader.features[position])})"
            labels = encode(what, totals.index.to_series())
            levels[position] = labels.levels
            shares[position] = np.bincount(labels.codes, totals.to_numpy()) / weight
        names = names_of(self.reader.features)
        return Basis(names, 1, means[:-1], spreads, spreads > 0, levels, shares), means[-1]


def _on_rows(read: Callable[..., Any], function: Callable[..., Any], part: Any, start: int) -> Any:
    found = read(part, start)
    return None if found is None else function(found[1])
