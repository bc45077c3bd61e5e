"""How the values of a statistic in several samples become the outputs of a result."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple, Protocol

import numpy as np

from refold.data.labels import spelled_level
from refold.data.messages import keyword
from refold.data.types import Ints
from refold.engine.lazy import altered, unlocked_property
from refold.inference.traits import Traits
from refold.schemes.scheme import Scheme
from refold.statistics.statistic import BoundStatistic, Evaluation, Statistic, side_by_side
from refold.statistics.value import Value, apply, chained

CONTRASTS = {
    "difference": "{} - {}",
    "ratio": "{} / {}",
    "relative": "{} / {} - 1",
    "standardized": "({} - {}) / sd",
}


class Comparable(Statistic, Protocol):
    """A statistic that has a value in each sample, and so can compare them in other ways."""

    def compared(self, contrasts: "Contrasts") -> "Comparable":
        """A shallow copy with other outputs, of the samples alone too. It makes the same draws."""


class Row(NamedTuple):
    """What one output of a result is about. Whatever does not apply is None."""

    statistic: str
    sample: Any
    baseline: Any
    segment: Any
    n: int  # the rows behind it, which for a contrast are those of both samples
    n_groups: int | None  # only of one sample, since two may share groups
    # For a contrast, the statistic and the number of rows in the sample and in the baseline.
    values: tuple[float, ...] = ()
    sizes: tuple[int, ...] = ()


class Spread(NamedTuple):
    """The variance of one sample's rows, and their number."""

    variance: Value
    n_rows: Value


class Sizes(NamedTuple):
    """The size of each sample."""

    rows: Ints
    groups: Ints | None = None
    are_paired: bool = False  # whether they all have the same rows


@dataclass(frozen=True)
class Contrasts:
    """How the statistics of several samples become outputs. With no contrast, each stands alone."""

    samples: tuple[str, ...] = ("",)
    contrast: str | None = None
    baseline: int = 0
    among_others: bool = False  # whether the result has more statistics than those given here
    pairwise: bool = False  # whether each sample is compared with every earlier one
    with_samples: bool = False  # whether the samples' own outputs follow the contrasts
    levels: tuple[Any, ...] = (None,)  # the samples, as the user's own values
    segment: Any = None  # the level of `segments` that the samples lie in
    segment_column: Any = None  # the column that it is a level of, if that has a name
    control: str | None = None  # a sample whose name suggests that it should be the baseline
    absent: frozenset[int] = frozenset()  # if any, it has only the outputs that need one of these
    pair: tuple[int, ...] = ()  # if given, a sample and its baseline, which are its only contrast

    @unlocked_property
    def members(self) -> list[tuple[int, ...]]:
        """The samples behind each output: one alone, or one and its baseline."""
        if self.pair:
            return [self.pair]
        if self.absent:
            of_all = replace(self, absent=frozenset()).members
            return [members for members in of_all if self.absent.intersection(members)]
        samples = range(len(self.samples))
        alone: list[tuple[int, ...]] = [(sample,) for sample in samples]
        if self.contrast is None:
            return alone
        pairs = [(sample, self.baseline) for sample in samples if sample != self.baseline]
        if self.pairwise:
            pairs = [(later, earlier) for earlier, later in combinations(samples, 2)]
        return [*pairs, *(alone if self.with_samples else [])]

    @unlocked_property
    def alone(self) -> "Contrasts":
        """The same samples, each on its own."""
        return altered(self, contrast=None, control=None)

    def among(self, present: Sequence[int]) -> "Contrasts | None":
        """The outputs that need only these samples, if there are any."""
        is_against_baseline = self.contrast and not self.pairwise
        if len(present) < 1 + bool(self.contrast) or len(self.samples) == 1:
            return None
        if is_against_baseline and self.baseline not in present:
            return None
        samples, levels = (tuple(of[at] for at in present) for of in (self.samples, self.levels))
        baseline = present.index(self.baseline) if is_against_baseline else 0
        return replace(self, samples=samples, levels=levels, baseline=baseline)

    @property
    def null(self) -> float:
        """The value of a contrast between samples that do not differ."""
        return float(self.contrast == "ratio")

    @property
    def notes(self) -> tuple[str, ...]:
        if self.control is None:
            return ()
        first, offer = self.samples[self.baseline], keyword("baseline", self.control)
        return (f"The baseline is the first sample, {first!r}. Did you mean {offer}?",)

    def cells_of(self, output: int, sample_of_cell: Ints) -> slice:
        """The cells that an output rests on: one sample's if it is of one, and otherwise all."""
        sample, *others = self.members[output % len(self.members)]
        if others or not sample_of_cell[-1]:
            return slice(0, len(sample_of_cell))
        return slice(bisect_left(sample_of_cell, sample), bisect_right(sample_of_cell, sample))

    def rows(
        self, names: Sequence[str], sizes: Sequence[Sizes], of_samples: Evaluation | None
    ) -> list[Row]:
        """What each output is about. A contrast needs `of_samples`, the samples' own estimates."""
        estimates = np.empty((len(names), 0))
        if of_samples is not None:
            estimates = (of_samples.values[:, 0] + of_samples.offsets).reshape(len(names), -1)
        if self.absent:
            estimates = np.full((len(names), len(self.samples)), np.nan)

        def row(name: str, values: list[float], sizes: Sizes, at: int, base: int = -1) -> Row:
            sample, n = self.levels[at], int(sizes.rows[at])
            if base < 0:
                n_groups = None if sizes.groups is None else int(sizes.groups[at])
                return Row(name, sample, None, self.segment, n, n_groups)
            of_both = (values[at], values[base]), (n, int(sizes.rows[base]))
            n = max(of_both[1]) if sizes.are_paired else sum(of_both[1])
            return Row(name, sample, self.levels[base], self.segment, n, None, *of_both)

        of_names = zip(names, estimates.tolist(), sizes, strict=True)
        return [
            row(name, values, size, *each)
            for name, values, size in of_names
            for each in self.members
        ]

    def labels(self, names: Sequence[str], form: str | None = None) -> tuple[str, ...]:
        """The label of each output. `form` spells a contrast, if not in the usual way."""
        if not self.has_parts:
            return tuple(names)
        pairs = self._spelled(self.samples, form)
        if self.subject(names):
            return tuple(pairs)
        return tuple(f"{name}: {pair}" for name in names for pair in pairs)

    @property
    def has_parts(self) -> bool:
        """Whether the outputs are about samples or a segment, and not all the rows."""
        return len(self.samples) > 1 or self.segment is not None

    def _spelled(self, samples: Sequence[str], form: str | None = None) -> list[str]:
        """Each contrast in words, given those for each sample."""
        form = form or (CONTRASTS[self.contrast] if self.contrast else "{}")
        spelled = [form.format(*(samples[sample] for sample in each)) for each in self.members]
        if self.segment is None:
            return spelled
        segment = spelled_level(self.segment, self.segment_column)
        return [f"{segment}: {text}" if text else segment for text in spelled]

    def subject(self, names: Sequence[str]) -> str:
        """The name that `labels` leaves out."""
        return names[0] if self.has_parts and len(names) == 1 and not self.among_others else ""

    def spelled_out(self, names: Sequence[str]) -> tuple[str, ...]:
        """Labels that name the statistic of each sample, as in "median of a - median of b"."""
        of_samples = ([f"{name} of {sample}" for sample in self.samples] for name in names)
        return tuple(label for samples in of_samples for label in self._spelled(samples))

    @property
    def needs_spreads(self) -> bool:
        return self.contrast == "standardized"

    def combine(self, values: Sequence[Value], spreads: Sequence[Spread] = ()) -> list[Value]:
        """The value of each contrast, from that of each sample and, if needed, its spread."""

        def combined(sample: int, base: int | None = None) -> Value:
            if base is None:
                return values[sample]
            if self.contrast in ("ratio", "relative"):
                ratio = apply("/", values[sample], values[base])
                return ratio if self.contrast == "ratio" else _relative(ratio, values[base])
            difference = apply("-", values[sample], values[base])
            if self.needs_spreads:
                return apply("/", difference, _pooled_deviation(spreads[sample], spreads[base]))
            return difference

        return [combined(*members) for members in self.members]


