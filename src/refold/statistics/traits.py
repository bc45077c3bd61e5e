"""What is known of an expression that gives it a better interval: bounds, scale, closed form."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import field
from functools import reduce
from itertools import pairwise
from typing import Any, cast

import numpy as np

from refold.data.records import record
from refold.data.types import Array, Floats, Mask
from refold.engine.lazy import unlocked_property
from refold.inference.closed_form import ClosedForm, Proportion, Rescaled, RoughProportion, rescaled
from refold.inference.interval import UNBOUNDED, Limits
from refold.inference.traits import Traits
from refold.schemes.units import Units
from refold.statistics.contrasts import Sizes
from refold.statistics.definitions import MACRO_AVERAGE, TOTAL, evaluate_tree
from refold.statistics.formula import Arguments, Formula
from refold.statistics.layout import is_smooth
from refold.statistics.ranks import FEW_EVENTS
from refold.statistics.syntax import WEIGHTS, Call, Constant, Node, aggregates_in, is_aggregate
from refold.statistics.value import Value
from refold.statistics.weighting import Support, most_freedom, sole_condition

_FAMILY_OF_SCALE = {"log": "spread", "atanh": "correlation", "quantile": "quantile"}
_NEVER_NEGATIVE = ("abs", "sqrt", "exp")
# Of two values that cannot be negative.
_BOUNDS_OF_RATIOS: dict[str | None, Limits] = {"ratio": (0, math.inf), "relative": (-1, math.inf)}


@record
class ExpressionTraits:
    """Finds the `Traits` of each output of a formula."""

    formula: Formula
    tallies: Floats  # each sample's, as `tallies` gives them
    terms: Sequence[Mapping[Call, Any]]  # each sample's aggregates of ranks
    units: Units
    supports: Mapping[Node | None, Sequence[Support]] = field(default_factory=dict)  # by condition
    amounts: Sequence[Mask] = ()  # as `amounts_compared` gives them

    def of(self, output: int) -> Traits:
        output, which = divmod(output, len(self.formula.contrasts.members))
        number = bisect_right(self.formula.first_outputs, output) - 1
        # An expression can have thousands of columns, which differ only in these ways.
        samples = self.formula.contrasts.members[which]
        is_tallied = any(not math.isnan(self.tallies[sample, 1, output]) for sample in samples)
        if is_tallied or self.terms[0] or self.amounts:
            return self._of(number, output, which)
        if (number, which) not in self._of_plain_columns:
            self._of_plain_columns[number, which] = self._of(number, output, which)
        return self._of_plain_columns[number, which]

    @unlocked_property
    def _of_plain_columns(self) -> dict[tuple[int, int], Traits]:
        return {}

    def _of(self, number: int, output: int, which: int) -> Traits:
        """The traits of one contrast of an output, of the expression with that number."""
        contrasts = self.formula.contrasts
        tree, samples = self.formula.trees[number], contrasts.members[which]
        column = output - self.formula.first_outputs[number]
        core, factor, shift = _linear_core(tree)
        known = core.defines or (core.aggregate if is_aggregate(core) else None)
        is_total = known is not None and known.is_total

        found = [self._closed_form(core, sample, output, column) for sample in samples]
        closed_forms: list[ClosedForm] = list(filter(None, found)) if all(found) else []
        if contrasts.needs_spreads:  # the samples' limits say nothing of the spread's error
            closed_forms = []

        family = "smooth" if is_smooth(core) else "other"
        # A difference of two spreads or correlations is no longer on their scale.
        if known and core is tree and (len(samples) == 1 or known.is_order_statistic):
            family = _FAMILY_OF_SCALE.get(known.scale, family)

        bounds = known.bounds if known else UNBOUNDED
        if closed_forms and isinstance(closed_forms[0], Proportion) and not is_total:
            bounds = (0.0, 1.0) if bounds == UNBOUNDED else bounds
        elif bounds == UNBOUNDED and core.name in _NEVER_NEGATIVE:
            bounds = 0.0, math.inf

        if closed_forms and (core is not tree or is_total):
            # A count of rows is their share times the number of trials.
            trials = self.tallies[:, 1, output] * self.formula.weight_unit
            sizes = [trials[sample] if is_total else 1 for sample in samples]
            pairs = zip(closed_forms, sizes, strict=True)
            closed_forms = [Rescaled(form, factor * size, shift) for form, size in pairs]

        def independent_rows(call: Call, sample: int) -> int:
            return self.terms[sample][call].independent_rows(column, self.units.are_rows)

        quantiles = tuple(
            (call.setting, min(independent_rows(call, sample) for sample in samples))
            for call in aggregates_in(core)
            if call.aggregate.is_order_statistic and call.setting is not None
        )
        # Strata only narrow the spread of a proportion or quantile, but by an amount unknown here.
        independent = self.units.are_independent and len(self.units.cell_sizes) == len(self.terms)
        supports = [[each[sample] for sample in samples] for each in self._supports(core)]
        weights_vary = any(support.weights_vary for each in supports for support in each)
        if weights_vary or (is_total and self.formula.is_weighted):
            independent = False
        shared = self.formula.side_by_side
        _, n_trials, _, of_weights = self.tallies[samples[0], :, output].tolist()
        is_paired = _is_difference(tree) and len(samples) == 1 and n_trials > 0
        if shared and len(samples) == 2 and not (contrasts.needs_spreads or is_total):
            is_paired = n_trials > 0 and all(isinstance(form, Proportion) for form in found)
            is_paired &= core is tree
        bounds = rescaled(bounds, factor, shift)
        if len(samples) > 1:
            is_bounded = family == "smooth" and bounds[0] >= 0
            is_bounded |= bool(self.amounts and self.amounts[number][column])
            bounds = (
                _BOUNDS_OF_RATIOS.get(contrasts.contrast, UNBOUNDED) if is_bounded else UNBOUNDED
            )
        return Traits(
            family=family,
            bounds=bounds,
            closed_forms=tuple(closed_forms),
            contrast=contrasts.contrast or "",
            independent=independent,
            quantiles=quantiles,
            is_total=is_total,
            tail_power=max((call.aggregate.tail_power for call in aggregates_in(core)), default=0),
            paired_trials=n_trials**2 / of_weights if is_paired else 0.0,
            uneven=bool(supports) or not self.units.are_rows,
            most_freedom=min((most_freedom(each, shared) for each in supports), default=math.inf),
        )

    def sizes(self, whole: Sizes) -> list[Sizes]:
        """For each statistic's name, the samples' sizes, less what its condition leaves out."""
        found = []
        for tree, span in zip(
            self.formula.trees, pairwise(self.formula.first_outputs), strict=True
        ):
            sizes, condition = whole, sole_condition(tree) if self.supports else None
            if condition and (supports := self.supports.get(condition)):
                present = [support.n_present for support in supports]
                groups = None if whole.groups is None or None in present else np.array(present)
                sizes = Sizes(np.array([it.n_rows for it in supports]), groups, whole.are_paired)
            found += [sizes] * (span[1] - span[0])
        return found

    def _supports(self, core: Call) -> list[Sequence[Support]]:
        """Those of the aggregates in which some rows weigh less than others, or nothing."""
        conditions = {call.condition for call in aggregates_in(core)} if self.supports else ()
        return [self.supports[condition] for condition in conditions if condition in self.supports]

    def _closed_form(self, core: Call, sample: int, output: int, column: int) -> ClosedForm | None:
        if term := self.terms[sample].get(core):
            return term.closed_form(column)
        hits, trials, squares, weights = self.tallies[sample, :, output].tolist()
        if not hits >= 0:
            return None
        # Rows of unequal weight are worth (Σw)² / Σw² equal ones (Kish, 1965).
        weight = weights / trials if trials else 1.0
        hits, trials, squares = min(hits, trials) / weight, trials / weight, squares / weight
        trials = trials or 1.0  # a precision with nothing predicted is 0, and as unsure as can be
        share = hits / trials
        is_rough = core.name == MACRO_AVERAGE or _is_agreement(core)
        if is_rough and min(hits, trials - hits) >= FEW_EVENTS:
            return None
        if squares != trials and hits:
            # Some trials count as half, as in F1. The ratio's variance by the delta method is
            # Σ(hit - share × trial)² / trials², and this many whole trials would have the same.
            trials = hits * (trials - hits) / (hits * (1 - 2 * share) + share**2 * squares)
        n_units = self.units.sample_sizes[min(sample, len(self.units.sample_sizes) - 1)]
        supports = self.supports.get(aggregates_in(core)[-1].condition)  # of the trials
        if supports and is_aggregate(core) and core.aggregate.is_total:  # a share of all the rows
            if not (supports[sample].n_units or core.defines):
                return None  # a sum of no rows, whose values need not be 0 or 1
        elif supports:
            n_units = min(n_units, max(supports[sample].n_units, 1))
        form = RoughProportion if is_rough else Proportion
        return form(share, trials if self.units.are_rows else min(trials, float(n_units)))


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


def amounts_compared(formula: Formula, samples: Sequence[Arguments]) -> list[Mask]:
    """For each expression whose ratio is taken, which outputs no draw of rows makes negative."""
    if formula.contrasts.contrast not in _BOUNDS_OF_RATIOS:
        return []

    def is_amount(node: Node) -> Any:
        if not isinstance(node, Call):
            return isinstance(node, Constant) and float(node.value) >= 0
        known = node.defines or (node.aggregate if is_aggregate(node) else None)
        if node.name in _NEVER_NEGATIVE or (known and known.bounds[0] >= 0):
            return True
        if not is_aggregate(node):
            parts = map(is_amount, node.arguments)
            return node.name in ("+", "*", "/") and reduce(np.logical_and, parts)
        if len(node.arguments) > 1 or not (node.aggregate.is_linear or node.aggregate.ranks):
            return False
        return np.all([(_summand(node, sample) >= 0).all(axis=1) for sample in samples], axis=0)

    widths = np.diff(formula.first_outputs).tolist()
    return list(map(np.broadcast_to, map(is_amount, formula.trees), widths))


def tallies(formula: Formula, arguments: Arguments) -> Floats:
    """The weighted sums of hits, trials, squared trials and the trials' weights, as (4, outputs).

    They are NaN if it is no share of rows. Those of a table's partitions add up to the table's.
    """
    weights = arguments[WEIGHTS][0] / formula.weight_unit if formula.is_weighted else None
    found = [_tally(_linear_core(tree)[0], arguments, weights) for tree in formula.trees]
    return np.concatenate(found, axis=1) if len(found) > 1 else found[0]


def _tally(core: Call, arguments: Arguments, weights: Floats | None) -> Floats:
    """The `tallies` of one expression."""
    if core.name == MACRO_AVERAGE:
        return _tally_of_classes(core, arguments, weights)
    if _is_agreement(core):
        return _tally_of_agreement(core, arguments, weights)
    if _is_difference(core):  # no share itself, so it has trials but no hits
        one, other = (_tally(cast(Call, side), arguments, weights) for side in core.arguments)
        return (one + other) / 2 * [[np.nan], [1], [1], [1]]
    first, *others = aggregates_in(core)
    unknown = np.full((4, max(len(arguments[node]) for node in first.arguments)), np.nan)
    # An error of 0 or 1 in every row so far does not make a loss a share, and nor is a count of
    # all the rows one.
    known, is_total = core.defines, first.aggregate.is_total
    may_be_share = not known or known.scale == "rate" or (known.is_total and first.condition)
    if not (first.aggregate.is_linear and may_be_share):
        return unknown
    hits = _summand(first, arguments)
    if (is_share := _is_binary(hits)) is None:
        return unknown
    if core is first:
        every_row = np.ones((1, hits.shape[1]), bool)
        trials = arguments[first.condition] if first.condition and not is_total else every_row
    elif core.name == "/" and core.arguments == (first, *others) and others[0].name == first.name:
        trials = _summand(others[0], arguments)
        could_be = (is_total or first.condition == others[0].condition) and (hits <= trials).all()
        # F1 counts an error as half a trial.
        if not (could_be and is_share.all() and np.isin(trials, (0, 0.5, 1)).all()):
            return unknown
    else:
        return unknown
    n_trials = _added(trials, weights)
    squares = n_trials if trials.dtype == bool else _added(np.square(trials), weights)
    of_weights = n_trials if weights is None else _added(trials, weights**2)
    totals = _added(hits != 0, weights), n_trials, squares, of_weights
    return np.array([np.where(is_share, total, np.nan) for total in totals])


def _tally_of_classes(core: Call, arguments: Arguments, weights: Floats | None) -> Floats:
    """The mean of K equal shares of n₁, n₂... rows has the variance of one of K² / Σ(1 / n)."""

    def total(call: Node, weights: Floats | None = weights) -> Value:
        assert is_aggregate(call) and call.aggregate.is_total
        return Value(_added(_summand(call, arguments), weights))

    of_classes = core.arguments[len(core.arguments) // 2 :]
    sizes = np.array([total(call).rest for call in of_classes])
    with np.errstate(all="ignore"):
        trials = (sizes > 0).sum(axis=0) ** 2 / np.sum(1 / sizes, axis=0, where=sizes > 0)
        weight = 1.0
        if weights is not None:
            weight = sum(total(call, weights**2).rest for call in of_classes) / sizes.sum(axis=0)
        hits = evaluate_tree(core, total).whole * trials
        return np.array([hits, trials, trials, weight * trials])


def _is_difference(node: Node) -> bool:
    """Whether it is one statistic less another, neither of which grows with the rows."""
    if not isinstance(node, Call) or node.name != "-" or node.defines:
        return False
    for side in node.arguments:
        if not isinstance(side, Call) or not aggregates_in(side) or side.name == "-":
            return False
        if is_aggregate(side) and side.aggregate.is_total:
            return False
    return True


def _is_agreement(core: Call) -> bool:
    return core.defines is not None and core.defines.scale == "agreement"


def _tally_of_agreement(core: Call, arguments: Arguments, weights: Floats | None) -> Floats:
    """Kappa is the share of the disagreements expected by chance that were avoided.

    Those are its trials near 1. Near 0 it varies with the hits, each of which avoids two
    disagreements, so there are half as many. The Matthews correlation behaves alike.
    """
    first = aggregates_in(core)[0]
    counted = np.ones(arguments[first.arguments[0]].shape) if weights is None else weights[None]
    counted = counted * arguments[first.condition] if first.condition else counted
    size = counted.sum(axis=1)

    def mean(values: Array) -> Floats:
        return ((values * counted).sum(axis=1) / size)[:, np.newaxis]

    def value_of(call: Call) -> Value:
        x, y = arguments[call.arguments[0]], arguments[call.arguments[-1]]
        return Value(
            (mean(x * y) - mean(x) * mean(y) if call.aggregate.ignores_shift else mean(x))[:, 0]
        )

    with np.errstate(all="ignore"):
        value, divisor = (evaluate_tree(node, value_of).whole for node in (core, core.arguments[1]))
        # With two classes, the definition has only the positive one's half of the disagreements.
        is_half = getattr(core.arguments[0], "name", None) != TOTAL
        trials = np.nan_to_num(size * divisor * (1 + is_half) / (2 - abs(value)))
        hits = np.nan_to_num(value) * trials
        hits = np.where(hits > -FEW_EVENTS, np.maximum(hits, 0), np.nan)
        weight = np.nan_to_num(np.square(counted).sum(axis=1) / size)
        return np.array([hits, trials, trials, weight * trials])


def _summand(call: Call, arguments: Arguments) -> Array:
    """What a mean or a sum adds up: its argument, or 0 in the rows that its condition excludes."""
    values = arguments[call.arguments[0]]
    return values * arguments[call.condition] if call.condition else values


def _added(values: Array, weights: Floats | None) -> Floats:
    if weights is not None:
        return np.einsum("ij,j->i", values, weights)
    if values.dtype == bool and len(values) == 1:
        return np.array([np.count_nonzero(values)], float)  # many times quicker than a sum
    return values.sum(axis=1, dtype=float)


def _is_binary(values: Array) -> Mask | None:
    """For each output, whether all its values are 0 or 1; or None if that is true of none."""
    if not any({0, 1}.issuperset(first_few) for first_few in values[:, :8].tolist()):
        return None
    if values.shape[1] > 10_000 and _is_binary(values[:, :10_000]) is None:  # as with rare amounts
        return None
    binary = ((values == 0) | (values == 1)).all(axis=1)
    return binary if binary.any() else None
