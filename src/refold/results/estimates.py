"""What the results of the bootstrap and the jackknife share: their fields, table and plot."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from refold.data.types import FloatOrArray, Floats, IntOrArray
from refold.inference.interval import Interval, Limits
from refold.inference.interval_inputs import NOTABLE_BIAS
from refold.plots.estimates import distribution, intervals
from refold.results.display import Report, number, percent
from refold.results.result import Result, full_name, one_or_many

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS = "estimate", "standard_error", "bias", "low", "high"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimates(Result):
    """Estimates with their standard errors and intervals.

    Values are floats for one output, and arrays in the order of `names` for several.
    """

    names: tuple[str, ...]
    estimate: FloatOrArray
    standard_error: FloatOrArray
    bias: FloatOrArray
    confidence_interval: Interval
    confidence_level: float
    n_undefined: IntOrArray
    replicates: Floats
    _title: str
    _subject: str = ""  # the one statistic, where the names say only which samples are compared

    def _columns(self) -> dict[str, Any]:
        values = self.estimate, self.standard_error, self.bias, *self.confidence_interval
        return {"name": self.names} | dict(zip(_COLUMNS, map(np.atleast_1d, values), strict=True))

    def _figures(self, *keys: str) -> list[list[str]]:
        """The first outputs' values, each to the precision that its standard error allows."""
        columns = self._columns()
        errors = columns["standard_error"][:50]
        return [[number(*pair) for pair in zip(columns[key], errors, strict=False)] for key in keys]

    def _report(self) -> Report:
        level, error = percent(self.confidence_level), self.standard_error
        estimates, errors, biases, lows, highs = self._figures(*_COLUMNS)
        table = {self._subject or "statistic": self.names, "estimate": estimates}
        table["standard error"] = errors
        if np.any((np.abs(self.bias) > NOTABLE_BIAS * error) & (error > 0)):
            table["bias"] = biases
        table |= {f"{level} low": lows, f"{level} high": highs}
        if len(self.names) > 1:
            sentence = f"Each interval holds its own true value with {level} confidence."
            return Report(self._title, table, sentence)
        has_low, has_high = np.isfinite(self.confidence_interval)
        if has_low:
            claim = f"is between {lows[0]} and {highs[0]}" if has_high else f"is at least {lows[0]}"
        else:
            claim = f"is at most {highs[0]}" if has_high else "cannot be bounded from this data"
        finding = f"with {level} confidence, the true value {claim}"
        return Report(self._title, table, f"The estimate is {estimates[0]}; {finding}.")

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the replicates of one output with its interval, or the intervals of several.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        caption, limits = f"{percent(self.confidence_level)} interval", self.confidence_interval
        if len(self.names) == 1:
            name = full_name(self._subject, self.names[0])
            return distribution(ax, name, self.replicates, self.estimate, limits, caption)
        figures = list(map("{} ({} to {})".format, *self._figures("estimate", "low", "high")))
        return intervals(ax, self.names, self.estimate, np.array(limits), figures, caption)


def as_interval(limits: Sequence[Limits]) -> Interval:
    """Each output's limits as the one `Interval` that a result holds."""
    return Interval(*map(one_or_many, np.array(limits).T))
