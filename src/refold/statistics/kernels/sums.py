"""The loops that add up features for each replicate.

`out` is (cells, features + pairs, replicates).
Indices are unsigned, which spares the check for a negative one and lets the loops vectorise.
"""

from itertools import pairwise

import numpy as np

from refold.data.types import Array, Floats, Ints
from refold.engine.compile import kernel, summing_kernel
from refold.schemes.picks import Picks, next_across, next_batch

_BUFFER = 512
_ACROSS = 160  # replicates at a time. Rows of a power of 2 would share their places in the cache.


@summing_kernel
def _dot(buffer: Floats, left: int, right: int, count: int) -> float:
    total = 0.0
    for j in range(count):
        total += buffer[np.uint64(left), j] * buffer[np.uint64(right), j]
    return total


@summing_kernel
def gather(
    picks: Picks, stretches: Ints, features: Floats, pairs: Ints, out: Floats, first: int
) -> None:
    """Add the units picked at each stretch of places into `out`, from replicate `first`.

    A row of `stretches` has the first place, the place after the last, and the cell of `out`.
    """
    buffer = np.empty((len(features), _BUFFER))
    done = 0
    while done < picks.n_replicates:
        batch = next_batch(picks, done)
        for row in range(len(batch)):
            for stretch in range(len(stretches)):
                stop, cell, column = (
                    stretches[stretch, 1],
                    stretches[stretch, 2],
                    first + done + row,
                )
                for start in range(stretches[stretch, 0], stop, _BUFFER):
                    count = min(_BUFFER, stop - start)
                    for feature in range(len(features)):
                        total = 0.0
                        for j in range(count):
                            value = features[feature, batch[row, np.uint64(start + j)]]
                            buffer[feature, j] = value
                            total += value
                        out[cell, feature, column] += total
                    for pair in range(pairs.shape[1]):
                        product = _dot(buffer, pairs[0, pair], pairs[1, pair], count)
                        out[cell, len(features) + pair, column] += product
        done += len(batch)


@kernel
def gather_across(
    picks: Picks, stretches: Ints, features: Floats, pairs: Ints, out: Floats, first: int
) -> None:
    """`gather` for short stretches, with its loops along the replicates."""
    buffer = np.empty((len(features), _ACROSS))
    for done in range(0, picks.n_replicates, _ACROSS):
        batch, start = next_across(picks, done, _ACROSS), np.uint64(first + done)
        for stretch in range(len(stretches)):
            cell = np.uint64(stretches[stretch, 2])
            for place in range(np.uint64(stretches[stretch, 0]), np.uint64(stretches[stretch, 1])):
                for feature in range(len(features)):
                    for j in range(batch.shape[1]):
                        buffer[feature, j] = value = features[feature, batch[place, j]]
                        out[cell, feature, start + np.uint64(j)] += value
                for pair in range(pairs.shape[1]):
                    left, right = np.uint64(pairs[0, pair]), np.uint64(pairs[1, pair])
                    term = np.uint64(len(features) + pair)
                    for j in range(batch.shape[1]):
                        out[cell, term, start + np.uint64(j)] += buffer[left, j] * buffer[right, j]


@kernel
def scatters(sizes: Floats, found: Floats, pairs: Ints, rounding: float, out: Floats) -> None:
    """Each pair's sum of products about the means, times n / (n - 1); 0 if it is only rounding.

    `found` has the sums and then the products. `sizes` is (cells, 1 or replicates).
    """
    n_features, is_fixed = found.shape[1] - pairs.shape[1], sizes.shape[1] == 1
    for cell in range(len(found)):
        for pair in range(pairs.shape[1]):
            left, right = found[cell, pairs[0, pair]], found[cell, pairs[1, pair]]
            products, first = found[cell, n_features + pair], sizes[cell, 0]
            for j in range(len(products)):
                size = first if is_fixed else sizes[cell, j]
                scatter = products[j] - left[j] * (right[j] / size)
                scatter = 0.0 if abs(scatter) <= rounding * abs(products[j]) else scatter
                out[cell, pair, j] = scatter * (size / max(size - 1, 1.0))


@summing_kernel
def weigh(counts: Array, cells: Ints, features: Floats, pairs: Ints) -> Floats:
    """Add each unit as often as it is counted, reading the features once and in order."""
    out = np.zeros((len(cells) - 1, len(features) + pairs.shape[1], len(counts)))
    buffer = np.empty((len(features), _BUFFER))
    for replicate in range(len(counts)):
        for cell in range(len(cells) - 1):
            for start in range(cells[cell], cells[cell + 1], _BUFFER):
                count = min(_BUFFER, cells[cell + 1] - start)
                for feature in range(len(features)):
                    total = 0.0
                    for j in range(count):
                        unit = np.uint64(start + j)
                        buffer[feature, j] = counts[replicate, unit] * features[feature, unit]
                        total += buffer[feature, j]
                    out[cell, feature, replicate] += total
                for pair in range(pairs.shape[1]):
                    left, right, total = np.uint64(pairs[0, pair]), np.uint64(pairs[1, pair]), 0.0
                    for j in range(count):
                        total += buffer[left, j] * features[right, np.uint64(start + j)]
                    out[cell, len(features) + pair, replicate] += total
    return out


def doubled_prefixes(features: Floats, cells: Ints) -> Floats:
    """Running sums over each cell twice in a row, so that a block can wrap without a test."""
    prefixes = np.zeros((len(features), 2 * cells[-1]))
    for low, high in pairwise(cells):
        cell = features[:, low:high]
        np.cumsum(np.hstack([cell, cell[:, :-1]]), axis=1, out=prefixes[:, 2 * low + 1 : 2 * high])
    return prefixes


@summing_kernel
def block_sums(
    starts: Picks, lengths: Array, slots: Ints, cells: Ints, prefixes: Floats, pairs: Ints
) -> Floats:
    """Add up each replicate's blocks, from running sums.

    The pairs get covariances, not products, taking blocks as independent (Götze and Künsch, 1996).
    """
    out = np.empty((len(cells) - 1, len(prefixes) + pairs.shape[1], starts.n_replicates))
    buffer, batch, done = np.empty((len(prefixes), slots[-1])), starts.made, 0
    for replicate in range(starts.n_replicates):
        if replicate == done + len(batch):  # never, if the starts were made beforehand
            batch, done = next_batch(starts, replicate), replicate
        for cell in range(len(cells) - 1):
            count, start = slots[cell + 1] - slots[cell], batch[replicate - done, slots[cell] :]
            length = lengths[replicate % len(lengths), slots[cell] :]
            for feature in range(len(prefixes)):
                running, total = prefixes[feature, cells[cell] :], 0.0
                for j in range(count):
                    block = running[start[j] + length[j]] - running[start[j]]
                    buffer[feature, j] = block
                    total += block
                out[cell, feature, replicate] = total
                mean = total / (cells[cell + 1] - cells[cell])
                for j in range(count if pairs.shape[1] else 0):
                    buffer[feature, j] -= length[j] * mean
            for pair in range(pairs.shape[1]):
                product = _dot(buffer, pairs[0, pair], pairs[1, pair], count)
                out[cell, len(prefixes) + pair, replicate] = product
    return out
