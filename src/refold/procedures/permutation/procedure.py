"""From the statistics that were asked for to their tests, and from those to one result."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from typing import Any

import numpy as np

from refold.data.design import refuse_time_with_groups
from refold.data.errors import InputError
from refold.data.messages import keyword, tagged
from refold.data.roles import Roles
from refold.data.size import DataSize
from refold.data.types import Floats
from refold.inference.interval import Interval
from refold.inference.multiplicity import adjusted_pvalues
from refold.inference.pvalues import Tail, turned
from refold.inference.studentized import textbook_pvalue
from refold.inference.ties import tie_tolerance
from refold.procedures.permutation.contract import Settings, Test, TestStatistic
from refold.procedures.permutation.counting import count_test
from refold.procedures.permutation.max_t import joint_test, on_normal_scale
from refold.procedures.permutation.pilots import pilot_values
from refold.procedures.permutation.table import Entry, entries_of
from refold.results.permutation import PermutationResult, common_kind
from refold.statistics.missing import notes_by_name
from refold.statistics.observations import Observations

_TIE_PILOT = 16  # arrangements; the tolerance for ties needs only the statistic's order of size


def run_tests(runs: Sequence[Observations], settings: Settings) -> PermutationResult:
    """Give each statistic the test that it would get alone. `runs` is as `observe` returns it."""
    # Missing values can take a whole sample from one statistic and not from another.
    samples_vary = len({tuple(run.design.by.levels) for run in runs if run.design.by}) > 1
    _check_designs(runs)
    entries = entries_of(runs, settings, samples_vary)
    tests = [entry.test for entry in entries if entry.test]
    sides = [_side(test.statistic, settings, runs[0]) for test in tests]
    return _result(entries, sides, runs, settings, samples_vary)


def run_formula(
    data: Any, text: str, roles: Roles, nan_policy: str, settings: Settings
) -> PermutationResult:
    """Test each term of a formula, for each of its outcomes."""
    # Imported here, since the parser and the linear algebra are slow to load.
    from refold.procedures.permutation.terms import entries_of_terms, observe_formula

    formula, runs = observe_formula(data, text, roles, nan_policy)
    _check_designs(runs)
    entries = entries_of_terms(formula, runs, settings)
    statistics = [entry.test.statistic for entry in entries if entry.test]
    # A side applies to the terms that have a sign, if there are any. The others have one tail.
    any_signed = any(statistic.is_centred for statistic in statistics)
    sides = [
        _side(each, settings, runs[0]) if each.is_centred or not any_signed else "greater"
        for each in statistics
    ]
    result = _result(entries, sides, runs, settings, samples_vary=False)
    if any_signed and not all(statistic.is_centred for statistic in statistics):
        result = replace(result, alternative=settings.alternative)
        if settings.alternative in ("less", "greater"):
            note = "A term of several columns has no sign, so its test is not one-sided."
            result = replace(result, notes=(*map(tagged, result.notes), note))
    return result


def _check_designs(runs: Sequence[Observations]) -> None:
    for run in runs:
        refuse_time_with_groups(run.design)
        if run.design.is_crossed:
            raise InputError(
                "No shuffle keeps both of two crossed groupings whole. Use the bootstrap, with the "
                f"same {keyword('groups')}, and see whether its interval holds 0."
            )


def _result(
    entries: Sequence[Entry],
    sides: list[str],
    runs: Sequence[Observations],
    settings: Settings,
    samples_vary: bool,
) -> PermutationResult:
    """Count each entry's test in its tail, and lay the results out as one table."""
    if settings.adjust and len(entries) == len(entries[0].names) == 1:
        given = keyword("adjust", settings.adjust)
        raise InputError(f"{given} has no effect on a single test. Leave it out.")
    tests = [entry.test for entry in entries if entry.test]
    result = _counted(tests, sides, _row_sets(entries), settings, bool(runs[0].design.segments))

    # The result states the strongest claim that any of the tests needs.
    test = min(tests, key=lambda test: test.statistic.is_studentized)
    subject = "the samples that are not missing" if samples_vary else test.subject
    if any(entry.row_set[1] for entry in entries):
        pairwise = settings.compared.pairwise
        subject = "the samples of each pair" if pairwise else "each sample and the baseline"
    shown = "the distributions differ" if runs[0].design.by else "this hypothesis is false"
    shown = "" if test.statistic.is_studentized else shown
    hypothesis = f"{subject} {test.claim}" + (
        ", in each segment" if runs[0].design.segments else ""
    )
    result = replace(result, adjust=settings.adjust, hypothesis=hypothesis, _weak_conclusion=shown)
    return _as_table(replace(result, _size=DataSize.of(*(run.design for run in runs))), entries)


