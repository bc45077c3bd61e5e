"""Splits that train on a bootstrap sample, and test on the rows that it left out."""

import math
from dataclasses import replace

import numpy as np

from refold.data.design import Design
from refold.data.errors import InputError
from refold.data.limits import CANDIDATES, within_limit
from refold.data.messages import keyword
from refold.data.types import Ints
from refold.engine.streams import Stream
from refold.schemes.bootstrap import Independent
from refold.schemes.dealing import one_class, to_balance
from refold.schemes.folds import check_stored, refuse_crossed, too_few
from refold.schemes.splits import Splits
from refold.schemes.units import design_units

# Out of bag, this many predictions take about 130 MB to score. Past it, rows take turns.
_AMPLE_PREDICTIONS = 2**21
_LEFT_OUT = 0.368  # the share of rows that a bootstrap sample leaves out


def out_of_bag(design: Design, n_bags: int, seed: int) -> Splits:
    """A split for each of `n_bags` bootstrap samples that leaves some row out."""
    refuse_crossed(design, "Out-of-bag error")
    if design.n_units < 2:
        raise too_few(design, "out-of-bag error")
    period = _turn_period(design.n_rows, n_bags)
    within_limit("n_resamples", n_bags, CANDIDATES, "Use fewer bootstrap samples.")
    check_stored(design.n_rows, n_bags // period)
    classes = to_balance(design)[0]
    if classes.n_levels == design.n_units:  # nothing could ever be left out
        classes = one_class(design.n_units)
    units = design_units(Design(design.n_units, strata=classes))
    scheme = Independent(units, Stream(seed, "bags"))
    unit_of_row = design.to_rows(units.of_rows(np.arange(units.count)))

    def counts(bag: int) -> Ints:
        return scheme.counts(range(bag, bag + 1))[0, unit_of_row]

    turn = design.to_rows(Stream(seed, "turns").generator().integers(period, size=design.n_units))
    # From its turn on, a row waits for the next bag that leaves it out.
    tests, waiting = {}, np.zeros(design.n_rows, dtype=bool)
    for bag in range(n_bags):
        waiting |= turn == bag % period
        tests[bag] = np.flatnonzero(waiting & (counts(bag) == 0))
        waiting[tests[bag]] = False
    bags = [bag for bag, test in tests.items() if len(test)]
    if not bags:
        raise InputError(
            f"No bootstrap sample left a row out. Give a larger {keyword('n_resamples')}."
        )
    splits = Splits.of(
        design.n_rows,
        [tests[bag] for bag in bags],
        lambda split: np.repeat(np.arange(design.n_rows), counts(bags[split])),
        f"{n_bags:,} bootstrap samples, out of bag",
    )
    if len(bags) == n_bags:
        return splits
    note = f"Skipped {n_bags - len(bags):,} bootstrap samples that left no row out."
    return replace(splits, notes=(note,))


def _turn_period(n_rows: int, n_bags: int) -> int:
    """In how many bags a row gets one turn at being tested, to keep the predictions few enough."""
    crowding = _LEFT_OUT * n_rows * n_bags / _AMPLE_PREDICTIONS
    if crowding <= 1:
        return 1
    # Every row gets two turns at least, so that one which comes too late does not leave it out.
    return max(min(math.ceil(crowding / _LEFT_OUT), n_bags // 2), 1)
