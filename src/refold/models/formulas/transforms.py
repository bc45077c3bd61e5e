"""The functions of a formula that learn from the rows: scale, poly and bs. They match R's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from refold.data.errors import InputError, flag, whole_number
from refold.data.types import Floats
from refold.models.basis import MAX_DEGREE

Expansion = Callable[[Floats], Floats]  # from one column to (columns, rows)
_MOST_DF = 1000


@dataclass(frozen=True, eq=False)
class Standardised:
    """A column less its mean, over its standard deviation."""

    centre: float
    spread: float

    @classmethod
    def of(cls, x: Floats) -> "Standardised":
        return cls(x.mean(), x.std(ddof=1)) if np.ptp(x) else cls(x[0], 1.0)

    def __call__(self, x: Floats) -> Floats:
        return ((x - self.centre) / self.spread)[np.newaxis]


@dataclass(frozen=True, eq=False)
class RawPowers:
    """The powers of a column, from the first."""

    degree: int

    def __call__(self, x: Floats) -> Floats:
        return x ** np.arange(1, self.degree + 1)[:, np.newaxis]


@dataclass(frozen=True, eq=False)
class OrthogonalPowers:
    """Polynomials that are orthonormal on the rows that they were learned from.

    Each is x times the last, less its parts along the earlier ones (Arnoldi's recurrence).
    """

    standardised: Standardised
    parts: Floats  # (degree + 1, degree); below the diagonal are the lengths
    constant: float

    @classmethod
    def of(cls, x: Floats, degree: int = 1, raw: bool = False) -> Expansion:
        degree = whole_number("degree", degree, 1, MAX_DEGREE)
        if flag("raw", raw):
            return RawPowers(degree)
        if degree >= (count := len(np.unique(x))):
            raise InputError(f"the column has only {count} different values. Lower the degree.")
        standardised = Standardised.of(x)
        x, parts = standardised(x)[0], np.zeros((degree + 1, degree))
        found = np.full((degree + 1, len(x)), len(x) ** -0.5)
        for power in range(1, degree + 1):
            new = x * found[power - 1]
            for _ in range(2):  # the second round corrects the rounding of the first
                along = found[:power] @ new
                new -= along @ found[:power]
                parts[:power, power - 1] += along
            parts[power, power - 1] = np.linalg.norm(new)
            found[power] = new / parts[power, power - 1]
        return cls(standardised, parts, found[0, 0])

    def __call__(self, x: Floats) -> Floats:
        x, found = self.standardised(x)[0], np.full((len(self.parts), len(x)), self.constant)
        for power, parts in enumerate(self.parts.T, start=1):
            found[power] = (x * found[power - 1] - parts[:power] @ found[:power]) / parts[power]
        return found[1:]


@dataclass(frozen=True, eq=False)
class BSplines:
    """The B-splines but the first, for which the intercept stands in.

    Beyond the rows that they were learned from, their outer pieces go on.
    """

    knots: Floats
    degree: int

    @classmethod
    def of(cls, x: Floats, df: Any = None, knots: Any = None, degree: int = 3) -> "BSplines":
        degree, low, high = whole_number("degree", degree, 1, 10), x.min(), x.max()
        if knots is None:
            count = 0 if df is None else whole_number("df", df, degree, _MOST_DF) - degree
            inner = np.quantile(x, np.linspace(0, 1, count + 2)[1:-1])
        elif df is not None:
            raise InputError("the knots already set df. Give one or the other.")
        elif isinstance(knots, str | bool):
            raise InputError("knots must be numbers, as in knots=[20, 40].")
        else:
            inner = np.array(knots, float, ndmin=1)
        if low == high:
            raise InputError("the column has only one value. Leave the term out.")
        inner = np.unique(inner[(inner > low) & (inner < high)])
        return cls(np.concatenate([[low] * (degree + 1), inner, [high] * (degree + 1)]), degree)

    def __call__(self, x: Floats) -> Floats:
        from scipy.interpolate import BSpline

        each = np.eye(len(self.knots) - self.degree - 1)[:, 1:]
        return BSpline(self.knots, each, self.degree)(x).T


@dataclass(frozen=True)
class Transform:
    """A function that can stand around a whole factor of a formula."""

    example: str
    settings: tuple[str, ...] = ()  # in the order in which they may be given without names
    learn: Callable[..., Expansion] | None = None  # from the column and the settings
    is_numbered: bool = False  # whether its columns are named [1], [2] and so on
    makes_levels: bool = False
    # Whether other rows give columns that span the same space, together with a constant.
    keeps_span: bool = True


TRANSFORMS = {
    "I": Transform("I(x^2)"),
    "offset": Transform("offset(log(years))"),
    "C": Transform("C(site) or C(arm, ref='placebo')", ("ref",), makes_levels=True),
    "scale": Transform("scale(x)", (), Standardised.of),
    "poly": Transform("poly(x, 2)", ("degree", "raw"), OrthogonalPowers.of, is_numbered=True),
    "bs": Transform(
        "bs(x, df=5)", ("df", "knots", "degree"), BSplines.of, is_numbered=True, keeps_span=False
    ),
}
