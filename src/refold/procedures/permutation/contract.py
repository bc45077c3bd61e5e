"""What a null hypothesis hands over to be counted, and the helpers that build it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from refold.data.choices import Adjustment, Alternative
from refold.data.types import Floats
from refold.results.permutation import StatisticKind
from refold.schemes.permutation import Arrangements
from refold.statistics.statistic import BoundStatistic, Evaluation, Statistic

Bind = Callable[[Any], BoundStatistic]  # takes the test's scheme, or a variant of it


@dataclass(frozen=True)
class Settings:
    """The checked options of `permutation_test`."""

    baseline: Any
    alternative: Alternative
    studentize: bool
    adjust: Adjustment | None
    n_resamples: int
    seed: int
    n_jobs: int | None


@dataclass(frozen=True, kw_only=True)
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
    # Those of the textbook t (one number) or F (two), where there is one.
    degrees_of_freedom: Callable[[], tuple[Any, ...]] | None = None
    # `bind` may give any increasing function of the statistic, which this turns back.
    to_reported: Callable[[Floats], Floats] | None = None
    reported: Floats | None = None  # the observed statistic, where `to_reported` cannot give it
    notes: tuple[str, ...] = ()

    @classmethod
    def of_effect(cls, effect: Statistic, scheme: Arrangements, studentize: bool) -> Self:
        """An effect as it is or, with `studentize`, a smooth one over its standard error."""

        def finish(evaluation: Evaluation) -> Floats:
            values, errors = whole_values(evaluation), evaluation.errors
            return values if errors is None else np.where(values == 0, 0.0, values / errors)

        return cls(
            bind=lambda arrangements: followed_by(
                effect.bind(arrangements, errors=studentize), finish
            ),
            kind="t" if studentize else "estimate",
            estimate=on_data(effect.bind, scheme),
            is_studentized=studentize,
        )

    def as_reported(self, values: Floats) -> Floats:
        return values if self.to_reported is None else self.to_reported(values)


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

    @cached_property
    def observed(self) -> Floats:
        """What `statistic.bind` gives on the data as it is."""
        return on_data(self.statistic.bind, self.scheme)

    @property
    def reported(self) -> Floats:
        """The observed statistic, as the result shows it."""
        if self.statistic.reported is not None:
            return self.statistic.reported
        return self.statistic.as_reported(self.observed)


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
    return BoundStatistic(evaluate, *settings)


def whole_values(evaluation: Evaluation) -> Floats:
    """The values with their offsets added back."""
    return evaluation.values + evaluation.offsets[:, np.newaxis]
