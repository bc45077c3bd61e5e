"""A statistic on its data: where the bootstrap and the jackknife both start.

Each verb makes *runs* of analyses. A run holds the outputs that use the same rows, with one
analysis for each of `Design.one_way()`: three for crossed groups, and otherwise one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from refold.data.design import Design
from refold.data.errors import InputError, listed
from refold.data.types import Floats
from refold.inference.influence import Influence
from refold.schemes.jackknife import jackknife_scheme
from refold.schemes.scheme import Identity, Scheme
from refold.schemes.units import Units
from refold.statistics.statistic import Evaluation, Statistic

# These bound the cost of the influences. A standard error from B bins is off by about 1 / √(2B).
_BINS_OF_SUMS = 2**21  # in all outputs together
_MOST_PASSES = 1000  # for any other statistic, each bin costs a pass over the data
_RANDOM_BINS = 200  # for more units than that


@dataclass(eq=False, kw_only=True)
class Analysis:
    """A statistic and the units that it is resampled by."""

    statistic: Statistic
    design: Design
    units: Units
    names: tuple[str, ...]
    subject: str = ""  # the one statistic, where the names say only which samples are compared
    notes: tuple[str, ...]
    in_blocks: bool  # if so, the jackknife's bins are runs of the series, and not random
    seed: int
    n_jobs: int | None
    stand_in_series: Callable[[], Floats] | None = None  # for `series`, if no influence is finite

    @cached_property
    def observed(self) -> Evaluation:
        """The statistic on the data as it is."""
        return self.statistic.bind(Identity(self.units), errors=True).evaluate_first()

    def leave_out(self, most_bins: int) -> tuple[list[Influence], str]:
        """Each output's jackknife, and the path that computed it."""
        seed, smooth = None if self.in_blocks else self.seed, self.statistic.smooth
        scheme = jackknife_scheme(self.units, most_bins, seed, smooth and not self.in_blocks)
        bound = self.statistic.bind(scheme)
        left_out = bound.evaluate_all(scheme.count, self.n_jobs)
        values, offsets = left_out.values, left_out.offsets[:, np.newaxis]
        if not (smooth or self.in_blocks):
            estimate = self.observed.values + (self.observed.offsets[:, np.newaxis] - offsets)
            values = scheme.as_if_reweighted(values, estimate, offsets)
        return [Influence(row, scheme.bins, scheme.freedom) for row in values], bound.path

    @cached_property
    def influences(self) -> list[Influence]:
        """Each output's jackknife, in as much detail as a bootstrap interval needs."""
        is_long = self.units.count > _MOST_PASSES and not self.in_blocks
        bins = _RANDOM_BINS if is_long else _MOST_PASSES
        if self.statistic.smooth:
            bins = max(_BINS_OF_SUMS // len(self.names), bins)
        return self.leave_out(bins)[0]

    def series(self) -> Floats:
        """What an automatic block length is fitted to, as (bins, outputs)."""
        if self.stand_in_series:
            return self.stand_in_series()
        return np.array([influence.values for influence in self.influences]).T


def check_defined(names: Sequence[str], estimates: Floats) -> None:
    """Refuse any output that has no value on the data itself."""
    undefined = np.array(names)[~np.isfinite(estimates)]
    if len(undefined):
        raise InputError(
            f"The statistic {listed(undefined)} has no finite value on "
            "the data itself. Look for a constant column, a missing class or a division by 0."
        )


def described(runs: Sequence[Sequence[Scheme]]) -> str:
    """What is drawn, for a heading. It speaks of the run with the most units."""
    counts = [run[0].units.count for run in runs]
    first, *others = runs[counts.index(max(counts))]
    text = first.description
    if others:
        text += f" crossed with {others[0].units.description}"
    return f"up to {text}" if min(counts) < max(counts) else text
