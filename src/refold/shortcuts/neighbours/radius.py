"""The outputs of a fitted model of the neighbours within a radius, for many rows at once.

scikit-learn counts each row's votes in a loop of Python, which takes far longer than the fit.
"""

from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from refold.data.containers import take
from refold.data.dataset import Dataset
from refold.data.types import Array, Container, Floats, Mask
from refold.shortcuts.contract import is_among
from refold.shortcuts.neighbours.scan import (
    SCANNED_ROWS,
    TREE_COLUMNS,
    Scan,
    product_noise,
    squared_lengths,
)

_MODELS = [f"sklearn.neighbors:RadiusNeighbors{kind}" for kind in ("Classifier", "Regressor")]
_METRICS = {"euclidean": "euclidean", "manhattan": "cityblock", "chebyshev": "chebyshev"}
_MOST_CLASSES = 30  # each takes a pass over the distances
_ROUNDING = 1e-11  # of a distance or a share of the votes, relative to it


def with_quick_votes(model: Any, train: Dataset) -> Any:
    """What predicts as this fit to `train` does: the model itself, unless it votes in a radius."""
    if not is_among(type(model), _MODELS):
        return model
    is_plain = model.effective_metric_ in _METRICS and not model.metric_params
    if not (is_plain and _is_double(train.X)) or train.y.ndim > 1 or callable(model.weights):
        return model
    if hasattr(model, "classes_"):
        return _Classifier(model, train) if len(model.classes_) <= _MOST_CLASSES else model
    return _Regressor(model, train) if train.y.dtype == float or train.y.dtype == int else model


def _is_double(X: Container) -> bool:
    """Whether it is an array whose distances the model measures in double precision."""
    return type(X) is np.ndarray and (X.dtype == float or X.dtype == int)


class _Votes:
    """Sums of `values`, which are (columns, training rows), over each row's neighbours."""

    def __init__(self, model: Any, known: Array, values: Array) -> None:
        self.model, self._known = model, known.astype(float, copy=False)
        self._values, self._weighs = values.astype(float), model.weights == "distance"

    def _sums(self, X: Container) -> Floats:
        """The sums, as (rows, columns). They are 0 for rows that only the model can predict."""
        model, (size, width) = self.model, self._known.shape
        is_brute = model.algorithm == "brute" or width > TREE_COLUMNS
        # A search by brute force rounds the smallest distances, and their weights would show it.
        is_searched = self._weighs if is_brute else size > SCANNED_ROWS
        if is_searched or not _is_double(X):
            return self._by_search(X)
        points = X.astype(float, copy=False)
        length = np.max([squared_lengths(each).max() for each in (points, self._known)])
        return self._by_scan(points, length) if length < 1e300 else self._by_search(X)

    def _by_search(self, X: Container) -> Floats:
        graph = self.model.radius_neighbors_graph(
            X, mode="distance" if self._weighs else "connectivity"
        )
        if self._weighs:
            owners = np.repeat(np.arange(graph.shape[0]), np.diff(graph.indptr))
            is_same = graph.data == 0  # rows at distance 0 take all the weight
            with np.errstate(divide="ignore"):
                graph.data = np.where(np.isin(owners, owners[is_same]), is_same, 1 / graph.data)
        return np.asarray(graph @ self._values.T)

    def _by_scan(self, points: Floats, length: float) -> Floats:
        metric, radius = _METRICS[self.model.effective_metric_], float(self.model.radius)
        scan, sums = Scan(self._known), np.empty((len(points), len(self._values)))
        if metric == "euclidean" and not self._weighs:
            tables, edges = scan.tables(points), radius**2 - squared_lengths(points)
            noise = product_noise(points.shape[1], length)
        else:
            tables = ((at, cdist(points[at], self._known, metric)) for at in scan.spans(points))
            edges, noise = np.full(len(points), radius), _ROUNDING * length**0.5
        for span, table in tables:
            edge = edges[span, np.newaxis]
            is_inside, may_be_inside = table < edge - noise, table <= edge + noise
            if self._weighs:
                _to_weights(table, is_inside)
            else:
                np.copyto(table, is_inside)
            # A matrix product may round equal rows differently, which a metric of ranks would see.
            sums[span] = np.einsum("ij,kj->ik", table, self._values)
            if np.count_nonzero(is_inside) < np.count_nonzero(may_be_inside):
                sums[span][(is_inside != may_be_inside).any(axis=1)] = 0
        return sums


def _to_weights(distances: Floats, is_inside: Mask) -> None:
    """Turn distances into the weights of their votes. Rows at distance 0 take all the weight."""
    is_same = distances == 0
    with np.errstate(divide="ignore", invalid="ignore"):
        np.divide(is_inside, distances, out=distances)
    has_same = is_same.any(axis=1)
    distances[has_same] = is_same[has_same]


class _Regressor(_Votes):
    def __init__(self, model: Any, train: Dataset) -> None:
        super().__init__(model, train.X, np.stack([train.y, np.ones(len(train.y))]))

    def predict(self, X: Container) -> Floats:
        means, totals = self._sums(X).T
        means /= np.where(totals > 0, totals, 1)
        if len(unknown := np.flatnonzero(totals == 0)):
            means[unknown] = self.model.predict(take(X, unknown))
        return means


class _Classifier(_Votes):
    def __init__(self, model: Any, train: Dataset) -> None:
        super().__init__(model, train.X, model.classes_[:, np.newaxis] == train.y)
        self.classes_ = model.classes_
        self._last: tuple[Container, Floats] = None, np.empty(0)

    def predict_proba(self, X: Container) -> Floats:
        """Each class's share of the votes. They are kept, since `predict` may be asked next."""
        if X is not self._last[0]:
            shares = self._sums(X)
            if self._weighs:  # rounding might pick the class
                is_near_best = shares >= (1 - _ROUNDING) * shares.max(axis=1, keepdims=True)
                shares[is_near_best.sum(axis=1) > 1] = 0
            totals = shares.sum(axis=1, keepdims=True)
            shares /= np.where(totals > 0, totals, 1)
            if len(unknown := np.flatnonzero(totals == 0)):
                shares[unknown] = self.model.predict_proba(take(X, unknown))
            self._last = X, shares
        return self._last[1]

    def predict(self, X: Container) -> Array:
        shares = self.predict_proba(X)
        labels = self.classes_[shares.argmax(axis=1)]
        if len(outliers := np.flatnonzero(~shares.any(axis=1))):
            labels[outliers] = self.model.predict(take(X, outliers))
        return labels
