"""The logistic likelihood given each level's number of events, which no level's effect enters.

Its score is that of the plain likelihood, with each row's chance taken given that number. So it
can stand in for the binomial `Distribution` in any solver that passes it all the rows at once.
"""

import math
from dataclasses import replace

import numpy as np

from refold.data.labels import Labels
from refold.data.types import Floats, Ints, Mask
from refold.engine.compile import kernel
from refold.models.glm.distributions import BINOMIAL, Distribution

# The recursion costs rows × events. A larger level gets the effect that fits it best in its place,
# which moves its part of a slope by about one part in its number of rows.
_MOST_ROWS = 1000
_LEAST_LOG = -650.0  # of a chance that a float can hold
_CERTAIN = 1e-13  # nearer to 0 or 1 than this, a chance is mostly rounding
_HALVINGS = 50


def conditional_binomial(labels: Labels, y: Floats, is_used: Mask | None = None) -> Distribution:
    """The distribution of these rows' 0s and 1s, given their total in each level."""
    levels = _Levels(labels, y, np.ones(len(y), bool) if is_used is None else is_used)
    return replace(
        BINOMIAL, mean=levels.chances, deviance=levels.deviance, curvature=levels.curvature
    )


class _Levels:
    """The rows of the levels that have both classes. Any other row's outcome is certain."""

    def __init__(self, labels: Labels, y: Floats, is_used: Mask) -> None:
        self.codes, self.y = labels.codes, np.asarray(y, float)
        sizes = np.bincount(self.codes, is_used).astype(np.int64)
        events = np.bincount(self.codes, y * is_used).astype(np.int64)
        is_mixed = (events > 0) & (events < sizes)
        self.rows = labels.order[(is_used & is_mixed[self.codes])[labels.order]].astype(np.int64)
        self.sizes, self.events = sizes[is_mixed], events[is_mixed]

    def _evaluate(self, linear: Floats) -> tuple[Floats, Floats, Floats]:
        fits = np.ascontiguousarray(linear, float).reshape(-1, len(self.y))
        chances = np.tile(self.y, (len(fits), 1))
        shifts, totals = np.empty(len(self.sizes)), np.empty(len(self.sizes))
        _condition(fits, self.rows, self.sizes, self.events, chances, shifts, totals)
        return chances.reshape(linear.shape), shifts, totals

    def chances(self, linear: Floats) -> Floats:
        return self._evaluate(linear)[0]

    def deviance(self, y: Floats, linear: Floats) -> Floats:
        """For one fit, each row's part of its level's deviance."""
        _, shifts, totals = self._evaluate(linear)
        rows, found = self.rows, np.zeros(len(y))
        found[rows] = BINOMIAL.deviance(y[rows], linear[rows] - shifts.repeat(self.sizes))
        found[rows] += (2 * np.log(totals) / self.sizes).repeat(self.sizes)
        return found

    def curvature(self, y: Floats, chances: Floats) -> Floats:
        """Weights whose sum of squares within levels is near the Hessian, and equals it for pairs.

        This is Hájek's (1964) variance for a sample of fixed size, with Deville's factor.
        """

        def of_one_fit(variances: Floats) -> Floats:
            shares = variances / np.maximum(np.bincount(self.codes, variances), 1e-300)[self.codes]
            # The rows of a level add up to a constant, so none has over half of their variance.
            return variances / (1 - np.minimum(np.bincount(self.codes, shares**2), 0.5))[self.codes]

        return np.apply_along_axis(of_one_fit, -1, chances * (1 - chances))


@kernel
def _condition(
    linear: Floats,
    rows: Ints,
    sizes: Ints,
    events: Ints,
    chances: Floats,
    shifts: Floats,
    totals: Floats,
) -> None:
    """Fill in each fit's `chances`, by the recursion of Gail, Lubin and Rubinstein (1981).

    Each level's predictors are lowered by a shift, so that nothing underflows. The last fit leaves
    its `shifts`, and in `totals` the chance that it then gives to each level's number of events.
    """
    longest = 1
    for size in sizes:
        longest = max(longest, size)
    values, hit, miss = np.empty(longest), np.empty(longest), np.empty(longest)
    longest = min(longest, _MOST_ROWS)
    # The chances of each count among the rows before one, and among those after it.
    before, after = np.zeros((longest + 1, longest // 2 + 1)), np.empty(longest // 2 + 1)
    before[0, 0] = 1.0
    for fit in range(len(linear)):
        start = 0
        for level in range(len(sizes)):
            size, count, sign = sizes[level], events[level], 1.0
            if 2 * count > size:  # the rarer class is quicker to count
                count, sign = size - count, -1.0
            for row in range(size):
                values[row] = sign * linear[fit, rows[start + row]]
            shift, total = _shift(values, size, count), 1.0
            for row in range(size):
                odds = math.exp(min(values[row] - shift, 700.0))
                miss[row] = 1 / (1 + odds)
                hit[row] = odds * miss[row]
            if size <= _MOST_ROWS:
                for row in range(size):
                    before[row + 1, 0] = before[row, 0] * miss[row]
                    for k in range(1, count + 1):
                        stays = before[row, k] * miss[row]
                        before[row + 1, k] = stays + before[row, k - 1] * hit[row]
                total = before[size, count]
                for k in range(count):
                    after[k] = 0.0
                after[0] = 1 / total
                for row in range(size - 1, -1, -1):
                    others = before[row, count - 1] * after[0]
                    for k in range(count - 1, 0, -1):
                        others += before[row, count - 1 - k] * after[k]
                        after[k] = after[k] * miss[row] + after[k - 1] * hit[row]
                    after[0] *= miss[row]
                    hit[row] *= others
            for row in range(size):
                chance = hit[row] if sign > 0 else 1 - hit[row]
                chance = 0.0 if chance < _CERTAIN else 1.0 if chance > 1 - _CERTAIN else chance
                chances[fit, rows[start + row]] = chance
            shifts[level], totals[level] = sign * shift, total
            start += size


@kernel
def _shift(values: Floats, size: int, count: int) -> float:
    """The middle of a level's predictors, or if need be the shift that expects `count` events."""
    low, high = values[0], values[0]
    for row in range(size):
        low, high = min(low, values[row]), max(high, values[row])
    # No row's chance of either class is then below exp(-(high - low) / 2 - 1).
    if -size * ((high - low) / 2 + 1) > _LEAST_LOG:
        return (low + high) / 2
    low, high = low - math.log(size), high + math.log(size)
    for _ in range(_HALVINGS):
        middle, expected = (low + high) / 2, 0.0
        for row in range(size):
            expected += 1 / (1 + math.exp(min(middle - values[row], 700.0)))
        low, high = (middle, high) if expected > count else (low, middle)
    return (low + high) / 2
