"""Tests of the means of thousands of columns at once: a matrix product, and little else."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from refold.data.types import Array, Floats, Ints
from refold.engine.compile import kernel
from refold.schemes.permutation import Relabelling, SignFlips
from refold.statistics.moments import ROUNDING, Scale
from refold.statistics.statistic import BoundStatistic, Evaluation
from refold.statistics.sums import covariances

_SMALLEST_ITEM = 40_000  # bytes; keeps a chunk to the 400 replicates of which a part fits the cache


@dataclass(frozen=True, kw_only=True)
class InParts(BoundStatistic):
    """`prepare(chunk)` gives a function from some outputs to their values in that chunk."""

    prepare: Callable[[range], Callable[[Ints], Floats]]

    @classmethod
    def of(
        cls, prepare: Callable[[range], Callable[[Ints], Floats]], values: Array, n_samples: int = 1
    ) -> "InParts":
        def evaluate(chunk: range) -> Evaluation:
            return Evaluation(prepare(chunk)(np.arange(len(values))), np.zeros(len(values)))

        item_bytes = n_samples * max(_SMALLEST_ITEM, 24 * values.shape[1])
        return cls(
            evaluate, item_bytes, "compiled (one matrix product for all columns)", prepare=prepare
        )


def cosines(values: Array, scheme: SignFlips) -> BoundStatistic:
    """Each column's cosine with the signs. Its t rises with it, by one function for all columns."""
    columns = values / np.maximum(np.abs(values).max(axis=1, keepdims=True), np.finfo(float).tiny)
    lengths = np.sqrt(np.einsum("ij,ij->i", columns, columns) * columns.shape[1])
    columns /= np.where(lengths > 0, lengths, 1)[:, np.newaxis]

    columns = np.ascontiguousarray(columns)

    def prepare(chunk: range) -> Callable[[Ints], Floats]:
        signs = scheme.multipliers(chunk).T
        return lambda outputs: columns[outputs] @ signs

    return InParts.of(prepare, values)


def t_of_cosine(cosine: Floats, n_rows: int) -> Floats:
    unexplained = 1 - cosine**2
    with np.errstate(divide="ignore"):
        return cosine * np.sqrt((n_rows - 1) / np.where(unexplained > ROUNDING, unexplained, 0.0))


def _moments(values: Array, scheme: Relabelling) -> tuple[Scale, Floats]:
    """The centred values and their squares, in the order of the units."""
    scale, moments = Scale.of(values, for_products=True), np.empty((2, *values.shape))
    moments[0][:, scheme.units.of_row] = scale.apply(values)
    np.square(moments[0], out=moments[1])
    return scale, moments


def welch(values: Array, scheme: Relabelling, later: int) -> BoundStatistic:
    """Welch's t of the sample `later` against the other."""
    _, moments = _moments(values, scheme)
    totals, sizes = moments.sum(axis=2), scheme.units.sample_sizes[[later, 1 - later]].astype(float)

    def t_values(members: Floats, outputs: Ints) -> Floats:
        sums, squares = moments.take(outputs, axis=1) @ members
        _welch(sums, squares, totals.take(outputs, axis=1), *sizes)
        return sums

    def prepare(chunk: range) -> Callable[[Ints], Floats]:
        return partial(t_values, scheme.counts_by_sample(chunk, float)[later].T)

    return InParts.of(prepare, values)


@kernel
def _welch(sums: Floats, squares: Floats, totals: Floats, size: float, other_size: float) -> None:
    """Overwrites `sums` with t."""
    share, other_share = 1 / size, 1 / other_size
    weight, other_weight = share / (size - 1), other_share / (other_size - 1)
    for column in range(len(sums)):
        own, own_squares = sums[column], squares[column]
        total, total_squares = totals[0, column], totals[1, column]
        for replicate in range(len(own)):
            one, other = own[replicate], total - own[replicate]
            scatter = own_squares[replicate] - one * one * share
            other_scatter = total_squares - own_squares[replicate] - other * other * other_share
            variance = scatter * weight + other_scatter * other_weight
            variance = variance if scatter + other_scatter > ROUNDING * total_squares else 0.0
            difference = one * share - other * other_share
            own[replicate] = difference / np.sqrt(variance) if difference else 0.0


def of_samples(
    values: Array, scheme: Relabelling, finish: Callable[[Evaluation], Floats]
) -> BoundStatistic:
    """`finish` is given every sample's mean and standard error, and makes one value of them."""
    scale, moments = _moments(values, scheme)
    sizes, itself = scheme.units.sample_sizes[:, np.newaxis], np.zeros((2, 1), int)

    def finished(members: Floats, outputs: Ints) -> Floats:
        sums, squares = (moments.take(outputs, axis=1) @ members).reshape(
            2, len(outputs) * len(sizes), 1, -1
        )
        each = np.tile(sizes, (len(outputs), 1))
        errors = np.sqrt(covariances(each, sums, squares, itself)[:, 0])
        units = np.repeat(scale.unit[outputs], len(sizes), axis=0) / each
        with np.errstate(all="ignore"):
            return finish(Evaluation(sums[:, 0] * units, np.zeros(len(sums)), errors * units))

    def prepare(chunk: range) -> Callable[[Ints], Floats]:
        return partial(
            finished, scheme.counts_by_sample(chunk, float).reshape(-1, values.shape[1]).T
        )

    return InParts.of(prepare, values, len(sizes))
