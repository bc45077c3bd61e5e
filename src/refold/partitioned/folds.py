"""Fitting and scoring Linear from each fold's cross-products, kept as triangular factors."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import validate_data

from refold.data.errors import flag, whole_number
from refold.data.types import Floats, Ints, Mask
from refold.models.basis import MAX_DEGREE, Basis
from refold.models.least_squares import decompose, solve, triangle
from refold.models.linear import Linear, checked_alpha, unseen_note
from refold.partitioned.bins import BinnedData, BinnedRows, check_terms
from refold.partitioned.duplicates import BINS
from refold.partitioned.sample import SampledRows
from refold.scoring.reference import FEWEST_SPLITS, MOST_ROWS

Tables = Callable[[BinnedRows], Iterator[tuple[int, Ints, Floats]]]

_NEGLIGIBLE = 1e-12  # of a column's length: what is left of a constant after centring
_BLOCK_VALUES = 2**21  # 16 MB of terms at a time


class Folds:
    """Each fold's cross-products of 1, the terms and y. Making it takes one read.

    `weights`, `means` and `variances` have a value for each bin, and y is centred throughout.
    `sample` has some rows, with y as it was given, from each of the `sampled` folds.
    """

    def __init__(self, data: BinnedData, n_folds: int, models: Sequence[Linear]) -> None:
        self.data, self.fold_of_bin = data, data.folds_of_bins(n_folds)
        self.n_folds = n_folds
        degrees = (whole_number("degree", model.degree, 0, MAX_DEGREE) for model in models)
        self.basis = data.basis.with_powers(max(1, *degrees))
        check_terms(n_folds, len(self.basis.sources))
        self._tables = partial(_by_fold, self.basis, self.data.y_mean, self.fold_of_bin)
        count = min(n_folds, FEWEST_SPLITS)
        self.sampled, quota = np.arange(count) * n_folds // count, MOST_ROWS // count
        sample = partial(SampledRows.of, self.fold_of_bin, self.sampled, quota, self.basis)
        task = partial(_reduce, self._tables, sample, n_folds, len(self.basis.sources) + 2)
        self.factors, (self.weights, *sums), self.sample = data.total(task, partial(_merged, quota))
        self.means, squares = sums / np.where(self.weights > 0, self.weights, 1)
        self.variances = np.maximum(squares - self.means**2, 0)

    def errors(self, models: Sequence[Linear]) -> tuple[Floats, tuple[str, ...]]:
        """Each model's sum of weighted squared held-out errors in each bin, and notes."""
        coefficients, notes = [], []
        for fold in range(self.n_folds):
            training = self._without(fold)
            coefficients.append(np.array([training.fit(model) for model in models]))
            notes += training.notes
        task = partial(_errors, self._tables, coefficients)
        return self.data.total(task, np.add), tuple(dict.fromkeys(notes))

    def predict_sample(self, model: Linear) -> Floats:
        """The sample's centred predictions by the fit without each sampled fold."""
        fits = np.array([self._without(fold).fit(model) for fold in self.sampled.tolist()])
        return fits[:, :1] + fits[:, 1:] @ self.sample.terms.T

    def _without(self, fold: int) -> "_Training":
        others = [factor for index, factor in enumerate(self.factors) if index != fold]
        return _Training(self.basis, triangle(np.vstack(others)))

    def fitted(self, model: Linear) -> Linear:
        """The model fitted to all the rows."""
        training = _Training(self.basis, triangle(np.vstack(self.factors)))
        working = training.fit(model)[np.append(True, training.used(model))]
        working[0] += self.data.y_mean
        basis = self.basis.with_powers(model.degree, training.curved)
        model = clone(model)
        validate_data(model, self.data.example, skip_check_array=True)
        return model.adopt(basis, working)


