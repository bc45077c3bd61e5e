"""A design matrix in coordinates where its cross-products are the identity.

A *direction* is a linear combination of coefficients, given by its weights in these coordinates.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import lapack

from refold.data.types import Floats, Ints, Mask
from refold.inference.variance import effective_count
from refold.models.coefficients.parameters import has_intercept
from refold.models.coefficients.pipeline import last_step
from refold.models.families import family_of
from refold.models.least_squares import decompose, triangle

SINGULAR = 1e-10  # a resample's cross-products have lost an axis whose eigenvalue is below this
UNSEEN = 1e-5  # the share of a direction that may be the error of a finite difference


@dataclass(frozen=True, eq=False)
class WhitenedDesign:
    """A weighted design matrix with orthonormal columns, and the way back to the parameters."""

    rows: Floats  # (coordinates, rows), each row times the root of its weight
    to_parameters: Floats  # (parameters, coordinates)
    null: Floats  # the combinations of parameters that change no fitted value
    weights: Floats

    @classmethod
    def of(
        cls, design: Floats, weights: Floats | None, ridge: Floats | None = None
    ) -> "WhitenedDesign":
        """Whiten a design matrix.

        With `ridge`, the root of each column's penalty, it is the penalised cross-products that
        become the identity.
        """
        if weights is not None:
            design = design * np.sqrt(weights)[:, np.newaxis]
        factor = triangle(design)
        svd = decompose(factor if ridge is None else np.vstack([factor, np.diag(ridge)]))
        weights, to_parameters = np.ones(len(design)) if weights is None else weights, svd.whitening
        return cls(to_parameters.T @ design.T, to_parameters, svd.null, weights)

    @classmethod
    def of_fit(cls, fitted: Any, design: Floats, weights: Floats | None) -> "WhitenedDesign":
        """Whiten a model's design matrix, centred first so that large offsets lose no digits."""
        last = last_step(fitted)
        if family_of(last).has_basis or not has_intercept(last):
            return cls.of(design, weights)
        means = np.append(0.0, design[:, 1:].mean(axis=0))
        whitened = cls.of(design - means, weights)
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
