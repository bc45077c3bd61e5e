"""A model's design matrix on some rows, with the terms that its columns belong to."""

from dataclasses import dataclass, replace

import numpy as np

from refold.data.labels import Labels
from refold.data.types import Floats, Ints, Mask
from refold.models.glm.absorb import FixedEffects


@dataclass(frozen=True, eq=False)
class FormulaTerm:
    """One term of a formula, such as `arm:sex`, and its columns of the matrix."""

    name: str
    factors: frozenset[str]
    columns: Ints

    def contains(self, other: "FormulaTerm") -> bool:
        """Whether it is an interaction of the other term with something more."""
        return self.factors > other.factors


@dataclass(frozen=True, eq=False)
class ModelMatrix:
    """What a GLM is fitted to. The columns are in their own units, as the coefficients are."""

    matrix: Floats  # (rows, coefficients), with the ones first if there is an intercept
    response: Floats  # as the formula transforms it, and 0 or 1 for two classes
    names: tuple[str, ...]
    terms: tuple[FormulaTerm, ...]  # beside the intercept
    effects: tuple[Labels, ...] = ()  # the fixed effects, which stand in for an intercept
    offset: Floats | None = None
    has_intercept: bool = True

    def take(self, rows: Ints) -> "ModelMatrix":
        return replace(
            self,
            matrix=self.matrix.T.take(rows, axis=1).T,
            response=self.response[rows],
            effects=tuple(labels.take(rows) for labels in self.effects),
            offset=None if self.offset is None else self.offset[rows],
        )

    def with_columns(self, kept: Mask) -> "ModelMatrix":
        """The record with only these columns, and the terms that still have some."""
        position = np.cumsum(kept) - 1
        terms = (replace(t, columns=position[t.columns[kept[t.columns]]]) for t in self.terms)
        return replace(
            self,
            matrix=self.matrix.T[kept].T,
            names=tuple(name for name, is_kept in zip(self.names, kept, strict=True) if is_kept),
            terms=tuple(term for term in terms if len(term.columns)),
        )

    def within(self, weights: Floats | None = None) -> Floats:
        """The matrix less what the fixed effects explain of it."""
        if not self.effects:
            return self.matrix
        return FixedEffects(self.effects, weights).remove(self.matrix)

    def absorbed(self, weights: Floats | None = None) -> "ModelMatrix":
        """The least-squares problem with the same slopes and residuals, but no offset or effects.

        This is the theorem of Frisch, Waugh and Lovell.
        """
        matrix, y = self.matrix, self.response
        y = y if self.offset is None else y - self.offset
        if self.effects:
            effects = FixedEffects(self.effects, weights)
            matrix, y = effects.remove(matrix), effects.remove(y)
        return replace(self, matrix=matrix, response=y, effects=(), offset=None)
