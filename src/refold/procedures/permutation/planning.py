"""From the user's data and statistics to tests: one for each form, set of rows and contrast."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from refold.data.design import Design, refuse_time_with_groups
from refold.data.errors import InputError
from refold.data.messages import keyword
from refold.procedures.permutation.contract import Hypothesis, Settings, Test
from refold.procedures.permutation.nulls.equal_samples import equal_samples_test
from refold.procedures.permutation.nulls.independence import independence_test
from refold.procedures.permutation.nulls.symmetry import symmetry_test
from refold.statistics.named import NamedStatistic
from refold.statistics.observations import Observations
from refold.statistics.syntax import Unnamed, names_in, renamed


@dataclass(frozen=True)
class Plan:
    """The tests that make up one result."""

    tests: list[Test]
    row_sets: list[tuple[int, int]]  # for each test: which complete rows, and which contrast's
    hypothesis: Hypothesis  # the strongest claim that any of the tests needs
    order: list[int]  # of the tests' outputs, so that all the contrasts of a statistic follow it


def plan_tests(runs: Sequence[Observations], settings: Settings, baseline: Any) -> Plan:
    """Give each statistic the test that it would get alone. `runs` is as `observe` returns it."""
    # Missing values can take a whole sample from one statistic and not from another.
    samples_vary = len({tuple(run.design.by.levels) for run in runs if run.design.by}) > 1
    tests, row_sets, order = list[Test](), [], list[int]()
    for number, run in enumerate(runs):
        _check_design(run.design)
        for alike in _of_one_form(run):
            contrasts = _tests_of(alike, settings, baseline, samples_vary)
            tests += [replace(test, notes=run.notes + test.notes) for test in contrasts]
            row_sets += [(number, contrast) for contrast in range(len(contrasts))]
            outputs = [output for test in contrasts for output in range(len(test.names))]
            places = sorted(range(len(outputs)), key=outputs.__getitem__)
            order += [len(order) + place for place in places]

    hypothesis = min(tests, key=lambda test: test.statistic.is_studentized).hypothesis
    if any(contrast for _, contrast in row_sets):
        hypothesis = replace(hypothesis, subject="each sample and the baseline")
    elif samples_vary:
        hypothesis = replace(hypothesis, subject="the samples that are not missing")
    return Plan(tests, row_sets, hypothesis, order)


def _tests_of(
    observations: Observations, settings: Settings, baseline: Any, samples_vary: bool
) -> list[Test]:
    """Choose the null hypothesis. Several samples and a baseline give a test of each pair."""
    by = observations.design.by
    if observations.shuffle is not None:
        return [independence_test(observations, settings)]
    if by is None:
        return [symmetry_test(observations, settings)]
    if baseline is None or by.n_levels <= 2:
        return [equal_samples_test(observations, settings, baseline, among_pairs=samples_vary)]
    pairs = map(observations.of_samples, observations.contrasts("difference", baseline).members)
    return [equal_samples_test(pair, settings, baseline, among_pairs=True) for pair in pairs]


def _of_one_form(run: Observations) -> Iterator[Observations]:
    """Each function alone, and neighbouring expressions that differ only in their columns.

    An expression's form decides its standard error and its tails, so only these can share a test.
    """

    def form(statistic: NamedStatistic) -> object:
        tree = statistic.definition
        if callable(tree):
            return id(statistic)
        return renamed(tree, {name: Unnamed.EACH for name in names_in(tree) if name != run.shuffle})

    return (run.only(list(alike)) for _, alike in groupby(run.statistics, form))


def _check_design(design: Design) -> None:
    refuse_time_with_groups(design)
    if design.is_crossed:
        raise InputError(
            "No shuffle keeps both of two crossed groupings whole. Use the bootstrap, with the "
            f"same {keyword('groups')}, and see whether its interval holds 0."
        )
