"""Each unit's scores under a null value of a least-squares fit, as the wild test multiplies them.

This is WCR-S (MacKinnon, Nielsen and Webb, 2023): a unit's residuals are those of the fit that
obeys the null and leaves the unit out. In whitened coordinates, let H be the unit's cross-products,
s its score at the full fit, a the tested direction and J the inverse of I - H. If the null lies d
below the estimate, Lagrange's method gives the unit the score

    J (s + d H a) - J H a × a'J (s + d H a) / a'J a.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from refold.data.labels import Labels
from refold.data.types import Floats
from refold.engine.run import map_in_parts
from refold.models.coefficients.whitened import WhitenedDesign

MOST_PRODUCTS = 2**24  # the units' cross-products then take 128 MB
_MOST_COLUMNS = 200  # levels of fixed effects; the units' inverses then take a millisecond each
_LONG_UNIT = 4096  # rows; `@` would hold the GIL over the few such units in a part
# A coefficient that only one unit bears on makes I - H singular. This much ridge picks one of the
# solutions, which all give the same t for any other coefficient.
_RIDGE = 1e-9
_ALONE = 1e5  # a unit that multiplies a direction's variance by this has all that is known of it
_MOST_TREATED = 5  # from six units on, flipping their signs alone can give a p-value under 5%


@dataclass(frozen=True, eq=False)
class RestrictedScores:
    """What the draws for one direction need. A first axis of 2 is a line in the null's distance.

    With multipliers v, a draw's error is `parts @ v`, and its units' residual scores are
    `parts * v - fitted @ (scores.T @ v)`.
    """

    error: float  # the cluster-robust standard error, which is the unit of all the rest
    parts: Floats  # (2, units)
    scores: Sequence[Any]  # two of (units, coordinates), which may be sparse
    fitted: Any  # (units, coordinates): how a unit's score follows the coefficients
    # If a few treated units are noisier than the rest: their number, and the jackknife's error.
    noisy_few: tuple[int, float] | None


class UnitScores:
    """A least-squares fit, summed by unit. The design is what `effects` leave of the columns.

    Effects that lie inside the units need nothing more. Those that span units change when one is
    left out or a draw is fitted, so they get columns. If that takes too many, only the effect with
    the most levels is fitted to each draw, and none is fitted again without a unit.
    """

    def __init__(
        self, whitened: WhitenedDesign, residuals: Floats, units: Labels, effects: Sequence[Labels]
    ) -> None:
        self.rows, self.units, self.roots = whitened.rows, units, whitened.weights
        self.residuals, self._weights = residuals, units.sizes
        if (whitened.weights != 1).any():  # weights of 1 are their own roots, and need no copies
            self.roots = np.sqrt(whitened.weights)
            self.residuals = residuals * self.roots
            self._weights = np.bincount(units.codes, whitened.weights)
        largest_first = sorted(effects, key=lambda effect: -effect.n_levels)
        nested, spanning = units.nested_and_spanning(largest_first)
        # Beside effects that span the units, only the largest nested one goes without columns.
        as_columns = spanning + nested[1:] if spanning else []
        n_levels = sum(effect.n_levels for effect in as_columns)
        size = units.n_levels * (len(self.rows) + n_levels) ** 2
        self._sparse_effect = None
        if spanning and (n_levels > _MOST_COLUMNS or size > MOST_PRODUCTS):
            self._sparse_effect, as_columns = self._normalised(spanning[0]), []
        self._inverses = None
        if units.n_levels == len(residuals) and not as_columns:  # then H is a row's outer product
            self._of_unit = self.rows.T[units.order]
            self._scores = self._of_unit * self.residuals[units.order, np.newaxis]
            leverages = np.einsum("ij,ij->i", self._of_unit, self._of_unit)
            self._inflation = 1 / (1 + _RIDGE - leverages[:, np.newaxis])
        else:
            self._products, self._scores = self._sums()
            if as_columns:
                self._add_columns(as_columns, nested[:1])
            self._inverses = np.linalg.inv((1 + _RIDGE) * np.eye(self._width) - self._products)
        self._left_out = self._inflated(self._scores)

    @property
    def _width(self) -> int:
        return self._scores.shape[1]

    def _sums(self) -> tuple[Floats, Floats]:
        """Each unit's cross-products and score. Units of one size are multiplied out together."""
        units, width = self.units, len(self.rows)
        products, scores = (
            np.empty((units.n_levels, width, width)),
            np.empty((units.n_levels, width)),
        )
        by_size, order, bounds = np.argsort(units.sizes), units.order, units.bounds

        def fill(part: slice) -> None:
            some = by_size[part]
            for chosen in np.split(some, 1 + np.diff(units.sizes[some]).nonzero()[0]):
                if (size := units.sizes[chosen[0]]) < _LONG_UNIT:
                    rows = order[bounds[chosen, np.newaxis] + np.arange(size)]
                    blocks = self.rows.take(rows, axis=1).swapaxes(0, 1)
                    products[chosen] = blocks @ blocks.swapaxes(1, 2)
                    scores[chosen] = (blocks @ self.residuals[rows][..., np.newaxis])[..., 0]
                    continue
                for unit in chosen.tolist():
                    rows = order[bounds[unit] : bounds[unit + 1]]
                    block = self.rows.take(rows, axis=1)
                    products[unit] = np.dot(block, block.T)
                    scores[unit] = np.dot(block, self.residuals.take(rows))

        map_in_parts(fill, len(by_size), 2 * self.rows.nbytes // len(by_size))
        return products, scores

    def _add_columns(self, effects: Sequence[Labels], nested: Sequence[Labels]) -> None:
        """Add coordinates for what the nested effect, if there is one, leaves of these effects."""
        count, starts = self.units.n_levels, np.cumsum([0, *(it.n_levels for it in effects)])
        levels = np.column_stack([it.codes for it in effects]) + starts[:-1]
        n_levels = int(starts[-1])
        indicators = _by_row(self.roots, levels, n_levels)
        cells = levels + n_levels * self.units.codes[:, np.newaxis].astype(np.int64)
        by_unit = _by_row(self.roots, cells, count * n_levels).T
        among = by_unit.tocsr() @ indicators
        lengths = np.sqrt(np.bincount(levels.ravel(), np.repeat(self.roots**2, len(effects))))
        for effect in nested:
            within = self._normalised(effect)
            among = among - (by_unit.tocsr() @ within) @ (within.T @ indicators)
        among = among.toarray().reshape(count, n_levels, n_levels)
        lengths[lengths == 0] = 1
        sizes, axes = np.linalg.eigh(among.sum(axis=0) / np.outer(lengths, lengths))
        kept = sizes > _RIDGE
        whitening = axes[:, kept] / np.sqrt(sizes[kept]) / lengths[:, np.newaxis]
        # The rows and residuals are already free of the nested effect.
        sums = np.array([by_unit @ values for values in (*self.rows, self.residuals)])
        sums = (sums.reshape(-1, count, n_levels) @ whitening).swapaxes(0, 1)
        crossed, among = sums[:, :-1], whitening.T @ among @ whitening
        self._products = np.block([[self._products, crossed], [crossed.swapaxes(1, 2), among]])
        self._scores = np.hstack([self._scores, sums[:, -1]])

    def _normalised(self, effect: Labels) -> Any:
        """An effect's weighted indicators, each of length 1, as sparse (rows, levels)."""
        lengths = np.sqrt(np.bincount(effect.codes, self.roots**2))
        values = self.roots / np.where(lengths > 0, lengths, 1)[effect.codes]
        return _by_row(values, effect.codes[:, np.newaxis], effect.n_levels)

    def _inflated(self, vectors: Floats) -> Floats:
        """Each unit's J times its vector."""
        if self._inverses is None:  # the vector lies along the unit's one row
            return vectors * self._inflation
        return (self._inverses @ vectors[..., np.newaxis])[..., 0]

    def restricted(self, direction: Floats) -> RestrictedScores | None:
        """The scores for a test of this direction, or None if it rests on one unit."""
        length = float(np.linalg.norm(direction))
        axis = np.append(direction / length, np.zeros(self._width - len(direction)))
        if self._inverses is None:
            fitted = self._of_unit * (self._of_unit @ axis)[:, np.newaxis]
        else:
            fitted = self._products @ axis
        moved, error = self._inflated(fitted), float(np.linalg.norm(self._scores @ axis))
        inflation = 1 + moved @ axis
        if np.abs(inflation).max() > _ALONE or not error > 0:
            return None
        slope = moved / inflation[:, np.newaxis]
        scores = (self._left_out - slope * (self._left_out @ axis)[:, np.newaxis]) / error, slope
        parts = np.array([each @ axis for each in scores])
        few = self._noisy_few(axis, fitted, self._left_out @ axis / error, inflation - 1)
        found = RestrictedScores(error * length, parts, scores, fitted, few)
        return found if self._sparse_effect is None else self._with_effect(found, axis, error)

    def _noisy_few(
        self, axis: Floats, fitted: Floats, changes: Floats, expected: Floats
    ) -> tuple[int, float] | None:
        """`RestrictedScores.noisy_few`, from how the estimate changes without each unit.

        `expected` is in proportion to the mean squares of those changes if all are equally noisy.
        """
        shares, sizes = fitted @ axis, self._weights
        leads = shares > sizes / sizes.sum() + _RIDGE
        count, share = int(leads.sum()), shares[leads].sum()
        if not 0 < count <= min(_MOST_TREATED, len(leads) / 3):
            return None
        # The fit under the null passes some of the leaders' noise on to the other units. That is
        # at most share * (1 - share), for a treatment, and near 0 for a feature with two tails.
        passed_on = np.square(fitted[leads].sum(axis=0)).sum() - share**2
        are_treated = passed_on > share * (1 - share) / 2
        squares = changes**2
        are_noisier = squares[leads].sum() / squares.sum() > expected[leads].sum() / expected.sum()
        return (count, float(np.sqrt(squares.sum()))) if are_treated and are_noisier else None

    def _with_effect(self, found: RestrictedScores, axis: Floats, error: float) -> RestrictedScores:
        """The same scores, with a sparse coordinate for each level of the spanning effect."""
        codes, loadings = self.units.codes, axis @ self.rows

        def widened(dense: Floats, of_rows: Floats) -> Any:
            by_unit = _by_row(of_rows, codes[:, np.newaxis], self.units.n_levels).T
            return sparse.hstack([sparse.csr_array(dense), by_unit @ self._sparse_effect], "csr")

        scores, starts = [], (self.residuals / error, loadings)
        for dense, part, start in zip(found.scores, found.parts, starts, strict=True):
            # Leaving a unit out moves the coefficients by its score, less the tested part.
            change = np.einsum("ij,ji->i", dense[codes], self.rows) - part[codes] * loadings
            scores.append(widened(dense, start + change))
        return replace(found, scores=scores, fitted=widened(found.fitted, loadings))


def _by_row(values: Floats, columns: Any, width: int) -> Any:
    """The sparse matrix that has each row's value in each of that row's columns."""
    count = columns.shape[1]
    starts = np.arange(0, columns.size + 1, count)
    return sparse.csr_array(
        (np.repeat(values, count), columns.ravel(), starts), (len(values), width)
    )
