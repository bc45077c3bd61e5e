"""The proximal Newton steps of `logistic`, for as long as one Hessian and working set serve.

The coefficients are one vector, with all the outputs of a term side by side.
"""

import math
from typing import NamedTuple

import numpy as np

from refold.data.types import Floats, Ints, Mask
from refold.engine.compile import kernel, summing_kernel
from refold.shortcuts.glm.kernel import quick_exp
from refold.shortcuts.lasso.solver import Quadratic, State, dot, solve_again

# A row's curvature changes by at most the factor exp(d) when its linear predictor moves by d. So
# within log 2 of the Hessian's place a whole step lowers the objective, and needs no search.
_SAFE_MOVE, STALE_MOVE = math.log(2), 0.4
# Of the linear predictor. The error after a step is about the step times its ratio to the last.
# A long step says little about that ratio.
_SHORT_STEP, _LONG_STEP, _ERROR_LEFT = 5e-6, 5e-3, 5e-7
MOST_STEPS, _MOST_HALVINGS = 100, 30
_STEPS_IN_A_CALL = 16  # this bounds the wait after Ctrl-C
_BLOCK_ROWS = 1024  # their terms stay in the cache between the two products that read them


class Fit(NamedTuple):
    """The data, and what follows from the coefficients. The last four are of the latest try."""

    matrix: Floats  # (terms, rows)
    members: Floats  # (outputs, rows): 1 in the row's class
    weights: Floats
    coefficients: Floats
    linear: Floats  # (outputs, rows)
    tried: Floats  # likewise
    chances: Floats  # likewise
    curvatures: Floats  # likewise, and weighted
    pulls: Floats  # the negated gradient of the loss


class Minima(NamedTuple):
    """A path of penalties, and its tables, which are (coefficients, penalties) as in `Path`."""

    l1: Floats
    l2: Floats
    coefficients: Floats
    on_edge: Mask
    is_tied: Mask
    is_used: Mask  # whether each coefficient is ever on the edge


# The places in an array of progress: the penalties that are solved; the steps at the next, and the
# last one's length; how far the linear predictor has moved since the Hessian was made; and the sum
# of the rows' curvatures.
SOLVED, N_STEPS, _LENGTH, MOVED, INFORMATION = range(5)


@kernel
def take_steps(
    fit: Fit,
    minima: Minima,
    working: Ints,
    outside: Ints,
    hessian: Floats,
    quadratic: Quadratic,
    state: State,
    progress: Floats,
) -> bool:
    """Step along the path, and return whether a coefficient `outside` the set should now move.

    The `hessian` is divided by the sum of its curvatures. `quadratic` and `state` are room for the
    solver. After a failure, the number of steps is `MOST_STEPS`.
    """
    solved, n_steps, last_length = int(progress[SOLVED]), int(progress[N_STEPS]), progress[_LENGTH]
    moved, information = progress[MOVED], progress[INFORMATION]
    now, step, is_pulled = np.empty(len(working)), np.empty(len(working)), False
    for _ in range(_STEPS_IN_A_CALL):
        l1, l2 = minima.l1[solved], minima.l2[solved]
        for i, place in enumerate(working):
            now[i] = state.coefficients[i] = fit.coefficients[place]
        for i, place in enumerate(working):  # an old Hessian is mostly out by a common factor
            quadratic.target[i] = fit.pulls[place] + information * dot(hessian, i, now)
            for j in range(len(working)):
                quadratic.matrix[i, j] = information * hessian[i, j]
        found, on_edge, is_tied = solve_again(quadratic, state, l1, l2)
        square = 0.0
        for i in range(len(working)):
            step[i] = found[i] - now[i]
        for i in range(len(working)):
            square += step[i] * dot(hessian, i, step)
        length = math.sqrt(abs(square))
        if length <= _SHORT_STEP or length**2 <= _ERROR_LEFT * min(last_length, _LONG_STEP):
            for i in range(len(working)):
                if on_edge[i]:
                    minima.coefficients[working[i], solved] = found[i]
                    minima.on_edge[working[i], solved] = minima.is_used[working[i]] = True
            minima.is_tied[solved] = is_tied
            solved, n_steps, last_length = solved + 1, 0, 0.0
        else:
            move = np.nan
            if np.isfinite(length):
                room = _SAFE_MOVE - moved
                move, information = _take(fit, working, step, quadratic.n_free, l1, l2, room)
            n_steps = MOST_STEPS if np.isnan(move) else n_steps + 1
            moved, last_length = moved + move, length
        if solved == len(minima.l1) or n_steps == MOST_STEPS:
            break
        for place in outside:
            is_pulled |= not abs(fit.pulls[place]) < minima.l1[solved]
        if is_pulled or moved > STALE_MOVE:
            break
    progress[SOLVED], progress[N_STEPS], progress[_LENGTH] = solved, n_steps, last_length
    progress[MOVED], progress[INFORMATION] = moved, information
    return is_pulled


