"""Each split's features as they leave the steps of a pipeline that the algebra does not cover."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler

from refold.data.containers import is_sparse
from refold.data.dataset import Dataset
from refold.data.labels import encode
from refold.data.types import Array, Container, Floats, Ints
from refold.models.adapter.fitting import runs_users_code
from refold.models.adapter.parts import is_pairwise, parts
from refold.shortcuts.contract import Declined, Job
from refold.shortcuts.iterative import Scaling, read_scaler
from refold.shortcuts.lasso.grid import PenaltyGrid
from refold.shortcuts.refits import Refits

# A sparse matrix is made dense if that is small, or if it is no larger than a few passes over the
# stored values for each candidate, which is the least that refitting takes.
_SMALL, _PASSES, _MOST_DENSE = 2**16, 4, 2**24


@dataclass(frozen=True, eq=False)
class AskedRows:
    """Rows of a table, which are not copied, since a sparse fit reads few of their columns."""

    table: Floats
    rows: Ints

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, part: slice) -> "AskedRows":
        return AskedRows(self.table, self.rows[part])

    def columns(self, chosen: Ints) -> Floats:
        n_rows, n_columns = self.table.shape
        if n_rows * len(chosen) < len(self.rows) * n_columns:  # the smaller copy goes first
            return self.table[:, chosen][self.rows]
        return self.table[self.rows][:, chosen]


@dataclass(frozen=True, eq=False)
class SplitFeatures:
    """One split's training rows, and the rows that its fits are asked to predict."""

    by_column: Callable[[], Floats]  # gives (columns, rows), of which it trains on `places`
    places: Ints
    asked: AskedRows
    for_real_fit: Callable[[], tuple[Dataset, Container]]  # as `Refits.for_model` gives them
    is_single_precision: bool  # whether a real fit would compute in float32


class Features:
    """Numeric columns behind any scalers are read in place. Other steps are fitted to each split.

    `scaling` is what is left for the algebra to do.
    """

    def __init__(self, job: Job, grid: PenaltyGrid) -> None:
        self.job, self.scaling = job, Scaling(False, False)
        self.refits = Refits(job, encode("y", job.data.y).levels if grid.is_logistic else None)
        are_scalers = all(type(step) is StandardScaler for step in grid.leading)
        self.is_plain = are_scalers and not is_sparse(job.data.X)
        if self.is_plain:
            self.columns, self.scaling = job.columns(), read_scaler(job.candidates[0])[1]
            self._is_single = job.is_single_precision
            return
        for step in grid.leading:
            # An inner loop may be given splits from the call's seed, which a job does not have.
            has_loop = any(hasattr(part, "cv") for part in parts(step))
            is_special = has_loop or is_pairwise(step) or runs_users_code(step)
            if is_special or len(job.candidates) == 1:  # one candidate would share no work
                raise Declined(f"the pipeline has the step {type(step).__name__}")
        if not grid.leading:
            self._check_density(self.refits.X)

    def of(self, train: Ints, y: Array, asked: Ints) -> SplitFeatures:
        """The features of these rows. `y` is the target of all rows, as the user would give it."""
        if self.is_plain:
            real = partial(self.refits.for_model, train, y, asked)
            values = AskedRows(self.columns.numeric, asked)
            return SplitFeatures(lambda: self._by_column, train, values, real, self._is_single)
        data, rows = self.refits.for_model(train, y, asked)
        by_column, places = np.ascontiguousarray(self._dense(data.X).T), np.arange(len(train))
        values = AskedRows(self._dense(rows), np.arange(len(asked)))
        is_single = replace(self.job, data=data).is_single_precision
        is_single |= is_sparse(data.X) and data.X.dtype == np.float32
        return SplitFeatures(lambda: by_column, places, values, lambda: (data, rows), is_single)

    @cached_property
    def _by_column(self) -> Floats:
        return np.ascontiguousarray(self.columns.numeric.T)

    def _dense(self, X: Container) -> Floats:
        if is_sparse(X):
            self._check_density(X)
            X = X.toarray()
        try:
            values = np.asarray(X, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise Declined("the features are not all numbers") from error
        if not (values.ndim == 2 and values.size and np.isfinite(values.sum())):
            raise Declined("the features are not all numbers")
        return values

    def _check_density(self, X: Any) -> None:
        most = min(max(_SMALL, _PASSES * X.nnz * len(self.job.candidates)), _MOST_DENSE)
        if X.shape[0] * X.shape[1] > most:
            raise Declined("the features are too sparse to be worth making dense")
