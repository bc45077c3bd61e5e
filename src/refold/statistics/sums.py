"""Each replicate's column sums, by whichever route suits the scheme and the data.

Features are (features, units), and may be sparse. `pairs` is (2, pairs): the features whose sums'
covariance the delta method needs. Asking for covariances never changes the sums.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from refold.data.containers import is_sparse
from refold.data.types import Array, Floats, Ints
from refold.engine.run import batches
from refold.engine.streams import Stream
from refold.schemes.blocks import BlockScheme
from refold.schemes.jackknife import Jackknife
from refold.schemes.scheme import Draws, Scheme
from refold.statistics.aggregates import ROUNDING
from refold.statistics.kernels import sums as sum_kernels

_MANY_FEATURES = 4  # from here a matrix product beats gathering
_CACHE_BYTES = 2**20  # past this, gathering waits on memory for every feature
_PRODUCTS_BYTES = 2**27
_SELF_CORRECTING = 4  # units; a draw from three or more seldom has no spread of its own
_ROWS_PER_CATEGORY = 200  # a binomial draw costs about as much as drawing this many rows


@dataclass(frozen=True)
class Totals:
    """For each sample that has units of its own; the last axis runs over replicates."""

    sizes: Array  # (samples, 1 or replicates): units
    sums: Floats  # (samples, features, replicates)
    covariances: Floats  # (samples, pairs, replicates)
    expansion: Floats | None = None  # (samples, 1 or replicates): scales a `sum` to a set size


@dataclass(frozen=True)
class SumRoute:
    totals: Callable[[range], Totals]
    item_bytes: int
    name: str


def sum_route(
    scheme: Scheme, features: Floats, pairs: Ints, *, errors: bool, any_draws: bool = False
) -> SumRoute:
    """With `any_draws`, the sums need follow only the law of the scheme, not its very rows."""
    found = _sum_route(scheme, features, pairs, errors, any_draws)
    if not (errors and scheme.bootknife_cells is not None):
        return found
    unseen = _lost_covariances(scheme, features, pairs)

    def totals(chunk: range) -> Totals:
        drawn = found.totals(chunk)
        return replace(drawn, covariances=drawn.covariances + unseen)

    return replace(found, totals=totals)


def _lost_covariances(scheme: Scheme, features: Floats, pairs: Ints) -> Floats:
    """A draw from n - 1 of a cell's units shows 1 / (n - 1) too little of the cell's covariance.

    A tiny cell shows next to none, so the lost part is taken from the data. Others are scaled up.
    """
    assert scheme.bootknife_cells is not None
    sizes = scheme.units.cell_sizes[:, np.newaxis]
    cell = np.repeat(np.arange(len(sizes)), sizes[:, 0])
    sums = _by_key(features, cell)
    multiplied = np.vstack(
        [_by_key(products(features, own), cell) for own in _few_at_once(features, pairs)]
    )
    whole = covariances(sizes, sums.T[..., np.newaxis], multiplied.T[..., np.newaxis], pairs)
    share = (scheme.bootknife_cells[:, np.newaxis] & (sizes < _SELF_CORRECTING)) / np.maximum(
        sizes - 1, 1
    )
    return _by_sample(scheme, whole * share[..., np.newaxis])


def _sum_route(
    scheme: Scheme, features: Floats, pairs: Ints, errors: bool, any_draws: bool
) -> SumRoute:
    units, wanted = scheme.units, pairs if errors else pairs[:, :0].copy()
    width = features.shape[0] + pairs.shape[1]
    results_bytes = 32 * width * len(units.cell_sizes)
    if scheme.is_jackknife:
        return _leaving_out(cast(Jackknife, scheme), features)
    if is_sparse(features):
        moments = partial(
            _of_sparse, scheme, _sparse_cells(scheme, features, wanted), features.shape[0]
        )
        item_bytes = results_bytes + 20 * units.count
        return SumRoute(partial(_pooled, scheme, moments, wanted), item_bytes, "counts × columns")
    if scheme.block_length:
        scheme = cast(BlockScheme, scheme)
        prefixes = sum_kernels.doubled_prefixes(features, units.cells)
        totals = partial(_of_blocks, scheme, prefixes, wanted)
        return SumRoute(totals, results_bytes + 8 * int(scheme.slots[-1]), "prefix sums")
    if any_draws and scheme.is_multinomial and (few := _distinct(scheme, features)):
        moments = partial(_multinomial, cast(Draws, scheme), few, wanted)
        item_bytes = results_bytes + 16 * max(len(shares) for _, shares in few)
        return SumRoute(partial(_pooled, scheme, moments, wanted), item_bytes, "multinomial counts")
    is_tall = features.nbytes > _CACHE_BYTES and 1 < len(features) <= max(16, units.count // 20_000)
    if scheme.with_replacement and not scheme.leaves_out and is_tall:
        moments = partial(_weighed, scheme, features, wanted)
        item_bytes = results_bytes + 8 * units.count
        return SumRoute(partial(_pooled, scheme, moments, wanted), item_bytes, "counts × columns")
    fits = pairs.shape[1] <= len(features) or 8 * width * units.count <= _PRODUCTS_BYTES
    few_cells = len(units.cell_sizes) <= max(8, units.count // 200) and not scheme.is_identity
    if scheme.leaves_out or (len(features) >= _MANY_FEATURES and fits and few_cells):
        moments = partial(_multiplied, scheme, features, products(features, wanted))
        item_bytes = results_bytes + 12 * scheme.population.count
        return SumRoute(partial(_pooled, scheme, moments, wanted), item_bytes, "counts × columns")
    totals = partial(_pooled, scheme, _Gatherer(scheme, features, wanted), wanted)
    return SumRoute(totals, results_bytes + 2 * units.count, "gathered sums")


def products(features: Floats, pairs: Ints) -> Floats:
    return features[pairs[0]] * features[pairs[1]]


def covariances(sizes: Array, sums: Floats, products: Floats, pairs: Ints) -> Floats:
    """The covariance of each cell's sums, from its sums of products. One unit alone shows none."""
    sizes = sizes[:, np.newaxis]
    scatter = products - sums[:, pairs[0]] * (sums[:, pairs[1]] / sizes)
    scatter[np.abs(scatter) <= ROUNDING * np.abs(products)] = 0.0
    scatter *= sizes / np.maximum(sizes - 1, 1)
    return scatter


