"""Least-squares coefficients of every resample, from sums and without refitting.

In a basis where the data's own cross-products are the identity, a resample's stay close to it, so
the normal equations lose nothing. Only the change from the original fit is solved for.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from refold.data.dataset import Dataset
from refold.data.errors import InputError, listed
from refold.data.types import Floats, Mask
from refold.engine.compile import summing_kernel
from refold.engine.run import batches
from refold.inference.direct import Nature
from refold.models.basis import read_columns
from refold.models.coefficients import SINGULAR, degrees_of_freedom, lost_coefficients, whitened
from refold.models.linear import Linear
from refold.schemes.jackknife import Jackknife, JackknifeOfDraws
from refold.schemes.scheme import Scheme
from refold.schemes.units import Units, inverse
from refold.statistics.statistic import Evaluation, Evaluator
from refold.statistics.sums import summer

_FEATURES_BYTES = 2**27
_NO_PAIRS = np.empty((2, 0), np.int64)


def why_not_compiled(fitted: object) -> str | None:
    if type(fitted) is not Linear:
        return f"no shortcut for {type(fitted).__name__}"
    if fitted.alpha and (fitted.scale or fitted.degree > 1 or fitted.basis_.levels):
        return "the penalty depends on the resample"
    return None


class Coefficients:
    notes = ()

    def __init__(self, fitted: Linear, data: Dataset, units: Units, resample: str) -> None:
        basis, self.units, self.resample = fitted.basis_, units, resample
        self.names = ("intercept", *basis.names)
        self.estimate = np.append(fitted.intercept_, fitted.coef_)
        terms = basis.expand(read_columns(data.X))
        self.residuals = data.y - fitted.working_coef_[0] - terms @ fitted.working_coef_[1:]
        roots = 1.0 if data.design.weights is None else np.sqrt(data.design.weights)
        self.residuals = self.residuals * roots
        penalty = np.sqrt(fitted.alpha) / basis.units
        self.rows, to_working, null = whitened(terms, roots, penalty)
        if len(null):
            tangled = np.array(self.names)[np.abs(null).max(axis=0) > 1e-6]
            raise InputError(
                f"The coefficients of {listed(tangled)} cannot be told apart: "
                "the columns are constant or collinear. Drop one, or make alpha positive."
            )
        self.to_reported = basis.reported(to_working.T).T
        self.penalty = np.eye(len(self.rows)) - self.rows @ self.rows.T if fitted.alpha else 0.0
        self.pull = self.rows @ self.residuals  # of the penalty; 0 for least squares
        self.freedom = degrees_of_freedom(self.rows, self.to_reported, units.of_row)
        self.upper = np.triu_indices(len(self.rows))
        self.smooth = 8 * units.count * (len(self.upper[0]) + len(self.rows)) <= _FEATURES_BYTES

    def nature(self, output: int) -> Nature:
        return Nature("coefficient", most_freedom=self.freedom[output])

    def _by_unit(self, values: Floats) -> Floats:
        if self.units.of_row is None:
            return values
        return np.array([np.bincount(self.units.of_row, own) for own in values])

    def bind(self, scheme: Scheme, *, errors: bool = False, alone: bool = True) -> Evaluator:
        steps: Callable[[range], Floats]
        size, n = len(self.rows), len(self.residuals)
        if type(scheme) is Scheme:
            steps, item_bytes = (lambda chunk: np.zeros((size, 1))), 0
        elif self.resample == "pairs" or isinstance(scheme, Jackknife | JackknifeOfDraws):
            steps, item_bytes = self._of_pairs(scheme)
        elif self.resample == "wild":
            scores = self._by_unit(self.rows * self.residuals)
            sums = summer(scheme, np.hstack([scores, -scores]), _NO_PAIRS, errors=False)
            steps, item_bytes = partial(self._of_signs, sums.totals), sums.item_bytes
        else:
            order = np.arange(n) if self.units.of_row is None else inverse(self.units.of_row)
            errors_ = self.residuals[order] - self.residuals.mean()
            steps, item_bytes = (
                partial(self._of_residuals, scheme, self.rows[:, order], errors_),
                20 * n,
            )

        def evaluate(chunk: range) -> Evaluation:
            return Evaluation(steps(chunk), self.estimate)

        return Evaluator(evaluate, item_bytes + 32 * size**2, "compiled (least squares from sums)")

    def _of_signs(self, totals: Callable, chunk: range) -> Floats:
        return self.to_reported @ (totals(chunk).sums[0] - self.pull[:, np.newaxis])

    def _of_residuals(self, scheme: Scheme, rows: Floats, errors: Floats, chunk: range) -> Floats:
        return self.to_reported @ (
            rows @ errors.take(scheme.picks(chunk)).T - self.pull[:, np.newaxis]
        )

    def _of_pairs(self, scheme: Scheme) -> tuple[Callable[[range], Floats], int]:
        if not self.smooth:
            return partial(self._row_by_row, scheme), 16 * len(self.residuals)
        products = [self._by_unit(own * self.rows[first:]) for first, own in enumerate(self.rows)]
        features = np.vstack([self._by_unit(self.rows * self.residuals), *products])
        sums = summer(scheme, features, _NO_PAIRS, errors=False)
        return partial(self._of_sums, sums.totals), sums.item_bytes

    def _of_sums(self, totals: Callable, chunk: range) -> Floats:
        sums, size = totals(chunk).sums[0].T, len(self.rows)
        grams = np.empty((len(sums), size, size))
        grams[:, self.upper[0], self.upper[1]] = grams[:, self.upper[1], self.upper[0]] = sums[
            :, size:
        ]
        return self._solved(grams, sums[:, :size])

    def _row_by_row(self, scheme: Scheme, chunk: range) -> Floats:
        """Where every row's products would not fit in memory."""
        size, counts = len(self.rows), scheme.counts(chunk)
        counts = counts if self.units.of_row is None else counts.take(self.units.of_row, axis=1)
        products = np.zeros((len(chunk), size + 1, size + 1))
        for batch in batches(range(len(self.residuals)), 8 * size):
            span = slice(batch.start, batch.stop)
            block = np.column_stack([self.rows[:, span].T, self.residuals[span]]).copy()
            for own, times in zip(products, counts[:, span], strict=True):
                drawn = block.take(present := np.flatnonzero(times), axis=0)
                drawn *= np.sqrt(times[present])[:, np.newaxis]
                own += np.dot(drawn.T, drawn)
        return self._solved(products[:, :size, :size].copy(), products[:, :size, size])

    def _solved(self, grams: Floats, scores: Floats) -> Floats:
        grams += self.penalty
        scores = np.ascontiguousarray(scores - self.pull)
        steps, singular = _cholesky_solve(grams, scores)
        changes = self.to_reported @ steps.T
        if singular.any():  # a rare level is missing: keep the coefficients that do not need it
            inverses = np.linalg.pinv(grams[singular], SINGULAR, hermitian=True)
            found = self.to_reported @ np.einsum("bij,bj->ib", inverses, scores[singular])
            changes[:, singular] = np.where(
                lost_coefficients(grams[singular], self.to_reported).T, np.nan, found
            )
        return changes


@summing_kernel
def _cholesky_solve(grams: Floats, scores: Floats) -> tuple[Floats, Mask]:
    size = scores.shape[1]
    steps, singular = np.zeros(scores.shape), np.zeros(len(scores), np.bool_)
    factor = np.empty((size, size))
    for replicate in range(len(scores)):
        step = steps[replicate]
        for i in range(size):
            for j in range(i + 1):
                rest = grams[replicate, i, j]
                for k in range(j):
                    rest -= factor[i, k] * factor[j, k]
                factor[i, j] = rest / factor[j, j] if j < i else np.sqrt(max(rest, 1e-6))
            singular[replicate] |= rest < 1e-6
            rest = scores[replicate, i]
            for k in range(i):
                rest -= factor[i, k] * step[k]
            step[i] = rest / factor[i, i]
        for i in range(size - 1, -1, -1):
            step[i] /= factor[i, i]
            for k in range(i):
                step[k] -= factor[i, k] * step[i]
    return steps, singular
