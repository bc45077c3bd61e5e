"""Resampling that is right by default, and fast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

# Each name loads on first use: scikit-learn and Numba take most of a second to import.
_EXPORTS = {
    "api.bagging": ["Bagging"],
    "api.best_subset": ["BestSubset", "best_subset"],
    "api.bootstrap": ["bootstrap"],
    "api.bootstrap_model": ["bootstrap_model"],
    "api.compare": ["compare"],
    "api.cross_validate": ["cross_validate"],
    "api.early_stopped": ["EarlyStopped"],
    "api.evaluate": ["evaluate"],
    "api.importance": ["importance"],
    "api.jackknife": ["jackknife"],
    "api.learning_curve": ["learning_curve"],
    "api.permutation_test": ["permutation_test"],
    "api.permutation_test_model": ["permutation_test_model"],
    "api.tune": ["tune"],
    "api.tuned": ["Tuned"],
    "data.errors": ["InputError"],
    "examples": ["load_example"],
    "inference.interval": ["Interval"],
    "models.glm.estimator": ["GLM"],
    "models.linear": ["Linear"],
    "models.spline.estimator": ["SmoothingSpline"],
    "results.bagging": ["BaggingResult"],
    "results.bootstrap": ["BootstrapResult"],
    "results.comparison": ["Comparison"],
    "results.diagnosis": ["Importance", "LearningCurve"],
    "results.jackknife": ["JackknifeResult"],
    "results.leaderboard": ["Leaderboard"],
    "results.permutation": ["PermutationResult"],
    "results.result": ["Result"],
    "results.subsets": ["SubsetResult"],
    "results.tuning": ["Tuning"],
    "results.validation": ["CrossValidation"],
    "schemes.blocks": ["Blocks"],
    "schemes.splitters": ["Holdout", "KFold", "LeaveOneOut", "Rolling"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)

if TYPE_CHECKING:
    from refold.api.bagging import Bagging as Bagging
    from refold.api.best_subset import BestSubset as BestSubset
    from refold.api.best_subset import best_subset as best_subset
    from refold.api.bootstrap import bootstrap as bootstrap
    from refold.api.bootstrap_model import bootstrap_model as bootstrap_model
    from refold.api.compare import compare as compare
    from refold.api.cross_validate import cross_validate as cross_validate
    from refold.api.early_stopped import EarlyStopped as EarlyStopped
    from refold.api.evaluate import evaluate as evaluate
    from refold.api.importance import importance as importance
    from refold.api.jackknife import jackknife as jackknife
    from refold.api.learning_curve import learning_curve as learning_curve
    from refold.api.permutation_test import permutation_test as permutation_test
    from refold.api.permutation_test_model import (
        permutation_test_model as permutation_test_model,
    )
    from refold.api.tune import tune as tune
    from refold.api.tuned import Tuned as Tuned
    from refold.data.errors import InputError as InputError
    from refold.examples import load_example as load_example
    from refold.inference.interval import Interval as Interval
    from refold.models.glm.estimator import GLM as GLM
    from refold.models.linear import Linear as Linear
    from refold.models.spline.estimator import SmoothingSpline as SmoothingSpline
    from refold.results.bagging import BaggingResult as BaggingResult
    from refold.results.bootstrap import BootstrapResult as BootstrapResult
    from refold.results.comparison import Comparison as Comparison
    from refold.results.diagnosis import Importance as Importance
    from refold.results.diagnosis import LearningCurve as LearningCurve
    from refold.results.jackknife import JackknifeResult as JackknifeResult
    from refold.results.leaderboard import Leaderboard as Leaderboard
    from refold.results.permutation import PermutationResult as PermutationResult
    from refold.results.result import Result as Result
    from refold.results.subsets import SubsetResult as SubsetResult
    from refold.results.tuning import Tuning as Tuning
    from refold.results.validation import CrossValidation as CrossValidation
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
