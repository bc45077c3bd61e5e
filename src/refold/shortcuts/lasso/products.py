"""Weighted cross-products of a few long terms, for which BLAS is slow."""

import numpy as np

from refold.data.types import Floats
from refold.engine.compile import summing_kernel
from refold.statistics.kernels.products import BLOCK_ROWS, MOST_TERMS, add_four_by_four


def weighted_products(terms: Floats, weights: Floats) -> Floats:
    """`(terms * weights) @ terms.T`, for weights that are not negative."""
    if len(terms) > MOST_TERMS:
        rooted = terms * np.sqrt(weights)
        return rooted @ rooted.T
    size = len(terms) + -len(terms) % 4
    products = np.zeros((size, size))
    _add_products(terms, np.sqrt(weights), np.zeros((size, BLOCK_ROWS)), products)
    return np.ascontiguousarray(products[: len(terms), : len(terms)])


@summing_kernel
def _add_products(terms: Floats, roots: Floats, block: Floats, out: Floats) -> None:
    """Add the products in the lower triangle, a block of rows at a time, and then mirror it."""
    for start in range(0, len(roots), BLOCK_ROWS):
        scales = roots[start : start + BLOCK_ROWS]
        for term in range(len(terms)):
            values = terms[term, start : start + BLOCK_ROWS]
            for at in range(len(scales)):
                block[term, at] = values[at] * scales[at]
        for i in range(0, len(block), 4):
            for j in range(0, i + 1, 4):
                add_four_by_four(block, i, block, j, len(scales), out)
    for i in range(len(out)):
        for j in range(i):
            out[j, i] = out[i, j]
