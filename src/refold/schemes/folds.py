"""Dealing a design's units (its groups, or else its rows) into splits that ignore time."""

import math
from dataclasses import replace

import numpy as np

from refold.data.design import Design
from refold.data.errors import InputError
from refold.data.labels import Labels
from refold.data.limits import CANDIDATES, STORED_VALUES, within_limit
from refold.data.types import Array, Ints
from refold.engine.streams import Stream
from refold.schemes.bootstrap import Independent
from refold.schemes.splits import Splits
from refold.schemes.units import design_units

_MOST_CLASSES = 20  # numbers with more distinct values than this are a measurement
# Out of bag, this many predictions take about 130 MB to score. Past it, rows take turns.
_AMPLE_PREDICTIONS = 2**21
_LEFT_OUT = 0.368  # the share of rows that a bootstrap sample leaves out


def n_units(design: Design) -> int:
    return design.n_rows if design.groups is None else design.groups.n_levels


def of_rows(design: Design, of_units: Array) -> Array:
    """Each row's value, given each unit's."""
    return of_units if design.groups is None else of_units[design.groups.codes]


def too_few(design: Design, purpose: str) -> InputError:
    count = n_units(design)
    has = "X has {:,} row" if design.groups is None else "groups has {:,} distinct value"
    remedy = f'Use cv={count} or cv="loo".' if count > 1 else "At least 2 are needed."
    return InputError(f"{has.format(count)}{'s' * (count > 1)}, too few for {purpose}. {remedy}")


def k_fold(design: Design, n_splits: int, repeats: int, seed: int) -> Splits:
    count = n_units(design)
    # Each kind of crossed groups takes as many folds as it can.
    if count < (n_splits if design.crossed is None else 2):
        raise too_few(design, f"{n_splits:,} folds")
    _check_size(design.n_rows, repeats)
    if design.crossed is not None:
        return _two_way_folds(design, n_splits, repeats, seed)
    tests, sizes = [], []
    for repeat in range(repeats):
        folds = _dealt(design, n_splits, Stream(seed, "folds").generator(repeat))
        tests.append(folds.order)
        sizes.append(folds.sizes)
    bounds = np.cumsum(np.concatenate([[0], *sizes]))
    name = _repeated(f"{n_splits}-fold cross-validation", repeats)
    return Splits(design.n_rows, np.concatenate(tests), bounds, name=name)


