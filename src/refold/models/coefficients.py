"""A fitted model's coefficients by name, and which of them a resample can still estimate."""

from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from refold.data.containers import column_names, is_sparse, is_table
from refold.data.errors import InputError
from refold.data.types import Container, Floats, Ints, Mask
from refold.models.basis import read_columns
from refold.models.least_squares import triangle
from refold.models.linear import Linear

SINGULAR = 1e-10  # an eigenvalue of a resample's cross-products, where the data's own are all 1
_MOST_CHECKED = 200  # terms


def _last_step(fitted: Any) -> Any:
    return _last_step(fitted.steps[-1][1]) if isinstance(fitted, Pipeline) else fitted


def coefficients(fitted: Any, X: Container) -> dict[str, float]:
    """The intercept, if one was fitted, and then the coefficients; for each class if over two."""
    last = _last_step(fitted)
    if not hasattr(last, "coef_"):
        raise InputError(
            f"{type(last).__name__} has no coefficients. Say what to take from each fit, as in "
            "statistic=lambda model: model.feature_importances_."
        )
    slopes = np.atleast_2d(last.coef_.toarray() if is_sparse(last.coef_) else last.coef_)
    names = _term_names(fitted, X, slopes.shape[1])
    if getattr(last, "fit_intercept", True):
        names = ["(intercept)" if "intercept" in names else "intercept", *names]
        slopes = np.column_stack([np.broadcast_to(last.intercept_, len(slopes)), slopes])
    if len(slopes) > 1:
        classes = getattr(last, "classes_", ())
        classes = classes if len(classes) == len(slopes) else range(len(slopes))
        names = [f"{label}: {name}" for label in classes for name in names]
    return dict(zip(names, slopes.ravel().tolist(), strict=True))


def _term_names(fitted: Any, X: Container, count: int) -> list[str]:
    names = column_names(X) if is_table(X) else []
    if isinstance(fitted, Pipeline) and len(fitted) > 1:
        can_name = all(hasattr(step, "get_feature_names_out") for _, step in fitted.steps[:-1])
        names = fitted[:-1].get_feature_names_out().tolist() if can_name else []
    last = _last_step(fitted)
    if isinstance(last, Linear) and (hasattr(last, "feature_names_in_") or len(names) != count):
        return last.terms_
    named = len(names) == count and all(isinstance(name, str) for name in names)
    return names if named else [f"x{number}" for number in range(count)]


def keep_categories(template: Any, fitted: Any) -> None:
    """Fix the template's encoders to the categories of the whole data, so baselines never move."""
    if isinstance(template, OneHotEncoder | OrdinalEncoder):
        template.set_params(categories=list(fitted.categories_))
    elif isinstance(template, Pipeline):
        for (_, own), (_, other) in zip(template.steps, fitted.steps, strict=True):
            keep_categories(own, other)
    elif isinstance(template, FeatureUnion):
        for name, own in template.transformer_list:
            keep_categories(own, fitted.named_transformers[name])
    elif isinstance(template, ColumnTransformer):
        for name, own, _ in template.transformers:
            if hasattr(other := fitted.named_transformers_.get(name), "n_features_in_"):
                keep_categories(own, other)


def whitened(terms: Floats, roots: Any = 1.0, penalty: Any = 0.0) -> tuple[Floats, Floats, Floats]:
    """The intercept and terms, weighted by `roots`, in a basis whose cross-products are 1.

    Returns the rows as (basis, rows), the map from that basis to coefficients, and the
    combinations of coefficients that the data cannot see.
    """
    design = np.column_stack([np.ones(len(terms)), terms]) * np.reshape(roots, (-1, 1))
    ridge = np.diag(np.append(0.0, np.broadcast_to(penalty, terms.shape[1])))
    factor = np.vstack([triangle(design), ridge])
    lengths = np.linalg.norm(factor, axis=0)
    lengths[lengths == 0] = 1
    _, sizes, directions = np.linalg.svd(factor / lengths, full_matrices=False)
    seen = sizes > 1e-11 * sizes[0]
    to_coefficients = directions[seen].T / sizes[seen] / lengths[:, np.newaxis]
    return to_coefficients.T @ design.T, to_coefficients, directions[~seen]


def lost_coefficients(grams: Floats, to_reported: Floats) -> Mask:
    """For each resample's whitened cross-products, the coefficients that it leaves undetermined."""
    sizes, directions = np.linalg.eigh(grams)
    exposure = np.abs(to_reported @ directions) * (sizes < SINGULAR)[..., np.newaxis, :]
    return exposure.max(axis=-1) > 1e-7 * np.linalg.norm(to_reported, axis=1)


def whitened_terms(fitted: Any, X: Container) -> tuple[Floats, Floats] | None:
    """The rows that the last step sees and the map to its coefficients, if they are few enough."""
    while isinstance(fitted, Pipeline):
        X, fitted = fitted[:-1].transform(X) if len(fitted) > 1 else X, fitted.steps[-1][1]
    if np.shape(fitted.coef_)[-1] > min(_MOST_CHECKED, X.shape[0] // 2):
        return None
    if isinstance(fitted, Linear):
        rows, to_working, _ = whitened(fitted.basis_.expand(read_columns(X)))
        return rows, fitted.basis_.reported(to_working.T).T
    terms = np.asarray(X.toarray() if is_sparse(X) else X, np.float64)
    means = terms.mean(axis=0)
    rows, to_reported, _ = whitened(terms - means)
    to_reported[0] -= means @ to_reported[1:]
    return rows, to_reported if getattr(fitted, "fit_intercept", True) else to_reported[1:]


def degrees_of_freedom(rows: Floats, to_reported: Floats, unit_of_row: Ints | None) -> Floats:
    """For each coefficient, from how many units share its variance: few, for a rare level."""
    sizes = np.abs(to_reported).max(axis=1, keepdims=True)
    shares = (to_reported / np.where(sizes > 0, sizes, np.nan) @ rows) ** 2
    if unit_of_row is not None:
        shares = np.array([np.bincount(unit_of_row, own) for own in shares])
    sharing = shares.sum(axis=1) ** 2 / (shares**2).sum(axis=1)
    # About n - 4 for a normal column, where a third of the rows count, and 2 for a level of two.
    return np.nan_to_num(3 * sharing - 4, nan=np.inf)
