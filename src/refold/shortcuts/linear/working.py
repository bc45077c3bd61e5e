"""The one matrix from which every candidate takes its terms, read a block of rows at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import comb
from typing import Any

import numpy as np

from refold.data.limits import STORED_VALUES
from refold.data.types import Floats, Ints
from refold.engine.run import run
from refold.models.basis import Basis
from refold.models.columns import Columns
from refold.models.least_squares import Decomposition, centre, decompose, triangle
from refold.shortcuts.contract import Declined, Job
from refold.shortcuts.linear.pipeline_steps import PipelineSteps

Block = Callable[[slice], Floats]  # makes a span of a matrix's rows

WIDE = 256  # columns, whose products take so long that the cache hardly matters
_UNDERFLOW = 1e-140  # the square of a smaller value is too near the least float
_WORTH_COMPILING = 2**23  # values; a small job ends before a kernel has loaded
_WORTH_ONE_MORE = 2**20
_WORTH_STORING = 2**24  # values of indicators: 128 MB


@dataclass(frozen=True, eq=False)
class UnstoredTerms:
    """The matrix of a basis's terms, whose rows are made only when they are asked for."""

    basis: Basis
    columns: Columns
    size = nbytes = 0  # of what is stored

    def __len__(self) -> int:
        return len(self.columns.numeric)

    def take(self, rows: Any, axis: int = 0) -> Floats:
        return self.basis.expand(self.columns.take(rows))

    __getitem__ = take


