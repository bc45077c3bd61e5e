"""Each replicate's sums of features, by whichever route suits the scheme and the data.

Features are (features, units), and may be sparse. `pairs` is (2, pairs): the features whose sums'
covariance the delta method needs. Asking for covariances never changes the sums.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, cast

import numpy as np

from refold.data.containers import is_sparse
from refold.data.records import record
from refold.data.types import Array, Floats, Ints
from refold.engine.run import batches, map_over_columns
from refold.schemes.blocks import BlockScheme
from refold.schemes.bootstrap import bootknife_scaling
from refold.schemes.jackknife import Jackknife
from refold.schemes.permutation import Arrangements
from refold.schemes.scheme import Draws, Scheme
from refold.schemes.units import Units
from refold.statistics import cell_sums
from refold.statistics.cell_sums import CellSums
from refold.statistics.kernels.sums import block_sums, doubled_prefixes, scatters
from refold.statistics.many_units import blocks, cells, shuffles, split, strata
from refold.statistics.moments import ROUNDING

_MANY_FEATURES = 4  # from here a matrix product beats gathering
_CACHE_BYTES = 2**20  # past this, gathering waits on memory for every feature
_FEW_CATEGORIES = 64  # up to here, exact counts cost no more than a normal remainder
# With less of a feature's squares than this inside the cells, a variance loses half its digits.
_LEAST_WITHIN = 1e-8


@record
class Totals:
    """The sums in a chunk of replicates, for each sample that has separate units."""

    sizes: Array  # (samples, 1 or replicates): the number of units
    sums: Floats  # (samples, features, replicates)
    covariances: Floats  # (samples, pairs, replicates)
    expansion: Floats | None = None  # (samples, 1 or replicates): scales a `sum` to a set size

    @classmethod
    def joined(cls, parts: Sequence["Totals"]) -> "Totals":
        """Those of consecutive chunks, as one."""

        def field(name: str) -> Any:
            each = [(getattr(part, name), part.sums.shape[2]) for part in parts]
            whole = [it if it.shape[-1] == count else it.repeat(count, -1) for it, count in each]
            return np.concatenate(whole, axis=-1)

        expansion = None if parts[0].expansion is None else field("expansion")
        return cls(field("sizes"), field("sums"), field("covariances"), expansion)


TotalsOf = Callable[[range], Totals]


@record
class SumRoute:
    """One way to compute the totals of any chunk of replicates."""

    totals: TotalsOf
    item_bytes: int  # the working memory of one replicate
    name: str  # for a result's `path`
    passing_bytes: int = 0  # the part of that memory which is reused from one pass to the next


def sum_route(
    scheme: Scheme, features: Floats, pairs: Ints, *, errors: bool, any_draws: bool = False
) -> SumRoute:
    """The fastest route for this scheme and these features. Only `errors` asks for covariances.

    With `any_draws`, the sums need follow only the law of the scheme, and not its very picks.
    If the scheme also says how many are wanted, they may do so to within their Monte Carlo error.
    """
    if scheme.is_jackknife:
        return _by_subtraction(cast(Jackknife, scheme), features)
    if pairs.size and (origins := origins_of_cells(scheme, features)) is not None:
        centred = features - origins.repeat(scheme.units.cell_sizes, axis=1)
        inner = sum_route(scheme, centred, pairs, errors=errors, any_draws=any_draws)
        return _shifted(inner, _by_sample(scheme.units, (origins * scheme.units.cell_sizes).T))
    # The choice goes by all the pairs, wanted or not, so that `errors` cannot change the sums.
    units, n_features, n_pairs = scheme.units, features.shape[0], pairs.shape[1]
    n_cells = len(units.cell_sizes)
    results_bytes = 32 * (n_features + n_pairs) * n_cells
    wanted = pairs if errors else pairs[:, :0].copy()

    def route(sums: CellSums, draws_bytes: int, name: str) -> SumRoute:
        totals = _pooled(scheme, sums, features, wanted)
        passing_bytes = 0 if scheme.leaves_out else draws_bytes  # `kept` is for a whole chunk
        return SumRoute(totals, results_bytes + draws_bytes, name, passing_bytes)

    def by_categories(limit: float) -> SumRoute | None:
        is_possible = scheme.is_multinomial and not is_sparse(features)
        few = is_possible and cell_sums.few_categories(units, features, limit)
        if not few:
            return None
        sums = cell_sums.by_multinomial(cast(Draws, scheme), few, wanted)
        return route(sums, 16 * max(len(shares) for _, shares in few), "multinomial counts")

    n_terms = 1 + n_features + n_pairs
    if any_draws and split.pays(units.count, n_terms, scheme.n_wanted, is_sparse(features)):
        found = by_categories(_FEW_CATEGORIES) or by_remainder(scheme, features, pairs, errors)
        if found:
            return found
    if is_sparse(features):
        sums = cell_sums.by_sparse_product(scheme, features, wanted)
        return route(sums, 2 * units.count, "counts × columns")
    if scheme.block_length:
        return _by_prefixes(cast(BlockScheme, scheme), features, wanted, results_bytes)
    if any_draws and (found := by_categories(np.inf)):
        return found
    is_few = (n_features > 1 or scheme.is_identity) and n_features <= max(16, units.count // 20_000)
    is_tall = features.nbytes > _CACHE_BYTES and is_few
    if is_tall and (scheme.with_replacement or scheme.is_identity) and not scheme.leaves_out:
        sums = cell_sums.by_weighing(scheme, features, wanted)
        return route(sums, 8 * units.count, "counts × columns")
    stored_bytes = 8 * (n_features + n_pairs) * units.count
    products_fit = n_pairs <= n_features or stored_bytes <= cell_sums.PRODUCTS_BYTES
    is_wide = n_features >= _MANY_FEATURES and n_cells <= max(8, units.count // 200)
    # Gathering cannot skip the places that a scheme leaves out.
    if scheme.leaves_out or (is_wide and products_fit and not scheme.is_identity):
        sums = cell_sums.by_matrix_product(scheme, features, wanted)
        return route(sums, 12 * scheme.population.count, "counts × columns")
    return route(cell_sums.by_gathering(scheme, features, wanted), 2 * units.count, "gathered sums")


def origins_of_cells(scheme: Scheme, features: Floats) -> Floats | None:
    """Values to measure each cell's features from, if strata lie too far apart to share one."""
    units = scheme.units
    keeps_cells = (scheme.is_identity or scheme.with_replacement) and not scheme.leaves_out
    if not (units.are_stratified and keeps_cells) or is_sparse(features):
        return None
    origins, is_far = features[:, units.cells[:-1]], np.zeros(len(features), bool)
    for row, (values, of_cells) in enumerate(zip(features, origins, strict=True)):
        within = values - of_cells.repeat(units.cell_sizes)
        is_far[row] = 0 < within @ within < _LEAST_WITHIN * (values @ values)
    return origins * is_far[:, np.newaxis] if is_far.any() else None


