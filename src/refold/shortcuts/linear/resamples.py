"""Least-squares coefficients of every resample, from sums and without refitting.

In a basis where the data's own cross-products are the identity, a resample's stay close to it, so
the normal equations lose nothing. Only the change from the original fit is solved for.
"""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from refold.data.errors import InputError, listed
from refold.data.types import Floats, Ints, Mask
from refold.engine.compile import summing_kernel
from refold.engine.run import CHUNK_BYTES, batches, map_in_parts
from refold.models.coefficients.parameters import parameters, with_parameters
from refold.models.coefficients.whitened import SINGULAR, WhitenedDesign, lost_directions
from refold.models.families import family_of
from refold.models.least_squares import solve_full_rank
from refold.models.products import summed_products
from refold.schemes.scheme import Scheme
from refold.schemes.units import Units
from refold.shortcuts.contract import Declined, ResampleJob, ResampleShortcut
from refold.statistics.callables import UNDEFINED
from refold.statistics.kernels.ranks import add_by
from refold.statistics.statistic import BoundStatistic, Evaluation
from refold.statistics.sums import sum_route

_PATH = "compiled (least squares from sums)"
_FEATURES_BYTES = 2**27  # that the units' cross-products may take, to be resampled as sums
_MOST_READ = 10_000  # units that a jackknife leaves out one by one, if each costs a call in Python
_NO_PAIRS = np.empty((2, 0), np.int64)

# Each replicate's change in the whitened coefficients, and the outputs that it leaves undetermined.
Steps = tuple[Floats, Mask | None]


class FittedRegression(NamedTuple):
    """A fitted model as a regression on a fixed design."""

    design: Floats
    penalty_roots: Floats  # for each column
    residuals: Floats
    names: Sequence[str]
    reported: Callable[[Floats], Floats] = np.asarray  # the coefficients, from the parameters


