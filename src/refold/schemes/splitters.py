"""The public splitters, which work in refold and in scikit-learn."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any

import numpy as np

from refold.data.containers import accept, as_array, is_pandas
from refold.data.design import Design, resolve_design
from refold.data.errors import InputError, fraction, whole_number
from refold.data.messages import keyword
from refold.data.roles import role_column
from refold.data.types import ColumnLike, Container, Ints
from refold.engine.streams import Seed, resolve_seed
from refold.plots.canvas import Axes
from refold.plots.splits import plot_splits
from refold.schemes import folds, forward
from refold.schemes.splits import Splits


@dataclass(frozen=True, repr=False)
class Splitter(ABC):
    """A rule for splitting rows. A subclass holds its settings, and defines `_splits`.

    `groups`, `strata` and `time` are arguments of `split`, or of the verb that is given `cv`.
    """

    def __post_init__(self) -> None:
        # Drawn now, so that copies and repeated calls split alike.
        object.__setattr__(self, "_seed", resolve_seed(getattr(self, "rng", 0)))

    @abstractmethod
    def _splits(self, design: Design, seed: int) -> Splits: ...

    def splits(self, design: Design, seed: int | None = None) -> Splits:
        """Split a design that has already been read, as refold's functions do.

        Parameters
        ----------
        design : Design
            The number of rows, and their groups, strata and times.
        seed : int, optional
            The seed, unless the splitter was given an `rng`.

        Returns
        -------
        Splits
            The training and test rows of every split.
        """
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
        """Give the training and test rows of each split.

        Parameters
        ----------
        X : frame or array
            The rows to split.
        y : column name or array, optional
            The target, which matters only as the default for `strata`.
        groups : column name, array or list of them, optional
            Units that are never on both sides of a split.
        strata : column name, array, list of them, "auto" or None, default "auto"
            What to share out among the splits. "auto" takes `y` if it holds classes.
        time : column name or array, optional
            Training precedes testing in each split.

        Returns
        -------
        iterator of (array, array)
            For each split, the positions of its training rows and of its test rows.
        """
        splits = self.splits(self._design(X, y, groups, strata, time))
        return ((splits.train(split), splits.test(split)) for split in range(len(splits)))

    def get_n_splits(
        self, X: Container = None, y: ColumnLike = None, groups: ColumnLike = None, **_: Any
    ) -> int:
        """Count the splits that the settings ask for.

        Parameters
        ----------
        X, y, groups : optional
            Not used. scikit-learn passes them.

        Returns
        -------
        int
            The number of splits, over all the repeats.
        """
        return getattr(self, "n_splits", 1) * getattr(self, "repeats", 1)

    def get_metadata_routing(self) -> Any:
        """Ask scikit-learn for the design, when its metadata routing is on.

        Returns
        -------
        MetadataRequest
            A request that `split` be given `groups`, `strata` and `time`.
        """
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
        ax: Axes | None = None,
    ) -> Axes:
        """Draw which rows each split trains and tests on.

        Parameters
        ----------
        X : frame or array
            The rows to split.
        y : column name or array, optional
            The target, which matters only as the default for `strata`.
        groups : column name, array or list of them, optional
            Units that are never on both sides of a split.
        strata : column name, array, list of them, "auto" or None, default "auto"
            What to share out among the splits. "auto" takes `y` if it holds classes.
        time : column name or array, optional
            Training precedes testing in each split.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        design = self._design(X, y, groups, strata, time)
        splits = self.splits(design)
        labels = design.held_out_units or design.strata
        by = "time" if design.time else "group" if design.groups else "stratum" if labels else ""
        order = np.arange(design.n_rows) if labels is None else labels.order
        return plot_splits(splits.train, splits.test, len(splits), order, by, repr(self), ax)

    def _design(
        self, X: Container, y: ColumnLike, groups: ColumnLike, strata: ColumnLike, time: ColumnLike
    ) -> Design:
        X = accept("X", X)
        if is_auto(strata):
            strata = y if y is not None and _holds_classes(role_column(X, "y", y)[1]) else None
        time = self._default_time(X) if time is None else time
        return resolve_design(X, {}, {"groups": groups, "strata": strata, "time": time}, "raise")[0]

    def _default_time(self, X: Container) -> ColumnLike:
        """The times to go by when none are given."""
        return None

    def __repr__(self) -> str:
        """The first setting, and by name any others that differ from their defaults."""
        settings = []
        for position, field in enumerate(fields(self)):
            value = getattr(self, field.name)
            if position == 0:
                settings.append(repr(value))
            elif value != field.default:
                settings.append(f"{field.name}={value!r}")
        return f"{type(self).__name__}({', '.join(settings)})"


def is_auto(strata: ColumnLike) -> bool:
    return isinstance(strata, str) and strata == "auto"


def _holds_classes(y: Container) -> bool:
    """Whether y is one column of labels or whole numbers."""
    cells = as_array("y", y)
    return cells.ndim == 1 and (cells.dtype.kind != "f" or bool((cells == cells.round()).all()))


