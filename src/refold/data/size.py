"""How much data a result rests on, which its saved forms record."""

from collections.abc import Iterable
from typing import NamedTuple

from refold.data.design import Design


class DataSize(NamedTuple):
    """The numbers of rows and groups that were used. None stands for no such groups."""

    n_rows: int
    n_groups: int | None = None
    n_crossed_groups: int | None = None

    @classmethod
    def of(cls, *designs: Design) -> "DataSize":
        """The size of a design, or the largest of several."""
        return largest(
            cls(design.n_rows, *(labels.n_levels for labels in design.groupings))
            for design in designs
        )


NOT_YET_KNOWN = DataSize(0)


def largest(sizes: Iterable[DataSize]) -> DataSize:
    """Of statistics that omit different rows, the size of the one that keeps the most."""
    return max(sizes, key=lambda size: size.n_rows)
