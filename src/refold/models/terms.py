"""The terms of a linear model, as products of encoded columns.

The *encoded columns* of a table are its numeric columns, followed by the indicators of each text
column. A term lists, in order, the encoded columns that it multiplies: (0, 0, 2) is x0² × x2.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations, combinations_with_replacement, compress

import numpy as np

from refold.data.types import Floats, Ints, Mask

Term = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Terms:
    """The terms beside the intercept.

    In a hierarchy, each comes after all the terms that divide it, so that centring a column changes
    no fitted value. A formula's terms are any products at all, of columns that are not centred.
    """

    products: list[Term]
    is_hierarchy: bool = True

    @staticmethod
    @lru_cache(32)  # every refit of a model asks for the same terms
    def powers(columns: Sequence[int], highest: tuple[int, ...]) -> "Terms":
        """The powers of each of these columns up to its `highest`, column after column."""
        return Terms([(j,) * power for j in columns for power in range(1, highest[j] + 1)])

    @staticmethod
    @lru_cache(32)
    def interactions(n_columns: int, degree: int, distinct: bool = False) -> "Terms":
        """Every product of up to `degree` columns, in the order of `PolynomialFeatures`.

        With `distinct`, no column is multiplied by itself.
        """
        choose = combinations if distinct else combinations_with_replacement
        sizes = range(1, degree + 1)
        return Terms([term for size in sizes for term in choose(range(n_columns), size)])

    def __len__(self) -> int:
        return len(self.products)

    def take(self, kept: Mask) -> "Terms":
        return Terms(list(compress(self.products, kept)), self.is_hierarchy)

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
    def _steps(self) -> list[tuple[Ints, ...]]:
        """For each degree from 2, its terms and the two that multiply to give each."""
        steps: list[list[tuple[int, int, int]]] = [[] for _ in range(self.degree - 1)]
        for position in np.flatnonzero(self.degrees > 1).tolist():
            term = self.products[position]
            left, right = self._position[term[:-1]], self._position[term[-1:]]
            steps[len(term) - 2].append((position, left, right))
        return [tuple(np.transpose(step).copy()) for step in steps]

    def multiply(self, values: Floats) -> Floats:
        """Fill in, in place, the rows of the higher terms from those of the terms of degree 1."""
        for terms, left, right in self._steps:
            values[terms] = values.take(left, axis=0) * values.take(right, axis=0)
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

    @cached_property
    def _runs(self) -> tuple[Ints, Ints]:
        """Each `lower` term among the `derivatives`, and where its entries start."""
        return np.unique(self.derivatives[0], return_index=True)

    def shifted(self, coefficients: Floats, steps: Floats) -> Floats:
        """The coefficients of the same function in the terms of u - steps, from those in u.

        The map is linear, and acts on the last axis, which has the intercept first. `steps` has an
        entry for each encoded column.
        """
        shifted = coefficients.copy()
        slopes = shifted[..., 1:]
        shifted[..., 0] += slopes @ self.at(steps)
        if self.degree > 1:
            # Taylor's series of a polynomial ends at its degree. It is summed by Horner's scheme.
            (_, terms, columns, powers), (lower, starts) = self.derivatives, self._runs
            rates, original = powers * steps[columns], slopes.take(lower, axis=-1)
            for order in range(self.degree - 1, 0, -1):
                changes = np.add.reduceat(slopes.take(terms, axis=-1) * rates, starts, axis=-1)
                slopes[..., lower] = original + changes / order
        return shifted
