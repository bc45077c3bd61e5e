"""A statistic on its data: where the bootstrap and the jackknife both start.

Each verb makes *runs* of analyses. A run holds the outputs that use the same rows, with one
analysis for each of `Design.one_way()`: three for crossed groups, and otherwise one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from refold.data.design import Design, refuse_time_with_groups
from refold.data.errors import InputError, listed, shown
from refold.data.labels import Labels, encode
from refold.data.messages import keyword
from refold.data.types import Floats, Ints
from refold.engine.lazy import altered, unlocked_property
from refold.engine.streams import Stream
from refold.engine.workers import T
from refold.inference.influence import Influence
from refold.results.result import full_name
from refold.schemes.jackknife import jackknife_scheme
from refold.schemes.scheme import Identity, Scheme
from refold.schemes.units import Units, design_units
from refold.statistics.build import build
from refold.statistics.compiled import Compiled
from refold.statistics.contrasts import ONE_SAMPLE, Comparable, Contrasts, Row, Sizes, Undefined
from refold.statistics.covariates import Adjusted
from refold.statistics.named import has_function
from refold.statistics.observations import Observations
from refold.statistics.segments import units_in_samples
from refold.statistics.simulated import Simulated
from refold.statistics.statistic import Evaluation, Statistic
from refold.statistics.syntax import is_aggregate

# These bound the cost of the influences. A standard error from B bins is off by about 1 / √(2B).
_BINS_OF_SUMS = 2**21  # in all outputs together
_MOST_PASSES = 1000  # for any other statistic, each bin costs a pass over the data
_RANDOM_BINS = 200  # for more units than that
# The share of units that may have a stratum to themselves. Their variance goes unseen, and a 95%
# interval that lacks a twentieth of its variance still covers 94.4%.
_MOST_ALONE = 0.05


@dataclass(eq=False)
class Analysis:
    """A statistic and the units that it is resampled by."""

    statistic: Statistic
    design: Design
    units: Units
    names: tuple[str, ...]
    notes: tuple[str, ...]
    seed: int
    n_jobs: int | None
    in_blocks: bool  # if so, the jackknife's bins are runs of the series, and not random
    subject: str = ""  # the one statistic, where the names say only which samples are compared
    stand_in_series: Floats | None = None  # for `series`, if no influence is finite
    contrasts: Contrasts = ONE_SAMPLE
    stands_beside: bool = False  # it is of the samples of a comparison that has passed its checks
    known_sizes: Sizes | None = None  # for `rows`, if it is empty and so has no design to tell them
    with_errors: bool = (
        True  # whether `observed_errors` is likely to be needed, and so found at once
    )
    # These are set for a segment.
    stream: Stream | None = None  # its draws
    joint: int | None = None  # equal among analyses whose replicates belong together
    # If other segments share its units: the number of each among all the data's, and their count.
    among_all: tuple[Ints, int] | None = None

    @classmethod
    def of(
        cls,
        observations: Observations,
        design: Design,
        units: Units,
        contrasts: Contrasts,
        *,
        seed: int,
        n_jobs: int | None,
        in_blocks: bool,
        with_errors: bool,
    ) -> "Analysis":
        """The checked analysis of some observations under one grouping."""
        cautions = check_units(units, design) + _groups_for_by(design)
        built = build(altered(observations, design=design), Identity(units), contrasts)
        if design.covariates:
            built = Adjusted(cast(Compiled, built), observations, units)
        may_use_time = design.is_panel and has_function(observations.statistics)
        if not (may_use_time and _reads_order(built, design)):
            refuse_time_with_groups(design)
        names, subject = contrasts.labels(built.names), contrasts.subject(built.names)
        notes = (*observations.notes, *built.notes, *cautions, *contrasts.notes)
        analysis = cls(built, design, units, names, notes, seed, n_jobs, in_blocks, subject)
        analysis.contrasts, analysis.with_errors = contrasts, with_errors
        estimates = analysis.observed.values[:, 0] + analysis.observed.offsets
        n_defined = np.count_nonzero(np.isfinite(estimates))
        if n_defined < (len(estimates) if contrasts.segment is None else 1):
            check_defined([full_name(subject, name) for name in names], estimates)
        analysis.names = _unambiguous_names(analysis, observations, contrasts)
        return analysis

    @classmethod
    def empty(
        cls, names: tuple[str, ...], contrasts: Contrasts, sizes: Sizes, why: str, seed: int
    ) -> "Analysis":
        """A stand-in for outputs that a segment cannot give, whose values are all NaN."""
        design, labels = Design(2), contrasts.labels(names)
        statistic, notes = Undefined(names, contrasts), (why, *contrasts.notes)
        analysis = cls(statistic, design, design_units(design), labels, notes, seed, 1, False)
        subject = contrasts.subject(names)
        return replace(analysis, subject=subject, contrasts=contrasts, known_sizes=sizes)

    @unlocked_property
    def with_samples(self) -> Statistic:
        """The statistic, with each name's contrasts followed by its samples' own outputs."""
        return cast(Comparable, self.statistic).compared(altered(self.contrasts, with_samples=True))

    def apart(self, both: Evaluation) -> tuple[Evaluation, Evaluation]:
        """An evaluation `with_samples`, as those of the contrasts and of the samples."""
        n_names, count = len(self.statistic.names), len(self.contrasts.members)
        return both.of_outputs(n_names, slice(count)), both.of_outputs(n_names, slice(count, None))

    @unlocked_property
    def of_samples(self) -> "Analysis":
        """The same analysis, with an output for each sample in place of the contrasts."""
        alone = self.contrasts.alone
        statistic = cast(Comparable, self.statistic).compared(alone)
        samples = altered(self, statistic=statistic, contrasts=alone, notes=(), stands_beside=True)
        samples.names = alone.labels(statistic.names)
        samples.observed = self._observed[-1]
        return samples

    def rows(self) -> list[Row]:
        """What each output is about."""
        of_samples = self._observed[-1] if self.contrasts.contrast else None
        statistic, whole, sizes = self.statistic, self.sizes, []
        if isinstance(statistic, Simulated):
            statistic = statistic.original
        for part in getattr(statistic, "parts", [statistic]):
            sizes += part.sizes(whole) if isinstance(part, Compiled) else [whole] * len(part.names)
        return self.contrasts.rows(statistic.names, sizes, of_samples)

    @property
    def sizes(self) -> Sizes:
        if self.known_sizes:
            return self.known_sizes
        design, count = self.design, len(self.contrasts.samples)
        by = design.by if count > 1 else None  # a function of a tuple takes all its samples
        rows, groups = np.full(count, design.n_rows) if by is None else by.sizes, None
        if design.groups:
            groups = _sample_sizes(self.units, design) if by else np.full(count, design.n_units)
        return Sizes(rows, groups, are_paired=by is None)

    @unlocked_property
    def observed(self) -> Evaluation:
        """The statistic on the data as it is."""
        return self._observed[0]

    @unlocked_property
    def _observed(self) -> tuple[Evaluation, ...]:
        """That and, for contrasts, the samples' own values, which cost no more to find at once."""
        statistic = self.with_samples if self.contrasts.contrast else self.statistic
        found = statistic.bind(Identity(self.units), errors=self.with_errors).evaluate_first()
        return self.apart(found) if self.contrasts.contrast else (found,)

    @unlocked_property
    def observed_errors(self) -> list[float]:
        """Each output's standard error by the delta method."""
        errors = (self if self.with_errors else altered(self, with_errors=True)).observed.errors
        assert errors is not None
        return errors[:, 0].tolist()

    def leave_out(self, most_bins: int) -> tuple[list[Influence], str]:
        """Each output's jackknife, and the path that computed it."""
        seed, smooth = None if self.in_blocks else self.seed, self.statistic.smooth
        scheme = jackknife_scheme(self.units, most_bins, seed, smooth and not self.in_blocks)
        bound = self.statistic.bind(scheme)
        left_out = bound.evaluate_all(scheme.count, self.n_jobs)
        values, offsets = left_out.values, left_out.offsets[:, np.newaxis]
        if not (smooth or self.in_blocks):
            estimate = self.observed.values + (self.observed.offsets[:, np.newaxis] - offsets)
            values = scheme.as_if_reweighted(values, estimate, offsets)
        return [Influence(row, scheme.bins, scheme.freedom) for row in values], bound.path

    @unlocked_property
    def influences(self) -> list[Influence]:
        """Each output's jackknife, in as much detail as a bootstrap interval needs."""
        is_long = self.units.count > _MOST_PASSES and not self.in_blocks
        bins = _RANDOM_BINS if is_long else _MOST_PASSES
        if self.statistic.smooth:
            bins = max(_BINS_OF_SUMS // len(self.names), bins)
        return self.leave_out(bins)[0]

    def series(self) -> Floats:
        """What an automatic block length is fitted to, as (bins, outputs)."""
        if self.stand_in_series is not None:
            return self.stand_in_series
        return np.array([influence.values for influence in self.influences]).T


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

    def value(time: Labels | None) -> Floats:
        units = design_units(replace(design, time=time))
        return statistic.bind(Identity(units)).evaluate_first().values

    jumbled = np.random.default_rng(0).permutation(design.n_rows)
    ordered, disordered = value(design.time), value(Labels(jumbled, jumbled))
    return not np.allclose(ordered, disordered, rtol=1e-9, atol=1e-12 * np.abs(ordered).max())


def check_defined(names: Sequence[str], estimates: Floats) -> None:
    """Refuse any output that has no value on the data itself."""
    if not np.isfinite(estimates).all():
        undefined = np.array(names)[~np.isfinite(estimates)]
        raise InputError(
            f"The statistic {listed(undefined)} has no finite value on "
            "the data itself. Look for a constant column, a missing class or a division by 0."
        )


def described(runs: Sequence[Sequence[Scheme]], in_segments: bool = False) -> str:
    """What is drawn, for a heading. It speaks of the run with the most units."""
    counts = [run[0].units.count for run in runs]
    first, *others = runs[counts.index(max(counts))]
    text = first.description + (f" crossed with {others[0].units.description}" if others else "")
    if in_segments:
        return f"up to {text} for each segment"
    return f"up to {text}" if min(counts) < max(counts) else text


def drawn_together(items: Sequence[T], joints: Sequence[int | None]) -> list[list[T]]:
    """The items that have each number in `joints`. One with None stands alone."""
    blocks: dict[object, list[T]] = {}
    for item, joint in zip(items, joints, strict=True):
        blocks.setdefault(object() if joint is None else joint, []).append(item)
    return list(blocks.values())


def with_pairs_whole(design: Design) -> tuple[Design, Units]:
    """The design and its units, with matched sets as groups.

    A stratum that has just one unit of some sample, as a matched pair does, shows no variation
    within that sample. Its contrast varies between such strata, so those are drawn whole. So
    is a set that has lost all but one sample.
    """
    units = design_units(design)
    if not (design.by and design.strata) or design.is_series or not _too_many_alone(units):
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


def _sample_sizes(units: Units, design: Design) -> Ints:
    """The number of units that each sample has rows in."""
    by = design.by
    if units.has_empty:
        rows = np.arange(design.n_rows)
        return units_in_samples(by, rows, units.of_rows(rows))
    if by and design.units and len(units.sample_sizes) == 1 and units.of_row is not None:
        return np.bincount(by.crossed(design.units).levels // design.units.n_levels)
    return units.sample_sizes


def _groups_for_by(design: Design) -> tuple[str, ...]:
    """A note where `groups` seems to name the arms of an experiment, as it does in plain speech."""
    if design.by is not None or design.groups is None or design.groups.n_levels > 3:
        return ()
    return (
        f"There are only {design.groups.n_levels} groups, and each counts as one observation. "
        f"{keyword('groups')} is for the units that were sampled, such as users. To compare the "
        f"values of a column with each other, give it as {keyword('by')}.",
    )


def check_units(units: Units, design: Design) -> tuple[str, ...]:
    """Refuse too few units to show variation, or return any notes on them.

    A unit alone in its cell is in every resample, so its variation goes unseen.
    """
    one, sizes, by = units.noun[:-1], _sample_sizes(units, design), design.by
    if min(sizes.tolist()) < 2:
        where = "The data" if by is None else f"The sample {shown(by.levels[sizes.argmin()])}"
        raise InputError(
            f"{where} has only one {one}, which shows no variation. Give at least two"
            + ("." if by is None else ", or leave that sample out.")
        )
    alone = units.cell_sizes.tolist().count(1)
    strata = f"{alone:,} of the strata have only one {one}"
    if len(sizes) > 1:
        strata += " of a sample"
    if alone and _too_many_alone(units):
        raise InputError(
            f"{strata}, so their variation cannot be measured. Merge small strata, or leave "
            f"{keyword('strata')} out."
        )
    if alone:
        return (f"{strata}, and add no variation.",)
    if design.strata is not None and len(units.cell_sizes) < design.strata.n_levels:
        return ("The strata share their times, so each time is drawn for all of them at once.",)
    return ()
