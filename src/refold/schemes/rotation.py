"""Arrangements that keep the dependence in a series: labels move along time, and wrap around."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from refold.data.design import Design
from refold.data.labels import Labels, encode
from refold.data.types import Array, Ints
from refold.engine.streams import Stream
from refold.schemes.permutation import Relabelling
from refold.schemes.units import Units, bounds_of, inverse


@dataclass(frozen=True, eq=False)
class Rotations(Relabelling):
    """The labels of each block, which is a series, are shifted along time and wrap around."""

    times: Ints  # of each unit
    in_step: bool  # whether all the series shift together, or each separately

    rotates = True

    @cached_property
    def n_arrangements(self) -> float:
        return float(self.times.max() + 1) if self.in_step else math.inf

    @property
    def description(self) -> str:
        series = f" within {self.n_blocks:,} series" if self.n_blocks > 1 else ""
        return f"rotations in time of {self.units.count:,} rows{series}"

    @cached_property
    def _keys(self) -> Ints:
        """Sorting by these puts each series' units together, in order of time."""
        return self.block_of_unit * (self.times.max() + 1) + self.times

    @cached_property
    def _order(self) -> Ints:
        """The units by series and time. Equal times keep the order of their rows."""
        return np.lexsort([self._row_of_unit, self._keys])

    def picks(self, replicates: range) -> Array:
        if self.n_resamples == 0:
            return super().picks(replicates)
        bounds, order, n_times = self.units.cells[self.blocks], self._order, self.times.max() + 1
        firsts, sizes = bounds[:-1], np.diff(bounds)
        if self.exact:
            starts = np.array(replicates)[:, np.newaxis]
        elif self.in_step:
            starts = (self.stream.uniforms(replicates, 1) * n_times).astype(int)
        else:
            drawn = (self.stream.uniforms(replicates, self.n_blocks) * sizes).astype(int)
            starts = self.times[order[firsts + drawn]]
        wanted = np.arange(self.n_blocks) * n_times + starts
        steps = self._keys[order].searchsorted(wanted) - firsts
        block = self.block_of_unit
        moved = (inverse(order) - firsts[block] - steps[:, block]) % sizes[block]
        return order[firsts[block] + moved].astype(np.uint32)


def rotations(design: Design, labels: Labels, seed: int, n_resamples: int) -> Rotations:
    """The rotations of `labels`, in which each group, or else each stratum, is a series.

    Groups are independent, and move separately. Strata that share times may share shocks too, so
    they move together.
    """
    time, series = design.time, design.groups or design.strata
    assert time is not None
    in_step = series is None or (design.groups is None and series.of_each(time) is None)
    # About √n stretches of √n times: both grow, so a variance between them is consistent.
    n_stretches = round(math.sqrt(time.n_levels))
    stretches = encode("stretches", time.codes * n_stretches // time.n_levels)
    cell = (series.crossed(stretches) if series else stretches).crossed(labels)
    member = cell.order[cell.bounds[:-1]]
    block = series.codes[member] if series else np.zeros(cell.n_levels, int)
    units = Units("rows", inverse(cell.order), cell.bounds, labels.codes[member])
    stream, blocks = Stream(seed, "rotations"), bounds_of(np.bincount(block))
    clusters, times = stretches if n_stretches > 2 else None, time.codes[cell.order].astype(int)
    return Rotations(units, stream, n_resamples, blocks, clusters, times, in_step)
