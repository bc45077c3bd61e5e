"""Leaving out one unit at a time or, where that would take too long, one bin of units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from refold.data.labels import encode
from refold.data.runs import EVERY_ITEM, runs_in
from refold.data.types import Array, Floats, Ints
from refold.engine.run import map_in_parts
from refold.engine.streams import Stream
from refold.schemes.scheme import Scheme
from refold.schemes.units import Units, bounds_of, inverse

# The most bins that a set of merged strata is cut into. Any number k from 2 up gives an unbiased
# variance of a mean (random groups; Wolter, 2007, ch. 4), on k - 1 degrees of freedom for k
# evaluations. So 12 wastes under a tenth of the work, and more would only add to the time.
_MERGED_BINS = 12


@dataclass(frozen=True, eq=False)
class Jackknife(Scheme):
    """The jackknife, whose replicate j leaves out bin j: one unit, or several of one cell.

    Cell c has the bins from `bins[c]` up to `bins[c + 1]`. The cells are those of `units`, unless
    many small ones were merged. If `reweighted`, sums give the rest of the bin's cell the weight
    that keeps the cell's share of the sample.
    """

    binned: Ints | None  # the bin of each unit; None where unit j is bin j
    bins: Ints
    sample_of_cell: Ints
    freedom: Ints  # each cell's degrees of freedom: its units less its strata
    reweighted: bool = False

    leaves_out = is_jackknife = True

    @property
    def count(self) -> int:
        return int(self.bins[-1])

    @cached_property
    def bin_of_unit(self) -> Ints:
        return np.arange(self.count, dtype=np.int32) if self.binned is None else self.binned

    @cached_property
    def lone_units(self) -> Ints | None:
        return inverse(self.bin_of_unit) if self.count == self.units.count else None

    def kept(self, replicates: range) -> Array:
        return self.bin_of_unit != np.array(replicates, np.int32)[:, np.newaxis]

    def counts(self, replicates: range, dtype: type = np.int32) -> Array:
        return self.kept(replicates).astype(dtype)

    def each(self, per_cell: Array, span: slice = EVERY_ITEM) -> Array:
        """For each bin in the span, its cell's value. Cells lie along the last axis."""
        cells, bounds = runs_in(self.bins, span)
        return per_cell[..., cells].repeat(bounds[1:] - bounds[:-1], axis=-1)

    def sizes(self, span: slice = EVERY_ITEM) -> Ints | int:
        """The number of units in each of these bins."""
        return 1 if self.binned is None else self._sizes[span]

    @cached_property
    def _sizes(self) -> Ints:
        return np.bincount(self.bin_of_unit)

    @cached_property
    def _cell_sizes(self) -> Ints:
        if self.binned is None:
            return self.units.cell_sizes
        return np.add.reduceat(self._sizes, self.bins[:-1])

    def rest_of_cell(self, span: slice = EVERY_ITEM) -> Floats:
        """For each of these bins, the share of its cell that is left without it."""
        return 1 - self.sizes(span) / self.each(self._cell_sizes, span)

    def rest_of_sample(self, span: slice = EVERY_ITEM) -> Floats:
        """For each of these bins, the share of its sample that is left without it."""
        return 1 - self.sizes(span) / self.each(self.units.sample_sizes[self.sample_of_cell], span)

    def as_if_reweighted(self, left_out: Floats, estimate: Floats, offset: Floats) -> Floats:
        """What reweighting would have given, for a statistic that cannot take weights.

        `left_out` is (outputs, bins), and the others are (outputs, 1). The result is exact for
        means and totals, and right to first order for any other smooth statistic.
        """
        change = left_out - estimate
        # The parts that are left out of a total add up to the total.
        missed = np.abs(change.sum(axis=1, keepdims=True) + estimate + offset)
        is_total = missed < 1e-9 * np.abs(change).sum(axis=1, keepdims=True)
        if not (self.units.are_stratified or is_total.any()):
            return left_out
        freedom = self.count - len(self.sample_of_cell)  # the bins less the cells
        rest_of_cell, rest_of_sample = self.rest_of_cell(), self.rest_of_sample()
        with np.errstate(all="ignore"):
            defined = np.isfinite(change)
            change = np.where(defined, change, 0.0)
            cell_sums = np.add.reduceat(change, self.bins[:-1], axis=1)
            n_defined = np.add.reduceat(defined, self.bins[:-1], axis=1, dtype=float)
            within = change - self.each(cell_sums / n_defined)
            within *= np.where(is_total, 1.0, rest_of_sample)
            within = np.where(defined & (rest_of_cell > 0), within / rest_of_cell, 0.0)
            # Bias grows with variance, so strata take the same share out of both.
            kept = (within**2 @ rest_of_cell) / (change**2 @ rest_of_sample)
            bias = np.nan_to_num(change @ rest_of_sample * kept)[:, np.newaxis]
            adjusted = estimate + within + np.where(is_total, 0, bias) / freedom
        return np.where(defined & (is_total | self.units.are_stratified), adjusted, left_out)