def _shifted(route: SumRoute, shifts: Floats) -> SumRoute:
    """The route with constants, as (samples, features), added to its sums."""

    def totals(chunk: range) -> Totals:
        found = route.totals(chunk)
        return replace(found, sums=found.sums + shifts[..., np.newaxis])

    return replace(route, totals=totals)


def covariances(sizes: Array, found: Floats, pairs: Ints) -> Floats:
    """The covariance of each cell's sums, which `found` has before the sums of their products.

    One unit alone shows none.
    """
    out = np.empty((len(found), pairs.shape[1], found.shape[2]))
    if pairs.size:
        scatters(sizes.astype(float, order="C"), np.ascontiguousarray(found), pairs, ROUNDING, out)
    return out


def _pooled(scheme: Scheme, sums_of: CellSums, features: Floats, pairs: Ints) -> TotalsOf:
    """A function that adds up the cells' sums and covariances within each sample."""
    units, n_features = scheme.units, features.shape[0]
    full_sizes = (units.sample_sizes if scheme.relabels else units.cell_sizes)[:, np.newaxis]
    correction = _bootknife_correction(scheme, features, pairs) if pairs.size else None

    def totals(chunk: range) -> Totals:
        found, kept, sizes = sums_of(chunk), scheme.kept(chunk), full_sizes
        if kept is not None:
            sizes = np.add.reduceat(kept.T, units.cells[:-1], dtype=np.int64)
        sums, spread = found[:, :n_features], covariances(sizes, found, pairs)
        if correction is not None:
            spread *= correction[0]
            spread += correction[1]
        if len(found) == len(units.sample_sizes):  # its sums are by sample already
            return Totals(sizes, sums, spread)
        return Totals(_by_sample(units, sizes), _by_sample(units, sums), _by_sample(units, spread))

    return totals


