"""Allowing for what shuffles hide: that the residuals of some samples have a larger spread.

A robust statistic then rests on fewer units than in a shuffle, which mixes the samples, and so has
longer tails. The gap grows with the distance into the tail, and so matters most to adjusted
p-values. Here each observed statistic is lowered to the one that would be as rare in the shuffles.
That can only raise a p-value.

Without it, max-T over 200 outcomes rejects 20% of true nulls with 20 + 60 rows and an sd ratio of
3, and the cells of one test in studies/designs_terms.py up to 9%.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import chdtrc

from refold.data.choices import Adjustment
from refold.data.labels import Labels, encode
from refold.data.limits import RESAMPLES
from refold.data.types import Floats, Mask
from refold.engine.run import map_in_parts
from refold.procedures.permutation.contract import Test
from refold.procedures.permutation.regression.layout import Regressor, patterns_of
from refold.procedures.permutation.regression.projection import Projection

_MOST_CLASSES = 64  # with more distinct values, the tested columns are taken as continuous
_LEAST_PER_CLASS = 3  # and so they are with fewer units than this for each value
# The jackknife of fewer groups is cautious enough without an allowance for kurtosis. With more it
# is needed: the cell "groups + small strata" (32) rejects 7.7% without it.
_FEW_GROUPS = 30
_LEAST_SHARE = 1e-6  # of the largest variance; it keeps a covariance from being singular
# Levene's test at this level decides whether spreads differ. So where shuffles are exact for equal
# distributions, all but about this share of such data get the exact p-values.
_PLAINLY = 0.001
# A quantile's error comes from a few sorted values, so it counts for this share of the degrees of
# freedom of a mean's. At 1, max-T of medians rejects 11% in the case above.
_QUANTILE_FREEDOM = 1 / 3
_MOST_PRODUCTS = 2**23  # that einsum may store, to hand its sums to BLAS
_NOTE = "The spreads differ, which shuffles hide. The adjusted p-values are raised to allow for it."


@dataclass(frozen=True, eq=False)
class _Shuffled:
    """A regression on the units that trade residuals, each of which has one class's variance."""

    basis: Floats
    leave_out: Floats
    classes: Labels
    free: Floats  # one less each unit's leverage
    mixtures: Floats  # each class's part in the variance of each residual, as (classes, units)
    stretches: Labels | None  # of a series, between which the error is measured

    def variances(self, residuals: Floats) -> Floats:
        """Each class's variance over the largest, as (outcomes, classes)."""
        tested = self.basis[: len(self.leave_out)]
        squares = np.square(residuals - (residuals @ tested.T) @ tested)
        members = np.arange(self.classes.n_levels) == self.classes.codes[:, np.newaxis]
        variances = squares @ (members / (self.free @ members))
        largest = variances.max(axis=1, keepdims=True)
        return np.maximum(variances / np.where(largest > 0, largest, 1), _LEAST_SHARE)

    def spreads_differ(self, residuals: Floats) -> bool:
        """Levene's test, of each unit's mean absolute residual over all the outcomes.

        The units are its observations, so the outcomes may depend on each other in any way.
        """
        distances, sizes = np.abs(residuals).mean(axis=0), self.classes.sizes
        distances -= distances.mean()
        between = np.square(np.bincount(self.classes.codes, distances)) @ (1 / sizes)
        share = between / max(distances @ distances, _LEAST_SHARE**2)
        return bool(chdtrc(len(sizes) - 1, (len(distances) - 1) * share) < _PLAINLY)

    def law(self, variances: Floats) -> tuple[Floats, Floats]:
        """The law of Wald's statistic, as a multiple of Hotelling's T²: its factor and freedom.

        The freedom matches the scatter of the robust variance (Tipton and Pustejovsky, 2015). For
        two samples and nothing else it is Welch's.
        """
        rank, moves = len(self.leave_out), self.leave_out
        of_residuals = variances @ self.mixtures
        path: Any = rank < 4 or ("greedy", _MOST_PRODUCTS)
        expected = np.einsum("ou,au,bu->oab", of_residuals, moves, moves, optimize=path)
        of_classes = np.bincount(self.classes.codes, np.square(self.basis[:rank]).sum(axis=0))
        factor = variances @ of_classes / np.trace(expected, axis1=1, axis2=2)
        inverse = np.linalg.inv(expected + _LEAST_SHARE**2 * np.eye(rank))
        shares = np.einsum("oab,au,bu->ou", inverse, moves, moves, optimize=path) * of_residuals
        if self.stretches:
            scatter = np.square(_sums(shares, self.stretches)).sum(axis=1)
        else:
            scatter = np.square(shares) @ (1 / self.free)
        freedom = rank * (rank + 1) / 2 / scatter
        return factor, np.maximum(freedom, rank)


def allowing_for_spreads(
    test: Test,
    projection: Projection,
    residuals: Floats,
    samples: Sequence[Regressor],
    adjust: Adjustment | None,
    *,
    is_exact: bool,
    is_welchs: bool = False,
    is_quantile: Mask | bool = False,
) -> Test:
    """The test of a t or F, counted from values that allow for the spreads of the `samples`.

    One that `is_exact` for equal distributions changes only if it is adjusted, and the spreads
    plainly differ. `is_welchs` says that its variance is unbiased, and not the projection's.
    `is_quantile` marks the outcomes whose quantiles are compared.
    """
    layout, groups = projection.layout, projection.layout.moving_groups
    # A random sample of arrangements must estimate the p-value that trying them all would give.
    is_exact |= layout.scheme.n_arrangements <= RESAMPLES and not layout.clusters
    if (is_exact and not adjust) or not (shuffled := _shuffled(projection, samples)):
        return test
    if groups:
        residuals = _sums(residuals, groups) / np.sqrt(groups.sizes)
    differ = bool(adjust) and shuffled.spreads_differ(residuals)
    if is_exact and not differ:
        return test
    shares = np.where(differ & is_quantile, _QUANTILE_FREEDOM, 1.0)
    near, far = _lowered(test.observed, projection, shuffled, residuals, is_welchs, shares)
    near = test.observed if is_exact else near
    # Holm and BH multiply each outcome's own p-value, which must then hold far into the tail.
    own = far if differ and adjust != "maxT" else near
    statistic = replace(test.statistic, discounted=lambda for_max_t: far if for_max_t else own)
    return replace(test, statistic=statistic, notes=test.notes + (_NOTE,) * differ)


