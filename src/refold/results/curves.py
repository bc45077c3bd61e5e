"""The curves that results about classifiers draw with `plot(kind=...)`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from refold.data.choices import CurveKind
from refold.data.errors import InputError, as_given, one_of, shown
from refold.data.messages import keyword
from refold.data.types import Floats
from refold.plots.canvas import Axes
from refold.plots.curves import plot_banded
from refold.results.display import percent
from refold.scoring.curves import banded_curve
from refold.scoring.heldout import Prediction, Truth

_KEEP = f'Cross-validate with {keyword("metric", "log_loss")} or "auc", which keep the scores.'


@dataclass(eq=False)
class HeldOutScores:
    """A classifier's held-out predictions, whose scores may be computed only once they are needed.

    Probabilities are always kept, so that is for a model that has only a decision function.
    """

    truth: Truth
    prediction: Prediction
    rescore: Callable[[], Prediction] | None  # makes the fits again, and asks them for scores

    def for_curve(self, kind: CurveKind) -> tuple[Truth, Prediction]:
        """The truth, and predictions with what this curve needs if the model can give it."""
        if self.rescore is not None and curve_scores(kind, self.prediction) is None:
            prediction = self.rescore()
            if not np.array_equal(prediction.values, self.prediction.values):
                raise InputError(
                    "The curve needs the model's scores, but fitting it again gave other "
                    f"predictions: the data has changed, or the model has no seed. {_KEEP}"
                )
            self.prediction, self.rescore = prediction, None
        return self.truth, self.prediction

    def __getstate__(self) -> dict[str, Any]:
        """A pickle does not take the user's features and model with it."""
        return {**vars(self), "rescore": self.rescore and _refuse_in_copy}


def _refuse_in_copy() -> Prediction:
    raise InputError(f"This copy of the result has neither the scores nor the model. {_KEEP}")


def plot_curves(
    kind: CurveKind,
    lines: Mapping[str, tuple[Truth, Prediction]],
    level: float,
    title: str,
    ax: Axes | None,
) -> Axes:
    """Draw the curve of each named set of predictions: the positive class's, or each class's."""
    curves = {}
    for name, (truth, prediction) in lines.items():
        check_curve(kind, truth.classes is not None)
        assert truth.classes is not None
        scores = curve_scores(kind, prediction)
        if scores is None:
            what = "probabilities" if kind == "calibration" else "probabilities or scores"
            raise InputError(f"{as_given('kind', kind)} needs {what}, and {name} gives none.")
        sizes = np.bincount(truth.y, truth.shares, len(truth.classes))
        for label in [truth.positive] if len(sizes) == 2 else range(len(sizes)):
            if sizes[label] and np.count_nonzero(sizes) > 1:
                of_class = f"class {shown(truth.classes[label])}"
                named = name if len(sizes) == 2 else f"{name}, {of_class}"
                curve = banded_curve(kind, truth, label, scores[:, label], level)
                curves[named if len(lines) > 1 else of_class] = curve
    if not curves:
        raise InputError(f"{as_given('kind', kind)} needs two classes among the scored rows.")
    return plot_banded(kind, curves, percent(level), title, ax)


def check_curve(kind: CurveKind, has_classes: bool) -> None:
    """Refuse a kind of curve that is unknown, or any curve of predicted amounts."""
    one_of("kind", kind, get_args(CurveKind))
    if not has_classes:
        remedy = f"Leave out {keyword('kind')}."
        raise InputError(
            f"{as_given('kind', kind)} is for classes, and these are amounts. {remedy}"
        )


def curve_scores(kind: CurveKind, prediction: Prediction) -> Floats | None:
    """The outputs that a curve is drawn from, if the prediction has them."""
    if prediction.probabilities is not None or kind == "calibration":
        return prediction.probabilities
    return prediction.decisions if prediction.margins is None else prediction.margins
