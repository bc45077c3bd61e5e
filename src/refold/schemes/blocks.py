"""Drawing runs of consecutive units, for series whose neighbours depend on each other."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, get_args

import numpy as np

from refold.data.choices import BlockKind
from refold.data.errors import InputError, as_given, one_of, whole_number
from refold.data.keywords import checks_settings
from refold.data.messages import keyword
from refold.data.types import Array, Floats, Ints
from refold.engine.compile import kernel
from refold.engine.run import batches
from refold.engine.streams import Stream
from refold.schemes.picks import PickRule, Picks
from refold.schemes.scheme import Draws
from refold.schemes.units import Units, bounds_of


@checks_settings
@dataclass(frozen=True)
class Blocks:
    """How to draw blocks from a series, for the `block` of a bootstrap or of `Bagging`.

    Parameters
    ----------
    length : int or "auto", default "auto"
        The length of a block. "auto" fits it to the dependence in the series [1]_, [2]_.
    kind : {"circular", "moving", "stationary"}, default "circular"
        Circular blocks wrap around the end of the series, and moving blocks do not. Stationary
        blocks wrap, and have random lengths whose mean is `length` [3]_.

    Notes
    -----
    Rows stay in order within a block, which keeps the dependence between neighbours. This assumes
    that the series has no trend.

    References
    ----------
    .. [1] Politis, D. N. and White, H. (2004). Automatic block-length selection for the dependent
       bootstrap. Econometric Reviews 23.
    .. [2] Patton, A., Politis, D. N. and White, H. (2009). Correction to the above. Econometric
       Reviews 28.
    .. [3] Politis, D. N. and Romano, J. P. (1994). The stationary bootstrap. JASA 89.

    Examples
    --------
    >>> import refold
    >>> series = [day % 7 for day in range(70)]
    >>> refold.bootstrap(series, block=refold.Blocks(5, "stationary"), rng=0).block_length
    5
    """

    length: int | Literal["auto"] = "auto"
    kind: BlockKind = "circular"

    def __post_init__(self) -> None:
        one_of("kind", self.kind, get_args(BlockKind))
        if not isinstance(self.length, str):
            whole_number("block", self.length, 1)
        elif self.length != "auto":
            given = as_given("block", self.length)
            raise InputError(f'{given} is not allowed. Give a length, or "auto".')


@dataclass(frozen=True, eq=False)
class BlockScheme(Draws):
    """The block bootstrap, in which each cell is a separate series."""

    length: int
    kind: str

    invalid_intervals: ClassVar = {
        "bca": "it leaves out single rows, and those of a series depend on each other"
    }

    @property
    def description(self) -> str:
        return f"{self.units.description} in {self.kind} blocks of {self.length:,}"

    @property
    def block_length(self) -> int:
        return self.length

    @property
    def off_centre(self) -> bool:
        return self.kind == "moving"  # they cover the ends of a series less often than its middle

    @cached_property
    def slots(self) -> Ints:
        """Cell c has the blocks from `slots[c]` up to `slots[c + 1]`."""
        needed = self.units.cell_sizes / self.length
        if self.kind == "stationary":  # the chance that these run out is below 1e-14
            needed = np.minimum(needed + 8 * np.sqrt(needed) + 16, self.units.cell_sizes)
        return bounds_of(np.ceil(needed).astype(np.int64))

    @property
    def n_starts(self) -> Ints:
        """For each cell, the number of units at which a block can start."""
        return self.units.cell_sizes - (self.length - 1) * (self.kind == "moving")

    @property
    def has_equal_blocks(self) -> bool:
        """Whether all of a cell's blocks but the last have the same length."""
        return self.kind != "stationary" or self.length == 1

    @cached_property
    def _starts(self) -> PickRule:
        starts, per_cell = self.n_starts, np.diff(self.slots)
        lows, sizes = (part.astype(np.uint32) for part in (self.units.cells[:-1], starts))
        ranges = np.repeat(lows, per_cell), np.repeat(sizes, per_cell)
        return PickRule(self.stream, *ranges, int(self.slots[-1]))

    def blocks_for_kernel(
        self, replicates: range, item_bytes: int
    ) -> Iterator[tuple[Picks, Array]]:
        """The blocks' starts and lengths, in parts for one compiled call each."""
        if self.has_equal_blocks:
            parts = self._starts.in_passes(replicates, item_bytes)
            return ((starts, self._lengths(replicates)) for starts in parts)
        # The lengths are read in order, and so may take four times what suits the cache.
        return (
            (starts, self._lengths(starts.replicates))
            for batch in batches(replicates, 2 * int(self.slots[-1]))
            for starts in self._starts.in_passes(batch, item_bytes)
        )

    def _lengths(self, replicates: range) -> Array:
        """Each replicate's lengths, cut to fill each cell exactly; one row if all share them."""
        if self.has_equal_blocks:
            return self._fixed_lengths[np.newaxis]
        lengths = self._length_stream.uniforms(replicates, int(self.slots[-1]))
        np.log(lengths, out=lengths)
        lengths *= 1 / math.log1p(-1 / self.length)
        return _cut(lengths, self.slots, self.units.cell_sizes)

    @cached_property
    def _length_stream(self) -> Stream:
        return self.stream.for_purpose("block lengths")

    @cached_property
    def _fixed_lengths(self) -> Array:
        lengths = np.full(self.slots[-1], self.length, np.uint32)
        lengths[self.slots[1:] - 1] = (self.units.cell_sizes - 1) % self.length + 1
        return lengths

    def picks(self, replicates: range) -> Array:
        blocks = self._starts.picks(replicates), self._lengths(replicates)
        return _unroll(*blocks, self.slots, self.units.cells)


