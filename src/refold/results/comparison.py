"""The result of `compare`."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from refold.data.types import FloatOrArray, Floats
from refold.inference.interval import Interval
from refold.plots.scores import plot_differences
from refold.results.assessment import Assessment
from refold.results.display import Report, number, percent, span

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Assessment):
    """The result of `compare`.

    Scores follow `models`. Differences and p-values follow `pairs`, and are floats for one pair.
    Several metrics add a last axis that follows `names`. A model that failed has NaN.

    Attributes
    ----------
    models : tuple of str
        The names of the models.
    names : tuple of str
        The name of each metric.
    estimate : array
        Each model's cross-validated score.
    standard_error : array
        The standard error of each score.
    confidence_interval : Interval
        The limits of each score.
    confidence_level : float
        The level of each interval, with no allowance for the others.
    scheme : str
        The splits, in words.
    best : str
        The model with the best score by the first metric.
    baseline : str
        The model that the others are compared with.
    pairs : tuple of str
        The name of each comparison: another model less the baseline.
    difference : float or array
        The difference between the scores of each pair.
    difference_interval : Interval
        The limits of each difference.
    pvalue : float or array
        The p-value for no difference.
    pvalue_adjusted : float or array
        Holm's adjustment of it, over the pairs.
    failures : dict of str to str
        For each model that failed, the reason.
    seed : int
        The seed that repeats the result.
    path : str
        Which computation ran, such as a shortcut or refitting.
    notes : tuple of str
        What you should know before relying on the result.

    Examples
    --------
    >>> import refold
    >>> cars = refold.load_example("auto")[["mpg", "horsepower"]]
    >>> models = {"mean": refold.Linear(degree=0), "line": refold.Linear()}
    >>> result = refold.compare(models, cars, "mpg", rng=0)
    >>> result.pairs, result.pvalue < 0.05
    (('line - mean',), True)
    """

    models: tuple[str, ...]
    best: str
    baseline: str
    pairs: tuple[str, ...]
    difference: FloatOrArray
    difference_interval: Interval
    pvalue: FloatOrArray
    pvalue_adjusted: FloatOrArray
    failures: Mapping[str, str]

    def _columns(self) -> Mapping[str, Any]:
        low, high = self.difference_interval
        of_pairs = {
            "difference": self.difference,
            "difference_low": low,
            "difference_high": high,
            "pvalue": self.pvalue,
            "pvalue_adjusted": self.pvalue_adjusted,
        }
        place, width = self.models.index(self.baseline), len(self.names)
        return {
            "model": np.repeat(self.models, width),
            "metric": np.tile(self.names, len(self.models)),
            **self._estimate_columns(),
            **{
                name: np.insert(np.reshape(values, (-1, width)), place, np.nan, axis=0).ravel()
                for name, values in of_pairs.items()
            },
        }

    def _report(self) -> Report:
        columns, printed = self._columns(), self._printed_columns()
        del printed["std. error"]
        table = {"model": columns["model"]}
        if len(self.names) > 1:
            table["metric"] = columns["metric"]
        else:
            printed = {self.names[0]: printed.pop("estimate"), **printed}
        for heading, cells in printed.items():
            table[heading] = np.where(np.isnan(columns["estimate"]), "failed", cells)

        gaps, lows, highs = (columns[f"difference{end}"] for end in ("", "_low", "_high"))
        precisions = (highs - lows) / 4  # about a standard error
        pvalue_heading = "adjusted p" if len(self.pairs) > 1 else "p"
        of_pairs = {
            "difference": list(map(number, gaps, precisions)),
            "its interval": list(map(span, lows, highs, precisions)),
            pvalue_heading: [f"{pvalue:.2g}" for pvalue in columns["pvalue_adjusted"]],
        }
        for heading, cells in of_pairs.items():
            table[heading] = np.where(np.isnan(gaps), "", cells)
        return Report(self._title, table, self._sentence())

    def _sentence(self) -> str:
        pvalues, others = self._by_first_metric(self.pvalue_adjusted), self._others()
        if np.isnan(pvalues).all():
            return f"Only {self.best} could be fitted, so there is nothing to compare."
        different = list(compress(others, pvalues < 1 - self.confidence_level))
        subject = ", ".join(different) or "no model"
        verb = "differ" if len(different) > 1 else "differs"
        text = (
            f"{self.best} has the best {self.names[0]}; {subject} {verb} from {self.baseline} by "
            "more than chance would explain"
        )
        if len(others) > 1:
            text += f", allowing for {len(others)} comparisons (each interval is for its own alone)"
        return f"{text}."

    def _others(self) -> list[str]:
        return [model for model in self.models if model != self.baseline]

    def _by_first_metric(self, of_pairs: FloatOrArray) -> Floats:
        return np.reshape(of_pairs, (len(self.pairs), -1))[:, 0]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each model's difference from the baseline by the first metric, with its interval.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        gaps, lows, highs = map(self._by_first_metric, (self.difference, *self.difference_interval))
        level = percent(self.confidence_level)
        what = f"{self.names[0]} less that of {self.baseline}, with {level} interval"
        return plot_differences(self._others(), gaps, lows, highs, what, self._title, ax)
