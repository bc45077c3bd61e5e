"""Totals for consecutive runs of items, such as a design's cells, when work is done in parts."""

from collections.abc import Iterable

import numpy as np

from refold.data.types import Floats, Ints

EVERY_ITEM = slice(None)


def runs_in(bounds: Ints, part: slice) -> tuple[slice, Ints]:
    """The runs that have items in the part, and their bounds within it.

    Run r has the items from `bounds[r]` up to `bounds[r + 1]`, and none is empty.
    """
    if part is EVERY_ITEM or part.stop - part.start == bounds[-1]:
        return EVERY_ITEM, bounds
    first, stop = bounds.searchsorted([part.start + 1, part.stop]).tolist()
    within = bounds[first - 1 : stop + 1] - part.start
    within[0], within[-1] = 0, part.stop - part.start
    return slice(first - 1, stop), within


def added_by_run(parts: Iterable[tuple[slice, Floats]], n_runs: int) -> Floats:
    """Each run's total, from each part's runs and its sums for them, along the first axis."""
    (runs, totals), *others = parts
    if others:
        first, totals = totals, np.zeros((n_runs, *totals.shape[1:]))
        for some, sums in [(runs, first), *others]:
            totals[some] += sums
    return totals
