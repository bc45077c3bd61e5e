"""Resampling for a fit by the conditional likelihood, whose levels must be drawn whole.

Rows drawn within a small level would be copies of each other, which that likelihood would take for
independent rows. For the same reason, a level that is drawn twice counts as two levels.
"""

from dataclasses import replace

import numpy as np

from refold.data.dataset import Dataset
from refold.data.design import Design
from refold.data.errors import InputError
from refold.data.labels import Labels
from refold.data.messages import keyword
from refold.data.types import Ints


def with_levels_whole(design: Design, levels: Labels, name: str, in_blocks: bool) -> Design:
    """The design, with the levels as its groups unless its own units hold them whole already."""
    wholes = design.groupings or ([design.time] if design.time else [])
    if wholes and all(units.of_each(levels) for units in wholes):
        return design
    why = (
        f"The levels of {name} are so small that the slopes need the conditional likelihood, for "
        "which each level must be drawn whole"
    )
    if in_blocks or not all(units.of_each(levels) or levels.of_each(units) for units in wholes):
        role = "groups" if design.groups else "time" if design.time else "block"
        raise InputError(
            f"{why}, but {keyword(role)} cuts across them. Give {keyword('groups', name)} in its "
            "place, or groups that hold whole levels. A gaussian model of the 0s and 1s can be "
            "resampled in any way."
        )
    strata = design.strata
    if strata and levels.of_each(strata):  # matched sets, which are often called strata
        strata = None
    elif strata and not strata.of_each(levels):
        raise InputError(f"{why}, but {keyword('strata')} cuts across them. Leave it out.")
    return replace(design, groups=levels, crossed=None, strata=strata)


def copies_as_weights(data: Dataset, rows: Ints) -> tuple[Dataset, Ints]:
    """The data with each row's weight times its number of copies, and the rows that have any."""
    copies = np.bincount(rows, minlength=len(data.y)).astype(float)
    weights = copies if data.design.weights is None else copies * data.design.weights
    return replace(data, design=replace(data.design, weights=weights)), np.flatnonzero(copies)
