"""`Bagging`: the average of a model over bootstrap samples."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from refold.api.verb import verb
from refold.data.choices import NanPolicy
from refold.data.containers import accept, is_sparse, is_table
from refold.data.dataset import Dataset
from refold.data.errors import InputError, fraction, whole_number
from refold.data.keywords import checks_keywords
from refold.data.labels import encode
from refold.data.limits import CANDIDATES
from refold.data.types import Array, ColumnLike, Container, Floats
from refold.data.values import numbers
from refold.engine.streams import Seed, resolve_seed
from refold.inference.interval import Interval
from refold.models.adapter.fitting import check_model, dataset_for, takes_missing
from refold.models.adapter.formulas import as_model, has_formula
from refold.models.adapter.inputs import as_table, fit_inputs, predict_inputs
from refold.models.adapter.parts import is_classifier, is_pairwise
from refold.models.bags import features_for
from refold.models.columns import read_columns
from refold.procedures.bagging import Bags, Block, fit_ensemble


class Bagging(BaseEstimator):
    """The average of a regressor or classifier over bootstrap samples, which are called bags.

    Parameters
    ----------
    model : estimator or str
        The scikit-learn estimator or pipeline, or the formula, that is fitted to each bag.
    n_estimators : int, default 200
        The number of bags.
    block : int, "auto" or Blocks, optional
        Draw blocks of consecutive rows or times, of this length. `time` in `fit` implies "auto".
    random_state : int or numpy.random.Generator, optional
        The seed. Each fit gets a seed of its own from it, in place of any that `model` has.
    n_jobs : int, optional
        The number of workers, or -1 for all cores. By default large trees are grown on all cores,
        and other models are fitted on one.
    nan_policy : {"raise", "omit"}, default "raise"
        Whether to refuse missing values, or to drop their rows.

    Attributes
    ----------
    estimators_ : list of estimator
        The fitted models.
    oob_predictions_ : array
        For each row, the prediction of the models that left it out. It is NaN if none did.
    oob_error_ : float
        The mean squared error, or the error rate, of those predictions.
    result_ : BaggingResult
        Prints, plots and converts these.
    classes_ : array
        The classes, for a classifier.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : array of str
        Their names, if they have any.

    Notes
    -----
    Bagging [1]_ lowers the variance of an unstable model, such as a tree. Each bag leaves out about
    36.8% of the rows, which give an error and prediction intervals with no extra fits. With `time`,
    these come instead from forecasts by second fits to the bags' earlier rows alone.

    References
    ----------
    .. [1] Breiman, L. (1996). Bagging predictors. Machine Learning 24.

    Examples
    --------
    >>> import refold
    >>> cars = refold.load_example("auto")[["mpg", "horsepower"]]
    >>> bagged = refold.Bagging(refold.Linear(), n_estimators=50, random_state=0).fit(cars, "mpg")
    >>> round(bagged.oob_error_)
    24
    """

    n_features_in_: int
    feature_names_in_: Array

    @checks_keywords
    def __init__(
        self,
        model: Any,
        n_estimators: int = 200,
        block: Block = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        nan_policy: NanPolicy = "raise",
    ) -> None:
        self.model = model
        self.n_estimators = n_estimators
        self.block = block
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.nan_policy = nan_policy

    @property
    def _model(self) -> Any:
        return as_model(self.model)

    @verb
    def fit(
        self,
        X: Container,
        y: ColumnLike = None,
        groups: ColumnLike = None,
        strata: ColumnLike = None,
        time: ColumnLike = None,
        weights: ColumnLike = None,
        params: Mapping[str, Any] | None = None,
    ) -> Self:
        """Fit the model to each bag, and score it on the rows left out.

        Parameters
        ----------
        X : frame, array or sparse matrix
            The features. A column that another argument names is not one of them.
        y : column name or array, optional
            The target. It is left out with a formula, which names it.
        groups : column name, array or list of them, optional
            Units that are drawn whole, so that the out-of-bag error is that for a new group.
        strata : column name, array or list of them, optional
            Each bag keeps the size of each stratum.
        time : column name or array, optional
            The order of a series, from which blocks are drawn.
        weights : column name or array, optional
            Weights for the fits, the error and the prediction intervals.
        params : dict, optional
            Keywords for the model's `fit`, as in `cross_validate`.

        Returns
        -------
        self
            This model, fitted.
        """
        check_model(self._model)
        if is_pairwise(self._model):
            raise InputError("A precomputed kernel cannot be bagged. Give the model the features.")
        count = whole_number("n_estimators", self.n_estimators, 1, CANDIDATES)
        seed = resolve_seed(self.random_state, "random_state")
        roles = {"groups": groups, "strata": strata, "time": time, "weights": weights}
        data = self._read(X, y, params=params, **roles)
        labels = encode("y", data.y) if is_classifier(self._model) else None
        bags = Bags(self._model, data, labels, self.block, seed)
        self._ensemble, self.result_ = fit_ensemble(bags, count, self.n_jobs)
        self.estimators_ = [member.model for member in self._ensemble.members]
        self.oob_error_ = self.result_.oob_error
        self.oob_predictions_ = self.result_.oob_predictions
        if labels is not None:
            self.classes_ = labels.levels
        return self

    def predict(self, X: Container) -> Array:
        """Predict by the mean of the models, or by the class with the highest mean probability.

        Parameters
        ----------
        X : frame or array
            New rows, with the features that `fit` was given.

        Returns
        -------
        array
            A value or class for each row.
        """
        means = self._average(X)
        return self.classes_[means.argmax(axis=1)] if is_classifier(self._model) else means[:, 0]

    @available_if(lambda self: is_classifier(self._model))
    def predict_proba(self, X: Container) -> Floats:
        """Average the models' probabilities or, if they give none, their votes.

        Parameters
        ----------
        X : frame or array
            New rows, with the features that `fit` was given.

        Returns
        -------
        array
            A row for each row of X, and a column for each of `classes_`.
        """
        return self._average(X)

    def predict_interval(self, X: Container, confidence_level: float = 0.95) -> Interval:
        """Give limits for the target of each new row, from a new group if there were groups.

        Parameters
        ----------
        X : frame, array or sparse matrix
            New rows, with the features that `fit` was given.
        confidence_level : float, default 0.95
            The share of new rows whose target should lie within its limits.

        Returns
        -------
        Interval
            Arrays with a limit for each row.

        Notes
        -----
        This is the jackknife+-after-bootstrap [2]_, and is only for regressors. At a level of 1 - α
        it typically covers 1 - α, and guarantees 1 - 2α. Both hold on average over new rows, not at
        each value of the features.

        References
        ----------
        .. [2] Kim, B., Xu, C. and Barber, R. F. (2020). Predictive inference is free with the
           jackknife+-after-bootstrap. NeurIPS 33.

        Examples
        --------
        >>> import refold
        >>> cars = refold.load_example("auto")[["mpg", "horsepower"]]
        >>> bagged = refold.Bagging(refold.Linear(), 50, random_state=0).fit(cars, "mpg")
        >>> low, high = bagged.predict_interval(cars.head(1), confidence_level=0.9)
        >>> round(low[0]), round(high[0])
        (11, 27)
        """
        level = fraction("confidence_level", confidence_level)
        if is_classifier(self._model):
            raise InputError("predict_interval is for regressors. Use predict_proba.")
        X = self._features(X)
        return self._ensemble.interval(X, level, self.n_jobs)

    def score(self, X: Container, y: Container = None, sample_weight: Container = None) -> float:
        """Score the predictions, as for any scikit-learn model.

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
            Accuracy for a classifier, and R² for a regressor.
        """
        if y is None:
            y = dataset_for([self._model], X, None, nan_policy="raise").y
        metric = accuracy_score if is_classifier(self._model) else r2_score
        return metric(y, self.predict(X), sample_weight=sample_weight)

    def _read(self, X: Container, y: ColumnLike, **roles: ColumnLike) -> Dataset:
        if has_formula(self):
            return dataset_for([self._model], X, y, nan_policy=self.nan_policy, **roles)
        keeps_missing = self.nan_policy != "omit" or takes_missing(self._model)
        data = fit_inputs(self, X, y, _as_features, self.nan_policy, keeps_missing, **roles)
        is_dense = len(getattr(data.X, "shape", ())) == 2 and not is_sparse(data.X)
        if is_dense and not takes_missing(self._model, if_unsure=True):
            read_columns(data.X)  # names a missing value by its row here, not by its row in a bag
        if is_classifier(self._model):
            check_classification_targets(data.y)
        target = data.y if is_classifier(self._model) else numbers("y", data.y).astype(np.float64)
        return replace(data, X=features_for(self._model, data.X), y=target)

    def _features(self, X: Container) -> Container:
        if has_formula(self):  # which picks its columns from any table
            check_is_fitted(self)
            return as_table(X)
        return features_for(self._model, predict_inputs(self, X, _as_features))

    def _average(self, X: Container) -> Floats:
        X = self._features(X)  # which first checks that the model is fitted
        return self._ensemble.average(X, self.n_jobs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = not has_formula(self)
        if is_classifier(self._model):
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        if hasattr(self._model, "__sklearn_tags__"):
            tags.input_tags.sparse = get_tags(self._model).input_tags.sparse
            tags.input_tags.allow_nan = takes_missing(self._model)
        return tags


def _as_features(X: Container) -> Container:
    """A table, or what else a model may take: a sparse matrix, or texts."""
    if is_sparse(X):
        return X.tocsr()
    if is_table(X):
        return accept("X", X)
    is_flat = isinstance(X, list) or len(getattr(X, "shape", ())) == 1
    return X if is_flat and isinstance(next(iter(X), None), str | dict) else as_table(X)
