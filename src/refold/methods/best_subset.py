"""Which variables belong in a linear model."""

import time as clock
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

from refold.data.containers import column_names, is_table, without
from refold.data.dataset import Dataset
from refold.data.errors import InputError, listed, one_of, shown, whole_number
from refold.data.types import ColumnLike, Container, Floats, Mask
from refold.engine.blas import one_blas_thread
from refold.engine.run import check_n_jobs, run
from refold.engine.streams import Seed, resolve_seed
from refold.methods.subset_result import CRITERIA, SubsetResult
from refold.methods.trial import Trial
from refold.models.basis import Columns, read_columns
from refold.models.fitting import dataset_for
from refold.models.inputs import as_table, fit_inputs, predict_inputs
from refold.models.linear import Linear
from refold.models.subset_kernels import TIE, Best
from refold.models.subset_regression import Regression
from refold.models.subset_search import Search

MAX_SECONDS = 30.0


def best_subset(
    X: Container,
    y: ColumnLike,
    *,
    criterion: str = "bic",
    search: str = "exhaustive",
    max_size: int | None = None,
    max_seconds: float = MAX_SECONDS,
    cv: Any = 10,
    groups: ColumnLike = None,
    strata: ColumnLike = None,
    time: ColumnLike = None,
    weights: ColumnLike = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    nan_policy: str = "raise",
) -> SubsetResult:
    """The least-squares model of each size, and the best of them by `criterion`.

    `criterion` is "cp", "aic", "bic", "adj_r2", or "cv", which repeats the search inside each split
    of `cv`. `search` is "exhaustive", which is exact or stops with an error after `max_seconds`,
    "forward" or "backward". Size counts variables: a text column enters whole, as one.
    """
    plan = _Plan.of(criterion, search, max_size, max_seconds, cv, resolve_seed(rng), n_jobs)
    roles = {"groups": groups, "strata": strata, "time": time, "weights": weights}
    return plan.select(X, y, nan_policy, roles)


