"""Weighted cross-products of a few long terms, for which BLAS is slow."""

import numpy as np

from refold.data.types import Floats
from refold.engine.compile import summing_kernel

_MOST_TERMS = 128  # with more, BLAS has enough work to repay packing its operands
_BLOCK_ROWS = 512  # of 128 terms, these stay in the cache


def weighted_products(terms: Floats, weights: Floats) -> Floats:
    """`(terms * weights) @ terms.T`, for weights that are not negative."""
    if len(terms) > _MOST_TERMS:
        rooted = terms * np.sqrt(weights)
        return rooted @ rooted.T
    size = len(terms) + -len(terms) % 4
    lower = np.zeros((size, size))
    _add_products(terms, np.sqrt(weights), np.zeros((size, _BLOCK_ROWS)), lower)
    lower = np.tril(lower[: len(terms), : len(terms)])
    return lower + np.tril(lower, -1).T


@summing_kernel
def _add_products(terms: Floats, roots: Floats, block: Floats, lower: Floats) -> None:
    """Four terms meet four others at a time, so that each value that is loaded is used often."""
    for start in range(0, len(roots), _BLOCK_ROWS):
        scales = roots[start : start + _BLOCK_ROWS]
        for term in range(len(terms)):
            values = terms[term, start : start + _BLOCK_ROWS]
            for at in range(len(scales)):
                block[term, at] = values[at] * scales[at]
        for i in range(0, len(block), 4):
            for j in range(0, i + 1, 4):
                aw = ax = ay = az = bw = bx = by = bz = cw = cx = cy = cz = dw = dx = dy = dz = 0.0
                for at in range(len(scales)):
                    a, b, c, d = block[i, at], block[i + 1, at], block[i + 2, at], block[i + 3, at]
                    w, x, y, z = block[j, at], block[j + 1, at], block[j + 2, at], block[j + 3, at]
                    aw, ax, ay, az = aw + a * w, ax + a * x, ay + a * y, az + a * z
                    bw, bx, by, bz = bw + b * w, bx + b * x, by + b * y, bz + b * z
                    cw, cx, cy, cz = cw + c * w, cx + c * x, cy + c * y, cz + c * z
                    dw, dx, dy, dz = dw + d * w, dx + d * x, dy + d * y, dz + d * z
                sums = aw, ax, ay, az, bw, bx, by, bz, cw, cx, cy, cz, dw, dx, dy, dz
                for place in range(16):
                    lower[i + place // 4, j + place % 4] += sums[place]
