"""`tune`: which parameters should this model have? `Tuned` is the same search as a model."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d

from refold.data.choices import CVName, Direction, NanPolicy, TuningRule
from refold.data.containers import as_array, framed, is_partitioned, is_sparse
from refold.data.errors import InputError
from refold.data.roles import reserved_columns
from refold.data.types import Array, ColumnLike, Container, MetricLike, SplitsLike
from refold.data.values import without_decimals
from refold.engine.run import in_task
from refold.engine.streams import Seed, resolve_seed
from refold.models.adapter.fitting import check_model, takes_missing
from refold.models.adapter.inputs import only_features
from refold.partitioned.cross_validation import validation_for
from refold.procedures.validation.candidates import candidates_for, expand
from refold.procedures.validation.options import ValidationOptions, check_strata
from refold.procedures.validation.search import search
from refold.procedures.validation.validation import Validation
from refold.results.tuning import Tuning
from refold.schemes.splitters import is_auto


def tune(
    model: Any,
    grid: Any,
    X: Container,
    y: ColumnLike,
    *,
    rule: TuningRule = "best",
    n_candidates: int | None = None,
    simpler: Mapping[str, Direction] | None = None,
    cv: SplitsLike | CVName = 10,
    metric: MetricLike = None,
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
    nan_policy: NanPolicy = "raise",
) -> Tuning:
    """Cross-validate each combination of parameters on the same splits, and refit the winner.

    Parameters
    ----------
    model : estimator
        A scikit-learn estimator or pipeline, which is copied for each candidate.
    grid : dict or list of dicts
        The values to try for each parameter. That of a pipeline's step needs no prefix if only one
        step has it.
    X : frame, array or sparse matrix
        The features. A column that another argument names is not one of them.
    y : column name or array
        The target.
    rule : {"best", "1se"}, default "best"
        Pick the best score, or the simplest candidate within a standard error of it [1]_.
    n_candidates : int, optional
        Try only this many, at random. The grid may then hold SciPy distributions.
    simpler : dict of str to {"low", "high"}, optional
        For "1se", which way each parameter is simpler. This is already known for common ones, such
        as `alpha`, `C`, `degree` and `max_depth`.
    cv : int, float, str, splitter or list of (train, test), default 10
        The splits, as in `cross_validate`.
    metric : str, callable, list or dict, optional
        What to score by, as in `cross_validate`. The first of several decides.
    groups : column name, array or list of them, optional
        Units that are never on both sides of a split.
    strata : column name, array, list of them, "auto" or None, default "auto"
        What to share out among the folds. "auto" takes a classifier's classes.
    time : column name or array, optional
        Training precedes testing in each split.
    weights : column name or array, optional
        Weights for the fits and the metric.
    confidence_level : float, default 0.95
        The level of the confidence interval.
    positive : label, optional
        The positive class, for metrics that have one. By default it is the later of two.
    greater_is_better : bool, optional
        Whether higher values are better, for a metric that is a function of your own.
    n_resamples : int, optional
        The number of bootstrap samples (200), if `cv` is "oob", ".632" or ".632+".
    rng : int or numpy.random.Generator, optional
        The seed. By default a fresh one is drawn, which the result records as `seed`.
    n_jobs : int, optional
        The number of workers, or -1 for all cores. It never changes the result.
    nan_policy : {"raise", "omit"}, default "raise"
        Whether to refuse missing values, or to drop their rows.

    Returns
    -------
    Tuning
        The winner, its fit to all the rows, its corrected score, and every candidate's score.

    See Also
    --------
    Tuned : The same search as a model, for nested cross-validation.

    Notes
    -----
    The best of many scores is partly luck. The estimate removes that without refitting: the
    held-out losses are resampled, the pick is repeated on the rows drawn, and it is scored on the
    rest [2]_. A candidate that cannot be fitted scores NaN, and the search goes on.

    References
    ----------
    .. [1] Breiman, L., Friedman, J., Olshen, R. and Stone, C. (1984). Classification and Regression
       Trees.
    .. [2] Tsamardinos, I., Greasidou, E. and Borboudakis, G. (2018). Bootstrapping the
       out-of-sample predictions for efficient and accurate cross-validation. Machine Learning 107.

    Examples
    --------
    >>> import refold
    >>> cars = refold.load_example("auto")[["mpg", "horsepower"]]
    >>> grid = {"degree": [1, 2, 3]}
    >>> refold.tune(refold.Linear(), grid, cars, "mpg", cv="loo", rng=0).best_params
    {'degree': 2}
    """
    seed = resolve_seed(rng)
    combinations = expand(grid, n_candidates, seed)
    check_model(model)
    check_strata(strata, cv, [model])
    # The candidates decide what data will do if the grid swaps steps, and what sums to take over
    # partitions. Otherwise the model speaks for them all, which is quicker.
    swaps = any(_changes_input(value) for params in combinations for value in params.values())
    models = candidates_for(model, combinations, seed) if swaps or is_partitioned(X) else [model]
    options = ValidationOptions.from_arguments(locals(), n_bags=n_resamples, rng=seed)
    validation = validation_for(models, X, y, options)
    return search(model, combinations, validation.for_intervals(), rule, simpler)


def _changes_input(value: Any) -> bool:
    """Whether this value of a parameter may change what X the model takes."""
    return hasattr(value, "fit") or (isinstance(value, str) and value == "precomputed")


def _model_has(method: str) -> Callable[["Tuned"], bool]:
    return lambda tuned: hasattr(getattr(tuned, "model_", tuned.model), method)


class Tuned(MetaEstimatorMixin, BaseEstimator):
    """A model that runs `tune` on the rows it is fitted to, and predicts with the winner.

    Parameters
    ----------
    model : estimator
        The scikit-learn estimator or pipeline to tune.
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
        y: ColumnLike,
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
        y : column name or array
            The target.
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
        X, y = _by_convention(self.model, _unmasked("X", X), _unmasked("y", y))
        roles = {"groups": groups, "time": time, "weights": weights, "strata": strata}
        named_strata = None if is_auto(strata) else strata
        self._not_features = reserved_columns(X, {"y": y, **roles, "strata": named_strata})
        seed = resolve_seed(self.random_state, "random_state")
        options = ValidationOptions.from_arguments(vars(self), **roles, rng=seed, inner=True)
        validation = Validation.of([self.model], X, y, options)
        if not in_task():  # nobody reads the interval of a search inside a split or a resample
            validation = validation.for_intervals()
        combinations = expand(self.grid, self.n_candidates, seed)
        self.result_ = search(self.model, combinations, validation, self.rule, self.simpler)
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
    def score(self, X: Container, y: Container, sample_weight: Container = None) -> float:
        """Score by the winner's own `score` method, whatever `metric` is.

        Parameters
        ----------
        X : frame or array
            The rows to predict.
        y : array
            Their true targets.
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
        tags, inner = super().__sklearn_tags__(), deepcopy(get_tags(self.model))
        for name in ("estimator_type", "classifier_tags", "regressor_tags", "input_tags"):
            setattr(tags, name, getattr(inner, name))
        tags.target_tags.required = True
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
