"""A design matrix in coordinates where its cross-products are the identity, and what it implies.

It tells which combinations of coefficients a resample determines, and how their sandwich variances
are distributed. A *direction* is such a combination, given by its weights in these coordinates.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from refold.data.types import Floats, Ints, Mask
from refold.engine.run import map_in_parts
from refold.inference.variance import effective_count
from refold.models.coefficients.parameters import has_intercept, last_step
from refold.models.families import family_of
from refold.models.least_squares import decompose, triangle

SINGULAR = 1e-10  # a resample's cross-products have lost an axis whose eigenvalue is below this
UNSEEN = 1e-5  # the share of a direction that may be the error of a finite difference
_LEADING_UNITS = 60  # any smaller unit has under 1 / 60 of the variance, and counts by its mean


@dataclass(frozen=True, eq=False)
class WhitenedDesign:
    """A weighted design matrix with orthonormal columns, and the way back to the parameters."""

    rows: Floats  # (coordinates, rows), each row times the root of its weight
    to_parameters: Floats  # (parameters, coordinates)
    null: Floats  # the combinations of parameters that change no fitted value
    weights: Floats

    @classmethod
    def of(cls, design: Floats, weights: Floats | None, ridge: Floats | None = None) -> Self:
        """Whiten a design matrix.

        With `ridge`, the root of each column's penalty, it is the penalised cross-products that
        become the identity.
        """
        if weights is not None:
            design = design * np.sqrt(weights)[:, np.newaxis]
        factor = triangle(design)
        svd = decompose(factor if ridge is None else np.vstack([factor, np.diag(ridge)]))
        weights, to_parameters = np.ones(len(design)) if weights is None else weights, svd.whitening
        rows = np.empty((to_parameters.shape[1], len(design)))

        def fill(part: slice) -> None:
            np.matmul(to_parameters.T, design[part].T, out=rows[:, part])

        map_in_parts(fill, len(design), 2 * design[:1].nbytes)
        return cls(rows, to_parameters, svd.null, weights)

    @classmethod
    def of_fit(
        cls, fitted: Any, design: Floats, weights: Floats | None, ridge: Floats | None = None
    ) -> Self:
        """Whiten a model's design matrix, centred first so that large offsets lose no digits."""
        last = last_step(fitted)
        if family_of(last).has_basis or not has_intercept(last):
            return cls.of(design, weights, ridge)
        means = np.append(0.0, design[:, 1:].mean(axis=0))
        whitened = cls.of(design - means, weights, ridge)
        whitened.to_parameters[0] -= means @ whitened.to_parameters
        return whitened

    @property
    def tangled(self) -> Mask:
        """The parameters that cannot be told apart, since their columns are collinear."""
        return np.abs(self.null).max(axis=0, initial=0) > 1e-6

    def unweighted(self) -> Floats:
        """The rows without the roots of their weights, or 0 where they have no weight."""
        return self.rows / np.sqrt(np.where(self.weights > 0, self.weights, 1))

    def lost(self, rows: Ints, directions: Floats) -> Mask:
        """Which directions a resample with these rows leaves undetermined."""
        drawn = self.rows.take(rows, axis=1)
        gram = drawn @ drawn.T
        factor, failed = lapack.dpotrf(gram)
        if not failed and factor.diagonal().min() > 1e-3:
            return np.zeros(len(directions), bool)
        return lost_directions(gram, directions)

    def sharing(self, direction: Floats, unit_of_row: Ints | None) -> float:
        """The effective number of units that share a direction's variance.

        It is small for a rare level, or for a treatment that few groups received.
        """
        shares = self.weights * (direction / np.abs(direction).max() @ self.rows) ** 2
        return effective_count(shares if unit_of_row is None else np.bincount(unit_of_row, shares))


def lost_directions(grams: Floats, directions: Floats) -> Mask:
    """For each resample's whitened cross-products, the outputs that it leaves undetermined.

    `directions` is (outputs, classes, coordinates).
    """
    sizes, axes = np.linalg.eigh(grams)
    unseen = axes * (sizes < SINGULAR)[..., np.newaxis, :]
    exposure = np.abs(directions.reshape(-1, grams.shape[-1]) @ unseen)
    exposure = exposure.reshape(*grams.shape[:-2], len(directions), -1).max(axis=-1)
    return exposure > UNSEEN * np.linalg.norm(directions, axis=(1, 2))


class ScoreLaw:
    """The distribution of a variance that is estimated as the sum of the units' squared scores.

    For normal errors it is a weighted sum of chi-squares (Bell and McCaffrey, 2002). As in Imbens
    and Kolesár (2016), the errors have a random effect for each unit, so that a large group counts
    for more. Its share of the variance is not estimated, but fixed at a half, the middle of its
    range. With no such effect, the wild bootstrap's 95% interval covers about 90% where a few large
    groups stand among many small: see test_a_few_large_groups_widen_the_wild_interval.
    """

    def __init__(self, whitened: WhitenedDesign, unit_of_row: Ints) -> None:
        # These are sampling weights, so a weighted row's error is scaled by the root of its weight.
        self.roots = np.sqrt(whitened.weights)
        self.rows, self.unit_of_row = whitened.rows.T.copy(), unit_of_row
        self._shape = int(unit_of_row.max()) + 1, len(unit_of_row)
        scaled = self.rows * self.roots[:, np.newaxis]
        shared = self._by_unit(np.ones(len(scaled))) @ scaled
        # Each row's covariance with the fit's error, less half of that of its own fitted value.
        self.covariances = (scaled + shared[unit_of_row]) * self.roots[:, np.newaxis]
        self.covariances -= self.rows @ (scaled.T @ scaled + shared.T @ shared) / 2

    def _by_unit(self, factors: Floats) -> Any:
        """The sparse matrix that sums each unit's rows, each times its factor."""
        return sparse.csc_array(
            (factors, self.unit_of_row, np.arange(len(factors) + 1)), self._shape
        )

    def spectrum(self, direction: Floats, jackknife: bool) -> tuple[Floats, float]:
        """The largest chi-square weights and the total of the rest, over the true variance.

        For the `jackknife`, each score is first divided by one less its leverage.
        """
        # The estimate is the sum of the rows' targets times their loadings.
        loadings = self.rows @ (direction / np.abs(direction).max())
        # A unit's score is its part of the estimate's error, less `fitted` times the fit's error.
        by_unit = self._by_unit(loadings)
        fitted, crossed = by_unit @ self.rows, by_unit @ self.covariances
        variances = by_unit @ (loadings * self.roots**2) + (by_unit @ self.roots) ** 2
        scales = np.ones(len(variances))
        if jackknife:
            leverages = (fitted**2).sum(axis=1) / np.maximum(by_unit @ loadings, 1e-300)
            scales /= np.maximum(1 - leverages, 1e-6)
        means = scales**2 * (variances - 2 * np.einsum("ij,ij->i", fitted, crossed))
        top = np.argsort(means)[-_LEADING_UNITS:]
        part = fitted[top] @ crossed[top].T
        covariance = (np.diag(variances[top]) - part - part.T) * np.outer(scales[top], scales[top])
        rest, total = means.sum() - means[top].sum(), variances.sum()
        return np.linalg.eigvalsh(covariance).clip(0) / total, max(rest, 0.0) / total
