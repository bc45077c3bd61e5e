"""How sure are a model's coefficients, or anything else that is read off its fit?"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, get_args

from refold.api.verb import verb
from refold.data.choices import Adjustment, IntervalMethod, NanPolicy, Resampling, Sidedness
from refold.data.design import Design, refuse_time_with_groups
from refold.data.errors import InputError, one_of
from refold.data.ids import repeated_id
from refold.data.messages import keyword
from refold.data.types import ColumnLike, Container
from refold.engine.lazy import altered
from refold.engine.streams import Seed, resolve_seed
from refold.models.adapter.fitting import check_model, dataset_for, model_name
from refold.models.adapter.formulas import as_model
from refold.models.adapter.parts import is_classifier, is_pairwise
from refold.models.adapter.routing import is_weighted
from refold.models.coefficients.parameters import last_step
from refold.models.families import family_of
from refold.procedures.estimation.bootstrap import BootstrapOptions
from refold.procedures.estimation.of_model import bootstrap_fit
from refold.results.bootstrap import BootstrapResult
from refold.schemes.blocks import Blocks, BlockScheme
from refold.schemes.bootstrap import RESIDUAL_SCHEMES, Independent
from refold.schemes.units import design_units
from refold.statistics.coefficients import labelled_texts


@verb
def bootstrap_model(
    model: Any,
    X: Container,
    y: ColumnLike = None,
    *,
    resample: Resampling = "pairs",
    statistic: str | Sequence[str] | Mapping[str, str] | Callable[[Any], Any] | None = None,
    groups: ColumnLike = None,
    strata: ColumnLike = None,
    time: ColumnLike = None,
    block: int | Literal["auto"] | Blocks | None = None,
    weights: ColumnLike = None,
    params: Mapping[str, Any] | None = None,
    n_resamples: int = 9999,
    confidence_level: float = 0.95,
    method: IntervalMethod = "auto",
    alternative: Sidedness = "two-sided",
    adjust: Adjustment | None = None,
    nan_policy: NanPolicy = "raise",
    rng: Seed = None,
    n_jobs: int | None = None,
) -> BootstrapResult:
    """Give intervals and p-values for a model's coefficients, or for functions of its fit.

    Parameters
    ----------
    model : estimator or str
        A scikit-learn estimator or pipeline, which is copied and fitted to each resample. A formula
        such as "y ~ treated*post | firm + year" stands for a `GLM` of it.
    X : frame, array or sparse matrix
        The features. Unless a formula uses it, a column that another argument names is not one.
    y : column name or array, optional
        The target. It is left out with a formula.
    resample : {"pairs", "residual", "wild"}, default "pairs"
        "pairs" draws rows, groups or blocks. "residual" keeps X and draws residuals, which assumes
        that they share one distribution. "wild" keeps X and flips the sign of each row's or group's
        residuals. For least squares, it gives the wild cluster test with the null imposed.
    statistic : str, list or dict of str, or callable, optional
        An expression of the coefficients' names, such as "exp(smoke)" or "a - b", or several. Or a
        function that takes a fitted model, and returns a number, an array or a dict. A monotone
        function of a coefficient, such as an odds ratio, gets that function of its limits.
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
    params : dict, optional
        Keywords for the model's `fit`, as in `cross_validate`.
    n_resamples : int, default 9999
        The number of resamples, each of which takes a fit.
    confidence_level : float, default 0.95
        The level of the confidence interval.
    method : {"auto", "percentile", "basic", "normal", "bca", "studentized"}, default "auto"
        The kind of interval, as in `bootstrap`. "bca" and "studentized" need "pairs".
    alternative : {"two-sided", "less", "greater"}, default "two-sided"
        "greater" gives only a lower limit and "less" only an upper one, with one-sided p-values.
    adjust : {"maxT", "holm", "bh"}, optional
        Allow for the number of outputs, an intercept included. "maxT" makes the intervals
        simultaneous, and adjusts the p-values to match. "holm" and "bh" adjust only the p-values.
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
        `pvalue` is for a value of 0, or of 1 for the like of an odds ratio, and is small exactly
        if the interval excludes that value. It is NaN where no value is natural, as for a ratio.

    Notes
    -----
    The three schemes are described in [1]_. The default interval allows for how much the
    bootstrap's standard error understates in a small sample. For pairs it is Student's on the
    jackknife's standard error, widened to the expanded percentile limits. For residuals it is
    Student's with n - p degrees of freedom. For the wild bootstrap [2]_ of least squares, it is the
    set of values that the WCR-S test [3]_ does not reject. Up to ten groups get Webb's six weights
    in place of signs, and the test takes every pattern once if `n_resamples` allows. For other
    models no null is imposed, and the critical value comes from the rows' leverages.

    References
    ----------
    .. [1] Davison, A. C. and Hinkley, D. V. (1997). Bootstrap Methods and Their Application,
       chapter 6.
    .. [2] Wu, C. F. J. (1986). Jackknife, bootstrap and other resampling methods in regression
       analysis. Annals of Statistics 14.
    .. [3] MacKinnon, J. G., Nielsen, M. O. and Webb, M. D. (2023). Fast and reliable jackknife and
       bootstrap methods for cluster-robust inference. Journal of Applied Econometrics 38.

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
    scheme = RESIDUAL_SCHEMES.get(resample) or (BlockScheme if in_blocks else Independent)
    seed = resolve_seed(rng)
    options = BootstrapOptions(
        scheme, block, n_resamples, confidence_level, method, seed, n_jobs, alternative, adjust
    )
    model = as_model(model)
    _check_model(model, statistic)
    roles = {"groups": groups, "strata": strata, "time": time}
    data = dataset_for(
        [model], X, y, nan_policy=nan_policy, weights=weights, params=params, **roles
    )
    if data.params.weights:
        raise InputError(
            f"The intervals must know the weights. Give them as {keyword('weights')}, and not as "
            f"the sample_weight of {keyword('params')}."
        )
    refuse_time_with_groups(data.design)
    if weights is not None and not is_weighted(last_step(model)):
        raise InputError(
            f"{keyword('weights')} would have no effect on the coefficients: the model's "
            f"set_fit_request declines them. Leave out {keyword('weights')}, or use "
            "set_fit_request(sample_weight=True)."
        )
    if scheme.redraws_residuals:
        _check_fixed_design(resample, model, data.design, in_blocks)
    result = bootstrap_fit(model, data, statistic, resample, options)
    if result._size.n_groups:  # which the levels of a fixed effect can be, unasked
        return result
    return altered(result, _repeated_id=repeated_id(X, roles | {"y": y, "weights": weights}))


