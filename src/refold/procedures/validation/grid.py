"""The combinations of parameters that a grid holds, and which of them are simpler."""

import math
import random
from collections.abc import Collection, Mapping, Sequence, Set
from numbers import Real
from typing import Any, get_args

import numpy as np
from scipy.stats import uniform
from sklearn.model_selection import ParameterGrid, ParameterSampler

from refold.data.choices import Direction
from refold.data.errors import InputError, as_given, listed, one_of, shown, suggestion, whole_number
from refold.data.limits import CANDIDATES, within_limit
from refold.data.messages import keyword
from refold.data.types import Floats
from refold.engine.streams import Stream

Params = dict[str, Any]
# scikit-learn sorts the names of a grid. Keying each by its position too keeps the user's order.
_Ordered = dict[tuple[int, Any], Any]

_MOST_NUMBERED = 2**62  # scikit-learn numbers the combinations with 64-bit integers

# Which way the values of common parameters give a simpler model.
_SIMPLER = {
    **dict.fromkeys(["alpha", "lam", "n_neighbors"], "high"),
    **dict.fromkeys(["C", "degree", "depth", "max_depth"], "low"),
}


def expand(grid: Any, n_candidates: int | None, seed: int) -> list[Params]:
    """Every combination, the last name changing fastest, or a random `n_candidates` of them."""
    grids = [_checked(each) for each in (grid if isinstance(grid, list | tuple) else [grid])]
    if not any(grids):
        raise InputError(
            f"{keyword('grid')} is empty. "
            'Give values for a parameter, such as {"alpha": [1, 10]}.'
        )
    if n_candidates is not None:
        whole_number("n_candidates", n_candidates, 1, CANDIDATES)
    if any(hasattr(values, "rvs") for each in grids for values in each.values()):
        if n_candidates is None:
            raise InputError(
                f"{keyword('grid')} has a distribution. Give {keyword('n_candidates')}, the "
                "number to draw."
            )
        return _drawn(grids, n_candidates, seed)
    total = sum(math.prod(map(len, each.values())) for each in grids)
    if n_candidates is None or n_candidates >= total:
        remedy = f"Give {keyword('n_candidates')} to try a sample."
        within_limit("The size of grid", total, CANDIDATES, remedy)
        return [_by_name(params) for params in ParameterGrid(grids)]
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
    return {
        name: _plain(value) for (position, name), value in sorted(params.items()) if position >= 0
    }


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _checked(grid: Any) -> _Ordered:
    if not isinstance(grid, Mapping):
        raise InputError(
            f'{as_given("grid", grid)} is not a dict. Give one such as {{"alpha": [1, 10]}}.'
        )
    return {(at, name): _values(name, values) for at, (name, values) in enumerate(grid.items())}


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
            return [_plain(value) for value in values]
    raise InputError(f"grid[{shown(name)}] is {shown(values)}. Give a list of values.")


def complexity(combinations: Sequence[Params], simpler: Mapping[str, str] | None) -> list[Floats]:
    """For each parameter with a known direction, a number that is lower for simpler candidates."""
    names = list(dict.fromkeys(name for params in combinations for name in params))
    if not isinstance(simpler, Mapping | None):
        raise InputError(
            f'{as_given("simpler", simpler)} is not a dict such as {{"{names[0]}": "low"}}.'
        )
    for given in simpler or ():
        if not any(given in (name, name.rpartition("__")[2]) for name in names):
            raise InputError(
                f"{keyword('simpler')} names {shown(given)}, not in grid. "
                f"{suggestion(given, names)}"
            )
    directions, keys = _SIMPLER | dict(simpler or {}), []
    for name in names:
        values = [params.get(name) for params in combinations]
        direction = directions.get(name) or directions.get(name.rpartition("__")[2])
        if len(set(map(id, values))) == 1 or (direction is None and simpler):
            continue
        if direction is None:
            raise InputError(
                f"{keyword('rule', '1se')} does not know which values of {shown(name)} are "
                f'simpler. Say so with {keyword("simpler", {name: "low"})} or "high".'
            )
        if not all(isinstance(value, Real | None) for value in values):
            raise InputError(
                f"{keyword('rule', '1se')} needs numbers for {shown(name)}, not {listed(values)}."
            )
        sign = 1 if one_of("simpler", direction, get_args(Direction)) == "low" else -1
        key = np.array([np.inf if value is None else value for value in values], dtype=float)
        if name.endswith("max_depth"):
            key[key <= 0] = np.inf  # how LightGBM and XGBoost spell "no limit"
        keys.append(sign * key)
    return keys
