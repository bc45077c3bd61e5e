"""The gradients of a batch of fits, in tiles of rows that stay in the processor's cache."""

import math

import numpy as np

from refold.data.types import Floats, Ints
from refold.engine.compile import kernel, summing_kernel

# The distributions whose scores `_score` has, in the order of its branches.
COMPILED = ("binomial", "poisson", "gamma", "gaussian")
_TILE = 2**14  # values
_LOG_2 = math.log(2)
_SERIES = tuple(1 / math.factorial(power) for power in range(11, -1, -1))


@kernel
def loss_gradients(loss: tuple, points: Floats, chosen: Ints, places: Ints) -> Floats:
    """The gradients of `Objective.loss`, for the columns of `points` at these places. Others are 0.

    `chosen` has each column's fit.
    """
    rows, offset, levels, y, target, weights, ridge, branch, first, last = loss
    width, count, fits = rows.shape[1], len(places), np.empty(len(places), np.int64)
    slopes, effects = np.empty((count, width)), np.empty((count, len(points) - width))
    for at in range(count):
        fits[at] = chosen[places[at]]
        for column in range(width):
            slopes[at, column] = points[column, places[at]]
        for level in range(effects.shape[1]):
            effects[at, level] = points[width + level, places[at]]
    of_slopes, of_effects = np.zeros(slopes.shape), np.zeros(effects.shape)
    data = rows, offset, levels, y, target, weights, fits, branch, first, last
    _add_gradients(*data, slopes, effects, of_slopes, of_effects)
    found = np.zeros(points.shape)
    for row in range(len(points)):
        for at in range(count):
            pull = of_slopes[at, row] if row < width else of_effects[at, row - width]
            penalty = 0.0 if first else ridge[row, fits[at]] * points[row, places[at]]
            found[row, places[at]] = penalty - pull
    return found


@summing_kernel
def _add_gradients(
    rows: Floats,
    offset: Floats,
    levels: Ints,
    y: Floats,
    target: Ints,
    weights: Floats,
    chosen: Ints,
    branch: int,
    first: int,
    last: int,
    slopes: Floats,
    effects: Floats,
    of_slopes: Floats,
    of_effects: Floats,
) -> None:
    """Add the log-likelihood's gradient of each chosen fit to the last two arguments."""
    size = max(_TILE // len(chosen), 128)
    for start in range(first, last, size):
        stop = min(start + size, last)
        block = rows[start:stop]
        tile = np.dot(slopes, block.T)
        for place in range(len(chosen)):
            fit, values = chosen[place], tile[place]
            for factor in range(len(levels)):
                for row in range(stop - start):
                    values[row] += effects[place, levels[factor, start + row]]
            truth = y[target[fit], start:stop]
            _score(values, offset[start:stop], truth, weights[fit, start:stop], branch)
            for factor in range(len(levels)):
                for row in range(stop - start):
                    of_effects[place, levels[factor, start + row]] += values[row]
        sums = np.dot(tile, block)
        for place in range(len(chosen)):
            for column in range(rows.shape[1]):
                of_slopes[place, column] += sums[place, column]


@summing_kernel
def _score(values: Floats, offset: Floats, y: Floats, weights: Floats, branch: int) -> None:
    """Replace each linear predictor by the row's weighted score."""
    if branch == 0:
        for row in range(len(values)):
            values[row] = weights[row] * (y[row] - 1 / (1 + quick_exp(-values[row] - offset[row])))
    elif branch == 1:
        for row in range(len(values)):
            values[row] = weights[row] * (y[row] - quick_exp(values[row] + offset[row]))
    elif branch == 2:
        for row in range(len(values)):
            values[row] = weights[row] * (y[row] * quick_exp(-values[row] - offset[row]) - 1)
    else:
        for row in range(len(values)):
            values[row] = weights[row] * (y[row] - values[row] - offset[row])


@summing_kernel
def quick_exp(x: float) -> float:
    """exp(x) to 13 digits, as a power of 2 times a Taylor series. Unlike libm's, it vectorises."""
    x = x if x > -300.0 else -300.0
    x = x if x < 300.0 else 300.0
    power = np.floor(x * (1 / _LOG_2) + 0.5)
    rest, total = x - power * _LOG_2, 0.0
    for term in _SERIES:
        total = total * rest + term
    return total * np.int64((np.int32(power) + 1023) << 52).view(np.float64)
