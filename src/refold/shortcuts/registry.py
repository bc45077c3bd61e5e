"""The one table of shortcuts: which model types have them, and what each offers.

Models and code are both given by name, so that a job imports only the shortcut that it uses.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, Literal, TypeVar

import numpy as np

from refold.data.dataset import Dataset
from refold.data.types import Array, Floats
from refold.models.adapter.routing import is_weighted, request
from refold.shortcuts import contract
from refold.shortcuts.contract import Declined, Elsewhere, Job, Shortcut, is_among, steps_of
from refold.shortcuts.several_targets import ColumnByColumn

Offer = Literal["held_out", "resampled", "gcv"]
T = TypeVar("T")

_NONE = "{} has no shortcut"


@dataclass(frozen=True)
class ShortcutFamily:
    """Model types, and what their algebra offers in place of refitting.

    Each offer names a callable in this package, as "module:name". It raises Declined wherever it
    cannot promise the answer of refitting. Types must match exactly, since a subclass may fit
    otherwise. Where several families name a type, each is tried in turn.
    """

    models: tuple[str, ...]  # as "module:Class"
    held_out: str | None = None  # from a Job to a Shortcut
    resampled: str | None = None  # from a ResampleJob to a ResampleShortcut
    gcv: str | None = None  # from a Job to what `gcv_residuals` returns
    # A grid that is declined as a whole is tried in parts, each of which varies only these.
    varies: tuple[str, ...] = ()
    # Whether its fit to several targets is that to each alone, so that `held_out` serves them too.
    fits_targets_apart: bool = False


_LEAST_SQUARES = ShortcutFamily(
    ("sklearn.linear_model:LinearRegression", "sklearn.linear_model:Ridge"),
    held_out="linear.shortcut:LinearShortcut",
    resampled="linear.resampled_models:of_scikit_learn",
    gcv="linear.shortcut:gcv_residuals",
    fits_targets_apart=True,
    varies=("alpha",),
)
FAMILIES = {
    "principal components": ShortcutFamily(
        (*_LEAST_SQUARES.models, "refold.models.linear:Linear"),
        held_out="linear.components:ComponentsShortcut",
        varies=("n_components", "alpha"),
        fits_targets_apart=True,
    ),
    "least squares": _LEAST_SQUARES,
    "Linear": replace(
        _LEAST_SQUARES,
        models=("refold.models.linear:Linear",),
        resampled="linear.resampled_models:of_linear",
    ),
    "lasso": ShortcutFamily(
        ("sklearn.linear_model:Lasso", "sklearn.linear_model:ElasticNet"),
        held_out="lasso.shortcut:LassoShortcut",
        resampled="lasso.resamples:ResampledLasso",
        varies=("alpha", "l1_ratio"),
        fits_targets_apart=True,
    ),
    "logistic lasso": ShortcutFamily(
        ("sklearn.linear_model:LogisticRegression",),
        held_out="lasso.shortcut:LassoShortcut",
        varies=("C", "l1_ratio"),
    ),
    "gaussian GLM": ShortcutFamily(
        ("refold.models.glm.estimator:GLM",),
        held_out="linear.formulas:FormulaShortcut",
        resampled="linear.resampled_models:of_formula",
        gcv="linear.formulas:gcv_residuals",
        varies=("alpha",),
    ),
    "GLM": ShortcutFamily(
        (
            "refold.models.glm.estimator:GLM",
            "sklearn.linear_model:LogisticRegression",
            "sklearn.linear_model:PoissonRegressor",
        ),
        held_out="glm.folds:GlmShortcut",
        resampled="glm.resamples:ResampledGlm",
        varies=("C", "alpha"),
    ),
    "scaled or wide ridge": ShortcutFamily(
        _LEAST_SQUARES.models, resampled="glm.resamples:ResampledGlm"
    ),
    "spline": ShortcutFamily(
        ("refold.models.spline.estimator:SmoothingSpline",),
        held_out="spline:SplineShortcut",
        gcv="spline:gcv_residuals",
        varies=("lam",),
    ),
    "neighbours": ShortcutFamily(
        ("sklearn.neighbors:KNeighborsClassifier", "sklearn.neighbors:KNeighborsRegressor"),
        held_out="neighbours.shortcut:NeighboursShortcut",
        varies=("n_neighbors",),
        fits_targets_apart=True,
    ),
    "kernel ridge": ShortcutFamily(
        ("sklearn.kernel_ridge:KernelRidge",),
        held_out="kernel_ridge:KernelRidgeShortcut",
        gcv="kernel_ridge:gcv_residuals",
        fits_targets_apart=True,
        varies=("alpha",),
    ),
    "naive Bayes": ShortcutFamily(
        ("sklearn.naive_bayes:GaussianNB",),
        held_out="gaussian.shortcut:NaiveBayesShortcut",
        varies=("var_smoothing", "priors"),
    ),
    "QDA": ShortcutFamily(
        ("sklearn.discriminant_analysis:QuadraticDiscriminantAnalysis",),
        held_out="gaussian.shortcut:QdaShortcut",
        varies=("reg_param", "priors"),
    ),
    "LDA": ShortcutFamily(
        ("sklearn.discriminant_analysis:LinearDiscriminantAnalysis",), held_out="lda:LdaShortcut"
    ),
}


def run_shortcut(job: Job, target: Array) -> tuple[Shortcut, Floats]:
    """The first shortcut that predicts this target for all the candidates, and its predictions."""

    def predicted(make: Callable[[Job], Shortcut]) -> tuple[Shortcut, Floats]:
        shortcut = make(job) if target.ndim == 1 else ColumnByColumn(make, job)
        return shortcut, shortcut.predict(target[np.newaxis])[0]

    return _first(
        "held_out", _shared_model_type(job.candidates, job.data), _NONE, predicted, target.ndim > 1
    )


def varied_together(model_type: type) -> frozenset[str] | None:
    """The parameters in which one shortcut's candidates may differ, if the type has a shortcut."""
    varies = [family.varies for family in _families("held_out", model_type)]
    return frozenset().union(*varies) if varies else None


