"""The cubic smoothing spline in O(n), by a filter from each end.

The spline is the posterior mean of an integrated Wiener process (Wahba, 1978), so all that the
knots on one side say about the value f and slope s at a point is the quadratic

    weight * (f + offset * s - level)² + stiffness * s² - 2 * moment * s,

held as a `Side`. Nothing is divided by a gap, and weights and stiffnesses are sums of positive
terms, so nearly tied knots lose no digits, as they do in banded systems. Joining the two sides of
a knot predicts it from all the others: leave-one-out needs no division by 1 - leverage.

`inverse_penalty` is 1 / lam, and `gaps[i]` lies before knot i, with a zero at each end.
"""

import numpy as np

from refold.data.types import Floats, Ints
from refold.engine.compile import kernel

Side = tuple[float, float, float, float, float]

LANES = 32  # penalties scored at once, in vector registers
_BLOCK = 128  # knots whose right sides are held at once
_TINY = 1e-300  # makes 0 / 0 zero where a side has seen no data


@kernel
def _advance(side: Side, gap: float, inverse_penalty: float) -> Side:
    """What a side says about the point `gap` further on. A negative gap moves left."""
    weight, offset, level, stiffness, moment = side
    spread, middle = inverse_penalty * abs(gap), offset - gap / 2
    kept = 1 / (1 + stiffness * spread)
    variance = spread * (gap * gap * (1 / 12) + middle * middle * kept)
    return (
        weight / (1 + weight * variance),
        middle * kept - gap / 2,
        level - spread * middle * moment * kept,
        stiffness * kept,
        moment * kept,
    )


@kernel
def _join(first: Side, second: Side) -> Side:
    """The sum of two quadratics about the same point."""
    weight = first[0] + second[0]
    inverse = 1 / (weight + _TINY)
    share, other, apart = first[0] * inverse, second[0] * inverse, first[1] - second[1]
    lever = share * second[0] * apart
    return (
        weight,
        share * first[1] + other * second[1],
        share * first[2] + other * second[2],
        first[3] + second[3] + lever * apart,
        first[4] + second[4] + lever * (first[2] - second[2]),
    )


@kernel
def _observe(side: Side, weight: float, y: float) -> Side:
    """The side with one more observation, at its own point."""
    return _join(side, (weight, 0.0, y, 0.0, 0.0))


@kernel
def _prediction(side: Side) -> tuple[float, float]:
    """The precision with which a side predicts the value, and the prediction times that."""
    weight, offset, level, stiffness, moment = side
    factor = weight / (stiffness + weight * offset * offset + _TINY)
    return factor * stiffness, factor * (stiffness * level - offset * moment)


@kernel
def smooth(gaps: Floats, weights: Floats, y: Floats, inverse_penalty: float) -> Floats:
    """Fit the spline. The rows are each knot's value and slope, and the others' `_prediction`."""
    out = np.empty((5, len(y)))
    side = (0.0, 0.0, 0.0, 0.0, 0.0)
    for i in range(len(y) - 1, -1, -1):
        out[0, i], out[1, i], out[2, i], out[3, i], out[4, i] = side
        side = _advance(_observe(side, weights[i], y[i]), -gaps[i], inverse_penalty)
    side = (0.0, 0.0, 0.0, 0.0, 0.0)
    for i in range(len(y)):
        others = _join(side, (out[0, i], out[1, i], out[2, i], out[3, i], out[4, i]))
        _, offset, level, stiffness, moment = _observe(others, weights[i], y[i])
        slope = moment / (stiffness + _TINY)
        out[0, i], out[1, i] = level - offset * slope, slope
        out[2, i], out[3, i] = _prediction(others)
        side = _advance(_observe(side, weights[i], y[i]), gaps[i + 1], inverse_penalty)
    return out[:4]


