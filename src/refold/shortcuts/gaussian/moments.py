"""The weight, mean and scatter of each class among each split's training rows.

As for LDA, a split takes its test rows' sums from the total. But here each class is summed about a
centre of its own, because these models divide by variances within a class, which may be nearly 0.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from refold.data.types import Floats, Ints, Mask
from refold.schemes.splits import Splits
from refold.shortcuts.contract import Declined

_BLOCK_VALUES = 2**15  # so that a block and its temporaries stay in the cache
_MOST_CANCELLED = 1e3  # how many times larger a sum may be than what a subtraction leaves of it


class Moments(NamedTuple):
    """Of each class. One with no weight has the variance 0."""

    weights: Floats  # (classes,)
    means: Floats  # (classes, columns)
    covariances: Floats  # (classes, columns, columns), or only the diagonals; divided by the weight

    @property
    def variances(self) -> Floats:
        return _diagonals(self.covariances)

    def pooled(self) -> tuple[Floats, Floats]:
        """Each column's mean and variance over all the classes."""
        shares = self.weights / self.weights.sum()
        mean = shares @ self.means
        return mean, shares @ (self.variances + (self.means - mean) ** 2)


class ClassMoments:
    """The moments of one target's classes. `full` asks for covariances, and not only variances."""

    def __init__(
        self, X: Floats, codes: Ints, n_classes: int, weights: Floats | None, full: bool
    ) -> None:
        self._X, self._codes, self._weights, self._full = X, codes, weights, full
        self._classes, self._all = np.arange(n_classes)[:, np.newaxis], np.arange(len(X))
        self._centres = self._means()
        if not np.isfinite(self._centres).all():
            raise Declined("the features are not all finite")

    def of_training(self, splits: Splits, split: int) -> Moments:
        if splits.training is None:
            summed, tested = self._total, self._sums(splits.test(split), self._centres)
            sums = [whole - part for whole, part in zip(summed, tested, strict=True)]
        else:
            summed = sums = self._sums(splits.train(split), self._centres)
        found = _moments(self._centres, *sums)
        scatter = found.variances * found.weights[:, np.newaxis]
        # Where the test rows held nearly all of a class or of its spread, only noise is left.
        is_lost: Any = ~(_diagonals(summed[2]) <= _MOST_CANCELLED * scatter).all(axis=0)
        loses_class = (summed[0] > _MOST_CANCELLED * sums[0]).any()
        if not (loses_class or is_lost.any()):
            return found
        rows = splits.train(split)
        if loses_class or self._full:
            return self._afresh(rows, np.ones_like(is_lost))
        _, found.means[:, is_lost], found.covariances[:, is_lost] = self._afresh(rows, is_lost)
        return found

    def _afresh(self, rows: Ints, columns: Mask) -> Moments:
        """The moments of these rows and columns, summed about their own means."""
        X = self._X[rows] if columns.all() else self._X[np.ix_(rows, columns)]
        weights = None if self._weights is None else self._weights[rows]
        alone = ClassMoments(X, self._codes[rows], len(self._classes), weights, self._full)
        return _moments(alone._centres, *alone._total)

    @cached_property
    def _total(self) -> list[Floats]:
        return self._sums(self._all, self._centres)

    def _means(self) -> Floats:
        weights, sums = np.zeros(len(self._classes)), np.zeros((len(self._classes), 1))
        for part in blocks(self._all, self._X.shape[1]):
            members = self._members(part)
            weights, sums = weights + members.sum(axis=1), sums + members @ self._X.take(part, 0)
        return sums / np.where(weights > 0, weights, 1)[:, np.newaxis]

    def _sums(self, rows: Ints, centres: Floats) -> list[Floats]:
        """Each class's weight, sum of deviations from its centre, and sum of their products."""
        shape = (*centres.shape, centres.shape[1]) if self._full else centres.shape
        weights, sums, products = np.zeros(len(centres)), np.zeros_like(centres), np.zeros(shape)
        for part in blocks(rows, centres.shape[1], self._full):
            members, codes, deviations = (
                self._members(part),
                self._codes[part],
                self._X.take(part, 0),
            )
            deviations -= centres.take(codes, axis=0)
            weights += members.sum(axis=1)
            sums += members @ deviations
            if not self._full:
                products += members @ np.square(deviations, out=deviations)
                continue
            for code in np.flatnonzero(members.any(axis=1)):
                of_class = deviations.compress(codes == code, axis=0)
                products[code] += of_class.T @ of_class  # QDA takes no weights
        return [weights, sums, products]

    def _members(self, rows: Ints) -> Floats:
        """Each row's weight in each class: (classes, rows)."""
        members = self._codes[rows] == self._classes
        return members * (1.0 if self._weights is None else self._weights[rows])


def blocks(rows: Ints, width: int, for_products: bool = False) -> Iterator[Ints]:
    """The rows in blocks that fit the cache, or in longer ones if matrix products need them."""
    size = max(_BLOCK_VALUES // width, 256 if for_products else 8)
    return (rows[start : start + size] for start in range(0, len(rows), size))


def _moments(centres: Floats, weights: Floats, sums: Floats, products: Floats) -> Moments:
    divisors = np.where(weights > 0, weights, np.inf)[:, np.newaxis]
    shifts = sums / divisors
    if products.ndim == 2:
        return Moments(weights, centres + shifts, np.maximum(products / divisors - shifts**2, 0))
    outer = shifts[:, :, np.newaxis] * shifts[:, np.newaxis]
    return Moments(weights, centres + shifts, products / divisors[..., np.newaxis] - outer)


def _diagonals(products: Floats) -> Floats:
    return products if products.ndim == 2 else products.diagonal(axis1=1, axis2=2)
