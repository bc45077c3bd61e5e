"""The design matrix that a model's coefficients multiply, and which rows each one rests on.

Everything is in a whitened basis, where the data's own cross-products are the identity. A
*direction* is a linear combination of coefficients, given by its weights in that basis.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from refold.data.containers import is_sparse, n_rows
from refold.data.limits import STORED_VALUES
from refold.data.types import Container, Floats, Ints, Mask
from refold.inference.variance import effective_count
from refold.models.adapter.parts import is_sampler, parts
from refold.models.basis import read_columns
from refold.models.coefficients import has_intercept, last_step, parameters, penalty, transformers
from refold.models.least_squares import triangle
from refold.models.linear import Linear

SINGULAR = 1e-10  # an eigenvalue of a resample's cross-products, where the data's own are all 1
UNSEEN = 1e-5  # the share of a direction that may be the error of a finite difference
_MOST_PENALISED = 200  # terms; past this, checking a resample costs more than a sparse solver's fit
_MOST_SPARSE = 2000  # terms
_LEADING_UNITS = 60  # past these, a unit has under 2% of the variance, and counts by its mean


@dataclass(frozen=True, eq=False)
class Terms:
    rows: Floats  # (basis, rows), each times the root of its weight
    to_parameters: Floats  # (parameters, basis)
    null: Floats  # the combinations of parameters that the data cannot see
    weights: Floats

    @classmethod
    def of(cls, design: Floats, weights: Floats | None, ridge: Floats | None = None) -> "Terms":
        """With `ridge`, a root of each column's penalty, the penalised cross-products are 1."""
        if weights is not None:
            design = design * np.sqrt(weights)[:, np.newaxis]
        factor = triangle(design)
        factor = np.vstack([factor, np.diag(np.zeros(design.shape[1]) if ridge is None else ridge)])
        lengths = np.linalg.norm(factor, axis=0)
        lengths[lengths == 0] = 1
        _, sizes, axes = np.linalg.svd(factor / lengths, full_matrices=False)
        seen = sizes > 1e-11 * sizes[0]
        to_parameters = axes[seen].T / sizes[seen] / lengths[:, np.newaxis]
        weights = np.ones(len(design)) if weights is None else weights
        return cls(to_parameters.T @ design.T, to_parameters, axes[~seen], weights)

    @property
    def tangled(self) -> Mask:
        """The parameters that cannot be told apart, since their columns are collinear."""
        return np.abs(self.null).max(axis=0, initial=0) > 1e-6

    def unweighted(self) -> Floats:
        """The rows as they are, or 0 where they have no weight."""
        return self.rows / np.sqrt(np.where(self.weights > 0, self.weights, 1))

    def lost(self, rows: Ints, directions: Floats) -> Mask:
        """Which outputs these rows leave undetermined."""
        drawn = self.rows.take(rows, axis=1)
        gram = drawn @ drawn.T
        factor, failed = lapack.dpotrf(gram)
        if not failed and factor.diagonal().min() > 1e-3:
            return np.zeros(len(directions), bool)
        return lost_directions(gram, directions)

    def sharing(self, direction: Floats, unit_of_row: Ints | None) -> float:
        """How many units of equal weight would share a direction's variance: few, for a rare
        level or few treated groups."""
        shares = self.weights * (direction / np.abs(direction).max() @ self.rows) ** 2
        return effective_count(shares if unit_of_row is None else np.bincount(unit_of_row, shares))


