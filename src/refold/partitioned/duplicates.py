"""Telling identical rows apart, so that each is put in a fold independently.

The copies of a row are numbered through the partitions. It does not matter which copy gets which
number, so the folds hold the same rows in any order and any partitioning.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas

from refold.data.types import Array, Ints, Mask
from refold.partitioned.fingerprints import copy_keys, every_copy
from refold.partitioned.frames import regrouped
from refold.partitioned.reader import refuse_changed_rows

BINS = 4096  # enough to judge the spread of the errors, and to fill the folds evenly
_FILLS_EVERY_BIN = 100 * BINS  # rows; a bin then stays empty with a chance of exp(-100)


@dataclass(frozen=True, eq=False)
class EarlierCopies:
    """Those of a partition's rows that earlier partitions have too, and how many times."""

    keys: Array  # sorted
    counts: Ints
    checksum: int | None  # of the partition's keys; None if no row of the data has a copy

    def numbered(self, keys: Array) -> Array:
        """From the partition's sorted keys, a different one for each copy of a row."""
        if self.checksum is None:
            return copy_keys(keys, np.zeros(1, int))
        if checksum(keys) != self.checksum:
            refuse_changed_rows()
        distinct, firsts, counts = _runs(keys)
        firsts[np.searchsorted(distinct, self.keys)] -= self.counts
        return copy_keys(keys, np.arange(len(keys)) - np.repeat(firsts, counts))


def checksum(keys: Array) -> int:
    """A number that changes with the keys, but not with their order."""
    return int(keys.sum(dtype=np.uint64))


def counted(keys: Array, partition: int) -> pandas.DataFrame:
    """The distinct ones among a partition's sorted keys, with their counts."""
    distinct, _, counts = _runs(keys)
    places = np.full(len(distinct), partition, np.uint32)
    return pandas.DataFrame({"key": distinct, "count": counts.astype(np.uint32), "at": places})


def compared(pieces: Sequence[Any], bins: Callable[[Array], Ints]) -> list[Any]:
    """Bring equal keys of the partitions' delayed `counted` together, and compare them there."""
    from dask import delayed

    return [delayed(_compared)(share, bins) for share in _by_key(pieces)]


def count_distinct(pieces: Sequence[Any]) -> list[Any]:
    """Delayed counts, which add up to the number of distinct keys in the partitions' `counted`."""
    from dask import delayed

    return [delayed(_n_keys)(share) for share in _by_key(pieces)]


def _n_keys(share: Any) -> int:
    return int(share["key"].nunique())


def _by_key(pieces: Sequence[Any]) -> list[Any]:
    """The pieces' rows dealt out afresh, so that equal keys are in the same share."""
    from dask import delayed

    example = counted(np.zeros(0, np.uint64), 0)
    # Part of a shuffle's cost grows with inputs × outputs, so these narrow frames are joined first.
    # With 8 to a frame, the workers of benchmarks/larger_than_memory.py ran out of memory.
    joined = [delayed(pandas.concat)(pieces[at : at + 4]) for at in range(0, len(pieces), 4)]
    return regrouped(joined, example, len(joined))


def _compared(share: Any, bins: Callable[[Array], Ints]) -> tuple[Any, bool, Mask]:
    """The rows seen in earlier partitions, whether any row repeats, and the bins with rows."""
    keys, n_rows = np.sort(share["key"].to_numpy()), int(share["count"].to_numpy().sum())
    filled = np.ones(BINS, dtype=bool)
    if n_rows < _FILLS_EVERY_BIN:
        totals = share.groupby("key")["count"].sum()
        copies = every_copy(totals.index.to_numpy(), totals.to_numpy(np.int64))
        filled = np.bincount(bins(copies), minlength=BINS) > 0
    shared = share[share["key"].isin(keys[1:][keys[1:] == keys[:-1]])].sort_values("at")
    counts = shared["count"].astype(np.int64).reset_index(drop=True)
    before = (counts.groupby(shared["key"].to_numpy()).cumsum() - counts).to_numpy()
    n_distinct = len(keys) - (before > 0).sum()
    return shared.assign(count=before)[before > 0], n_rows > n_distinct, filled


def earlier_copies(
    found: Sequence[Any], checksums: Sequence[int]
) -> tuple[list[EarlierCopies], Mask]:
    """From what `compared` gave, each partition's `EarlierCopies`, and the bins that hold rows."""
    frames, repeats, filled = zip(*found, strict=True)
    rows = pandas.concat(frames).sort_values(["at", "key"])
    bounds = np.searchsorted(rows["at"].to_numpy(), np.arange(1, len(checksums)))
    keys, counts = (np.split(rows[name].to_numpy(), bounds) for name in ("key", "count"))
    sums = checksums if any(repeats) else [None] * len(checksums)
    return list(map(EarlierCopies, keys, counts, sums)), np.any(filled, axis=0)


def _runs(keys: Array) -> tuple[Array, Ints, Ints]:
    """The distinct ones among sorted keys, where each starts, and how many of it there are."""
    firsts = np.flatnonzero(np.append(len(keys) > 0, keys[1:] != keys[:-1]))
    return keys[firsts], firsts, np.diff(firsts, append=len(keys))