@dataclass(frozen=True, eq=False)
class JackknifeOfDraws(Scheme):
    """A jackknife inside each bootstrap draw: replicate r × bins + j is draw r without bin j."""

    draws: Scheme
    jackknife: Jackknife

    leaves_out = with_replacement = True

    def picks(self, replicates: range) -> Array:
        draw = np.array(replicates) // self.jackknife.count
        return self.draws.picks(range(draw[0], draw[-1] + 1))[draw - draw[0]]

    def kept(self, replicates: range) -> Array:
        bins = np.array(replicates) % self.jackknife.count
        return self.jackknife.bin_of_unit != bins[:, np.newaxis]


def jackknife_scheme(
    units: Units, most: int, seed: int | None, reweighted: bool = False
) -> Jackknife:
    """A jackknife that leaves out single units, or about `most` bins if there are more units.

    The bins are random or, with no seed, runs of consecutive units.
    """
    sizes, samples = units.cell_sizes, units.sample_of_cell
    if units.count <= most:
        return Jackknife(units, None, units.cells, samples, sizes - 1, reweighted)
    place = np.arange(units.count, dtype=np.int32)
    if seed is not None:
        Stream(seed, "jackknife bins").generator().shuffle(place)
        if len(sizes) > 1:
            place = place[np.argsort(units.each(np.arange(len(sizes)))[place], kind="stable")]
    if 2 * len(sizes) > most and seed is not None and not reweighted:
        merged, per_cell = _merged_cells(units, most), np.minimum(sizes, _MERGED_BINS)
    else:
        # Bins go by size, and their number sets only how precise the variance is. A small cell
        # can carry most of it, so each gets at least a quarter of an equal share, which adds at
        # most a quarter to the time, and the 2 without which it would show no variance at all.
        share = np.maximum(sizes * most // units.count, max(2, most // (4 * len(sizes))))
        merged, per_cell = np.arange(len(sizes)), np.minimum(sizes, share)
    member = np.unique(merged, return_index=True)[1]
    bins = bounds_of(per_cell[member])

    def to_bins(part: slice) -> None:
        cells, bounds = runs_in(units.cells, part)
        cell = np.arange(len(sizes))[cells].repeat(np.diff(bounds))
        within = (place[part] - units.cells[cell]) * per_cell[cell] // sizes[cell]
        place[part] = bins[merged[cell]] + within

    map_in_parts(to_bins, units.count, 64)
    freedom = np.bincount(merged, sizes - 1).astype(np.int64)
    return Jackknife(units, place, bins, samples[member], freedom, reweighted)


def _merged_cells(units: Units, most: int) -> Ints:
    """A number for each cell, shared by strata of one sample and size, so that bins are few.

    A bin takes an equal part of each such stratum, so differences between the strata cancel.
    """
    sizes = units.cell_sizes
    alike = encode("samples", units.sample_of_cell).crossed(encode("sizes", sizes))
    at_once = -(-np.minimum(sizes, _MERGED_BINS).sum() // most)
    turn = (inverse(alike.order) - alike.bounds[alike.codes]) // at_once
    return alike.crossed(encode("turns", turn)).codes
