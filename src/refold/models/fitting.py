"""Fitting any model so that seeds and the design reach every loop inside it.

An estimator asks for the design by naming it in its signature:
`fit(X, y, sample_weight=None, groups=None, time=None, strata=None)`, where `weights` may stand for
`sample_weight`. One that has a `cv` parameter instead is given splits that respect the design.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import sklearn
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from refold.data.containers import column_names, is_sparse, is_table
from refold.data.dataset import Dataset, resolve_dataset
from refold.data.design import Design
from refold.data.errors import InputError, shown
from refold.data.labels import encode
from refold.data.types import ColumnLike, Container, Ints
from refold.data.values import is_numeric, numbers
from refold.models.copies import seeded
from refold.models.parts import (
    active_steps,
    children,
    is_classifier,
    is_pairwise,
    parameters_of,
    parts,
)
from refold.schemes.resolve import resolve_splits

_KNOWN = ("sklearn.", "refold.")
# These fit their parts on all the rows they get, so splits of those rows suit the parts too.
_KEEP_ROWS = {
    *("Pipeline", "ColumnTransformer", "FeatureUnion", "TransformedTargetRegressor"),
    *("VotingClassifier", "VotingRegressor", "SelectFromModel", "RFE", "OneVsRestClassifier"),
}
# These need a held-out prediction for every training row, which forward splits cannot give.
_PREDICT_EVERY_ROW = {"StackingClassifier", "StackingRegressor", "TargetEncoder"}
_READ_NAMES = ("ColumnTransformer", "FunctionTransformer", "HistGradientBoosting", "Vectorizer")
# Whether these can take missing values depends on what they are told to do.
_MAY_FILL = {"ColumnTransformer", "FunctionTransformer", "OneHotEncoder", "TargetEncoder"}


def check_model(model: Any, argument: str = "model") -> None:
    if isinstance(model, type):
        raise InputError(f"{argument} is a class. Give an instance, such as {model.__name__}().")
    # Some ensembles hide `predict` until they are fitted, so the class is asked too.
    if not all(
        hasattr(type(model), name) or hasattr(model, name)
        for name in ("fit", "predict", "get_params")
    ):
        raise InputError(
            f"{argument}={shown(model)} is not a model. Give a scikit-learn estimator or pipeline "
            "that can fit and predict, such as refold.Linear()."
        )


def model_name(model: Any) -> str:
    steps = getattr(model, "steps", None)
    return type(model).__name__ if steps is None else f"{model_name(steps[-1][1])} pipeline"


def dataset_for(
    models: Sequence[Any], X: Container, y: ColumnLike, *, nan_policy: str, **roles: ColumnLike
) -> Dataset:
    """The checked data. Missing features stay if all the models can take them."""
    for model in models:
        check_model(model)
    if len({is_classifier(model) for model in models}) > 1:
        raise InputError("The models mix classifiers and regressors. Give models of one kind.")
    allow = all(takes_missing(model, if_unsure=nan_policy == "raise") for model in models)
    data = resolve_dataset(X, y, nan_policy=nan_policy, allow_missing_features=allow, **roles)
    if any(map(is_pairwise, models)):
        data = replace(data, X=_square(data))
    if not is_classifier(models[0]):
        return replace(data, y=numbers("y, the target of a regressor,", data.y))
    if data.y.dtype.kind == "f" and (fractional := data.y[data.y != data.y.round()]).size:
        raise InputError(
            f"y has continuous values such as {shown(fractional[0])}, but the model is a "
            "classifier. Give classes, or a regressor."
        )
    return data


def _square(data: Dataset) -> Container:
    """A precomputed kernel as a matrix, without the columns of the rows that were left out."""
    kernel = data.X if is_sparse(data.X) else np.asarray(data.X)
    if kernel.shape[1:] != (data.n_given,):
        raise InputError(
            f"The model takes a precomputed kernel or distances, so X needs a column for each of "
            f"its {data.n_given:,} rows, but has {np.prod(kernel.shape[1:], dtype=int):,}."
        )
    return kernel if data.kept is None else kernel[:, data.kept]


def takes_missing(model: Any, if_unsure: bool = False) -> bool:
    kind = type(model).__name__
    if isinstance(model, Pipeline):
        for step in active_steps(model):
            kinds = {type(part).__name__ for part in parts(step)}
            if any("Imputer" in kind for kind in kinds) or (if_unsure and kinds & _MAY_FILL):
                return True
            if not takes_missing(step, if_unsure):
                return False
        return True
    if not hasattr(model, "__sklearn_tags__"):
        return if_unsure
    if get_tags(model).input_tags.allow_nan:
        return True
    inside = children(model)
    if inside and kind != "BestSubset":
        return all(takes_missing(child, if_unsure) for child in inside)
    return if_unsure and not type(model).__module__.startswith(_KNOWN)


def plain_features(models: Sequence[Any], X: Container) -> Container:
    """A frame of numbers as an array, if no model needs its names: checking frames is slow."""
    kinds = {type(part) for model in models for part in parts(model)}
    if (
        is_table(X)
        and all(kind.__module__.startswith("sklearn.") for kind in kinds)
        and not any(word in kind.__name__ for kind in kinds for word in _READ_NAMES)
        and all(is_numeric(X[name]) for name in column_names(X))
        and (array := np.asarray(X)).dtype.kind in "iuf"
    ):
        return np.ascontiguousarray(array)
    return X


def fit_clone(model: Any, data: Dataset, seed: int, rows: Ints | None = None) -> Any:
    """A seeded copy of the model, fitted to these rows of the data (by default all)."""
    return fit(seeded(model, seed), data, seed, rows)


def fit(model: Any, data: Dataset, seed: int, rows: Ints | None = None) -> Any:
    """Fit this very model, which must be an unfitted copy."""
    data = replace(data, X=shielded(model, data.X)) if rows is None else training_set(data, rows)
    arguments = hand_on(model, data, seed)
    if arguments:
        with sklearn.config_context(enable_metadata_routing=False):
            model.fit(data.X, data.y, **arguments)
    else:
        model.fit(data.X, data.y)
    return model


def shielded(model: Any, X: Container) -> Container:
    """X, or a copy of it if the model runs users' code, which may write to its input."""
    for kind in map(type, parts(model)):
        if not kind.__module__.startswith(_KNOWN) or kind.__name__ == "FunctionTransformer":
            return deepcopy(X)
    return X


