"""Leaving out one unit at a time or, where that would take too long, one bin of units."""

from dataclasses import dataclass

import numpy as np

from refold.data.types import Array, Ints
from refold.engine.streams import Stream
from refold.schemes.scheme import Scheme
from refold.schemes.units import Units


@dataclass(frozen=True, eq=False)
class Jackknife(Scheme):
    """Replicate j leaves out bin j. Cell c has the bins from `bins[c]` up to `bins[c + 1]`."""

    bin_of_unit: Ints
    bins: Ints

    @property
    def count(self) -> int:
        return int(self.bins[-1])

    def kept(self, replicates: range) -> Array:
        return self.bin_of_unit != np.array(replicates)[:, np.newaxis]


@dataclass(frozen=True, eq=False)
class JackknifeOfDraws(Scheme):
    """Replicate r × bins + j is draw r without its bin j."""

    draws: Scheme
    jackknife: Jackknife

    def picks(self, replicates: range) -> Array:
        draw = np.array(replicates) // self.jackknife.count
        return self.draws.picks(range(draw[0], draw[-1] + 1))[draw - draw[0]]

    def kept(self, replicates: range) -> Array:
        bins = np.array(replicates) % self.jackknife.count
        return self.jackknife.bin_of_unit != bins[:, np.newaxis]


def jackknife_scheme(units: Units, most: int, seed: int | None) -> Jackknife:
    """About `most` bins at most: random ones or, with no seed, runs of consecutive units."""
    if units.count <= most:
        return Jackknife(units, np.arange(units.count), units.cells)
    sizes = units.cell_sizes
    # A small cell can carry most of the variance, so it keeps enough bins to show that.
    share = np.maximum(sizes * most // units.count, max(2, most // (4 * len(sizes))))
    per_cell = np.minimum(sizes, share)
    bins = np.concatenate([[0], np.cumsum(per_cell)])
    cell = units.each(np.arange(len(sizes)))
    place = np.arange(units.count)
    if seed is not None:
        place = Stream(seed, "jackknife bins").generator().permutation(place)
        place = place[np.argsort(cell[place], kind="stable")]
    return Jackknife(
        units, bins[cell] + (place - units.cells[cell]) * per_cell[cell] // sizes[cell], bins
    )
