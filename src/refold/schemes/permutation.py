"""The arrangements that a null hypothesis makes equally likely: all of them, or a random few."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from refold.data.design import Design
from refold.data.labels import Labels, encode
from refold.data.types import Array, Floats, Ints
from refold.engine.compile import kernel
from refold.engine.lazy import altered
from refold.engine.streams import Stream
from refold.schemes.picks import MIRRORS, SWAPS, PickRule
from refold.schemes.scheme import Scheme
from refold.schemes.units import Units, bounds_of, design_units, inverse, spans, strata_of_groups


@dataclass(frozen=True, eq=False)
class Arrangements(Scheme):
    """The replicates of a permutation test: all of them if `exact`, or else some at random.

    When they are enumerated, replicate 0 is the data as it is.
    """

    stream: Stream
    n_resamples: int  # 0 stands for the data as it is

    @property
    def n_arrangements(self) -> float:
        """How many there are; infinite once past any number that could be enumerated."""
        raise NotImplementedError

    @property
    def exact(self) -> bool:
        return self.n_arrangements <= self.n_resamples

    @property
    def count(self) -> int:
        return int(min(self.n_arrangements, self.n_resamples))

    @property
    def is_random(self) -> bool:
        """Whether the replicates are drawn, and are neither enumerated nor the data as it is."""
        return self.n_resamples > 0 and not self.exact

    @property
    def observed(self) -> Self:
        """The scheme whose replicate 0 is the data as it is."""
        return replace(self, n_resamples=0)

    def at_random(self, stream: Stream) -> Self:
        """The scheme that draws from `stream`, even where it could enumerate."""
        # Any replicate can still be asked for, and one is too few to hold all the arrangements.
        return replace(self, stream=stream, n_resamples=min(self.n_resamples, 1))


class SignFlips(Arrangements):
    """Each unit keeps or changes its sign.

    Picks refer to the data followed by its mirror image, so place i holds unit i or n + i.
    """

    has_multipliers = flips_signs = True

    @property
    def n_arrangements(self) -> float:
        return 2.0**self.units.count if self.units.count < 50 else math.inf

    @property
    def description(self) -> str:
        return f"sign flips of {self.units.count:,} {self.units.noun}"

    @cached_property
    def population(self) -> Units:
        of_row, count = self.units.of_row, self.units.count
        of_row = None if of_row is None else np.concatenate([of_row, of_row + count])
        return replace(self.units, of_row=of_row, cells=2 * self.units.cells)

    @cached_property
    def _ranges(self) -> tuple[Array, Array]:
        return np.zeros(self.units.count, np.uint32), np.full(self.units.count, 2, np.uint32)

    @cached_property
    def pick_rule(self) -> PickRule | None:
        if not self.is_random:
            return None
        return PickRule(
            self.stream, *self._ranges, self.units.count, MIRRORS, np.empty(0, np.uint32)
        )

    def _flips(self, replicates: range) -> Array:
        """1 where a unit changes sign, as uint32."""
        if self.n_resamples == 0:
            return np.zeros((len(replicates), self.units.count), np.uint32)
        if self.exact:
            numbers = np.array(replicates, np.uint32)[:, np.newaxis]
            return (numbers >> np.arange(self.units.count, dtype=np.uint32)) & 1
        return self.stream.integers(replicates, *self._ranges)

    def multipliers(self, replicates: range) -> Floats:
        return 1.0 - 2.0 * self._flips(replicates)

    def picks(self, replicates: range) -> Array:
        picks = self._flips(replicates)
        picks *= self.units.count
        picks += np.arange(self.units.count, dtype=np.uint32)
        return picks


@dataclass(frozen=True, eq=False)
class Relabelling(Arrangements):
    """Any scheme in which units move within their block, and take the label of their new cell.

    A block is a stratum, a series, or a group whose labels vary. `units.sample_of_cell` holds the
    labels. Block b has the cells from `blocks[b]` up to `blocks[b + 1]`.
    """

    blocks: Ints
    clusters: Labels | None  # of rows that share an effect, if larger than the units

    relabels = True
    rotates: ClassVar[bool] = False  # units keep their order in time, and are not exchangeable

    @property
    def n_blocks(self) -> int:
        return len(self.blocks) - 1

    @cached_property
    def block_of_cell(self) -> Ints:
        return np.repeat(np.arange(self.n_blocks), np.diff(self.blocks))

    @cached_property
    def block_of_unit(self) -> Ints:
        return np.repeat(self.block_of_cell, self.units.cell_sizes)

    @property
    def cluster_of_unit(self) -> Ints | None:
        return None if self.clusters is None else self.clusters.codes[self._row_of_unit]

    def of_cells(self, labels: Labels) -> Ints:
        """Each cell's label, for labels of rows that are constant within cells."""
        return labels.codes[self._row_of_unit[self.units.cells[:-1]]]

    def moved(self, picks: Array, values: Array) -> Array:
        """For each replicate and unit, the value that belongs to its new place."""
        return _scatter(picks, values, np.empty(picks.shape, values.dtype))

    def sources(self, replicates: range) -> Array:
        """For each replicate and row, a row whose label it takes: shuffled y is `y[sources]`."""
        return self.sources_of(self.picks(replicates))

    def sources_of(self, picks: Array) -> Array:
        """The `sources` of the replicates with these picks."""
        return self.units.to_rows(self.moved(picks, self._row_of_unit))

    @property
    def notes(self) -> tuple[str, ...]:
        """A warning, if most units are in blocks with one label."""
        lone_cells = self.blocks[:-1][np.diff(self.blocks) == 1]
        n_fixed = self.units.cell_sizes[lone_cells].sum()
        if 2 * n_fixed <= self.units.count:
            return ()
        return (
            f"{n_fixed:,} of {self.units.count:,} {self.units.noun} never move, because their "
            "group or stratum has only one label. If labels belong to whole groups, correct the "
            "others.",
        )

    @property
    def anchors(self) -> Ints:
        """For each row, the first row of its block."""
        bounds = self.units.cells[self.blocks]
        # Asking a copy keeps this object from caching a number for every unit.
        firsts = altered(self)._row_of_unit[bounds[:-1]]
        return self.units.to_rows(firsts.repeat(np.diff(bounds)))

    @cached_property
    def _row_of_unit(self) -> Array:
        """One row of each unit."""
        assert self.units.of_row is not None
        return Labels(self.units.of_row, np.arange(self.units.count)).examples.astype(np.uint32)


