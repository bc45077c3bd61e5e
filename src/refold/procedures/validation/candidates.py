"""Copies of a model with each combination of parameters set."""

from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from difflib import get_close_matches
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from refold.data.errors import InputError, listed, shown, suggestion
from refold.data.messages import keyword
from refold.models.adapter.copies import seeded
from refold.models.adapter.parts import is_estimator, parameters_of
from refold.procedures.validation.grid import Params

# How alike, by difflib's ratio, a name must be to count as a misspelling. The nearest of LightGBM's
# real aliases, colsample_bynode beside colsample_bytree, has 0.81.
_MISSPELT = 0.85


def candidates_for(model: Any, combinations: Sequence[Params], seed: int) -> list[Any]:
    """A seeded copy for each combination. Equal steps of pipelines are one shared object."""
    template = seeded(model, seed)
    known, open_ended = _parameter_names(template)
    given_names = dict.fromkeys(tuple(given) for given in combinations)
    full_names = {
        names: [_full_name(name, known, open_ended, names) for name in names]
        for names in given_names
    }
    shared_steps: dict[tuple[Any, ...], Any] = {}
    candidates = []
    for given in combinations:
        params = dict(zip(full_names[tuple(given)], given.values(), strict=True))
        candidate = _with_params(template, params, seed)
        if type(candidate) is Pipeline and "steps" not in params:
            for place, (name, step) in enumerate(candidate.steps):
                settings = [(k, id(v)) for k, v in params.items() if k.partition("__")[0] == name]
                candidate.steps[place] = name, shared_steps.setdefault((name, *settings), step)
        candidates.append(candidate)
    return candidates


def _with_params(template: Any, params: Params, seed: int) -> Any:
    are_scalars = all(isinstance(value, int | float | str) for value in params.values())
    are_attributes = are_scalars and params.keys() <= vars(template).keys()
    if are_attributes and type(template).set_params is BaseEstimator.set_params:
        # This is what `set_params` does, but that inspects the signature, which can take longer
        # than a shortcut takes to score the candidate.
        candidate = object.__new__(type(template))
        vars(candidate).update(vars(template), **params)
        return candidate
    candidate = deepcopy(template)
    try:
        candidate.set_params(**deepcopy(params))
    except ValueError as error:
        raise InputError(f"{keyword('grid')} cannot set {shown(params)}: {error}") from None
    return candidate if are_scalars else seeded(candidate, seed)


def _parameter_names(model: Any) -> tuple[list[str], dict[str, frozenset[str]]]:
    """The names that a grid may set, and the prefix and signature of each part that takes any name.

    CatBoost's `get_params` lists only what was set. LightGBM and XGBoost take keywords beyond it.
    """
    params = model.get_params()
    owners = {"": model} | {f"{k}__": value for k, value in params.items() if is_estimator(value)}
    declared, open_ended = [], {}
    for prefix, part in owners.items():
        names = parameters_of(type(part).__init__)
        declared += [prefix + name for name in sorted(names - {"self", "**"})]
        if "**" in names:
            bases: Sequence[Any] = type(part).__mro__
            open_ended[prefix] = names.union(*(parameters_of(base.__init__) for base in bases))
    return list(dict.fromkeys([*params, *declared])), open_ended


def _full_name(
    name: Any,
    known: Collection[str],
    open_ended: Mapping[str, frozenset[str]],
    given: Sequence[Any],
) -> str:
    """The name as `set_params` takes it. The user may omit the prefix if only one step has it."""
    if name in known or any(str(name).startswith(f"{other}__") for other in given):
        return name
    matches = [full for full in known if full.endswith(f"__{name}")]
    bare = str(name).rpartition("__")[2]
    matches = matches or [
        prefix + bare
        for prefix, names in open_ended.items()
        if name in (bare, prefix + bare) and not get_close_matches(bare, names, cutoff=_MISSPELT)
    ]
    if len(matches) > 1:
        raise InputError(
            f"{keyword('grid')} names {shown(name)}, which could be {listed(matches)}. Say which."
        )
    if not matches:
        raise InputError(
            f"{keyword('grid')} names {shown(name)}, which is not a parameter of the model. "
            + suggestion(name, known)
        )
    return matches[0]
