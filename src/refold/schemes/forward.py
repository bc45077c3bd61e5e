"""Splits in which training precedes testing, and equal times stay together."""

import numpy as np

from refold.data.design import Design
from refold.data.errors import InputError
from refold.data.labels import Labels
from refold.data.messages import keyword
from refold.data.types import Ints
from refold.schemes.folds import holdout_sizes, k_fold
from refold.schemes.splits import Splits

# Each split tests a fifth of a panel's groups. Like any number of folds it sets what is estimated,
# and 5 is the usual compromise (Hastie, Tibshirani and Friedman, 2009, section 7.10.1).
_PANEL_TURNS = 5


def refuse_time(design: Design, splitting: str) -> None:
    """Refuse a series, for a way of splitting that ignores time."""
    if design.is_series:
        raise InputError(
            f"{splitting} would train on the future, and {keyword('time')} is given. "
            "Use a number of folds, or Rolling."
        )


def refuse_crossed_in_time(design: Design) -> None:
    """Refuse crossed groups, for splits that go forward in time."""
    if design.is_crossed:
        raise InputError(
            f"{keyword('time')} cannot be combined with crossed groups. To forecast, give the "
            f"years as time and the other kind as groups: {keyword('groups', 'firm')}, "
            f"{keyword('time', 'year')}. Or leave out {keyword('time')}."
        )


def _times(design: Design) -> Labels:
    """The rows' times, which without `time` are their positions."""
    refuse_crossed_in_time(design)
    positions = np.arange(design.n_rows)
    return design.time or Labels(positions, positions)


def rolling(design: Design, n_splits: int, window: int | None, gap: int, seed: int) -> Splits:
    """Test on each of the last `n_splits` equal stretches of time."""
    count = _times(design).n_levels
    if count - gap <= n_splits:
        most = count - gap - 1
        raise InputError(
            f"There are {count:,} distinct times, too few for {n_splits:,} splits"
            + (f" with a gap of {gap:,}. " if gap else ". ")
            + (f"Use at most {most:,} splits." if most > 0 else "More times are needed.")
        )
    length = count // (n_splits + 1)
    if count - n_splits * length <= gap:
        length = (count - gap) // (n_splits + 1)
    starts = count - length * np.arange(n_splits, 0, -1)
    name = f"{n_splits:,} forward splits, {'sliding' if window else 'expanding'} window"
    return _forward(design, starts, length, window or count, gap, seed, name)


def last_stretch(design: Design, test_size: float, train_size: float | None, seed: int) -> Splits:
    """One split, which tests on the latest times."""
    count = _times(design).n_levels
    n_test, n_train = holdout_sizes(count, test_size, train_size)
    name = "a validation set of the latest times"
    return _forward(design, np.array([count - n_test]), n_test, n_train, 0, seed, name)


def later_half(splits: Splits) -> Splits:
    """The later half of some forward splits, which have the most to train on."""
    first = len(splits) // 2
    tests = [splits.test(split) for split in range(first, len(splits))]
    name = f"the last {len(tests):,} of {splits.name}" if first else splits.name
    return Splits.of(splits.n_rows, tests, lambda j: splits.train(first + j), name, splits.notes)


def _forward(
    design: Design, starts: Ints, length: int, window: int, gap: int, seed: int, name: str
) -> Splits:
    """Test on `length` times from each start, and train on `window` times, `gap` earlier.

    With groups, a split trains only on those that it does not test.
    """
    times = _times(design)

    def between(first: int, stop: int) -> Ints:
        return times.order[times.bounds[max(first, 0)] : times.bounds[stop]]

    def earlier(split: int) -> Ints:
        return between(starts[split] - gap - window, starts[split] - gap)

    tests = [np.sort(between(start, start + length)) for start in starts]
    if design.groups is None:
        return Splits.of(design.n_rows, tests, earlier, name)
    group, numbers = design.groups.codes, range(len(tests))

    def training(split: int) -> Ints:
        rows = earlier(split)
        return rows[~np.isin(group[rows], group[tests[split]])]

    if any(2 * len(training(split)) < len(earlier(split)) for split in numbers):
        # The groups run through time, as in a panel, so they take turns at being tested.
        for split, test in enumerate(tests):
            present = Design(len(test), groups=design.groups.take(test))
            n_turns = min(_PANEL_TURNS, present.n_units)
            if n_turns > 1:
                tests[split] = test[k_fold(present, n_turns, 1, seed).test(split % n_turns)]
    if not all(len(training(split)) for split in numbers):
        raise InputError(
            "With groups and time, a split has no earlier rows of other groups to train on. "
            "Leave out groups to forecast the same groups, or time to predict new ones."
        )
    note = "Each split trains on earlier rows of groups other than those it tests."
    return Splits.of(design.n_rows, tests, training, name, (note,))
