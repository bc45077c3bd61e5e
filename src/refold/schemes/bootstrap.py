"""The bootstraps of single units or of their residuals, and the choice among bootstraps."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import numpy as np

from refold.data.design import Design
from refold.data.errors import InputError
from refold.data.messages import keyword
from refold.data.types import Array, Floats, Ints, Mask
from refold.engine.lazy import unlocked_property
from refold.engine.streams import Stream
from refold.schemes.blocks import Blocks, BlockScheme, chosen_length
from refold.schemes.picks import SKIPS, PickRule
from refold.schemes.scheme import Draws, Scheme
from refold.schemes.units import Units

# Plain draws from n units have sqrt(1 - 1 / n) of the standard error: over 98% past this size.
SMALL_CELL = 25
# A bootknife draw from n - 1 units repeats a single one with chance (n - 1) ** (1 - n): always for
# n = 2, a quarter of the time for 3, and 1 in 27 for 4. Below 4, its spread cannot be scaled up.
_SCALABLE_CELL = 4
# Up to this many units, signs give at most 512 values of |t|, too few for a p-value (Webb, 2023).
_FEW_UNITS = 10
_WEBB = np.outer([1, -1], np.sqrt([0.5, 1, 1.5])).ravel()


class Independent(Draws):
    """Efron's bootstrap: each place takes any unit of its cell, with equal chances."""

    is_multinomial = True

    @unlocked_property
    def pick_rule(self) -> PickRule:
        units = self.units
        ranges = units.each(units.cells[:-1]), units.each(units.cell_sizes)
        return PickRule(self.stream, *ranges, units.count)


class Bootknife(Draws):
    """Each small cell first loses one unit at random, then draws its full size from the rest.

    Plain draws from n units have only (n - 1) / n of the true variance, and many small strata do
    not average that away. These have all of it (Hesterberg, 2004).
    """

    @unlocked_property
    def bootknife_cells(self) -> Mask:
        return (self.units.cell_sizes > 1) & (self.units.cell_sizes <= SMALL_CELL)

    @unlocked_property
    def pick_rule(self) -> PickRule:
        """There is a draw for each place, and then one for each unit to be lost."""
        units, small = self.units, self.bootknife_cells
        lows = np.concatenate([units.each(units.cells[:-1]), units.cells[:-1][small]])
        sizes = np.concatenate([units.each(units.cell_sizes - small), units.cell_sizes[small]])
        spans = np.column_stack([units.cells[:-1], units.cells[1:]])[small].ravel()
        lows, sizes, spans = (each.astype(np.uint32) for each in (lows, sizes, spans))
        return PickRule(self.stream, lows, sizes, units.count, SKIPS, spans)


def bootknife_scaling(sizes: Ints, knifed: Mask) -> Floats:
    """For each cell, the factor of a draw's own covariance that makes up for the lost unit."""
    is_scaled = knifed & (sizes >= _SCALABLE_CELL)
    return np.where(is_scaled, (sizes - 1) / np.maximum(sizes - 2, 1), 1.0)


@dataclass(frozen=True, eq=False)
class Poisson(Scheme):
    """Each unit is weighted by a Poisson(1) count that depends on its key, and not on its place.

    So any part of the data can be weighted without the rest, and the parts' sums add up.
    """

    stream: Stream
    keys: Array  # uint64, one for each unit

    has_multipliers = True
    invalid_intervals: ClassVar = {
        "bca": "it leaves out each row in turn, which needs the data in memory"
    }

    @classmethod
    def of(cls, stream: Stream, keys: Array) -> Self:
        return cls(Units("rows", None, np.array([0, len(keys)]), np.zeros(1, int)), stream, keys)

    def multipliers(self, replicates: range) -> Floats:
        return self.stream.poisson(replicates, self.keys).T


class FixedDesign(Scheme):
    """Any scheme in which every row stays in its place, and only its error is drawn."""

    redraws_residuals = True
    invalid_intervals: ClassVar = dict.fromkeys(
        ("bca", "studentized"), "it leaves out rows, and this scheme keeps them all"
    )


