"""Resampling for a fit by the conditional likelihood, whose levels must be drawn whole.

Rows drawn within a small level would be copies of each other, which that likelihood would take for
independent rows. For the same reason, a level that is drawn twice counts as two levels.
"""

from dataclasses import replace

import numpy as np

from refold.data.design import Design
from refold.data.errors import InputError
from refold.data.labels import Labels
from refold.data.messages import keyword
from refold.data.types import Floats

# Levels count as a few large ones if, in effect, there are under this many, and under this share
# of their number.
_FEW_LEVELS, _EVEN_SHARE = 30, 1 / 3


def with_levels_whole(design: Design, levels: Labels, name: str, in_blocks: bool) -> Design:
    """The design, with the levels as its groups unless its own units hold them whole already."""
    if role := role_across(design, levels, in_blocks):
        remedy = f"Give {keyword('groups', name)} in its place, or groups that hold whole levels."
        raise InputError(
            f"The levels of {name} are so small that the slopes need the conditional likelihood, "
            f"for which each level must be drawn whole, but {keyword(role)} cuts across them. "
            f"{remedy} A gaussian model of the 0s and 1s can be resampled in any way."
        )
    if _holds_whole(design, levels):
        return design
    # Matched sets are often given as strata, within which nothing could then be drawn.
    strata = None if design.strata and levels.of_each(design.strata) else design.strata
    return replace(design, groups=levels, crossed=None, strata=strata)


def role_across(design: Design, levels: Labels, in_blocks: bool) -> str | None:
    """The argument, if any, that keeps the levels from being drawn whole."""
    if _holds_whole(design, levels):
        return None
    if in_blocks or not all(_are_nested(units, levels) for units in design.groupings):
        return "groups" if design.groups else "time" if design.time else "block"
    return "strata" if design.strata and not _are_nested(design.strata, levels) else None


def are_mostly_a_few(levels: Labels, weights: Floats) -> bool:
    """Whether a few large levels have so much of the weight that drawing levels says little."""
    totals = np.bincount(levels.codes, weights)
    return bool(totals.sum() ** 2 / (totals @ totals) < min(_FEW_LEVELS, _EVEN_SHARE * len(totals)))


def _holds_whole(design: Design, levels: Labels) -> bool:
    wholes = design.groupings or ([design.time] if design.time else [])
    return bool(wholes) and all(units.of_each(levels) for units in wholes)


def _are_nested(first: Labels, second: Labels) -> bool:
    return bool(first.of_each(second) or second.of_each(first))
