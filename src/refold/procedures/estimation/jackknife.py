"""The jackknife: from runs of analyses to a result."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from refold.data.choices import Adjustment, Sidedness
from refold.data.errors import InputError, shown
from refold.data.limits import STORED_VALUES
from refold.data.types import Floats, Ints
from refold.engine.run import map_in_parts
from refold.engine.streams import Stream
from refold.inference.closed_form import closed_form_limits
from refold.inference.influence import Influence
from refold.inference.interval import EMPTY, UNBOUNDED, Limits, clipped, hull, two_way_limits
from refold.inference.inversion import LimitsAt, sided_limits
from refold.inference.multiplicity import Family, normal_pivots
from refold.inference.traits import Traits
from refold.inference.unseen import with_unseen_unit
from refold.inference.variance import two_way_error
from refold.procedures.estimation.analysis import Analysis, described, drawn_together
from refold.results.estimates import as_interval, check_testing
from refold.results.jackknife import JackknifeResult
from refold.results.result import full_name, one_or_many
from refold.schemes.bootstrap import Bootknife
from refold.schemes.scheme import Identity
from refold.statistics.contrasts import Row
from refold.statistics.missing import notes_by_name

_MOST_PASSES = 10_000  # over the data, for a statistic that is not of sums
_BINS = 1000  # for more units than that; the standard error is then off by 1 / √2000, or 2%

# Without one row, a quantile between two order statistics takes one of 3 values, and a rate from
# a 2 × 2 table one of 4. A small bootstrap tells them apart, given clearly more units than values.
_FEW_VALUES, _FEWEST_UNITS = 4, 10
# Its standard error is off by 1 / √800, or 3.5%, so a gap of a quarter is not chance.
_CHECK_RESAMPLES, _MOST_GAP = 400, 0.25


class LeftOut(NamedTuple):
    """One output's replicates, which can be too many to copy anywhere but into the result."""

    values: Floats
    offset: float
    order: Ints | None

    def write(self, out: Floats) -> None:
        def of_part(part: slice) -> None:
            values = self.values[part if self.order is None else self.order[part]]
            np.add(values, self.offset, out=out[part])

        map_in_parts(of_part, len(self.values), 8)


class JackknifeEstimate(NamedTuple):
    """What the jackknife reports of one output. The limits may still lie outside `bounds`."""

    estimate: float
    standard_error: float
    bias: float
    acceleration: float
    limits: LimitsAt
    bounds: Limits
    replicates: tuple[LeftOut, ...]  # one after another
    influences: Callable[[], Floats]  # in units of their own
    notes: tuple[str, ...] = ()

    @property
    def n_bins(self) -> int:
        return sum(len(part.values) for part in self.replicates)


def _bounded(limits: LimitsAt, bounds: Limits, tail: float) -> Limits:
    return clipped(limits(tail), bounds)


def _limits(estimate: float, influence: Influence, traits: Traits, tail: float) -> Limits:
    """Wilson's limits for a share of independent rows, and otherwise Student's.

    Student's follow the skew of a spread, a statistic of ranks or a function, and that of a share
    or a total with weights or a condition. With those, a correlation's are on Fisher's scale.
    """
    forms = traits.closed_forms
    has_form = forms and forms[0].sufficient and (traits.independent or influence.is_flat)
    if has_form and (limits := closed_form_limits(forms, traits.contrast, tail)):
        return limits
    rows_count_unequally = math.isfinite(traits.most_freedom)
    if rows_count_unequally and traits.family == "correlation" and abs(estimate) < 1:
        errors = np.array(influence.limits(0.0, tail, False, traits.most_freedom))
        low, high = np.tanh(math.atanh(estimate) + errors / (1 - estimate**2)).tolist()
        return low, high
    # Without this, a share of 2% in 300 rows with lognormal weights is covered 82% of the time.
    # A total is skewed even if its values are not, since many units add little or nothing to it.
    is_uneven = rows_count_unequally and (bool(forms) or traits.is_total)
    is_skewed = traits.family in ("spread", "other") or is_uneven
    limits = influence.limits(estimate, tail, is_skewed, traits.most_freedom)
    if traits.tail_power:
        return with_unseen_unit(limits, estimate, influence, traits.tail_power)
    # As in the bootstrap, an AUC also gets its score interval, since a small class can be ranked
    # well by chance and show no spread. Without it, the cell "condition, auc" covers 89%.
    if forms and not forms[0].sufficient:
        return hull(limits, closed_form_limits(forms, traits.contrast, tail) or limits)
    return limits


