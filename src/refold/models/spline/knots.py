"""A smoothing spline of one variable: its knots, its fit, and the choice of its penalty."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from refold.data.errors import InputError
from refold.data.types import Array, Floats, Ints
from refold.models.spline.kernels import LANES, probe, smooth
from refold.schemes.splits import Splits

_INTERPOLATES = 1e60  # the slack that stands for lam = 0
_WIDEST = 1e70

Scorer = Callable[[Floats], Floats]  # from `LANES` slacks to their errors


@dataclass(frozen=True, eq=False)
class Curve:
    """Cubic between the knots, and straight beyond them."""

    knots: Floats
    values: Floats
    slopes: Floats

    def __call__(self, x: Floats) -> Floats:
        if len(self.knots) == 1:
            return np.full(len(x), self.values[0])
        inside = np.clip(x, self.knots[0], self.knots[-1])
        left = np.searchsorted(self.knots[1:-1], inside, side="right")
        gap = self.knots[left + 1] - self.knots[left]
        t = (inside - self.knots[left]) / gap
        start, rise = self.values[left], self.values[left + 1] - self.values[left]
        bend = (1 - t) * (gap * self.slopes[left] - rise) - t * (gap * self.slopes[left + 1] - rise)
        beyond = (x - inside) * np.where(x < inside, self.slopes[0], self.slopes[-1])
        return start + t * (rise + (1 - t) * bend) + beyond


@dataclass(frozen=True, eq=False)
class Fit:
    curve: Curve
    df: float
    spare: float  # rows - df, free of cancellation
    precisions: Floats  # with which the other knots predict each knot
    votes: Floats  # their predictions times those precisions


class Knots:
    """The distinct values of x. Inside, x spans 1 and the weights average 1."""

    def __init__(self, x: Floats, weights: Floats) -> None:
        self.order = np.argsort(x)
        ordered = x[self.order]
        is_first = np.append(True, ordered[1:] != ordered[:-1])
        self.x = ordered[is_first]
        self.bounds = np.append(np.flatnonzero(is_first), len(x))
        self.of_row: Ints = np.empty_like(self.order)
        self.of_row[self.order] = np.cumsum(is_first) - 1
        self.span = self.x[-1] - self.x[0] or 1.0
        if not 1 / _WIDEST < self.span < _WIDEST:
            raise InputError(
                f"x spans {self.span:.3g}, and lam, which goes as its cube, would be out of "
                "floating-point range. Rescale x."
            )
        self.gaps = np.concatenate([[0.0], np.diff(self.x) / self.span, [0.0]])
        self.row_weights = weights / weights.mean()
        self.weights = self.totals(1.0)
        self.n_rows = np.count_nonzero(weights)
        self._unit = weights.mean() * self.span**3

    def totals(self, values: Array | float) -> Array:
        """Each knot's weighted sum."""
        return np.bincount(self.of_row, self.row_weights * values)

    def fit(self, y: Floats, lam: float) -> Fit:
        slack = self._unit / lam if lam * _INTERPOLATES > self._unit else _INTERPOLATES
        means = _means(self.totals(y), self.weights)
        values, slopes, precisions, votes = smooth(self.gaps, self.weights, means, slack)
        live = self.weights > 0
        unused = float((precisions[live] / (precisions + self.weights)[live]).sum())
        df, spare = live.sum() - unused, self.n_rows - live.sum() + unused
        curve = Curve(self.x, values.copy(), slopes / self.span)
        return Fit(curve, float(df), float(spare), precisions, votes)

    def others_at_knot(self, y: Floats) -> tuple[Floats, Floats]:
        """For each row, the weight and the weighted sum of y of the other rows at its knot."""
        return (
            self.weights[self.of_row] - self.row_weights,
            self.totals(y)[self.of_row] - self.row_weights * y,
        )

    def best_lam(self, y: Floats, rule: str | Splits, spent: float = 0.0) -> float:
        """The penalty that is best by "gcv", by "loo", or on these splits.

        `spent` is the degrees of freedom that other terms of the model use, for GCV.
        """
        if len(self.x) < 3:
            return np.inf
        y = (y - y[0]) / (np.ptp(y) or 1.0)
        if isinstance(rule, Splits):
            score: Scorer = partial(self._split_errors, y, rule)
        else:
            score = self._gcv(y, spent) if rule == "gcv" else self._loo(y)
        # From a straight line to all but interpolating knots that are the usual gap apart.
        stiffest = 1e-3 / self.n_rows
        loosest = 1e3 / self.weights.mean() / max(np.median(self.gaps[1:-1]), 1e-15) ** 3
        return float(self._unit / _minimise(score, np.log(stiffest), np.log(loosest)))

    def _gcv(self, y: Floats, spent: float) -> Scorer:
        totals = self.totals(y)
        means = totals / self.weights
        within = self.row_weights @ (y - means[self.of_row]) ** 2
        probes = np.array([self.weights, means, self.weights, totals])
        one_each, tied = np.arange(len(means) + 1), self.n_rows - len(means)

        def score(slacks: Floats) -> Floats:
            errors, unused = probe(self.gaps, self.weights, means, slacks, one_each, probes)
            spare = tied + unused - spent
            return np.where(spare > 0, (within + errors) / spare**2 * self.n_rows**2, np.inf)

        return score

    def _loo(self, y: Floats) -> Scorer:
        means = self.totals(y) / self.weights
        probes = np.array([self.row_weights, y, *self.others_at_knot(y)]).take(self.order, axis=1)
        return lambda slacks: probe(self.gaps, self.weights, means, slacks, self.bounds, probes)[0]

    def _split_errors(self, y: Floats, splits: Splits, slacks: Floats) -> Floats:
        """Rows outside a training set stay as knots of no weight, and are predicted in passing."""
        errors = np.zeros(LANES)
        for split in range(len(splits)):
            uses = np.bincount(splits.train(split), minlength=len(y))
            weights, totals = self.totals(uses), self.totals(uses * y)
            if np.count_nonzero(weights) < 2:
                continue  # every penalty gives the same constant
            test = splits.test(split)
            test = test[np.argsort(self.of_row[test])]
            at = self.of_row[test]
            bounds = np.append(0, np.bincount(at, minlength=len(weights)).cumsum())
            probes = np.array([self.row_weights[test], y[test], weights[at], totals[at]])
            errors += probe(self.gaps, weights, _means(totals, weights), slacks, bounds, probes)[0]
        return errors


def _means(totals: Floats, weights: Floats) -> Floats:
    return totals / np.where(weights > 0, weights, 1.0)


def _minimise(score: Scorer, low: float, high: float) -> float:
    """Search the whole range of log slack, since there may be several dips, then close in."""
    while True:
        grid, step = np.linspace(low, high, LANES, retstep=True)
        with np.errstate(all="ignore"):
            errors = np.nan_to_num(score(np.exp(grid)), nan=np.inf, posinf=np.inf)
        best = int(np.maximum(errors, 1e-24).argmin())  # an exact fit goes to the smoothest
        if step < 0.15:
            break
        low, high = grid[max(best - 1, 0)], grid[min(best + 1, LANES - 1)]
    around = errors[max(best - 1, 0) : best + 2]
    if len(around) == 3 and np.isfinite(around).all() and around[0] > around[1] < around[2]:
        vertex = (around[0] - around[2]) / (around[0] - 2 * around[1] + around[2]) / 2
        return float(np.exp(grid[best] + step * vertex))
    return float(np.exp(grid[best]))
