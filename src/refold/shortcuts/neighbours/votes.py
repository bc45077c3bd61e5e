"""The outputs of a refitted model of neighbours, from the whole table of distances.

Its fit is quick and its predictions are slow, so the reference rows would multiply its cost.

Where a tie or rounding could change a point's neighbours, the model itself is asked. A search by
brute force rounds each point by the others that it is given, so then it is asked about them all.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from refold.data.dataset import Dataset
from refold.data.types import Array, Container, Floats, Mask
from refold.shortcuts.contract import is_among
from refold.shortcuts.neighbours.scan import (
    SCANNED_ROWS,
    TREE_COLUMNS,
    Scan,
    beats_tree,
    longest_square,
    product_noise,
    squared_lengths,
)

# From points, and values as (columns, training rows), to their weighted sums over each point's
# neighbours, as (points, columns). They are 0 for a point that only the model can predict.
Sums = Callable[[Floats, Floats], Floats]

_NEAREST, _WITHIN_RADIUS = (
    [f"sklearn.neighbors:{kind}Neighbors{task}" for task in ("Classifier", "Regressor")]
    for kind in ("K", "Radius")
)
_METRICS = {"euclidean": "euclidean", "manhattan": "cityblock", "chebyshev": "chebyshev"}
_MOST_CLASSES = 30  # each takes a pass over the neighbours
_ROUNDING = 1e-11  # of a distance or a share of the votes, relative to it
_PROBES = 32  # points that are scanned first, so that little is wasted if ties are common


def with_quick_votes(model: Any, train: Dataset) -> Any:
    """What predicts as this fit to `train` does: the model itself, unless its neighbours vote."""
    is_nearest = is_among(type(model), _NEAREST)
    if not (is_nearest or is_among(type(model), _WITHIN_RADIUS)):
        return model
    if model.metric_params or callable(model.weights) or train.y.ndim > 1:
        return model
    if not _is_double(train.X):
        return model
    known = train.X.astype(float, copy=False)
    if (sums := (_of_nearest if is_nearest else _within_radius)(model, known)) is None:
        return model
    if not hasattr(model, "classes_"):
        return _Regressor(model, sums, train.y) if _is_double(train.y) else model
    if len(model.classes_) > _MOST_CLASSES:
        return model
    return _Classifier(model, sums, train.y, _is_brute(model, known))


def _is_double(X: Container) -> bool:
    """Whether it is an array on which the model works in double precision, with no overflow."""
    return type(X) is np.ndarray and X.dtype in (float, int) and -1e100 < X.min() <= X.max() < 1e100


def _is_brute(model: Any, known: Floats) -> bool:
    """Whether the model measures every distance, and builds no tree."""
    size, width = known.shape
    has_no_tree = model.algorithm == "brute" or model.effective_metric_ == "cosine"
    return has_no_tree or width > TREE_COLUMNS or (model.n_neighbors or 0) >= size // 2


def _of_nearest(model: Any, known: Floats) -> Sums | None:
    k, metric = int(model.n_neighbors), model.effective_metric_
    if model.weights == "distance" or k >= len(known):
        return None
    is_brute = _is_brute(model, known)
    if metric == "cosine":  # which orders rows as their directions' Euclidean distance does
        sums = partial(_nearest_sums, _directions(known), k, is_brute)
        return lambda points, values: sums(_directions(points), values)
    pays = metric == "euclidean" and (is_brute or beats_tree(*known.shape))
    return partial(_nearest_sums, known, k, is_brute) if pays else None


def _directions(rows: Floats) -> Floats:
    """The rows with a length of 1. One that is too short to have a direction is NaN."""
    lengths = np.sqrt(squared_lengths(rows))
    return rows / np.where(lengths > 1e-14, lengths, np.nan)[:, np.newaxis]


def _nearest_sums(known: Floats, k: int, is_brute: bool, points: Floats, values: Floats) -> Floats:
    scan, length = Scan(known), longest_square(known, points)
    sums, noise = np.zeros((len(points), len(values))), product_noise(known.shape[1], length)
    for span in slice(_PROBES), slice(_PROBES, 8 * _PROBES), slice(8 * _PROBES, None):
        distances, rows = scan.in_order(length, points[span], k + 1)
        is_clear = distances[:, k] ** 2 * (1 - _ROUNDING) - distances[:, k - 1] ** 2 > noise
        if is_brute and not is_clear.all():
            return np.zeros_like(sums)
        sums[span] = (values.take(rows[:, :k], axis=1).sum(axis=2) * is_clear).T
        if 2 * np.count_nonzero(is_clear) < len(is_clear):
            break
    return sums


def _within_radius(model: Any, known: Floats) -> Sums | None:
    if model.effective_metric_ not in _METRICS:
        return None
    if _is_brute(model, known):  # it rounds the smallest distances, and weights would show that
        is_scanned = model.weights != "distance"
    else:
        is_scanned = len(known) <= SCANNED_ROWS
    return partial(_radius_sums, model, known) if is_scanned else partial(_searched_sums, model)


def _searched_sums(model: Any, points: Floats, values: Floats) -> Floats:
    """By the model's own search, but without its loop over the points."""
    weighs = model.weights == "distance"
    graph = model.radius_neighbors_graph(points, mode="distance" if weighs else "connectivity")
    if weighs:
        owners = np.repeat(np.arange(len(points)), np.diff(graph.indptr))
        is_same = graph.data == 0  # rows at distance 0 take all the weight
        with np.errstate(divide="ignore"):
            graph.data = np.where(np.isin(owners, owners[is_same]), is_same, 1 / graph.data)
    return np.asarray(graph @ values.T)


