"""Drawing units with replacement, each cell keeping its size."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from refold.data.design import Design
from refold.data.errors import InputError
from refold.data.types import Array, Floats, Ints, Mask
from refold.engine.compile import kernel
from refold.engine.streams import Stream
from refold.schemes.blocks import Blocks, BlockScheme, block_scheme
from refold.schemes.scheme import Scheme
from refold.schemes.units import Units

_SMALL_CELL = 25  # units; in a larger cell, plain draws miss under 2% of the standard error


@dataclass(frozen=True, eq=False)
class Independent(Scheme):
    stream: Stream

    @cached_property
    def _ranges(self) -> tuple[Array, Array]:
        return self.units.each(self.units.cells[:-1]), self.units.each(self.units.cell_sizes)

    def picks(self, replicates: range) -> Array:
        return self.stream.integers(replicates, *self._ranges)


@dataclass(frozen=True, eq=False)
class Bootknife(Independent):
    """Each small cell first loses one unit at random, then draws its full size from the rest.

    Plain draws from n units have only (n - 1) / n of the true variance, and many small strata do
    not average that away. These have all of it (Hesterberg, 2004).
    """

    @cached_property
    def is_small(self) -> Mask:
        return (self.units.cell_sizes > 1) & (self.units.cell_sizes <= _SMALL_CELL)

    @cached_property
    def _ranges(self) -> tuple[Array, Array]:
        """A draw for each unit, and after those, each small cell's unit to lose."""
        units, small = self.units, self.is_small
        lows = np.concatenate([units.each(units.cells[:-1]), units.cells[:-1][small]])
        sizes = np.concatenate([units.each(units.cell_sizes - small), units.cell_sizes[small]])
        return lows.astype(np.uint32), sizes.astype(np.uint32)

    def picks(self, replicates: range) -> Array:
        cells, small = self.units.cells, self.is_small
        drawn = self.stream.integers(replicates, *self._ranges)
        return _skip_lost(drawn, cells[:-1][small], cells[1:][small])


@kernel
def _skip_lost(drawn: Array, starts: Ints, stops: Ints) -> Array:
    count = drawn.shape[1] - len(starts)
    picks = drawn[:, :count].copy()
    for replicate in range(len(picks)):
        for cell in range(len(starts)):
            for place in range(starts[cell], stops[cell]):
                picks[replicate, place] += picks[replicate, place] >= drawn[replicate, count + cell]
    return picks


def bootstrap_scheme(
    design: Design,
    units: Units,
    seed: int,
    block: int | Literal["auto"] | Blocks | None,
    series: Callable[[], Floats],
    bootknife: bool = True,
) -> Independent | BlockScheme:
    """Blocks where `block` or `time` asks for them; groups are independent, so need none.

    `series()` gives what an automatic block length is fitted to: a row for each unit in order,
    or for each of several equal runs of them, and a column for each output. Small strata get
    the `bootknife`, which only matters where the draws are to measure a variance.
    """
    stream = Stream(seed, "bootstrap")
    if block is not None and design.groups is not None:
        raise InputError(
            "block and groups cannot be combined: a group is drawn whole, which already keeps "
            "its rows in order. Leave out block, or for one long series leave out groups."
        )
    if block is None and units.noun != "times":
        knife = Bootknife(units, stream)
        is_needed = bootknife and design.strata is not None and knife.is_small.any()
        return knife if is_needed else Independent(units, stream)
    if not isinstance(block, Blocks):
        block = Blocks("auto" if block is None else block)
    return block_scheme(units, stream, block, series)