class ResampledCoefficients(ResampleShortcut):
    """The coefficients on each resample, or what the job reads off a fit that has them."""

    def __init__(self, job: ResampleJob, fit: FittedRegression) -> None:
        fitted, readout, weights = job.fitted, job.readout, job.data.design.weights
        is_penalised = fit.penalty_roots.any()
        if not is_penalised and readout and len(readout.whitened.null) and job.read:
            raise Declined("the columns are collinear")
        self.fitted, self.read, self.units = fitted, job.read, job.units
        if is_penalised or readout is None:
            whitened = WhitenedDesign.of_fit(fitted, fit.design, weights, fit.penalty_roots)
        else:
            whitened = readout.whitened
        if len(whitened.null) and not family_of(fitted).has_basis:
            raise Declined("the columns are collinear")
        if len(whitened.null):
            raise InputError(
                f"The coefficients of {listed(np.array(fit.names)[whitened.tangled])} cannot be "
                "told apart: the columns are constant or collinear. Drop one, or make alpha "
                "positive."
            )
        self.rows, self.to_working = whitened.rows, whitened.to_parameters
        self.residuals = fit.residuals if weights is None else fit.residuals * np.sqrt(weights)
        self.to_reported = fit.reported(self.to_working.T).T
        self.point = parameters(fitted)[0]
        self.estimate = job.read(fitted) if job.read else fit.reported(self.point)
        self.directions = readout.directions if readout else None
        # A penalty gives a value even to a coefficient that no drawn row bears on. To find those,
        # cross-products are taken to the basis that has no penalty.
        self.to_unpenalised = None
        if is_penalised and readout:
            self.to_unpenalised = solve_full_rank(self.to_working, readout.whitened.to_parameters)
        size = len(self.rows)
        self.penalty = np.eye(size) - self.rows @ self.rows.T if is_penalised else 0.0
        self.penalty_gradient = summed_products(self.rows.T, self.residuals)  # 0 for least squares
        self.by_sums = can_store_sums(job.units, size)
        self.smooth = self.by_sums and (job.read is None or job.units.count <= _MOST_READ)

    def with_nuisance(self, rows: Floats) -> "ResampledCoefficients":
        """The same with more orthonormal columns, which are not penalised or reported."""
        more, extra = copy(self), len(rows)
        more.rows = np.vstack([self.rows, rows])
        more.by_sums = can_store_sums(self.units, len(more.rows))
        more.penalty_gradient = np.pad(self.penalty_gradient, (0, extra))
        more.to_reported = np.pad(self.to_reported, [(0, 0), (0, extra)])
        if self.directions is not None:
            more.directions = np.pad(self.directions, [(0, 0), (0, 0), (0, extra)])
        if self.to_unpenalised is not None:
            more.penalty = np.pad(self.penalty, (0, extra))
            more.to_unpenalised = block_diag(self.to_unpenalised, np.eye(extra))
        return more

    def bind(self, scheme: Scheme) -> BoundStatistic:
        steps: Callable[[range], Steps]
        size, passing_bytes = len(self.rows), 0
        if scheme.is_identity:
            steps, item_bytes = (lambda chunk: (np.zeros((size, 1)), None)), 0
        elif not scheme.redraws_residuals:
            steps, item_bytes, passing_bytes = self._bind_pairs(scheme)
        elif scheme.has_multipliers:
            steps, item_bytes = self._bind_multipliers(scheme)
        else:
            steps, item_bytes = self._bind_residuals(scheme)
        return BoundStatistic(
            lambda chunk: self._outputs(*steps(chunk)),
            item_bytes + 32 * size**2,
            _PATH,
            not self.read,
            passing_bytes=passing_bytes,
        )

    def _outputs(self, steps: Floats, lost: Mask | None) -> Evaluation:
        failure = None
        if self.read is None:
            offsets, values = self.estimate, self.to_reported @ steps
        else:
            offsets = np.zeros(len(self.estimate))
            values = np.full((len(offsets), steps.shape[1]), np.nan)
            coefficients = self.point + (self.to_working @ steps).T
            for column, working in enumerate(coefficients):
                try:
                    values[:, column] = self.read(with_parameters(self.fitted, working[np.newaxis]))
                except UNDEFINED as error:
                    failure = f"{type(error).__name__}: {error}"
        if lost is not None:
            values[lost] = np.nan
        return Evaluation(values, offsets, failure=failure)

    def _by_unit(self, features: Floats, factors: Floats) -> Floats:
        """From (features, rows) to each unit's sum of each feature times the factors."""
        codes, count = self.units.of_row, self.units.count
        if codes is None:
            return features * factors
        if features.nbytes <= CHUNK_BYTES:
            return np.array([np.bincount(codes, each, count) for each in features * factors])

        def of_part(part: slice) -> Floats:  # `bincount` would hold the GIL
            return add_by(codes[np.newaxis], features[part] * factors, count)

        return np.vstack(map_in_parts(of_part, len(features), 4 * factors.nbytes))

    def _bind_multipliers(self, scheme: Scheme) -> tuple[Callable[[range], Steps], int]:
        """The design stays fixed, so a step is the sum of the units' multiplied scores."""
        scores = self._by_unit(self.rows, self.residuals)

        def steps(chunk: range) -> Steps:
            sums = np.dot(scores, scheme.multipliers(chunk).T)
            return sums - self.penalty_gradient[:, np.newaxis], None

        return steps, 20 * self.units.count

    def _bind_residuals(self, scheme: Scheme) -> tuple[Callable[[range], Steps], int]:
        """The design stays fixed, so a step is the rows times their new errors."""
        errors, gradient = scheme.errors(self.residuals), self.penalty_gradient[:, np.newaxis]
        return lambda chunk: (self.rows @ errors(chunk).T - gradient, None), 20 * self.units.count

    def _bind_pairs(self, scheme: Scheme) -> tuple[Callable[[range], Steps], int, int]:
        """Each resample has its own cross-products, so each has equations to solve."""
        if not self.by_sums:
            return partial(self._from_counts, scheme), 16 * len(self.residuals), 0
        products = [self._by_unit(self.rows[at:], term) for at, term in enumerate(self.rows)]
        features = np.vstack([self._by_unit(self.rows, self.residuals), *products])
        sums = sum_route(scheme, features, _NO_PAIRS, errors=False)
        size = len(self.rows)
        places, (i, j) = np.empty((size, size), np.intp), np.triu_indices(size)
        places[i, j] = places[j, i] = size + np.arange(len(i))
        return partial(self._from_sums, sums.totals, places), sums.item_bytes, sums.passing_bytes

    def _from_sums(self, totals: Callable, places: Ints, chunk: range) -> Steps:
        """The sums begin with the scores, and `places` says where each cross-product is."""
        sums = totals(chunk).sums[0].T
        return self._solve(sums.take(places, axis=1), sums[:, : len(places)])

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


def can_store_sums(units: Units, size: int) -> bool:
    """Whether the units' cross-products of so many columns are few enough to store."""
    return 4 * units.count * size * (size + 3) <= _FEATURES_BYTES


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
