"""Bootstraps of a regression that keep X, and add new errors to the fitted values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from refold.data.types import Floats, Mask
from refold.engine.streams import Stream
from refold.schemes.scheme import Draws, Scheme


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
    """The wild bootstrap: each unit's residuals are multiplied by one random sign."""

    stream: Stream

    has_multipliers = True

    @classmethod
    def from_draws(cls, draws: Draws) -> Self:
        return cls(draws.units, draws.stream.for_purpose("wild"))

    @property
    def description(self) -> str:
        return f"the residuals' signs in {self.units.description}"

    def multipliers(self, replicates: range) -> Floats:
        lows = np.zeros(self.units.count, np.uint32)
        return 1.0 - 2.0 * self.stream.integers(replicates, lows, lows + 2)

    def errors(self, residuals: Floats) -> Callable[[range], Floats]:
        return lambda replicates: residuals * self.units.to_rows(self.multipliers(replicates))


# By the value of `resample` that asks for each.
RESIDUAL_SCHEMES: dict[str, type[FixedDesign]] = {"residual": Residual, "wild": Wild}
