"""Max-T compares outputs with each other, so their tests become one, on one scale."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from refold.data.types import Floats
from refold.inference.pvalues import turned
from refold.procedures.permutation.contract import Test, TestStatistic, followed_by
from refold.procedures.permutation.pilots import PILOT_SIZE, centre_and_spread
from refold.results.permutation import common_kind
from refold.schemes.permutation import Arrangements
from refold.statistics.missing import notes_by_name
from refold.statistics.statistic import BoundStatistic, side_by_side

# Outputs are left as they are unless the pilot shows that they differ by more than its own error.
# The spread has an error of 5%, so four errors each way make a ratio of 1.2 / 0.8.
_CENTRE_ERROR = 3 / math.sqrt(PILOT_SIZE)  # three standard errors, in units of the spread
_SPREAD_RATIO = 1.5


def joint_test(
    tests: Sequence[Test],
    row_sets: Sequence[Hashable],
    share_rows: bool,
    *,
    centre: bool,
    rescale: bool,
) -> Test:
    """One test with the outputs of all. Those with equal `row_sets` share their arrangements.

    They may do so on different rows of the same groups, unless they all `share_rows`.
    `centre` and `rescale` say whether outputs may be given a common centre and spread.
    """
    if len(tests) == 1:
        return _standardised(tests[0], centre, rescale, is_mixed=False)
    is_mixed, comparable = not all(test.statistic.is_studentized for test in tests), []
    for test in tests:
        if test.statistic.kind == "t":  # it may count a cheaper function of its t
            test = _transformed(test, test.statistic.to_reported)
        comparable.append(_standardised(test, centre, rescale, is_mixed))
    return _side_by_side(comparable, row_sets, share_rows)


def on_normal_scale(test: Test, side: str) -> Test:
    """A t or F of any number of directions as a nearly normal deviate, large where it is extreme.

    The cube root of a chi-square is nearly normal (Wilson and Hilferty, 1931).
    """
    power = 1 / 3 if test.statistic.kind == "F" else 2 / 3 if side == "absolute" else 1
    test = _transformed(test, lambda values: turned(side, values) ** power)
    centres, spreads = centre_and_spread(test.statistic, test.scheme)
    # The outputs of one test share a null, which together they show more precisely.
    varies = spreads > 0
    centre, spread = (centres[varies].mean(), spreads[varies].mean()) if varies.any() else (0, 1)
    return _transformed(test, lambda values: (values - centre) / spread)


def _transformed(test: Test, transform: Callable[[Floats], Floats]) -> Test:
    """The test that counts `transform` of its statistic's values, and reports what it did."""

    def bind(scheme: Arrangements) -> BoundStatistic:
        return followed_by(test.statistic.bind(scheme), lambda raw: transform(raw.values))

    def discounted(for_max_t: bool) -> Floats:
        with np.errstate(all="ignore"):
            return transform(test.counted_from(for_max_t)[:, np.newaxis])[:, 0]

    statistic = replace(test.statistic, bind=bind, to_reported=np.asarray, reported=test.reported)
    if statistic.discounted:
        statistic = replace(statistic, discounted=discounted)
    return replace(test, statistic=statistic)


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
    test valid. Shuffles that tied two pairs together through their common sample would not: they
    give the correlation of samples of equal spread, which can be far above the true one.
    """

    @property
    def n_arrangements(self) -> float:
        return math.inf

    @property
    def description(self) -> str:
        return "arrangements of each output's own rows"


def _side_by_side(tests: Sequence[Test], row_sets: Sequence[Hashable], share_rows: bool) -> Test:
    statistics = [test.statistic for test in tests]
    scheme = tests[0].scheme
    if not share_rows:
        scheme = _SeparateArrangements(scheme.units, scheme.stream, scheme.n_resamples)

    def bind(joint: Arrangements) -> BoundStatistic:
        parts = []
        if joint.n_wanted:  # they must see the very same arrangements
            joint = replace(joint, n_wanted=0)
        for test, row_set in zip(tests, row_sets, strict=True):
            # Never enumerated, since two enumerations would not be independent of each other.
            stream = joint.stream.for_purpose(f"{joint.stream.purpose} {row_set}")
            separate = test.scheme.at_random(stream) if joint.n_resamples else test.scheme.observed
            parts.append(test.statistic.bind(joint if share_rows else separate))
        return side_by_side(parts)

    def discounted(for_max_t: bool) -> Floats:
        return np.concatenate([test.counted_from(for_max_t) for test in tests])

    kind = common_kind(statistic.kind for statistic in statistics)
    estimate = np.concatenate([statistic.estimate for statistic in statistics])
    reported = np.concatenate([test.reported for test in tests])
    statistic = TestStatistic(bind, kind, estimate, reported=reported)
    if any(each.discounted for each in statistics):
        statistic = replace(statistic, discounted=discounted)
    if all(each.to_reported is not np.asarray for each in statistics):
        statistic = replace(statistic, to_reported=statistics[0].to_reported)
    names = tuple(name for test in tests for name in test.names)
    rounding = np.concatenate([np.resize(test.rounding, len(test.names)) for test in tests])
    notes = notes_by_name([test.names for test in tests], [test.notes for test in tests])
    joint = replace(tests[0], scheme=scheme, statistic=statistic)
    joint = joint if share_rows else replace(joint, arrangements="")
    return replace(joint, names=names, rounding=rounding, notes=notes)
