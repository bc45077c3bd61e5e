"""What several shortcuts need: a candidate's steps, its features, and a bounded cache."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np
from sklearn.pipeline import Pipeline

from refold.data.containers import is_sparse
from refold.data.errors import InputError
from refold.data.types import Container
from refold.models.adapter.parts import active_steps
from refold.models.adapter.routing import is_weighted, request
from refold.models.columns import Columns, read_columns
from refold.shortcuts.contract import Declined

T = TypeVar("T")

KEPT_BYTES = 64 * 2**20


def steps_of(candidate: Any) -> list[Any]:
    """The steps that do something, of which the last is the model."""
    if type(candidate) is not Pipeline:
        return [candidate]
    return [inner for step in active_steps(candidate) for inner in steps_of(step)]


def weights_reach_model_only(candidate: Any) -> bool:
    """Whether weights go to the last step and to no other, as the shortcuts assume."""
    *leading, last = steps_of(candidate)
    return is_weighted(last) and not any(request(step, "sample_weight") for step in leading)


def name_of(step: Any) -> str:
    return type(step).__name__


def columns_of(X: Container, text: bool = False) -> Columns:
    """The features as columns. It declines bad ones, so that the model itself refuses them."""
    if is_sparse(X) or len(getattr(X, "shape", ())) != 2:
        raise Declined("the features are not a dense table")
    try:
        columns = read_columns(X, check=False)
    except InputError as error:
        raise Declined("the features are not all numbers") from error
    if columns.text and not text:
        raise Declined("the features are not all numbers")
    return columns


def is_single_precision(X: Container) -> bool:
    """Whether scikit-learn would compute in float32."""
    return np.asarray(X[:1]).dtype == np.float32


class Memo:
    """A cache of work that the next batch of targets can reuse.

    `size` is the bytes that all its entries would take. If that is too many, it keeps none.
    """

    def __init__(self, size: float) -> None:
        self._keeps = size <= KEPT_BYTES
        self._values: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return len(self._values)

    def get(self, key: Hashable, make: Callable[..., T], *arguments: Any) -> T:
        if key in self._values:
            return self._values[key]
        value = make(*arguments)
        if self._keeps:
            self._values[key] = value
        return value
