"""Block bootstraps of long series, whose units are the blocks that could be drawn.

Each gives every series' sums and their covariances, as `block_sums` does.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from refold.data.types import Floats, Ints
from refold.engine.streams import Stream
from refold.schemes.blocks import BlockScheme
from refold.statistics.cell_sums import CellSums, products
from refold.statistics.kernels.sums import doubled_prefixes
from refold.statistics.many_units.cells import CellDraws, each_cell, part_stream, split_features
from refold.statistics.many_units.law import DEPENDENT
from refold.statistics.many_units.split import FEWEST_DRAWS, Split, skewness_allowed

# The next three go by the bound on the skewness, which is 4.5 / √B for B resamples.
# A pool of m blocks of light-tailed data misses a variance by 2 / √m, here 0.2 / √B.
_POOL = 2000
# The most that it may be expected to miss one by: a third of the Monte Carlo error, √(2 / B).
_POOL_ERROR = 0.1
# The share of a series that its exact blocks may cover. They are drawn as if the number of blocks
# were fixed, which changes a variance by up to half that share.
_EXACT_SHARE = 0.5
# These many of the largest values are left out of a spread. Under 1% of draws miss them all.
_OUTLIERS = 5
_CANCELLED = 1e-7  # of a spread: more than running sums of a billion rows lose


def of_blocks(scheme: BlockScheme, features: Floats, pairs: Ints) -> CellSums | None:
    if scheme.has_equal_blocks:
        return _of_equal_blocks(scheme, features, pairs)
    if scheme.units.cell_sizes.min() < 2 * FEWEST_DRAWS * scheme.length:
        return None  # so few random lengths are too skewed to meet the bound
    cells = []
    for cell, units in enumerate(scheme.units.cell_slices):
        stream = part_stream(scheme.stream, cell, scheme.units.count)
        cells.append(_of_random_lengths(features[:, units], pairs, scheme, stream))
        if cells[-1] is None:
            return None
    return lambda chunk: np.array([cell(chunk) for cell in cells if cell])


def _of_equal_blocks(scheme: BlockScheme, features: Floats, pairs: Ints) -> CellSums | None:
    """Blocks of one length are independent draws among all the starts. Only the last is cut."""
    units, length, n_whole = scheme.units, scheme.length, np.diff(scheme.slots) - 1
    if n_whole.min() < FEWEST_DRAWS:
        return None
    prefixes = doubled_prefixes(features, units.cells)
    running = [prefixes[:, 2 * first :] for first in units.cells[:-1]]
    n_starts = scheme.n_starts
    blocks = [
        each[:, length : length + n] - each[:, :n]
        for each, n in zip(running, n_starts, strict=True)
    ]
    if not (cells := each_cell(scheme, blocks, n_whole, pairs)):
        return None

    def sums(chunk: range) -> Floats:
        stream, out = scheme.stream.for_purpose("last blocks"), []
        ranges = np.zeros(len(cells), np.uint32), n_starts.astype(np.uint32)
        for cell, starts in enumerate(stream.integers(chunk, *ranges).T):
            size, count = units.cell_sizes[cell], n_whole[cell]
            cut = size - count * length
            whole, multiplied = np.split(cells[cell](chunk), [len(prefixes)])
            last = running[cell][:, starts + cut] - running[cell][:, starts]
            mean = (whole + last) / size
            scatter = multiplied - products(whole, pairs) / count
            scatter += count * products(whole / count - length * mean, pairs)
            out.append(np.vstack([whole + last, scatter + products(last - cut * mean, pairs)]))
        return np.array(out)

    return sums


def _of_random_lengths(
    series: Floats, pairs: Ints, scheme: BlockScheme, stream: Stream
) -> Callable[[range], Floats] | None:
    """Stationary blocks, which have too many starts and lengths to list, so a pool stands for them.

    The pool is cut from several laps of the series. Every row is thus in equally many of its
    blocks, and an outlier is drawn just as often as it should be. A block's first feature is its
    length, and the remainder fills whatever length the exact blocks leave.
    """
    (n_features, size), allowed = series.shape, skewness_allowed(scheme.n_wanted)
    n_laps = max(math.ceil(_POOL / allowed**2 * scheme.length / size), min(scheme.length, 8))
    edges = _cuts(n_laps * size, scheme.length)
    pool = np.vstack([np.diff(edges), _between(series, edges)])
    by_length = np.arange(1 + n_features if pairs.size else 0) * np.array([[0], [1]])
    all_pairs = np.hstack([by_length, pairs + 1])
    split = split_features(pool, all_pairs, scheme.n_wanted, 1 / n_laps)
    if split is None or split.terms[1].sum() > _EXACT_SHARE * allowed * edges[-1]:
        return None
    split = _given_length(split)
    if _pool_error(series, edges, split, n_laps) > _POOL_ERROR * allowed:
        return None
    draws = CellDraws.of(pool, all_pairs, round(pool.shape[1] / n_laps), stream, split)
    draws = replace(draws, length=size)

    def sums(chunk: range) -> Floats:
        _, added, multiplied = np.split(draws(chunk), [1, 1 + n_features])
        if not pairs.size:
            return added
        # Each block is measured from its length times the replicate's mean.
        squares, with_length, multiplied = np.split(multiplied, [1, 1 + n_features])
        mean = added / size
        crossed = mean[pairs[0]] * with_length[pairs[1]] + mean[pairs[1]] * with_length[pairs[0]]
        return np.vstack([added, multiplied - crossed + squares * products(mean, pairs)])

    return sums


def _cuts(total: int, length: int) -> Ints:
    """The edges of blocks of this mean length that fill the `total`, the same for every seed."""
    count = int(total / length + 8 * math.sqrt(total / length))
    edges = Stream(0, "pool").generator().geometric(1 / length, count).cumsum()
    return np.concatenate([[0], edges[: edges.searchsorted(total)], [total]])


def _between(series: Floats, edges: Ints) -> Floats:
    """The sums from each edge to the next, as they go round and round the series."""
    size = series.shape[1]
    starts = edges[:-1] % size
    stops, running = starts + np.diff(edges), doubled_prefixes(series, np.array([0, size]))
    return running.take(stops, axis=1) - running.take(starts, axis=1)


def _given_length(split: Split) -> Split:
    """The split whose remainder has a set length in all, as a renewal process does at a set time.

    Each term then varies only by what it has beyond its usual amount for a block's length.
    """
    root = split.root - np.outer(split.mean / split.mean[0], split.root[0])
    varies = np.abs(root).sum(axis=1) > DEPENDENT * np.abs(split.root).sum(axis=1)
    return replace(split, root=root * varies[:, np.newaxis])


def _pool_error(series: Floats, edges: Ints, split: Split, n_laps: int) -> float:
    """How far the pool's variance may be off, as a share, in the worst of its principal directions.

    Only the products of different rows in one block depend on where the cuts fell. A burst of
    outliers has large ones, and a lone outlier does not.
    """
    rows = slice(1, 1 + len(series))
    sizes = np.abs(split.root[rows]).sum(axis=1, keepdims=True)
    sizes[sizes == 0] = 1.0
    axes = np.linalg.svd(split.root[rows] / sizes)[0] / sizes
    centred, worst = series - (split.mean[rows] / split.mean[0])[:, np.newaxis], 0.0
    # A direction in which the features cancel has only rounding, which is no error.
    floors = _CANCELLED * np.abs(axes).T @ np.abs(split.root[rows]).sum(axis=1)
    for axis, floor in zip(axes.T, floors, strict=True):
        values = axis @ centred
        (sums,), n_left = _between(values[np.newaxis], edges), len(edges) - 1 - _OUTLIERS * n_laps
        squares = sums**2
        spread = math.sqrt(np.partition(squares, n_left)[:n_left].sum() / n_laps)
        spread = max(spread, floor, 1e-150)
        crossed = squares - _squares_between(values, edges)
        # In a block that dwarfs the spread, what counts is how far its sum has moved.
        changes = crossed / np.maximum(np.abs(sums), spread) / spread
        worst = max(worst, math.sqrt(changes @ changes) / n_laps)
    return worst


def _squares_between(values: Floats, edges: Ints) -> Floats:
    """As `_between`, of the squares, but added directly: an outlier would swamp a running sum."""
    squares, size = np.tile(values**2, 2), len(values)
    laps = edges.searchsorted(np.arange(0, edges[-1] + 1, size))
    parts = (
        edges[first : last + 1] - lap * size for lap, (first, last) in enumerate(pairwise(laps))
    )
    return np.concatenate([np.add.reduceat(squares[: part[-1]], part[:-1]) for part in parts])
