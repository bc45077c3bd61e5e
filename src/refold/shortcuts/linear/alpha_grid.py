"""Candidates that differ only in alpha, and what they penalise on given training rows."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from refold.data.types import Floats, Ints
from refold.models.terms import Terms
from refold.shortcuts.contract import Declined
from refold.shortcuts.linear.inverse import DECADES, Inverse, invert, middle_alpha, times
from refold.shortcuts.linear.pipeline_steps import PipelineSteps
from refold.shortcuts.linear.working import WorkingColumns, decompose_or_decline

_FLAT = 1e-7  # a variance this far below its magnitude may be rounding alone


@dataclass(frozen=True, eq=False)
class AlphaGrid:
    """The candidates that differ only in alpha, and so share each factorisation.

    The unknowns of their equations are the coefficients of their terms. On orthonormal working
    columns there are other unknowns, which `to_working` and `to_terms` turn into coefficients.
    """

    working: WorkingColumns
    steps: PipelineSteps
    members: Ints  # positions among the job's candidates
    alphas: Floats  # all positive, or all 0
    to_working: Floats | None = None
    to_terms: Floats | None = None

    @cached_property
    def terms(self) -> Terms:
        return self.working.basis.up_to(self.steps.degree).terms

    @cached_property
    def used(self) -> Ints:
        """The positions of its terms, and of any intercept, among all the candidates'."""
        used = np.flatnonzero(self.working.degrees <= self.steps.degree)
        return used if self.steps.intercept else used[1:]

    def invert(self, grams: Floats, totals: Floats) -> Inverse:
        """The inverse on some training rows, with its axes among the working columns.

        `grams` has their cross-products for the fit first and for the scaler last; `totals` has
        those of all rows.
        """
        penalty = np.zeros(len(self.used))
        if self.alphas[0] or self.steps.tolerance:
            penalty = self._penalty(grams[-1], totals[-1])
        if self.to_working is None:
            magnitudes = totals[0].diagonal()[self.used]
            inverse = invert(self._on_terms(grams[0]), penalty, self.alphas, magnitudes)
            on_terms = axes = inverse.axes
            if len(self.used) < self.working.width:
                axes = np.zeros((self.working.width, len(self.used)))
                axes[self.used] = on_terms
        else:
            assert self.to_terms is not None
            gram = self.to_working.T @ grams[0] @ self.to_working
            magnitudes = np.full(len(gram), totals[0, 0, 0])
            inverse = invert(gram, times(penalty, self.to_terms), self.alphas, magnitudes)
            on_terms, axes = self.to_terms @ inverse.axes, self.to_working @ inverse.axes
        if self.steps.tolerance:
            bound = self._squared_condition(grams[0], penalty, on_terms)
            inverse.limit(0.5 / self.steps.tolerance**2 / bound)
        inverse.axes = axes
        return inverse

    def _squared_condition(self, gram: Floats, penalty: Floats, axes: Floats) -> float:
        """A bound on the squared condition number of the features that LinearRegression is given.

        It is the trace of their cross-products times the trace of the inverse.
        """
        costs = penalty if penalty.ndim == 1 else penalty.diagonal()
        products = self._on_terms(gram)
        squares = products.diagonal()
        if self.steps.intercept:
            squares, costs = gram[0, 0] * _moments(products)[1].diagonal()[1:], costs[1:]
        return (squares / costs**2).sum() * (times(penalty, axes) ** 2).sum()

    def on_orthonormal(self, working: WorkingColumns, totals: Floats) -> "AlphaGrid":
        """The grid on orthonormal working columns, with unknowns that are well determined."""
        assert working.mixing is not None
        mixing, grid = working.mixing[:, self.used], replace(self, working=working)
        if not self.alphas[0]:
            svd = decompose_or_decline(mixing)
            if svd.is_collinear and 0 < self.steps.tolerance < 1e-10:
                raise Declined("LinearRegression's tol is too small for collinear terms")
            return replace(grid, to_working=svd.left, to_terms=svd.whitening)
        penalty = times(grid._penalty(totals[-1], totals[-1]), np.eye(len(self.used)))
        penalty *= np.sqrt(middle_alpha(self.alphas) / totals[0, 0, 0])
        q, r = np.linalg.qr(np.vstack([mixing, penalty]))
        to_terms = solve_triangular(r, np.eye(len(r)), check_finite=False)
        return replace(grid, to_working=q[: len(mixing)], to_terms=to_terms)

    def _on_terms(self, gram: Floats) -> Floats:
        """The cross-products of the grid's terms, from those of the working columns."""
        if self.working.mixing is not None:
            mixing = self.working.mixing[:, self.used]
            return mixing.T @ gram @ mixing
        return gram if len(self.used) == len(gram) else gram[np.ix_(self.used, self.used)]

    def _penalty(self, gram: Floats, total: Floats) -> Floats:
        """The map from the terms' coefficients to the penalised ones. NaN if it is in doubt."""
        costs = 1 / self.working.units[self.used]
        costs[self.used == 0] = 0
        if not self.steps.adapts:
            return costs
        means, covariance = _moments(self._on_terms(gram))
        magnitudes = self._on_terms(total).diagonal() / gram[0, 0]
        variances, forward, is_powers = covariance.diagonal(), None, self.steps.products == "powers"
        if self.steps.recentres:
            # Maps of coefficients to those of the terms about these rows' means, and back.
            forward = self.terms.shifted(np.eye(len(means)), means[self._plain_terms]).T
            backward = forward * self._signs
            variances = ((covariance @ backward) * backward).sum(axis=0)
            if is_powers and self._may_lose_powers(covariance, magnitudes):
                return costs * np.nan
        deviations = np.sqrt(np.where(variances > _FLAT * magnitudes, variances, np.nan))
        # A constant's coefficient is 0 at any cost, unless a second scaler magnifies its rounding.
        if forward is None or is_powers or self.steps.scaling == "columns":
            deviations[magnitudes == 0] = 1
        if self.steps.scaling == "terms":
            costs[1:] = deviations[1:]
        elif self.steps.scaling == "columns":
            costs[1:] = self.terms.at(deviations[self._plain_terms])
        return costs if forward is None else times(costs, forward)

    @cached_property
    def _plain_terms(self) -> Ints:
        """For each encoded column, the position in `used` of its term of degree 1."""
        positions = np.flatnonzero(self.terms.degrees == 1)
        return 1 + positions[np.argsort(self.terms.first_columns[positions])]

    @cached_property
    def _signs(self) -> Floats:
        """Reversing a shift negates its map's entries between terms an odd degree apart."""
        signs = (-1.0) ** self.working.degrees[self.used]
        return np.outer(signs, signs)

    def _may_lose_powers(self, covariance: Floats, magnitudes: Floats) -> bool:
        """Whether a column may be down to two values, so that Linear would drop its powers."""
        plain, square = 1 + self.terms.derivatives[:2, self.terms.derivatives[3] == 2]
        explained = covariance[square, plain] ** 2 / covariance[plain, plain]
        return not (covariance[square, square] - explained > _FLAT * magnitudes[square]).all()


def _moments(gram: Floats) -> tuple[Floats, Floats]:
    """The means and covariances of the columns, from cross-products with the intercept first."""
    means = gram[0] / gram[0, 0]
    return means, gram / gram[0, 0] - np.outer(means, means)


def sort_into_grids(
    working: WorkingColumns, all_steps: Sequence[PipelineSteps], alphas: Floats
) -> list[AlphaGrid]:
    """Group the candidates, given as their steps and alphas. Distant alphas are kept apart."""
    logs = [math.log10(alpha) if alpha else math.inf for alpha in alphas.tolist()]
    members, least = defaultdict(list), min(logs)
    for index, (steps, log) in enumerate(zip(all_steps, logs, strict=True)):
        members[steps, (log - least) // (DECADES + 0.5) if log < math.inf else None].append(index)
    return [AlphaGrid(working, key[0], np.array(at), alphas[at]) for key, at in members.items()]
