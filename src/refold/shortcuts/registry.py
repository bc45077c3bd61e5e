"""The one table of shortcuts: which model types have them, and what each offers.

Models and code are both given by name, so that a job imports only the shortcut that it uses.
"""

import sys
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any, Literal

from refold.data.types import Floats
from refold.models.adapter.routing import is_weighted, request
from refold.shortcuts import contract
from refold.shortcuts.contract import Declined, Job, Shortcut, steps_of

Offer = Literal["held_out", "resampled", "gcv"]


@dataclass(frozen=True)
class ShortcutFamily:
    """Model types, and what their algebra offers in place of refitting.

    Each offer names a callable in this package, as "module:name". It raises Declined wherever it
    cannot promise the answer of refitting. Types must match exactly, since a subclass may fit
    otherwise.
    """

    models: tuple[str, ...]  # as "module:Class"
    held_out: str | None = None  # from a Job to a Shortcut
    resampled: str | None = None  # from a ResampleJob to a ResampleShortcut
    gcv: str | None = None  # from a Job to what `gcv_residuals` returns


_LEAST_SQUARES = ShortcutFamily(
    ("sklearn.linear_model:LinearRegression", "sklearn.linear_model:Ridge"),
    held_out="linear.shortcut:LinearShortcut",
    gcv="linear.shortcut:gcv_residuals",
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
        held_out="neighbours.shortcut:NeighboursShortcut",
    ),
    "LDA": ShortcutFamily(
        ("sklearn.discriminant_analysis:LinearDiscriminantAnalysis",), held_out="lda:LdaShortcut"
    ),
}


def find_shortcut(job: Job) -> Shortcut:
    """The shortcut to the candidates' held-out predictions."""
    return _load("held_out", _shared_model_type(job), "{} has no shortcut")(job)


def find_resample_shortcut(job: contract.ResampleJob) -> contract.ResampleShortcut:
    """The shortcut to a model's fit on each resample."""
    return _load("resampled", type(job.fitted), "no shortcut for {}")(job)


def gcv_residuals(job: Job) -> Floats:
    """Each candidate's residuals on all rows, divided by 1 - df / n: (candidates, rows)."""
    return _load("gcv", _shared_model_type(job), "{} is not a linear smoother")(job)


def _shared_model_type(job: Job) -> type:
    """The type of every candidate's last step, which must be the only one to take the weights."""
    pipelines = list(map(steps_of, job.candidates))
    types = {type(model) for steps in pipelines for model in steps[-1:]}
    if len(types) != 1:
        raise Declined("the candidates are different kinds of model")
    for *leading, model in pipelines if job.data.design.weights is not None else ():
        if not is_weighted(model) or any(request(step, "sample_weight") for step in leading):
            raise Declined("the model's routing requests send the weights to other steps")
    return types.pop()


def _load(offer: Offer, model_type: type, reason: str) -> Any:
    """Import the callable that offers this for the type, or decline with its name in `reason`."""
    for family in FAMILIES.values():
        entry = getattr(family, offer)
        for model in family.models if entry else ():
            module, name = model.split(":")
            # A module that is not imported yet cannot have made the user's model.
            if getattr(sys.modules.get(module), name, None) is model_type:
                return resolve_name(f"refold.shortcuts.{entry}")
    raise Declined(reason.format(model_type.__name__))