class BestSubset(RegressorMixin, BaseEstimator):
    """`best_subset` as a model, so that cross-validating it repeats the selection in each fold.

    The fit has `selected_` (names), `support_` (a mask over the columns) and `model_`.
    """

    def __init__(
        self,
        criterion: str = "bic",
        search: str = "exhaustive",
        max_size: int | None = None,
        max_seconds: float = MAX_SECONDS,
        cv: Any = 10,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.criterion = criterion
        self.search = search
        self.max_size = max_size
        self.max_seconds = max_seconds
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(
        self,
        X: Container,
        y: ColumnLike,
        groups: ColumnLike = None,
        strata: ColumnLike = None,
        time: ColumnLike = None,
        weights: ColumnLike = None,
    ) -> Self:
        seed = resolve_seed(self.random_state, "random_state")
        options = self.criterion, self.search, self.max_size, self.max_seconds, self.cv
        plan = replace(_Plan.of(*options, seed, self.n_jobs), inner=True)
        data = fit_inputs(self, X, y, groups=groups, strata=strata, time=time, weights=weights)
        read_columns(data.X)  # refuses missing values in scikit-learn's words
        labelled = {role: getattr(data.design, role) for role in ("groups", "strata", "time")}
        roles = {role: labels and labels.codes for role, labels in labelled.items()}
        result = plan.select(data.X, data.y, "raise", {**roles, "weights": data.design.weights})
        self.selected_, self.model_ = result.selected, result.model
        self.support_ = result.model.support_
        return self

    def predict(self, X: Container) -> Floats:
        X = predict_inputs(self, X)
        if not is_table(X) or not hasattr(self, "feature_names_in_"):
            X = np.asarray(X)
            read_columns(X)  # refuses missing values in the columns left out too
        return self.model_.predict(X)


class SelectedLinear(Linear):
    """Least squares on the selected columns. It predicts from those alone, or from all of X."""

    @classmethod
    def of(cls, data: Dataset, support: Mask) -> Self:
        model = cls(degree=int(support.any()))
        model.support_ = support
        model.keys_ = np.array(column_names(data.X), object)[support] if is_table(data.X) else None
        return model.fit(model._narrow(data.X), data.y, data.design.weights)

    def predict(self, X: Container) -> Floats:
        return super().predict(self._narrow(as_table(X)) if hasattr(self, "support_") else X)

    def _narrow(self, X: Container) -> Container:
        if not self.support_.any():
            return np.zeros((X.shape[0], 1))
        if is_table(X) and self.keys_ is not None:
            return without(X, set(column_names(X)).difference(self.keys_))
        return np.asarray(X)[:, self.support_] if X.shape[1] == len(self.support_) else X


@dataclass(frozen=True)
class _Plan:
    criterion: str
    search: str
    max_size: int | None
    deadline: float
    cv: Any
    seed: int
    n_jobs: int | None
    inner: bool = False  # only the choice is wanted, and the folds may be fewer than asked

    @classmethod
    def of(
        cls,
        criterion: str,
        search: str,
        max_size: Any,
        seconds: Any,
        cv: Any,
        seed: int,
        n_jobs: Any,
    ) -> "_Plan":
        one_of("criterion", criterion, CRITERIA)
        one_of("search", search, ("exhaustive", "forward", "backward"))
        check_n_jobs(n_jobs)
        if max_size is not None:
            max_size = whole_number("max_size", max_size, 0)
        if not (isinstance(seconds, Real) and float(seconds) > 0):
            raise InputError(f"max_seconds={shown(seconds)} is not allowed. Give a number above 0.")
        if isinstance(cv, str):
            one_of("cv", cv, ("loo", "oob"))
        return cls(criterion, search, max_size, clock.time() + float(seconds), cv, seed, n_jobs)

    def select(self, X: Container, y: ColumnLike, nan_policy: str, roles: Any) -> SubsetResult:
        trial = None
        if self.criterion == "cv":
            options = {"cv": self.cv, "rng": self.seed, "inner": self.inner, **roles}
            trial = Trial.of([Linear()], X, y, nan_policy=nan_policy, **options)
        data = (
            trial.data if trial else dataset_for([Linear()], X, y, nan_policy=nan_policy, **roles)
        )
        data = replace(data, X=as_table(data.X), y=data.y.astype(np.float64))
        columns = read_columns(data.X, check=False)
        regression = Regression.of(columns, data.y, data.design.weights)
        self._check_enough_rows(regression)
        best, every_size = self._search(regression)

        sizes = np.flatnonzero(np.isfinite(best.scores))
        table = regression.criteria(best.rss[sizes], best.ranks[sizes])
        scores = best.scores[sizes]
        if trial:
            table["cv"] = self._cross_validate(trial, columns, sizes)
            scores = np.maximum(table["cv"], regression.floor * table["cv"][0])
        chosen = int((scores <= scores.min() * (1 + TIE)).argmax())
        members = np.zeros((len(sizes), len(columns.names)), bool)
        members[:, regression.variables] = best.members[sizes]
        names = np.array(columns.names, object)
        model = SelectedLinear.of(data, members[chosen])
        terms = np.isin(regression.basis.sources, np.flatnonzero(members[chosen]))
        exact = np.full(len(sizes), every_size)
        exact[0], exact[chosen] = True, self.search == "exhaustive" or chosen == 0
        return SubsetResult(
            selected=tuple(names[members[chosen]]),
            criterion=self.criterion,
            search=self.search,
            intercept=float(model.intercept_),
            coefficients=dict(
                zip(
                    np.array(regression.basis.names, object)[terms],
                    model.coef_.tolist(),
                    strict=True,
                )
            ),
            model=model,
            size=sizes,
            **table,
            variables=tuple(tuple(names[row]) for row in members),
            exact=exact,
            seed=self.seed,
            path="branch and bound" if self.search == "exhaustive" else f"{self.search} stepwise",
            notes=self._notes(data, regression, every_size) + (trial.splits.notes if trial else ()),
            _scope=trial.title if trial else f"{regression.n_rows:,} rows",
        )

    def _search(self, regression: Regression) -> tuple[Best, bool]:
        """The subsets, and whether that of every size is proved the best."""
        by_cv = self.criterion == "cv"
        search = Search(
            regression, "aic" if by_cv else self.criterion, self.max_size, self.deadline
        )
        with one_blas_thread():
            best = search.stepwise(backward=self.search == "backward")
            if self.search != "exhaustive":
                return best, False
            search.prove(best, every_size=by_cv)
            return best, by_cv or (not self.inner and search.try_every_size(best))

    def _cross_validate(self, trial: Trial, columns: Columns, sizes: Any) -> Floats:
        """The error of each size. A split that cannot reach a size uses the nearest below."""
        splits, y, weights = trial.splits, trial.target, trial.data.design.weights

        def held_out(split: int) -> Floats:
            rows = splits.train(split)
            own_weights = None if weights is None else weights[rows]
            regression = Regression.of(columns.take(rows), y[rows], own_weights)
            best = self._search(regression)[0]
            reached = np.flatnonzero(np.isfinite(best.scores))
            nearest = reached[np.searchsorted(reached, sizes, side="right") - 1]
            return regression.predict(best.members[nearest], columns.take(splits.test(split)))

        def task(chunk: range) -> list[Floats]:
            return [held_out(split) for split in chunk]

        # Not on the engine's threads, which Ctrl-C would have to wait for.
        chunks = run(task, len(splits), compiled=False, n_jobs=self.n_jobs, label="Searching")
        predictions = np.hstack([each for chunk in chunks for each in chunk])
        return np.array([trial.score(row).value for row in predictions])

    def _check_enough_rows(self, regression: Regression) -> None:
        n, p = regression.n_rows, regression.n_columns
        if n < 3:
            raise InputError(f"X has {n} sample{'s' * (n > 1)}, too few to choose. Give 3 or more.")
        limited = self.max_size is not None and self.max_size < regression.rank
        if not regression.is_saturated or self.criterion == "cv":
            return
        if self.criterion == "cp" or not limited:
            other = "a max_size with AIC or BIC" if self.criterion == "cp" else "a small max_size"
            raise InputError(
                f"{p:,} columns fit any {n:,} rows exactly, so {CRITERIA[self.criterion]} cannot "
                f'tell signal from noise. Use criterion="cv" with search="forward", or {other}.'
            )

    def _notes(self, data: Dataset, regression: Regression, every_size: bool) -> tuple[str, ...]:
        notes = list(data.notes)
        if constant := np.delete(regression.basis.columns, regression.variables).tolist():
            notes.append(f"Left out as constant: {listed(constant)}.")
        if regression.rank < regression.n_columns and not regression.is_saturated:
            notes.append(
                f"The {regression.n_columns:,} columns are collinear, with rank {regression.rank:,},"
                " so other subsets may fit just as well as those shown."
            )
        if self.search == "exhaustive" and not every_size:
            notes.append("The selected subset is proved the best; other sizes show the best found.")
        if self.criterion != "cv" and (data.design.groups or data.design.time):
            notes.append(
                f"{CRITERIA[self.criterion]} is defined for independent rows. "
                'criterion="cv" keeps groups whole and time in order.'
            )
        return tuple(notes)