def _bootknife_correction(scheme: Scheme, features: Floats, pairs: Ints) -> list[Floats] | None:
    """A factor and a shift for each cell, which undo the bias of the covariances within a draw.

    A draw from n - 1 of a cell's units shows 1 / (n - 1) too little of the cell's covariance. Most
    cells are scaled up. The smallest often show none, so their lost part is taken from the data.
    """
    units, knifed = scheme.units, scheme.bootknife_cells
    if knifed is None:
        return None
    sizes, cell_of_unit = units.cell_sizes, units.each(np.arange(len(units.cell_sizes)))
    parts = [features, *cell_sums.products_in_parts(features, pairs)]
    found = np.concatenate([_by_key(part, cell_of_unit) for part in parts]).T[..., np.newaxis]
    of_data = covariances(sizes[:, np.newaxis], found, pairs)
    factor = bootknife_scaling(sizes, knifed)
    lost_share = (knifed & (factor == 1)) / np.maximum(sizes - 1, 1)
    return [factor.reshape(-1, 1, 1), of_data * lost_share.reshape(-1, 1, 1)]


def by_remainder(scheme: Scheme, features: Any, pairs: Ints, errors: bool) -> SumRoute | None:
    """The route for very many units, if it can be promised for this scheme and these features.

    Those may be `Stacked`, if the units are drawn one by one.
    """
    units, n_features, arranged = scheme.units, features.shape[0], cast(Arrangements, scheme)
    is_of_units = scheme.is_multinomial or scheme.bootknife_cells is not None

    def drawn(few: Scheme, of_few: Floats) -> CellSums:
        real = sum_route(few, of_few, pairs, errors=True)

        def sums(chunk: range) -> Floats:
            parts = map(real.totals, batches(chunk, real.item_bytes, 8))
            return np.concatenate([np.hstack([it.sums, it.covariances]) for it in parts], axis=2)

        return sums

    sums_of, has_products = None, True  # if not, it gives the covariances themselves
    if scheme.shuffles_all:
        sums_of = shuffles.of_labels(arranged, features, pairs)
    elif scheme.flips_signs:
        sums_of = shuffles.of_signs(arranged, features, pairs)
    elif scheme.block_length:
        sums_of, has_products = blocks.of_blocks(cast(BlockScheme, scheme), features, pairs), False
    elif scheme.is_multinomial and not units.are_stratified:
        sums_of = cells.of_units(cast(Draws, scheme), features, pairs)
    elif is_of_units:
        sums_of, has_products = strata.of_strata(cast(Draws, scheme), features, pairs, drawn), False
    if sums_of is None:
        return None
    sizes, wanted = units.sample_sizes[:, np.newaxis], pairs if errors else pairs[:, :0]

    def totals(chunk: range) -> Totals:
        found = sums_of(chunk)
        if scheme.block_length:
            found = _by_sample(units, found)
        sums, spread = found[:, :n_features], found[:, n_features : n_features + wanted.shape[1]]
        spread = covariances(sizes, found, wanted) if has_products else spread
        return Totals(sizes, sums, spread)

    # The exact units of a stratified sample can lie in a thousand cells, each with its own total.
    totals_bytes = 16 * min(len(units.cell_sizes), 1000)
    item_bytes = 32 * (n_features + pairs.shape[1]) * len(sizes) + totals_bytes
    return SumRoute(totals, item_bytes, split.PATH)


