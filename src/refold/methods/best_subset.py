"""Which variables belong in a linear model."""

from typing import Any, Self

from sklearn.base import BaseEstimator, RegressorMixin

from refold.data.types import ColumnLike, Container, Floats
from refold.engine.streams import Seed, resolve_seed
from refold.methods.subset_result import SubsetResult
from refold.methods.subset_selection import MAX_SECONDS, Selection
from refold.models.basis import read_columns
from refold.models.inputs import fit_inputs, predict_inputs


def best_subset(
    X: Container,
    y: ColumnLike,
    *,
    criterion: str = "auto",
    search: str = "exhaustive",
    max_size: int | None = None,
    max_seconds: float = MAX_SECONDS,
    cv: Any = None,
    groups: ColumnLike = None,
    strata: ColumnLike = None,
    time: ColumnLike = None,
    weights: ColumnLike = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    nan_policy: str = "raise",
) -> SubsetResult:
    """The least-squares model of each size, and the best of them by `criterion`.

    `criterion` is "cp", "aic", "bic", "adj_r2", "dbic", which is BIC for sampling weights, or "cv",
    which repeats the search inside each split of `cv` (10 folds). By default it is "bic" for
    independent rows, "dbic" if their `weights` differ, and "cv" with `groups` or `time`. Only "cv"
    reads `cv`, `groups`, `strata` and `time`.

    `search` is "exhaustive", which is exact or stops with an error after `max_seconds`, "forward"
    or "backward". Size counts variables: a text column enters whole, as one.
    """
    selection = Selection(criterion, search, max_size, max_seconds, cv, resolve_seed(rng), n_jobs)
    roles = {"groups": groups, "strata": strata, "time": time, "weights": weights}
    return selection.run(X, y, nan_policy=nan_policy, **roles)


class BestSubset(RegressorMixin, BaseEstimator):
    """`best_subset` as a model, so that cross-validating it repeats the selection in each fold.

    The fit has `selected_` (names), `support_` (a mask over the columns) and `model_`.
    """

    def __init__(
        self,
        criterion: str = "auto",
        search: str = "exhaustive",
        max_size: int | None = None,
        max_seconds: float = MAX_SECONDS,
        cv: Any = None,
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
        selection = Selection(*options, seed, self.n_jobs, inner=True)
        data = fit_inputs(self, X, y, groups=groups, strata=strata, time=time, weights=weights)
        read_columns(data.X)  # refuses missing values in scikit-learn's words
        labelled = {role: getattr(data.design, role) for role in ("groups", "strata", "time")}
        roles: dict[str, Any] = {role: own and own.codes for role, own in labelled.items()}
        if data.design.crossed:
            roles["groups"] = [roles["groups"], data.design.crossed.codes]
        result = selection.run(data.X, data.y, weights=data.design.weights, **roles)
        self.selected_, self.model_ = result.selected, result.model
        self.support_ = result.model.support_
        return self

    def predict(self, X: Container) -> Floats:
        X = predict_inputs(self, X)
        read_columns(X)  # refuses missing values, as `fit` does
        return self.model_.predict(X)
