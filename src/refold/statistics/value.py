"""Arithmetic on aggregates, for all replicates at once, carrying derivatives along."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from refold.statistics.rowwise import OPERATIONS


@dataclass(frozen=True)
class Value:
    """The value is `offset + rest`, as (outputs, replicates).

    The offset is the same in every replicate, and is kept apart so that a mean of timestamps does
    not round away its own spread. `gradient` holds the derivative by each sum, for the delta method.
    """

    rest: Any
    offset: Any = 0.0
    gradient: dict[tuple[int, int], Any] = field(default_factory=dict)
    inverted: Any = False  # where it has been divided by a negative number

    @property
    def whole(self) -> Any:
        return self.rest + self.offset if np.any(self.offset) else self.rest

    @property
    def n_inverted(self) -> Any:
        """For each output."""
        if self.inverted is False:
            return np.zeros(len(self.rest), int)
        return np.broadcast_to(self.inverted, self.rest.shape).sum(axis=1)

    @property
    def is_constant(self) -> bool:
        return np.ndim(self.rest) == 0


def chained(rest: Any, offset: Any, *links: tuple[Value, Callable[[], Any]]) -> Value:
    """A function of other values, given each with a function for the derivative by it."""
    gradient: dict[tuple[int, int], Any] = {}
    for inner, derivative in links:
        outer = derivative() if inner.gradient else None
        for key, slope in inner.gradient.items():
            gradient[key] = gradient[key] + outer * slope if key in gradient else outer * slope
    return Value(rest, offset, gradient)


# The derivatives by each argument, from the arguments x and y and the result z.
_DERIVATIVES: dict[str, Sequence[Callable[..., Any]]] = {
    "*": (lambda x, y, z: y, lambda x, y, z: x),
    "/": (lambda x, y, z: 1 / y, lambda x, y, z: -z / y),
    "**": (lambda x, y, z: y * x ** (y - 1), lambda x, y, z: z * np.log(x)),
    "log": (lambda x, z: 1 / x,),
    "exp": (lambda x, z: z,),
    "sqrt": (lambda x, z: np.where(z > 0, 0.5 / z, 0.0),),
    "abs": (lambda x, z: np.sign(x),),
}


def apply(name: str, *values: Value) -> Value:
    inverted = [value.inverted for value in values if value.inverted is not False]
    if name == "/" and not values[1].is_constant:
        inverted.append(values[1].whole < 0)
    result = _apply(name, *values)
    return replace(result, inverted=reduce(np.logical_xor, inverted)) if inverted else result


def _apply(name: str, *values: Value) -> Value:
    operation, first, last = OPERATIONS[name], values[0], values[-1]
    if name == "negative":
        return chained(-first.rest, -first.offset, (first, lambda: -1.0))
    if name in ("+", "-"):
        rest, offset = operation(first.rest, last.rest), operation(first.offset, last.offset)
        return chained(rest, offset, (first, lambda: 1.0), (last, lambda: operation(0.0, 1.0)))
    if name == "*" and first.is_constant:
        first, last = last, first
    if name in ("*", "/") and last.is_constant:
        rest, offset = operation(first.rest, last.whole), operation(first.offset, last.whole)
        return chained(rest, offset, (first, lambda: operation(1.0, last.whole)))
    wholes = [value.whole for value in values]
    result = operation(*wholes)
    if name not in _DERIVATIVES:  # a comparison, which is undefined if either side is
        return Value(np.where(np.isnan(wholes[0]) | np.isnan(wholes[1]), np.nan, result))
    derivatives = (lambda by=by: by(*wholes, result) for by in _DERIVATIVES[name])
    return chained(result, 0.0, *zip(values, derivatives, strict=True))
