"""Resampling that is right by default, and fast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Each name loads on first use: scikit-learn and Numba take most of a second to import.
_HOMES = {
    "Bagging": "methods.bagging",
    "BaggingResult": "methods.bagging_result",
    "BestSubset": "methods.best_subset",
    "Blocks": "schemes.blocks",
    "BootstrapResult": "methods.estimation.estimates",
    "Comparison": "methods.compare",
    "CrossValidation": "methods.cross_validate",
    "Holdout": "schemes.splitters",
    "InputError": "data.errors",
    "Interval": "inference.interval",
    "JackknifeResult": "methods.jackknife",
    "KFold": "schemes.splitters",
    "LeaveOneOut": "schemes.splitters",
    "Linear": "models.linear",
    "PermutationResult": "methods.nulls.result",
    "Result": "methods.result",
    "Rolling": "schemes.splitters",
    "SmoothingSpline": "models.spline",
    "SubsetResult": "methods.subset_result",
    "Tuned": "methods.tune",
    "Tuning": "methods.validation.search",
    "best_subset": "methods.best_subset",
    "bootstrap": "methods.bootstrap",
    "bootstrap_model": "methods.bootstrap_model",
    "compare": "methods.compare",
    "cross_validate": "methods.cross_validate",
    "jackknife": "methods.jackknife",
    "load_example": "examples",
    "permutation_test": "methods.permutation_test",
    "permutation_test_model": "methods.permutation_test_model",
    "tune": "methods.tune",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from refold.data.errors import InputError as InputError
    from refold.examples import load_example as load_example
    from refold.inference.interval import Interval as Interval
    from refold.methods.bagging import Bagging as Bagging
    from refold.methods.bagging_result import BaggingResult as BaggingResult
    from refold.methods.best_subset import BestSubset as BestSubset
    from refold.methods.best_subset import best_subset as best_subset
    from refold.methods.bootstrap import bootstrap as bootstrap
    from refold.methods.bootstrap_model import bootstrap_model as bootstrap_model
    from refold.methods.compare import Comparison as Comparison
    from refold.methods.compare import compare as compare
    from refold.methods.cross_validate import CrossValidation as CrossValidation
    from refold.methods.cross_validate import cross_validate as cross_validate
    from refold.methods.estimation.estimates import BootstrapResult as BootstrapResult
    from refold.methods.jackknife import JackknifeResult as JackknifeResult
    from refold.methods.jackknife import jackknife as jackknife
    from refold.methods.nulls.result import PermutationResult as PermutationResult
    from refold.methods.permutation_test import permutation_test as permutation_test
    from refold.methods.permutation_test_model import (
        permutation_test_model as permutation_test_model,
    )
    from refold.methods.result import Result as Result
    from refold.methods.subset_result import SubsetResult as SubsetResult
    from refold.methods.tune import Tuned as Tuned
    from refold.methods.tune import tune as tune
    from refold.methods.validation.search import Tuning as Tuning
    from refold.models.linear import Linear as Linear
    from refold.models.spline import SmoothingSpline as SmoothingSpline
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
