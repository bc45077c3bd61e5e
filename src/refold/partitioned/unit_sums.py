"""The bootstrap's main read: each unit's sums of the features, added up under Poisson weights.

A unit is a group, or else a row. Its weights follow from its key alone, so all the pieces of a
group, or all the copies of a row, are first brought to one task.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas

from refold.data.types import Array, Floats, Ints
from refold.engine.blas import one_blas_thread
from refold.engine.run import batches
from refold.engine.streams import Stream
from refold.partitioned.fingerprints import every_copy
from refold.partitioned.frames import added, regrouped
from refold.partitioned.many_units import KeyedUnits, SplitReads
from refold.partitioned.reader import Reader, Rows, Survey, placing_errors, refuse_changed_rows
from refold.schemes.bootstrap import Poisson
from refold.statistics.formula import Formula
from refold.statistics.many_units.screen import terms_of
from refold.statistics.many_units.split import pays
from refold.statistics.moments import Feature
from refold.statistics.sums import Totals, covariances
from refold.statistics.syntax import Node, aggregates_in
from refold.statistics.traits import tallies
from refold.statistics.weighting import Support

_UNITS_AT_ONCE = 256
_MANY_COPIES = 32  # past this, one draw for all the copies costs less than one for each
_ROWS_IN_A_TASK = 2**17  # about a second of work


@dataclass(frozen=True, eq=False)
class UnitSums:
    """Turns a partition into a frame of units, with their keys, copies and features."""

    reader: Reader
    formula: Formula
    arguments_of: Callable[[Any], Mapping[Any, Floats]]  # from a table to the formula's arguments
    sample_of_key: Mapping[Any, int]  # for each level of `by`

    @property
    def n_samples(self) -> int:
        return len(self.formula.contrasts.samples)

    def moments(
        self, parts: Sequence[Any], survey: Survey, stream: Stream, n_resamples: int
    ) -> tuple[Floats, Floats, bool]:
        """Read the partitions: what `weighted_moments` gives, the tallies of 0/1 values, and
        whether the route for very many units was taken."""
        import dask

        formula, has_groups, starts = self.formula, self.reader.has_groups, survey.starts
        counting = [formula.rows(sample, ()).start for sample in range(self.n_samples)]
        weigh = partial(weighted_moments, stream, n_resamples, formula.pairs, counting)
        summed = map(dask.delayed(self._of_partition, nout=2), parts, starts)
        pieces, tallied = zip(*summed, strict=True)
        n_tasks = min(len(parts) // (4 if has_groups else 1), starts[-1] // _ROWS_IN_A_TASK) + 1
        shares = regrouped(pieces, self._no_units(), n_tasks)
        moments = added([dask.delayed(_weighed)(weigh, s, has_groups) for s in shares], np.add)
        # Tallies of rows say nothing about groups.
        unknown = np.full((self.n_samples, 4, formula.first_outputs[-1]), np.nan)
        totals = unknown if has_groups else added(tallied, np.add)
        n_terms = 1 + formula.width * self.n_samples + formula.pairs.shape[1]
        if not pays(survey.n_rows, n_terms, n_resamples):
            found, totals = dask.compute(moments, totals)
            return found, totals, False
        cells_of = partial(_cells_of, counting, has_groups)
        reads = SplitReads(shares, cells_of, weigh, formula.pairs, stream, n_resamples)
        pilots, totals = dask.compute(reads.pilots(survey.n_rows, n_terms), totals)
        found, is_split = reads.moments(pilots) or (moments.compute(), False)
        return found, totals, is_split

    def _of_partition(self, part: Any, first_row: int) -> tuple[Any, Floats]:
        """The partition's groups or distinct rows, and each sample's tallies of 0/1 values."""
        with placing_errors(first_row):
            rows = self.reader.read(part)
            if not len(rows):
                return self._no_units(), np.zeros(())
            arguments = self.arguments_of(rows.table)
        formula, samples = self.formula, self._samples(rows)
        keys, firsts, units, copies = np.unique(
            self.reader.keys(rows.table), return_index=True, return_inverse=True, return_counts=True
        )
        # A group adds up all its rows, but identical rows keep the features of one copy.
        is_summed = self.reader.has_groups | (firsts[units] == np.arange(len(rows)))
        features, tallied = np.zeros((formula.width * self.n_samples, len(keys))), []
        for sample in range(self.n_samples):
            members = np.flatnonzero(samples == sample)
            tallied.append(tallies(formula, _of_rows(arguments, members)))
            summed = members[is_summed[members]]
            formula.add_features(features, sample, _of_rows(arguments, summed), units[summed])
        return _as_frame(keys, copies, features), np.array(tallied)

    def _samples(self, rows: Rows) -> Ints:
        """Each row's sample, numbered as in the survey."""
        if not self.reader.roles["by"]:
            return np.zeros(len(rows), int)
        levels, codes = rows.levels(self.reader.roles["by"])
        samples = [self.sample_of_key.get(key) for key in levels.examples.index]
        if None in samples:
            refuse_changed_rows()
        return np.array(samples)[codes]

    def _no_units(self) -> Any:
        features = np.zeros((self.formula.width * self.n_samples, 0))
        return _as_frame(np.zeros(0, np.uint64), np.zeros(0, np.intp), features)


def _of_rows(arguments: Mapping[Any, Floats], rows: Ints) -> dict[Any, Floats]:
    return {node: values[:, rows] for node, values in arguments.items()}


def _as_frame(keys: Array, copies: Array, features: Floats) -> Any:
    columns = {str(number): feature for number, feature in enumerate(features)}
    return pandas.DataFrame({"key": keys, "copies": copies, **columns})