ONE_SAMPLE = Contrasts()


def _pooled_deviation(*spreads: Spread) -> Value:
    """The denominator of Cohen's d: the root of the variances' mean, weighted by n - 1."""
    freedom = [apply("-", spread.n_rows, Value(1.0)) for spread in spreads]
    squares = map(partial(apply, "*"), freedom, (spread.variance for spread in spreads))
    return apply("sqrt", apply("/", apply("+", *squares), apply("+", *freedom)))


def _relative(ratio: Value, baseline: Value) -> Value:
    """The change over the baseline's absolute value, so that a rise is always positive."""
    sign = np.where(baseline.whole < 0, -1.0, 1.0)
    change = chained((ratio.rest - 1) * sign, 0.0, (ratio, lambda: sign))
    return replace(change, inverted=ratio.inverted)


@dataclass(frozen=True)
class Undefined:
    """A statistic that has no value on any rows, and only holds the place of its outputs."""

    names: tuple[str, ...]
    contrasts: Contrasts
    smooth, notes = True, ()

    def bind(self, scheme: Scheme, *, errors: bool = False, alone: bool = True) -> BoundStatistic:
        size = len(self.names) * len(self.contrasts.members)

        def evaluate(chunk: range) -> Evaluation:
            return Evaluation(np.full((size, len(chunk)), np.nan), np.zeros(size))

        return BoundStatistic(evaluate, 8 * size, "")

    def compared(self, contrasts: Contrasts) -> "Undefined":
        return replace(self, contrasts=contrasts)

    def traits(self, output: int) -> Traits:
        return Traits()


@dataclass(frozen=True)
class JointStatistic:
    """Several statistics as one, evaluated on the same draws."""

    parts: Sequence[Comparable]
    n_contrasts: int

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for part in self.parts for name in part.names)

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(note for part in self.parts for note in part.notes)

    @property
    def smooth(self) -> bool:
        return all(part.smooth for part in self.parts)

    def bind(self, scheme: Scheme, *, errors: bool = False, alone: bool = True) -> BoundStatistic:
        return side_by_side([part.bind(scheme, errors=errors, alone=False) for part in self.parts])

    def compared(self, contrasts: Contrasts) -> "JointStatistic":
        parts = [part.compared(contrasts) for part in self.parts]
        return JointStatistic(parts, len(contrasts.members))

    def traits(self, output: int) -> Traits:
        for part in self.parts:
            size = len(part.names) * self.n_contrasts
            if output < size:
                break
            output -= size
        return part.traits(output)
