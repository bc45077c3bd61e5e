"""Which shortcut serves which model. Types must match exactly: a subclass may fit otherwise."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from refold.data.types import Floats
from refold.models.linear import Linear
from refold.models.spline import SmoothingSpline
from refold.shortcuts import spline
from refold.shortcuts.common import steps_of
from refold.shortcuts.contract import Declined, Evaluator, Job, Recogniser
from refold.shortcuts.discriminant import DiscriminantEvaluator
from refold.shortcuts.linear import evaluator as linear
from refold.shortcuts.neighbours import NeighboursEvaluator

T = TypeVar("T")

SHORTCUTS: dict[type, Recogniser] = {
    Linear: linear.LinearEvaluator,
    LinearRegression: linear.LinearEvaluator,
    Ridge: linear.LinearEvaluator,
    SmoothingSpline: spline.recognise,
    KNeighborsClassifier: NeighboursEvaluator,
    KNeighborsRegressor: NeighboursEvaluator,
    LinearDiscriminantAnalysis: DiscriminantEvaluator,
}
SMOOTHERS: dict[type, Callable[[Job], Floats]] = {
    Linear: linear.gcv_residuals,
    LinearRegression: linear.gcv_residuals,
    Ridge: linear.gcv_residuals,
    SmoothingSpline: spline.gcv_residuals,
}


def find_shortcut(job: Job) -> Evaluator:
    return _entry(job, SHORTCUTS, "has no shortcut")(job)


def gcv_residuals(job: Job) -> Floats:
    """Each candidate's residuals on all rows, divided by 1 - df / n: (candidates, rows)."""
    return _entry(job, SMOOTHERS, "is not a linear smoother")(job)


def _entry(job: Job, table: Mapping[type, T], otherwise: str) -> T:
    kinds = {type(model) for candidate in job.candidates for model in steps_of(candidate)[-1:]}
    if len(kinds) != 1:
        raise Declined("the candidates are different kinds of model")
    kind = kinds.pop()
    if kind not in table:
        raise Declined(f"{kind.__name__} {otherwise}")
    return table[kind]
