"""Reading, naming and setting the coefficients of a fitted model or pipeline.

The *parameters* are the coefficients that the model predicts from. They are the ones that it
reports, except in a model with a `Basis`, where they are those of the working terms.
"""

import copy
from itertools import combinations
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from refold.data.containers import column_names, is_sparse, is_table, n_rows
from refold.data.errors import InputError
from refold.data.limits import STORED_VALUES
from refold.data.types import Container, Floats
from refold.engine.run import map_in_parts
from refold.models.adapter.parts import active_steps, is_sampler, parts
from refold.models.columns import read_columns
from refold.models.families import family_of

# Steps whose outputs keep the names of their inputs, but not their units.
_RESCALERS = {
    "StandardScaler": "standardised",
    **dict.fromkeys(("MinMaxScaler", "MaxAbsScaler", "RobustScaler", "Normalizer"), "rescaled"),
    **dict.fromkeys(("PowerTransformer", "QuantileTransformer", "Binarizer"), "transformed"),
    **dict.fromkeys(("FunctionTransformer", "TargetEncoder"), "transformed"),
}
_MOST_PENALISED = 200  # terms; past this, checking a resample costs more than a sparse solver's fit
_MOST_SPARSE = 2000  # terms of sparse features that are made dense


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
    if family_of(template).has_formula:
        template._keep_coding(fitted)
    elif isinstance(template, OneHotEncoder | OrdinalEncoder):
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


def has_coefficients(fitted: Any) -> bool:
    """Whether the model's last step is linear in a `coef_`."""
    return hasattr(last_step(fitted), "coef_")


def penalty(fitted: Any) -> str | None:
    """What shrinks the model's coefficients, such as "C=1", or None if nothing does."""
    last = last_step(fitted)
    return family_of(last).penalty(last) if has_coefficients(last) else None


def has_intercept(last: Any) -> bool:
    return bool(getattr(last, "fit_intercept", hasattr(last, "intercept_")))


def _reported(last: Any) -> Floats:
    """`intercept_` and `coef_` side by side, with a row for each class if there are over two."""
    if family_of(last).has_formula:
        return last.estimates_[np.newaxis]
    slopes = np.atleast_2d(last.coef_.toarray() if is_sparse(last.coef_) else last.coef_)
    if not has_intercept(last):
        return slopes
    return np.column_stack([np.broadcast_to(last.intercept_, len(slopes)), slopes])


def parameters(fitted: Any) -> Floats:
    """The parameters, intercept first, with a row for each class if there are over two."""
    last = last_step(fitted)
    if family_of(last).has_formula:
        return last.parameters_[np.newaxis]
    return np.atleast_2d(last.working_coef_) if family_of(last).has_basis else _reported(last)


def with_parameters(fitted: Any, values: Floats) -> Any:
    """A copy of the fit with other `parameters`."""
    last = copy.copy(last_step(fitted))
    if family_of(last).has_formula:
        return with_last_step(fitted, last._with_parameters(values[0]))
    if family_of(last).has_basis:
        return with_last_step(fitted, last.adopt(last.basis_, values[0]))
    changed = {"coef_": values[:, has_intercept(last) :].reshape(np.shape(last.coef_))}
    if has_intercept(last):
        changed["intercept_"] = values[:, 0] if np.ndim(last.intercept_) else values[0, 0]
    if isinstance(getattr(type(last), "coef_", None), property):
        # An SVM computes coef_ from its support vectors, so a subclass must hide the property.
        last.__class__ = type(type(last).__name__, (type(last),), dict.fromkeys(changed))
    vars(last).update(changed)
    return with_last_step(fitted, last)


def coefficients(fitted: Any, X: Container) -> dict[str, float]:
    """The reported coefficients by name, intercept first, for each class if there are over two."""
    last = last_step(fitted)
    if not has_coefficients(last):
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
        if family_of(last).is_one_vs_one:
            classes = [f"{first} vs {second}" for first, second in combinations(classes, 2)]
        classes = classes if len(classes) == len(values) else range(len(values))
        names = [f"{label}: {name}" for label in classes for name in names]
    return dict(zip(names, values.ravel().tolist(), strict=True))


def term_names(fitted: Any, X: Container) -> list[str]:
    """A name for each of the last step's slopes."""
    last, names = last_step(fitted), column_names(X) if is_table(X) else []
    if family_of(last).has_formula and (last.formula is not None or last is fitted):
        return list(last.coding_.names[has_intercept(last) :])
    count = _reported(last).shape[1] - has_intercept(last)
    try:
        for place, step in enumerate(transformers(fitted)):
            names = list(step.get_feature_names_out(names if place else None))
    except AttributeError:  # a step, or one inside it, cannot name its outputs
        names = []
    if family_of(last).has_basis and (hasattr(last, "feature_names_in_") or len(names) != count):
        return last.terms_
    named = len(names) == count and all(isinstance(name, str) for name in names)
    return names if named else [f"x{number}" for number in range(count)]


def design_matrix(
    fitted: Any, X: Container, weights: Floats | None = None, matrix: Any = None
) -> Floats | None:
    """The matrix that the parameters multiply, or None if it is unknown or too large.

    Any fixed effects are taken out of it, by least squares with these weights. A GLM's `matrix`
    may be given, if it is made already.
    """
    last = last_step(fitted)
    # After a sampler, the coefficients rest on other rows than those of X.
    if not has_coefficients(last) or any(map(is_sampler, parts(fitted))):
        return None
    count = parameters(last).shape[1]
    if penalty(last) and count - has_intercept(last) > min(_MOST_PENALISED, n_rows(X) // 2):
        return None
    if family_of(last).has_formula:
        return (matrix or model_matrix_of(fitted, X)).within(weights)
    for step in transformers(fitted):
        X = step.transform(X)
    if family_of(last).has_basis:
        return with_ones(last.basis_.expand(read_columns(X)))
    if is_sparse(X) and (count > _MOST_SPARSE or count * X.shape[0] > STORED_VALUES):
        return None
    try:
        terms = np.asarray(X.toarray() if is_sparse(X) else X, np.float64)
    except (TypeError, ValueError):  # the model encodes the features itself
        return None
    terms = with_ones(terms) if has_intercept(last) else terms
    return terms if terms.shape[1:] == (count,) and np.isfinite(terms).all() else None


def offset_of(fitted: Any, X: Container) -> Floats | None:
    """What the model adds to each row's linear predictor, if anything."""
    last = last_step(fitted)
    if not (family_of(last).has_formula and last.coding_.formula.offsets):
        return None
    return model_matrix_of(fitted, X).offset


def model_matrix_of(fitted: Any, X: Container) -> Any:
    """The `ModelMatrix` of a GLM, or of a pipeline that ends in one."""
    for step in transformers(fitted):
        X = step.transform(X)
    return last_step(fitted)._model_matrix(X)


def with_ones(terms: Floats) -> Floats:
    """The terms after a column for the intercept."""
    found = np.empty_like(terms, np.float64, shape=(len(terms), 1 + terms.shape[1]))

    def fill(part: slice) -> None:
        found[part, 0], found[part, 1:] = 1, terms[part]

    map_in_parts(fill, len(found), 2 * found[:1].nbytes)
    return found
