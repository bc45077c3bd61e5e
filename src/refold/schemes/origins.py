"""Where each split of a rolling origin trains and tests, among the distinct times."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from refold.data.durations import Duration
from refold.data.errors import InputError, shown
from refold.data.labels import Labels
from refold.data.messages import keyword
from refold.data.times import instants_of
from refold.data.types import Array, Ints

Span = int | Duration  # a number of distinct times, or a length of time

# A step that lands in a hole in the data gives no new split. This bounds how many are tried.
_MOST_EMPTY_STEPS = 20_000


class Origin(NamedTuple):
    """One split, as positions among the distinct times."""

    trained: range
    tested: range
    leads: Ints  # for each tested time, how far it lies after the end of training

    @classmethod
    def counted(cls, trained: range, tested: range) -> "Origin":
        """The split whose leads count distinct times."""
        return cls(trained, tested, np.array(tested) - trained.stop + 1)


@dataclass(frozen=True)
class RollingPlan:
    """The settings of `Rolling`, once they are read."""

    n_splits: int
    window: Span | None = None
    gap: Span = 0
    horizon: Span | None = None
    step: Span | None = None

    def origins(self, times: Labels) -> list[Origin]:
        """The splits in order of time. The last one tests up to the latest time."""
        line = _Timeline(self._instants(times))
        horizon = self.horizon or self.step or self._equal_stretch(line)
        found = list(islice(self._backwards(line, horizon), self.n_splits))
        if len(found) < self.n_splits:
            fewer = f"at most {len(found):,} split{'s' * (len(found) > 1)}, or " if found else ""
            raise InputError(
                f"The {times.n_levels:,} distinct times have no room for {self.n_splits:,} splits "
                f"that each have earlier times to train on. Use {fewer}a shorter "
                f"{keyword('horizon')}, {keyword('step')} or {keyword('gap')}."
            )
        return found[::-1]

    def _instants(self, times: Labels) -> Array:
        """The distinct times, on a scale on which every span can be measured."""
        durations = {name: span for name, span in vars(self).items() if isinstance(span, Duration)}
        if not durations:
            return np.arange(times.n_levels)
        instants = instants_of(times.levels)
        needs_dates = any(span.is_calendar for span in durations.values())
        if instants is None or (needs_dates and instants.dtype.kind != "M"):
            raise InputError(
                f"{keyword(next(iter(durations)))} is a duration, but the times are not dates: the "
                f"first is {shown(times.levels[0])}. Give dates as {keyword('time')}, or a number "
                "of distinct times in place of the duration."
            )
        if all(span.is_calendar for span in durations.values()):
            # Monthly rows may be dated on any day of their month, such as its last working day.
            months = instants.astype("M8[M]")
            if (months[1:] > months[:-1]).all():
                return months.astype("M8[D]")
        return instants

    def _equal_stretch(self, line: "_Timeline") -> int:
        """The number of times that each split tests, if the first trains on about as many."""
        count, n_splits = len(line.instants), self.n_splits
        gap = count - line.count_until(line.before(line.instants[-1], self.gap))
        if count - gap <= n_splits:
            most = count - gap - 1
            raise InputError(
                f"There are {count:,} distinct times, too few for {n_splits:,} splits"
                + (f" with a gap of {gap:,}. " if gap else ". ")
                + (f"Use at most {most:,} splits." if most > 0 else "More times are needed.")
            )
        length = count // (n_splits + 1)
        return length if count - n_splits * length > gap else (count - gap) // (n_splits + 1)

    def _backwards(self, line: "_Timeline", horizon: Span) -> Iterator[Origin]:
        """Every split there is room for, from the latest. No two train up to the same time."""
        end, latest_trained, n_empty = line.instants[-1], None, 0
        while n_empty < _MOST_EMPTY_STEPS:
            start = line.before(end, horizon)
            origin = line.before(start, self.gap)
            stop = line.count_until(origin)
            if stop == 0:
                return
            first = line.count_until(line.before(origin, self.window)) if self.window else 0
            trained = range(first, stop)
            tested = range(line.count_until(start), line.count_until(end))
            if not (trained and tested) or stop == latest_trained:
                n_empty += 1
            elif isinstance(horizon, Duration):
                ahead = line.instants[tested.start : tested.stop]
                yield Origin(trained, tested, horizon.units_since(origin, ahead))
            else:
                yield Origin.counted(trained, tested)
            latest_trained = stop if trained and tested else latest_trained
            end = line.before(end, self.step or horizon)


@dataclass(frozen=True, eq=False)
class _Timeline:
    """The distinct times, rising. A stretch runs from just after one instant up to another."""

    instants: Array

    def count_until(self, instant: Any) -> int:
        """How many of the times are not after the instant."""
        if self.instants.dtype.kind != "i" and np.asarray(instant).dtype != self.instants.dtype:
            instant = instant.astype(self.instants.dtype)  # rounds down, and saves converting all
        return int(self.instants.searchsorted(instant, side="right"))

    def before(self, instant: Any, span: Span) -> Any:
        """The instant at which a stretch of this span must start, to end at the given one."""
        if isinstance(span, Duration):
            return span.before(instant)
        if span == 0:
            return instant
        position = self.count_until(instant) - 1 - span
        return self.instants[position] if position >= 0 else self.instants[0] - 1
