"""The interface of a resampling scheme: what each replicate is made of, and what is true of it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from refold.data.types import Array, Floats, Ints, Mask
from refold.engine.compile import kernel
from refold.engine.run import batches
from refold.engine.streams import Stream
from refold.schemes.picks import PickRule, Picks, next_batch
from refold.schemes.units import Units

# Counts of one byte stay in the cache. A unit is drawn about once, and the chance that it is drawn
# more than 255 times is below 1e-400.
COUNT = np.uint8
_ONE_SAMPLE = np.zeros(1, int)


@dataclass(frozen=True, eq=False)
class Scheme:
    """A rule that makes numbered replicates of the data. A replicate depends on its number alone.

    A replicate has a place for each unit. A subclass overrides what it changes: the unit in each
    place (`picks` or `pick_rule`), the places that count (`kept`), or a factor for each unit
    (`multipliers`). Counts and rows follow from those. Other code reads the properties below, and
    never the class.
    """

    units: Units
    # How many replicates are wanted, if their sums may be approximate within the Monte Carlo error.
    n_wanted: int = field(default=0, kw_only=True)

    is_identity: ClassVar[bool] = False  # every replicate is the data itself
    with_replacement: ClassVar[bool] = False  # a unit can be picked more than once
    is_multinomial: ClassVar[bool] = False  # every pick is independent and uniform in its cell
    leaves_out: ClassVar[bool] = False  # `kept` drops some places
    is_jackknife: ClassVar[bool] = False  # replicate j is the data without bin j
    relabels: ClassVar[bool] = False  # a unit joins the sample of the place that it moves to
    flips_signs: ClassVar[bool] = False  # each unit, on its own, stays or is its mirror image
    has_multipliers: ClassVar[bool] = False  # `multipliers` gives the whole replicate
    redraws_residuals: ClassVar[bool] = False  # rows stay, and `errors` makes new targets
    simulates: ClassVar[bool] = False  # a replicate is a new data set, and no row is picked

    # The bootstrap intervals that are wrong under this scheme, each with the reason.
    invalid_intervals: ClassVar[Mapping[str, str]] = {}

    @classmethod
    def from_draws(cls, draws: "Draws") -> "Scheme":
        """The scheme of this kind for a design whose rows `draws` would bootstrap."""
        return draws

    @property
    def description(self) -> str:
        """What is drawn, for a heading."""
        return self.units.description

    @property
    def block_length(self) -> int | None:
        """The length of the blocks, or their mean length, if runs of a series are drawn."""
        return None

    @property
    def off_centre(self) -> bool:
        """Whether some units are drawn less often than others, which biases the replicates."""
        return False

    @property
    def bootknife_cells(self) -> Mask | None:
        """Which cells lose a unit before each draw, so that draws have the full variance."""
        return None

    @property
    def shuffles_all(self) -> bool:
        """Whether every way to share all the units among the samples is equally likely."""
        return False

    @property
    def population(self) -> Units:
        """The units that picks refer to."""
        return self.units

    @property
    def pick_rule(self) -> PickRule | None:
        """How the picks are drawn, if a kernel can draw them for itself."""
        return None

    def picks(self, replicates: range) -> Array:
        """The unit in each place, as uint32 (replicates, places). By default, none moves."""
        if rule := self.pick_rule:
            return rule.picks(replicates)
        return np.arange(self.units.count, dtype=np.uint32)[np.newaxis].repeat(len(replicates), 0)

    def picks_for_kernel(self, replicates: range, item_bytes: int) -> Iterator[Picks]:
        """The picks, in parts for one compiled call each. `item_bytes` is as `passes` takes it."""
        if rule := self.pick_rule:
            return rule.in_passes(replicates, item_bytes)
        parts = batches(replicates, 4 * self.units.count)
        return (Picks.of(batch, self.picks(batch)) for batch in parts)

    def kept(self, replicates: range) -> Array | None:
        """Which places count, as (replicates, places), if the scheme `leaves_out` some."""
        return None

    @property
    def lone_units(self) -> Ints | None:
        """The unit that each replicate lacks, if each is the data without just one."""
        return None

    def multipliers(self, replicates: range) -> Floats:
        """Each unit's factor, as (replicates, units), if the scheme `has_multipliers`."""
        raise NotImplementedError

    def errors(self, residuals: Floats) -> Callable[[range], Floats]:
        """A function that gives new errors as (replicates, rows), if it `redraws_residuals`."""
        raise NotImplementedError

    def counts(self, replicates: range, dtype: type = np.int32) -> Array:
        """How often each unit is picked, as (replicates, units)."""
        everywhere = np.array([0, self.units.count])
        return self._counts(replicates, everywhere, _ONE_SAMPLE, 1, dtype)[0]

    def counts_by_sample(self, replicates: range, dtype: type = np.int32) -> Array:
        """How often each unit is picked for each sample, as (samples, replicates, units)."""
        cells, samples = self.units.cells, self.units.sample_of_cell
        return self._counts(replicates, cells, samples, len(self.units.sample_sizes), dtype)

    def _counts(
        self, replicates: range, cells: Ints, samples: Ints, n_samples: int, dtype: type
    ) -> Array:
        counts: Array = np.empty((n_samples, len(replicates), self.population.count), dtype)
        for picks in self.picks_for_kernel(replicates, 2 * self.units.count):
            first = picks.first - replicates.start
            _count(picks, self.kept(picks.replicates), cells, samples, counts, first)
        return counts

    def rows(self, replicate: int) -> Ints:
        """The rows of one replicate, unit after unit."""
        one = range(replicate, replicate + 1)
        picks, kept = self.picks(one)[0], self.kept(one)
        return self.population.rows(picks if kept is None else picks[kept[0]])


class Identity(Scheme):
    """The data as it is, whose one replicate gives the estimate."""

    is_identity = True

    def counts(self, replicates: range, dtype: type = np.int32) -> Array:
        return np.ones((len(replicates), self.units.count), dtype)


@dataclass(frozen=True, eq=False)
class Draws(Scheme):
    """A bootstrap: any scheme that fills each cell by drawing from it with replacement."""

    stream: Stream

    with_replacement = True


@kernel
def _count(picks: Picks, kept: Any, cells: Ints, samples: Ints, counts: Array, first: int) -> None:
    """Count each cell's kept picks for its sample, filling `counts` from replicate `first`."""
    done = 0
    while done < picks.n_replicates:
        batch = next_batch(picks, done)
        for replicate in range(len(batch)):
            row = np.uint64(first + done + replicate)
            for each in range(len(counts)):
                for unit in range(counts.shape[2]):
                    counts[each, row, unit] = 0
            for cell in range(len(samples)):
                sample = np.uint64(samples[cell])
                for place in range(np.uint64(cells[cell]), np.uint64(cells[cell + 1])):
                    # Numba compiles this test away, once for each type of `kept`.
                    is_kept = True if kept is None else kept[done + replicate, place]
                    counts[sample, row, batch[replicate, place]] += is_kept
        done += len(batch)