def _by_sample(scheme: Scheme, per_cell: Array) -> Array:
    samples = scheme.units.sample_of_cell
    if len(per_cell) == samples[-1] + 1:
        return per_cell
    return np.add.reduceat(per_cell, np.searchsorted(samples, np.arange(samples[-1] + 1)))


def _pooled(
    scheme: Scheme, moments: Callable[[range], tuple[Floats, Floats]], pairs: Ints, chunk: range
) -> Totals:
    """`moments` gives sums and products by cell or, for a relabelling, already by sample."""
    sums, multiplied = moments(chunk)
    units = scheme.units
    if scheme.relabels:
        sizes = units.sample_sizes[:, np.newaxis]
        return Totals(sizes, sums, covariances(sizes, sums, multiplied, pairs))
    kept, sizes = scheme.kept(chunk), units.cell_sizes[:, np.newaxis]
    if kept is not None:
        sizes = np.add.reduceat(kept.T, units.cells[:-1], dtype=np.int64)
    parts = sizes, sums, covariances(sizes, sums, multiplied, pairs)
    if scheme.bootknife_cells is not None:
        scaled = scheme.bootknife_cells & (units.cell_sizes >= _SELF_CORRECTING)
        parts[2][scaled] *= ((sizes[scaled] - 1) / (sizes[scaled] - 2))[..., np.newaxis]
    return Totals(*(_by_sample(scheme, part) for part in parts))


