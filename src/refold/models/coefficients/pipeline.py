"""The steps of a fitted pipeline that lead to its coefficients."""

import copy
from typing import Any

from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from refold.models.adapter.parts import active_steps, is_sampler, parts

# Steps whose outputs keep the names of their inputs, but not their units.
_RESCALERS = {
    "StandardScaler": "standardised",
    **dict.fromkeys(("MinMaxScaler", "MaxAbsScaler", "RobustScaler", "Normalizer"), "rescaled"),
    **dict.fromkeys(("PowerTransformer", "QuantileTransformer", "Binarizer"), "transformed"),
    **dict.fromkeys(("FunctionTransformer", "TargetEncoder"), "transformed"),
}


def last_step(fitted: Any) -> Any:
    """The estimator that makes the predictions, in nested pipelines too."""
    return last_step(fitted.steps[-1][1]) if isinstance(fitted, Pipeline) else fitted


def transformers(fitted: Any) -> list[Any]:
    """The steps that features pass through on their way to the last, in nested pipelines too."""
    if not isinstance(fitted, Pipeline):
        return []
    *leading, last = active_steps(fitted)
    return [step for step in leading if not is_sampler(step)] + transformers(last)


def with_last_step(fitted: Any, last: Any) -> Any:
    """A copy of the model with another last step. It shares the earlier steps."""
    if not isinstance(fitted, Pipeline):
        return last
    pipeline, (name, inner) = copy.copy(fitted), fitted.steps[-1]
    pipeline.steps = [*fitted.steps[:-1], (name, with_last_step(inner, last))]
    return pipeline


def keep_categories(template: Any, fitted: Any) -> None:
    """Fix the template's encoders to the categories of the whole data, so baselines never move."""
    if isinstance(template, OneHotEncoder | OrdinalEncoder):
        template.set_params(categories=list(fitted.categories_))
    elif isinstance(template, Pipeline):
        for (_, step), (_, fitted_step) in zip(template.steps, fitted.steps, strict=True):
            keep_categories(step, fitted_step)
    elif isinstance(template, FeatureUnion):
        for name, step in template.transformer_list:
            keep_categories(step, fitted.named_transformers[name])
    elif isinstance(template, ColumnTransformer):
        for name, step, _ in template.transformers:
            fitted_step = fitted.named_transformers_.get(name)
            if hasattr(fitted_step, "n_features_in_"):
                keep_categories(step, fitted_step)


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
