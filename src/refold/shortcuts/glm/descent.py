"""The steps that a batch of fits takes under one shared Hessian.

Each fit corrects that Hessian from its own last few steps, by the limited-memory BFGS update
(Nocedal and Wright, 2006, section 7.2). `descend` is written in whole arrays, so that it runs as
one compiled call for a compiled objective, and in NumPy for any other.
"""

from typing import Any, NamedTuple

import numpy as np

from refold.data.types import Floats, Ints, Mask
from refold.engine.compile import in_numpy, kernel
from refold.shortcuts.glm.kernel import loss_gradients

MEMORY = 8  # steps
# Distances are root mean squares of the change in the linear predictor, weighted by curvature.
_LONGEST_STEP = 2.0
_FASTEST_RATE = 0.03  # no step is trusted to leave less than this share of its length to go


class Descent(NamedTuple):
    """Where some fits are, and how they got there. The fits lie along each array's last axis."""

    fits: Ints
    points: Floats
    gradients: Floats
    inverses: Floats  # the diagonal of the Hessian's inverse, where no root stands for it
    steps: Floats  # the last `MEMORY` of them, in a ring
    changes: Floats  # that they made to the gradients
    gains: Floats  # 1 / the product of each step and its change, or 0 if that is not positive
    scales: Floats  # of the inverse, as the last step found it
    lengths: Floats  # of the last steps
    shares: Floats  # of the next steps that will be tried

    @classmethod
    def of(cls, fits: Ints, points: Floats, gradients: Floats, inverses: Floats) -> "Descent":
        past: Any = *np.empty((2, MEMORY, *points.shape)), np.empty((MEMORY, len(fits)))
        numbers: Any = np.array([[1.0], [0.0], [1.0]]).repeat(len(fits), axis=1)
        return cls(fits, points, np.ascontiguousarray(gradients), inverses, *past, *numbers)


@kernel
def descend(
    loss: Any,
    root: Floats,
    state: Descent,
    is_near: Mask,
    is_going: Mask,
    n_past: int,
    most: int,
    information: float,
    tolerance: float,
    sure_steps: float,
    sure_distance: float,
) -> int:
    """Take up to `most` steps in place, after `n_past` earlier ones, and return their number.

    A fit stops going when it `is_near` its optimum, or has run off. They all pause once they have
    taken the steps, and gone the distance, within which the Hessian is sure to serve.
    """
    points, gradients, gone = state.points, state.gradients, 0.0

    def solved(sides):  # type: ignore[no-untyped-def]
        found = sides * state.inverses
        if len(root):
            dense = found[: len(root)]
            dense += np.dot(root.T, np.dot(root, sides[: len(root)]))
        return found

    for count in range(most):
        now = n_past + count
        oldest, sides, parts = max(now - MEMORY, 0), -gradients, np.empty(state.gains.shape)
        for past in range(now - 1, oldest - 1, -1):  # the two-loop recursion
            at = past % MEMORY
            np.multiply(_dots(state.steps[at], sides), state.gains[at], parts[at])
            _add(sides, state.changes[at], -parts[at])
        steps = solved(sides)
        steps *= state.scales
        for past in range(oldest, now):
            at = past % MEMORY
            _add(
                steps,
                state.steps[at],
                parts[at] - _dots(state.changes[at], steps) * state.gains[at],
            )

        slopes = _dots(steps, gradients)
        lengths = np.sqrt(np.abs(slopes) / information)
        rates = np.fmin(np.maximum(lengths / state.lengths, _FASTEST_RATE), 1.0)
        ends = is_going & (lengths * rates < tolerance)
        taken = np.maximum(state.shares * np.minimum(_LONGEST_STEP / lengths, 1.0), ends)
        tried = points + steps * taken
        _put(points, ends, tried)
        is_near |= ends
        is_going &= np.isfinite(lengths) & ~ends
        places = is_going.nonzero()[0]
        if not len(places):
            return count
        found = _gradients(loss, tried, state.fits, places)
        # The loss is convex, so its slope along a step shows whether the step went too far.
        is_good = is_going & (_dots(steps, found) <= -0.8 * slopes)
        _put(found, ~is_good, gradients)
        step, change = state.steps[now % MEMORY], state.changes[now % MEMORY]
        np.multiply(steps, taken * is_good, step)
        np.subtract(found, gradients, change)
        _put(points, is_good, tried)
        _put(gradients, is_good, found)

        products = _dots(step, change)
        is_curved = products > 0
        np.divide(is_curved, np.fmax(products, 1e-300), state.gains[now % MEMORY])
        scales = np.fmin(np.fmax(products / _dots(change, solved(change)), 1e-3), 1e3)
        np.add(state.scales, is_curved * (scales - state.scales), state.scales)
        np.fmax(state.shares / 3, is_good, state.shares)
        np.positive(lengths, state.lengths)
        gone += lengths[places].sum() / len(places)
        if count + 1 >= sure_steps and gone >= sure_distance:
            return count + 1
    return most


@in_numpy(lambda first, second: np.einsum("ij,ij->j", first, second))
def _dots(first: Floats, second: Floats) -> Floats:
    """The product of each column with the same column of the other."""
    found = np.zeros(first.shape[1])
    for row in range(len(first)):
        for fit in range(len(found)):
            found[fit] += first[row, fit] * second[row, fit]
    return found


@in_numpy(lambda out, values, factors: np.add(out, values * factors, out))
def _add(out: Floats, values: Floats, factors: Floats) -> None:
    """Add a multiple of each column."""
    for row in range(len(out)):
        for fit in range(len(factors)):
            out[row, fit] += values[row, fit] * factors[fit]


@in_numpy(lambda out, is_put, values: np.copyto(out, values, where=is_put))
def _put(out: Floats, is_put: Mask, values: Floats) -> None:
    """Copy the marked columns."""
    for row in range(len(out)):
        for fit in range(len(is_put)):
            out[row, fit] = values[row, fit] if is_put[fit] else out[row, fit]


def _plain_gradients(loss: Any, points: Floats, chosen: Ints, places: Ints) -> Floats:
    objective, fits = loss
    if len(places) == len(chosen):
        return objective.gradients(points, fits, chosen)
    found = np.zeros(points.shape)
    found[:, places] = objective.gradients(points[:, places], fits, chosen[places])
    return found


@in_numpy(_plain_gradients)
def _gradients(loss: Any, points: Floats, chosen: Ints, places: Ints) -> Floats:
    return loss_gradients(loss, points, chosen, places)
