"""How sure is this number?"""

from typing import Any, Literal

from refold.api.verb import verb
from refold.data.choices import Adjustment, Contrast, IntervalMethod, NanPolicy, Sidedness
from refold.data.containers import is_partitioned
from refold.data.ids import repeated_id
from refold.data.messages import keyword
from refold.data.size import DataSize, largest
from refold.data.types import ColumnLike, StatisticLike
from refold.engine.lazy import altered
from refold.engine.streams import Seed, resolve_seed
from refold.procedures.estimation.bootstrap import BootstrapOptions, bootstrap_result, draw
from refold.procedures.estimation.parametric import check_simulate, simulated
from refold.procedures.estimation.runs import analyse
from refold.results.bootstrap import BootstrapResult
from refold.results.estimates import sole_label
from refold.schemes.blocks import Blocks, BlockScheme
from refold.schemes.bootstrap import Independent, Poisson
from refold.schemes.scheme import Scheme
from refold.schemes.simulation import Simulate, Simulation
from refold.statistics.named import named_statistics
from refold.statistics.observations import ContrastOptions
from refold.statistics.observe import observe


@verb
def bootstrap(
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
    block: int | Literal["auto"] | Blocks | None = None,
    weights: ColumnLike = None,
    covariates: ColumnLike = None,
    simulate: Simulate | None = None,
    n_resamples: int = 9999,
    confidence_level: float = 0.95,
    method: IntervalMethod = "auto",
    alternative: Sidedness = "two-sided",
    adjust: Adjustment | None = None,
    nan_policy: NanPolicy = "raise",
    rng: Seed = None,
    n_jobs: int | None = None,
) -> BootstrapResult:
    """Estimate the standard error, bias and confidence interval of a statistic.

    Parameters
    ----------
    data : list, array, series, frame or tuple of samples
        The observations. The rows of a table stay together.
    statistic : str, callable, list or dict, default "mean"
        An expression such as "mean(clicks) / mean(views)", or a function of the data. A list or
        dict of them gives several outputs, and so does a bare name such as "mean" on a table.
    by : column name, array or list of them, optional
        Labels that divide the rows into samples, each of which is compared with the baseline.
    contrast : {"difference", "ratio", "relative", "standardized"} or None, default "difference"
        How samples are compared. "relative" is the difference over the baseline's absolute value.
        "standardized" is Cohen's d: a difference of means over the pooled standard deviation of the
        two samples' rows. None gives the samples alone.
    baseline : label, optional
        The sample that the others are compared with. By default it is the first.
    pairwise : bool, default False
        Whether to compare every pair of samples, each with the earlier one as its baseline.
    paired : bool, optional
        Whether the samples of a tuple share their rows. It is needed if their lengths are equal.
    segments : column name, array or list of them, optional
        Labels within each of which the analysis is repeated, in one table. A list means their
        combinations. What a segment has too few rows for is NaN, and a note says why.
    groups : column name, array or list of them, optional
        The units that were sampled, such as users or sites, which are drawn whole. Of several that
        nest, the outermost counts. If two cross, as firms and years do, both count.
    strata : column name, array or list of them, optional
        Draws are made within each stratum, which keeps its size.
    time : column name or array, optional
        The order of a series, from which blocks of consecutive times are drawn. Beside `groups`, it
        only orders each group's rows for a function.
    block : int, "auto" or Blocks, optional
        The length of the blocks, or their length and kind. `time` alone implies "auto".
    weights : column name or array, optional
        Sampling weights: how many of the population each row stands for. Their scale changes only
        sums and counts, and rows of weight 0 are dropped. A function gets them by a parameter
        named `weights` or `sample_weight`.
    covariates : column name, array or list of them, optional
        Numbers or categories that the samples cannot have affected, such as last month's value.
        With `by`, expressions of sums are adjusted for them by regression (CUPED), which narrows
        the intervals. Functions and statistics of ranks are refused.
    simulate : callable, optional
        For the parametric bootstrap: `simulate(data, rng)` returns one data set like `data`, drawn
        with the NumPy generator `rng` from a model that was fitted to it. No rows are then drawn.
    n_resamples : int, default 9999
        The number of resamples.
    confidence_level : float, default 0.95
        The level of the confidence interval.
    method : {"auto", "percentile", "basic", "normal", "bca", "studentized"}, default "auto"
        "auto" picks the interval that suits the statistic and the design. The others are the
        textbook's [1]_.
    alternative : {"two-sided", "less", "greater"}, default "two-sided"
        "greater" gives only a lower limit and "less" only an upper one, with one-sided p-values.
    adjust : {"maxT", "holm", "bh"}, optional
        Allow for the number of outputs. "maxT" makes the intervals simultaneous, and adjusts the
        p-values to match. "holm" and "bh" (the false discovery rate) adjust only the p-values.
    nan_policy : {"raise", "omit"}, default "raise"
        Whether to refuse missing values, or to drop the rows that have them.
    rng : int or numpy.random.Generator, optional
        The seed. By default a fresh one is drawn, which the result records as `seed`.
    n_jobs : int, optional
        The number of workers, or -1 for all cores. It never changes the result.

    Returns
    -------
    BootstrapResult
        The estimate with its standard error, bias and interval, and the replicates. Contrasts also
        have p-values, and `samples` has each sample's own figures.

    Raises
    ------
    InputError
        If the data or an option cannot be used, or the statistic is undefined in over 20% of the
        resamples.

    See Also
    --------
    jackknife : Leave out one row or group at a time.
    bootstrap_model : Intervals for the coefficients of a model.

    Notes
    -----
    Rows, groups or blocks are drawn with replacement, and the statistic is computed on each
    resample. The standard error is the standard deviation of those replicates.

    The default interval is studentized for smooth functions of sums, such as means, ratios and
    correlations. It is Wilson's for a share, and comes from order statistics for a quantile. On
    blocks it is a stretched percentile interval. Most other statistics get the wider of the BCa
    [2]_ and percentile intervals, at an expanded level [3]_. Crossed groups combine three
    bootstraps [4]_. A limit that the data cannot give is infinite, and a note says why.

    References
    ----------
    .. [1] Davison, A. C. and Hinkley, D. V. (1997). Bootstrap Methods and Their Application.
    .. [2] Efron, B. (1987). Better bootstrap confidence intervals. JASA 82.
    .. [3] Hesterberg, T. C. (2015). What teachers should know about the bootstrap. The American
       Statistician 69.
    .. [4] Cameron, A. C., Gelbach, J. B. and Miller, D. L. (2011). Robust inference with multiway
       clustering. Journal of Business & Economic Statistics 29.

    Examples
    --------
    >>> import refold
    >>> cars = refold.load_example("auto")[["mpg", "horsepower"]]
    >>> result = refold.bootstrap(cars, "mean(mpg)", rng=0)
    >>> round(result.estimate, 1), round(result.standard_error, 1)
    (23.4, 0.4)
    >>> [round(limit) for limit in result.confidence_interval]
    [23, 24]
    """
    in_blocks = block is not None or (time is not None and groups is None)
    in_parts, seed = is_partitioned(data), resolve_seed(rng)
    scheme: type[Scheme] = Poisson if in_parts else BlockScheme if in_blocks else Independent
    scheme = scheme if simulate is None else Simulation
    options = BootstrapOptions(
        scheme, block, n_resamples, confidence_level, method, seed, n_jobs, alternative, adjust
    )
    statistics, compared = (
        named_statistics(statistic),
        ContrastOptions(contrast, baseline, pairwise),
    )
    quantity = sole_label(statistics)
    remarks = [] if weights is None else ["weighted"]
    remarks += [] if covariates is None else ["adjusted for covariates"]
    if in_parts:
        from refold.partitioned.bootstrap import partitioned, refuse
        from refold.partitioned.frames import open_partitioned
        from refold.partitioned.ids import repeated_id_in_parts

        in_memory_only = {"strata": strata, "time": time, "block": block, "paired": paired}
        in_memory_only |= {"segments": segments, "covariates": covariates, "simulate": simulate}
        for name, value in in_memory_only.items():
            if value is not None:
                refuse(keyword(name))
        layout = {"by": by, "groups": groups, "weights": weights, "compared": compared}
        draws = {"n_resamples": int(n_resamples), "seed": seed}
        data = open_partitioned(data)
        parts = partitioned(data, statistics, **layout, nan_policy=nan_policy, **draws)
        result = bootstrap_result([[part] for part in parts], options, remarks=remarks)
        unused_id = None if groups is not None else repeated_id_in_parts(data, by, weights)
        size = largest(part.size for part in parts)
        return altered(result, _size=size, _repeated_id=unused_id, _quantity=quantity)
    roles = {"by": by, "groups": groups, "strata": strata, "time": time, "weights": weights}
    roles |= {"segments": segments, "covariates": covariates}
    if simulate is not None:
        check_simulate(simulate, roles | {"block": block})
        asked = statistics, roles, compared, options
        drawn = simulated(data, simulate, *asked, paired=paired, nan_policy=nan_policy)
        size = DataSize.of(*(replicates.analysis.design for (replicates,) in drawn))
        result = bootstrap_result(drawn, options, remarks=remarks)
        return altered(result, _size=size, _quantity=quantity)
    observed = observe(data, statistics, roles, paired=paired, nan_policy=nan_policy)
    runs = analyse(
        observed, compared, seed, n_jobs, in_blocks, with_errors=options.needs_errors(in_blocks)
    )
    result = bootstrap_result(draw(runs, options), options, remarks=remarks)
    size = DataSize.of(*(each.design for each in observed))
    unused_id = repeated_id(observed[0].parts[0], roles)
    return altered(result, _size=size, _repeated_id=unused_id, _quantity=quantity)
