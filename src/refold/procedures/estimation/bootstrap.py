"""The bootstrap: from runs of analyses to replicates, and from those to a result."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import Literal

import numpy as np

from refold.data.choices import Adjustment, IntervalMethod, Sidedness
from refold.data.errors import InputError, shown, whole_number
from refold.data.limits import RESAMPLES, STORED_VALUES, within_limit
from refold.data.messages import keyword
from refold.data.records import record
from refold.data.types import Floats
from refold.engine.lazy import altered
from refold.engine.run import check_n_jobs, map_over_columns
from refold.inference.influence import Influence
from refold.inference.interval_inputs import IntervalInputs, sorted_ahead
from refold.inference.methods import MOST_UNDEFINED, bootstrap_interval, pivot_replicates
from refold.inference.multiplicity import Family
from refold.inference.traits import Traits
from refold.procedures.estimation.analysis import Analysis, described, drawn_together
from refold.results.bootstrap import BootstrapResult, Distributions, check_interval, each_output
from refold.results.estimates import as_interval, check_testing
from refold.results.result import float_or_array, full_name, one_or_many
from refold.schemes.blocks import Blocks
from refold.schemes.bootstrap import bootstrap_scheme
from refold.schemes.jackknife import JackknifeOfDraws, jackknife_scheme
from refold.schemes.scheme import Draws, Scheme
from refold.statistics.contrasts import Row
from refold.statistics.missing import notes_by_name
from refold.statistics.segments import left_empty
from refold.statistics.shared_sums import Summed, summed_together
from refold.statistics.statistic import MANY_VALUES, Evaluation, Statistic

_INNER_BINS = 20  # bounds the cost: each is one more call of the statistic in every resample
_STORED = f"{keyword('n_resamples')} × outputs"
_FEW_UNITS = 1000  # below this, drawing the sums again takes only milliseconds
_KEPT_VALUES = 2**18  # up to so many replicates, their sorted copies are kept for the p-values


@record
class BootstrapOptions:
    """The arguments that every bootstrap takes, checked before any data is read."""

    scheme: type[Scheme]  # the kind of scheme that will be drawn
    block: int | Literal["auto"] | Blocks | None
    n_resamples: int
    confidence_level: float
    method: IntervalMethod
    seed: int
    n_jobs: int | None
    alternative: Sidedness = "two-sided"
    adjust: Adjustment | None = None

    def __post_init__(self) -> None:
        check_testing(self.alternative, self.adjust)
        check_interval(self.confidence_level, self.method, self.scheme)
        check_size(self.n_resamples, 1)
        check_n_jobs(self.n_jobs)

    def needs_errors(self, in_blocks: bool) -> bool:
        """Whether the interval is likely to need the standard error within each replicate."""
        wants_pivots = self.method == "auto" or self.adjust == "maxT"
        return self.method == "studentized" or (wants_pivots and not in_blocks)


def check_size(n_resamples: int, n_outputs: int) -> None:
    """Refuse more replicates than can be stored."""
    whole_number("n_resamples", n_resamples, 2, RESAMPLES)
    remedy = "Use fewer resamples, or take the outputs in several calls."
    within_limit(_STORED, int(n_resamples) * n_outputs, STORED_VALUES, remedy)


class Replicates:
    """The `BootstrapDistribution` of data in memory.

    If the interval is likely to need each replicate's standard error, that is taken at once.
    It is `alone` if no other analysis must see the same draws. Its sums may come ready `summed`.
    """

    def __init__(
        self,
        analysis: Analysis,
        options: BootstrapOptions,
        scheme: Scheme | None = None,
        alone: bool = True,
        summed: Summed | None = None,
    ) -> None:
        self.scheme = scheme or options.scheme.from_draws(_draws(analysis, options))
        self.analysis, self.joint, self._alone = analysis, analysis.joint, alone
        self.names, self.subject, self.notes = analysis.names, analysis.subject, analysis.notes
        self.contrasts, self.count = analysis.contrasts, int(options.n_resamples)
        self._with_errors = options.needs_errors(analysis.in_blocks)
        self._samples_drawn: Evaluation | None = None
        if self.contrasts.contrast and (summed or self._keeps_samples()):
            both = self._evaluated(analysis.with_samples, summed)
            self.drawn, self._samples_drawn = analysis.apart(both)
        else:
            self.drawn = self._evaluated(analysis.statistic, summed)

    def _keeps_samples(self) -> bool:
        """Whether to keep the samples' own replicates, which printing would have to draw again."""
        statistic = self.analysis.statistic
        is_costly = not statistic.smooth or self.analysis.units.count >= _FEW_UNITS
        if self.contrasts.segment is not None and not is_costly:  # segments can be very many
            return False
        n_each = len(self.contrasts.members) + len(self.contrasts.samples)
        return len(statistic.names) * n_each * self.count <= MANY_VALUES

    def _evaluated(self, statistic: Statistic, summed: Summed | None = None) -> Evaluation:
        if summed:  # with the errors, since the sums are not kept
            self.path = summed.path
            return summed.finished(statistic)
        bound = statistic.bind(self.scheme, errors=self._with_errors, alone=self._alone)
        self.path = bound.path
        return _with_offsets_added(bound.evaluate_all(self.count, self.analysis.n_jobs))

    def rows(self) -> list[Row]:
        return self.analysis.rows()

    def of_samples(self) -> "Replicates":
        samples, analysis = altered(self), self.analysis.of_samples
        samples.analysis, samples.contrasts = analysis, analysis.contrasts
        samples.names, samples.notes = analysis.names, analysis.notes
        samples.drawn = self._samples_drawn or self._evaluated(analysis.statistic)
        return samples

    def inputs(self, output: int) -> IntervalInputs:
        analysis, offset = self.analysis, self.drawn.offsets.item(output)
        observed, units = analysis.observed, analysis.units
        traits, inverted = analysis.statistic.traits(output), self.drawn.n_inverted
        cells = self.contrasts.cells_of(output, units.sample_of_cell)

        def influence() -> Influence:
            # Other samples' cells have no variance, and so count for nothing, except as blocks.
            found = analysis.influences[output]
            return found.of_cells(cells) if analysis.in_blocks else found

        def picked() -> Floats:
            return self._picked[output]

        return IntervalInputs(
            estimate=observed.values.item(output, 0) + (observed.offsets.item(output) - offset),
            replicates=self.drawn.values[output],
            offset=offset,
            n_inverted=inverted.item(output) if isinstance(inverted, np.ndarray) else inverted,
            traits=traits,
            cell_sizes=units.cell_sizes[cells],
            errors=partial(self._errors, output, traits),
            influence=influence,
            block_length=self.scheme.block_length,
            off_centre=self.scheme.off_centre,
            bootknife=self.scheme.bootknife_cells is not None,
            jackknifed_replicates=None if traits.has_error_formula else picked,
        )

    def _errors(self, output: int, traits: Traits) -> tuple[float, Floats]:
        """The standard error of the estimate, and that within each replicate."""
        analysis = self.analysis
        if traits.has_error_formula:
            if self.drawn.errors is None:
                bound = analysis.statistic.bind(self.scheme, errors=True, alone=self._alone)
                errors = bound.evaluate_all(self.count, analysis.n_jobs).errors
                self.drawn = replace(self.drawn, errors=errors)
            assert self.drawn.errors is not None
            return analysis.observed_errors[output], self.drawn.errors[output]
        if traits.quantiles or self.scheme.block_length:
            what = "a quantile" if traits.quantiles else "this statistic on blocks"
            raise InputError(
                f"{keyword('method', 'studentized')} needs a standard error within each resample, "
                f"which {what} does not have. Use {keyword('method', 'auto')}."
            )
        return analysis.influences[output].standard_error, self._jackknifed_errors[output]

    @cached_property
    def _picked(self) -> Floats:
        """The replicates of the scheme's very picks, where `drawn` may only follow their law."""
        bound = self.analysis.statistic.bind(self.scheme, alone=False)
        if bound.path == self.path:
            return self.drawn.values
        found = bound.evaluate_all(self.count, self.analysis.n_jobs)
        return found.values + (found.offsets - self.drawn.offsets)[:, np.newaxis]

    @cached_property
    def _jackknifed_errors(self) -> Floats:
        """The errors of a statistic with no formula, from a small jackknife in each replicate."""
        analysis = self.analysis
        inner = jackknife_scheme(analysis.units, _INNER_BINS, analysis.seed)
        bound = analysis.statistic.bind(JackknifeOfDraws(analysis.units, self.scheme, inner))
        values = bound.evaluate_all(self.count * inner.count, analysis.n_jobs).values
        errors = np.empty((len(values), self.count))
        for output, left_out in enumerate(values.reshape(len(values), self.count, inner.count)):
            estimates, offset = self._picked[output, :, np.newaxis], self.drawn.offsets[output]
            errors[output] = [
                Influence(of_draw, inner.bins, inner.freedom).standard_error
                for of_draw in inner.as_if_reweighted(left_out, estimates, offset)
            ]
        if self.scheme.bootknife_cells is not None:
            lost = [[influence.lost_to_bootknife] for influence in analysis.influences]
            errors = np.sqrt(errors**2 + lost)
        return errors


