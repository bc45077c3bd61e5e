"""The loops behind sums.py. `out` is (cells, features + pairs, replicates), from column `first`."""

import numpy as np

from refold.data.types import Array, Floats, Ints
from refold.engine.compile import kernel, summing_kernel

_BUFFER = 512


@summing_kernel
def _total(values: Floats) -> float:
    total = 0.0
    for j in range(len(values)):
        total += values[j]
    return total


@summing_kernel
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for j in range(len(left)):
        total += left[j] * right[j]
    return total


@kernel
def gather(
    picks: Array,
    starts: Ints,
    stops: Ints,
    into: Ints,
    features: Floats,
    pairs: Ints,
    out: Floats,
    first: int,
) -> None:
    """Add the units picked at each stretch of places into that stretch's cell of `out`."""
    buffer = np.empty((len(features), _BUFFER))
    for replicate in range(len(picks)):
        for stretch in range(len(starts)):
            cell, column = into[stretch], first + replicate
            for start in range(starts[stretch], stops[stretch], _BUFFER):
                own = picks[replicate, start : min(start + _BUFFER, stops[stretch])]
                for feature in range(len(features)):
                    values, gathered = features[feature], buffer[feature, : len(own)]
                    for j in range(len(own)):
                        gathered[j] = values[own[j]]
                    out[cell, feature, column] += _total(gathered)
                for pair in range(pairs.shape[1]):
                    left, right = buffer[pairs[0, pair], : len(own)], buffer[pairs[1, pair]]
                    out[cell, len(features) + pair, column] += _dot(left, right)


def doubled_prefixes(features: Floats, cells: Ints) -> Floats:
    """Running sums over each cell twice in a row, so that a block can wrap without a test."""
    prefixes = np.zeros((len(features), 2 * cells[-1]))
    for low, high in zip(cells, cells[1:], strict=False):
        own = features[:, low:high]
        np.cumsum(np.hstack([own, own[:, :-1]]), axis=1, out=prefixes[:, 2 * low + 1 : 2 * high])
    return prefixes


@kernel
def add_blocks(
    starts: Array,
    lengths: Array,
    slots: Ints,
    cells: Ints,
    prefixes: Floats,
    pairs: Ints,
    out: Floats,
    first: int,
) -> None:
    """The pairs get the covariance of the sums, taking blocks as independent (Götze and Künsch)."""
    buffer = np.empty((len(prefixes), starts.shape[1]))
    for replicate in range(len(starts)):
        for cell in range(len(cells) - 1):
            start = starts[replicate, slots[cell] : slots[cell + 1]]
            length, column = lengths[replicate, slots[cell] :], first + replicate
            for feature in range(len(prefixes)):
                running, sums = prefixes[feature, cells[cell] :], buffer[feature, : len(start)]
                for j in range(len(start)):
                    sums[j] = running[start[j] + length[j]] - running[start[j]]
                out[cell, feature, column] = _total(sums)
                if pairs.shape[1]:
                    mean = out[cell, feature, column] / (cells[cell + 1] - cells[cell])
                    for j in range(len(start)):
                        sums[j] -= length[j] * mean
            for pair in range(pairs.shape[1]):
                left, right = buffer[pairs[0, pair], : len(start)], buffer[pairs[1, pair]]
                out[cell, len(prefixes) + pair, column] = _dot(left, right)
