"""Ridge and least squares with many levels, without a column of zeros and ones for each.

The indicators are fitted to the targets and to the numeric terms, and the numeric terms are then
fitted to what is left (Frisch, Waugh and Lovell). A row has just one level of a column, so the
equations of the column with the most levels are diagonal, and cost no more than its means.

Fixed effects are eliminated in the same way, in glm/absorb.py. But those have no penalty and are
not reported, so any solution will do there. Here they have a baseline, and must be unique.
"""

import numpy as np
from scipy import sparse

from refold.data.types import Floats, Ints
from refold.models.basis import Basis
from refold.models.columns import Columns
from refold.models.least_squares import centre, decompose, solve_full_rank, triangle
from refold.models.pivoted import PivotedCholesky

# The tolerance for the rank of what the indicators leave of the numeric terms. It is above the
# usual one, since two rounds of the normal equations reach only about 1e-13.
_EXPLAINED = 1e-10
_COLUMNS_AT_ONCE = 256


def solve_with_levels(
    basis: Basis, columns: Columns, targets: Floats, weights: Floats, alpha: float, scale: bool
) -> tuple[Floats, bool]:
    """As `least_squares.solve`, for the terms of a basis of powers that these rows gave."""
    if not weights.all():
        rows = np.flatnonzero(weights)
        columns, targets, weights = columns.take(rows), targets[rows], weights[rows]
    x, codes = basis.split(columns)
    table = np.hstack([basis.numeric_terms(x), targets])
    del x  # which can be as large as the data
    shares, width = weights / weights.sum(), table.shape[1] - targets.shape[1]
    means = centre(table, shares)
    spreads = np.sqrt(np.einsum("i,ij,ij->j", shares, table[:, :width], table[:, :width]))
    indicators = _IndicatorFit(codes, weights, alpha, scale)
    effects = indicators.take_out(table)
    table *= np.sqrt(shares)[:, np.newaxis]

    # The squared errors and the penalty are each a sum of squares in the numeric slopes.
    errors = triangle(table)
    costs = spreads if scale else 1 / basis.units[~basis.is_indicator]
    costs = np.eye(width, table.shape[1]) * costs[:, np.newaxis]
    penalty = triangle(np.vstack([indicators.costs[:, np.newaxis] * effects, costs]))
    slopes, is_collinear = np.zeros((width, targets.shape[1])), False
    varies = spreads > 0
    if varies.any():
        kept = np.append(varies, np.ones(targets.shape[1], bool))
        slopes[varies], is_collinear = _numeric_slopes(
            errors[:, kept], penalty[:, kept], spreads[varies], alpha / weights.sum()
        )
    effects = effects[:, width:] - effects[:, :width] @ slopes
    intercept = effects[0] + means[width:] - means[:width] @ slopes
    # The numeric terms came first. Put the coefficients back in the order of the columns.
    order = np.argsort(np.argsort(basis.is_indicator, kind="stable"))
    return np.vstack([intercept, np.vstack([slopes, effects[1:]])[order]]), is_collinear


def _numeric_slopes(
    errors: Floats, penalty: Floats, spreads: Floats, alpha: float
) -> tuple[Floats, bool]:
    """The b that minimises |A b - a|² + alpha |C b - c|², or its limit at alpha = 0.

    `errors` is [A a] and `penalty` is [C c]. Also returns whether A is collinear.
    """
    width = len(spreads)
    svd = decompose(errors[:, :width], spreads, _EXPLAINED)
    reached = svd.left.T @ errors[:, width:]
    costs, offsets = penalty[:, :width] / spreads, penalty[:, width:]
    if alpha > 0:
        stacked = np.vstack([svd.reduced, np.sqrt(alpha) * costs])
        slopes = solve_full_rank(stacked, np.vstack([reached, np.sqrt(alpha) * offsets]))
    else:
        slopes = svd.right.T @ (reached / svd.values[:, np.newaxis])
        if svd.is_collinear:
            slopes += svd.null.T @ solve_full_rank(costs @ svd.null.T, offsets - costs @ slopes)
    return slopes / spreads[:, np.newaxis], svd.is_collinear


