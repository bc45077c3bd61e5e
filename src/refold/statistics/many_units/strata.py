"""Bootstraps within strata, in which all the cells of a sample share one remainder.

A replicate needs each cell's sums S, and the covariances V that the cell's draw shows of them. Both
add up over cells. With y for a unit's features less its cell's mean, and n for the cell's size,

    V = Σ y y' - (1 / (n - 1)) Σ y_i y_j', over pairs i ≠ j of the draws.

The first part is a sum over draws, as S is. The second has a mean of 0 and no correlation with any
such sum, so for the remainder it only adds to the variance of V.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from refold.data.types import Array, Floats, Ints, Mask
from refold.engine.compile import kernel, summing_kernel
from refold.engine.streams import Stream
from refold.schemes.bootstrap import SMALL_CELL, bootknife_scaling
from refold.schemes.scheme import Draws
from refold.schemes.units import Units, bounds_of, spans
from refold.statistics.cell_sums import CellSums, products
from refold.statistics.many_units.cells import normal_stream, part_stream, split_features
from refold.statistics.many_units.exact import ExactDraws, counted_sums
from refold.statistics.many_units.law import NormalLaw, common_steps, triangular
from refold.statistics.many_units.screen import blocks_of, terms_of
from refold.statistics.many_units.split import (
    MOST_EXACT,
    NO_PAIRS,
    skewness_allowed,
    split_in_memory,
)
from refold.statistics.moments import ROUNDING
from refold.statistics.stacked import in_spans

_REPLICATES = 64  # at a time
_ATTEMPTS = 5  # each centres the cells on what the last left of them
_CAUTION = (
    0.6  # the first split is as for this share of the draws, so that one attempt usually does
)


def of_strata(
    scheme: Draws, features: Floats, pairs: Ints, drawn: Callable[[Draws, Floats], CellSums]
) -> CellSums | None:
    """Each sample's sums and their covariances. `drawn` gives those of real draws from a scheme."""
    units, knifed = scheme.units, scheme.bootknife_cells
    knifed = np.zeros(len(units.cell_sizes), bool) if knifed is None else knifed
    edges = np.searchsorted(units.sample_of_cell, np.arange(len(units.sample_sizes) + 1))
    is_whole, parts, room = np.ones(len(knifed), bool), {}, MOST_EXACT * units.count
    starts = units.cells[edges].tolist()
    everyone, *of_samples = in_spans(features, [slice(None), *map(slice, starts, starts[1:])])
    for sample, of_sample in enumerate(of_samples):
        cells = slice(edges[sample], edges[sample + 1])
        found = _split(of_sample, pairs, units.cell_sizes[cells], knifed[cells], scheme.n_wanted)
        if (room := room - (found[0].is_exact.sum() if found else of_sample.shape[1])) < 0:
            return None
        if found:
            is_whole[cells] = found[0].n_left == 0
            parts[sample] = _sums_of(*found, part_stream(scheme.stream, sample, units.count))
    whole, samples = None, np.unique(units.sample_of_cell[is_whole])
    if len(samples):
        sizes, of_cell = (
            units.cell_sizes[is_whole],
            samples.searchsorted(units.sample_of_cell[is_whole]),
        )
        few = replace(scheme, units=Units(units.noun, None, bounds_of(sizes), of_cell), n_wanted=0)
        whole = drawn(
            few, np.ascontiguousarray(everyone[:, spans(units.cells[:-1][is_whole], sizes)])
        )

    def sums(chunk: range) -> Floats:
        out = np.zeros((len(units.sample_sizes), len(everyone) + pairs.shape[1], len(chunk)))
        if whole:
            out[samples] = whole(chunk)
        for sample, part in parts.items():
            out[sample] += part(chunk)
        return out

    return sums


