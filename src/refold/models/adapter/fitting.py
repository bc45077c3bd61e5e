"""Fitting any model so that seeds and the design reach every loop inside it.

An estimator asks for the design by naming it in its signature:
`fit(X, y, sample_weight=None, groups=None, time=None, strata=None)`, where `weights` may stand for
`sample_weight`. One that has a `cv` parameter instead is given splits that respect the design.
The user's `params` go to `fit` as keywords, or to one of refold's models as its own `params`.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import sklearn
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from refold.data.containers import column_names, is_all_numbers, is_sparse, is_table
from refold.data.dataset import Dataset, resolve_dataset
from refold.data.design import Design
from refold.data.errors import InputError, shown, suggestion
from refold.data.fit_params import FitParams, named_params
from refold.data.kinds import is_numeric
from refold.data.labels import Labels, encode
from refold.data.messages import keyword
from refold.data.types import ColumnLike, Container, Ints
from refold.data.values import numbers
from refold.engine.interrupts import interruptible
from refold.engine.run import CHUNK_BYTES, map_in_parts
from refold.models.adapter import routing
from refold.models.adapter.copies import seeded
from refold.models.adapter.formulas import formula_dataset, has_formula, refuse_hidden_response
from refold.models.adapter.inputs import naming_text
from refold.models.adapter.parts import (
    active_steps,
    children,
    comes_from,
    is_classifier,
    is_pairwise,
    is_sampler,
    parameters_of,
    parts,
    settings,
)
from refold.models.columns import is_large_and_finite
from refold.models.families import family_of

_TRUSTED = ("sklearn", "refold")  # packages whose tags are right, and that leave X as it is
# scikit-learn's classes with these words in their names may pick columns by name.
_READ_NAMES = ("ColumnTransformer", "FunctionTransformer", "HistGradientBoosting", "Vectorizer")
# Whether these can take missing values depends on what they are told to do.
_MAY_FILL = {"ColumnTransformer", "FunctionTransformer", "OneHotEncoder", "TargetEncoder"}


def check_model(model: Any, argument: str = "model") -> None:
    if isinstance(model, type):
        raise InputError(f"{argument} is a class. Give an instance, such as {model.__name__}().")
    # Some ensembles hide `predict` until they are fitted, so the class is asked too.
    needed = "fit", "predict", "get_params"
    if not all(hasattr(type(model), name) or hasattr(model, name) for name in needed):
        if is_table(model) and not isinstance(model, dict):
            raise InputError(f"{argument} is a table. Give the model or formula first, then data.")
        if hasattr(model, "best_params"):
            raise InputError(f"{argument} is the result of tune. Give its winner, result.model.")
        raise InputError(
            f"{argument}={shown(model)} is not a model. Give a scikit-learn estimator or pipeline "
            'that can fit and predict, such as refold.Linear(), or a formula such as "y ~ x".'
        )


def model_name(model: Any) -> str:
    steps = getattr(model, "steps", None)
    if family_of(model).has_formula and isinstance(model.formula, str):
        return " ".join(model.formula.split()) + f" ({model.family})" * (model.family != "gaussian")
    if type(model).__name__ == "Tuned" and hasattr(model, "model"):
        return f"Tuned {model_name(model.model)}"
    return type(model).__name__ if steps is None else f"{model_name(steps[-1][1])} pipeline"


def dataset_for(
    models: Sequence[Any],
    X: Container,
    y: ColumnLike,
    *,
    nan_policy: str,
    params: Any = None,
    allow_several_targets: bool = False,
    **roles: ColumnLike,
) -> Dataset:
    """The checked data. Missing features stay if all the models can take them."""
    for model in models:
        check_model(model)
        refuse_hidden_response(model)
    if len(are_classifiers := set(map(is_classifier, models))) > 1:
        raise InputError("The models mix classifiers and regressors. Give models of one kind.")
    allow = all(takes_missing(model, if_unsure=nan_policy == "raise") for model in models)
    resolve = partial(resolve_dataset, nan_policy=nan_policy, allow_missing_features=allow, **roles)
    has_formulas = any(map(has_formula, models))
    several = allow_several_targets and not has_formulas
    resolve = partial(resolve, params=params, allow_several_targets=several)
    roles |= named_params(params)
    if has_formulas:
        data = formula_dataset(models, X, y, roles, resolve)
    else:
        data = resolve(X, y, is_finite=is_large_and_finite(X))
    if any(map(is_pairwise, models)):
        data = replace(data, X=_square(data))
    if not any(are_classifiers):
        return replace(data, y=numbers("y, the target of a regressor,", data.y))
    if data.y.ndim > 1:
        raise InputError(
            f"{keyword('y')} has {data.y.shape[1]} columns, but the model is a classifier. Give "
            "one target at a time."
        )
    if data.y.dtype.kind == "f" and (fractional := data.y[data.y != data.y.round()]).size:
        raise InputError(
            f"{keyword('y')} has continuous values such as {shown(fractional[0])}, but the model "
            "is a classifier. Give classes, or a regressor."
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
    """Whether the model accepts missing features, with `if_unsure` where it does not say."""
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
    if if_unsure and any("Imputer" in type(part).__name__ for part in parts(model)):
        return True  # perhaps in a grid
    if inside := children(model):
        return all(takes_missing(child, if_unsure) for child in inside)
    return if_unsure and not comes_from(model, *_TRUSTED)


def plain_features(models: Sequence[Any], X: Container) -> Container:
    """A frame of numbers as an array, if no model needs its names: checking frames is slow."""
    if not is_table(X) or any(_may_read_names(part) for model in models for part in parts(model)):
        return X
    if not (is_all_numbers(X) or all(is_numeric(X[name]) for name in column_names(X))):
        return X
    array = np.asarray(X)
    if array.dtype == object:  # columns of several types: converting each alone is quicker
        array = np.column_stack([numbers("X", X[name]) for name in column_names(X)])
    return np.ascontiguousarray(array) if array.dtype.kind in "iuf" else X


def _may_read_names(part: Any) -> bool:
    """Whether it may need the columns' names. A user's scorer or splitter in it gets X too."""
    helpers = (value for value in settings(part) if callable(value) or hasattr(value, "split"))
    picks_columns = any(word in type(part).__name__ for word in _READ_NAMES)
    return picks_columns or not all(comes_from(each, "sklearn") for each in (part, *helpers))


def fit_clone(model: Any, data: Dataset, seed: int, rows: Ints | None = None) -> Any:
    """A seeded copy of the model, fitted to these rows of the data (by default all)."""
    with interruptible():
        return fit(seeded(model, seed), data, seed, rows)


def fit(model: Any, data: Dataset, seed: int, rows: Ints | None = None) -> Any:
    """Fit this very model, which must be an unfitted copy."""
    taken = replace(data, X=shielded(model, data.X)) if rows is None else training_set(data, rows)
    design = taken.design
    is_plain = not (design.has_dependent_rows or design.strata) and design.weights is None
    if (is_plain and not taken.params) or not is_pipeline(model):
        _call(model, model.fit, taken, seed)
    else:
        fit(active_steps(model)[-1], fit_leading_steps(model, taken, seed), seed)
    if rows is not None and data.design.groups and _merges_copies(model, rows):
        with suppress(InputError):  # if groups cut across the levels, the first fit stands
            weighted, distinct = copies_as_weights(data, rows)
            fit(model, weighted, seed, distinct)
    return model


def _merges_copies(fitted: Any, rows: Ints) -> bool:
    """Whether a GLM may have taken the copies of a small level for one larger level."""
    has_small_levels = getattr(fitted, "estimation_", "ml") != "ml" and comes_from(fitted, "refold")
    return has_small_levels and not fitted._fixed_coding and np.bincount(rows).max() > 1


def copies_as_weights(data: Dataset, rows: Ints) -> tuple[Dataset, Ints]:
    """The data with each row's weight times its number of copies, and the rows that have any."""
    copies = np.bincount(rows, minlength=len(data.y)).astype(float)
    weights = copies if data.design.weights is None else copies * data.design.weights
    return replace(data, design=replace(data.design, weights=weights)), np.flatnonzero(copies)


