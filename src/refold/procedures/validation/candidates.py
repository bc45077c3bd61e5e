"""The combinations of parameters that a grid holds, and a copy of the model for each."""

import math
import random
from collections.abc import Collection, Mapping, Sequence, Set
from copy import deepcopy
from difflib import get_close_matches
from itertools import product
from typing import Any

import numpy as np
from scipy.stats import uniform
from sklearn.base import BaseEstimator
from sklearn.model_selection import ParameterGrid, ParameterSampler
from sklearn.pipeline import Pipeline

from refold.data.errors import InputError, as_given, listed, shown, suggestion, whole_number
from refold.data.limits import CANDIDATES, within_limit
from refold.data.messages import keyword
from refold.engine.streams import Stream
from refold.models.adapter.copies import seeded, shallow_copy
from refold.models.adapter.parts import is_estimator, parameters_of

Params = dict[str, Any]
# scikit-learn sorts the names of a grid. Keying each by its position too keeps the user's order.
_Ordered = dict[tuple[int, Any], Any]

_EXAMPLE = 'such as {"alpha": [1, 10]}'
_MOST_NUMBERED = 2**62  # scikit-learn numbers the combinations with 64-bit integers
# How alike, by difflib's ratio, a name must be to count as a misspelling. The nearest of LightGBM's
# real aliases, colsample_bynode beside colsample_bytree, has 0.81.
_MISSPELT = 0.85


def expand(grid: Any, n_candidates: int | None, seed: int) -> list[Params]:
    """Every combination, the last name changing fastest, or a random `n_candidates` of them."""
    grids: list[_Ordered] = []
    for each in grid if isinstance(grid, list | tuple) else [grid]:
        if not isinstance(each, Mapping):
            raise InputError(f"{as_given('grid', each)} is not a dict. Give one {_EXAMPLE}.")
        grids.append({(at, name): _values(name, each[name]) for at, name in enumerate(each)})
    if not any(grids):
        raise InputError(f"{keyword('grid')} is empty. Give values for a parameter, {_EXAMPLE}.")
    if n_candidates is not None:
        whole_number("n_candidates", n_candidates, 1, CANDIDATES)
    if any(hasattr(values, "rvs") for each in grids for values in each.values()):
        if n_candidates is None:
            remedy = f"Give {keyword('n_candidates')}, the number to draw."
            raise InputError(f"{keyword('grid')} has a distribution. {remedy}")
        return _drawn(grids, n_candidates, seed)
    total = sum(math.prod(map(len, each.values())) for each in grids)
    if n_candidates is None or n_candidates >= total:
        remedy = f"Give {keyword('n_candidates')} to try a sample."
        within_limit("The size of grid", total, CANDIDATES, remedy)
        settings = ([[(key[1], value) for value in each[key]] for key in each] for each in grids)
        return [dict(combination) for each in settings for combination in product(*each)]
    if total > _MOST_NUMBERED:
        # One distribution makes the sampler draw each value separately, which needs no numbering.
        padded = [each | {(-1, None): uniform()} for each in grids]
        return _drawn(padded, n_candidates, seed)
    # The sampler would shuffle these. In the grid's order, a tie goes to the value listed first.
    chooser, numbers = random.Random(seed), set[int]()
    while len(numbers) < n_candidates:
        numbers.add(chooser.randrange(total))
    combinations = ParameterGrid(grids)
    return [_by_name(combinations[number]) for number in sorted(numbers)]


def _drawn(grids: list[_Ordered], count: int, seed: int) -> list[Params]:
    state = np.random.RandomState(Stream(seed, "grid").generator().bit_generator)
    return [_by_name(params) for params in ParameterSampler(grids, count, random_state=state)]


