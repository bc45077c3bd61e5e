"""How close two test statistics must be to count as equal.

100.1 and 100.2 are not exact in binary, so arrangements that tie on paper differ in floats, by an
amount set by the size of the data and not of the statistic.
"""

import math

import numpy as np

from refold.data.types import Array, Floats, Ints

EPS = float(np.finfo(np.float64).eps)


def rounding(values: Array) -> Floats:
    """The most that storing each output's values, given as (outputs, rows), has changed them."""
    precision = np.finfo(values.dtype).eps if values.dtype.kind == "f" else EPS
    return (
        np.maximum(values.max(axis=1), -values.min(axis=1).astype(np.float64))
        * float(precision)
        / 2
    )


def coarseness(values: Array, error: Floats, anchors: Ints | None) -> Floats:
    """`error` beside the changes that an arrangement can make.

    Those are each row's distance from its anchor, a row it may trade places with, or with no
    anchors from 0.
    """
    values = values.astype(np.float64, copy=False)
    distances = np.abs(values if anchors is None else values - values[:, anchors])
    typical = distances.mean(axis=1)
    ratio = np.divide(error, typical, out=np.zeros(len(values)), where=typical > 0)
    if len(values) == 1 and typical[0] > 0:  # an outlier hides the rest, which a median still sees
        sizes = np.abs(values[0])
        ratio = np.maximum(
            ratio,
            error
            * (np.median(sizes) / max(sizes.max(), 1e-300))
            / np.median(distances[distances > 0]),
        )
    return ratio


def tie_tolerance(
    observed: Floats, pilot: Floats, coarse: Floats, n_rows: int, studentized: bool
) -> Floats:
    """`pilot` is the statistic, as (outputs, replicates), in a few random arrangements."""
    size = np.where(np.isfinite(observed), np.abs(observed), 0.0)
    with np.errstate(invalid="ignore"):
        moves = np.abs(pilot - observed[:, np.newaxis])
    reach = np.where(np.isfinite(moves), moves, 0.0).max(axis=1)
    share = np.minimum(2 * math.sqrt(n_rows) * (coarse + 16 * EPS), 0.01)
    if not studentized:
        return share * reach + 16 * EPS * size
    # A large t rests on a small variance, which has lost more of its digits.
    growth = np.minimum(coarse * size + 64 * EPS * np.minimum(size, 1e8) ** 2, 0.01)
    return share * np.maximum(reach, 1) + growth * size
