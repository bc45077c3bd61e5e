"""How often a bootstrap draws each exact unit."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from refold.data.types import Array, Floats, Ints
from refold.engine.compile import kernel
from refold.engine.streams import Stream
from refold.schemes.units import bounds_of


@dataclass(frozen=True, eq=False)
class ExactDraws:
    """The draws that fall on the exact units of some cells, which are numbered cell by cell."""

    stream: Stream
    n_exact: Ints  # these and the next have an entry for each cell
    n_units: Ints
    n_draws: Ints

    def totals(self, chunk: range) -> Ints:
        """How many fall on them, as (replicates, cells)."""

        def draw(generator: np.random.Generator, rows: int) -> Ints:
            shape = rows, len(self.n_draws)
            return generator.binomial(self.n_draws, self.n_exact / self.n_units, shape)

        return np.minimum(self.stream.by_generator(chunk, draw), np.diff(self._slots))

    @cached_property
    def _slots(self) -> Ints:
        """Room for each cell's draws. The chance that it runs out is below 1e-14."""
        expected = self.n_draws * self.n_exact / self.n_units
        room = np.minimum(expected + 8 * np.sqrt(expected) + 16, self.n_draws) * (expected > 0)
        return bounds_of(room.astype(np.int64))

    @cached_property
    def _ranges(self) -> tuple[Array, Array]:
        ranges = bounds_of(self.n_exact)[:-1], self.n_exact
        lows, sizes = (np.repeat(part, np.diff(self._slots)).astype(np.uint32) for part in ranges)
        return lows, sizes

    @property
    def item_bytes(self) -> int:
        """The working memory of one replicate's counts."""
        return 8 + 8 * int(self.n_exact.sum()) + 4 * int(self._slots[-1])

    def counts(self, batch: range, totals: Ints) -> Floats:
        """Each exact unit's count, as (replicates, units), given these replicates' `totals`."""
        counts = np.zeros((len(batch), self.n_exact.sum()))
        _count_first(self.stream.integers(batch, *self._ranges), totals, self._slots, counts)
        return counts


@kernel
def _count_first(picks: Array, totals: Ints, slots: Ints, counts: Floats) -> None:
    """Count as many of each cell's picks as its total."""
    for replicate in range(len(picks)):
        row, counted = picks[replicate], counts[replicate]
        for cell in range(len(slots) - 1):
            for slot in range(slots[cell], slots[cell] + totals[replicate, cell]):
                counted[row[np.uint64(slot)]] += 1.0
