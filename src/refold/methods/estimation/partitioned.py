"""The bootstrap of sums on data larger than memory.

Each row or group enters each replicate a Poisson(1) number of times, set by its key alone, so the
sums of partitions simply add. They are then rescaled to the true number of units.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from refold.data.errors import InputError, one_of
from refold.data.labels import encode
from refold.data.partitioned import (
    added,
    column_role,
    open_partitioned,
    partitions,
    placed,
    survey,
    unit_keys,
)
from refold.data.types import Array, Floats
from refold.engine.streams import Stream
from refold.inference.evidence import Evidence
from refold.inference.influence import Influence
from refold.methods.estimation.estimates import check_defined, check_size
from refold.schemes.units import Units
from refold.statistics.columns import find_columns
from refold.statistics.formula import Formula, is_smooth
from refold.statistics.natures import Natures, tallies
from refold.statistics.observations import Observations, observe
from refold.statistics.poisson import as_totals, weighted_moments
from refold.statistics.request import Evaluated, Request, columns_used, evaluate_rows, trees_in
from refold.statistics.statistic import Evaluation

_HEAD = 64  # rows from which centres and scales are taken


@dataclass(frozen=True)
class _Reader:
    """Turns a partition into the arguments of the expressions."""

    requests: list[Request]
    by: Hashable
    groups: Hashable
    nan_policy: str

    def complete(self, part: Any) -> Array:
        return part.notna().all(axis=1).to_numpy() | (self.nan_policy == "raise")

    def read(self, part: Any) -> tuple[Observations, Evaluated]:
        roles = {"by": self.by, "groups": self.groups}
        seen = observe(part, columns_used(self.requests), paired=None, nan_policy="raise", **roles)
        return seen, evaluate_rows(self.requests, part, seen, len(self.requests) > 1, whole=False)

    def look(self, part: Any) -> tuple[Any, Any, int]:
        kept = part[self.complete(part)]
        levels = None if self.by is None else kept[self.by].dropna().drop_duplicates()
        return kept.head(_HEAD).copy(), levels, len(part) - len(kept)


class Partitioned:
    block: int | None = None
    off_centre, path = False, "compiled (Poisson weights, added over partitions)"

    def __init__(
        self,
        data: Any,
        requests: list[Request],
        *,
        by: Any,
        groups: Any,
        contrast: str,
        baseline: Any,
        n_resamples: int,
        nan_policy: str,
        seed: int,
    ) -> None:
        import pandas

        frame, trees = open_partitioned(data), trees_in(requests)
        if len(trees) < len(requests) or not all(map(is_smooth, trees)):
            refuse("This statistic")
        roles = column_role(frame, "by", by), column_role(frame, "groups", groups)
        reader = _Reader(requests, *roles, one_of("nan_policy", nan_policy, ("raise", "omit")))
        parts = partitions(frame, _needed(frame, requests, [own for own in roles if own]))
        starts, looks = survey(parts, reader.look)
        heads, levels, dropped = zip(*looks, strict=True)
        head, evaluated = reader.read(pandas.concat(heads, ignore_index=True).head(_HEAD))
        labels = None if by is None else encode("by", pandas.concat(levels))
        comparison = replace(head, design=replace(head.design, by=labels)).comparison(
            contrast, baseline
        )
        self.names = comparison.labels(evaluated.names)
        self.subject = comparison.subject(evaluated.names)
        check_size(n_resamples, len(self.names))
        formula = Formula(
            trees, [evaluated.arguments], comparison, side_by_side=True, units_are_rows=False
        )
        code_of = (
            {} if labels is None else {level: code for code, level in enumerate(labels.levels)}
        )

        unit_sums = partial(_unit_sums, reader, formula, code_of)
        stream = Stream(seed, "Poisson weights")
        moments, counted = _moments(parts, starts, unit_sums, formula, groups, stream, n_resamples)
        totals, sizes = as_totals(moments, formula.pairs)
        if sizes.min() < 2:
            raise InputError(
                "A sample has only one row or group, which shows no variation. Give more."
            )
        found = formula.evaluate(totals, {}, errors=True)
        assert found.errors is not None
        self._observed = Evaluation(found.values[:, :1], found.offsets, found.errors[:, :1])
        self.drawn = replace(found, values=found.values[:, 1:], errors=found.errors[:, 1:])
        check_defined(self.names, self._observed)
        cells = np.concatenate([[0], np.cumsum(sizes)])
        self.units = Units("groups" if groups else "rows", None, cells, np.arange(len(sizes)))
        self._natures = Natures(formula, counted, [{}] * len(counted), self.units)
        self.notes = (f"Dropped {sum(dropped):,} rows with missing values.",) * any(dropped)

    def evidence(self, output: int) -> Evidence:
        observed, drawn = self._observed, self.drawn
        assert observed.errors is not None and drawn.errors is not None
        errors = float(observed.errors[output, 0]), drawn.errors[output]
        cells = self.units.cell_sizes
        return Evidence(
            float(observed.values[output, 0]),
            drawn.values[output],
            float(observed.offsets[output]),
            self._natures.of(output),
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


def _needed(frame: Any, requests: list[Request], reserved: list[Hashable]) -> list[Hashable]:
    example = frame._meta_nonempty
    found = find_columns(example, columns_used(requests) or [], reserved)
    names = {name for own in found.values() for name in own.names}
    return [name for name in frame.columns if str(name) in names or name in reserved]


def _unit_sums(
    reader: _Reader, formula: Formula, code_of: dict[Any, int], part: Any, first_row: int
) -> tuple[Array, Floats, Floats]:
    """The keys and features of a partition's rows or groups, and its tallies of 0/1 values."""
    n_samples, complete = len(formula.comparison.samples), reader.complete(part)
    keys, part = unit_keys(part, first_row, reader.groups)[complete], part[complete]
    if not len(part):
        return keys, np.zeros((formula.width * n_samples, 0)), np.zeros(())
    with placed(first_row):
        seen, evaluated = reader.read(part)
    by, units = seen.design.by, np.arange(len(keys))
    if reader.groups is not None:
        keys, units = np.unique(keys, return_inverse=True)
    samples = (
        np.zeros(len(part), int)
        if by is None
        else np.array([code_of[own] for own in by.levels])[by.codes]
    )
    features, counted = np.zeros((formula.width * n_samples, len(keys))), []
    for sample in range(n_samples):
        rows = np.flatnonzero(samples == sample)
        arguments = {node: own[:, rows] for node, own in evaluated.arguments.items()}
        formula.add_features(features, sample, arguments, units[rows])
        counted.append(tallies(formula.trees, arguments))
    return keys, features, np.array(counted)


