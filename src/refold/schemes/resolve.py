"""Any value of `cv` as splits that respect the design."""

from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, get_args

import numpy as np

from refold.data.choices import CVName, OutOfBagName
from refold.data.dataset import Dataset
from refold.data.design import Design
from refold.data.errors import InputError, as_given, fraction, one_of, shown, whole_number
from refold.data.labels import encode
from refold.data.limits import STORED_VALUES, within_limit
from refold.data.messages import keyword, row_numbers
from refold.data.types import Ints
from refold.schemes import folds, forward
from refold.schemes.base_splitter import Splitter
from refold.schemes.splits import Splits
from refold.schemes.splitters import Holdout, KFold, LeaveOneOut, Rolling

Pair = tuple[Ints, Ints]  # training rows and test rows

_N_BAGS = 200

# Splitters that need not train on the future.
_FORWARD = {"Rolling", "Holdout", "TimeSeriesSplit", "PredefinedSplit"}
# scikit-learn's splitters that know only rows. Handed groups or times as rows, they suit those.
_OF_ROWS = {
    *("KFold", "StratifiedKFold", "RepeatedKFold", "RepeatedStratifiedKFold"),
    *("ShuffleSplit", "StratifiedShuffleSplit", "LeaveOneOut", "LeavePOut", "TimeSeriesSplit"),
}


def resolve_splits(
    cv: Any,
    data: Dataset,
    seed: int,
    *,
    stratify: bool = False,
    inner: bool = False,
    n_bags: int | None = None,
    is_rough: bool = False,
) -> Splits:
    """The splits that `cv` asks for.

    `stratify` makes the target the strata, unless the design has some. An `inner` loop's `cv` is
    first adapted to the design. `is_rough` is as `folds.out_of_bag` takes it.
    """
    design = data.design
    if design.is_series:
        forward.refuse_crossed_in_time(design)
    if design.crossed is not None and design.crossed.n_levels == 1:  # as a training set may have
        design = replace(design, crossed=None)
        data = replace(data, design=design)
    cv = adapted(cv, design) if inner else cv
    if stratify and design.strata is None:
        design = replace(design, strata=encode("y", data.y))
    if isinstance(cv, str) and one_of("cv", cv, get_args(CVName)) in get_args(OutOfBagName):
        forward.refuse_time(design, as_given("cv", cv))
        return folds.out_of_bag(design, n_bags or _N_BAGS, seed, is_rough)
    if isinstance(cv, str):
        if design.is_crossed:
            folds.refuse_crossed(design, as_given("cv", cv))
        if cv == "gcv" and design.groups is not None:
            remedy = f"Use {keyword('cv', 'loo')} or a number."
            raise InputError(f"{keyword('cv', 'gcv')} cannot keep groups whole. {remedy}")
        cv = LeaveOneOut()
    elif isinstance(cv, Integral):
        cv = KFold(whole_number("cv", cv, 2))
    elif isinstance(cv, Real):
        cv = Holdout(fraction("cv", cv, example=0.2))
    if isinstance(cv, Splitter):
        return cv.splits(design, seed)
    if hasattr(cv, "split") and not isinstance(cv, type):
        pairs = _splitter_pairs(seeded_splitter(cv, seed), data, design)
        return _checked(pairs, data, type(cv).__name__)
    if isinstance(cv, Iterable):
        return _checked(_given_pairs(cv, data), data, "given splits")
    raise InputError(
        f"{as_given('cv', cv)} is not allowed. Give a number of folds, a fraction to hold out, "
        '"loo", "gcv", "oob", a splitter such as KFold(5), or a list of (train, test) rows.'
    )


def adapted(cv: Any, design: Design) -> Any:
    """An inner loop's `cv`, changed to suit a design that was not known when it was chosen."""
    word = cv if isinstance(cv, str) and cv in get_args(CVName) else None
    is_splitter = hasattr(cv, "get_n_splits")
    leaks_time = design.is_series and (word or (is_splitter and type(cv).__name__ not in _FORWARD))
    leaks_crossed = design.is_crossed and not isinstance(cv, Integral | KFold | list | tuple)
    if leaks_time or leaks_crossed:
        cv = max(getattr(cv, "n_splits", 5), 2)
    elif design.groups and word == "gcv":
        return "loo"
    if not isinstance(cv, Integral) or int(cv) < 2:
        return cv
    if design.time:  # the first time is only ever trained on
        return Rolling(min(int(cv), max(design.time.n_levels - 1, 1)))
    return min(int(cv), max(design.n_units, 2))


def seeded_splitter(splitter: Any, seed: int) -> Any:
    """The splitter, or a copy with this seed if it shuffles and has none."""
    if isinstance(splitter, KFold | Holdout) and splitter.rng is None:
        return replace(splitter, rng=seed)
    if getattr(splitter, "random_state", 0) is None and getattr(splitter, "shuffle", True):
        splitter = copy(splitter)
        splitter.random_state = seed % 2**32
    return splitter


def _splitter_pairs(splitter: Any, data: Dataset, design: Design) -> Iterable[Pair]:
    """The pairs of a splitter with scikit-learn's interface."""
    units = design.held_out_units
    y = data.y if data.design.strata is None else data.design.strata.codes
    try:
        if type(splitter).__name__ == "PredefinedSplit":
            yield from _given_pairs(splitter.split(), data)
        elif units is not None and type(splitter).__name__ in _OF_ROWS:
            firsts = units.order[units.bounds[:-1]]
            codes = units.codes[units.order]
            for train, test in splitter.split(firsts, y[firsts]):
                yield units.order[np.isin(codes, train)], units.order[np.isin(codes, test)]
        else:
            groups = None if design.groups is None else design.groups.codes
            yield from splitter.split(data.X, y, groups)
    except ValueError as error:
        raise InputError(f"{as_given('cv', splitter)} cannot split this data: {error}") from error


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
