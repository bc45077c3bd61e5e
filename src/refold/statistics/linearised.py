"""Any expression in each sample of an arrangement, with each unit's influence on it.

To first order, a statistic's error is the sum of its units' influences. Adding those up by cell
gives its standard error under any design: within strata, or between groups.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from refold.data.types import Array, Floats, Ints
from refold.engine.compile import kernel, summing_kernel
from refold.schemes.scheme import Scheme
from refold.statistics.compiled import Compiled
from refold.statistics.ranks import Division, Window
from refold.statistics.statistic import BoundStatistic, Evaluation
from refold.statistics.sums import Totals
from refold.statistics.value import Value

_OF_RANKS = -1  # in a gradient's key, in place of the sample whose sums it refers to
_Layout = tuple[Ints, Ints, Floats]  # the fields of `Cells`, as kernels take them


@dataclass(frozen=True, eq=False)
class Cells:
    """Runs of an arrangement's places, each with one sample and one weight.

    Cell c has the places from `bounds[c]` up to `bounds[c + 1]`.
    """

    bounds: Ints
    samples: Ints
    weights: Floats

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.bounds)

    @cached_property
    def sample_sizes(self) -> Floats:
        return np.bincount(self.samples, self.weights * self.sizes).astype(np.float64)


@dataclass(frozen=True)
class Influences:
    """Each sample's value, and its units' influences on it, added up by cell.

    Influences are measured from their sample's mean, in multiples of `scale`.
    """

    values: Floats  # (outputs, replicates, samples), less the offsets
    offsets: Floats  # (outputs,)
    scale: Floats  # (outputs, 1, 1): about the largest influence, so that squares cannot overflow
    totals: Floats  # (outputs, replicates, cells)
    scatters: Floats  # (outputs, replicates, cells): sums of squares about each cell's own mean


class Linearised:
    """Compiled expressions that give their `Influences`, when called on a scheme's picks.

    A total is scaled to the mean size of the samples, so that those of any size compare.
    """

    def __init__(self, compiled: Compiled, cells: Cells, clusters: Ints | None = None) -> None:
        self.compiled, self.cells = compiled, cells
        self._layout = cells.bounds, cells.samples, cells.weights
        self.n_units = compiled.features.shape[1]
        if clusters is None:
            clusters = np.arange(self.n_units if compiled.formula.counts_rows else 0)
        self.clusters = clusters
        n_ranked, n_outputs = len(compiled.terms[0]), compiled.formula.first_outputs[-1]
        n_arrays = 3 + 4 * n_ranked
        per_output = self.n_units * n_ranked + n_arrays * len(cells.samples)
        self._item_bytes = 32 * n_outputs * per_output + 16 * n_arrays * self.n_units

    def bind(self, scheme: Scheme, finish: Callable[[Influences], Floats]) -> BoundStatistic:
        """The statistic that `finish` makes of the influences in each replicate."""

        def evaluate(chunk: range) -> Evaluation:
            with np.errstate(all="ignore"):
                values = finish(self(scheme.picks(chunk)))
            return Evaluation(values, np.zeros(len(values)))

        return BoundStatistic(evaluate, self._item_bytes, "compiled (each unit's influence)")

    def __call__(self, picks: Array) -> Influences:
        formula, cells = self.compiled.formula, self.cells
        n_samples, sizes = len(cells.sample_sizes), np.tile(cells.sample_sizes, len(picks))
        # The finish sees each sample of each replicate as one more replicate of a single sample.
        sums = np.zeros((len(self.compiled.features), len(picks), n_samples))
        _add_up(picks, self._layout, self.compiled.features, sums)
        sums = sums.reshape(1, len(sums), len(sizes))
        totals = Totals(sizes[np.newaxis], sums, sums[:, :0], (sizes.mean() / sizes)[np.newaxis])
        with np.errstate(all="ignore"):
            ranked, of_ranks = self._ranked(picks)
            parts = [
                self._of_value(formula.value(tree, totals, ranked, 0, True), of_ranks, picks)
                for tree in formula.trees
            ]
        return Influences(*(np.concatenate(field) for field in zip(*parts, strict=True)))

    def _ranked(self, picks: Array) -> tuple[dict, list[Floats]]:
        """The aggregates of ranks, and each unit's influence on each."""
        terms, cells, ranked, influences = self.compiled.terms[0], self.cells, {}, []
        if terms:
            n_samples = len(cells.sample_sizes)
            samples = np.where(cells.weights > 0, cells.samples, n_samples).astype(np.uint32)
            of_units = _cell_of_unit(picks, cells.bounds, self.n_units)
            # One more cell has the units that were not picked.
            of_cells = np.append(samples, np.uint32(n_samples)), np.append(cells.weights, 0.0)
            division = Division(of_units, *of_cells, n_samples, self.clusters)
        for number, (call, term) in enumerate(terms.items()):
            values, influence = term.with_influences(division)
            offset, scale = np.zeros((1, 1)), np.ones((1, 1))
            if isinstance(term, Window):
                ordered, offset = term.values.sorted, term.values.offset
                scale = ordered[:, -1:] / 2 - ordered[:, :1] / 2
                scale[scale == 0] = 1.0  # constant data, in which no row has any influence
                influence /= scale[..., np.newaxis]
            gradient = {(_OF_RANKS, number): scale}
            ranked[0, call] = Value(values.reshape(len(values), -1), offset, gradient)
            influences.append(influence)
        return ranked, influences

    def _of_value(self, value: Value, of_ranks: list[Floats], picks: Array) -> tuple[Floats, ...]:
        """The fields of `Influences` for one expression, by the chain rule."""
        cells, n_outputs = self.cells, len(value.rest)
        shape = n_outputs, len(picks), len(cells.sample_sizes)
        keys = sorted(value.gradient, key=lambda key: key[0] == _OF_RANKS)
        terms = [np.broadcast_to(value.gradient[key], value.rest.shape) for key in keys]
        gradient = np.reshape(terms, (len(keys), *value.rest.shape))
        tiny = np.finfo(float).tiny if keys else 1.0
        scale = np.abs(gradient).max(axis=(0, 2), initial=tiny, where=np.isfinite(gradient))
        gradient = gradient.reshape(len(keys), *shape) / scale[:, np.newaxis, np.newaxis]
        starts = [start for pool, start in keys if pool != _OF_RANKS]
        rows = [np.resize(self.compiled.formula.rows_from(start), n_outputs) for start in starts]
        table = np.array(rows, np.int64).reshape(len(starts), n_outputs)
        ranks = [of_ranks[number] for pool, number in keys if pool == _OF_RANKS]
        lone = ranks[0] if len(ranks) == 1 else ranks  # so that a single one is not copied
        stacked = np.reshape(lone, (len(ranks), *shape[:2], self.n_units))
        features = self.compiled.features
        totals, scatters = _cell_moments(picks, self._layout, features, table, stacked, gradient)
        offsets = np.zeros(n_outputs) + np.ravel(value.offset)
        return value.rest.reshape(shape), offsets, scale.reshape(-1, 1, 1), totals, scatters


