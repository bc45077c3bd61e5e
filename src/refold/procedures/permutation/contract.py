"""What a null hypothesis hands over to be counted, and the helpers that build it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np

from refold.data.choices import Adjustment, Alternative
from refold.data.containers import as_array, is_table
from refold.data.errors import InputError
from refold.data.kinds import is_numeric
from refold.data.types import Floats, Ints
from refold.data.values import numbers
from refold.inference.ties import relative_rounding, rounding
from refold.results.permutation import StatisticKind
from refold.schemes.permutation import Arrangements
from refold.statistics.columns import free_columns
from refold.statistics.evaluated import Evaluated
from refold.statistics.observations import ContrastOptions, Observations
from refold.statistics.statistic import BoundStatistic, Evaluation, Statistic
from refold.statistics.syntax import Node, aggregates_in

Bind = Callable[[Any], BoundStatistic]  # takes the test's scheme, or a variant of it


@dataclass(frozen=True)
class Settings:
    """The checked options of `permutation_test`."""

    compared: ContrastOptions
    alternative: Alternative
    studentize: bool
    adjust: Adjustment | None
    n_resamples: int
    seed: int
    n_jobs: int | None


@dataclass(frozen=True)
class TestStatistic:
    """What is computed in each arrangement, with what is known of its null distribution."""

    bind: Bind
    kind: StatisticKind
    estimate: Floats  # the effect in the data, for each output
    is_studentized: bool = False  # if so, the level holds when only the statistic is equal
    is_centred: bool = False  # whether the null distribution is known to lie about 0
    is_within_blocks: bool = False  # whether the estimate is not simply that of all the rows
    # The tail of a statistic that has only one, such as a distance. Finding out may be costly.
    only_tail: Callable[[], str | None] = lambda: None
    # The degrees of freedom of the t (one number) or F (two), if its p-value is a floor.
    floor_freedom: Callable[[], tuple[Any, ...]] | None = None
    n_directions: int = 0  # that are tested at once, if it is a t or F of a regression
    # Where shuffles understate the tails by a known amount: the less extreme value to count from,
    # in place of the observed one. The argument says whether that is for max-T.
    discounted: Callable[[bool], Floats] | None = None
    # `bind` may give any increasing function of the statistic, which this turns back.
    to_reported: Callable[[Floats], Floats] = np.asarray
    reported: Floats | None = None  # the observed statistic, where `to_reported` cannot give it
    notes: tuple[str, ...] = ()

    @classmethod
    def of_effect(cls, effect: Statistic, scheme: Arrangements, studentize: bool) -> Self:
        """An effect as it is or, with `studentize`, a smooth one over its standard error."""

        def finish(evaluation: Evaluation) -> Floats:
            values, errors = whole_values(evaluation), evaluation.errors
            return values if errors is None else np.where(values == 0, 0.0, values / errors)

        def bind(arrangements: Arrangements) -> BoundStatistic:
            return followed_by(effect.bind(arrangements, errors=studentize), finish)

        kind: StatisticKind = "t" if studentize else "estimate"
        return cls(bind, kind, on_data(effect.bind, scheme), is_studentized=studentize)


@dataclass(frozen=True)
class Test:
    """The arrangements that a null hypothesis makes equally likely, and a statistic of them."""

    subject: str  # of the hypothesis in words, such as "a and b"
    claim: str  # the rest of it, such as "have the same mean"
    scheme: Arrangements
    statistic: TestStatistic
    names: tuple[str, ...]
    rounding: Floats  # the data's rounding error over its spread, which decides what is a tie
    notes: tuple[str, ...] = ()
    shared_name: str = ""  # of the one statistic, where `names` say only which samples are compared
    stop_after: int | None = None  # extreme arrangements, for a test of one output and one tail
    plain_names: tuple[str, ...] = ()  # of the statistics alone, if `names` say more
    suffix: str = ""  # ends each of the `names`, such as " within strata"
    arrangements: str = ""  # in words, if not as the scheme describes them

    def check_defined(self) -> None:
        if np.isnan(self.observed).all():
            raise InputError(
                "The statistic is undefined on the data itself, so there is nothing to test. Look "
                "for constant data, a missing class or a division by 0."
            )

    @cached_property
    def observed(self) -> Floats:
        """What `statistic.bind` gives on the data as it is."""
        return on_data(self.statistic.bind, self.scheme)

    def counted_from(self, for_max_t: bool) -> Floats:
        """The values that an arrangement must reach to count as extreme."""
        discounted = self.statistic.discounted
        return self.observed if discounted is None else discounted(for_max_t)

    @property
    def reported(self) -> Floats:
        """The observed statistic, as the result shows it."""
        known = self.statistic.reported
        return self.statistic.to_reported(self.observed) if known is None else known


def rounding_of_expressions(
    trees: list[Node], evaluated: Evaluated, anchors: Ints | None
) -> Floats:
    """`Test.rounding` for each output: the worst among the arguments of its aggregates."""
    of_argument = {
        node: relative_rounding(values, evaluated.rounding(node), anchors)
        for node, values in evaluated.arguments.items()
    }
    used = ([node for call in aggregates_in(tree) for node in call.arguments] for tree in trees)
    return np.concatenate([reduce(np.maximum, map(of_argument.__getitem__, each)) for each in used])


def rounding_of_data(observations: Observations, anchors: Ints | None) -> Floats:
    """`Test.rounding` for a function: the worst of all the numeric columns, as it may use any."""
    worst = np.zeros(1)
    for part in map(observations.complete, observations.parts):
        names = free_columns(part, observations.reserved)
        columns = [part[name] for name in names] if is_table(part) else [as_array("data", part)]
        for column in filter(is_numeric, columns):
            values = numbers("data", column).reshape(observations.design.n_rows, -1).T
            worst = np.maximum(worst, relative_rounding(values, rounding(values), anchors).max())
    return worst


def on_data(bind: Bind, scheme: Arrangements) -> Floats:
    """Each output's value on the data as it is."""
    return whole_values(bind(scheme.observed).evaluate_first())[:, 0]


def followed_by(bound: BoundStatistic, finish: Callable[[Evaluation], Floats]) -> BoundStatistic:
    """The statistic with `finish` applied to each of its evaluations."""

    def evaluate(chunk: range) -> Evaluation:
        evaluation = bound.evaluate(chunk)
        with np.errstate(all="ignore"):
            values = finish(evaluation)
        return Evaluation(values, np.zeros(len(values)), failure=evaluation.failure)

    # A plain one, since a subclass may offer another way to the values, which would skip `finish`.
    settings = bound.item_bytes, bound.path, bound.compiled, bound.min_chunk, bound.max_chunk
    return BoundStatistic(evaluate, *settings, bound.passing_bytes)


def whole_values(evaluation: Evaluation) -> Floats:
    """The values with their offsets added back."""
    return evaluation.values + evaluation.offsets[:, np.newaxis]
