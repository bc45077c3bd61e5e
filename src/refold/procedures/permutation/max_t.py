"""Max-T compares outputs with each other, so their tests become one, on one scale."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from refold.data.types import Floats
from refold.procedures.permutation.contract import Test, TestStatistic, followed_by
from refold.procedures.permutation.pilots import PILOT_SIZE, centre_and_spread
from refold.schemes.permutation import Arrangements
from refold.statistics.missing import notes_by_name
from refold.statistics.statistic import BoundStatistic, side_by_side

# Outputs are left as they are unless the pilot shows that they differ by more than its own error.
# The spread has an error of 5%, so four errors each way make a ratio of 1.2 / 0.8.
_CENTRE_ERROR = 3 / math.sqrt(PILOT_SIZE)  # three standard errors, in units of the spread
_SPREAD_RATIO = 1.5


def joint_test(
    tests: Sequence[Test], row_sets: Sequence[Hashable], *, centre: bool, rescale: bool
) -> Test:
    """One test with the outputs of all. Those with equal `row_sets` share their arrangements.

    `centre` and `rescale` say whether outputs may be given a common centre and spread.
    """
    is_mixed = len(tests) > 1 and not all(test.statistic.is_studentized for test in tests)
    if len(tests) > 1:
        tests = list(map(_as_plain_t, tests))
    tests = [_standardised(test, centre, rescale, is_mixed) for test in tests]
    return tests[0] if len(tests) == 1 else _side_by_side(tests, row_sets)


def _transformed(test: Test, transform: Callable[[Floats], Floats]) -> Test:
    """The test that counts `transform` of its statistic's values, and reports what it did."""

    def bind(scheme: Arrangements) -> BoundStatistic:
        return followed_by(test.statistic.bind(scheme), lambda raw: transform(raw.values))

    statistic = replace(test.statistic, bind=bind, to_reported=None, reported=test.reported)
    return replace(test, statistic=statistic)


def _as_plain_t(test: Test) -> Test:
    """A test that counts a cheaper function of its t must give the t, to compare with others."""
    to_t = test.statistic.to_reported if test.statistic.kind == "t" else None
    return _transformed(test, to_t) if to_t else test


def _standardised(test: Test, centre: bool, rescale: bool, is_mixed: bool) -> Test:
    """The test with each output measured from the centre of its null and, if need be, in its
    spread. `is_mixed` says that other tests' outputs are on scales of their own."""
    statistic = test.statistic
    centre = centre and not statistic.is_centred
    rescale = rescale and (is_mixed or not statistic.is_studentized)
    if not (centre or rescale):
        return test
    centres, spreads = centre_and_spread(statistic, test.scheme)
    spreads_differ = spreads.max() > _SPREAD_RATIO * spreads[spreads > 0].min(initial=np.inf)
    rescale = rescale and (is_mixed or spreads_differ)
    is_moved = rescale | (centre & (np.abs(centres) > _CENTRE_ERROR * spreads))
    if not is_moved.any():
        return test
    centres = np.where(is_moved, centres, 0)[:, np.newaxis]
    spreads = np.where(rescale & (spreads > 0), spreads, 1)[:, np.newaxis]
    test = _transformed(test, lambda values: (values - centres) / spreads)
    note = "Max-T measures each output from the centre of its own null."
    return replace(test, notes=(*test.notes, note))


@dataclass(frozen=True, eq=False)
class _SeparateArrangements(Arrangements):
    """Stands for the random arrangements of several sets of rows, drawn independently.

    That can only make the maximum of two-sided statistics larger (Šidák, 1967), and so keeps the
    test valid.
    """

    @property
    def n_arrangements(self) -> float:
        return math.inf

    @property
    def description(self) -> str:
        return "arrangements of each output's own rows"


def _side_by_side(tests: Sequence[Test], row_sets: Sequence[Hashable]) -> Test:
    statistics = [test.statistic for test in tests]
    scheme, share_rows = tests[0].scheme, len(set(row_sets)) == 1
    if not share_rows:
        scheme = _SeparateArrangements(scheme.units, scheme.stream, scheme.n_resamples)

    def bind_one(test: Test, row_set: Hashable, joint: Arrangements) -> BoundStatistic:
        if share_rows:
            return test.statistic.bind(joint)
        # Never enumerated, since two enumerations would not be independent of each other.
        stream = joint.stream.for_purpose(f"{joint.stream.purpose} {row_set}")
        separate = test.scheme.at_random(stream) if joint.n_resamples else test.scheme.observed
        return test.statistic.bind(separate)

    def bind(joint: Arrangements) -> BoundStatistic:
        pairs = zip(tests, row_sets, strict=True)
        return side_by_side([bind_one(test, row_set, joint) for test, row_set in pairs])

    kinds = {statistic.kind for statistic in statistics}
    are_all_transformed = all(statistic.to_reported for statistic in statistics)
    statistic = TestStatistic(
        bind=bind,
        kind=kinds.pop() if len(kinds) == 1 else "mixed",
        estimate=np.concatenate([statistic.estimate for statistic in statistics]),
        to_reported=statistics[0].to_reported if are_all_transformed else None,
        reported=np.concatenate([test.reported for test in tests]),
    )
    names = tuple(name for test in tests for name in test.names)
    rounding = np.concatenate([np.resize(test.rounding, len(test.names)) for test in tests])
    notes = notes_by_name([test.names for test in tests], [test.notes for test in tests])
    return replace(
        tests[0], scheme=scheme, statistic=statistic, names=names, rounding=rounding, notes=notes
    )
