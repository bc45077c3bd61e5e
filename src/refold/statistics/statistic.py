"""What expressions, callables and fitted models all become: draws in, values out."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from refold.data.types import Floats
from refold.engine.blas import one_blas_thread
from refold.engine.run import run
from refold.inference.closed_form import Traits
from refold.schemes.scheme import Scheme
from refold.statistics.value import Value, apply, chained

MANY_VALUES = 2**22  # from here, a copy of the replicates is worth avoiding
CONTRASTS = {"difference": "{} - {}", "ratio": "{} / {}", "relative": "{} / {} - 1"}


@dataclass(frozen=True)
class Evaluation:
    """Output j of replicate b is `offsets[j] + values[j, b]`."""

    values: Floats
    offsets: Floats
    errors: Floats | None = None  # standard errors by the delta method; NaN where there is none
    failure: str | None = None  # what a callable raised, where it did
    n_inverted: Any = 0  # for each output, the replicates in which a divisor is negative
    n_separated: int = 0  # the replicates in which a model's fit has no finite solution


@dataclass(frozen=True)
class BoundStatistic:
    """A statistic bound to a scheme."""

    evaluate: Callable[[range], Evaluation]
    item_bytes: int
    path: str
    compiled: bool = True
    min_chunk: int = 1
    max_chunk: int | None = None

    def evaluate_first(self, count: int = 1) -> Evaluation:
        """A few replicates, on this thread."""
        with one_blas_thread() if self.compiled else nullcontext():
            return self.evaluate(range(count))

    def evaluate_all(self, count: int, n_jobs: int | None) -> Evaluation:
        parts = run(
            self.evaluate,
            count,
            compiled=self.compiled,
            n_jobs=n_jobs,
            item_bytes=self.item_bytes,
            min_chunk=self.min_chunk,
            max_chunk=self.max_chunk,
        )
        done, whole = 0, None
        for part in parts:
            if whole is None:
                values = np.empty((len(part.values), count))
                errors = None if part.errors is None else _room_for(part.errors, values.shape)
                whole = Evaluation(values, part.offsets, errors)
            own = slice(done, done := done + part.values.shape[1])
            whole.values[:, own] = part.values
            if whole.errors is not None:
                whole.errors[:, own] = part.errors
            failure, inverted = whole.failure or part.failure, whole.n_inverted + part.n_inverted
            separated = whole.n_separated + part.n_separated
            whole = replace(whole, failure=failure, n_inverted=inverted, n_separated=separated)
        assert whole is not None
        return whole


def _room_for(errors: Floats, shape: tuple[int, ...]) -> Floats:
    """Very many standard errors are held in single precision, if they are well inside its range."""
    sizes = errors[errors > 0]
    halve = math.prod(shape) > MANY_VALUES and len(sizes) and np.abs(np.log10(sizes)).max() < 25
    return np.empty(shape, np.float32 if halve else np.float64)


class Statistic(Protocol):
    @property
    def names(self) -> tuple[str, ...]:
        """One for each output of one sample; each has a value for every comparison."""

    @property
    def notes(self) -> tuple[str, ...]: ...

    @property
    def smooth(self) -> bool:
        """Whether every output is a smooth function of sums, and so has a standard error."""

    def bind(self, scheme: Scheme, *, errors: bool = False, alone: bool = True) -> BoundStatistic:
        """`alone` means that no other statistic needs to see the same rows."""

    def traits(self, output: int) -> Traits:
        """`output` counts through names, then through comparisons."""


@dataclass(frozen=True)
class Contrasts:
    """How the statistics of several samples become outputs. With no contrast, each stands alone."""

    samples: tuple[str, ...] = ("",)
    contrast: str | None = None
    baseline: int = 0
    among_others: bool = False  # whether the result has more statistics than those given here

    @cached_property
    def members(self) -> list[tuple[int, ...]]:
        """The samples behind each output."""
        samples = range(len(self.samples))
        if self.contrast is None:
            return [(sample,) for sample in samples]
        return [(sample, self.baseline) for sample in samples if sample != self.baseline]

    def labels(self, names: Sequence[str], form: str | None = None) -> tuple[str, ...]:
        if self.contrast is None:
            return tuple(names)
        form = form or CONTRASTS[self.contrast]
        pairs = [form.format(*(self.samples[own] for own in members)) for members in self.members]
        if self.subject(names):
            return tuple(pairs)
        return tuple(f"{name}: {pair}" for name in names for pair in pairs)

    def subject(self, names: Sequence[str]) -> str:
        """The name that `labels` leaves out."""
        return names[0] if self.contrast and len(names) == 1 and not self.among_others else ""

    def spelled_out(self, names: Sequence[str]) -> tuple[str, ...]:
        """Labels that name the statistic of each sample, as in "median of a - median of b"."""
        assert self.contrast is not None
        return tuple(
            CONTRASTS[self.contrast].format(*(f"{name} of {self.samples[own]}" for own in members))
            for name in names
            for members in self.members
        )

    def combine(self, values: Sequence[Value]) -> list[Value]:
        if self.contrast is None:
            return list(values)
        operation = "-" if self.contrast == "difference" else "/"
        combined = [apply(operation, values[own], values[base]) for own, base in self.members]
        if self.contrast == "relative":
            return [_relative(ratio, values[self.baseline]) for ratio in combined]
        return combined


def _relative(ratio: Value, baseline: Value) -> Value:
    """The change over the baseline's absolute value, so that a rise is always positive."""
    sign = np.where(baseline.whole < 0, -1.0, 1.0)
    change = chained((ratio.rest - 1) * sign, 0.0, (ratio, lambda: sign))
    return replace(change, inverted=ratio.inverted)


