"""The algorithms of the aggregates that depend on the order of the rows.

Each is a class that is made from its setting and its `Ordered` arguments, and so sorts only once.
Calling it gives the value for each replicate's counts of the units. `with_influences` gives the
value and the influences in each sample of a `Division`, and `closed_form` any interval that needs
no resampling. One that can score a model also has `in_one_sample`, which needs no compiled kernel.

An algorithm sees only the rows that meet its condition. Unequal weights reach it as counts that are
not whole, and as `Ordered.weights`.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from refold.data.labels import distinct
from refold.data.records import record
from refold.data.types import Array, Floats, Ints, Mask
from refold.engine.lazy import altered, unlocked_property
from refold.engine.streams import Stream
from refold.inference.closed_form import Area, Quantile, RankCorrelation
from refold.inference.variance import effective_count
from refold.schemes.scheme import COUNT
from refold.statistics.kernels import ranks as rank_kernels
from refold.statistics.moments import Scale
from refold.statistics.value import Value

# Resamples of fewer events than this, such as errors, understate how many there could be. It is
# the usual least expected count for a normal approximation (Cochran, 1954).
FEW_EVENTS = 5
# Up to this many rows, Spearman's correlation has a closed form, whose cost grows with their
# square. With more, the ties that resampling makes no longer widen its interval much.
_FEW_RANKS = 100
# For a closer correlation, the closed form's allowance for stray rows costs more than resampling's
# ties do. At 1, the tuning cell "very close, n = 20" of studies/small_samples.py has sharpness 2.
_CLOSE_CORRELATION = 0.85


class Ordered:
    """One argument's values in one sample, as (outputs, rows), with the unit of each row.

    If the rows' weights differ, they are kept with a mean of 1. Each row then needs a count of its
    own, so `units` numbers the rows, and only `drawn_units` says what is drawn.
    """

    def __init__(
        self, values: Array, units: Ints, weights: Floats | None = None, copy: bool = True
    ) -> None:
        units = units.astype(np.uint32, copy=False)
        self.drawn_units, self.weights = units, None
        if weights is not None and weights.min() < weights.max():
            self.weights, units = weights / weights.mean(), np.arange(len(units), dtype=np.uint32)
        self.offset = np.zeros((len(values), 1))
        if values.dtype.kind in "iu" and max(int(values.max()), -int(values.min())) > 2**53:
            scale = Scale.of(values, for_products=True)
            self.offset, values = scale.centre.astype(np.float64), scale.centred(values)
        self.values, self.units = values.astype(np.float64, order="C", copy=copy).view(), units
        self.values.flags.writeable = False  # they may be the user's

    def counted(self, counts: Array) -> Array:
        """The counts that an algorithm takes, from each replicate's counts of the drawn units."""
        return counts if self.weights is None else counts.take(self.drawn_units, 1) * self.weights

    @property
    def once_each(self) -> Array:
        """The counts that an algorithm takes, for the data as it is."""
        return self.counted(np.ones((1, int(self.drawn_units.max()) + 1), COUNT))

    def effective_rows(self, rows: Mask) -> float:
        """How many rows of equal weight some of the rows are worth."""
        if self.weights is None or not rows.any():
            return float(rows.sum())
        return effective_count(self.weights[rows])

    @cached_property
    def sorted(self) -> Floats:
        return np.sort(self.values, axis=1)

    @cached_property
    def order(self) -> Ints:
        return np.argsort(self.values, axis=1).astype(np.uint32)

    @cached_property
    def sorted_units(self) -> Array:
        return self.units.take(self.order)

    @cached_property
    def ties(self) -> Array:
        """For each row, how many values are below it and how many not above: (outputs, 2, rows)."""
        ties = np.empty((len(self.values), 2, len(self.units)), np.uint32)
        for counts, ordered, order in zip(ties, self.sorted, self.order, strict=True):
            counts[:, order] = [ordered.searchsorted(ordered, side) for side in ("left", "right")]
        return ties

    @property
    def midranks(self) -> Floats:
        return (self.ties.sum(axis=1) + 1) / 2


