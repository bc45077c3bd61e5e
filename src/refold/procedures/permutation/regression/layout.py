"""What a design means for a regression: its fixed effects, its clusters and its arrangements."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from refold.data.design import Design
from refold.data.errors import InputError
from refold.data.labels import Labels, encode
from refold.data.messages import keyword
from refold.data.types import Floats, Ints
from refold.procedures.permutation.blocking import ONE_GROUP_NOTE, are_small_blocks
from refold.procedures.permutation.contract import Settings
from refold.schemes.permutation import Relabelling, relabelling, rotations

Regressor = Floats | Labels  # numbers, as one column or several, or categories


@dataclass(frozen=True, eq=False)
class RegressionLayout:
    """How the rows of a regression belong together, for all of its tests."""

    scheme: Relabelling
    effects: tuple[Labels, ...]  # the fixed effects that need a column for each level
    absorbed: Labels | None  # one more, which is taken out by subtracting its means
    clusters: Labels | None  # between which the error is measured; None for single rows
    moving_groups: Labels | None = None  # whose means are the scheme's last units
    notes: tuple[str, ...] = ()
    is_series: bool = False  # then the clusters are stretches of time, which rows move between

    @property
    def arrangements(self) -> str:
        """The arrangements in words, if the scheme's units are not simply the rows."""
        if (groups := self.moving_groups) is None:
            return ""
        text = f"arrangements of {groups.n_levels:,} groups"
        rows_move = np.diff(self.scheme.blocks)[: groups.n_levels].max() > 1
        return f"{text} and of the {len(groups.codes):,} rows within them" if rows_move else text


def layout_of(
    design: Design, effects: Sequence[Labels], regressors: Sequence[Regressor], settings: Settings
) -> RegressionLayout:
    """The layout of a regression with these fixed effects, and with one for each stratum.

    `regressors` are all its other columns, whether tested or not.
    """
    groups, strata, seed, count = design.groups, design.strata, settings.seed, settings.n_resamples
    notes: tuple[str, ...] = ()
    if groups and groups.n_levels == 1:
        groups, notes = None, (ONE_GROUP_NOTE,)
    blocks = groups.crossed(strata) if groups else strata  # which no row may leave
    effects = [*effects, *filter(None, [strata])]
    if groups and strata and not strata.of_each(groups):
        effects.append(groups.crossed(strata))

    if design.is_series:
        rotated = rotations(design, _one_level(design.n_rows), seed, count)
        absorbed = _finest(effects, rotated.clusters) if rotated.clusters else None
        effects_left = _apart_from(effects, absorbed)
        return RegressionLayout(rotated, effects_left, absorbed, rotated.clusters, is_series=True)

    # Rows move within the absorbed levels, so that no arrangement has to absorb them anew.
    absorbed, clusters = _finest(effects, blocks), groups
    if groups and not absorbed:
        of_groups = strata and strata.of_each(groups)
        if strata and are_small_blocks(groups.n_levels, strata.n_levels):
            absorbed = clusters = strata
        effects_left = _apart_from(effects, absorbed)
        patterns = patterns_of([*regressors, *effects_left], design.n_rows)
        nested = _nested_permutations(groups, of_groups, patterns, settings)
        return RegressionLayout(nested, effects_left, absorbed, clusters, groups)
    if absorbed and not groups and are_small_blocks(design.n_rows, absorbed.n_levels):
        clusters = absorbed
    effects_left = _apart_from(effects, absorbed)
    patterns = patterns_of([*regressors, *effects_left], design.n_rows)
    scheme = relabelling(Design(design.n_rows, strata=absorbed), patterns, seed, count)
    if scheme.n_arrangements == 1:
        raise InputError(
            "Nothing can move: what is tested is constant in every stratum, fixed effect or in "
            f"all the data. Leave out {keyword('strata')}, or test a column that varies within "
            "them."
        )
    return RegressionLayout(scheme, effects_left, absorbed, clusters, notes=notes)


def _nested_permutations(
    groups: Labels, strata: Labels | None, patterns: Labels, settings: Settings
) -> Relabelling:
    """The groups exchange their means, and the rows of each exchange their distances from it.

    So groups of any sizes can trade places, and one arrangement serves the terms that vary between
    groups and those that vary inside them. The units are the rows, followed by the groups' means.
    Swapping rows with equal `patterns`, or groups of those, makes no new arrangement.
    """
    alike: Ints = np.arange(groups.n_levels)
    if of_groups := patterns.of_each(groups):
        alike = of_groups.crossed(encode("sizes", groups.sizes)).codes
    of_means = groups.n_levels + (strata.codes if strata else np.zeros(groups.n_levels, int))
    blocks = encode("blocks", np.concatenate([groups.codes, of_means]))
    labels = encode("patterns", np.concatenate([patterns.codes, alike]))
    design = Design(len(blocks.codes), strata=blocks)
    return relabelling(design, labels, settings.seed, settings.n_resamples)


def _one_level(n_rows: int) -> Labels:
    return Labels(np.zeros(n_rows, int), np.zeros(1))


def _finest(effects: Iterable[Labels], blocks: Labels | None) -> Labels | None:
    """Of the effects whose every level lies inside one block, the one with the most levels."""
    nested = (effect for effect in effects if blocks is None or blocks.of_each(effect))
    return max(nested, key=lambda effect: effect.n_levels, default=None)


def _apart_from(effects: Iterable[Labels], absorbed: Labels | None) -> tuple[Labels, ...]:
    """The effects that absorbing one of them does not take out too."""
    return tuple(effect for effect in effects if not (absorbed and effect.of_each(absorbed)))


def patterns_of(regressors: Iterable[Regressor], n_rows: int) -> Labels:
    """A label for each distinct row of the regressors."""
    patterns = _one_level(n_rows)
    for regressor in regressors:
        columns = regressor.codes if isinstance(regressor, Labels) else regressor.T
        for column in np.atleast_2d(columns):
            if patterns.n_levels == n_rows:
                return patterns
            patterns = patterns.crossed(encode("patterns", column))
    return patterns
