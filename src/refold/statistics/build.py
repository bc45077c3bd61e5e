"""Turning observations into the `Statistic` that a scheme's draws are applied to."""

from collections.abc import Hashable, Sequence
from itertools import groupby

import numpy as np

from refold.data.containers import column, take
from refold.data.labels import encode
from refold.schemes.scheme import Scheme
from refold.schemes.units import Places
from refold.statistics.arguments import Argument
from refold.statistics.callables import Called
from refold.statistics.compiled import Compiled, Sample
from refold.statistics.contrasts import Comparable, Contrasts, JointStatistic
from refold.statistics.evaluated import check_widths, evaluate_rows
from refold.statistics.named import NamedStatistic, trees_in
from refold.statistics.observations import Observations
from refold.statistics.statistic import Statistic
from refold.statistics.weighting import check_conditions


def build(observations: Observations, original: Scheme, contrasts: Contrasts) -> Statistic:
    """All the statistics as one: each function is called, and each run of expressions compiled.

    `original` leaves the data as it is, on the units that the statistic will be drawn by.
    """
    built: list[Comparable] = []
    for are_called, run in groupby(observations.statistics, lambda item: callable(item.definition)):
        if are_called:
            built += [_called(statistic, observations, original, contrasts) for statistic in run]
        else:
            built.append(_compiled(observations.only(list(run)), original, contrasts))
    return built[0] if len(built) == 1 else JointStatistic(built, len(contrasts.members))


def _compiled(observations: Observations, original: Scheme, contrasts: Contrasts) -> Compiled:
    evaluated = [evaluate_rows(observations, part) for part in range(len(observations.parts))]
    first, units, by = evaluated[0], original.population, observations.design.by
    check_widths(evaluated)
    # Unlike an estimate, a test does no more work once it has returned.
    samples = [Sample(part.arguments, units.of_row, original.is_identity) for part in evaluated]
    if by is not None and original.is_identity:
        each = list(map(by.rows, range(by.n_levels)))
        # A column at a time, since it is then read from memory only once.
        taken = {node: [it.take(rows, 1) for rows in each] for node, it in first.arguments.items()}
        # Plain rows are numbered sample by sample. A slice is filled several times faster.
        are_runs = units.are_independent and not units.are_stratified
        places: Sequence[Places] = units.cell_slices if are_runs else list(map(units.of_rows, each))
        samples = [
            Sample({node: parts[sample] for node, parts in taken.items()}, of_sample, False)
            for sample, of_sample in enumerate(places)
        ]
    check_conditions(
        observations.statistics, [each.arguments for each in samples], contrasts.samples
    )
    trees = trees_in(observations.statistics)
    return Compiled(trees, first.names, samples, units, contrasts, first.notes)


def _called(
    statistic: NamedStatistic, observations: Observations, original: Scheme, contrasts: Contrasts
) -> Called:
    function, by, kept = statistic.definition, observations.design.by, observations.kept
    assert callable(function)
    # A copy, so that an interval asked for later sees the data as it was.
    rows = np.arange(observations.design.n_rows) if kept is None else kept
    parts = [take(part, rows) for part in observations.parts]
    arguments = [Argument(part) for part in parts]
    if by is not None:
        spanning = len(original.units.sample_sizes) < by.n_levels
        members = (by.codes == sample if spanning else None for sample in range(by.n_levels))
        arguments = [Argument(parts[0], sample, member) for sample, member in enumerate(members)]
    calls = [arguments] if observations.from_tuple else [[argument] for argument in arguments]
    # Only drawing with replacement can bring a group in twice.
    groups = _group_column(observations) if original.is_identity else None
    reserved, weights = observations.reserved, observations.design.weights
    return Called(function, statistic.label, calls, contrasts, original, reserved, groups, weights)


def _group_column(observations: Observations) -> Hashable:
    """The column, if there is one, whose labels are the groups that are drawn."""
    groups, table = observations.design.groups, observations.parts[0]
    for name in observations.role_columns.get("groups", ()):
        labels = encode("groups", observations.complete(column(table, name, "groups")))
        if groups and labels.n_levels == groups.n_levels and labels.of_each(groups):
            return name
    return None