def _by_prefixes(scheme: BlockScheme, features: Floats, pairs: Ints, item_bytes: int) -> SumRoute:
    """The route for blocks, each of whose sums is a difference of two running sums."""
    units, n_features, draws_bytes = scheme.units, len(features), 8 * int(scheme.slots[-1])
    prefixes = doubled_prefixes(features, units.cells)

    def totals(chunk: range) -> Totals:
        drawn = scheme.blocks_for_kernel(chunk, draws_bytes * (n_features + 1) // 4)
        parts = [block_sums(*each, scheme.slots, units.cells, prefixes, pairs) for each in drawn]
        out = _by_sample(units, np.concatenate(parts, axis=2))
        return Totals(units.sample_sizes[:, np.newaxis], out[:, :n_features], out[:, n_features:])

    return SumRoute(totals, item_bytes + draws_bytes, "prefix sums", draws_bytes)


def _by_subtraction(scheme: Jackknife, features: Floats) -> SumRoute:
    """The route for a jackknife, whose sums are the grand totals less one bin."""
    units, bins = scheme.units, features
    if scheme.count < units.count or is_sparse(features):
        bins = _by_key(features, scheme.bin_of_unit)
    sizes, samples = units.sample_sizes[:, np.newaxis], np.arange(len(units.sample_sizes))
    edges = scheme.bins[scheme.sample_of_cell.searchsorted(np.arange(len(sizes) + 1))].tolist()
    found = (_apart_from_largest(bins, start, stop) for start, stop in pairwise(edges))
    grand, largest, others = map(np.array, zip(*found, strict=True))  # (samples, features)
    is_reweighted = scheme.reweighted and units.are_stratified
    of_cells = np.add.reduceat(bins, scheme.bins[:-1], axis=1) if is_reweighted else bins[:, :0]

    def totals(chunk: range) -> Totals:
        span, rest = slice(chunk.start, chunk.stop), np.empty((len(bins), len(chunk)))
        for sample, (start, stop) in enumerate(pairwise(edges)):
            start, stop = max(start, chunk.start), min(stop, chunk.stop)
            if start < stop:
                out = rest[:, start - chunk.start : stop - chunk.start]
                np.subtract(grand[sample, :, np.newaxis], bins[:, start:stop], out=out)
                rows = ((largest[sample] >= start) & (largest[sample] < stop)).nonzero()[0]
                out[rows, largest[sample, rows] - start] = others[sample, rows]
        if is_reweighted:
            # The rest of the cell stands in for the bin, and a cell's only unit for itself.
            in_cell, share = scheme.each(of_cells, span) - bins[:, span], scheme.rest_of_cell(span)
            alone = share == 0
            rest += np.where(alone, bins[:, span], in_cell * (1 / np.where(alone, 1, share) - 1))
            rest *= scheme.rest_of_sample(span)
        sums, lost = rest[np.newaxis], scheme.sizes(span)
        if len(sizes) > 1:
            affected = scheme.each(scheme.sample_of_cell, span) == samples[:, np.newaxis]
            sums = np.where(affected[:, np.newaxis], rest, grand[:, :, np.newaxis])
            lost = affected * lost
        left = sizes - lost
        return Totals(left, sums, sums[:, :0], sizes / left if scheme.reweighted else None)

    return SumRoute(totals, (64 if is_reweighted else 16) * grand.size, "totals less each part")


def _apart_from_largest(bins: Floats, start: int, stop: int) -> tuple[Floats, Ints, Floats]:
    """Each feature's total over these bins, its largest bin, and its total over the others.

    Taking an outlier back out of a total would lose the other bins, so those are added up too.
    """
    rows = np.arange(len(bins))

    def of_part(part: slice) -> tuple[Floats, Ints, Floats]:
        values = bins[:, start + part.start : start + part.stop]
        others = np.abs(values)
        largest = others.argmax(axis=1)
        others[:] = values
        others[rows, largest] = 0
        return values.sum(axis=1), largest + (start + part.start), others.sum(axis=1)

    first, *more = map_over_columns(of_part, (len(bins), stop - start), 8)
    if not more:
        return first
    totals, largest, others = (np.transpose(each) for each in zip(first, *more, strict=True))
    grand, chosen = totals.sum(axis=1), np.abs(bins[rows[:, np.newaxis], largest]).argmax(axis=1)
    totals[rows, chosen] = others[rows, chosen]
    return grand, largest[rows, chosen], totals.sum(axis=1)


def _by_sample(units: Units, per_cell: Array) -> Array:
    """The cells' values, which lie along the first axis, added up within each sample."""
    samples = units.sample_of_cell
    if len(per_cell) == samples[-1] + 1:
        return per_cell
    edges = samples.searchsorted(np.arange(samples[-1] + 2)).tolist()
    if per_cell[0].size < 100:  # `reduceat` is slow along long rows, and a loop over short ones
        return np.add.reduceat(per_cell, edges[:-1])
    return np.array([per_cell[start:stop].sum(axis=0) for start, stop in pairwise(edges)])


def _by_key(features: Floats, keys: Ints) -> Floats:
    """Each feature added up over the units that share a key."""
    if not is_sparse(features):
        return np.array([np.bincount(keys, feature) for feature in features])
    from scipy import sparse

    members = sparse.csr_array((np.ones(len(keys)), (np.arange(len(keys)), keys)))
    return (features @ members).toarray()
