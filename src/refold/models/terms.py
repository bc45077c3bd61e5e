"""The terms of a linear model, as products of encoded columns.

The *encoded columns* of a table are its numeric columns, followed by the indicators of each text
column. A term lists, in order, the encoded columns that it multiplies: (0, 0, 2) is x0² × x2.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations, combinations_with_replacement, compress

import numpy as np

from refold.data.types import Floats, Ints, Mask

Term = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Terms:
    """The terms beside the intercept. Each comes after all the terms that divide it.

    Since the divisors of a term are terms too, centring a column changes no fitted value.
    """

    products: list[Term]

    @staticmethod
    @lru_cache(8)  # every refit of a model asks for the same terms
    def powers(columns: tuple[int, ...], highest: tuple[int, ...]) -> "Terms":
        """The powers of each of these columns up to its `highest`, column after column."""
        pairs = zip(columns, highest, strict=True)
        return Terms([(column,) * power for column, most in pairs for power in range(1, most + 1)])

    @staticmethod
    @lru_cache(8)
    def interactions(n_columns: int, degree: int, distinct: bool = False) -> "Terms":
        """Every product of up to `degree` columns, in the order of `PolynomialFeatures`.

        With `distinct`, no column is multiplied by itself.
        """
        choose = combinations if distinct else combinations_with_replacement
        sizes = range(1, degree + 1)
        return Terms([term for size in sizes for term in choose(range(n_columns), size)])

    def __len__(self) -> int:
        return len(self.products)

    def take(self, kept: Iterable[bool] | Mask) -> "Terms":
        return Terms(list(compress(self.products, kept)))

    @cached_property
    def degrees(self) -> Ints:
        return np.fromiter(map(len, self.products), int, len(self))

    @cached_property
    def degree(self) -> int:
        return int(self.degrees.max(initial=0))

    @cached_property
    def first_columns(self) -> Ints:
        """The first encoded column of each term, which is its only one but in an interaction."""
        return np.array([term[0] for term in self.products], int)

    @cached_property
    def _position(self) -> dict[Term, int]:
        return {term: position for position, term in enumerate(self.products)}

    @cached_property
    def _steps(self) -> list[Ints]:
        """For each degree from 2, three rows: its terms, and the two that multiply to each."""
        steps: list[list[tuple[int, int, int]]] = [[] for _ in range(self.degree - 1)]
        for position in np.flatnonzero(self.degrees > 1).tolist():
            term = self.products[position]
            left, right = self._position[term[:-1]], self._position[term[-1:]]
            steps[len(term) - 2].append((position, left, right))
        return [np.transpose(step) for step in steps]

    def multiply(self, values: Floats) -> Floats:
        """Fill in, in place, the rows of the higher terms from those of the terms of degree 1."""
        for terms, left, right in self._steps:
            product = values[left]
            product *= values[right]
            values[terms] = product
        return values

    def at(self, point: Floats) -> Floats:
        """The value of each term, given one value for each encoded column."""
        return self.multiply(point[self.first_columns])

    @cached_property
    def derivatives(self) -> Ints:
        """The derivatives of the terms of degree 2 or more, as four rows.

        An entry (lower, term, column, power) says that the derivative of the term by the column is
        `power` times the term `lower`. The entries are sorted by `lower`.
        """
        found = []
        for position in np.flatnonzero(self.degrees > 1).tolist():
            term = self.products[position]
            for column in set(term):
                at = term.index(column)
                lower = self._position[term[:at] + term[at + 1 :]]
                found.append((lower, position, column, term.count(column)))
        return np.array(sorted(found), int).reshape(-1, 4).T

    def shifted(self, coefficients: Floats, steps: Floats) -> Floats:
        """The coefficients of the same function in the terms of u - steps, from those in u.

        The map is linear, and acts on the last axis, which has the intercept first. `steps` has an
        entry for each encoded column.
        """
        # Taylor's series of a polynomial ends at its degree. It is summed by Horner's scheme.
        to_intercept = np.where(self.degrees == 1, steps[self.first_columns], 0)
        series = coefficients
        if self.degree > 1:
            lower, terms, columns, powers = self.derivatives
            starts = np.flatnonzero(np.append(True, lower[1:] != lower[:-1]))
            rates = powers * steps[columns]
        for order in range(self.degree, 0, -1):
            slopes, series = series[..., 1:], coefficients.copy()
            series[..., 0] += slopes @ to_intercept / order
            if self.degree > 1:
                changes = np.add.reduceat(slopes[..., terms] * rates, starts, axis=-1)
                series[..., 1 + lower[starts]] += changes / order
        return series
