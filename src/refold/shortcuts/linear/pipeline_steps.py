"""What a candidate does to its features, in terms that the algebra understands."""

from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

import numpy as np
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from refold.models.basis import MAX_DEGREE
from refold.models.families import family_of
from refold.shortcuts.contract import Declined, checked_steps


class PipelineSteps(NamedTuple):
    """Everything about a candidate but its alpha."""

    model: type
    degree: int = 1
    # Linear's powers of each column, or products of columns with or without repeats.
    products: Literal["powers", "all", "distinct"] = "all"
    centred: bool = False  # the columns, before their products are taken
    scaling: Literal["none", "columns", "terms"] = "none"  # before or after the products
    tolerance: float = 0.0  # LinearRegression drops relative singular values below it
    intercept: bool = True

    @property
    def recentres(self) -> bool:
        """Whether the terms themselves change with the training rows' means."""
        return self.centred and self.degree > 1

    @property
    def adapts(self) -> bool:
        """Whether what is penalised depends on the training rows."""
        return self.recentres or self.scaling != "none"


def read_steps(candidate: Any) -> tuple[PipelineSteps, float]:
    """A candidate's steps and its alpha. It declines any that the algebra does not cover."""
    *leading, model = checked_steps(candidate, (StandardScaler, PolynomialFeatures))
    kind, alpha = type(model), getattr(model, "alpha", 0.0)
    if not (isinstance(alpha, (float, Real)) and 0 <= float(alpha) < np.inf):
        raise Declined("alpha is not one number from 0 up")
    intercept = bool(getattr(model, "fit_intercept", True))
    if family_of(model).has_basis:
        if not isinstance(model.scale, bool | np.bool_):
            raise Declined("scale is not True or False")
        if not leading:
            steps = PipelineSteps(kind, _degree(model.degree, least=0), "powers", centred=True)
            return steps._replace(scaling="terms") if model.scale else steps, float(alpha)
        if model.degree != 1 or model.scale:
            raise Declined("Linear expands or scales what a pipeline has transformed already")
    elif model.positive or (leading and not intercept):
        raise Declined(f"{kind.__name__} has positive=True, or no intercept in a pipeline")
    elif kind is Ridge and model.solver not in ("auto", "cholesky", "svd"):
        raise Declined(f"Ridge's solver {model.solver!r} stops short of the exact answer")
    tolerance = getattr(model, "tol", 1e-6) if kind is LinearRegression else 0.0
    steps = PipelineSteps(kind, tolerance=tolerance, intercept=intercept)
    for at, step in enumerate(leading):
        if type(step) is PolynomialFeatures:
            steps = _expanded(steps, step, leading[:at])
        elif step.with_std:
            steps = steps._replace(scaling="terms")
    return steps, float(alpha)


def _expanded(steps: PipelineSteps, step: PolynomialFeatures, earlier: list[Any]) -> PipelineSteps:
    """The steps with polynomial features after the `earlier` ones, which must all be scalers."""
    if PolynomialFeatures in map(type, earlier):
        raise Declined("the pipeline has the step PolynomialFeatures twice")
    return steps._replace(
        degree=_degree(step.degree, least=1),
        products="distinct" if step.interaction_only else "all",
        centred=any(scaler.with_mean for scaler in earlier),
        scaling="none" if steps.scaling == "none" else "columns",
    )


def _degree(degree: Any, least: int) -> int:
    is_whole = isinstance(degree, Integral) and not isinstance(degree, bool)
    if not (is_whole and least <= degree <= MAX_DEGREE):
        raise Declined(f"degree is not a whole number from {least} to {MAX_DEGREE}")
    return int(degree)
