"""The negative log-likelihood of a batch of fits that share one design matrix.

A *point* is one fit's coefficients: those of the columns, for each output in turn, and then the
fixed effects. The points of a batch are the columns of one array.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations_with_replacement
from typing import Any, TypeVar

import numpy as np
from scipy import sparse
from scipy.linalg import helmert

from refold.data.labels import Labels
from refold.data.types import Floats, Ints
from refold.engine.run import CHUNK_BYTES, in_task, map_in_parts
from refold.models.glm.distributions import Distribution
from refold.shortcuts.glm.kernel import COMPILED, loss_gradients

T = TypeVar("T")
Rows = Ints | slice
_BLOCK = 2**16  # values that stay in the cache
_LONG = 2**21  # values; a step over so many takes long enough to be shared among threads
_PARTS, _LEAST_PRODUCTS = 16, 2**22  # of a shared step, and the multiplications in each
_MOST_PRODUCTS = 2**21  # of pairs of columns, to be stored


@dataclass(frozen=True, eq=False)
class Fits:
    """A batch of fits, each with its own weights and penalty, and one of a few targets."""

    weights: Floats  # (fits, rows)
    y: Floats  # (targets, rows); for classes, their numbers
    target: Ints  # each fit's row of `y`
    ridge: Floats  # (coefficients, fits): the penalty is half of this times each square

    def only(self, fit: int) -> "Fits":
        one = slice(fit, fit + 1)
        y = self.y[self.target[one]]
        return Fits(self.weights[one], y, np.zeros(1, np.intp), self.ridge[:, one])

    def y_of(self, chosen: Rows, rows: Rows = slice(None)) -> Floats:
        """The chosen fits' targets, or the one that they share."""
        return self.y[:, rows] if len(self.y) == 1 else self.y[:, rows][self.target[chosen]]