@dataclass(frozen=True, repr=False)
class KFold(Splitter):
    """Shuffled folds, each of which is tested once on a fit to the others.

    It serves as `cv` in refold and in scikit-learn.

    Parameters
    ----------
    n_splits : int, default 10
        The number of folds.
    repeats : int, default 1
        How many times the rows are dealt into folds afresh.
    rng : int or numpy.random.Generator, optional
        The seed. Without it, that of the refold function serves, or else one that is drawn when the
        splitter is made, so that repeated calls split alike.

    Notes
    -----
    Groups stay whole, and strata are shared out among the folds. With `time`, this is `Rolling`.
    Two kinds of groups that cross are each dealt into `n_splits` folds, and each pair of folds is a
    split [1]_.

    References
    ----------
    .. [1] Chiang, H. D., Kato, K., Ma, Y. and Sasaki, Y. (2022). Multiway cluster robust
       double/debiased machine learning. Journal of Business & Economic Statistics 40.

    Examples
    --------
    >>> import refold
    >>> [len(test) for train, test in refold.KFold(3, rng=0).split(list(range(12)))]
    [4, 4, 4]
    """

    n_splits: int = 10
    repeats: int = 1
    rng: Seed = None

    def __post_init__(self) -> None:
        whole_number("n_splits", self.n_splits, 2)
        whole_number("repeats", self.repeats, 1)
        super().__post_init__()

    def _splits(self, design: Design, seed: int) -> Splits:
        if not design.is_series:
            return folds.k_fold(design, self.n_splits, self.repeats, seed)
        _only_once(self.repeats)
        return forward.rolling(design, self.n_splits, None, 0, seed)


@dataclass(frozen=True, repr=False)
class Holdout(Splitter):
    """A single validation set, which is random or, with `time`, the latest rows.

    It serves as `cv` in refold and in scikit-learn.

    Parameters
    ----------
    test_size : float or int, default 0.2
        The size of the validation set, as a fraction or a count of the rows, groups or times.
    train_size : float or int, optional
        The size of the training set. By default it is all the rest.
    repeats : int, default 1
        How many random splits to make. With `time` there can be only one.
    rng : int or numpy.random.Generator, optional
        The seed. Without it, that of the refold function serves, or else one that is drawn when the
        splitter is made, so that repeated calls split alike.

    Examples
    --------
    >>> import refold
    >>> train, test = next(refold.Holdout(0.2, rng=0).split(list(range(10))))
    >>> len(train), len(test)
    (8, 2)
    """

    test_size: float = 0.2
    train_size: float | None = None
    repeats: int = 1
    rng: Seed = None

    def __post_init__(self) -> None:
        _check_size("test_size", self.test_size)
        if self.train_size is not None:
            _check_size("train_size", self.train_size)
            if max(self.test_size, self.train_size) < 1 < self.test_size + self.train_size - 1e-9:
                sizes = f"{keyword('test_size')} and {keyword('train_size')}"
                raise InputError(f"{sizes} add up to more than 1. Lower one.")
        whole_number("repeats", self.repeats, 1)
        super().__post_init__()

    def _splits(self, design: Design, seed: int) -> Splits:
        if not design.is_series:
            return folds.holdout(design, self.test_size, self.train_size, self.repeats, seed)
        _only_once(self.repeats)
        return forward.last_stretch(design, self.test_size, self.train_size, seed)


@dataclass(frozen=True, repr=False)
class LeaveOneOut(Splitter):
    """Splits that test each row, or each group, on a fit to all the others.

    It serves as `cv` in refold, where "loo" means the same, and in scikit-learn. It refuses `time`,
    since it would train on the future.

    Examples
    --------
    >>> import refold
    >>> splits = refold.LeaveOneOut().split([5, 6, 7, 8], groups=["a", "a", "b", "c"])
    >>> [test.tolist() for train, test in splits]
    [[0, 1], [2], [3]]
    """

    def _splits(self, design: Design, seed: int) -> Splits:
        forward.refuse_time(design, "Leave-one-out")
        return folds.leave_one_out(design)

    def get_n_splits(
        self, X: Container = None, y: ColumnLike = None, groups: ColumnLike = None, **_: Any
    ) -> int:
        """Count the splits.

        Parameters
        ----------
        X : frame or array
            The rows to split.
        y : optional
            Not used. scikit-learn passes it.
        groups : column name, array or list of them, optional
            Units that are left out whole.

        Returns
        -------
        int
            The number of rows, or of groups.
        """
        return self._design(X, None, groups, None, None).n_units


@dataclass(frozen=True, repr=False)
class Rolling(Splitter):
    """Splits that train on the past, and test on the stretch of time that follows.

    It serves as `cv` in refold and in scikit-learn.

    Parameters
    ----------
    n_splits : int, default 5
        The number of stretches to test on.
    window : int, optional
        How many of the latest distinct times to train on. By default, all.
    gap : int, default 0
        How many distinct times to leave out between training and testing.

    Notes
    -----
    This is evaluation on a rolling origin [1]_. The times are `time`, or else a pandas index of
    dates, or else the order of the rows. Equal times stay together.

    References
    ----------
    .. [1] Tashman, L. J. (2000). Out-of-sample tests of forecasting accuracy. International Journal
       of Forecasting 16.

    Examples
    --------
    >>> import refold
    >>> for train, test in refold.Rolling(2).split(list(range(6))):
    ...     print(train, test)
    [0 1] [2 3]
    [0 1 2 3] [4 5]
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

    def _default_time(self, X: Container) -> ColumnLike:
        return date_index(X)


def _only_once(repeats: int) -> None:
    if repeats > 1:
        given = keyword("repeats", repeats)
        raise InputError(f"{given} cannot serve with {keyword('time')}, which fixes the splits.")


def _check_size(argument: str, size: object) -> None:
    if isinstance(size, Integral):
        whole_number(argument, size, 1)
    else:
        fraction(argument, size, example=0.2)


def date_index(X: Container) -> ColumnLike:
    """The index of a pandas input as a column, if it holds dates."""
    dated = is_pandas(X) and X.index.inferred_type in ("datetime64", "datetime", "date", "period")
    return X.index.to_series() if dated else None