def _radius_sums(model: Any, known: Floats, points: Floats, values: Floats) -> Floats:
    metric, weighs = _METRICS[model.effective_metric_], model.weights == "distance"
    scan, length, radius = Scan(known), longest_square(known, points), float(model.radius)
    if metric == "euclidean" and not weighs:
        tables, edges = scan.tables(points), radius * radius - squared_lengths(points)
        noise = product_noise(points.shape[1], length)
    else:
        tables = ((span, cdist(points[span], known, metric)) for span in scan.spans(points))
        edges, noise = np.full(len(points), radius), _ROUNDING * length**0.5
    sums = np.empty((len(points), len(values)))
    for span, table in tables:
        edge = edges[span, np.newaxis]
        is_inside, may_be_inside = table < edge - noise, table <= edge + noise
        if weighs:
            _to_weights(table, is_inside)
        else:
            np.copyto(table, is_inside)
        # A matrix product may round equal rows differently, which a metric of ranks would see.
        sums[span] = np.einsum("ij,kj->ik", table, values)
        if np.count_nonzero(is_inside) < np.count_nonzero(may_be_inside):
            if metric == "euclidean" and _is_brute(model, known):
                return np.zeros_like(sums)
            sums[span][(is_inside != may_be_inside).any(axis=1)] = 0
    return sums


def _to_weights(distances: Floats, is_inside: Mask) -> None:
    """Turn distances into the weights of their votes. Rows at distance 0 take all the weight."""
    is_same = distances == 0
    with np.errstate(divide="ignore", invalid="ignore"):
        np.divide(is_inside, distances, out=distances)
    has_same = is_same.any(axis=1)
    distances[has_same] = is_same[has_same]


@dataclass(eq=False)
class _Regressor:
    model: Any
    sums: Sums
    y: Array

    def predict(self, X: Container) -> Floats:
        if not _is_double(X):
            return self.model.predict(X)
        values = np.stack([self.y, np.ones(len(self.y))])
        means, totals = self.sums(X.astype(float, copy=False), values).T
        means /= np.where(totals > 0, totals, 1)
        if (is_unknown := totals == 0).any():
            means[is_unknown] = self.model.predict(X[is_unknown])
        return means


class _Classifier:
    def __init__(self, model: Any, sums: Sums, y: Array, is_brute: bool) -> None:
        self.model, self.sums, self.classes_ = model, sums, model.classes_
        self._votes = (model.classes_[:, np.newaxis] == y).astype(float)
        self._is_brute = is_brute
        self._last: tuple[Container, Floats] = None, np.empty(0)

    def predict_proba(self, X: Container) -> Floats:
        """Each class's share of the votes. They are kept, since `predict` may be asked next."""
        if X is not self._last[0]:
            self._last = X, self._shares(X) if _is_double(X) else self.model.predict_proba(X)
        return self._last[1]

    def predict(self, X: Container) -> Array:
        if not _is_double(X):
            return self.model.predict(X)
        shares = self.predict_proba(X)
        labels = self.classes_[shares.argmax(axis=1)]
        if (is_outlier := ~shares.any(axis=1)).any():
            labels[is_outlier] = self.model.predict(X[is_outlier])
        return labels

    def _shares(self, X: Array) -> Floats:
        shares = self.sums(X.astype(float, copy=False), self._votes)
        if self.model.weights == "distance":  # rounding might pick the class
            is_near_best = shares >= (1 - _ROUNDING) * shares.max(axis=1, keepdims=True)
            is_tied = (is_near_best & (shares > 0)).sum(axis=1) > 1
            shares[is_tied | (is_tied.any() and self._is_brute)] = 0
        totals = shares.sum(axis=1)
        shares /= np.where(totals > 0, totals, 1)[:, np.newaxis]
        if (is_unknown := totals == 0).any():
            shares[is_unknown] = self.model.predict_proba(X[is_unknown])
        return shares
