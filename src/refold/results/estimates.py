"""The result of the bootstrap: estimates, their spread, and intervals from the replicates."""

import math
import pickle
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol, get_args

import numpy as np

from refold.data.choices import IntervalMethod
from refold.data.errors import InputError, fraction, listed, one_of, shown, whole_number
from refold.data.limits import RESAMPLES, STORED_VALUES, within_limit
from refold.data.types import FloatOrArray, Floats, IntOrArray
from refold.inference.automatic import automatic
from refold.inference.closed_form import UNBOUNDED
from refold.inference.interval import Interval
from refold.inference.interval_inputs import NAMED, NOTABLE_BIAS, IntervalInputs, Verdict
from refold.inference.two_way import two_way_limits
from refold.plots.estimates import distribution, intervals
from refold.results.display import Report, number, percent
from refold.results.result import Result, full_name, one_or_many
from refold.schemes.scheme import Scheme
from refold.statistics.missing import notes_by_name
from refold.statistics.statistic import Evaluation

if TYPE_CHECKING:
    from matplotlib.axes import Axes

METHODS = {"auto": automatic, **NAMED}
_MOST_UNDEFINED = 0.2  # past this share, the other replicates no longer stand for the whole


class BootstrapDistribution(Protocol):
    names: tuple[str, ...]
    block: int | None
    off_centre: bool  # moving blocks draw the ends of a series less often than its middle
    drawn: Evaluation
    path: str

    def evidence(self, output: int) -> IntervalInputs: ...


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimates(Result):
    """Values are floats for one output, and arrays in the order of `names` for several."""

    names: tuple[str, ...]
    estimate: FloatOrArray
    standard_error: FloatOrArray
    bias: FloatOrArray
    confidence_interval: Interval
    confidence_level: float
    n_undefined: IntOrArray
    replicates: Floats
    _title: str
    _subject: str = ""  # the one statistic, where the names say only which samples are compared

    def _columns(self) -> dict[str, Any]:
        low, high = self.confidence_interval
        values = {
            "estimate": self.estimate,
            "standard_error": self.standard_error,
            "bias": self.bias,
        }
        values |= {"low": low, "high": high}
        return {"name": self.names} | {key: np.atleast_1d(own) for key, own in values.items()}

    def _figures(self, *keys: str) -> list[list[str]]:
        """The first outputs' values, each to the precision that its standard error allows."""
        columns = self._columns()
        errors = columns["standard_error"][:50]
        return [[number(*pair) for pair in zip(columns[key], errors, strict=False)] for key in keys]

    @property
    def _has_notable_bias(self) -> bool:
        errors = np.atleast_1d(self.standard_error)
        return bool(((np.abs(self.bias) > NOTABLE_BIAS * errors) & (errors > 0)).any())

    def _report(self) -> Report:
        level = percent(self.confidence_level)
        keys = "estimate", "standard_error", "bias", "low", "high"
        estimates, errors, biases, lows, highs = self._figures(*keys)
        table = {
            self._subject or "statistic": self.names,
            "estimate": estimates,
            "standard error": errors,
            **({"bias": biases} if self._has_notable_bias else {}),
            f"{level} low": lows,
            f"{level} high": highs,
        }
        if len(self.names) > 1:
            sentence = f"Each interval holds its own true value with {level} confidence."
        else:
            low, high = self.confidence_interval
            claim = {
                (True, True): f"is between {lows[0]} and {highs[0]}",
                (True, False): f"is at least {lows[0]}",
                (False, True): f"is at most {highs[0]}",
                (False, False): "cannot be bounded from this data",
            }[math.isfinite(low), math.isfinite(high)]
            sentence = (
                f"The estimate is {estimates[0]}; with {level} confidence, the true value {claim}."
            )
        return Report(self._title, table, sentence)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the replicates of one output with its interval, or the intervals of several.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        caption, limits = f"{percent(self.confidence_level)} interval", self.confidence_interval
        if len(self.names) == 1:
            name = full_name(self._subject, self.names[0])
            return distribution(ax, name, self.replicates, self.estimate, limits, caption)
        figures = list(map("{} ({} to {})".format, *self._figures("estimate", "low", "high")))
        return intervals(ax, self.names, self.estimate, np.array(limits), figures, caption)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BootstrapResult(Estimates):
    """The result of `bootstrap` or `bootstrap_model`.

    Values are floats for one output, and arrays in the order of `names` for several.

    Attributes
    ----------
    names : tuple of str
        The name of each output.
    estimate : float or array
        The statistic on the data itself.
    standard_error : float or array
        Its standard error.
    bias : float or array
        Its estimated bias, which has not been subtracted from `estimate`.
    confidence_interval : Interval
        Its limits. One that the data cannot give is infinite.
    confidence_level : float
        The level of each interval, with no allowance for other outputs.
    method : str
        The interval that was used, which for "auto" depends on the statistic.
    n_resamples : int
        The number of resamples.
    n_undefined : int or array
        The number of resamples in which the statistic had no finite value.
    replicates : array
        The statistic in each resample. Several outputs have a column each.
    block_length : int or None
        The length of the blocks, if blocks were drawn.
    seed : int
        The seed that repeats the result.
    path : str
        Which computation ran, such as a shortcut or refitting.
    notes : tuple of str
        What you should know before relying on the result.

    Examples
    --------
    >>> import refold
    >>> cars = refold.load_example("auto")[["mpg", "horsepower"]]
    >>> result = refold.bootstrap(cars, "mean", n_resamples=999, rng=0)
    >>> result.names, result.replicates.shape
    (('mpg', 'horsepower'), (999, 2))
    """

    method: str
    n_resamples: int
    block_length: int | None
    _source: BootstrapDistribution
    _asked: IntervalMethod
    _scheme: type[Scheme]

    def __getstate__(self) -> dict[str, Any]:
        """`interval` may call the statistic again, and plain pickle cannot store a lambda."""
        import cloudpickle

        return vars(self) | {"_source": cloudpickle.dumps(self._source)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _source=pickle.loads(state["_source"]))

    def interval(
        self, confidence_level: float | None = None, method: IntervalMethod | None = None
    ) -> Interval:
        """Compute the interval at another level or by another method, as if asked for at the start.

        Parameters
        ----------
        confidence_level : float, optional
            The level, by default that of the original call.
        method : {"auto", "percentile", "basic", "normal", "bca", "studentized"}, optional
            The kind of interval, by default that of the original call.

        Returns
        -------
        Interval
            The limits, from the same resamples.

        Examples
        --------
        >>> import refold
        >>> cars = refold.load_example("auto")[["mpg", "horsepower"]]
        >>> result = refold.bootstrap(cars, "mean(mpg)", rng=0)
        >>> [round(limit) for limit in result.interval(0.9, method="percentile")]
        [23, 24]
        """
        level = self.confidence_level if confidence_level is None else confidence_level
        method = self._asked if method is None else method
        check_interval(level, method, self._scheme)
        evidence = enumerate(map(self._source.evidence, range(len(self.names))))
        return as_interval([_judge(self._source, *own, level, method).limits for own in evidence])


