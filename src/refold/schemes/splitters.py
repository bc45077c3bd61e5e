"""The public splitters, which work in refold and in scikit-learn."""

from dataclasses import dataclass
from datetime import timedelta
from numbers import Integral
from typing import Any

from refold.data.containers import is_pandas
from refold.data.design import Design
from refold.data.durations import count_or_duration
from refold.data.errors import InputError, fraction, whole_number
from refold.data.keywords import checks_settings
from refold.data.messages import keyword
from refold.data.types import ColumnLike, Container
from refold.engine.streams import Seed
from refold.schemes import folds, forward
from refold.schemes.base_splitter import Splitter
from refold.schemes.origins import RollingPlan
from refold.schemes.splits import Splits


@checks_settings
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
        return forward.rolling(design, RollingPlan(self.n_splits), seed)


@checks_settings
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


@checks_settings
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


@checks_settings
@dataclass(frozen=True, repr=False)
class Rolling(Splitter):
    """Splits that train on the past, and test on the stretch of time that follows.

    It serves as `cv` in refold and in scikit-learn.

    Parameters
    ----------
    n_splits : int, default 5
        The number of stretches to test on.
    window : int or duration, optional
        How much of the latest past to train on. By default, all.
    gap : int or duration, default 0
        How much to leave out between training and testing.
    horizon : int or duration, optional
        How far ahead each split tests. By default it is `step`, or else the times are cut into
        `n_splits` + 1 equal stretches.
    step : int or duration, optional
        How far each split lies after the one before. By default it is `horizon`.

    Notes
    -----
    This is evaluation on a rolling origin [1]_. The times are `time`, or else a pandas index of
    dates, or else the order of the rows. Equal times stay together, and the last split tests up to
    the latest.

    A whole number counts distinct times. A duration needs dates, and is a `timedelta` or a text
    such as "30min", "12h", "28D", "4W", "3M" (months), "1Q" or "1Y". A split that would fall into a
    hole in the data is skipped, and an earlier one is taken instead.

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
    >>> for train, test in refold.Rolling(2, window=2, horizon=3, step=1).split(list(range(8))):
    ...     print(train, test)
    [2 3] [4 5 6]
    [3 4] [5 6 7]
    """

    n_splits: int = 5
    window: int | str | timedelta | None = None
    gap: int | str | timedelta = 0
    horizon: int | str | timedelta | None = None
    step: int | str | timedelta | None = None

    def __post_init__(self) -> None:
        self._plan()  # refuses bad settings now
        super().__post_init__()

    def _plan(self) -> RollingPlan:
        given = {"window": self.window, "horizon": self.horizon, "step": self.step}
        spans = {k: count_or_duration(k, span, 1) for k, span in given.items() if span is not None}
        gap = count_or_duration("gap", self.gap, 0)
        return RollingPlan(whole_number("n_splits", self.n_splits, 1), gap=gap, **spans)

    def _splits(self, design: Design, seed: int) -> Splits:
        return forward.rolling(design, self._plan(), seed)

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
