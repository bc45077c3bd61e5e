"""Copying and centring rows in one compiled pass, which only large jobs load."""

from refold.data.types import Floats, Ints
from refold.engine.compile import kernel


@kernel
def gather(values: Floats, shift: Floats, rows: Ints, out: Floats) -> None:
    """Write a 1 and then `values - shift` for each of these rows."""
    for index in range(len(rows)):
        row, out[index, 0] = rows[index], 1
        for column in range(len(shift)):
            out[index, 1 + column] = values[row, column] - shift[column]
