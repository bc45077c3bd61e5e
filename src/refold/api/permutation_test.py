"""`permutation_test`: could an effect in the data be chance?"""

from typing import Any, get_args

from refold.api.verb import verb
from refold.data.choices import Adjustment, Alternative, NanPolicy
from refold.data.containers import is_table
from refold.data.errors import InputError, flag, listed, one_of, whole_number
from refold.data.limits import RESAMPLES
from refold.data.messages import keyword
from refold.data.types import ColumnLike, StatisticLike
from refold.engine.run import check_n_jobs
from refold.engine.streams import Seed, resolve_seed
from refold.procedures.permutation.contract import Settings
from refold.procedures.permutation.procedure import run_formula, run_tests
from refold.results.permutation import PermutationResult
from refold.statistics.columns import free_columns
from refold.statistics.named import columns_used, is_formula, named_statistics
from refold.statistics.observations import ContrastOptions
from refold.statistics.observe import as_table, is_samples, observe
from refold.statistics.syntax import Unnamed


@verb
def permutation_test(
    data: Any,
    statistic: StatisticLike = "mean",
    *,
    by: ColumnLike = None,
    baseline: Any = None,
    pairwise: bool = False,
    shuffle: Any = None,
    paired: bool | None = None,
    covariates: ColumnLike = None,
    segments: ColumnLike = None,
    groups: ColumnLike = None,
    strata: ColumnLike = None,
    time: ColumnLike = None,
    alternative: Alternative = "two-sided",
    studentize: bool = True,
    adjust: Adjustment | None = None,
    n_resamples: int = 9999,
    nan_policy: NanPolicy = "raise",
    rng: Seed = None,
    n_jobs: int | None = None,
) -> PermutationResult:
    """Compute a p-value by rearranging the data as the null hypothesis allows.

    Parameters
    ----------
    data : list, array, series, frame or tuple of samples
        The observations, as for `bootstrap`.
    statistic : str, callable, list or dict, default "mean"
        An expression, a function or several of them. A bare name tests every column of a table.
        A formula such as "y ~ arm*sex + age" tests each term, given all that do not contain it. It
        may have several outcomes, as "y1 + y2 ~ arm", or all the other columns, as ". ~ arm".
    by : column name, array or list of them, optional
        Test that these samples have the same statistic, as is done for those of a tuple. More than
        two give one F, unless there is a `baseline` or `pairwise`.
    baseline : label, optional
        The sample that each of the others is tested against. A one-sided test with `by` needs it.
    pairwise : bool, default False
        Whether to test every pair of samples, each on its own rows.
    shuffle : column name or position, optional
        Test that this column is independent of the rest.
    paired : bool, optional
        If True, test that the differences are symmetric about 0, as is done for one sample alone.
        Without it, the samples of a tuple are independent, even if their lengths are equal.
    covariates : column name, array or list of them, optional
        Numbers or categories to adjust for by linear regression. With `by` the statistic must be a
        mean, and with `shuffle` it must be `corr`, which becomes the partial correlation.
    segments : column name, array or list of them, optional
        Labels within each of which the test is repeated, in one table. A list means their
        combinations. What a segment has too few rows for is NaN, and a note says why.
    groups : column name, array or list of them, optional
        The units that were sampled. Labels that are constant within groups move as whole groups,
        and others move inside each group. Crossed groups are refused.
    strata : column name, array or list of them, optional
        Nothing moves between strata, so the test is of the effect within them.
    time : column name or array, optional
        The order of a series. The labels, or the shuffled column, are rotated along it.
    alternative : {"two-sided", "absolute", "doubled", "less", "greater"}, default "two-sided"
        "absolute" counts statistics at least as large in absolute value, and "doubled" is twice the
        smaller tail. "two-sided" takes the first if the null distribution is known to lie about 0,
        and otherwise the second. "less" and "greater" count one tail.
    studentize : bool, default True
        Whether to divide by the standard error where there is one. That keeps the level when only
        the statistic, and not the whole distribution, is equal [1]_.
    adjust : {"maxT", "holm", "bh"}, optional
        How to allow for several outputs. "maxT" [2]_ and "holm" control the chance of any false
        finding, and the first uses the dependence between outputs. "bh" controls the share of
        findings that are false [3]_.
    n_resamples : int, default 9999
        The number of random arrangements. If no more than this exist, all are tried.
    nan_policy : {"raise", "omit"}, default "raise"
        Whether to refuse missing values, or to drop their rows.
    rng : int or numpy.random.Generator, optional
        The seed. By default a fresh one is drawn, which the result records as `seed`.
    n_jobs : int, optional
        The number of workers, or -1 for all cores. It never changes the result.

    Returns
    -------
    PermutationResult
        The effect, its p-value and the null distribution.

    See Also
    --------
    permutation_test_model : Test whether a model beats chance.

    Notes
    -----
    If b of B random arrangements are at least as extreme as the data, the p-value is (b + 1) / (B +
    1) [4]_. If all are tried, it is the exact share. Where shuffles can understate the tails, as
    with few groups, it is never less than that of Student's t or the F, and a note says when this
    raised it.

    With `covariates` or a formula, the residuals of the model without the tested columns are
    rearranged [5]_, and the statistic is a t or F with robust errors: HC3, or the jackknife of the
    groups. Such a test is not exact, but keeps its level when variances are unequal [6]_.

    References
    ----------
    .. [1] Chung, E. and Romano, J. P. (2013). Exact and asymptotically robust permutation tests.
       Annals of Statistics 41.
    .. [2] Westfall, P. H. and Young, S. S. (1993). Resampling-Based Multiple Testing.
    .. [3] Benjamini, Y. and Hochberg, Y. (1995). Controlling the false discovery rate. JRSS B 57.
    .. [4] Phipson, B. and Smyth, G. K. (2010). Permutation p-values should never be zero.
       Statistical Applications in Genetics and Molecular Biology 9.
    .. [5] Freedman, D. and Lane, D. (1983). A nonstochastic interpretation of reported significance
       levels. Journal of Business and Economic Statistics 1.
    .. [6] DiCiccio, C. J. and Romano, J. P. (2017). Robust permutation tests for correlation and
       regression coefficients. JASA 112.

    Examples
    --------
    >>> import refold
    >>> treated, control = [7, 8, 9], [1, 2, 4]
    >>> result = refold.permutation_test((treated, control), "mean", paired=False)
    >>> round(result.estimate, 2), round(result.pvalue, 2)
    (5.67, 0.1)
    >>> auto = refold.load_example("auto")
    >>> refold.permutation_test(auto, "mpg ~ weight * C(origin)", n_resamples=999, rng=0).names
    ('weight', 'C(origin)', 'weight:C(origin)')
    """
    one_of("alternative", alternative, get_args(Alternative))
    if adjust is not None:
        one_of("adjust", adjust, get_args(Adjustment))
    check_n_jobs(n_jobs)
    seed = resolve_seed(rng)
    flag("studentize", studentize)
    count = whole_number("n_resamples", n_resamples, 1, RESAMPLES)
    compared = ContrastOptions(baseline=baseline, pairwise=pairwise)
    settings = Settings(compared, alternative, bool(studentize), adjust, count, seed, n_jobs)
    roles = {"by": by, "groups": groups, "strata": strata, "time": time, "segments": segments}
    roles["covariates"] = covariates
    if is_formula(statistic):
        _refuse_beside_formula(by=by, covariates=covariates, shuffle=shuffle, paired=paired)
        _refuse_beside_formula(baseline=baseline, pairwise=pairwise or None)
        return run_formula(data, statistic, roles, nan_policy, settings)
    statistics = named_statistics(statistic)
    if shuffle is not None and by is not None:
        raise InputError(
            f"{keyword('by')} and {keyword('shuffle')} are different hypotheses. Give one, or try "
            f"{keyword('strata')} for {keyword('by')}."
        )
    if shuffle is not None and paired is False:
        raise InputError(
            f"{keyword('paired', False)} has no effect: {keyword('shuffle')} needs paired columns. "
            "Leave it out."
        )
    if shuffle is None and is_samples(data) and as_table(data, statistics) is not data:
        raise InputError(
            "This statistic relates two columns. To test whether they are related, give "
            "shuffle=1, which shuffles the second against the first."
        )
    null = {"paired": paired, "shuffle": shuffle}
    runs = observe(data, statistics, roles, nan_policy=nan_policy, for_test=True, **null)
    if not compared.are_default and runs[0].design.by is None:
        given = keyword("pairwise" if pairwise else "baseline")
        raise InputError(f"{given} compares samples. Name them with {keyword('by')}.")
    if paired and by is None and shuffle is None and is_table(data):
        free = free_columns(data, runs[0].reserved)
        if len(free) == 2 and Unnamed.EACH in columns_used(statistics):
            raise InputError(
                f"A bare statistic tests {listed(free)} each on its own. To compare them, write "
                f'mean("{free[0]}" - "{free[1]}"); to test each, leave out {keyword("paired")}.'
            )
    return run_tests(runs, settings)


def _refuse_beside_formula(**arguments: Any) -> None:
    """Refuse any of these that was given, since the formula says what is tested."""
    contrasts = f"For contrasts, test a mean with {keyword('by')} and {keyword('covariates')}"
    remedies = {"baseline": contrasts, "pairwise": contrasts}
    remedies["paired"] = f"Name the pairs with {keyword('groups')}"
    for name, value in arguments.items():
        if value is not None:
            remedy = remedies.get(name, "Write its columns as terms")
            raise InputError(f"{keyword(name)} has no effect beside a formula. {remedy}.")
