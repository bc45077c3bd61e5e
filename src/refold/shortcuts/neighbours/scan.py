"""The nearest of a few rows, from the whole table of distances."""

import numpy as np
from scipy.spatial.distance import cdist

from refold.data.types import Floats, Ints

SCANNED_ROWS = 2048  # with more, scikit-learn's search gains by its threads
_BLOCK_VALUES = 2**17  # few enough for the cache
_MOST_PASSES = 24  # for the least of each row; a partition costs about as much


def scan(known: Floats, power: float, points: Floats, k: int) -> tuple[Floats, Ints]:
    """The distances and rows of the points' k nearest. Euclidean ones come from a product."""
    points, size = points.astype(float, copy=False), _BLOCK_VALUES // len(known)
    distances, rows = np.empty((len(points), k)), np.empty((len(points), k), dtype=np.intp)
    if power == 2:
        left = np.column_stack([-2 * points, np.ones(len(points))])
        right = np.column_stack([known, np.einsum("ij,ij->i", known, known)]).T
    for start in range(0, len(points), size):
        span = slice(start, start + size)
        if power == 2:
            table = left[span] @ right
        else:
            table = cdist(points[span], known, "minkowski", p=power)
        _least(table, distances[span], rows[span])
    if power == 2:
        distances += np.einsum("ij,ij->i", points, points)[:, np.newaxis]
        np.sqrt(np.maximum(distances, 0), out=distances)
    return distances, rows


def _least(table: Floats, values: Floats, places: Ints) -> None:
    """Write the least values of each row in order, and their places. It spoils the table."""
    k, starts = values.shape[1], np.arange(0, table.size, table.shape[1])
    if k > _MOST_PASSES:
        least = table.argpartition(k - 1)[:, :k]
        places[:] = np.take_along_axis(least, np.take_along_axis(table, least, 1).argsort(), 1)
        values[:] = np.take_along_axis(table, places, 1)
        return
    for rank in range(k):
        places[:, rank] = table.argmin(axis=1)
        cells = places[:, rank] + starts
        values[:, rank] = table.take(cells)
        table.put(cells, np.inf)