@kernel
def influence_from_left(gaps: Floats, weights: Floats, at: Ints, inverse_penalty: float) -> Floats:
    """For j up to i, how the value at knot `at[i]` moves with y at knot `at[j]`. `at` rises.

    A side's level and moment are linear in the y behind it. So between two of these knots, it is
    enough to follow a `first` side that starts with level 1, and a `second` with moment 1.
    """
    rights, out = np.empty((len(at), 5)), np.zeros((len(at), len(at)))
    side, i = (0.0, 0.0, 0.0, 0.0, 0.0), len(at) - 1
    for knot in range(len(weights) - 1, at[0] - 1, -1):
        if knot == at[i]:
            rights[i, 0], rights[i, 1], rights[i, 2], rights[i, 3], rights[i, 4] = side
            i -= 1
        side = _advance(_observe(side, weights[knot], 0.0), -gaps[knot], inverse_penalty)
    levels, moments = np.zeros(len(at)), np.zeros(len(at))  # of each j's side, at the last of `at`
    first = second = (0.0, 0.0, 0.0, 0.0, 0.0)
    i = 0
    for knot in range(at[-1] + 1):
        if knot == at[i]:
            right = rights[i, 0], rights[i, 1], rights[i, 2], rights[i, 3], rights[i, 4]
            for j in range(i + 1):
                level = levels[j] * first[2] + moments[j] * second[2]
                moment = levels[j] * first[4] + moments[j] * second[4]
                side = first[0], first[1], level, first[3], moment
                side = _observe(side, weights[knot], 1.0 if j == i else 0.0)
                levels[j], moments[j] = side[2], side[4]
                _, offset, level, stiffness, moment = _join(side, right)
                out[i, j] = level - offset * moment / (stiffness + _TINY)
            first = side[0], side[1], 1.0, side[3], 0.0
            second = side[0], side[1], 0.0, side[3], 1.0
            i += 1
        else:
            first = _observe(first, weights[knot], 0.0)
            second = _observe(second, weights[knot], 0.0)
        first = _advance(first, gaps[knot + 1], inverse_penalty)
        second = _advance(second, gaps[knot + 1], inverse_penalty)
    return out


@kernel
def _load(sides: Floats, k: int) -> Side:
    """The side for penalty k, from a flat array that holds each field's `LANES` values in turn."""
    return (
        sides[k],
        sides[LANES + k],
        sides[2 * LANES + k],
        sides[3 * LANES + k],
        sides[4 * LANES + k],
    )


@kernel
def _step(sides: Floats, weight: float, y: float, gap: float, inverse_penalties: Floats) -> None:
    """Take in one knot and move on by `gap`, in place, for every penalty."""
    for k in range(LANES):
        side = _advance(_observe(_load(sides, k), weight, y), gap, inverse_penalties[k])
        sides[k], sides[LANES + k], sides[2 * LANES + k] = side[:3]
        sides[3 * LANES + k], sides[4 * LANES + k] = side[3:]


@kernel
def _copy(source: Floats, target: Floats) -> None:
    for k in range(5 * LANES):
        target[k] = source[k]


@kernel
def score_penalties(
    gaps: Floats,
    weights: Floats,
    y: Floats,
    inverse_penalties: Floats,
    bounds: Ints,
    test_rows: Floats,
) -> tuple[Floats, Floats]:
    """For `LANES` penalties, the squared error on test rows, and knots minus degrees of freedom.

    The test rows at knot i are the columns `bounds[i]:bounds[i + 1]` of `test_rows`. Each has its
    weight and y, then the weight and weighted sum of the training rows at the same knot.
    """
    errors, residual_df = np.zeros(LANES), np.zeros(LANES)
    precision, weighted = np.empty(LANES), np.empty(LANES)
    left, right, rights = np.zeros(5 * LANES), np.zeros(5 * LANES), np.empty((_BLOCK, 5 * LANES))
    # Keep the right side at each block's end only, and rebuild the rest while it is in cache.
    saved = np.zeros((len(y) // _BLOCK + 1, 5 * LANES))
    for i in range(len(y) - 1, _BLOCK - 1, -1):
        _step(right, weights[i], y[i], -gaps[i], inverse_penalties)
        if i % _BLOCK == 0:
            _copy(right, saved[i // _BLOCK - 1])
    for start in range(0, len(y), _BLOCK):
        stop, right = min(start + _BLOCK, len(y)), saved[start // _BLOCK]
        for i in range(stop - 1, start - 1, -1):
            _copy(right, rights[i - start])
            _step(right, weights[i], y[i], -gaps[i], inverse_penalties)
        for i in range(start, stop):
            right, knot_weight = rights[i - start], weights[i]
            for k in range(LANES):
                precision[k], weighted[k] = _prediction(_join(_load(left, k), _load(right, k)))
            for k in range(LANES):
                residual_df[k] += precision[k] / (precision[k] + knot_weight)
            for j in range(bounds[i], bounds[i + 1]):
                weight, target = test_rows[0, j], test_rows[1, j]
                tied_weight, tied_total = test_rows[2, j], test_rows[3, j]
                for k in range(LANES):
                    error = target - (weighted[k] + tied_total) / (precision[k] + tied_weight)
                    errors[k] += weight * error * error
            _step(left, knot_weight, y[i], gaps[i + 1], inverse_penalties)
    return errors, residual_df
