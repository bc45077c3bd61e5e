"""The combinations of parameters that a grid holds, and which of them are simpler."""

import math
import random
from collections.abc import Mapping, Sequence, Set, Sized
from numbers import Real
from typing import Any, get_args

import numpy as np

from refold.data.choices import Direction
from refold.data.errors import InputError, as_given, listed, one_of, shown, suggestion, whole_number
from refold.data.limits import CANDIDATES, within_limit
from refold.data.messages import keyword
from refold.data.types import Floats
from refold.engine.streams import Stream

Params = dict[str, Any]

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
        generator = Stream(seed, "grid").generator()
        return [_drawn(grids, generator) for _ in range(n_candidates)]
    sizes = [math.prod(map(len, each.values())) for each in grids]
    total = sum(sizes)
    if n_candidates is None or n_candidates >= total:
        within_limit(
            "The size of grid",
            total,
            CANDIDATES,
            f"Give {keyword('n_candidates')} to try a sample.",
        )
        return [_numbered(grids, sizes, number) for number in range(total)]
    chooser, numbers = random.Random(seed), set[int]()
    while len(numbers) < n_candidates:
        numbers.add(chooser.randrange(total))
    return [_numbered(grids, sizes, number) for number in sorted(numbers)]


def _checked(grid: Any) -> dict[str, Any]:
    if not isinstance(grid, Mapping):
        raise InputError(
            f'{as_given("grid", grid)} is not a dict. Give one such as {{"alpha": [1, 10]}}.'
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
