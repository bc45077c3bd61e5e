"""From observations to runs of analyses: one for each set of rows that some outputs share.

Missing values give some statistics rows of their own, and `segments` gives each segment its own.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from refold.data.types import Ints
from refold.procedures.estimation.analysis import Analysis, check_units, with_pairs_whole
from refold.schemes.scheme import Identity
from refold.schemes.segments import segment_stream, segment_units
from refold.statistics.build import build
from refold.statistics.callables import UNDEFINED
from refold.statistics.contrasts import Contrasts, Sizes
from refold.statistics.covariates import check_adjustable
from refold.statistics.named import NamedStatistic, has_function
from refold.statistics.observations import ContrastOptions, Observations
from refold.statistics.segments import (
    checked_whole,
    depends_on_size,
    function_depends_on_size,
    left_empty,
    no_segment_suffices,
    rows_by_segment,
    segment_levels,
    too_few,
    units_in_samples,
)

Run = list[Analysis]  # one for each of `Design.one_way()`: three for crossed groups, or else one


def analyse(
    observed: Sequence[Observations],
    options: ContrastOptions,
    seed: int,
    n_jobs: int | None,
    in_blocks: bool = False,
) -> list[Run]:
    """A run for each set of statistics that use the same rows, segment after segment."""
    analysed = partial(Analysis.of, seed=seed, n_jobs=n_jobs, in_blocks=in_blocks)
    runs, wholes = [], []
    for number, observations in enumerate(observed):
        if observations.design.covariates:
            check_adjustable(observations)
        contrasts = observations.contrasts(options)
        if observations.from_tuple and has_function(observations.statistics):
            contrasts = observations.for_function(options)
        if observations.design.segments:
            wholes.append(_Whole(observations, contrasts, analysed, number, seed, in_blocks))
        else:
            ways = map(with_pairs_whole, observations.design.one_way())
            runs.append([analysed(observations, *way, contrasts) for way in ways])
    for number, level in enumerate(segment_levels(observed)):
        runs += [run for whole in wholes for run in whole.runs_of(level, number)]
    for whole in wholes:
        whole.check_any_result()
    return runs


class _Whole:
    """The data of some statistics, from which each segment's runs are made."""

    def __init__(
        self,
        observations: Observations,
        contrasts: Contrasts,
        analysed: Callable[..., Analysis],
        number: int,
        seed: int,
        in_blocks: bool,
    ) -> None:
        self.observations, self.contrasts = checked_whole(observations), contrasts
        self.analysed, self.number, self.seed, self.in_blocks = analysed, number, seed, in_blocks
        self.ways = list(map(with_pairs_whole, observations.design.one_way()))
        for design, units in self.ways:
            check_units(units, design)
        self.rows = rows_by_segment(observations)
        self.failures: dict[int, list[Exception]] = {}  # by the place of the statistic
        self.n_tried = 0

    @cached_property
    def has_spanning_units(self) -> bool:
        """Whether some group or time has rows in several segments."""
        designs = (design for design, _ in self.ways)
        return any(it.units and it.segments and not it.segments.of_each(it.units) for it in designs)

    def runs_of(self, level: Any, number: int) -> list[Run]:
        """One segment's runs. The outputs that lack a sample come last, and are empty."""
        rows, (design, units) = self.rows.get(level, np.zeros(0, int)), self.ways[0]
        column, by = self.observations.design.segment_column, design.by
        contrasts = replace(self.contrasts, segment=level, segment_column=column)
        sizes = np.min(
            [units_in_samples(by, rows, it.of_rows(rows)) for _, it in self.ways], axis=0
        )
        present = np.flatnonzero(sizes > 1)
        if len(present) == len(sizes):
            return self._runs(rows, contrasts, number)
        statistics, why = self.observations.statistics, too_few(by, sizes, units.noun)
        if by is None or not (fewer := contrasts.among(present.tolist())):
            return [self._empty(statistics, rows, contrasts, why)]
        absent = replace(contrasts, absent=frozenset(np.flatnonzero(sizes < 2).tolist()))
        runs = self._runs(rows[np.isin(by.codes[rows], present)], fewer, number)
        return [*runs, self._empty(statistics, rows, absent, why)]

    def _runs(self, rows: Ints, contrasts: Contrasts, number: int) -> list[Run]:
        """One run or, if some statistic has no value on these rows, one for each statistic."""
        statistics, runs = self.observations.statistics, []
        self.n_tried += 1
        if len(statistics) > 1:
            with suppress(*UNDEFINED):
                return [self._run(statistics, rows, contrasts, number)]
        for place, statistic in enumerate(statistics):
            try:
                runs.append(self._run([statistic], rows, contrasts, number))
            except UNDEFINED as error:
                self.failures.setdefault(place, []).append(error)
                runs.append(self._empty([statistic], rows, contrasts, left_empty(error)))
        return runs

    def _run(
        self, statistics: Sequence[NamedStatistic], rows: Ints, contrasts: Contrasts, number: int
    ) -> Run:
        observations = self.observations.only(statistics).of_rows(rows)
        contrasts, run = replace(contrasts, among_others=observations.among_others), []
        size_matters = depends_on_size(self.observations) or function_depends_on_size(
            replace(observations, design=self.ways[0][0].take(rows)), contrasts
        )
        is_alone = len(statistics) == len(self.observations.statistics)
        for of_whole, whole in self.ways:
            design = of_whole.take(rows)
            units, keys = segment_units(whole, design, rows, size_matters, self.in_blocks)
            shares = self.has_spanning_units or units.has_empty
            analysis = self.analysed(observations, design, units, contrasts)
            analysis.stream = segment_stream(self.seed, number, keys, whole.count, shares)
            analysis.joint, analysis.is_alone = self.number, is_alone
            run.append(analysis)
        return run

    def _empty(
        self, statistics: Sequence[NamedStatistic], rows: Ints, contrasts: Contrasts, why: str
    ) -> Run:
        design, units = self.ways[0]
        by = design.by if len(contrasts.samples) > 1 else None
        count, groups = len(contrasts.samples), None
        if design.groups:
            groups = np.resize(units_in_samples(by, rows, units.of_rows(rows)), count)
        sizes = Sizes(np.resize(units_in_samples(by, rows, rows), count), groups, by is None)
        names = tuple(name for statistic in statistics for name in self._names[id(statistic)])
        contrasts = replace(contrasts, among_others=self.observations.only(statistics).among_others)
        return [Analysis.empty(names, contrasts, sizes, why, self.seed)]

    @cached_property
    def _names(self) -> dict[int, tuple[str, ...]]:
        """The outputs of each statistic on all the rows, by its `id`."""
        (design, units), names = self.ways[0], {}
        for statistic in self.observations.statistics:
            alone = replace(self.observations.only([statistic]), design=design)
            names[id(statistic)] = build(alone, Identity(units), self.contrasts).names
        return names

    def check_any_result(self) -> None:
        """Raise the fault of a statistic that no segment could compute."""
        if not self.n_tried:
            raise no_segment_suffices()
        for errors in self.failures.values():
            if len(errors) == self.n_tried:
                raise errors[0]
