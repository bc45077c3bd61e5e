"""Recognising, in an expression, the statistics for which better intervals are known."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from refold.data.types import Array, Floats
from refold.inference.closed_form import Area, ClosedForm, Proportion, Quantile, Rescaled, rescaled
from refold.inference.interval import UNBOUNDED
from refold.inference.traits import Traits
from refold.schemes.units import Units
from refold.statistics.formula import Arguments, Formula, is_smooth
from refold.statistics.syntax import Call, Constant, Node, aggregates_in

_FAMILIES = {"var": "spread", "std": "spread", "corr": "correlation", "quantile": "quantile"}
_BOUNDS = {
    **dict.fromkeys(("var", "std", "abs", "sqrt", "exp"), (0.0, math.inf)),
    **dict.fromkeys(("corr", "spearman"), (-1.0, 1.0)),
    "auc": (0.0, 1.0),
}


@dataclass(frozen=True, eq=False)
class ExpressionTraits:
    formula: Formula
    tallies: Floats  # each sample's, as `tallies` gives them
    terms: Sequence[Mapping[Call, Any]]  # each sample's aggregates of ranks
    units: Units

    def of(self, output: int) -> Traits:
        comparison, starts = self.formula.comparison, self.formula.first_outputs
        output, which = divmod(output, len(comparison.members))
        number, members = bisect_right(starts, output) - 1, comparison.members[which]
        whole, column = self.formula.trees[number], output - starts[number]
        tree, factor, shift = _core(whole)
        found = [self._closed_form(tree, sample, output, column) for sample in members]
        direct: tuple[ClosedForm, ...] = tuple(own for own in found if own) if all(found) else ()
        family, bounds = "smooth" if is_smooth(tree) else "other", UNBOUNDED
        if tree is whole and (len(members) == 1 or tree.name == "quantile"):
            family = _FAMILIES.get(tree.name, family)
        if len(members) == 1:
            is_share = any(isinstance(own, Proportion) for own in direct) and tree.name != "sum"
            bounds = rescaled(_BOUNDS.get(tree.name, (0, 1) if is_share else bounds), factor, shift)
        if direct and (tree is not whole or tree.name == "sum"):
            totals = (self.tallies[own, 1, output] if tree.name == "sum" else 1 for own in members)
            direct = tuple(
                Rescaled(own, factor * n, shift) for own, n in zip(direct, totals, strict=True)
            )
        quantiles = tuple(
            (call.setting, min(self._independent_rows(call, own, column) for own in members))
            for call in aggregates_in(tree)
            if call.name == "quantile" and call.setting is not None
        )
        # Strata only narrow the spread of a proportion or quantile, but by an amount unknown here.
        independent = self.units.noun == "rows" and len(self.units.cell_sizes) == len(self.terms)
        contrast, uneven = comparison.contrast or "", not self.units.are_rows
        return Traits(family, bounds, direct, contrast, independent, quantiles, uneven)

    def _independent_rows(self, call: Call, sample: int, column: int) -> int:
        """As many as would put this many distinct units beyond the quantile."""
        term = self.terms[sample][call]
        n_rows, share = len(term.values.units), min(term.level, 1 - term.level)
        if self.units.are_rows or not share:
            return n_rows
        units, beyond = term.values.sorted_units[column], math.ceil(share * n_rows)
        tail = units[-beyond:] if term.level > 0.5 else units[:beyond]
        return min(n_rows, int(len(np.unique(tail)) / share))

    def _closed_form(self, tree: Call, sample: int, output: int, column: int) -> ClosedForm | None:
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


def _core(tree: Node) -> tuple[Call, float, float]:
    """The tree as factor × core + shift, so that 100 * mean(x) is still known for a mean."""
    assert isinstance(tree, Call)
    first, last = tree.arguments[0], tree.arguments[-1]
    if tree.name == "negative":
        core, factor, shift = _core(first)
        return core, -factor, -shift
    inner, other = (last, first) if isinstance(first, Constant) else (first, last)
    is_linear = tree.name in ("+", "-", "*") or (tree.name == "/" and inner is first)
    if not (is_linear and isinstance(other, Constant) and other.value and aggregates_in(inner)):
        return tree, 1.0, 0.0
    (core, factor, shift), number = _core(inner), float(other.value)
    if tree.name in ("*", "/"):
        number = number if tree.name == "*" else 1 / number
        return core, factor * number, shift * number
    if tree.name == "-" and inner is last:
        return core, -factor, number - shift
    return core, factor, shift + (number if tree.name == "+" else -number)


def tallies(trees: Sequence[Node], arguments: Arguments) -> Floats:
    """Sums of hits, trials and squared trials for each output that is a share of rows; else NaN."""
    return np.hstack([_tally(_core(tree)[0], arguments) for tree in trees])


def _tally(tree: Call, arguments: Arguments) -> Floats:
    calls = aggregates_in(tree)
    hits, names = arguments[calls[0].arguments[0]], {call.name for call in calls}
    is_share = np.zeros(max(len(arguments[own]) for own in calls[0].arguments), bool)
    trials = squares = float(hits.shape[1])
    if tree.name in ("mean", "sum"):
        is_share = _is_binary(hits)
    elif tree.name == "/" and list(tree.arguments) == calls and names in ({"sum"}, {"mean"}):
        tried = arguments[calls[1].arguments[0]]
        could_be = tried.max(initial=0) <= 1 and _is_binary(hits).all() and (hits <= tried).all()
        if (
            could_be and np.isin(tried, (0, 0.5, 1)).all()
        ):  # F1 counts an error as half a validation
            is_share[:], trials, squares = True, tried.sum(), np.square(tried).sum()
    counts = np.count_nonzero(hits, axis=1) if is_share.any() else 0
    return np.array([np.where(is_share, own, np.nan) for own in (counts, trials, squares)])


def _is_binary(values: Array) -> Array:
    binary = ((values[:, :16] == 0) | (values[:, :16] == 1)).all(axis=1)
    return ((values == 0) | (values == 1)).all(axis=1) if binary.any() else binary
