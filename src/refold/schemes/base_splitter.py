"""What every public splitter can do, in refold and in scikit-learn."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from refold.data.containers import accept, as_array
from refold.data.design import Design, resolve_design
from refold.data.keywords import checks_keywords
from refold.data.roles import role_column
from refold.data.types import ColumnLike, Container, Ints
from refold.engine.streams import resolve_seed
from refold.plots.canvas import Axes
from refold.plots.splits import plot_splits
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

    @checks_keywords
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
        """Draw which rows each split trains and tests on. With `time`, the axis shows the times.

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
        rows = splits.train, splits.test, len(splits), order
        return plot_splits(*rows, by, repr(self), ax, design.time)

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