def _dealt(design: Design, n_splits: int, generator: np.random.Generator) -> Labels:
    """Each row's fold."""
    count = n_units(design)
    fold = np.empty(count, dtype=np.intp)
    turns = np.tile(np.arange(n_splits), count // n_splits + 1)[:count]
    fold[_dealing_order(design, n_splits, generator)] = turns
    return Labels(of_rows(design, fold), np.arange(n_splits))


def _two_way_folds(design: Design, n_splits: int, repeats: int, seed: int) -> Splits:
    """Multiway cross-fitting (Chiang, Kato, Ma and Sasaki, 2022).

    Each kind of group is dealt into folds. A split tests the rows that lie in one fold of each
    kind, and trains on the rows that lie in neither.
    """
    ways = [replace(design, groups=own, crossed=None) for own in (design.groups, design.crossed)]
    counts = [min(n_splits, n_units(way)) for way in ways]
    tests: list[Ints] = []
    folds_of_split: list[list[Ints]] = []
    for repeat in range(repeats):
        generator = Stream(seed, "folds").generator(repeat)
        first, second = (_dealt(*own, generator) for own in zip(ways, counts, strict=True))
        blocks = first.crossed(second)
        tests += np.split(blocks.order, blocks.bounds[1:-1])
        folds_of_split += [[first.codes, second.codes]] * blocks.n_levels
        in_first, in_second = np.divmod(blocks.levels, second.n_levels)
        if (first.sizes[in_first] + second.sizes[in_second] - blocks.sizes == design.n_rows).any():
            raise InputError(
                "With crossed groups, a split has no rows left to train on that share neither "
                "group with those it tests. Use more folds, or only one kind of group."
            )

    def training(split: int) -> Ints:
        (first, second), row = folds_of_split[split], tests[split][0]
        return np.flatnonzero((first != first[row]) & (second != second[row]))

    name = _repeated(f"{counts[0]} × {counts[1]} folds of crossed groups", repeats)
    return Splits.of(design.n_rows, tests, training, name)


def refuse_crossed(design: Design, scheme: str) -> None:
    if design.crossed is not None:
        raise InputError(
            f"{scheme} cannot keep two crossed kinds of groups apart. Give a number of folds, "
            "such as cv=5, which deals each kind into that many."
        )


def leave_one_out(design: Design) -> Splits:
    refuse_crossed(design, "Leave-one-out")
    if n_units(design) < 2:
        raise too_few(design, "cross-validation")
    if design.groups is None:
        bounds = np.arange(design.n_rows + 1)
        return Splits(design.n_rows, bounds[:-1], bounds, name="leave-one-out")
    groups = design.groups
    return Splits(design.n_rows, groups.order, groups.bounds, name="leave-one-group-out")


def holdout_sizes(count: int, test_size: float, train_size: float | None) -> tuple[int, int]:
    """How many of `count` units are tested and trained on."""
    n_test = test_size if test_size >= 1 else np.ceil(round(test_size * count, 6))
    n_train = count - n_test if train_size is None else train_size
    if train_size is not None and train_size < 1:
        n_train = min(np.floor(round(train_size * count, 6)), count - n_test)
    if n_train < 1 or n_test + n_train > count:
        raise InputError(
            f"Holding out {n_test:,.0f} of {count:,} rows, groups or times leaves too few to "
            "train on. Give a smaller test_size or train_size."
        )
    return int(n_test), int(n_train)


def holdout(
    design: Design, test_size: float, train_size: float | None, repeats: int, seed: int
) -> Splits:
    refuse_crossed(design, "A validation set")
    count = n_units(design)
    n_test, n_train = holdout_sizes(count, test_size, train_size)
    _check_size(design.n_rows, repeats)

    def rows(units: Ints) -> Ints:
        return np.flatnonzero(of_rows(design, np.bincount(units, minlength=count) > 0))

    tests, trains = [], []
    for repeat in range(repeats):
        generator = Stream(seed, "holdout").generator(repeat)
        order = _dealing_order(design, max(2, count // n_test), generator)
        tested = _evenly(count, n_test, generator)
        tests.append(rows(order[tested]))
        if n_test + n_train < count:
            trains.append(
                rows(np.delete(order, tested)[_evenly(count - n_test, n_train, generator)])
            )
    name = _repeated("a validation set", repeats)
    return Splits.of(design.n_rows, tests, trains.__getitem__ if trains else None, name)


def out_of_bag(design: Design, n_bags: int, seed: int) -> Splits:
    """Train on each bootstrap sample, and test on the rows that it left out."""
    refuse_crossed(design, "Out-of-bag error")
    if n_units(design) < 2:
        raise too_few(design, "out-of-bag error")
    # Every row gets two turns at least, so that one which comes too late does not leave it out.
    crowding = _LEFT_OUT * design.n_rows * n_bags / _AMPLE_PREDICTIONS
    period = 1 if crowding <= 1 else max(min(math.ceil(crowding / _LEFT_OUT), n_bags // 2), 1)
    within_limit("n_resamples", n_bags, CANDIDATES, "Use fewer bootstrap samples.")
    _check_size(design.n_rows, n_bags // period)
    classes = _balance(design)[0]
    if classes.n_levels == n_units(design):  # nothing could ever be left out
        classes = _one_class(n_units(design))
    units = design_units(Design(n_units(design), strata=classes))
    scheme, unit = (
        Independent(units, Stream(seed, "bags")),
        of_rows(design, units.of_rows(np.arange(units.count))),
    )

    def counts(bag: int) -> Ints:
        return scheme.counts(range(bag, bag + 1))[0, unit]

    turn = of_rows(design, Stream(seed, "turns").generator().integers(period, size=n_units(design)))
    tests, waiting = {}, np.zeros(design.n_rows, dtype=bool)
    for bag in range(n_bags):
        waiting |= turn == bag % period
        tests[bag] = np.flatnonzero(waiting & (counts(bag) == 0))
        waiting[tests[bag]] = False
    bags = [bag for bag, test in tests.items() if len(test)]
    if not bags:
        raise InputError("No bootstrap sample left a row out. Give a larger n_resamples.")
    splits = Splits.of(
        design.n_rows,
        [tests[bag] for bag in bags],
        lambda split: np.repeat(np.arange(design.n_rows), counts(bags[split])),
        f"{n_bags:,} bootstrap samples, out of bag",
    )
    note = f"Skipped {n_bags - len(bags):,} bootstrap samples that left no row out."
    return replace(splits, notes=(note,) * (len(bags) < n_bags))


def _check_size(n_rows: int, repeats: int) -> None:
    within_limit("Rows × repeats", n_rows * repeats, STORED_VALUES, "Use fewer repeats.")


def _repeated(name: str, repeats: int) -> str:
    return name if repeats == 1 else f"{name}, repeated {repeats:,} times"


def _evenly(count: int, chosen: int, generator: np.random.Generator) -> Ints:
    """Evenly spaced positions in `range(count)`, from a random start."""
    return (np.arange(chosen) * count + generator.integers(count)) // chosen


def _dealing_order(design: Design, run: int, generator: np.random.Generator) -> Ints:
    """The units in a random order in which like follows like, so that dealing balances them."""
    order = generator.permutation(n_units(design))
    if design.strata is None and design.groups is None:
        return order
    classes, amount = _balance(design)
    if amount is not None:
        # Sorting alone would give the same folds every time, so shuffle each run of neighbours.
        order = order[np.lexsort((amount[order], classes.codes[order]))]
        order = order[np.argsort(np.arange(len(order)) // run + generator.random(len(order)))]
    return order[Labels(classes.codes[order], classes.levels).order]


def _balance(design: Design) -> tuple[Labels, Array | None]:
    """What to balance: a class of each unit, and within classes an amount."""
    strata, groups = design.strata, design.groups
    everyone = _one_class(n_units(design))
    if strata is None:
        return everyone, None if groups is None else groups.sizes
    many = strata.n_levels > min(_MOST_CLASSES, design.n_rows // 2)
    if many and strata.levels.dtype.kind in "iuf":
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


def _one_class(count: int) -> Labels:
    return Labels(np.zeros(count, dtype=np.intp), np.zeros(1))
