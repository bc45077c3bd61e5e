"""The coefficients of Lasso or ElasticNet on every resample, from its cross-products."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from refold.data.types import Floats
from refold.engine.blas import one_blas_thread
from refold.engine.run import CHUNK_BYTES
from refold.models.coefficients.parameters import parameters, with_parameters
from refold.schemes.scheme import Scheme
from refold.shortcuts.contract import (
    Declined,
    ResampleJob,
    ResampleShortcut,
    feature_columns,
    steps_of,
)
from refold.shortcuts.iterative import STOPS_SHORT, has_converged
from refold.shortcuts.lasso.grid import PenaltyGrid
from refold.shortcuts.lasso.products import weighted_products
from refold.shortcuts.lasso.solver import Quadratic, solve_path
from refold.shortcuts.lasso.training import rank
from refold.statistics.callables import UNDEFINED
from refold.statistics.statistic import BoundStatistic, Evaluation

_PATH = "compiled (lasso from cross-products)"
_MOST_COLUMNS = 200  # with more, a refit's few passes over the rows cost less than cross-products
_NEAR = 0.5  # standard errors, by which the model's own fit may miss the optimum in any direction
_IN_A_CHUNK = 32


class ResampledLasso(ResampleShortcut):
    """Each resample's optimum. One whose columns are collinear is left to the general path."""

    smooth = False

    def __init__(self, job: ResampleJob) -> None:
        self.job, model, weights = job, job.fitted, job.data.design.weights
        if steps_of(model)[0] is not model:
            raise Declined("the lasso is inside a pipeline")
        grid, X = PenaltyGrid.of([model]), feature_columns(job.data).numeric
        if X.shape[1] > min(_MOST_COLUMNS, len(X) / 2) or model.coef_.dtype != np.float64:
            raise Declined("the columns are too many, or are float32")
        self._penalties, self._first = grid.paths[0], int(not model.fit_intercept)
        self._weights = np.ones(len(X)) if weights is None else weights
        self._predictions = X @ model.coef_ + model.intercept_
        # The terms are 1, the columns and the target, less their means if there is an intercept.
        self._terms = np.vstack([np.ones(len(X)), X.T, job.data.y])
        self._means = np.average(self._terms, axis=1, weights=weights) * model.fit_intercept
        self._means[0] = self._first
        self._terms = np.subtract(self._terms, self._means[:, np.newaxis], order="C")
        self._start, residuals = np.append(0, model.coef_), job.data.y - self._predictions
        with one_blas_thread():
            optimum = self._optimum(self._terms, self._weights)
        if optimum is None:
            raise Declined("the columns are collinear")
        # The replicates centre on the model's own fit, which may be a little off the optimum.
        self._shift = np.append(0, model.coef_ - optimum[1:])
        gaps = self._shift @ self._terms[:-1]
        noise = residuals**2 @ self._weights / len(X)
        if not (has_converged(model) and gaps**2 @ self._weights <= _NEAR**2 * noise):
            raise Declined(STOPS_SHORT)
        self._estimate = job.read(model) if job.read else parameters(model).ravel()

    def bind(self, scheme: Scheme) -> BoundStatistic:
        size = max(16 * len(self._weights), CHUNK_BYTES // _IN_A_CHUNK)
        return BoundStatistic(partial(self._evaluate, scheme), size, _PATH, not self.job.read)

    def _evaluate(self, scheme: Scheme, chunk: range) -> Evaluation:
        job, offsets, failure = self.job, np.zeros(len(self._estimate)), None
        if scheme.is_identity:
            return Evaluation(self._estimate[:, np.newaxis].copy(), offsets)
        values, in_doubt = np.full((len(offsets), len(chunk)), np.nan), np.zeros(len(chunk), bool)
        for column, (terms, weights) in enumerate(self._resamples(scheme, chunk)):
            if (found := self._optimum(terms, weights)) is None:
                in_doubt[column] = True
                continue
            found += self._shift * (found != 0)  # a 0 stays exactly 0
            found[0] += self._means[-1] - found[1:] @ self._means[1:-1]
            found = found[self._first :]
            if job.read is None:
                values[:, column] = found
                continue
            try:
                values[:, column] = job.read(with_parameters(job.fitted, found[np.newaxis]))
            except UNDEFINED as error:
                failure = f"{type(error).__name__}: {error}"
        return Evaluation(values, offsets, failure=failure, in_doubt=in_doubt)

    def _resamples(self, scheme: Scheme, chunk: range) -> Iterator[tuple[Floats, Floats]]:
        """Each one's terms, and the weights of its rows."""
        if scheme.redraws_residuals:
            terms = self._terms.copy()
            for errors in scheme.errors(self.job.data.y - self._predictions)(chunk):
                terms[-1] = self._predictions + errors - self._means[-1]
                yield terms, self._weights
            return
        of_row = self.job.units.of_row
        for counts in scheme.counts(chunk):
            yield self._terms, self._weights * (counts if of_row is None else counts[of_row])

    def _optimum(self, terms: Floats, weights: Floats) -> Floats | None:
        """The terms' coefficients, unless the columns are collinear on these rows."""
        if not weights.any():
            return None
        products, first = weighted_products(terms, weights / weights.sum()), self._first
        gram, lengths = products[:-1, :-1].copy(), np.sqrt(products.diagonal())
        used = lengths[first:-1]
        if not used.all() or rank(gram[first:, first:] / np.outer(used, used)) < len(used):
            return None
        is_positive = bool(self.job.fitted.positive)
        quadratic = Quadratic(gram, products[-1, :-1], True, float(lengths[-1]), 1, is_positive)
        path = solve_path(quadratic, self._penalties.l1, self._penalties.l2, self._start)
        found = np.zeros(len(gram))
        found[path.terms] = path.coefficients[:, 0]
        return found if np.isfinite(found.sum()) else None
