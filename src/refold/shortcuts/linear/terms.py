"""One matrix of terms that holds every candidate's, and its cross-products over sets of rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations, combinations_with_replacement
from math import comb

import numpy as np

from refold.data.limits import STORED_VALUES
from refold.data.types import Floats, Ints
from refold.engine.compile import kernel
from refold.engine.run import CHUNK_BYTES, run
from refold.models.basis import Basis, Columns
from refold.models.least_squares import RANK_TOLERANCE, centre, triangle
from refold.shortcuts.contract import Declined
from refold.shortcuts.linear.recipes import Recipe

Monomial = tuple[int, ...]  # the columns multiplied together; () is the intercept
_WORTH_COMPILING = 2**20  # values; a small job ends before a kernel has loaded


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

    def block(self, rows: Ints) -> Floats:
        block = np.empty((len(rows), self.width))
        if self.values.size > _WORTH_COMPILING:
            _gather(self.values, self.shift, rows, block)
        else:
            block[:, 0], block[:, 1:] = 1, self.values.take(rows, axis=0) - self.shift
        return block

    def blocks(self, rows: Ints) -> Iterator[tuple[slice, Floats]]:
        for start in range(0, len(rows), self.block_rows):
            span = slice(start, start + self.block_rows)
            yield span, self.block(rows[span])

    def predict(self, coefficients: Floats, rows: Ints) -> Floats:
        """The last axis changes from working columns to rows."""
        flat = coefficients.reshape(-1, self.width)
        out = np.empty((len(flat), len(rows)))
        for span, block in self.blocks(rows):
            np.matmul(flat, block.T, out=out[:, span])
        return out.reshape(*coefficients.shape[:-1], len(rows))

    def orthonormal(self, weights: Floats | None) -> "Terms":
        """The same terms, from working columns whose cross-products lose no accuracy."""
        rows = np.arange(len(self.values))
        shares = np.full(len(rows), 1 / len(rows)) if weights is None else weights / weights.sum()
        parts = [triangle(block * np.sqrt(shares[span, None])) for span, block in self.blocks(rows)]
        factor = triangle(np.vstack(parts))
        means, centred = factor[0] / factor[0, 0], factor[1:, 1:]
        centred[:, np.linalg.norm(centred, axis=0) < 1e-13 * np.abs(means[1:])] = 0
        _, values, right, lengths = independent(centred)
        if len(values) < len(lengths) and not shares.all():
            raise Declined("the terms are collinear, and some weights are 0")
        mixing = np.zeros((1 + len(values), self.width))
        mixing[0], mixing[1:, 1:] = means, values[:, np.newaxis] * right * lengths
        unmixing = (right / lengths).T / values
        columns = np.empty((len(rows), len(values)))
        for span, block in self.blocks(rows):
            columns[span] = (block - means)[:, 1:] @ unmixing
        return replace(self, values=columns, shift=np.zeros(len(values)), mixing=mixing)


@kernel
def _gather(values: Floats, shift: Floats, rows: Ints, out: Floats) -> None:
    for index in range(len(rows)):
        row, out[index, 0] = rows[index], 1
        for column in range(len(shift)):
            out[index, 1 + column] = values[row, column] - shift[column]


def independent(matrix: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """The SVD, without its null space, of a matrix divided by its columns' lengths; and those."""
    lengths = np.linalg.norm(matrix, axis=0)
    is_zero = lengths == 0
    lengths[is_zero] = 1
    left, values, right = np.linalg.svd(matrix / lengths, full_matrices=False)
    relative = values / values.max(initial=1.0) / RANK_TOLERANCE
    if ((relative > 0.1) & (relative < 100)).any():
        raise Declined("the terms are on the edge of being collinear")
    kept, right[:, is_zero] = relative > 1, 0
    return left[:, kept], values[kept], right[kept], lengths


