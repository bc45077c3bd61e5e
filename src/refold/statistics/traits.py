"""What is known of an expression that gives it a better interval: bounds, scale, closed form."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from refold.data.types import Array, Floats
from refold.inference.closed_form import ClosedForm, Proportion, Rescaled, rescaled
from refold.inference.interval import UNBOUNDED
from refold.inference.traits import Traits
from refold.schemes.units import Units
from refold.statistics.definitions import MACRO_AVERAGE, evaluate_tree
from refold.statistics.formula import Arguments, Formula, is_smooth
from refold.statistics.ranks import FEW_EVENTS
from refold.statistics.syntax import Call, Constant, Node, aggregates_in, is_aggregate
from refold.statistics.value import Value

_FAMILY_OF_SCALE = {"log": "spread", "atanh": "correlation", "quantile": "quantile"}
_NEVER_NEGATIVE = ("abs", "sqrt", "exp")


class _MeanOfShares(Proportion):
    """A macro average. It is only roughly a share, so its interval also holds the bootstrap's."""

    method, sufficient = "Wilson and percentile", False


@dataclass(frozen=True, eq=False)
class ExpressionTraits:
    """Finds the `Traits` of each output of a formula."""

    formula: Formula
    tallies: Floats  # each sample's, as `tallies` gives them
    terms: Sequence[Mapping[Call, Any]]  # each sample's aggregates of ranks
    units: Units

    def of(self, output: int) -> Traits:
        contrasts, starts = self.formula.contrasts, self.formula.first_outputs
        output, which = divmod(output, len(contrasts.members))
        number, samples = bisect_right(starts, output) - 1, contrasts.members[which]
        tree, column = self.formula.trees[number], output - starts[number]
        core, factor, shift = _linear_core(tree)
        record = core.defines or (core.aggregate if is_aggregate(core) else None)
        is_total = record is not None and record.is_total

        found = [self._closed_form(core, sample, output, column) for sample in samples]
        closed_forms: list[ClosedForm] = list(filter(None, found)) if all(found) else []

        family = "smooth" if is_smooth(core) else "other"
        # A difference of two spreads or correlations is no longer on their scale.
        if record and core is tree and (len(samples) == 1 or record.is_order_statistic):
            family = _FAMILY_OF_SCALE.get(record.scale, family)

        bounds = record.bounds if record else UNBOUNDED
        if closed_forms and isinstance(closed_forms[0], Proportion) and not is_total:
            bounds = 0.0, 1.0
        elif bounds == UNBOUNDED and core.name in _NEVER_NEGATIVE:
            bounds = 0.0, math.inf

        if closed_forms and (core is not tree or is_total):
            # A count of rows is their share times the number of trials.
            sizes = [self.tallies[sample, 1, output] if is_total else 1 for sample in samples]
            pairs = zip(closed_forms, sizes, strict=True)
            closed_forms = [Rescaled(form, factor * size, shift) for form, size in pairs]

        quantiles = tuple(
            (call.setting, min(self._independent_rows(call, sample, column) for sample in samples))
            for call in aggregates_in(core)
            if call.aggregate.is_order_statistic and call.setting is not None
        )
        # Strata only narrow the spread of a proportion or quantile, but by an amount unknown here.
        independent = self.units.are_independent and len(self.units.cell_sizes) == len(self.terms)
        return Traits(
            family=family,
            bounds=rescaled(bounds, factor, shift) if len(samples) == 1 else UNBOUNDED,
            closed_forms=tuple(closed_forms),
            contrast=contrasts.contrast or "",
            independent=independent,
            quantiles=quantiles,
            uneven=not self.units.are_rows,
        )

    def _independent_rows(self, call: Call, sample: int, column: int) -> int:
        """The number of independent rows that would put as many units beyond a quantile."""
        term = self.terms[sample][call]
        n_rows, share = len(term.values.units), min(term.level, 1 - term.level)
        if self.units.are_rows or not share:
            return n_rows
        units, n_beyond = term.values.sorted_units[column], math.ceil(share * n_rows)
        beyond = units[-n_beyond:] if term.level > 0.5 else units[:n_beyond]
        return min(n_rows, int(len(np.unique(beyond)) / share))

    def _closed_form(self, core: Call, sample: int, output: int, column: int) -> ClosedForm | None:
        if term := self.terms[sample].get(core):
            return term.closed_form(column)
        hits, trials, squares = self.tallies[sample, :, output].tolist()
        if not hits >= 0:
            return None
        trials = trials or 1.0  # a precision with nothing predicted is 0, and as unsure as can be
        share = hits / trials
        is_macro = core.name == MACRO_AVERAGE
        if is_macro and min(hits, trials - hits) >= FEW_EVENTS:
            return None
        if squares != trials and hits:
            # Some trials count as half, as in F1. The ratio's variance by the delta method is
            # Σ(hit - share × trial)² / trials², and this many whole trials would have the same.
            trials = hits * (trials - hits) / (hits * (1 - 2 * share) + share**2 * squares)
        n_units = self.units.sample_sizes[min(sample, len(self.units.sample_sizes) - 1)]
        form = _MeanOfShares if is_macro else Proportion
        return form(share, trials if self.units.are_rows else min(trials, int(n_units)))