def check_interval(confidence_level: float, method: str, scheme: type[Scheme]) -> None:
    fraction("confidence_level", confidence_level)
    one_of("method", method, get_args(IntervalMethod))
    if why := scheme.invalid_intervals.get(method):
        raise InputError(f'method="{method}" is not valid here: {why}. Use method="auto".')


def check_size(n_resamples: int, n_outputs: int) -> None:
    whole_number("n_resamples", n_resamples, 2, RESAMPLES)
    remedy = "Use fewer resamples, or take the outputs in several calls."
    within_limit("n_resamples × outputs", int(n_resamples) * n_outputs, STORED_VALUES, remedy)


def check_defined(names: Sequence[str], observed: Evaluation) -> None:
    undefined = np.array(names)[~np.isfinite(observed.values[:, 0] + observed.offsets)]
    if len(undefined):
        raise InputError(
            f"The statistic {listed(undefined)} has no finite value on "
            "the data itself. Look for a constant column, a missing class or a division by 0."
        )


def as_interval(limits: Sequence[Any]) -> Interval:
    return Interval(*map(one_or_many, np.array(limits).T))


def bootstrap_result(
    source: BootstrapDistribution,
    *,
    confidence_level: float,
    method: IntervalMethod,
    scheme: type[Scheme],
    seed: int,
    drawn_from: str,
    notes: Sequence[str],
    subject: str = "",
    remarks: Sequence[str] = (),
    tolerant: bool = False,
) -> BootstrapResult:
    """If `tolerant`, an output that is too often undefined gets open limits and spares the rest.

    `remarks` are added to the heading.
    """
    rows, verdicts, lost = [], [], []
    count = source.drawn.values.shape[1]
    for output in range(len(source.names)):
        own = source.evidence(output)
        undefined = count - len(own.finite)
        rows.append((own.estimate + own.offset, own.standard_error, own.bias, undefined))
        lost.append(_n_lost(own))
        if undefined > _MOST_UNDEFINED * count and not tolerant:
            _refuse_undefined(source, full_name(subject, source.names[output]), undefined)
        verdicts.append(_judge(source, output, own, confidence_level, method))
    estimate, error, bias, undefined_counts = np.array(rows).T
    if min(lost) > _MOST_UNDEFINED * count and source.drawn.failure:
        _refuse_undefined(source, full_name(subject, source.names[0]), int(undefined_counts[0]))
    used = (
        ", ".join(dict.fromkeys(verdict.method for verdict in verdicts if verdict.method)) or "open"
    )
    offsets = source.drawn.offsets[:, np.newaxis]
    return BootstrapResult(
        names=source.names,
        estimate=one_or_many(estimate),
        standard_error=one_or_many(error),
        bias=one_or_many(bias),
        confidence_interval=as_interval([verdict.limits for verdict in verdicts]),
        confidence_level=float(confidence_level),
        n_undefined=one_or_many(undefined_counts.astype(int)),
        replicates=one_or_many(
            (source.drawn.values + offsets if offsets.any() else source.drawn.values).T
        ),
        method=used,
        n_resamples=count,
        block_length=source.block,
        seed=seed,
        path=source.path,
        notes=(
            *notes,
            *notes_by_name([[name] for name in source.names], [own.notes for own in verdicts]),
        ),
        _title="; ".join(
            [f"Bootstrap: {count:,} resamples of {drawn_from}", f"{used} interval", *remarks]
        ),
        _subject=subject,
        _source=source,
        _asked=method,
        _scheme=scheme,
    )


