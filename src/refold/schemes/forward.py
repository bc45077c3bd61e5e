"""Splits in which training precedes testing, and equal times stay together."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from refold.data.design import Design
from refold.data.errors import InputError
from refold.data.labels import Labels, distinct
from refold.data.limits import STORED_VALUES, within_limit
from refold.data.messages import keyword
from refold.data.types import Ints
from refold.schemes.folds import holdout_sizes, k_fold
from refold.schemes.origins import Origin, RollingPlan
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


def rolling(design: Design, plan: RollingPlan, seed: int) -> Splits:
    """Train up to each of several origins, and test on the stretch of time that follows."""
    origins = plan.origins(_times(design))
    name = f"{plan.n_splits:,} forward splits, {'sliding' if plan.window else 'expanding'} window"
    splits = _forward(design, origins, seed, name)
    if plan.horizon is None and plan.step is None:
        return splits
    n_tested = len(distinct(np.concatenate([origin.tested for origin in origins])))
    mean_length = np.mean([len(origin.tested) for origin in origins])
    return replace(splits, n_horizons=round(n_tested / mean_length))


def last_stretch(design: Design, test_size: float, train_size: float | None, seed: int) -> Splits:
    """One split, which tests on the latest times."""
    count = _times(design).n_levels
    n_test, n_train = holdout_sizes(count, test_size, train_size)
    start = count - n_test
    origin = Origin.counted(range(start - n_train, start), range(start, count))
    return _forward(design, [origin], seed, "a validation set of the latest times")


def later_half(splits: Splits) -> Splits:
    """The later half of some forward splits, which have the most to train on."""
    first = len(splits) // 2
    tests = [splits.test(split) for split in range(first, len(splits))]
    name = f"the last {len(tests):,} of {splits.name}" if first else splits.name
    return Splits.of(splits.n_rows, tests, lambda j: splits.train(first + j), name, splits.notes)


def _forward(design: Design, origins: Sequence[Origin], seed: int, name: str) -> Splits:
    """The splits at these origins. With groups, each trains only on those that it does not test."""
    times = _times(design)

    def rows_at(positions: range) -> Ints:
        return times.order[times.bounds[positions.start] : times.bounds[positions.stop]]

    def earlier(split: int) -> Ints:
        return rows_at(origins[split].trained)

    def splits_of(training: Callable[[int], Ints], *notes: str) -> Splits:
        pairs = zip(origins, tests, strict=True)
        leads = [origin.leads[times.codes[test] - origin.tested.start] for origin, test in pairs]
        return Splits.of(design.n_rows, tests, training, name, notes, np.concatenate(leads))

    n_predictions = sum(len(rows_at(origin.tested)) for origin in origins)
    remedy = f"Use fewer splits, or a shorter {keyword('horizon')}."
    within_limit("The number of held-out predictions", n_predictions, STORED_VALUES, remedy)
    tests = [np.sort(rows_at(origin.tested)) for origin in origins]
    if design.groups is None:
        return splits_of(earlier)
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
    return splits_of(training, note)
