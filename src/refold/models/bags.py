"""Fitting a model to one bootstrap draw, and reading what it predicts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import sklearn
from sklearn.dummy import DummyClassifier

from refold.data.containers import is_sparse, n_rows
from refold.data.dataset import Dataset
from refold.data.errors import InputError
from refold.data.labels import Labels
from refold.data.types import Container, Floats, Ints
from refold.models.adapter.copies import seeded
from refold.models.adapter.fitting import fit, plain_features
from refold.models.adapter.routing import is_weighted
from refold.models.adapter.text_features import naming_text


@dataclass(frozen=True, eq=False)
class Member:
    model: Any
    seen: Ints | None = None  # a classifier's classes, as codes
    n_classes: int = 0

    def predict(self, X: Container) -> Floats:
        """A column of values, or a column for each class: of probabilities, or else a vote."""
        unchecked = {"check_input": False} if is_tree(self.model) and _is_clean(X) else {}
        if self.seen is None:
            values = np.asarray(self.model.predict(X, **unchecked), float).reshape(n_rows(X), 1)
            if not np.isfinite(values).all():
                raise InputError("The model predicted missing or infinite values in a bag.")
            return values
        full = np.zeros((n_rows(X), self.n_classes))
        if hasattr(self.model, "predict_proba"):
            full[:, self.seen] = self.model.predict_proba(X, **unchecked)
        else:
            full[:, self.seen] = self.model.predict(X)[:, np.newaxis] == self.model.classes_
        return full


def is_tree(model: Any) -> bool:
    return type(model).__module__.startswith("sklearn.tree.")


def features_for(model: Any, X: Container) -> Container:
    """X converted once, so that no member need convert it again."""
    X = plain_features([model], X)
    if is_tree(model) and not is_sparse(X):
        with naming_text(model, X):
            return sklearn.utils.check_array(X, dtype=np.float32, ensure_all_finite="allow-nan")
    return X


def _is_clean(X: Container) -> bool:
    """Whether `features_for` has left nothing for a tree to check."""
    return isinstance(X, np.ndarray) and not np.isnan(X.min())


def fit_member(model: Any, data: Dataset, labels: Labels | None, rows: Ints, seed: int) -> Member:
    model, seen = seeded(model, seed, overwrite=True), None
    if labels is not None:
        seen = np.flatnonzero(np.bincount(labels.codes[rows]))
        if len(seen) == 1:  # which most classifiers refuse
            return Member(DummyClassifier().fit([[0]], seen), seen, labels.n_levels)
    if is_tree(model):
        # As in a random forest, a row drawn several times is one row with more weight.
        counts = np.bincount(rows)
        rows, given = np.flatnonzero(counts), data.design.weights if is_weighted(model) else None
        weights = counts[rows] * (1.0 if given is None else given[rows])
        y = data.y if labels is None or model.class_weight is not None else labels.codes
        X = data.X[rows]
        model.fit(X, y[rows], weights, check_input=not _is_clean(X))
    else:
        fit(model, data, seed, rows)
    return Member(model, seen, 0 if labels is None else labels.n_levels)