def is_pipeline(model: Any) -> bool:
    """Whether it is a pipeline that can be fitted step by step, which a subclass may not be."""
    return type(model).__module__ in ("sklearn.pipeline", "imblearn.pipeline")


def fit_leading_steps(pipeline: Any, data: Dataset, seed: int) -> Dataset:
    """Fit all the steps but the last, and return the data for that one.

    Each step gets the design of the rows that reach it, and its own part of `params`.
    """
    steps = active_steps(pipeline)
    for place, step in enumerate(steps[:-1]):
        params = step_params(pipeline, step, data.params)
        if is_sampler(step):
            data = _resampled(step, data, steps[place + 1 :], params)
        else:
            data = replace(data, X=fit_transform(step, replace(data, params=params), seed))
    return replace(data, params=step_params(pipeline, steps[-1], data.params))


def step_params(pipeline: Any, step: Any, params: FitParams) -> FitParams:
    """A step's keywords. A bare name goes to the steps that request it, or else to the last."""
    if not params:
        return params
    steps = dict(pipeline.steps)
    for name in params.values:
        if "__" in name and (prefix := name.partition("__")[0]) not in steps:
            unknown = (
                f"{keyword('params')} names the step {shown(prefix)}, which the pipeline lacks."
            )
            raise InputError(f"{unknown} {suggestion(prefix, steps)}")
    bare = [name for name in params.values if routing.request(step, name)]
    if step is active_steps(pipeline)[-1]:
        others = [each for each in active_steps(pipeline) if each is not step]
        taken = {n for n in params.values if any(routing.request(each, n) for each in others)}
        bare += [name for name in params.values if name not in taken]
    return params.for_part(next(name for name in steps if steps[name] is step), steps, bare)


