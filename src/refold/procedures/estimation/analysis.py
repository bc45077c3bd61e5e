"""From a user's data and statistic to what the bootstrap and the jackknife both start from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refold.data.design import Design, refuse_time_with_groups
from refold.data.errors import InputError, shown
from refold.data.labels import Labels, encode
from refold.data.types import ColumnLike
from refold.engine.run import check_n_jobs
from refold.procedures.estimation.resampled import Measured
from refold.results.estimates import check_defined
from refold.results.result import full_name
from refold.schemes.scheme import Identity, Scheme
from refold.schemes.units import Units, design_units
from refold.statistics.build import build
from refold.statistics.missing import notes_by_name
from refold.statistics.named import (
    NamedStatistic,
    has_function,
    named_statistics,
)
from refold.statistics.observations import Observations
from refold.statistics.observe import observe
from refold.statistics.statistic import Contrasts, Statistic
from refold.statistics.syntax import Call

_MOST_ALONE = 0.05  # the share of units that may have a stratum to themselves


@dataclass(frozen=True)
class Analysis:
    measured: Measured
    design: Design
    notes: tuple[str, ...]
    subject: str


def analyses(
    data: Any,
    statistic: Any,
    *,
    contrast: str,
    baseline: Any,
    paired: bool | None,
    nan_policy: str,
    seed: int,
    n_jobs: int | None,
    blocks: bool = False,
    **roles: ColumnLike,
) -> list[list[Analysis]]:
    """An entry for each run of statistics that use the same rows.

    Each holds one analysis or, for crossed groups, one for each of `Design.one_way()`.
    """
    check_n_jobs(n_jobs)
    runs = observe(data, named_statistics(statistic), roles, paired=paired, nan_policy=nan_policy)

    def analysis(observations: Observations, design: Design) -> Analysis:
        own = observations.statistics
        comparison = observations.contrasts(contrast, baseline)
        if observations.from_tuple and has_function(own):
            comparison = observations.for_function(comparison, len(own), baseline)
        design, units = with_pairs_whole(design)
        notes = check_units(units, design)
        built = build(replace(observations, design=design), Identity(units), comparison)
        if design.is_panel:
            _check_order_matters(own, design, built)
        in_order = blocks or units.is_series
        measured = Measured(built, units, comparison.labels(built.names), seed, n_jobs, in_order)
        subject = comparison.subject(built.names)
        check_defined([full_name(subject, name) for name in measured.names], measured.observed)
        if (names := _names(own, observations, comparison, measured)) != measured.names:
            measured = replace(measured, names=names)
        notes = (*observations.notes, *built.notes, *notes)
        return Analysis(measured, design, notes, subject)

    found = []
    for seen in runs:
        found.append([analysis(seen, design) for design in seen.design.one_way()])
    return found


def _names(
    requests: Sequence[NamedStatistic],
    observations: Observations,
    comparison: Contrasts,
    measured: Measured,
) -> tuple[str, ...]:
    """Labels that leave no doubt about which quantity is meant."""
    names, tree = measured.statistic.names, requests[0].definition
    if comparison.contrast == "relative" and np.any(measured.observed.n_inverted):
        return comparison.labels(names, "({0} - {1}) / |{1}|")
    is_linear = isinstance(tree, Call) and tree.name in ("mean", "sum")
    if len(observations.parts) > 1 and comparison.contrast and not (is_linear and len(names) == 1):
        # A difference of medians is not the median of the pairs' differences.
        return comparison.spelled_out(names)
    return measured.names


def _check_order_matters(
    requests: Sequence[NamedStatistic], design: Design, statistic: Statistic
) -> None:
    """Beside groups, time only orders each group's rows, which only a function can notice."""
    if has_function(requests):
        jumbled = np.random.default_rng(0).permutation(design.n_rows)
        ordered, disordered = [
            statistic.bind(Identity(design_units(replace(design, time=own))))
            .evaluate_first()
            .values
            for own in (design.time, Labels(jumbled, jumbled))
        ]
        if not np.allclose(ordered, disordered, rtol=1e-9, atol=1e-12 * np.abs(ordered).max()):
            return
    refuse_time_with_groups(design)


def with_pairs_whole(design: Design) -> tuple[Design, Units]:
    """The design and its units, with matched sets as groups.

    A stratum that has just one unit of some sample, as a matched pair does, shows no variation
    within that sample. Its contrast varies between such strata, so those are drawn whole. So
    is a set that has lost all but one sample.
    """
    units = design_units(design)
    if not (design.by and design.strata) or design.time or not _too_many_alone(units):
        return design, units
    unit_of_row = units.of_rows(np.arange(design.n_rows))
    strata, n_strata = design.strata.codes, design.strata.n_levels
    alone = units.each(units.cell_sizes)[unit_of_row] == 1
    n_samples = np.bincount(design.strata.crossed(design.by).levels // design.by.n_levels)
    has_alone = np.bincount(strata, alone) > 0
    if np.count_nonzero(has_alone & (n_samples > 1)) < 2:
        return design, units
    is_set = has_alone[strata]
    groups = encode("sets", np.where(is_set, strata, n_strata + unit_of_row))
    others = design.strata.crossed(design.by).codes if len(units.sample_sizes) > 1 else strata
    design = replace(design, groups=groups, strata=encode("strata", np.where(is_set, -1, others)))
    noun = "matched sets" if is_set.all() else f"matched sets and {units.noun}"
    return design, replace(design_units(design), noun=noun)


def _too_many_alone(units: Units) -> bool:
    alone = np.bincount(units.sample_of_cell, units.cell_sizes == 1)
    return bool((alone > _MOST_ALONE * units.sample_sizes).any())


def check_units(units: Units, design: Design) -> tuple[str, ...]:
    """A unit alone in its cell is in every resample, so its variation goes unseen."""
    one, sizes, by = units.noun[:-1], units.sample_sizes, design.by
    if by is not None and len(sizes) == 1 and units.of_row is not None:
        whole = design.units
        assert whole is not None
        sizes = np.bincount(by.crossed(whole).levels // whole.n_levels)
    if sizes.min() < 2:
        where = "The data" if by is None else f"The sample {shown(by.levels[sizes.argmin()])}"
        raise InputError(
            f"{where} has only one {one}, which shows no variation. Give at least two"
            + ("." if by is None else ", or leave that sample out.")
        )
    alone = np.count_nonzero(units.cell_sizes == 1)
    strata = f"{alone:,} of the strata have only one {one}" + " of a sample" * (len(sizes) > 1)
    if _too_many_alone(units):
        raise InputError(
            f"{strata}, so their variation cannot be measured. Merge small strata, or leave "
            "strata out."
        )
    if alone:
        return (f"{strata}, and add no variation.",)
    if design.strata is not None and len(units.cell_sizes) < design.strata.n_levels:
        return ("The strata share their times, so each time is drawn for all of them at once.",)
    return ()


def described(*schemes: Scheme) -> str:
    """What is drawn. For crossed groups, give the scheme of each one-way design."""
    if len(schemes) > 1:
        return f"{schemes[0].description} crossed with {schemes[1].units.description}"
    return schemes[0].description


def described_runs(runs: Sequence[Sequence[Scheme]]) -> str:
    """What is drawn for the statistic with the most complete rows."""
    counts = [run[0].units.count for run in runs]
    return "up to " * (len(set(counts)) > 1) + described(*runs[int(np.argmax(counts))])


def notes_of(runs: list[list[Analysis]]) -> tuple[str, ...]:
    return notes_by_name([run[0].measured.names for run in runs], [run[0].notes for run in runs])
