"""The sums of several statistics that have the same draws, as segments do, in one product."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from refold.data.containers import is_sparse
from refold.data.types import Floats, Ints
from refold.engine.run import CHUNK_BYTES, run
from refold.schemes.scheme import Scheme
from refold.schemes.units import bounds_of
from refold.statistics.cell_sums import as_dense
from refold.statistics.compiled import SPARSE_FROM, Compiled
from refold.statistics.many_units import split
from refold.statistics.stacked import Stacked
from refold.statistics.statistic import Evaluation, Statistic
from refold.statistics.sums import SumRoute, Totals, by_remainder, origins_of_cells, sum_route

_STORED_BYTES = 2**27  # of sums and covariances at a time


@dataclass(frozen=True)
class Summed:
    """One statistic's totals in all the replicates."""

    totals: Totals
    path: str

    def finished(self, statistic: Statistic) -> Evaluation:
        """The values and errors of that statistic, however it compares its samples."""
        formula = cast(Compiled, statistic).formula
        return formula.evaluate(self.totals, {}, formula.pairs.size > 0)


def summed_together(
    statistics: Sequence[Statistic], scheme: Scheme, n_jobs: int | None
) -> Iterator[tuple[int, Summed | None]]:
    """Each statistic's number, with its totals if it has only sums and others to share the work."""
    batches: list[dict[int, Compiled]] = []
    room, row_bytes = 0, 8 * scheme.n_wanted * len(scheme.units.sample_sizes)
    for number, statistic in enumerate(statistics):
        if not isinstance(statistic, Compiled) or statistic.terms[0] or len(statistics) == 1:
            yield number, None
            continue
        size = row_bytes * (statistic.features.shape[0] + statistic.formula.pairs.shape[1])
        if size > room:
            batches, room = [*batches, {}], _STORED_BYTES
        batches[-1][number], room = statistic, room - size
    for batch in batches:
        parts, are_all = list(batch.values()), len(batch) == len(statistics)
        found = _summed(parts, scheme, are_all, n_jobs) if len(parts) > 1 else [None]
        yield from zip(batch, found, strict=True)


def _summed(
    parts: Sequence[Compiled], scheme: Scheme, any_draws: bool, n_jobs: int | None
) -> list[Summed]:
    rows = bounds_of(np.array([part.features.shape[0] for part in parts]))
    each = [part.formula.pairs + first for part, first in zip(parts, rows[:-1], strict=True)]
    places = bounds_of(np.array([pairs.shape[1] for pairs in each]))
    route = _route([part.features for part in parts], scheme, np.hstack(each), any_draws)
    sizes, count = scheme.units.sample_sizes[:, np.newaxis], scheme.n_wanted
    sums, covariances = (np.empty((len(sizes), it[-1], count)) for it in (rows, places))
    memory: Any = {"item_bytes": route.item_bytes, "passing_bytes": route.passing_bytes}
    start = 0
    for found in run(route.totals, count, compiled=True, n_jobs=n_jobs, **memory):
        chunk, start = slice(start, stop := start + found.sums.shape[2]), stop
        sums[..., chunk], covariances[..., chunk] = found.sums, found.covariances
    of_parts = np.split(sums, rows[1:-1], axis=1), np.split(covariances, places[1:-1], axis=1)
    path = f"compiled ({route.name})"
    return [Summed(Totals(sizes, *totals), path) for totals in zip(*of_parts, strict=True)]


def _route(parts: Sequence[Any], scheme: Scheme, pairs: Ints, any_draws: bool) -> SumRoute:
    """The route for all the features, which are copied into one matrix only if it needs that."""
    n_filled = sum(part.nnz if is_sparse(part) else np.count_nonzero(part) for part in parts)
    units, n_features = scheme.units, sum(part.shape[0] for part in parts)
    n_cells, n_terms = n_features * units.count, 1 + n_features + pairs.shape[1]
    is_dense = bool(n_cells <= SPARSE_FROM * n_filled or scheme.block_length)
    is_shifted = any(origins_of_cells(scheme, part) is not None for part in parts)
    is_of_units = scheme.is_multinomial or scheme.bootknife_cells is not None
    is_plain = any_draws and is_of_units and not is_shifted
    pays = 8 * n_cells > CHUNK_BYTES and split.pays(
        units.count, n_terms, scheme.n_wanted, not is_dense
    )
    if is_plain and pays and (route := by_remainder(scheme, Stacked(parts), pairs, errors=True)):
        return route
    features = _joined(parts, is_dense or is_shifted, n_cells)
    return sum_route(scheme, features, pairs, errors=True, any_draws=any_draws)


def _joined(parts: Sequence[Any], is_dense: bool, n_cells: int) -> Floats:
    """The features one below another: sparse if mostly 0, unless the scheme needs them dense."""
    if is_dense:
        return np.vstack(list(map(as_dense, parts)))
    from scipy import sparse

    if 8 * n_cells <= CHUNK_BYTES and not any(map(is_sparse, parts)):  # quicker than one by one
        return sparse.csr_array(np.vstack(parts))
    return sparse.vstack(list(map(sparse.csr_array, parts)), format="csr")
