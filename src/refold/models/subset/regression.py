"""A regression reduced to one small matrix that serves every subset, and the criteria."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack, solve_triangular

from refold.data.errors import InputError
from refold.data.types import Floats, Ints, Mask
from refold.inference.variance import effective_count
from refold.models import least_squares
from refold.models.basis import Basis
from refold.models.columns import Columns
from refold.models.subset.kernels import SPANNED, Scoring

_EPSILON = float(np.finfo(float).eps)
_INFLATION = 1e4  # cross-products are used if they lose no more than this factor of accuracy
_WIDEST = 1e130  # span of y, whose squares must be floats
_LARGEST_EXPONENT = 700  # whose exponential is still a float
_EXACT = 1e-12  # residuals this small beside the spread of y are rounding


@dataclass(frozen=True, eq=False)
class ReducedRegression:
    """The regression of y on all the columns of X, in as few numbers as keep every subset's fit.

    `rows` has a row for each varying term and then for y: centred, of length 1, and rotated into
    `rank + 1` coordinates, of which the last is the full model's residual.
    """

    rows: Floats
    variables: Ints  # the position in X of each variable that is not constant
    starts: Ints  # variable v has the rows starts[v]:starts[v + 1]
    weights: Floats  # all positive
    floor: float  # the share of the total sum of squares below which a fit is exact
    basis: Basis
    means: Floats  # of all the basis's terms and y
    lengths: Floats  # of the same, once centred and weighted
    rank_given: int = 0  # of the variables that are in every subset, and so not among `rows`

    @classmethod
    def of(cls, columns: Columns, y: Floats, weights: Floats | None) -> "ReducedRegression":
        if weights is not None and not weights.all():
            kept = np.flatnonzero(weights)
            columns, y, weights = columns.take(kept), y[kept], weights[kept]
        spread = float(y.max()) - float(y.min())
        if spread and not 1 / _WIDEST < spread < _WIDEST:
            raise InputError(
                f"y spans {spread:.3g}, so its squares are out of floating-point range. Rescale y."
            )
        basis = Basis.of(columns, weights=weights)
        matrix = np.empty((len(y), len(basis.terms) + 1), order="F")
        matrix[:, :-1], matrix[:, -1] = basis.expand(columns), y
        scales = np.ones(len(y)) if weights is None else weights
        means = least_squares.centre(matrix, scales / scales.sum())
        if weights is not None:
            matrix *= np.sqrt(weights)[:, np.newaxis]
        lengths = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
        varies = np.append(lengths[:-1] > 0, True)
        lengths[-1] = lengths[-1] or 1.0
        # A column with a large offset has fewer digits left for its variation, so the tolerances
        # for rank and for an exact fit grow with the offsets of X and of y.
        relative_offset = np.abs(basis.centres / basis.spreads).max(initial=0)
        tolerance = np.clip(4 * _EPSILON * relative_offset, least_squares.RANK_TOLERANCE, 1e-7)
        y_rounding = _EPSILON * abs(means[-1]) * np.sqrt(scales.sum()) / lengths[-1]
        exact = float(np.clip(y_rounding, _EXACT, 1e-5))
        rows = _reduce(matrix if varies.all() else matrix[:, varies], lengths[varies], tolerance)
        variables, starts = np.unique(basis.sources[varies[:-1]], return_index=True)
        starts = np.append(starts, len(rows) - 1)
        return cls(rows, variables, starts, scales, exact**2, basis, means, lengths)

    def given(self, included: Mask) -> "ReducedRegression":
        """The regression on the other variables, once the `included` ones are fitted.

        A subset here has the RSS that it has together with those (Frisch and Waugh, 1933).
        """
        if not included.any():
            return self
        widths = np.diff(self.starts)
        is_fitted = np.append(included.repeat(widths), False)
        _, singular, axes = np.linalg.svd(self.rows[is_fitted, :-1])
        rank = int(np.count_nonzero(singular**2 > SPANNED))
        rest = self.rows[~is_fitted]
        rows = np.column_stack([rest[:, :-1] @ axes[rank:].T, rest[:, -1]])
        # A column that the included ones span has only rounding left, which must not be fitted.
        rows[:-1][np.square(rows[:-1]).sum(axis=1) <= SPANNED] = 0
        starts, variables = np.append(0, widths[~included].cumsum()), self.variables[~included]
        return replace(self, rows=rows, variables=variables, starts=starts, rank_given=rank)

    @property
    def n_rows(self) -> int:
        return len(self.weights)

    @property
    def n_effective(self) -> float:
        """How many equal rows the weighted ones are worth. BIC's penalty needs more than e."""
        return max(effective_count(self.weights), 3.0)

    @property
    def n_columns(self) -> int:
        return len(self.rows) - 1

    @property
    def rank(self) -> int:
        return self.rows.shape[1] - 1

    @property
    def is_saturated(self) -> bool:
        """Whether the full model passes through any y, and so says nothing of the noise."""
        return self.rank_given + self.rank >= self.n_rows - 1

    @property
    def least_rss(self) -> float:
        """The share of the total sum of squares that the full model leaves."""
        return float(self.rows[-1, -1] ** 2)

    @property
    def _variance(self) -> float:
        """The full model's estimate of the noise, as a share of the total sum of squares."""
        residual_df = self.n_rows - self.rank_given - self.rank - 1
        return max(self.least_rss, self.floor) / residual_df if residual_df > 0 else np.nan

    def scoring(self, criterion: str) -> Scoring:
        """The criterion in a form that rises with the RSS, for each rank that leaves a residual."""
        n = self.n_rows
        k = self.rank_given + np.arange(min(self.rank, max(n - 2 - self.rank_given, 0)) + 1.0)
        if criterion == "cp":
            return Scoring(np.ones_like(k), 2 * k * self._variance, self.floor)
        if criterion == "adj_r2":
            return Scoring(1 / (n - k - 1), 0 * k, self.floor)
        count = self.n_effective if criterion == "dbic" else n
        exponents = k / count * (2 if criterion == "aic" else np.log(count))
        return Scoring(np.exp(exponents.clip(max=_LARGEST_EXPONENT)), 0 * k, self.floor)

    def criteria(self, shares: Floats, k: Ints) -> dict[str, Floats]:
        """Each criterion, for subsets of rank k whose RSS is these shares of the total."""
        n, kept = self.n_rows, np.where(shares > self.floor, shares, 0.0)
        rss, m = kept * self.lengths[-1] ** 2, self.n_effective
        with np.errstate(divide="ignore"):
            deviance = n * np.log(2 * np.pi * rss / n) + n - np.log(self.weights).sum()
            effective_deviance = m * np.log(2 * np.pi * rss / self.weights.sum()) + m
        misfit = np.maximum(shares, self.floor) / self._variance
        if self.least_rss <= self.floor and not self.is_saturated:
            misfit[kept > 0] = np.inf
        return {
            "rss": rss,
            "cp": misfit - n + 2 * (k + 1),
            "aic": deviance + 2 * (k + 2),
            "bic": deviance + np.log(n) * (k + 2),
            "dbic": effective_deviance + np.log(m) * (k + 2),
            "adj_r2": np.where(k > 0, 1 - kept * (n - 1) / (n - k - 1), 0.0),
        }

    @cached_property
    def inverse(self) -> tuple[Floats, float]:
        """The backward side of the search (R⁻¹, then y), and a bound on its rounding.

        Collinear columns get a ridge, as large as makes its bias equal to its rounding.
        """
        stacked = self.rows.T[:-1]
        if self.rank < self.n_columns:
            least = np.linalg.svd(stacked[:, :-1], compute_uv=False)[-1]
            ridge = np.sqrt(_EPSILON * least) * np.eye(self.n_columns, self.n_columns + 1)
            stacked = np.vstack([stacked, ridge])
        root = least_squares.triangle(stacked)[: self.n_columns]
        inverse = solve_triangular(root[:, :-1], np.eye(self.n_columns), check_finite=False)
        return np.vstack([inverse, root[:, -1]]), 8 * _EPSILON * float(np.linalg.norm(inverse))

    def coefficients(self, members: Mask) -> Floats:
        """The working coefficients, intercept first, for each row of a mask of the variables."""
        slopes = np.zeros((len(members), len(self.lengths) - 1))
        terms = np.flatnonzero(self.lengths[:-1])
        for out, used in zip(slopes, members.repeat(np.diff(self.starts), axis=1), strict=True):
            if used.any():
                found = least_squares.solve_minimum_norm(self.rows[:-1][used].T, self.rows[-1])
                out[terms[used]] = found * self.lengths[-1] / self.lengths[terms[used]]
        return np.column_stack([self.means[-1] - slopes @ self.means[:-1], slopes])


def _reduce(matrix: Floats, lengths: Floats, tolerance: float) -> Floats:
    """The columns over their lengths, as rows in the fewest coordinates that keep their angles."""
    if len(matrix) > len(lengths):
        root, failed = lapack.dpotrf(matrix.T @ matrix / np.outer(lengths, lengths))
        if not failed and (lapack.dtrtri(root)[0] ** 2).sum(axis=1).max() < _INFLATION:
            return np.ascontiguousarray(root.T)
        matrix = least_squares.triangle(matrix)
    svd = least_squares.decompose(matrix[:, :-1], lengths[:-1], tolerance)
    y = matrix[:, -1] / lengths[-1]
    rows = np.zeros((len(lengths), svd.rank + 1))
    rows[:-1, :-1] = svd.reduced.T
    rows[-1, :-1] = y @ svd.left
    rows[-1, -1] = np.linalg.norm(y - svd.left @ rows[-1, :-1])
    return rows
