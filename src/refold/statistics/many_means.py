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

_MOST_REPLICATES = 419  # in a chunk, so that a few hundred outputs of it fit in the cache


@dataclass(frozen=True, kw_only=True)
class ByOutputs(BoundStatistic):
    """A statistic that can be evaluated a few outputs at a time.

    `prepare(chunk)` gives a function from some outputs to their values in that chunk.
    """

    prepare: Callable[[range], Callable[[Ints], Floats]]

    @classmethod
    def of(
        cls, prepare: Callable[[range], Callable[[Ints], Floats]], values: Array, n_samples: int = 1
    ) -> "ByOutputs":
        def evaluate(chunk: range) -> Evaluation:
            return Evaluation(prepare(chunk)(np.arange(len(values))), np.zeros(len(values)))

        return cls(
            evaluate,
            24 * n_samples * values.shape[1],
            "compiled (one matrix product for all columns)",
            max_chunk=max(1, _MOST_REPLICATES // n_samples),
            prepare=prepare,
        )


def sign_cosines(values: Array, scheme: SignFlips) -> BoundStatistic:
    """Each column's cosine with the signs. Its t rises with it, by one function for all columns."""
    columns = values / np.maximum(np.abs(values).max(axis=1, keepdims=True), np.finfo(float).tiny)
    lengths = np.sqrt(np.einsum("ij,ij->i", columns, columns) * columns.shape[1])
    columns /= np.where(lengths > 0, lengths, 1)[:, np.newaxis]
    columns = np.ascontiguousarray(columns)

    def prepare(chunk: range) -> Callable[[Ints], Floats]:
        signs = scheme.multipliers(chunk).T
        return lambda outputs: columns[outputs] @ signs

    return ByOutputs.of(prepare, values)


def t_of_cosine(cosine: Floats, n_rows: int) -> Floats:
    """The one-sample t of values that have this cosine with a column of ones."""
    unexplained = 1 - cosine**2
    with np.errstate(divide="ignore"):
        return cosine * np.sqrt((n_rows - 1) / np.where(unexplained > ROUNDING, unexplained, 0.0))


def _moments(values: Array, scheme: Relabelling) -> tuple[Scale, Floats]:
    """The centred values and their squares, in the order of the units."""
    scale, moments = Scale.of(values, for_products=True), np.empty((2, *values.shape))
    moments[0][:, scheme.units.of_row] = scale.apply(values)
    np.square(moments[0], out=moments[1])
    return scale, moments


def welch_t(values: Array, scheme: Relabelling, sample: int) -> BoundStatistic:
    """Welch's t of one of two samples against the other."""
    _, moments = _moments(values, scheme)
    totals, sizes = (
        moments.sum(axis=2),
        scheme.units.sample_sizes[[sample, 1 - sample]].astype(float),
    )

    def t_values(members: Floats, outputs: Ints) -> Floats:
        sums, squares = moments.take(outputs, axis=1) @ members
        _welch(sums, squares, totals.take(outputs, axis=1), *sizes)
        return sums

    def prepare(chunk: range) -> Callable[[Ints], Floats]:
        return partial(t_values, scheme.counts_by_sample(chunk, float)[sample].T)

    return ByOutputs.of(prepare, values)


@kernel
def _welch(sums: Floats, squares: Floats, totals: Floats, size: float, other_size: float) -> None:
    """Overwrite one sample's `sums` with its t against the rest of the `totals`."""
    share, other_share = 1 / size, 1 / other_size
    weight, other_weight = share / (size - 1), other_share / (other_size - 1)
    for column in range(len(sums)):
        column_sums, column_squares = sums[column], squares[column]
        total, total_squares = totals[0, column], totals[1, column]
        for replicate in range(len(column_sums)):
            one, other = column_sums[replicate], total - column_sums[replicate]
            scatter = column_squares[replicate] - one * one * share
            other_squares = total_squares - column_squares[replicate]
            other_scatter = other_squares - other * other * other_share
            variance = scatter * weight + other_scatter * other_weight
            variance = variance if scatter + other_scatter > ROUNDING * total_squares else 0.0
            difference = one * share - other * other_share
            column_sums[replicate] = difference / np.sqrt(variance) if difference else 0.0


def sample_means(
    values: Array, scheme: Relabelling, finish: Callable[[Evaluation], Floats]
) -> BoundStatistic:
    """The statistic that `finish` makes of every sample's mean and standard error."""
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

    return ByOutputs.of(prepare, values, len(sizes))
