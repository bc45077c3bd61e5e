"""Products with a matrix of many rows, which a verb's threads share.

Anywhere else they are left whole, for BLAS's own threads.
"""

from functools import reduce

import numpy as np

from refold.data.types import Floats
from refold.engine.run import CHUNK_BYTES, can_share, map_in_parts


def times(rows: Floats, coefficients: Floats) -> Floats:
    """`rows @ coefficients`."""
    if rows.nbytes <= CHUNK_BYTES or not can_share():
        return rows @ coefficients
    out = np.empty((len(rows), *coefficients.shape[1:]))
    map_in_parts(lambda at: np.matmul(rows[at], coefficients, out[at]), len(rows), rows[0].nbytes)
    return out


def summed_products(left: Floats, right: Floats) -> Floats:
    """`left.T @ right`, where either may be a vector."""
    if max(left.nbytes, right.nbytes) <= CHUNK_BYTES or not can_share():
        return left.T @ right
    narrow, wide = sorted([left[0].nbytes, right[0].nbytes])
    # Each part has enough rows to be larger than its result, as all the results are held at once.
    work = min(narrow + wide, CHUNK_BYTES // max(narrow, 1))
    # `@` would hold the GIL, as the result is small.
    return reduce(np.add, map_in_parts(lambda at: np.dot(left[at].T, right[at]), len(left), work))
