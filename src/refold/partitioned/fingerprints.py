"""64-bit keys that name rows by their values, whatever their order and their storage types.

Two different rows share a key with a chance of 2⁻⁶⁴.
"""

from collections.abc import Hashable, Iterable

import numpy as np
from pandas.util import hash_array

from refold.data.containers import as_array, n_rows, take
from refold.data.errors import shown
from refold.data.kinds import Kind, kind_of
from refold.data.labels import encode
from refold.data.times import read_times, sort_keys
from refold.data.types import Array, Container, Ints
from refold.data.values import numbers
from refold.statistics.gaps import gaps_in

_ODD = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio, which spreads small numbers


def row_keys(table: Container, names: Iterable[Hashable], may_have_gaps: bool = False) -> Array:
    """For each row, a key of its values in these columns. Missing ones all count as alike."""
    keys = np.full(n_rows(table), _ODD)
    for name in names:
        what, column = f"Column {shown(name)}", table[name]
        gaps = gaps_in(what, column) if may_have_gaps else None
        if gaps is None:
            keys += _cell_keys(what, column)
        else:
            keys[gaps] += _ODD
            if not gaps.all():
                keys[~gaps] += _cell_keys(what, take(column, np.flatnonzero(~gaps)))
        keys = hash_array(keys)
    return keys


def copy_keys(keys: Array, copies: Ints) -> Array:
    """A different key for each copy of a row, given which copy it is: 0, 1, 2 and so on."""
    return hash_array(keys + copies.astype(np.uint64) * _ODD)


def every_copy(keys: Array, counts: Ints) -> Array:
    """The keys of all the copies of each distinct row, one row after another."""
    firsts = np.repeat(np.cumsum(counts) - counts, counts)
    return copy_keys(np.repeat(keys, counts), np.arange(len(firsts)) - firsts)


def _cell_keys(what: str, column: Container) -> Array:
    """A key for each cell of one column."""
    kind = kind_of(what, column)
    if kind in (Kind.TIME, Kind.DURATION):
        moments = sort_keys(read_times(what, column).instants)
        return hash_array(_number_keys(moments.real)) + _number_keys(moments.imag)
    if kind is Kind.NUMBER and (cells := as_array(what, column)).dtype != object:
        return _number_keys(cells)
    labels = encode(what, column)
    kind, levels = kind_of(what, labels.levels), labels.levels
    if kind is Kind.NUMBER:
        floats = numbers(what, levels)
        # What rounding to a float takes off an integer too long for NumPy.
        lost = [int(level) - int(near) for level, near in zip(levels, floats, strict=True)]
        keys = _number_keys(floats) + np.array([part % 2**64 for part in lost], np.uint64) * _ODD
    elif kind in (Kind.TIME, Kind.DURATION):
        keys = _cell_keys(what, levels)
    else:
        keys = hash_array(np.array(list(map(str, levels)), dtype=object), categorize=False)
    return keys[labels.codes]


def _number_keys(values: Array) -> Array:
    """The bits of the nearest float, so that 7 is the same in every width, and as 7.0."""
    floats = np.add(values, 0.0, dtype=np.float64)  # which also turns -0.0 into 0.0
    if values.dtype.kind not in "iu" or np.abs(floats).max() < 2**53:
        return floats.view(np.uint64)
    with np.errstate(invalid="ignore"):
        lost = (values - floats.astype(values.dtype)).astype(np.uint64)  # by rounding to a float
    return floats.view(np.uint64) + lost * _ODD
