"""The interface of a statistic, which expressions, functions and fitted models all share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, Protocol

import numpy as np

from refold.data.records import record
from refold.data.types import Floats, Mask
from refold.engine.blas import one_blas_thread
from refold.engine.lazy import altered
from refold.engine.run import CHUNK_BYTES, run
from refold.engine.workers import Results, T, Task, joblib_settings
from refold.inference.traits import Traits
from refold.schemes.scheme import Scheme
from refold.statistics.value import Value

MANY_VALUES = 2**22  # from here, a copy of the replicates is worth avoiding


@record
class Evaluation:
    """A statistic's values in some replicates.

    Output j of replicate b is `offsets[j] + values[j, b]`. The offset is kept apart so that data
    far from 0 loses no precision.
    """

    values: Floats
    offsets: Floats
    errors: Floats | None = None  # standard errors by the delta method; NaN where there is none
    failure: str | None = None  # what a callable raised, where it did
    n_inverted: Any = 0  # for each output, the replicates in which a divisor is negative
    n_separated: int = 0  # the replicates in which a model's fit has no finite solution
    in_doubt: Mask | None = None  # the replicates that a model's shortcut leaves to a real fit

    def of_outputs(self, n_names: int, kept: slice) -> "Evaluation":
        """Only some of each name's outputs. Those of a lone name are not copied."""

        def part(of_all: Any) -> Any:
            if not isinstance(of_all, np.ndarray):
                return of_all
            if n_names == 1:
                return of_all[kept]
            rest = of_all.shape[1:]
            return of_all.reshape(n_names, -1, *rest)[:, kept].reshape(-1, *rest)

        values, offsets, errors = map(part, (self.values, self.offsets, self.errors))
        return Evaluation(values, offsets, errors, self.failure, part(self.n_inverted))


class TwoSteps(ABC):
    """An `evaluate` that can summarise several chunks, and then finish them all at once.

    A finish is many short steps that hold the GIL, so one in each chunk would keep threads waiting.
    """

    @abstractmethod
    def summarise(self, chunk: range) -> Any:
        """All that the finish needs of these replicates."""

    @abstractmethod
    def finish(self, summaries: Sequence[Any]) -> Evaluation:
        """The evaluation of consecutive chunks."""

    def __call__(self, chunk: range) -> Evaluation:
        return self.finish([self.summarise(chunk)])


@record
class BoundStatistic:
    """A statistic bound to a scheme, so that it can be evaluated on any chunk of replicates.

    `path` says which computation it uses. The other fields are as `engine.run` takes them.
    """

    evaluate: Callable[[range], Evaluation]
    item_bytes: int
    path: str
    compiled: bool = True
    min_chunk: int = 1
    max_chunk: int | None = None
    passing_bytes: int = 0

    def evaluate_first(self, count: int = 1) -> Evaluation:
        """The first few replicates, as one chunk on this thread."""
        with one_blas_thread() if self.compiled else nullcontext():
            return self.evaluate(range(count))

    def map_chunks(self, task: Task[T], count: int, n_jobs: int | None) -> Results[T]:
        """Run `task` over `count` replicates, in the chunks and on the workers that suit this."""
        least, most = self.min_chunk, self.max_chunk
        chunked = partial(run, item_bytes=self.item_bytes, min_chunk=least, max_chunk=most)
        passing = self.passing_bytes
        return chunked(task, count, compiled=self.compiled, n_jobs=n_jobs, passing_bytes=passing)

    def evaluate_all(self, count: int, n_jobs: int | None) -> Evaluation:
        """All `count` replicates, shared among the workers."""
        all_fit = count * (self.item_bytes - self.passing_bytes) <= CHUNK_BYTES
        if all_fit and isinstance(steps := self.evaluate, TwoSteps):
            found = steps.finish(list(self.map_chunks(steps.summarise, count, n_jobs)))
            return altered(found, values=np.asarray(found.values, float))
        room: Evaluation | None = None  # for them all, once the first chunk has shown how much

        def stored(chunk: range) -> tuple[Evaluation, bool]:
            """A chunk, and whether it is already in `room`. Threads store theirs once it exists."""
            part, into = self.evaluate(chunk), room
            if into is not None:
                _store(part, into, chunk.start)
            return part, into is not None

        is_long = self.compiled and count * self.item_bytes > CHUNK_BYTES
        on_threads = is_long and joblib_settings()[0] is None
        # A worker in another process could not write into `room`.
        task = stored if on_threads else partial(_not_stored, self.evaluate)
        start, failure, n_inverted, n_separated = 0, None, 0, 0
        for part, is_stored in self.map_chunks(task, count, n_jobs):
            if part.values.shape[1] == count and part.values.size <= MANY_VALUES:
                room = part
            elif not is_stored:
                _store(part, room := room or _room_for(part, count), start)
            start, failure = start + part.values.shape[1], failure or part.failure
            n_inverted, n_separated = n_inverted + part.n_inverted, n_separated + part.n_separated
        assert room is not None
        values = np.asarray(room.values, float)
        return Evaluation(values, room.offsets, room.errors, failure, n_inverted, n_separated)


