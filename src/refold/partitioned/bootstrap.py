"""The bootstrap of sums on data larger than memory.

Each row or group enters each replicate a Poisson(1) number of times, set by its values or its
label alone, so the sums of partitions simply add. They are then rescaled to the true number of
units.
"""

from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any, NoReturn

import numpy as np
import pandas

from refold.data.containers import column
from refold.data.design import resolve_design
from refold.data.errors import InputError, shown
from refold.data.messages import keyword
from refold.data.roles import role_column
from refold.data.size import DataSize
from refold.data.types import Array, ColumnLike, Ints, Mask
from refold.engine.streams import Stream
from refold.inference.influence import Influence
from refold.inference.interval_inputs import IntervalInputs
from refold.partitioned.fingerprints import row_keys
from refold.partitioned.frames import open_partitioned, partitions, role_names
from refold.partitioned.reader import Levels, Reader, Rows, Survey
from refold.partitioned.unit_sums import UnitSums, as_totals, supports_in
from refold.procedures.estimation.analysis import check_defined
from refold.procedures.estimation.bootstrap import check_size
from refold.results.result import full_name
from refold.schemes.scheme import Identity, Scheme
from refold.schemes.units import Units
from refold.statistics.contrasts import Row, Sizes
from refold.statistics.evaluated import evaluate_rows
from refold.statistics.formula import Formula
from refold.statistics.layout import is_smooth
from refold.statistics.many_units.split import PATH
from refold.statistics.missing import on_same_rows
from refold.statistics.named import NamedStatistic, columns_used, trees_in
from refold.statistics.observations import ContrastOptions, Observations
from refold.statistics.observe import observe
from refold.statistics.statistic import Evaluation
from refold.statistics.syntax import Unnamed, conditions_in
from refold.statistics.traits import ExpressionTraits
from refold.statistics.weighting import check_conditions

Statistics = Sequence[NamedStatistic]
_SAMPLED_ROWS = 64  # from which the features' centres and scales are taken


def partitioned(
    data: Any,
    statistics: Statistics,
    *,
    by: ColumnLike,
    groups: ColumnLike,
    weights: ColumnLike,
    nan_policy: str,
    **options: Any,
) -> list["PartitionedBootstrap"]:
    """A bootstrap for each run of statistics that use the same rows."""
    frame, trees = open_partitioned(data), trees_in(statistics)
    if len(trees) < len(statistics) or not all(map(is_smooth, trees)):
        refuse("This statistic")
    roles = {"by": by, "groups": groups, "weights": weights}
    names = {role: role_names(frame, role, value) for role, value in roles.items()}
    role_columns = [name for of_role in names.values() for name in of_role]
    if weights is not None:
        role_column(frame._meta, "weights", weights)  # refuses several columns

    def reader_for(run: Statistics) -> Reader:
        return Reader(_columns_needed(frame, run, role_columns), names, nan_policy, trees_in(run))

    reader, runs = reader_for(statistics), [statistics]
    if nan_policy == "omit" and (len(statistics) > 1 or Unnamed.EACH in columns_used(statistics)):
        runs = _on_same_rows(frame, reader, statistics, role_columns)
    return [
        PartitionedBootstrap(frame, reader_for(run), run, roles, len(runs) > 1, **options)
        for run in runs
    ]


def refuse(what: str) -> NoReturn:
    raise InputError(
        f"{what} needs the data in memory: on partitioned data, the bootstrap takes expressions of "
        f"sums (means, variances, correlations, ratios), with {keyword('by')}, {keyword('groups')} "
        f"and {keyword('weights')}. " + keyword("in_memory", text="Load it first.")
    )