def _two_way(parts: Sequence[JackknifeEstimate]) -> JackknifeEstimate:
    """The jackknife under crossed groups, from those under each of `Design.one_way()`.

    Its replicates leave out each group of the first kind, and then each of the second.
    """
    first, second, combination = parts

    def influences() -> Floats:
        return np.concatenate([_with_length_of_error(part) for part in (first, second)])

    if lost := [part for part in parts if np.isnan(part.standard_error)]:
        return lost[0]._replace(influences=influences)
    return max(first, second, key=lambda part: part.standard_error)._replace(
        standard_error=two_way_error(*(part.standard_error for part in parts)),
        bias=first.bias + second.bias - combination.bias,
        limits=lambda tail: two_way_limits(first.estimate, [part.limits(tail) for part in parts]),
        influences=influences,
        replicates=first.replicates + second.replicates,
    )


def _with_length_of_error(part: JackknifeEstimate) -> Floats:
    influences = part.influences()
    return influences * (part.standard_error / (np.linalg.norm(influences) or 1))


def jackknife_result(
    runs: Sequence[Sequence[Analysis]],
    level: float,
    alternative: Sidedness = "two-sided",
    adjust: Adjustment | None = None,
) -> JackknifeResult:
    """Leave out each unit of every analysis, and report all the outputs together."""
    outputs: list[JackknifeEstimate] = []
    leading, paths, binned, blocks, joints = [run[0] for run in runs], [], [], [], []
    check_testing(alternative, adjust, sum(len(first.names) for first in leading))
    for run in runs:
        one_way, run_paths = zip(*map(_jackknife, run), strict=True)
        of_run = list(map(_two_way, zip(*one_way, strict=True))) if run[1:] else one_way[0]
        outputs += of_run
        blocks.append([output.influences for output in of_run])
        are_shared = map(_has_shared_influences, run, (way[0].n_bins for way in one_way))
        joints.append(run[0].joint if all(are_shared) else None)
        paths.append(run_paths[0])
        units, n_bins = run[0].units, one_way[0][0].n_bins
        if n_bins < units.count:
            binned.append(f"Left out {n_bins:,} random bins of {units.noun}, to bound the time.")
    notes = notes_by_name([first.names for first in leading], [first.notes for first in leading])
    names = tuple(name for first in leading for name in first.names)
    notes += notes_by_name([[name] for name in names], [output.notes for output in outputs])
    schemes = [[Identity(analysis.units) for analysis in run] for run in runs]
    left_out = described(schemes, in_segments=leading[0].contrasts.segment is not None)
    family, contrasts, title = None, leading[0].contrasts, f"Jackknife of {left_out}"
    if any(first.design.weights is not None for first in leading):
        title += "; weighted"
    if any(first.design.covariates for first in leading):
        title += "; adjusted for covariates"
    if adjust == "maxT":
        together = ([each() for each in chain(*block)] for block in drawn_together(blocks, joints))
        family = Family.of((normal_pivots(it, leading[0].seed) for it in together), alternative)
        title += "; simultaneous intervals"
    miss = family.each(1 - level) if family else 1 - level
    limits = [partial(_bounded, output.limits, output.bounds) for output in outputs]

    def rows() -> list[Row]:
        return [row for first in leading for row in first.rows()]

    def of_samples() -> JackknifeResult:
        return jackknife_result([[part.of_samples for part in run] for run in runs], level)

    return JackknifeResult(
        names=names,
        estimate=one_or_many(np.array([output.estimate for output in outputs])),
        standard_error=one_or_many(np.array([output.standard_error for output in outputs])),
        bias=one_or_many(np.array([output.bias for output in outputs])),
        acceleration=one_or_many(np.array([output.acceleration for output in outputs])),
        confidence_interval=as_interval([sided_limits(each, miss, alternative) for each in limits]),
        confidence_level=float(level),
        alternative=alternative,
        adjust=adjust,
        n_undefined=one_or_many(np.zeros(len(outputs), int)),
        replicates=one_or_many(_replicates(outputs)),
        seed=leading[0].seed,
        path=" and ".join(filter(None, dict.fromkeys(paths))),
        notes=(*notes, *dict.fromkeys(binned)),
        _subject=leading[0].subject,
        _title=title,
        _contrasts=contrasts,
        _family=family,
        _find_rows=rows if contrasts.contrast else rows().copy,  # which lets go of the data
        _find_samples=of_samples if contrasts.contrast else None,
        _limits=limits if contrasts.contrast or adjust else (),
    )