@dataclass(frozen=True, eq=False)
class _Centred:
    """One sample's cells, each centred on its units that are not exact."""

    features: Floats
    pairs: Ints
    sizes: Ints
    knifed: Mask
    is_exact: Mask

    @cached_property
    def cell_of_unit(self) -> Ints:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def n_left(self) -> Ints:
        """Each cell's units in the remainder."""
        return np.add.reduceat(~self.is_exact, bounds_of(self.sizes)[:-1], dtype=np.int64)

    @cached_property
    def coefficients(self) -> Floats:
        return _coefficients(self.sizes, self.knifed)

    @cached_property
    def moments(self) -> tuple[Floats, Floats]:
        """Each cell's means of the features and centred products, and the covariance of V that the
        terms do not show."""
        means = np.zeros((len(self.sizes), len(self.features) + self.pairs.shape[1]))
        unseen = np.zeros((self.pairs.shape[1],) * 2)
        is_whole = self.n_left == 0  # such a cell is centred on all its units
        members = np.flatnonzero(~self.is_exact | is_whole[self.cell_of_unit])
        counts, n_features = self.n_left + is_whole * self.sizes, len(self.features)
        bounds, blocks = bounds_of(counts), list(blocks_of(len(self.is_exact), n_features))
        # Measured from one of its values, a feature that is constant has exactly that mean.
        origins = np.ascontiguousarray(self.features[:, members[bounds[:-1]]].T)
        for block in blocks:
            _add_by_cell(self.features[:, block], block.start, members, bounds, origins, means)
        means[:, :n_features] = origins + means[:, :n_features] / counts[:, np.newaxis]
        layout = members, bounds, self.pairs, self.coefficients[2:] * ~is_whole
        found = np.zeros((n_features, n_features)), means, unseen
        for block in blocks:
            _cell_moments(self.features[:, block], block.start, *layout, *found)
        return np.ascontiguousarray(means.T), unseen

    def terms(self, units: slice | Ints) -> Floats:
        """The terms of some units but the 1, scaled to the variance that draws give them."""
        cells, first = self.cell_of_unit[units], 1 + len(self.features)
        means = self.moments[0].take(cells, axis=1)
        terms = terms_of(self.features[:, units] - means[: first - 1], self.pairs)
        terms[first:] -= means[first - 1 :]
        if self.knifed.any():
            terms[1:first] *= self.coefficients[0, cells]
            terms[first:] *= self.coefficients[1, cells]
        return terms[1:]

    def with_exact(self, units: Ints) -> "_Centred":
        """With these exact too, and all of any cell that is small or is largely exact."""
        is_exact = self.is_exact.copy()
        is_exact[units] = True
        n_exact = np.bincount(self.cell_of_unit[is_exact], minlength=len(self.sizes))
        is_whole = n_exact > MOST_EXACT * self.sizes * (self.sizes > SMALL_CELL)
        return replace(self, is_exact=is_exact | is_whole[self.cell_of_unit])


def _split(
    features: Floats, pairs: Ints, sizes: Ints, knifed: Mask, n_resamples: int
) -> tuple[_Centred, Floats] | None:
    """One sample's cells once their remainder meets the bound, and the root of its terms."""
    count, allowed = features.shape[1], skewness_allowed(n_resamples)
    cells = _Centred(features, pairs, sizes, knifed, np.zeros(count, bool))
    # Outliers go first, since each would drag its cell's mean away from all the other units.
    if not (split := split_features(features, pairs, n_resamples, _CAUTION)):
        return None
    cells = cells.with_exact(split.ids)
    for _ in range(_ATTEMPTS):
        limits = count, len(features), allowed, MOST_EXACT * count, cells.is_exact
        if not (split := split_in_memory(cells.terms, NO_PAIRS, *limits)):
            return None
        if cells.is_exact[split.ids].all():
            return cells, split.root
        cells = cells.with_exact(split.ids)
    return None


