"""Any Python function as a statistic: rows in the user's own type in, labelled values out."""

import inspect
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from refold.data.containers import (
    as_array,
    column_names,
    is_table,
    take,
    with_column,
    without,
)
from refold.data.types import Array, Container, Ints
from refold.engine.compile import kernel
from refold.engine.run import batches
from refold.inference.direct import Nature
from refold.schemes.permutation import Relabelling
from refold.schemes.scheme import Scheme
from refold.statistics.outputs import Outputs
from refold.statistics.statistic import Comparison, Evaluation, Evaluator, as_evaluation
from refold.statistics.value import Value

# These mean "no value on these rows". Anything else is a fault in the function, and is raised.
UNDEFINED = (ArithmeticError, ValueError)


@dataclass(frozen=True)
class Argument:
    """One sample's rows of one part, as a function is given them."""

    data: Container
    sample: int | None = None  # None: all the rows of the draw
    member: Array | None = None  # where units span samples, the rows that belong to this one

    batches = True

    def rows(self, scheme: Scheme, picks: Array, kept: Array | None) -> Ints:
        if self.sample is not None and self.member is None:
            places = scheme.units.sample_places[self.sample]
            picks, kept = picks.take(places, axis=-1), None if kept is None else kept[places]
        rows = scheme.population.rows(picks if kept is None else picks[kept])
        return rows if self.member is None else rows[self.member[rows]]

    def taken(self, rows: Ints, rows_last: bool) -> Container:
        if self._is_plain_column:
            return _gather(self.data, rows)
        return self.data.take(rows, axis=-1) if rows_last else take(self.data, rows)

    @cached_property
    def _is_plain_column(self) -> bool:
        data = self.data
        return isinstance(data, np.ndarray) and data.ndim == 1 and data.dtype in (float, int)


@dataclass(frozen=True)
class Shuffled(Argument):
    """A part whose rows, or just one of whose columns, are shuffled against the other parts."""

    moves: bool = True
    column: Any = None

    @property
    def batches(self) -> bool:  # type: ignore[override]
        return self.column is None

    def rows(self, scheme: Scheme, picks: Array, kept: Array | None) -> Ints:
        assert isinstance(scheme, Relabelling) and scheme.units.of_row is not None
        shape = *picks.shape[:-1], len(scheme.units.of_row)
        if self.moves:
            return scheme.sources_of(np.atleast_2d(picks)).reshape(shape)
        return np.broadcast_to(np.arange(shape[-1], dtype=np.uint32), shape).copy()

    def taken(self, rows: Ints, rows_last: bool) -> Container:
        if self.column is None:
            return super().taken(rows, rows_last)
        values = self.data[self.column] if is_table(self.data) else self.data[:, self.column]
        return with_column(self.data, self.column, take(values, rows))