def _replicates(outputs: Sequence[JackknifeEstimate]) -> Floats:
    """A column for each output, filled up with NaN."""
    table = np.empty((len(outputs), max(output.n_bins for output in outputs)))
    for left, output in zip(table, outputs, strict=True):
        for part in output.replicates:
            part.write(left)
            left = left[len(part.values) :]
        left[:] = np.nan
    return table.T


def _jackknife(analysis: Analysis) -> tuple[list[JackknifeEstimate], str]:
    """Each output's jackknife under one grouping, and the path that computed it."""
    statistic, units, observed = analysis.statistic, analysis.units, analysis.observed
    names = [full_name(analysis.subject, name) for name in analysis.names]
    all_traits = [statistic.traits(output) for output in range(len(names))]
    for name, traits in zip(names, all_traits, strict=True):
        if traits.quantiles:
            raise _quantile_refusal(name)
    most = STORED_VALUES // len(names) if statistic.smooth else _MOST_PASSES
    influences, path = analysis.leave_out(most if units.count <= most else _BINS)
    found = []
    for output, (influence, traits) in enumerate(zip(influences, all_traits, strict=True)):
        is_lost = not influence.is_defined
        why = f"undefined once one of the {units.noun} is left out"
        if is_lost and analysis.contrasts.segment is None:
            raise InputError(f"The statistic {shown(names[output])} is {why}. Get more data.")
        value, offset = observed.values[output, 0], observed.offsets[output]
        are_rows = len(influence.left_out) == units.count and units.are_independent
        # Rows go back in the order of the data.
        replicates = LeftOut(influence.left_out, offset, units.of_row if are_rows else None)
        limits = partial(_limits, value + offset, influence, traits)
        figures = (
            value + offset,
            influence.standard_error,
            influence.bias(value),
            influence.acceleration,
        )
        details = limits, traits.bounds, (replicates,), partial(_placed, influence, analysis)
        estimate = JackknifeEstimate(*figures, *details)
        found.append(_without_error(estimate, f"It is {why}.") if is_lost else estimate)
    if not analysis.stands_beside:
        _refuse_hidden_quantiles(analysis, influences)
    return found, path


def _has_shared_influences(analysis: Analysis, n_bins: int) -> bool:
    """Whether it is of a segment that shares units with others, and left out each on its own."""
    return analysis.among_all is not None and n_bins == analysis.units.count


def _placed(influence: Influence, analysis: Analysis) -> Floats:
    """The influences, among those of all the data's units if other segments share them."""
    influences = influence.values
    if analysis.among_all is None or not _has_shared_influences(analysis, len(influences)):
        return influences
    keys, count = analysis.among_all
    return np.bincount(keys, influences, count).astype(float)


def _without_error(output: JackknifeEstimate, why: str) -> JackknifeEstimate:
    """A segment's output whose error cannot be measured: open, or with no estimate empty."""
    limits, notes = (UNBOUNDED, (why,)) if np.isfinite(output.estimate) else (EMPTY, ())
    unknown: dict[str, Any] = dict.fromkeys(["standard_error", "bias", "acceleration"], np.nan)
    return output._replace(limits=lambda tail: limits, notes=notes, **unknown)


def _refuse_hidden_quantiles(analysis: Analysis, influences: Sequence[Influence]) -> None:
    """Refuse a function whose jackknife takes few values and disagrees with a small bootstrap."""
    if analysis.statistic.smooth or analysis.units.count < _FEWEST_UNITS:
        return
    is_suspect = [len(np.unique(influence.left_out)) <= _FEW_VALUES for influence in influences]
    if not any(is_suspect):
        return
    bound = analysis.statistic.bind(Bootknife(analysis.units, Stream(0, "check")))
    drawn = bound.evaluate_all(_CHECK_RESAMPLES, analysis.n_jobs).values
    for output in np.flatnonzero(is_suspect).tolist():
        if not influences[output].is_defined:
            continue
        spread, error = np.nanstd(drawn[output]), influences[output].standard_error
        if abs(error - spread) > _MOST_GAP * spread + 1e-12 * abs(drawn[output, 0]):
            raise _quantile_refusal(full_name(analysis.subject, analysis.names[output]))


def _quantile_refusal(name: str) -> InputError:
    return InputError(
        f"The jackknife cannot measure the error of {shown(name)}: like any median or quantile, it "
        "hardly moves when one row is left out. Use the bootstrap."
    )
