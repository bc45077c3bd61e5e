"""Could it be chance?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple, get_args

import numpy as np

from refold.data.choices import Adjustment, Alternative, NanPolicy
from refold.data.containers import column_names, is_table
from refold.data.design import Design, refuse_time_with_groups
from refold.data.errors import InputError, flag, listed, one_of, whole_number
from refold.data.limits import RESAMPLES
from refold.data.roles import reserved_columns
from refold.data.types import ColumnLike, StatisticLike
from refold.engine.run import check_n_jobs
from refold.engine.streams import Seed, resolve_seed
from refold.inference.pvalues import benjamini_hochberg, holm
from refold.procedures.permutation.counting import chosen_side, for_maximum, tested
from refold.procedures.permutation.independence import independent
from refold.procedures.permutation.samples import exchanged
from refold.procedures.permutation.signs import symmetric
from refold.procedures.permutation.test import Test
from refold.procedures.permutation.together import as_one_result, as_one_test, in_order
from refold.results.permutation import PermutationResult
from refold.statistics.named import (
    NamedStatistic,
    columns_used,
    has_function,
    named_statistics,
)
from refold.statistics.observations import Observations
from refold.statistics.observe import observe
from refold.statistics.paired import as_table, is_samples
from refold.statistics.syntax import Unnamed, names_in, renamed


def permutation_test(
    data: Any,
    statistic: StatisticLike = "mean",
    *,
    by: ColumnLike = None,
    baseline: Any = None,
    shuffle: Any = None,
    paired: bool | None = None,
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
    by : column name, array or list of them, optional
        Test that these samples have the same statistic, as is done for those of a tuple. More than
        two give one F, unless there is a `baseline`.
    baseline : label, optional
        The sample that each of the others is tested against. A one-sided test with `by` needs it.
    shuffle : column name or position, optional
        Test that this column is independent of the rest.
    paired : bool, optional
        If True, test that the differences are symmetric about 0, as is done for one sample alone.
        It is needed if the samples of a tuple have equal lengths.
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

    References
    ----------
    .. [1] Chung, E. and Romano, J. P. (2013). Exact and asymptotically robust permutation tests.
       Annals of Statistics 41.
    .. [2] Westfall, P. H. and Young, S. S. (1993). Resampling-Based Multiple Testing.
    .. [3] Benjamini, Y. and Hochberg, Y. (1995). Controlling the false discovery rate. JRSS B 57.
    .. [4] Phipson, B. and Smyth, G. K. (2010). Permutation p-values should never be zero.
       Statistical Applications in Genetics and Molecular Biology 9.

    Examples
    --------
    >>> import refold
    >>> treated, control = [7, 8, 9], [1, 2, 4]
    >>> result = refold.permutation_test((treated, control), "mean", paired=False)
    >>> round(result.estimate, 2), round(result.pvalue, 2)
    (5.67, 0.1)
    """
    one_of("alternative", alternative, get_args(Alternative))
    if adjust is not None:
        one_of("adjust", adjust, get_args(Adjustment))
    check_n_jobs(n_jobs)
    seed, requests = resolve_seed(rng), named_statistics(statistic)
    settings: dict[str, Any] = {
        "studentize": flag("studentize", studentize),
        "n_resamples": whole_number("n_resamples", n_resamples, 1, RESAMPLES),
        "seed": seed,
    }
    roles = {"by": by, "groups": groups, "strata": strata, "time": time}
    _check_null(data, requests, roles, baseline, shuffle, paired)
    observed = observe(
        data, requests, roles, nan_policy=nan_policy, paired=paired, shuffle=shuffle, for_test=True
    )
    shuffle, settings["several"] = observed[0].shuffle, observed[0].several
    for seen in observed:
        _check_design(seen.design)
    # Missing values can take a whole sample from one statistic and not from another.
    samples = {tuple(seen.design.by.levels) for seen in observed if seen.design.by}
    parts = [
        _Part(replace(test, notes=seen.notes + test.notes), (number, contrast))
        for number, seen in enumerate(observed)
        for kind in _of_one_kind(seen.statistics, shuffle)
        for contrast, test in enumerate(
            _tests(kind, seen.only(kind), shuffle, baseline, len(samples) > 1, settings)
        )
    ]

    is_signed = any(part.test.form in ("t", "plain") for part in parts)
    if alternative in ("less", "greater") and is_signed and by is not None and baseline is None:
        raise InputError(
            f'alternative="{alternative}" needs to know what is compared with what. Name the '
            "sample to compare against with baseline."
        )
    if adjust is not None and len(parts) == len(parts[0].test.names) == 1:
        raise InputError(f'adjust="{adjust}" has no effect on a single test. Leave it out.')
    result = _result(parts, alternative, adjust, studentize, seed, n_jobs)
    return replace(result, hypothesis=_hypothesis(parts, len(samples) > 1))


class _Part(NamedTuple):
    test: Test
    rows: tuple[int, int]  # which statistics' complete rows it is on, and which contrast's


