"""The aggregates that depend on order. Each sorts once, then walks every replicate's counts."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from refold.data.types import Array, Floats, Ints
from refold.statistics.aggregates import Scale
from refold.statistics.kernels import ranks as rank_kernels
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


@dataclass(frozen=True, eq=False)
class Division:
    """How each replicate divides the units among samples. The first two are (replicates, units).

    Units that are in no sample have the number `n_samples`.
    """

    samples: Array
    weights: Floats
    n_samples: int
    clusters: Ints  # for each unit, the set of units that it may depend on

    def of_rows(self, units: Array) -> "Division":
        samples, weights = (own.take(units, axis=1) for own in (self.samples, self.weights))
        return Division(samples, weights, self.n_samples, self.clusters[units])

    def totals(self, amounts: Any) -> Floats:
        """Each sample's weighted total, as (replicates, samples and then the rest)."""
        return rank_kernels.add_by(self.samples, self.weights * amounts, self.n_samples + 1)

    def spread(self, of_samples: Floats) -> Floats:
        """For each replicate and unit, its sample's value."""
        return np.take_along_axis(of_samples, self.samples, axis=1)

    def below(self, amounts: Any, values: Ordered, output: int) -> Floats:
        """The weighted amount that lies below each row in its own sample. Ties count as half."""
        layout = values.order[output], values.ties[output], self.n_samples
        return rank_kernels.below(self.samples, self.weights * amounts, *layout)


def _by_unit(
    division: Division,
    units: Array,
    of_output: Callable[[Division, int], tuple[Floats, Floats]],
    n_outputs: int,
) -> tuple[Floats, Floats]:
    """Gather each output's values, and add up its rows' centred influences by unit."""
    rows, values, influences = division.of_rows(units), [], []
    for output in range(n_outputs):
        value, influence = of_output(rows, output)
        influence -= rows.spread(rows.totals(influence) / rows.totals(1.0))
        values.append(value[:, :-1])
        influences.append(
            rank_kernels.add_by(units[np.newaxis], influence, division.samples.shape[1])
        )
    return np.array(values), np.array(influences)


class Window:
    """A quantile or trimmed mean: the average over a stretch of the sorted values."""

    def __init__(self, call: Call, values: Ordered) -> None:
        self.trimmed, self.level, self.values = call.name == "trimmed_mean", call.setting, values

    def __call__(self, counts: Array) -> Value:
        values = self.values
        means = rank_kernels.windows(
            counts, values.sorted_units, values.sorted, self.trimmed, self.level
        )
        return Value(means, values.offset)

    def with_influences(self, division: Division) -> tuple[Floats, Floats]:
        """Each sample's value, as (outputs, replicates, samples), and each unit's influence on
        its sample's value, as (outputs, replicates, units)."""
        values, shape = self.values, division.samples.shape
        means = np.empty((len(values.values), shape[0], division.n_samples))
        influences = np.zeros((len(values.values), *shape))
        data = (
            division.samples,
            division.weights,
            division.clusters,
            values.sorted_units,
            values.sorted,
        )
        rank_kernels.window_influences(*data, self.trimmed, self.level, means, influences)
        return means, influences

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
        self.actual, self.score, self.arrays = actual, score, []
        for classes, order, ordered in zip(actual.values, score.order, score.sorted, strict=True):
            is_positive, units = classes[order] > 0, score.units[order]
            negatives, positives = ordered[~is_positive], ordered[is_positive]
            ties = [negatives.searchsorted(positives, side) for side in ("left", "right")]
            self.arrays.append((units[~is_positive], units[is_positive], np.array(ties, np.uint32)))

    @property
    def class_sizes(self) -> tuple[int, int]:
        return len(self.arrays[0][0]), len(self.arrays[0][1])

    def __call__(self, counts: Array) -> Value:
        return Value(np.array([rank_kernels.auc(counts, *own) for own in self.arrays]))

    def with_influences(self, division: Division) -> tuple[Floats, Floats]:
        return _by_unit(division, self.score.units, self._placements, len(self.arrays))

    def _placements(self, rows: Division, output: int) -> tuple[Floats, Floats]:
        """A row's influence is the share of the other class that it is rightly ordered with
        (DeLong, DeLong and Clarke-Pearson, 1988)."""
        positive = self.actual.values[output] > 0
        n_positive, n_negative = rows.totals(positive), rows.totals(~positive)
        beaten = rows.below(~positive, self.score, output)
        beating = rows.spread(n_positive) - rows.below(positive, self.score, output)
        pairs = n_positive * n_negative
        area = rows.totals(beaten * positive) / pairs
        expected = np.where(
            positive, rows.spread(area * n_negative), rows.spread(area * n_positive)
        )
        return area, (np.where(positive, beaten, beating) - expected) / rows.spread(pairs)


class Spearman:
    def __init__(self, call: Call, x: Ordered, y: Ordered) -> None:
        self.units, self.x, self.y = x.units, x, y
        self.arrays = list(zip(x.sorted_units, y.sorted_units, x.ties, y.ties, strict=True))

    def __call__(self, counts: Array) -> Value:
        return Value(
            np.array([rank_kernels.spearman(counts, self.units, *own) for own in self.arrays])
        )

    def with_influences(self, division: Division) -> tuple[Floats, Floats]:
        return _by_unit(division, self.units, self._of_output, len(self.arrays))

    def _of_output(self, rows: Division, output: int) -> tuple[Floats, Floats]:
        """A row adds its own product of ranks, and also raises the ranks of those above it."""
        middle = rows.spread(rows.totals(1.0)) / 2
        u, v = (rows.below(1.0, own, output) - middle for own in (self.x, self.y))
        uu, vv, uv = rows.totals(u * u), rows.totals(v * v), rows.totals(u * v)
        correlation = uv / np.sqrt(uu * vv)
        product = u * v - rows.below(v, self.x, output) - rows.below(u, self.y, output)
        u_square = (u * u - 2 * rows.below(u, self.x, output)) / rows.spread(uu)
        v_square = (v * v - 2 * rows.below(v, self.y, output)) / rows.spread(vv)
        influence = product / rows.spread(np.sqrt(uu * vv))
        return correlation, influence - rows.spread(correlation / 2) * (u_square + v_square)


OF_RANKS = {"quantile": Window, "trimmed_mean": Window, "auc": Auc, "spearman": Spearman}
