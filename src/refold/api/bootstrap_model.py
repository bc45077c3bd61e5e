"""How sure are a model's coefficients, or anything else that is read off its fit?"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Literal, get_args

import numpy as np

from refold.data.choices import IntervalMethod, NanPolicy, Resampling
from refold.data.design import Design, refuse_time_with_groups
from refold.data.errors import InputError, one_of, shown
from refold.data.types import ColumnLike, Container
from refold.engine.blas import one_blas_thread
from refold.engine.run import check_n_jobs
from refold.engine.streams import Seed, resolve_seed
from refold.models.adapter.fitting import (
    check_model,
    dataset_for,
    is_classifier,
    is_pairwise,
    model_name,
)
from refold.models.adapter.routing import is_weighted
from refold.models.coefficients.pipeline import last_step
from refold.models.linear import Linear
from refold.procedures.estimation.analysis import check_units, described
from refold.procedures.estimation.combined import TwoWay
from refold.procedures.estimation.fit_statistic import FitStatistic
from refold.procedures.estimation.fitted import Fitted
from refold.procedures.estimation.resampled import Measured, Resampled
from refold.results.estimates import (
    BootstrapResult,
    bootstrap_result,
    check_defined,
    check_interval,
    check_size,
)
from refold.schemes.blocks import Blocks, BlockScheme
from refold.schemes.bootstrap import Independent, bootstrap_scheme
from refold.schemes.residuals import RESIDUAL_SCHEMES
from refold.schemes.units import Units, design_units
from refold.statistics.statistic import Evaluation


def bootstrap_model(
    model: Any,
    X: Container,
    y: ColumnLike,
    *,
    resample: Resampling = "pairs",
    statistic: Callable[[Any], Any] | None = None,
    groups: ColumnLike = None,
    strata: ColumnLike = None,
    time: ColumnLike = None,
    block: int | Literal["auto"] | Blocks | None = None,
    weights: ColumnLike = None,
    n_resamples: int = 9999,
    confidence_level: float = 0.95,
    method: IntervalMethod = "auto",
    nan_policy: NanPolicy = "raise",
    rng: Seed = None,
    n_jobs: int | None = None,
) -> BootstrapResult:
    """Estimate intervals for a model's intercept and coefficients, or for a function of its fit.

    Parameters
    ----------
    model : estimator
        A scikit-learn estimator or pipeline. It is copied, and fitted to each resample.
    X : frame, array or sparse matrix
        The features. A column that another argument names is not one of them.
    y : column name or array
        The target.
    resample : {"pairs", "residual", "wild"}, default "pairs"
        "pairs" draws rows, groups or blocks. "residual" keeps X and draws residuals, which assumes
        that they share one distribution. "wild" keeps X and flips the sign of each row's or group's
        residuals.
    statistic : callable, optional
        Takes a fitted model, and returns a number, an array or a dict. A monotone function of a
        coefficient, such as an odds ratio, gets that function of the coefficient's limits.
    groups : column name, array or list of them, optional
        The units that were sampled. Two groupings may cross, as firms and years do.
    strata : column name, array or list of them, optional
        Fixed sets of rows, within which rows, groups or residuals are drawn.
    time : column name or array, optional
        The order of a series, from which blocks are drawn.
    block : int, "auto" or Blocks, optional
        The length of those blocks. `time` alone implies "auto".
    weights : column name or array, optional
        Sampling weights, which each fit is given.
    n_resamples : int, default 9999
        The number of resamples, each of which takes a fit.
    confidence_level : float, default 0.95
        The level of the confidence interval.
    method : {"auto", "percentile", "basic", "normal", "bca", "studentized"}, default "auto"
        The kind of interval, as in `bootstrap`. "bca" and "studentized" need "pairs".
    nan_policy : {"raise", "omit"}, default "raise"
        Whether to refuse missing values, or to drop their rows.
    rng : int or numpy.random.Generator, optional
        The seed. By default a fresh one is drawn, which the result records as `seed`.
    n_jobs : int, optional
        The number of workers, or -1 for all cores. It never changes the result.

    Returns
    -------
    BootstrapResult
        With an output for each coefficient, or for each value of `statistic`. If classes or counts
        of 0 separate, a coefficient with no finite estimate is infinite and has an open limit.

    Notes
    -----
    The three schemes are described in [1]_. The default interval allows for how much the
    bootstrap's standard error understates in a small sample. For pairs it is Student's on the
    jackknife's standard error, widened to the expanded percentile limits. For residuals it is
    Student's with n - p degrees of freedom, and for the wild bootstrap [2]_ its critical value
    comes from the rows' leverages.

    References
    ----------
    .. [1] Davison, A. C. and Hinkley, D. V. (1997). Bootstrap Methods and Their Application,
       chapter 6.
    .. [2] Wu, C. F. J. (1986). Jackknife, bootstrap and other resampling methods in regression
       analysis. Annals of Statistics 14.

    Examples
    --------
    >>> import refold
    >>> cars = refold.load_example("auto")[["mpg", "horsepower"]]
    >>> result = refold.bootstrap_model(refold.Linear(), cars, "mpg", n_resamples=999, rng=0)
    >>> result.names
    ('intercept', 'horsepower')
    >>> result.estimate.round(2).tolist()
    [39.94, -0.16]
    """
    in_blocks = block is not None or (time is not None and groups is None)
    one_of("resample", resample, get_args(Resampling))
    of_residuals = RESIDUAL_SCHEMES.get(resample)
    kind = of_residuals or (BlockScheme if in_blocks else Independent)
    check_interval(confidence_level, method, kind)
    check_size(n_resamples, 1)
    check_n_jobs(n_jobs)
    _check_model(model, statistic)
    seed, roles = resolve_seed(rng), {"groups": groups, "strata": strata, "time": time}
    data = dataset_for([model], X, y, nan_policy=nan_policy, weights=weights, **roles)
    refuse_time_with_groups(data.design)
    if weights is not None and not is_weighted(last_step(model)):
        raise InputError(
            "weights would have no effect on the coefficients: the model's set_fit_request "
            "declines them. Leave out weights, or use set_fit_request(sample_weight=True)."
        )
    designs = data.design.one_way()
    units = [design_units(design) for design in designs]
    _check_resample(resample, model, data.design, units[0], in_blocks)
    cautions = [check_units(*own) for own in zip(units, designs, strict=True)]

    with one_blas_thread() if type(model) is Linear else nullcontext():
        # The copy keeps later changes to the user's arrays from reaching `result.interval`.
        kept = (
            data if type(model) is Linear and not model.alpha else data.take(np.arange(len(data.y)))
        )
        fitted = Fitted(model, kept, statistic, seed)
        check_size(n_resamples, len(fitted.names))
        _check_fit(fitted, resample)
        statistics = [FitStatistic(fitted, own, resample) for own in units]
    sources = []
    for design, own in zip(designs, statistics, strict=True):
        measured = Measured(own, own.units, own.names, seed, n_jobs, in_blocks)
        series = own.residual_series if fitted.signs.any() else measured.series
        draws = bootstrap_scheme(design, own.units, seed, block, series)
        scheme = of_residuals.instead_of(draws) if of_residuals else draws
        sources.append(Resampled(measured, scheme, int(n_resamples), errors=False))
    n_separated = max(source.drawn.n_separated for source in sources)
    counted = (
        f"{fitted.separates} in {n_separated:,} of {n_resamples:,} resamples. A coefficient that "
        "runs off in one counts as infinite there, which can leave a limit open."
    )
    return bootstrap_result(
        TwoWay(*sources) if data.design.is_crossed else sources[0],
        confidence_level=confidence_level,
        method=method,
        scheme=kind,
        seed=seed,
        drawn_from=described(*(source.scheme for source in sources)),
        notes=(*data.notes, *cautions[0], *fitted.notes, *[counted] * (n_separated > 0)),
        remarks=[*fitted.remarks, *filter(None, [data.left_out.removeprefix("; ")])],
        tolerant=True,
    )


def _check_model(model: Any, statistic: Any) -> None:
    check_model(model)
    if statistic is not None and not callable(statistic):
        raise InputError(
            f"statistic={shown(statistic)} is not allowed. Give a function of the fit."
        )
    if is_pairwise(model):
        raise InputError(
            f"{model_name(model)} takes a precomputed matrix, whose columns are rows too, so a fit "
            "to a resample has other features than the fit to the data. Give the features "
            'themselves, with a kernel or metric such as kernel="linear".'
        )


def _check_resample(
    resample: str, model: Any, design: Design, units: Units, in_blocks: bool
) -> None:
    is_residual, is_wild = resample == "residual", resample == "wild"
    obstacles = {
        "a classifier has no residuals": resample != "pairs" and is_classifier(model),
        "flipping signs breaks the dependence in a series": is_wild and in_blocks,
        f"residuals cannot move between {units.noun}": is_residual and not units.are_rows,
        "weighted rows differ in variance": is_residual and design.weights is not None,
    }
    for obstacle in filter(obstacles.get, obstacles):
        only_pairs = is_classifier(model) or in_blocks or design.strata
        remedy = '"pairs"' if only_pairs else '"pairs" or "wild"'
        raise InputError(f'resample="{resample}" cannot be used: {obstacle}. Use {remedy}.')
    if is_wild and design.strata:
        raise InputError(
            'strata has no effect with resample="wild": each residual stays in its row, whatever '
            'its stratum. Leave out strata, or use resample="pairs" to draw within them.'
        )


def _check_fit(fitted: Fitted, resample: str) -> None:
    bounded, y = np.where(fitted.signs == 0, fitted.estimate, 0), fitted.data.y
    check_defined(fitted.names, Evaluation(bounded[:, np.newaxis], np.zeros(len(bounded))))
    if resample == "pairs":
        return
    if fitted.signs.any():
        raise InputError(
            f'resample="{resample}" cannot be used: counts of 0 separate, so the fit has no finite '
            'coefficients to start from. Use "pairs".'
        )
    if np.ptp(y - fitted.predictions) <= 1e-9 * np.ptp(y):
        raise InputError(
            f'resample="{resample}" needs residuals, but the model fits all {len(y):,} rows '
            'exactly. Use "pairs", a simpler model or more rows.'
        )
