"""Ridge and least squares with many levels, without a column of zeros and ones for each.

The indicators are fitted to the targets and to the numeric terms, and the numeric terms are then
fitted to what is left (Frisch, Waugh and Lovell). A row has just one level of a column, so the
equations of the column with the most levels are diagonal, and cost no more than its means.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve, lapack, solve_triangular

from refold.data.types import Floats, Ints
from refold.models.least_squares import centre, triangle

# Below this share of its sum of squares, what other indicators leave of one is rounding.
_DEPENDENT = 1e-10
# The same for a numeric term's length. Two rounds of the normal equations reach about 1e-13.
_EXPLAINED = 1e-10
_COLUMNS_AT_ONCE = 256


def solve_with_levels(
    terms: Floats,
    codes: Sequence[Ints],
    targets: Floats,
    weights: Floats,
    alpha: float,
    units: Floats | None,
) -> tuple[Floats, bool]:
    """As `least_squares.solve`, with an indicator for each code but 0 of each text column.

    `units` are those of the numeric `terms`. The coefficients are the intercept, the numeric
    terms' and then each column's indicators'. Weights are positive, and every code occurs.
    """
    shares, width = weights / weights.sum(), terms.shape[1]
    table = np.hstack([terms, targets])
    del terms  # which can be as large as the data
    means = centre(table, shares)
    spreads = np.sqrt(np.einsum("i,ij,ij->j", shares, table[:, :width], table[:, :width]))
    indicators = _Indicators(codes, weights, alpha, is_scaled=units is None)
    effects = indicators.take_out(table)
    table *= np.sqrt(shares)[:, np.newaxis]

    # Each is a factor of a sum of squares in the numeric slopes: of errors, and of the penalty.
    live, factor = spreads > 0, triangle(table)
    costs = np.zeros((width, table.shape[1]))
    costs[range(width), range(width)] = spreads if units is None else 1 / units
    penalty = triangle(np.vstack([indicators.costs[:, np.newaxis] * effects, costs]))
    slopes, is_collinear = np.zeros((width, targets.shape[1])), False
    if live.any():
        sides = [
            (own[:, :width][:, live] / spreads[live], own[:, width:]) for own in (factor, penalty)
        ]
        found, is_collinear = _slopes(*sides[0], *sides[1], alpha / weights.sum())
        slopes[live] = found / spreads[live, np.newaxis]
    effects = effects[:, width:] - effects[:, :width] @ slopes
    intercept = effects[0] + means[width:] - means[:width] @ slopes
    return np.vstack([intercept, slopes, effects[1:]]), is_collinear


def _slopes(
    terms: Floats, targets: Floats, costs: Floats, offsets: Floats, alpha: float
) -> tuple[Floats, bool]:
    """The b that minimises |terms b - targets|² + alpha |costs b - offsets|², or its limit at 0."""
    left, values, right = np.linalg.svd(terms)
    rank = np.count_nonzero(values > _EXPLAINED)
    reached = left[:, :rank].T @ targets
    if alpha > 0:
        rows = np.vstack([values[:rank, np.newaxis] * right[:rank], np.sqrt(alpha) * costs])
        slopes = _least_squares(rows, np.vstack([reached, np.sqrt(alpha) * offsets]))
    else:
        slopes, free = right[:rank].T @ (reached / values[:rank, np.newaxis]), right[rank:].T
        if free.size:
            slopes += free @ _least_squares(costs @ free, offsets - costs @ slopes)
    return slopes, bool(rank < len(right))


def _least_squares(rows: Floats, sides: Floats) -> Floats:
    q, r = np.linalg.qr(rows)
    return solve_triangular(r, q.T @ sides)


class _Indicators:
    """Ridge on an intercept and the indicators alone, factorised once for any targets."""

    def __init__(
        self, codes: Sequence[Ints], weights: Floats, alpha: float, is_scaled: bool
    ) -> None:
        rows = np.arange(len(weights), dtype=np.int32)
        blocks = [
            sparse.csc_array((np.ones(len(own)), (rows, own.astype(np.int32))))[:, 1:]
            for own in codes
        ]
        self.matrix = sparse.hstack([sparse.csc_array(np.ones((len(rows), 1))), *blocks], "csc")
        self.weights, totals = weights, self.matrix.T @ weights
        shares = totals / totals[0]
        self.costs = np.sqrt(shares * (1 - shares)) if is_scaled else np.ones(len(totals))
        self.costs[0] = 0  # the intercept is free
        self.penalties = alpha * self.costs**2

        starts = np.cumsum([1, *(own.shape[1] for own in blocks)])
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
            gram[:, span] = (
                weighted.T @ few[:, span] - shared.T @ self.explained[:, span]
            ).toarray()
        gram[np.diag_indices_from(gram)] += self.penalties[self.few]
        # The intercept's entries would cancel where the first level is rare, so add them directly.
        left = 1 - many.sum(axis=1) + many @ (self.penalties / diagonal)[self.many]
        gram[0] = gram[:, 0] = weighted.T @ left
        scales = np.sqrt(np.append(gram[0, 0], diagonal[self.few[1:]]))
        gram /= scales
        gram /= scales[:, np.newaxis]
        gram, order, rank, _ = lapack.dpstrf(gram, _DEPENDENT, overwrite_a=True)
        self.solved, spare = order[:rank] - 1, order[rank:] - 1
        self.root, self.scales = (
            np.asfortranarray(gram[:rank, :rank]),
            scales[self.solved, np.newaxis],
        )

        # Where one column's levels nest in another's, these directions change no fitted value.
        self.free = np.zeros((len(gram), len(spare)))
        self.free[spare, range(len(spare))] = 1
        self.free[self.solved] = -solve_triangular(
            self.root, gram[:rank, rank:], check_finite=False
        )
        self.free /= scales[:, np.newaxis]

    def take_out(self, table: Floats) -> Floats:
        """The coefficients for each column of the table, which is left holding the residuals."""
        effects = np.zeros((len(self.costs), table.shape[1]))
        for _ in range(2):  # the second round corrects the rounding of the first
            sides = np.transpose([self.matrix.T @ (self.weights * own) for own in table.T])
            step = self._solve(sides - self.penalties[:, np.newaxis] * effects)
            for own, change in zip(table.T, step.T, strict=True):
                own -= self.matrix @ change
            effects += step
        return self._cheapest(effects) if self.free.size else effects

    def _solve(self, sides: Floats) -> Floats:
        reduced = (sides[self.few] - self.explained.T @ sides[self.many])[self.solved] / self.scales
        found = np.zeros_like(sides)
        solution = cho_solve((self.root, False), reduced, check_finite=False) / self.scales
        found[self.few[self.solved]] = solution
        found[self.many] = sides[self.many] / self.diagonal - self.explained @ found[self.few]
        return found

    def _cheapest(self, effects: Floats) -> Floats:
        """Of the coefficients with the same fit, those with the least penalty."""
        places = np.concatenate([self.few, self.many])
        moves = sparse.vstack([sparse.eye_array(len(self.few)), -self.explained], "csr")
        priced = sparse.csr_array(moves.multiply(self.costs[places, np.newaxis] ** 2))
        gram = self.free.T @ ((priced.T @ moves) @ self.free)
        steps = np.linalg.solve(gram, self.free.T @ (priced.T @ effects[places]))
        effects[places] -= moves @ (self.free @ steps)
        return effects
