"""Candidates that differ only in alpha, and what they penalise on given training rows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from refold.data.types import Floats, Ints
from refold.shortcuts.contract import Declined
from refold.shortcuts.linear.inverse import DECADES, Inverse, invert, middle_alpha, times
from refold.shortcuts.linear.pipeline_steps import PipelineSteps
from refold.shortcuts.linear.terms import Terms, independent

_FLAT = 1e-7  # a variance this far below its magnitude may be rounding alone


@dataclass(frozen=True, eq=False)
class Family:
    """Its unknowns are the coefficients of its terms, unless the working columns are mixed.

    Then `to_working` and `to_terms` take the unknowns to the coefficients of each.
    """

    terms: Terms
    recipe: PipelineSteps
    members: Ints
    alphas: Floats
    to_working: Floats | None = None
    to_terms: Floats | None = None

    @cached_property
    def used(self) -> Ints:
        used = np.flatnonzero(self.terms.degrees <= self.recipe.degree)
        return used if self.recipe.intercept else used[1:]

    @cached_property
    def is_penalised(self) -> bool:
        return bool(self.alphas[0] > 0)

    def invert(self, grams: Floats, totals: Floats) -> Inverse:
        """The inverse on some training rows, with its axes among the working columns.

        `grams` has their cross-products for the fit first and for the scaler last; `totals` has
        those of all rows.
        """
        penalty = np.zeros(len(self.used))
        if self.is_penalised or self.recipe.tolerance:
            penalty = self._penalty(grams[-1], totals[-1])
        if self.to_working is None:
            magnitudes = totals[0].diagonal()[self.used]
            inverse = invert(self._own(grams[0]), penalty, self.alphas, magnitudes)
            on_terms = axes = inverse.axes
            if len(self.used) < self.terms.width:
                axes = np.zeros((self.terms.width, len(self.used)))
                axes[self.used] = on_terms
        else:
            assert self.to_terms is not None
            gram = self.to_working.T @ grams[0] @ self.to_working
            magnitudes = np.full(len(gram), totals[0, 0, 0])
            inverse = invert(gram, times(penalty, self.to_terms), self.alphas, magnitudes)
            on_terms, axes = self.to_terms @ inverse.axes, self.to_working @ inverse.axes
        if self.recipe.tolerance:
            # Two traces bound the squared condition number of what LinearRegression is given.
            costs = penalty if penalty.ndim == 1 else penalty.diagonal()
            own = self._own(grams[0])
            spread = own.diagonal()
            if self.recipe.intercept:
                spread, costs = grams[0, 0, 0] * _moments(own)[1].diagonal()[1:], costs[1:]
            bound = (spread / costs**2).sum() * (times(penalty, on_terms) ** 2).sum()
            inverse = inverse.limited(0.5 / self.recipe.tolerance**2 / bound)
        return replace(inverse, axes=axes)

    def mixed(self, terms: Terms, totals: Floats) -> "Family":
        """The family on orthonormal working columns, with unknowns that are well determined."""
        assert terms.mixing is not None
        own, family = terms.mixing[:, self.used], replace(self, terms=terms)
        if not self.is_penalised:
            left, values, right, lengths = independent(own)
            if len(values) < len(self.used) and 0 < self.recipe.tolerance < 1e-10:
                raise Declined("LinearRegression's tol is too small for collinear terms")
            return replace(family, to_working=left, to_terms=(right / lengths).T / values)
        penalty = times(family._penalty(totals[-1], totals[-1]), np.eye(len(self.used)))
        penalty *= np.sqrt(middle_alpha(self.alphas) / totals[0, 0, 0])
        q, r = np.linalg.qr(np.vstack([own, penalty]))
        to_terms = solve_triangular(r, np.eye(len(r)), check_finite=False)
        return replace(family, to_working=q[: len(own)], to_terms=to_terms)

    def _own(self, gram: Floats) -> Floats:
        """The cross-products of the family's terms, from those of the working columns."""
        if self.terms.mixing is not None:
            own = self.terms.mixing[:, self.used]
            return own.T @ gram @ own
        return gram if len(self.used) == len(gram) else gram[np.ix_(self.used, self.used)]

    def _penalty(self, gram: Floats, total: Floats) -> Floats:
        """The map from the terms' coefficients to the penalised ones. NaN if it is in doubt."""
        costs = 1 / self.terms.units[self.used]
        costs[self.used == 0] = 0
        if not self.recipe.adapts:
            return costs
        means, covariance = _moments(self._own(gram))
        magnitudes = self._own(total).diagonal() / gram[0, 0]
        variances, forward = covariance.diagonal(), None
        if self.recipe.recentres:
            forward, backward = self._recentring(means), self._recentring(-means)
            variances = ((covariance @ backward) * backward).sum(axis=0)
            if self.recipe.products == "own" and self._has_straightened(covariance, magnitudes):
                return costs * np.nan
        deviations = np.sqrt(np.where(variances > _FLAT * magnitudes, variances, np.nan))
        # A constant's coefficient is 0 at any cost, unless a second scaler magnifies its rounding.
        if forward is None or self.recipe.products == "own" or self.recipe.scaling == "columns":
            deviations[magnitudes == 0] = 1
        if self.recipe.scaling == "terms":
            costs[1:] = deviations[1:]
        elif self.recipe.scaling == "columns":
            monomials = self.terms.monomials[1 : len(costs)]
            costs[1:] = [deviations[1:][list(monomial)].prod() for monomial in monomials]
        return costs if forward is None else times(costs, forward)

    @cached_property
    def _derivatives(self) -> Ints:
        """Rows of (term, its derivative's term, the term of the column differentiated, power)."""
        position = {self.terms.monomials[term]: index for index, term in enumerate(self.used)}
        found = []
        for monomial, term in position.items():
            for column in set(monomial):
                at = monomial.index(column)
                lower = position[monomial[:at] + monomial[at + 1 :]]
                found.append((term, lower, position[column,], monomial.count(column)))
        return np.array(found, dtype=int).reshape(-1, 4)

    def _recentring(self, means: Floats) -> Floats:
        """Takes coefficients to those of the columns less their `means`, by Taylor's series."""
        terms, lower, columns, powers = self._derivatives.T
        step, identity = np.zeros((len(means), len(means))), np.eye(len(means))
        step[lower, terms] = powers * means[columns]
        series = identity
        for order in range(self.recipe.degree, 0, -1):
            series = identity + step @ series / order
        return series

    def _has_straightened(self, covariance: Floats, magnitudes: Floats) -> bool:
        """Whether a column may be down to two values, so that Linear would drop its powers."""
        square, plain = self._derivatives[self._derivatives[:, 3] == 2, :2].T
        explained = covariance[square, plain] ** 2 / covariance[plain, plain]
        return not (covariance[square, square] - explained > _FLAT * magnitudes[square]).all()


def _moments(gram: Floats) -> tuple[Floats, Floats]:
    means = gram[0] / gram[0, 0]
    return means, gram / gram[0, 0] - np.outer(means, means)


def sort_into_families(
    terms: Terms, recipes: Sequence[tuple[PipelineSteps, float]]
) -> list[Family]:
    alphas = np.array([alpha for _, alpha in recipes])
    least = np.log10(alphas.min(where=alphas > 0, initial=np.inf))
    members = defaultdict(list)
    for index, (recipe, alpha) in enumerate(recipes):
        band = (np.log10(alpha) - least) // (DECADES + 0.5) if alpha else None
        members[recipe, band].append(index)
    return [
        Family(terms, recipe, np.array(indices), alphas[indices])
        for (recipe, _), indices in members.items()
    ]
