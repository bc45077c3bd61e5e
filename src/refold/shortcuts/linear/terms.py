"""One matrix of terms that holds every candidate's."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, combinations_with_replacement
from math import comb

import numpy as np

from refold.data.limits import STORED_VALUES
from refold.data.types import Floats, Ints
from refold.engine.run import CHUNK_BYTES, run
from refold.models.basis import Basis
from refold.models.columns import Columns
from refold.models.least_squares import centre, decompose, triangle
from refold.shortcuts.contract import Declined, Job
from refold.shortcuts.linear.levels import Unstored
from refold.shortcuts.linear.pipeline_steps import PipelineSteps

Monomial = tuple[int, ...]  # the columns multiplied together; () is the intercept
_UNDERFLOW = 1e-140
_WORTH_COMPILING = 2**23  # values; a small job ends before a kernel has loaded


@dataclass(frozen=True, eq=False)
class Terms:
    """The working columns are a 1 for the intercept, then `values - shift`.

    They are the terms themselves unless `mixing` is set; then the terms are their product with it.
    """

    values: Floats
    shift: Floats
    monomials: list[Monomial]
    units: Floats  # what each term was divided by
    basis: Basis | None = None
    mixing: Floats | None = None

    @property
    def width(self) -> int:
        return 1 + self.values.shape[1]

    @property
    def block_rows(self) -> int:
        """Enough for matrix products at full speed, and few enough for the cache."""
        return max(1024, 2**16 // self.width)

    @cached_property
    def degrees(self) -> Ints:
        return np.fromiter(map(len, self.monomials), int)

    def block(self, rows: Ints, buffer: Floats | None = None) -> Floats:
        block = np.empty((len(rows), self.width)) if buffer is None else buffer[: len(rows)]
        if self.values.size > _WORTH_COMPILING:
            from refold.shortcuts.linear.gather import gather

            gather(self.values, self.shift, rows, block)
        else:
            block[:, 0] = 1
            np.subtract(self.values.take(rows, axis=0), self.shift, out=block[:, 1:])
        return block

    def blocks(self, rows: Ints) -> Iterator[tuple[slice, Floats]]:
        """Each block overwrites the last: fresh memory would cost more than the copying."""
        buffer = np.empty((min(len(rows), self.block_rows), self.width))
        for start in range(0, len(rows), self.block_rows):
            span = slice(start, start + self.block_rows)
            yield span, self.block(rows[span], buffer)

    def predict(self, coefficients: Floats, rows: Ints) -> Floats:
        """The last axis changes from working columns to rows."""
        flat = coefficients.reshape(-1, self.width)
        out = np.empty((len(flat), len(rows)))
        for span, block in self.blocks(rows):
            np.matmul(flat, block.T, out=out[:, span])
        return out.reshape(*coefficients.shape[:-1], len(rows))

    def orthonormal(self, weights: Floats | None, n_jobs: int | None) -> "Terms":
        """The same terms, from working columns whose cross-products lose no accuracy."""
        rows = np.arange(len(self.values))
        shares = np.full(len(rows), 1 / len(rows)) if weights is None else weights / weights.sum()

        def reduced(span: slice) -> Floats:
            return triangle(self.block(rows[span]) * np.sqrt(shares[span, np.newaxis]))

        factor = triangle(np.vstack(list(_in_blocks(reduced, len(rows), self.width, n_jobs))))
        means, centred = factor[0] / factor[0, 0], factor[1:, 1:]
        centred[:, np.linalg.norm(centred, axis=0) < 1e-13 * np.abs(means[1:])] = 0
        _, values, right, lengths = independent(centred)
        if len(values) < len(lengths) and not shares.all():
            raise Declined("the terms are collinear, and some weights are 0")
        mixing = np.zeros((1 + len(values), self.width))
        mixing[0], mixing[1:, 1:] = means, values[:, np.newaxis] * right * lengths
        unmixing = (right / lengths).T / values

        def unmixed(span: slice) -> Floats:
            return (self.values[span] - self.shift - means[1:]) @ unmixing

        columns = _stacked(unmixed, len(rows), len(values), n_jobs)
        return replace(self, values=columns, shift=np.zeros(len(values)), mixing=mixing)


def independent(matrix: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """The SVD, without its null space, of a matrix divided by its columns' lengths; and those."""
    svd = decompose(matrix)
    if svd.is_borderline:
        raise Declined("the terms are on the edge of being collinear")
    return svd.left, svd.values, svd.right, svd.lengths


