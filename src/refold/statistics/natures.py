"""Recognising, in an expression, the statistics for which better intervals are known."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from refold.data.types import Array, Floats
from refold.inference.direct import UNBOUNDED, Area, Direct, Nature, Proportion, Quantile
from refold.schemes.units import Units
from refold.statistics.formula import Arguments, Formula, is_smooth
from refold.statistics.syntax import Call, Node, aggregates_in

_FAMILIES = {"var": "spread", "std": "spread", "corr": "correlation", "quantile": "quantile"}
_BOUNDS = {
    **dict.fromkeys(("var", "std"), (0.0, math.inf)),
    **dict.fromkeys(("corr", "spearman"), (-1.0, 1.0)),
    "auc": (0.0, 1.0),
}


@dataclass(frozen=True, eq=False)
class Natures:
    formula: Formula
    tallies: Floats  # each sample's, as `tallies` gives them
    terms: Sequence[Mapping[Call, Any]]  # each sample's aggregates of ranks
    units: Units

    def of(self, output: int) -> Nature:
        comparison, starts = self.formula.comparison, self.formula.first_outputs
        output, which = divmod(output, len(comparison.members))
        number = bisect_right(starts, output) - 1
        tree, members = self.formula.trees[number], comparison.members[which]
        assert isinstance(tree, Call)
        found = [self._direct(tree, sample, output, output - starts[number]) for sample in members]
        direct = tuple(own for own in found if own) if all(found) else ()
        family, bounds = "smooth" if is_smooth(tree) else "other", UNBOUNDED
        if len(members) == 1:
            family = _FAMILIES.get(tree.name, family)
            is_share = any(isinstance(own, Proportion) for own in direct)
            bounds = _BOUNDS.get(tree.name, (0.0, 1.0) if is_share else bounds)
        elif tree.name == "quantile":
            family = "quantile"
        levels = {call.setting for call in aggregates_in(tree) if call.name == "quantile"}
        smallest = min(map(self.formula.original_size, members))
        quantiles = tuple((level, smallest) for level in levels if level is not None)
        # Strata only narrow the spread of a proportion or quantile, but by an amount unknown here.
        independent = self.units.noun == "rows" and len(self.units.cell_sizes) == len(self.terms)
        contrast, uneven = comparison.contrast or "", not self.units.are_rows
        return Nature(family, bounds, direct, contrast, independent, quantiles, uneven)

    def _direct(self, tree: Call, sample: int, output: int, column: int) -> Direct | None:
        term = self.terms[sample].get(tree)
        if term and tree.name == "quantile":
            ordered, offset = term.values.sorted[column], term.values.offset[column, 0]
            below, above, fraction = term.ranks
            estimate = ordered[below] + fraction * (ordered[above] - ordered[below]) + offset
            return Quantile(estimate, term.level, ordered, offset)
        if term and tree.name == "auc":
            area = float(term(np.ones((1, self.units.count), np.int32)).rest[0, 0])
            # With few pairs in the wrong order, resamples understate how many there could be.
            few = min(term.class_sizes) * min(area, 1 - area) < 5
            return Area(area, term.class_sizes) if few else None
        hits, trials, squares = self.tallies[sample, :, output].tolist()
        if not hits >= 0:
            return None
        share = hits / trials
        if squares != trials and hits:  # F1: as many plain trials as have the same variance
            trials = hits * (trials - hits) / (hits * (1 - 2 * share) + share**2 * squares)
        units = self.units.sample_sizes[min(sample, len(self.units.sample_sizes) - 1)]
        return Proportion(share, trials if self.units.are_rows else min(trials, int(units)))


def tallies(trees: Sequence[Node], arguments: Arguments) -> Floats:
    """Sums of hits, trials and squared trials for each output that is a share of rows; else NaN."""
    return np.hstack([_tally(tree, arguments) for tree in trees])


def _tally(tree: Node, arguments: Arguments) -> Floats:
    calls = aggregates_in(tree)
    hits = arguments[calls[0].arguments[0]]
    is_share = np.zeros(max(len(arguments[own]) for own in calls[0].arguments), bool)
    trials = squares = float(hits.shape[1])
    is_ratio = isinstance(tree, Call) and tree.name == "/" and list(tree.arguments) == calls
    if calls == [tree] and calls[0].name == "mean":
        is_share = _is_binary(hits)
    elif (
        is_ratio and {call.name for call in calls} in ({"sum"}, {"mean"}) and _is_binary(hits).all()
    ):
        tried = arguments[calls[1].arguments[0]]
        if (
            tried.max(initial=0) <= 1
            and np.isin(tried, (0, 0.5, 1)).all()
            and (hits <= tried).all()
        ):
            is_share[:], trials, squares = True, tried.sum(), np.square(tried).sum()
    counts = np.count_nonzero(hits, axis=1) if is_share.any() else 0
    return np.array([np.where(is_share, own, np.nan) for own in (counts, trials, squares)])


def _is_binary(values: Array) -> Array:
    binary = ((values[:, :16] == 0) | (values[:, :16] == 1)).all(axis=1)
    return ((values == 0) | (values == 1)).all(axis=1) if binary.any() else binary