def _lowered(
    observed: Floats,
    projection: Projection,
    shuffled: _Shuffled,
    residuals: Floats,
    unbiased: bool,
    freedom_shares: Floats,
) -> Floats:
    """Each outcome's t or F, lowered: a row for one test alone, and a row for the far tail."""
    rank, variances = projection.rank, shuffled.variances(residuals)
    # The most extreme outcome tends to be one whose noisier sample seems quiet by chance. The
    # variances that are pooled over the outcomes are free of that chance.
    pooled = (variances / variances.mean(axis=1, keepdims=True)).mean(axis=0)
    variances = np.vstack([variances, pooled, np.ones(len(pooled))])
    factors, freedoms = shuffled.law(variances)
    factors = np.ones(len(factors)) if unbiased else factors
    wald = np.square(observed) if projection.length else rank * observed

    # Mixing spreads multiplies the kurtosis of the shuffled residuals.
    spreads, sizes, groups = variances, shuffled.classes.sizes, projection.layout.moving_groups
    if stretches := shuffled.stretches:  # the t sees only their sums, which even spreads out
        sizes = stretches.sizes
        spreads = _sums(variances[:, shuffled.classes.codes], stretches) / sizes
    kurtoses = sizes.sum() * (spreads**2 @ sizes) / (spreads @ sizes) ** 2
    if groups and groups.n_levels < _FEW_GROUPS and not unbiased:
        kurtoses[:] = 1

    def in_shuffles(which: slice | int) -> tuple[Floats, Floats]:
        """The value that is as rare under equal spreads, and then under mixed ones."""
        # Bartlett's approximation of a chi-square holds far into the tail.
        freedom, if_equal = (np.maximum(freedoms[it] * freedom_shares, rank) for it in (which, -1))
        chi_squared = (freedom - rank / 2) * np.log1p(wald / factors[which] / freedom)
        equal = factors[-1] * if_equal * np.expm1(chi_squared / (if_equal - rank / 2))
        # Kurtosis shortens the far tail of a t. To first order this is its term in the t's
        # Cornish-Fisher expansion (Hall, 1992); the root keeps it from overshooting on few units.
        shortening = (kurtoses[which] - 1) * np.maximum(chi_squared - rank - 2, 0) / if_equal
        return equal, equal / np.sqrt(1 + shortening)

    with np.errstate(all="ignore"):
        (alone, by_own), (_, by_pooled) = in_shuffles(slice(-2)), in_shuffles(-2)
    near = np.fmin(wald, alone)
    lowered = np.array([near, np.fmin(near, np.fmin(by_own, by_pooled))])
    return np.copysign(np.sqrt(lowered), observed) if projection.length else lowered / rank


def _sums(values: Floats, groups: Labels) -> Floats:
    return np.add.reduceat(values[:, groups.order], groups.bounds[:-1], axis=1)


def _shuffled(projection: Projection, samples: Sequence[Regressor]) -> _Shuffled | None:
    """None if the error is measured between clusters that each keep their own residuals."""
    layout, rank = projection.layout, projection.rank
    basis, leave_out, groups = projection.basis, projection.leave_out, layout.moving_groups
    stretches = layout.clusters if layout.is_series else None
    if layout.clusters is not groups and not stretches:
        return None
    patterns: Labels | None = patterns_of(samples, basis.shape[1])
    if groups and patterns:
        basis, leave_out = (_sums(it, groups) / np.sqrt(groups.sizes) for it in (basis, leave_out))
        patterns = patterns.of_each(groups)
        if np.square(basis[:rank]).sum() < rank / 2:  # what is tested varies mostly within them
            return None
    count = basis.shape[1]
    if patterns is None or patterns.n_levels > min(_MOST_CLASSES, count / _LEAST_PER_CLASS):
        patterns = encode("thirds", np.argsort(np.argsort(basis[0])) * 3 // count)

    # A residual's variance is Σ (I - H)² times the units' variances, for the hat matrix H.
    leverages, mixtures = np.square(basis).sum(axis=0), np.empty((patterns.n_levels, count))

    def fill(part: slice) -> None:
        for level in range(len(mixtures))[part]:
            is_in = patterns.codes == level
            inside = basis[:, is_in]
            np.einsum("au,au->u", inside @ inside.T @ basis, basis, out=mixtures[level])
            if absorbed := layout.absorbed:
                shares = np.bincount(absorbed.codes, is_in) / absorbed.sizes**2
                mixtures[level] += shares[absorbed.codes]

    map_in_parts(fill, len(mixtures), 4 * basis.nbytes)
    if layout.absorbed:
        leverages += 1 / layout.absorbed.sizes[layout.absorbed.codes]
    mixtures[patterns.codes, np.arange(count)] += 1 - 2 * leverages
    free = np.maximum(1 - leverages, _LEAST_SHARE)
    return _Shuffled(basis, leave_out, patterns, free, np.maximum(mixtures, 0), stretches)
