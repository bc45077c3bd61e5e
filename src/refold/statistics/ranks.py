"""The aggregates that depend on order. Each sorts once, then walks every replicate's counts."""

import math
from functools import cached_property

import numpy as np

from refold.data.types import Array, Floats, Ints
from refold.engine.compile import kernel, summing_kernel
from refold.statistics.aggregates import Scale
from refold.statistics.syntax import Call
from refold.statistics.value import Value


class Ordered:
    """One argument's values in one sample, as (outputs, rows), with the unit of each row."""

    def __init__(self, values: Array, units: Ints) -> None:
        self.offset = np.zeros((len(values), 1))
        if values.dtype.kind in "iu" and max(int(values.max()), -int(values.min())) > 2**53:
            scale = Scale.of(values, for_products=True)
            self.offset, values = scale.centre.astype(np.float64), scale.centred(values)
        self.values, self.units = np.array(values, np.float64, order="C"), units.astype(np.uint32)

    @cached_property
    def sorted(self) -> Floats:
        return np.sort(self.values, axis=1)

    @cached_property
    def order(self) -> Ints:
        return np.argsort(self.values, axis=1)

    @cached_property
    def sorted_units(self) -> Array:
        return self.units[self.order]

    @cached_property
    def ties(self) -> Array:
        """For each row, how many values are below its own, and how many are not above."""
        ties = np.empty((len(self.values), 2, len(self.units)), np.uint32)
        for own, ordered, order in zip(ties, self.sorted, self.order, strict=True):
            own[:, order] = [ordered.searchsorted(ordered, side) for side in ("left", "right")]
        return ties

    @property
    def midranks(self) -> Floats:
        return (self.ties.sum(axis=1) + 1) / 2


class Window:
    """A quantile or trimmed mean: the average over a stretch of the sorted values."""

    def __init__(self, call: Call, values: Ordered) -> None:
        self.trimmed, self.level, self.values = call.name == "trimmed_mean", call.setting, values

    def __call__(self, counts: Array) -> Value:
        values = self.values
        means = _windows(counts, values.sorted_units, values.sorted, self.trimmed, self.level)
        return Value(means, values.offset)

    @property
    def ranks(self) -> tuple[int, int, float]:
        """Among as many rows as there are: the two ranks around a quantile, and how far between."""
        assert self.level is not None
        fraction, below = math.modf((len(self.values.units) - 1) * self.level)
        return int(below), int(below) + (fraction > 0), fraction

    def at_ranks(self, positions: dict[int, Ints]) -> Value:
        """The quantile, given the position in the sorted data of each replicate's `ranks`."""
        below, above, fraction = self.ranks
        low, high = (self.values.sorted[:, positions[rank]] for rank in (below, above))
        return Value(low + fraction * (high - low), self.values.offset)


def draw_ranks(generator: np.random.Generator, count: int, ranks: list[int], n: int) -> Ints:
    """Where the values of these ranks in `count` resamples of n rows lie in the sorted data.

    Sorted uniforms are the running sums of exponentials over their total, so no row is drawn.
    """
    gaps = np.diff([-1, *ranks, n])
    running = generator.standard_gamma(gaps, (count, len(gaps))).cumsum(axis=1)
    return np.minimum(running[:, :-1] / running[:, -1:] * n, n - 1).astype(np.intp)


class Auc:
    def __init__(self, call: Call, actual: Ordered, score: Ordered) -> None:
        self.arrays = []
        for classes, order, ordered in zip(actual.values, score.order, score.sorted, strict=True):
            is_positive, units = classes[order] > 0, score.units[order]
            negatives, positives = ordered[~is_positive], ordered[is_positive]
            ties = [negatives.searchsorted(positives, side) for side in ("left", "right")]
            self.arrays.append((units[~is_positive], units[is_positive], np.array(ties, np.uint32)))

    @property
    def class_sizes(self) -> tuple[int, int]:
        return len(self.arrays[0][0]), len(self.arrays[0][1])

    def __call__(self, counts: Array) -> Value:
        return Value(np.array([_auc(counts, *own) for own in self.arrays]))


