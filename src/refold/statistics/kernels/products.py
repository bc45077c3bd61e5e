"""Products that BLAS does badly: of a few long rows, and of sparse ones."""

import numpy as np

from refold.data.types import Array, Floats, Ints
from refold.engine.compile import inlined_kernel, kernel, summing_kernel

MOST_TERMS = 128  # with more, BLAS has enough work to repay packing its operands
BLOCK_ROWS = 512  # of 128 terms, these stay in the cache
SPARSE_UNITS, _SPARSE_REPLICATES = 1024, 128  # so many counts, as floats, stay in the cache


@inlined_kernel
def add_four_by_four(left: Floats, i: int, right: Floats, j: int, size: int, out: Floats) -> None:
    """Add the products of four rows from `i` on with four from `j` on into `out`, at (i, j).

    Each value that is loaded is then used four times. The first `size` values of a row count.
    """
    aw = ax = ay = az = bw = bx = by = bz = cw = cx = cy = cz = dw = dx = dy = dz = 0.0
    for at in range(size):
        a, b, c, d = left[i, at], left[i + 1, at], left[i + 2, at], left[i + 3, at]
        w, x, y, z = right[j, at], right[j + 1, at], right[j + 2, at], right[j + 3, at]
        aw, ax, ay, az = aw + a * w, ax + a * x, ay + a * y, az + a * z
        bw, bx, by, bz = bw + b * w, bx + b * x, by + b * y, bz + b * z
        cw, cx, cy, cz = cw + c * w, cx + c * x, cy + c * y, cz + c * z
        dw, dx, dy, dz = dw + d * w, dx + d * x, dy + d * y, dz + d * z
    sums = aw, ax, ay, az, bw, bx, by, bz, cw, cx, cy, cz, dw, dx, dy, dz
    for place in range(16):
        out[i + place // 4, j + place % 4] += sums[place]


@summing_kernel
def times_counts(
    counts: Array, start: int, stop: int, features: Floats, more: Floats, out: Floats
) -> None:
    """Add up the features and `more`, with each of some units as often as it is counted.

    `counts` is (replicates, units), and `out` is (features + more, replicates).
    """
    n_terms, n_replicates = len(features) + len(more), len(counts)
    block = np.zeros((n_terms + -n_terms % 4, BLOCK_ROWS))
    sums, four = np.zeros((-(-n_replicates // 4), len(block), 4)), np.zeros((4, BLOCK_ROWS))
    for first in range(start, stop, BLOCK_ROWS):
        size = min(BLOCK_ROWS, stop - first)
        for term in range(n_terms):
            values = features[term] if term < len(features) else more[term - len(features)]
            for at in range(size):
                block[term, at] = values[np.uint64(first + at)]
        for group in range(len(sums)):
            for row in range(min(4, n_replicates - 4 * group)):
                for at in range(size):
                    four[row, at] = counts[4 * group + row, np.uint64(first + at)]
            of_group = sums[group]
            for term in range(0, len(block), 4):
                add_four_by_four(block, term, four, 0, size, of_group)
    for term in range(n_terms):
        for replicate in range(n_replicates):
            out[term, replicate] = sums[replicate // 4, term, replicate % 4]


@summing_kernel
def sparse_times_counts(
    counts: Array, runs: Ints, units: Array, values: Floats, out: Floats, first: int
) -> None:
    """Add up sparse terms, with each unit as often as it is counted, from replicate `first`.

    A row of `runs` has its first entry of `units` and `values`, the one after its last, the unit
    at which its stretch starts, and its cell and term in `out`. The loops go along the replicates.
    """
    tile = np.zeros((SPARSE_UNITS, _SPARSE_REPLICATES), np.float32)
    for start in range(0, len(counts), _SPARSE_REPLICATES):
        part, loaded = counts[start : start + _SPARSE_REPLICATES], -1
        for run in range(len(runs)):
            stop, base = runs[run, 1], runs[run, 2] - runs[run, 2] % SPARSE_UNITS
            for unit in range(0 if base == loaded else min(SPARSE_UNITS, counts.shape[1] - base)):
                for j in range(len(part)):
                    tile[unit, j] = part[j, np.uint64(base + unit)]
            sums, loaded = out[runs[run, 3], runs[run, 4], first + start :], base
            for at in range(runs[run, 0], stop, 4):  # the last entry, times 0, fills up the four
                b, c, d = min(at + 1, stop - 1), min(at + 2, stop - 1), min(at + 3, stop - 1)
                w, x, y, z = (
                    values[at],
                    values[b] * (b > at),
                    values[c] * (c > b),
                    values[d] * (d > c),
                )
                p, q = np.uint64(units[at] - base), np.uint64(units[b] - base)
                r, s = np.uint64(units[c] - base), np.uint64(units[d] - base)
                for j in range(len(part)):
                    sums[j] += w * tile[p, j] + x * tile[q, j] + y * tile[r, j] + z * tile[s, j]


@kernel
def sparse_totals(
    starts: Array, units: Array, values: Floats, pairs: Ints, cells: Ints, out: Floats
) -> None:
    """Add sparse features and their products into `out`, which is (cells, terms, 1).

    Feature f has the entries from `starts[f]` up to `starts[f + 1]`, in the order of their units.
    """
    n_features = len(starts) - 1
    for term in range(out.shape[1]):
        is_pair = term >= n_features
        left, right = term, term
        if is_pair:
            left, right = pairs[0, term - n_features], pairs[1, term - n_features]
        i, j, cell = np.uint64(starts[left]), np.uint64(starts[right]), 0
        i_stop, j_stop = np.uint64(starts[left + 1]), np.uint64(starts[right + 1])
        while i < i_stop and j < j_stop:
            unit, other = units[i], units[j]
            if unit == other:
                while unit >= cells[cell + 1]:
                    cell += 1
                out[cell, term, 0] += values[i] * values[j] if is_pair else values[i]
            i, j = i + np.uint64(unit <= other), j + np.uint64(other <= unit)