def build_terms(columns: Columns, recipes: Sequence[PipelineSteps], job: Job) -> Terms:
    if len({(each.model, each.products, each.centred, each.intercept) for each in recipes}) > 1:
        raise Declined("the candidates build their terms in different ways")
    recipe = max(recipes, key=lambda recipe: recipe.degree)
    if recipe.degree <= 1 and not columns.text:
        terms = plain_terms(columns, job)
        return terms if recipe.intercept else replace(terms, shift=0 * terms.shift, basis=None)
    if recipe.products == "own":
        return _own_powers(columns, recipe.degree, job)
    return _products(columns, recipe, job)


def plain_terms(columns: Columns, job: Job) -> Terms:
    """Numeric columns as they are, with no copy if their rows are contiguous."""
    ones, centres = np.ones(len(columns.names)), _middle(columns.numeric, job)
    monomials = [(), *zip(range(len(ones)))]
    basis = Basis.linear(columns.names, centres, ones)
    values = _by_rows(columns.numeric, job.n_jobs)
    return Terms(values, centres, monomials, np.ones(len(monomials)), basis)


def _own_powers(columns: Columns, degree: int, job: Job) -> Terms:
    basis = Basis.of(columns, degree, job.data.design.weights)
    size, width = len(columns.numeric), len(basis.sources)
    if size * width > STORED_VALUES:
        raise Declined("there are too many terms")
    values = Unstored.if_large(basis, columns) or _stacked(
        lambda span: basis.expand(columns.take(span)), size, width, job.n_jobs
    )
    monomials = [(), *basis.terms.products]
    return Terms(values, np.zeros(width), monomials, np.append(1.0, basis.units), basis)


def _products(columns: Columns, recipe: PipelineSteps, job: Job) -> Terms:
    x, spreads = columns.numeric, np.ones(len(columns.names))
    if len(x) * comb(len(spreads) + recipe.degree, recipe.degree) > STORED_VALUES:
        raise Declined("there are too many terms")
    if recipe.centred:
        basis = Basis.of(columns)
        x, spreads = basis.expand(columns), basis.spreads
    choose = combinations if recipe.products == "distinct" else combinations_with_replacement
    monomials: list[Monomial] = [
        each for degree in range(recipe.degree + 1) for each in choose(range(len(spreads)), degree)
    ]
    position = {monomial: term for term, monomial in enumerate(monomials)}
    terms, units = np.ones((len(monomials), len(x))), np.ones(len(monomials))
    for term, monomial in enumerate(monomials[1:], start=1):
        parent, last = position[monomial[:-1]], monomial[-1]
        terms[term], units[term] = terms[parent] * x[:, last], units[parent] * spreads[last]
    values = _by_rows(terms[1:].T, job.n_jobs)
    shift = np.zeros(values.shape[1]) if recipe.centred else _middle(values, job)
    return Terms(values, shift, monomials, units)


def _middle(values: Floats, job: Job) -> Floats:
    """Near the means, which is all that the intercept's column needs, and exact for constants."""
    weights = job.data.design.weights
    rows = range(len(values)) if weights is None else np.flatnonzero(weights)
    sample = values[np.asarray(rows[:: 1 + len(rows) // 64])]
    middle = centre(sample, np.full(len(sample), 1 / len(sample)))
    if (spreads := np.abs(sample).max(axis=0)).min(where=spreads > 0, initial=1) < _UNDERFLOW:
        raise Declined("a column is too small to be squared")
    return middle


def _by_rows(values: Floats, n_jobs: int | None) -> Floats:
    """The matrix with its rows contiguous, which a frame's are not."""
    if values.flags.c_contiguous:
        return values
    return _stacked(lambda span: values[span], len(values), values.shape[1], n_jobs)


def _stacked(make: Callable[[slice], Floats], size: int, width: int, n_jobs: int | None) -> Floats:
    """A matrix made a block of rows at a time, within the cache and with no large temporaries."""
    out, start = np.empty((size, width)), 0
    for block in _in_blocks(make, size, width, n_jobs):
        out[start : (start := start + len(block))] = block
    return out


def _in_blocks(
    make: Callable[[slice], Floats], size: int, width: int, n_jobs: int | None
) -> Iterator[Floats]:
    def task(rows: range) -> Floats:
        return np.ascontiguousarray(make(slice(rows.start, rows.stop)))

    work = min(64 * (width + 1), CHUNK_BYTES // 256)
    return run(task, size, compiled=True, n_jobs=n_jobs, item_bytes=work)
