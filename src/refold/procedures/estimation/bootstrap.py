"""The bootstrap: from runs of analyses to replicates, and from those to a result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from refold.data.choices import IntervalMethod
from refold.data.errors import InputError, shown, whole_number
from refold.data.limits import RESAMPLES, STORED_VALUES, within_limit
from refold.data.messages import keyword
from refold.inference.methods import MOST_UNDEFINED, bootstrap_interval
from refold.procedures.estimation.analysis import Analysis, described
from refold.procedures.estimation.replicates import Replicates
from refold.results.bootstrap import BootstrapResult, Distributions, check_interval, each_output
from refold.results.estimates import as_interval
from refold.results.result import full_name, one_or_many
from refold.schemes.blocks import Blocks
from refold.schemes.bootstrap import bootstrap_scheme
from refold.schemes.scheme import Scheme
from refold.statistics.missing import notes_by_name


@dataclass(frozen=True, kw_only=True)
class BootstrapOptions:
    """The arguments that every bootstrap takes, checked before any data is read."""

    scheme: type[Scheme]  # the kind of scheme that will be drawn
    block: int | Literal["auto"] | Blocks | None
    n_resamples: int
    confidence_level: float
    method: IntervalMethod
    seed: int

    def __post_init__(self) -> None:
        check_interval(self.confidence_level, self.method, self.scheme)
        check_size(self.n_resamples, 1)


def check_size(n_resamples: int, n_outputs: int) -> None:
    """Refuse more replicates than can be stored."""
    whole_number("n_resamples", n_resamples, 2, RESAMPLES)
    remedy = "Use fewer resamples, or take the outputs in several calls."
    what = f"{keyword('n_resamples')} × outputs"
    within_limit(what, int(n_resamples) * n_outputs, STORED_VALUES, remedy)


def draw(runs: Sequence[Sequence[Analysis]], options: BootstrapOptions) -> list[list[Replicates]]:
    """The replicates of every analysis."""
    check_size(options.n_resamples, sum(len(run[0].names) for run in runs))
    return [[_replicates(analysis, options) for analysis in run] for run in runs]


def _replicates(analysis: Analysis, options: BootstrapOptions) -> Replicates:
    design, units, method = analysis.design, analysis.units, options.method
    draws = bootstrap_scheme(design, units, options.seed, options.block, analysis.series)
    scheme = options.scheme.from_draws(draws)
    studentizes = method == "studentized" or (method == "auto" and not analysis.in_blocks)
    return Replicates(analysis, scheme, int(options.n_resamples), errors=studentizes)


def bootstrap_result(
    runs: Distributions,
    options: BootstrapOptions,
    notes: Sequence[str] = (),
    remarks: Sequence[str] = (),
) -> BootstrapResult:
    """The result, with an interval for each output. `remarks` are added to its heading."""
    leading, count = [run[0] for run in runs], int(options.n_resamples)
    names, subject = tuple(name for first in leading for name in first.names), leading[0].subject
    failure = next((part.drawn.failure for run in runs for part in run if part.drawn.failure), None)
    figures, intervals, replicates, n_undefined, is_lost = [], [], [], [], []
    for name, inputs in zip(names, each_output(runs), strict=True):
        n_undefined.append(count - len(inputs.finite))
        is_lost.append(inputs.n_unusable > MOST_UNDEFINED * count)
        # A model's output gets open limits instead, so that one rare level spares the others.
        if is_lost[-1] and not inputs.traits.model:
            raise _too_often_undefined(full_name(subject, name), n_undefined[-1], count, failure)
        figures.append((inputs.estimate + inputs.offset, inputs.standard_error, inputs.bias))
        intervals.append(bootstrap_interval(inputs, options.confidence_level, options.method))
        replicates.append(inputs.replicates)
    if all(is_lost) and failure:
        raise _too_often_undefined(full_name(subject, names[0]), n_undefined[0], count, failure)

    # The replicates of one plain bootstrap can be very many, so they are not copied.
    values = leading[0].drawn.values if len(runs) == len(runs[0]) == 1 else np.array(replicates)
    offsets = np.concatenate([first.drawn.offsets for first in leading])[:, np.newaxis]
    estimate, standard_error, bias = map(one_or_many, np.array(figures).T)
    method = ", ".join(dict.fromkeys(found.method for found in intervals if found.method)) or "open"
    drawn_from = described([[part.scheme for part in run] for run in runs])
    heading = [f"Bootstrap: {count:,} resamples of {drawn_from}", f"{method} interval", *remarks]
    return BootstrapResult(
        names=names,
        estimate=estimate,
        standard_error=standard_error,
        bias=bias,
        confidence_interval=as_interval([found.limits for found in intervals]),
        confidence_level=float(options.confidence_level),
        n_undefined=one_or_many(np.array(n_undefined)),
        replicates=one_or_many((values + offsets if offsets.any() else values).T),
        method=method,
        n_resamples=count,
        block_length=max(first.scheme.block_length or 0 for first in leading) or None,
        seed=options.seed,
        path=" and ".join(dict.fromkeys(first.path for first in leading)),
        notes=(
            *notes_by_name([first.names for first in leading], [first.notes for first in leading]),
            *notes,
            *notes_by_name([[name] for name in names], [found.notes for found in intervals]),
        ),
        _title="; ".join(heading),
        _subject=subject,
        _runs=runs,
        _asked=options.method,
        _scheme=options.scheme,
    )


def _too_often_undefined(name: str, n_undefined: int, count: int, failure: str | None) -> Exception:
    cause = f" (it raised {shown(failure)})" if failure else ""
    return InputError(
        f"The statistic {shown(name)} is undefined in {n_undefined:,} of {count:,} resamples"
        f"{cause}, too many for an honest interval. It rests on very few rows: get more data, or "
        f"keep a rare class in every resample with {keyword('strata')}."
    )
