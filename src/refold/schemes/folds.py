"""Splits that ignore time: folds, validation sets and bootstrap samples of a design's units."""

import math
from dataclasses import replace

import numpy as np

from refold.data.design import Design
from refold.data.errors import InputError
from refold.data.labels import Labels, encode
from refold.data.limits import CANDIDATES, STORED_VALUES, within_limit
from refold.data.messages import keyword
from refold.data.types import Array, Ints
from refold.engine.compile import kernel
from refold.engine.streams import Stream
from refold.schemes.bootstrap import Independent
from refold.schemes.splits import Splits
from refold.schemes.units import bounds_of, design_units

# Out of bag, this many predictions take about 130 MB to score. Past it, rows take turns.
_AMPLE_PREDICTIONS = 2**21
_ROUGH_PREDICTIONS, _MANY_UNITS = 2**17, 1000  # with fewer units, a bag might test none
_LEFT_OUT = 0.368  # the share of rows that a bootstrap sample leaves out
# Numeric strata with more distinct values are balanced by their order, and not as classes. This
# decides only how evenly they are shared out: either way, the splits are valid.
_MOST_CLASSES = 20


def _check_enough(design: Design, least: int, purpose: str) -> None:
    """Refuse a design with too few units to split."""
    count = design.n_units
    if count < least:
        argument, noun = ("groups", "distinct value") if design.groups else ("X", "row")
        has = f"{keyword(argument)} has {count:,} {noun}"
        if count <= 1:
            raise InputError(f"{has}, too few for {purpose}. At least 2 are needed.")
        remedy = f"Use {keyword('cv', count)} or {keyword('cv', 'loo')}."
        raise InputError(f"{has}s, too few for {purpose}. {remedy}")


def k_fold(design: Design, n_splits: int, repeats: int, seed: int) -> Splits:
    """Balanced random folds, each of which is tested once in each repeat."""
    # Each kind of crossed groups takes as many folds as it can.
    _check_enough(design, 2 if design.is_crossed else n_splits, f"{n_splits:,} folds")
    _check_stored(design.n_rows, repeats)
    if design.is_crossed:
        return _two_way_folds(design, n_splits, repeats, seed)
    deals = (_dealt(design, n_splits, Stream(seed, "folds").generator(j)) for j in range(repeats))
    tests, sizes = zip(*((folds.order, folds.sizes) for folds in deals), strict=True)
    name = _repeated(f"{n_splits}-fold cross-validation", repeats)
    return Splits(design.n_rows, np.concatenate(tests), bounds_of(np.concatenate(sizes)), name=name)


def _two_way_folds(design: Design, n_splits: int, repeats: int, seed: int) -> Splits:
    """Multiway cross-fitting (Chiang, Kato, Ma and Sasaki, 2022).

    Each kind of group is dealt into folds. A split tests the rows that lie in one fold of each
    kind, and trains on the rows that lie in neither.
    """
    ways = [replace(design, groups=groups, crossed=None) for groups in design.groupings]
    counts = [min(n_splits, way.n_units) for way in ways]
    tests: list[Ints] = []
    folds_of_split: list[list[Ints]] = []
    for repeat in range(repeats):
        generator = Stream(seed, "folds").generator(repeat)
        first, second = (_dealt(way, n, generator) for way, n in zip(ways, counts, strict=True))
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


def refuse_crossed(design: Design, splitting: str) -> None:
    """Refuse crossed groups, for a way of splitting that cannot keep both kinds apart."""
    if design.is_crossed:
        raise InputError(
            f"{splitting} cannot keep two crossed kinds of groups apart. Give a number of folds, "
            f"such as {keyword('cv', 5)}, which deals each kind into that many."
        )


def leave_one_out(design: Design) -> Splits:
    """A split for each row, or for each group."""
    refuse_crossed(design, "Leave-one-out")
    _check_enough(design, 2, "cross-validation")
    if groups := design.groups:
        return Splits(design.n_rows, groups.order, groups.bounds, name="leave-one-group-out")
    bounds = np.arange(design.n_rows + 1)
    return Splits(design.n_rows, bounds[:-1], bounds, name="leave-one-out")


