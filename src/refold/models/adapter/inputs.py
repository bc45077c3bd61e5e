"""The inputs of an estimator's `fit` and `predict`, checked as scikit-learn's conventions ask."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from refold.data.containers import as_array, column_names, framed, is_table, without
from refold.data.dataset import Dataset, resolve_dataset
from refold.data.roles import reserved_columns
from refold.data.types import ColumnLike, Container
from refold.data.values import without_decimals
from refold.models.linear import as_table

Reader = Callable[[Container], Container]


def fit_inputs(
    estimator: Any,
    X: Container,
    y: ColumnLike,
    read: Reader = as_table,
    nan_policy: str = "raise",
    allow_missing_features: bool = True,
    **roles: ColumnLike,
) -> Dataset:
    """The checked data. As in the verbs, `y` and the roles may name columns of X."""
    X = read(framed("X", X))
    if y is None:
        validate_data(estimator, X, y, skip_check_array=True)  # raises the usual error
    if isinstance(y, np.ndarray) and y.ndim == 2:
        y = column_or_1d(as_array("y", y), warn=True)
    data = resolve_dataset(
        X, y, nan_policy=nan_policy, allow_missing_features=allow_missing_features, **roles
    )
    validate_data(estimator, data.X, skip_check_array=True)
    estimator._not_features = reserved_columns(X, {"y": y, **roles})
    return data


def predict_inputs(estimator: Any, X: Container, read: Reader = as_table) -> Container:
    """The features of X, checked against those that `fit` saw."""
    check_is_fitted(estimator)
    X = only_features(estimator, read(without_decimals(framed("X", X))))
    return validate_data(estimator, X, reset=False, skip_check_array=True)


def only_features(estimator: Any, X: Container) -> Container:
    """X without the columns that `fit` took as the target or the design."""
    if estimator._not_features and is_table(X):
        return without(X, estimator._not_features.intersection(column_names(X)))
    return X
