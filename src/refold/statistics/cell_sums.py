"""Five ways to add up the features of the units that each replicate picks, cell by cell.

Each works through a chunk in passes, so its draws' memory does not grow with the chunk.

Features are (features, units). `pairs` is (2, pairs), and names the features whose products are
added up too. Each way gives a function from a chunk of replicates to an array of shape
(cells, features + pairs, replicates). A scheme that relabels has samples in place of cells.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from refold.data.containers import is_sparse
from refold.data.labels import encode
from refold.data.runs import added_by_run, runs_in
from refold.data.types import Array, Floats, Ints
from refold.engine.run import CHUNK_BYTES, map_in_parts, passes
from refold.schemes.scheme import COUNT, Draws, Scheme
from refold.schemes.units import Units
from refold.statistics.kernels.products import (
    MOST_TERMS,
    SPARSE_UNITS,
    sparse_times_counts,
    sparse_totals,
    times_counts,
)
from refold.statistics.kernels.sums import gather, gather_across, weigh

CellSums = Callable[[range], Floats]
Categories = list[tuple[Floats, Floats]]  # each cell's distinct units, and their shares of it

PRODUCTS_BYTES = 2**27  # the most memory that stored products may take
_ROWS_PER_CATEGORY = 200  # a binomial draw costs about as much as drawing this many rows
_FEW_UNITS = 2000  # up to here every sample is added up directly, which keeps ties exact
# A loop over fewer units than this costs more to start than to run. So it goes along the replicates
# instead, if the picks of many of those fit in the cache. Longer sums in plain order could also
# be off by more than `moments.ROUNDING`.
_SHORT_CELL, _MOST_ACROSS = 100, 1000
# Sparse features are laid out in parts of so many entries. Each part costs a look at all of them.
_SPARSE_ENTRIES, _MOST_SPARSE_PARTS = 2**19, 32


def as_dense(features: Any) -> Floats:
    return features.toarray() if is_sparse(features) else features


def products(features: Floats, pairs: Ints) -> Floats:
    """Each pair's product in each unit."""
    return features[pairs[0]] * features[pairs[1]]


def products_in_parts(features: Floats, pairs: Ints) -> Iterator[Floats]:
    """The products, a few pairs at a time, so that they fit in memory even if they are dense."""
    size = max(1, PRODUCTS_BYTES // (32 * features.shape[1]))
    for part in np.split(pairs, range(size, pairs.shape[1], size), axis=1):
        yield products(features, part)


def in_passes(sums: CellSums, item_bytes: int) -> CellSums:
    """The same sums, taken so that the draws of only one pass are in memory at a time."""

    def joined(chunk: range) -> Floats:
        parts = list(map(sums, passes(chunk, item_bytes)))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)

    return joined