@record
class Division:
    """How each replicate divides the units among cells, each with one sample and one weight.

    Units that are in no sample have the number `n_samples`.
    """

    cells: Array  # (replicates, units)
    sample_of_cell: Array
    weight_of_cell: Floats
    n_samples: int
    clusters: Ints  # for each unit, the set that it may depend on; empty if rows are independent

    @unlocked_property
    def samples(self) -> Array:
        return self.sample_of_cell.take(self.cells)

    @unlocked_property
    def weights(self) -> Floats:
        return self.weight_of_cell.take(self.cells)

    def totals(self, amounts: Any) -> Floats:
        """Each sample's weighted total, as (replicates, samples and then the rest)."""
        return rank_kernels.add_by(self.samples, self.weights * amounts, self.n_samples + 1)

    def spread(self, of_samples: Floats) -> Floats:
        """For each replicate and unit, its sample's value."""
        return np.take_along_axis(of_samples, self.samples, axis=1)

    def below(self, amounts: Any, values: Ordered, output: int, ties: float = 0.5) -> Floats:
        """The weighted amount below each row in its own sample, with this share of its ties."""
        layout = values.order[output], values.ties[output], self.n_samples
        return rank_kernels.below(self.samples, self.weights * amounts, *layout, ties)


class OneSample:
    """The `totals`, `spread` and `below` of a `Division`, for one weighted sample in NumPy."""

    def __init__(self, weights: Floats, values: Floats) -> None:
        self.weights, self._values = weights, values

    @cached_property
    def ranks(self) -> Array:
        return np.unique(self._values, return_inverse=True)[1]

    def totals(self, amounts: Array) -> Any:
        return np.einsum("i,i", self.weights, amounts)  # BLAS would wake its threads

    def spread(self, total: Any) -> Any:
        return total

    def below(self, amounts: Array, ties: float = 0.5) -> Floats:
        at_rank = np.bincount(self.ranks, self.weights * amounts)
        return (at_rank.cumsum() - at_rank * (1 - ties))[self.ranks]


def by_unit(
    division: Division, argument: Ordered, of_output: Callable[[Division, int], tuple[Any, Floats]]
) -> tuple[Floats, Floats]:
    """Gather each output's values, and add up its rows' centred influences by unit."""
    units, n_units, values, influences = argument.units, division.cells.shape[1], [], []
    rows = altered(division, cells=division.cells.take(units, axis=1))
    for output in range(len(argument.values)):
        value, influence = of_output(rows, output)
        influence -= rows.spread(rows.totals(influence) / rows.totals(1.0))
        values.append(value[:, :-1])
        influences.append(rank_kernels.add_by(units[np.newaxis], influence, n_units))
    return np.array(values), np.array(influences)


class Window:
    """A quantile, as the mean over a window of the sorted values that is one rank wide.

    If `trimmed`, the window instead leaves out the share `level` of the rows at each end.
    """

    def __init__(self, level: float, values: Ordered, trimmed: bool = False) -> None:
        self.level, self.values, self.trimmed = level, values, trimmed

    @property
    def _kernel_arguments(self) -> tuple[Array, Floats, bool, float]:
        return self.values.sorted_units, self.values.sorted, self.trimmed, self.level

    def __call__(self, counts: Array) -> Value:
        is_weighted = self.values.weights is not None
        windows = rank_kernels.weighted_windows if is_weighted else rank_kernels.windows
        return Value(windows(counts, *self._kernel_arguments), self.values.offset)

    def left_out(self, counts: Array) -> Value:
        """Its values in a jackknife, which for a weighted quantile follow its tangent.

        Such a quantile moves in steps, and most rows are too light to move it at all. Their
        influences would be 0, and would hide the dependence in a series.
        """
        values, level = self.values, self.level
        if self.trimmed or values.weights is None:
            return self(counts)
        # The slope is taken over the levels within two standard errors (Woodruff, 1952).
        reach = 2 * math.sqrt(level * (1 - level) / effective_count(values.weights))
        levels = max(level - reach, 0.0), level, min(level + reach, 1.0)
        low, middle, high = (Window(at, values)(values.once_each).rest for at in levels)
        slope = (high - low) / (levels[-1] - levels[0] or 1.0)
        sides = np.sign(values.values - middle) / 2
        sides -= np.average(sides, axis=1, weights=values.weights)[:, np.newaxis]
        with np.errstate(invalid="ignore"):
            moved = np.einsum("or,jr->oj", sides, counts) / counts.sum(axis=1)
            return Value(middle + slope * moved, values.offset)

    def with_influences(self, division: Division) -> tuple[Floats, Floats]:
        """Each sample's value, as (outputs, replicates, samples), and each unit's influence on
        its sample's value, as (outputs, replicates, units)."""
        of_cells = division.sample_of_cell, division.weight_of_cell
        fields = division.cells, *of_cells, division.n_samples, division.clusters
        unsorted = self.values.units, self.values.values
        return rank_kernels.window_influences(fields, unsorted, *self._kernel_arguments)

    @property
    def ranks(self) -> tuple[int, int, float]:
        """The two ranks on either side of the quantile, and its share of the way between them."""
        fraction, below = math.modf((len(self.values.units) - 1) * self.level)
        return int(below), int(below) + (fraction > 0), fraction

    def at_ranks(self, positions: dict[int, Ints]) -> Value:
        """The quantile, given the position in the sorted data of each replicate's `ranks`."""
        below, above, fraction = self.ranks
        low, high = (self.values.sorted[:, positions[rank]] for rank in (below, above))
        return Value(low + fraction * (high - low), self.values.offset)

    def closed_form(self, output: int) -> Quantile | None:
        if self.trimmed:
            return None
        ordered, offset = self.values.sorted[output], self.values.offset[output, 0]
        if (weights := self.values.weights) is not None:
            # Evenly spaced quantiles stand for as many equal rows as the weights are worth.
            count, shares = math.ceil(effective_count(weights)), self._shares_up_to(output)
            ordered = ordered[shares.searchsorted((np.arange(count) + 0.5) / count)]
            estimate = self(self.values.once_each).whole[output, 0]
            return Quantile(estimate, self.level, ordered, offset)
        below, above, fraction = self.ranks
        estimate = ordered[below] + fraction * (ordered[above] - ordered[below]) + offset
        return Quantile(estimate, self.level, ordered, offset)

    def _shares_up_to(self, output: int) -> Floats:
        """For each sorted row, the share of the weight that it and those before it have."""
        assert self.values.weights is not None
        return self.values.weights[self.values.order[output]].cumsum() / len(self.values.units)

    def independent_rows(self, output: int, units_are_rows: bool) -> int:
        """The number of independent rows that would put as many units beyond the quantile."""
        values, n_rows = self.values, len(self.values.units)
        share, is_upper = min(self.level, 1 - self.level), self.level > 0.5
        if (units_are_rows and values.weights is None) or not share:
            return n_rows
        n_beyond = math.ceil(share * n_rows)
        if values.weights is not None:
            n_below = int(self._shares_up_to(output).searchsorted(self.level))
            n_beyond = max(n_rows - n_below if is_upper else n_below + 1, 1)
        order = values.order[output]
        beyond = values.drawn_units[order[-n_beyond:] if is_upper else order[:n_beyond]]
        return min(n_rows, int(len(distinct(beyond)) / share))


