"""How close two test statistics must be to count as equal.

100.1 and 100.2 are not exact in binary, so arrangements that tie on paper differ in floats, by an
amount set by the size of the data and not of the statistic.
"""

import math

import numpy as np

from refold.data.types import Array, Floats, Ints
from refold.engine.run import map_in_parts

EPS = float(np.finfo(np.float64).eps)

# These allow for floating-point error only. They are checked against exact rational arithmetic,
# on tied decimals with offsets up to 1e9 and units from 1e-30 to 1e20.
_ARITHMETIC = 16 * EPS  # the relative error of the few operations that finish a statistic
_MOST = 0.01  # no more than this share of a statistic's size is ever put down to rounding


def rounding(values: Array) -> Floats:
    """The most that storing each output's values, given as (outputs, rows), has changed them."""
    precision = np.finfo(values.dtype).eps if values.dtype.kind == "f" else EPS

    def largest(part: slice) -> Floats:
        return np.maximum(values[part].max(axis=1), -values[part].min(axis=1).astype(np.float64))

    sizes = np.concatenate(map_in_parts(largest, len(values), 16 * values.shape[1]))
    return sizes * float(precision) / 2


def relative_rounding(values: Array, error: Floats, anchors: Ints | None) -> Floats:
    """The rounding `error` of each output's values, over the changes that an arrangement can make.

    Those are each row's distance from its anchor, a row it may trade places with, or with no
    anchors from 0.
    """
    values = values.astype(np.float64, copy=False)

    def distances(part: slice) -> Floats:
        return np.abs(values[part] if anchors is None else values[part] - values[part][:, anchors])

    means = map_in_parts(lambda at: distances(at).mean(axis=1), len(values), 32 * values.shape[1])
    typical = np.concatenate(means)
    ratio = np.divide(error, typical, out=np.zeros(len(values)), where=typical > 0)
    if len(values) == 1 and typical[0] > 0:  # an outlier hides the rest, which a median still sees
        moves = distances(slice(1))
        moves = moves[moves > 0]
        median_move, sizes = np.median(moves, overwrite_input=True), np.abs(values[0])
        largest = max(sizes.max(), np.finfo(float).tiny)
        median_error = error * (np.median(sizes, overwrite_input=True) / largest)
        ratio = np.maximum(ratio, median_error / median_move)
    return ratio


def tie_tolerance(
    observed: Floats, pilot: Floats, relative_error: Floats, n_units: int, is_ratio: bool
) -> Floats:
    """How far from each observed statistic another may lie, and still be equal to it on paper.

    `pilot` is the statistic, as (outputs, replicates), in a few random arrangements.
    `relative_error` is the data's `relative_rounding`, and `is_ratio` is true of a t or F.
    """
    size = np.where(np.isfinite(observed), np.abs(observed), 0.0)
    with np.errstate(invalid="ignore"):
        moves = np.abs(pilot - observed[:, np.newaxis])
    reach = np.where(np.isfinite(moves), moves, 0.0).max(axis=1)
    # A shuffle moves a sum of n values by about √n spreads, and their rounding can move each of
    # two such sums by n errors.
    share = np.minimum(2 * math.sqrt(n_units) * (relative_error + _ARITHMETIC), _MOST)
    if not is_ratio:
        return share * reach + _ARITHMETIC * size
    # A large t rests on a variance about t² times smaller than the sums of squares it comes from,
    # which has lost digits to match. The cap at 1e8 only keeps the square finite.
    lost = relative_error * size + 4 * _ARITHMETIC * np.minimum(size, 1e8) ** 2
    return share * np.maximum(reach, 1) + np.minimum(lost, _MOST) * size
