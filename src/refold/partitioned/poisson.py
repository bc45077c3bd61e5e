"""Sums under Poisson weights, which add across partitions."""

from collections.abc import Sequence

import numpy as np

from refold.data.types import Array, Floats, Ints
from refold.engine.blas import one_blas_thread
from refold.engine.run import batches
from refold.engine.streams import Stream
from refold.partitioned.fingerprints import every_copy
from refold.schemes.bootstrap import Poisson
from refold.statistics.cell_sums import products
from refold.statistics.sums import Totals, covariances

_UNITS_AT_ONCE = 256
_MANY_COPIES = 32  # past this, one draw for all the copies costs less than one for each


def weighted_moments(
    stream: Stream,
    n_resamples: int,
    pairs: Ints,
    counting: Sequence[int],
    keys: Array,
    features: Floats,
    copies: Ints | None = None,
) -> Floats:
    """Weighted sums of 1, the features and their products: (cells, moments, 1 + replicates).

    The first column is of the data itself. There is a cell for each sample, and a last one for the
    units that are in several; `counting` says which feature counts a unit's rows in each sample.
    With `copies`, each unit stands for that many identical ones.
    """
    present = features[list(counting)] > 0
    cells = np.where(present.sum(axis=0) > 1, len(counting), present.argmax(axis=0))
    out = np.zeros((len(counting) + 1, 1 + len(features) + pairs.shape[1], 1 + n_resamples))
    with one_blas_thread():
        if copies is not None:
            for unit in np.flatnonzero(copies > _MANY_COPIES):  # a sum of Poissons is Poisson
                drawn = stream.generator(int(keys[unit])).poisson(copies[unit], n_resamples)
                weights = np.append(copies[unit], drawn)
                out[cells[unit]] += _moments(features[:, [unit]], pairs) * weights
            few = np.where(copies > _MANY_COPIES, 0, copies)
            keys, cells = every_copy(keys, few), np.repeat(cells, few)
            features = np.repeat(features, few, axis=1)
        for cell in np.unique(cells):
            members = np.flatnonzero(cells == cell)
            for start in range(0, len(members), _UNITS_AT_ONCE):
                units = members[start : start + _UNITS_AT_ONCE]
                moments = _moments(features[:, units], pairs)
                used = np.flatnonzero(moments.any(axis=1))  # other samples' features are all 0
                out[cell, used] += _weighted_sums(stream, n_resamples, keys[units], moments[used])
    return out


def _moments(features: Floats, pairs: Ints) -> Floats:
    return np.vstack([np.ones(features.shape[1]), features, products(features, pairs)])


def _weighted_sums(stream: Stream, n_resamples: int, keys: Array, moments: Floats) -> Floats:
    """The sums over some units: first plain, and then under each replicate's weights."""
    scheme, sums = Poisson.of(stream, keys), np.empty((len(moments), 1 + n_resamples))
    sums[:, 0] = moments.sum(axis=1)
    for batch in batches(range(n_resamples), 8 * _UNITS_AT_ONCE):
        sums[:, 1 + batch.start : 1 + batch.stop] = moments @ scheme.multipliers(batch).T
    return sums


def as_totals(moments: Floats, pairs: Ints) -> tuple[Totals, Ints]:
    """The totals, rescaled as if every replicate had each cell's true size; and those sizes."""
    samples_share_units = moments[-1, 0, 0] > 0  # then all the units form one cell
    moments = moments.sum(axis=0, keepdims=True) if samples_share_units else moments[:-1]
    sums, multiplied = np.split(moments[:, 1:], [moments.shape[1] - 1 - pairs.shape[1]], axis=1)
    sizes = moments[:, 0, 0].astype(np.int64)
    with np.errstate(all="ignore"):
        factor = moments[:, :1, :1] / moments[:, :1]
        spread = covariances(moments[:, 0], sums, multiplied, pairs) * factor**2
        by_cell = sizes[:, np.newaxis], sums * factor, spread
        return Totals(*(values.sum(axis=0, keepdims=True) for values in by_cell)), sizes
