"""Means, variances and their kin as functions of column sums, without losing digits."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from refold.data.records import record
from refold.data.types import Array, Floats
from refold.engine.run import map_over_columns
from refold.statistics.value import ONE, Value, apply, chained

Factor = Any  # an aggregate's argument; only the `Sums` know its values
# The product of any number of factors, each centred and scaled. The empty one counts the rows.
Feature = tuple[Factor, ...]

# A difference this small beside its terms (about 100 roundings) means that the values were equal.
ROUNDING = 2e-14

_FEW_COLUMNS, _TALL = 12, 500  # up to so many, and from so many rows, one by one is quicker


def _extremes(values: Floats) -> tuple[Floats, Floats]:
    """Each row's least and greatest value, as columns."""
    parts = map_over_columns(lambda at: _extremes_of_part(values[:, at]), values.shape, 8)
    lows, highs = zip(*parts, strict=True)
    return reduce(np.minimum, lows), reduce(np.maximum, highs)


def _extremes_of_part(values: Floats) -> tuple[Floats, Floats]:
    # In a tall table's few columns, NumPy would start an inner loop for each of its rows.
    if 1 < len(values) <= _FEW_COLUMNS and values.shape[1] > _TALL:
        return np.array([[row.min()] for row in values]), np.array([[row.max()] for row in values])
    return values.min(axis=1, keepdims=True), values.max(axis=1, keepdims=True)


