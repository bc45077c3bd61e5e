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
        # A replicate's normal equations are (size, size + 1): cross-products, and then scores.
        self.upper, self.penalty = np.triu_indices(size, m=size + 1), np.zeros((size, size + 1))
        self.penalty[:, size] = -self.rows @ self.residuals  # 0 for least squares
        if fitted.alpha:
            self.penalty[:, :size] = np.eye(size) - self.rows @ self.rows.T
        self.by_sums = 8 * job.units.count * len(self.upper[0]) <= _FEATURES_BYTES
        self.smooth = self.by_sums and (job.read is None or job.units.count <= _MOST_READ)

    def bind(self, scheme: Scheme) -> BoundStatistic:
        steps, item_bytes = self._steps(scheme)
        item_bytes += 32 * len(self.rows) ** 2
        return BoundStatistic(partial(self._outputs, steps), item_bytes, _PATH, not self.read)

    def _steps(self, scheme: Scheme) -> tuple[Callable[[range], Steps], int]:
        """A function from replicates to their steps, and the bytes that it needs for each."""
        if scheme.is_identity:
            return lambda chunk: (np.zeros((len(self.rows), 1)), None), 0
        if scheme.redraws_residuals:  # the design stays fixed, so a step is linear in the draws
            draws: Callable[[range], Floats]
            if scheme.has_multipliers:
                effects, draws = self._by_unit(self.rows * self.residuals), scheme.multipliers
            else:
                effects, draws = self.rows, scheme.errors(self.residuals)
            pull, work = self.penalty[:, -1:], 20 * self.units.count
            return lambda chunk: (np.dot(effects, draws(chunk).T) + pull, None), work
        if not self.by_sums:
            return partial(self._from_counts, scheme), 16 * len(self.residuals)
        columns = np.vstack([self.rows, self.residuals])
        products = [self._by_unit(term * columns[at:]) for at, term in enumerate(self.rows)]
        sums = sum_route(scheme, np.vstack(products), _NO_PAIRS, errors=False)
        return partial(self._from_sums, sums.totals), sums.item_bytes

    def _outputs(self, steps_of: Callable[[range], Steps], chunk: range) -> Evaluation:
        (steps, lost), failure = steps_of(chunk), None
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

    def _from_sums(self, totals: Callable, chunk: range) -> Steps:
        """Solves each resample's equations, from its sums of the units' products."""
        products, (i, j) = totals(chunk).sums[0].T, self.upper
        equations = np.empty((len(products), len(self.rows) + 1, len(self.rows) + 1))
        equations[:, i, j] = equations[:, j, i] = products
        return self._solve(equations[:, :-1])

    def _from_counts(self, scheme: Scheme, chunk: range) -> Steps:
        """Multiplies out each resample's rows, where storing their products would take too much."""
        size, counts = len(self.rows), self.units.to_rows(scheme.counts(chunk))
        products = np.zeros((len(chunk), size + 1, size + 1))
        for batch in batches(range(len(self.residuals)), 8 * size):
            span = slice(batch.start, batch.stop)
            block = np.column_stack([self.rows[:, span].T, self.residuals[span]]).copy()
            for product, times in zip(products, counts[:, span], strict=True):
                present = np.flatnonzero(times)
                drawn = block.take(present, axis=0)
                drawn *= np.sqrt(times[present])[:, np.newaxis]
                product += np.dot(drawn.T, drawn)
        return self._solve(products[:, :-1])

    def _solve(self, drawn: Floats) -> Steps:
        """Solve each replicate's normal equations, given without the penalty."""
        equations, grams = drawn + self.penalty, drawn[..., :-1]
        steps, singular = _cholesky_solve(equations)
        if singular.any():  # a rare level is missing: keep the coefficients that do not need it
            inverses = np.linalg.pinv(equations[singular, :, :-1], SINGULAR, hermitian=True)
            steps[singular] = np.einsum("bij,bj->bi", inverses, equations[singular, :, -1])
        if self.to_unpenalised is not None:
            grams = self.to_unpenalised.T @ grams @ self.to_unpenalised
            singular = _cholesky_solve(np.dstack([grams, np.zeros(grams.shape[:2])]))[1]
        if self.directions is None or not singular.any():
            return steps.T, None
        lost = np.zeros((len(self.directions), len(steps)), bool)
        lost[:, singular] = lost_directions(grams[singular], self.directions).T
        return steps.T, lost


@summing_kernel
def _cholesky_solve(equations: Floats) -> tuple[Floats, Mask]:
    """Each replicate's solution, and whether a small pivot makes it unreliable."""
    count, size, _ = equations.shape
    steps, singular = np.zeros((count, size)), np.zeros(count, np.bool_)
    factor = np.empty((size + 1, size))  # its last row is the forward substitution of the scores
    for replicate in range(count):
        for j in range(size):
            for i in range(j, size + 1):
                rest = equations[replicate, j, i]
                for k in range(j):
                    rest -= factor[i, k] * factor[j, k]
                singular[replicate] |= i == j and rest < 1e-6
                factor[i, j] = rest / factor[j, j] if j < i else np.sqrt(max(rest, 1e-6))
        for i in range(size - 1, -1, -1):
            steps[replicate, i] = factor[size, i] / factor[i, i]
            for k in range(i):
                factor[size, k] -= factor[i, k] * steps[replicate, i]
    return steps, singular
