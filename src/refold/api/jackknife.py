"""Standard error and bias from leaving out one unit at a time."""

from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from refold.data.choices import Contrast, NanPolicy
from refold.data.errors import InputError, fraction, shown
from refold.data.limits import STORED_VALUES
from refold.data.types import ColumnLike, FloatOrArray, Floats, StatisticLike
from refold.engine.streams import Seed, Stream, resolve_seed
from refold.inference.closed_form import Limits, Traits, closed_form_limits
from refold.inference.influence import Influence
from refold.inference.two_way import two_way, two_way_limits
from refold.procedures.estimation.analysis import Analysis, analyses, described_runs, notes_of
from refold.procedures.estimation.resampled import Measured
from refold.results.estimates import Estimates, as_interval
from refold.results.result import full_name, one_or_many
from refold.schemes.bootstrap import Bootknife
from refold.schemes.scheme import Identity

_MOST_PASSES = 10_000  # over the data, for a statistic that is not of sums
_BINS = 1000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class JackknifeResult(Estimates):
    """The result of `jackknife`.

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
    acceleration : float or array
        The constant of the BCa interval, which measures the skew of the units' influence.
    n_undefined : int or array
        Always 0, since a statistic that becomes undefined is refused.
    replicates : array
        Row j is the statistic without row, group or bin j. Several outputs have a column each.
    seed : int
        The seed that repeats the result.
    path : str
        Which computation ran, such as a shortcut or refitting.
    notes : tuple of str
        What you should know before relying on the result.

    Examples
    --------
    >>> import refold
    >>> refold.jackknife([2, 4, 6, 8], "mean").replicates.round(2).tolist()
    [6.0, 5.33, 4.67, 4.0]
    """

    acceleration: FloatOrArray


def jackknife(
    data: Any,
    statistic: StatisticLike = "mean",
    *,
    by: ColumnLike = None,
    contrast: Contrast = "difference",
    baseline: Any = None,
    paired: bool | None = None,
    groups: ColumnLike = None,
    strata: ColumnLike = None,
    time: ColumnLike = None,
    confidence_level: float = 0.95,
    nan_policy: NanPolicy = "raise",
    rng: Seed = None,
    n_jobs: int | None = None,
) -> JackknifeResult:
    """Estimate the standard error and bias of a statistic by leaving out each row or group.

    Parameters
    ----------
    data : list, array, series, frame or tuple of samples
        The observations, as for `bootstrap`.
    statistic : str, callable, list or dict, default "mean"
        An expression, a function or several of them, as for `bootstrap`. Medians and other
        quantiles are refused, since the jackknife cannot measure their error.
    by : column name, array or list of them, optional
        Labels of samples, each of which is compared with the baseline.
    contrast : {"difference", "ratio", "relative"}, default "difference"
        How the samples are compared.
    baseline : label, optional
        The sample to compare with, by default the first.
    paired : bool, optional
        Whether the samples of a tuple share their rows.
    groups : column name, array or list of them, optional
        The units that were sampled, which are left out whole.
    strata : column name, array or list of them, optional
        The rest of a unit's stratum stands in for it, as in a survey's jackknife.
    time : column name or array, optional
        Orders each group's rows for a function. It is refused without `groups`, since the rows of a
        series cannot be left out one by one.
    confidence_level : float, default 0.95
        The level of the confidence interval.
    nan_policy : {"raise", "omit"}, default "raise"
        Whether to refuse missing values, or to drop their rows.
    rng : int or numpy.random.Generator, optional
        The seed, which matters where random bins are left out.
    n_jobs : int, optional
        The number of workers, or -1 for all cores. It never changes the result.

    Returns
    -------
    JackknifeResult
        The estimate with its standard error, bias and interval, and the replicates.

    Notes
    -----
    The standard error and bias come from the spread and the mean of the statistic with each unit
    left out [1]_. The interval is Student's, or Wilson's for a share. For a spread, a statistic of
    ranks or a function, one limit moves out with the skew [2]_.

    Statistics of sums take time linear in the rows. Any other, on more than 10,000 rows or groups,
    leaves out each of 1,000 random bins instead.

    References
    ----------
    .. [1] Efron, B. and Tibshirani, R. J. (1993). An Introduction to the Bootstrap, chapter 11.
    .. [2] Hall, P. (1992). On the removal of skewness by transformation. JRSS B 54.

    Examples
    --------
    >>> import refold
    >>> result = refold.jackknife([2, 4, 6, 8], "mean")
    >>> round(result.estimate, 2), round(result.standard_error, 2)
    (5.0, 1.29)
    """
    tail, seed = (1 - fraction("confidence_level", confidence_level)) / 2, resolve_seed(rng)
    if time is not None and groups is None:
        raise InputError(
            "The jackknife leaves out single rows, so it cannot see how those of a series depend "
            "on each other. Use the bootstrap, with the same time."
        )
    runs = analyses(
        data,
        statistic,
        contrast=contrast,
        baseline=baseline,
        paired=paired,
        nan_policy=nan_policy,
        seed=seed,
        n_jobs=n_jobs,
        by=by,
        groups=groups,
        strata=strata,
        time=time,
    )
    found = [_combined([_left_out(start, tail) for start in run]) for run in runs]
    outputs = [output for own in found for output in own.outputs]
    replicates = np.full((max(len(own.replicates) for own in outputs), len(outputs)), np.nan)
    for column, own in zip(replicates.T, outputs, strict=True):
        column[: len(own.replicates)] = own.replicates
    estimate, error, bias, acceleration = map(one_or_many, np.array([own[:4] for own in outputs]).T)
    schemes = [[Identity(start.measured.units) for start in run] for run in runs]
    return JackknifeResult(
        names=tuple(name for run in runs for name in run[0].measured.names),
        estimate=estimate,
        standard_error=error,
        bias=bias,
        acceleration=acceleration,
        confidence_interval=as_interval([np.clip(own.limits, *own.bounds) for own in outputs]),
        confidence_level=float(confidence_level),
        n_undefined=one_or_many(np.zeros(len(outputs), int)),
        replicates=one_or_many(replicates),
        seed=seed,
        path=" and ".join(dict.fromkeys(own.path for own in found)),
        notes=(*notes_of(runs), *dict.fromkeys(note for own in found for note in own.notes)),
        _subject=runs[0][0].subject,
        _title=f"Jackknife of {described_runs(schemes)}",
    )