def _with_offsets_added(drawn: Evaluation) -> Evaluation:
    """Add in the offsets that cost no precision, so that the result can share a large array."""
    if drawn.values.size <= MANY_VALUES:
        return drawn
    spreads = np.ptp(drawn.values[:, :100], axis=1)
    kept = np.where(np.abs(drawn.offsets) > 1e6 * spreads, drawn.offsets * (spreads > 0), 0.0)
    values, added = drawn.values, (drawn.offsets - kept)[:, np.newaxis]
    map_over_columns(lambda at: np.add(values[:, at], added, out=values[:, at]), values.shape, 8)
    return replace(drawn, offsets=kept)


def draw(runs: Sequence[Sequence[Analysis]], options: BootstrapOptions) -> list[list[Replicates]]:
    """The replicates of every analysis."""
    check_size(options.n_resamples, sum(len(run[0].names) for run in runs))
    if runs[0][0].contrasts.segment is None:  # only segments share their draws
        return [[Replicates(analysis, options) for analysis in run] for run in runs]
    drawn = [[_with_draws(analysis, options) for analysis in run] for run in runs]
    sharing: dict[object, list[tuple[Analysis, Draws]]] = {}
    for run in drawn:
        for way, (analysis, draws) in enumerate(run):
            key = (way, analysis.joint, analysis.stream) if analysis.stream else analysis
            sharing.setdefault(key, []).append((analysis, draws))
    found = {it.analysis: it for each in sharing.values() for it in _on_same_draws(each, options)}
    return [[found[analysis] for analysis, _ in run] for run in drawn]


