"""A split's terms as the penalty sees them, and the fits that are made of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.linalg.lapack import dpstrf

from refold.data.types import Floats, Ints, Mask
from refold.engine.compile import summing_kernel
from refold.shortcuts.iterative import Scaling
from refold.shortcuts.lasso.features import AskedRows, SplitFeatures
from refold.shortcuts.lasso.grid import PenaltyGrid
from refold.shortcuts.lasso.solver import COLLINEAR, Path
from refold.shortcuts.scaling import scaler_variances

FLAT = 1e-7  # a variance this far below the total's squares has lost too much in the subtraction
_EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True, eq=False)
class ScaledTerms:
    """Term 0 is `constant`, and term j is `(column j - 1, less centres[j]) * gains[j]`."""

    constant: float
    centres: Floats
    gains: Floats

    def at(self, values: AskedRows, chosen: Ints) -> Floats:
        """Some terms, of which the first is term 0, for rows of the features: (terms, rows)."""
        terms = (values.columns(chosen - 1) - self.centres[chosen]) * self.gains[chosen]
        terms[:, 0] = self.constant
        return terms.T


@dataclass(frozen=True, eq=False)
class Training:
    """The terms of the training rows, as (terms, rows); or their cross-products."""

    terms: ScaledTerms
    matrix: Floats
    is_gram: bool = False

    @classmethod
    def of_rows(
        cls, features: SplitFeatures, shares: Floats, roots: Floats, grid: PenaltyGrid, how: Scaling
    ) -> "Training":
        """Each row is multiplied by its root. A free intercept lets `shares` centre the terms."""
        values = features.by_column().view()
        values.flags.writeable = False  # so that frames and arrays share one compiled kernel
        matrix = np.empty((1 + len(values), len(roots)))
        centres, gains = np.zeros((2, len(matrix)))
        if not grid.has_free_intercept:
            shares = np.full(len(roots), how.centres / len(roots))
        places = features.places.astype(np.uint64)  # so that no index is checked for its sign
        _standardise(values, places, shares, roots, how.scales, matrix[1:], centres[1:], gains[1:])
        matrix[0] = grid.constant * roots
        return cls(ScaledTerms(grid.constant, centres, gains), matrix)

    @classmethod
    def of_sums(
        cls, grams: Floats, totals: Floats, shift: Floats, how: Scaling
    ) -> "Training | None":
        """From the cross-products of 1 and the shifted columns, if they are accurate enough.

        `grams` has those of the fit first and of the scaler last; `totals` has those of all rows.
        """
        counts = grams[:, 0, :1]
        means = grams[:, 0] / counts
        variances = grams.diagonal(axis1=1, axis2=2) / counts - means**2
        least = FLAT * totals.diagonal(axis1=1, axis2=2) / counts
        if not ((variances >= least)[:, 1:].all() and (counts > FLAT * totals[:, 0, :1]).all()):
            return None
        centres, gains = means[0] + np.append(0, shift), np.ones(means.shape[1])
        gram = grams[0] / counts[0] - np.outer(means[0], means[0])
        if how.scales:
            gains[1:] = scaler_variances(centres[1:], variances[-1, 1:], counts[-1, 0]) ** -0.5
            gram *= np.outer(gains, gains)
        gram[0, 0] = 1
        return cls(ScaledTerms(1.0, centres, gains), gram, is_gram=True)

    def as_gram(self) -> "Training":
        return replace(self, matrix=self.matrix @ self.matrix.T, is_gram=True)

    def cross_products(self, chosen: Ints) -> Floats:
        if self.is_gram:
            return self.matrix[np.ix_(chosen, chosen)]
        rows = self.matrix[chosen]
        return rows @ rows.T


@dataclass(frozen=True, eq=False)
class PathFits:
    """Every candidate's coefficients for one split and target. They are NaN where in doubt."""

    terms: ScaledTerms
    used: Ints
    coefficients: Floats  # (candidates, outputs, used)

    @classmethod
    def of(
        cls,
        training: Training,
        grid: PenaltyGrid,
        paths: Sequence[Sequence[Path]],  # for each of the grid's, a path for each output
        asked: AskedRows | None,  # None if the coefficients themselves are wanted
    ) -> "PathFits":
        """Put the paths together. A minimum is in doubt if another would predict otherwise."""
        used = np.unique(np.concatenate([path.terms for outputs in paths for path in outputs]))
        coefficients = np.full((len(grid.models), len(paths[0]), len(used)), np.nan)
        for penalties, outputs in zip(grid.paths, paths, strict=True):
            members = penalties.members
            table = np.zeros((len(outputs), len(used), len(members)))
            for of_output, path in zip(table, outputs, strict=True):
                of_output[used.searchsorted(path.terms)] = path.coefficients
            coefficients[members] = table.transpose(2, 0, 1)
            tied = np.flatnonzero(outputs[0].is_tied)
            if asked is None:
                coefficients[members[tied]] = np.nan
            elif len(tied):
                on_edge = np.zeros((len(used), len(tied)), dtype=bool)
                for path in outputs:
                    on_edge[used.searchsorted(path.terms)] |= path.on_edge[:, tied]
                others = cache(lambda: training.terms.at(asked, used))
                is_open = _are_open(training.cross_products(used), others, on_edge)
                coefficients[members[tied[is_open]]] = np.nan
        return cls(training.terms, used, coefficients)

    @property
    def in_doubt(self) -> Mask:
        return np.isnan(self.coefficients.sum(axis=(1, 2)))

    def only(self, candidate: int) -> "PathFits":
        return replace(self, coefficients=self.coefficients[candidate : candidate + 1])

    def linear(self, values: AskedRows) -> Floats:
        """The linear predictors of these rows, as (candidates, outputs, rows)."""
        flat = self.coefficients.reshape(-1, len(self.used)) @ self.terms.at(values, self.used)
        return flat.reshape(*self.coefficients.shape[:2], -1)

    def about(self, shift: Floats) -> Floats:
        """Each candidate's and output's intercept and slopes, for the columns less `shift`."""
        used, found = self.used[1:], self.coefficients
        slopes = found[..., 1:] * self.terms.gains[used]
        table = np.zeros((*found.shape[:2], 1 + len(shift)))
        table[..., slice(1, None) if len(used) == len(shift) else used] = slopes
        table[..., 0] = found[..., 0] * self.terms.constant
        table[..., 0] += slopes @ (shift[used - 1] - self.terms.centres[used])
        return table