class _Training:
    """A fit's training rows, known only by the triangular factor of their cross-products.

    On these rows, Linear would centre the columns and code the levels differently from the common
    basis. Each row of `mixtures` gives one of its terms as a combination of the common ones.
    """

    def __init__(self, basis: Basis, factor: Floats) -> None:
        self.basis, self.weight = basis, factor[0, 0] ** 2
        self.means, self.centred = factor[0] / factor[0, 0], factor[1:].copy()
        lengths = np.linalg.norm(factor, axis=0)
        self.centred[:, np.linalg.norm(self.centred, axis=0) < _NEGLIGIBLE * lengths] = 0
        linear = 1 + np.flatnonzero(~basis.is_indicator & (basis.terms.degrees == 1))
        self.mixtures = basis.shifted(np.eye(len(factor) - 1), -self.means[linear])
        self.curved = np.ones(len(linear), dtype=bool)
        if basis.terms.degree > 1:  # a column has only two values if its square is linear in it
            pairs = (slice(term, term + 2) for term in linear)
            ranks = [decompose(self.centred[:, at], lengths[at], _NEGLIGIBLE).rank for at in pairs]
            self.curved = np.equal(ranks, 2)
        straight = basis.sources[linear[~self.curved] - 1]
        self.kept = ~(np.isin(basis.sources, straight) & (basis.terms.degrees > 1))
        self.notes = [note for position in basis.text for note in self._recode(position)]

    def _recode(self, position: int) -> list[str]:
        """Code a text column against its first level here, with absent levels as the average."""
        terms = 1 + np.flatnonzero(self.basis.sources == position)
        identity = np.eye(len(self.mixtures))
        indicators = np.vstack([identity[0] - identity[terms].sum(axis=0), identity[terms]])
        shares = indicators @ self.means[:-1]
        seen = shares > _NEGLIGIBLE
        self.mixtures[terms] += np.outer(shares[1:], indicators[~seen].sum(axis=0))
        self.kept[terms - 1] = (seen & (np.cumsum(seen) > 1))[1:]
        unseen = self.basis.text[position].levels[~seen]
        return [unseen_note(self.basis.columns[position], unseen)] if len(unseen) else []

    def used(self, model: Linear) -> Mask:
        """Which terms the model has on these rows."""
        return self.kept & (self.basis.terms.degrees <= model.degree)

    def fit(self, model: Linear) -> Floats:
        """The model's fit, as coefficients of the common terms."""
        used = self.used(model)
        mixtures = self.mixtures[1:][used]
        # These pseudo-rows have mean 0, and the centred cross-products of the training rows.
        rows = np.vstack([self.centred, -self.centred]) * np.sqrt(len(self.centred) / self.weight)
        weights = np.full(len(rows), self.weight / len(rows))
        units = None if flag("scale", model.scale) else self.basis.units[used]
        terms, alpha = rows[:, :-1] @ mixtures.T, checked_alpha(model.alpha)
        coefficients = solve(terms, rows[:, -1:], weights, alpha, units)[0][1:, 0] @ mixtures
        coefficients[0] += self.means[-1] - coefficients @ self.means[:-1]
        return coefficients


def _by_fold(
    basis: Basis, y_mean: float, fold_of_bin: Ints, rows: BinnedRows
) -> Iterator[tuple[int, Ints, Floats]]:
    """Blocks of rows: their fold, their positions, and 1, terms and y times their root weight."""
    folds, width = fold_of_bin[rows.bins], len(basis.sources) + 2
    size = max(width, _BLOCK_VALUES // width)
    for fold in range(fold_of_bin.max() + 1):
        members = np.flatnonzero(folds == fold)
        for start in range(0, len(members), size):
            block = members[start : start + size]
            table = np.empty((len(block), width))
            table[:, 0], table[:, -1] = 1, rows.y[block] - y_mean
            table[:, 1:-1] = basis.expand(rows.columns.take(block))
            table *= np.sqrt(rows.weights[block, np.newaxis])
            yield fold, block, table


def _reduce(
    tables: Tables, sample: Callable[..., SampledRows], n_folds: int, width: int, rows: BinnedRows
) -> tuple[list[Floats], Floats, SampledRows]:
    """A partition's factor for each fold, each bin's weighted sums of 1, y and y², and a sample."""
    factors, sums = [np.zeros((width, width))] * n_folds, np.zeros((3, BINS))
    for fold, block, table in tables(rows):
        factors[fold] = triangle(np.vstack([triangle(table), factors[fold]]))
        for power, (left, right) in enumerate([(0, 0), (0, -1), (-1, -1)]):
            sums[power] += np.bincount(rows.bins[block], table[:, left] * table[:, right], BINS)
    return factors, sums, sample(rows)


def _merged(quota: int, first: Any, second: Any) -> Any:
    """The sum of two results of `_reduce`."""
    pairs = zip(first[0], second[0], strict=True)
    factors = [triangle(np.vstack(pair)) for pair in pairs]
    return factors, first[1] + second[1], first[2].merged(second[2], quota)


def _errors(tables: Tables, coefficients: list[Floats], rows: BinnedRows) -> Floats:
    """One partition's weighted squared held-out errors, as (models, bins)."""
    errors = np.zeros((len(coefficients[0]), BINS))
    for fold, block, table in tables(rows):
        for sums, fit in zip(errors, coefficients[fold], strict=True):
            sums += np.bincount(rows.bins[block], np.square(table @ np.append(fit, -1)), BINS)
    return errors
