"""Outputs of a fit that turn back near the estimate, as abs(coefficient) does at 0.

No replicate lies past the turn, so an interval from the replicates stops short of it even where
the turn is plausible. Whether it is, only the signed combination of coefficients can tell.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refold.data.types import Floats
from refold.inference.coefficient import model_interval
from refold.inference.interval_inputs import IntervalInputs
from refold.models.coefficients.parameters import coefficients
from refold.procedures.estimation.full_fit import FullFit


@dataclass(frozen=True, eq=False)
class Turn:
    """The index at which an output turns back, its value there, and the bootstrap of the index."""

    index: float
    value: float
    index_inputs: IntervalInputs

    def is_plausible(self, tail: float) -> bool:
        low, high = model_interval(self.index_inputs, tail).shifted(self.index_inputs.offset).limits
        return low <= self.index <= high


def indices_of(fit: FullFit, outputs: Sequence[int]) -> Callable[[Any], Floats]:
    """The statistic that gives these outputs' indices: their change from `fit`, to first order."""
    assert fit.readout is not None

    def reported(model: Any) -> Floats:
        return np.array(list(coefficients(model, fit.data.X).values()))

    # Reported coefficients keep their meaning from fit to fit, which whitened ones do not.
    gradients = fit.readout.directions[list(outputs)].reshape(len(outputs), -1)
    of_reported = replace(fit.readout, is_coefficients=True).directions
    weights = np.linalg.lstsq(of_reported.reshape(len(of_reported), -1).T, gradients.T)[0]
    start = reported(fit.model)
    return lambda model: (reported(model) - start) @ weights
