"""The compiled loops of average precision and the calibration slope.

Counts are whole numbers, or else counts times weights.
"""

import math

import numpy as np

from refold.data.types import Array, Floats
from refold.engine.compile import kernel, summing_kernel

# Newton's method doubles its correct digits at each step, so a step this small leaves an error
# near that of rounding. Where the classes are separated the steps never shrink, and it gives up.
SETTLED, MOST_STEPS = 1e-7, 30
# Below this share of its diagonal's product, a determinant is only rounding.
SINGULAR = 1e-12


@kernel
def _accumulate(counts: Array, units: Array, running: Array) -> None:
    """Set `running[j]` to the replicate's count of the first j of these rows."""
    total, after = running[0], running[1:]
    for j in range(len(units)):
        total += counts[units[j]]
        after[j] = total


@summing_kernel
def _sum_of_precisions(true: Array, false: Array, reach: Array) -> float:
    """The sum, over the positive rows, of each one's count times the precision at its score."""
    total, n_false, n_true, after = 0.0, reach[0], reach[1], true[1:]
    for j in range(len(after)):
        hits = true[n_true[j]]
        # The tiny term keeps 0 / 0 from arising above the highest row that was drawn.
        total += (after[j] - true[j]) * (hits / (hits + false[n_false[j]] + 1e-300))
    return total


@kernel
def average_precision(
    counts: Array, negatives: Array, positives: Array, reach: Array, wide: np.dtype
) -> Floats:
    """Each replicate's average precision.

    `negatives` and `positives` are the units of each class's rows, from the highest score down.
    `reach` says how many rows of each class score at least as high as each positive one. The
    type `wide` can hold a sum of counts.
    """
    found = np.empty(len(counts))
    false = np.zeros(len(negatives) + 1, wide)
    true = np.zeros(len(positives) + 1, wide)
    for replicate in range(len(counts)):
        _accumulate(counts[replicate], negatives, false)
        _accumulate(counts[replicate], positives, true)
        found[replicate] = _sum_of_precisions(true, false, reach) / true[-1]
    return found


@kernel
def _newton(weights: Floats, signs: Floats, x: Floats, start: Floats, most_steps: int) -> Floats:
    """The intercept and slope of a logistic regression, or NaN if they do not settle in time."""
    intercept, slope = start
    for _ in range(most_steps):
        g0 = g1 = h00 = h01 = h11 = 0.0  # the gradient and the information
        for row in range(len(x)):
            miss = 1 / (1 + math.exp(signs[row] * (intercept + slope * x[row])))
            residual, variance = weights[row] * signs[row] * miss, weights[row] * miss * (1 - miss)
            g0, g1 = g0 + residual, g1 + residual * x[row]
            h00, h01, h11 = h00 + variance, h01 + variance * x[row], h11 + variance * x[row] ** 2
        determinant = h00 * h11 - h01 * h01
        if not determinant > SINGULAR * h00 * h11:
            break
        shift, turn = (h11 * g0 - h01 * g1) / determinant, (h00 * g1 - h01 * g0) / determinant
        intercept, slope = intercept + shift, slope + turn
        if abs(shift) + abs(turn) < SETTLED * (1 + abs(slope)):
            return np.array([intercept, slope])
    return np.full(2, np.nan)


@kernel
def logistic_lines(counts: Array, units: Array, signs: Floats, x: Floats, start: Floats) -> Floats:
    """Each replicate's intercept and slope, as (replicates, 2). `signs` are 1 for positive rows,
    and -1 for the others. `start` is a line that most replicates' are near."""
    lines, drawn = np.empty((len(counts), 2)), np.empty((3, len(x)))
    for replicate in range(len(counts)):
        n = 0
        for row in range(len(x)):
            count = counts[replicate, units[row]]
            drawn[0, n], drawn[1, n], drawn[2, n] = count, signs[row], x[row]
            n += count > 0
        rows = drawn[0, :n], drawn[1, :n], drawn[2, :n]
        line = _newton(*rows, start, MOST_STEPS // 3)
        # From a steep start the steps can overshoot. From a flat one they fall short, safely.
        lines[replicate] = _newton(*rows, np.zeros(2), MOST_STEPS) if np.isnan(line[1]) else line
    return lines
