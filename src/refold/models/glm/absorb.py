"""Weighted least squares on fixed effects, without a column of zeros and ones for each level.

A row has one level of each effect, so the equations of the effect with the most levels are
diagonal. Eliminating them leaves a system in the other effects' levels alone.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from refold.data.labels import Labels
from refold.data.types import Array, Floats
from refold.models.pivoted import PivotedCholesky

_MOST_FACTORISED = 1000  # levels; past this, conjugate gradients are quicker than Cholesky
_SOLVED = 1e-13  # what conjugate gradients may leave, as a share of the column's length


class NotConverged(ValueError):
    """The error for a fit whose iterations did not settle, and which so has no estimate."""


class FixedEffects:
    """The regression on one or more sets of levels, prepared once for any columns."""

    def __init__(self, effects: Sequence[Labels], weights: Floats | None = None) -> None:
        self.effects, self.weights = effects, weights
        self._totals = self._sums(weights)
        self._largest = int(np.argmax([labels.n_levels for labels in effects]))
        self._others = [number for number in range(len(effects)) if number != self._largest]
        self._inverse = _reciprocal(self._totals[self._largest])
        if not self._others:
            return
        # The other levels are scaled to the length 1, so that one tolerance suits them all.
        self._scales = np.sqrt(_reciprocal(np.concatenate([self._totals[j] for j in self._others])))
        self._is_factorised = len(self._scales) <= _MOST_FACTORISED
        self._shared = self._crossed([self._largest])
        self._among_others = self._crossed(self._others)
        if self._is_factorised:
            gram = self._among_others - self._shared.T @ (self._shared * self._inverse[:, None])
            gram = gram.toarray() if sparse.issparse(gram) else gram
            self._factor = PivotedCholesky(gram, self._scales)

    def _crossed(self, chosen: list[int]) -> Any:
        """The weight of each pair of a level of these effects and one of the other effects."""
        pairs = [[(self.effects[i], self.effects[j]) for j in self._others] for i in chosen]
        n_cells = len(self._inverse) * len(self._scales)
        n_rows = len(self.effects[0].codes)
        if self._is_factorised and n_cells <= max(8 * n_rows, 2**16):
            return np.block([[self._dense_table(*pair) for pair in row] for row in pairs])
        weights = np.ones(n_rows) if self.weights is None else self.weights
        tables = [[sparse.coo_array((weights, (a.codes, b.codes))) for a, b in r] for r in pairs]
        return sparse.block_array(tables, format="csr")

    def _dense_table(self, first: Labels, second: Labels) -> Floats:
        cells = first.codes.astype(np.intp, copy=False) * second.n_levels + second.codes
        table = np.bincount(cells, self.weights, first.n_levels * second.n_levels)
        return table.reshape(first.n_levels, -1).astype(float, copy=False)

    @cached_property
    def rank(self) -> int:
        """The degrees of freedom that the effects use.

        With three or more effects of thousands of levels, it may be a few too many.
        """
        rank = int(np.count_nonzero(self._inverse))
        if not self._others:
            return rank
        if self._is_factorised:
            return rank + self._factor.rank
        from scipy.sparse.csgraph import connected_components

        start = 0
        for number in self._others:  # each set of levels that rows connect loses one
            links = self._shared[:, start : start + len(self._totals[number])] > 0
            graph = sparse.block_array([[None, links], [links.T, None]])
            n_empty = len(self._inverse) - np.count_nonzero(self._inverse)
            rank += links.shape[1] - (connected_components(graph)[0] - n_empty)
            start += links.shape[1]
        return int(rank)

    def _sums(self, values: Floats | None) -> list[Array]:
        """For each effect, the sum of the values, or the count, in each level."""
        return [np.bincount(each.codes, values, each.n_levels) for each in self.effects]

    def solve(self, column: Floats) -> list[Floats]:
        """For each effect, the coefficient of each level in the regression of one column."""
        return self.solve_weighted(column if self.weights is None else column * self.weights)

    def solve_weighted(self, weighted: Floats) -> list[Floats]:
        """As `solve`, for a column that is multiplied by the weights already."""
        sums = self._sums(weighted)
        found = list(sums)
        found[self._largest] = means = sums[self._largest] * self._inverse
        if not self._others:
            return found
        given = np.concatenate([sums[number] for number in self._others])
        left = given - self._shared.T @ means
        if self._is_factorised:
            others = self._factor.solve(left)
        else:
            sizes = self._sums(np.abs(weighted))[self._largest]
            length = np.sqrt(sizes**2 @ self._inverse)
            others = self._iterate(left * self._scales, _SOLVED * float(length)) * self._scales
        found[self._largest] = means - self._shared @ others * self._inverse
        for number in self._others:
            found[number], others = others[: len(sums[number])], others[len(sums[number]) :]
        return found

    def _iterate(self, sides: Floats, tolerance: float) -> Floats:
        """The scaled coefficients of the other levels, by conjugate gradients."""
        from scipy.sparse.linalg import LinearOperator, cg

        scales, shared, transposed = self._scales, self._shared, self._shared.T

        def times(values: Floats) -> Floats:
            values = values * scales
            explained = transposed @ (shared @ values * self._inverse)
            return (self._among_others @ values - explained) * scales

        gram = LinearOperator((len(sides),) * 2, times, dtype=float)
        found, failed = cg(gram, sides, rtol=0, atol=tolerance)
        if failed:
            raise NotConverged("The fixed effects did not converge. Merge their rarest levels.")
        return found

    def of_rows(self, coefficients: list[Floats]) -> Floats:
        """Each row's total of the coefficients of its levels."""
        first, *rest = (
            of_level.take(labels.codes)
            for of_level, labels in zip(coefficients, self.effects, strict=True)
        )
        for part in rest:
            first += part
        return first

    def remove(self, columns: Floats) -> Floats:
        """The residuals of one column, or of each column of a matrix."""
        # Taking off the first row keeps a large offset from rounding the sums.
        residuals = np.subtract(columns, columns[0], dtype=float, order="F")
        for column in residuals.reshape(len(residuals), -1, order="F").T:
            column -= self.of_rows(self.solve(column))
        return residuals


def _reciprocal(totals: Floats) -> Floats:
    """One over each total, or 0 for a level that has no weight."""
    return np.divide(1.0, totals, out=np.zeros(len(totals)), where=totals > 0)
