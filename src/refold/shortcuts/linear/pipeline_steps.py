"""What a candidate does to its features, in terms that the algebra understands."""

from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from refold.models.basis import MAX_DEGREE
from refold.models.linear import Linear
from refold.shortcuts.common import name_of, steps_of
from refold.shortcuts.contract import Declined


@dataclass(frozen=True)
class PipelineSteps:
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
    *leading, model = steps_of(candidate)
    alpha = getattr(model, "alpha", 0.0)
    if not (isinstance(alpha, Real) and 0 <= float(alpha) < np.inf):
        raise Declined("alpha is not one number from 0 up")
    if type(model) is Linear:
        if not isinstance(model.scale, bool | np.bool_):
            raise Declined("scale is not True or False")
        if not leading:
            degree = _degree(model.degree, least=0)
            scaling: Any = "terms" if model.scale else "none"
            return PipelineSteps(Linear, degree, "powers", True, scaling), float(alpha)
        if model.degree != 1 or model.scale:
            raise Declined("Linear expands or scales what a pipeline has transformed already")
    elif model.positive or (leading and not model.fit_intercept):
        raise Declined(f"{name_of(model)} has positive=True, or no intercept in a pipeline")
    elif type(model) is Ridge and model.solver not in ("auto", "cholesky", "svd"):
        raise Declined(f"Ridge's solver {model.solver!r} stops short of the exact answer")
    tolerance = getattr(model, "tol", 1e-6) if type(model) is LinearRegression else 0.0
    intercept = type(model) is Linear or bool(model.fit_intercept)
    steps = PipelineSteps(type(model), tolerance=tolerance, intercept=intercept)
    expanded = False
    for step in leading:
        if type(step) is StandardScaler:
            steps = replace(steps, scaling="terms") if step.with_std else steps
        elif type(step) is PolynomialFeatures and not expanded:
            steps, expanded = _expanded(steps, step, leading[: leading.index(step)]), True
        else:
            raise Declined(f"the pipeline has the step {name_of(step)}")
    return steps, float(alpha)


def _expanded(
    steps: PipelineSteps, step: PolynomialFeatures, scalers: list[StandardScaler]
) -> PipelineSteps:
    """The steps with polynomial features after these scalers."""
    return replace(
        steps,
        degree=_degree(step.degree, least=1),
        products="distinct" if step.interaction_only else "all",
        centred=any(scaler.with_mean for scaler in scalers),
        scaling="none" if steps.scaling == "none" else "columns",
    )


def _degree(degree: Any, least: int) -> int:
    is_whole = isinstance(degree, Integral) and not isinstance(degree, bool)
    if not (is_whole and least <= degree <= MAX_DEGREE):
        raise Declined(f"degree is not a whole number from {least} to {MAX_DEGREE}")
    return int(degree)
