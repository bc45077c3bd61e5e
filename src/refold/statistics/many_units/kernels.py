"""The loops of the pass over the units, and of the small factorisations around it."""

import numpy as np

from refold.data.types import Floats, Ints
from refold.engine.compile import inlined_kernel, summing_kernel
from refold.statistics.kernels.products import add_four_by_four

_UNITS = 256  # at a time, so that their terms stay in the cache


@inlined_kernel
def _aligned(n_rows: int) -> Floats:
    """Rows of zeros that start on a cache line, since a vector across two takes twice as long."""
    room = np.zeros(n_rows * _UNITS + 8)
    first = 8 - np.int64(room.ctypes.data) % 64 // 8
    return room[first : first + n_rows * _UNITS].reshape(n_rows, _UNITS)


@inlined_kernel
def _add_four_rows(matrix: Floats, row: int, column: int, terms: Floats, out: Floats) -> None:
    """Add four by four of the matrix, times four rows of the terms, to four rows of `out`."""
    a, b, c, d = matrix[row], matrix[row + 1], matrix[row + 2], matrix[row + 3]
    aw, ax, ay, az = a[column], a[column + 1], a[column + 2], a[column + 3]
    bw, bx, by, bz = b[column], b[column + 1], b[column + 2], b[column + 3]
    cw, cx, cy, cz = c[column], c[column + 1], c[column + 2], c[column + 3]
    dw, dx, dy, dz = d[column], d[column + 1], d[column + 2], d[column + 3]
    for j in range(_UNITS):
        w, x = terms[column, j], terms[column + 1, j]
        y, z = terms[column + 2, j], terms[column + 3, j]
        out[row, j] += aw * w + ax * x + ay * y + az * z
        out[row + 1, j] += bw * w + bx * x + by * y + bz * z
        out[row + 2, j] += cw * w + cx * x + cy * y + cz * z
        out[row + 3, j] += dw * w + dx * x + dy * y + dz * z


@summing_kernel
def add_small_units(
    features: Floats,
    pairs: Ints,
    whitening: Floats,
    most: float,
    weights: Floats,
    total: Floats,
    gram: Floats,
) -> None:
    """Add up the terms of the units whose whitened length is up to `most`.

    The others' `weights` are set to 0. The lower half of `gram` gets the whitened terms' products.
    `whitening` is lower triangular. It and `gram` are padded to a multiple of four.
    """
    size, first_pair = len(whitening), 1 + len(features)
    terms, whitened, lengths = _aligned(size), _aligned(size), _aligned(1)[0]
    terms[0] = 1.0
    for start in range(0, len(weights), _UNITS):
        of_block = weights[start : start + _UNITS]
        for row in range(len(features)):
            values = features[row, start:]
            for j in range(len(of_block)):
                terms[1 + row, j] = values[j]
        for pair in range(pairs.shape[1]):
            left, right = np.uint64(1 + pairs[0, pair]), np.uint64(1 + pairs[1, pair])
            for j in range(_UNITS):
                terms[first_pair + pair, j] = terms[left, j] * terms[right, j]
        lengths[:] = 0.0
        for row in range(0, size, 4):
            for j in range(_UNITS):
                whitened[row, j] = whitened[row + 1, j] = 0.0
                whitened[row + 2, j] = whitened[row + 3, j] = 0.0
            for column in range(0, row + 1, 4):
                _add_four_rows(whitening, row, column, terms, whitened)
            for j in range(_UNITS):
                a, b = whitened[row, j], whitened[row + 1, j]
                c, d = whitened[row + 2, j], whitened[row + 3, j]
                lengths[j] += a * a + b * b + c * c + d * d
        for j in range(len(of_block)):
            of_block[j] = of_block[j] if lengths[j] <= most * most else 0.0
        for row in range(len(total)):
            added = 0.0
            for j in range(len(of_block)):
                added += terms[row, j] * of_block[j]
            total[row] += added
        for j in range(len(of_block)):
            if of_block[j] != 1:
                for row in range(size):
                    whitened[row, j] = whitened[row, j] * of_block[j] ** 0.5 if of_block[j] else 0.0
        for row in range(0, size, 4):
            for column in range(0, row + 1, 4):
                add_four_by_four(whitened, row, whitened, column, len(of_block), gram)


@summing_kernel
def gram_schmidt(rows: Floats, least: float, factor: Floats, pivots: Ints) -> int:
    """Fill in the rows' parts along an orthogonal basis of the earlier ones, and give its size.

    A row adds to the basis, and is a pivot, if the earlier ones leave over the `least` share of it.
    """
    basis, rank = np.zeros(rows.shape), 0
    for number in range(len(rows)):
        rest, whole, left = basis[rank], 0.0, 0.0
        for j in range(len(rest)):
            rest[j] = rows[number, j]
            whole += rest[j] * rest[j]
        for _ in range(2):  # repeated, so that the basis stays orthogonal
            for known in range(rank):
                part = 0.0
                for j in range(len(rest)):
                    part += basis[known, j] * rest[j]
                for j in range(len(rest)):
                    rest[j] -= part * basis[known, j]
                factor[number, known] += part
        for j in range(len(rest)):
            left += rest[j] * rest[j]
        if left > least * least * whole:
            factor[number, rank], pivots[rank] = left**0.5, number
            for j in range(len(rest)):
                rest[j] /= left**0.5
            rank += 1
    return rank
