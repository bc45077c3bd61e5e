"""Least squares, ridge and polynomials as one estimator."""

from collections.abc import Sequence
from itertools import compress
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from refold.data import containers
from refold.data.design import checked_weights
from refold.data.errors import InputError, flag, listed, shown
from refold.data.keywords import checks_keywords
from refold.data.messages import keyword
from refold.data.types import Array, Container, FloatOrArray, Floats, Mask
from refold.data.values import numbers
from refold.models.basis import Basis
from refold.models.columns import read_columns, refuse_missing
from refold.models.least_squares import solve

_FEW_LEVELS, _FEW_INDICATORS = 16, 2**22  # up to either, a column for each level is cheap: 32 MB
_MOST_OTHER_LEVELS = 4000  # beside the largest column's; their cross-products take 128 MB
_WIDEST_SPREAD = 1e50  # its square, and its reciprocal's, are far from the ends of the floats


class Linear(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Least squares, ridge and polynomial regression, on numeric and text columns.

    Parameters
    ----------
    alpha : float, default 0.0
        The ridge penalty on the squared coefficients. The intercept is free.
    degree : int, default 1
        The highest power of each numeric column. There are no interactions, and 0 is the mean
        alone.
    scale : bool, default False
        Whether each term is divided by its standard deviation before it is penalised.

    Attributes
    ----------
    intercept_ : float or array
        The intercept, or one for each of several targets.
    coef_ : array
        The coefficients of the raw powers, in the columns' own units. Several targets have a row
        each.
    terms_ : list of str
        The name of each coefficient, such as "weight^2" or "League[N]".
    basis_ : object
        How columns become the centred and scaled terms that fitting and `predict` work on.
    working_coef_ : array
        The coefficients of those terms, with the intercept first.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : array of str
        Their names, if they have any.

    Notes
    -----
    A text column gets an indicator for each level but the first. The penalty [1]_ is on the
    coefficients of the indicators and of the powers of the centred columns, so shifting a column
    never changes a prediction. Where least squares has many solutions, the one with the least
    penalty is taken.

    References
    ----------
    .. [1] Hoerl, A. E. and Kennard, R. W. (1970). Ridge regression: biased estimation for
       nonorthogonal problems. Technometrics 12.

    Examples
    --------
    >>> import refold
    >>> cars = refold.load_example("auto")[["mpg", "horsepower"]]
    >>> model = refold.Linear(degree=2).fit(cars[["horsepower"]], cars["mpg"])
    >>> model.terms_, model.coef_.round(4).tolist()
    (['horsepower', 'horsepower^2'], [-0.4662, 0.0012])
    """

    intercept_: FloatOrArray
    coef_: Floats
    feature_names_in_: Array

    @checks_keywords
    def __init__(self, alpha: float = 0.0, degree: int = 1, scale: bool = False) -> None:
        self.alpha = alpha
        self.degree = degree
        self.scale = scale

    @checks_keywords
    def fit(self, X: Container, y: Container, sample_weight: Container = None) -> Self:
        """Fit by least squares, with the penalty if there is one.

        Parameters
        ----------
        X : frame or 2-D array
            The features, as numbers, text or categories.
        y : array
            The target, or a column for each of several.
        sample_weight : array, optional
            The weight of each row's squared error.

        Returns
        -------
        self
            This model, fitted.
        """
        alpha, scale = checked_alpha(self.alpha), flag("scale", self.scale)
        X = as_table(X)
        validate_data(self, X, y, skip_check_array=True)
        targets = as_targets(y)
        containers.same_rows({"X": X, "y": y if hasattr(y, "shape") else targets})
        weights = as_weights(sample_weight, targets)
        columns = read_columns(X)
        basis = Basis.of(columns, self.degree, weights)
        n_levels = [len(indicators.levels) for indicators in basis.text.values()]
        targets, is_single = targets.reshape(len(targets), -1), targets.ndim == 1
        if basis.terms.degree and has_many_levels(len(targets), n_levels):
            from refold.models.many_levels import solve_with_levels

            found, is_collinear = solve_with_levels(basis, columns, targets, weights, alpha, scale)
        elif not scale and _is_plain_and_wide(basis, len(targets)):
            # The rows' inner products are in the columns' own units, so scaling would be undone.
            centred, ones = columns.numeric - basis.centres, np.ones(len(basis.spreads))
            found, is_collinear = solve(centred, targets, weights, alpha, ones, basis.spreads)
            found[1:] *= basis.spreads[:, np.newaxis]
        else:
            units = None if scale else basis.units
            found, is_collinear = solve(basis.expand(columns), targets, weights, alpha, units)
        if is_collinear and basis.terms.degree > 2 and not (scale and alpha):
            basis.check_powers(columns, weights)
        return self.adopt(basis, found[:, 0] if is_single else found.T)

    def adopt(self, basis: Basis, working: Floats) -> Self:
        """Become a fit that was solved elsewhere, as the shortcuts do to save refitting.

        Parameters
        ----------
        basis : Basis
            How columns become the working terms.
        working : array
            The coefficients of those terms, with the intercept first.

        Returns
        -------
        self
            This model, fitted.
        """
        self.basis_, self.working_coef_ = basis, working
        self.n_features_in_ = len(basis.columns)
        reported = basis.reported(working)
        self.intercept_, self.coef_ = reported.T[0], reported[..., 1:]
        return self

    @property
    def terms_(self) -> list[str]:
        """The name of each entry of `coef_`."""
        return self.basis_.names

    def predict(self, X: Container) -> Floats:
        """Predict the target. A level that the fit never saw counts as an average level.

        Parameters
        ----------
        X : frame or 2-D array
            New rows, with the features that `fit` was given.

        Returns
        -------
        array
            A value for each row, with a column for each of several targets.
        """
        check_is_fitted(self)
        X = as_table(X)
        validate_data(self, X, reset=False, skip_check_array=True)
        return self.basis_.predict(read_columns(X), self.working_coef_.T)


class SelectedLinear(Linear):
    """A `Linear` on some columns, which predicts from a table of all or of just those."""

    @classmethod
    def of(cls, X: Container, support: Mask, basis: Basis, working: Floats) -> Self:
        """The model with these coefficients, intercept first, of a basis for all of X."""
        kept = np.append(True, support[basis.sources])
        model = cls().adopt(basis.select(support), working[kept])
        model.support_ = support
        is_table = containers.is_table(X)
        model._keys = list(compress(containers.column_names(X), support)) if is_table else None
        return model

    def predict(self, X: Container) -> Floats:
        if not hasattr(self, "support_"):  # a clone, fitted afresh
            return super().predict(X)
        if not self.support_.any():
            return np.full(containers.n_rows(X), self.intercept_)
        X = as_table(X)
        if containers.is_table(X) and self._keys is not None:
            chosen = {key: containers.column(X, key, "The model") for key in self._keys}
            return self.basis_.predict(read_columns(chosen), self.working_coef_)
        X = np.asarray(X)
        return super().predict(X[:, self.support_] if X.shape[1] == len(self.support_) else X)


def has_many_levels(n_rows: int, n_levels: Sequence[int]) -> bool:
    """Whether these text columns are better fitted without a column for each level."""
    total = sum(n_levels)
    others = total - max(n_levels, default=0)
    is_large = total > _FEW_LEVELS and n_rows * total > _FEW_INDICATORS
    return is_large and others < min(n_rows, _MOST_OTHER_LEVELS)


def _is_plain_and_wide(basis: Basis, n_rows: int) -> bool:
    """Whether the terms are just the columns, outnumber the rows, and can be squared unscaled."""
    if basis.text or basis.terms.degree != 1 or len(basis.spreads) < n_rows:
        return False
    return bool(1 / _WIDEST_SPREAD < basis.spreads.min() <= basis.spreads.max() < _WIDEST_SPREAD)


def checked_alpha(alpha: Any) -> float:
    if isinstance(alpha, Real) and 0 <= float(alpha) < np.inf:
        return float(alpha)
    raise InputError(f"alpha={shown(alpha)} is not allowed. Give a number from 0 up.")


def unseen_note(column: str, levels: Array) -> str:
    """The note for levels that some training sets lacked."""
    return (
        f"Some splits never trained on {listed(levels, most=5)} in column {shown(column)}, so "
        "held-out rows with such a level were predicted as an average level."
    )


def as_table(X: Container) -> Container:
    """X as a frame or a 2-D array. Anything else gets scikit-learn's usual errors."""
    if isinstance(X, list | np.ma.MaskedArray):
        X = containers.as_array("X", X)
    X = containers.framed("X", X)
    is_lazy = containers.is_partitioned(X) or hasattr(X, "collect")  # which `accept` refuses
    if is_lazy or (containers.is_table(X) and all(X.shape) and containers.column_names(X)):
        return containers.accept("X", X)
    if isinstance(X, np.ndarray) and X.size:
        if X.dtype.names or X.ndim > 2 or (X.ndim == 1 and isinstance(X[0], dict)):
            remedy = "Give a data frame or a 2-D array."
            raise InputError(f"{keyword('X')} is not a table of rows and columns. {remedy}")
        has_text = X.dtype == object and any(isinstance(cell, str) for cell in X.flat)
        if X.ndim == 2 and (X.dtype.kind in "biufU" or has_text):
            return np.asarray(X)
    return check_array(X, dtype=np.float64, input_name="X")


def as_weights(sample_weight: Container, y: Array) -> Floats:
    """A weight for each row of y. One number, or None for 1, is the weight of every row."""
    if sample_weight is None:
        return np.ones(len(y))
    if isinstance(sample_weight, Real):
        sample_weight = np.full(len(y), sample_weight)
    given = containers.as_array("sample_weight", sample_weight)
    containers.same_rows({"y": y, "sample_weight": given})
    refuse_missing("sample_weight", given)
    return checked_weights("sample_weight", given)


def as_targets(y: Container) -> Floats:
    """The target as finite floats, with a column for each of several."""
    targets = containers.as_array("y", y)
    if targets.dtype.kind != "c":
        targets = numbers("y", targets)
        if targets.ndim in (1, 2) and targets.size and np.isfinite(targets).all():
            return targets.astype(np.float64, copy=False)
    return check_array(targets, ensure_2d=False, input_name="y")
