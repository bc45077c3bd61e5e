"""Could it be chance?"""

from dataclasses import replace
from typing import Any

from refold.data.containers import accept, column_names, is_table
from refold.data.errors import InputError, flag, listed, one_of, whole_number
from refold.data.limits import RESAMPLES
from refold.data.roles import reserved_columns
from refold.data.types import ColumnLike
from refold.engine.run import check_n_jobs
from refold.engine.streams import Seed, resolve_seed
from refold.methods.nulls.counting import chosen_side, on_one_scale, tested
from refold.methods.nulls.independence import independent, with_named_columns
from refold.methods.nulls.result import PermutationResult
from refold.methods.nulls.samples import same_distribution
from refold.methods.nulls.signs import symmetric
from refold.statistics.observations import is_samples, observe
from refold.statistics.request import Request, as_table, columns_used, requests_in
from refold.statistics.syntax import Unnamed

ALTERNATIVES = ("two-sided", "absolute", "doubled", "less", "greater")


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
        reserved = reserved_columns(data, roles)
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
    is_one_sided = alternative in ("less", "greater") and test.form != "F"
    if is_one_sided and by is not None and baseline is None:
        raise InputError(
            f'alternative="{alternative}" needs to know what is compared with what. Name the '
            "sample to compare against with baseline."
        )
    test = replace(test, notes=observations.notes + test.notes)
    if adjust == "maxT" and studentize and test.form == "plain":
        test = on_one_scale(test)
    return tested(test, chosen_side(test, alternative, adjust), adjust, seed, n_jobs)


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
        free = [name for name in column_names(data) if name not in reserved_columns(data, roles)]
        if len(free) == 2:
            raise InputError(
                f"A bare statistic tests {listed(free)} each on its own. To compare them, write "
                f'mean("{free[0]}" - "{free[1]}"); to test each, leave out paired.'
            )