def interleaved(parts: Sequence[Floats]) -> Floats:
    """Each comparison's (outputs, ...) as one array, output by output."""
    return parts[0] if len(parts) == 1 else np.stack(parts, axis=1).reshape(-1, *parts[0].shape[1:])


def as_evaluation(outputs: Sequence[Value], errors: Sequence[Floats] | None = None) -> Evaluation:
    """From the value of each comparison."""
    return Evaluation(
        interleaved([own.rest for own in outputs]),
        interleaved([np.zeros(len(own.rest)) + np.ravel(own.offset) for own in outputs]),
        None if errors is None else interleaved(errors),
        n_inverted=interleaved([own.n_inverted for own in outputs]),
    )


def concatenated(parts: Sequence[Evaluation]) -> Evaluation:
    if len(parts) == 1:
        return parts[0]
    values = np.concatenate([part.values for part in parts])
    errors = None
    if any(part.errors is not None for part in parts):
        missing = [np.full_like(p.values, np.nan) if p.errors is None else p.errors for p in parts]
        errors = np.concatenate(missing)
    failure = next((part.failure for part in parts if part.failure), None)
    offsets = np.concatenate([part.offsets for part in parts])
    inverted = np.concatenate(
        [np.broadcast_to(part.n_inverted, len(part.values)) for part in parts]
    )
    return Evaluation(values, offsets, errors, failure, inverted)


def side_by_side(evaluators: Sequence[BoundStatistic]) -> BoundStatistic:
    """One evaluator with the outputs of them all."""
    return BoundStatistic(
        lambda chunk: concatenated([own.evaluate(chunk) for own in evaluators]),
        sum(own.item_bytes for own in evaluators),
        " and ".join(dict.fromkeys(own.path for own in evaluators)),
        all(own.compiled for own in evaluators),
    )


@dataclass(frozen=True)
class JointStatistic:
    """Statistics of different kinds, on the same draws."""

    parts: Sequence[Statistic]
    n_comparisons: int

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

    def traits(self, output: int) -> Traits:
        for part in self.parts:
            if output < (size := len(part.names) * self.n_comparisons):
                break
            output -= size
        return part.traits(output)