class _Gatherer:
    def __init__(self, scheme: Scheme, features: Floats, pairs: Ints) -> None:
        self.scheme, self.features, self.pairs = scheme, features, pairs
        units = scheme.units
        self.starts, self.stops = units.cells[:-1], units.cells[1:]
        self.into: Ints = np.arange(len(self.starts))
        self.largest = self.grand = None
        if not scheme.relabels:
            return
        self.into = units.sample_of_cell
        if units.count > 2000:  # small samples are added directly, which keeps their ties sharp
            self.largest = int(units.sample_sizes.argmax())
            self.grand = np.concatenate(
                [features.sum(axis=1), products(features, pairs).sum(axis=1)]
            )
            others = self.into != self.largest
            self.starts, self.stops = self.starts[others], self.stops[others]
            self.into = self.into[others]

    def __call__(self, chunk: range) -> tuple[Floats, Floats]:
        cells = max(self.into.max(initial=0), self.largest or 0) + 1
        out = np.zeros((cells, len(self.features) + self.pairs.shape[1], len(chunk)))
        layout = self.starts, self.stops, self.into
        for batch in batches(chunk, 4 * self.scheme.units.count):
            picks, first = self.scheme.picks(batch), batch.start - chunk.start
            sum_kernels.gather(picks, *layout, self.features, self.pairs, out, first)
        if self.grand is not None:
            out[self.largest] = self.grand[:, np.newaxis] - out.sum(axis=0)
        return out[:, : len(self.features)], out[:, len(self.features) :]


def _multiplied(
    scheme: Scheme, features: Floats, multiplied: Floats, chunk: range
) -> tuple[Floats, Floats]:
    units = scheme.population
    if scheme.relabels:
        parts = [(counts, slice(None)) for counts in scheme.counts_by_sample(chunk, float)]
    else:
        counts, cells = scheme.counts(chunk, dtype=float), map(slice, units.cells, units.cells[1:])
        parts = [(counts[:, cell], cell) for cell in cells]
    out = np.empty((len(parts), len(features) + len(multiplied), len(chunk)))
    sums, of_products = out[:, : len(features)], out[:, len(features) :]
    for part, (counts, cell) in enumerate(parts):
        # np.dot frees the GIL, where @ holds it if the result is small.
        sums[part] = np.dot(features[:, cell], counts.T)
        of_products[part] = np.dot(multiplied[:, cell], counts.T)
    return sums, of_products


def _by_key(features: Floats, keys: Ints) -> Floats:
    """Each feature added up over the units that share a key."""
    if not is_sparse(features):
        return np.array([np.bincount(keys, own) for own in features])
    from scipy import sparse

    members = sparse.csr_array((np.ones(len(keys)), (np.arange(len(keys)), keys)))
    return (features @ members).toarray()


