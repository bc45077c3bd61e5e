"""Expressions on data in memory, as a statistic that never goes back to Python for a replicate."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, cast

import numpy as np

from refold.data.labels import encode
from refold.data.records import record
from refold.data.types import Array, Floats, Ints
from refold.engine.lazy import altered
from refold.engine.run import CHUNK_BYTES, batches, passes
from refold.engine.workers import stop_if_abandoned
from refold.inference.traits import Traits
from refold.schemes.scheme import COUNT, Draws, Scheme
from refold.schemes.units import Places, Units, bounds_of
from refold.statistics.contrasts import Contrasts, Sizes
from refold.statistics.formula import Arguments, Formula, Ranked
from refold.statistics.ranks import Ordered, Window, draw_ranks
from refold.statistics.statistic import BoundStatistic, Evaluation, TwoSteps
from refold.statistics.sums import SumRoute, Totals, sum_route
from refold.statistics.syntax import WEIGHTS, Call, Node, aggregates_in, conditions_in
from refold.statistics.traits import ExpressionTraits, amounts_compared, tallies
from refold.statistics.value import Value
from refold.statistics.weighting import supports_of

_MANY_SAMPLES = 16  # past this, samples that share groups get sparse features
_MANY_UNITS = 20_000  # with fewer, a sparse matrix would save under a megabyte
SPARSE_FROM = 4  # cells for each that is not 0; with fewer, a dense product is quicker
_MANY_CELLS = 2**21  # of one feature in all the samples; from here memory counts more than time


@record
class Sample:
    """One sample's rows, as the aggregates see them."""

    arguments: Arguments
    units: Places
    may_change: bool = True  # whether the user could change the arguments while they are in use


Summary = tuple[Totals | None, Ranked]  # all that a formula needs of some replicates


@record
class _InTwoSteps(TwoSteps):
    """The totals and the aggregates of ranks in some replicates, and then the formula of those."""

    formula: Formula
    sums: SumRoute | None
    ranked: Callable[[range], Ranked] | None
    errors: bool

    def summarise(self, chunk: range) -> Summary:
        totals = self.sums.totals(chunk) if self.sums else None
        return totals, self.ranked(chunk) if self.ranked else {}

    def finish(self, summaries: Sequence[Summary]) -> Evaluation:
        (totals, ranked), *later = summaries
        if later:
            totals = totals and Totals.joined([cast(Totals, it) for it, _ in summaries])
            ranked = {key: _joined([it[key] for _, it in summaries]) for key in ranked}
        return self.formula.evaluate(totals, ranked, self.errors)


def _joined(parts: Sequence[Value]) -> Value:
    """An aggregate of ranks in consecutive replicates, as one."""
    return Value(np.hstack([part.rest for part in parts]), parts[0].offset)