def holdout_sizes(count: int, test_size: float, train_size: float | None) -> tuple[int, int]:
    """How many of `count` units are tested and trained on."""
    n_test = test_size if test_size >= 1 else np.ceil(round(test_size * count, 6))
    n_train = count - n_test if train_size is None else train_size
    if train_size is not None and train_size < 1:
        n_train = min(np.floor(round(train_size * count, 6)), count - n_test)
    if n_train < 1 or n_test + n_train > count:
        raise InputError(
            f"Holding out {n_test:,.0f} of {count:,} rows, groups or times leaves too few to "
            f"train on. Give a smaller {keyword('test_size')} or {keyword('train_size')}."
        )
    return int(n_test), int(n_train)


def holdout(
    design: Design, test_size: float, train_size: float | None, repeats: int, seed: int
) -> Splits:
    """One balanced random validation set for each repeat."""
    refuse_crossed(design, "A validation set")
    count = design.n_units
    n_test, n_train = holdout_sizes(count, test_size, train_size)
    _check_stored(design.n_rows, repeats)

    def rows(units: Ints) -> Ints:
        return np.flatnonzero(design.to_rows(np.bincount(units, minlength=count) > 0))

    tests, trains = [], []
    for repeat in range(repeats):
        generator = Stream(seed, "holdout").generator(repeat)
        order = _dealing_order(design, max(2, count // n_test), generator)
        tested = _evenly(count, n_test, generator)
        tests.append(rows(order[tested]))
        if n_test + n_train < count:
            rest = np.delete(order, tested)
            trains.append(rows(rest[_evenly(len(rest), n_train, generator)]))
    name = _repeated("a validation set", repeats)
    return Splits.of(design.n_rows, tests, trains.__getitem__ if trains else None, name)


def _check_stored(n_rows: int, repeats: int) -> None:
    """Refuse splits whose test rows would not fit in memory."""
    within_limit("Rows × repeats", n_rows * repeats, STORED_VALUES, "Use fewer repeats.")


def _repeated(name: str, repeats: int) -> str:
    return name if repeats == 1 else f"{name}, repeated {repeats:,} times"


def _evenly(count: int, chosen: int, generator: np.random.Generator) -> Ints:
    """Evenly spaced positions in `range(count)`, from a random start."""
    return (np.arange(chosen) * count + generator.integers(count)) // chosen


def out_of_bag(design: Design, n_bags: int, seed: int, is_rough: bool = False) -> Splits:
    """A split for each of `n_bags` bootstrap samples that leaves some row out.

    If `is_rough`, the held-out rows give only a standard error, for which fewer tests will do.
    """
    refuse_crossed(design, "Out-of-bag error")
    _check_enough(design, 2, "out-of-bag error")
    is_rough &= design.n_units >= _MANY_UNITS
    period = _turn_period(
        design.n_rows, n_bags, _ROUGH_PREDICTIONS if is_rough else _AMPLE_PREDICTIONS
    )
    within_limit("n_resamples", n_bags, CANDIDATES, "Use fewer bootstrap samples.")
    _check_stored(design.n_rows, n_bags // period)
    classes = classes_of_units(design)
    # If each unit were a stratum, nothing could ever be left out.
    strata = None if classes.n_levels == design.n_units else classes
    units = design_units(Design(design.n_units, strata=strata))
    scheme = Independent(units, Stream(seed, "bags"))
    unit_of_row = design.to_rows(units.of_rows(np.arange(units.count)))

    def counts(bag: int) -> Ints:
        return scheme.counts(range(bag, bag + 1))[0]

    turn = design.to_rows(Stream(seed, "turns").generator().integers(period, size=design.n_units))
    # From its turn on, a row waits for the next bag that leaves it out.
    bags, tests, waiting = [], [], np.zeros(design.n_rows, dtype=bool)
    for bag in range(n_bags):
        waiting |= turn == bag % period
        test = waiting.nonzero()[0]
        test = test.compress(counts(bag)[unit_of_row[test]] == 0)
        if len(test):
            waiting[test] = False
            bags.append(bag)
            tests.append(test)
    if not bags:
        remedy = f"Give a larger {keyword('n_resamples')}."
        raise InputError(f"No bootstrap sample left a row out. {remedy}")

    def training(split: int) -> Ints:
        return _drawn_rows(counts(bags[split]), unit_of_row)

    name, n_skipped = f"{n_bags:,} bootstrap samples, out of bag", n_bags - len(bags)
    note = f"Skipped {n_skipped:,} bootstrap samples that left no row out."
    return Splits.of(design.n_rows, tests, training, name, (note,) if n_skipped else ())


@kernel
def _drawn_rows(counts: Ints, unit_of_row: Ints) -> Ints:
    """Each row as often as its unit is counted. `np.repeat` is slower, and holds the GIL."""
    total = 0
    for unit in unit_of_row:
        total += counts[unit]
    rows, place = np.zeros(total + 1, np.intp), 0
    for row in range(len(unit_of_row)):  # one that is not counted is overwritten by the next
        rows[place] = row
        place += counts[unit_of_row[row]]
    for place in range(1, total):
        rows[place] = max(rows[place], rows[place - 1])
    return rows[:total]


def _turn_period(n_rows: int, n_bags: int, ample: int) -> int:
    """In how many bags a row gets one turn at being tested, to keep the predictions few enough."""
    crowding = n_rows * n_bags / ample
    # Every row gets two turns at least, so that one which comes too late does not leave it out.
    return max(min(math.ceil(crowding), n_bags // 2), 1) if _LEFT_OUT * crowding > 1 else 1


def _dealt(design: Design, n_splits: int, generator: np.random.Generator) -> Labels:
    """Each row's fold, from one deal of the units into `n_splits` folds."""
    count = design.n_units
    fold = np.empty(count, dtype=np.intp)
    turns = np.tile(np.arange(n_splits), count // n_splits + 1)[:count]
    fold[_dealing_order(design, n_splits, generator)] = turns
    return Labels(design.to_rows(fold), np.arange(n_splits))


def _dealing_order(design: Design, run: int, generator: np.random.Generator) -> Ints:
    """The units in a random order in which like follows like, so that dealing balances them.

    `run` is the number of folds that they will be dealt into.
    """
    order = generator.permutation(design.n_units)
    if design.strata is None and design.groups is None:
        return order
    classes, amount = _to_balance(design)
    if amount is not None:
        # Sorting alone would give the same folds every time, so shuffle each run of neighbours.
        order = order[np.lexsort((amount[order], classes.codes[order]))]
        order = order[np.argsort(np.arange(len(order)) // run + generator.random(len(order)))]
    return order[Labels(classes.codes[order], classes.levels).order]


def classes_of_units(design: Design) -> Labels:
    """The stratum that each unit counts for, when strata are shared out."""
    return _to_balance(design)[0]


def _to_balance(design: Design) -> tuple[Labels, Array | None]:
    """What to balance: a class of each unit, and within classes an amount."""
    strata, groups = design.strata, design.groups
    everyone = Labels(np.zeros(design.n_units, dtype=np.intp), np.zeros(1))
    if strata is None:
        return everyone, None if groups is None else groups.sizes
    has_many_values = strata.n_levels > min(_MOST_CLASSES, design.n_rows // 2)
    if has_many_values and strata.levels.dtype.kind in "iuf":
        ranks = np.bincount(groups.codes, strata.codes) / groups.sizes if groups else strata.codes
        return everyone, ranks
    if groups is None:
        return strata, None
    # A group counts for its rarest class, by how many rows of it it holds.
    rarity = np.argsort(np.argsort(strata.sizes, kind="stable"))[strata.codes]
    rarest = np.minimum.reduceat(rarity[groups.order], groups.bounds[:-1])
    return encode("classes", rarest), np.bincount(groups.codes, rarity == rarest[groups.codes])