@record
class Scale:
    """The centre and unit of a column, which is summed as (value - centre) / unit.

    Both have the shape (outputs, 1). The unit is a power of 2, so that dividing by it is exact.
    """

    centre: Array
    unit: Floats

    @classmethod
    def of(cls, values: Array, for_products: bool) -> "Scale":
        # A typical value, not the mean: integers stay whole, and an outlier cannot drag it off.
        step = max(1, values.shape[1] // 32)
        few = values[:, ::step].astype(np.float64, order="C")
        few.sort()
        low, centre, high = few[:, :1], few[:, few.shape[1] // 2, np.newaxis].copy(), few[:, -1:]
        if not for_products:  # a sum of zeros must come out as exactly 0, in case it is a divisor
            centre[(low <= 0.0) & (high >= 0.0)] = 0.0
        if step > 1 and values.dtype.kind == "f":  # an integer's powers cannot overflow
            low, high = _extremes(values)
        half = centre * 0.5
        half_range = np.maximum(high * 0.5 - half, half - low * 0.5)
        if values.dtype.kind in "iu" and np.abs(centre).max() > 2**53:
            # As a float, one of the largest integers may have rounded up past its type's range.
            centre = np.where(np.abs(centre) < 2**63, centre, centre - 2048).astype(values.dtype)
        exponents = np.minimum(np.maximum(np.frexp(half_range)[1], -1000), 1023)
        return cls(centre, np.ldexp(1.0, exponents))

    def centred(self, values: Array, out: Floats | None = None) -> Floats:
        if self.centre.dtype.kind == "f":
            return np.subtract(values, self.centre, out, dtype=np.float64)
        # Large integers are subtracted exactly, the smaller from the larger, and only then rounded.
        distance = np.maximum(values, self.centre) - np.minimum(values, self.centre)
        return np.multiply(
            np.where(values < self.centre, -1.0, 1.0), distance.astype(np.uint64), out
        )

    def apply(self, values: Array, out: Floats | None = None) -> Floats:
        centred = self.centred(values, out)
        centred *= 1.0 / self.unit
        return centred


class Sums(NamedTuple):
    """One sample's weighted sums over the rows that an aggregate uses, in every replicate."""

    of: Callable[..., Value]  # the sum of the product of some factors; of none, that of the weights
    n_rows: Callable[[], Value]  # known only to an aggregate that sums a product of two or more
    scale: Callable[[Factor], Scale]
    expansion: Floats | None  # what a total is multiplied by, to stand for a sample of a set size
    weight_unit: float  # the weights are summed in multiples of this


# From the sums, an aggregate's arguments and its setting.
Finish = Callable[[Sums, Sequence[Factor], float | None], Value]


def mean(sums: Sums, arguments: Sequence[Factor], setting: float | None) -> Value:
    scale = sums.scale(arguments[0])
    summed, count = sums.of(*arguments), sums.of()
    per_row = scale.unit / (size := count.whole)
    rest = summed.rest * per_row
    links = (summed, lambda: per_row), (count, lambda: -rest / size)
    return chained(rest, scale.centre.astype(np.float64), *links)


def total(sums: Sums, arguments: Sequence[Factor], setting: float | None) -> Value:
    scale = sums.scale(arguments[0])
    summed, count = sums.of(*arguments), sums.of()
    unit, centre = scale.unit * sums.weight_unit, scale.centre.astype(np.float64) * sums.weight_unit
    links = (summed, lambda: unit), (count, lambda: centre)
    rest = summed.rest * unit
    rest += count.rest * centre
    value = chained(rest, count.offset * centre, *links)
    if (expansion := sums.expansion) is None:
        return value
    rest = value.rest * expansion + value.offset * (expansion - 1)
    return chained(rest, value.offset, (value, lambda: expansion))


def covariance(sums: Sums, arguments: Sequence[Factor], ddof: float | None) -> Value:
    """The covariance of two arguments, or the variance of one."""
    unit = sums.scale(arguments[0]).unit * sums.scale(arguments[-1]).unit
    return _covariance(sums, arguments, ddof, unit)


def standard_deviation(sums: Sums, arguments: Sequence[Factor], ddof: float | None) -> Value:
    # The root is taken in scaled units, where the variance cannot overflow.
    root = apply("sqrt", _covariance(sums, arguments, ddof, 1.0))
    unit = sums.scale(arguments[0]).unit
    return chained(root.rest * unit, 0.0, (root, lambda: unit))


def correlation(sums: Sums, arguments: Sequence[Factor], setting: float | None) -> Value:
    x, y = arguments
    spread = apply("sqrt", apply("*", _scatter(sums, x, x), _scatter(sums, y, y)))
    ratio = apply("/", _scatter(sums, x, y), spread)
    return Value(np.where(spread.rest > 0, np.clip(ratio.rest, -1, 1), np.nan), 0.0, ratio.gradient)


def skewness(sums: Sums, arguments: Sequence[Factor], setting: float | None) -> Value:
    """G1 of Joanes and Gill (1998), which pandas, SAS and Excel give."""
    moment, n = _standardised_moment(sums, arguments[0], 3), sums.n_rows().whole
    factor = np.where(n > 2, np.sqrt(n * (n - 1)) / (n - 2), np.nan)
    return chained(factor * moment.rest, 0.0, (moment, lambda: factor))


def kurtosis(sums: Sums, arguments: Sequence[Factor], setting: float | None) -> Value:
    """Their G2, whose mean for normal data is 0."""
    moment, n = _standardised_moment(sums, arguments[0], 4), sums.n_rows().whole
    factor = np.where(n > 3, (n - 1) / (n - 2) / (n - 3), np.nan)
    excess = factor * ((n + 1) * moment.rest - 3 * (n - 1))
    return chained(excess, 0.0, (moment, lambda: factor * (n + 1)))


def _standardised_moment(sums: Sums, x: Factor, order: int) -> Value:
    """The mean of this power of the deviations, in standard deviations. NaN if there are none."""
    raw = [Value(1.0), *(apply("/", sums.of(*[x] * k), sums.of()) for k in range(1, order + 1))]
    central = raw[order]
    for k in range(order):  # the binomial expansion of (x - mean) ** order
        of_mean = apply("**", apply("negative", raw[1]), Value(float(order - k)))
        term = apply("*", Value(float(math.comb(order, k))), apply("*", raw[k], of_mean))
        central = apply("+", central, term)
    variance = apply("/", _scatter(sums, x, x), sums.of())
    ratio = apply("/", central, apply("**", variance, Value(order / 2)))
    return Value(np.where(variance.rest > 0, ratio.rest, np.nan), 0.0, ratio.gradient)


def _scatter(sums: Sums, x: Factor, y: Factor) -> Value:
    """The sum of products about the means, in scaled units."""
    xs, ys, products, count = sums.of(x), sums.of(y), sums.of(x, y), sums.of()
    x_mean = xs.rest / (size := count.whole)
    y_mean = x_mean if x is y else ys.rest / size
    scatter = products.rest - xs.rest * y_mean
    scatter[np.abs(scatter) <= ROUNDING * np.abs(products.rest)] = 0.0
    links = (xs, lambda: -y_mean), (ys, lambda: -x_mean), (count, lambda: x_mean * y_mean)
    return chained(scatter, 0.0, (products, lambda: ONE), *links)


def _covariance(sums: Sums, arguments: Sequence[Factor], ddof: float | None, unit: Any) -> Value:
    """The weighted mean product times n / (n - ddof), where ddof is 1 by default, times `unit`."""
    scatter, count, rows = _scatter(sums, arguments[0], arguments[-1]), sums.of(), sums.n_rows()
    lost, weight, n = 1.0 if ddof is None else ddof, count.whole, rows.whole
    freedom = weight - lost * (weight / n)
    rest = scatter.rest / freedom * unit
    links = (count, lambda: -rest / weight), (rows, lambda: -rest * lost / (n * (n - lost)))
    return chained(rest, 0.0, (scatter, lambda: unit / freedom), *links)
