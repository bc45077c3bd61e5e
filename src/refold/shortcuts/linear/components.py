"""Least squares and ridge on principal components, for every number of them at once.

Each split's cross-products give both its components and their regression. The Cholesky factor of
the first k components is the corner of that of them all, so each coefficient is a running sum.
"""

from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from scipy.linalg import lapack
from sklearn.pipeline import Pipeline

from refold.data.types import Array, Floats
from refold.shortcuts.contract import (
    Declined,
    Elsewhere,
    Job,
    Shortcut,
    decline_candidates,
    is_among,
    steps_of,
)
from refold.shortcuts.linear.pipeline_steps import read_steps
from refold.shortcuts.linear.sums import TrainingSums
from refold.shortcuts.linear.working import plain_columns
from refold.shortcuts.prefixes.libraries import INEXACT_PCA, is_exact_pca
from refold.shortcuts.scaling import common_scaling, scaler_variances

_PCA = ("sklearn.decomposition:PCA",)  # by name, since every linear model is offered here first
_MOST_INFLATION = 1e8  # of rounding errors in the sums
_IN_DOUBT = "rounding decides which components are kept, or their coefficients"


class ComponentsShortcut(Shortcut):
    """Held-out predictions of an optional scaler, PCA, and then a linear model."""

    name = "linear shortcut (one decomposition for every number of components)"

    def __init__(self, job: Job) -> None:
        pipelines = list(map(steps_of, job.candidates))
        if not all(len(steps) > 1 and is_among(type(steps[-2]), _PCA) for steps in pipelines):
            raise Elsewhere("only some of the candidates use PCA")
        scaling = common_scaling(Pipeline(list(enumerate(steps[:-1]))) for steps in pipelines)
        self._alphas = np.array([_alpha(steps[-1]) for steps in pipelines])
        pcas, splits, columns = [steps[-2] for steps in pipelines], job.splits, job.columns()
        width, counts = columns.numeric.shape[1], splits.n_rows - splits.sizes
        if splits.training is not None:
            counts = np.array([len(splits.train(split)) for split in range(len(splits))])
        if counts.min() <= width or job.is_single_precision:
            raise Declined("PCA has no more rows than columns, or is given float32")
        shapes = [(int(count), width) for count in np.unique(counts)]
        if not all(is_exact_pca(pca, *shape) for pca in pcas for shape in shapes):
            raise Declined(INEXACT_PCA)
        if len({repr(pca.whiten) for pca in pcas}) > 1 or pcas[0].whiten not in (True, False):
            raise Declined("the candidates differ in whiten")
        sizes = [width if pca.n_components is None else pca.n_components for pca in pcas]
        is_bad = [not (isinstance(size, Integral) and 1 <= int(size) <= width) for size in sizes]
        decline_candidates(is_bad, "PCA's n_components is not a number of the columns")
        self.job, self._sizes, self._whitens = job, np.array(sizes, dtype=int), pcas[0].whiten
        self._working = plain_columns(columns, job)
        # One of PCA's solvers squares the columns before it centres them.
        self._squares_offsets = not scaling.centres and any(
            pca.svd_solver != "full" for pca in pcas
        )
        self._is_scaled = scaling.scales

    def predict(self, targets: Array) -> Floats:
        job, weights = self.job, self.job.data.design.weights
        offsets = np.mean(targets, axis=1, dtype=float)
        weightings = [None] if weights is None else [weights, None]  # PCA takes no weights
        centred, chosen = np.subtract(targets.T, offsets, order="C"), np.arange(len(job.splits))
        sums = TrainingSums(job, chosen, self._working, centred, weightings, squares=True)
        if not np.isfinite(sums.total).all():
            raise Declined("the features are not all finite")
        out = np.empty((len(targets), len(self._sizes), len(job.splits.test_rows)))
        self._offset = offsets[0]
        self._reference_fits = sums.predict(partial(self._solve, sums.total), out)
        return out + offsets[:, np.newaxis, np.newaxis]

    def predict_reference(self, candidate: int) -> Floats:
        assert self.job.reference is not None
        fits = self._reference_fits.of(self.job.reference.splits, candidate)
        return self._working.predict(fits, self.job.reference.rows) + self._offset

    def _solve(self, total: Floats, split: int, sums: Floats) -> Floats:
        """The coefficients of the working columns: (targets, candidates, columns)."""
        width, axes = self._working.width, self._axes(total[-1], split, sums[-1])
        means, centred = _centred(sums[0])
        gram, products = axes.T @ centred[:, : width - 1] @ axes, axes.T @ centred[:, width - 1 :]
        noise = total[0].diagonal()[1:] @ axes**2
        slopes = np.empty((products.shape[1], len(self._sizes), width - 1))
        for alpha in np.unique(self._alphas):
            factor, failed = lapack.dpotrf(gram + alpha * np.eye(len(gram)))
            if failed or not (factor.diagonal() ** 2 * _MOST_INFLATION > noise).all():
                raise Declined(_IN_DOUBT)
            inverse, chosen = lapack.dtrtri(factor)[0], self._alphas == alpha
            is_kept = np.arange(len(gram)) < self._sizes[chosen, np.newaxis]
            slopes[:, chosen] = ((products.T @ inverse)[:, np.newaxis] * is_kept) @ (
                axes @ inverse
            ).T
        intercepts = means[width - 1 :, np.newaxis] - slopes @ means[: width - 1]
        return np.concatenate([intercepts[..., np.newaxis], slopes], axis=2)

    def _axes(self, total: Floats, split: int, sums: Floats) -> Floats:
        """The map from the centred columns to the most components that any candidate keeps."""
        width, count = self._working.width, sums[0, 0]
        means, scatter = _centred(sums[:, :width])
        means, squares = means + self._working.shift, total.diagonal()[1:]
        units = np.ones(width - 1)
        if self._is_scaled:
            if (is_flat := scatter.diagonal() * _MOST_INFLATION < squares).any():
                values = self._working.values[np.ix_(self.job.splits.train(split), is_flat)]
                if (values != values[0]).any():
                    raise Declined("a column is nearly constant in some split, and not in all")
                scatter[is_flat] = scatter[:, is_flat] = 0  # what is there is rounding
            units = scaler_variances(means, scatter.diagonal() / count, count)
        scales = np.sqrt(units)
        values, vectors = np.linalg.eigh(scatter / np.outer(scales, scales))
        values, vectors = values[::-1], vectors[:, ::-1]
        # Components are as sure as the gap between the last that is kept and the next.
        noise = np.sum((squares + self._squares_offsets * count * means**2) / units)
        gaps = values - np.append(values[1:], 0).clip(min=0)
        decline_candidates(~(gaps[self._sizes - 1] * _MOST_INFLATION > noise), _IN_DOUBT)
        most = self._sizes.max()
        axes = vectors[:, :most] / scales[:, np.newaxis]
        return axes / np.sqrt(values[:most] / (count - 1)) if self._whitens else axes


def _centred(sums: Floats) -> tuple[Floats, Floats]:
    """The means and the centred cross-products, from sums whose first column is of ones."""
    means = sums[0, 1:] / sums[0, 0]
    return means, sums[1:, 1:] - np.outer(sums[1:, 0], means)


def _alpha(model: Any) -> float:
    steps, alpha = read_steps(model)
    # The components' singular values are within the square root of the inflation of each other.
    keeps_all = steps.tolerance**2 * _MOST_INFLATION < 0.01
    if steps.degree != 1 or steps.scaling != "none" or not (steps.intercept and keeps_all):
        raise Declined("the model after PCA has no intercept, or expands, scales or drops terms")
    return alpha