@dataclass(frozen=True, eq=False)
class WorkingColumns:
    """A column of ones for the intercept, and then the columns of `values - shift`.

    They are the terms of `basis`. If `mixing` is set they are orthonormal instead, and the terms
    are their product with `mixing`.
    """

    values: Floats
    shift: Floats
    basis: Basis
    mixing: Floats | None = None
    has_kernels: bool = False  # whether the job loads kernels anyway, so that one more is cheap

    @property
    def width(self) -> int:
        return 1 + len(self.shift)

    @property
    def block_rows(self) -> int:
        """Enough for long matrix products at full speed, and few enough for the outer cache."""
        return max(2**16 // self.width, min(3 * 2**20 // self.width, 4096), 1024)

    @cached_property
    def degrees(self) -> Ints:
        """Each term's degree, the intercept's first."""
        return np.concatenate([[0], self.basis.terms.degrees])

    @cached_property
    def units(self) -> Floats:
        """What each term was divided by, the intercept's first."""
        return np.concatenate([[1.0], self.basis.units])

    @cached_property
    def _gather(self) -> Callable | None:
        if self.values.size <= (_WORTH_ONE_MORE if self.has_kernels else _WORTH_COMPILING):
            return None
        from refold.shortcuts.linear.gather import gather

        return gather

    def block(self, rows: Ints, buffer: Floats | None = None) -> Floats:
        """These rows of the working columns."""
        block = np.empty((len(rows), self.width)) if buffer is None else buffer[: len(rows)]
        if self._gather:
            self._gather(self.values, self.shift, rows, block)
        else:
            block[:, 0] = 1
            np.subtract(self.values.take(rows, axis=0), self.shift, out=block[:, 1:])
        return block

    def blocks(self, rows: Ints) -> Iterator[tuple[slice, Floats]]:
        """The rows in blocks. Each overwrites the last, since fresh memory is slow."""
        buffer = np.empty((min(len(rows), self.block_rows), self.width))
        for start in range(0, len(rows), self.block_rows):
            span = slice(start, start + self.block_rows)
            yield span, self.block(rows[span], buffer)

    def predict(self, coefficients: Floats, rows: Ints) -> Floats:
        """Predictions for these rows, which replace the coefficients on the last axis."""
        flat = coefficients.reshape(-1, self.width)
        out = np.empty((len(flat), len(rows)))
        for span, block in self.blocks(rows):
            np.matmul(flat, block.T, out=out[:, span])
        return out.reshape(*coefficients.shape[:-1], len(rows))

    def orthonormal(self, job: Job) -> "WorkingColumns":
        """The same terms, from working columns whose cross-products lose no accuracy."""
        rows, weights = np.arange(len(self.values)), job.data.design.weights
        shares = np.full(len(rows), 1 / len(rows)) if weights is None else weights / weights.sum()

        def reduced(span: slice) -> Floats:
            return triangle(self.block(rows[span]) * np.sqrt(shares[span, np.newaxis]))

        factor = triangle(np.vstack(_in_blocks(reduced, len(rows), self.width, job)))
        means, centred = factor[0] / factor[0, 0], factor[1:, 1:]
        centred[:, np.linalg.norm(centred, axis=0) < 1e-13 * np.abs(means[1:])] = 0
        svd = decompose_or_decline(centred)
        if svd.is_collinear and not shares.all():
            raise Declined("the terms are collinear, and some weights are 0")
        mixing, whitening = np.zeros((1 + svd.rank, self.width)), svd.whitening
        mixing[0], mixing[1:, 1:] = means, svd.reduced * svd.lengths

        def whitened(span: slice) -> Floats:
            return (self.values[span] - self.shift - means[1:]) @ whitening

        values = _stacked(whitened, len(rows), svd.rank, job)
        return replace(self, values=values, shift=np.zeros(svd.rank), mixing=mixing)


def decompose_or_decline(matrix: Floats) -> Decomposition:
    """The matrix's decomposition, unless a refit might find another rank."""
    svd = decompose(matrix)
    if svd.is_borderline:
        raise Declined("the terms are on the edge of being collinear")
    return svd


def working_columns(columns: Columns, all_steps: list[PipelineSteps], job: Job) -> WorkingColumns:
    """The terms of the candidate with the highest degree, which include all the others'."""
    if len({(each.model, each.products, each.centred, each.intercept) for each in all_steps}) > 1:
        raise Declined("the candidates build their terms in different ways")
    steps = max(all_steps, key=lambda each: each.degree)
    if steps.degree <= 1 and not columns.text:
        working = plain_columns(columns, job)
        return working if steps.intercept else replace(working, shift=0 * working.shift)
    n_rows, n_columns = columns.numeric.shape
    if steps.products == "powers":
        basis = Basis.of(columns, steps.degree, job.data.design.weights)
        _check_size(n_rows * len(basis.terms))
    else:
        _check_size(n_rows * comb(n_columns + steps.degree, steps.degree))
        raw = Basis.linear(columns.names, np.zeros(n_columns), np.ones(n_columns))
        basis = Basis.of(columns) if steps.centred else raw
        basis = basis.with_interactions(steps.degree, distinct=steps.products == "distinct")
    values: Any = UnstoredTerms(basis, columns)
    n_indicators = int(basis.is_indicator.sum())
    is_large = n_rows * n_indicators > _WORTH_STORING and n_indicators > 3 * len(basis.columns)
    if not is_large or n_rows <= len(basis.terms) + 1:  # the wide route reads whole columns
        values = _stacked(values.take, n_rows, len(basis.terms), job)
    shift = np.zeros(len(basis.terms)) if steps.centred else _rough_means(values, job)
    return WorkingColumns(values, shift, basis)


def plain_columns(columns: Columns, job: Job) -> WorkingColumns:
    """Numeric columns as they are, with no copy if their rows are contiguous."""
    values, centres = columns.numeric, _rough_means(columns.numeric, job)
    if not values.flags.c_contiguous:  # a frame is stored by columns
        values = _stacked(values.__getitem__, len(values), len(centres), job)
    basis = Basis.linear(columns.names, centres, np.ones(len(centres)))
    return WorkingColumns(values, centres, basis)


def _check_size(n_values: int) -> None:
    if n_values > STORED_VALUES:
        raise Declined("there are too many terms")


def _rough_means(values: Floats, job: Job) -> Floats:
    """The means of a sample of rows, exact for constants. The intercept takes up the rest."""
    weights = job.data.design.weights
    count = 64 if values.shape[1] < max(len(values), 1000) else 16  # or it is much of a wide table
    if weights is None:
        rows = np.arange(0, len(values), 1 + len(values) // count)
    else:
        rows = (counted := np.flatnonzero(weights))[:: 1 + len(counted) // count]
    sample = values[rows]
    means = centre(sample, np.full(len(sample), 1 / len(sample)))
    spreads = np.abs(sample, out=sample).max(axis=0)
    if np.count_nonzero(spreads >= _UNDERFLOW) < np.count_nonzero(spreads > 0):
        raise Declined("a column is too small to be squared")
    return means


def _stacked(make: Block, size: int, width: int, job: Job) -> Floats:
    """A matrix made a block of rows at a time, within the cache and with no large temporaries."""
    out = np.empty((size, width))
    _in_blocks(lambda span: np.copyto(out[span], make(span)), size, width, job)
    return out


def _in_blocks(make: Callable[[slice], Any], size: int, width: int, job: Job) -> list:
    """`make(span)` for consecutive spans of the rows, on threads."""

    def task(rows: range) -> Any:
        return make(slice(rows.start, rows.stop))

    limits: Any = {"item_bytes": 64 * (width + 1), "min_chunk": 256, "local": True}
    return list(run(task, size, compiled=True, n_jobs=job.n_jobs, **limits))
