"""The distribution of a sandwich variance, which sets a coefficient's critical value."""

from typing import Any

import numpy as np
from scipy import sparse

from refold.data.types import Floats, Ints
from refold.models.coefficients.whitened import WhitenedDesign

_LEADING_UNITS = 60  # any smaller unit has under 1 / 60 of the variance, and counts by its mean


class ScoreLaw:
    """The distribution of a variance that is estimated as the sum of the units' squared scores.

    For normal errors it is a weighted sum of chi-squares (Bell and McCaffrey, 2002). As in Imbens
    and Kolesár (2016), the errors have a random effect for each unit, so that a large group counts
    for more. Its share of the variance is not estimated, but fixed at a half, the middle of its
    range.
    """

    def __init__(self, whitened: WhitenedDesign, unit_of_row: Ints) -> None:
        # These are sampling weights, so a weighted row's error is scaled by the root of its weight.
        self.roots = np.sqrt(whitened.weights)
        self.rows, self.unit_of_row = whitened.rows.T.copy(), unit_of_row
        scaled = self.rows * self.roots[:, np.newaxis]
        shared = self._by_unit(np.ones(len(scaled))) @ scaled
        # Each row's covariance with the fit's error, less half of that of its own fitted value.
        self.covariances = (scaled + shared[unit_of_row]) * self.roots[:, np.newaxis]
        self.covariances -= self.rows @ (scaled.T @ scaled + shared.T @ shared) / 2

    def _by_unit(self, factors: Floats) -> Any:
        """The sparse matrix that sums each unit's rows, each times its factor."""
        return sparse.csr_array((factors, (self.unit_of_row, np.arange(len(factors)))))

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
