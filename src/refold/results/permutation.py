"""The result of a permutation test, of data or of a model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from refold.data.choices import Adjustment
from refold.data.types import FloatOrArray, Floats, Ints, MaybeNone
from refold.inference.interval import Interval
from refold.plots.estimates import null_distribution
from refold.plots.order import Run, positions_of, runs_of
from refold.plots.pvalues import PvalueSet, plot_findings
from refold.results.display import Report
from refold.results.result import Result, full_name
from refold.statistics.contrasts import Row

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# What was compared with the null distribution. Several outputs may be of "mixed" kinds.
StatisticKind = Literal["estimate", "t", "F", "mean square", "t or F", "mixed"]

_ALTERNATIVES = {
    "absolute": "two-sided, by absolute value",
    "doubled": "two-sided, twice the smaller tail",
    "two-sided": "two-sided",
    "greater": "upper tail",
    "less": "lower tail",
}


def common_kind(kinds: Iterable[StatisticKind]) -> StatisticKind:
    """The kind of a result whose outputs have these."""
    first, *others = distinct = set(kinds)
    return first if not others else "t or F" if distinct == {"t", "F"} else "mixed"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PermutationResult(Result):
    """The result of `permutation_test` or `permutation_test_model`.

    Values are floats for one output, and arrays in the order of `names` for several.

    Attributes
    ----------
    names : tuple of str
        The name of each output.
    estimate : float or array
        The effect in the data, or a model's score. It is NaN for a term of several columns.
    statistic : float or array
        What was compared with the null distribution: the estimate, or its t or F.
    pvalue : float or array
        The p-value, with no allowance for other outputs.
    pvalue_adjusted : array or None
        The p-values after `adjust`, if that was given.
    pvalue_interval : Interval
        Limits that hold, with 95% confidence, the p-value of trying every arrangement.
    min_pvalue : float
        The smallest p-value that these arrangements could have given.
    exact : bool
        Whether every arrangement was tried.
    n_resamples : int
        The number of arrangements that were tried.
    alternative : str
        The tail or tails that were counted.
    adjust : {"maxT", "holm", "bh"} or None
        The adjustment for several outputs.
    hypothesis : str
        The null hypothesis, in words.
    null_distribution : array
        The statistic in each arrangement or, for several outputs, the most extreme one.
    seed : int
        The seed that repeats the result.
    path : str
        Which computation ran, such as a shortcut or refitting.
    notes : tuple of str
        What you should know before relying on the result.

    Examples
    --------
    >>> import refold
    >>> result = refold.permutation_test(([7, 8, 9], [1, 2, 4]), paired=False)
    >>> result.exact, result.n_resamples
    (True, 20)
    """

    names: tuple[str, ...]
    estimate: FloatOrArray
    statistic: FloatOrArray
    pvalue: FloatOrArray
    pvalue_adjusted: FloatOrArray | MaybeNone = None
    pvalue_interval: Interval
    min_pvalue: float
    exact: bool
    n_resamples: int
    alternative: str
    adjust: Adjustment | None = None
    hypothesis: str
    null_distribution: Floats
    _arrangements: str  # in words, such as "sign flips of 9 rows"
    _kind: StatisticKind
    _shared_name: str = ""  # of the one statistic, where names say only which samples are compared
    _weak_conclusion: str = ""  # all that a small p-value shows, if there was no standard error
    _rows: Sequence[Row] = ()  # what each output is about

    @property
    def _method(self) -> str:
        return f"{'exact' if self.exact else 'random'} permutation test"

    @property
    def _level(self) -> float:
        return 0.95  # of `pvalue_interval`

    def _columns(self) -> dict[str, Any]:
        low, high = self.pvalue_interval
        values = {"estimate": self.estimate, "statistic": self.statistic, "pvalue": self.pvalue}
        values |= {"pvalue_low": low, "pvalue_high": high, "pvalue_adjusted": self.pvalue_adjusted}
        kept = {key: np.atleast_1d(value) for key, value in values.items() if value is not None}
        columns: dict[str, Any] = {"name": np.array(self.names, object), **kept}
        if any(row.sample is not None or row.segment is not None for row in self._rows):
            columns["name"] = np.array([row.statistic for row in self._rows], object)
            for key in ("sample", "baseline", "segment", "n"):
                cells = [getattr(row, key) for row in self._rows]
                columns |= {key: cells} if any(cell is not None for cell in cells) else {}
        return columns

    def _report(self) -> Report:
        columns = self._columns() | {"name": np.array(self.names, object)}
        if len(self.names) > 12:  # too many to read, so the most significant come first
            order = self._ranking()
            columns = {key: np.asarray(column)[order] for key, column in columns.items()}

        def rounded(key: str) -> list[str]:
            return ["" if np.isnan(value) else f"{value:.4g}" for value in columns[key][:50]]

        table = {self._shared_name or "statistic": columns["name"]}
        if self._kind not in ("F", "mean square"):
            # A term of several columns has no estimate, though it is tested.
            lacks_one = np.isnan(columns["estimate"]) & np.isfinite(columns["statistic"])
            table["estimate"] = np.where(lacks_one, np.array(None), columns["estimate"])
        if self._kind != "estimate":
            table["tested" if self._kind == "mixed" else self._kind] = rounded("statistic")
        table["p-value"] = rounded("pvalue")
        if self.adjust:
            table[f"adjusted ({self.adjust})"] = rounded("pvalue_adjusted")
        elif not self.exact:
            limits = zip(columns["pvalue_low"][:50], columns["pvalue_high"], strict=False)
            table["p could be"] = [
                f"{low:.3g} to {high:.3g}" if low >= 0 else "" for low, high in limits
            ]
        how = f"all {self.n_resamples:,}" if self.exact else f"{self.n_resamples:,} random"
        title = (
            f"Permutation test that {self.hypothesis}: {how} {self._arrangements}; "
            f"{_ALTERNATIVES[self.alternative]}; smallest possible p {self.min_pvalue:.3g}"
        )
        return Report(title, table, self._sentence())

    def _sentence(self) -> str:
        if self.min_pvalue > 0.05:
            return "With so few rows, groups or distinct values, nothing could reach p = 0.05."
        found = np.count_nonzero((self.pvalue_adjusted if self.adjust else self.pvalue) <= 0.05)
        n_tests = np.count_nonzero(~np.isnan(self.pvalue))
        sentence = f"{found:,} of {n_tests:,} outputs have p of 0.05 or less"
        if len(self.names) == 1:
            verdict = "is hard to put down to chance" if found else "could be chance"
            often = f"{100 * self.pvalue:.3g}% of the time"
            sentence = f"Chance alone gives a result this extreme {often}, so it {verdict}."
        elif self.adjust:
            sentence += " after allowing for their number."
        else:
            sentence += f"; with no adjustment, chance alone would give {n_tests / 20:g}."
        if found and self._weak_conclusion:
            sentence += (
                f" With no standard error, that shows only that {self._weak_conclusion}, perhaps "
                "in another way."
            )
        return sentence

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw one test's null distribution and observed statistic, or the p-values of several.

        Several tests each get a row, with the p-value before and after any adjustment. More than
        40 are all drawn in their order, above rows for the strongest.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        if len(self.names) > 1:
            found = self.names, self.pvalue, self.pvalue_adjusted, self.adjust, self._ranking()
            return plot_findings(PvalueSet(*found), self._order(), ax)
        name, caption = (
            full_name(self._shared_name, self.names[0]),
            f"observed, p = {self.pvalue:.3g}",
        )
        if self._kind != "estimate":
            name = f"{self._kind} of {name}"
        return null_distribution(ax, name, self.null_distribution, self.statistic, caption)

    def _ranking(self) -> Ints:
        """The outputs, from the most significant to the least."""
        return np.lexsort([-np.abs(self.statistic), self.pvalue])

    def _order(self) -> Run | None:
        """Where the outputs lie along an axis, if their segments or names have an order."""
        segments = [row.segment for row in self._rows]
        if len(set(segments)) == len(self.names) and (x := positions_of(segments)) is not None:
            return Run(np.arange(len(x)), x, "segment", "")
        runs = runs_of(self.names, self.statistic)
        return runs[0] if len(runs) == 1 else None
