"""Any Python function as a statistic: rows in the user's own type in, labelled values out."""

import inspect
import math
import time
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from refold.data.containers import as_array, is_pandas, is_table, with_column
from refold.data.errors import InputError, shown
from refold.data.messages import keyword
from refold.data.types import Array, Floats, Ints, Mask
from refold.engine.run import batches
from refold.inference.traits import Traits
from refold.schemes.scheme import Scheme
from refold.statistics.arguments import Argument, Arguments, changed, converted, with_rows_last
from refold.statistics.columns import Names, free_columns
from refold.statistics.contrasts import Contrasts
from refold.statistics.statistic import BoundStatistic, Evaluation, as_evaluation
from refold.statistics.value import Value
from refold.statistics.weighting import Support, most_freedom

# These mean "no value on these rows". Anything else is a fault in the function, and is raised.
UNDEFINED = (ArithmeticError, ValueError)
# A jackknife has few replicates, so its chunks are made long enough to hide their fixed cost.
_CHUNK_SECONDS, _LEAST_BATCH = 0.02, 64


@dataclass(frozen=True)
class Outputs:
    """The outputs that the function has on the data itself. Replicates are matched to these."""

    size: int
    labels: Sequence[Hashable] | None = None  # the keys, if it returns a dict or a series
    shown_as: Sequence[Hashable] | None = None  # their names in the result

    @classmethod
    def of(cls, returned: Sequence[Any]) -> "Outputs":
        """The outputs, from what the function returned for each sample."""
        returned = list(map(_unwrapped, returned))
        labels = None
        if _labelled(returned[0]) is not None:
            labels = list(dict.fromkeys(key for item in returned for key in _labelled(item) or ()))
        if not (size := _floats(returned[0]).size if labels is None else len(labels)):
            raise InputError("statistic returned no values. Return at least one number.")
        return cls(size, labels, labels)

    def names(self, function: str) -> tuple[str, ...]:
        """The outputs' names, which without labels come from the function's."""
        if self.shown_as is not None:
            return tuple(map(str, self.shown_as))
        if self.size == 1:
            return (function,)
        return tuple(f"{function}[{number}]" for number in range(self.size))

    def of_one(self, returned: Any) -> Floats | float:
        """One replicate's outputs. A label that it lacks is NaN."""
        if self.size == 1 and isinstance(returned, float):
            return returned
        returned = _unwrapped(returned)
        if self.labels is not None and (by_label := _labelled(returned)) is not None:
            returned = [by_label.get(label, np.nan) for label in self.labels]
        values = _floats(returned).ravel()
        if len(values) != self.size:
            raise InputError(
                f"statistic returned {self.size} values for the data but {len(values)} for a "
                "resample. Return the same number each time, or label them in a dict or series."
            )
        return values

    def of_batch(self, returned: Any) -> Floats:
        """A batch's outputs, as (outputs, replicates)."""
        returned = _unwrapped(returned)
        if self.labels is not None and (by_label := _labelled(returned)) is not None:
            returned = [by_label[label] for label in self.labels]
        return _floats(returned).reshape(self.size, -1)


