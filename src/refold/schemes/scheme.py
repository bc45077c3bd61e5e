"""What every scheme that draws units can tell a statistic."""

from dataclasses import dataclass

import numpy as np

from refold.data.types import Array, Ints
from refold.engine.compile import kernel
from refold.engine.run import batches
from refold.schemes.units import Units


@dataclass(frozen=True, eq=False)
class Scheme:
    """The base scheme leaves the data as it is: its one replicate gives the estimate."""

    units: Units

    def picks(self, replicates: range) -> Array:
        """The unit at each place of each replicate, as uint32. Places keep their cell."""
        return np.tile(np.arange(self.units.count, dtype=np.uint32), (len(replicates), 1))

    def kept(self, replicates: range) -> Array | None:
        """Which places of each replicate count, if not all."""
        return None

    @property
    def population(self) -> Units:
        """The units that picks refer to."""
        return self.units

    def counts(self, replicates: range, dtype: type = np.int32) -> Array:
        """How often each unit is picked in each replicate."""
        counts: Array = np.empty((len(replicates), self.population.count), dtype)
        for batch in batches(replicates, 4 * self.units.count):
            picks, kept = self.picks(batch), self.kept(batch)
            own = counts[batch.start - replicates.start :]
            if kept is None:
                _count(picks, own)
            else:
                _count_kept(picks, kept, own)
        return counts

    def counts_by_sample(self, replicates: range, dtype: type = np.int32) -> Array:
        """The same for each sample, as (samples, replicates, units)."""
        cells, samples = self.units.cells, self.units.sample_of_cell
        counts: Array = np.empty((samples.max() + 1, len(replicates), self.population.count), dtype)
        for batch in batches(replicates, 4 * self.units.count):
            _count_by_sample(
                self.picks(batch), cells, samples, counts, batch.start - replicates.start
            )
        return counts

    def rows(self, replicate: int) -> Ints:
        one = range(replicate, replicate + 1)
        picks, kept = self.picks(one)[0], self.kept(one)
        return self.population.rows(picks if kept is None else picks[kept[0]])


@kernel
def _count(picks: Array, counts: Array) -> None:
    for replicate in range(len(picks)):
        for unit in range(counts.shape[1]):
            counts[replicate, unit] = 0
        for place in range(picks.shape[1]):
            counts[replicate, picks[replicate, place]] += 1


@kernel
def _count_kept(picks: Array, kept: Array, counts: Array) -> None:
    for replicate in range(len(picks)):
        for unit in range(counts.shape[1]):
            counts[replicate, unit] = 0
        for place in range(picks.shape[1]):
            counts[replicate, picks[replicate, place]] += kept[replicate, place]


@kernel
def _count_by_sample(picks: Array, cells: Ints, samples: Ints, counts: Array, first: int) -> None:
    for replicate in range(len(picks)):
        row = np.uint64(first + replicate)
        for sample in range(len(counts)):
            for unit in range(counts.shape[2]):
                counts[sample, row, unit] = 0
        for cell in range(len(samples)):
            for place in range(cells[cell], cells[cell + 1]):
                counts[np.uint64(samples[cell]), row, picks[replicate, np.uint64(place)]] += 1
