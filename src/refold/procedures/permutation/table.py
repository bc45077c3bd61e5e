"""The tests that one call stands for: one for each segment, form of statistic and pair."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from refold.data.design import Design
from refold.data.types import Ints
from refold.procedures.permutation.conditions import on_rows_that_count
from refold.procedures.permutation.contract import Settings, Test
from refold.procedures.permutation.nulls.equal_samples import equal_samples_test
from refold.procedures.permutation.nulls.independence import independence_test
from refold.procedures.permutation.nulls.symmetry import symmetry_test
from refold.schemes.units import Units
from refold.statistics.callables import UNDEFINED
from refold.statistics.contrasts import Contrasts, Row
from refold.statistics.named import NamedStatistic, trees_in
from refold.statistics.observations import ContrastOptions, Observations
from refold.statistics.segments import (
    checked_whole,
    left_empty,
    no_segment_suffices,
    rows_by_segment,
    segment_levels,
    too_few,
    units_in_samples,
)
from refold.statistics.syntax import Unnamed, aggregates_in, conditions_in, names_in, renamed


@dataclass
class Entry:
    """Some rows of the result: the outputs of one test, or those that a segment cannot test."""

    form: int  # equal among the entries of the same statistics
    contrasts: Contrasts  # its segment, and its two samples if it has just two
    n_rows: int
    test: Test | None = None
    row_set: tuple[Any, int] = 0, 0  # equal among tests of the same rows, but for their segments
    units: Hashable = None  # in a segment, the groups or times that move, if they move whole
    why_empty: str = ""
    error: Exception | None = None
    statistics: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return self.test.names if self.test else self.contrasts.labels(self.statistics)

    @property
    def has_labels(self) -> bool:
        """Whether its rows name a sample or a segment."""
        (row,) = replace(self, statistics=("",)).rows()
        return row.sample is not None or row.segment is not None

    def rows(self) -> list[Row]:
        levels, segment = self.contrasts.levels, self.contrasts.segment
        sample, baseline = [*(levels[member] for member in self.contrasts.members[0]), None][:2]
        names = self.statistics
        return [Row(name, sample, baseline, segment, self.n_rows, None, ()) for name in names]


def entries_of(runs: Sequence[Observations], settings: Settings, among_pairs: bool) -> list[Entry]:
    """The entries, by segment, then by statistic and then by pair of samples."""
    segments = [rows_by_segment(run) if run.design.segments else {} for run in runs]
    runs = [checked_whole(run) if run.design.segments else run for run in runs]
    forms = [(number, alike) for number, run in enumerate(runs) for alike in _of_one_form(run)]
    entries = []
    for segment in segment_levels(runs) or [None]:
        for form, (number, alike) in enumerate(forms):
            comparisons = _comparisons(alike, settings)
            for place, contrasts in enumerate(comparisons):
                column = alike.design.segment_column
                in_segment = replace(contrasts, segment=segment, segment_column=column)
                entry = Entry(form, in_segment, 0, row_set=(number, place))
                if segment is not None:
                    rows = segments[number].get(segment, np.zeros(0, int))
                    _test_segment(entry, alike, rows, settings)
                elif len(comparisons) > 1:
                    _test(entry, alike.of_samples(contrasts.members[0]), settings, True)
                else:
                    _test(entry, alike, settings, among_pairs)
                entries.append(entry)
    _name_the_empty(entries)
    return entries


def _of_one_form(run: Observations) -> Iterator[Observations]:
    """Each function alone, and neighbouring expressions that differ only in their columns.

    An expression's form decides its standard error and its tails, so only these can share a test.
    """

    def form(statistic: NamedStatistic) -> object:
        tree = statistic.definition
        if callable(tree):
            return id(statistic)
        names = {name: Unnamed.EACH for name in names_in(tree) if name != run.shuffle}
        return renamed(tree, names), [call.condition for call in aggregates_in(tree)]

    return (run.only(list(alike)) for _, alike in groupby(run.statistics, form))


def _comparisons(observations: Observations, settings: Settings) -> list[Contrasts]:
    """What each test compares: a pair of samples, or else nothing in particular."""
    by, options = observations.design.by, settings.compared
    if by is None or (by.n_levels > 2 and options.are_default):
        return [Contrasts(among_others=observations.several)]
    contrasts = replace(observations.contrasts(options), among_others=observations.several)
    return [replace(contrasts, pair=members) for members in contrasts.members]


def _test(entry: Entry, observations: Observations, settings: Settings, among_pairs: bool) -> None:
    """Give the entry the test of the null hypothesis that the arguments stand for."""
    tested, contrasts = on_rows_that_count(observations), entry.contrasts
    if contrasts.pairwise and tested.design.by:
        earlier = tested.design.by.levels[0]
        settings = replace(settings, compared=ContrastOptions(baseline=earlier))
    if tested.design.covariates:
        # Imported here, since its linear algebra is slow to load.
        from refold.procedures.permutation.nulls.adjusted import adjusted_test

        test = adjusted_test(tested, settings, among_pairs)
    elif tested.shuffle is not None:
        test = independence_test(tested, settings)
    elif tested.design.by is None:
        test = symmetry_test(tested, settings)
    else:
        test = equal_samples_test(tested, settings, among_pairs)
    entry.test = replace(test, notes=observations.notes + test.notes)
    entry.statistics, entry.n_rows = test.plain_names or test.names, tested.design.n_rows
    if tested is not observations:
        number, place = entry.row_set
        entry.row_set = (number, *conditions_in(*trees_in(observations.statistics))), place
    if contrasts.segment is not None:
        names = tuple(name + test.suffix for name in contrasts.labels(entry.statistics))
        shared_name = contrasts.subject(entry.statistics)
        entry.test = replace(entry.test, names=names, shared_name=shared_name)
        entry.units = _moving_whole(tested.design, test.scheme.units)


def _test_segment(entry: Entry, whole: Observations, rows: Ints, settings: Settings) -> None:
    """Give the entry its test on a segment's rows, or the reason why there is none."""
    by, groups, pair = whole.design.by, whole.design.groups, entry.contrasts.pair
    if by and pair:
        rows = rows[np.isin(by.codes[rows], pair)]
    sizes = units_in_samples(by, rows, groups.codes[rows] if groups else rows)
    if pair:  # the other samples do not matter
        sizes[np.isin(np.arange(len(sizes)), pair, invert=True)] = 2
    entry.n_rows = len(rows)
    if sizes.min() < 2:
        entry.why_empty = too_few(by, sizes, "groups" if groups else "rows")
        return
    try:
        _test(entry, whole.of_rows(rows), settings, True)
        assert entry.test is not None
        entry.test.check_defined()
    except UNDEFINED as error:
        entry.test, entry.error, entry.why_empty = None, error, left_empty(error)


def _moving_whole(design: Design, units: Units) -> Hashable:
    """What tells the groups that a test shuffles, or the times that it rotates, from any others."""
    if design.groups and units.are_groups and units.of_row is not None:
        in_order = np.argsort(units.of_row[design.groups.examples])
        return tuple(design.groups.levels[in_order]), tuple(units.cells)
    return tuple(design.time.levels) if design.time and not design.strata else None


def _name_the_empty(entries: Sequence[Entry]) -> None:
    """Give empty entries the outputs that others have. A statistic that none has is refused."""
    found = {entry.form: entry.statistics for entry in entries if entry.test}
    for entry in entries:
        if entry.form not in found:
            errors = (other.error for other in entries if other.form == entry.form and other.error)
            raise next(errors, no_segment_suffices())
        entry.statistics = entry.statistics or found[entry.form]
