"""Allowing for what shuffles hide: that the residuals of some samples have a larger spread.

A robust statistic then rests on fewer units than in a shuffle, which mixes the samples, and so has
longer tails. The gap grows with the distance into the tail, and so matters most to max-T. Here each
observed statistic is lowered to the one that would be as rare if the spreads were equal. That can
only raise a p-value.

Without it, the cells of max-T in studies/designs_terms.py reject up to 17% of true nulls, and
those of one test up to 9%.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from refold.data.labels import Labels, encode
from refold.data.types import Floats
from refold.procedures.permutation.regression.layout import Regressor, patterns_of
from refold.procedures.permutation.regression.projection import Projection

_MOST_CLASSES = 64  # with more distinct values, the tested columns are taken as continuous
_LEAST_PER_CLASS = 3  # and so they are with fewer units than this for each value
# With fewer groups, allowing for kurtosis overshoots: max-T rejects 1.8% in "uneven groups" (20).
# With more it is needed: the cell "groups + small strata" (32) rejects 7.7% without it.
_FEW_GROUPS = 30
_LEAST_SHARE = 1e-6  # of the largest variance; it keeps a covariance from being singular


@dataclass(frozen=True, eq=False)
class _Shuffled:
    """A regression on the units that trade residuals, each of which has one class's variance."""

    basis: Floats
    leave_out: Floats
    classes: Labels
    free: Floats  # one less each unit's leverage
    mixtures: Floats  # each class's part in the variance of each residual, as (classes, units)

    def variances(self, residuals: Floats) -> Floats:
        """Each class's variance over the largest, as (outcomes, classes)."""
        tested = self.basis[: len(self.leave_out)]
        squares = np.square(residuals - (residuals @ tested.T) @ tested)
        members = np.arange(self.classes.n_levels) == self.classes.codes[:, np.newaxis]
        variances = squares @ (members / (self.free @ members))
        largest = variances.max(axis=1, keepdims=True)
        return np.maximum(variances / np.where(largest > 0, largest, 1), _LEAST_SHARE)

    def law(self, variances: Floats) -> tuple[Floats, Floats]:
        """The law of Wald's statistic, as a multiple of Hotelling's T²: its factor and freedom.

        The freedom matches the scatter of the robust variance (Tipton and Pustejovsky, 2015). For
        two samples and nothing else it is Welch's.
        """
        rank, moves = len(self.leave_out), self.leave_out
        of_residuals = variances @ self.mixtures
        expected = np.einsum("ou,au,bu->oab", of_residuals, moves, moves, optimize=rank < 4)
        of_classes = np.bincount(self.classes.codes, np.square(self.basis[:rank]).sum(axis=0))
        factor = variances @ of_classes / np.trace(expected, axis1=1, axis2=2)
        inverse = np.linalg.inv(expected + _LEAST_SHARE**2 * np.eye(rank))
        shares = np.einsum("oab,au,bu->ou", inverse, moves, moves, optimize=rank < 4) * of_residuals
        freedom = rank * (rank + 1) / 2 / (np.square(shares) @ (1 / self.free))
        return factor, np.maximum(freedom, rank)


def discounted(
    observed: Floats, projection: Projection, residuals: Floats, samples: Sequence[Regressor]
) -> Floats:
    """Each outcome's t or Wald's F, lowered for spreads that differ between the `samples`.

    There is a row for the outcomes' own p-values, and a row for max-T.
    """
    groups, rank = projection.layout.moving_groups, projection.rank
    shuffled = _shuffled(projection, samples)
    if shuffled is None:
        return np.array([observed, observed])
    if groups:
        residuals = _sums(residuals, groups) / np.sqrt(groups.sizes)
    variances = shuffled.variances(residuals)
    pooled = (variances / variances.mean(axis=1, keepdims=True)).mean(axis=0)
    factors, freedoms = shuffled.law(np.vstack([variances, pooled, np.ones(len(pooled))]))
    wald = np.square(observed) if projection.length else rank * observed

    def if_equal(which: slice | int, in_shuffles: float) -> Floats:
        """By Bartlett's approximation of a chi-square, which holds far into the tail."""
        freedom = freedoms[which]
        chi_squared = (freedom - rank / 2) * np.log1p(wald / factors[which] / freedom)
        with np.errstate(over="ignore"):
            return factors[-1] * in_shuffles * np.expm1(chi_squared / (in_shuffles - rank / 2))

    alone = np.minimum(if_equal(slice(-2), freedoms[-1]), wald)
    # The most extreme outcome tends to be one whose noisier sample seems quiet by chance. The
    # variances that are pooled over the outcomes are free of that chance.
    # Mixing spreads also multiplies the kurtosis of the shuffled residuals, which shortens the far
    # tail of their t as more degrees of freedom would. With 200 outcomes, 8 + 40 rows and an sd
    # ratio of 3, max-T rejects 11% if that is ignored, 2% with the whole factor and 4% with its
    # root.
    sizes = shuffled.classes.sizes
    kurtosis = sizes.sum() * (sizes @ pooled**2) / (sizes @ pooled) ** 2
    if groups and groups.n_levels < _FEW_GROUPS:
        kurtosis = 1.0
    equal = np.array([alone, np.minimum(alone, if_equal(-2, freedoms[-1] * np.sqrt(kurtosis)))])
    return np.copysign(np.sqrt(equal), observed) if projection.length else equal / rank


def _sums(values: Floats, groups: Labels) -> Floats:
    return np.add.reduceat(values[:, groups.order], groups.bounds[:-1], axis=1)


def _shuffled(projection: Projection, samples: Sequence[Regressor]) -> _Shuffled | None:
    """None if the error is measured between clusters that each keep their own residuals."""
    layout, rank = projection.layout, projection.rank
    basis, leave_out, groups = projection.basis, projection.leave_out, layout.moving_groups
    if layout.clusters is not groups:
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
    for level, mixture in enumerate(mixtures):
        is_in = patterns.codes == level
        mixture[:] = np.einsum("au,au->u", basis[:, is_in] @ basis[:, is_in].T @ basis, basis)
        if absorbed := layout.absorbed:
            mixture += (np.bincount(absorbed.codes, is_in) / absorbed.sizes**2)[absorbed.codes]
    if layout.absorbed:
        leverages += 1 / layout.absorbed.sizes[layout.absorbed.codes]
    mixtures[patterns.codes, np.arange(count)] += 1 - 2 * leverages
    free = np.maximum(1 - leverages, _LEAST_SHARE)
    return _Shuffled(basis, leave_out, patterns, free, np.maximum(mixtures, 0))