class Called:
    """Each inner list of `calls` is one call's arguments; `comparison` combines the calls."""

    smooth, notes = False, ()

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        calls: Sequence[Sequence[Argument]],
        comparison: Comparison,
        original: Scheme,
        reserved: Collection[Hashable] = (),
        groups: Hashable = None,
    ) -> None:
        self.function, self.comparison, self.calls = function, comparison, calls
        self.batched, self.axis = False, dict[str, int]()
        self.group_column: Hashable = None
        self.outputs = self._first_call(original, reserved)
        self.names = self.outputs.names(name)
        if groups is not None and not self.batched and self._tells_groups_apart(original, groups):
            self.group_column = groups

    def _first_call(self, original: Scheme, reserved: Collection[Hashable]) -> Outputs:
        """Settle what the function is given: arrays if it has `axis`, else the type that came."""
        given, picks = self.calls, original.picks(range(1))[0]
        axis, first = _axis_parameter(self.function), given[0][0]
        if axis and first.batches:
            with suppress(*UNDEFINED, TypeError, AttributeError, LookupError):
                self.calls, self.axis = (
                    _converted(given, partial(_rows_last, reserved)),
                    {"axis": -1},
                )
                outputs = self._outputs(original, picks)
                if self._takes_batches(original, outputs):
                    self.batched = True
                    free = (
                        column_names(without(first.data, reserved)) if is_table(first.data) else []
                    )
                    return (
                        replace(outputs, shown_as=free)
                        if len(free) == outputs.size > 1
                        else outputs
                    )
        self.calls, self.axis = given, {"axis": 0} if axis and axis.default is axis.empty else {}
        try:
            return self._outputs(original, picks)
        except (TypeError, AttributeError):
            if not any(isinstance(argument.data, list) for argument in given[0]):
                raise
        self.calls = _converted(given, partial(as_array, "data"))  # it does arithmetic on lists
        return self._outputs(original, picks)

    def _outputs(self, original: Scheme, picks: Array) -> Outputs:
        with np.errstate(all="ignore"):
            return Outputs.of([self._call(call, original, picks, None) for call in self.calls])

    def _takes_batches(self, original: Scheme, outputs: Outputs) -> bool:
        if not original.population.are_rows:
            return True  # draws differ in length, so each is a call of its own
        twice = self._call(self.calls[0], original, np.repeat(original.picks(range(1)), 2, 0), None)
        return outputs.of_batch(twice).shape == (outputs.size, 2)

    def _tells_groups_apart(self, original: Scheme, groups: Hashable) -> bool:
        """Whether the function groups by the column, yet does not care what the labels are.

        Then a group drawn twice must appear as two, or the function would merge the copies.
        """
        picks = original.picks(range(1))[0]
        doubled = np.concatenate([picks[::2], picks[::4], picks[1:2]]).astype(np.uint32)
        call, values = [replace(own, sample=None, member=None) for own in self.calls[0]], []
        for self.group_column in (None, groups):
            try:
                values += [
                    self.outputs.of_one(self._call(call, original, own, None))
                    for own in (picks, doubled)
                ]
            except Exception:  # it looks its labels up somewhere
                break
        self.group_column = None
        same = partial(np.allclose, rtol=1e-12, atol=0, equal_nan=True)
        return len(values) == 4 and same(values[0], values[2]) and not same(values[1], values[3])

    def _call(
        self, call: Sequence[Argument], scheme: Scheme, picks: Array, kept: Array | None
    ) -> Any:
        arguments = []
        for argument in call:
            rows = argument.rows(scheme, picks, kept)
            data = argument.taken(rows, self.axis.get("axis") == -1)
            if self.group_column is not None:
                copies = np.cumsum(np.isin(rows, scheme.population.first_rows))
                data = with_column(data, self.group_column, copies)
            arguments.append(data)
        return self.function(*arguments, **self.axis)

    def nature(self, output: int) -> Nature:
        return Nature()

    def bind(self, scheme: Scheme, *, errors: bool = False, alone: bool = True) -> Evaluator:
        path = f"general (a Python function{', in batches' * self.batched})"
        item_bytes = 16 * self.outputs.size * len(self.calls) + scheme.units.count
        return Evaluator(partial(self._evaluate, scheme), item_bytes, path, compiled=False)

    def _evaluate(self, scheme: Scheme, chunk: range) -> Evaluation:
        values = np.full((len(self.calls), self.outputs.size, len(chunk)), np.nan)
        failure = None
        with np.errstate(all="ignore"):
            for columns, picks, kept in self._draws(scheme, chunk):
                read = self.outputs.of_batch if picks.ndim == 2 else self.outputs.of_one
                for number, call in enumerate(self.calls):
                    try:
                        returned = self._call(call, scheme, picks, kept)
                    except UNDEFINED as error:
                        if picks.ndim == 2:
                            raise
                        failure = f"{type(error).__name__}: {error}"
                    else:
                        values[number, :, columns] = read(returned)
            combined = self.comparison.combine(list(map(Value, values)))
        return replace(as_evaluation(combined), failure=failure)

    def _draws(self, scheme: Scheme, chunk: range) -> Iterator[tuple[Any, Array, Array | None]]:
        """Each call's replicates, with their picks: one replicate's, or a batch's."""
        width = self.calls[0][0].data.size // self.calls[0][0].data.shape[-1] if self.batched else 0
        for batch in batches(chunk, (4 + 4 * width) * scheme.units.count):
            picks, kept, first = scheme.picks(batch), scheme.kept(batch), batch.start - chunk.start
            if self.batched and kept is None and scheme.population.are_rows:
                yield slice(first, first + len(batch)), picks, None
                continue
            for number, own in enumerate(picks):
                yield first + number, own, None if kept is None else kept[number]


def _axis_parameter(function: Callable[..., Any]) -> inspect.Parameter | None:
    try:
        return inspect.signature(function).parameters.get("axis")
    except ValueError:  # built-ins such as max have no signature
        return None


def _converted(
    calls: Sequence[Sequence[Argument]], convert: Callable[[Container], Container]
) -> list[list[Argument]]:
    distinct = {id(argument.data): argument.data for call in calls for argument in call}
    converted = {key: convert(data) for key, data in distinct.items()}
    return [[replace(own, data=converted[id(own.data)]) for own in call] for call in calls]


def _rows_last(reserved: Collection[Hashable], data: Container) -> Array:
    if is_table(data):
        data = np.array(
            [np.asarray(data[name]) for name in column_names(data) if name not in reserved]
        )
        return data[0] if len(data) == 1 else data
    return np.ascontiguousarray(np.moveaxis(as_array("data", data), 0, -1))


@kernel
def _gather(values: Array, rows: Ints) -> Array:
    out = np.empty(rows.shape, values.dtype)
    for place in range(rows.size):
        out.flat[place] = values[rows.flat[place]]
    return out
