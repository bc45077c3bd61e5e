"""The loops that add up features for each replicate.

`out` is (cells, features + pairs, replicates).
Indices are unsigned, which spares the check for a negative one and lets the loops vectorise.
"""

from itertools import pairwise

import numpy as np

from refold.data.types import Array, Floats, Ints
from refold.engine.compile import summing_kernel
from refold.schemes.picks import Picks, next_batch

_BUFFER = 512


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
