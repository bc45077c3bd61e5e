"""What the results of the bootstrap and the jackknife share: their fields, table and plot."""

import math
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
        low, high = self.confidence_interval
        values = {
            "estimate": self.estimate,
            "standard_error": self.standard_error,
            "bias": self.bias,
            "low": low,
            "high": high,
        }
        return {"name": self.names} | {key: np.atleast_1d(value) for key, value in values.items()}

    def _figures(self, *keys: str) -> list[list[str]]:
        """The first outputs' values, each to the precision that its standard error allows."""
        columns = self._columns()
        errors = columns["standard_error"][:50]
        return [[number(*pair) for pair in zip(columns[key], errors, strict=False)] for key in keys]

    @property
    def _has_notable_bias(self) -> bool:
        errors = np.atleast_1d(self.standard_error)
        return bool(((np.abs(self.bias) > NOTABLE_BIAS * errors) & (errors > 0)).any())

    def _report(self) -> Report:
        level = percent(self.confidence_level)
        keys = "estimate", "standard_error", "bias", "low", "high"
        estimates, errors, biases, lows, highs = self._figures(*keys)
        table = {
            self._subject or "statistic": self.names,
            "estimate": estimates,
            "standard error": errors,
            **({"bias": biases} if self._has_notable_bias else {}),
            f"{level} low": lows,
            f"{level} high": highs,
        }
        if len(self.names) > 1:
            sentence = f"Each interval holds its own true value with {level} confidence."
        else:
            low, high = self.confidence_interval
            claim = {
                (True, True): f"is between {lows[0]} and {highs[0]}",
                (True, False): f"is at least {lows[0]}",
                (False, True): f"is at most {highs[0]}",
                (False, False): "cannot be bounded from this data",
            }[math.isfinite(low), math.isfinite(high)]
            sentence = (
                f"The estimate is {estimates[0]}; with {level} confidence, the true value {claim}."
            )
        return Report(self._title, table, sentence)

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
