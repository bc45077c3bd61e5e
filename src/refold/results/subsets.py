"""The result of `best_subset`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from refold.data.choices import Criterion, SubsetSearch
from refold.data.types import Floats, Ints, Mask, MaybeNone
from refold.models.linear import SelectedLinear
from refold.results.display import Report
from refold.results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CRITERIA = {
    "cp": "Cp",
    "aic": "AIC",
    "bic": "BIC",
    "dbic": "design-based BIC",
    "adj_r2": "adjusted R²",
    "cv": "CV error",
}
_ROWS_SHOWN = 24


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SubsetResult(Result):
    """The result of `best_subset`.

    The attributes from `size` to `exact` have an entry for each size.

    Attributes
    ----------
    selected : tuple of str
        The names of the chosen variables. An array's columns are "x0", "x1" and so on.
    criterion : {"cp", "aic", "bic", "dbic", "adj_r2", "cv"}
        The criterion that chose them.
    search : {"exhaustive", "forward", "backward"}
        The search that found them.
    intercept : float
        The intercept of their least-squares fit.
    coefficients : dict of str to float
        The coefficient of each of its terms.
    model : Linear
        That fit, which predicts from all the columns or from the selected ones.
    size : array of int
        The number of variables, from 0.
    rss : array
        The residual sum of squares.
    cp : array
        Mallows's Cp.
    aic : array
        Akaike's information criterion, as R's `AIC` gives it.
    bic : array
        The Bayesian information criterion, as R's `BIC` gives it.
    adj_r2 : array
        Adjusted R².
    dbic : array or None
        The BIC for sampling weights, if it is the criterion.
    cv : array or None
        The held-out mean squared error, if it is the criterion.
    variables : tuple of tuple of str
        The names in each subset.
    exact : array of bool
        Whether the subset is proved the best of its size.
    seed : int
        The seed that repeats the result.
    path : str
        Which computation ran, such as a shortcut or refitting.
    notes : tuple of str
        What you should know before relying on the result.

    Examples
    --------
    >>> import refold
    >>> refold.best_subset(refold.load_example("auto"), "mpg").variables[:3]
    ((), ('weight',), ('weight', 'year'))
    """

    selected: tuple[str, ...]
    criterion: Criterion
    search: SubsetSearch
    intercept: float
    coefficients: Mapping[str, float]
    model: SelectedLinear
    size: Ints
    rss: Floats
    cp: Floats
    aic: Floats
    bic: Floats
    adj_r2: Floats
    dbic: Floats | MaybeNone = None
    cv: Floats | MaybeNone = None
    variables: tuple[tuple[str, ...], ...]
    exact: Mask
    _scope: str

    @property
    def _chosen(self) -> int:
        """The position of the selected subset among the sizes."""
        return self.variables.index(self.selected)

    @property
    def _method(self) -> str:
        return f"{self.search} search by {CRITERIA[self.criterion]}"

    def _columns(self) -> dict[str, Any]:
        names = ["size", "rss", *CRITERIA, "variables"]
        if self.search == "exhaustive" and not self.exact.all():
            names.append("exact")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def _report(self) -> Report:
        columns: dict[str, Any] = {"": np.where(np.arange(len(self.size)) == self._chosen, "*", "")}
        columns |= self._columns()
        del columns["variables"]
        columns["change"] = list(map(_change, ((), *self.variables), self.variables))
        first = max(min(self._chosen - _ROWS_SHOWN // 2, len(self.size) - _ROWS_SHOWN), 0)
        table = {name: values[first : first + _ROWS_SHOWN] for name, values in columns.items()}
        name, count = CRITERIA[self.criterion], len(self.selected)
        has = "only an intercept"
        if count:
            has = f"{count} variable{'s' if count > 1 else ''}: {', '.join(self.selected)}"
        among = window = ""
        if self.search != "exhaustive":
            among = f" of those that a {self.search} search meets"
        if len(self.size) > _ROWS_SHOWN:
            window = f"; sizes {table['size'][0]} to {table['size'][-1]} of {self.size[-1]}"
        title = f"Best subset by {name} ({self._scope}{window})"
        return Report(title, table, f"By {name}, the best model{among} has {has}.")

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the criterion by size, above the variables in the subset of each size.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        from refold.plots.subsets import plot_subsets

        values, name = getattr(self, self.criterion), CRITERIA[self.criterion]
        unproved = ~self.exact & (self.search == "exhaustive")
        return plot_subsets(self.size, values, self.variables, unproved, self._chosen, name, ax)


def _change(before: tuple[str, ...], after: tuple[str, ...]) -> str:
    """The variables that enter and leave from one size to the next, cut to fit the table."""
    entered = [f"+{name}" for name in after if name not in before]
    left = [f"−{name}" for name in before if name not in after]
    text = " ".join(entered + left)
    return text if len(text) <= 44 else f"{text[:43]}…"
