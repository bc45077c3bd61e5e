"""The one table of shortcuts: which model types have them, and what each offers.

Models and code are both given by name, so that a job imports only the shortcut that it uses.
"""

import sys
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any, Literal

from sklearn.pipeline import Pipeline

from refold.data.types import Floats
from refold.models.adapter.parts import active_steps
from refold.shortcuts.common import steps_of, weights_reach_model_only
from refold.shortcuts.contract import Declined, Job, ResampleJob, ResampleShortcut, Shortcut

Offer = Literal["held_out", "resampled", "gcv", "degrees_of_freedom"]


@dataclass(frozen=True)
class ShortcutFamily:
    """Model types, and what their algebra offers in place of refitting.

    Each offer names a callable in this package, as "module:name". It raises Declined wherever it
    cannot promise the answer of refitting. Types must match exactly, since a subclass may fit
    otherwise; only `degrees_of_freedom` serves subclasses too.
    """

    models: tuple[str, ...]  # as "module:Class"
    held_out: str | None = None  # from a Job to a Shortcut
    resampled: str | None = None  # from a ResampleJob to a ResampleShortcut
    gcv: str | None = None  # from a Job to what `gcv_residuals` returns
    degrees_of_freedom: str | None = None  # from a Job, its steps and the listed type to a number


_LEAST_SQUARES = ShortcutFamily(
    ("sklearn.linear_model:LinearRegression", "sklearn.linear_model:Ridge"),
    held_out="linear.shortcut:LinearShortcut",
    gcv="linear.shortcut:gcv_residuals",
    degrees_of_freedom="linear.freedom:degrees_of_freedom",
)
FAMILIES = {
    "least squares": _LEAST_SQUARES,
    "Linear": replace(
        _LEAST_SQUARES,
        models=("refold.models.linear:Linear",),
        resampled="linear.resamples:ResampledCoefficients",
    ),
    "spline": ShortcutFamily(
        ("refold.models.spline.estimator:SmoothingSpline",),
        held_out="spline:SplineShortcut",
        gcv="spline:gcv_residuals",
    ),
    "neighbours": ShortcutFamily(
        ("sklearn.neighbors:KNeighborsClassifier", "sklearn.neighbors:KNeighborsRegressor"),
        held_out="neighbours:NeighboursShortcut",
    ),
    "LDA": ShortcutFamily(
        ("sklearn.discriminant_analysis:LinearDiscriminantAnalysis",),
        held_out="lda:LdaShortcut",
    ),
}


def find_shortcut(job: Job) -> Shortcut:
    """The shortcut to the candidates' held-out predictions."""
    model_type = _shared_model_type(job)
    make = _load("held_out", model_type)
    if make is None:
        raise Declined(f"{model_type.__name__} has no shortcut")
    return make(job)


def find_resample_shortcut(job: ResampleJob) -> ResampleShortcut:
    """The shortcut to a model's fit on each resample."""
    make = _load("resampled", type(job.fitted))
    if make is None:
        raise Declined(f"no shortcut for {type(job.fitted).__name__}")
    return make(job)


def gcv_residuals(job: Job) -> Floats:
    """Each candidate's residuals on all rows, divided by 1 - df / n: (candidates, rows)."""
    model_type = _shared_model_type(job)
    compute = _load("gcv", model_type)
    if compute is None:
        raise Declined(f"{model_type.__name__} is not a linear smoother")
    return compute(job)


def degrees_of_freedom(job: Job) -> float:
    """The trace of the hat matrix of the job's one model on all rows, or 0 if it is not known."""
    steps = [job.candidates[0]]
    while isinstance(steps[-1], Pipeline):
        steps += active_steps(steps.pop())
    for model_type in type(steps[-1]).__mro__:
        if compute := _load("degrees_of_freedom", model_type):
            try:
                return compute(job, steps, model_type)
            except Declined:
                break
    return 0.0


def _shared_model_type(job: Job) -> type:
    """The type of every candidate's last step."""
    types = {type(model) for candidate in job.candidates for model in steps_of(candidate)[-1:]}
    if len(types) != 1:
        raise Declined("the candidates are different kinds of model")
    is_weighted = job.data.design.weights is not None
    if is_weighted and not all(map(weights_reach_model_only, job.candidates)):
        raise Declined("the model's routing requests send the weights to other steps")
    return types.pop()


def _load(offer: Offer, model_type: type) -> Any:
    """The callable that offers this for the model type, imported now; or None."""
    for family in FAMILIES.values():
        entry = getattr(family, offer)
        for model in family.models if entry else ():
            module, name = model.split(":")
            # A module that is not imported yet cannot have made the user's model.
            if getattr(sys.modules.get(module), name, None) is model_type:
                return resolve_name(f"refold.shortcuts.{entry}")
    return None