def _moments(
    parts: list[Any],
    starts: list[int],
    unit_sums: Any,
    formula: Formula,
    groups: Hashable,
    stream: Stream,
    n_resamples: int,
) -> tuple[Floats, Floats]:
    import dask.dataframe

    counts = [formula.rows(sample, ()).start for sample in range(len(formula.comparison.samples))]
    weigh = partial(weighted_moments, stream, n_resamples, formula.pairs, counts)
    summed = [
        dask.delayed(unit_sums)(part, start) for part, start in zip(parts, starts, strict=True)
    ]
    if groups is None:
        terms = [dask.delayed(lambda own: (weigh(*own[:2]), own[2]))(own) for own in summed]
    else:  # a group's pieces must meet, for the products of its sums
        empty = _as_frame((np.zeros(0, np.uint64), np.zeros((formula.width * len(counts), 0))))
        pieces = dask.dataframe.from_delayed(
            [dask.delayed(_as_frame)(own) for own in summed], empty
        )
        merged = pieces.groupby("key").sum(split_out=max(1, len(parts) // 4)).to_delayed()
        terms = [
            dask.delayed(lambda own: (weigh(own.index.to_numpy(), own.to_numpy().T), 0))(own)
            for own in merged
        ]
    moments, counted = added(terms, lambda one, other: (one[0] + other[0], one[1] + other[1]))
    return moments, counted if groups is None else np.full(
        (len(counts), 3, formula.first_outputs[-1]), np.nan
    )


def _as_frame(sums: tuple[Array, ...]) -> Any:
    import pandas

    columns = {str(number): own for number, own in enumerate(sums[1])}
    return pandas.DataFrame({"key": sums[0], **columns})
