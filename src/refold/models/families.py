"""The families of models that refold treats specially, and the properties of each.

To add a family, add a record to `MODEL_FAMILIES`. Any other model gets the record's defaults.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

# Settings that shrink coefficients if they are positive. A fitted value comes before its setting.
_PENALTIES = ("C_", "C", "alpha_", "alpha", "reg_lambda", "reg_alpha", "shrinkage")


def _penalty_setting(fitted: Any) -> str | None:
    settings = vars(fitted)
    if settings.get("penalty", "") is None and "C_" not in settings:
        return None
    for name in _PENALTIES:
        value = np.ravel(settings.get(name))[0]
        if value == "auto":
            return f"{name.rstrip('_')}=auto"
        if isinstance(value, Real) and 0 < float(value) < np.inf:
            return f"{name.rstrip('_')}={value:.3g}"
    return None


def _is_binary_logistic(fitted: Any) -> bool:
    return getattr(fitted, "loss", None) == "log_loss" and len(fitted.classes_) == 2


def _has_zeros_and_log_link(tweedie: Any) -> bool:
    return 1 <= tweedie.power < 2 and tweedie.link != "identity"


@dataclass(frozen=True)
class ModelFamily:
    """The properties of one kind of estimator. The functions take a fitted one."""

    # It makes its terms with a `Basis`, and has Linear's `basis_`, `working_coef_` and `adopt`.
    has_basis: bool = False
    # It is a GLM, which makes its own matrix, and knows which coefficients have no estimate.
    has_formula: bool = False
    # What shrinks its coefficients, in words such as "C=1", or None if nothing does.
    penalty: Callable[[Any], str | None] = _penalty_setting
    # Whether its likelihood, of classes or of counts, can lack a maximum.
    can_separate: Callable[[Any], bool] = _is_binary_logistic
    # For one that can: the penalty's weight beside the log-likelihood, given the total row weight.
    penalty_weight: Callable[[Any, float], float] = lambda fitted, total: fitted.alpha * total
    # It has a row of coefficients for each pair of classes, and not for each class.
    is_one_vs_one: bool = False
    # It is one of scikit-learn's trees, which take float32 features and `check_input=False`.
    is_tree: bool = False
    # Whether a subclass, which may fit in another way, belongs to the family too.
    has_subclasses: bool = True


_BAYESIAN = ModelFamily(penalty=lambda _: "by a prior")  # their alpha_ is the noise's precision
_LOGISTIC = ModelFamily(can_separate=lambda _: True, penalty_weight=lambda fitted, _: 1 / fitted.C)
_ONE_VS_ONE = ModelFamily(is_one_vs_one=True)
_TREE = ModelFamily(is_tree=True, has_subclasses=False)

# By package and class name, so that looking a model up imports nothing.
MODEL_FAMILIES = {
    "refold.Linear": ModelFamily(has_basis=True),
    "refold.GLM": ModelFamily(
        has_formula=True,
        can_separate=lambda fitted: fitted._distribution.can_separate,
        penalty_weight=lambda fitted, _: fitted.alpha,
    ),
    "sklearn.BayesianRidge": _BAYESIAN,
    "sklearn.ARDRegression": _BAYESIAN,
    "sklearn.LogisticRegression": _LOGISTIC,
    # A penalty that was tuned is meant, however small it is.
    "sklearn.LogisticRegressionCV": replace(_LOGISTIC, penalty_weight=lambda *_: np.inf),
    "sklearn.PoissonRegressor": ModelFamily(can_separate=lambda _: True),
    "sklearn.TweedieRegressor": ModelFamily(can_separate=_has_zeros_and_log_link),
    "sklearn.SVC": _ONE_VS_ONE,
    "sklearn.NuSVC": _ONE_VS_ONE,
    "sklearn.DecisionTreeClassifier": _TREE,
    "sklearn.DecisionTreeRegressor": _TREE,
    "sklearn.ExtraTreeClassifier": _TREE,
    "sklearn.ExtraTreeRegressor": _TREE,
}


def family_of(estimator: Any) -> ModelFamily:
    """The family of an estimator, fitted or not. It does not look inside a pipeline."""
    kind: type = type(estimator)
    return _family_of_class(kind)


@lru_cache(256)
def _family_of_class(kind: type) -> ModelFamily:
    for base in kind.__mro__:
        family = MODEL_FAMILIES.get(f"{base.__module__.partition('.')[0]}.{base.__name__}")
        if family and (base is kind or family.has_subclasses):
            return family
    return ModelFamily()