class Compiled:
    """Expressions as a statistic: sums of features and order statistics, and a formula of those.

    `samples` has one entry for each sample, or one that a relabelling divides anew each time.
    """

    def __init__(
        self,
        trees: Sequence[Node],
        names: tuple[str, ...],
        samples: Sequence[Sample],
        units: Units,
        contrasts: Contrasts,
        notes: tuple[str, ...] = (),
    ) -> None:
        arguments = [sample.arguments for sample in samples]
        share_units = len(samples) > len(units.sample_sizes)
        layout = {"side_by_side": share_units, "units_are_rows": units.are_rows}
        self.formula = Formula(trees, arguments, contrasts, **layout)
        self.names, self.notes, self.smooth = names, notes, all(self.formula.layout.are_smooth)
        self.features = self._features(samples, units)
        calls = {call for call in aggregates_in(*trees) if call.aggregate.ranks}
        # For each sample, its aggregates that go by ranks and not by sums.
        self._ordered = [_ordered(calls, sample, units) for sample in samples]
        self.terms = [
            {
                call: call.aggregate.ranks(call.setting, *map(ordered.get, call.arguments))
                for call in calls
            }
            for ordered in self._ordered
        ]
        counted = np.array([tallies(self.formula, of_sample) for of_sample in arguments])
        supports = supports_of(self.formula, arguments, [sample.units for sample in samples], units)
        amounts = amounts_compared(self.formula, arguments)
        self._traits = ExpressionTraits(self.formula, counted, self.terms, units, supports, amounts)

    def _features(self, samples: Sequence[Sample], units: Units) -> Floats:
        """What each unit adds to each sum, as (features, units)."""
        slots = len(samples) if self.formula.side_by_side else 1
        shape = self.formula.width * slots, units.count
        is_sparse = slots > _MANY_SAMPLES
        is_large = slots * units.count > _MANY_CELLS and not units.are_stratified
        if units.has_empty and units.count > _MANY_UNITS:  # a segment's, among those of them all
            # A large segment turns sparse a little sooner, since it also keeps its own design.
            is_sparse |= units.count > (SPARSE_FROM - is_large) * len(cast(Ints, units.of_row))
        if slots > 1 and is_large:
            n_rows = sum(len(units.listed(sample.units)) for sample in samples)
            is_sparse |= slots * units.count > SPARSE_FROM * n_rows
        if is_sparse and shape[0] and not units.is_series and not units.are_rows:
            return self._sparse_features(samples, shape)
        features = np.empty(shape) if units.are_rows and slots == 1 else np.zeros(shape)
        for number, sample in enumerate(samples):
            self.formula.add_features(features, number, sample.arguments, sample.units)
        return features

    def _sparse_features(self, samples: Sequence[Sample], shape: tuple[int, int]) -> Any:
        """The features as a sparse matrix, since a unit has rows in few samples or segments."""
        from scipy import sparse

        entries: list[list[tuple[Array, Array]]] = [[] for _ in range(shape[0])]
        for number, sample in enumerate(samples):  # any that share a row come in their units' order
            units = encode("units", sample.units)
            present = units.levels.astype(np.int32)
            for rows, features in self.formula.row_features(number, sample.arguments):
                for of_row, feature in zip(entries[rows], features, strict=True):
                    of_row.append((np.bincount(units.codes, feature), present))
        starts = bounds_of(np.array([sum(len(it) for it, _ in of_row) for of_row in entries]))
        starts = starts.astype(np.int32) if starts[-1] < 2**31 else starts
        values, columns = map(np.concatenate, zip(*chain(*entries), strict=True))
        return sparse.csr_array((values, columns, starts), shape)

    def compared(self, contrasts: Contrasts) -> "Compiled":
        formula = self.formula.compared(contrasts)
        return altered(self, formula=formula, _traits=altered(self._traits, formula=formula))

    def traits(self, output: int) -> Traits:
        return self._traits.of(output)

    def sizes(self, whole: Sizes) -> list[Sizes]:
        return self._traits.sizes(whole)

    def bind(self, scheme: Scheme, *, errors: bool = False, alone: bool = True) -> BoundStatistic:
        errors = errors and self.formula.pairs.size > 0
        contrasts = self.formula.contrasts
        n_values = len(self.names) * max(len(contrasts.samples), len(contrasts.members))
        # A jackknife carries no gradients, and with millions of replicates gains from long chunks.
        routes, item_bytes = [], (24 if scheme.is_jackknife else 64) * n_values
        sums, ranked, passing_bytes = None, None, 0
        if self.features.shape[0]:
            pairs, any_draws = self.formula.pairs, alone and not self.terms[0]
            sums = sum_route(scheme, self.features, pairs, errors=errors, any_draws=any_draws)
            routes, item_bytes = [sums.name], item_bytes + sums.item_bytes
            passing_bytes = sums.passing_bytes
        if self.terms[0] and alone and sums is None and self._only_order_statistics(scheme):
            ranked, routes = partial(self._drawn_ranks, cast(Draws, scheme)), ["order statistics"]
        elif self.terms[0]:
            ranked = partial(self._counted_ranks, scheme)
            routes.append("counts in sorted order")
            counts_bytes = 4 * scheme.units.count * len(self.names)
            item_bytes, passing_bytes = item_bytes + counts_bytes, passing_bytes + counts_bytes

        evaluate = _InTwoSteps(self.formula, sums, ranked, errors)
        # Each chunk has a fixed cost for each sample. So that enough replicates share it, a chunk
        # gets the usual memory for every 50 samples, up to five times over.
        min_chunk = max(1, min(len(self.terms) // 50, 5) * CHUNK_BYTES // (item_bytes or 1))
        path = f"compiled ({', '.join(routes)})"
        return BoundStatistic(evaluate, item_bytes, path, True, min_chunk, None, passing_bytes)

    def _only_order_statistics(self, scheme: Scheme) -> bool:
        """Whether all that is asked is quantiles of one column of independent rows."""
        calls, units = self.terms[0], scheme.units
        return (
            scheme.is_multinomial
            and units.are_rows
            and not (units.are_stratified or self.formula.side_by_side or self.formula.is_weighted)
            and not conditions_in(*calls)
            and all(call.aggregate.is_order_statistic for call in calls)
            and len({call.arguments for call in calls}) == 1
            and all(len(term.values.values) == 1 for term in calls.values())
        )

    def _drawn_ranks(self, scheme: Draws, chunk: range) -> Ranked:
        """Quantiles from the law of the order statistics, without drawing any rows."""
        values: dict[tuple[int, Call], Value] = {}
        for sample, terms in enumerate(self.terms):
            ranks = sorted({rank for term in terms.values() for rank in term.ranks[:2]})
            stream = scheme.stream.for_purpose(f"ranks {sample}")
            drawn = draw_ranks(stream, chunk, ranks, int(scheme.units.cell_sizes[sample]))
            positions = dict(zip(ranks, drawn, strict=True))
            values |= {(sample, call): term.at_ranks(positions) for call, term in terms.items()}
        return values

    def _counted_ranks(self, scheme: Scheme, chunk: range) -> Ranked:
        """Aggregates of ranks, from each unit's count in sorted order."""
        parts: dict[tuple[int, Call], list[Value]] = {}
        n_counts, n_samples = scheme.units.count, len(scheme.units.sample_sizes)
        if self.formula.is_weighted:  # each row then has a count of its own, in floating point
            n_counts += 2 * max(len(rows.units) for each in self._ordered for rows in each.values())
            spans = batches(chunk, 8 * n_counts)
        else:
            # Each aggregate is a compiled call of its own, which is longer for each of its columns.
            widest = max(len(rows.values) for rows in self._ordered[0].values())
            per_count = max(2, widest // 3, n_samples * scheme.relabels)
            spans = passes(chunk, n_counts * per_count)
        for batch in spans:
            if scheme.relabels:
                samples = [(0, counts) for counts in scheme.counts_by_sample(batch, COUNT)]
            else:
                counts = scheme.counts(batch, COUNT)
                samples = [(source, counts) for source in range(len(self.terms))]
            for sample, (source, counts) in enumerate(samples):
                for call, term in self.terms[source].items():
                    stop_if_abandoned()
                    counted = self._ordered[source][call.arguments[0]].counted(counts)
                    is_left_out = scheme.is_jackknife and isinstance(term, Window)
                    value = term.left_out(counted) if is_left_out else term(counted)
                    parts.setdefault((sample, call), []).append(value)
        return {key: _joined(batched) for key, batched in parts.items()}


def _ordered(calls: set[Call], sample: Sample, units: Units) -> dict[Node, Ordered]:
    """The arguments of aggregates of ranks, each once, in the rows that meet their conditions."""
    conditions = {node: call.condition for call in calls for node in call.arguments}
    of_row = units.listed(sample.units).astype(np.uint32) if calls else np.zeros(0, int)
    arguments, ordered = sample.arguments, {}
    for node, condition in conditions.items():
        rows = np.flatnonzero(arguments[condition][0]) if condition else slice(None)
        weights = arguments[WEIGHTS][0, rows] if WEIGHTS in arguments else None
        ordered[node] = Ordered(arguments[node][:, rows], of_row[rows], weights, sample.may_change)
    return ordered
