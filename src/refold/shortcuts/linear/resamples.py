"""Least-squares coefficients of every resample, from sums and without refitting.

In a basis where the data's own cross-products are the identity, a resample's stay close to it, so
the normal equations lose nothing. Only the change from the original fit is solved for.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from refold.data.errors import InputError, listed
from refold.data.types import Floats, Mask
from refold.engine.compile import summing_kernel
from refold.engine.run import batches
from refold.models.coefficients.parameters import with_ones, with_parameters
from refold.models.coefficients.whitened import SINGULAR, WhitenedDesign, lost_directions
from refold.models.columns import read_columns
from refold.models.least_squares import solve_full_rank
from refold.models.linear import Linear
from refold.schemes.scheme import Scheme
from refold.shortcuts.contract import Declined, ResampleJob, ResampleShortcut
from refold.statistics.callables import UNDEFINED
from refold.statistics.statistic import BoundStatistic, Evaluation
from refold.statistics.sums import sum_route

_PATH = "compiled (least squares from sums)"
_FEATURES_BYTES = 2**27  # that the units' cross-products may take, to be resampled as sums
_MOST_READ = 10_000  # units that a jackknife leaves out one by one, if each costs a call in Python
_NO_PAIRS = np.empty((2, 0), np.int64)

# Each replicate's change in the whitened coefficients, and the outputs that it leaves undetermined.
Steps = tuple[Floats, Mask | None]


class ResampledCoefficients(ResampleShortcut):
    """`Linear`'s coefficients on each resample, or what the job reads off a fit that has them."""

    def __init__(self, job: ResampleJob) -> None:
        fitted: Linear = job.fitted
        readout, basis, weights = job.readout, fitted.basis_, job.data.design.weights
        if fitted.alpha and (fitted.scale or fitted.degree > 1 or basis.text):
            raise Declined("the penalty depends on the resample")
        if not fitted.alpha and readout and len(readout.whitened.null) and job.read:
            raise Declined("the columns are collinear")
        self.fitted, self.read, self.units = fitted, job.read, job.units
        design = readout.design if readout else with_ones(basis.expand(read_columns(job.data.X)))
        if fitted.alpha or readout is None:
            penalty_roots = np.append(0, np.sqrt(fitted.alpha) / basis.units)
            whitened = WhitenedDesign.of(design, weights, penalty_roots)
        else:
            whitened = readout.whitened
        if len(whitened.null):
            tangled = np.array(["intercept", *basis.names])[whitened.tangled]
            raise InputError(
                f"The coefficients of {listed(tangled)} cannot be told apart: "
                "the columns are constant or collinear. Drop one, or make alpha positive."
            )
        self.rows, self.to_working = whitened.rows, whitened.to_parameters
        self.residuals = (job.data.y - design @ fitted.working_coef_) * np.sqrt(whitened.weights)
        self.to_reported = basis.reported(self.to_working.T).T
        self.estimate = job.read(fitted) if job.read else np.append(fitted.intercept_, fitted.coef_)
        self.directions = readout.directions if readout else None
        # A penalty gives a value even to a coefficient that no drawn row bears on. To find those,
        # cross-products are taken to the basis that has no penalty.
        self.to_unpenalised = None
        if fitted.alpha and readout:
            self.to_unpenalised = solve_full_rank(self.to_working, readout.whitened.to_parameters)
        size = len(self.rows)
        self.penalty = np.eye(size) - self.rows @ self.rows.T if fitted.alpha else 0.0
        self.penalty_gradient = self.rows @ self.residuals  # 0 for least squares
        self.upper = np.triu_indices(size)
        self.by_sums = 8 * job.units.count * (len(self.upper[0]) + size) <= _FEATURES_BYTES
        self.smooth = self.by_sums and (job.read is None or job.units.count <= _MOST_READ)

    def bind(self, scheme: Scheme) -> BoundStatistic:
        steps: Callable[[range], Steps]
        size = len(self.rows)
        if scheme.is_identity:
            steps, item_bytes = (lambda chunk: (np.zeros((size, 1)), None)), 0
        elif not scheme.redraws_residuals:
            steps, item_bytes = self._bind_pairs(scheme)
        elif scheme.has_multipliers:
            steps, item_bytes = self._bind_multipliers(scheme)
        else:
            steps, item_bytes = self._bind_residuals(scheme)
        return BoundStatistic(
            lambda chunk: self._outputs(*steps(chunk)),
            item_bytes + 32 * size**2,
            _PATH,
            not self.read,
        )

    def _outputs(self, steps: Floats, lost: Mask | None) -> Evaluation:
        failure = None
        if self.read is None:
            offsets, values = self.estimate, self.to_reported @ steps
        else:
            offsets = np.zeros(len(self.estimate))
            values = np.full((len(offsets), steps.shape[1]), np.nan)
            coefficients = self.fitted.working_coef_ + (self.to_working @ steps).T
            for column, working in enumerate(coefficients):
                try:
                    values[:, column] = self.read(with_parameters(self.fitted, working[np.newaxis]))
                except UNDEFINED as error:
                    failure = f"{type(error).__name__}: {error}"
        if lost is not None:
            values[lost] = np.nan
        return Evaluation(values, offsets, failure=failure)

    def _by_unit(self, values: Floats) -> Floats:
        """From (features, rows) to each feature's sum in each unit."""
        if self.units.of_row is None:
            return values
        return np.array([np.bincount(self.units.of_row, feature) for feature in values])

    def _bind_multipliers(self, scheme: Scheme) -> tuple[Callable[[range], Steps], int]:
        """The design stays fixed, so a step is the sum of the units' multiplied scores."""
        scores = self._by_unit(self.rows * self.residuals)

        def steps(chunk: range) -> Steps:
            sums = np.dot(scores, scheme.multipliers(chunk).T)
            return sums - self.penalty_gradient[:, np.newaxis], None

        return steps, 20 * self.units.count

    def _bind_residuals(self, scheme: Scheme) -> tuple[Callable[[range], Steps], int]:
        """The design stays fixed, so a step is the rows times their new errors."""
        errors, gradient = scheme.errors(self.residuals), self.penalty_gradient[:, np.newaxis]
        return lambda chunk: (self.rows @ errors(chunk).T - gradient, None), 20 * self.units.count

    def _bind_pairs(self, scheme: Scheme) -> tuple[Callable[[range], Steps], int]:
        """Each resample has its own cross-products, so each has equations to solve."""
        if not self.by_sums:
            return partial(self._from_counts, scheme), 16 * len(self.residuals)
        products = [self._by_unit(term * self.rows[at:]) for at, term in enumerate(self.rows)]
        features = np.vstack([self._by_unit(self.rows * self.residuals), *products])
        sums = sum_route(scheme, features, _NO_PAIRS, errors=False)
        return partial(self._from_sums, sums.totals), sums.item_bytes

    def _from_sums(self, totals: Callable, chunk: range) -> Steps:
        scores, products = np.hsplit(totals(chunk).sums[0].T, [len(self.rows)])
        grams, (i, j) = np.empty((len(scores), len(self.rows), len(self.rows))), self.upper
        grams[:, i, j] = grams[:, j, i] = products
        return self._solve(grams, scores)

    def _from_counts(self, scheme: Scheme, chunk: range) -> Steps:
        """Multiplies out each resample's rows, where storing their products would take too much."""
        size, counts = len(self.rows), scheme.counts(chunk)
        counts = counts if self.units.of_row is None else counts.take(self.units.of_row, axis=1)
        products = np.zeros((len(chunk), size + 1, size + 1))
        for batch in batches(range(len(self.residuals)), 8 * size):
            span = slice(batch.start, batch.stop)
            block = np.column_stack([self.rows[:, span].T, self.residuals[span]]).copy()
            for product, times in zip(products, counts[:, span], strict=True):
                present = np.flatnonzero(times)
                drawn = block.take(present, axis=0)
                drawn *= np.sqrt(times[present])[:, np.newaxis]
                product += np.dot(drawn.T, drawn)
        return self._solve(products[:, :size, :size].copy(), products[:, :size, size])

    def _solve(self, grams: Floats, scores: Floats) -> Steps:
        """Solve each replicate's normal equations. `grams` is overwritten."""
        change = self.to_unpenalised
        unpenalised = grams if change is None else change.T @ grams @ change
        grams += self.penalty
        scores = np.ascontiguousarray(scores - self.penalty_gradient)
        steps, singular = _cholesky_solve(grams, scores)
        if singular.any():  # a rare level is missing: keep the coefficients that do not need it
            inverses = np.linalg.pinv(grams[singular], SINGULAR, hermitian=True)
            steps[singular] = np.einsum("bij,bj->bi", inverses, scores[singular])
        if change is not None:
            singular = _cholesky_solve(unpenalised, np.zeros(unpenalised.shape[:2]))[1]
        if self.directions is None or not singular.any():
            return steps.T, None
        lost = np.zeros((len(self.directions), len(steps)), bool)
        lost[:, singular] = lost_directions(unpenalised[singular], self.directions).T
        return steps.T, lost


@summing_kernel
def _cholesky_solve(grams: Floats, scores: Floats) -> tuple[Floats, Mask]:
    """Each replicate's solution, and whether a small pivot makes it unreliable."""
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