@kernel
def _take(
    fit: Fit, working: Ints, step: Floats, n_free: int, l1: float, l2: float, safe_move: float
) -> tuple[float, float]:
    """Move by the step, halved until the objective falls. The move is NaN if it never does."""
    before = np.nan
    for _ in range(_MOST_HALVINGS):
        move, information = try_step(fit, working, step)
        is_good = move <= safe_move
        if not is_good:
            before = _loss(fit, fit.linear) if np.isnan(before) else before
            rise = _loss(fit, fit.tried) - before
            for i in range(n_free, len(working)):
                old = fit.coefficients[working[i]]
                rise += l1 * (abs(old + step[i]) - abs(old)) + l2 * step[i] * (old + step[i] / 2)
            is_good = rise < 0
        if is_good:
            for i, place in enumerate(working):
                fit.coefficients[place] += step[i]
            for output in range(len(fit.linear)):
                for row in range(len(fit.weights)):
                    fit.linear[output, row] = fit.tried[output, row]
            return move, information
        for i in range(len(step)):
            step[i] /= 2
    return np.nan, np.nan


@summing_kernel
def try_step(fit: Fit, working: Ints, step: Floats) -> tuple[float, float]:
    """Fill in what the fit would have after this step of some coefficients, in one pass.

    Returns the most that a row's linear predictor moves, and the sum of the curvatures.
    """
    (n_outputs, n_rows), information = fit.members.shape, 0.0
    size = min(n_rows, _BLOCK_ROWS)
    room, moves = np.empty((n_outputs, size)), np.zeros(size)
    for place in range(len(fit.pulls)):
        fit.pulls[place] = 0
    for start in range(0, n_rows, _BLOCK_ROWS):
        stop = min(start + _BLOCK_ROWS, n_rows)
        count, weights = stop - start, fit.weights[start:stop]
        for output in range(n_outputs):
            for row in range(count):
                room[output, row] = 0
        for i, place in enumerate(working):
            times = step[i]
            if times != 0:
                values, change = fit.matrix[place // n_outputs, start:stop], room[place % n_outputs]
                for row in range(count):
                    change[row] += times * values[row]
        _raise_moves(room, count, moves)
        for output in range(n_outputs):
            linear, tried = fit.linear[output, start:stop], fit.tried[output, start:stop]
            for row in range(count):
                tried[row] = linear[row] + room[output, row]
        _set_chances(fit.tried, fit.chances, start, stop)
        for output in range(n_outputs):
            members, chances = fit.members[output, start:stop], fit.chances[output, start:stop]
            curvatures = fit.curvatures[output, start:stop]
            for row in range(count):
                room[output, row] = (members[row] - chances[row]) * weights[row]
                curvatures[row] = weights[row] * chances[row] * (1 - chances[row])
                information += curvatures[row]
        for term in range(len(fit.matrix)):
            values = fit.matrix[term, start:stop]
            for output in range(n_outputs):
                pull = 0.0
                for row in range(count):
                    pull += values[row] * room[output, row]
                fit.pulls[term * n_outputs + output] += pull
    move = 0.0
    for row in range(size):
        move = max(move, moves[row])
    return move, information


@summing_kernel
def _raise_moves(changes: Floats, count: int, moves: Floats) -> None:
    """Raise each of `moves` to a row's change in the log odds or, with more classes, to twice the
    largest. A maximum for each place in the block vectorises, where one for them all would not."""
    for output in range(len(changes)):
        for other in range(output):
            for row in range(count):
                moves[row] = max(moves[row], 2 * abs(changes[output, row] - changes[other, row]))
    for row in range(count if len(changes) == 1 else 0):
        moves[row] = max(moves[row], abs(changes[0, row]))


@summing_kernel
def _set_chances(linear: Floats, chances: Floats, start: int, stop: int) -> None:
    """Those of some rows. A lone output is the log odds of the second class."""
    count, is_lone = stop - start, len(linear) == 1
    highest, totals = np.empty(count), np.empty(count)
    for row in range(count):
        highest[row], totals[row] = 0.0 if is_lone else -np.inf, is_lone
    for output in range(0 if is_lone else len(linear)):
        values = linear[output, start:stop]
        for row in range(count):
            highest[row] = values[row] if values[row] > highest[row] else highest[row]
    for output in range(len(linear)):
        values, odds = linear[output, start:stop], chances[output, start:stop]
        for row in range(count):
            odds[row] = quick_exp(values[row] - highest[row])
            totals[row] += odds[row]
    for output in range(len(linear)):
        odds = chances[output, start:stop]
        for row in range(count):
            odds[row] /= totals[row]


@summing_kernel
def _loss(fit: Fit, linear: Floats) -> float:
    """The negative log-likelihood of these linear predictors."""
    loss, is_lone = 0.0, len(linear) == 1
    for row in range(len(fit.weights)):
        highest, own = 0.0 if is_lone else -np.inf, 0.0
        for output in range(len(linear)):
            highest = max(highest, linear[output, row])
            own += fit.members[output, row] * linear[output, row]
        total = math.exp(-highest) if is_lone else 0.0
        for output in range(len(linear)):
            total += math.exp(linear[output, row] - highest)
        loss += fit.weights[row] * (highest - own + math.log(total))
    return loss
