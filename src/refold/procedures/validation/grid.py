"""A grid of parameters as candidates, and which of them are simpler."""

import math
import random
from collections.abc import Collection, Mapping, Sequence, Set, Sized
from copy import deepcopy
from difflib import get_close_matches
from numbers import Real
from typing import Any, get_args

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from refold.data.choices import Direction
from refold.data.errors import InputError, listed, one_of, shown, suggestion, whole_number
from refold.data.limits import CANDIDATES, within_limit
from refold.data.types import Floats
from refold.engine.streams import Stream
from refold.models.adapter.copies import seeded
from refold.models.adapter.parts import is_estimator, parameters_of

Params = dict[str, Any]

SIMPLER = {
    **dict.fromkeys(["alpha", "lam", "n_neighbors"], "high"),
    **dict.fromkeys(["C", "degree", "depth", "max_depth"], "low"),
}


# How alike, by difflib's ratio, a name must be to count as a misspelling. The nearest of LightGBM's
# real aliases, colsample_bynode beside colsample_bytree, has 0.81.
_MISSPELT = 0.85


def expand(grid: Any, n_candidates: int | None, seed: int) -> list[Params]:
    """Every combination, the last name changing fastest, or a random `n_candidates` of them."""
    grids = [_checked(each) for each in (grid if isinstance(grid, list | tuple) else [grid])]
    if not any(grids):
        raise InputError('grid is empty. Give values for a parameter, such as {"alpha": [1, 10]}.')
    if n_candidates is not None:
        whole_number("n_candidates", n_candidates, 1, CANDIDATES)
    if any(hasattr(values, "rvs") for each in grids for values in each.values()):
        if n_candidates is None:
            raise InputError("grid has a distribution. Give n_candidates, the number to draw.")
        generator = Stream(seed, "grid").generator()
        return [_drawn(grids, generator) for _ in range(n_candidates)]
    sizes = [math.prod(map(len, each.values())) for each in grids]
    total = sum(sizes)
    if n_candidates is None or n_candidates >= total:
        within_limit("The size of grid", total, CANDIDATES, "Give n_candidates to try a sample.")
        return [_numbered(grids, sizes, number) for number in range(total)]
    chooser, numbers = random.Random(seed), set[int]()
    while len(numbers) < n_candidates:
        numbers.add(chooser.randrange(total))
    return [_numbered(grids, sizes, number) for number in sorted(numbers)]


def _checked(grid: Any) -> dict[str, Any]:
    if not isinstance(grid, Mapping):
        raise InputError(
            f'grid={shown(grid)} is not a dict. Give one such as {{"alpha": [1, 10]}}.'
        )
    checked = {}
    for name, values in grid.items():
        if hasattr(values, "rvs") or (isinstance(values, range) and values and not values[2**62 :]):
            checked[name] = values
            continue
        listing = isinstance(values, Sized) and not isinstance(values, str | Mapping | Set | range)
        if (
            not listing
            or hasattr(values, "fit")
            or getattr(values, "ndim", 1) == 0
            or not len(values)
        ):
            raise InputError(f"grid[{shown(name)}] is {shown(values)}. Give a list of values.")
        checked[name] = [v.item() if isinstance(v, np.generic) else v for v in values]
    return checked


def _numbered(grids: Sequence[Params], sizes: Sequence[int], number: int) -> Params:
    part = 0
    while number >= sizes[part]:
        number, part = number - sizes[part], part + 1
    params = dict.fromkeys(grids[part])
    for name, values in reversed(grids[part].items()):
        number, place = divmod(number, len(values))
        params[name] = values[place]
    return params


def _drawn(grids: Sequence[Params], generator: np.random.Generator) -> Params:
    def draw(values: Any) -> Any:
        if hasattr(values, "rvs"):
            return np.asarray(values.rvs(random_state=generator)).tolist()
        return values[generator.integers(len(values))]

    return {name: draw(values) for name, values in draw(grids).items()}