@dataclass(eq=False, repr=False)
class Called:
    """A user's function as a `Statistic`, which is called on the rows of each draw.

    Each inner list of `calls` is one call's arguments, and `contrasts` combines the calls.
    """

    function: Callable[..., Any]
    label: str
    calls: Sequence[Arguments]
    contrasts: Contrasts
    original: Scheme  # its one draw leaves the data as it is
    reserved: Names = ()  # the columns of the design
    groups: Hashable = None  # the column that labels the drawn groups
    weights: Floats | None = None  # of the rows
    smooth, notes = False, ()

    def __post_init__(self) -> None:
        self.batched = False  # whether one call takes many draws
        self.axis: dict[str, int] = {}  # the function's `axis` argument, if it is given one
        self.group_column: Hashable = None  # a column in which each drawn group gets a new label
        self._weights_name = "" if self.weights is None else self._weights_parameter()
        self.outputs = self._first_call()
        self.names = self.outputs.names(self.label)
        if self.groups is not None and not self._has_rows_last and self._tells_groups_apart():
            self.group_column = self.groups

    @property
    def _has_rows_last(self) -> bool:
        return self.axis.get("axis") == -1

    def _weights_parameter(self) -> str:
        """The name by which the function takes weights."""
        for name in ("weights", "sample_weight"):
            found = _parameter(self.function, name)
            if found and found.kind in (found.POSITIONAL_OR_KEYWORD, found.KEYWORD_ONLY):
                return name
        raise InputError(
            f"The function {shown(self.label)} would ignore {keyword('weights')}. Give it a "
            "parameter named weights or sample_weight, which gets those of each resample's rows, "
            'or use an expression such as "mean(x)".'
        )

    def _weights_of(self, call: Arguments, rows: Sequence[Array]) -> dict[str, Any]:
        """The function's argument for weights: an array, or one for each of separate samples."""
        if self.weights is None:
            return {}
        are_separate = len(call) > 1 and call[0].sample is not None
        weights = tuple(map(self.weights.take, rows)) if are_separate else self.weights[rows[0]]
        return {self._weights_name: weights}

    def _first_call(self) -> Outputs:
        """Settle what the function is given: arrays if it has `axis`, else the type that came."""
        given, axis = self.calls, _parameter(self.function, "axis")
        if axis and given[0][0].column is None:  # one column cannot move alone in a batch
            with suppress(*UNDEFINED, TypeError, AttributeError, LookupError):
                return self._try_batches()
        self.calls, self.axis = given, {"axis": 0} if axis and axis.default is axis.empty else {}
        try:
            return self._outputs()
        except (TypeError, AttributeError):
            if not any(isinstance(argument.data, list) for argument in given[0]):
                raise
        self.calls = converted(given, partial(as_array, "data"))  # it does arithmetic on lists
        return self._outputs()

    def _try_batches(self) -> Outputs:
        """Switch to arrays with the rows last. It raises if the function cannot take those."""
        data = self.calls[0][0].data
        self.calls = converted(self.calls, partial(with_rows_last, self.reserved))
        self.axis = {"axis": -1}
        outputs = self._outputs()
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            self.batched = self._keeps_draws_apart(outputs)
        names = free_columns(data, self.reserved) if is_table(data) else []
        return replace(outputs, shown_as=names) if len(names) == outputs.size > 1 else outputs

    def _keeps_draws_apart(self, outputs: Outputs) -> bool:
        """Whether trial draws have the same outputs in a batch as they have alone.

        They do not if the function is random, or leaves `axis` out of some step such as `x.max()`.
        It raises if the batch's outputs have the wrong shape.
        """
        call, picks = self.calls[0], self.original.picks(range(1))[0]

        def returned(rows: Sequence[Array]) -> Any:
            taken = (argument.taken(each, True) for argument, each in zip(call, rows, strict=True))
            return self.function(*taken, axis=-1, **self._weights_of(call, rows))

        # With as many draws as columns, a function that mistakes one for the other would pass.
        count = 2 if len(call[0].data) == 3 else 3
        trials = [_trial_draws(it.rows(self.original, picks, None))[:count] for it in call]
        try:
            each = [outputs.of_one(returned(rows)) for rows in zip(*trials, strict=True)]
        except UNDEFINED:
            return False
        alone = np.array(each).reshape(count, outputs.size).T
        together = outputs.of_batch(returned(trials)).reshape(alone.shape)
        if (together == alone).all():
            return True
        spread = np.nan_to_num(np.ptp(alone, axis=1, keepdims=True), posinf=0)
        return bool(np.isclose(together, alone, 1e-13, 1e-5 * spread, equal_nan=True).all())

    def _on_data(self, call: Arguments) -> Any:
        """What the function returns for the rows as they were given."""
        with np.errstate(all="ignore"):
            return self._call(call, self.original, self.original.picks(range(1))[0], None)

    def _outputs(self) -> Outputs:
        started = time.perf_counter()
        self._returned = list(map(self._on_data, self.calls))
        self._seconds = time.perf_counter() - started
        return Outputs.of(self._returned)

    def on_data(self, outputs: Outputs) -> Evaluation:
        """What it gave for its own rows, matched to the `outputs` that it has on others."""
        values = (np.reshape(outputs.of_one(returned), (-1, 1)) for returned in self._returned)
        with np.errstate(all="ignore"):
            return as_evaluation(self.contrasts.combine(list(map(Value, values))))

    def _tells_groups_apart(self) -> bool:
        """Whether the function groups by the column, yet does not care what the labels are.

        Then a group drawn twice must appear as two, or the function would merge the copies.
        """
        picks = self.original.picks(range(1))[0]
        # Some groups twice and some once, so that merging the copies changes the value.
        doubled = np.concatenate([picks[::2], picks[::4], picks[1:2]]).astype(np.uint32)
        call = [replace(argument, sample=None, member=None) for argument in self.calls[0]]

        def value(drawn: Array, renumbered: Hashable) -> Any:
            self.group_column = renumbered
            return self.outputs.of_one(self._call(call, self.original, drawn, None))

        def labels_matter(drawn: Array) -> bool:
            as_given, renumbered = value(drawn, None), value(drawn, self.groups)
            return not np.allclose(as_given, renumbered, 1e-12, 0, equal_nan=True)

        try:
            return labels_matter(doubled) and not labels_matter(picks)
        except Exception:  # such as a function that looks its labels up in a dict
            return False
        finally:
            self.group_column = None

    def depends_on_size(self) -> bool:
        """Whether some output goes with the number of rows, as seen by repeating them all.

        A needless yes costs only time, whereas a wrong no would hide some of a total's error.
        """
        picks = self.original.picks(range(1))[0]

        def values(times: int) -> Floats:
            returned = (self._call(call, self.original, picks, None, times) for call in self.calls)
            return np.hstack(list(map(self.outputs.of_one, returned)))

        with suppress(*UNDEFINED), np.errstate(all="ignore"):
            once, twice, four_times = map(values, (1, 2, 4))
            first, second, size = np.abs([twice - once, four_times - twice, once])
            # The effect of a divisor such as n - 1 halves at each doubling, and is at most a third
            # of the value. That of a total, or of its log, does not fade.
            return bool(((second > 0.6 * first + 1e-9 * size) | (first > 0.4 * size)).any())
        return True

    def _call(
        self, call: Arguments, scheme: Scheme, picks: Array, kept: Array | None, times: int = 1
    ) -> Any:
        """The function's return value for one draw, or for a batch, with its rows `times` over."""
        arguments, all_rows = [], []
        for argument in call:
            rows = argument.rows(scheme, picks, kept)
            rows = rows if times == 1 else np.tile(rows, times)
            all_rows.append(rows)
            data = argument.taken(rows, self._has_rows_last)
            if self.group_column is not None:
                copies = np.cumsum(np.isin(rows, scheme.population.first_rows))
                data = with_column(data, self.group_column, copies)
            arguments.append(data)
        return self.function(*arguments, **self.axis, **self._weights_of(call, all_rows))

    def compared(self, contrasts: Contrasts) -> "Called":
        statistic = copy(self)
        statistic.contrasts = contrasts
        return statistic

    def traits(self, output: int) -> Traits:
        units, members, freedom = self.original.units, self.contrasts.members, math.inf
        if self._supports:
            calls = members[output % len(members)]
            supports = [support for call in calls for support in self._supports[call]]
            freedom = most_freedom(supports, share_units=len(units.sample_sizes) == 1)
        uneven, is_discrete = bool(self._supports) or not units.are_rows, self._is_discrete
        return Traits(uneven=uneven, most_freedom=freedom, is_discrete=partial(is_discrete, output))

    @cached_property
    def _supports(self) -> list[list[Support]]:
        """The units behind each argument of each call, if they do not all count equally."""
        weights, units, picks = self.weights, self.original.units, self.original.picks(range(1))[0]
        if units.has_empty and weights is None:
            weights = np.ones(units.sizes.sum())
        elif weights is None or (weights.min() == weights.max() and not units.has_empty):
            return []
        rows = ([part.rows(self.original, picks, None) for part in call] for call in self.calls)
        return [[Support.of(weights[r], units.of_rows(r), units) for r in each] for each in rows]

    def _is_discrete(self, output: int) -> bool:
        return bool(self._discrete_outputs[output // len(self.contrasts.members)])

    @cached_property
    def _discrete_outputs(self) -> Mask:
        """Which outputs, like a rank or a count, ignore a nudge and do not grow with the data."""

        def value(change: Callable[[Array], Array]) -> Floats:
            move = partial(changed, change=change, reserved=self.reserved)
            return np.atleast_1d(self.outputs.of_one(self._on_data(converted(self.calls, move)[0])))

        discrete = np.zeros(self.outputs.size, bool)
        # On data that it was never meant for, a function may fail in any way.
        with suppress(Exception), np.errstate(all="ignore"):
            plain = value(np.positive)
            discrete = value(_nudged) == plain
            # An output on the data's scale would grow 16-fold, so half of that tells them apart.
            scaled = value(partial(np.multiply, 16))
            discrete &= ~(np.abs(scaled) >= 8 * np.abs(plain) + 1e-300)
        return discrete

    def bind(self, scheme: Scheme, *, errors: bool = False, alone: bool = True) -> BoundStatistic:
        path = f"general (a Python function{', in batches' if self.batched else ''})"
        item_bytes = 16 * self.outputs.size * len(self.calls) + scheme.units.count
        least = 1
        if scheme.is_jackknife:  # a batch's size is never timed, since it can change the rounding
            least = _LEAST_BATCH if self.batched else int(_CHUNK_SECONDS / (self._seconds + 1e-5))
        evaluate = partial(self._evaluate, scheme)
        return BoundStatistic(evaluate, item_bytes, path, compiled=False, min_chunk=max(least, 1))

    def _evaluate(self, scheme: Scheme, chunk: range) -> Evaluation:
        values = np.full((len(self.calls), self.outputs.size, len(chunk)), np.nan)
        failure = None
        with np.errstate(all="ignore"):
            if self._takes_plain_columns(scheme):
                failure = self._fill_from_columns(values, scheme, chunk)
            else:
                for columns, picks, kept in self._draws(scheme, chunk):
                    failure = self._fill(values, columns, scheme, picks, kept) or failure
            combined = self.contrasts.combine(list(map(Value, values)))
        return replace(as_evaluation(combined), failure=failure)

    def _takes_plain_columns(self, scheme: Scheme) -> bool:
        """Whether the function is given only columns of numbers, of one length in every draw."""
        has_extras = self.batched or self.weights is not None or self.group_column is not None
        if has_extras or not scheme.population.are_rows:
            return False
        if scheme.leaves_out and (
            self._lone_units(scheme) is None or scheme.units.of_row is not None
        ):
            return False
        return all(it.is_plain_column and it.member is None for call in self.calls for it in call)

    def _lone_units(self, scheme: Scheme) -> Ints | None:
        """The row that each replicate lacks, if every argument lacks just that one."""
        has_all = all(it.sample is None and it.member is None for call in self.calls for it in call)
        return scheme.lone_units if has_all and scheme.population.are_rows else None

    def _fill_from_columns(self, values: Floats, scheme: Scheme, chunk: range) -> str | None:
        """As `_fill`, but it takes many draws' rows at once, since the function may be quick."""
        function, axis, read, failure = self.function, self.axis, self.outputs.of_one, None
        lacking = self._lone_units(scheme)

        def drawn(batch: range) -> Callable[[Argument], Iterable[Array]]:
            if lacking is not None:
                return lambda it: it.without_each(lacking[batch.start : batch.stop])
            picks = scheme.picks(batch)
            return lambda it: it.taken(it.rows(scheme, picks, None), True)

        for batch in batches(chunk, 4 * scheme.units.count):
            first, columns_of = batch.start - chunk.start, drawn(batch)
            by_call = [zip(*map(columns_of, call), strict=True) for call in self.calls]
            for column, calls in enumerate(zip(*by_call, strict=True), first):
                for number, arguments in enumerate(calls):
                    try:
                        returned = function(*arguments, **axis)
                    except UNDEFINED as error:
                        failure = _described(error)
                    else:
                        values[number, :, column] = read(returned)
        return failure

    def _fill(
        self, values: Floats, columns: Any, scheme: Scheme, picks: Array, kept: Array | None
    ) -> str | None:
        """Store one replicate or batch, and return what the function raised if it did."""
        read, failure = self.outputs.of_batch if picks.ndim == 2 else self.outputs.of_one, None
        for number, call in enumerate(self.calls):
            try:
                returned = self._call(call, scheme, picks, kept)
            except UNDEFINED as error:
                failure = _described(error)
            else:
                values[number, :, columns] = read(returned)
        if failure and picks.ndim == 2:  # find which of the batch it was
            for column, one_draw in enumerate(picks, columns.start):
                self._fill(values, column, scheme, one_draw, None)
        return failure

    def _draws(self, scheme: Scheme, chunk: range) -> Iterator[tuple[Any, Array, Array | None]]:
        """Each call's replicates, with their picks: one replicate's, or a batch's."""
        width = self.calls[0][0].data.size // self.calls[0][0].data.shape[-1] if self.batched else 0
        for batch in batches(chunk, (4 + 4 * width) * scheme.units.count):
            picks, kept, first = scheme.picks(batch), scheme.kept(batch), batch.start - chunk.start
            if self.batched and self._lone_units(scheme) is not None:
                picks, kept = picks[kept].reshape(len(batch), -1), None
            if self.batched and kept is None and scheme.population.are_rows:
                yield slice(first, first + len(batch)), picks, None
                continue
            for number, one_draw in enumerate(picks):
                yield first + number, one_draw, None if kept is None else kept[number]


def _trial_draws(rows: Ints) -> Ints:
    """Three unlike draws: the first rows over and over, the others likewise, and all the rows."""
    places, cut = np.arange(len(rows)), 1 + 2 * len(rows) // 5
    return rows.take([places % cut, -1 - places % max(len(rows) - cut, 1), places])


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _nudged(values: Array) -> Array:
    """The values moved by under a billionth, with the same order, ties and 0/1 flags."""
    if np.isin(values, (0, 1)).all():
        return values
    return values * (1 + 1e-9 * np.tanh(np.abs(values) / np.abs(values).max()))


def _parameter(function: Callable[..., Any], name: str) -> inspect.Parameter | None:
    try:
        return inspect.signature(function).parameters.get(name)
    except ValueError:  # built-ins such as max have no signature
        return None


def _unwrapped(returned: Any) -> Any:
    """The statistic in one of SciPy's test results, or anything else as it is."""
    is_test = hasattr(returned, "pvalue") and not is_pandas(returned)
    return getattr(returned, "statistic", returned) if is_test else returned


def _labelled(returned: Any) -> Mapping[Hashable, Any] | None:
    """The returned values by label, or None if they have no labels."""
    if isinstance(returned, Mapping):
        return returned
    if hasattr(returned, "_asdict"):
        return returned._asdict()
    if is_pandas(returned):
        series = returned.stack() if returned.ndim == 2 else returned
        return series.to_dict() if series.index.is_unique else None
    if hasattr(returned, "to_dicts") and len(returned) == 1:  # a polars frame of one row
        return returned.to_dicts()[0]
    return None


def _floats(returned: Any) -> Floats:
    try:
        if isinstance(returned, str | complex):
            raise TypeError
        return np.asarray(returned, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"statistic returned {shown(returned)}. Return real numbers.") from None
