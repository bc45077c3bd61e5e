"""Any value of `cv` as splits that respect the design."""

from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, get_args

from refold.data.choices import CVName, OutOfBagName
from refold.data.dataset import Dataset
from refold.data.design import Design
from refold.data.errors import InputError, as_given, fraction, one_of, whole_number
from refold.data.labels import encode
from refold.data.messages import keyword
from refold.schemes import folds, forward
from refold.schemes.base_splitter import Splitter
from refold.schemes.given_splits import from_pairs, from_splitter
from refold.schemes.splits import Splits
from refold.schemes.splitters import Holdout, KFold, LeaveOneOut, Rolling

OUT_OF_BAG = get_args(OutOfBagName)
N_BAGS = 200

# Splitters that need not train on the future.
_FORWARD = {"Rolling", "Holdout", "TimeSeriesSplit", "PredefinedSplit"}


def resolve_splits(
    cv: Any,
    data: Dataset,
    seed: int,
    *,
    stratify: bool = False,
    inner: bool = False,
    n_bags: int | None = None,
) -> Splits:
    """The splits that `cv` asks for.

    `stratify` makes the target the strata, unless the design has some. An `inner` loop's `cv` is
    first adapted to the design.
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
    if isinstance(cv, str) and one_of("cv", cv, get_args(CVName)) in OUT_OF_BAG:
        forward.refuse_time(design, as_given("cv", cv))
        return folds.out_of_bag(design, n_bags or N_BAGS, seed)
    if isinstance(cv, str):
        folds.refuse_crossed(design, as_given("cv", cv))
        if cv == "gcv" and design.groups is not None:
            raise InputError(
                f"{keyword('cv', 'gcv')} cannot keep groups whole. Use {keyword('cv', 'loo')} or "
                "a number."
            )
        cv = LeaveOneOut()
    elif isinstance(cv, Integral):
        cv = KFold(whole_number("cv", cv, 2))
    elif isinstance(cv, Real):
        cv = Holdout(fraction("cv", cv, example=0.2))
    if isinstance(cv, Splitter):
        return cv.splits(design, seed)
    if hasattr(cv, "split") and not isinstance(cv, type):
        return from_splitter(seeded_splitter(cv, seed), data, design)
    if isinstance(cv, Iterable):
        return from_pairs(cv, data)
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