def _on_same_draws(
    sharing: Sequence[tuple[Analysis, Draws]], options: BootstrapOptions
) -> Iterator[Replicates]:
    """The replicates of analyses with the same units and stream. Blocks take the longest length."""
    draws = max((draws for _, draws in sharing), key=lambda draws: draws.block_length or 0)
    analyses = [analysis for analysis, _ in sharing]
    statistics = [analysis.statistic for analysis in analyses]
    for number, summed in summed_together(statistics, draws, options.n_jobs):
        analysis = analyses[number]  # whose rows lie in the units in their own way
        with_rows = draws if draws.units is analysis.units else replace(draws, units=analysis.units)
        scheme = options.scheme.from_draws(with_rows)
        yield Replicates(analysis, options, scheme, len(analyses) == 1, summed)


def _draws(analysis: Analysis, options: BootstrapOptions) -> Draws:
    block = None if analysis.known_sizes else options.block
    draws = bootstrap_scheme(analysis.design, analysis.units, options.seed, block, analysis.series)
    return altered(draws, stream=analysis.stream or draws.stream, n_wanted=int(options.n_resamples))


def _with_draws(analysis: Analysis, options: BootstrapOptions) -> tuple[Analysis, Draws]:
    """The analysis and its draws. A segment that is too short for the blocks is left empty."""
    try:
        return analysis, _draws(analysis, options)
    except InputError as error:
        if analysis.contrasts.segment is None or analysis.design.groups:
            raise
        outputs = analysis.statistic.names, analysis.contrasts, analysis.sizes
        empty = Analysis.empty(*outputs, left_empty(error), analysis.seed)
        return empty, _draws(empty, options)


