"""Tests of the means of thousands of columns at once: a matrix product, and little else."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np

from refold.data.records import record
from refold.data.types import Array, Floats, Ints
from refold.engine.compile import kernel
from refold.engine.run import CHUNK_BYTES, map_in_parts
from refold.schemes.permutation import Relabelling, SignFlips
from refold.statistics.moments import ROUNDING, Scale
from refold.statistics.statistic import BoundStatistic, Evaluation

Prepare = Callable[[range], Callable[[Ints], Floats]]

ONE_PRODUCT = "compiled (one matrix product for all columns)"
# In a chunk, so that a few hundred outputs of it fit in the cache. The usual 9,999 then make 32
# chunks, which 2, 4, 8, 16 or 32 threads share evenly.
_MOST_REPLICATES = 313
OUTPUTS_AT_ONCE = 256  # few enough to be counted while they are still in the cache
_ROWS_PER_COUNT = 25  # a product over so many rows takes longer than counting from a slower cache


@record
class ByOutputs(BoundStatistic):
    """A statistic that can be evaluated a few outputs at a time.

    `prepare(chunk)` gives a function from some outputs to their values in that chunk, which its
    next call may overwrite.
    """

    _: KW_ONLY
    prepare: Prepare
    at_once: int = OUTPUTS_AT_ONCE

    @classmethod
    def of(cls, prepare: Prepare, n_outputs: int, item_bytes: int, path: str) -> Self:
        def evaluate(chunk: range) -> Evaluation:
            return Evaluation(prepare(chunk)(np.arange(n_outputs)), np.zeros(n_outputs))

        return cls(evaluate, item_bytes, path, max_chunk=_MOST_REPLICATES, prepare=prepare)


def _by_outputs(
    terms: Floats, weights_of: Callable[[range], Floats], finish: Callable[[Floats, Any], Floats]
) -> ByOutputs:
    """The statistic `finish(sums, outputs)`, of the weighted sums of each output's `terms`.

    The terms are (terms, outputs, rows), and `weights_of(chunk)` is (replicates, rows).
    """
    n_terms, n_outputs, n_rows = terms.shape
    # Fewer returns to Python are worth more than the cache, once the product is most of the work.
    at_once = OUTPUTS_AT_ONCE * min(max(n_rows // _ROWS_PER_COUNT, 1), 8)
    at_once = max(min(at_once, CHUNK_BYTES // terms[:, 0].nbytes), OUTPUTS_AT_ONCE)

    def prepare(chunk: range) -> Callable[[Ints], Floats]:
        weights, most = weights_of(chunk).T, n_terms * min(at_once, n_outputs)
        taken, sums = np.empty((most, n_rows)), np.empty((most, len(chunk)))

        def values_of(outputs: Ints) -> Floats:
            some, shape = slice(n_terms * len(outputs)), (n_terms, len(outputs), -1)
            terms.take(outputs, axis=1, out=taken[some].reshape(shape), mode="clip")
            return finish(np.matmul(taken[some], weights, out=sums[some]).reshape(shape), outputs)

        return values_of

    def evaluate(chunk: range) -> Evaluation:
        weights, work = weights_of(chunk).T, terms[:, 0].nbytes * (2 + len(chunk) // 8)
        parts = map_in_parts(lambda at: finish(terms[:, at] @ weights, at), n_outputs, work)
        return Evaluation(np.concatenate(parts), np.zeros(n_outputs))

    sizes: Any = {"max_chunk": _MOST_REPLICATES, "at_once": at_once}
    return ByOutputs(evaluate, 24 * n_rows, ONE_PRODUCT, prepare=prepare, **sizes)


def sign_cosines(values: Array) -> tuple[Floats, Callable[[SignFlips], ByOutputs]]:
    """Each column's mean, and a way to bind its cosine with the signs.

    Its t rises with that, by one function.
    """
    terms, n_rows = np.empty((1, *values.shape)), values.shape[1]

    def fill(part: slice) -> Floats:
        columns = terms[0, part]
        columns[:] = values[part]
        means, largest = columns.mean(axis=1), np.maximum(columns.max(axis=1), -columns.min(axis=1))
        columns /= np.maximum(largest, np.finfo(float).tiny)[:, np.newaxis]
        lengths = np.sqrt(np.einsum("ij,ij->i", columns, columns) * n_rows)
        columns /= np.where(lengths > 0, lengths, 1)[:, np.newaxis]
        return means

    means = np.concatenate(map_in_parts(fill, len(values), 64 * n_rows))
    return means, lambda scheme: _by_outputs(terms, scheme.multipliers, lambda sums, _: sums[0])


def t_of_cosine(cosine: Floats, n_rows: int) -> Floats:
    """The one-sample t of values that have this cosine with a column of ones."""
    unexplained = 1 - cosine**2
    with np.errstate(divide="ignore"):
        return cosine * np.sqrt((n_rows - 1) / np.where(unexplained > ROUNDING, unexplained, 0.0))


def welch_t(
    values: Array, scheme: Relabelling, sample: int
) -> tuple[Floats, Callable[[Relabelling], ByOutputs]]:
    """The mean of one of two samples less the other's, and a way to bind Welch's t of that."""
    moments, totals = np.empty((2, *values.shape)), np.empty((2, len(values)))
    sizes = 1.0 * scheme.units.sample_sizes[[sample, 1 - sample]]

    def fill(part: slice) -> Floats:
        scale, (firsts, squares) = Scale.of(values[part], for_products=True), moments[:, part]
        firsts[:, scheme.units.of_row] = scale.apply(values[part])
        np.square(firsts, out=squares)
        totals[:, part] = moments[:, part].sum(axis=2)
        means = [firsts[:, places].mean(axis=1) for places in scheme.units.sample_places]
        return (means[sample] - means[1 - sample]) * scale.unit.ravel()

    def t_values(sums: Floats, outputs: Any) -> Floats:
        _welch(sums[0], sums[1], np.ascontiguousarray(totals[:, outputs]), *sizes)
        return sums[0]

    def bind(new: Relabelling) -> ByOutputs:
        return _by_outputs(moments, lambda run: new.counts_by_sample(run, float)[sample], t_values)

    return np.concatenate(map_in_parts(fill, len(values), 96 * values.shape[1])), bind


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
