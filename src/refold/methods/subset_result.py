"""The result of `best_subset`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from refold.data.types import Floats, Ints, Mask
from refold.methods.display import Report
from refold.methods.result import Result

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
    """`selected` names the variables of `model`. The fields from `size` on have an entry a size.

    `exact` says which subsets are proved to be the best of their size. `dbic` and `cv` are
    None unless they are the criterion.
    """

    selected: tuple[str, ...]
    criterion: str
    search: str
    intercept: float
    coefficients: Mapping[str, float]
    model: Any
    size: Ints
    rss: Floats
    cp: Floats
    aic: Floats
    bic: Floats
    adj_r2: Floats
    dbic: Floats | None = None
    cv: Floats | None = None
    variables: tuple[tuple[str, ...], ...]
    exact: Mask
    _scope: str

    @property
    def _chosen(self) -> int:
        return self.variables.index(self.selected)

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
        has = f"{count} variable{'s' * (count > 1)}: {', '.join(self.selected)}" if count else ""
        among = (
            "" if self.search == "exhaustive" else f" of those that a {self.search} search meets"
        )
        window = f"; sizes {table['size'][0]} to {table['size'][-1]} of {self.size[-1]}"
        return Report(
            f"Best subset by {name} ({self._scope}{window * (len(self.size) > _ROWS_SHOWN)})",
            table,
            f"By {name}, the best model{among} has {has or 'only an intercept'}.",
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The criterion by size, above the variables in the subset of each size."""
        from refold.plots.subsets import plot_subsets

        values, name = getattr(self, self.criterion), CRITERIA[self.criterion]
        unproved = ~self.exact & (self.search == "exhaustive")
        return plot_subsets(self.size, values, self.variables, unproved, self._chosen, name, ax)


def _change(before: tuple[str, ...], after: tuple[str, ...]) -> str:
    entered = [f"+{name}" for name in after if name not in before]
    left = [f"−{name}" for name in before if name not in after]
    text = " ".join(entered + left)
    return text if len(text) <= 44 else f"{text[:43]}…"
