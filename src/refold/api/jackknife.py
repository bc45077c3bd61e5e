"""Standard error and bias from leaving out one unit at a time."""

from typing import Any

from refold.api.verb import verb
from refold.data.choices import Adjustment, Contrast, NanPolicy, Sidedness
from refold.data.errors import InputError, fraction
from refold.data.ids import repeated_id
from refold.data.messages import keyword
from refold.data.size import DataSize
from refold.data.types import ColumnLike, StatisticLike
from refold.engine.lazy import altered
from refold.engine.run import check_n_jobs
from refold.engine.streams import Seed, resolve_seed
from refold.procedures.estimation.jackknife import jackknife_result
from refold.procedures.estimation.runs import analyse
from refold.results.estimates import check_testing, sole_label
from refold.results.jackknife import JackknifeResult
from refold.statistics.named import named_statistics
from refold.statistics.observations import ContrastOptions
from refold.statistics.observe import observe


@verb
def jackknife(
    data: Any,
    statistic: StatisticLike = "mean",
    *,
    by: ColumnLike = None,
    contrast: Contrast | None = "difference",
    baseline: Any = None,
    pairwise: bool = False,
    paired: bool | None = None,
    segments: ColumnLike = None,
    groups: ColumnLike = None,
    strata: ColumnLike = None,
    time: ColumnLike = None,
    weights: ColumnLike = None,
    covariates: ColumnLike = None,
    confidence_level: float = 0.95,
    alternative: Sidedness = "two-sided",
    adjust: Adjustment | None = None,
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
    contrast : {"difference", "ratio", "relative", "standardized"} or None, default "difference"
        How the samples are compared, as for `bootstrap`.
    baseline : label, optional
        The sample to compare with, by default the first.
    pairwise : bool, default False
        Whether to compare every pair of samples, each with the earlier one as its baseline.
    paired : bool, optional
        Whether the samples of a tuple share their rows.
    segments : column name, array or list of them, optional
        Labels within each of which the analysis is repeated, in one table. A list means their
        combinations. What a segment has too few rows for is NaN, and a note says why.
    groups : column name, array or list of them, optional
        The units that were sampled, which are left out whole.
    strata : column name, array or list of them, optional
        The rest of a unit's stratum stands in for it, as in a survey's jackknife.
    time : column name or array, optional
        Orders each group's rows for a function. It is refused without `groups`, since the rows of a
        series cannot be left out one by one.
    weights : column name or array, optional
        Sampling weights, as for `bootstrap`.
    covariates : column name, array or list of them, optional
        Numbers or categories that the samples cannot have affected, such as last month's value.
        With `by`, expressions of sums are adjusted for them by regression (CUPED), which narrows
        the intervals. Functions and statistics of ranks are refused.
    confidence_level : float, default 0.95
        The level of the confidence interval.
    alternative : {"two-sided", "less", "greater"}, default "two-sided"
        "greater" gives only a lower limit and "less" only an upper one, with one-sided p-values.
    adjust : {"maxT", "holm", "bh"}, optional
        Allow for the number of outputs. "maxT" makes the intervals simultaneous, and adjusts the
        p-values to match. "holm" and "bh" (the false discovery rate) adjust only the p-values.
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
    ranks or a function, one limit moves out with the skew [2]_. So it does for a share or a total
    with weights or a condition.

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
    fraction("confidence_level", confidence_level)
    check_n_jobs(n_jobs)
    check_testing(alternative, adjust)
    compared = ContrastOptions(contrast, baseline, pairwise)
    if time is not None and groups is None:
        raise InputError(
            "The jackknife leaves out single rows, so it cannot see how those of a series depend "
            f"on each other. Use the bootstrap, with the same {keyword('time')}."
        )
    roles = {"by": by, "groups": groups, "strata": strata, "time": time, "weights": weights}
    roles |= {"segments": segments, "covariates": covariates}
    statistics, seed = named_statistics(statistic), resolve_seed(rng)
    observed = observe(data, statistics, roles, paired=paired, nan_policy=nan_policy)
    runs = analyse(observed, compared, seed, n_jobs, is_drawn=False, with_errors=False)
    result = jackknife_result(runs, confidence_level, alternative, adjust)
    size = DataSize.of(*(each.design for each in observed))
    unused_id = repeated_id(observed[0].parts[0], roles)
    return altered(result, _size=size, _repeated_id=unused_id, _quantity=sole_label(statistics))
