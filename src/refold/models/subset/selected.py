"""The linear model on the columns that a subset search chose."""

from dataclasses import replace
from itertools import compress
from typing import Self

import numpy as np

from refold.data.containers import column, column_names, is_table, n_rows
from refold.data.types import Container, Floats, Mask
from refold.models.basis import Basis, read_columns
from refold.models.linear import Linear, as_table


class SelectedLinear(Linear):
    """Predicts from all the columns of X, or from the selected ones alone."""

    @classmethod
    def of(cls, X: Container, support: Mask, basis: Basis, working: Floats) -> Self:
        """From the coefficients, intercept first, of all the terms of a basis for X."""
        numeric = np.delete(support, list(basis.levels))
        moved = {old: int(support[:old].sum()) for old in basis.levels if support[old]}
        narrow = replace(
            basis,
            columns=list(compress(basis.columns, support)),
            centres=basis.centres[numeric],
            spreads=basis.spreads[numeric],
            curved=basis.curved[numeric],
            levels={new: basis.levels[old] for old, new in moved.items()},
            shares={new: basis.shares[old] for old, new in moved.items()},
        )
        model = cls().adopt(narrow, working[np.append(True, support[basis.sources])])
        model.support_ = support
        model._keys = list(compress(column_names(X), support)) if is_table(X) else None
        return model

    def predict(self, X: Container) -> Floats:
        if not hasattr(self, "support_"):  # a clone, fitted afresh
            return super().predict(X)
        if not self.support_.any():
            return np.full(n_rows(X), self.intercept_)
        X = as_table(X)
        if is_table(X) and self._keys is not None:
            chosen = {key: column(X, key, "The model") for key in self._keys}
            return self.basis_.predict(read_columns(chosen), self.working_coef_)
        X = np.asarray(X)
        return super().predict(X[:, self.support_] if X.shape[1] == len(self.support_) else X)
