"""The likelihoods of classes and of counts, and which way coefficients run if one has no maximum.

Each row gives a constraint z·w >= 0 on a step w of the coefficients, which holds if the step makes
the row's outcome no less likely. The step *helps* the row if z·w > 0. The data separate if some
step meets every constraint and helps at least one row (Albert and Anderson, 1984). That is a
question of geometry alone, so no solver's tolerance enters.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import brentq, minimize, nnls
from scipy.special import log_softmax
from sklearn.utils.class_weight import compute_sample_weight

from refold.data.labels import Labels
from refold.data.limits import STORED_VALUES, within_limit
from refold.data.types import Array, Floats, Ints
from refold.models.coefficients.whitened import SINGULAR, UNSEEN, WhitenedDesign
from refold.models.glm.conditional import conditional_binomial
from refold.models.glm.distributions import Distribution

# A dispersion estimated on d degrees of freedom has a relative error of about sqrt(2 / d), which is
# 45% at 10. Without this floor, a series whose events come in runs gets the limit of independent
# rows: see test_runs_of_events_in_a_series_make_the_likelihood_less_sure.
_LEAST_RESIDUAL_DF = 10
_TIGHT = {"ftol": 1e-13, "gtol": 1e-8}
_FLAT = 1e-9  # the cosine below which a row counts as lying on the boundary
_MOST_FREE = 50  # directions; past these, few coefficients have a sign, and finding out is slow


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A log-likelihood as a function of whitened coefficients, class after class if over two."""

    rows: Floats  # (coordinates, rows), without their weights
    y: Array  # counts, or the numbers of classes
    weights: Floats
    n_classes: int  # 0 for counts
    power: float  # the variance of a count is in proportion to this power of its mean
    offset: Floats | None = None  # added to each row's linear predictor

    @classmethod
    def of(
        cls, last: Any, whitened: WhitenedDesign, y: Array, offset: Floats | None = None
    ) -> "Likelihood":
        classes, weights = getattr(last, "classes_", ()), whitened.weights
        if getattr(last, "class_weight", None):
            weights = weights * compute_sample_weight(last.class_weight, y)
        y, weights = np.searchsorted(classes, y) if len(classes) else y, weights / weights.mean()
        power = getattr(last, "power", 1)
        return cls(whitened.unweighted(), y, weights, len(classes), power, offset)

    def linear(self, point: Floats) -> Floats:
        """The linear predictors, as (classes, rows); one row serves two classes, or counts."""
        linear = point.reshape(-1, len(self.rows)) @ self.rows
        return linear if self.offset is None else linear + self.offset

    def constraints(self, rows: Ints | slice = slice(None)) -> Floats:
        """The rows z such that a step w lowers no row's likelihood, however long, if z·w >= 0."""
        x, y = self.rows.T[rows], self.y[rows]
        if not self.n_classes:  # the mean of a 0 may fall, and any other must stay as it is
            return np.vstack([-x, x[y > 0]])
        if self.n_classes == 2:
            return x * (2.0 * y - 1)[:, np.newaxis]
        remedy = "Give the model a penalty, or merge classes."
        size = x.size * self.n_classes * (self.n_classes - 1)
        within_limit("Rows × coefficients × other classes", size, STORED_VALUES, remedy)
        others = (y[:, np.newaxis] + np.arange(1, self.n_classes)) % self.n_classes
        contrasts = np.eye(self.n_classes)[y][:, np.newaxis] - np.eye(self.n_classes)[others]
        return np.einsum("ijk,il->ijkl", contrasts, x).reshape(others.size, -1)

    def _by_row(self, point: Floats) -> tuple[Floats, Floats, Floats]:
        """Each row's negative log-likelihood, its derivative, and that derivative's variance."""
        linear = self.linear(point)
        if self.n_classes:
            free = len(linear)
            logs = log_softmax(np.vstack([0 * linear, linear]) if free == 1 else linear, axis=0)
            is_observed, chances = self.y == np.arange(self.n_classes)[:, np.newaxis], np.exp(logs)
            variances = (chances * (1 - chances))[-free:].sum(axis=0)
            return -(logs * is_observed).sum(axis=0), (chances - is_observed)[-free:], variances
        linear, power = linear[0].clip(-200, 200), self.power
        high, low = np.exp((2 - power) * linear), self.y * np.exp((1 - power) * linear)
        loss = high / (2 - power) - (self.y * linear if power == 1 else low / (1 - power))
        return loss, (high - low)[np.newaxis], high

    def _loss(self, point: Floats) -> tuple[float, Floats]:
        """The negative log-likelihood and its gradient."""
        loss, derivatives, _ = self._by_row(point)
        return float(loss @ self.weights), ((derivatives * self.weights) @ self.rows.T).ravel()

    @cached_property
    def _best(self) -> Any:
        """The optimiser's result at the highest likelihood that it can reach."""
        size = len(self.rows) * (self.n_classes if self.n_classes > 2 else 1)
        return minimize(self._loss, np.zeros(size), jac=True, method="L-BFGS-B", options=_TIGHT)

    def residuals(self, unit_of_row: Ints) -> Floats:
        """Each unit's weighted sum of residuals at the best fit, as (classes, units)."""
        derivatives = self._by_row(self._best.x)[1]
        return np.array([np.bincount(unit_of_row, -row * self.weights) for row in derivatives])

    def dispersion(self, unit_of_row: Ints) -> float:
        """The design effect: the factor by which the likelihood overstates the information.

        It allows for weights, dependence within units and overdispersion (Rao and Scott, 1981).
        Units that separate have no variance left, and do not count.
        """
        sums, variances = self.residuals(unit_of_row), self._by_row(self._best.x)[2]
        expected = np.bincount(unit_of_row, variances * self.weights)
        informative = np.count_nonzero(expected > 1e-4 * max(expected.max(), self.n_classes > 0))
        residual_df = informative - len(self.rows)
        found = 0.0
        if informative:
            found = (sums**2).sum() / expected.sum() * informative / max(residual_df, 1)
        if np.any(self.y % 1) and residual_df > 0:  # rates and amounts have no scale of their own
            return float(found)
        # Kish's design effects: `least` if the rows are independent, and `most` if all the rows of
        # a unit agree. With few degrees of freedom to estimate from, assume the worst.
        totals = np.bincount(unit_of_row, self.weights)
        least = self.weights @ self.weights / self.weights.sum()
        most = totals @ totals / totals.sum()
        found = max(found, least if residual_df >= _LEAST_RESIDUAL_DF else most)
        return float(min(found, most) if self.n_classes else found)

    def farthest(self, direction: Floats, drop: float) -> Floats | None:
        """The coefficients at one end of a profile-likelihood interval, or None if it has no end.

        They go farthest in the direction, of those whose log-likelihood is within `drop` of the
        highest.
        """
        direction, best = direction / np.linalg.norm(direction), self._best

        def across(point: Floats) -> Floats:
            """The part of a point that is at right angles to the direction."""
            return point - direction * (direction @ point)

        def profile(distance: float) -> tuple[float, Floats]:
            """The least loss this far along the direction, less that allowed; and where it is."""

            def loss(point: Floats) -> tuple[float, Floats]:
                value, gradient = self._loss(across(point) + distance * direction)
                return value, across(gradient)

            found = minimize(loss, 0 * best.x, jac=True, method="L-BFGS-B", options=_TIGHT)
            return found.fun - best.fun - drop, across(found.x) + distance * direction

        start = near = float(direction @ best.x)
        # A step of this length moves the typical row's linear predictor by about 1.
        for length in np.sqrt(self.rows.shape[1] / (self.rows**2).sum()) * 2.0 ** np.arange(20):
            if profile(start + length)[0] > 0:
                if profile(near)[0] > 0:
                    return None
                edge = brentq(lambda at: profile(at)[0], near, start + length, rtol=1e-7)
                return profile(edge)[1]
            near = start + length
        return None


