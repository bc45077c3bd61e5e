"""The out-of-bag results of `Bagging`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from refold.data.types import Array, Floats
from refold.plots.scores import plot_curve
from refold.results.display import Report, number
from refold.results.result import Result
from refold.statistics.aggregates import AGGREGATES

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BaggingResult(Result):
    """The out-of-bag results of a fitted `Bagging`, which it holds as `result_`.

    Attributes
    ----------
    metric : str
        "mse" for a regressor, and "error" (the error rate) for a classifier.
    oob_error : float
        That metric, over the rows that have an out-of-bag prediction.
    n_estimators : int
        The number of models.
    n_rows : int
        The number of rows that the bags were drawn from.
    n_covered : int
        How many of them have an out-of-bag prediction.
    oob_curve : array
        Entry b is the error of the first b + 1 models, on the rows that one of them left out.
    oob_predictions : array
        A prediction for each row of the input, which is NaN where no model left the row out.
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
    >>> result = refold.Bagging(refold.Linear(), 50, random_state=0).fit(cars, "mpg").result_
    >>> result.metric, result.oob_curve.shape
    ('mse', (50,))
    """

    metric: str
    oob_error: float
    n_estimators: int
    n_rows: int
    n_covered: int
    oob_curve: Floats
    oob_predictions: Array
    _y: Array
    _new_data: str  # what the error is a forecast for, such as "groups"
    _extent: str  # the size of the data, in words

    @property
    def _method(self) -> str:
        return f"out-of-bag error of {self.n_estimators:,} bagged models"

    def _columns(self) -> dict[str, Any]:
        return {"y": self._y, "oob_prediction": self.oob_predictions}

    def _report(self) -> Report:
        name, error = AGGREGATES[self.metric].title, number(self.oob_error)
        counts = np.unique(np.ceil(self.n_estimators * np.array([0.1, 0.25, 0.5, 1])).astype(int))
        return Report(
            f"Bagging of {self.n_estimators:,} models; {self._extent}",
            {"models": counts, f"out-of-bag {name}": self.oob_curve[counts - 1]},
            f"On {self._new_data} that it was not fitted to, the bagged model's {name} is {error}.",
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the out-of-bag error against the number of models.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        return plot_curve(self.oob_curve, AGGREGATES[self.metric].title, ax)
