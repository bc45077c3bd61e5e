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
from refold.models.basis import read_columns
from refold.models.coefficients import with_parameters
from refold.models.linear import Linear
from refold.models.readout import Readout
from refold.models.terms import SINGULAR, Terms, lost_directions, with_ones
from refold.schemes.jackknife import Jackknife, JackknifeOfDraws
from refold.schemes.scheme import Scheme
from refold.schemes.units import Units, inverse
from refold.statistics.callables import UNDEFINED
from refold.statistics.statistic import BoundStatistic, Evaluation
from refold.statistics.sums import summer

_FEATURES_BYTES = 2**27
_MOST_READ = 10_000  # units that a jackknife leaves out one by one, if each costs a call in Python
_NO_PAIRS = np.empty((2, 0), np.int64)

# For each replicate: the change in the whitened coefficients, and any outputs that it loses.
Steps = tuple[Floats, Mask | None]


def why_not_compiled(fitted: object, readout: Readout | None) -> str | None:
    if type(fitted) is not Linear:
        return f"no shortcut for {type(fitted).__name__}"
    if fitted.alpha and (fitted.scale or fitted.degree > 1 or fitted.basis_.levels):
        return "the penalty depends on the resample"
    if not fitted.alpha and readout and len(readout.terms.null) and not readout.is_coefficients:
        return "the columns are collinear"
    return None


class Coefficients:
    """With `read`, the outputs are what it reads off a fit with each resample's coefficients."""

    def __init__(
        self,
        fitted: Linear,
        data: Dataset,
        units: Units,
        resample: str,
        readout: Readout | None,
        read: Callable[[Linear], Floats] | None,
    ) -> None:
        self.fitted, self.units, self.resample, self.read = fitted, units, resample, read
        basis, weights = fitted.basis_, data.design.weights
        design = readout.design if readout else with_ones(basis.expand(read_columns(data.X)))
        if fitted.alpha or readout is None:
            terms = Terms.of(design, weights, np.append(0, np.sqrt(fitted.alpha) / basis.units))
        else:
            terms = readout.terms
        if len(terms.null):
            tangled = np.array(["intercept", *basis.names])[terms.tangled]
            raise InputError(
                f"The coefficients of {listed(tangled)} cannot be told apart: "
                "the columns are constant or collinear. Drop one, or make alpha positive."
            )
        self.rows, self.to_working = terms.rows, terms.to_parameters
        self.residuals = (data.y - design @ fitted.working_coef_) * np.sqrt(terms.weights)
        self.to_reported = basis.reported(self.to_working.T).T
        self.estimate = read(fitted) if read else np.append(fitted.intercept_, fitted.coef_)
        self.directions = readout.directions if readout else None
        # A penalty gives a value even to a coefficient that no drawn row bears on. To find those,
        # cross-products are taken to the basis that has no penalty.
        self.to_plain = None
        if fitted.alpha and readout:
            self.to_plain = np.linalg.lstsq(self.to_working, readout.terms.to_parameters)[0]
        self.penalty = np.eye(len(self.rows)) - self.rows @ self.rows.T if fitted.alpha else 0.0
        self.pull = self.rows @ self.residuals  # of the penalty; 0 for least squares
        self.upper = np.triu_indices(len(self.rows))
        self.by_sums = 8 * units.count * (len(self.upper[0]) + len(self.rows)) <= _FEATURES_BYTES
        self.smooth = self.by_sums and (read is None or units.count <= _MOST_READ)

    def _by_unit(self, values: Floats) -> Floats:
        if self.units.of_row is None:
            return values
        return np.array([np.bincount(self.units.of_row, own) for own in values])

    def bind(self, scheme: Scheme) -> BoundStatistic:
        steps: Callable[[range], Steps]
        size, n = len(self.rows), len(self.residuals)
        if type(scheme) is Scheme:
            steps, item_bytes = (lambda chunk: (np.zeros((size, 1)), None)), 0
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

        path, item_bytes = "compiled (least squares from sums)", item_bytes + 32 * size**2
        return BoundStatistic(
            lambda chunk: self._outputs(*steps(chunk)), item_bytes, path, not self.read
        )

    def _outputs(self, steps: Floats, lost: Mask | None) -> Evaluation:
        failure, offsets = None, np.zeros(len(self.estimate)) if self.read else self.estimate
        if self.read is None:
            values = self.to_reported @ steps
        else:
            values = np.full((len(offsets), steps.shape[1]), np.nan)
            for column, working in enumerate(
                self.fitted.working_coef_ + (self.to_working @ steps).T
            ):
                try:
                    values[:, column] = self.read(with_parameters(self.fitted, working[np.newaxis]))
                except UNDEFINED as error:
                    failure = f"{type(error).__name__}: {error}"
        if lost is not None:
            values[lost] = np.nan
        return Evaluation(values, offsets, failure=failure)

    def _of_signs(self, totals: Callable, chunk: range) -> Steps:
        return totals(chunk).sums[0] - self.pull[:, np.newaxis], None

    def _of_residuals(self, scheme: Scheme, rows: Floats, errors: Floats, chunk: range) -> Steps:
        return rows @ errors.take(scheme.picks(chunk)).T - self.pull[:, np.newaxis], None

    def _of_pairs(self, scheme: Scheme) -> tuple[Callable[[range], Steps], int]:
        if not self.by_sums:
            return partial(self._row_by_row, scheme), 16 * len(self.residuals)
        products = [self._by_unit(own * self.rows[first:]) for first, own in enumerate(self.rows)]
        features = np.vstack([self._by_unit(self.rows * self.residuals), *products])
        sums = summer(scheme, features, _NO_PAIRS, errors=False)
        return partial(self._of_sums, sums.totals), sums.item_bytes

    def _of_sums(self, totals: Callable, chunk: range) -> Steps:
        sums, size = totals(chunk).sums[0].T, len(self.rows)
        grams = np.empty((len(sums), size, size))
        grams[:, self.upper[0], self.upper[1]] = grams[:, self.upper[1], self.upper[0]] = sums[
            :, size:
        ]
        return self._solved(grams, sums[:, :size])

    def _row_by_row(self, scheme: Scheme, chunk: range) -> Steps:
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

    def _solved(self, grams: Floats, scores: Floats) -> Steps:
        plain = grams if self.to_plain is None else self.to_plain.T @ grams @ self.to_plain
        grams += self.penalty
        scores = np.ascontiguousarray(scores - self.pull)
        steps, singular = _cholesky_solve(grams, scores)
        if singular.any():  # a rare level is missing: keep the coefficients that do not need it
            inverses = np.linalg.pinv(grams[singular], SINGULAR, hermitian=True)
            steps[singular] = np.einsum("bij,bj->bi", inverses, scores[singular])
        if plain is not grams:
            singular = _cholesky_solve(plain, np.zeros(plain.shape[:2]))[1]
        if self.directions is None or not singular.any():
            return steps.T, None
        lost = np.zeros((len(self.directions), len(steps)), bool)
        lost[:, singular] = lost_directions(plain[singular], self.directions).T
        return steps.T, lost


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