def training_set(data: Dataset, rows: Ints) -> Dataset:
    """These rows. Copies of one row form a group, so that no inner loop tests on a twin."""
    taken = data.take(rows)
    design = taken.design
    if design.groups is None and design.time is None and np.bincount(rows).max() > 1:
        return replace(taken, design=replace(design, groups=encode("rows", rows)))
    return taken


def hand_on(model: Any, data: Dataset, seed: int, weighted: bool = True) -> dict[str, Any]:
    """Give the model's inner loops their splits, and return the arguments for its `fit`."""
    design = data.design
    if design.groups is not None or design.time is not None:
        _bind_splits(model, data, seed, passed=True)
    return _arguments(model, design if weighted else replace(design, weights=None))


def _arguments(model: Any, design: Design) -> dict[str, Any]:
    if isinstance(model, Pipeline):
        last, unweighted = model.steps[-1][1], replace(design, weights=None)
        return {
            f"{name}__{key}": value
            for name, step in model.steps
            if step not in (None, "passthrough")
            for key, value in _arguments(step, design if step is last else unweighted).items()
        }
    asked = parameters_of(type(model).fit)
    roles = {"groups": design.groups, "time": design.time, "strata": design.strata}
    arguments = {k: labels.codes for k, labels in roles.items() if labels and k in asked}
    if "groups" in arguments and design.crossed and type(model).__module__.startswith("refold."):
        arguments["groups"] = [arguments["groups"], design.crossed.codes]
    if design.weights is None:
        return arguments
    if "weights" in asked:
        return arguments | {"weights": design.weights}
    inside = children(model)
    if "sample_weight" not in asked and "**" in asked and len(inside) == 1:
        return arguments | _arguments(inside[0], Design(design.n_rows, weights=design.weights))
    if not asked & {"sample_weight", "**"}:
        raise InputError(
            f"weights are given, but {type(model).__name__} cannot be fitted with weights. "
            "Leave them out, or use a model whose fit takes sample_weight."
        )
    return arguments | {"sample_weight": design.weights}


def _takes_splits(model: Any) -> bool:
    """Whether it has a `cv` that is open to choice, and may be a list of splits."""
    allowed = getattr(model, "_parameter_constraints", {}).get("cv", ["cv_object"])
    cv = vars(model).get("cv", "prefit")
    return "cv_object" in allowed and not isinstance(cv, list | tuple) and cv != "prefit"


def _bind_splits(model: Any, data: Dataset, seed: int, passed: bool) -> None:
    """`passed` says whether arguments of `fit` reach this model."""
    if passed and {"groups", "time"} <= parameters_of(type(model).fit):
        return
    if _takes_splits(model):
        if type(model).__name__ in _PREDICT_EVERY_ROW or vars(model).get("ensemble") is False:
            data = replace(data, design=replace(data.design, time=None))
        cv = 5 if model.cv is None else model.cv
        stratify = any(map(is_classifier, parts(model)))
        splits = resolve_splits(cv, data, seed, stratify=stratify, inner=True)
        model.cv = [(splits.train(split), splits.test(split)) for split in range(len(splits))]
    elif type(model).__name__ in _KEEP_ROWS or isinstance(model, Pipeline):
        for child in children(model):
            _bind_splits(child, data, seed, passed and isinstance(model, Pipeline))
