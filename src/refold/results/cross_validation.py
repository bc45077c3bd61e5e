"""The result of `cross_validate`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from refold.data.types import Array, Floats, MaybeNone
from refold.plots.scores import plot_folds
from refold.results.assessment import Assessment
from refold.results.display import Report, percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CrossValidation(Assessment):
    """The result of `cross_validate`.

    Values are floats for one metric, and arrays in the order of `names` for several.

    Attributes
    ----------
    names : tuple of str
        The name of each metric.
    estimate : float or array
        The cross-validated score.
    standard_error : float, array or None
        Its standard error. None for "gcv".
    confidence_interval : Interval or None
        Its limits. None for "gcv".
    confidence_level : float
        The level of the interval.
    scheme : str
        The splits, in words.
    interval_for : str or None
        In words, the quantity that the interval is for.
    fold_scores : array or None
        Each split's own score, with a column for each of several metrics. None for "gcv".
    predictions : array or None
        A held-out prediction for each row of the input. A row held out several times has the mean,
        or the commonest class; one never held out has NaN, or None. There are none for "gcv" or for
        partitioned data.
    probabilities : array or None
        Likewise, with a column for each class. They are kept if a metric needs them.
    classes : array or None
        A classifier's classes, in the order of the columns of `probabilities`.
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
    >>> result = refold.cross_validate(refold.Linear(), cars, "mpg", cv=5, rng=0)
    >>> result.names, result.fold_scores.shape, result.predictions.shape
    (('mse',), (5,), (392,))
    """

    interval_for: str | None
    fold_scores: Floats | MaybeNone
    classes: Array | MaybeNone
    predictions: Array | MaybeNone
    probabilities: Floats | MaybeNone
    _fitted_to: str

    def _columns(self) -> Mapping[str, Any]:
        return {"metric": self.names, **self._estimate_columns()}

    def _report(self) -> Report:
        sentence = f"From the model fitted to {self._fitted_to}, {self._expectation()}."
        return Report(self._title, {"metric": self.names, **self._printed_columns()}, sentence)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each split's score by the first metric, with the estimate and its interval.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        first = self._first_row()
        scores = np.empty(0) if self.fold_scores is None else np.c_[self.fold_scores][:, 0]
        limits = (first["low"], first["high"]) if "low" in first else None
        level = percent(self.confidence_level)
        return plot_folds(scores, first["estimate"], limits, level, self.names[0], self._title, ax)
