"""The analyses of `bootstrap` and `jackknife`: from a user's data and statistic."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from refold.data.design import Design, refuse_time_with_groups
from refold.data.labels import Labels
from refold.data.types import ColumnLike
from refold.procedures.estimation.analysis import (
    Analysis,
    check_defined,
    check_units,
    with_pairs_whole,
)
from refold.results.result import full_name
from refold.schemes.scheme import Identity
from refold.schemes.units import design_units
from refold.statistics.build import build
from refold.statistics.named import has_function, named_statistics
from refold.statistics.observations import Observations
from refold.statistics.observe import observe
from refold.statistics.statistic import Contrasts, Statistic
from refold.statistics.syntax import is_aggregate


def analyse(
    data: Any,
    statistic: Any,
    roles: Mapping[str, ColumnLike],
    *,
    contrast: str,
    baseline: Any,
    paired: bool | None,
    nan_policy: str,
    seed: int,
    n_jobs: int | None,
    in_blocks: bool = False,
) -> list[list[Analysis]]:
    """The runs of analyses that the statistics need."""

    def under(design: Design, observations: Observations, contrasts: Contrasts) -> Analysis:
        design, units = with_pairs_whole(design)
        notes = check_units(units, design)
        built = build(replace(observations, design=design), Identity(units), contrasts)
        if design.is_panel and not (
            has_function(observations.statistics) and _reads_order(built, design)
        ):
            refuse_time_with_groups(design)
        analysis = Analysis(
            statistic=built,
            design=design,
            units=units,
            names=contrasts.labels(built.names),
            subject=contrasts.subject(built.names),
            notes=(*observations.notes, *built.notes, *notes),
            in_blocks=in_blocks,
            seed=seed,
            n_jobs=n_jobs,
        )
        names = [full_name(analysis.subject, name) for name in analysis.names]
        check_defined(names, analysis.observed.values[:, 0] + analysis.observed.offsets)
        analysis.names = _unambiguous_names(analysis, observations, contrasts)
        return analysis

    runs, statistics = [], named_statistics(statistic)
    for observations in observe(data, statistics, roles, paired=paired, nan_policy=nan_policy):
        contrasts = observations.contrasts(contrast, baseline)
        if observations.from_tuple and has_function(observations.statistics):
            contrasts = observations.for_function(contrasts, len(observations.statistics), baseline)
        designs = observations.design.one_way()
        runs.append([under(design, observations, contrasts) for design in designs])
    return runs


def _unambiguous_names(
    analysis: Analysis, observations: Observations, contrasts: Contrasts
) -> tuple[str, ...]:
    """Labels that leave no doubt about which quantity is meant."""
    names, tree = analysis.statistic.names, observations.statistics[0].definition
    if contrasts.contrast == "relative" and np.any(analysis.observed.n_inverted):
        return contrasts.labels(names, "({0} - {1}) / |{1}|")
    is_linear = is_aggregate(tree) and tree.aggregate.is_linear
    if len(observations.parts) > 1 and contrasts.contrast and not (is_linear and len(names) == 1):
        # A difference of medians is not the median of the pairs' differences.
        return contrasts.spelled_out(names)
    return analysis.names


def _reads_order(statistic: Statistic, design: Design) -> bool:
    """Whether the statistic changes when each group's rows are put in another order."""

    def value(time: Labels | None) -> np.ndarray:
        units = design_units(replace(design, time=time))
        return statistic.bind(Identity(units)).evaluate_first().values

    jumbled = np.random.default_rng(0).permutation(design.n_rows)
    ordered, disordered = value(design.time), value(Labels(jumbled, jumbled))
    return not np.allclose(ordered, disordered, rtol=1e-9, atol=1e-12 * np.abs(ordered).max())