@summing_kernel
def _add_up(picks: Array, cells: _Layout, features: Floats, sums: Floats) -> None:
    """Add each cell's weighted features to its sample's `sums`."""
    bounds, samples, weights = cells
    for feature in range(len(features)):
        for replicate in range(len(picks)):
            for cell in range(len(samples)):
                total = 0.0
                for place in range(bounds[cell], bounds[cell + 1]):
                    total += features[feature, picks[replicate, np.uint64(place)]]
                sums[feature, replicate, samples[cell]] += weights[cell] * total


@kernel
def _cell_of_unit(picks: Array, bounds: Ints, n_units: int) -> Array:
    """The cell in which each replicate places each unit, or else the number of cells."""
    cell_of = np.full((len(picks), n_units), len(bounds) - 1, np.uint32)
    for replicate in range(len(picks)):
        for cell in range(len(bounds) - 1):
            for place in range(bounds[cell], bounds[cell + 1]):
                cell_of[replicate, picks[replicate, np.uint64(place)]] = cell
    return cell_of


@summing_kernel
def _cell_moments(
    picks: Array, cells: _Layout, features: Floats, rows: Ints, ranks: Floats, gradient: Floats
) -> tuple[Floats, Floats]:
    """The `totals` and `scatters` of each cell's influences.

    A unit's influence adds up its features and its influences on `ranks`, weighted by `gradient`.
    """
    bounds, samples, weights = cells
    totals = np.empty((gradient.shape[1], len(picks), len(samples)))
    scatters, buffer = np.empty_like(totals), np.empty(picks.shape[1])
    means, sizes = np.empty(gradient.shape[3]), np.zeros(gradient.shape[3])
    for cell in range(len(samples)):
        sizes[samples[cell]] += weights[cell] * (bounds[cell + 1] - bounds[cell])
    for output in range(len(totals)):
        for replicate in range(len(picks)):
            buffer[:], means[:] = 0.0, 0.0
            for term in range(len(gradient)):
                if term < len(rows):
                    source = features[rows[term, output]]
                else:
                    source = ranks[term - len(rows), output, replicate]
                for cell in range(len(samples)):
                    derivative = gradient[term, output, replicate, samples[cell]]
                    for place in range(np.uint64(bounds[cell]), np.uint64(bounds[cell + 1])):
                        buffer[place] += derivative * source[picks[replicate, place]]
            for cell in range(len(samples)):
                first, stop = np.uint64(bounds[cell]), np.uint64(bounds[cell + 1])
                total = scatter = 0.0
                if weights[cell] > 0:
                    for place in range(first, stop):
                        total += buffer[place]
                    mean = total / (stop - first)
                    for place in range(first, stop):
                        scatter += (buffer[place] - mean) ** 2
                totals[output, replicate, cell] = weights[cell] * total
                scatters[output, replicate, cell] = weights[cell] ** 2 * scatter
                means[samples[cell]] += weights[cell] * total / sizes[samples[cell]]
            for cell in range(len(samples)):
                size = weights[cell] * (bounds[cell + 1] - bounds[cell])
                totals[output, replicate, cell] -= size * means[samples[cell]]
    return totals, scatters
