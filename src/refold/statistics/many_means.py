"""t statistics of thousands of columns at once: one matrix product a chunk, and little else."""

import numpy as np

from refold.data.types import Array, Floats
from refold.engine.compile import kernel
from refold.schemes.permutation import Relabelling, SignFlips
from refold.statistics.aggregates import ROUNDING, Scale
from refold.statistics.statistic import Evaluation, Evaluator

_PATH = "compiled (one matrix product for all columns)"


def cosines(values: Array, scheme: SignFlips) -> Evaluator:
    """Each column's cosine with the signs. Its t rises with it, by one function for all columns."""
    columns = values / np.maximum(np.abs(values).max(axis=1, keepdims=True), np.finfo(float).tiny)
    lengths = np.sqrt(np.einsum("ij,ij->i", columns, columns) * columns.shape[1])
    columns /= np.where(lengths > 0, lengths, 1)[:, np.newaxis]

    def evaluate(chunk: range) -> Evaluation:
        return Evaluation(columns @ (1.0 - 2.0 * scheme.flips(chunk)).T, np.zeros(len(columns)))

    return Evaluator(evaluate, 16 * sum(values.shape), _PATH)


def t_of_cosine(cosine: Floats, n_rows: int) -> Floats:
    unexplained = 1 - cosine**2
    with np.errstate(divide="ignore"):
        return cosine * np.sqrt((n_rows - 1) / np.where(unexplained > ROUNDING, unexplained, 0.0))


def welch(values: Array, scheme: Relabelling, later: int) -> Evaluator:
    """Welch's t of the sample `later` against the other."""
    moments = np.empty((2, *values.shape))
    moments[0][:, scheme.units.of_row] = Scale.of(values, for_products=True).apply(values)
    np.square(moments[0], out=moments[1])
    totals, sizes = moments.sum(axis=2), scheme.units.sample_sizes[[later, 1 - later]].astype(float)

    def evaluate(chunk: range) -> Evaluation:
        sums, squares = moments @ scheme.counts_by_sample(chunk, float)[later].T
        _welch(sums, squares, totals, *sizes)
        return Evaluation(sums, np.zeros(len(sums)))

    return Evaluator(evaluate, 32 * sum(values.shape), _PATH)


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