def bootstrap_result(
    runs: Distributions,
    options: BootstrapOptions,
    notes: Sequence[str] = (),
    remarks: Sequence[str] = (),
    nulls: Floats | None = None,
) -> BootstrapResult:
    """The result, with an interval for each output.

    `remarks` are added to its heading, and `nulls` are the values to test a model's outputs for.
    """
    leading, count = [run[0] for run in runs], int(options.n_resamples)
    names, subject = tuple(name for first in leading for name in first.names), leading[0].subject
    failure = next((part.drawn.failure for run in runs for part in run if part.drawn.failure), None)
    check_testing(options.alternative, options.adjust, len(names))
    family, outputs = None, each_output(runs)
    if options.adjust == "maxT":
        of_runs = [deque(each_output([run])) for run in runs]
        # Each is let go once it has its interval, and its sorted copies with it.
        outputs = (inputs.popleft() for inputs in of_runs for _ in range(len(inputs)))
        together = drawn_together(of_runs, [first.joint for first in leading])
        blocks = (map(pivot_replicates, chain(*block)) for block in together)
        family = Family.of(blocks, options.alternative)
    asked = options.confidence_level, options.method, options.alternative, family
    in_segments = leading[0].contrasts.segment is not None
    figures, intervals, replicates, n_undefined, is_lost = [], [], [], [], []
    kept = list(outputs) if len(names) * count <= _KEPT_VALUES else None
    for name, inputs in zip(names, kept or sorted_ahead(outputs), strict=True):
        n_undefined.append(inputs.n_undefined)
        is_lost.append(inputs.n_unusable > MOST_UNDEFINED * count)
        # A model's or a segment's gets open limits instead, so that one rare level spares the rest.
        if is_lost[-1] and not (inputs.traits.model or in_segments):
            raise _too_often_undefined(full_name(subject, name), n_undefined[-1], count, failure)
        figures.append((inputs.estimate + inputs.offset, inputs.standard_error, inputs.bias))
        intervals.append(bootstrap_interval(inputs, *asked))
        replicates.append(inputs.replicates)
    if all(is_lost) and failure:
        raise _too_often_undefined(full_name(subject, names[0]), n_undefined[0], count, failure)

    # The replicates of one plain bootstrap can be very many, so they are not copied.
    values = leading[0].drawn.values if len(runs) == len(runs[0]) == 1 else np.array(replicates)
    offsets = [offset for first in leading for offset in first.drawn.offsets.tolist()]
    values = values + np.array(offsets)[:, np.newaxis] if any(offsets) else values
    estimate, standard_error, bias = map(float_or_array, zip(*figures, strict=True))
    method = ", ".join(dict.fromkeys(found.method for found in intervals if found.method)) or "open"
    drawn_from = described([[part.scheme for part in run] for run in runs], in_segments)
    kind = f"simultaneous {method} intervals" if family else f"{method} interval"
    heading = [f"Bootstrap: {count:,} resamples of {drawn_from}", kind, *remarks]
    on_data = notes_by_name([first.names for first in leading], [first.notes for first in leading])
    on_intervals = notes_by_name(list(zip(names)), [found.notes for found in intervals])
    return BootstrapResult(
        names=names,
        estimate=estimate,
        standard_error=standard_error,
        bias=bias,
        confidence_interval=as_interval([found.limits for found in intervals]),
        confidence_level=float(options.confidence_level),
        alternative=options.alternative,
        adjust=options.adjust,
        n_undefined=one_or_many(np.array(n_undefined)),
        replicates=values.T if names[1:] else values[0],
        method=method,
        n_resamples=count,
        block_length=max(first.scheme.block_length or 0 for first in leading) or None,
        seed=options.seed,
        path=" and ".join(dict.fromkeys(first.path for first in leading if first.path)),
        notes=tuple(filter(None, [*on_data, *notes, *on_intervals])),
        _title="; ".join(filter(None, heading)),
        _subject=subject,
        _contrasts=leading[0].contrasts,
        _family=family,
        _nulls=nulls,
        _find_rows=lambda: [row for first in leading for row in first.rows()],
        _find_samples=partial(_of_samples, runs, options, remarks)
        if leading[0].contrasts.contrast
        else None,
        _runs=runs,
        _kept=kept,
        _asked=options.method,
        _scheme=options.scheme,
    )


def _of_samples(
    runs: Distributions, options: BootstrapOptions, remarks: Sequence[str]
) -> BootstrapResult:
    plain = altered(options, alternative="two-sided", adjust=None)
    of_samples = [[part.of_samples() for part in run] for run in runs]
    return bootstrap_result(of_samples, plain, remarks=remarks)


def _too_often_undefined(name: str, n_undefined: int, count: int, failure: str | None) -> Exception:
    cause = f" (it raised {shown(failure)})" if failure else ""
    return InputError(
        f"The statistic {shown(name)} is undefined in {n_undefined:,} of {count:,} resamples"
        f"{cause}, too many for an honest interval. It rests on very few rows: get more data, or "
        f"keep a rare class in every resample with {keyword('strata')}."
    )
