"""Splits that refold did not make: those of another library's splitter, or a user's list."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from refold.data.dataset import Dataset
from refold.data.design import Design
from refold.data.errors import InputError, as_given, shown
from refold.data.labels import Labels
from refold.data.limits import STORED_VALUES, within_limit
from refold.data.messages import keyword, row_numbers
from refold.data.types import Ints
from refold.schemes.splits import Splits

Pair = tuple[Ints, Ints]  # training rows and test rows

# scikit-learn's splitters that know only rows. Handed groups or times as rows, they suit those.
_OF_ROWS = {
    *("KFold", "StratifiedKFold", "RepeatedKFold", "RepeatedStratifiedKFold"),
    *("ShuffleSplit", "StratifiedShuffleSplit", "LeaveOneOut", "LeavePOut", "TimeSeriesSplit"),
}


def from_splitter(splitter: Any, data: Dataset, design: Design) -> Splits:
    """The splits of a splitter with scikit-learn's interface, checked against the design."""
    return _checked(_splitter_pairs(splitter, data, design), data, type(splitter).__name__)


def from_pairs(pairs: Iterable[Any], data: Dataset) -> Splits:
    """A user's (train, test) pairs, checked against the design."""
    return _checked(_given_pairs(pairs, data), data, "given splits")


def _splitter_pairs(splitter: Any, data: Dataset, design: Design) -> Iterable[Pair]:
    units = design.held_out_units
    y = data.y if data.design.strata is None else data.design.strata.codes
    try:
        if type(splitter).__name__ == "PredefinedSplit":
            yield from _given_pairs(splitter.split(), data)
        elif units is not None and type(splitter).__name__ in _OF_ROWS:
            firsts = units.order[units.bounds[:-1]]
            for train, test in splitter.split(firsts, y[firsts]):
                yield _rows_of(units, train), _rows_of(units, test)
        else:
            groups = None if design.groups is None else design.groups.codes
            yield from splitter.split(data.X, y, groups)
    except ValueError as error:
        raise InputError(f"{as_given('cv', splitter)} cannot split this data: {error}") from error


def _rows_of(units: Labels, chosen: Ints) -> Ints:
    return units.order[np.isin(units.codes, chosen)[units.order]]


def _given_pairs(pairs: Iterable[Any], data: Dataset) -> Iterable[Pair]:
    """The pairs as positions among the kept rows. Users count the rows as they gave them."""
    position = np.full(data.n_given, -1)
    position[slice(None) if data.kept is None else data.kept] = np.arange(len(data.y))
    for number, pair in enumerate(pairs):
        try:
            train, test = (position[np.asarray(rows)] for rows in pair)
            if train.ndim != 1 or test.ndim != 1:
                raise ValueError
        except (IndexError, TypeError, ValueError):
            raise InputError(
                f"Split {number} of cv is {shown(pair)}. Give a (train, test) pair of lists of "
                f"row numbers from 0 to {data.n_given - 1:,}."
            ) from None
        yield train[train >= 0], test[test >= 0]


def _checked(pairs: Iterable[Pair], data: Dataset, name: str) -> Splits:
    """The pairs as `Splits`, unless one leaks or they are too large to store."""
    n_rows, stored = data.design.n_rows, 0
    tests: list[Ints] = []
    trains: dict[int, Ints] = {}  # only those that are not simply the other rows
    for train, test in pairs:
        uses = np.bincount(train, minlength=n_rows)
        if fault := _fault(train, test, uses, data.design):
            raise InputError(
                f"Split {len(tests)} of cv ({name}) {fault}. "
                "Give a number of folds instead, and refold makes valid splits."
            )
        uses[test] = 1
        if (uses != 1).any():
            trains[len(tests)] = train
        stored += len(test) + len(trains.get(len(tests), ()))
        within_limit("The size of cv's splits", stored, STORED_VALUES, "Use fewer splits.")
        tests.append(np.sort(test))
    if not tests:
        raise InputError(
            f"{keyword('cv')} has no splits. If it is a generator, it was used up: give a list."
        )
    splits = Splits.of(n_rows, tests, name=name)
    if not trains:
        return splits
    return replace(splits, training=lambda j: trains[j] if j in trains else splits.train(j))


def _fault(train: Ints, test: Ints, uses: Ints, design: Design) -> str | None:
    """What is wrong with a split, if anything. `uses` counts each row in `train`."""
    if not (len(train) and len(test)):
        return f"has no {'test' if len(train) else 'training'} rows"
    if uses[test].any():
        return f"trains and tests on {row_numbers(test[uses[test] > 0][:1])}"
    for groups in design.groupings:
        shared = groups.codes[test][np.isin(groups.codes[test], groups.codes[train])]
        if len(shared):
            return f"trains and tests on the group {shown(groups.levels[shared[0]])}"
    time = design.time
    if time is not None and time.codes[train].max() >= time.codes[test].min():
        return "trains on times that are not before those it tests"
    return None
