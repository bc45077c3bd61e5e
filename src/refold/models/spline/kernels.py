"""The cubic smoothing spline in O(n), by a filter from each end.

The spline is the posterior mean of an integrated Wiener process (Wahba, 1978), so all that the
knots on one side say about the value f and slope s at a point is the quadratic

    weight * (f + offset * s - level)² + stiffness * s² - 2 * pull * s,

held as a `Side`. Nothing is divided by a gap, and weights and stiffnesses are sums of positive
terms, so nearly tied knots lose no digits, as they do in banded systems. Joining the two sides of
a knot predicts it from all the others: leave-one-out needs no division by 1 - leverage.

`slack` is 1 / lam throughout, and `gaps[i]` lies before knot i, with a zero at each end.
"""

import numpy as np

from refold.data.types import Floats, Ints
from refold.engine.compile import kernel

Side = tuple[float, float, float, float, float]

LANES = 32  # penalties scored at once, in vector registers
_BLOCK = 128  # knots whose right sides are held at once
_TINY = 1e-300  # makes 0 / 0 zero where a side has seen no data


@kernel
def _advance(side: Side, gap: float, slack: float) -> Side:
    """The same knowledge, `gap` further on. A negative gap moves left."""
    weight, offset, level, stiffness, pull = side
    spread, middle = slack * abs(gap), offset - gap / 2
    kept = 1 / (1 + stiffness * spread)
    variance = spread * (gap * gap * (1 / 12) + middle * middle * kept)
    return (
        weight / (1 + weight * variance),
        middle * kept - gap / 2,
        level - spread * middle * pull * kept,
        stiffness * kept,
        pull * kept,
    )


@kernel
def _join(first: Side, second: Side) -> Side:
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
    return _join(side, (weight, 0.0, y, 0.0, 0.0))


@kernel
def _opinion(side: Side) -> tuple[float, float]:
    """The precision of the value, and its product with the value."""
    weight, offset, level, stiffness, pull = side
    factor = weight / (stiffness + weight * offset * offset + _TINY)
    return factor * stiffness, factor * (stiffness * level - offset * pull)


@kernel
def smooth(gaps: Floats, weights: Floats, y: Floats, slack: float) -> Floats:
    """Four rows: each knot's value and slope, and the other knots' `_opinion` of it."""
    out = np.empty((5, len(y)))
    side = (0.0, 0.0, 0.0, 0.0, 0.0)
    for i in range(len(y) - 1, -1, -1):
        out[0, i], out[1, i], out[2, i], out[3, i], out[4, i] = side
        side = _advance(_observe(side, weights[i], y[i]), -gaps[i], slack)
    side = (0.0, 0.0, 0.0, 0.0, 0.0)
    for i in range(len(y)):
        others = _join(side, (out[0, i], out[1, i], out[2, i], out[3, i], out[4, i]))
        _, offset, level, stiffness, pull = _observe(others, weights[i], y[i])
        slope = pull / (stiffness + _TINY)
        out[0, i], out[1, i] = level - offset * slope, slope
        out[2, i], out[3, i] = _opinion(others)
        side = _advance(_observe(side, weights[i], y[i]), gaps[i + 1], slack)
    return out[:4]


@kernel
def _load(sides: Floats, k: int) -> Side:
    return (
        sides[k],
        sides[LANES + k],
        sides[2 * LANES + k],
        sides[3 * LANES + k],
        sides[4 * LANES + k],
    )


@kernel
def _step(sides: Floats, weight: float, y: float, gap: float, slacks: Floats) -> None:
    for k in range(LANES):
        side = _advance(_observe(_load(sides, k), weight, y), gap, slacks[k])
        sides[k], sides[LANES + k], sides[2 * LANES + k] = side[:3]
        sides[3 * LANES + k], sides[4 * LANES + k] = side[3:]


@kernel
def _copy(source: Floats, target: Floats) -> None:
    for k in range(5 * LANES):
        target[k] = source[k]


@kernel
def probe(
    gaps: Floats, weights: Floats, y: Floats, slacks: Floats, bounds: Ints, probes: Floats
) -> tuple[Floats, Floats]:
    """For `LANES` penalties, the squared error of the probes, and knots minus degrees of freedom.

    Knot i has the probes `bounds[i]:bounds[i + 1]`. Each is a column: its weight and y, then the
    weight and weighted sum of those rows of its own knot that may help to predict it.
    """
    errors, spare = np.zeros(LANES), np.zeros(LANES)
    precision, vote = np.empty(LANES), np.empty(LANES)
    left, right, rights = np.zeros(5 * LANES), np.zeros(5 * LANES), np.empty((_BLOCK, 5 * LANES))
    # Keep the right side at each block's end only, and rebuild the rest while it is in cache.
    saved = np.zeros((len(y) // _BLOCK + 1, 5 * LANES))
    for i in range(len(y) - 1, _BLOCK - 1, -1):
        _step(right, weights[i], y[i], -gaps[i], slacks)
        if i % _BLOCK == 0:
            _copy(right, saved[i // _BLOCK - 1])
    for start in range(0, len(y), _BLOCK):
        stop, right = min(start + _BLOCK, len(y)), saved[start // _BLOCK]
        for i in range(stop - 1, start - 1, -1):
            _copy(right, rights[i - start])
            _step(right, weights[i], y[i], -gaps[i], slacks)
        for i in range(start, stop):
            right, own = rights[i - start], weights[i]
            for k in range(LANES):
                precision[k], vote[k] = _opinion(_join(_load(left, k), _load(right, k)))
            for k in range(LANES):
                spare[k] += precision[k] / (precision[k] + own)
            for j in range(bounds[i], bounds[i + 1]):
                weight, target, helping, total = (
                    probes[0, j],
                    probes[1, j],
                    probes[2, j],
                    probes[3, j],
                )
                for k in range(LANES):
                    error = target - (vote[k] + total) / (precision[k] + helping)
                    errors[k] += weight * error * error
            _step(left, own, y[i], gaps[i + 1], slacks)
    return errors, spare
