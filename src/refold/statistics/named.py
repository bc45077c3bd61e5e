"""The `statistic` argument as a list of labelled expressions and functions."""

import re
import statistics as standard_library
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, TypeGuard

import numpy as np

from refold.data.errors import InputError, as_given, shown
from refold.data.messages import keyword
from refold.statistics.definitions import expanded
from refold.statistics.syntax import Call, Column, Node, Unnamed, names_in, parse

_QUOTED = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'""")
# Functions with an aggregate of the same meaning, and its ddof where that is not 1.
_KNOWN_FUNCTIONS: dict[Any, tuple[str, float | None]] = {
    **{getattr(np, name): (name, None) for name in ("mean", "sum", "median", "min", "max")},
    **{np.amin: ("min", None), np.amax: ("max", None), np.var: ("var", 0.0), np.std: ("std", 0.0)},
    **{standard_library.mean: ("mean", None), standard_library.median: ("median", None)},
    **{standard_library.variance: ("var", None), standard_library.stdev: ("std", None)},
}


@dataclass(frozen=True)
class NamedStatistic:
    """One statistic: a parsed expression or a Python function, and its label in the result."""

    label: str
    definition: Node | Callable[..., Any]


Statistics = Sequence[NamedStatistic]


def named_statistics(statistic: Any) -> list[NamedStatistic]:
    """The statistics in an argument that holds one, a list of them, or a dict by label."""
    if isinstance(statistic, Mapping):
        named = [replace(_named(item), label=str(label)) for label, item in statistic.items()]
    elif isinstance(statistic, list | tuple):
        named = [_named(item) for item in statistic]
    else:
        named = [_named(statistic)]
    if not named:
        raise InputError(f'{keyword("statistic")} is empty. Give at least one, such as "mean".')
    return named


def is_formula(statistic: Any) -> TypeGuard[str]:
    """Whether it is text with a ~ outside quotes, such as "y ~ x"."""
    return isinstance(statistic, str) and "~" in _QUOTED.sub("", statistic)


def _named(statistic: Any) -> NamedStatistic:
    if is_formula(statistic):
        raise InputError(
            f"{shown(statistic)} is a formula. Give it alone to the permutation test, with any "
            "further outcomes on its left, or bootstrap it as a model."
        )
    if isinstance(statistic, str):
        return NamedStatistic(statistic.strip(), _tree_of(statistic))
    if not callable(statistic):
        remedy = 'Give text such as "mean", or a function.'
        raise InputError(f"{as_given('statistic', statistic)} is not allowed. {remedy}")
    label = getattr(statistic, "__name__", "statistic").replace("<lambda>", "statistic")
    for known, (name, ddof) in _KNOWN_FUNCTIONS.items():
        if statistic is known:  # not a lookup, because a function need not be hashable
            return NamedStatistic(label, expanded(Call(name, (Column(Unnamed.EACH),), ddof)))
    return NamedStatistic(label, statistic)


@lru_cache(maxsize=128)
def _tree_of(expression: str) -> Node:
    """Trees never change, so a loop of small calls parses its expression once."""
    return expanded(parse(expression))


def has_function(statistics: Statistics) -> bool:
    """Whether any of the statistics is a Python function, which may use any column."""
    return any(callable(statistic.definition) for statistic in statistics)


def trees_in(statistics: Statistics) -> list[Node]:
    """The parsed expressions among the statistics."""
    return [item.definition for item in statistics if not callable(item.definition)]


def columns_used(statistics: Statistics) -> list[Hashable]:
    """The columns that the expressions name, each once."""
    return list(dict.fromkeys(name for tree in trees_in(statistics) for name in names_in(tree)))
