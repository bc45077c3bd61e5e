"""Drawing units with replacement, each cell keeping its size."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from refold.data.design import Design
from refold.data.errors import InputError
from refold.data.types import Array, Floats
from refold.engine.streams import Stream
from refold.schemes.blocks import Blocks, BlockScheme, block_scheme
from refold.schemes.scheme import Scheme
from refold.schemes.units import Units


@dataclass(frozen=True, eq=False)
class Independent(Scheme):
    stream: Stream

    @cached_property
    def _ranges(self) -> tuple[Array, Array]:
        return self.units.each(self.units.cells[:-1]), self.units.each(self.units.cell_sizes)

    def picks(self, replicates: range) -> Array:
        return self.stream.integers(replicates, *self._ranges)


def bootstrap_scheme(
    design: Design,
    units: Units,
    seed: int,
    block: int | str | Blocks | None,
    series: Callable[[], Floats],
) -> Independent | BlockScheme:
    """Blocks where `block` or `time` asks for them; groups are independent, so need none.

    `series()` gives what an automatic block length is fitted to: a row for each unit in order,
    or for each of several equal runs of them, and a column for each output.
    """
    stream = Stream(seed, "bootstrap")
    if block is not None and design.groups is not None:
        raise InputError(
            "block and groups cannot be combined: a group is drawn whole, which already keeps "
            "its rows in order. Leave out block, or for one long series leave out groups."
        )
    if block is None and units.noun != "times":
        return Independent(units, stream)
    if not isinstance(block, Blocks):
        block = Blocks("auto" if block is None else block)
    return block_scheme(units, stream, block, series)