@dataclass(frozen=True, eq=False)
class Residual(FixedDesign):
    """The residual bootstrap: centred residuals are drawn as `draws` would draw their rows."""

    draws: Draws

    @classmethod
    def from_draws(cls, draws: Draws) -> Self:
        return cls(draws.units, draws)

    @property
    def description(self) -> str:
        return f"the residuals of {self.draws.description}"

    @property
    def block_length(self) -> int | None:
        return self.draws.block_length

    @property
    def off_centre(self) -> bool:
        return self.draws.off_centre

    @property
    def bootknife_cells(self) -> Mask | None:
        return self.draws.bootknife_cells

    def errors(self, residuals: Floats) -> Callable[[range], Floats]:
        by_unit = residuals[self.units.rows(np.arange(self.units.count))] - residuals.mean()
        return lambda replicates: self.units.to_rows(by_unit.take(self.draws.picks(replicates)))


@dataclass(frozen=True, eq=False)
class Wild(FixedDesign):
    """The wild bootstrap: each unit's residuals are multiplied by one random sign.

    Few units have too few patterns of signs, so they get Webb's (2023) six multipliers.
    """

    stream: Stream
    is_exhaustive: bool = False  # whether replicate b is pattern b, and not a random one

    has_multipliers = True

    @classmethod
    def from_draws(cls, draws: Draws) -> Self:
        return cls(draws.units, draws.stream.for_purpose("wild"))

    @property
    def description(self) -> str:
        what = "signs" if len(self._values) == 2 else "signs and sizes (Webb's weights)"
        return f"the residuals' {what} in {self.units.description}"

    @property
    def _values(self) -> Floats:
        return _WEBB if self.units.count <= _FEW_UNITS else np.array([1.0, -1.0])

    @property
    def n_patterns(self) -> float:
        """How many there are; infinite once past any number that could be enumerated."""
        return len(self._values) ** self.units.count if self.units.count < 50 else math.inf

    def multipliers(self, replicates: range) -> Floats:
        values, lows = self._values, np.zeros(self.units.count, np.uint32)
        if self.is_exhaustive:
            digits = np.unravel_index(replicates, [len(values)] * self.units.count)
            return values.take(digits).T
        return values.take(self.stream.integers(replicates, lows, lows + len(values)))

    def errors(self, residuals: Floats) -> Callable[[range], Floats]:
        return lambda replicates: residuals * self.units.to_rows(self.multipliers(replicates))


# By the value of `resample` that asks for each.
RESIDUAL_SCHEMES: dict[str, type[FixedDesign]] = {"residual": Residual, "wild": Wild}


def bootstrap_scheme(
    design: Design,
    units: Units,
    seed: int,
    block: int | Literal["auto"] | Blocks | None,
    series: Callable[[], Floats],
    bootknife: bool = True,
) -> Draws:
    """The bootstrap that suits the design: blocks for a series, and otherwise single units.

    `series()` gives what an automatic block length is fitted to: a row for each unit in order,
    or for each of several equal runs of them, and a column for each output. Small strata get
    the `bootknife`, which only matters where the draws are to measure a variance.
    """
    stream = Stream(seed, "bootstrap")
    if block is not None and design.groups is not None:
        raise InputError(
            f"{keyword('block')} and {keyword('groups')} cannot be combined: a group is drawn "
            f"whole, which already keeps its rows in order. Leave out {keyword('block')}, or for "
            f"one long series leave out {keyword('groups')}."
        )
    if block is None and not units.is_series:
        knife = Bootknife(units, stream)
        is_needed = bootknife and design.strata is not None and knife.bootknife_cells.any()
        return knife if is_needed else Independent(units, stream)
    blocks = block if isinstance(block, Blocks) else Blocks("auto" if block is None else block)
    return BlockScheme(units, stream, chosen_length(units, blocks, series), blocks.kind)