def find_resample_shortcut(job: contract.ResampleJob) -> contract.ResampleShortcut:
    """The shortcut to a model's fit on each resample."""
    model_type = _shared_model_type([job.fitted], job.data)
    return _first("resampled", model_type, "no shortcut for {}", lambda make: make(job))


def gcv_residuals(job: Job) -> Floats:
    """Each candidate's residuals on all rows, divided by 1 - df / n: (candidates, rows)."""
    reason = "{} is not a linear smoother"
    if job.data.y.ndim > 1:
        raise Declined("it takes one target")
    return _first(
        "gcv",
        _shared_model_type(job.candidates, job.data),
        reason,
        lambda residuals: residuals(job),
    )


def _shared_model_type(candidates: Sequence[Any], data: Dataset) -> type:
    """The type of every candidate's last step, which must be the only one to take the weights."""
    if data.params:
        raise Declined("the model's fit is given params")
    pipelines = list(map(steps_of, candidates))
    types = {type(model) for steps in pipelines for model in steps[-1:]}
    if len(types) != 1:
        raise Declined("the candidates are different kinds of model")
    for *leading, model in pipelines if data.design.weights is not None else ():
        if not is_weighted(model) or any(request(step, "sample_weight") for step in leading):
            raise Declined("the model's routing requests send the weights to other steps")
    return types.pop()


def _families(offer: Offer, model_type: type) -> Iterator[ShortcutFamily]:
    """The families that make this offer for the type, in the order of the table."""
    for family in FAMILIES.values():
        if getattr(family, offer) and is_among(model_type, family.models):
            yield family


def _imported(name: str) -> Any:
    module, _, attribute = f"refold.shortcuts.{name}".partition(":")
    return getattr(import_module(module), attribute)


def _first(
    offer: Offer,
    model_type: type,
    reason: str,
    use: Callable[[Any], T],
    several_targets: bool = False,
) -> T:
    """`use` of the first callable that offers this for the type and does not decline.

    If none offers it, the type's name goes into `reason`.
    """
    refusals = []
    for family in _families(offer, model_type):
        try:
            if several_targets and not family.fits_targets_apart:
                raise Elsewhere("there are several targets")
            return use(_imported(getattr(family, offer)))
        except Declined as refusal:
            refusals.append(refusal)
    refusals.append(Elsewhere(reason.format(model_type.__name__)))
    raise min(refusals, key=lambda refusal: isinstance(refusal, Elsewhere))
