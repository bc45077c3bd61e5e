"""The cubic smoothing spline as an estimator, and sums of them for several columns."""

from numbers import Real
from typing import Any, Self, get_args

import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres
from sklearn.base import BaseEstimator, RegressorMixin

from refold.data.choices import PenaltyRule
from refold.data.errors import InputError, shown
from refold.data.keywords import checks_keywords
from refold.data.types import Array, ColumnLike, Container, FloatOrArray, Floats
from refold.data.values import numbers
from refold.models.adapter.inputs import fit_inputs, predict_inputs
from refold.models.basis import Basis
from refold.models.columns import Columns, read_columns
from refold.models.least_squares import centre, decompose
from refold.models.linear import Linear, as_weights
from refold.models.spline.knots import Knots, LamChoice
from refold.schemes.resolve import resolve_splits

_FOLDS = 10  # that choose the penalty where rows are dependent
_ROUNDS = 5  # of choosing each column's penalty given the others
_TOLERANCE = 1e-10  # of backfitting, relative to the spread of y


class SmoothingSpline(RegressorMixin, BaseEstimator):
    """The cubic smoothing spline, or for several columns an additive model of them.

    Parameters
    ----------
    lam : float or {"gcv", "loo"}, default "gcv"
        The penalty on roughness, with x in its own units: 0 interpolates, and ``inf`` is a straight
        line. "gcv" chooses it by generalised cross-validation, and "loo" by leaving out each row.
        Both assume independent rows, so given `groups` or `time` they give way to ten folds that
        respect them.

    Attributes
    ----------
    lam_ : float or array
        The penalty that was used. For several columns, it has an entry for each numeric one.
    df_ : float
        The effective degrees of freedom: the trace of the smoother, approximate for several
        columns.
    curves_ : list of callable
        The curve of each numeric column. For several columns, it leaves out what `linear_` fits.
    linear_ : Linear or None
        The straight parts of an additive model, and the constants for the levels of text columns.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : array of str
        Their names, if they have any.

    Notes
    -----
    The curve f minimises Σ w (y - f(x))² + `lam` ∫f″(x)² dx. It is a natural cubic spline with a
    knot at every distinct x, and is straight beyond the data [1]_. Several columns are fitted by
    backfitting [2]_.

    References
    ----------
    .. [1] Green, P. J. and Silverman, B. W. (1994). Nonparametric Regression and Generalized Linear
       Models.
    .. [2] Buja, A., Hastie, T. and Tibshirani, R. (1989). Linear smoothers and additive models.
       Annals of Statistics 17.

    Examples
    --------
    >>> import refold
    >>> wage = refold.load_example("wage")
    >>> spline = refold.SmoothingSpline(lam="loo").fit(wage[["age"]], wage["wage"])
    >>> round(float(spline.df_), 1)
    6.8
    """

    lam_: FloatOrArray
    n_features_in_: int
    feature_names_in_: Array

    @checks_keywords
    def __init__(self, lam: float | PenaltyRule = "gcv") -> None:
        self.lam = lam

    @checks_keywords
    def fit(
        self,
        X: Container,
        y: ColumnLike,
        sample_weight: Container = None,
        groups: ColumnLike = None,
        time: ColumnLike = None,
    ) -> Self:
        """Fit the curves, and first choose their penalties unless `lam` is a number.

        Parameters
        ----------
        X : frame or 2-D array
            The features. Their values may be unsorted or tied.
        y : column name or array
            The target.
        sample_weight : array, optional
            The weight of each row's squared error.
        groups : column name, array or list of them, optional
            Units that stay whole in the folds that choose the penalty.
        time : column name or array, optional
            The order that those folds respect.

        Returns
        -------
        self
            This model, fitted.
        """
        rule: float | LamChoice = checked_lam(self.lam)
        data = fit_inputs(self, X, y, groups=groups, time=time)
        weights = as_weights(sample_weight, data.y)
        if not weights.all():
            data, weights = data.take(np.flatnonzero(weights)), weights[weights > 0]
        columns, target = read_columns(data.X), numbers("y", data.y).astype(np.float64)
        units = data.design.held_out_units
        if isinstance(rule, str) and units is not None and units.n_levels > 2:
            rule = resolve_splits(_FOLDS, data, seed=0, inner=True)

        knots = [Knots(x, weights) for x in columns.numeric.T]
        self.linear_ = None
        if len(knots) == len(columns.names) == 1:
            lam: Any = rule if isinstance(rule, float) else knots[0].best_lam(target, rule)
            fits = [knots[0].fit(target, lam)]
            self.df_ = fits[0].df
        else:
            additive = Backfitting(columns, knots, weights)
            additive.fit(target, rule)
            lam, fits = additive.lams, additive.fits
            self.df_ = float(min(additive.df, len(target)))
            self.linear_ = Linear().fit(data.X, target - additive.parts.sum(axis=0), weights)
        self.lam_, self.curves_ = lam, [fit.curve for fit in fits]
        return self

    def predict(self, X: Container) -> Floats:
        """Evaluate the fitted curve, or the sum of the curves.

        Parameters
        ----------
        X : frame or 2-D array
            New rows, with the features that `fit` was given.

        Returns
        -------
        array
            A value for each row.
        """
        X = predict_inputs(self, X)
        if self.linear_ is None:
            return self.curves_[0](read_columns(X).numeric[:, 0])
        straight = self.linear_.predict(X)
        pairs = zip(self.curves_, read_columns(X).numeric.T, strict=True)
        return sum((curve(x) for curve, x in pairs), straight)


def checked_lam(lam: Any) -> float | str:
    if isinstance(lam, Real) and float(lam) >= 0:
        return float(lam)
    if isinstance(lam, str) and lam in get_args(PenaltyRule):
        return lam
    raise InputError(f'lam={shown(lam)} is not allowed. Give a number from 0 up, "gcv" or "loo".')


class Backfitting:
    """Backfitting with all straight parts solved together (Buja, Hastie and Tibshirani, 1989).

    `lams` and `fits` hold each numeric column's penalty and curve, which leaves out those parts.
    """

    @checks_keywords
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

    @checks_keywords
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
        atol, restart = _TOLERANCE * np.linalg.norm(y), int(np.clip(2**24 // start.size, 4, 200))
        target = swept(y, 0 * start)
        parts, failed = gmres(step, target, start, atol=atol, rtol=0, restart=restart, maxiter=50)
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
