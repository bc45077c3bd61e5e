"""Kernel ridge regression, with one kernel matrix for all the splits and penalties.

Let G be the inverse of the kernel plus alpha, on all the rows. The residuals of held-out rows T are
then `solve(G[T, T], (G @ y)[T])` (An, Liu and Venkatesh, 2007). Weights scale the rows and columns
by their square roots. Where that would cost more or does not hold, each split is solved directly.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy.linalg import blas, eigh, lapack
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.preprocessing import StandardScaler

from refold.data.types import Array, Floats
from refold.models.adapter.copies import settings_key
from refold.models.adapter.many_fits import fresh_copy
from refold.shortcuts.contract import (
    KEPT_BYTES,
    Declined,
    Job,
    Shortcut,
    checked_steps,
    decline_candidates,
    steps_of,
)

_POSITIVE_KERNELS = ("linear", "rbf", "laplacian", "poly", "polynomial", "cosine", "chi2")
_MOST_INFLATION = 1e10  # of rounding errors; the bound that it is set against is seldom reached
_LEAST_WEIGHT = 1e-8  # beside the largest, since the closed form divides by the weights
_EIGH_COST = 7  # its time, in that of n³ operations of a Cholesky factorisation


class KernelRidgeShortcut(Shortcut):
    """Held-out predictions of KernelRidge."""

    name = "kernel ridge shortcut (one kernel for every penalty)"

    def __init__(self, job: Job) -> None:
        pipelines = [checked_steps(candidate, [StandardScaler]) for candidate in job.candidates]
        is_bad = [not _is_positive(steps[-1]) for steps in pipelines]
        decline_candidates(is_bad, "the kernel plus alpha is not sure to be positive definite")
        self.job, self._X, weights = job, job.columns().numeric, job.data.design.weights
        if job.is_single_precision:
            raise Declined("the features are float32, in which the model rounds otherwise")
        self._alphas = np.array([steps[-1].alpha for steps in pipelines], dtype=float)
        self._roots = np.ones(len(self._X)) if weights is None else np.sqrt(weights)
        self._kernels: dict[Hashable, list[int]] = defaultdict(list)  # the candidates of each
        for index, steps in enumerate(pipelines):
            self._kernels[tuple(settings_key(step, ["alpha"]) for step in steps)].append(index)
        if not np.isfinite(self._X).all():
            raise Declined("the features are not all finite")
        magnitudes = np.empty(len(self._alphas))
        for group in self._kernels.values():
            with np.errstate(over="ignore"):
                magnitudes[group] = self._magnitude(group)
        is_small = ~(magnitudes < _MOST_INFLATION * self._alphas)
        decline_candidates(is_small, "alpha is so small beside the kernel that rounding matters")

    def predict(self, targets: Array) -> Floats:
        job, scaled = self.job, np.asarray(targets, dtype=float).T * self._roots[:, np.newaxis]
        out = np.empty((len(targets), len(self._alphas), len(job.splits.test_rows)))
        shape = job.reference.tested.shape if job.reference else (0, 0)
        self._of_reference = np.empty((len(self._alphas), *shape))
        for group in self._kernels.values():
            is_closed = job.splits.training is None and self._has_closed_form(group)
            if is_closed and self._closed_cost(len(group)) < self._direct_cost(len(group)):
                self._from_all_rows(group, scaled, out)
            else:
                self._split_by_split(group, scaled, out)
        return out

    def predict_reference(self, candidate: int) -> Floats:
        return self._of_reference[candidate]

    def gcv_residuals(self) -> Floats:
        out, roots = np.empty((len(self._alphas), len(self._X))), self._roots
        for group in self._kernels.values():
            if not self._has_closed_form(group):
                raise Declined("it is inside a pipeline, or some weights are nearly 0")
            kernel = self._kernel(group, self._X)
            for candidate, factor, scales in self._inverses(group, kernel):
                duals = factor @ (scales * ((self.job.data.y * roots) @ factor))
                trace = np.einsum("ij,ij->j", factor, factor) @ scales
                out[candidate] = duals / roots / (trace / len(roots))
        return out

    def _has_closed_form(self, group: list[int]) -> bool:
        """A scaler makes each split a kernel of its own."""
        is_bare = len(steps_of(self.job.candidates[group[0]])) == 1
        return is_bare and (self._roots.min() / self._roots.max()) ** 2 > _LEAST_WEIGHT

    def _closed_cost(self, n_alphas: int) -> float:
        """In units of n³ operations, as is the direct cost."""
        tested = self.job.splits.sizes / len(self._X)
        return min(2 / 3 * n_alphas, _EIGH_COST) + n_alphas * np.sum(tested**2 + tested**3 / 3)

    def _direct_cost(self, n_alphas: int) -> float:
        trained = 1 - self.job.splits.sizes / len(self._X)
        return min(n_alphas / 3, _EIGH_COST) * np.sum(trained**3)

    def _from_all_rows(self, group: list[int], scaled: Floats, out: Floats) -> None:
        splits, reference, roots = self.job.splits, self.job.reference, self._roots
        kernel, rows = self._kernel(group, self._X), splits.test_rows
        to_reference = kernel[reference.rows if reference else []] * roots
        for candidate, factor, scales in self._inverses(group, kernel):
            projected = factor.T @ scaled
            residuals = (factor @ (scales[:, np.newaxis] * projected))[rows]
            if splits.sizes.max() == 1:
                residuals /= np.einsum("ij,ij,j->i", factor, factor, scales)[rows, np.newaxis]
            for split in range(len(splits) if splits.sizes.max() > 1 else 0):
                part, span = factor[splits.test(split)], splits.span(split)
                part *= np.sqrt(scales)
                residuals[span] = _solved(blas.dsyrk(1.0, part.T, trans=1), residuals[span])
            out[:, candidate] = ((scaled[rows] - residuals) / roots[rows, np.newaxis]).T
            if reference:
                # Holding rows out is the same as giving them their held-out predictions as targets.
                spans = map(splits.span, reference.splits)
                changes = np.array([residuals[span, 0] @ factor[rows[span]] for span in spans])
                duals = (scales * (projected[:, 0] - changes)) @ factor.T
                self._of_reference[candidate] = duals @ to_reference.T

    def _inverses(self, group: list[int], kernel: Floats) -> Iterator[tuple[int, Floats, Floats]]:
        """Each candidate, with F and d such that G is F diag(d) F'. The kernel is overwritten."""
        self._weigh(kernel, self._roots)
        if 2 / 3 * len(group) > _EIGH_COST:
            values, vectors = eigh(kernel.T, overwrite_a=True, check_finite=False, driver="evd")
            vectors = np.ascontiguousarray(vectors)
            yield from ((each, vectors, 1 / (values + self._alphas[each])) for each in group)
            return
        for each in group:
            lower = _cholesky(_penalised(kernel, self._alphas[each]), lower=True)
            yield each, lapack.dtrtri(lower, lower=1, overwrite_c=1)[0].T, np.ones(len(kernel))

    def _split_by_split(self, group: list[int], scaled: Floats, out: Floats) -> None:
        splits, reference, X = self.job.splits, self.job.reference, self._X
        scalers = steps_of(self.job.candidates[group[0]])[:-1]
        is_shared = not scalers and len(splits) > 2 and 8 * len(X) ** 2 <= 4 * KEPT_BYTES
        whole = self._kernel(group, X) if is_shared else None
        for split in range(len(splits)):
            train, asked, size = splits.train(split), splits.test(split), splits.sizes[split]
            if reference and split in reference:
                asked = np.concatenate([asked, reference.rows])
            trained, others = X[train], X[asked]
            for scaler in map(fresh_copy, scalers):
                trained, others = scaler.fit_transform(trained), scaler.transform(others)
            if whole is None:
                kernel, across = self._kernel(group, trained), self._kernel(group, others, trained)
            else:
                kernel, across = (whole.take(each, 0).take(train, 1) for each in (train, asked))
            self._weigh(kernel, self._roots[train])
            for candidate, duals in self._duals(group, kernel, scaled[train]):
                found = across @ (duals * self._roots[train, np.newaxis])
                out[:, candidate, splits.span(split)] = found[:size].T
                if reference and split in reference:
                    place = reference.splits.searchsorted(split)
                    self._of_reference[candidate, place] = found[size:, 0]

    def _duals(self, group: list[int], kernel: Floats, y: Floats) -> Iterator[tuple[int, Floats]]:
        if len(group) / 3 <= _EIGH_COST:
            return ((each, _solved(_penalised(kernel, self._alphas[each]), y)) for each in group)
        values, vectors = eigh(kernel.T, overwrite_a=True, check_finite=False, driver="evd")
        projected, values = vectors.T @ y, values[:, np.newaxis]
        return ((each, vectors @ (projected / (values + self._alphas[each]))) for each in group)

    def _kernel(self, group: list[int], X: Floats, others: Floats | None = None) -> Floats:
        model = steps_of(self.job.candidates[group[0]])[-1]
        settings = {name: getattr(model, name) for name in ("gamma", "degree", "coef0")}
        try:
            return pairwise_kernels(X, others, model.kernel, filter_params=True, **settings)
        except (ValueError, TypeError) as error:
            raise Declined("the kernel cannot be computed") from error

    def _weigh(self, kernel: Floats, roots: Floats) -> None:
        if self.job.data.design.weights is not None:
            kernel *= roots
            kernel *= roots[:, np.newaxis]

    def _magnitude(self, group: list[int]) -> float:
        """The kernel's trace, which bounds its eigenvalues, or more if it has errors of its own."""
        (*scalers, model), X = steps_of(self.job.candidates[group[0]]), self._X
        for scaler in map(fresh_copy, scalers):
            X = scaler.fit_transform(X)
        squares, weights = np.einsum("ij,ij->i", X, X), self._roots**2
        gamma = 1 / X.shape[1] if model.gamma is None else model.gamma
        if model.kernel == "linear":
            return weights @ squares
        if model.kernel in ("poly", "polynomial"):
            return weights @ (gamma * squares + model.coef0) ** model.degree
        # For rbf, scikit-learn gets distances as differences of squares.
        cancelled = gamma * (weights @ squares) / len(X) ** 0.5 if model.kernel == "rbf" else 0
        return max(weights.sum(), cancelled)