@dataclass(frozen=True, eq=False)
class Objective:
    """A likelihood with one linear predictor."""

    rows: Floats  # (rows, columns), contiguous
    law: Distribution
    offset: Floats
    effects: tuple[Labels, ...] = ()
    is_compiled: bool = False
    unit: float = 1.0  # a large change in the linear predictor, which for least squares has units

    @property
    def n_outputs(self) -> int:
        return 1

    @cached_property
    def n_dense(self) -> int:
        """The number of coefficients before the fixed effects."""
        return self.n_outputs * self.rows.shape[1]

    @cached_property
    def size(self) -> int:
        return self.n_dense + sum(labels.n_levels for labels in self.effects)

    @property
    def shares_rows(self) -> bool:
        """Whether threads share the rows in each step, which suits a few fits to very many rows."""
        return self.is_compiled and self.rows.size >= _LONG and not in_task()

    @cached_property
    def contrasts(self) -> Floats:
        """How the outputs are made from the model's own linear predictors, a column for each."""
        return np.ones((1, 1))

    @cached_property
    def levels(self) -> Ints:
        """Each row's place among all the fixed effects, as (factors, rows)."""
        firsts = np.cumsum([0, *(labels.n_levels for labels in self.effects)])
        codes = [labels.codes + first for labels, first in zip(self.effects, firsts, strict=False)]
        return np.array(codes, np.int64).reshape(-1, len(self.rows))

    @cached_property
    def members(self) -> Any:
        """The sparse matrix of levels × rows that adds up the rows of each level."""
        rows = np.tile(np.arange(len(self.rows)), len(self.effects))
        return sparse.csr_array((np.ones(len(rows)), (self.levels.ravel(), rows)))

    def linear(self, points: Floats, rows: Rows = slice(None)) -> Floats:
        """The linear predictors of these rows, as (fits, outputs, rows)."""
        dense = points[: self.n_dense].T.reshape(-1, self.rows.shape[1])
        # For a few points, copying most of the rows would take longer than multiplying them all.
        if isinstance(rows, np.ndarray) and len(dense) <= 4 and 2 * len(rows) > len(self.rows):
            found = (dense @ self.rows.T)[:, rows]
        else:
            found = dense @ self.rows[rows].T
        found = found.reshape(points.shape[1], self.n_outputs, -1)
        found += self.offset[rows]
        for levels in self.levels[:, rows] if self.effects else ():
            found[:, 0] += points[self.n_dense :].T.take(levels, axis=1)
        return found

    def paired(self, points: Floats, fits: Ints, rows: Ints) -> Floats:
        """The linear predictors of each row by a fit of its own, as (outputs, rows)."""
        dense = points[: self.n_dense].T[fits].reshape(len(rows), self.n_outputs, -1)
        found = np.einsum("ikp,ip->ki", dense, self.rows[rows]) + self.offset[rows]
        return found + points[self.n_dense + self.levels[:, rows], fits].sum(axis=0)

    def predictions(self, linear: Floats) -> Floats:
        """From (..., outputs, rows) to the means, or to probabilities with the classes last."""
        linear = linear[..., 0, :]
        if not self.law.is_classifier:
            return self.law.mean(linear)
        # Each is computed from the odds, so that neither loses digits near 0.
        found = np.empty((*linear.shape, 2))
        odds = np.exp(np.clip(linear, -700, 700))
        np.divide(1, 1 + odds, out=found[..., 0])
        np.multiply(odds, found[..., 0], out=found[..., 1])
        return found

    def scores(self, y: Floats, linear: Floats) -> Floats:
        """The log-likelihood's derivatives by the linear predictors, in their shape."""
        return self.law.score(y[:, np.newaxis], self.law.mean(linear))

    def curvatures(self, y: Floats, linear: Floats) -> Floats:
        """Minus its second derivatives, as (fits, outputs, outputs, rows)."""
        return self.law.curvature(y[:, np.newaxis], self.law.mean(linear))[:, np.newaxis]

    def level(self, y: Floats, weights: Floats) -> Floats:
        """For each output, about the intercept of a fit that has no slopes."""
        mean: Any = np.average(y, weights=weights)
        if self.law.is_classifier or self.law.is_linear:
            return np.atleast_1d(self.law.link(mean) - np.average(self.offset, weights=weights))
        return np.atleast_1d(np.log(mean / np.average(self.law.mean(self.offset), weights=weights)))

    def gradients(self, points: Floats, fits: Fits, chosen: Ints) -> Floats:
        """The gradient of each chosen fit's penalised loss at its point, or at one for them all."""
        is_alike = points.shape[1] == 1 == len(fits.y) and len(chosen) > 4
        if is_alike and not (self.effects or self.shares_rows):
            scores = self.scores(fits.y, self.linear(points))[0]
            parts = [np.dot(fits.weights, self.rows * each[:, np.newaxis]) for each in scores]
            found = np.concatenate(parts, axis=1).take(chosen, axis=0)
        else:
            points = points if points.shape[1] == len(chosen) else points.repeat(len(chosen), 1)
            if self.is_compiled:
                return self._compiled(np.ascontiguousarray(points), fits, chosen)
            found = self._plain(points, fits, chosen)
        return fits.ridge.take(chosen, axis=1) * points - found.T

    def loss(self, fits: Fits) -> tuple:
        """These fits' losses, for the kernels. It ends with the rows' start and stop."""
        of_fits = fits.y, fits.target, fits.weights, np.ascontiguousarray(fits.ridge)
        branch = COMPILED.index(self.law.name)
        return self.rows, self.offset, self.levels, *of_fits, branch, 0, len(self.rows)

    def _compiled(self, points: Floats, fits: Fits, chosen: Ints) -> Floats:
        (n_rows, width), places = self.rows.shape, np.arange(len(chosen))
        size = max(-(-n_rows // _PARTS), _LEAST_PRODUCTS // (width * (len(chosen) + 4)))
        work, loss = self.shares_rows * max(CHUNK_BYTES // size, 1), self.loss(fits)[:-2]

        def of_part(part: slice) -> Floats:  # only the part that starts at 0 adds the penalty
            return loss_gradients((*loss, part.start, part.stop), points, chosen, places)

        return reduce(np.add, map_in_parts(of_part, n_rows, work))

    def _plain(self, points: Floats, fits: Fits, chosen: Ints) -> Floats:
        found = np.empty((len(chosen), self.size))
        size = max(_BLOCK // (self.n_outputs * len(self.rows)), 10)
        for start in range(0, len(chosen), size):
            span = slice(start, start + size)
            scores = self.scores(fits.y_of(chosen[span]), self.linear(points[:, span]))
            scores *= fits.weights[chosen[span], np.newaxis]
            sums = scores.reshape(-1, len(self.rows)) @ self.rows
            found[span, : self.n_dense] = sums.reshape(len(scores), -1)
            if self.effects:
                found[span, self.n_dense :] = (self.members @ scores[:, 0].T).T
        return found


@dataclass(frozen=True, eq=False)
class Multinomial(Objective):
    """The likelihood of three or more classes.

    Adding the same to every class's predictor changes nothing, so the outputs are orthonormal
    contrasts of the classes. A ridge on them is the same ridge on the classes' own coefficients.
    """

    n_classes: int = 3

    @property
    def n_outputs(self) -> int:
        return self.n_classes - 1

    @cached_property
    def contrasts(self) -> Floats:
        return helmert(self.n_classes)

    def _chances(self, linear: Floats) -> Floats:
        found = self.contrasts.T @ linear
        found -= found.max(axis=-2, keepdims=True)
        np.exp(found, out=found)
        found /= found.sum(axis=-2, keepdims=True)
        return found

    def predictions(self, linear: Floats) -> Floats:
        return self._chances(linear).swapaxes(-1, -2)

    def scores(self, y: Floats, linear: Floats) -> Floats:
        is_observed = y[:, np.newaxis] == np.arange(self.n_classes)[:, np.newaxis]
        return self.contrasts @ (is_observed - self._chances(linear))

    def curvatures(self, y: Floats, linear: Floats) -> Floats:
        chances, contrasts = self._chances(linear), self.contrasts
        means = contrasts @ chances
        squares = (contrasts[:, np.newaxis] * contrasts) @ chances[:, np.newaxis]
        return squares - means[:, np.newaxis] * means[:, :, np.newaxis]

    def level(self, y: Floats, weights: Floats) -> Floats:
        return self.contrasts @ np.log(np.bincount(y.astype(int), weights, self.n_classes))


def map_rows(task: Callable[[slice], T], rows: Floats, size: int) -> list[T]:
    """`task(part)` for parts of the rows, each larger than its result of `size` values."""
    work = min(4 * rows[0].nbytes, CHUNK_BYTES * rows.shape[1] // (8 * size))
    return map_in_parts(task, len(rows), work)


def hessians(rows: Floats, curvatures: Floats) -> Floats:
    """Each fit's Hessian, from its weighted `Objective.curvatures` of these rows."""
    (n_fits, n_outputs), (n_rows, width) = curvatures.shape[:2], rows.shape
    found = np.zeros((n_fits, n_outputs, width, n_outputs, width))
    if n_fits * n_outputs**2 > 2 * width and n_rows * width**2 <= _MOST_PRODUCTS:
        products = (rows[:, :, np.newaxis] * rows[:, np.newaxis]).reshape(n_rows, -1)
        sums = curvatures.reshape(-1, n_rows) @ products
        found[:] = sums.reshape(n_fits, n_outputs, n_outputs, width, width).swapaxes(2, 3)
        return found.reshape(n_fits, n_outputs * width, -1)
    size = max(_BLOCK // width, 512)
    for start in range(0, n_rows, size):
        block, of_block = rows[start : start + size], curvatures[..., start : start + size, None]
        for sums, factors in zip(found, of_block, strict=True):
            for i, j in combinations_with_replacement(range(n_outputs), 2):
                if i == j:  # BLAS halves the work of a matrix times itself
                    rooted = block * np.sqrt(np.abs(factors[i, i]))
                    sums[i, :, i] += rooted.T @ rooted
                else:
                    sums[i, :, j] += (block * factors[i, j]).T @ block
                    sums[j, :, i] = sums[i, :, j]
    return found.reshape(n_fits, n_outputs * width, -1)