def _row_sets(entries: Sequence[Entry]) -> list[Hashable]:
    """For each test, a key that it shares with those that are to be rearranged in step with it."""
    keys, numbers = list[Hashable](), dict[Hashable, int]()
    for entry in filter(lambda entry: entry.test, entries):
        segment = entry.contrasts.segment
        number = numbers.setdefault(entry.units or (None, segment), len(numbers))
        keys.append(entry.row_set if segment is None else (entry.row_set, number))
    return keys


def _counted(
    tests: list[Test], sides: list[str], row_sets: list[Any], settings: Settings, in_segments: bool
) -> PermutationResult:
    """The p-values of all the tests, adjusted as was asked."""
    adjust, n_jobs = settings.adjust, settings.n_jobs
    floors = list(map(_floor, tests, sides))
    if adjust == "maxT":
        forms = {(test.statistic.kind, test.statistic.n_directions) for test in tests}
        if len(forms) > 1 and all(n_directions for _, n_directions in forms):
            tests, sides = list(map(on_normal_scale, tests, sides)), ["greater"]
        if len(set(sides)) > 1:
            raise InputError(
                f"{keyword('adjust', 'maxT')} needs outputs that are extreme in the same tail, but "
                f"these mix effects with distances. Use {keyword('adjust', 'holm')}."
            )
        centre = settings.alternative == "two-sided" and sides[0] == "absolute"
        share_rows = len(set(row_sets)) == 1 and not in_segments
        test = joint_test(tests, row_sets, share_rows, centre=centre, rescale=settings.studentize)
        return _run(test, sides[0], np.concatenate(floors), n_jobs=n_jobs, max_t=True)
    results = list(map(partial(_run, n_jobs=n_jobs), tests, sides, floors))
    result = results[0] if len(results) == 1 else _joined(results)
    if adjust is None:
        return result
    return replace(result, pvalue_adjusted=adjusted_pvalues(np.ravel(result.pvalue), adjust))


def _side(statistic: TestStatistic, settings: Settings, observations: Observations) -> str:
    """The tail to count: "greater", "less", "absolute" or "doubled"."""
    alternative, adjust = settings.alternative, settings.adjust
    if statistic.kind in ("F", "mean square"):
        if alternative not in ("two-sided", "greater"):
            raise InputError(
                f"{keyword('alternative', alternative)} does not apply to more than two samples, "
                "or to a term of several columns: only a large F speaks against the null. Leave it "
                "out, or name a baseline."
            )
        return "greater"
    if adjust == "maxT" and alternative == "doubled":
        raise InputError(
            f"{keyword('adjust', 'maxT')} compares absolute values. "
            f"Use {keyword('alternative', 'absolute')}."
        )
    is_unordered = observations.design.by and not observations.from_tuple
    if alternative in ("less", "greater") and is_unordered and settings.compared.baseline is None:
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
    test.check_defined()
    pilot = pilot_values(test.statistic, test.scheme, _TIE_PILOT)
    n_units, is_ratio = test.scheme.units.count, test.statistic.kind != "estimate"
    tolerance = tie_tolerance(test.observed, pilot, test.rounding, n_units, is_ratio)
    sides = ("greater", "less") if side == "doubled" else (side,)
    discounted = np.array([test.counted_from(False), test.counted_from(max_t)])
    tails = [Tail(one_side, test.observed, tolerance, discounted) for one_side in sides]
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
        _kind=common_kind(each("_kind")),
        **stacked,
    )


def _as_table(result: PermutationResult, entries: Sequence[Entry]) -> PermutationResult:
    """The result with its empty rows, and with each output followed by all its contrasts."""
    if len(entries) == 1 and not entries[0].has_labels:
        return result
    rows = [row for entry in entries for row in entry.rows()]
    if len(entries) == 1:
        return replace(result, _rows=rows)
    order = list[int]()
    for _, alike in groupby(entries, lambda entry: (entry.contrasts.segment, entry.form)):
        outputs = [output for entry in alike for output in range(len(entry.statistics))]
        order += (len(order) + np.argsort(outputs, kind="stable")).tolist()
    is_tested = [entry.test is not None for entry in entries for _ in entry.statistics]

    def placed(values: Any) -> Floats:
        column = np.full(len(rows), np.nan)
        column[is_tested] = values
        return column[order]

    keys = ["estimate", "statistic", "pvalue"] + (["pvalue_adjusted"] if result.adjust else [])
    fields: dict[str, Any] = {key: placed(getattr(result, key)) for key in keys}
    names = [entry.names for entry in entries]
    on_empty = notes_by_name(names, [[it.why_empty] if it.why_empty else [] for it in entries])
    flat = list(chain(*names))
    return replace(
        result,
        names=tuple(flat[output] for output in order),
        pvalue_interval=Interval._make(map(placed, result.pvalue_interval)),
        notes=(*map(tagged, result.notes), *on_empty),
        _rows=[rows[output] for output in order],
        **fields,
    )