def _not_stored(evaluate: Callable[[range], Evaluation], chunk: range) -> tuple[Evaluation, bool]:
    return evaluate(chunk), False


def _store(part: Evaluation, room: Evaluation, start: int) -> None:
    place = slice(start, start + part.values.shape[1])
    room.values[:, place] = part.values
    if room.errors is not None:
        room.errors[:, place] = part.errors


def _room_for(first: Evaluation, count: int) -> Evaluation:
    """Room for replicates like these. Very many errors get single precision, if in its range."""
    values, dtype = np.empty((len(first.values), count)), "float64"
    if first.errors is None:
        return Evaluation(values, first.offsets)
    if values.size > MANY_VALUES and len(sizes := first.errors[first.errors > 0]):
        dtype = "float32" if sizes.min() > 1e-25 and sizes.max() < 1e25 else dtype
    return Evaluation(values, first.offsets, np.empty(values.shape, dtype))


class Statistic(Protocol):
    """Anything that gives values for the replicates of a scheme."""

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each output of one sample. Each has a value for every contrast."""

    @property
    def notes(self) -> tuple[str, ...]: ...

    @property
    def smooth(self) -> bool:
        """Whether every output is a smooth function of sums, and so has a standard error."""

    def bind(self, scheme: Scheme, *, errors: bool = False, alone: bool = True) -> BoundStatistic:
        """Prepare for a scheme. `errors` asks for each replicate's standard error too.

        If `alone`, no other statistic must see the same rows, so any draws with the right law do.
        """

    def traits(self, output: int) -> Traits:
        """What an interval may assume of an output. Outputs go by name, and then by contrast."""


def _interleaved(parts: Sequence[Floats]) -> Floats:
    """Each contrast's (outputs, replicates) as one array, output by output."""
    first = parts[0]
    return first if len(parts) == 1 else np.concatenate(parts, 1).reshape(-1, first.shape[1])


def as_evaluation(outputs: Sequence[Value], errors: Sequence[Floats] | None = None) -> Evaluation:
    """The evaluation that holds the value of each contrast."""
    values, step = _interleaved([output.rest for output in outputs]), len(outputs)
    offsets, n_inverted = np.empty(len(values)), np.zeros(len(values), int)
    for first, output in enumerate(outputs):
        offsets.flat[first::step] = output.offset
        if output.inverted is not False:
            n_inverted[first::step] = np.broadcast_to(output.inverted, output.rest.shape).sum(1)
    joined = None if errors is None else _interleaved(errors)
    return Evaluation(values, offsets, joined, n_inverted=n_inverted)


def concatenated(parts: Sequence[Evaluation]) -> Evaluation:
    """The outputs of several evaluations of the same replicates, one after another."""
    if len(parts) == 1:
        return parts[0]
    values = np.concatenate([part.values for part in parts])
    errors = None
    if any(part.errors is not None for part in parts):
        missing = [np.full_like(p.values, np.nan) if p.errors is None else p.errors for p in parts]
        errors = np.concatenate(missing)
    failure = next((part.failure for part in parts if part.failure), None)
    offsets = np.concatenate([part.offsets for part in parts])
    inverted = np.concatenate([np.full(len(part.values), part.n_inverted) for part in parts])
    return Evaluation(values, offsets, errors, failure, inverted)


def side_by_side(parts: Sequence[BoundStatistic]) -> BoundStatistic:
    """One bound statistic with the outputs of them all."""
    return BoundStatistic(
        lambda chunk: concatenated([part.evaluate(chunk) for part in parts]),
        sum(part.item_bytes for part in parts),
        " and ".join(dict.fromkeys(part.path for part in parts)),
        all(part.compiled for part in parts),
        max_chunk=min((p.max_chunk for p in parts if p.max_chunk is not None), default=None),
        passing_bytes=sum(part.passing_bytes for part in parts),
    )
