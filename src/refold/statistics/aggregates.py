"""The aggregates that are functions of column sums, and those that are written in their terms."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from refold.data.types import Array, Floats
from refold.statistics.syntax import Call, Constant, Node
from refold.statistics.value import Value, apply, chained

# A feature is the product of these arguments, each centred and scaled. () counts the rows.
Feature = tuple[Node, ...]

# A difference this small beside its terms is rounding: the values were all the same.
ROUNDING = 2e-14


@dataclass(frozen=True)
class Scale:
    """Values are summed as (value - centre) / unit, each given as (outputs, 1)."""

    centre: Array
    unit: Floats

    @classmethod
    def of(cls, values: Array, for_products: bool) -> "Scale":
        # A typical value, not the mean: integers stay whole, and an outlier cannot drag it off.
        probe = np.sort(values[:, :: max(1, values.shape[1] // 32)], axis=1).astype(np.float64)
        centre = probe[:, [probe.shape[1] // 2]]
        if not for_products:  # a sum of zeros must come out as exactly 0, to divide by
            centre = np.where((probe[:, :1] <= 0) & (probe[:, -1:] >= 0), 0.0, centre)
        low, high = values.min(axis=1, keepdims=True), values.max(axis=1, keepdims=True)
        reach = np.maximum(high / 2 - centre / 2, centre / 2 - low / 2)
        if values.dtype.kind in "iu" and np.abs(centre).max() > 2**53:
            centre = np.where(np.abs(centre) < 2**63, centre, centre - 2048).astype(values.dtype)
        return cls(centre, np.ldexp(1.0, np.clip(np.frexp(reach)[1], -1000, 1023)))

    def centred(self, values: Array) -> Floats:
        if self.centre.dtype.kind == "f":
            return np.subtract(values, self.centre, dtype=np.float64)
        distance = (np.maximum(values, self.centre) - np.minimum(values, self.centre)).astype(
            np.uint64
        )
        return np.where(values < self.centre, -1.0, 1.0) * distance

    def apply(self, values: Array) -> Floats:
        centred = self.centred(values)
        centred *= 1 / self.unit
        return centred


class Sums(Protocol):
    """One sample's sums, in every replicate."""

    def of(self, *feature: Node) -> Value: ...

    def scale(self, argument: Node) -> Scale: ...

    @property
    def expansion(self) -> Floats | None:
        """What a total is multiplied by, to stand for a sample of a set size."""


def _mean(sums: Sums, call: Call) -> Value:
    scale = sums.scale(call.arguments[0])
    total, count = sums.of(*call.arguments), sums.of()
    per_row = scale.unit / count.whole
    rest = total.rest * per_row
    links = (total, lambda: per_row), (count, lambda: -rest / count.whole)
    return chained(rest, scale.centre.astype(np.float64), *links)


def _sum(sums: Sums, call: Call) -> Value:
    scale = sums.scale(call.arguments[0])
    total, count, centre = sums.of(*call.arguments), sums.of(), scale.centre.astype(np.float64)
    links = (total, lambda: scale.unit), (count, lambda: centre)
    value = chained(total.rest * scale.unit + count.rest * centre, count.offset * centre, *links)
    if (expansion := sums.expansion) is None:
        return value
    rest = value.rest * expansion + value.offset * (expansion - 1)
    return chained(rest, value.offset, (value, lambda: expansion))


def _scatter(sums: Sums, x: Node, y: Node) -> Value:
    """The sum of products about the means, in scaled units."""
    xs, ys, products, count = sums.of(x), sums.of(y), sums.of(x, y), sums.of()
    x_mean, y_mean = xs.rest / count.whole, ys.rest / count.whole
    scatter = products.rest - xs.rest * y_mean
    scatter[np.abs(scatter) <= ROUNDING * np.abs(products.rest)] = 0.0
    links = (xs, lambda: -y_mean), (ys, lambda: -x_mean), (count, lambda: x_mean * y_mean)
    return chained(scatter, 0.0, (products, lambda: 1.0), *links)


def _scaled_covariance(sums: Sums, call: Call) -> Value:
    ddof = 1.0 if call.setting is None else call.setting
    scatter = _scatter(sums, call.arguments[0], call.arguments[-1])
    return apply("/", scatter, apply("-", sums.of(), Value(ddof)))


def _times(value: Value, unit: Any) -> Value:
    return chained(value.rest * unit, 0.0, (value, lambda: unit))


def _covariance(sums: Sums, call: Call) -> Value:
    first, last = sums.scale(call.arguments[0]), sums.scale(call.arguments[-1])
    return _times(_scaled_covariance(sums, call), first.unit * last.unit)


def _std(sums: Sums, call: Call) -> Value:
    return _times(apply("sqrt", _scaled_covariance(sums, call)), sums.scale(call.arguments[0]).unit)


def _correlation(sums: Sums, call: Call) -> Value:
    x, y = call.arguments
    spread = apply("sqrt", apply("*", _scatter(sums, x, x), _scatter(sums, y, y)))
    ratio = apply("/", _scatter(sums, x, y), spread)
    return Value(np.where(spread.rest > 0, np.clip(ratio.rest, -1, 1), np.nan), 0.0, ratio.gradient)


@dataclass(frozen=True)
class OfSums:
    features: Callable[..., list[Feature]]  # from the arguments
    finish: Callable[[Sums, Call], Value]


OF_SUMS = {
    "mean": OfSums(lambda x: [(x,)], _mean),
    "sum": OfSums(lambda x: [(x,)], _sum),
    "var": OfSums(lambda x: [(x,), (x, x)], _covariance),
    "std": OfSums(lambda x: [(x,), (x, x)], _std),
    "cov": OfSums(lambda x, y: [(x,), (y,), (x, y)], _covariance),
    "corr": OfSums(lambda x, y: [(x,), (y,), (x, x), (y, y), (x, y)], _correlation),
}

_LEVELS = {"median": 0.5, "min": 0.0, "max": 1.0}


def simplified(node: Node) -> Node:
    """The tree with classification metrics as sums, and medians and extremes as quantiles."""
    if not isinstance(node, Call):
        return node
    name, arguments = node.name, tuple(map(simplified, node.arguments))
    if name in _LEVELS:
        return Call("quantile", arguments, _LEVELS[name])
    if name == "auc":
        return Call(name, (Call("is positive", arguments[:1]), arguments[1]))
    if name == "accuracy":
        return Call("mean", (Call("agree", arguments),))
    if name not in ("precision", "recall", "f1"):
        return Call(name, arguments, node.setting)
    actual, predicted = Call("is positive", arguments), Call("is positive", arguments[::-1])
    halves = Call("/", (Call("+", (actual, predicted)), Constant(2)))
    out_of = {"precision": predicted, "recall": actual, "f1": halves}[name]
    hits = Call("*", (actual, predicted))
    return Call("/", (Call("sum", (hits,)), Call("sum", (out_of,))))
