"""The loops that add up features for each replicate.

`out` is (cells, features + pairs, replicates).
Indices are unsigned, which spares the check for a negative one and lets the loops vectorise.
"""

from itertools import pairwise

import numpy as np

from refold.data.types import Array, Floats, Ints
from refold.engine.compile import fusing_kernel, kernel, summing_kernel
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


@fusing_kernel
def gather_across(
    picks: Picks, stretches: Ints, features: Floats, pairs: Ints, out: Floats, first: int
) -> None:
    """`gather` for short stretches. It adds up four replicates at once, none waiting for another.

    Looking up is the cost, so a feature's squares are added up beside it.
    """
    column, sums, n_features = np.empty(features.shape[1]), np.empty((2, _ACROSS)), len(features)
    for done in range(0, picks.n_replicates, _ACROSS):
        count = min(_ACROSS, picks.n_replicates - done)
        batch = next_across(picks, done, count + -count % 4)
        for term in range(out.shape[1]):
            left, right = term, -1
            if term >= n_features:
                left, right = pairs[0, term - n_features], pairs[1, term - n_features]
            if left == right:
                continue
            for unit in range(len(column)):
                column[unit] = features[left, unit] * (1.0 if right < 0 else features[right, unit])
            for stretch in range(len(stretches)):
                start, stop = np.uint64(stretches[stretch, 0]), np.uint64(stretches[stretch, 1])
                for j in range(0, count, 4):
                    a, b, c, d = np.uint64(j), np.uint64(j + 1), np.uint64(j + 2), np.uint64(j + 3)
                    w = x = y = z = ww = xx = yy = zz = 0.0
                    for place in range(start, stop):
                        p, q = column[batch[place, a]], column[batch[place, b]]
                        r, s = column[batch[place, c]], column[batch[place, d]]
                        w, x, y, z = w + p, x + q, y + r, z + s
                        ww, xx, yy, zz = ww + p * p, xx + q * q, yy + r * r, zz + s * s
                    sums[0, a], sums[0, b], sums[0, c], sums[0, d] = w, x, y, z
                    sums[1, a], sums[1, b], sums[1, c], sums[1, d] = ww, xx, yy, zz
                cell, at = stretches[stretch, 2], first + done
                for j in range(count):
                    out[cell, term, np.uint64(at + j)] += sums[0, j]
                for pair in range(pairs.shape[1]):
                    for j in range(count if pairs[0, pair] == pairs[1, pair] == term else 0):
                        out[cell, n_features + pair, np.uint64(at + j)] += sums[1, j]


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
