"""Fitting a model to one bag (a bootstrap sample), and reading what it predicts."""

from typing import Any

import numpy as np
import sklearn
from sklearn.dummy import DummyClassifier

from refold.data.containers import is_sparse, n_rows
from refold.data.dataset import Dataset
from refold.data.labels import Labels
from refold.data.types import Container, Floats, Ints
from refold.models.adapter.copies import seeded
from refold.models.adapter.fitting import fit, plain_features
from refold.models.adapter.inputs import naming_text
from refold.models.adapter.predictor import Predictor
from refold.models.adapter.routing import is_weighted
from refold.models.families import family_of


def features_for(model: Any, X: Container) -> Container:
    """X converted once, so that no member of the ensemble need convert it again."""
    X = plain_features([model], X)
    if family_of(model).is_tree and not is_sparse(X):
        with naming_text(model, X):
            return sklearn.utils.check_array(X, dtype=np.float32, ensure_all_finite="allow-nan")
    return X


def fit_member(
    model: Any, data: Dataset, labels: Labels | None, rows: Ints, seed: int
) -> Predictor:
    """One member of the ensemble: a copy of the model with this seed, fitted to these rows."""
    model = seeded(model, seed, overwrite=True)
    is_tree = family_of(model).is_tree and not data.params
    y, classes = data.y, None if labels is None else labels.levels
    if labels is not None:
        codes, drawn = np.arange(labels.n_levels), labels.codes[rows]
        if drawn.min() == drawn.max():  # most classifiers refuse a single class
            return Predictor(DummyClassifier().fit([[0]], drawn[:1]), codes)
        if is_tree and model.class_weight is None:  # codes are quicker to sort than labels
            y, classes = labels.codes, codes
    if not is_tree:
        return Predictor(fit(model, data, seed, rows), classes)
    # As in a random forest, a row drawn several times is one row with more weight.
    counts = np.bincount(rows)
    rows = np.flatnonzero(counts)
    given = data.design.weights if is_weighted(model) else None
    weights = counts[rows] * (1.0 if given is None else given[rows])
    X = data.X[rows]
    return Predictor(model.fit(X, y[rows], weights, check_input=not _is_clean(X)), classes)


def member_outputs(member: Predictor, X: Container) -> Floats:
    """A column of values, or a column for each class: of probabilities, or else of votes."""
    unchecked = {"check_input": False} if family_of(member.model).is_tree and _is_clean(X) else {}
    if member.classes is None:
        return member.values(X, **unchecked).reshape(n_rows(X), 1)
    if hasattr(member.model, "predict_proba"):
        return member.probabilities(X, **unchecked)
    return member.votes(X)


def _is_clean(X: Container) -> bool:
    """Whether `features_for` has left nothing for a tree to check."""
    return isinstance(X, np.ndarray) and not np.isnan(X.min())
