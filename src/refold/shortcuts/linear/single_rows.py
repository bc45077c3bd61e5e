"""Leave-one-out on many rows, in compiled calls that are long enough for threads to share."""

import numpy as np

from refold.data.types import Floats, Ints
from refold.engine.compile import kernel
from refold.engine.run import map_in_parts, run
from refold.shortcuts.contract import Job
from refold.shortcuts.linear.gather import gather
from refold.shortcuts.linear.inverse import Inverse
from refold.shortcuts.linear.working import WorkingColumns

_BLOCK_VALUES = 2**15  # of the working columns; with their products, these stay in the cache
_PAGE = 512  # values in a page of memory
_FRESH = 2  # a new page takes about as long as so many passes over it
_PRODUCTS_IN_A_CHUNK = 2**28  # multiplications, which take about 10 ms
_ROW_COST = 2**10  # as many as take the time of reading a short row and writing its predictions


def leave_out_each(
    job: Job,
    working: WorkingColumns,
    inverse: Inverse,
    members: Ints,
    fits: Floats,
    y: Floats,
    out: Floats,
) -> None:
    """Write each split's prediction of its one row into `out`, which is (candidates, splits).

    `inverse` serves the candidates in `members`. `fits` has each candidate's coefficients on all
    the rows.
    """
    rows, weights, fits = job.splits.test_rows, job.data.design.weights, fits[members]
    data = working.values, working.shift, y, np.ones(len(y)) if weights is None else weights
    arrays = [np.ascontiguousarray(each) for each in (*data, fits, inverse.axes, inverse.gains)]

    def touch(part: slice) -> None:
        out[members[part], ::_PAGE] = 0

    # Every chunk writes to every row, so all threads would otherwise wait for the same new pages.
    map_in_parts(touch, len(members), _FRESH * out[0].nbytes)

    def task(chunk: range) -> None:
        _predict(*arrays, inverse.headroom, members, rows, chunk.start, chunk.stop, out)

    cost = working.width * (working.width + 2 * len(fits)) + _ROW_COST * (1 + len(fits) // 16)
    most = max(_PRODUCTS_IN_A_CHUNK // cost, 256)
    list(run(task, len(rows), compiled=True, n_jobs=job.n_jobs, max_chunk=most, local=True))


@kernel
def _predict(
    values: Floats,
    shift: Floats,
    y: Floats,
    weights: Floats,
    fits: Floats,
    axes: Floats,
    gains: Floats,
    headroom: Floats,
    members: Ints,
    rows: Ints,
    first: int,
    stop: int,
    out: Floats,
) -> None:
    """A residual grows by 1 / (1 - leverage). Where that passes the headroom, it is NaN."""
    size = max(_BLOCK_VALUES // max(len(axes), len(fits)), 256)
    room, truth, weight = np.empty((size, len(axes))), np.empty(size), np.empty(size)
    for start in range(first, stop, size):
        some = rows[start : min(start + size, stop)]
        block = room[: len(some)]
        gather(values, shift, some, block)
        squares = np.dot(block, axes)
        for at in range(len(some)):
            truth[at], weight[at] = y[some[at]], weights[some[at]]
            for axis in range(squares.shape[1]):
                squares[at, axis] *= squares[at, axis]
        leverages, fitted = np.dot(gains, squares.T), np.dot(fits, block.T)
        for candidate in range(len(fits)):
            found, most = out[members[candidate], start:], headroom[candidate]
            for at in range(len(some)):
                growth = 1 / (1 - leverages[candidate, at] * weight[at])
                prediction = truth[at] - growth * (truth[at] - fitted[candidate, at])
                found[at] = prediction if abs(growth) < most else np.nan
