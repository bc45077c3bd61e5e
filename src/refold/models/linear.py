"""Least squares, ridge and polynomials as one estimator."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import (
    _check_sample_weight,
    check_array,
    check_is_fitted,
    validate_data,
)

from refold.data.containers import (
    accept,
    as_array,
    column_names,
    framed,
    is_partitioned,
    is_table,
    same_rows,
)
from refold.data.errors import InputError, flag, listed, shown
from refold.data.types import Array, Container, Floats
from refold.data.values import numbers
from refold.models.basis import Basis, Columns, read_columns
from refold.models.least_squares import solve

_FEW_LEVELS, _FEW_INDICATORS = 16, 2**22  # up to either, a column for each level is cheap: 32 MB
_MOST_OTHER_LEVELS = 4000  # beside the largest column's; their cross-products take 128 MB


class Linear(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Least squares on each numeric column's powers up to `degree`, and on text columns' levels.

    `alpha` penalises the squared coefficients of the powers of the centred columns and of the
    levels' indicators, which `scale` first divides by their standard deviations. The intercept is
    free. Where least squares has many solutions, the one with the least penalty is taken.

    `intercept_` and `coef_` are for raw powers in the columns' own units; `terms_` names them.
    """

    def __init__(self, alpha: float = 0.0, degree: int = 1, scale: bool = False) -> None:
        self.alpha = alpha
        self.degree = degree
        self.scale = scale

    def fit(self, X: Container, y: Container, sample_weight: Container = None) -> Self:
        alpha, scale = checked_alpha(self.alpha), flag("scale", self.scale)
        X = as_table(X)
        validate_data(self, X, y, skip_check_array=True)
        targets = as_targets(y)
        same_rows({"X": X, "y": y if hasattr(y, "shape") else targets})
        weights = np.ones(len(targets))
        if sample_weight is not None:
            weights = numbers("sample_weight", sample_weight)
            weights = _check_sample_weight(weights, targets, ensure_non_negative=True)
        columns = read_columns(X)
        basis = Basis.of(columns, self.degree, weights)
        working, is_collinear = _solved(basis, columns, np.c_[targets], weights, alpha, scale)
        if is_collinear and basis.degree > 2 and not (scale and alpha):
            basis.check_powers(columns, weights)
        return self.adopt(basis, working.T if targets.ndim == 2 else working[:, 0])

    def adopt(self, basis: Basis, working: Floats) -> Self:
        """Become the fit with these coefficients of the working terms, intercept first."""
        self.basis_, self.working_coef_ = basis, working
        self.n_features_in_ = len(basis.columns)
        reported = basis.reported(working)
        self.intercept_, self.coef_ = reported.T[0], reported[..., 1:]
        return self

    @property
    def terms_(self) -> list[str]:
        return self.basis_.names

    def predict(self, X: Container) -> Floats:
        check_is_fitted(self)
        X = as_table(X)
        validate_data(self, X, reset=False, skip_check_array=True)
        return self.basis_.predict(read_columns(X), self.working_coef_.T)


def has_many_levels(n_rows: int, n_levels: Sequence[int]) -> bool:
    """Whether these text columns are better fitted without a column for each level."""
    total = sum(n_levels)
    others = total - max(n_levels, default=0)
    is_large = total > _FEW_LEVELS and n_rows * total > _FEW_INDICATORS
    return is_large and others < min(n_rows, _MOST_OTHER_LEVELS)


def _solved(
    basis: Basis, columns: Columns, targets: Floats, weights: Floats, alpha: float, scale: bool
) -> tuple[Floats, bool]:
    if not has_many_levels(len(targets), [len(own) for own in basis.levels.values()]):
        return solve(basis.expand(columns), targets, weights, alpha, None if scale else basis.units)
    from refold.models.indicators import solve_with_levels

    if not weights.all():
        rows = np.flatnonzero(weights)
        columns, targets, weights = columns.take(rows), targets[rows], weights[rows]
    units = None if scale else basis.units[~basis.is_indicator]
    found, is_collinear = solve_with_levels(
        basis.powers(columns), basis.codes(columns), targets, weights, alpha, units
    )
    found[1 + np.argsort(basis.is_indicator, kind="stable")] = found[1:].copy()
    return found, is_collinear


def checked_alpha(alpha: Any) -> float:
    if isinstance(alpha, Real) and 0 <= float(alpha) < np.inf:
        return float(alpha)
    raise InputError(f"alpha={shown(alpha)} is not allowed. Give a number from 0 up.")


def unseen_note(column: str, levels: Array) -> str:
    return (
        f"Some splits never trained on {listed(levels, most=5)} in column {shown(column)}, so "
        "held-out rows with such a level were predicted as an average level."
    )


def as_table(X: Container) -> Container:
    """A frame or a 2-D array. Anything else gets scikit-learn's usual errors."""
    if isinstance(X, list | np.ma.MaskedArray):
        X = as_array("X", X)
    X = framed("X", X)
    is_lazy = is_partitioned(X) or hasattr(X, "collect")  # which `accept` refuses
    if is_lazy or (is_table(X) and all(X.shape) and column_names(X)):
        return accept("X", X)
    if (
        isinstance(X, np.ndarray)
        and X.size
        and (X.dtype.names or X.ndim > 2 or (X.ndim == 1 and isinstance(X[0], dict)))
    ):
        raise InputError("X is not a table of rows and columns. Give a data frame or a 2-D array.")
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.size:
        kind = X.dtype.kind
        if kind in "biufU" or (kind == "O" and any(isinstance(cell, str) for cell in X.flat)):
            return np.asarray(X)
    return check_array(X, dtype=np.float64, input_name="X")


def as_targets(y: Container) -> Floats:
    targets = as_array("y", y)
    if targets.dtype.kind != "c":
        targets = numbers("y", targets)
        if targets.ndim in (1, 2) and targets.size and np.isfinite(targets).all():
            return targets.astype(np.float64, copy=False)
    return check_array(targets, ensure_2d=False, input_name="y")
