"""From the statistics that were asked for to their tests, and from those to one result."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from refold.data.design import refuse_time_with_groups
from refold.data.errors import InputError
from refold.data.messages import keyword
from refold.data.types import Floats
from refold.inference.interval import Interval
from refold.inference.pvalues import Tail, benjamini_hochberg, holm, turned
from refold.inference.studentized import textbook_pvalue
from refold.inference.ties import tie_tolerance
from refold.procedures.permutation.conditions import on_rows_that_count
from refold.procedures.permutation.contract import Settings, Test, TestStatistic
from refold.procedures.permutation.counting import count_test
from refold.procedures.permutation.max_t import joint_test
from refold.procedures.permutation.nulls.equal_samples import equal_samples_test
from refold.procedures.permutation.nulls.independence import independence_test
from refold.procedures.permutation.nulls.symmetry import symmetry_test
from refold.procedures.permutation.pilots import pilot_values
from refold.results.permutation import PermutationResult
from refold.statistics.missing import notes_by_name
from refold.statistics.named import NamedStatistic, trees_in
from refold.statistics.observations import ContrastOptions, Observations
from refold.statistics.syntax import Unnamed, aggregates_in, conditions_in, names_in, renamed

_TIE_PILOT = 16  # arrangements; the tolerance for ties needs only the statistic's order of size


def run_tests(runs: Sequence[Observations], settings: Settings) -> PermutationResult:
    """Give each statistic the test that it would get alone. `runs` is as `observe` returns it."""
    # Missing values can take a whole sample from one statistic and not from another.
    samples_vary = len({tuple(run.design.by.levels) for run in runs if run.design.by}) > 1
    tests, row_sets, order = list[Test](), [], list[int]()
    for number, run in enumerate(runs):
        refuse_time_with_groups(run.design)
        if run.design.is_crossed:
            raise InputError(
                "No shuffle keeps both of two crossed groupings whole. Use the bootstrap, with the "
                f"same {keyword('groups')}, and see whether its interval holds 0."
            )
        for alike in _of_one_form(run):
            tested = on_rows_that_count(alike)
            rows = (
                number if tested is alike else (number, *conditions_in(*trees_in(alike.statistics)))
            )
            pairs = _by_contrast(tested, settings.baseline)
            new = [_null_test(pair, settings, samples_vary or len(pairs) > 1) for pair in pairs]
            tests += [replace(test, notes=run.notes + test.notes) for test in new]
            row_sets += [(rows, contrast) for contrast in range(len(pairs))]
            # In the result, each output is followed by all its contrasts, as in the bootstrap.
            outputs = [output for test in new for output in range(len(test.names))]
            order += (len(order) + np.argsort(outputs, kind="stable")).tolist()
    sides = [_side(test.statistic, settings, runs[0]) for test in tests]
    result = _counted(tests, sides, row_sets, settings)

    # The result states the strongest claim that any of the tests needs.
    test = min(tests, key=lambda test: test.statistic.is_studentized)
    subject = "the samples that are not missing" if samples_vary else test.subject
    if any(contrast for _, contrast in row_sets):
        subject = "each sample and the baseline"
    shown = "the distributions differ" if runs[0].design.by else "this hypothesis is false"
    shown = "" if test.statistic.is_studentized else shown
    hypothesis = f"{subject} {test.claim}"
    result = replace(result, adjust=settings.adjust, hypothesis=hypothesis, _weak_conclusion=shown)
    return result if len(tests) == 1 else _reordered(result, order)


def _null_test(observations: Observations, settings: Settings, among_pairs: bool) -> Test:
    """The test of the null hypothesis that the arguments stand for."""
    if observations.shuffle is not None:
        return independence_test(observations, settings)
    if observations.design.by is None:
        return symmetry_test(observations, settings)
    return equal_samples_test(observations, settings, among_pairs)


def _by_contrast(observations: Observations, baseline: Any) -> list[Observations]:
    """The rows of each test: all of them, or with a baseline those of it and one other sample."""
    if baseline is None or observations.design.by is None or observations.design.by.n_levels <= 2:
        return [observations]
    pairs = observations.contrasts(ContrastOptions(baseline=baseline)).members
    return [observations.of_samples(pair) for pair in pairs]


def _of_one_form(run: Observations) -> Iterator[Observations]:
    """Each function alone, and neighbouring expressions that differ only in their columns.

    An expression's form decides its standard error and its tails, so only these can share a test.
    """

    def form(statistic: NamedStatistic) -> object:
        tree = statistic.definition
        if callable(tree):
            return id(statistic)
        names = {name: Unnamed.EACH for name in names_in(tree) if name != run.shuffle}
        return renamed(tree, names), [call.condition for call in aggregates_in(tree)]

    return (run.only(list(alike)) for _, alike in groupby(run.statistics, form))


def _counted(
    tests: list[Test], sides: list[str], row_sets: list[Any], settings: Settings
) -> PermutationResult:
    """The p-values of all the tests, adjusted as was asked."""
    adjust, n_jobs = settings.adjust, settings.n_jobs
    floors = list(map(_floor, tests, sides))
    if adjust and len(tests) == len(tests[0].names) == 1:
        given = keyword("adjust", adjust)
        raise InputError(f"{given} has no effect on a single test. Leave it out.")
    if adjust == "maxT":
        if len(set(sides)) > 1:
            raise InputError(
                f"{keyword('adjust', 'maxT')} needs outputs that are extreme in the same tail, but "
                f"these mix effects with distances. Use {keyword('adjust', 'holm')}."
            )
        centre = settings.alternative == "two-sided" and sides[0] == "absolute"
        test = joint_test(tests, row_sets, centre=centre, rescale=settings.studentize)
        return _run(test, sides[0], np.concatenate(floors), n_jobs=n_jobs, max_t=True)
    results = list(map(partial(_run, n_jobs=n_jobs), tests, sides, floors))
    result = results[0] if len(results) == 1 else _joined(results)
    if adjust is None:
        return result
    adjusted: Any = (holm if adjust == "holm" else benjamini_hochberg)(result.pvalue)
    return replace(result, pvalue_adjusted=adjusted)


def _side(statistic: TestStatistic, settings: Settings, observations: Observations) -> str:
    """The tail to count: "greater", "less", "absolute" or "doubled"."""
    alternative, adjust = settings.alternative, settings.adjust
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
    is_unordered = observations.design.by and not observations.from_tuple
    if alternative in ("less", "greater") and is_unordered and settings.baseline is None:
        raise InputError(
            f"{keyword('alternative', alternative)} needs to know what is compared with what. "
            f"Name the sample to compare against with {keyword('baseline')}."
        )
    if alternative != "two-sided":
        return alternative
    is_absolute = adjust == "maxT" or (statistic.kind == "t" and statistic.is_centred)
    return statistic.only_tail() or ("absolute" if is_absolute else "doubled")


def _floor(test: Test, side: str) -> Floats:
    """The least p-value that each output may get: 0, unless the test has the floor."""
    freedom = test.statistic.floor_freedom
    return textbook_pvalue(test.reported, side, freedom()) if freedom else np.zeros(len(test.names))


def _run(
    test: Test, side: str, floor: Floats, n_jobs: int | None, max_t: bool = False
) -> PermutationResult:
    if np.isnan(test.observed).all():
        raise InputError(
            "The statistic is undefined on the data itself, so there is nothing to test. Look for "
            "constant data, a missing class or a division by 0."
        )
    pilot = pilot_values(test.statistic, test.scheme, _TIE_PILOT)
    n_units, is_ratio = test.scheme.units.count, test.statistic.kind != "estimate"
    tolerance = tie_tolerance(test.observed, pilot, test.rounding, n_units, is_ratio)
    sides = ("greater", "less") if side == "doubled" else (side,)
    tails = [Tail(one_side, test.observed, tolerance) for one_side in sides]
    return count_test(test, tails, n_jobs, floor, max_t)


def _joined(results: Sequence[PermutationResult]) -> PermutationResult:
    """The results of separate tests, side by side."""
    count = max(result.n_resamples for result in results)

    def each(attribute: str) -> list[Any]:
        return [getattr(result, attribute) for result in results]

    def if_shared(attribute: str, otherwise: str) -> Any:
        values = set(each(attribute))
        return values.pop() if len(values) == 1 else otherwise

    # The null distribution of several outputs already holds their most extreme values.
    sides = ["greater" if len(result.names) > 1 else result.alternative for result in results]
    nulls = [np.resize(null, count) for null in map(turned, sides, each("null_distribution"))]
    stacked: Any = {key: np.hstack(each(key)) for key in ("estimate", "statistic", "pvalue")}
    arrangements = if_shared("_arrangements", "arrangements, at most, of each output's own rows")
    return replace(
        results[0],
        names=tuple(name for result in results for name in result.names),
        pvalue_interval=Interval(*np.column_stack(each("pvalue_interval"))),
        min_pvalue=min(each("min_pvalue")),
        exact=all(each("exact")),
        n_resamples=count,
        alternative=if_shared("alternative", "two-sided"),
        null_distribution=np.fmax.reduce(nulls),
        path=" and ".join(dict.fromkeys(each("path"))),
        notes=notes_by_name(each("names"), each("notes")),
        _arrangements=arrangements,
        _kind=if_shared("_kind", "mixed"),
        **stacked,
    )


def _reordered(result: PermutationResult, order: list[int]) -> PermutationResult:
    keys = ["estimate", "statistic", "pvalue"] + (["pvalue_adjusted"] if result.adjust else [])
    fields = {key: getattr(result, key)[order] for key in keys}
    names = tuple(result.names[output] for output in order)
    interval = Interval._make(limit[order] for limit in result.pvalue_interval)
    return replace(result, names=names, pvalue_interval=interval, **fields)
