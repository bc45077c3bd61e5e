"""The things that are drawn or shuffled whole: rows, groups, or the rows of one time."""

import numpy as np

from refold.data.design import Design
from refold.data.errors import InputError, shown
from refold.data.labels import Labels
from refold.data.records import record
from refold.data.types import Array, Ints
from refold.engine.lazy import unlocked_property

Places = Ints | slice | None  # the unit of each row: a slice for a run of them, and None for all


@record
class Units:
    """The units of some data, numbered cell by cell. A cell is one sample's part of one stratum."""

    noun: str  # in the plural, as "rows", "groups" or "times"
    of_row: Ints | None  # None where row i is unit i
    cells: Ints  # cell c has the units from cells[c] up to cells[c + 1]
    sample_of_cell: Ints  # all 0 where units belong to several samples at once
    time: Labels | None = None  # orders the rows inside a unit
    has_empty: bool = False  # whether some units have no rows, being outside a segment

    @unlocked_property
    def count(self) -> int:
        return int(self.cells[-1])

    @property
    def are_rows(self) -> bool:
        """Whether each unit has just one row."""
        return self.of_row is None or (len(self.of_row) == self.count and not self.has_empty)

    @property
    def are_groups(self) -> bool:
        return self.noun == "groups"

    @property
    def are_independent(self) -> bool:
        """Whether the units are rows that neither groups nor time tie together."""
        return self.noun == "rows" and not self.has_empty

    @property
    def is_series(self) -> bool:
        """Whether the units are times, and so depend on their neighbours."""
        return self.noun == "times"

    @property
    def description(self) -> str:
        """The units in a heading, as "120 rows within 4 strata"."""
        text, n_cells = f"{self.count:,} {self.noun}", len(self.cell_sizes)
        cells = "strata" if len(self.sample_sizes) == 1 else "strata of the samples"
        return f"{text} within {n_cells:,} {cells}" if self.are_stratified else text

    @property
    def are_stratified(self) -> bool:
        """Whether some sample has several cells."""
        return len(self.cell_sizes) > len(self.sample_sizes)

    @unlocked_property
    def cell_sizes(self) -> Ints:
        return self.cells[1:] - self.cells[:-1]

    @property
    def cell_slices(self) -> list[slice]:
        return list(map(slice, self.cells, self.cells[1:]))

    @unlocked_property
    def sample_sizes(self) -> Ints:
        return np.bincount(self.sample_of_cell, self.cell_sizes).astype(np.int64)

    @unlocked_property
    def sample_places(self) -> list[Ints]:
        """The units of each sample."""
        samples = Labels(self.sample_of_cell, self.sample_sizes)
        by_sample = map(samples.rows, range(samples.n_levels))
        return [spans(self.cells[cells], self.cell_sizes[cells]) for cells in by_sample]

    def each(self, per_cell: Ints) -> Ints:
        """For each unit, its cell's value."""
        return per_cell.astype(np.uint32).repeat(self.cell_sizes)

    def of_rows(self, rows: Ints) -> Ints:
        """The unit of each of these rows."""
        return rows if self.of_row is None else self.of_row.take(rows)

    def listed(self, places: Places) -> Ints:
        """The units as an array."""
        if isinstance(places, np.ndarray):
            return places
        return np.arange(*(places or slice(None)).indices(self.count))

    def as_labels(self) -> Labels:
        """The unit of every row."""
        numbers = np.arange(self.count)
        return Labels(numbers if self.of_row is None else self.of_row, numbers)

    def to_rows(self, per_unit: Array) -> Array:
        """For each row, its unit's value. Units lie along the last axis."""
        return per_unit if self.of_row is None else per_unit.take(self.of_row, axis=-1)

    def rows(self, units: Ints) -> Ints:
        """The rows of these units, one unit after another."""
        if self.of_row is None:
            return units
        places = units if self.are_rows else spans(self._starts[units], self.sizes[units])
        return self._order[places]

    @unlocked_property
    def sizes(self) -> Ints:
        """The number of rows in each unit."""
        if self.of_row is None:
            return np.ones(self.count, int)
        return np.bincount(self.of_row, minlength=self.count)

    @unlocked_property
    def first_rows(self) -> Ints:
        return self._order[self._starts[self.sizes > 0]]

    @unlocked_property
    def _starts(self) -> Ints:
        return np.cumsum(self.sizes) - self.sizes

    @unlocked_property
    def _order(self) -> Ints:
        """The rows, sorted by unit and then by time."""
        assert self.of_row is not None
        if self.are_rows:
            return inverse(self.of_row)
        return np.lexsort([self.of_row] if self.time is None else [self.time.codes, self.of_row])


def bounds_of(sizes: Ints) -> Ints:
    """Where each of some consecutive runs starts, and then where the last one ends."""
    return np.concatenate([[0], np.cumsum(sizes)])


def spans(starts: Ints, lengths: Ints) -> Ints:
    """`range(start, start + length)` for each pair, end to end."""
    shifts = np.repeat(starts - bounds_of(lengths)[:-1], lengths)
    return shifts + np.arange(len(shifts))


def inverse(order: Ints) -> Ints:
    """The inverse of a permutation: the place of each item in `order`."""
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return places


def design_units(design: Design) -> Units:
    """The design's units, in cells by sample and stratum."""
    whole, by, strata = design.units, design.by, design.strata
    if whole is not None:
        # A unit in several samples, or a time in several strata, is drawn once for all of them.
        by = by and by.of_each(whole)
        strata = strata and (strata_of_groups(design) if design.groups else strata.of_each(whole))
    cell = by.crossed(strata) if by else strata
    of_row = None if whole is None else whole.codes
    cells, samples = np.array([0, design.n_units]), np.zeros(1, int)
    if cell is not None:
        of_row, cells = design.to_rows(inverse(cell.order)), cell.bounds
        samples = by.codes[cell.order[cells[:-1]]] if by else np.zeros(cell.n_levels, int)
    return Units(design.unit_name, of_row, cells, samples, design.time)


def strata_of_groups(design: Design) -> Labels:
    """The stratum of each group, which must lie inside one."""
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
