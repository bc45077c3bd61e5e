"""How many units an aggregate rests on, once weights and its condition have had their say."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from refold.data.errors import InputError, shown
from refold.data.types import Array, Ints
from refold.inference.variance import effective_count, satterthwaite
from refold.schemes.units import Places, Units
from refold.statistics.formula import Arguments, Formula
from refold.statistics.named import Statistics
from refold.statistics.syntax import WEIGHTS, Call, Node, aggregates_in, conditions_in, is_aggregate


class Support(NamedTuple):
    """The units that contribute to an aggregate in one sample."""

    n_units: float  # as many of equal weight as they are worth
    freedom: float
    weights_vary: bool  # among the rows that contribute
    n_rows: int
    n_present: int | None  # the units that those rows lie in, if known

    @classmethod
    def of(cls, weights: Array, of_row: Ints, units: Units) -> Self:
        """From the weights and the units of the rows that contribute."""
        if not len(weights):
            return cls(0.0, 1.0, False, 0, 0)
        present, of_units = of_row, weights
        if not units.are_rows:
            # A unit's mean weight, so that equal weights count the units, whatever their sizes.
            sizes = np.bincount(of_row)
            present = np.flatnonzero(sizes)
            of_units = np.bincount(of_row, weights)[present] / sizes[present]
        n_units, vary = effective_count(of_units), bool(weights.min() < weights.max())
        # If units are equally variable, each cell's part of the variance is its squared weights.
        cell = units.cells.searchsorted(present, "right") - 1
        variances = np.bincount(cell, np.square(of_units / of_units.max())).astype(float)
        in_cells = np.minimum(np.bincount(cell), units.cell_sizes[: len(variances)] - 1)
        of_cells = float(satterthwaite(variances, np.maximum(in_cells, 1)))
        return cls(n_units, max(min(n_units - 1, of_cells), 1.0), vary, len(weights), len(present))


def supports_of(
    formula: Formula, samples: Sequence[Arguments], of_rows: Sequence[Places], units: Units
) -> dict[Node | None, list[Support]]:
    """Each sample's support under each condition, and under None for aggregates that have none.

    There is no entry where all the rows count, and equally, and every unit has some.
    """

    def support(condition: Node | None, sample: Arguments, places: Places) -> Support:
        of_row = units.listed(places)
        weights = sample[WEIGHTS][0] if formula.is_weighted else np.ones(len(of_row))
        rows = sample[condition][0] if condition else slice(None)
        return Support.of(weights[rows], of_row[rows], units)

    conditions = dict.fromkeys(call.condition for call in aggregates_in(*formula.trees))
    return {
        condition: [support(condition, *pair) for pair in zip(samples, of_rows, strict=True)]
        for condition in conditions
        if formula.is_weighted
        or units.has_empty
        or (condition and not all(s[condition].all() for s in samples))
    }


def most_freedom(supports: Sequence[Support], share_units: bool) -> float:
    """The degrees of freedom of one sample, or of a comparison of samples of equal spread."""
    sizes, freedom = np.array([support[:2] for support in supports]).T
    if share_units or len(supports) == 1:
        return float(freedom.min())
    return float(satterthwaite(1 / np.maximum(sizes, 1), freedom))


def check_conditions(
    statistics: Statistics, samples: Sequence[Mapping[Any, Array]], names: Sequence[str]
) -> None:
    """Refuse a condition that leaves a sample no row, unless only totals have it."""
    for statistic in statistics:
        assert not callable(statistic.definition)
        for condition in conditions_in(*needing_rows(statistic.definition)):
            is_met = [bool(sample[condition].any()) for sample in samples]
            if not all(is_met):
                of_sample = f" of the sample {shown(names[is_met.index(False)])}"
                raise InputError(
                    f"No row{of_sample if any(is_met) else ''} meets the condition in "
                    f"{shown(statistic.label)}, so it has no value. Widen the condition"
                    + (", or leave that sample out." if any(is_met) else ".")
                )


def sole_condition(tree: Node) -> Node | None:
    """The condition that all the aggregates share, if the other rows have no part in the value.

    A total has none, since a row that fails its condition counts as 0.
    """
    calls = aggregates_in(tree)
    is_shared = len({call.condition for call in calls}) == 1
    return calls[0].condition if is_shared and set(needing_rows(tree)) == set(calls) else None


def needing_rows(node: Node) -> list[Call]:
    """The aggregates that have no value on no rows: all but totals that are no part of a metric."""
    if not isinstance(node, Call):
        return []
    record = node.defines or (node.aggregate if is_aggregate(node) else None)
    if record:
        return [] if record.is_total else aggregates_in(node)
    return [call for argument in node.arguments for call in needing_rows(argument)]