class _IndicatorFit:
    """Ridge on an intercept and the indicators alone, factorised once for any targets.

    `many` are the indicators of the column with the most levels, and `few` are the intercept and
    all the others.
    """

    def __init__(self, codes: list[Ints], weights: Floats, alpha: float, scale: bool) -> None:
        rows = np.arange(len(weights), dtype=np.int32)
        blocks = [
            sparse.csc_array((np.ones(len(rows)), (rows, column.astype(np.int32))))[:, 1:]
            for column in codes
        ]
        self.matrix = sparse.hstack([sparse.csc_array(np.ones((len(rows), 1))), *blocks], "csc")
        self.weights, totals = weights, self.matrix.T @ weights
        shares = totals / totals[0]
        self.costs = np.sqrt(shares * (1 - shares)) if scale else np.ones(len(totals))
        self.costs[0] = 0  # the intercept is free
        self.penalties = alpha * self.costs**2

        starts = np.cumsum([1, *(block.shape[1] for block in blocks)])
        largest = int(np.diff(starts).argmax())
        self.many = np.arange(starts[largest], starts[largest + 1])
        self.few = np.setdiff1d(np.arange(len(totals)), self.many)
        del blocks
        self._factorise(totals + self.penalties)

    def _factorise(self, diagonal: Floats) -> None:
        """Eliminate the largest column's levels, and factorise the equations that are left."""
        few, many = self.matrix[:, self.few], self.matrix[:, self.many]
        weighted = sparse.csc_array(few.multiply(self.weights[:, np.newaxis]))
        self.diagonal, shared = diagonal[self.many, np.newaxis], many.T @ weighted
        self.explained = sparse.csc_array(shared.multiply(1 / self.diagonal))
        gram = np.empty((len(self.few),) * 2, order="F")
        for start in range(0, len(gram), _COLUMNS_AT_ONCE):
            span = slice(start, start + _COLUMNS_AT_ONCE)
            block = weighted.T @ few[:, span] - shared.T @ self.explained[:, span]
            gram[:, span] = block.toarray()
        gram[np.diag_indices_from(gram)] += self.penalties[self.few]
        # The intercept's entries would cancel where the first level is rare, so add them directly.
        left = 1 - many.sum(axis=1) + many @ (self.penalties / diagonal)[self.many]
        gram[0] = gram[:, 0] = weighted.T @ left
        scales = 1 / np.sqrt(np.append(gram[0, 0], diagonal[self.few[1:]]))
        self.factor = PivotedCholesky(gram, scales)
        self.free = self.factor.null_space()  # there is one where levels nest in another column's

    def take_out(self, table: Floats) -> Floats:
        """The coefficients for each column of the table, which is left holding the residuals."""
        effects = np.zeros((len(self.costs), table.shape[1]))
        for _ in range(2):  # the second round corrects the rounding of the first
            sides = np.transpose([self.matrix.T @ (self.weights * column) for column in table.T])
            step = self._solve(sides - self.penalties[:, np.newaxis] * effects)
            for column, change in zip(table.T, step.T, strict=True):
                column -= self.matrix @ change
            effects += step
        return self._least_penalised(effects) if self.free.size else effects

    def _solve(self, sides: Floats) -> Floats:
        """Solve the normal equations, with 0 for the indicators that depend on others."""
        found = np.empty_like(sides)
        found[self.few] = self.factor.solve(sides[self.few] - self.explained.T @ sides[self.many])
        found[self.many] = sides[self.many] / self.diagonal - self.explained @ found[self.few]
        return found

    def _least_penalised(self, effects: Floats) -> Floats:
        """Of the coefficients with the same fit, those with the least penalty."""
        places = np.concatenate([self.few, self.many])
        moves = sparse.vstack([sparse.eye_array(len(self.few)), -self.explained], "csr")
        penalised = sparse.csr_array(moves.multiply(self.costs[places, np.newaxis] ** 2))
        gram = self.free.T @ ((penalised.T @ moves) @ self.free)
        steps = np.linalg.solve(gram, self.free.T @ (penalised.T @ effects[places]))
        effects[places] -= moves @ (self.free @ steps)
        return effects
