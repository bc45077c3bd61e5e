"""The outputs of a fitted support vector machine, by matrix products.

scikit-learn pairs one row with one support vector at a time, which can take as long as the fit.
"""

from collections.abc import Callable
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from refold.data.types import Array, Container, Floats
from refold.models.adapter.parts import comes_from

_MACHINES = {"SVC", "NuSVC", "SVR", "NuSVR"}
_KERNELS = ("linear", "poly", "rbf", "sigmoid")
_BLOCK_VALUES = 2**15  # few enough for the cache
_MOST_CLASSES = 30  # most weights of a pair are 0, so with more the product is mostly waste
_MOST_SQUARE = 1e4  # of a row's length, times gamma; a distance would lose more than four digits
_ROUNDING = 1e-14  # of a sum, relative to its terms: some fifty times the least
_MOST_DOUBT = 1e-6  # relative to the largest output; beyond it, the terms have all but cancelled


class _Sums(NamedTuple):
    """The machine's sums, as (rows, pairs of classes), and how far rounding may have moved them."""

    values: Floats
    doubt: float


def machine_predictions(model: Any, X: Container) -> Array | None:
    """What `predict` gives, unless the model is of another kind or rounding might pick a class."""
    if getattr(model, "break_ties", False) or (sums := _sums(model, X)) is None:
        return None
    if not hasattr(model, "classes_"):
        return _in_own_order(sums, model.predict, X)
    if not np.abs(sums.values).min() > sums.doubt:
        return None
    if len(model.classes_) == 2:
        return model.classes_[(sums.values[:, 0] > 0).astype(int)]
    votes = np.zeros((len(model.classes_), len(X)), int)
    for (first, second), wins in zip(_pairs(model), sums.values.T > 0, strict=True):
        votes[first] += wins
        votes[second] += ~wins
    return model.classes_[votes.argmax(axis=0)]


def machine_decisions(model: Any, X: Container) -> Floats | None:
    """Likewise `decision_function` for two classes."""
    if len(getattr(model, "classes_", ())) != 2 or (sums := _sums(model, X)) is None:
        return None
    return _in_own_order(sums, model.decision_function, X)


def _in_own_order(sums: _Sums, ask: Callable[[Array], Floats], X: Array) -> Floats | None:
    """The one column of sums, with the model's own for rows that rounding might order or tie.

    A matrix product may round even equal rows differently, which would change a metric of ranks.
    """
    values = sums.values[:, 0]
    if not sums.doubt < _MOST_DOUBT * np.abs(values).max():
        return None
    order = values.argsort()
    close = np.flatnonzero(np.diff(values[order]) <= sums.doubt)
    if len(close):
        rows = order[np.union1d(close, close + 1)]
        values[rows] = ask(X[rows])
    return values


def _sums(model: Any, X: Container) -> _Sums | None:
    """None unless it is a machine with a named kernel, and X is an array that needs no check."""
    if type(model).__name__ not in _MACHINES or not comes_from(model, "sklearn"):
        return None
    vectors, kernel, gamma = model.support_vectors_, model.kernel, getattr(model, "_gamma", None)
    are_dense = type(X) is type(vectors) is np.ndarray and X.size and vectors.size
    if not (are_dense and gamma and kernel in _KERNELS):
        return None
    if X.dtype.kind not in "biuf" or X.shape[1:] != vectors.shape[1:]:
        return None
    n_classes = len(model.dual_coef_) + 1  # without any class whose rows all have a weight of 0
    if n_classes > _MOST_CLASSES or n_classes < len(getattr(model, "classes_", ())):
        return None
    centre = vectors.mean(axis=0) if kernel == "rbf" else np.zeros(X.shape[1])
    X, vectors, gamma = X - centre, vectors - centre, 1.0 if kernel == "linear" else gamma
    of_rows, of_vectors = (gamma * np.einsum("ij,ij->i", each, each) for each in (X, vectors))
    longest = of_rows.max() + of_vectors.max()
    if not longest < _MOST_SQUARE:  # which also leaves missing values to the model's own check
        return None
    weights, scaled = _weights(model), vectors.T * gamma * (2 if kernel == "rbf" else 1)
    values, size = np.empty((len(X), weights.shape[1])), max(_BLOCK_VALUES // len(vectors), 64)
    for start in range(0, len(X), size):
        span = slice(start, start + size)
        block = X[span] @ scaled
        if kernel == "rbf":
            block -= of_vectors
            block -= of_rows[span, np.newaxis]
            np.exp(block, out=block)
        elif kernel == "poly":
            block = _power(block + model.coef0, model.degree)
        elif kernel == "sigmoid":
            block = np.tanh(block + model.coef0)
        values[span] = block @ weights
    largest_term = (1 + longest + abs(model.coef0)) ** (model.degree if kernel == "poly" else 1)
    doubt = _ROUNDING * largest_term * np.abs(model.dual_coef_).sum()
    return _Sums(values + model.intercept_, doubt)


def _power(values: Floats, degree: int) -> Floats:
    """By products, since NumPy's own is slow for a negative number."""
    power = np.ones(values.shape)
    for _ in range(degree):
        power *= values
    return power


def _pairs(model: Any) -> list[tuple[int, int]]:
    return list(combinations(range(len(model.classes_)), 2))


def _weights(model: Any) -> Floats:
    """Each support vector's coefficient in each pair of classes: (vectors, pairs)."""
    dual = model.dual_coef_
    if len(dual) == 1:
        return dual.T
    ends, pairs = model.n_support_.cumsum(), _pairs(model)
    spans = list(map(slice, ends - model.n_support_, ends))
    weights = np.zeros((dual.shape[1], len(pairs)))
    for pair, (first, second) in enumerate(pairs):
        weights[spans[first], pair] = dual[second - 1, spans[first]]
        weights[spans[second], pair] = dual[first, spans[second]]
    return weights
