"""The route for very many units on partitioned data: a read for a pilot, and a read to split them.

The pilot is of the units with the least keys, so that no order or partitioning changes the split.
A cell is a sample, or the units that are in several.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from refold.data.types import Array, Floats, Ints
from refold.engine.blas import one_blas_thread
from refold.engine.streams import Stream
from refold.partitioned.frames import added
from refold.partitioned.reader import refuse_changed_rows
from refold.statistics.many_units.cells import law_of, normal_stream, part_stream
from refold.statistics.many_units.screen import (
    N_ATTEMPTS,
    Scan,
    Screen,
    blocks_of,
    most_large,
    pilot_sizes,
    screen_for,
    terms_of,
)
from refold.statistics.many_units.split import (
    FEWEST_DRAWS,
    FEWEST_UNITS,
    MOST_EXACT,
    Split,
    skewness_allowed,
    split_of,
)


@dataclass(frozen=True, eq=False)
class KeyedUnits:
    """Some of a cell's groups or distinct rows, in the order of their keys."""

    keys: Array
    features: Floats
    copies: Ints  # of identical rows
    n_distinct: int  # these two are of all the units that they were chosen from
    n_copies: int

    @property
    def are_all(self) -> bool:
        return len(self.keys) == self.n_distinct

    def first(self, size: int) -> "KeyedUnits":
        chosen = self.keys[:size], self.features[:, :size].copy(), self.copies[:size]
        return KeyedUnits(*chosen, self.n_distinct, self.n_copies)

    def joined(self, other: "KeyedUnits") -> "KeyedUnits":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        keys, features, copies, n_distinct, n_copies = map(np.hstack, pairs)
        order = np.argsort(keys)
        chosen = keys[order], features[:, order], copies[order]
        return KeyedUnits(*chosen, int(n_distinct.sum()), int(n_copies.sum()))


@dataclass(frozen=True, eq=False)
class SplitReads:
    """The reads that give each cell's weighted moments without weighing most of its units."""

    shares: Sequence[Any]  # delayed, each with whole units
    cells_of: Callable[[Any], list[KeyedUnits]]  # a share's units
    weigh: Callable[[Array, Floats, Ints], Floats]  # exact moments, from keys, features and copies
    pairs: Ints
    stream: Stream
    n_resamples: int

    def pilots(self, n_rows: int, n_terms: int) -> Any:
        """Each cell's pilot, delayed. It holds all of a small cell, which spares a read."""
        import dask

        size = max(pilot_sizes(n_rows, n_terms)[-1], FEWEST_UNITS)
        parts = [dask.delayed(_pilots)(self.cells_of, size, share) for share in self.shares]
        return added(parts, partial(_joined_pilots, size))

    def moments(self, pilots: Sequence[KeyedUnits]) -> tuple[Floats, bool] | None:
        """What weighing all the units would give, and whether any were left to the normal law.

        None if that cannot be promised, and only another read can weigh them.
        """
        splits: dict[int, Split] = {}
        with one_blas_thread():
            if sum(pilot.n_distinct for pilot in pilots) >= FEWEST_UNITS:
                for attempt in range(N_ATTEMPTS):
                    splits |= self._splits(pilots, attempt, splits)
            if not all(cell in splits or pilot.are_all for cell, pilot in enumerate(pilots)):
                return None
            exact = [(pilot.keys, pilot.features, pilot.copies) for pilot in pilots]
            for cell, split in splits.items():
                features = split.terms[1 : 1 + len(pilots[cell].features)]
                exact[cell] = split.ids, features, split.copies.astype(np.intp)
            moments = self.weigh(*map(np.hstack, zip(*exact, strict=True)))
            for cell, split in splits.items():
                moments[cell] += self._remainder(cell, split, pilots[cell])
        return moments, bool(splits)

    def _splits(self, pilots: Sequence[KeyedUnits], attempt: int, done: Any) -> dict[int, Split]:
        """The splits that this attempt finds, of the cells that are not `done`."""
        import dask

        screens = {
            cell: screen
            for cell, pilot in enumerate(pilots)
            if cell not in done and (screen := self._screen(pilot, attempt))
        }
        most = {cell: MOST_EXACT * pilots[cell].n_distinct for cell in screens}
        limits = {cell: most_large(screens[cell], most[cell]) for cell in screens}
        scan = partial(_scans, self.pairs, screens, limits)
        if all(pilots[cell].are_all for cell in screens):
            scans = scan(pilots)
        else:
            parts = [dask.delayed(scan)(dask.delayed(self.cells_of)(it)) for it in self.shares]
            scans = added(parts, partial(_joined_scans, limits)).compute()
        if any(it.total[0] + it.copies.sum() != pilots[c].n_copies for c, it in scans.items()):
            refuse_changed_rows()
        found = {
            cell: split_of(screens[cell], it, self.pairs, most[cell]) for cell, it in scans.items()
        }
        return {cell: split for cell, split in found.items() if split}

    def _screen(self, pilot: KeyedUnits, attempt: int) -> Screen | None:
        if pilot.n_distinct < FEWEST_DRAWS:
            return None
        n_features, allowed = len(pilot.features), skewness_allowed(self.n_resamples)
        size = pilot_sizes(pilot.n_distinct, 1 + n_features + self.pairs.shape[1])[attempt]
        terms, scale = terms_of(pilot.features[:, :size], self.pairs), pilot.n_distinct / size
        copies = pilot.copies[:size].astype(np.float64)
        return screen_for(attempt, terms, copies, scale, n_features, allowed)

    def _remainder(self, cell: int, split: Split, pilot: KeyedUnits) -> Floats:
        """The remainder's moments. Given their total, Poisson weights are plain draws."""
        stream, chunk = part_stream(self.stream, cell, pilot.n_copies), range(self.n_resamples)
        counts = stream.generator().poisson(split.count, self.n_resamples)
        law = law_of(split, pilot.features[:, :FEWEST_UNITS], self.pairs)
        normals = law.normals(normal_stream(stream), chunk) * np.sqrt(counts / split.count)
        drawn = np.vstack([counts, law.sums(np.outer(split.mean, counts), normals)])
        return np.column_stack([split.total, drawn])


def _pilots(cells_of: Callable[[Any], list[KeyedUnits]], size: int, share: Any) -> list[KeyedUnits]:
    return [units.first(size) for units in cells_of(share)]


def _joined_pilots(size: int, one: list[KeyedUnits], other: list[KeyedUnits]) -> list[KeyedUnits]:
    return [units.joined(more).first(size) for units, more in zip(one, other, strict=True)]


def _scans(
    pairs: Ints, screens: dict[int, Screen], limits: dict[int, float], cells: Sequence[KeyedUnits]
) -> dict[int, Scan]:
    """A pass over each screened cell. One with more large units than its limit is dropped."""
    scans = {}
    with one_blas_thread():
        for cell, screen in screens.items():
            units = cells[cell]
            parts = [
                screen.scan(units.features[:, at], pairs, units.keys[at], units.copies[at])
                for at in [slice(0), *blocks_of(len(units.keys), len(units.features))]
            ]
            scans[cell] = Scan.joined(parts)
    return {cell: scan for cell, scan in scans.items() if len(scan.ids) <= limits[cell]}


def _joined_scans(
    limits: dict[int, float], one: dict[int, Scan], other: dict[int, Scan]
) -> dict[int, Scan]:
    scans = {cell: Scan.joined([one[cell], other[cell]]) for cell in one if cell in other}
    return {cell: scan for cell, scan in scans.items() if len(scan.ids) <= limits[cell]}
