"""The units that one segment of the data is drawn by, and its draws."""

import math
import zlib
from dataclasses import replace

import numpy as np

from refold.data.design import Design
from refold.data.labels import distinct
from refold.data.types import Ints
from refold.engine.streams import Stream
from refold.schemes.units import Units, bounds_of, design_units, spans

# A segment looks at no more than this many units for each of its own, which bounds the time of all
# segments together. Drawing its size from so many gives 95% of the variance of that size.
_MOST_PER_UNIT = 20
_FEW_UNITS = 2000  # so few that any segment can look at them all
# The most chance that a draw of all the units has none of a sample. One call in a thousand would
# then lose one of its 9,999 resamples. It takes 17 of many units, or 9 of 12.
_CHANCE_OF_NONE = 1e-7
# The share of a series that a segment needs, since blocks can miss a long stretch more easily.
_LEAST_OF_SERIES = 2 / 3


def can_look_at_all(n_units: int, whole: Units) -> bool:
    """Whether a segment with so many units can afford to go through those of the `whole` data."""
    return whole.count <= max(_FEW_UNITS, _MOST_PER_UNIT * n_units)


def is_in_every_draw(sizes: Ints, whole: Units, in_blocks: bool) -> bool:
    """Whether draws of the `whole` data all but always hold some of samples of these sizes."""
    for size, count in np.broadcast(sizes, whole.sample_sizes):
        if in_blocks and size < _LEAST_OF_SERIES * count:
            return False
        if size < count and count * math.log1p(-size / count) > math.log(_CHANCE_OF_NONE):
            return False
    return True


def segment_units(
    whole: Units, design: Design, rows: Ints, size_matters: bool, in_blocks: bool, shares: bool
) -> tuple[Units, Ints]:
    """The units that a segment is drawn by, and the number of each among the `whole` data's.

    `design` is that of the segment's `rows`. As a rule, the units are those of these rows alone.

    But that holds fixed how many the segment has in each cell, which was really left to chance.
    It matters to a total, and to any statistic of a segment that cuts across strata. The segment is
    then a domain (Cochran, 1977, section 5A.14): the other units of its cells are drawn too, and
    bring no rows. So is one that `shares` the draws of the whole data, and has all its samples.
    """
    of_row = whole.of_rows(rows)
    occupied = distinct(of_row)
    if shares and can_look_at_all(len(occupied), whole):
        return _among_all(whole, design, of_row, len(occupied))
    in_cells = np.diff(occupied.searchsorted(whole.cells))
    cells = np.flatnonzero(in_cells)
    counts = in_cells[cells]
    samples = np.unique(whole.sample_of_cell[cells])
    starts, sizes = whole.cells[cells], np.minimum(whole.cell_sizes[cells], _MOST_PER_UNIT * counts)
    if in_blocks:  # only a gap in a series is chance, and not where its period starts or ends
        ends = np.cumsum(counts)
        starts = occupied[ends - counts]
        sizes = occupied[ends - 1] + 1 - starts
    cuts_strata = len(cells) > len(samples) and not in_blocks
    if not ((counts < sizes).any() and (size_matters or cuts_strata)):
        units, keys = replace(design_units(design), noun=whole.noun), np.empty_like(occupied)
        keys[units.of_rows(np.arange(len(rows)))] = of_row
        return units, keys
    if whole.count <= _MOST_PER_UNIT * len(occupied) and not in_blocks:
        if len(samples) == len(whole.sample_sizes):
            return _among_all(whole, design, of_row, len(occupied))
        cells = np.flatnonzero(np.isin(whole.sample_of_cell, samples))
        starts, sizes = whole.cells[cells], whole.cell_sizes[cells]
    keys = distinct(np.concatenate([occupied, spans(starts, sizes)]))
    bounds = bounds_of(np.diff(keys.searchsorted(whole.cells[cells]), append=len(keys)))
    sample_of_cell = samples.searchsorted(whole.sample_of_cell[cells])
    units = Units(whole.noun, keys.searchsorted(of_row), bounds, sample_of_cell, design.time)
    return replace(units, has_empty=True), keys


def _among_all(whole: Units, design: Design, of_row: Ints, n_occupied: int) -> tuple[Units, Ints]:
    units = replace(whole, of_row=of_row, time=design.time, has_empty=n_occupied < whole.count)
    return units, np.arange(whole.count)


def own_seed(seed: int, number: int) -> int:
    """A seed for each number, whose draws are independent of any other's."""
    return int(Stream(seed, "segments").generator(number).integers(2**53))


def fingerprint(units: Units, keys: Ints) -> int:
    """A number that is the same for segments that have the same units, in the same cells."""
    cells, keys = (np.ascontiguousarray(each, np.int64) for each in (units.cells, keys))
    return len(keys) << 32 | zlib.crc32(keys.data, zlib.crc32(cells.data))