def _linear_core(tree: Node) -> tuple[Call, float, float]:
    """The tree as factor × core + shift, so that 100 * mean(x) is still known for a mean."""
    assert isinstance(tree, Call)
    first, last = tree.arguments[0], tree.arguments[-1]
    if tree.defines:
        return tree, 1.0, 0.0
    if tree.name == "negative":
        core, factor, shift = _linear_core(first)
        return core, -factor, -shift
    inner, other = (last, first) if isinstance(first, Constant) else (first, last)
    is_linear = tree.name in ("+", "-", "*") or (tree.name == "/" and inner is first)
    if not (is_linear and isinstance(other, Constant) and other.value and aggregates_in(inner)):
        return tree, 1.0, 0.0
    (core, factor, shift), number = _linear_core(inner), float(other.value)
    if tree.name in ("*", "/"):
        number = number if tree.name == "*" else 1 / number
        return core, factor * number, shift * number
    if tree.name == "-" and inner is last:
        return core, -factor, number - shift
    return core, factor, shift + (number if tree.name == "+" else -number)


def tallies(trees: Sequence[Node], arguments: Arguments) -> Floats:
    """The sums of hits, trials and squared trials, as (3, outputs). NaN if it is no share of rows.

    Those of a table's partitions add up to the table's.
    """
    return np.hstack([_tally(_linear_core(tree)[0], arguments) for tree in trees])


def _tally(core: Call, arguments: Arguments) -> Floats:
    """The `tallies` of one expression."""
    if core.name == MACRO_AVERAGE:
        return _tally_of_classes(core, arguments)
    first, *others = aggregates_in(core)
    hits = arguments[first.arguments[0]]
    is_share = np.zeros(max(len(arguments[node]) for node in first.arguments), bool)
    n_trials = squares = float(hits.shape[1])
    # An error of 0 or 1 in every row so far does not make a loss a share.
    may_be_share = first.aggregate.is_linear and (not core.defines or core.defines.scale == "rate")
    is_ratio = core.name == "/" and core.arguments == (first, *others)
    if may_be_share and core is first:
        is_share = _is_binary(hits)
    elif may_be_share and is_ratio and others[0].name == first.name:
        trials = arguments[others[0].arguments[0]]
        could_be = trials.max(initial=0) <= 1 and _is_binary(hits).all() and (hits <= trials).all()
        if could_be and np.isin(trials, (0, 0.5, 1)).all():  # F1 counts an error as half a trial
            is_share[:], n_trials, squares = True, trials.sum(), np.square(trials).sum()
    n_hits = np.count_nonzero(hits, axis=1) if is_share.any() else 0
    return np.array([np.where(is_share, total, np.nan) for total in (n_hits, n_trials, squares)])


def _tally_of_classes(core: Call, arguments: Arguments) -> Floats:
    """The mean of K equal shares of n₁, n₂... rows has the variance of one of K² / Σ(1 / n)."""

    def total(call: Node) -> Value:
        assert is_aggregate(call) and call.aggregate.is_total
        return Value(arguments[call.arguments[0]].sum(axis=1, dtype=float))

    sizes = np.array([total(call).rest for call in core.arguments[len(core.arguments) // 2 :]])
    with np.errstate(all="ignore"):
        trials = (sizes > 0).sum(axis=0) ** 2 / np.sum(1 / sizes, axis=0, where=sizes > 0)
        return np.array([evaluate_tree(core, total).whole * trials, trials, trials])


def _is_binary(values: Array) -> Array:
    """For each output, whether all its values are 0 or 1. Its first few usually rule that out."""
    binary = ((values[:, :16] == 0) | (values[:, :16] == 1)).all(axis=1)
    return ((values == 0) | (values == 1)).all(axis=1) if binary.any() else binary