def _whole_units(share: Any, has_groups: bool) -> tuple[Array, Floats, Ints]:
    """The keys, features and copies of the units, each joined from the pieces that have its key."""
    by_key = share.drop(columns="copies").groupby("key")
    units = by_key.sum() if has_groups else by_key.first()
    copies = np.ones(len(units), np.intp) if has_groups else share.groupby("key")["copies"].sum()
    return units.index.to_numpy(), units.to_numpy().T, np.asarray(copies)


def _weighed(weigh: Callable[..., Floats], share: Any, has_groups: bool) -> Floats:
    keys, features, copies = _whole_units(share, has_groups)
    return weigh(keys, features, None if has_groups else copies)


def _cells_of(counting: Sequence[int], has_groups: bool, share: Any) -> list[KeyedUnits]:
    keys, features, copies = _whole_units(share, has_groups)
    cells = _cell_of_units(features, counting)
    members = (np.flatnonzero(cells == cell) for cell in range(len(counting) + 1))
    return [
        KeyedUnits(keys[at], features.take(at, axis=1), copies[at], len(at), int(copies[at].sum()))
        for at in members
    ]


def _cell_of_units(features: Floats, counting: Sequence[int]) -> Ints:
    present = features[list(counting)] > 0
    return np.where(present.sum(axis=0) > 1, len(counting), present.argmax(axis=0))


def weighted_moments(
    stream: Stream,
    n_resamples: int,
    pairs: Ints,
    counting: Sequence[int],
    keys: Array,
    features: Floats,
    copies: Ints | None = None,
) -> Floats:
    """Weighted sums of 1, the features and their products: (cells, moments, 1 + replicates).

    The first column is of the data itself. There is a cell for each sample, and a last one for the
    units that are in several; `counting` says which feature counts a unit's rows in each sample.
    With `copies`, each unit stands for that many identical ones.
    """
    cells = _cell_of_units(features, counting)
    out = np.zeros((len(counting) + 1, 1 + len(features) + pairs.shape[1], 1 + n_resamples))
    with one_blas_thread():
        if copies is not None:
            for unit in np.flatnonzero(copies > _MANY_COPIES):  # a sum of Poissons is Poisson
                drawn = stream.generator(int(keys[unit])).poisson(copies[unit], n_resamples)
                weights = np.append(copies[unit], drawn)
                out[cells[unit]] += terms_of(features[:, [unit]], pairs) * weights
            few = np.where(copies > _MANY_COPIES, 0, copies)
            keys, cells = every_copy(keys, few), np.repeat(cells, few)
            features = np.repeat(features, few, axis=1)
        for cell in np.unique(cells):
            members = np.flatnonzero(cells == cell)
            for start in range(0, len(members), _UNITS_AT_ONCE):
                units = members[start : start + _UNITS_AT_ONCE]
                moments = terms_of(features[:, units], pairs)
                used = np.flatnonzero(moments.any(axis=1))  # other samples' features are all 0
                out[cell, used] += _weighted_sums(stream, n_resamples, keys[units], moments[used])
    return out


def _weighted_sums(stream: Stream, n_resamples: int, keys: Array, moments: Floats) -> Floats:
    """The sums over some units: first plain, and then under each replicate's weights."""
    scheme, sums = Poisson.of(stream, keys), np.empty((len(moments), 1 + n_resamples))
    sums[:, 0] = moments.sum(axis=1)
    for batch in batches(range(n_resamples), 8 * _UNITS_AT_ONCE):
        sums[:, 1 + batch.start : 1 + batch.stop] = moments @ scheme.multipliers(batch).T
    return sums


def as_totals(moments: Floats, pairs: Ints) -> tuple[Totals, Ints]:
    """The totals, rescaled as if every replicate had each cell's true size; and those sizes."""
    samples_share_units = moments[-1, 0, 0] > 0  # then all the units form one cell
    moments = moments.sum(axis=0, keepdims=True) if samples_share_units else moments[:-1]
    sums = moments[:, 1 : moments.shape[1] - pairs.shape[1]]
    sizes = moments[:, 0, 0].astype(np.int64)
    with np.errstate(all="ignore"):
        factor = moments[:, :1, :1] / moments[:, :1]
        spread = covariances(moments[:, 0], moments[:, 1:], pairs) * factor**2
        by_cell = sizes[:, np.newaxis], sums * factor, spread
        return Totals(*(values.sum(axis=0, keepdims=True) for values in by_cell)), sizes


def supports_in(moments: Floats, formula: Formula) -> dict[Node | None, list[Support]]:
    """Each sample's support under each condition, by Kish's count of the units' total weights."""
    n_samples, of_data = len(formula.contrasts.samples), moments[:, 1:, 0].sum(axis=0)

    def support(sample: int, weight: Feature, condition: Node | None) -> Support:
        row = formula.rows(sample, weight).start
        pair = int((formula.pairs == row).all(axis=0).argmax())
        squares = of_data[formula.width * n_samples + pair]
        n_units = float(of_data[row] ** 2 / squares) if squares else 0.0
        n_rows = round(of_data[formula.rows(sample, (condition,) if condition else ()).start])
        return Support(n_units, max(n_units - 1, 1.0), formula.is_weighted, n_rows, None)

    weights = {
        call.condition: formula.layout.weight(call) for call in aggregates_in(*formula.trees)
    }
    return {
        condition: [support(sample, weight, condition) for sample in range(n_samples)]
        for condition, weight in weights.items()
        if weight
    }