def _check_model(model: Any, statistic: Any) -> None:
    check_model(model)
    if statistic is not None and not callable(statistic):
        labelled_texts(statistic)
    if is_pairwise(model):
        raise InputError(
            f"{model_name(model)} takes a precomputed matrix, whose columns are rows too, so a fit "
            "to a resample has other features than the fit to the data. Give the features "
            'themselves, with a kernel or metric such as kernel="linear".'
        )


def _check_fixed_design(resample: str, model: Any, design: Design, in_blocks: bool) -> None:
    """Refuse the residual or wild bootstrap where the model or the design rules it out."""
    asked, obstacle = keyword("resample", resample), None
    flips_signs = RESIDUAL_SCHEMES[resample].has_multipliers
    last = last_step(model)
    has_link = family_of(last).has_formula and not last._distribution.is_linear
    if is_classifier(model):
        obstacle = "a classifier has no residuals"
    elif has_link:
        obstacle = f"redrawn residuals would give values that no {last.family} response has"
    elif flips_signs:
        obstacle = "flipping signs breaks the dependence in a series" if in_blocks else None
    elif not (units := design_units(design.one_way()[0])).are_rows:
        obstacle = f"residuals cannot move between {units.noun}"
    elif design.weights is not None:
        obstacle = "weighted rows differ in variance"
    if obstacle:
        only_pairs = is_classifier(model) or has_link or in_blocks or design.strata
        remedy = '"pairs"' if only_pairs else '"pairs" or "wild"'
        raise InputError(f"{asked} cannot be used: {obstacle}. Use {remedy}.")
    if flips_signs and design.strata:
        strata, pairs = keyword("strata"), keyword("resample", "pairs")
        raise InputError(
            f"{strata} has no effect with {asked}: each residual stays in its row, whatever its "
            f"stratum. Leave out {strata}, or use {pairs} to draw within them."
        )