def _coefficients(sizes: Ints, knifed: Mask) -> Floats:
    """How a cell's draws vary, in terms of its sums p of products of y, as (5, cells).

    The first two scale y and the centred y y', to give the terms the covariances of S with itself
    and with V. What they leave of Cov(V_ab, V_cd) is the other three times p_abcd, p_ab p_cd, and
    p_ac p_bd + p_ad p_bc. The bootknife's are the plain bootstrap's on n - 1 units, averaged over
    the unit that is lost, by the law of total covariance.
    """
    n = np.maximum(sizes, 2.0)
    m, scaling = n - 1, bootknife_scaling(sizes, knifed)
    of_sums = np.sqrt(n / m)
    of_products = scaling * (1 - 3 / m**2 - 2 / m**3 + n**2 / m**3) / of_sums
    fourth = 1 - 4 / m**2 - 6 / m**3 - 3 / m**4 + n**2 * (n - 1 + 2 / m) / m**4
    same = 2 / m**3 - n * (m - 2) / m**3 - n**2 / m**4
    crossed = 2 / m**3 + n * (m - 2) / m**4
    seen = of_products**2
    unseen = scaling**2 * np.array([fourth, same, crossed]) + [-seen, seen / n, 0 * n]
    plain = [n**0, n**0, 0 * n, 0 * n, 1 / (n * m)]
    return np.where(knifed, [of_sums, of_products, *unseen], plain)


def _law(root: Floats, unseen: Floats, steps: Floats) -> NormalLaw:
    """The law of S and V, from the root of the terms and the covariance that V has besides."""
    root, pivots = triangular(root)
    n_features, rank = len(steps), np.count_nonzero(pivots < len(steps))
    rest = root[n_features:, rank:] @ root[n_features:, rank:].T + unseen
    sizes = np.sqrt(np.abs(np.diag(rest))) + np.finfo(float).tiny ** 0.25
    variances, axes = np.linalg.eigh(rest / np.outer(sizes, sizes))
    rest = sizes[:, np.newaxis] * axes * np.sqrt(variances * (variances > 8 * ROUNDING))
    root = np.hstack([root[:, :rank], np.vstack([np.zeros((n_features, len(rest))), rest])])
    return NormalLaw.of(root, np.append(steps, np.zeros(len(rest))), n_features)


def _sums_of(cells: _Centred, root: Floats, stream: Stream) -> Callable[[range], Floats]:
    """The sums and covariances of one sample's cells, but for those that are wholly exact."""
    (means, unseen), pairs, n_features = cells.moments, cells.pairs, len(cells.features)
    law, sizes = _law(root, unseen, common_steps(cells.features)), cells.sizes
    n_draws = sizes * (cells.n_left > 0)
    unbiasing = np.where(cells.knifed, sizes / np.maximum(sizes - 1, 1), 1.0)
    expected = np.append(means[:n_features] @ n_draws, means[n_features:] @ (n_draws * unbiasing))

    is_mixed = (cells.n_left > 0) & (cells.n_left < sizes)
    units = np.flatnonzero(cells.is_exact & is_mixed[cells.cell_of_unit])
    exact = ExactDraws(stream, (sizes - cells.n_left)[is_mixed], sizes[is_mixed], sizes[is_mixed])
    of_units, cell = cells.features[:, units], cells.cell_of_unit[units]
    centred, starts = of_units - means[:n_features, cell], bounds_of(exact.n_exact)[:-1]
    multiplied = products(centred, pairs) * sizes[cell] / (sizes[cell] - 1)
    terms = np.ascontiguousarray(np.vstack([of_units, multiplied]))
    scaled, displaced = centred / np.sqrt(sizes[cell] - 1), means[:, is_mixed]

    def sums(chunk: range) -> Floats:
        totals = exact.totals(chunk)
        normals = law.normals(normal_stream(stream), chunk)
        out = law.sums(expected[:, np.newaxis] - displaced @ totals.T, normals)
        for rows, part in exact.passes(chunk) if len(units) else ():
            counts = exact.counts(part, totals[rows])
            out[:, rows] += counted_sums(counts, terms)
            _subtract_squares(counts, scaled, np.append(starts, len(units)), pairs, out, rows.start)
        return out

    return sums


