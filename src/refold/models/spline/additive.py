"""An additive model: a smoothing spline for each numeric column, and constants for text."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres

from refold.data.errors import InputError
from refold.data.types import Floats
from refold.models.basis import Basis
from refold.models.columns import Columns
from refold.models.least_squares import centre, decompose
from refold.models.spline.knots import Knots, LamChoice

_ROUNDS = 5  # of choosing each column's penalty given the others
_TOLERANCE = 1e-10  # of backfitting, relative to the spread of y


class Backfitting:
    """Backfitting with all straight parts solved together (Buja, Hastie and Tibshirani, 1989).

    `lams` and `fits` hold each numeric column's penalty and curve, which leaves out those parts.
    """

    def __init__(self, columns: Columns, knots: list[Knots], weights: Floats) -> None:
        self.knots, self.roots = knots, np.sqrt(weights)
        terms = Basis.of(columns, weights=weights).expand(columns)
        centre(terms, weights / weights.sum())
        # An orthonormal basis of the weighted intercept, numeric columns and indicators.
        self.straight = decompose(np.c_[self.roots, terms * self.roots[:, np.newaxis]]).left
        self.lams = np.full(len(knots), np.inf)
        self.fits = [each.fit(np.zeros(len(weights)), np.inf) for each in knots]

    @property
    def df(self) -> float:
        """The approximate degrees of freedom. Each curve's line is among the straight parts."""
        return self.straight.shape[1] + sum(max(fit.df - 2, 0.0) for fit in self.fits)

    @property
    def parts(self) -> Floats:
        """Each curve at the training rows."""
        pairs = zip(self.fits, self.knots, strict=True)
        return np.array([fit.curve.values[knots.of_row] for fit, knots in pairs])

    def fit(self, y: Floats, rule: float | LamChoice) -> None:
        """Fit the curves with this penalty, or with those that the rule chooses."""
        y = self._unexplained(y - y[0])
        if isinstance(rule, float):
            self.lams[:] = rule
        if not self.knots or self.straight.shape[1] == len(y):
            return
        if not isinstance(rule, float):
            for _ in range(_ROUNDS):
                self._sweep(y, self.parts, rule)

        def swept(target: Floats, parts: Floats) -> Floats:
            self._sweep(target, parts.reshape(len(self.knots), -1))
            return self.parts.ravel()

        # A sweep is linear, so GMRES finds its fixed point in far fewer sweeps than repeating it.
        start = self.parts.ravel()
        step = LinearOperator((start.size,) * 2, lambda v: v - swept(0 * y, v), dtype=float)
        parts, failed = gmres(
            step, swept(y, 0 * start), start, atol=_TOLERANCE * np.linalg.norm(y), rtol=0,
            restart=int(np.clip(2**24 // start.size, 4, 200)), maxiter=50,
        )  # fmt: skip
        if failed:
            raise InputError(
                "The columns' curves cannot be told apart, so the additive fit did not settle. "
                "Give a larger lam, or leave out columns that nearly repeat others."
            )
        swept(y, parts)

    def _unexplained(self, y: Floats) -> Floats:
        """What the straight parts leave unexplained."""
        return y - self.straight @ (self.straight.T @ (y * self.roots)) / self.roots

    def _sweep(self, y: Floats, parts: Floats, rule: LamChoice | None = None) -> None:
        """Refit each curve to what the others leave. Given a rule, choose its penalty first."""
        residuals = self._unexplained(y - parts.sum(axis=0))
        for j, knots in enumerate(self.knots):
            residuals += parts[j]
            if rule is not None:
                self.lams[j] = knots.best_lam(residuals, rule, self.df - self.fits[j].df)
            self.fits[j] = knots.fit(residuals, self.lams[j])
            residuals -= self.fits[j].curve.values[knots.of_row]
