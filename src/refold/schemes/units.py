"""The things that are drawn or shuffled whole: rows, groups, or the rows of one time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from refold.data.design import Design
from refold.data.errors import InputError, shown
from refold.data.labels import Labels
from refold.data.types import Ints


@dataclass(frozen=True, eq=False)
class Units:
    """Units are numbered cell by cell. A cell is one sample's part of one stratum."""

    noun: str
    of_row: Ints | None  # None where row i is unit i
    cells: Ints  # cell c has the units from cells[c] up to cells[c + 1]
    sample_of_cell: Ints  # all 0 where units belong to several samples at once
    time: Labels | None = None  # orders the rows inside a unit

    @property
    def count(self) -> int:
        return int(self.cells[-1])

    @property
    def are_rows(self) -> bool:
        return self.of_row is None or len(self.of_row) == self.count

    @cached_property
    def cell_sizes(self) -> Ints:
        return np.diff(self.cells)

    @cached_property
    def sample_sizes(self) -> Ints:
        return np.bincount(self.sample_of_cell, self.cell_sizes).astype(np.int64)

    @cached_property
    def sample_places(self) -> list[Ints]:
        """The units of each sample."""
        samples = Labels(self.sample_of_cell, self.sample_sizes)
        cells = map(samples.rows, range(samples.n_levels))
        return [spans(self.cells[own], self.cell_sizes[own]) for own in cells]

    def each(self, per_cell: Ints) -> Ints:
        """For each unit, its cell's value."""
        return np.repeat(per_cell.astype(np.uint32), self.cell_sizes)

    def of_rows(self, rows: Ints) -> Ints:
        return rows if self.of_row is None else self.of_row[rows]

    def rows(self, units: Ints) -> Ints:
        """The rows of these units, one unit after another."""
        if self.of_row is None:
            return units
        if self.are_rows:
            return self._order[units]
        return self._order[spans(self._starts[units], self.sizes[units])]

    @cached_property
    def sizes(self) -> Ints:
        return np.ones(self.count, int) if self.of_row is None else np.bincount(self.of_row)

    @cached_property
    def first_rows(self) -> Ints:
        return self._order[self._starts]

    @cached_property
    def _starts(self) -> Ints:
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def _order(self) -> Ints:
        assert self.of_row is not None
        if self.are_rows:
            return inverse(self.of_row)
        return np.lexsort([self.of_row] if self.time is None else [self.time.codes, self.of_row])


def spans(starts: Ints, lengths: Ints) -> Ints:
    """`range(start, start + length)` for each pair, end to end."""
    ends = np.cumsum(lengths)
    return np.repeat(starts - (ends - lengths), lengths) + np.arange(ends[-1])


def inverse(order: Ints) -> Ints:
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return places


def design_units(design: Design) -> Units:
    """Groups if there are any, else times, else rows; in cells by sample and stratum."""
    whole = design.groups or design.time
    noun = "groups" if design.groups else "times" if design.time else "rows"
    by, strata = design.by, design.strata
    if whole is not None:
        # A unit in several samples, or a time in several strata, is drawn once for all of them.
        by = by and by.of_each(whole)
        strata = strata and (strata_of_groups(design) if design.groups else strata.of_each(whole))
    cell = by.crossed(strata) if by else strata
    of_row = None if whole is None else whole.codes
    if cell is None:
        count = design.n_rows if whole is None else whole.n_levels
        return Units(noun, of_row, np.array([0, count]), np.zeros(1, int), design.time)
    number = inverse(cell.order)
    samples = by.codes[cell.order[cell.bounds[:-1]]] if by else np.zeros(cell.n_levels, int)
    of_row = number if of_row is None else number[of_row]
    return Units(noun, of_row, cell.bounds, samples, design.time)


def strata_of_groups(design: Design) -> Labels:
    assert design.groups is not None and design.strata is not None
    strata = design.strata.of_each(design.groups)
    if strata is None:
        pairs = design.groups.crossed(design.strata).levels // design.strata.n_levels
        split = design.groups.levels[pairs[1:][np.diff(pairs) == 0][0]]
        raise InputError(
            f"The group {shown(split)} has rows in several strata, so it cannot stay whole inside "
            "one. Use strata that are constant within each group, or leave strata out."
        )
    return strata