def _refuse_undefined(source: BootstrapDistribution, name: str, undefined: int) -> None:
    cause = f" (it raised {shown(source.drawn.failure)})" if source.drawn.failure else ""
    raise InputError(
        f"The statistic {shown(name)} is undefined in {undefined:,} of "
        f"{source.drawn.values.shape[1]:,} resamples{cause}, too many for an honest interval. It "
        "rests on very few rows: get more data, or keep a rare class in every resample with strata."
    )


def _n_lost(evidence: IntervalInputs) -> int:
    """The replicates that an interval cannot use. A model's own interval ranks infinite ones."""
    if evidence.traits.separated:
        return 0
    usable = evidence.finite if evidence.traits.interval is None else evidence.ordered
    return len(evidence.replicates) - len(usable)


def _verdict(evidence: IntervalInputs, method: str, tail: float) -> Verdict:
    traits = evidence.traits
    if traits.interval is not None and (method == "auto" or traits.separated):
        return automatic(evidence, tail)  # it allows for crossed groups itself
    if not evidence.one_way:
        return METHODS[method](evidence, tail)
    verdicts = [METHODS[method](own, tail) for own in evidence.one_way]
    limits = [
        (verdict.limits[0] - own.estimate, verdict.limits[1] - own.estimate)
        for verdict, own in zip(verdicts, evidence.one_way, strict=True)
    ]
    bounds = np.subtract(evidence.traits.bounds, evidence.offset) if method == "auto" else UNBOUNDED
    low, high = np.clip(np.add(two_way_limits(0.0, limits), evidence.estimate), *bounds).tolist()
    notes = tuple(dict.fromkeys(verdicts[0].notes + verdicts[1].notes))
    return Verdict((low, high), verdicts[0].method and f"two-way {verdicts[0].method}", notes)


def _judge(
    source: BootstrapDistribution, output: int, evidence: IntervalInputs, level: float, method: str
) -> Verdict:
    """The interval with its offset put back, and all that the user should know about it."""
    count, tail = len(evidence.replicates), (1 - level) / 2
    undefined = _n_lost(evidence)
    if undefined > _MOST_UNDEFINED * count:
        note = f"Undefined in {undefined / count:.0%} of resamples, too many for an interval."
        return Verdict(UNBOUNDED, "", (note,))
    inverted = np.broadcast_to(source.drawn.n_inverted, len(source.names))[output] / count
    if method == "auto" and tail < inverted < 1 - tail:  # Fieller's case
        note = "What it is divided by could be 0, so no limits can hold. Take a difference instead."
        return Verdict(UNBOUNDED, "", (note,))
    if source.off_centre and math.isfinite(evidence.bias):
        evidence = replace(evidence, replicates=evidence.replicates - evidence.bias)
    verdict = _verdict(evidence, method, tail)
    (low, high), needed = verdict.limits, math.ceil(1 / tail - 1 - 1e-9)
    remarks = {
        f"Undefined in {undefined:,} of {count:,} resamples.": undefined > 0,
        f"{count:,} resamples are too few for a {percent(level)} interval, which needs at least "
        f"{needed:,}. Use several times that for steady limits.": count < needed,
        "Every resample gives the same value, as constant data does, so the interval has no "
        "width: the data shows no variation to measure.": evidence.standard_error == 0
        and not high > low,
        "Moving blocks are off-centre, so the interval allows for their bias.": source.off_centre,
        'Resampling cannot bound a minimum or maximum; method="auto" leaves that limit open.': (
            method != "auto" and any(own in (0, 1) for own, _ in evidence.traits.quantiles)
        ),
    }
    limits = low + evidence.offset, high + evidence.offset
    if 0 < high - low < 1e-13 * abs(evidence.offset):  # too narrow for a float: round outwards
        limits = math.nextafter(limits[0], -math.inf), math.nextafter(limits[1], math.inf)
    return Verdict(limits, verdict.method, (*verdict.notes, *filter(remarks.get, remarks)))
