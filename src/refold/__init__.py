"""Resampling that is right by default, and fast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Each name loads on first use: scikit-learn and Numba take most of a second to import.
_HOMES = {
    "Bagging": "api.bagging",
    "BaggingResult": "results.bagging",
    "BestSubset": "api.best_subset",
    "Blocks": "schemes.blocks",
    "BootstrapResult": "results.bootstrap",
    "Comparison": "results.validation",
    "CrossValidation": "results.validation",
    "Holdout": "schemes.splitters",
    "InputError": "data.errors",
    "Interval": "inference.interval",
    "JackknifeResult": "results.jackknife",
    "KFold": "schemes.splitters",
    "LeaveOneOut": "schemes.splitters",
    "Linear": "models.linear",
    "PermutationResult": "results.permutation",
    "Result": "results.result",
    "Rolling": "schemes.splitters",
    "SmoothingSpline": "models.spline.estimator",
    "SubsetResult": "results.subsets",
    "Tuned": "api.tuned",
    "Tuning": "results.validation",
    "best_subset": "api.best_subset",
    "bootstrap": "api.bootstrap",
    "bootstrap_model": "api.bootstrap_model",
    "compare": "api.compare",
    "cross_validate": "api.cross_validate",
    "jackknife": "api.jackknife",
    "load_example": "examples",
    "permutation_test": "api.permutation_test",
    "permutation_test_model": "api.permutation_test_model",
    "tune": "api.tune",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from refold.api.bagging import Bagging as Bagging
    from refold.api.best_subset import BestSubset as BestSubset
    from refold.api.best_subset import best_subset as best_subset
    from refold.api.bootstrap import bootstrap as bootstrap
    from refold.api.bootstrap_model import bootstrap_model as bootstrap_model
    from refold.api.compare import compare as compare
    from refold.api.cross_validate import cross_validate as cross_validate
    from refold.api.jackknife import jackknife as jackknife
    from refold.api.permutation_test import permutation_test as permutation_test
    from refold.api.permutation_test_model import (
        permutation_test_model as permutation_test_model,
    )
    from refold.api.tune import tune as tune
    from refold.api.tuned import Tuned as Tuned
    from refold.data.errors import InputError as InputError
    from refold.examples import load_example as load_example
    from refold.inference.interval import Interval as Interval
    from refold.models.linear import Linear as Linear
    from refold.models.spline.estimator import SmoothingSpline as SmoothingSpline
    from refold.results.bagging import BaggingResult as BaggingResult
    from refold.results.bootstrap import BootstrapResult as BootstrapResult
    from refold.results.jackknife import JackknifeResult as JackknifeResult
    from refold.results.permutation import PermutationResult as PermutationResult
    from refold.results.result import Result as Result
    from refold.results.subsets import SubsetResult as SubsetResult
    from refold.results.validation import Comparison as Comparison
    from refold.results.validation import CrossValidation as CrossValidation
    from refold.results.validation import Tuning as Tuning
    from refold.schemes.blocks import Blocks as Blocks
    from refold.schemes.splitters import Holdout as Holdout
    from refold.schemes.splitters import KFold as KFold
    from refold.schemes.splitters import LeaveOneOut as LeaveOneOut
    from refold.schemes.splitters import Rolling as Rolling


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'refold' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"refold.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