def _few_at_once(features: Floats, pairs: Ints) -> list[Ints]:
    """The pairs in runs whose products fit in memory, even if they are dense."""
    size = max(1, _PRODUCTS_BYTES // (32 * features.shape[1]))
    return np.split(pairs, range(size, pairs.shape[1], size), axis=1)


def _sparse_cells(scheme: Scheme, features: Any, pairs: Ints) -> list[Any]:
    """For each cell, its units' features and then their products."""
    from scipy import sparse

    parts = [features, *(products(features, own) for own in _few_at_once(features, pairs))]
    stacked, cells = sparse.vstack(parts).tocsc(), scheme.units.cells
    return [stacked[:, cell] for cell in map(slice, cells, cells[1:])]


def _of_sparse(
    scheme: Scheme, parts: list[Any], n_features: int, chunk: range
) -> tuple[Floats, Floats]:
    counts = np.split(scheme.counts(chunk, dtype=float).T, scheme.units.cells[1:-1])
    out = np.array([own @ times for own, times in zip(parts, counts, strict=True)])
    return out[:, :n_features], out[:, n_features:]


def _weighed(scheme: Scheme, features: Floats, pairs: Ints, chunk: range) -> tuple[Floats, Floats]:
    out = np.zeros((len(scheme.units.cell_sizes), len(features) + pairs.shape[1], len(chunk)))
    sum_kernels.weigh(scheme.counts(chunk), scheme.units.cells, features, pairs, out)
    return out[:, : len(features)], out[:, len(features) :]


def _distinct(scheme: Scheme, features: Floats) -> list[tuple[Floats, Floats]]:
    """Each cell's distinct units with their shares, if they are few enough to pay."""
    units, few = scheme.units, []
    most = units.count // _ROWS_PER_CATEGORY
    mixture = np.sqrt(np.arange(2, len(features) + 2) * np.pi)
    if most < 5 or len(np.unique(mixture @ features[:, : 2 * most])) > most:
        return []
    for cell in map(slice, units.cells, units.cells[1:]):
        fingerprints = mixture @ features[:, cell]
        distinct, counts = np.unique(fingerprints, return_counts=True)
        if (most := most - len(distinct)) < 0:
            return []
        codes, examples = (
            distinct.searchsorted(fingerprints),
            np.empty((len(features), len(counts))),
        )
        examples[:, codes] = features[:, cell]
        if any(
            (own[codes] != all_).any()
            for own, all_ in zip(examples, features[:, cell], strict=True)
        ):
            return []
        few.append((examples, counts / counts.sum()))
    return few


def _multinomial(
    scheme: Draws, few: list[tuple[Floats, Floats]], pairs: Ints, chunk: range
) -> tuple[Floats, Floats]:
    sums, multiplied = [], []
    for cell, (examples, shares) in enumerate(few):
        draw = partial(_draw_counts, int(scheme.units.cell_sizes[cell]), shares)
        counts = Stream(scheme.stream.seed, f"counts {cell}").by_generator(chunk, draw).T
        sums.append(examples @ counts)
        multiplied.append(products(examples, pairs) @ counts)
    return np.array(sums), np.array(multiplied)


def _draw_counts(size: int, shares: Floats, generator: np.random.Generator, rows: int) -> Floats:
    return generator.multinomial(size, shares, rows).astype(np.float64)


def _of_blocks(scheme: BlockScheme, prefixes: Floats, pairs: Ints, chunk: range) -> Totals:
    units = scheme.units
    out = np.zeros((len(units.cell_sizes), len(prefixes) + pairs.shape[1], len(chunk)))
    for batch in batches(chunk, 8 * int(scheme.slots[-1])):
        layout, first = (scheme.slots, units.cells), batch.start - chunk.start
        sum_kernels.add_blocks(*scheme.blocks(batch), *layout, prefixes, pairs, out, first)
    out = _by_sample(scheme, out)
    return Totals(
        units.sample_sizes[:, np.newaxis], out[:, : len(prefixes)], out[:, len(prefixes) :]
    )


def _leaving_out(scheme: Jackknife, features: Floats) -> SumRoute:
    units, bins = scheme.units, features
    if scheme.count < units.count or is_sparse(features):
        bins = _by_key(features, scheme.bin_of_unit)
    samples, sizes, rest = scheme.each(scheme.sample_of_cell), scheme.sizes, np.empty_like(bins)
    grand = np.empty((len(units.sample_sizes), len(bins)))
    edges = np.searchsorted(samples, np.arange(len(grand) + 1))
    for sample, own in enumerate(map(slice, edges, edges[1:])):
        grand[sample] = bins[:, own].sum(axis=1)
        np.subtract(grand[sample, :, np.newaxis], bins[:, own], out=rest[:, own])
        # Taking an outlier back out of a total loses the other rows: add those up instead.
        largest = np.abs(bins[:, own]).argmax(axis=1)
        others = np.arange(own.stop - own.start) != largest[:, np.newaxis]
        rest[np.arange(len(bins)), own.start + largest] = bins[:, own].sum(axis=1, where=others)
    if scheme.reweighted and scheme.is_stratified:
        # The rest of the cell stands in for the bin, and a cell's only unit stands in for itself.
        in_cell = scheme.each(np.add.reduceat(bins, scheme.bins[:-1], axis=1)) - bins
        share, alone = scheme.rest_of_cell, scheme.rest_of_cell == 0
        rest += np.where(alone, bins, in_cell * (1 / np.where(alone, 1, share) - 1))
        rest *= scheme.rest_of_sample

    def totals(chunk: range) -> Totals:
        own = slice(chunk.start, chunk.stop)
        affected = samples[own] == np.arange(len(grand))[:, np.newaxis]
        sums = np.where(affected[:, np.newaxis], rest[:, own], grand[:, :, np.newaxis])
        left = units.sample_sizes[:, np.newaxis] - affected * sizes[own]
        expansion = units.sample_sizes[:, np.newaxis] / left if scheme.reweighted else None
        return Totals(left, sums, sums[:, :0], expansion)

    return SumRoute(totals, 64 * grand.size, "totals less each part")
