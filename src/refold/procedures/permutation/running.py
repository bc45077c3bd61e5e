"""Running a plan's tests: choosing their tails, counting, and adjusting for several outputs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from refold.data.choices import Adjustment
from refold.data.errors import InputError
from refold.data.messages import keyword
from refold.data.types import Floats
from refold.inference.interval import Interval
from refold.inference.pvalues import benjamini_hochberg, holm, turned
from refold.inference.ties import tie_tolerance
from refold.procedures.permutation.contract import Test, TestStatistic
from refold.procedures.permutation.counting import count_test
from refold.procedures.permutation.floor import pvalue_floor
from refold.procedures.permutation.max_t import joint_test
from refold.procedures.permutation.pilots import pilot_values
from refold.procedures.permutation.planning import Plan
from refold.results.permutation import PermutationResult
from refold.statistics.missing import notes_by_name

_TIE_PILOT = 16  # arrangements; the tolerance for ties needs only the statistic's order of size


def run_plan(
    plan: Plan, alternative: str, adjust: Adjustment | None, studentize: bool, n_jobs: int | None
) -> PermutationResult:
    """One result for all the tests of a plan."""
    sides = [_side(test.statistic, alternative, adjust) for test in plan.tests]
    floors = list(map(pvalue_floor, plan.tests, sides))
    if adjust == "maxT":
        if len(set(sides)) > 1:
            raise InputError(
                f"{keyword('adjust', 'maxT')} needs outputs that are extreme in the same tail, but "
                f"these mix effects with distances. Use {keyword('adjust', 'holm')}."
            )
        centre = alternative == "two-sided" and sides[0] == "absolute"
        test = joint_test(plan.tests, plan.row_sets, centre=centre, rescale=studentize)
        result = _run(test, sides[0], np.concatenate(floors), n_jobs, max_t=True)
    else:
        each = zip(plan.tests, sides, floors, strict=True)
        result = _joined([_run(test, side, floor, n_jobs) for test, side, floor in each])

    adjusted = result.pvalue_adjusted
    if adjust in ("holm", "bh"):
        adjusted = (holm if adjust == "holm" else benjamini_hochberg)(result.pvalue)
    is_studentized = all(test.statistic.is_studentized for test in plan.tests)
    result = replace(
        result,
        adjust=adjust,
        pvalue_adjusted=adjusted,
        hypothesis=str(plan.hypothesis),
        _weak_conclusion="" if is_studentized else plan.hypothesis.weak_conclusion,
    )
    return result if len(plan.tests) == 1 else _reordered(result, plan.order)


def _side(statistic: TestStatistic, alternative: str, adjust: str | None) -> str:
    """The tail to count: "greater", "less", "absolute" or "doubled"."""
    if statistic.kind in ("F", "mean square"):
        if alternative not in ("two-sided", "greater"):
            raise InputError(
                f"{keyword('alternative', alternative)} does not apply to more than two samples: "
                "only a large F speaks against the null. Leave it out, or name a baseline."
            )
        return "greater"
    if adjust == "maxT" and alternative == "doubled":
        raise InputError(
            f"{keyword('adjust', 'maxT')} compares absolute values. "
            f"Use {keyword('alternative', 'absolute')}."
        )
    if alternative != "two-sided":
        return alternative
    is_absolute = adjust == "maxT" or (statistic.kind == "t" and statistic.is_centred)
    return statistic.only_tail() or ("absolute" if is_absolute else "doubled")


def _run(
    test: Test, side: str, floor: Floats, n_jobs: int | None, max_t: bool = False
) -> PermutationResult:
    if np.isnan(test.observed).all():
        raise InputError(
            "The statistic is undefined on the data itself, so there is nothing to test. Look for "
            "constant data, a missing class or a division by 0."
        )
    tolerance = tie_tolerance(
        test.observed,
        pilot_values(test.statistic, test.scheme, _TIE_PILOT),
        test.relative_rounding,
        test.scheme.units.count,
        is_ratio=test.statistic.kind != "estimate",
    )
    return count_test(test, test.observed, tolerance, side, n_jobs, floor=floor, max_t=max_t)


def _joined(results: Sequence[PermutationResult]) -> PermutationResult:
    """The results of separate tests, side by side."""
    if len(results) == 1:
        return results[0]
    count = max(result.n_resamples for result in results)

    def each(attribute: str) -> list[Any]:
        return [getattr(result, attribute) for result in results]

    def stacked(attribute: str) -> Any:
        return np.hstack(each(attribute))

    def if_shared(attribute: str, otherwise: str) -> Any:
        values = set(each(attribute))
        return values.pop() if len(values) == 1 else otherwise

    def extremes(result: PermutationResult) -> Floats:
        null = np.resize(result.null_distribution, count)
        return null if len(result.names) > 1 else turned(result.alternative, null)

    return replace(
        results[0],
        names=tuple(name for result in results for name in result.names),
        estimate=stacked("estimate"),
        statistic=stacked("statistic"),
        pvalue=stacked("pvalue"),
        pvalue_interval=Interval(*np.column_stack(each("pvalue_interval"))),
        min_pvalue=min(each("min_pvalue")),
        exact=all(each("exact")),
        n_resamples=count,
        alternative=if_shared("alternative", "two-sided"),
        null_distribution=np.fmax.reduce(list(map(extremes, results))),
        path=" and ".join(dict.fromkeys(each("path"))),
        notes=notes_by_name(each("names"), each("notes")),
        _arrangements=if_shared(
            "_arrangements", "arrangements, at most, of each output's own rows"
        ),
        _kind=if_shared("_kind", "mixed"),
    )


def _reordered(result: PermutationResult, order: list[int]) -> PermutationResult:
    keys = ["estimate", "statistic", "pvalue"] + (["pvalue_adjusted"] if result.adjust else [])
    return replace(
        result,
        names=tuple(result.names[output] for output in order),
        pvalue_interval=Interval._make(limit[order] for limit in result.pvalue_interval),
        **{key: getattr(result, key)[order] for key in keys},
    )
