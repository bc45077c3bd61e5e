"""The bootstrap of sums on data larger than memory.

Each row or group enters each replicate a Poisson(1) number of times, set by its values or its
label alone, so the sums of partitions simply add. They are then rescaled to the true number of
units.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, get_args

import numpy as np
import pandas

from refold.data.choices import NanPolicy
from refold.data.containers import column
from refold.data.design import resolve_design
from refold.data.errors import InputError, one_of, shown
from refold.data.types import Array, ColumnLike, Floats
from refold.engine.streams import Stream
from refold.inference.influence import Influence
from refold.inference.interval_inputs import IntervalInputs
from refold.partitioned.fingerprints import row_keys
from refold.partitioned.poisson import as_totals, weighted_moments
from refold.partitioned.reader import (
    added,
    complete,
    open_partitioned,
    partitions,
    placed,
    refuse_changed_rows,
    regrouped,
    role_names,
    survey,
)
from refold.results.estimates import check_defined, check_size
from refold.results.result import full_name
from refold.schemes.units import Units
from refold.statistics.evaluated import Evaluated, evaluate_rows
from refold.statistics.formula import Formula, is_smooth
from refold.statistics.missing import on_same_rows
from refold.statistics.named import (
    NamedStatistic,
    columns_used,
    trees_in,
)
from refold.statistics.observations import Observations
from refold.statistics.observe import observe
from refold.statistics.statistic import Evaluation
from refold.statistics.syntax import Unnamed
from refold.statistics.traits import ExpressionTraits, tallies

_ROWS_IN_A_TASK = 2**17  # about a second of work
_HEAD = 64  # rows from which centres and scales are taken


def partitioned(
    data: Any,
    requests: Sequence[NamedStatistic],
    *,
    by: ColumnLike,
    groups: ColumnLike,
    nan_policy: str,
    **options: Any,
) -> list["Partitioned"]:
    """A bootstrap for each run of statistics that use the same rows."""
    frame, trees = open_partitioned(data), trees_in(requests)
    if len(trees) < len(requests) or not all(map(is_smooth, trees)):
        refuse("This statistic")
    one_of("nan_policy", nan_policy, get_args(NanPolicy))
    roles = {"by": by, "groups": groups}
    names = {role: role_names(frame, role, value) for role, value in roles.items()}
    reader, runs = _Reader(requests, roles, names, nan_policy), [requests]
    needed = reader.needed(frame)
    if nan_policy == "omit" and (len(requests) > 1 or Unnamed.EACH in reader.used):
        _, found = survey(partitions(frame, needed), _incomplete_columns)
        # A small table that lacks one cell of each such column splits as the whole data would.
        gaps = np.diag([any(name in own for own in found) for name in needed])
        cells = np.where(np.vstack([gaps, np.zeros(len(needed))]), np.nan, 0.0)
        table, skipped = pandas.DataFrame(cells, columns=needed), names["by"] + names["groups"]
        runs = on_same_rows([table], requests, skipped, nan_policy)
    return [
        Partitioned(frame, replace(reader, requests=run), len(runs) > 1, **options) for run in runs
    ]


def _incomplete_columns(part: Any) -> list[Hashable]:
    return [name for name in part if not complete(part[[name]]).all()]


@dataclass(frozen=True)
class _Reader:
    """Turns a partition into the arguments of the expressions."""

    requests: Sequence[NamedStatistic]
    roles: Mapping[str, ColumnLike]
    names: Mapping[str, tuple[Hashable, ...]]  # the columns of each role
    nan_policy: str

    @property
    def used(self) -> list[Hashable]:
        return columns_used(self.requests)

    def needed(self, frame: Any) -> list[Hashable]:
        for name in self.used:
            if not isinstance(name, Unnamed):
                column(frame._meta, name, "statistic")
        if any(isinstance(name, Unnamed) for name in self.used):
            return list(frame.columns)
        wanted = {*self.used, *self.names["by"], *self.names["groups"]}
        return [name for name in frame.columns if name in wanted]

    def read(self, part: Any) -> tuple[Observations, Evaluated]:
        (seen,) = observe(part, self.requests, self.roles, nan_policy="raise")
        return seen, evaluate_rows(seen, whole=False)

    def look(self, part: Any) -> tuple[Any, Any, int]:
        """A few rows, one row of each sample, and the number with missing values."""
        kept = part[complete(part)]
        if not len(kept):
            return None, None, len(part)
        keys, samples = row_keys(kept, kept.columns), kept[list(dict.fromkeys(self.names["by"]))]
        head = np.argpartition(keys, min(_HEAD, len(keys) - 1))[:_HEAD]
        labels, examples = np.unique(row_keys(samples, samples.columns), return_index=True)
        found = kept.take(head).set_axis(keys[head]), samples.take(examples).set_axis(labels)
        return *found, len(part) - len(kept)


class Partitioned:
    block: int | None = None
    off_centre, path = False, "compiled (Poisson weights, added over partitions)"

    def __init__(
        self,
        frame: Any,
        reader: _Reader,
        among_others: bool,
        *,
        contrast: str,
        baseline: Any,
        n_resamples: int,
        seed: int,
    ) -> None:
        parts, groups = partitions(frame, reader.needed(frame)), bool(reader.names["groups"])
        starts, looks = survey(parts, reader.look)
        heads, examples, dropped = zip(*looks, strict=True)
        if all(own is None for own in heads):
            raise InputError("Every row has a missing value. Leave out the columns that are empty.")
        head, evaluated = reader.read(pandas.concat(heads).sort_index().head(_HEAD))
        samples = pandas.concat(examples)
        labels = resolve_design(samples, {}, {"by": reader.roles["by"]}, "raise")[0].by
        head = replace(head, design=replace(head.design, by=labels))
        comparison = replace(head.contrasts(contrast, baseline), among_others=among_others)
        self.names = comparison.labels(evaluated.names)
        self.subject = comparison.subject(evaluated.names)
        check_size(n_resamples, len(self.names))
        formula = Formula(
            trees_in(reader.requests),
            [evaluated.arguments],
            comparison,
            side_by_side=True,
            units_are_rows=False,
        )
        code_of = {} if labels is None else dict(zip(samples.index, labels.codes, strict=True))

        unit_sums = partial(_unit_sums, reader, formula, code_of)
        stream = Stream(seed, "Poisson weights")
        moments, counted = _moments(parts, starts, unit_sums, formula, groups, stream, n_resamples)
        totals, sizes = as_totals(moments, formula.pairs)
        if sizes.min() < 2:
            is_named = labels is not None and len(sizes) > 1
            where = (
                f"The sample {shown(comparison.samples[sizes.argmin()])}"
                if is_named
                else "The data"
            )
            raise InputError(
                f"{where} has only one {'group' if groups else 'row'}, which shows no variation. "
                "Give at least two."
            )
        found = formula.evaluate(totals, {}, errors=True)
        assert found.errors is not None
        self._observed = Evaluation(found.values[:, :1], found.offsets, found.errors[:, :1])
        self.drawn = replace(found, values=found.values[:, 1:], errors=found.errors[:, 1:])
        check_defined([full_name(self.subject, name) for name in self.names], self._observed)
        cells = np.concatenate([[0], np.cumsum(sizes)])
        self.units = Units("groups" if groups else "rows", None, cells, np.arange(len(sizes)))
        self._traits = ExpressionTraits(formula, counted, [{}] * len(counted), self.units)
        self.notes = (f"Dropped {sum(dropped):,} rows with missing values.",) * any(dropped)

    def evidence(self, output: int) -> IntervalInputs:
        observed, drawn = self._observed, self.drawn
        assert observed.errors is not None and drawn.errors is not None
        errors = float(observed.errors[output, 0]), drawn.errors[output]
        cells = self.units.cell_sizes
        return IntervalInputs(
            float(observed.values[output, 0]),
            drawn.values[output],
            float(observed.offsets[output]),
            self._traits.of(output),
            cells,
            None,
            lambda: errors,
            lambda: Influence(
                np.zeros(len(cells)), np.arange(len(cells) + 1), cells - 1
            ),  # none is known
        )


def refuse(what: str) -> None:
    raise InputError(
        f"{what} needs the data in memory: on partitioned data, the bootstrap takes expressions of "
        "sums (means, variances, correlations, ratios), with by and groups. Load it first."
    )


def _unit_sums(
    reader: _Reader, formula: Formula, code_of: dict[Any, int], part: Any, first_row: int
) -> tuple[Any, Floats]:
    """The features of a partition's groups or distinct rows, and its tallies of 0/1 values."""
    n_samples, groups = len(formula.comparison.samples), reader.names["groups"]
    part = part[complete(part)] if reader.nan_policy == "omit" else part
    if not len(part):
        return _no_units(formula), np.zeros(())
    with placed(first_row):
        seen, evaluated = reader.read(part)
    by, samples = seen.design.by, np.zeros(len(part), int)
    if by is not None:
        examples = part[list(dict.fromkeys(reader.names["by"]))].take(by.examples)
        codes = [code_of.get(key) for key in row_keys(examples, examples.columns)]
        if None in codes:
            refuse_changed_rows()
        samples = np.array(codes)[by.codes]
    keys, firsts, units, copies = np.unique(
        row_keys(part, groups or sorted(part.columns, key=str)),
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    is_summed = np.ones(len(part), bool) if groups else firsts[units] == np.arange(len(part))
    features, counted = np.zeros((formula.width * n_samples, len(keys))), []
    for sample in range(n_samples):
        rows = np.flatnonzero(samples == sample)
        arguments = {node: own[:, rows] for node, own in evaluated.arguments.items()}
        counted.append(tallies(formula.trees, arguments))
        arguments = {node: own[:, is_summed[rows]] for node, own in arguments.items()}
        formula.add_features(features, sample, arguments, units[rows[is_summed[rows]]])
    return _as_frame(keys, copies, features), np.array(counted)


def _moments(
    parts: list[Any],
    starts: list[int],
    unit_sums: Any,
    formula: Formula,
    groups: bool,
    stream: Stream,
    n_resamples: int,
) -> tuple[Floats, Floats]:
    import dask

    counts = [formula.rows(sample, ()).start for sample in range(len(formula.comparison.samples))]
    weigh = partial(weighted_moments, stream, n_resamples, formula.pairs, counts)
    summed = map(dask.delayed(unit_sums, nout=2), parts, starts)
    pieces, counted = zip(*summed, strict=True)
    # A group's pieces must meet for the products of its sums, and a row's copies to be counted.
    n_tasks = min(len(parts) // (4 if groups else 1), starts[-1] // _ROWS_IN_A_TASK) + 1
    shares = regrouped(pieces, _no_units(formula), n_tasks)
    terms = [dask.delayed(_weighed)(weigh, share, groups) for share in shares]
    moments, counted = dask.compute(
        added(terms, np.add), None if groups else added(counted, np.add)
    )
    unknown = np.full((len(counts), 3, formula.first_outputs[-1]), np.nan)
    return moments, unknown if groups else counted


def _weighed(weigh: Any, share: Any, groups: bool) -> Floats:
    by_key = share.drop(columns="copies").groupby("key")
    units = by_key.sum() if groups else by_key.first()
    copies = None if groups else share.groupby("key")["copies"].sum().to_numpy()
    return weigh(units.index.to_numpy(), units.to_numpy().T, copies)


def _as_frame(keys: Array, copies: Array, features: Floats) -> Any:
    columns = {str(number): own for number, own in enumerate(features)}
    return pandas.DataFrame({"key": keys, "copies": copies, **columns})


def _no_units(formula: Formula) -> Any:
    width = formula.width * len(formula.comparison.samples)
    return _as_frame(np.zeros(0, np.uint64), np.zeros(0, np.intp), np.zeros((width, 0)))