@summing_kernel
def _subtract_squares(
    counts: Array, centred: Floats, cells: Ints, pairs: Ints, out: Floats, first: int
) -> None:
    """Take the products of each cell's sums from the covariances, from replicate `first`."""
    # The loops go along the replicates, since a cell has few exact units.
    sums, counted = np.empty((len(centred), _REPLICATES)), np.zeros(_REPLICATES)
    for start in range(0, len(counts), _REPLICATES):
        part = counts[start : start + _REPLICATES]
        for cell in range(len(cells) - 1):
            sums[:] = 0.0
            for unit in range(cells[cell], cells[cell + 1]):
                for j in range(len(part)):
                    counted[j] = part[j, unit]
                for feature in range(len(centred)):
                    value = centred[feature, unit]
                    for j in range(_REPLICATES):
                        sums[feature, j] += value * counted[j]
            for pair in range(pairs.shape[1]):
                left, right = sums[pairs[0, pair]], sums[pairs[1, pair]]
                covariances = out[len(centred) + pair, first + start :]
                for j in range(len(part)):
                    covariances[j] -= left[j] * right[j]


@kernel
def _within(units: Ints, cells: Ints, first: int, count: int) -> Any:
    """Where `count` units from `first` on start and stop in `units`, and among the cells."""
    low, high = np.searchsorted(units, first), np.searchsorted(units, first + count)
    return low, high, np.searchsorted(cells, low + 1) - 1, np.searchsorted(cells, high)


@summing_kernel
def _add_by_cell(
    features: Floats, first: int, units: Ints, cells: Ints, origins: Floats, totals: Floats
) -> None:
    """Add up a block of features, from unit `first`. Cell c has `units[cells[c]:cells[c + 1]]`."""
    low, high, first_cell, stop_cell = _within(units, cells, first, features.shape[1])
    for cell in range(first_cell, stop_cell):
        for a in range(len(features)):
            total = 0.0
            for unit in units[max(cells[cell], low) : min(cells[cell + 1], high)]:
                total += features[a, unit - first] - origins[cell, a]
            totals[cell, a] += total


@summing_kernel
def _cell_moments(
    features: Floats,
    first: int,
    units: Ints,
    cells: Ints,
    pairs: Ints,
    coefficients: Floats,
    p: Floats,
    means: Floats,
    unseen: Floats,
) -> None:
    """Fill in the rest of `_Centred.moments`, likewise. `p` carries an unfinished cell's sums."""
    n_features, left, right = len(features), pairs[0], pairs[1]
    y, multiplied = np.empty(n_features), np.empty(len(left))
    low, high, first_cell, stop_cell = _within(units, cells, first, features.shape[1])
    for cell in range(first_cell, stop_cell):
        mean = means[cell]
        fourth, same, crossed = coefficients[0, cell], coefficients[1, cell], coefficients[2, cell]
        for unit in units[max(cells[cell], low) : min(cells[cell + 1], high)]:
            for a in range(n_features):
                y[a] = features[a, unit - first] - mean[a]
            for a in range(n_features):
                for b in range(n_features):
                    p[a, b] += y[a] * y[b]
            for i in range(len(left) if fourth else 0):
                multiplied[i] = y[left[i]] * y[right[i]]
            for i in range(len(left) if fourth else 0):
                for j in range(len(left)):
                    unseen[i, j] += fourth * multiplied[i] * multiplied[j]
        if cells[cell + 1] > high:
            break
        for i in range(len(left)):
            a, b = left[i], right[i]
            mean[n_features + i] = p[a, b] / (cells[cell + 1] - cells[cell])
            for j in range(len(left)):
                c, d = left[j], right[j]
                unseen[i, j] += same * p[a, b] * p[c, d]
                unseen[i, j] += crossed * (p[a, c] * p[b, d] + p[a, d] * p[b, c])
        p[:] = 0.0