class Spearman:
    def __init__(self, call: Call, x: Ordered, y: Ordered) -> None:
        self.units = x.units
        self.arrays = list(zip(x.sorted_units, y.sorted_units, x.ties, y.ties, strict=True))

    def __call__(self, counts: Array) -> Value:
        return Value(np.array([_spearman(counts, self.units, *own) for own in self.arrays]))


OF_RANKS = {"quantile": Window, "trimmed_mean": Window, "auc": Auc, "spearman": Spearman}


@kernel
def _accumulate(counts: Array, units: Array, running: Array) -> int:
    """`running[j]` is how many of the first j sorted rows the replicate holds."""
    total, after = 0, running[1:]
    for j in range(len(units)):
        total += counts[units[j]]
        after[j] = total
    return total


@kernel
def _first_past(running: Array, rank: float) -> int:
    low, high = 0, len(running) - 2
    while low < high:
        middle = (low + high) // 2
        if running[middle + 1] > rank:
            high = middle
        else:
            low = middle + 1
    return low


@summing_kernel
def _weighted_excess(running: Array, values: Floats, anchor: float) -> float:
    total = 0.0
    for j in range(len(values)):
        total += (running[j + 1] - running[j]) * (values[j] - anchor)
    return total


@kernel
def _windows(counts: Array, units: Array, values: Floats, trimmed: bool, level: float) -> Floats:
    means = np.empty((len(values), len(counts)))
    running = np.zeros(values.shape[1] + 1, np.int64)
    for output in range(len(values)):
        own = values[output]
        for replicate in range(len(counts)):
            n = _accumulate(counts[replicate], units[output], running)
            start = float(int(n * level)) if trimmed else (n - 1) * level
            width = n - 2 * start if trimmed else 1.0
            first = _first_past(running, start)
            last = _first_past(running, math.ceil(start + width) - 1.0)
            # Measured from the first value, so that equal values average to exactly themselves.
            excess = _weighted_excess(running[first:], own[first:last], own[first])
            excess += (start - (running[last] - width)) * (own[last] - own[first])
            means[output, replicate] = own[first] + excess / width if n else np.nan
    return means


@kernel
def _auc(counts: Array, negatives: Array, positives: Array, ties: Array) -> Floats:
    aucs, running = np.empty(len(counts)), np.zeros(len(negatives) + 1, np.int64)
    below, not_above = ties[0], ties[1]
    for replicate in range(len(counts)):
        own = counts[replicate]
        n_negative = _accumulate(own, negatives, running)
        n_positive = twice_wins = 0
        for j in range(len(positives)):
            count = own[positives[j]]
            n_positive += count
            twice_wins += count * (running[below[j]] + running[not_above[j]])
        aucs[replicate] = twice_wins / (2.0 * n_positive * n_negative)
    return aucs


@summing_kernel
def _spearman(
    counts: Array, units: Array, x_units: Array, y_units: Array, x_ties: Array, y_ties: Array
) -> Floats:
    correlations = np.empty(len(counts))
    x_running, y_running = np.zeros(len(units) + 1, np.int64), np.zeros(len(units) + 1, np.int64)
    for replicate in range(len(counts)):
        own = counts[replicate]
        n = _accumulate(own, x_units, x_running)
        _accumulate(own, y_units, y_running)
        xx = yy = xy = 0.0
        for row in range(len(units)):
            x = float(x_running[x_ties[0, row]] + x_running[x_ties[1, row]] - n)
            y = float(y_running[y_ties[0, row]] + y_running[y_ties[1, row]] - n)
            count = own[units[row]]
            xx, yy, xy = xx + count * x * x, yy + count * y * y, xy + count * x * y
        correlations[replicate] = xy / math.sqrt(xx * yy)
    return correlations