def fit_transform(step: Any, data: Dataset, seed: int) -> Container:
    """Fit this very step of a pipeline, and return the features that leave it."""
    if data.design.weights is not None and not routing.requests_weights(step):
        data = replace(data, design=replace(data.design, weights=None))
    if hasattr(step, "fit_transform"):
        return _call(step, step.fit_transform, data, seed)
    _call(step, step.fit, data, seed)
    return step.transform(data.X)


def shielded(model: Any, X: Container) -> Container:
    """X, or a copy of it if the model runs users' code, which may write to its input."""
    return deepcopy(X) if runs_users_code(model) else X


def runs_users_code(model: Any, known: Sequence[str] = ()) -> bool:
    """Whether a part is not of scikit-learn, refold or a `known` package, or runs a function."""
    return any(
        not comes_from(part, *_TRUSTED, *known) or type(part).__name__ == "FunctionTransformer"
        for part in parts(model)
    )


class _Copies(Labels):
    """Groups that the user did not give: each holds the copies of one row."""


def _is_large_array(X: Container) -> bool:
    return type(X) is np.ndarray and X.flags.c_contiguous and X.nbytes > CHUNK_BYTES


def copy_of(data: Dataset) -> Dataset:
    """The data, safe from later changes to the user's arrays. Threads share a large copy."""
    if data.params or not _is_large_array(data.X):
        return data.take(np.arange(len(data.y)))
    X, y = np.empty_like(data.X), np.empty_like(data.y)

    def fill(part: slice) -> None:
        X[part], y[part] = data.X[part], data.y[part]

    map_in_parts(fill, len(X), 2 * X[:1].nbytes)
    # The design's labels were encoded, and so are not the user's own.
    return replace(data, X=X, y=y, design=replace(data.design, weights=copy(data.design.weights)))


def rows_of(data: Dataset, rows: Ints) -> Dataset:
    """`data.take(rows)`, with the copying of a large array shared among threads."""
    X = data.X
    if not _is_large_array(X):
        return data.take(rows)
    copied = np.empty((len(rows), *X.shape[1:]), X.dtype)
    taken = replace(data, X=data.y).take(rows)  # which also checks the rows
    map_in_parts(lambda at: X.take(rows[at], 0, copied[at], "wrap"), len(rows), 4 * X[:1].nbytes)
    return replace(taken, X=copied)


def training_set(data: Dataset, rows: Ints) -> Dataset:
    """These rows. Copies of one row form a group, so that no inner loop tests on a twin."""
    taken = rows_of(data, rows)
    design = taken.design
    if not design.has_dependent_rows and np.bincount(rows).max() > 1:
        copies = encode("rows", rows)
        return replace(taken, design=replace(design, groups=_Copies(copies.codes, copies.levels)))
    return taken


def _resampled(sampler: Any, data: Dataset, later: list[Any], params: FitParams) -> Dataset:
    """The rows that leave a sampler, with their design if it says which rows they are."""
    design = data.design
    with naming_text(sampler, data.X):
        X, y = sampler.fit_resample(data.X, data.y, **params.values)
    if len(rows := getattr(sampler, "sample_indices_", ())) == len(y):
        taken = design.take(np.asarray(rows))
        if isinstance(design.groups, _Copies) and taken.groups:
            taken = replace(taken, groups=_Copies(taken.groups.codes, taken.groups.levels))
        return replace(data, X=X, y=y, design=taken, params=data.params.take(np.asarray(rows)))
    name = type(sampler).__name__
    if data.params.per_row:
        raise InputError(
            f"{name} makes new rows, which have no values in {keyword('params')}. Leave those out, "
            "or use a sampler that repeats or drops rows, such as RandomOverSampler."
        )
    needs_weights = routing.is_weighted(later[-1]) or any(map(routing.requests_weights, later[:-1]))
    if design.weights is not None and needs_weights:
        raise InputError(
            f"{name} makes new rows, which have no weights. Leave out {keyword('weights')}, or "
            "use a sampler that repeats or drops rows, such as RandomOverSampler."
        )
    is_given = design.is_series or (design.groups and not isinstance(design.groups, _Copies))
    for step in filter(routing.uses_design, later if is_given else ()):
        raise InputError(
            f"{name} makes new rows, which belong to no group or time, so {model_name(step)} "
            "cannot split them. Put the search around the whole pipeline, with refold.Tuned or "
            "GridSearchCV, or use a sampler that repeats or drops rows, such as RandomOverSampler."
        )
    return replace(data, X=X, y=y, design=Design(len(y)))


