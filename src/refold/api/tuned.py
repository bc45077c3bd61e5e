"""`Tuned`: a search of parameters as a model, which can itself be cross-validated."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d

from refold.data.choices import CVName, Direction, TuningRule
from refold.data.containers import as_array, framed, is_sparse
from refold.data.errors import InputError
from refold.data.roles import reserved_columns
from refold.data.types import Array, ColumnLike, Container, MetricLike, SplitsLike
from refold.data.values import without_decimals
from refold.engine.run import in_task
from refold.engine.streams import Seed, resolve_seed
from refold.models.adapter.fitting import takes_missing
from refold.models.adapter.formulas import as_model, has_formula
from refold.models.adapter.inputs import only_features
from refold.procedures.validation.candidates import candidates_for, expand
from refold.procedures.validation.options import ValidationOptions
from refold.procedures.validation.search import search
from refold.procedures.validation.validation import Validation
from refold.schemes.base_splitter import is_auto


def _model_has(method: str) -> Callable[["Tuned"], bool]:
    return lambda tuned: hasattr(getattr(tuned, "model_", as_model(tuned.model)), method)


class Tuned(MetaEstimatorMixin, BaseEstimator):
    """A model that runs `tune` on the rows it is fitted to, and predicts with the winner.

    Parameters
    ----------
    model : estimator or str
        The scikit-learn estimator or pipeline, or the formula, to tune.
    grid : dict or list of dicts
        The values to try for each parameter, as in `tune`.
    cv : int, float, str, splitter or list of (train, test), default 10
        The splits of the search. They yield to the design: there are fewer folds if there are too
        few groups, and forward splits if there are times.
    metric : str, callable, list or dict, optional
        What to score by, as in `cross_validate`. The first of several decides.
    rule : {"best", "1se"}, default "best"
        Pick the best score, or the simplest candidate within a standard error of it.
    n_candidates : int, optional
        Try only this many, at random.
    simpler : dict of str to {"low", "high"}, optional
        For "1se", which way each parameter is simpler.
    positive : label, optional
        The positive class, for metrics that have one. By default it is the later of two.
    greater_is_better : bool, optional
        Whether higher values are better, for a metric that is a function of your own.
    n_jobs : int, optional
        The number of workers, or -1 for all cores. It never changes the result.
    random_state : int or numpy.random.Generator, optional
        The seed of the random draws. By default each fit draws a fresh one.

    Attributes
    ----------
    model_ : estimator
        The winner, fitted to all the rows.
    best_params_ : dict
        Its parameters.
    result_ : Tuning
        The whole search.
    classes_ : array
        The winner's classes, if it is a classifier.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : array of str
        Their names, if they have any.

    Notes
    -----
    Cross-validating this model repeats the search inside every fold, and so scores the whole
    procedure. That is nested cross-validation [1]_. Groups, time and weights reach the inner search
    unasked.

    References
    ----------
    .. [1] Varma, S. and Simon, R. (2006). Bias in error estimation when using cross-validation for
       model selection. BMC Bioinformatics 7.

    Examples
    --------
    >>> import refold
    >>> cars = refold.load_example("auto")[["mpg", "horsepower"]]
    >>> tuned = refold.Tuned(refold.Linear(), {"degree": [1, 2]}, cv=5, random_state=0)
    >>> tuned.fit(cars, "mpg").best_params_
    {'degree': 2}
    >>> round(refold.cross_validate(tuned, cars, "mpg", cv=5, rng=0).estimate)
    19
    """

    classes_: Array
    n_features_in_: int
    feature_names_in_: Array

    def __init__(
        self,
        model: Any,
        grid: Any,
        *,
        cv: SplitsLike | CVName = 10,
        metric: MetricLike = None,
        rule: TuningRule = "best",
        n_candidates: int | None = None,
        simpler: Mapping[str, Direction] | None = None,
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
        y: ColumnLike = None,
        sample_weight: ColumnLike = None,
        groups: ColumnLike = None,
        time: ColumnLike = None,
        strata: ColumnLike = "auto",
        weights: ColumnLike = None,
    ) -> Self:
        """Search the grid on these rows, and fit the winner to all of them.

        Parameters
        ----------
        X : frame, array or sparse matrix
            The features. A column that another argument names is not one of them.
        y : column name or array, optional
            The target. It is left out with a formula, which names it.
        sample_weight : column name or array, optional
            scikit-learn's name for `weights`. Give only one of the two.
        groups : column name, array or list of them, optional
            Units that are never on both sides of a split.
        time : column name or array, optional
            Training precedes testing in each split.
        strata : column name, array, list of them, "auto" or None, default "auto"
            What to share out among the folds. "auto" takes a classifier's classes.
        weights : column name or array, optional
            Weights for the fits and the metric.

        Returns
        -------
        self
            This model, fitted.
        """
        if weights is not None and sample_weight is not None:
            raise InputError("weights and sample_weight mean the same. Give only one of them.")
        weights = sample_weight if weights is None else weights
        model, by_formula = as_model(self.model), has_formula(self)
        X, y = _unmasked("X", X), _unmasked("y", y)
        X, y = (X, y) if by_formula else _by_convention(model, X, y)
        roles = {"groups": groups, "time": time, "weights": weights, "strata": strata}
        named_strata = None if is_auto(strata) else strata
        reserved = reserved_columns(X, {"y": y, **roles, "strata": named_strata})
        self._not_features = set() if by_formula else reserved  # a formula picks its columns
        seed = resolve_seed(self.random_state, "random_state")
        options = ValidationOptions.from_arguments(vars(self), **roles, rng=seed, inner=True)
        combinations = expand(self.grid, self.n_candidates, seed)
        models = candidates_for(model, combinations, seed) if by_formula else [model]
        validation = Validation.of(models, X, y, options)
        if not in_task():  # nobody reads the interval of a search inside a split or a resample
            validation = validation.for_intervals()
        self.result_ = search(model, combinations, validation, self.rule, self.simpler)
        self.model_, self.best_params_ = self.result_.model, self.result_.best_params
        for name in ("classes_", "n_features_in_", "feature_names_in_"):
            if hasattr(self.model_, name):
                setattr(self, name, getattr(self.model_, name))
            elif hasattr(self, name):
                delattr(self, name)
        return self

    def predict(self, X: Container) -> Array:
        """Predict with the winner.

        Parameters
        ----------
        X : frame or array
            New rows, with the features that `fit` was given.

        Returns
        -------
        array
            A value or class for each row.
        """
        return self._call_winner("predict", X)

    @available_if(_model_has("predict_proba"))
    def predict_proba(self, X: Container) -> Array:
        """Give the winner's probabilities, if it has them.

        Parameters
        ----------
        X : frame or array
            New rows, with the features that `fit` was given.

        Returns
        -------
        array
            A row for each row of X, and a column for each of `classes_`.
        """
        return self._call_winner("predict_proba", X)

    @available_if(_model_has("decision_function"))
    def decision_function(self, X: Container) -> Array:
        """Give the winner's decision function, if it has one.

        Parameters
        ----------
        X : frame or array
            New rows, with the features that `fit` was given.

        Returns
        -------
        array
            A value for each row, or with more than two classes a row of values.
        """
        return self._call_winner("decision_function", X)

    @available_if(_model_has("score"))
    def score(self, X: Container, y: Container = None, sample_weight: Container = None) -> float:
        """Score by the winner's own `score` method, whatever `metric` is.

        Parameters
        ----------
        X : frame or array
            The rows to predict.
        y : array, optional
            Their true targets, unless a formula names them.
        sample_weight : array, optional
            The weight of each row in the score.

        Returns
        -------
        float
            Usually accuracy for a classifier, and R² for a regressor.
        """
        options = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self._call_winner("score", X, y, **options)

    def _call_winner(self, method: str, X: Container, *arguments: Any, **options: Any) -> Any:
        check_is_fitted(self)
        X = without_decimals(framed("X", _unmasked("X", X)))
        return getattr(self.model_, method)(only_features(self, X), *arguments, **options)

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), deepcopy(get_tags(as_model(self.model)))
        for name in ("estimator_type", "classifier_tags", "regressor_tags", "input_tags"):
            setattr(tags, name, getattr(inner, name))
        tags.target_tags.required = not has_formula(self)
        if tags.classifier_tags:
            tags.classifier_tags.multi_label = False
        return tags


def _unmasked(argument: str, values: Any) -> Any:
    """Masked cells as missing ones, since scikit-learn would read what lies under the mask."""
    return as_array(argument, values) if np.ma.isMaskedArray(values) else values


def _by_convention(model: Any, X: Container, y: Any) -> tuple[Container, Any]:
    """X and y, checked so that a fault in an array gets the error that scikit-learn expects."""
    has_numbers = isinstance(X, np.ndarray) and not any(isinstance(c, str) for c in X[:1].flat)
    if has_numbers or is_sparse(X):
        finite = "allow-nan" if takes_missing(model, if_unsure=True) else True
        X = check_array(X, "csr", ensure_all_finite=finite, allow_nd=True, ensure_min_samples=2)
        if np.asarray(y).ndim != 1:  # a series stays one, to keep the order of its categories
            y = column_or_1d(y, warn=True)
    return X, y