def draw_ranks(stream: Stream, replicates: range, ranks: list[int], n: int) -> Ints:
    """Where the values of these ranks lie in the sorted data of n rows, as (ranks, replicates).

    Sorted uniforms are the running sums of exponentials over their total, so no row is drawn.
    """
    gaps = np.diff([-1.0, *ranks, n])

    def draw(generator: np.random.Generator, count: int) -> Floats:
        return generator.standard_gamma(gaps, (count, len(gaps)))

    running = stream.by_generator(replicates, draw).T.copy()
    for earlier, later in pairwise(running):  # `cumsum` is slow across so few
        later += earlier
    return np.minimum(running[:-1] / running[-1] * n, n - 1).astype(np.intp)


class Auc:
    """The share of pairs of a positive and a negative row in which the positive scores higher."""

    def __init__(self, setting: None, truth: Ordered, score: Ordered) -> None:
        self.truth, self.score = truth, score
        self.arrays = []  # the kernel's arguments, for each output
        for is_positive, values in zip(truth.values > 0, score.values, strict=True):
            (negatives, of_negatives), (positives, of_positives) = (
                _in_order(values.compress(rows), score.units.compress(rows))
                for rows in (~is_positive, is_positive)
            )
            ties = [negatives.searchsorted(positives, side) for side in ("left", "right")]
            self.arrays.append((of_negatives, of_positives, np.array(ties, np.uint32)))

    def __call__(self, counts: Array) -> Value:
        areas = [rank_kernels.auc(counts, *arrays) for arrays in self.arrays]
        return Value(np.minimum(areas, 1))  # sums of weights can round past it

    def with_influences(self, division: Division) -> tuple[Floats, Floats]:
        def of_output(rows: Division, output: int) -> tuple[Floats, Floats]:
            below = partial(rows.below, values=self.score, output=output)
            return _placements(rows, self.truth.values[output] > 0, below)

        return by_unit(division, self.score, of_output)

    @staticmethod
    def in_one_sample(truth: Mask, score: Floats, weights: Floats) -> tuple[float, Floats]:
        """The value, and its derivative by each row's share of the weight."""
        rows = OneSample(weights / weights.sum(), score)
        return _placements(rows, truth, rows.below)

    @staticmethod
    def unweighted_value(truth: Mask, score: Floats) -> float:
        """The value alone, which needs no order of the rows and so is several times quicker."""
        positives, negatives = np.sort(score.compress(truth)), np.sort(score.compress(~truth))
        below = negatives.searchsorted(positives)
        is_tied = negatives.take(below, mode="clip") == positives if len(negatives) else below > 0
        n_tied = (negatives.searchsorted(positives[is_tied], "right") - below[is_tied]).sum()
        return (below.sum() + n_tied / 2) / (len(positives) * len(negatives))

    def closed_form(self, output: int) -> Area | None:
        """A score interval, if few rows of the smaller class are out of order, or few in it."""
        is_positive, score = self.truth.values[output] > 0, self.score
        class_sizes = score.effective_rows(~is_positive), score.effective_rows(is_positive)
        area = min(float(rank_kernels.auc(score.once_each, *self.arrays[output])[0]), 1.0)
        are_few = min(class_sizes) * min(area, 1 - area) < FEW_EVENTS
        return Area(area, class_sizes) if are_few else None


