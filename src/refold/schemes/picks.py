"""Picks in a form that a kernel can make for itself, one cache-sized batch after another."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from refold.data.records import record
from refold.data.types import Array
from refold.engine.compile import inlined_kernel, kernel
from refold.engine.run import passes
from refold.engine.streams import Stream, fill_across, fill_integers

# What turns uniform draws into picks. `PickRule` says what each reads.
AS_DRAWN, SWAPS, MIRRORS, SKIPS = range(4)

_BATCH_PICKS = 2**15  # 128 kB of them
_LONGER_PASS = 4  # a kernel keeps only one batch, so it can go on so many times the usual pass
_NO_PLACES, _NO_PICKS = np.empty(0, np.uint32), np.empty((0, 0), np.uint32)


class Picks(NamedTuple):
    """The picks of `n_replicates` from number `first` on, for `next_batch`.

    They are either `made` already, or else follow from the fields of a `PickRule`.
    """

    first: int
    n_replicates: int
    made: Array
    key: np.uint64 = np.uint64(0)
    lows: Array = _NO_PLACES
    sizes: Array = _NO_PLACES
    step: int = AS_DRAWN
    places: Array | None = None
    n_places: int = 0

    @classmethod
    def of(cls, replicates: range, made: Array) -> "Picks":
        return cls(replicates.start, len(replicates), np.ascontiguousarray(made))

    @property
    def replicates(self) -> range:
        return range(self.first, self.first + self.n_replicates)


@record
class PickRule:
    """Draw j is uniform on `sizes[j]` integers from `lows[j]`, and a `step` makes picks of those.

    - `SWAPS` exchanges the unit in each of `places` with that in the place drawn for it: a partial
      Fisher-Yates shuffle.
    - `MIRRORS` takes a draw of 0 for the place's own unit, and of 1 for its mirror image.
    - `SKIPS` has a start and a stop in `places` for each further draw. The picks between them were
      drawn from one unit fewer, and step over the unit that was drawn there.

    The arrays are uint32.
    """

    stream: Stream
    lows: Array
    sizes: Array
    n_places: int
    step: int = AS_DRAWN
    places: Array | None = None  # given unless the step is `AS_DRAWN`

    def picks(self, replicates: range) -> Array:
        """The unit in each place, as (replicates, places)."""
        drawn = self.stream.integers(replicates, self.lows, self.sizes)
        if self.places is None:
            return drawn
        return _stepped(drawn, self.step, self.places, self.n_places)

    def in_passes(self, replicates: range, item_bytes: int) -> Iterator[Picks]:
        """The same picks, in parts that are each worth one compiled call."""
        rule = self.stream.key, self.lows, self.sizes, self.step, self.places, self.n_places
        for part in passes(replicates, max(1, item_bytes // _LONGER_PASS)):
            yield Picks(part.start, len(part), _NO_PICKS, *rule)


@inlined_kernel
def next_batch(picks: Picks, done: int, size: int = 0) -> Array:
    """Some replicates' picks, as (replicates, places), once so many of them are `done`.

    Unless a `size` is asked for, they are as many as stay in the cache.
    """
    batch = picks.made
    if not len(batch):
        count = min(picks.n_replicates - done, size if size else 1 + _BATCH_PICKS // picks.n_places)
        drawn = np.empty((count, len(picks.sizes)), np.uint32)
        fill_integers(picks.key, picks.first + done, picks.lows, picks.sizes, drawn)
        batch = _stepped(drawn, picks.step, picks.places, picks.n_places)
    return batch


@inlined_kernel
def next_across(picks: Picks, done: int, count: int) -> Array:
    """The picks of `count` more replicates, as (places, replicates). Any past the end are valid."""
    if len(picks.made):
        batch = np.empty((picks.made.shape[1], count), np.uint32)
        for place in range(len(batch)):
            for replicate in range(count):
                batch[place, replicate] = picks.made[
                    min(done + replicate, len(picks.made) - 1), place
                ]
    else:
        drawn = np.empty((len(picks.sizes), count), np.uint32)
        fill_across(picks.key, picks.first + done, picks.lows, picks.sizes, drawn)
        batch = _stepped_across(drawn, picks.step, picks.places, picks.n_places)
    return batch


@kernel
def _stepped(drawn: Array, step: int, places: Array | None, n_places: int) -> Array:
    if places is None:  # Numba then compiles no more, so a plain bootstrap starts sooner
        return drawn
    picks = np.empty((len(drawn), n_places), np.uint32)
    for replicate in range(len(drawn)):
        order, draws = picks[replicate], drawn[replicate]
        if step == SWAPS:
            for place in range(n_places):
                order[place] = place
            for j in range(len(places)):
                here, there = places[j], draws[j]
                order[here], order[there] = order[there], order[here]
        elif step == MIRRORS:
            for place in range(n_places):
                order[place] = place + n_places * draws[place]
        else:
            for place in range(n_places):
                order[place] = draws[place]
            for cell in range(len(places) // 2):
                for place in range(places[2 * cell], places[2 * cell + 1]):
                    order[place] += order[place] >= draws[n_places + cell]
    return picks


@kernel
def _stepped_across(drawn: Array, step: int, places: Array | None, n_places: int) -> Array:
    """`_stepped` for draws and picks that have the replicates on their last axis."""
    if places is None:
        return drawn
    count = drawn.shape[1]
    picks = np.empty((n_places, count), np.uint32)
    for place in range(n_places):
        start, stride = (0, 1) if step == SKIPS else (place, n_places * (step == MIRRORS))
        for j in range(count):
            picks[place, j] = start + stride * drawn[place, j] if stride else start
    for draw in range(len(places) if step == SWAPS else 0):
        for j in range(count):
            here, there = places[draw], drawn[draw, j]
            picks[here, j], picks[there, j] = picks[there, j], picks[here, j]
    for cell in range(len(places) // 2 if step == SKIPS else 0):
        for place in range(places[2 * cell], places[2 * cell + 1]):
            for j in range(count):
                picks[place, j] += picks[place, j] >= drawn[n_places + cell, j]
    return picks
