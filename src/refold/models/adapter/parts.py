"""The estimators inside a model, and what kind of model it is."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags


def is_estimator(value: Any) -> bool:
    return hasattr(value, "get_params") and not isinstance(value, type)


def comes_from(value: Any, *packages: str) -> bool:
    """Whether one of these packages defines the function, or the object's own class."""
    source = value if inspect.isroutine(value) or isinstance(value, type) else type(value)
    return str(getattr(source, "__module__", "")).partition(".")[0] in packages


@cache
def parameters_of(function: Callable[..., Any]) -> frozenset[str]:
    """The names in its signature, with "**" if it takes any keyword."""
    found = inspect.signature(function).parameters.values()
    return frozenset("**" if each.kind is each.VAR_KEYWORD else each.name for each in found)


def is_classifier(model: Any) -> bool:
    if hasattr(model, "__sklearn_tags__"):
        return get_tags(model).estimator_type == "classifier"
    return getattr(model, "_estimator_type", None) == "classifier"


def is_pairwise(model: Any) -> bool:
    """Whether X is a kernel or distance matrix, whose columns are rows too."""
    first = first_step(model)
    return hasattr(first, "__sklearn_tags__") and get_tags(first).input_tags.pairwise


def is_sampler(step: Any) -> bool:
    """Whether it changes the training rows, as imbalanced-learn's steps do."""
    return hasattr(step, "fit_resample")


def active_steps(pipeline: Pipeline) -> list[Any]:
    return [step for _, step in pipeline.steps if step not in (None, "passthrough")]


def first_step(model: Any) -> Any:
    """The estimator that receives X as it was given."""
    steps = active_steps(model) if isinstance(model, Pipeline) else []
    return first_step(steps[0]) if steps else model


def parts(model: Any) -> Iterator[Any]:
    """The model and every estimator inside it, including those that a search will try."""
    yield model
    for value in settings(model):
        if is_estimator(value):
            yield from parts(value)


def children(model: Any) -> list[Any]:
    """The estimators that an unfitted model holds, apart from those in a grid."""
    return [value for value in settings(model, grids=False) if is_estimator(value)]


def settings(model: Any, grids: bool = True) -> Iterator[Any]:
    """The values of an unfitted model's parameters, with lists and dicts taken apart."""
    if not isinstance(model, FrozenEstimator):  # its clones share the user's own fitted model
        yield from _flattened(getattr(model, "__dict__", {}).values(), grids)


def _flattened(values: Any, grids: bool) -> Iterator[Any]:
    for value in values:
        if isinstance(value, str | int | float | None):
            continue  # most settings are these, and none holds an estimator
        if isinstance(value, Mapping):
            yield from _flattened(value.values() if grids else (), grids)
        elif isinstance(value, list | tuple):
            yield from _flattened(value, grids)
        elif isinstance(value, np.ndarray) and value.dtype == object:
            yield from _flattened(value.flat, grids)
        else:
            yield value
