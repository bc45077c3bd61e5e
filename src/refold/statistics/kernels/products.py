"""Products of a few long rows, for which BLAS spends more time packing than multiplying."""

import numpy as np

from refold.data.types import Array, Floats
from refold.engine.compile import inlined_kernel, summing_kernel

MOST_TERMS = 128  # with more, BLAS has enough work to repay packing its operands
BLOCK_ROWS = 512  # of 128 terms, these stay in the cache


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
