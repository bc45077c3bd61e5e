"""A statistic as a rising function of one combination of coefficients, its *index*.

An interval is built for the index and then mapped to the statistic, so that an odds ratio, a
probability and the coefficient behind them all lead to the same conclusion.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from refold.data.types import Floats
from refold.inference.interval import UNBOUNDED, Limits

FAR = np.array([1e2, 1e5, 1e8])  # distances at which to see whether a statistic has a limit
_KNOTS = np.geomspace(1e-2, 1e3, 100)  # in standard errors; 12% apart, which interpolates to 1e-4
# A statistic that turns back within this many standard errors has no curve. Beyond, the turn is
# out of reach of a 95% interval on two or more degrees of freedom, where Student's t is 4.3.
_NEAR = 10


def limit_of(start: Any, far: Floats, sign: Any) -> Floats:
    """Where values that were taken at the distances `FAR` lead: to the last, or to infinity."""
    with np.errstate(invalid="ignore"):
        early, late = np.abs(np.diff(far, axis=0))
        settles = (late < early / 2) | (late <= 1e-3 * np.abs(far[-1] - start))
        return np.where(settles & np.isfinite(far[-1]), far[-1], np.copysign(np.inf, sign))


@dataclass(frozen=True, eq=False)
class Curve:
    """A statistic tabulated against its index. At the estimate the index is 0 and the slope 1."""

    at: Callable[[Floats], Floats]  # the statistic at any indices
    knots: Floats  # rising indices
    values: Floats  # the statistic at each of them
    ends: tuple[float, float]  # the least and most that the statistic can be
    poles: tuple[float, float]  # the indices past which it jumps from one end to the other
    is_cheap: bool = False  # `at` takes thousands of indices at once, so `index` can be exact

    @classmethod
    def of(
        cls, at: Callable[[Floats], Floats], scale: float, is_cheap: bool = False
    ) -> "Curve | None":
        """The curve of `at`, unless it is not monotone. `scale` is about one standard error."""
        down, up = _branch(at, scale, -1), _branch(at, scale, 1)
        if down is None or up is None:
            return None
        knots, values, ends, poles = zip(down, up, strict=True)
        all_knots, all_values = (np.append(low[:0:-1], high) for low, high in (knots, values))
        return cls(at, all_knots, all_values, ends, poles, is_cheap)

    def index(self, values: Floats) -> Floats:
        """The index at which the statistic has each value; infinite at or past its ends."""
        with np.errstate(all="ignore"):
            found = first = self._interpolated(values)
            # Each round takes off the error that interpolation makes at the index found so far.
            for _ in range(2 * self.is_cheap):
                found = found + np.nan_to_num(first - self._interpolated(self.at(found)))
        return np.select([values <= self.ends[0], values >= self.ends[1]], [-np.inf, np.inf], found)

    @cached_property
    def _interpolated(self) -> Callable[[Floats], Floats]:
        from scipy.interpolate import PchipInterpolator

        unit = self.knots[self.knots > 0][0]
        heights = self.values / unit
        # An exponential's farthest knots would overflow the interpolation.
        kept = np.append(True, np.diff(heights) > 1e-60) & (np.abs(heights) < 1e60)
        inverse, span = PchipInterpolator(heights[kept], self.knots[kept]), heights[kept][[0, -1]]
        return lambda values: inverse(np.clip(values / unit, *span))

    def limits(self, low: float, high: float) -> Limits:
        """The least interval that holds the statistic at every index between these."""
        if low < self.poles[0] or high > self.poles[1]:
            return UNBOUNDED
        return self._value(low), self._value(high)

    def _value(self, index: float) -> float:
        if self.knots[0] <= index <= self.knots[-1]:
            return float(self.at(np.array([index]))[0])
        return self.ends[int(index > 0)]


def nearest_turn(at: Callable[[Floats], Floats], scale: float) -> tuple[float, float] | None:
    """The index and value at which a statistic without a curve first turns back, if it does."""
    from scipy.optimize import minimize_scalar

    turns = []
    for sign in (-1, 1):
        knots = sign * scale * np.append(0, _KNOTS[_KNOTS < _NEAR])
        values = at(knots)
        falls = np.flatnonzero(sign * np.diff(values) < 0)
        if not len(falls):
            continue
        found = minimize_scalar(
            lambda index, sign=sign: -sign * at(np.array([index]))[0],
            bounds=sorted(knots[[max(falls[0] - 1, 0), falls[0] + 1]]),
            options={"xatol": 1e-10 * scale},
        )
        # The search is good to about 1e-8 of the index, so it stops just short of an exact 0.
        value = 0.0 if abs(found.fun) < 1e-6 * scale else -sign * float(found.fun)
        if np.isfinite(value):
            turns.append((float(found.x), value))
    return min(turns, key=lambda turn: abs(turn[0]), default=None)


def _branch(at: Callable[[Floats], Floats], scale: float, sign: int) -> tuple[Any, ...] | None:
    """The knots, values, end and pole of one side of a curve, for as long as it is monotone."""
    knots = sign * scale * np.append(0, _KNOTS)
    values = at(knots)
    with np.errstate(all="ignore"):
        slopes = np.diff(values) / np.diff(knots)
    last = int(np.append(np.isfinite(slopes) & (slopes > 0), False).argmin())
    end = pole = sign * np.inf
    if last == 0:
        return None
    if last == len(slopes):
        limit = float(limit_of(values[0], at(knots[-1] * FAR), sign))
        is_past_a_pole = sign * limit < sign * values[-1]
        end = end if is_past_a_pole else limit
    elif slopes[last - 1] > 1.01 or not np.isfinite(slopes[last]):
        # It grew steeper, and then overflowed or jumped to the other end.
        if -np.inf < slopes[last] < 0:
            pole = knots[last]
    elif slopes[last] < -1e-9 and _KNOTS[last] < _NEAR:
        return None
    else:
        end = float(values[last])
    return knots[: last + 1], values[: last + 1], end, pole