@dataclass(frozen=True, eq=False, kw_only=True)
class ConditionalLikelihood(Likelihood):
    """The likelihood of two classes, given the number of events in each of some levels."""

    levels: Labels

    @cached_property
    def _law(self) -> Distribution:
        return conditional_binomial(self.levels, self.y, self.weights > 0)

    def _by_row(self, point: Floats) -> tuple[Floats, Floats, Floats]:
        linear = self.linear(point)
        chances = self._law.mean(linear)
        losses = self._law.deviance(self.y, linear[0]) / 2
        return losses, chances - self.y, self._law.curvature(self.y, chances[0])

    def dispersion(self, unit_of_row: Ints) -> float:
        """Kish's design effect if all the levels of a unit agree, which is the worst case."""
        totals = np.bincount(unit_of_row, self.weights / self.levels.sizes[self.levels.codes])
        return float(totals @ totals / totals.sum())


@dataclass(frozen=True, eq=False)
class Separation:
    """The steps of the coefficients along which a likelihood rises without end."""

    step: Floats  # helps every row that any step can help, each by at least 1
    free: Floats  # an orthonormal basis, in rows, of the steps that the other rows do not see
    cone: Floats  # the constraints of the rows that are helped, in that basis

    def sign(self, direction: Floats) -> float:
        """Which way a combination of coefficients runs off as the likelihood rises.

        It is 0 if it stays finite, ±1 if it must go to ±infinity, and NaN if the likelihood is as
        high at any value of it.
        """
        part = self.free @ direction
        size = np.linalg.norm(part)
        if size <= UNSEEN * np.linalg.norm(direction):
            return 0.0
        sign = float(np.sign(self.step @ direction))
        if not sign or len(self.free) > _MOST_FREE:
            return np.nan
        # By Farkas's lemma, every step moves it this way only if it is a sum of constraints.
        is_forced = np.linalg.norm(_beyond_cone(self.cone, sign * part / size)) < UNSEEN
        return sign if is_forced else np.nan


