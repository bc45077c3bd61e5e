"""The linear model on the columns that a subset search chose."""

from itertools import compress
from typing import Self

import numpy as np

from refold.data.containers import column, column_names, is_table, n_rows
from refold.data.types import Container, Floats, Mask
from refold.models.basis import Basis
from refold.models.columns import read_columns
from refold.models.linear import Linear, as_table


class SelectedLinear(Linear):
    """A `Linear` on some columns, which predicts from a table of all or of just those."""

    @classmethod
    def of(cls, X: Container, support: Mask, basis: Basis, working: Floats) -> Self:
        """The model with these coefficients, intercept first, of a basis for all of X."""
        kept = np.append(True, basis.made_of(support))
        model = cls().adopt(basis.select(support), working[kept])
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
