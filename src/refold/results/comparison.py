"""The result of `compare`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from refold.data.types import FloatOrArray, Floats
from refold.inference.interval import Interval
from refold.plots.intervals import plot_rows
from refold.plots.scale import unflattened
from refold.results.assessment import (
    FullFitAssessment,
    estimate_columns,
    intervals_by_metric,
    printed_columns,
)
from refold.results.display import Report, number, span

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(FullFitAssessment):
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
    apparent : float, array or None
        For cv="optimism", the score of the fit to all the rows on those same rows.
    optimism : float, array or None
        For cv="optimism", `apparent` less `estimate`. It is negative for a loss.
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
        place, width = self.models.index(self.baseline), len(self.names)

        def by_model(of_pairs: FloatOrArray) -> Floats:
            return np.insert(np.reshape(of_pairs, (-1, width)), place, np.nan, axis=0).ravel()

        return {
            "model": np.repeat(self.models, width),
            "metric": np.tile(self.names, len(self.models)),
            **estimate_columns(self),
            "difference": by_model(self.difference),
            "difference_low": by_model(self.difference_interval.low),
            "difference_high": by_model(self.difference_interval.high),
            "pvalue": by_model(self.pvalue),
            "pvalue_adjusted": by_model(self.pvalue_adjusted),
        }

    def _report(self) -> Report:
        columns, printed = self._columns(), printed_columns(self)
        del printed["std. error"]
        table = {"model": columns["model"]}
        if len(self.names) > 1:
            table["metric"] = columns["metric"]
        else:
            printed = {self.names[0] if k == "estimate" else k: v for k, v in printed.items()}
        for heading, cells in printed.items():
            table[heading] = np.where(np.isnan(columns["estimate"]), "failed", cells)

        gaps, lows, highs = (columns[f"difference{end}"] for end in ("", "_low", "_high"))
        precisions = (highs - lows) / 4  # about a standard error
        pvalue_heading = "adjusted p" if len(self.pairs) > 1 else "p"
        is_blank, pvalues = np.isnan(gaps), columns["pvalue_adjusted"]
        table["difference"] = np.where(is_blank, "", list(map(number, gaps, precisions)))
        table["its interval"] = np.where(is_blank, "", list(map(span, lows, highs, precisions)))
        table[pvalue_heading] = np.where(is_blank, "", [f"{pvalue:.2g}" for pvalue in pvalues])
        return Report(self._title, table, self._sentence())

    def _sentence(self) -> str:
        others, pvalues = self._of_pairs("model", "pvalue_adjusted")
        if np.isnan(pvalues).all():
            return f"Only {self.best} could be fitted, so there is nothing to compare."
        different = others[pvalues < 1 - self.confidence_level]
        subject = ", ".join(different) or "no model"
        verb = "differ" if len(different) > 1 else "differs"
        text = (
            f"{self.best} has the best {self.names[0]}; {subject} {verb} from {self.baseline} by "
            "more than chance would explain"
        )
        if len(others) > 1:
            text += f", allowing for {len(others)} comparisons (each interval is for its own alone)"
        return f"{text}."

    def _of_pairs(self, *headings: str) -> list[Any]:
        """These columns, for the first metric and without the baseline."""
        columns, rows = self._columns(), [model != self.baseline for model in self.models]
        return [columns[heading][:: len(self.names)][rows] for heading in headings]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each model's difference from the baseline in its interval, in a panel by metric.

        For cv="optimism" it draws each model's corrected score beside its apparent one. A model
        so bad that it would flatten the others is marked as off the scale.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        of = "difference" if self.apparent is None else "estimate"
        names = [name for name in self.models if name != self.baseline or of == "estimate"]
        rows, best = np.array(list(map(self.models.index, names))), self.models.index(self.best)
        columns = []
        for every in intervals_by_metric(self._columns(), self.names, self.confidence_level, of):
            column = every.take(rows)
            if of == "difference":
                quantity = f"{column.quantity} less that of {self.baseline}"
                column = replace(column, quantity=quantity, null=0.0)
            anchors = every.estimates[best], column.null
            span = unflattened(column.estimates, column.limits, anchors)
            columns.append(replace(column, span=span))
        names = [name + " (failed)" * (name in self.failures) for name in names]
        return plot_rows(names, columns, self._title, ax)