def build_terms(columns: Columns, recipes: Sequence[Recipe], weights: Floats | None) -> Terms:
    if len({(recipe.model, recipe.products, recipe.centred) for recipe in recipes}) > 1:
        raise Declined("the candidates build their terms in different ways")
    recipe, x = max(recipes, key=lambda recipe: recipe.degree), columns.numeric
    if recipe.degree <= 1 and not columns.text:
        ones, centres = np.ones(x.shape[1]), _middle(x, weights)
        monomials = [(), *((column,) for column in range(len(ones)))]
        basis = Basis(columns.names, 1, centres, ones, ones > 0, {}, {})
        return Terms(_by_rows(x), centres, monomials, np.ones(len(monomials)), basis)
    if recipe.products == "own":
        return _own_powers(columns, recipe.degree, weights)
    return _products(columns, recipe, weights)


def _own_powers(columns: Columns, degree: int, weights: Floats | None) -> Terms:
    basis = Basis.of(columns, degree, weights)
    values = _by_rows(basis.expand(columns))
    powers = enumerate(basis.exponents.tolist())
    monomials = [(), *((term - power + 1,) * power for term, power in powers)]
    return Terms(values, np.zeros(values.shape[1]), monomials, np.append(1.0, basis.units), basis)


def _products(columns: Columns, recipe: Recipe, weights: Floats | None) -> Terms:
    x, spreads = columns.numeric, np.ones(len(columns.names))
    if len(x) * comb(len(spreads) + recipe.degree, recipe.degree) > STORED_VALUES:
        raise Declined("the polynomial has too many terms")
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
    values = _by_rows(terms[1:].T)
    shift = np.zeros(values.shape[1]) if recipe.centred else _middle(values, weights)
    return Terms(values, shift, monomials, units)


def _middle(values: Floats, weights: Floats | None) -> Floats:
    """Near the means, which is all that the intercept's column needs, and exact for constants."""
    rows = np.arange(len(values)) if weights is None else np.flatnonzero(weights)
    sample = values[rows[:: max(1, len(rows) // 256)]]
    return centre(sample, np.full(len(sample), 1 / len(sample)))


def _by_rows(values: Floats) -> Floats:
    """The matrix with its rows contiguous. Copying in blocks is faster for a frame's columns."""
    if values.flags.c_contiguous:
        return values
    copy, size = np.empty(values.shape), max(64, 2**15 // values.shape[1])
    for start in range(0, len(values), size):
        copy[start : start + size] = values[start : start + size]
    return copy


@dataclass(frozen=True, eq=False)
class Products:
    """Sums over rows of the working columns times themselves (if `squares`) and the targets.

    A set of rows gives (weightings, columns, [columns +] targets).
    """

    terms: Terms
    targets: Floats  # (rows, targets)
    weightings: Sequence[Floats | None]
    squares: bool

    @property
    def shape(self) -> tuple[int, int, int]:
        width = self.terms.width
        return len(self.weightings), width, width * self.squares + self.targets.shape[1]

    def over(self, row_sets: Sequence[Ints], n_jobs: int | None) -> Floats:
        size = 8 * self.terms.block_rows
        owners, pieces = [], []
        for owner, rows in enumerate(row_sets):
            for start in range(0, len(rows), size):
                owners.append(owner)
                pieces.append(rows[start : start + size])
        out = np.zeros((len(row_sets), *self.shape))
        work = 8 * self.terms.width * max(map(len, pieces), default=0) + out[:1].nbytes
        task = partial(self._of_pieces, pieces)
        work = min(2 * work, max(CHUNK_BYTES, out[:1].nbytes))
        chunks = run(task, len(pieces), compiled=True, n_jobs=n_jobs, item_bytes=work)
        for owner, sums in zip(owners, (each for chunk in chunks for each in chunk), strict=True):
            out[owner] += sums
        return out

    def _of_pieces(self, pieces: Sequence[Ints], chunk: range) -> list[Floats]:
        return [self._of(pieces[index]) for index in chunk]

    def _of(self, rows: Ints) -> Floats:
        out, n_targets = np.zeros(self.shape), self.targets.shape[1]
        for span, block in self.terms.blocks(rows):
            y = self.targets.take(rows[span], axis=0)
            for sums, weights in zip(out, self.weightings, strict=True):
                left, right = block, y
                if weights is not None:
                    roots = np.sqrt(weights[rows[span], np.newaxis])
                    left, right = block * roots, y * roots
                sums[:, -n_targets:] += left.T @ right
                if self.squares:
                    sums[:, :-n_targets] += left.T @ left
        return out