def chosen_length(units: Units, blocks: Blocks, series: Callable[[], Floats]) -> int:
    """The length that `blocks` asks for. An automatic one is fitted to `series()`."""
    shortest = int(units.cell_sizes.min())
    if blocks.length == "auto":
        columns = series().T
        best = max(optimal_length(column, blocks.kind) for column in columns)
        # A third of the series is the longest block that `optimal_length` allows, too.
        return max(1, min(math.ceil(best * units.count / columns.shape[1]), shortest // 3))
    if int(blocks.length) >= shortest:
        raise InputError(
            f"{keyword('block', blocks.length)} is too long for a series of {shortest:,} "
            f"{units.noun}: every draw would be the same. Use {keyword('block', 'auto')}, or at "
            f"most {max(shortest // 3, 1):,}."
        )
    return int(blocks.length)


def optimal_length(series: Floats, kind: str) -> float:
    """The block length that minimises the mean squared error of the variance of the mean.

    The rule is Politis and White's (2004), as corrected by Patton, Politis and White (2009).
    """
    n = len(series)
    if n < 4 or not np.ptp(series) > 0:
        return 1.0
    centred = (series - series.mean()) / np.ptp(series)
    run = max(5, int(math.log10(n)))
    most = min(math.ceil(math.sqrt(n)) + run, n - 2)
    padded = 1 << (n + most).bit_length()  # so that the transform does not wrap around
    covariance = np.fft.irfft(np.abs(np.fft.rfft(centred, padded)) ** 2)[: most + 1] / n

    # The window ends at twice the first lag that starts a run of negligible correlations.
    squares, lags = np.cumsum(centred**2), np.arange(most + 1)
    scale = np.sqrt((squares[-1] - squares[lags]) * squares[n - 2 - lags])
    negligible = n * np.abs(covariance) < 2 * math.sqrt(math.log10(n) / n) * scale
    quiet = (lag for lag in range(most + 1 - run) if negligible[lag : lag + run].all())
    window = min(2 * max(next(quiet, most), 1), most)

    lags = lags[1 : window + 1]
    tapered = np.minimum(1, 2 * (1 - lags / window)) * covariance[lags]
    bias, long_run = 2 * lags @ tapered, covariance[0] + 2 * tapered.sum()
    spread = (2 if kind == "stationary" else 4 / 3) * long_run**2
    longest = math.ceil(min(3 * math.sqrt(n), n / 3))
    return float(min((2 * bias**2 / spread * n) ** (1 / 3), longest)) if spread else 1.0


@kernel
def _cut(exponentials: Floats, slots: Ints, sizes: Ints) -> Array:
    """Round exponential lengths up to geometric ones, and cut them off once each cell is full."""
    lengths = np.zeros(exponentials.shape, np.uint32)
    for replicate in range(len(lengths)):
        for cell in range(len(sizes)):
            left, slot = sizes[cell], slots[cell]
            while slot < slots[cell + 1] - 1 and exponentials[replicate, slot] + 1 < left:
                lengths[replicate, slot] = np.int64(exponentials[replicate, slot]) + 1
                left -= np.int64(exponentials[replicate, slot]) + 1
                slot += 1
            lengths[replicate, slot] = left
    return lengths


@kernel
def _unroll(starts: Array, lengths: Array, slots: Ints, cells: Ints) -> Array:
    """The picks that these blocks make, wrapping around the end of each cell."""
    picks = np.empty((len(starts), cells[-1]), np.uint32)
    for replicate in range(len(starts)):
        place = 0
        for cell in range(len(cells) - 1):
            size = cells[cell + 1] - cells[cell]
            for slot in range(slots[cell], slots[cell + 1]):
                run = picks[replicate, place : place + lengths[replicate % len(lengths), slot]]
                for step in range(len(run)):
                    unit = starts[replicate, slot] + step
                    run[step] = unit - size if unit >= cells[cell + 1] else unit
                place += len(run)
    return picks