def logistic_covariance(rows: Floats, weights: Floats, curvatures: Floats) -> Floats | None:
    """The covariance of these coordinates' coefficients, for two classes and independent rows.

    It is the inverse of the curvature, in a sandwich since the weights are sampling weights. There
    is none if the likelihood is all but flat in some direction.
    """
    weighted = rows * (weights * curvatures)
    sizes, axes = np.linalg.eigh(weighted @ rows.T)
    if not sizes[0] > SINGULAR * sizes[-1]:
        return None
    inverse = axes / sizes @ axes.T
    return inverse @ (weighted * weights @ rows.T) @ inverse


def separation(constraints: Floats) -> Separation | None:
    """How the data separate, or None if the likelihood has a maximum. Each z is a row."""
    lengths = np.sqrt(np.einsum("ij,ij->i", constraints, constraints))
    rows = constraints[lengths > 0] / lengths[lengths > 0, np.newaxis]
    helped, step = np.zeros(len(rows), bool), np.zeros(rows.shape[1])
    while not helped.all():
        rest = rows[~helped] if helped.any() else rows
        # If no positive weights make the constraints cancel, the remainder is a step that helps.
        found = -_beyond_cone(rest, -rest.sum(axis=0))
        if (size := np.linalg.norm(found)) < 1e-7:
            break
        found /= size
        gains = rows @ found
        newly = ~helped & (gains > 100 * _FLAT)
        if not newly.any():
            break
        # Enough of the earlier step makes up for any harm to the rows that it helped.
        step = found + step * (1 + 2 * (-gains[helped] / (rows[helped] @ step)).max(initial=0))
        helped |= newly
    if not helped.any():
        return None
    sizes, axes = np.linalg.eigh(rows[~helped].T @ rows[~helped])
    free = axes[:, sizes < SINGULAR].T
    step = free.T @ (free @ step)
    least = (constraints[lengths > 0][helped] @ step).min()
    if not least > 0:
        return None  # the step was rounding error
    return Separation(step / least, free, rows[helped] @ free.T)


def _beyond_cone(rows: Floats, target: Floats) -> Floats:
    """The target less the nearest sum of rows with weights of 0 or more.

    Only a few rows matter, so those that would help most are brought in a batch at a time.
    """
    active, left, width = np.empty(0, np.int64), target, len(target)
    noise = 1e-14 * np.linalg.norm(target)
    while (size := np.linalg.norm(left)) > 100 * noise:
        gains = rows @ left
        gains[active] = 0
        useful = np.flatnonzero(gains > max(_FLAT * size, noise))
        if not len(useful):
            break
        if len(useful) > 2 * width:
            useful = useful[np.argpartition(gains[useful], -2 * width)[-2 * width :]]
        active = np.append(active, useful)
        # A trace of ridge keeps huge weights from turning rounding errors into a direction.
        system = np.vstack([rows[active].T, 1e-10 * np.eye(len(active))])
        weights, _ = nnls(system, np.append(target, 0 * active), maxiter=50 * len(active))
        before, left, active = left, target - weights @ rows[active], active[weights > 0]
        if not np.linalg.norm(left) < size:
            return before
    return left
