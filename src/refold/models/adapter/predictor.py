"""Reading a fitted model's outputs in one form, whichever classes it was trained on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression, LogisticRegression, Ridge

from refold.data.errors import InputError
from refold.data.messages import keyword
from refold.data.types import Array, Container, Floats, Ints
from refold.models.adapter.parts import comes_from
from refold.models.adapter.support_vectors import machine_decisions, machine_predictions

# These methods only pick the class with the highest probability.
_PICK_LIKELIEST = {
    f"{kind}.predict" for kind in ("ForestClassifier", "BaggingClassifier", "Bagging")
}
# On long data, these take longer to turn log-likelihoods into probabilities than to find them.
_COUNTING_BAYES = {"BernoulliNB", "CategoricalNB", "MultinomialNB"}
# These pick it too, but may break a tie, or a near one, in a way of their own.
_PICK_CLEAR_LIKELIEST = {
    *_COUNTING_BAYES,
    "GaussianNB",
    *(f"{kind}Classifier" for kind in ("DecisionTree", "ExtraTree", "KNeighbors", "MLP")),
    *("GradientBoostingClassifier", "HistGradientBoostingClassifier", "LogisticRegression"),
    *("LGBMClassifier", "XGBClassifier"),
}
_CLEAR_LEAD = 1e-5  # far above the rounding of a probability in single precision
# These are so quick that checking X again would take longer than predicting.
_LINEAR = {ElasticNet, Lasso, LinearRegression, LogisticRegression, Ridge}


def is_plain_linear(model: Any, X: Container) -> bool:
    """Whether it is a linear model of scikit-learn's that takes X as it is."""
    return type(model) in _LINEAR and type(X) is np.ndarray and X.dtype == float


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
        if probabilities is None:
            return self.values(X)
        is_wrapper = comes_from(self.model, "refold") and hasattr(self.model, "model_")
        model = self.model.model_ if is_wrapper else self.model
        if getattr(model.predict, "__qualname__", "") in _PICK_LIKELIEST:
            return probabilities.argmax(axis=1)
        if _is_among(model, _PICK_CLEAR_LIKELIEST):
            by_class = np.ascontiguousarray(probabilities.T)
            is_near_best = by_class >= by_class.max(axis=0) - _CLEAR_LEAD
            if (is_near_best.sum(axis=0) == 1).all():
                return np.arange(len(by_class)) @ is_near_best
        return self.values(X)

    def probabilities(self, X: Container, **options: Any) -> Floats:
        if _is_among(self.model, _COUNTING_BAYES):
            return self._for_all_classes(_softmax(self.model.predict_joint_log_proba(X)), unseen=0)
        margins = self._linear(X) if type(self.model) is LogisticRegression else None
        if margins is None:
            return self._for_all_classes(self._method("predict_proba")(X, **options), unseen=0)
        if margins.shape[1] > 1:
            return self._for_all_classes(_softmax(margins), unseen=0)
        second = expit(margins)
        return self._for_all_classes(np.concatenate([1 - second, second], axis=1), unseen=0)

    def votes(self, X: Container) -> Floats:
        """1 in the column of the predicted class, and 0 elsewhere."""
        chosen = self.model.predict(X)[:, np.newaxis] == self.model.classes_
        return self._for_all_classes(chosen, unseen=0)

    def decisions(self, X: Container) -> Floats:
        if (decisions := machine_decisions(self.model, X)) is None:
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

    def _linear(self, X: Container) -> Floats | None:
        """A plain linear model's predictor, unless X is of a kind that the model must check."""
        if is_plain_linear(self.model, X):
            margins = X @ self.model.coef_.T + self.model.intercept_
            return margins if np.isfinite(margins).all() else None
        return None

    def _predict(self, X: Container, **options: Any) -> Array:
        if (margins := self._linear(X)) is None:
            predicted = machine_predictions(self.model, X)
            return self.model.predict(X, **options) if predicted is None else predicted
        if self.classes is None:
            return margins
        codes = (margins[:, 0] > 0).astype(int) if margins.shape[1] == 1 else margins.argmax(axis=1)
        return self.model.classes_[codes]

    def _codes(self, labels: Array) -> Ints:
        assert self.classes is not None
        codes = np.searchsorted(self.classes, labels).clip(max=len(self.classes) - 1)
        if (self.classes[codes] != labels).any():
            raise InputError("The model predicted labels that are not in y.")
        return codes

    def _for_all_classes(self, columns: Array, unseen: float) -> Floats:
        assert self.classes is not None
        full, seen = np.full((len(columns), len(self.classes)), unseen, float), self.model.classes_
        has_all = len(seen) == len(self.classes) and (self.classes == seen).all()
        full[:, slice(None) if has_all else self._codes(np.asarray(seen))] = columns
        return full


def _is_among(model: Any, names: set[str]) -> bool:
    """Whether it is exactly one of these classes, and no user's class of the same name."""
    return type(model).__name__ in names and comes_from(model, "sklearn", "lightgbm", "xgboost")


def _softmax(logs: Floats) -> Floats:
    """Each row's exponentials as shares. It goes class by class, since short rows are slow."""
    by_class = logs.T.copy()
    by_class -= by_class.max(axis=0)
    np.exp(by_class, out=by_class)
    by_class /= by_class.sum(axis=0)
    return by_class.T