def _are_open(trained: Floats, asked: Callable[[], Floats], on_edge: Mask) -> Mask:
    """For each set of terms, whether they are collinear in training but not on the asked rows.

    Then the minimum is not unique, and the predictions depend on which one a solver finds.
    """
    chosen = np.flatnonzero(on_edge.any(axis=1) & (trained.diagonal() > 0))
    lengths = np.sqrt(trained.diagonal()[chosen])
    inside = trained[np.ix_(chosen, chosen)] / np.outer(lengths, lengths)
    is_open = len(chosen) > 0 and (inner := rank(inside)) < len(chosen)
    if is_open:
        others = asked()[chosen] / lengths[:, np.newaxis]
        outside = others @ others.T
        is_open = inner < rank(inside + outside / (outside.diagonal().mean() or 1))
    if not is_open or on_edge.shape[1] == 1:  # what holds for the sets together holds for each
        return np.full(on_edge.shape[1], is_open)
    halves = np.array_split(on_edge, 2, axis=1)
    return np.concatenate([_are_open(trained, asked, half) for half in halves])


def rank(gram: Floats) -> int:
    """That of cross-products whose diagonal is about 1."""
    return int(dpstrf(gram, tol=COLLINEAR)[2])


@summing_kernel
def _standardise(
    by_column: Floats,
    places: Ints,
    shares: Floats,
    roots: Floats,
    scales: bool,
    out: Floats,
    centres: Floats,
    gains: Floats,
) -> None:
    """Gather, centre and scale each column. A scaler's moments take no notice of weights."""
    count, total_share = len(places), 0.0
    for row in range(count):
        total_share += shares[row]
    for column in range(len(by_column)):
        # Measuring from one of the values makes a constant exactly 0.
        first, total, centre = by_column[column, places[0]], 0.0, 0.0
        for row in range(count):
            out[column, row] = by_column[column, places[row]] - first
        for row in range(count):
            total += out[column, row]
            centre += shares[row] * out[column, row]
        mean, variance = total / count, 0.0
        for row in range(count if scales else 0):
            variance += (out[column, row] - mean) ** 2 / count
        # StandardScaler leaves a column alone if its variance could be rounding.
        varies = variance > (count * (first + mean) * _EPSILON) ** 2
        gain, centre = 1 / np.sqrt(variance) if varies else 1.0, centre if total_share else -first
        for row in range(count):
            out[column, row] = (out[column, row] - centre) * gain * roots[row]
        centres[column], gains[column] = first + centre, gain