def gcv_residuals(job: Job) -> Floats:
    return KernelRidgeShortcut(job).gcv_residuals()


def _is_positive(model: Any) -> bool:
    alpha, gamma, degree, constant = model.alpha, model.gamma or 0, model.degree, model.coef0
    if not all(isinstance(each, Real) for each in (alpha, gamma, degree, constant)):
        return False
    if model.kernel in ("poly", "polynomial") and (
        constant < 0 or not isinstance(degree, Integral)
    ):
        return False
    return model.kernel in _POSITIVE_KERNELS and 0 < alpha < np.inf and min(gamma, degree) >= 0


def _penalised(kernel: Floats, alpha: float) -> Floats:
    """A copy with alpha added to its diagonal, in the column order that LAPACK works in."""
    matrix = kernel.copy()
    matrix.flat[:: len(matrix) + 1] += alpha
    return matrix.T


def _cholesky(matrix: Floats, lower: bool) -> Floats:
    factor, failed = lapack.dpotrf(matrix, lower=lower, overwrite_a=1)
    if failed:
        raise Declined("the kernel plus alpha is singular, or nearly")
    return factor


def _solved(matrix: Floats, right: Floats) -> Floats:
    """The solution for a positive definite matrix, whose upper triangle is read and overwritten."""
    return lapack.dpotrs(_cholesky(matrix, lower=False), right)[0]