def _call(model: Any, method: Callable[..., Any], data: Dataset, seed: int) -> Any:
    """Call `fit` or `fit_transform`, having handed the design to the model and its inner loops."""
    design = data.design
    routed: dict[str, Any] = {}
    loops = routing.bind_splits(model, data, seed) if design.has_dependent_rows else []
    is_refold = comes_from(model, "refold")
    has_requests = not is_refold and routing.requests_weights(model)
    if design.weights is not None and has_requests and children(model):
        routed = routing.routed_weights(model, design.weights) if routing.is_weighted(model) else {}
        design = replace(design, weights=None)
    if loops and design.weights is None:  # weights that nothing has requested cannot be routed
        routed |= routing.route_design(model, loops, data, seed)
    arguments = routed or _arguments(model, design)
    # A wrapper takes either routed arguments or plain ones. refold's models obey the user's choice.
    is_routed = bool(routed) if arguments and not is_refold else None
    with naming_text(model, data.X), sklearn.config_context(enable_metadata_routing=is_routed):
        arguments |= _keywords(model, data.params)
        try:
            return method(data.X, _target_for(model, data), **arguments)
        except ValueError as error:
            # Tags do not say reliably which models take several targets, but their errors do.
            if data.y.ndim == 1 or "1d" not in str(error).lower():
                raise
            raise InputError(
                f"{type(model).__name__} takes one target, but {keyword('y')} has several. Give "
                "one at a time, or wrap the model in scikit-learn's MultiOutputRegressor."
            ) from error


def _keywords(model: Any, params: FitParams) -> dict[str, Any]:
    """The user's `params`, as this model's `fit` takes them."""
    if not params:
        return {}
    asked = parameters_of(type(model).fit)
    if "params" in asked and comes_from(model, "refold"):
        return {"params": params}
    for name in () if "**" in asked else sorted(params.values.keys() - asked):
        known = sorted(asked - {"self", "X", "y"})
        raise InputError(
            f"{keyword('params')} names {shown(name)}, which the fit of {type(model).__name__} "
            f"does not take. {suggestion(name, known) if known else 'Leave it out.'}"
        )
    return dict(params.values)


def _target_for(model: Any, data: Dataset) -> Container:
    """y, with ordered classes kept so for a search of refold's, where the higher is positive."""
    if data.highest is None or not is_classifier(model):
        return data.y
    if not any(comes_from(part, "refold") for part in parts(model)):
        return data.y
    import pandas

    others = [label for label in np.unique(data.y) if label != data.highest]
    return pandas.Categorical(data.y, [*others, data.highest], ordered=True)


def _arguments(model: Any, design: Design) -> dict[str, Any]:
    """The parts of the design that `fit` names, unless a routing request declines them."""
    if isinstance(model, Pipeline):
        last, unweighted = model.steps[-1][1], replace(design, weights=None)
        return {
            f"{name}__{key}": value
            for name, step in model.steps
            if step not in (None, "passthrough")
            for key, value in _arguments(step, design if step is last else unweighted).items()
        }
    asked = parameters_of(type(model).fit)
    # Reading times as dates takes a pass over them, which few models need.
    roles = (design if "time" in asked else replace(design, time=None)).as_arguments()
    named = {role: values for role, values in roles.items() if role in asked}
    arguments = {role: named[role] for role in named if routing.request(model, role) is not False}
    if "groups" in arguments and design.is_crossed and not comes_from(model, "refold"):
        if not isinstance(vars(model).get("cv"), list):  # splits that are bound respect both
            raise routing.refuse_crossed(model)
        arguments["groups"] = arguments["groups"][0]
    if design.weights is None or not routing.is_weighted(model):
        return arguments
    if "weights" in asked:
        return arguments | {"weights": design.weights}
    inside = children(model)
    if "sample_weight" not in asked and "**" in asked and len(inside) == 1:
        return arguments | _arguments(inside[0], Design(design.n_rows, weights=design.weights))
    if not asked & {"sample_weight", "**"}:
        raise InputError(
            f"{keyword('weights')} are given, but {type(model).__name__} cannot be fitted with "
            "weights. Leave them out, or use a model whose fit takes sample_weight."
        )
    return arguments | {"sample_weight": design.weights}