class _Output(NamedTuple):
    estimate: float
    standard_error: float
    bias: float
    acceleration: float
    limits: Limits
    bounds: Limits
    replicates: Floats


class _Analysis(NamedTuple):
    outputs: list[_Output]
    path: str
    notes: tuple[str, ...]


def _left_out(start: Analysis, tail: float) -> _Analysis:
    measured, units = start.measured, start.measured.units
    names = [full_name(start.subject, name) for name in measured.names]
    natures = [measured.statistic.traits(output) for output in range(len(measured.names))]
    for name, traits in zip(names, natures, strict=True):
        if traits.quantiles:
            _refuse_rough(name)
    most = STORED_VALUES // len(measured.names) if measured.statistic.smooth else _MOST_PASSES
    values, influences, path = measured.leave_out(most if units.count <= most else _BINS)
    if not np.isfinite(values).all():
        raise InputError(
            f"The statistic {shown(names[np.isfinite(values).all(axis=1).argmin()])} is "
            f"undefined once one of the {units.noun} is left out. Get more data."
        )
    _check_smooth(measured, names, influences)
    binned = values.shape[1] < units.count
    if not binned and units.noun == "rows" and units.of_row is not None:
        values = values[:, units.of_row]
    outputs = []
    for output, (own, traits) in enumerate(zip(influences, natures, strict=True)):
        rest, offset = measured.observed.values[output, 0], measured.observed.offsets[output]
        limits = _limits(rest + offset, own, traits, tail)
        figures = rest + offset, own.standard_error, own.bias(rest), own.acceleration
        outputs.append(_Output(*figures, limits, traits.bounds, values[output] + offset))
    note = f"Left out {values.shape[1]:,} random bins of {units.noun}, to bound the time."
    return _Analysis(outputs, path, (note,) * binned)


def _limits(estimate: float, influence: Influence, traits: Traits, tail: float) -> Limits:
    """Wilson's for a share of independent rows, and otherwise Student's, which follow the
    skew of a spread, a statistic of ranks or a function."""
    has_own = traits.closed_forms and traits.closed_forms[0].sufficient
    if has_own and (traits.independent or influence.is_flat):
        limits = closed_form_limits(traits, tail)
        if limits is not None:
            return limits
    below, above = influence.arms(tail, skewed=traits.family in ("spread", "other"))
    return estimate - below, estimate + above


def _combined(one_way: list[_Analysis]) -> _Analysis:
    """For crossed groups, the replicates leave out each group of one kind, then of the other."""
    if len(one_way) == 1:
        return one_way[0]
    outputs = []
    for parts in zip(*(own.outputs for own in one_way), strict=True):
        first, second, combination = parts
        leading = max(first, second, key=lambda own: own.standard_error)
        outputs.append(
            leading._replace(
                standard_error=two_way(*(own.standard_error for own in parts)),
                bias=first.bias + second.bias - combination.bias,
                limits=two_way_limits(first.estimate, [own.limits for own in parts]),
                replicates=np.concatenate([first.replicates, second.replicates]),
            )
        )
    return one_way[0]._replace(outputs=outputs)


def _refuse_rough(name: str) -> NoReturn:
    raise InputError(
        f"The jackknife cannot measure the error of {shown(name)}: like any median or quantile, it "
        "hardly moves when one row is left out. Use the bootstrap."
    )


def _check_smooth(measured: Measured, names: list[str], influences: list[Influence]) -> None:
    """A function that takes few values may be a share or a quantile. A small bootstrap tells."""
    if measured.statistic.smooth or measured.units.count < 10:
        return
    few = [output for output, own in enumerate(influences) if len(np.unique(own.left_out)) <= 4]
    if few:
        scheme = Bootknife(measured.units, Stream(0, "check"))
        drawn = measured.statistic.bind(scheme).evaluate_all(400, measured.n_jobs).values
        for output in few:
            spread, error = np.nanstd(drawn[output]), influences[output].standard_error
            if abs(error - spread) > 0.25 * spread + 1e-12 * abs(drawn[output, 0]):
                _refuse_rough(names[output])