def by_gathering(scheme: Scheme, features: Floats, pairs: Ints) -> CellSums:
    """Look up each picked unit in turn. This suits few features, or many cells."""
    units = scheme.units
    into = units.sample_of_cell if scheme.relabels else np.arange(len(units.cell_sizes))
    stretches = np.empty((len(into), 3), np.int64)
    stretches[:, 0], stretches[:, 1], stretches[:, 2] = units.cells[:-1], units.cells[1:], into
    shape = len(units.sample_sizes if scheme.relabels else into), len(features) + pairs.shape[1]
    is_short = units.count <= _MOST_ACROSS and max(units.cell_sizes.tolist()) <= _SHORT_CELL
    add_up = gather_across if is_short else gather
    largest, grand = None, np.zeros(0)
    if scheme.relabels and units.count > _FEW_UNITS:
        # The grand total never changes, so the largest sample has what the others leave of it.
        largest = units.sample_sizes.argmax()
        grand = np.concatenate([features.sum(axis=1), products(features, pairs).sum(axis=1)])
        stretches = stretches[into != largest]

    def sums(chunk: range) -> Floats:
        out = np.zeros((*shape, len(chunk)))
        for picks in scheme.picks_for_kernel(chunk, max(shape[1] // 2, 1) * units.count):
            add_up(picks, stretches, features, pairs, out, picks.first - chunk.start)
        if largest is not None:
            out[largest] = grand[:, np.newaxis] - out.sum(axis=0)
        return out

    return sums


def by_weighing(scheme: Scheme, features: Floats, pairs: Ints) -> CellSums:
    """Weigh the units by their counts, in order. This suits features too large for the cache."""
    cells, n_units = scheme.units.cells, scheme.units.count

    def sums(replicates: range) -> Floats:
        counts = scheme.counts(replicates, COUNT)

        def of_part(part: slice) -> tuple[slice, Floats]:
            some, bounds = runs_in(cells, part)
            return some, weigh(counts, bounds + part.start, features, pairs)

        if scheme.is_identity:  # one replicate, so the threads can share only the units
            return added_by_run(map_in_parts(of_part, n_units, 8 * len(features)), len(cells) - 1)
        return weigh(counts, cells, features, pairs)

    return in_passes(sums, 8 * n_units)


def by_matrix_product(scheme: Scheme, features: Floats, pairs: Ints) -> CellSums:
    """Multiply the features by the counts. This suits many features in few cells."""
    multiplied, n_features = products(features, pairs), len(features)
    cells, n_units = scheme.population.cell_slices, scheme.population.count
    n_samples = len(scheme.units.sample_sizes) if scheme.relabels else 1
    is_narrow = n_features + len(multiplied) <= MOST_TERMS and not scheme.is_jackknife

    def counted(chunk: range, dtype: type) -> list[tuple[Array, slice]]:
        """For each cell or sample, the counts and the units that belong to it."""
        if scheme.relabels:
            return [(counts, slice(0, n_units)) for counts in scheme.counts_by_sample(chunk, dtype)]
        counts = scheme.counts(chunk, dtype)
        return [(counts, cell) for cell in cells]

    def by_kernel(chunk: range) -> Floats:
        terms, parts = (np.ascontiguousarray(features), multiplied), counted(chunk, COUNT)
        out = np.empty((len(parts), n_features + len(multiplied), len(chunk)))
        for (counts, cell), of_cell in zip(parts, out, strict=True):
            times_counts(counts, int(cell.start), int(cell.stop), *terms, of_cell)
        return out

    def by_blas(chunk: range) -> Floats:
        parts = [(counts[:, cell], cell) for counts, cell in counted(chunk, float)]
        out = np.empty((len(parts), n_features + len(multiplied), len(chunk)))
        for part, (counts, cell) in enumerate(parts):
            # np.dot frees the GIL, where @ holds it if the result is small.
            out[part, :n_features] = np.dot(features[:, cell], counts.T)
            out[part, n_features:] = np.dot(multiplied[:, cell], counts.T)
        return out

    def sums(chunk: range) -> Floats:
        # Only a long job has chunks of several passes, and repays compiling the kernel.
        if is_narrow and len(chunk) > max(CHUNK_BYTES // (12 * n_units), 3):
            return in_passes(by_kernel, (n_samples + 1) * n_units)(chunk)
        return in_passes(by_blas, 12 * n_units)(chunk)

    return sums


def by_sparse_product(scheme: Scheme, features: Any, pairs: Ints) -> CellSums:
    """Multiply sparse features by the counts."""
    units, n_terms = scheme.units, features.shape[0] + pairs.shape[1]
    if scheme.is_identity:  # the layout below would take longer than the one sum
        totals = np.zeros((len(units.cell_sizes), n_terms, 1))
        sparse_totals(features.indptr, features.indices, features.data, pairs, units.cells, totals)
        return lambda chunk: totals.repeat(len(chunk), axis=2)
    # Laying out the entries takes many times their memory, so it is done a few units at a time.
    n_parts = min(1 + features.nnz // _SPARSE_ENTRIES, _MOST_SPARSE_PARTS)
    size = SPARSE_UNITS * -(-units.count // (SPARSE_UNITS * n_parts))
    spans = [range(units.count)[start : start + size] for start in range(0, units.count, size)]
    laid_out = [_sparse_entries(features, pairs, units.cells, span) for span in spans]

    def sums(chunk: range) -> Floats:
        out = np.zeros((len(units.cell_sizes), n_terms, len(chunk)))
        for part in passes(chunk, min(2 * units.count, CHUNK_BYTES // 32)):
            counts = scheme.counts(part, COUNT)
            for entries in laid_out:
                sparse_times_counts(counts, *entries, out, part.start - chunk.start)
        return out

    return sums


def _sparse_entries(features: Any, pairs: Ints, cells: Ints, span: range) -> tuple[Array, ...]:
    """The features and products of some units, as `sparse_times_counts` takes them."""
    from scipy import sparse

    some = features if len(span) == features.shape[1] else features[:, span.start : span.stop]
    stacked = sparse.vstack([some, *products_in_parts(some, pairs)]).tocoo()
    # The units are cut into stretches, each inside one cell. A run is one term in one stretch.
    edges = np.union1d(cells.clip(span.start, span.stop), span[::SPARSE_UNITS])
    stretch_of_unit = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
    runs = encode("runs", stretch_of_unit[stacked.col] * stacked.shape[0] + stacked.row)
    stretch, term = np.divmod(runs.levels, stacked.shape[0])
    cell = cells.searchsorted(edges[stretch], "right") - 1
    layout = np.array([runs.bounds[:-1], runs.bounds[1:], edges[stretch], cell, term]).T.copy()
    units = (stacked.col[runs.order] + span.start).astype(np.uint32)
    return layout, units, stacked.data[runs.order]


def by_multinomial(scheme: Draws, categories: Categories, pairs: Ints) -> CellSums:
    """Draw a count for each distinct unit. This follows the scheme's law, but not its picks."""

    def sums(chunk: range) -> Floats:
        out = []
        for cell, (distinct, shares) in enumerate(categories):
            draw = partial(_draw_counts, int(scheme.units.cell_sizes[cell]), shares)
            counts = scheme.stream.for_purpose(f"counts {cell}").by_generator(chunk, draw).T
            out.append(np.vstack([distinct @ counts, products(distinct, pairs) @ counts]))
        return np.array(out)

    return in_passes(sums, 16 * max(len(shares) for _, shares in categories))


def _draw_counts(size: int, shares: Floats, generator: np.random.Generator, rows: int) -> Floats:
    return generator.multinomial(size, shares, rows).astype(np.float64)


def few_categories(units: Units, features: Floats, limit: float = np.inf) -> Categories | None:
    """Each cell's distinct units, if they are so few that `by_multinomial` pays, up to `limit`."""
    most = int(min(units.count // _ROWS_PER_CATEGORY, limit))
    if most < 5:
        return None
    # An irregular mixture of its features is a unit's fingerprint. Matches are checked below.
    mixture = np.sqrt(np.arange(2, len(features) + 2) * np.pi)
    first = features[:, : max(2 * most, units.count // 128)]
    if len(np.unique(mixture @ first)) > most:
        return None
    categories = []
    for cell in units.cell_slices:
        fingerprints = mixture @ features[:, cell]
        found, counts = np.unique(fingerprints, return_counts=True)
        most -= len(found)
        if most < 0:
            return None
        codes, distinct = found.searchsorted(fingerprints), np.empty((len(features), len(found)))
        distinct[:, codes] = features[:, cell]
        for of_categories, of_units in zip(distinct, features[:, cell], strict=True):
            if (of_categories[codes] != of_units).any():
                return None
        categories.append((distinct, counts / counts.sum()))
    return categories
