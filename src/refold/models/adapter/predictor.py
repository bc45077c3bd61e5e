"""Reading a fitted model's outputs in one form, whichever classes it was trained on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression, LogisticRegression, Ridge

from refold.data.errors import InputError
from refold.data.messages import keyword
from refold.data.types import Array, Container, Floats, Ints

# These methods only pick the class with the highest probability.
_PICK_LIKELIEST = {
    f"{kind}.predict" for kind in ("ForestClassifier", "BaggingClassifier", "Bagging")
}
# These are so quick that checking X again would take longer than predicting.
_LINEAR = {ElasticNet, Lasso, LinearRegression, LogisticRegression, Ridge}


@dataclass(frozen=True, eq=False)
class Predictor:
    """A fitted model whose outputs have a column for every class, even one that it never saw."""

    model: Any
    classes: Array | None = None  # all of them, sorted; None for a regressor

    def values(self, X: Container, **options: Any) -> Array:
        """The predicted numbers, or the predicted classes as positions in `classes`."""
        predicted = np.asarray(self._predict(X, **options))
        if self.classes is not None:
            return self._codes(predicted.ravel())
        has_several = predicted.ndim == 2 and predicted.shape[1] > 1
        numbers = (predicted if has_several else predicted.ravel()).astype(float)
        if not np.isfinite(numbers).all():
            raise InputError("The model predicted missing or infinite values.")
        return numbers

    def values_given(self, X: Container, probabilities: Floats | None) -> Array:
        """`values`, without asking the model again if the probabilities settle them."""
        method = getattr(self.model.predict, "__qualname__", "")
        if probabilities is None or method not in _PICK_LIKELIEST:
            return self.values(X)
        return probabilities.argmax(axis=1)

    def probabilities(self, X: Container, **options: Any) -> Floats:
        return self._for_all_classes(self._method("predict_proba")(X, **options), unseen=0)

    def votes(self, X: Container) -> Floats:
        """1 in the column of the predicted class, and 0 elsewhere."""
        chosen = self.model.predict(X)[:, np.newaxis] == self.model.classes_
        return self._for_all_classes(chosen, unseen=0)

    def decisions(self, X: Container) -> Floats:
        decisions = self._method("decision_function")(X)
        if decisions.ndim == 1:
            decisions = np.column_stack([-decisions, decisions])
        return self._for_all_classes(decisions, unseen=-np.inf)

    def margins(self, X: Container) -> Floats:
        """Numbers that rank the rows. Decisions still do so where probabilities round to 1."""
        is_binary = len(self.model.classes_) == 2
        has_probabilities = hasattr(self.model, "predict_proba")
        if hasattr(self.model, "decision_function") and (is_binary or not has_probabilities):
            return self.decisions(X)
        return self.probabilities(X)

    def _method(self, name: str) -> Any:
        if hasattr(self.model, name):
            return getattr(self.model, name)
        remedy = f"Use {keyword('metric', 'error')}."
        raise InputError(f"The metric needs {name}, which it lacks. {remedy}")

    def _predict(self, X: Container, **options: Any) -> Array:
        model = self.model
        if type(model) in _LINEAR and type(X) is np.ndarray and X.dtype == float:
            margins = X @ model.coef_.T + model.intercept_
            if np.isfinite(margins).all():
                if self.classes is None:
                    return margins
                is_binary = margins.shape[1] == 1
                codes = (margins[:, 0] > 0).astype(int) if is_binary else margins.argmax(axis=1)
                return model.classes_[codes]
        return model.predict(X, **options)

    def _codes(self, labels: Array) -> Ints:
        assert self.classes is not None
        codes = np.searchsorted(self.classes, labels).clip(max=len(self.classes) - 1)
        if (self.classes[codes] != labels).any():
            raise InputError("The model predicted labels that are not in y.")
        return codes

    def _for_all_classes(self, columns: Array, unseen: float) -> Floats:
        assert self.classes is not None
        full = np.full((len(columns), len(self.classes)), unseen, dtype=float)
        full[:, self._codes(np.asarray(self.model.classes_))] = columns
        return full
