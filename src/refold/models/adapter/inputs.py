"""The inputs of an estimator's `fit` and `predict`, and the errors for those it cannot take."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from refold.data.containers import as_array, column_names, framed, is_sparse, is_table, without
from refold.data.dataset import Cells, Dataset, resolve_dataset
from refold.data.errors import InputError, listed
from refold.data.kinds import is_numeric
from refold.data.messages import keyword
from refold.data.roles import reserved_columns
from refold.data.storage import is_pandas, is_polars, type_name
from refold.data.types import ColumnLike, Container
from refold.data.values import without_decimals
from refold.models.adapter.parts import first_step
from refold.models.linear import as_table

Reader = Callable[[Container], Container]

_CATEGORIES = ("Categorical", "Enum")


def fit_inputs(
    estimator: Any,
    X: Container,
    y: ColumnLike,
    read: Reader = as_table,
    nan_policy: str = "raise",
    allow_missing_features: bool = True,
    params: Any = None,
    **roles: ColumnLike,
) -> Dataset:
    """The checked data. As in the verbs, `y` and the roles may name columns of X."""
    X = read(framed("X", X))
    if y is None:
        validate_data(estimator, X, y, skip_check_array=True)  # raises the usual error
    if isinstance(y, np.ndarray) and y.ndim == 2:
        y = column_or_1d(as_array("y", y), warn=True) if y.shape[1] == 1 else y
    options: Any = {"nan_policy": nan_policy, "allow_missing_features": allow_missing_features}
    data = resolve_dataset(X, y, params=params, **options, **roles)
    validate_data(estimator, data.X, skip_check_array=True)
    estimator._not_features = reserved_columns(X, {"y": y}).union(data.reserved)
    return data


def record_features(estimator: Any, X: Container, cells: Cells | None = None) -> None:
    """Give an unfitted estimator the number and any names of the features, as its `fit` would."""
    has_names = is_pandas(X) or (is_polars(X) and _records_polars_names())
    names = (cells.names if cells else column_names(X)) if has_names else []
    if type(X) is not np.ndarray and {*map(type, names)} != {str}:
        validate_data(estimator, X, skip_check_array=True)  # which is slow, but knows every case
        return
    estimator.n_features_in_ = X.shape[1]
    if names:
        estimator.feature_names_in_ = np.array(names, dtype=object)


@cache
def _records_polars_names() -> bool:
    """Whether scikit-learn reads a polars frame's names, which depends on the versions of both."""
    import polars

    validate_data(probe := BaseEstimator(), polars.DataFrame({"x": [0]}), skip_check_array=True)
    return hasattr(probe, "feature_names_in_")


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


@contextmanager
def naming_text(model: Any, X: Container) -> Iterator[None]:
    """Around a fit of the model to X, turn an error that text caused into one that says so."""
    is_search = hasattr(model, "param_grid")  # which passes X on
    first = first_step(model.estimator if is_search else model)
    if isinstance(first, CountVectorizer | HashingVectorizer) and len(getattr(X, "shape", ())) == 2:
        # It would take the names of a frame's columns for the texts.
        name = next(iter(_text_columns(X)), "text")
        raise InputError(
            f"{type(first).__name__} takes one column of texts, but X is a table. Give "
            f"X=data[{name!r}], or let the pipeline pick the column, with "
            f"make_column_transformer(({type(first).__name__}(), {name!r})) as its first step."
        )
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        # Estimators do not declare reliably whether they take text, but each library's error for
        # a value that is not a number speaks of floats. So does that for a parameter out of range.
        cause = " ".join(str(error).split()).lower()
        has_text = _text_columns(X) if is_table(X) else not (is_sparse(X) or is_numeric(X))
        if "float" not in cause or "' parameter of" in cause or not has_text:
            raise
        if is_table(X) and getattr(first, "categorical_features", None) == "from_dtype":
            plain = [name for name in _text_columns(X) if type_name(X[name]) not in _CATEGORIES]
            if plain:
                raise InputError(
                    f"{keyword('X')} has values that are not numbers in {listed(plain)}. Leave "
                    f"them out, or make them categories, which {type(first).__name__} takes: in "
                    'pandas, with .astype("category").'
                ) from error
        where = f" in {listed(_text_columns(X))}" if is_table(X) else ""
        raise InputError(
            f"{keyword('X')} has values that are not numbers{where}, which {type(first).__name__} "
            "cannot take. Leave them out, or encode them in a pipeline, as with "
            'make_column_transformer((OneHotEncoder(handle_unknown="ignore"), columns), '
            'remainder="passthrough").'
        ) from error


def _text_columns(X: Container) -> list[Any]:
    return [name for name in column_names(X) if not is_numeric(X[name])] if is_table(X) else []
