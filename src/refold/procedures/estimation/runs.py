"""From observations to runs of analyses: one for each set of rows that some outputs share.

Missing values give some statistics rows of their own, and `segments` gives each segment its own.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from refold.data.types import Ints
from refold.engine.streams import Stream
from refold.procedures.estimation.analysis import Analysis, check_units, with_pairs_whole
from refold.schemes.scheme import Identity
from refold.schemes.segments import (
    can_look_at_all,
    fingerprint,
    is_in_every_draw,
    own_seed,
    segment_units,
)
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
    is_drawn: bool = True,
    with_errors: bool = True,
) -> list[Run]:
    """A run for each set of statistics that use the same rows, segment after segment.

    If the data `is_drawn`, segments that share units get all of them, so that one draw serves all.
    """
    analysed = partial(
        Analysis.of, seed=seed, n_jobs=n_jobs, in_blocks=in_blocks, with_errors=with_errors
    )
    runs, wholes = [], []
    for number, observations in enumerate(observed):
        if observations.design.covariates:
            check_adjustable(observations)
        contrasts = observations.contrasts(options)
        if observations.from_tuple and has_function(observations.statistics):
            contrasts = observations.for_function(options)
        if observations.design.segments:
            layout = number, seed, in_blocks, is_drawn
            wholes.append(_Whole(observations, contrasts, analysed, *layout))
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
        is_drawn: bool,
    ) -> None:
        # Within one segment the labels of `segments` say nothing, and would only take up memory.
        unsegmented = replace(observations.design, segments=None)
        self.observations = replace(checked_whole(observations), design=unsegmented)
        self.contrasts, segments = contrasts, observations.design.segments
        self.analysed, self.number, self.seed, self.in_blocks = analysed, number, seed, in_blocks
        self.ways = list(map(with_pairs_whole, unsegmented.one_way()))
        for design, units in self.ways:
            check_units(units, design)
        self.rows = rows_by_segment(observations)
        self.failures: dict[int, list[Exception]] = {}  # by the place of the statistic
        self.n_tried, self.is_drawn = 0, is_drawn
        self.size_matters = depends_on_size(observations)
        self.streams: dict[int, Stream] = {}
        # For each way, whether some group or time has rows in several segments.
        self.spanning = [
            bool(it.units and segments and not segments.of_each(it.units)) for it, _ in self.ways
        ]

    def runs_of(self, level: Any, number: int) -> list[Run]:
        """One segment's runs. The outputs that lack a sample come last, and are empty."""
        rows, (design, units) = self.rows.get(level, np.zeros(0, int)), self.ways[0]
        column, by = self.observations.design.segment_column, design.by
        contrasts = replace(self.contrasts, segment=level, segment_column=column)
        of_ways = [units_in_samples(by, rows, it.of_rows(rows)) for _, it in self.ways]
        sizes = reduce(np.minimum, of_ways)
        present = np.flatnonzero(sizes > 1)
        if len(present) == len(sizes):
            shared = [
                self.is_drawn and spans and is_in_every_draw(of_way, whole, self.in_blocks)
                for spans, of_way, (_, whole) in zip(self.spanning, of_ways, self.ways, strict=True)
            ]
            return self._runs(rows, contrasts, number, shared)
        statistics, why = self.observations.statistics, too_few(by, sizes, units.noun)
        if by is None or not (fewer := contrasts.among(present.tolist())):
            return [self._empty(statistics, rows, contrasts, why)]
        absent = replace(contrasts, absent=frozenset(np.flatnonzero(sizes < 2).tolist()))
        runs = self._runs(rows[np.isin(by.codes[rows], present)], fewer, number, [False] * 3)
        return [*runs, self._empty(statistics, rows, absent, why)]

    def _runs(self, rows: Ints, contrasts: Contrasts, number: int, shared: list[bool]) -> list[Run]:
        """One run or, if some statistic has no value on these rows, one for each statistic.

        `shared` says for each way whether the segment takes the draws of the whole data.
        """
        statistics, runs = self.observations.statistics, []
        self.n_tried += 1
        run_of = partial(self._run, rows, contrasts, number, shared)
        if len(statistics) > 1:
            with suppress(*UNDEFINED):
                return [run_of(statistics)]
        for place, statistic in enumerate(statistics):
            try:
                runs.append(run_of([statistic]))
            except UNDEFINED as error:
                self.failures.setdefault(place, []).append(error)
                runs.append(self._empty([statistic], rows, contrasts, left_empty(error)))
        return runs

    def _run(
        self,
        rows: Ints,
        contrasts: Contrasts,
        number: int,
        shared: list[bool],
        statistics: Sequence[NamedStatistic],
    ) -> Run:
        observations = self.observations.only(statistics).of_rows(rows)
        contrasts, run = replace(contrasts, among_others=observations.among_others), []
        designs = [
            observations.design if design is self.observations.design else design.take(rows)
            for design, _ in self.ways
        ]
        size_matters = self.size_matters or function_depends_on_size(
            replace(observations, design=designs[0]), contrasts
        )
        for way, (design, (_, whole)) in enumerate(zip(designs, self.ways, strict=True)):
            needs = size_matters, self.in_blocks, shared[way]
            units, keys = segment_units(whole, design, rows, *needs)
            analysis = self.analysed(observations, design, units, contrasts)
            overlaps = self.spanning[way] or units.has_empty
            # Segments with the same units get the same draws. Any others draw independently, which
            # leaves an adjustment for several outputs no less safe (Šidák, 1967).
            analysis.stream = self._stream(fingerprint(units, keys) if overlaps else number)
            if overlaps and not self.is_drawn and can_look_at_all(len(keys), whole):
                analysis.among_all = keys, whole.count
            analysis.joint = self.number
            run.append(analysis)
        return run

    def _stream(self, number: int) -> Stream:
        if number not in self.streams:
            self.streams[number] = Stream(own_seed(self.seed, number), "bootstrap")
        return self.streams[number]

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