class PartitionedBootstrap:
    """The estimates and replicates of statistics that use the same rows, from a few reads."""

    path = "compiled (Poisson weights, added over partitions)"
    joint: int | None = None

    def __init__(
        self,
        frame: Any,
        reader: Reader,
        statistics: Statistics,
        roles: Mapping[str, ColumnLike],
        among_others: bool,
        *,
        compared: ContrastOptions,
        n_resamples: int,
        seed: int,
    ) -> None:
        parts = partitions(frame, reader.columns)
        survey = Survey.of(parts, reader, partial(_Preview.of, reader))
        sampled, sample_of_key = _observe_previews(survey.summaries, statistics, roles)
        evaluated = evaluate_rows(sampled, whole=False)
        contrasts = replace(sampled.contrasts(compared), among_others=among_others)
        self._statistics, self.names = evaluated.names, contrasts.labels(evaluated.names)
        self.subject = contrasts.subject(evaluated.names)
        self.notes: tuple[str, ...] = (*survey.notes, *contrasts.notes)
        check_size(n_resamples, len(self.names))
        formula = Formula(
            trees_in(statistics),
            [evaluated.arguments],
            contrasts,
            side_by_side=True,
            units_are_rows=False,
            whole=False,
        )

        sums = UnitSums(reader, formula, partial(_arguments, statistics, roles), sample_of_key)
        stream = Stream(seed, "Poisson weights")
        moments, tallies, is_split = sums.moments(parts, survey, stream, n_resamples)
        if is_split:
            self.path = f"{self.path[:-1]}; {PATH})"
        totals, sizes = as_totals(moments, formula.pairs)
        supports = supports_in(moments, formula)
        of_samples = [
            {condition: np.array(each[sample].n_units) for condition, each in supports.items()}
            for sample in range(len(contrasts.samples))
        ]
        check_conditions(statistics, of_samples, contrasts.samples)
        _check_sizes(sizes, contrasts.samples, "group" if reader.has_groups else "row")

        cells, noun = np.append(0, np.cumsum(sizes)), "groups" if reader.has_groups else "rows"
        self.scheme: Scheme = Identity(Units(noun, None, cells, np.arange(len(sizes))))
        self._traits = ExpressionTraits(
            formula, tallies, [{}] * len(tallies), self.scheme.units, supports
        )
        self._totals = totals
        self._finish(formula)
        names = [full_name(self.subject, name) for name in self.names]
        check_defined(names, self._observed.values[:, 0] + self._observed.offsets)

    def _finish(self, formula: Formula) -> None:
        """Turn the totals into the outputs of this formula."""
        both = formula.evaluate(self._totals, {}, errors=True)  # the data itself, then replicates
        assert both.errors is not None
        self._observed = Evaluation(both.values[:, :1], both.offsets, both.errors[:, :1])
        self.drawn = replace(both, values=both.values[:, 1:], errors=both.errors[:, 1:])
        self.contrasts, self._traits = formula.contrasts, replace(self._traits, formula=formula)

    def of_samples(self) -> "PartitionedBootstrap":
        samples, alone = copy(self), self.contrasts.alone
        samples.names, samples.notes = alone.labels(self._statistics), ()
        samples._finish(self._traits.formula.compared(alone))
        return samples

    @property
    def size(self) -> DataSize:
        units = self.scheme.units
        n_groups = int(units.cell_sizes.sum()) if units.are_groups else None
        return DataSize(int(self._rows_in_samples().sum()), n_groups)

    def _rows_in_samples(self) -> Ints:
        formula = self._traits.formula
        counting = [formula.rows(sample, ()).start for sample in range(len(self.contrasts.samples))]
        return np.rint(self._totals.sums[0, counting, 0]).astype(int)

    def rows(self) -> list[Row]:
        rows, units = self._rows_in_samples(), self.scheme.units
        has_groups = units.are_groups and len(units.cell_sizes) == len(rows)
        sizes = self._traits.sizes(Sizes(rows, units.cell_sizes if has_groups else None))
        of_samples = self.of_samples()._observed if self.contrasts.contrast else None
        return self.contrasts.rows(self._statistics, sizes, of_samples)

    def inputs(self, output: int) -> IntervalInputs:
        observed, drawn = self._observed, self.drawn
        assert observed.errors is not None and drawn.errors is not None
        errors = float(observed.errors[output, 0]), drawn.errors[output]
        units = self.scheme.units
        cells = units.cell_sizes[self.contrasts.cells_of(output, units.sample_of_cell)]
        return IntervalInputs(
            estimate=float(observed.values[output, 0]),
            replicates=drawn.values[output],
            offset=float(observed.offsets[output]),
            n_inverted=drawn.n_inverted[output],
            traits=self._traits.of(output),
            cell_sizes=cells,
            errors=lambda: errors,
            # No unit's influence is known, so each sample counts as one bin without any.
            influence=lambda: Influence(np.zeros(len(cells)), np.arange(len(cells) + 1), cells - 1),
        )


