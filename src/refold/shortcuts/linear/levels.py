"""Keeping the linear shortcut's memory in proportion to the data where text has many levels."""

from dataclasses import dataclass
from typing import Any

from refold.data.types import Floats
from refold.models.basis import Basis
from refold.models.columns import Columns, is_id
from refold.models.linear import has_many_levels
from refold.shortcuts.contract import Job

_WORTH_STORING = 2**24  # values: 128 MB
# For each row, cross-products take about levels² / 15 ns, and a refit of Linear about 300 ns.
_SQUARED_LEVELS_PER_FIT = 4500


def refits_are_faster(columns: Columns, job: Job) -> bool:
    """Whether there are so many levels that refitting wins, since Linear forms no indicators."""
    if any(map(is_id, columns.text.values())):
        return False  # so that it is refused for all the rows, and not in the first split
    n_levels = [labels.n_levels for labels in columns.text.values()]
    n_fits = len(job.splits) * len(job.candidates)
    is_wide = sum(n_levels) ** 2 > _SQUARED_LEVELS_PER_FIT * n_fits
    return is_wide and has_many_levels(len(columns.numeric), n_levels)


@dataclass(frozen=True, eq=False)
class UnstoredTerms:
    """The matrix of a basis's terms, whose rows are made only when they are asked for."""

    basis: Basis
    columns: Columns
    size = nbytes = 0  # of what is stored

    @classmethod
    def if_large(cls, basis: Basis, columns: Columns) -> Any:
        """The matrix; or None if its indicators are few, or its terms outnumber the rows."""
        n_rows, n_indicators = len(columns.numeric), int(basis.is_indicator.sum())
        is_large = n_rows * n_indicators > _WORTH_STORING and n_indicators > 3 * len(basis.columns)
        return cls(basis, columns) if is_large and n_rows > len(basis.terms) + 1 else None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.basis.terms)

    def __len__(self) -> int:
        return len(self.columns.numeric)

    def __getitem__(self, rows: Any) -> Floats:
        return self.basis.expand(self.columns.take(rows))

    def take(self, rows: Any, axis: int) -> Floats:
        return self[rows]
