"""A smoothing spline of one variable: its knots, its fit, and the choice of its penalty."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from refold.data.errors import InputError
from refold.data.types import Array, Floats, Ints
from refold.models.spline.kernels import LANES, influence_from_left, score_penalties, smooth
from refold.schemes.splits import Splits

_INTERPOLATES = 1e60  # the inverse penalty that stands for lam = 0
_WIDEST = 1e70  # span of x, whose cube times _INTERPOLATES must be a float

LamChoice = str | Splits  # how the penalty is chosen: "gcv", "loo", or on these splits
PenaltyScore = Callable[[Floats], Floats]  # from `LANES` inverse penalties to their errors


@dataclass(frozen=True, eq=False)
class SplineCurve:
    """A natural cubic spline: cubic between the knots, and straight beyond them."""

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
class SplineFit:
    """The spline for one target and penalty, with what leave-one-out and GCV need of it."""

    curve: SplineCurve
    df: float
    residual_df: float  # rows - df, free of cancellation
    precisions: Floats  # with which the other knots predict each knot
    weighted_predictions: Floats  # their predictions times those precisions


class Knots:
    """The distinct values of x, to which splines are fitted.

    For the kernels, x is scaled to span 1 and the weights to average 1.
    """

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
        self._unit = weights.mean() * self.span**3  # of lam, on the kernels' scale

    def totals(self, values: Array | float) -> Array:
        """Each knot's weighted sum."""
        return np.bincount(self.of_row, self.row_weights * values)

    def fit(self, y: Floats, lam: float) -> SplineFit:
        """The spline that minimises the weighted squared error plus lam × its roughness."""
        inverse, means = self._inverse(lam), _means(self.totals(y), self.weights)
        values, slopes, precisions, weighted = smooth(self.gaps, self.weights, means, inverse)
        has_weight = self.weights > 0
        # The sum over the knots of 1 - leverage.
        unused = float((precisions[has_weight] / (precisions + self.weights)[has_weight]).sum())
        n_knots = np.count_nonzero(has_weight)
        df, residual_df = n_knots - unused, self.n_rows - n_knots + unused
        curve = SplineCurve(self.x, values.copy(), slopes / self.span)
        return SplineFit(curve, float(df), float(residual_df), precisions, weighted)

    def hat(self, rows: Ints, lam: float) -> Floats:
        """The hat matrix among a few rows: how the fit at each moves with the y of each."""
        (at, places), inverse = (
            np.unique(self.of_row[rows], return_inverse=True),
            self._inverse(lam),
        )
        lower = influence_from_left(self.gaps, self.weights, at, inverse)
        mirrored = self.gaps[::-1].copy(), self.weights[::-1].copy(), len(self.x) - 1 - at[::-1]
        upper = influence_from_left(*mirrored, inverse)[::-1, ::-1]
        shares = _means(self.row_weights[rows], self.weights[self.of_row[rows]])
        return (lower + np.triu(upper, 1))[np.ix_(places, places)] * shares

    def _inverse(self, lam: float) -> float:
        return self._unit / lam if lam * _INTERPOLATES > self._unit else _INTERPOLATES

    def others_at_knot(self, y: Floats) -> tuple[Floats, Floats]:
        """For each row, the weight and the weighted sum of y of the other rows at its knot."""
        weights, totals = self.weights[self.of_row], self.totals(y)[self.of_row]
        return weights - self.row_weights, totals - self.row_weights * y

    def best_lam(self, y: Floats, rule: LamChoice, other_df: float = 0.0) -> float:
        """The penalty that is best by "gcv", by "loo", or on these splits.

        `other_df` is the degrees of freedom that other terms of the model use, for GCV.
        """
        if len(self.x) < 3:
            return np.inf
        y = (y - y[0]) / (np.ptp(y) or 1.0)
        if isinstance(rule, Splits):
            score: PenaltyScore = partial(self._split_errors, y, rule)
        else:
            score = self._gcv(y, other_df) if rule == "gcv" else self._loo(y)
        # From a straight line to all but interpolating knots that are the usual gap apart.
        stiffest = 1e-3 / self.n_rows
        loosest = 1e3 / self.weights.mean() / max(np.median(self.gaps[1:-1]), 1e-15) ** 3
        return float(self._unit / _minimise(score, np.log(stiffest), np.log(loosest)))

    def _gcv(self, y: Floats, other_df: float) -> PenaltyScore:
        """The score of generalised cross-validation, from the errors at the knots' means."""
        totals = self.totals(y)
        means = totals / self.weights
        within = self.row_weights @ (y - means[self.of_row]) ** 2
        test_rows = np.array([self.weights, means, self.weights, totals])
        one_each, tied = np.arange(len(means) + 1), self.n_rows - len(means)
        errors_of = partial(score_penalties, self.gaps, self.weights, means)

        def score(inverse_penalties: Floats) -> Floats:
            errors, unused = errors_of(inverse_penalties, one_each, test_rows)
            residual_df = tied + unused - other_df
            gcv = (within + errors) / residual_df**2 * self.n_rows**2
            return np.where(residual_df > 0, gcv, np.inf)

        return score

    def _loo(self, y: Floats) -> PenaltyScore:
        """The score of leaving out each row."""
        test_rows = np.take([self.row_weights, y, *self.others_at_knot(y)], self.order, axis=1)
        errors_of = partial(score_penalties, self.gaps, self.weights, self.totals(y) / self.weights)
        return lambda inverse_penalties: errors_of(inverse_penalties, self.bounds, test_rows)[0]

    def _split_errors(self, y: Floats, splits: Splits, inverse_penalties: Floats) -> Floats:
        """The held-out squared errors. A row outside the training set is a knot of no weight."""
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
            test_rows = np.array([self.row_weights[test], y[test], weights[at], totals[at]])
            errors_of = partial(score_penalties, self.gaps, weights, _means(totals, weights))
            errors += errors_of(inverse_penalties, bounds, test_rows)[0]
        return errors


def _means(totals: Floats, weights: Floats) -> Floats:
    return totals / np.where(weights > 0, weights, 1.0)


def _minimise(score: PenaltyScore, low: float, high: float) -> float:
    """The inverse penalty with the least score, between these logarithms.

    There may be several dips, so it scores a grid over the whole range, narrows that around the
    best point, and ends with the vertex of a parabola.
    """
    while True:
        grid, step = np.linspace(low, high, LANES, retstep=True)
        with np.errstate(all="ignore"):
            errors = np.nan_to_num(score(np.exp(grid)), nan=np.inf, posinf=np.inf)
        best = int(np.maximum(errors, 1e-24).argmin())  # an exact fit goes to the smoothest
        if step < 0.15:
            break
        low, high = grid[max(best - 1, 0)], grid[min(best + 1, LANES - 1)]
    if 0 < best < LANES - 1:
        before, least, after = errors[best - 1 : best + 2]
        if least < before < np.inf and least < after < np.inf:
            grid[best] += step * (before - after) / (before - 2 * least + after) / 2
    return float(np.exp(grid[best]))
