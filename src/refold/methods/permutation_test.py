"""Could it be chance?"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from refold.data.containers import accept, column_names, is_table
from refold.data.design import named_columns
from refold.data.errors import InputError, flag, listed, one_of, whole_number
from refold.data.limits import RESAMPLES
from refold.data.types import ColumnLike, Floats, Ints
from refold.engine.run import check_n_jobs, run
from refold.engine.streams import Seed, resolve_seed
from refold.inference.interval import Interval
from refold.inference.pvalues import Tail, benjamini_hochberg, holm, pvalue, pvalue_interval
from refold.inference.ties import tie_tolerance
from refold.methods.nulls.independence import independent, with_named_columns
from refold.methods.nulls.result import PermutationResult
from refold.methods.nulls.samples import same_distribution
from refold.methods.nulls.signs import symmetric
from refold.methods.nulls.test import Test, observed
from refold.methods.result import one_or_many
from refold.statistics.observations import is_samples, observe
from refold.statistics.request import Request, as_table, columns_used, requests_in
from refold.statistics.statistic import Evaluator
from refold.statistics.syntax import Unnamed

ALTERNATIVES = ("two-sided", "absolute", "doubled", "less", "greater")
_PILOT = 16  # arrangements that show the scale of the statistic


def permutation_test(
    data: Any,
    statistic: Any = "mean",
    *,
    by: ColumnLike = None,
    baseline: Any = None,
    shuffle: Any = None,
    paired: bool | None = None,
    groups: ColumnLike = None,
    strata: ColumnLike = None,
    alternative: str = "two-sided",
    studentize: bool = True,
    adjust: str | None = None,
    n_resamples: int = 9999,
    nan_policy: str = "raise",
    rng: Seed = None,
    n_jobs: int | None = None,
) -> PermutationResult:
    """A p-value from rearranging the data as the null hypothesis allows.

    Parameters
    ----------
    data, statistic
        As for `bootstrap`.
    by, baseline
        Test that these samples (or those of a tuple) have one distribution.
    shuffle
        Test that this column is independent of the rest.
    paired
        Test that differences are symmetric about 0, as is done for one sample alone.
    groups, strata
        Labels constant within groups move as whole groups; others move inside each group.
        Nothing moves between strata.
    alternative
        "absolute", "doubled", "less", "greater", or "two-sided" to choose between the first two.
    studentize
        Divide by the standard error where there is one, which keeps the level when only the
        statistic, and not the whole distribution, is equal.
    adjust
        For several outputs: "maxT", "holm" or "bh".
    n_resamples
        With no more arrangements than this, all are enumerated and the p-value is exact.
    """
    one_of("alternative", alternative, ALTERNATIVES)
    if adjust is not None:
        one_of("adjust", adjust, ("maxT", "holm", "bh"))
    check_n_jobs(n_jobs)
    seed, requests = resolve_seed(rng), requests_in(statistic)
    settings = (
        flag("studentize", studentize),
        seed,
        whole_number("n_resamples", n_resamples, 1, RESAMPLES),
    )
    roles = {"by": by, "groups": groups, "strata": strata}
    _check_null(data, requests, roles, baseline, shuffle, paired)
    if shuffle is not None and columns_used(requests) is not None:
        reserved = set(named_columns(data, roles).values())
        data = data if is_samples(data) else accept("data", data)
        data, shuffle, requests = with_named_columns(data, shuffle, requests, reserved)
    aligned = paired or shuffle is not None
    observations = observe(
        data, columns_used(requests), paired=aligned, nan_policy=nan_policy, **roles
    )
    if shuffle is not None:
        test = independent(requests, observations, shuffle, *settings)
    elif observations.design.by is not None:
        test = same_distribution(requests, observations, baseline, *settings)
    else:
        test = symmetric(requests, observations, *settings)
    if (
        alternative in ("less", "greater")
        and by is not None
        and baseline is None
        and test.form != "F"
    ):
        raise InputError(
            f'alternative="{alternative}" needs to know what is compared with what. Name the '
            "sample to compare against with baseline."
        )
    test = replace(test, notes=observations.notes + test.notes)
    return _tested(test, _side(test, alternative, adjust), adjust, seed, n_jobs)


def _check_null(
    data: Any,
    requests: list[Request],
    roles: dict[str, Any],
    baseline: Any,
    shuffle: Any,
    paired: Any,
) -> None:
    by, names = roles["by"], columns_used(requests) or []
    if shuffle is not None and by is not None:
        raise InputError("by and shuffle are different hypotheses. Give one, or try strata for by.")
    if (
        baseline is not None
        and by is None
        and (paired or shuffle is not None or not is_samples(data))
    ):
        raise InputError("baseline compares samples. Name them with by.")
    if paired and by is not None and roles["groups"] is None and roles["strata"] is None:
        raise InputError("paired=True with by needs to know the pairs. Name them with groups.")
    if shuffle is None and is_samples(data) and as_table(data, requests) is not data:
        raise InputError(
            "This statistic relates two columns. To test whether they are related, give "
            "shuffle=1, which shuffles the second against the first."
        )
    if paired and by is None and shuffle is None and is_table(data) and Unnamed.EACH in names:
        free = [
            name for name in column_names(data) if name not in named_columns(data, roles).values()
        ]
        if len(free) == 2:
            raise InputError(
                f"A bare statistic tests {listed(free)} each on its own. To compare them, write "
                f'mean("{free[0]}" - "{free[1]}"); to test each, leave out paired.'
            )


def _side(test: Test, alternative: str, adjust: str | None) -> str:
    if test.form == "F":
        if alternative == "less":
            raise InputError('Only a large F speaks against the null. Use alternative="greater".')
        return "greater"
    if adjust == "maxT" and alternative == "doubled":
        raise InputError('adjust="maxT" compares absolute values. Use alternative="absolute".')
    if alternative != "two-sided":
        return alternative
    return "absolute" if adjust == "maxT" or (test.form == "t" and test.centred) else "doubled"


def _tested(
    test: Test, side: str, adjust: str | None, seed: int, n_jobs: int | None
) -> PermutationResult:
    scheme, notes = test.scheme, list(test.notes)
    statistic = observed(test.bind(scheme.observed))
    undefined = np.isnan(statistic)
    if undefined.all():
        raise InputError(
            "The statistic is undefined on the data itself, so there is nothing to test. Look for "
            "constant data, a missing class or a division by 0."
        )
    if undefined.any():
        notes.append(
            f"Undefined on the data, so given p = 1: {listed(np.array(test.names)[undefined])}."
        )
    pilot = (
        test.bind(replace(scheme, n_resamples=1)).evaluate(range(min(_PILOT, scheme.count))).values
    )
    tolerance = tie_tolerance(
        statistic, pilot, test.coarse, scheme.units.count, test.form != "plain"
    )
    sides = ("greater", "less") if side == "doubled" else (side,)
    tails = [Tail.beyond(own, statistic, tolerance) for own in sides]
    evaluator = test.bind(scheme)
    counts, null = _count(evaluator, tails, scheme.count, n_jobs)

    extreme, times = counts[:, 0].min(axis=0), len(tails)
    pvalues, low, high = (
        np.minimum(times * own, 1.0)
        for own in (
            pvalue(extreme, scheme.count, scheme.exact),
            *pvalue_interval(extreme, scheme.count, scheme.exact),
        )
    )
    adjusted = None
    if adjust == "maxT":
        adjusted = tails[0].step_down(
            np.maximum(pvalue(counts[0, 1], scheme.count, scheme.exact), pvalues)
        )
    elif adjust is not None:
        adjusted = (holm if adjust == "holm" else benjamini_hochberg)(pvalues)
    smallest = times * max(1 / (scheme.count + 1), 1 / scheme.n_arrangements)
    if scheme.exact:
        smallest = times * min(
            tail.rarest(null, tolerance.max(), len(statistic) > 1) for tail in tails
        )
    if missing := int(np.isnan(null).sum()):
        notes.append(f"Undefined in {missing:,} arrangements, which count as extreme.")
    return PermutationResult(
        names=test.names,
        estimate=one_or_many(test.estimate),
        statistic=one_or_many(test.shown(statistic)),
        pvalue=one_or_many(pvalues),
        pvalue_adjusted=None if adjusted is None else one_or_many(adjusted),
        pvalue_interval=Interval(one_or_many(low), one_or_many(high)),
        min_pvalue=min(smallest, 1.0),
        null_distribution=test.shown(null),
        exact=scheme.exact,
        n_resamples=scheme.count,
        alternative=side,
        adjust=adjust,
        hypothesis=test.hypothesis,
        seed=seed,
        path=evaluator.path,
        notes=tuple(notes),
        _form=test.form,
        _subject=test.subject,
        _moved=scheme.described,
    )


def _count(
    evaluator: Evaluator, tails: list[Tail], count: int, n_jobs: int | None
) -> tuple[Ints, Floats]:
    """Each tail's counts, and the null distribution: for several outputs, only its maxima."""
    task = partial(_count_chunk, evaluator, tails)
    total, kept = 0, []
    for counts, null in run(
        task, count, compiled=evaluator.compiled, n_jobs=n_jobs, item_bytes=evaluator.item_bytes
    ):
        total = total + counts
        kept.append(null)
    return np.asarray(total), np.concatenate(kept)


def _count_chunk(evaluator: Evaluator, tails: list[Tail], chunk: range) -> tuple[Any, Floats]:
    null = evaluator.evaluate(chunk).values
    counts, maxima = zip(*(tail.count(null) for tail in tails), strict=True)
    return np.array(counts), null[0] if len(null) == 1 else np.max(maxima, axis=0)
