"""What every scheme that draws units can tell a statistic."""

from dataclasses import dataclass

import numpy as np

from refold.data.types import Array, Ints
from refold.engine.compile import kernel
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
        return self._counted(self.picks(replicates), self.kept(replicates), dtype)

    def counts_by_sample(self, replicates: range, dtype: type = np.int32) -> list[Array]:
        picks = self.picks(replicates)
        return [
            self._counted(picks.take(own, axis=1), None, dtype) for own in self.units.sample_places
        ]

    def _counted(self, picks: Array, kept: Array | None, dtype: type) -> Array:
        counts: Array = np.zeros((len(picks), self.population.count), dtype)
        if kept is None:
            _count(picks, counts)
        else:
            _count_kept(picks, kept, counts)
        return counts

    def rows(self, replicate: int) -> Ints:
        one = range(replicate, replicate + 1)
        picks, kept = self.picks(one)[0], self.kept(one)
        return self.population.rows(picks if kept is None else picks[kept[0]])


@kernel
def _count(picks: Array, counts: Array) -> None:
    for replicate in range(len(picks)):
        own = counts[replicate]
        for unit in picks[replicate]:
            own[unit] += 1


@kernel
def _count_kept(picks: Array, kept: Array, counts: Array) -> None:
    for replicate in range(len(picks)):
        for place, unit in enumerate(picks[replicate]):
            counts[replicate, unit] += kept[replicate, place]
