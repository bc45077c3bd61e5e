"""Dealing units out like cards, so that strata and the sizes of groups are shared evenly."""

import numpy as np

from refold.data.design import Design
from refold.data.labels import Labels
from refold.data.types import Array, Ints

_MOST_CLASSES = 20  # numbers with more distinct values than this are a measurement


def dealt(design: Design, n_splits: int, generator: np.random.Generator) -> Labels:
    """Each row's fold, from one deal of the units into `n_splits` folds."""
    count = design.n_units
    fold = np.empty(count, dtype=np.intp)
    turns = np.tile(np.arange(n_splits), count // n_splits + 1)[:count]
    fold[dealing_order(design, n_splits, generator)] = turns
    return Labels(design.to_rows(fold), np.arange(n_splits))


def dealing_order(design: Design, run: int, generator: np.random.Generator) -> Ints:
    """The units in a random order in which like follows like, so that dealing balances them.

    `run` is the number of folds that they will be dealt into.
    """
    order = generator.permutation(design.n_units)
    if design.strata is None and design.groups is None:
        return order
    classes, amount = to_balance(design)
    if amount is not None:
        # Sorting alone would give the same folds every time, so shuffle each run of neighbours.
        order = order[np.lexsort((amount[order], classes.codes[order]))]
        order = order[np.argsort(np.arange(len(order)) // run + generator.random(len(order)))]
    return order[Labels(classes.codes[order], classes.levels).order]


def to_balance(design: Design) -> tuple[Labels, Array | None]:
    """What to balance: a class of each unit, and within classes an amount."""
    strata, groups = design.strata, design.groups
    everyone = one_class(design.n_units)
    if strata is None:
        return everyone, None if groups is None else groups.sizes
    has_many_values = strata.n_levels > min(_MOST_CLASSES, design.n_rows // 2)
    if has_many_values and strata.levels.dtype.kind in "iuf":
        if groups is None:
            return everyone, strata.codes
        return everyone, np.bincount(groups.codes, strata.codes) / groups.sizes
    if groups is None:
        return strata, None
    # A group counts for its rarest class, by how many rows of it it holds.
    rarity = np.argsort(np.argsort(strata.sizes, kind="stable"))[strata.codes]
    rarest = np.minimum.reduceat(rarity[groups.order], groups.bounds[:-1])
    held = np.bincount(groups.codes, rarity == rarest[groups.codes])
    levels, codes = np.unique(rarest, return_inverse=True)
    return Labels(codes, levels), held


def one_class(count: int) -> Labels:
    """Labels that are all the same."""
    return Labels(np.zeros(count, dtype=np.intp), np.zeros(1))
