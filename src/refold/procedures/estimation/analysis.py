"""A statistic on its data: where the bootstrap and the jackknife both start.

Each verb makes *runs* of analyses. A run holds the outputs that use the same rows, with one
analysis for each of `Design.one_way()`: three for crossed groups, and otherwise one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from refold.data.design import Design
from refold.data.errors import InputError, listed, shown
from refold.data.labels import encode
from refold.data.messages import keyword
from refold.data.types import Floats
from refold.inference.influence import Influence
from refold.schemes.jackknife import jackknife_scheme
from refold.schemes.scheme import Identity, Scheme
from refold.schemes.units import Units, design_units
from refold.statistics.statistic import Evaluation, Statistic

# These bound the cost of the influences. A standard error from B bins is off by about 1 / √(2B).
_BINS_OF_SUMS = 2**21  # in all outputs together
_MOST_PASSES = 1000  # for any other statistic, each bin costs a pass over the data
_RANDOM_BINS = 200  # for more units than that
# The share of units that may have a stratum to themselves. Their variance goes unseen, and a 95%
# interval that lacks a twentieth of its variance still covers 94.4%.
_MOST_ALONE = 0.05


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


def with_pairs_whole(design: Design) -> tuple[Design, Units]:
    """The design and its units, with matched sets as groups.

    A stratum that has just one unit of some sample, as a matched pair does, shows no variation
    within that sample. Its contrast varies between such strata, so those are drawn whole. So
    is a set that has lost all but one sample.
    """
    units = design_units(design)
    if not (design.by and design.strata) or design.is_series or not _too_many_alone(units):
        return design, units
    unit_of_row = units.of_rows(np.arange(design.n_rows))
    strata, n_strata = design.strata.codes, design.strata.n_levels
    alone = units.each(units.cell_sizes)[unit_of_row] == 1
    n_samples = np.bincount(design.strata.crossed(design.by).levels // design.by.n_levels)
    has_alone = np.bincount(strata, alone) > 0
    if np.count_nonzero(has_alone & (n_samples > 1)) < 2:
        return design, units
    is_set = has_alone[strata]
    groups = encode("sets", np.where(is_set, strata, n_strata + unit_of_row))
    others = design.strata.crossed(design.by).codes if len(units.sample_sizes) > 1 else strata
    design = replace(design, groups=groups, strata=encode("strata", np.where(is_set, -1, others)))
    noun = "matched sets" if is_set.all() else f"matched sets and {units.noun}"
    return design, replace(design_units(design), noun=noun)


def _too_many_alone(units: Units) -> bool:
    alone = np.bincount(units.sample_of_cell, units.cell_sizes == 1)
    return bool((alone > _MOST_ALONE * units.sample_sizes).any())


def check_units(units: Units, design: Design) -> tuple[str, ...]:
    """Refuse too few units to show variation, or return any notes on them.

    A unit alone in its cell is in every resample, so its variation goes unseen.
    """
    one, sizes, by = units.noun[:-1], units.sample_sizes, design.by
    if by is not None and len(sizes) == 1 and units.of_row is not None:
        whole = design.units
        assert whole is not None
        sizes = np.bincount(by.crossed(whole).levels // whole.n_levels)
    if sizes.min() < 2:
        where = "The data" if by is None else f"The sample {shown(by.levels[sizes.argmin()])}"
        raise InputError(
            f"{where} has only one {one}, which shows no variation. Give at least two"
            + ("." if by is None else ", or leave that sample out.")
        )
    alone = np.count_nonzero(units.cell_sizes == 1)
    strata = f"{alone:,} of the strata have only one {one}"
    if len(sizes) > 1:
        strata += " of a sample"
    if _too_many_alone(units):
        raise InputError(
            f"{strata}, so their variation cannot be measured. Merge small strata, or leave "
            f"{keyword('strata')} out."
        )
    if alone:
        return (f"{strata}, and add no variation.",)
    if design.strata is not None and len(units.cell_sizes) < design.strata.n_levels:
        return ("The strata share their times, so each time is drawn for all of them at once.",)
    return ()
