"""Which parameters should this model have? As a verb, and as a model."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import (
    _check_sample_weight,
    check_array,
    check_is_fitted,
    column_or_1d,
)

from refold.data.containers import (
    as_array,
    column_names,
    framed,
    is_partitioned,
    is_sparse,
    is_table,
    without,
)
from refold.data.errors import InputError
from refold.data.roles import reserved_columns
from refold.data.types import Array, ColumnLike, Container
from refold.data.values import without_decimals
from refold.engine.streams import Seed, resolve_seed
from refold.methods.validation.checks import DEFAULT_LEVEL, check_strata, checked_level
from refold.methods.validation.grid import candidates_for, expand
from refold.methods.validation.partitioned import trial_for
from refold.methods.validation.search import Tuning, search
from refold.methods.validation.trial import Trial
from refold.models.fitting import check_model, takes_missing
from refold.schemes.splitters import is_auto


def tune(
    model: Any,
    grid: Any,
    X: Container,
    y: ColumnLike,
    *,
    rule: str = "best",
    n_candidates: int | None = None,
    simpler: Mapping[str, str] | None = None,
    cv: Any = 10,
    metric: Any = None,
    groups: ColumnLike = None,
    strata: ColumnLike = "auto",
    time: ColumnLike = None,
    weights: ColumnLike = None,
    confidence_level: float = 0.95,
    positive: Any = None,
    greater_is_better: bool | None = None,
    n_resamples: int | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    nan_policy: str = "raise",
) -> Tuning:
    """Cross-validate each combination in `grid` on the same splits, and refit the winner.

    `grid` maps parameters to lists of values (or is a list of such dicts); with `n_candidates` it
    is sampled, and may hold SciPy distributions. `rule="1se"` takes the simplest candidate within
    a standard error of the best; `simpler={"name": "low"}` says which way that is. The other
    options are those of `cross_validate`.
    """
    level = checked_level(confidence_level, cv)
    seed = resolve_seed(rng)
    combinations = expand(grid, n_candidates, seed)
    check_model(model)
    check_strata(strata, cv, [model])
    # Models in the grid decide what data will do, and degrees what to sum over partitions.
    swaps = any(_changes_input(value) for params in combinations for value in params.values())
    trial = trial_for(
        candidates_for(model, combinations, seed) if swaps or is_partitioned(X) else [model],
        X,
        y,
        cv=cv,
        metric=metric,
        groups=groups,
        strata=strata,
        time=time,
        weights=weights,
        positive=positive,
        greater_is_better=greater_is_better,
        n_resamples=n_resamples,
        rng=seed,
        n_jobs=n_jobs,
        nan_policy=nan_policy,
    )
    return search(model, combinations, trial, rule, simpler, level)


def _changes_input(value: Any) -> bool:
    return hasattr(value, "fit") or (isinstance(value, str) and value == "precomputed")


def _unmasked(argument: str, values: Any) -> Any:
    """Masked cells as missing ones, since scikit-learn would read what lies under the mask."""
    return as_array(argument, values) if np.ma.isMaskedArray(values) else values


def _by_convention(model: Any, X: Container, y: Any, weights: Any) -> tuple[Container, Any]:
    """Faults in arrays of numbers get the errors that scikit-learn expects of an estimator."""
    if is_sparse(X) or (
        isinstance(X, np.ndarray) and not any(isinstance(c, str) for c in X[:1].flat)
    ):
        finite = "allow-nan" if takes_missing(model, if_unsure=True) else True
        X = check_array(X, "csr", ensure_all_finite=finite, allow_nd=True, ensure_min_samples=2)
        if np.asarray(y).ndim != 1:  # a series stays one, to keep the order of its categories
            y = column_or_1d(y, warn=True)
        _check_sample_weight(weights, X)
    return X, y


def _model_has(method: str) -> Callable[["Tuned"], bool]:
    return lambda tuned: hasattr(getattr(tuned, "model_", tuned.model), method)


class Tuned(MetaEstimatorMixin, BaseEstimator):
    """Runs `tune` on the rows it is fitted to, and predicts with the winner.

    Cross-validating it is nested cross-validation. After fitting, `model_` is the winner,
    `best_params_` its parameters and `result_` the search.
    """

    def __init__(
        self,
        model: Any,
        grid: Any,
        *,
        cv: Any = 10,
        metric: Any = None,
        rule: str = "best",
        n_candidates: int | None = None,
        simpler: Mapping[str, str] | None = None,
        positive: Any = None,
        greater_is_better: bool | None = None,
        n_jobs: int | None = None,
        random_state: Seed = None,
    ) -> None:
        self.model = model
        self.grid = grid
        self.cv = cv
        self.metric = metric
        self.rule = rule
        self.n_candidates = n_candidates
        self.simpler = simpler
        self.positive = positive
        self.greater_is_better = greater_is_better
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self,
        X: Container,
        y: ColumnLike,
        sample_weight: ColumnLike = None,
        groups: ColumnLike = None,
        time: ColumnLike = None,
        strata: ColumnLike = "auto",
        weights: ColumnLike = None,
    ) -> Self:
        """`sample_weight` is scikit-learn's name for `weights`."""
        if weights is not None and sample_weight is not None:
            raise InputError("weights and sample_weight mean the same. Give only one of them.")
        weights = sample_weight if weights is None else weights
        X, y = _by_convention(self.model, _unmasked("X", X), _unmasked("y", y), weights)
        roles = {"y": y, "groups": groups, "time": time, "weights": weights}
        roles["strata"] = None if is_auto(strata) else strata
        self._not_features = reserved_columns(X, roles)
        trial = Trial.of(
            [self.model],
            X,
            y,
            cv=self.cv,
            metric=self.metric,
            groups=groups,
            strata=strata,
            time=time,
            weights=weights,
            positive=self.positive,
            greater_is_better=self.greater_is_better,
            rng=resolve_seed(self.random_state, "random_state"),
            n_jobs=self.n_jobs,
            inner=True,
        )
        combinations = expand(self.grid, self.n_candidates, trial.seed)
        self.result_ = search(
            self.model, combinations, trial, self.rule, self.simpler, DEFAULT_LEVEL
        )
        self.model_, self.best_params_ = self.result_.model, self.result_.best_params
        for name in ("classes_", "n_features_in_", "feature_names_in_"):
            if hasattr(self.model_, name):
                setattr(self, name, getattr(self.model_, name))
            elif hasattr(self, name):
                delattr(self, name)
        return self

    def predict(self, X: Container) -> Array:
        return self._ask("predict", X)

    @available_if(_model_has("predict_proba"))
    def predict_proba(self, X: Container) -> Array:
        return self._ask("predict_proba", X)

    @available_if(_model_has("decision_function"))
    def decision_function(self, X: Container) -> Array:
        return self._ask("decision_function", X)

    @available_if(_model_has("score"))
    def score(self, X: Container, y: Container, sample_weight: Container = None) -> float:
        options = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self._ask("score", X, y, **options)

    def _ask(self, method: str, X: Container, *arguments: Any, **options: Any) -> Any:
        check_is_fitted(self)
        X = without_decimals(framed("X", _unmasked("X", X)))
        if self._not_features and is_table(X):
            X = without(X, self._not_features.intersection(column_names(X)))
        return getattr(self.model_, method)(X, *arguments, **options)

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), deepcopy(get_tags(self.model))
        for name in ("estimator_type", "classifier_tags", "regressor_tags", "input_tags"):
            setattr(tags, name, getattr(inner, name))
        tags.target_tags.required = True
        if tags.classifier_tags:
            tags.classifier_tags.multi_label = False
        return tags