def _in_order(values: Floats, units: Array) -> tuple[Floats, Array]:
    """The values in order, and their units."""
    order = np.argsort(values)
    return values.take(order), units.take(order)


def _placements(
    rows: Division | OneSample, positive: Mask, below: Callable[[Mask], Floats]
) -> tuple[Any, Floats]:
    """The AUC and each row's influence on it, from how much of the other class the row is wrongly
    ordered with (DeLong, DeLong and Clarke-Pearson, 1988)."""
    negative = ~positive
    n_positive, n_negative = rows.totals(positive), rows.totals(negative)
    n_pairs, positives_below = n_positive * n_negative, below(positive)
    share = rows.totals(positives_below * negative) / n_pairs  # of the pairs that are misordered
    of_positives = below(negative) - rows.spread((1 - share) * n_negative)
    excess = np.where(positive, of_positives, rows.spread(share * n_positive) - positives_below)
    # With no pair misordered every influence is 0, and rounding must not say otherwise.
    return 1 - share, excess * rows.spread((share > 0) / n_pairs)


class Spearman:
    """Pearson's correlation of the midranks."""

    def __init__(self, setting: None, x: Ordered, y: Ordered) -> None:
        self.x, self.y = x, y
        self.arrays = list(zip(x.sorted_units, y.sorted_units, x.ties, y.ties, strict=True))

    def __call__(self, counts: Array) -> Value:
        values = [rank_kernels.spearman(counts, self.x.units, *arrays) for arrays in self.arrays]
        return Value(np.array(values))

    def closed_form(self, output: int) -> RankCorrelation | None:
        """An interval for a few rows of equal weight, unless a column varies in only one."""
        n = len(self.x.units)
        if not 3 < n <= _FEW_RANKS or self.x.weights is not None:
            return None
        # Each row is left out in turn, and then none.
        u, v = (_ranks_without_each(argument.values[output]) for argument in (self.x, self.y))
        uu, vv, uv = (np.einsum("ij,ij->i", *pair) for pair in ((u, u), (v, v), (u, v)))
        if not (uu * vv).all():
            return None
        correlations, gaps = uv / np.sqrt(uu * vv), np.diff(np.sort([u[-1], v[-1]]))
        if _CLOSE_CORRELATION < abs(correlations[-1]) < 1:  # at 1, every resample would agree
            return None
        error = correlations[:-1].std() * math.sqrt(n - 1)
        step = gaps[gaps > 0].min() ** 2 / max(uu[-1], vv[-1])
        return RankCorrelation(float(correlations[-1]), n, float(error), float(step))

    def with_influences(self, division: Division) -> tuple[Floats, Floats]:
        return by_unit(division, self.x, self._of_output)

    def _of_output(self, rows: Division, output: int) -> tuple[Floats, Floats]:
        """A row adds its own product of ranks, and also raises the ranks of those above it."""
        middle = rows.spread(rows.totals(1.0)) / 2
        u, v = (rows.below(1.0, values, output) - middle for values in (self.x, self.y))
        uu, vv, uv = rows.totals(u * u), rows.totals(v * v), rows.totals(u * v)
        correlation = uv / np.sqrt(uu * vv)
        product = u * v - rows.below(v, self.x, output) - rows.below(u, self.y, output)
        u_square = (u * u - 2 * rows.below(u, self.x, output)) / rows.spread(uu)
        v_square = (v * v - 2 * rows.below(v, self.y, output)) / rows.spread(vv)
        influence = product / rows.spread(np.sqrt(uu * vv))
        return correlation, influence - rows.spread(correlation / 2) * (u_square + v_square)


def _ranks_without_each(values: Floats) -> Floats:
    """Twice the centred midranks without each row, which gets 0; and last, those of all rows."""
    column = values[:, np.newaxis]
    is_above = (values > column).astype(np.float64) - (values < column)
    ranks = is_above.sum(axis=0)
    without = ranks - is_above
    np.fill_diagonal(without, 0)
    return np.vstack([without, ranks])