@dataclass(frozen=True, eq=False)
class _Preview:
    """A few of a partition's rows, and its levels of `by`."""

    rows: Any  # those with the least keys, so that no order or partitioning changes the choice
    masks: Mask  # true of them all, and then for each condition whether they meet it
    levels: Levels | None

    @classmethod
    def of(cls, reader: Reader, rows: Rows) -> "_Preview":
        table, by = rows.table, reader.roles["by"]
        masks = np.array([np.ones(len(rows), bool), *reader.rows_meeting(table)])
        keys = row_keys(table, table.columns, may_have_gaps=len(masks) > 1)
        least, levels = _least(keys, masks), rows.levels(by)[0] if by else None
        return cls(table.take(least).set_axis(keys[least]), masks[:, least], levels)


def _least(keys: Array, masks: Mask) -> Ints:
    """The few rows with the least keys among those of each mask."""
    chosen = []
    for rows in map(np.flatnonzero, masks):
        if len(rows) > _SAMPLED_ROWS:
            rows = rows[np.argpartition(keys[rows], _SAMPLED_ROWS)[:_SAMPLED_ROWS]]
        chosen.append(rows)
    return np.unique(np.concatenate(chosen))


def _observe_previews(
    previews: Sequence[_Preview], statistics: Statistics, roles: Mapping[str, ColumnLike]
) -> tuple[Observations, dict[Any, int]]:
    """A few rows with the whole data's levels of `by`, and the sample for each level's key."""
    if not previews:
        raise InputError("Every row has a missing value or no weight. Leave out empty columns.")
    rows = pandas.concat([preview.rows for preview in previews])
    chosen = _least(rows.index.to_numpy(), np.hstack([preview.masks for preview in previews]))
    rows = rows.take(chosen).sort_index()
    (sampled,) = observe(rows, statistics, roles, nan_policy="raise")
    if roles["by"] is None:
        return sampled, {}
    examples = Levels.joined([preview.levels for preview in previews if preview.levels]).examples
    by = resolve_design(examples, {}, {"by": roles["by"]}, "raise")[0].by
    assert by is not None
    sample_of_key = dict(zip(examples.index, by.codes, strict=True))
    return replace(sampled, design=replace(sampled.design, by=by)), sample_of_key


def _arguments(statistics: Statistics, roles: Mapping[str, ColumnLike], table: Any) -> Any:
    """The arguments of the statistics' aggregates, on one partition's complete rows."""
    (observations,) = observe(table, statistics, roles, nan_policy="raise")
    return evaluate_rows(observations, whole=False).arguments


def _columns_needed(
    frame: Any, statistics: Statistics, role_columns: Sequence[Hashable]
) -> list[Hashable]:
    """The columns to read. A bare statistic such as "mean" needs them all."""
    used = columns_used(statistics)
    named = [name for name in used if not isinstance(name, Unnamed)]
    for name in named:
        column(frame._meta, name, "statistic")  # refuses an unknown name
    if len(named) < len(used):
        return list(frame.columns)
    return [name for name in frame.columns if name in named or name in role_columns]


def _on_same_rows(
    frame: Any, reader: Reader, statistics: Statistics, role_columns: Sequence[Hashable]
) -> list[Statistics]:
    """From one more read, the statistics cut into runs that miss the same rows."""
    incomplete = Survey.of(partitions(frame, reader.columns), reader, len).incomplete
    if not incomplete:
        return [statistics]
    # A small table in which each incomplete column lacks a row of its own gives the same runs.
    gaps = np.diag([name in incomplete for name in reader.columns])
    cells = np.where(np.vstack([gaps, np.zeros(len(gaps))]), np.nan, 0.0)
    pattern, runs = pandas.DataFrame(cells, columns=reader.columns), list[Statistics]()
    # It cannot show which rows a condition excludes, so a statistic with one is a run of its own.
    for is_alone, run in groupby(statistics, lambda item: bool(conditions_in(*trees_in([item])))):
        if is_alone:
            runs += [[statistic] for statistic in run]
        else:
            runs += on_same_rows([pattern], list(run), role_columns, "omit")
    return runs


def _check_sizes(sizes: Ints, samples: Sequence[str], unit: str) -> None:
    if sizes.min() < 2:
        where = (
            f"The sample {shown(samples[int(sizes.argmin())])}" if len(sizes) > 1 else "The data"
        )
        raise InputError(
            f"{where} has only one {unit}, which shows no variation. Give at least two."
        )
