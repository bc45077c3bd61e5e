"""The units of one segment of the data, and draws that segments share."""

import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from refold.data.design import Design
from refold.data.types import Array, Ints
from refold.engine.compile import kernel
from refold.engine.streams import Stream, fill_integers
from refold.schemes.units import Units, bounds_of, design_units, spans

# A segment looks at no more than this many units for each of its own, which bounds the time of all
# segments together. Drawing its size from so many gives 95% of the variance of that size.
_MOST_PER_UNIT = 20
_FEW_UNITS = 2000  # so few that any segment can look at them all


def segment_units(
    whole: Units, design: Design, rows: Ints, size_matters: bool, in_blocks: bool
) -> tuple[Units, Ints]:
    """The units that a segment is drawn by, and the number of each among the `whole` data's.

    `design` is that of the segment's `rows`. As a rule, the units are those of these rows alone.

    But that holds fixed how many the segment has in each cell, which was really left to chance.
    It matters to a total, and to any statistic of a segment that cuts across strata. The segment is
    then a domain (Cochran, 1977, section 5A.14): the other units of its cells are drawn too, and
    bring no rows.
    """
    of_row = whole.of_rows(rows)
    occupied = np.unique(of_row)
    cells, counts = np.unique(whole.cells.searchsorted(occupied, "right") - 1, return_counts=True)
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
        cells = np.flatnonzero(np.isin(whole.sample_of_cell, samples))
        starts, sizes = whole.cells[cells], whole.cell_sizes[cells]
    keys = np.union1d(occupied, spans(starts, sizes))
    bounds = bounds_of(np.diff(keys.searchsorted(whole.cells[cells]), append=len(keys)))
    sample_of_cell = samples.searchsorted(whole.sample_of_cell[cells])
    units = Units(whole.noun, keys.searchsorted(of_row), bounds, sample_of_cell, design.time)
    return replace(units, has_empty=True), keys


def own_seed(seed: int, number: int) -> int:
    """A seed for each number, whose draws are independent of any other's."""
    return int(Stream(seed, "segments").generator(number).integers(2**53))


def segment_stream(seed: int, number: int, keys: Ints, n_keys: int, shares: bool) -> Stream:
    """The draws of a segment that has the units `keys`, and perhaps `shares` some with others.

    One with very few of many units draws apart. An adjustment for several outputs is then no less
    safe, since independent errors have the largest maximum (Šidák, 1967).
    """
    if shares and n_keys <= max(_FEW_UNITS, _MOST_PER_UNIT * len(keys)):
        return SharedStream(seed, "bootstrap", keys, n_keys)
    return Stream(own_seed(seed, number), "bootstrap")


@dataclass(frozen=True)
class SharedStream(Stream):
    """Draws of a segment's units, taken from a sequence of draws of all the data's units.

    Each cell takes the draws that are its own units, until it is full. So it is drawn just as it
    would be alone, and yet a group that is drawn twice for one segment is drawn twice for the next.
    """

    keys: Ints = field(compare=False)  # the number of each unit among them all
    n_keys: int

    is_plain = False

    @cached_property
    def _unit_of_key(self) -> Array:
        """The inverse of `keys`, with one past the last unit for those that are absent."""
        units = np.full(self.n_keys, len(self.keys), np.uint32)
        units[self.keys] = np.arange(len(self.keys))
        return units

    @cached_property
    def _reserve(self) -> Stream:
        """Draws for the places that the sequence leaves unfilled: the same for the same units."""
        return self.for_purpose(f"reserve {zlib.crc32(self.keys.astype(np.int64).tobytes())}")

    def integers(self, replicates: range, lows: Array, sizes: Array) -> Array:
        drawn = self._reserve.integers(replicates, lows, sizes)
        # A tenth more than is needed on average, and 32, leave few places unfilled.
        length = int(self.n_keys / len(self.keys) * (1.1 * len(lows) + 32))
        among_all = np.zeros(length, np.uint32), np.full(length, self.n_keys, np.uint32)
        sequence = self.key, replicates.start, *among_all
        _adopt(sequence, self._unit_of_key, len(self.keys), lows, sizes, drawn)
        return drawn


@kernel
def _adopt(
    sequence: tuple[np.uint64, int, Array, Array],
    unit_of_key: Array,
    n_units: int,
    lows: Array,
    sizes: Array,
    drawn: Array,
) -> None:
    """Fill each cell's first run of places with the units of a sequence that lie in its range.

    `sequence` has the arguments from which `fill_integers` draws it. A cell goes by the number of
    its first unit. Cell `n_units` has no places.
    """
    cell_of_unit = np.full(n_units + 1, n_units, np.uint32)
    starts, stops = np.zeros(n_units + 1, np.uint32), np.zeros(n_units + 1, np.uint32)
    for place in range(len(lows)):
        cell = lows[place]
        if stops[cell] == 0:
            starts[cell], stops[cell] = place, place + 1
            cell_of_unit[cell : cell + sizes[place]] = cell
        elif stops[cell] == place and sizes[place] == sizes[place - 1]:
            stops[cell] += 1
    key, first, key_lows, key_sizes = sequence
    length, n_places = len(key_sizes), np.int64((stops - starts).sum())
    keys, present = np.empty((1, length), np.uint32), np.empty(length, np.uint32)
    free = starts.copy()
    is_one_cell = stops[0] == n_places and sizes[0] == n_units
    for replicate in range(len(drawn)):
        fill_integers(key, first + replicate, key_lows, key_sizes, keys)
        places, n_read, n_free = drawn[replicate], 0, n_places
        for cell in range(0 if is_one_cell else n_units):
            free[cell] = starts[cell]
        while n_free and n_read < length:
            # Read only about as far as should fill the free places.
            ahead = keys[0, n_read : n_read + (n_free + 4) * len(unit_of_key) // n_units]
            n_read += len(ahead)
            n_present = _own_units(ahead, unit_of_key, n_units, present)
            if is_one_cell:  # there is nothing to sort out
                rest = places[n_places - n_free :]
                for j in range(min(n_present, n_free)):
                    rest[j] = present[j]
                n_free -= min(n_present, n_free)
                continue
            for unit in present[:n_present]:
                cell = cell_of_unit[unit]
                if free[cell] < stops[cell]:
                    places[free[cell]] = unit
                    free[cell] += 1
                    n_free -= 1


@kernel
def _own_units(keys: Array, unit_of_key: Array, n_units: int, out: Array) -> int:
    """Put the segment's own units among `keys` at the start of `out`, and count them."""
    count = np.uint64(0)
    for place in range(len(keys)):  # with no branch, since none could be predicted
        out[count] = unit = unit_of_key[keys[place]]
        count += np.uint64(unit < n_units)
    return int(np.int64(count))
