"""Reference rows of partitioned data: in each of a few folds, the rows with the least hashes.

The least of all are among the least of their partitions, so the partitioning changes nothing.
"""

from typing import NamedTuple

import numpy as np
from pandas.util import hash_array

from refold.data.types import Array, Floats, Ints
from refold.models.basis import Basis
from refold.partitioned.bins import BinnedRows
from refold.scoring.reference import MOST_OF_GROUP, place_in_run


class SampledRows(NamedTuple):
    """Some rows, with the hashes that put them in a random order."""

    folds: Ints
    units: Array  # a hash that the rows of one group share
    draws: Array  # a hash of the row's own numbers
    terms: Floats
    y: Floats
    weights: Floats

    @classmethod
    def of(
        cls, fold_of_bin: Ints, chosen: Ints, quota: int, basis: Basis, rows: BinnedRows
    ) -> "SampledRows":
        """Up to `quota` of a partition's rows from each chosen fold."""
        folds = fold_of_bin[rows.bins]
        units, early = hash_array(rows.keys + rows.bins.astype(np.uint64)), []
        for fold in chosen:
            members = np.flatnonzero(folds == fold)
            cutoff = np.unique(units[members])[:quota].max(initial=0)
            early.append(members[units[members] <= cutoff])
        at = np.concatenate(early)
        numbers = np.c_[rows.columns.numeric[at], rows.y[at]]
        draws = hash_array(numbers.ravel()).reshape(numbers.shape).sum(axis=1)
        first = _first(folds[at], units[at], draws, quota)
        at = at[first]
        terms = basis.expand(rows.columns.take(at)) if len(at) else np.empty((0, len(basis.terms)))
        return cls(folds[at], units[at], draws[first], terms, rows.y[at], rows.weights[at])

    def merged(self, other: "SampledRows", quota: int) -> "SampledRows":
        """The sample of both partitions together."""
        both = SampledRows(*map(np.concatenate, zip(self, other, strict=True)))
        first = _first(both.folds, both.units, both.draws, quota)
        return SampledRows._make(field[first] for field in both)


def _first(folds: Ints, units: Array, draws: Array, quota: int) -> Ints:
    """The places of each fold's first rows, taken group by group, and few from each."""
    order = np.lexsort([draws, units, folds])
    order = order[place_in_run(units[order]) < MOST_OF_GROUP]
    return order[place_in_run(folds[order]) < quota]
