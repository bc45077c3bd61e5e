"""How often a bootstrap draws each exact unit."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from refold.data.types import Array, Floats, Ints
from refold.engine.compile import kernel
from refold.engine.run import passes
from refold.engine.streams import Stream, fill_integers
from refold.schemes.scheme import COUNT
from refold.schemes.units import bounds_of
from refold.statistics.kernels.products import MOST_TERMS, times_counts

_GUIDES = 512
_AT_ONCE = 16  # replicates whose picks are drawn together


@dataclass(frozen=True, eq=False)
class ExactDraws:
    """The draws that fall on the exact units of some cells, which are numbered cell by cell."""

    stream: Stream
    n_exact: Ints  # these and the next have an entry for each cell
    n_units: Ints
    n_draws: Ints

    def totals(self, chunk: range) -> Ints:
        """How many fall on them, as (replicates, cells)."""
        stream = self.stream.for_purpose(f"{self.stream.purpose}, totals")
        uniforms = stream.uniforms(chunk, len(self.n_draws))
        totals = np.empty(uniforms.shape, np.int64)
        _binomials(uniforms, self.n_draws, self.n_exact / self.n_units, self._slots, totals)
        return totals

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

    def passes(self, chunk: range) -> Iterator[tuple[slice, range]]:
        """Parts of a chunk whose counts fit in memory, each with its place in the chunk."""
        for part in passes(chunk, 16 + 16 * int(self.n_exact.sum())):
            yield slice(part.start - chunk.start, part.stop - chunk.start), part

    def counts(self, batch: range, totals: Ints) -> Array:
        """Each exact unit's count, as (replicates, units), given these replicates' `totals`."""
        counts = np.empty((len(batch), self.n_exact.sum()), COUNT)
        _count_first(self.stream.key, batch.start, *self._ranges, totals, self._slots, counts)
        return counts


def counted_sums(counts: Array, terms: Floats) -> Floats:
    """The terms' sums as (terms, replicates), with each unit as often as it is counted."""
    if len(terms) > MOST_TERMS:
        return np.dot(terms, counts.astype(np.float64).T)
    out = np.empty((len(terms), len(counts)))
    times_counts(counts, 0, terms.shape[1], terms, terms[:0], out)
    return out


@kernel
def _binomials(uniforms: Floats, n_draws: Ints, shares: Floats, slots: Ints, out: Ints) -> None:
    """Invert each cell's binomial distribution, as far as it has slots."""
    for cell in range(len(shares)):
        n, share, room = n_draws[cell], min(shares[cell], 1 - 2**-53), slots[cell + 1] - slots[cell]
        at_most, log_chance, total = np.empty(room + 1), n * np.log1p(-share), 0.0
        for k in range(room):
            at_most[k] = total = total + np.exp(log_chance)
            log_chance += np.log((n - k) / (k + 1) * share / (1 - share))
        at_most[room] = 1.0
        # For each of some equal ranges of the uniforms, the least count that it can give.
        guide, k = np.empty(_GUIDES, np.int64), 0
        for part in range(_GUIDES):
            while at_most[k] < part / _GUIDES:
                k += 1
            guide[part] = k
        for replicate in range(len(out)):
            k = guide[int(uniforms[replicate, cell] * _GUIDES)]
            while at_most[k] < uniforms[replicate, cell]:
                k += 1
            out[replicate, cell] = k


@kernel
def _count_first(
    key: np.uint64, first: int, lows: Array, sizes: Array, totals: Ints, slots: Ints, counts: Array
) -> None:
    """Count as many of each cell's picks as its total, from replicate `first`."""
    for start in range(0, len(counts), _AT_ONCE):
        rows = counts[start : start + _AT_ONCE]
        needed = 0  # the last cell's slots are drawn only as far as they are used
        for row in range(len(rows)):
            needed = max(needed, slots[-2] + totals[start + row, -1])
        picks = np.empty((len(rows), needed), np.uint32)
        fill_integers(key, first + start, lows, sizes, picks)
        for row in range(len(rows)):
            drawn, counted = picks[row], rows[row]
            for unit in range(len(counted)):
                counted[unit] = 0
            for cell in range(len(slots) - 1):
                for slot in range(slots[cell], slots[cell] + totals[start + row, cell]):
                    counted[drawn[np.uint64(slot)]] += 1
