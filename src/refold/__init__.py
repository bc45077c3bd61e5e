"""Resampling that is right by default, and fast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Each name loads on first use: scikit-learn and Numba take most of a second to import.
_HOMES = {
    "Bagging": "methods.bagging",
    "BestSubset": "methods.best_subset",
    "Blocks": "schemes.blocks",
    "Holdout": "schemes.splitters",
    "InputError": "data.errors",
    "KFold": "schemes.splitters",
    "LeaveOneOut": "schemes.splitters",
    "Linear": "models.linear",
    "Rolling": "schemes.splitters",
    "SmoothingSpline": "models.spline",
    "Tuned": "methods.tune",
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


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'refold' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"refold.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
