"""A fitted model's coefficients: their names, how to set them, and what they are not."""

import copy
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from refold.data.containers import column_names, is_sparse, is_table
from refold.data.errors import InputError
from refold.data.types import Container, Floats
from refold.models.adapter.parts import active_steps, is_sampler, parts
from refold.models.linear import Linear

# Settings that shrink coefficients if they are positive. A fitted value comes before its setting.
_PENALTIES = ("C_", "C", "alpha_", "alpha", "reg_lambda", "reg_alpha", "shrinkage")
# Steps whose outputs keep the names of their inputs, but not their units.
_RESCALERS = {
    "StandardScaler": "standardised",
    **dict.fromkeys(("MinMaxScaler", "MaxAbsScaler", "RobustScaler", "Normalizer"), "rescaled"),
    **dict.fromkeys(("PowerTransformer", "QuantileTransformer", "Binarizer"), "transformed"),
    **dict.fromkeys(("FunctionTransformer", "TargetEncoder"), "transformed"),
}


def last_step(fitted: Any) -> Any:
    return last_step(fitted.steps[-1][1]) if isinstance(fitted, Pipeline) else fitted


def transformers(fitted: Any) -> list[Any]:
    """The steps that features pass through on their way to the last, in nested pipelines too."""
    if not isinstance(fitted, Pipeline):
        return []
    *leading, last = active_steps(fitted)
    return [step for step in leading if not is_sampler(step)] + transformers(last)


def with_last_step(fitted: Any, last: Any) -> Any:
    """A copy that shares the earlier steps."""
    if not isinstance(fitted, Pipeline):
        return last
    pipeline, (name, inner) = copy.copy(fitted), fitted.steps[-1]
    pipeline.steps = [*fitted.steps[:-1], (name, with_last_step(inner, last))]
    return pipeline


def has_intercept(last: Any) -> bool:
    return bool(getattr(last, "fit_intercept", hasattr(last, "intercept_")))


def _reported(last: Any) -> Floats:
    slopes = np.atleast_2d(last.coef_.toarray() if is_sparse(last.coef_) else last.coef_)
    if not has_intercept(last):
        return slopes
    return np.column_stack([np.broadcast_to(last.intercept_, len(slopes)), slopes])


def parameters(fitted: Any) -> Floats:
    """What the last step predicts from: a row for each class if over two, with intercept first."""
    last = last_step(fitted)
    return np.atleast_2d(last.working_coef_) if isinstance(last, Linear) else _reported(last)


def with_parameters(fitted: Any, values: Floats) -> Any:
    """A copy of the fit with other `parameters`."""
    last = copy.copy(last_step(fitted))
    if isinstance(last, Linear):
        return with_last_step(fitted, last.adopt(last.basis_, values[0]))
    changed = {"coef_": values[:, has_intercept(last) :].reshape(np.shape(last.coef_))}
    if has_intercept(last):
        changed["intercept_"] = values[:, 0] if np.ndim(last.intercept_) else values[0, 0]
    if isinstance(getattr(type(last), "coef_", None), property):  # an SVM derives it from its rows
        last.__class__ = type(type(last).__name__, (type(last),), dict.fromkeys(changed))
    vars(last).update(changed)
    return with_last_step(fitted, last)


def coefficients(fitted: Any, X: Container) -> dict[str, float]:
    """The intercept, if one was fitted, and then the coefficients; for each class if over two."""
    last = last_step(fitted)
    if not hasattr(last, "coef_"):
        raise InputError(
            f"{type(last).__name__} has no coefficients. Say what to take from each fit, as in "
            "statistic=lambda model: model.feature_importances_."
        )
    values = _reported(last)
    names = term_names(fitted, X)
    if has_intercept(last):
        names = ["(intercept)" if "intercept" in names else "intercept", *names]
    if len(values) > 1:
        classes = getattr(last, "classes_", ())
        if hasattr(last, "n_support_"):  # an SVM has a boundary for each pair of classes
            classes = [f"{first} vs {second}" for first, second in combinations(classes, 2)]
        classes = classes if len(classes) == len(values) else range(len(values))
        names = [f"{label}: {name}" for label in classes for name in names]
    return dict(zip(names, values.ravel().tolist(), strict=True))


def term_names(fitted: Any, X: Container) -> list[str]:
    """A name for each of the last step's slopes."""
    last, names = last_step(fitted), column_names(X) if is_table(X) else []
    count = _reported(last).shape[1] - has_intercept(last)
    try:
        for place, step in enumerate(transformers(fitted)):
            names = list(step.get_feature_names_out(names if place else None))
    except AttributeError:  # a step, or one inside it, cannot name its outputs
        names = []
    if isinstance(last, Linear) and (hasattr(last, "feature_names_in_") or len(names) != count):
        return last.terms_
    named = len(names) == count and all(isinstance(name, str) for name in names)
    return names if named else [f"x{number}" for number in range(count)]


def keep_categories(template: Any, fitted: Any) -> None:
    """Fix the template's encoders to the categories of the whole data, so baselines never move."""
    if isinstance(template, OneHotEncoder | OrdinalEncoder):
        template.set_params(categories=list(fitted.categories_))
    elif isinstance(template, Pipeline):
        for (_, own), (_, other) in zip(template.steps, fitted.steps, strict=True):
            keep_categories(own, other)
    elif isinstance(template, FeatureUnion):
        for name, own in template.transformer_list:
            keep_categories(own, fitted.named_transformers[name])
    elif isinstance(template, ColumnTransformer):
        for name, own, _ in template.transformers:
            if hasattr(other := fitted.named_transformers_.get(name), "n_features_in_"):
                keep_categories(own, other)


def penalty(fitted: Any) -> str | None:
    """The setting that shrinks the coefficients, as "C=1", if any does."""
    last = last_step(fitted)
    settings = vars(last)
    if settings.get("penalty", "") is None and "C_" not in settings:
        return None
    if type(last).__name__ in ("BayesianRidge", "ARDRegression"):  # their alpha_ is a precision
        return "by a prior"
    for name in filter(settings.__contains__, _PENALTIES):
        value = np.ravel(settings[name])[0]
        if value == "auto" or (isinstance(value, Real) and 0 < float(value) < np.inf):
            return f"{name.rstrip('_')}={value if value == 'auto' else format(value, '.3g')}"
    return None


def rescaling(fitted: Any) -> str | None:
    """Words for the steps that change the features' units before the last step sees them."""
    found: dict[str, str] = {}
    for part in parts(fitted):
        name, settings = type(part).__name__, vars(part)
        if name in _RESCALERS and settings.get("func", name) is not None:
            found[name] = _RESCALERS[name] if settings.get("with_std", True) else "centred"
    if not found:
        return None
    return f"{' and '.join(dict.fromkeys(found.values()))} features ({', '.join(found)})"
