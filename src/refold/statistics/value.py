"""Arithmetic on the values of aggregates, for all replicates at once, with their gradients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import eq, ge, gt, le, lt, ne
from typing import Any

import numpy as np

ONE = 1.0  # a derivative that the chain rule need not multiply by
COMPARISONS = {"==": eq, "!=": ne, "<": lt, "<=": le, ">": gt, ">=": ge}
LOGIC = {"and": np.logical_and, "or": np.logical_or, "not": np.logical_not}
TESTS: dict[str, Any] = {**COMPARISONS, **LOGIC}  # the operations that give true or false
FUNCTIONS = {"log": np.log, "exp": np.exp, "sqrt": np.sqrt, "abs": np.abs, "clip": np.clip}
_ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "**": np.power}
OPERATIONS: dict[str, Any] = {**_ARITHMETIC, "negative": np.negative, **FUNCTIONS, **TESTS}
# The derivatives by each argument, from the arguments x and y and the result z.
_DERIVATIVES: dict[str, Sequence[Callable[..., Any]]] = {
    "*": (lambda x, y, z: y, lambda x, y, z: x),
    "/": (lambda x, y, z: 1 / y, lambda x, y, z: -z / y),
    "**": (lambda x, y, z: y * x ** (y - 1), lambda x, y, z: z * np.log(x)),
    "log": (lambda x, z: 1 / x,),
    "exp": (lambda x, z: z,),
    "sqrt": (lambda x, z: np.where(z > 0, 0.5 / z, 0.0),),
    "abs": (lambda x, z: np.sign(x),),
    "clip": (
        lambda x, low, high, z: 1.0 * (z == x),
        lambda x, low, high, z: 1.0 * ((z != x) & (z != high)),
        lambda x, low, high, z: 1.0 * ((z != x) & (z == high)),
    ),
}


@dataclass(slots=True)
class Value:
    """A statistic in every replicate: `offset + rest`, with the shape (outputs, replicates).

    The offset is the same in every replicate, and is kept apart so that a mean of timestamps does
    not round away its own spread. `gradient` holds the derivative by each sum that the statistic
    depends on, for the delta method.
    """

    rest: Any
    offset: Any = 0.0
    gradient: dict[Any, Any] = field(default_factory=dict)
    inverted: Any = False  # where it has been divided by a negative number

    @property
    def whole(self) -> Any:
        offset = self.offset
        has_offset = np.count_nonzero(offset) if isinstance(offset, np.ndarray) else offset
        return self.rest + offset if has_offset else self.rest

    @property
    def is_constant(self) -> bool:
        return not self.gradient and getattr(self.rest, "ndim", 0) == 0


def chained(rest: Any, offset: Any, *links: tuple[Value, Callable[[], Any]]) -> Value:
    """A function of other values, with its gradient by the chain rule.

    Each link is an inner value and the derivative by it, which is computed only if needed.
    """
    gradient: dict[Any, Any] = {}
    for inner, derivative in links:
        outer = derivative() if inner.gradient else None
        for key, part in inner.gradient.items():
            term = part if outer is ONE else outer if part is ONE else outer * part
            gradient[key] = gradient[key] + term if key in gradient else term
    return Value(rest, offset, gradient)


def apply(name: str, *values: Value) -> Value:
    """The result of one of the `OPERATIONS`."""
    result = _apply(name, *values)
    inverted = [value.inverted for value in values if value.inverted is not False]
    if name == "/" and not values[1].is_constant and np.count_nonzero(below := values[1].whole < 0):
        inverted.append(below)
    if inverted:
        result.inverted = reduce(np.logical_xor, inverted)
    return result


def _apply(name: str, *values: Value) -> Value:
    """Linear operations keep the offset apart. The others add it in."""
    operation, first, last = OPERATIONS[name], values[0], values[-1]
    if name == "negative":
        return chained(-first.rest, -first.offset, (first, lambda: -1.0))
    if name in ("+", "-"):
        rest, offset = operation(first.rest, last.rest), operation(first.offset, last.offset)
        return chained(
            rest, offset, (first, lambda: ONE), (last, lambda: ONE if name == "+" else -1.0)
        )
    if name == "*" and first.is_constant:
        first, last = last, first
    if name in ("*", "/") and last.is_constant:
        rest, offset = operation(first.rest, last.whole), operation(first.offset, last.whole)
        return chained(rest, offset, (first, lambda: operation(1.0, last.whole)))
    wholes = [value.whole for value in values]
    result = operation(*wholes)
    if name in TESTS:  # undefined if either side is
        return Value(np.where(np.isnan(wholes[0]) | np.isnan(wholes[-1]), np.nan, result))
    derivatives = [partial(derivative, *wholes, result) for derivative in _DERIVATIVES[name]]
    return chained(result, 0.0, *zip(values, derivatives, strict=True))


def macro_average(values: Sequence[Value], sizes: Sequence[Value]) -> Value:
    """The mean of the classes' values, over the classes that have a size.

    As in scikit-learn, a class that occurs but has no defined value counts as 0.
    """
    n_classes = sum(size.whole > 0 for size in sizes)
    total: Any = 0.0
    gradient: dict[Any, Any] = {}
    for value in values:
        is_defined = np.isfinite(value.whole)
        total = total + np.where(is_defined, value.whole, 0.0)
        for key, part in value.gradient.items():
            gradient[key] = gradient.get(key, 0.0) + np.where(is_defined, part, 0.0) / n_classes
    return Value(total / n_classes, 0.0, gradient)