def candidates_for(model: Any, combinations: Sequence[Params], seed: int) -> list[Any]:
    """Seeded copies. Pipelines hold the same object wherever they have the same step."""
    template = seeded(model, seed)
    known, open_ended = _parameter_names(template)
    given_names = dict.fromkeys(tuple(given) for given in combinations)
    full_names = {
        names: [_full_name(name, known, open_ended, names) for name in names]
        for names in given_names
    }
    steps: dict[tuple[Any, ...], Any] = {}
    candidates = []
    for given in combinations:
        params = dict(zip(full_names[tuple(given)], given.values(), strict=True))
        candidate = _with_params(template, params, seed)
        if type(candidate) is Pipeline and "steps" not in params:
            for place, (name, step) in enumerate(candidate.steps):
                own = [(k, id(v)) for k, v in params.items() if k.partition("__")[0] == name]
                candidate.steps[place] = name, steps.setdefault((name, *own), step)
        candidates.append(candidate)
    return candidates


def _with_params(template: Any, params: Params, seed: int) -> Any:
    scalars = all(isinstance(value, int | float | str) for value in params.values())
    own = scalars and params.keys() <= vars(template).keys()
    if own and type(template).set_params is BaseEstimator.set_params:
        # The same as `set_params`, whose look at the signature would outlast a small shortcut.
        candidate = object.__new__(type(template))
        vars(candidate).update(vars(template), **params)
        return candidate
    candidate = deepcopy(template)
    try:
        candidate.set_params(**deepcopy(params))
    except ValueError as error:
        raise InputError(f"grid cannot set {shown(params)}: {error}") from None
    return candidate if scalars else seeded(candidate, seed)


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
    """A step's parameter needs no prefix where only one step has it."""
    if name in known or any(str(name).startswith(f"{other}__") for other in given):
        return name
    matches = [full for full in known if full.endswith(f"__{name}")]
    own = str(name).rpartition("__")[2]
    matches = matches or [
        prefix + own
        for prefix, names in open_ended.items()
        if name in (own, prefix + own) and not get_close_matches(own, names, cutoff=_MISSPELT)
    ]
    if len(matches) > 1:
        raise InputError(f"grid names {shown(name)}, which could be {listed(matches)}. Say which.")
    if not matches:
        raise InputError(
            f"grid names {shown(name)}, which is not a parameter of the model. "
            + suggestion(name, known)
        )
    return matches[0]


def complexity(combinations: Sequence[Params], simpler: Mapping[str, str] | None) -> list[Floats]:
    """For each parameter with a known direction, a number that is lower for simpler candidates."""
    names = list(dict.fromkeys(name for params in combinations for name in params))
    if not isinstance(simpler, Mapping | None):
        raise InputError(f'simpler={shown(simpler)} is not a dict such as {{"{names[0]}": "low"}}.')
    for given in simpler or ():
        if not any(given in (name, name.rpartition("__")[2]) for name in names):
            raise InputError(
                f"simpler names {shown(given)}, not in grid. {suggestion(given, names)}"
            )
    directions, keys = SIMPLER | dict(simpler or {}), []
    for name in names:
        values = [params.get(name) for params in combinations]
        direction = directions.get(name) or directions.get(name.rpartition("__")[2])
        if len(set(map(id, values))) == 1 or (direction is None and simpler):
            continue
        if direction is None:
            raise InputError(
                f'rule="1se" does not know which values of {shown(name)} are simpler. '
                f'Say so with simpler={{"{name}": "low"}} or "high".'
            )
        if not all(isinstance(value, Real | None) for value in values):
            raise InputError(f'rule="1se" needs numbers for {shown(name)}, not {listed(values)}.')
        sign = 1 if one_of("simpler", direction, get_args(Direction)) == "low" else -1
        key = np.array([np.inf if value is None else value for value in values], dtype=float)
        if name.endswith("max_depth"):
            key[key <= 0] = np.inf  # how LightGBM and XGBoost spell "no limit"
        keys.append(sign * key)
    return keys