def _check_design(design: Design) -> None:
    refuse_time_with_groups(design)
    if design.crossed is not None:
        raise InputError(
            "No shuffle keeps both of two crossed groupings whole. Use the bootstrap, with the "
            "same groups, and see whether its interval holds 0."
        )


def _of_one_kind(
    requests: Sequence[NamedStatistic], shuffle: Any
) -> Iterator[Sequence[NamedStatistic]]:
    """Each function alone, and runs of expressions that differ only in their columns.

    An expression's form decides its standard error and its tails, so only these can share a test.
    """

    def kind(request: NamedStatistic) -> object:
        if callable(tree := request.definition):
            return id(request)
        return renamed(tree, {name: Unnamed.EACH for name in names_in(tree) if name != shuffle})

    return (list(run) for _, run in groupby(requests, kind))


def _tests(
    requests: Sequence[NamedStatistic],
    seen: Observations,
    shuffle: Any,
    baseline: Any,
    samples_vary: bool,
    settings: dict[str, Any],
) -> list[Test]:
    """One test or, for several samples and a baseline, one on the rows of each pair."""
    by = seen.design.by
    if shuffle is not None:
        return [independent(requests, seen, shuffle, **settings)]
    if by is None:
        return [symmetric(requests, seen, **settings)]
    if baseline is None or by.n_levels <= 2:
        return [exchanged(requests, seen, baseline, is_contrast=samples_vary, **settings)]
    pairs = seen.contrasts("difference", baseline).members
    return [
        exchanged(requests, seen.of_samples(pair), baseline, is_contrast=True, **settings)
        for pair in pairs
    ]


def _result(
    parts: list[_Part],
    alternative: str,
    adjust: Adjustment | None,
    studentize: bool,
    seed: int,
    n_jobs: int | None,
) -> PermutationResult:
    tests = [part.test for part in parts]
    sides = [chosen_side(test, alternative, adjust) for test in tests]
    if adjust == "maxT":
        if len(set(sides)) > 1:
            raise InputError(
                'adjust="maxT" needs outputs that are extreme in the same tail, but these mix '
                'effects with distances. Use adjust="holm".'
            )
        is_mixed = len(tests) > 1 and not all(test.studentized for test in tests)
        centre = alternative == "two-sided" and sides[0] == "absolute"
        tests = [for_maximum(test, centre, studentize, is_mixed) for test in tests]
        test = tests[0] if len(tests) == 1 else as_one_test(tests, [part.rows for part in parts])
        result = tested(test, sides[0], True, seed, n_jobs)
    else:
        found = [
            tested(test, side, False, seed, n_jobs) for test, side in zip(tests, sides, strict=True)
        ]
        result = found[0] if len(found) == 1 else as_one_result(found)
    if adjust in ("holm", "bh"):
        adjusted = (holm if adjust == "holm" else benjamini_hochberg)(result.pvalue)
        result = replace(result, pvalue_adjusted=adjusted)
    result = replace(result, adjust=adjust)
    if len(parts) == 1:
        return result
    # Each statistic is followed by all its contrasts, as in the bootstrap.
    kinds = np.cumsum([part.rows[1] == 0 for part in parts])
    keys = [
        (kind, output)
        for kind, test in zip(kinds, tests, strict=True)
        for output in range(len(test.names))
    ]
    return in_order(result, np.lexsort(np.transpose(keys)[::-1]))


def _hypothesis(parts: list[_Part], samples_vary: bool) -> str:
    """The strongest claim that any of the tests needs."""
    weakest = min((part.test for part in parts), key=lambda test: test.studentized)
    claim = weakest.hypothesis.partition(" have the same ")[2]
    if any(part.rows[1] for part in parts):
        return f"each sample and the baseline have the same {claim}"
    if samples_vary:
        return f"the samples that are not missing have the same {claim}"
    return weakest.hypothesis


def _check_null(
    data: Any,
    requests: Sequence[NamedStatistic],
    roles: dict[str, Any],
    baseline: Any,
    shuffle: Any,
    paired: Any,
) -> None:
    by, names = roles["by"], [] if has_function(requests) else columns_used(requests)
    if shuffle is not None and by is not None:
        raise InputError("by and shuffle are different hypotheses. Give one, or try strata for by.")
    if (
        baseline is not None
        and by is None
        and (paired or shuffle is not None or not is_samples(data))
    ):
        raise InputError("baseline compares samples. Name them with by.")
    if paired is False and shuffle is not None:
        raise InputError("paired=False has no effect: shuffle needs paired columns. Leave it out.")
    if shuffle is None and is_samples(data) and as_table(data, requests) is not data:
        raise InputError(
            "This statistic relates two columns. To test whether they are related, give "
            "shuffle=1, which shuffles the second against the first."
        )
    if paired and by is None and shuffle is None and is_table(data) and Unnamed.EACH in names:
        free = [name for name in column_names(data) if name not in reserved_columns(data, roles)]
        if len(free) == 2:
            raise InputError(
                f"A bare statistic tests {listed(free)} each on its own. To compare them, write "
                f'mean("{free[0]}" - "{free[1]}"); to test each, leave out paired.'
            )