class ScoreLaw:
    """The law of a variance that is estimated as the sum of the units' squared scores.

    For normal errors it is a weighted sum of chi-squares (Bell and McCaffrey, 2002). Half of an
    error's variance is taken as shared within its unit, so that a large group counts for more.
    """

    def __init__(self, terms: Terms, unit_of_row: Ints) -> None:
        # These are sampling weights, so a weighted row's error is scaled by the root of its weight.
        self.roots = np.sqrt(terms.weights)
        self.rows, self.unit_of_row = terms.rows.T.copy(), unit_of_row
        own = self.rows * self.roots[:, np.newaxis]
        shared = self._by_unit(np.ones(len(own))) @ own
        # Each row's covariance with the fit's error, less half of that of its own fitted value.
        self.covariances = (own + shared[unit_of_row]) * self.roots[:, np.newaxis]
        self.covariances -= self.rows @ (own.T @ own + shared.T @ shared) / 2

    def _by_unit(self, factors: Floats) -> Any:
        return sparse.csr_array((factors, (self.unit_of_row, np.arange(len(factors)))))

    def spectrum(self, direction: Floats, jackknife: bool) -> tuple[Floats, float]:
        """The largest weights and the total of the others, over the direction's true variance.

        For the `jackknife`, each score is first divided by one less its leverage.
        """
        pull = self.rows @ (direction / np.abs(direction).max())  # each row's part in the estimate
        # A unit's score is its part of the estimate's error, less `fitted` times the fit's error.
        by_unit = self._by_unit(pull)
        fitted, crossed = by_unit @ self.rows, by_unit @ self.covariances
        variances = by_unit @ (pull * self.roots**2) + (by_unit @ self.roots) ** 2
        scales = np.ones(len(variances))
        if jackknife:
            leverages = (fitted**2).sum(axis=1) / np.maximum(by_unit @ pull, 1e-300)
            scales /= np.maximum(1 - leverages, 1e-6)
        means = scales**2 * (variances - 2 * np.einsum("ij,ij->i", fitted, crossed))
        top = np.argsort(means)[-_LEADING_UNITS:]
        part = fitted[top] @ crossed[top].T
        covariance = (np.diag(variances[top]) - part - part.T) * np.outer(scales[top], scales[top])
        rest, total = means.sum() - means[top].sum(), variances.sum()
        return np.linalg.eigvalsh(covariance).clip(0) / total, max(rest, 0.0) / total


def lost_directions(grams: Floats, directions: Floats) -> Mask:
    """For each resample's whitened cross-products, the outputs that it leaves undetermined.

    `directions` is (outputs, classes, basis).
    """
    sizes, axes = np.linalg.eigh(grams)
    unseen = axes * (sizes < SINGULAR)[..., np.newaxis, :]
    exposure = np.abs(directions.reshape(-1, grams.shape[-1]) @ unseen)
    exposure = exposure.reshape(*grams.shape[:-2], len(directions), -1).max(axis=-1)
    return exposure > UNSEEN * np.linalg.norm(directions, axis=(1, 2))


def design_matrix(fitted: Any, X: Container) -> Floats | None:
    """What `parameters(fitted)` multiply, unless there are none or too many to examine."""
    last = last_step(fitted)
    # After a sampler, the coefficients rest on other rows than those of X.
    if not hasattr(last, "coef_") or any(map(is_sampler, parts(fitted))):
        return None
    count = parameters(last).shape[1]
    if penalty(last) and count - has_intercept(last) > min(_MOST_PENALISED, n_rows(X) // 2):
        return None
    for step in transformers(fitted):
        X = step.transform(X)
    if isinstance(last, Linear):
        return with_ones(last.basis_.expand(read_columns(X)))
    if is_sparse(X) and (count > _MOST_SPARSE or count * X.shape[0] > STORED_VALUES):
        return None
    try:
        terms = np.asarray(X.toarray() if is_sparse(X) else X, np.float64)
    except (TypeError, ValueError):  # the model encodes the features itself
        return None
    terms = with_ones(terms) if has_intercept(last) else terms
    return terms if terms.shape[1:] == (count,) and np.isfinite(terms).all() else None


def with_ones(terms: Floats) -> Floats:
    return np.column_stack([np.ones(len(terms)), terms])


def terms_of(fitted: Any, design: Floats, weights: Floats | None) -> Terms:
    last = last_step(fitted)
    if isinstance(last, Linear) or not has_intercept(last):
        return Terms.of(design, weights)
    means = np.append(0.0, design[:, 1:].mean(axis=0))  # centring keeps large offsets harmless
    terms = Terms.of(design - means, weights)
    terms.to_parameters[0] -= means @ terms.to_parameters
    return terms
