"""A statistic as a rising function of one combination of coefficients, its *index*.

An interval is built for the index and then mapped to the statistic, so that an odds ratio, a
probability and the coefficient behind them all lead to the same conclusion.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from refold.data.types import Floats
from refold.inference.closed_form import UNBOUNDED, Limits

FAR = np.array([1e2, 1e5, 1e8])
_KNOTS = np.geomspace(1e-2, 1e3, 100)  # in standard errors; 12% apart, which interpolates to 1e-4
_NEAR = 10  # standard errors, within which a statistic that turns back has no index


def limit_of(start: Any, far: Floats, sign: Any) -> Floats:
    """Where values that were taken at the distances `FAR` lead: to the last, or to infinity."""
    with np.errstate(invalid="ignore"):
        early, late = np.abs(np.diff(far, axis=0))
        settles = (late < early / 2) | (late <= 1e-3 * np.abs(far[-1] - start))
        return np.where(settles & np.isfinite(far[-1]), far[-1], np.copysign(np.inf, sign))


@dataclass(frozen=True, eq=False)
class Curve:
    """The index is 0 at the estimate, and the statistic's slope there is 1."""

    at: Callable[[Floats], Floats]
    knots: Floats
    values: Floats
    ends: tuple[float, float]  # the least and most that the statistic can be
    poles: tuple[float, float]  # the indices past which it jumps from one end to the other

    @classmethod
    def of(cls, at: Callable[[Floats], Floats], scale: float) -> "Curve | None":
        """`at` gives the statistic at each index, whose standard error is roughly `scale`."""
        knots, values, ends, poles = [], [], [], []
        for sign in (-1, 1):
            places = sign * scale * np.append(0, _KNOTS)
            found = at(places)
            with np.errstate(all="ignore"):
                slopes = np.diff(found) / np.diff(places)
            last = int(np.append(np.isfinite(slopes) & (slopes > 0), False).argmin())
            if last == len(slopes):
                end = float(limit_of(found[0], at(places[-1] * FAR), sign))
                if sign * end < sign * found[-1]:  # it has come back from a pole
                    end = sign * np.inf
            elif last == 0:
                return None
            elif slopes[last - 1] > 1.01 or not np.isfinite(slopes[last]):  # a pole, or an overflow
                end = sign * np.inf
            elif slopes[last] < -1e-9 and _KNOTS[last] < _NEAR:
                return None
            else:
                end = found[last]
            knots.append(places[: last + 1])
            values.append(found[: last + 1])
            ends.append(float(end))
            jumps = np.isinf(end) and last < len(slopes) and -np.inf < slopes[last] < 0
            poles.append(places[last] if jumps else sign * np.inf)
        joined = (np.append(low[:0:-1], high) for low, high in (knots, values))
        return cls(at, next(joined), next(joined), (ends[0], ends[1]), (poles[0], poles[1]))

    def index(self, values: Floats) -> Floats:
        from scipy.interpolate import PchipInterpolator

        unit = self.knots[self.knots > 0][0]
        with np.errstate(all="ignore"):
            heights = self.values / unit
            # An exponential's farthest knots would overflow the interpolation.
            kept = np.append(True, np.diff(heights) > 1e-60) & (np.abs(heights) < 1e60)
            inside = np.clip(values / unit, heights[kept][0], heights[kept][-1])
            found = PchipInterpolator(heights[kept], self.knots[kept])(inside)
        return np.select([values <= self.ends[0], values >= self.ends[1]], [-np.inf, np.inf], found)

    def limits(self, low: float, high: float) -> Limits:
        """The least interval that holds the statistic at every index between these."""
        if low < self.poles[0] or high > self.poles[1]:
            return UNBOUNDED
        return self._value(low), self._value(high)

    def _value(self, index: float) -> float:
        if self.knots[0] <= index <= self.knots[-1]:
            return float(self.at(np.array([index]))[0])
        return self.ends[int(index > 0)]
