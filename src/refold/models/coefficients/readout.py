"""What is read off a fit, seen as a function of the fit's coefficients.

To first order any such output is one combination of coefficients. So it rests on the rows that
this combination rests on, and is lost or runs off to infinity when that combination does.
"""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from refold.data.types import Floats, Mask
from refold.inference.curve import FAR, limit_of
from refold.models.coefficients.likelihood import Separation
from refold.models.coefficients.parameters import last_step, parameters, with_parameters
from refold.models.coefficients.whitened import WhitenedDesign
from refold.models.families import family_of

_DIFFERENCE = 1e-4  # in standard errors: the errors of rounding and of curvature are both small
_MODERATE = 3.0  # on the scale of the link, where a probability still responds to a change


@dataclass(frozen=True, eq=False)
class Readout:
    """The outputs of a fit as functions of its coefficients.

    A *step* is a change in the whitened coefficients, class after class if there are over two.
    """

    fitted: Any
    read: Callable[[Any], Floats]
    design: Floats
    whitened: WhitenedDesign
    scale: float  # a step of about one standard error
    is_coefficients: bool = False  # the outputs are the coefficients themselves

    @cached_property
    def _parameters(self) -> Floats:
        return parameters(self.fitted)

    @cached_property
    def point(self) -> Floats:
        """The fit's whitened coefficients."""
        return self.whiten(self._parameters)

    def whiten(self, values: Floats) -> Floats:
        """Some `parameters`, or a change in them, as whitened coefficients."""
        linear = values @ self.design.T * np.sqrt(self.whitened.weights)
        return (linear @ self.whitened.rows.T).ravel()

    @cached_property
    def values(self) -> Floats:
        return self.read(self.fitted)

    def moved(self, step: Floats) -> Any:
        """A copy of the fit, with its coefficients moved by a step."""
        change = step.reshape(len(self._parameters), -1) @ self.whitened.to_parameters.T
        return with_parameters(self.fitted, self._parameters + change)

    def along(self, steps: Floats) -> Floats:
        """The outputs after each step, as (steps, outputs); NaN where they are undefined."""
        found = np.full((len(steps), len(self.values)), np.nan)
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            for number, step in enumerate(steps):
                with suppress(ArithmeticError, ValueError):
                    found[number] = self.read(self.moved(step))
        return found

    @cached_property
    def directions(self) -> Floats:
        """Each output's gradient, as (outputs, classes, coordinates), or 0 if it has none."""
        n_classes, to_parameters = len(self._parameters), self.whitened.to_parameters
        if self.is_coefficients:
            last = last_step(self.fitted)
            if family_of(last).has_basis:
                to_parameters = last.basis_.reported(to_parameters.T).T
            gradients: Any = np.kron(np.eye(n_classes), to_parameters)
        else:
            size = _DIFFERENCE * self.scale
            steps = size * np.eye(n_classes * len(self.whitened.rows))
            with np.errstate(invalid="ignore"):
                up, down = self.along(steps) - self.values, self.along(-steps) - self.values
                # At a peak or a jump, the two sides do not mirror each other.
                is_smooth = np.abs(up + down).max(axis=0) < 0.1 * np.abs(up - down).max(axis=0)
                gradients = np.where(is_smooth, up - down, 0).T / (2 * size)
        return gradients.reshape(len(gradients), n_classes, -1)

    @cached_property
    def is_linear(self) -> Mask:
        """For each output, whether its gradient holds for steps of many standard errors."""
        gradients = self.directions.reshape(len(self.directions), -1)
        if self.is_coefficients:
            return np.ones(len(gradients), bool)
        # One step alone can by chance be almost at right angles to a gradient, and show no bend.
        steps = 10 * self.scale * np.random.default_rng(0).normal(size=(4, gradients.shape[1]))
        steps = np.vstack([steps, -steps])
        missed = np.abs(self.along(steps) - self.values - steps @ gradients.T).max(axis=0)
        return missed <= 1e-4 * self.scale * np.linalg.norm(gradients, axis=1)

    def follows_index(self, output: int) -> bool:
        """Whether an output responds only to the part of a long step that is along its gradient.

        An odds ratio does, and a ratio of coefficients or a difference of risks does not.
        """
        if self.is_linear[output]:
            return True
        gradient = self.directions[output].ravel()
        size = np.linalg.norm(gradient)
        step = 3 * self.scale * np.random.default_rng(0).normal(size=len(gradient))
        step += gradient / size * (self.scale - gradient @ step / size)
        moved, straight = self.along(np.array([step, gradient / size * self.scale]))[:, output]
        return bool(abs(moved - straight) <= 1e-4 * self.scale * size)

    def contrast(self, output: int) -> Floats:
        """An output's direction, less the part common to all classes, which changes no fit."""
        direction = self.directions[output]
        return (direction - direction.mean(axis=0) * (len(direction) > 1)).ravel()

    def moderated(self, separation: Separation) -> "Readout":
        """The same fit with the coefficients that run off held back to a moderate size."""
        runaway = separation.free.T @ (separation.free @ self.point)
        size = np.abs(runaway.reshape(len(self._parameters), -1) @ self.whitened.unweighted()).max()
        return replace(self, fitted=self.moved(runaway * (_MODERATE / max(size, _MODERATE) - 1)))

    def at_infinity(self, separation: Separation) -> tuple[Floats, Floats]:
        """Each output's value as the likelihood nears its bound, and its `Separation.sign`."""
        signs = np.array([separation.sign(self.contrast(j)) for j in range(len(self.values))])
        far = self.along(np.outer(FAR, separation.step))
        limits = np.where(np.isnan(signs), np.nan, limit_of(self.values, far, signs))
        return np.where(signs == 0, self.values, limits), signs
