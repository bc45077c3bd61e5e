"""Which shortcut serves which model. Types must match exactly: a subclass may fit otherwise.

Both sides are given by name, so that a job imports only its own shortcut.
"""

import sys
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from refold.data.types import Floats
from refold.shortcuts.common import steps_of, weighs_as_usual
from refold.shortcuts.contract import Declined, Job, Shortcut

_LINEAR = (
    "refold.models.linear:Linear",
    "sklearn.linear_model:LinearRegression",
    "sklearn.linear_model:Ridge",
)
SHORTCUTS = {
    **dict.fromkeys(_LINEAR, "linear.shortcut:LinearShortcut"),
    "refold.models.spline.estimator:SmoothingSpline": "spline:recognise",
    "sklearn.neighbors:KNeighborsClassifier": "neighbours:NeighboursShortcut",
    "sklearn.neighbors:KNeighborsRegressor": "neighbours:NeighboursShortcut",
    "sklearn.discriminant_analysis:LinearDiscriminantAnalysis": "lda:LdaShortcut",
}
SMOOTHERS = {
    **dict.fromkeys(_LINEAR, "linear.shortcut:gcv_residuals"),
    "refold.models.spline.estimator:SmoothingSpline": "spline:gcv_residuals",
}


def find_shortcut(job: Job) -> Shortcut:
    return _call_entry(job, SHORTCUTS, "has no shortcut")


def gcv_residuals(job: Job) -> Floats:
    """Each candidate's residuals on all rows, divided by 1 - df / n: (candidates, rows)."""
    return _call_entry(job, SMOOTHERS, "is not a linear smoother")


def _call_entry(job: Job, table: Mapping[str, str], otherwise: str) -> Any:
    kinds = {type(model) for candidate in job.candidates for model in steps_of(candidate)[-1:]}
    if len(kinds) != 1:
        raise Declined("the candidates are different kinds of model")
    if job.data.design.weights is not None and not all(map(weighs_as_usual, job.candidates)):
        raise Declined("the model's routing requests send the weights to other steps")
    kind = kinds.pop()
    for model, entry in table.items():
        module, name = model.split(":")
        if getattr(sys.modules.get(module), name, None) is kind:
            return resolve_name(f"refold.shortcuts.{entry}")(job)
    raise Declined(f"{kind.__name__} {otherwise}")