class Permutations(Relabelling):
    """Every way to share a block's units among its cells is equally likely.

    Each block's largest cell comes last, and takes what is left without any draws.
    """

    @property
    def description(self) -> str:
        within = f" within {self.n_blocks:,} sets" if self.n_blocks > 1 else ""
        return f"arrangements of {self.units.count:,} {self.units.noun}{within}"

    @property
    def shuffles_all(self) -> bool:
        return self.n_blocks == 1

    @cached_property
    def n_arrangements(self) -> float:
        n_drawn = self.units.count - self.units.cell_sizes[self.blocks[1:] - 1].sum()
        if n_drawn > 64:  # each has two choices or more
            return math.inf
        sizes, cells = self.units.cell_sizes, self.units.cells
        left = cells[self.blocks[1:]][self.block_of_cell] - cells[:-1]  # to fill each cell from
        moving = left > sizes
        return float(min(math.prod(map(math.comb, left[moving].tolist(), sizes[moving])), 1e300))

    @cached_property
    def _drawn_places(self) -> Array:
        """The places of every cell but the last of its block."""
        firsts, lasts = self.units.cells[self.blocks[:-1]], self.units.cells[self.blocks[1:] - 1]
        return spans(firsts, lasts - firsts).astype(np.uint32)

    @cached_property
    def _n_choices(self) -> Array:
        """For each drawn place, the number of units from there to the end of its block."""
        ends, places = self.units.cells[self.blocks[1:]], self._drawn_places
        return (ends[np.searchsorted(ends, places, "right")] - places).astype(np.uint32)

    @cached_property
    def pick_rule(self) -> PickRule | None:
        if not self.is_random:
            return None
        places = self._drawn_places
        return PickRule(self.stream, places, self._n_choices, self.units.count, SWAPS, places)

    def picks(self, replicates: range) -> Array:
        if self.n_resamples and self.exact:
            return _unrank(replicates.start, len(replicates), self.units.cells, self.blocks)
        return super().picks(replicates)


def sign_flips(design: Design, seed: int, n_resamples: int) -> SignFlips:
    """The sign flips of single rows, or of whole groups."""
    units = design_units(Design(design.n_rows, design.groups))
    return SignFlips(units, Stream(seed, "sign flips"), n_resamples)


def relabelling(design: Design, labels: Labels, seed: int, n_resamples: int) -> Relabelling:
    """The permutations of `labels` that the design allows.

    Labels that are constant within groups move between whole groups. Others move inside each group.
    """
    strata, whole, clusters = design.strata, None, None
    if design.groups and (of_groups := labels.of_each(design.groups)):
        labels, whole, strata = of_groups, design.groups, strata and strata_of_groups(design)
    elif design.groups:
        strata, clusters = design.groups.crossed(strata), design.groups
    cell = strata.crossed(labels) if strata else altered(labels)  # a copy caches the order
    stratum = strata.codes[cell.order[cell.bounds[:-1]]] if strata else np.zeros(cell.n_levels, int)
    order = np.lexsort([cell.sizes, stratum])
    blocks, sizes, starts = bounds_of(np.bincount(stratum)), cell.sizes[order], cell.bounds[order]
    del stratum, order  # a shuffled column can have a cell for each of millions of rows
    number = inverse(cell.order[spans(starts, sizes)])
    noun, of_row = ("groups", number[whole.codes]) if whole else ("rows", number)
    units = Units(noun, of_row, bounds_of(sizes), labels.codes[cell.order[starts]])
    return Permutations(units, Stream(seed, "relabelling"), n_resamples, blocks, clusters)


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


@kernel
def _unrank(first: int, count: int, cells: Ints, blocks: Ints) -> Array:
    """The arrangements with these numbers, counting each block as one digit."""
    picks = np.empty((count, cells[-1]), np.uint32)
    free = np.empty(len(cells) - 1, np.int64)
    for replicate in range(count):
        number = first + replicate
        for block in range(len(blocks) - 1):
            start, stop = cells[blocks[block]], cells[blocks[block + 1]]
            ways, placed = 1, 0
            for cell in range(blocks[block], blocks[block + 1]):
                free[cell] = cells[cell + 1] - cells[cell]
                for member in range(1, free[cell] + 1):
                    placed += 1
                    ways = ways * placed // member
            number, rank = divmod(number, ways)
            for unit in range(start, stop):
                cell = blocks[block]
                while rank >= ways * free[cell] // (stop - unit):
                    rank -= ways * free[cell] // (stop - unit)
                    cell += 1
                ways = ways * free[cell] // (stop - unit)
                picks[replicate, cells[cell + 1] - free[cell]] = unit
                free[cell] -= 1
    return picks


@kernel
def _scatter(picks: Array, values: Array, out: Array) -> Array:
    for replicate in range(len(picks)):
        for place in range(len(values)):
            out[replicate, picks[replicate, place]] = values[place]
    return out
