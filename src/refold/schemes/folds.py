"""Folds and validation sets of a design's units, for data that is not a series."""

from dataclasses import replace

import numpy as np

from refold.data.design import Design
from refold.data.errors import InputError
from refold.data.limits import STORED_VALUES, within_limit
from refold.data.messages import keyword
from refold.data.types import Ints
from refold.engine.streams import Stream
from refold.schemes.dealing import dealing_order, dealt
from refold.schemes.splits import Splits


def too_few(design: Design, purpose: str) -> InputError:
    """The error for a design with too few units to split."""
    count = design.n_units
    if design.groups is None:
        has = f"{keyword('X')} has {count:,} row"
    else:
        has = f"{keyword('groups')} has {count:,} distinct value"
    if count <= 1:
        return InputError(f"{has}, too few for {purpose}. At least 2 are needed.")
    remedy = f"Use {keyword('cv', count)} or {keyword('cv', 'loo')}."
    return InputError(f"{has}s, too few for {purpose}. {remedy}")


def k_fold(design: Design, n_splits: int, repeats: int, seed: int) -> Splits:
    """Balanced random folds, each of which is tested once in each repeat."""
    count = design.n_units
    # Each kind of crossed groups takes as many folds as it can.
    if count < (2 if design.is_crossed else n_splits):
        raise too_few(design, f"{n_splits:,} folds")
    check_stored(design.n_rows, repeats)
    if design.is_crossed:
        return _two_way_folds(design, n_splits, repeats, seed)
    tests, sizes = [], []
    for repeat in range(repeats):
        folds = dealt(design, n_splits, Stream(seed, "folds").generator(repeat))
        tests.append(folds.order)
        sizes.append(folds.sizes)
    bounds = np.cumsum(np.concatenate([[0], *sizes]))
    name = _repeated(f"{n_splits}-fold cross-validation", repeats)
    return Splits(design.n_rows, np.concatenate(tests), bounds, name=name)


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
        first, second = (dealt(way, n, generator) for way, n in zip(ways, counts, strict=True))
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
    if design.n_units < 2:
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
    check_stored(design.n_rows, repeats)

    def rows(units: Ints) -> Ints:
        return np.flatnonzero(design.to_rows(np.bincount(units, minlength=count) > 0))

    tests, trains = [], []
    for repeat in range(repeats):
        generator = Stream(seed, "holdout").generator(repeat)
        order = dealing_order(design, max(2, count // n_test), generator)
        tested = _evenly(count, n_test, generator)
        tests.append(rows(order[tested]))
        if n_test + n_train < count:
            rest = np.delete(order, tested)
            trains.append(rows(rest[_evenly(len(rest), n_train, generator)]))
    name = _repeated("a validation set", repeats)
    return Splits.of(design.n_rows, tests, trains.__getitem__ if trains else None, name)


def check_stored(n_rows: int, repeats: int) -> None:
    """Refuse splits whose test rows would not fit in memory."""
    within_limit("Rows × repeats", n_rows * repeats, STORED_VALUES, "Use fewer repeats.")


def _repeated(name: str, repeats: int) -> str:
    return name if repeats == 1 else f"{name}, repeated {repeats:,} times"


def _evenly(count: int, chosen: int, generator: np.random.Generator) -> Ints:
    """Evenly spaced positions in `range(count)`, from a random start."""
    return (np.arange(chosen) * count + generator.integers(count)) // chosen
