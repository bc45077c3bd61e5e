"""What StandardScaler does in a split, for the shortcuts that work from the split's moments."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from refold.data.types import Floats
from refold.shortcuts.contract import Declined
from refold.shortcuts.iterative import Scaling, read_scaler

_EPSILON = np.finfo(float).eps


def common_scaling(candidates: Iterable[Any]) -> Scaling:
    """The scaling before the last step, which must be the same for all."""
    scalings = {read_scaler(candidate)[1] for candidate in candidates}
    if len(scalings) > 1:
        raise Declined("the candidates scale their columns in different ways")
    return scalings.pop()


def scaler_variances(means: Floats, variances: Floats, count: float) -> Floats:
    """The squares of its divisors. It leaves alone a column whose spread could be rounding."""
    is_constant = variances <= count * _EPSILON * variances + (count * _EPSILON * means) ** 2
    return np.where(is_constant, 1.0, variances)
