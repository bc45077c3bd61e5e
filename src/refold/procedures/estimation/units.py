"""The units that the bootstrap and the jackknife resample, and whether there are enough of them."""

from dataclasses import replace

import numpy as np

from refold.data.design import Design
from refold.data.errors import InputError, shown
from refold.data.labels import encode
from refold.data.messages import keyword
from refold.schemes.units import Units, design_units

# The share of units that may have a stratum to themselves. Their variance goes unseen, and a 95%
# interval that lacks a twentieth of its variance still covers 94.4%.
_MOST_ALONE = 0.05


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
