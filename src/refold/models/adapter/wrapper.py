"""The base of refold's models that fit another in a way of their own, and predict with it."""

from collections.abc import Callable
from copy import copy, deepcopy
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d

from refold.data.containers import as_array, framed, is_sparse
from refold.data.dataset import Dataset
from refold.data.errors import InputError
from refold.data.roles import reserved_columns
from refold.data.types import Array, ColumnLike, Container
from refold.data.values import without_decimals
from refold.models.adapter.copies import unfitted
from refold.models.adapter.fitting import takes_missing
from refold.models.adapter.formulas import as_model, has_formula
from refold.models.adapter.inputs import only_features
from refold.models.adapter.parts import is_estimator


def _model_has(method: str) -> Callable[["Wrapper"], bool]:
    return lambda wrapper: hasattr(getattr(wrapper, "model_", as_model(wrapper.model)), method)


class Wrapper(MetaEstimatorMixin, BaseEstimator):
    """It holds an unfitted `model`. A subclass's `fit` starts with `_read` and ends in `_adopt`."""

    model: Any
    classes_: Array
    n_features_in_: int
    feature_names_in_: Array

    def _read(
        self, X: Container, y: ColumnLike, sample_weight: ColumnLike, weights: ColumnLike
    ) -> tuple[Container, ColumnLike, ColumnLike]:
        """X, y and the weights, as the verbs take them."""
        if weights is not None and sample_weight is not None:
            raise InputError("weights and sample_weight mean the same. Give only one of them.")
        X, y = _unmasked("X", X), _unmasked("y", y)
        X, y = (X, y) if has_formula(self) else _by_convention(as_model(self.model), X, y)
        return X, y, sample_weight if weights is None else weights

    def _adopt(self, fitted: Any, X: Container, y: ColumnLike, data: Dataset) -> Self:
        """Predict from now on with this fit to the `data`, which was read from X and y."""
        reserved = reserved_columns(X, {"y": y}).union(data.reserved)
        self._not_features = set() if has_formula(self) else reserved  # a formula picks its columns
        self.model_ = fitted
        for name in ("classes_", "n_features_in_", "feature_names_in_"):
            if hasattr(fitted, name):
                setattr(self, name, getattr(fitted, name))
            elif hasattr(self, name):
                delattr(self, name)
        return self

    def predict(self, X: Container) -> Array:
        """Predict with `model_`.

        Parameters
        ----------
        X : frame or array
            New rows, with the features that `fit` was given.

        Returns
        -------
        array
            A value or class for each row.
        """
        return self._call_model("predict", X)

    @available_if(_model_has("predict_proba"))
    def predict_proba(self, X: Container) -> Array:
        """Give the probabilities of `model_`, if it has them.

        Parameters
        ----------
        X : frame or array
            New rows, with the features that `fit` was given.

        Returns
        -------
        array
            A row for each row of X, and a column for each of `classes_`.
        """
        return self._call_model("predict_proba", X)

    @available_if(_model_has("decision_function"))
    def decision_function(self, X: Container) -> Array:
        """Give the decision function of `model_`, if it has one.

        Parameters
        ----------
        X : frame or array
            New rows, with the features that `fit` was given.

        Returns
        -------
        array
            A value for each row, or with more than two classes a row of values.
        """
        return self._call_model("decision_function", X)

    @available_if(_model_has("score"))
    def score(self, X: Container, y: Container = None, sample_weight: Container = None) -> float:
        """Score by the `score` method of `model_`, whatever metric chose it.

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
        return self._call_model("score", X, y, **options)

    def _call_model(self, method: str, X: Container, *arguments: Any, **options: Any) -> Any:
        if not hasattr(self, "model_"):  # the check builds all the tags, even for a fitted model
            check_is_fitted(self)
        X = without_decimals(framed("X", _unmasked("X", X)))
        return getattr(self.model_, method)(only_features(self, X), *arguments, **options)

    def __sklearn_clone__(self) -> Self:
        # `unfitted` also copies CatBoost, on whose lists scikit-learn's `clone` fails.
        shell = copy(self)
        shell.model = None
        cloned = BaseEstimator.__sklearn_clone__(shell)
        cloned.model = unfitted(self.model) if is_estimator(self.model) else self.model
        return cloned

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
        shape = np.asarray(y).shape  # a series stays one, to keep the order of its categories
        if len(shape) != 1 and not (len(shape) == 2 and shape[1] > 1):
            y = column_or_1d(y, warn=True)
    return X, y
