"""The public splitters, which work in refold and in scikit-learn."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, fields
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from refold.data.containers import accept, as_array, is_pandas
from refold.data.design import Design, resolve_design
from refold.data.errors import InputError, fraction, whole_number
from refold.data.roles import role_column
from refold.data.types import ColumnLike, Container, Ints
from refold.engine.streams import Seed, resolve_seed
from refold.plots.splits import plot_splits
from refold.schemes import folds, forward
from refold.schemes.splits import Splits

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False)
class Splitter(ABC):
    """`groups`, `strata` and `time` are arguments of `split`, or of the verb that is given `cv`."""

    def __post_init__(self) -> None:
        # Drawn now, so that copies and repeated calls split alike.
        object.__setattr__(self, "_seed", resolve_seed(getattr(self, "rng", 0)))

    @abstractmethod
    def _splits(self, design: Design, seed: int) -> Splits: ...

    def splits(self, design: Design, seed: int | None = None) -> Splits:
        """The splits of a design. `seed` serves unless the splitter was given its own `rng`."""
        refuse_crossed_in_time(design, forward=isinstance(self, Rolling))
        if seed is None or getattr(self, "rng", None) is not None:
            seed = vars(self)["_seed"]
        return self._splits(design, seed)

    def split(
        self,
        X: Container,
        y: ColumnLike = None,
        groups: ColumnLike = None,
        *,
        strata: ColumnLike = "auto",
        time: ColumnLike = None,
    ) -> Iterator[tuple[Ints, Ints]]:
        """The (train, test) rows of each split. By default, a `y` of classes is the strata."""
        splits = self.splits(self._design(X, y, groups, strata, time))
        return ((splits.train(split), splits.test(split)) for split in range(len(splits)))

    def get_n_splits(
        self, X: Container = None, y: ColumnLike = None, groups: ColumnLike = None, **_: Any
    ) -> int:
        return getattr(self, "n_splits", 1) * getattr(self, "repeats", 1)

    def get_metadata_routing(self) -> Any:
        """Ask scikit-learn for the design, when its metadata routing is on."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        for role in ("groups", "strata", "time"):
            request.split.add_request(param=role, alias=True)
        return request

    def plot(
        self,
        X: Container,
        y: ColumnLike = None,
        groups: ColumnLike = None,
        *,
        strata: ColumnLike = "auto",
        time: ColumnLike = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw which rows each split trains and tests on."""
        design = self._design(X, y, groups, strata, time)
        splits = self.splits(design)
        sorts = {"time": design.time, "group": design.groups, "stratum": design.strata}
        by, labels = next(((k, v) for k, v in sorts.items() if v is not None), ("", None))
        order = np.arange(design.n_rows) if labels is None else labels.order
        return plot_splits(splits.train, splits.test, len(splits), order, by, repr(self), ax)

    def _design(
        self, X: Container, y: ColumnLike, groups: ColumnLike, strata: ColumnLike, time: ColumnLike
    ) -> Design:
        X = accept("X", X)
        if is_auto(strata):
            strata = y if y is not None and _holds_classes(role_column(X, "y", y)[1]) else None
        time = self.default_time(X) if time is None else time
        return resolve_design(X, {}, {"groups": groups, "strata": strata, "time": time}, "raise")[0]

    def default_time(self, X: Container) -> ColumnLike:
        """The times to go by when none are given."""
        return None

    def __repr__(self) -> str:
        settings = [(field, getattr(self, field.name)) for field in fields(self)]
        changed = [f"{f.name}={v!r}" for f, v in settings[1:] if v != f.default]
        return f"{type(self).__name__}({', '.join([repr(v) for _, v in settings[:1]] + changed)})"


@dataclass(frozen=True, repr=False)
class KFold(Splitter):
    """Shuffled folds, each tested once in every repeat. With `time`, this is `Rolling`.

    Two kinds of groups that cross are each dealt into `n_splits` folds, and each pair is a split.
    """

    n_splits: int = 10
    repeats: int = 1
    rng: Seed = None

    def __post_init__(self) -> None:
        whole_number("n_splits", self.n_splits, 2)
        whole_number("repeats", self.repeats, 1)
        super().__post_init__()

    def _splits(self, design: Design, seed: int) -> Splits:
        if design.time is None:
            return folds.k_fold(design, self.n_splits, self.repeats, seed)
        _only_once(self.repeats)
        return forward.rolling(design, self.n_splits, None, 0, seed)


@dataclass(frozen=True, repr=False)
class Holdout(Splitter):
    """A validation set: random, or with `time` the latest. Sizes are fractions or counts."""

    test_size: float = 0.2
    train_size: float | None = None
    repeats: int = 1
    rng: Seed = None

    def __post_init__(self) -> None:
        _check_size("test_size", self.test_size)
        if self.train_size is not None:
            _check_size("train_size", self.train_size)
            if max(self.test_size, self.train_size) < 1 < self.test_size + self.train_size - 1e-9:
                raise InputError("test_size and train_size add up to more than 1. Lower one.")
        whole_number("repeats", self.repeats, 1)
        super().__post_init__()

    def _splits(self, design: Design, seed: int) -> Splits:
        if design.time is None:
            return folds.holdout(design, self.test_size, self.train_size, self.repeats, seed)
        _only_once(self.repeats)
        return forward.last_stretch(design, self.test_size, self.train_size, seed)


@dataclass(frozen=True, repr=False)
class LeaveOneOut(Splitter):
    """Test each row, or each group, on a fit to all the others."""

    def _splits(self, design: Design, seed: int) -> Splits:
        refuse_time(design, "Leave-one-out")
        return folds.leave_one_out(design)

    def get_n_splits(
        self, X: Container = None, y: ColumnLike = None, groups: ColumnLike = None, **_: Any
    ) -> int:
        return folds.n_units(self._design(X, None, groups, None, None))


@dataclass(frozen=True, repr=False)
class Rolling(Splitter):
    """Train on the past and test on the stretch that follows, `n_splits` times.

    Training takes the last `window` distinct times (by default all) that end `gap` times before
    the test. The times are `time`, or else a pandas index of dates, or else the row order.
    """

    n_splits: int = 5
    window: int | None = None
    gap: int = 0

    def __post_init__(self) -> None:
        whole_number("n_splits", self.n_splits, 1)
        whole_number("gap", self.gap, 0)
        if self.window is not None:
            whole_number("window", self.window, 1)
        super().__post_init__()

    def _splits(self, design: Design, seed: int) -> Splits:
        return forward.rolling(design, self.n_splits, self.window, self.gap, seed)

    def default_time(self, X: Container) -> ColumnLike:
        return date_index(X)


def date_index(X: Container) -> ColumnLike:
    """The index of a pandas input as a column, if it holds dates."""
    dated = is_pandas(X) and X.index.inferred_type in ("datetime64", "datetime", "date", "period")
    return X.index.to_series() if dated else None


def is_auto(strata: ColumnLike) -> bool:
    return isinstance(strata, str) and strata == "auto"


def refuse_time(design: Design, scheme: str) -> None:
    if design.time is not None:
        raise InputError(
            f"{scheme} would train on the future, and time is given. "
            "Use a number of folds, or Rolling."
        )


def refuse_crossed_in_time(design: Design, forward: bool = False) -> None:
    """`forward` splits go by the order of the rows when there is no `time`."""
    if design.crossed is not None and (forward or design.time is not None):
        raise InputError(
            "time cannot be combined with crossed groups. To forecast, give the years as time "
            'and the other kind as groups: groups="firm", time="year". Or leave out time.'
        )


def _holds_classes(y: Container) -> bool:
    cells = as_array("y", y)
    if cells.ndim != 1 or cells.dtype.kind != "f":
        return cells.ndim == 1
    return bool((cells == cells.round()).all())


def _only_once(repeats: int) -> None:
    if repeats > 1:
        raise InputError(f"repeats={repeats} cannot serve with time, which fixes the splits.")


def _check_size(argument: str, size: object) -> None:
    if isinstance(size, Integral):
        whole_number(argument, size, 1)
    else:
        fraction(argument, size, example=0.2)
