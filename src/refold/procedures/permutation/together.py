"""Several tests as one result: for contrasts, and statistics that differ in kind or rows."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refold.data.types import Ints
from refold.engine.streams import Stream
from refold.inference.interval import Interval
from refold.procedures.permutation.test import Test, observed
from refold.results.permutation import PermutationResult
from refold.schemes.permutation import Arrangements
from refold.statistics.missing import notes_by_name
from refold.statistics.statistic import BoundStatistic, side_by_side


@dataclass(frozen=True, eq=False)
class _Separately(Arrangements):
    """Stands for the random arrangements of several sets of rows, drawn independently."""

    @property
    def n_arrangements(self) -> float:
        return math.inf

    @property
    def description(self) -> str:
        return "arrangements of each output's own rows"


def as_one_test(tests: Sequence[Test], row_sets: Sequence[Hashable]) -> Test:
    """For max-T. Tests with the same entry in `row_sets` share their arrangements.

    The others are rearranged independently, which can only make the maximum of two-sided
    statistics larger (Šidák, 1967), and so keeps the test valid.
    """
    scheme, shared = tests[0].scheme, len(set(row_sets)) == 1
    if not shared:
        scheme = _Separately(scheme.units, scheme.stream, scheme.n_resamples)

    def own_scheme(given: Arrangements, test: Test, row_set: Hashable) -> Arrangements:
        stream = Stream(given.stream.seed, f"{given.stream.purpose} {row_set}")
        # Asking for one resample rules out enumeration, whose order would not be independent.
        separate = replace(test.scheme, stream=stream, n_resamples=min(given.n_resamples, 1))
        return given if shared else separate

    def bind(given: Arrangements) -> BoundStatistic:
        pairs = zip(tests, row_sets, strict=True)
        return side_by_side([test.bind(own_scheme(given, test, own)) for test, own in pairs])

    def reported(test: Test) -> np.ndarray:
        return test.statistic(observed(test.bind(test.scheme.observed)))

    is_transformed = all(test.shown is not np.asarray for test in tests)
    return Test(
        scheme=scheme,
        shown=tests[0].shown if is_transformed else np.asarray,
        bind=bind,
        names=tuple(name for test in tests for name in test.names),
        estimate=np.concatenate([test.estimate for test in tests]),
        reported=np.concatenate(list(map(reported, tests))),
        coarse=np.concatenate([np.resize(test.coarse, len(test.names)) for test in tests]),
        form=tests[0].form if len({test.form for test in tests}) == 1 else "mixed",
        studentized=all(test.studentized for test in tests),
        parts=tuple(tests),
        subject=tests[0].subject,
        notes=notes_by_name([test.names for test in tests], [test.notes for test in tests]),
    )


def as_one_result(results: Sequence[PermutationResult]) -> PermutationResult:
    first, count = results[0], max(own.n_resamples for own in results)

    def joined(attribute: str) -> Any:
        return np.hstack([getattr(own, attribute) for own in results])

    def if_shared(attribute: str, otherwise: str) -> str:
        values = {getattr(own, attribute) for own in results}
        return values.pop() if len(values) == 1 else otherwise

    def extremes(own: PermutationResult) -> np.ndarray:
        null = np.resize(own.null_distribution, count)
        turned = {"less": -null, "greater": null}.get(own.alternative, np.abs(null))
        return null if len(own.names) > 1 else turned

    return replace(
        first,
        names=tuple(name for own in results for name in own.names),
        estimate=joined("estimate"),
        statistic=joined("statistic"),
        pvalue=joined("pvalue"),
        pvalue_interval=Interval(*np.column_stack([own.pvalue_interval for own in results])),
        min_pvalue=min(own.min_pvalue for own in results),
        exact=all(own.exact for own in results),
        n_resamples=count,
        alternative=if_shared("alternative", "two-sided"),
        null_distribution=np.fmax.reduce(list(map(extremes, results))),
        path=" and ".join(dict.fromkeys(own.path for own in results)),
        notes=notes_by_name([own.names for own in results], [own.notes for own in results]),
        _moved=if_shared("_moved", "arrangements, at most, of each output's own rows"),
        _form=if_shared("_form", "mixed"),
        _studentized=all(own._studentized for own in results),
    )


def in_order(result: PermutationResult, order: Ints) -> PermutationResult:
    arrays = ("estimate", "statistic", "pvalue", "pvalue_adjusted")
    moved = {key: own[order] for key in arrays if (own := getattr(result, key)) is not None}
    limits = Interval._make(own[order] for own in result.pvalue_interval)
    names = tuple(result.names[own] for own in order)
    return replace(result, names=names, pvalue_interval=limits, **moved)