def _by_name(params: _Ordered) -> Params:
    """A combination under the user's names and in their order, with Python's own numbers."""
    return {name: _plain(value) for (at, name), value in sorted(params.items()) if at >= 0}


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _values(name: Any, values: Any) -> Any:
    """One parameter's distribution, range or list."""
    if hasattr(values, "rvs"):
        return values
    if isinstance(values, range):
        if values and not values[_MOST_NUMBERED:]:  # `len` would overflow
            return values
    elif isinstance(values, Collection) and not isinstance(values, str | Mapping | Set):
        is_single = hasattr(values, "fit") or getattr(values, "ndim", 1) == 0
        if not is_single and len(values):
            # Converted once, since candidates share a step only if its values are the same objects.
            if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype != object:
                return values.tolist()
            return [_plain(value) for value in values]
    raise InputError(f"grid[{shown(name)}] is {shown(values)}. Give a list of values.")


def candidates_for(model: Any, combinations: Sequence[Params], seed: int) -> list[Any]:
    """A seeded copy for each combination. Equal steps of pipelines are one shared object."""
    template = seeded(model, seed)
    full_names = _full_names(template, dict.fromkeys(map(tuple, combinations)))
    shared_steps: dict[tuple[Any, ...], Any] = {}
    candidates = []
    for given in combinations:
        names = full_names.get(tuple(given))
        params = dict(zip(names, given.values(), strict=True)) if names else given
        candidate = _with_params(template, params, seed)
        if type(candidate) is Pipeline and "steps" not in params:
            for place, (name, step) in enumerate(candidate.steps):
                settings = [(k, id(v)) for k, v in params.items() if k.partition("__")[0] == name]
                candidate.steps[place] = name, shared_steps.setdefault((name, *settings), step)
        candidates.append(candidate)
    return candidates


def _with_params(template: Any, params: Params, seed: int) -> Any:
    are_scalars = {int, float, str, bool}.issuperset(map(type, params.values()))
    are_attributes = are_scalars and params.keys() <= vars(template).keys()
    if are_attributes and type(template).set_params is BaseEstimator.set_params:
        # This is what `set_params` does, but that inspects the signature, which can take longer
        # than a shortcut takes to score the candidate.
        return shallow_copy(template, params)
    candidate = deepcopy(template)
    try:
        candidate.set_params(**deepcopy(params))
    except ValueError as error:
        raise InputError(f"{keyword('grid')} cannot set {shown(params)}: {error}") from None
    return candidate if are_scalars else seeded(candidate, seed)


def _full_names(model: Any, grids: Collection[tuple[Any, ...]]) -> dict[tuple[Any, ...], list[str]]:
    """Each grid's names as `set_params` takes them, unless all are the model's own.

    A prefix may be omitted if one step has the name.
    CatBoost's `get_params` lists only what was set. LightGBM and XGBoost take keywords beyond it.
    """
    plain = parameters_of(type(model).__init__) - {"self", "**"}
    if not (grids := [grid for grid in grids if not plain.issuperset(grid)]):
        return {}
    params = model.get_params()
    owners = {"": model} | {f"{k}__": value for k, value in params.items() if is_estimator(value)}
    known, open_ended = list(params), {}  # the latter: the signature of parts that take any name
    for prefix, part in owners.items():
        names = parameters_of(type(part).__init__)
        known += [prefix + n for n in sorted(names - {"self", "**"}) if prefix + n not in params]
        if "**" in names:
            bases: Sequence[Any] = type(part).__mro__
            open_ended[prefix] = names.union(*(parameters_of(base.__init__) for base in bases))

    def prefixed(name: Any, grid: tuple[Any, ...]) -> str:
        if name in known or any(str(name).startswith(f"{other}__") for other in grid):
            return name
        bare = str(name).rpartition("__")[2]
        matches = [full for full in known if full.endswith(f"__{name}")] or [
            prefix + bare
            for prefix, names in open_ended.items()
            if name in (bare, prefix + bare) and not get_close_matches(bare, names, 1, _MISSPELT)
        ]
        if len(matches) == 1:
            return matches[0]
        subject = f"{keyword('grid')} names {shown(name)}, which"
        if matches:
            raise InputError(f"{subject} could be {listed(matches)}. Say which.")
        raise InputError(f"{subject} is not a parameter of the model. {suggestion(name, known)}")

    return {grid: [prefixed(name, grid) for name in grid] for grid in grids}
