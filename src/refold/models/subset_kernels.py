"""Branch and bound over subsets: each step takes one free variable in, or drops it.

A node sees the least-squares problem from two sides, each a matrix with a row for every column of
X and a last row for y. The forward side starts as R' and the backward side as R⁻¹, where X = QR.
Taking a column in projects its row out of the forward side; dropping it does the same on the
backward side. Either way the RSS changes by (row · y)² / (row · row), and no cross-product matrix
squares the condition number.

Given a diagonal D with X'X - D positive semidefinite, taking a set in gains at most the sum of
(row · y)² / D on the forward side, and dropping one costs at least the sum of (row · y)² D on the
backward side. Dropping a set also costs at least what any one of its members does.
"""

from typing import NamedTuple

import numpy as np

from refold.data.types import Floats, Ints, Mask
from refold.engine.compile import kernel, summing_kernel

TIE = 1e-10  # scores closer than this, relatively, are equal
SPANNED = 1e-22  # a unit column whose squared residual is smaller adds nothing
FREE, IN, OUT = 0, 1, 2


class Scoring(NamedTuple):
    """A subset of rank k scores `scale[k] * max(RSS, floor) + shift[k]`. Less is better."""

    scale: Floats
    shift: Floats
    floor: float


class Problem(NamedTuple):
    starts: Ints  # variable v has the columns starts[v]:starts[v + 1]
    least_rank: Ints  # that each variable adds, if it adds any
    diagonal: Floats
    rounding: float  # how far the backward side may overstate the root of an RSS
    scoring: Scoring


class Side(NamedTuple):
    """A copy for each level of the stack, where the level is the number of variables taken in."""

    rows: Floats
    squares: Floats  # row · row
    products: Floats  # row · y


class Stack(NamedTuple):
    forward: Side
    backward: Side
    states: Ints  # FREE, IN or OUT for each variable
    branches: Ints  # the variable that the next level took in
    ranks: Ints
    copies: Ints  # a level shares its parent's backward side until it drops something
    floors: Floats  # the RSS with every free variable in


class Best(NamedTuple):
    """The best subset found of each size. The score is infinite where there is none."""

    scores: Floats
    rss: Floats
    ranks: Ints
    members: Mask


@summing_kernel
def _project(side: Side, source: int, target: int, pivot: int, live: Ints) -> float:
    """Project the pivot's row out of the live rows, y first. Returns the change in the RSS."""
    rows, squares, products = side
    inverse = 1 / squares[source, pivot] if squares[source, pivot] > SPANNED else 0.0
    change = products[source, pivot] ** 2 * inverse
    direction, y = rows[source, pivot], rows[target, -1]
    for row in live:
        old, new = rows[source, row], rows[target, row]
        overlap = square = product = 0.0
        for k in range(len(y)):
            overlap += old[k] * direction[k]
        if source == target:  # apart, or the vectoriser's test for overlap would fail
            for k in range(len(y)):
                new[k] -= overlap * inverse * direction[k]
        else:
            for k in range(len(y)):
                new[k] = old[k] - overlap * inverse * direction[k]
        for k in range(len(y)):
            square += new[k] * new[k]
            product += new[k] * y[k]
        squares[target, row], products[target, row] = square, product
    return change


@kernel
def decide(
    side: Side, source: int, target: int, variable: int, states: Ints, starts: Ints
) -> tuple[float, int]:
    """Project a variable out of y and the free ones. Returns the changes in RSS and rank."""
    live, count = np.empty(starts[-1] + 1, np.int64), 1
    live[0] = starts[-1]
    for other in range(len(states)):
        for column in range(starts[other], starts[other + 1] if states[other] == FREE else 0):
            live[count] = column
            count += 1
    for column in range(starts[variable], starts[variable + 1]):
        live[count] = column
        count += 1
    change, rank = 0.0, 0
    for _ in range(starts[variable], starts[variable + 1]):
        count -= 1
        rank += side.squares[source, live[count]] > SPANNED
        change += _project(side, source, target, live[count], live[:count])
        source = target
    return change, rank


@kernel
def _insert(values: Floats, row: int, count: int, value: float) -> None:
    while count > 0 and values[row, count - 1] > value:
        values[row, count] = values[row, count - 1]
        count -= 1
    values[row, count] = value


@kernel
def _survey(problem: Problem, stack: Stack, level: int, ranked: Floats) -> tuple[int, float]:
    """Sort what the free variables could do, and choose the weightiest to branch on.

    The rows of `ranked` rise: minus the bound on gain, the cost alone, the additive bound on cost,
    and the rank. Returns the number of free variables and the most that any one can gain.
    """
    starts, diagonal, copy = problem.starts, problem.diagonal, stack.copies[level]
    free, top, best_gain = 0, -1.0, 0.0
    for variable in range(len(starts) - 1):
        if stack.states[level, variable] != FREE:
            continue
        gain = cost = most_gain = least_cost = 0.0
        for j in range(starts[variable], starts[variable + 1]):
            ahead = stack.forward.products[level, j] ** 2
            behind = stack.backward.products[copy, j] ** 2
            gain += ahead / max(stack.forward.squares[level, j], SPANNED)
            cost = max(cost, behind / max(stack.backward.squares[copy, j], SPANNED))
            most_gain += ahead / diagonal[j]
            least_cost += behind * diagonal[j]
        cost = max(cost, least_cost)
        is_single = starts[variable + 1] == starts[variable] + 1
        best_gain = max(best_gain, gain if is_single else most_gain)
        _insert(ranked, 0, free, -most_gain)
        _insert(ranked, 1, free, cost)
        _insert(ranked, 2, free, least_cost)
        _insert(ranked, 3, free, problem.least_rank[variable])
        free += 1
        if gain + cost > top:  # the margin gives a tie to the earlier variable
            top, stack.branches[level] = (gain + cost) * (1 + 1e-6), variable
    return free, best_gain


@kernel
def _is_promising(
    problem: Problem, stack: Stack, level: int, to_beat: Floats, ranked: Floats
) -> bool:
    """Whether taking in some number of the free variables might beat the score for that size."""
    free, best_gain = _survey(problem, stack, level, ranked)
    for position in range(1, free):
        ranked[2, position] += ranked[2, position - 1]
    (scale, shift, floor), rank = problem.scoring, stack.ranks[level]
    ahead = rss = stack.forward.squares[level, -1] * (1 - 1e-14)  # allows for cancellation
    for added in range(1, min(free + 1, len(to_beat) - level)):
        rank += int(ranked[3, added - 1])
        if rank >= len(scale):
            break
        behind, dropped = stack.floors[level], free - added
        if dropped:
            behind += max(ranked[1, dropped - 1], ranked[2, dropped - 1])
        bound = max(behind - 2 * problem.rounding * np.sqrt(behind), floor)
        ahead += ranked[0, added - 1]
        bound = max(bound, ahead, rss - best_gain if added == 1 else 0.0)
        if scale[rank] * bound + shift[rank] < to_beat[level + added] * (1 - TIE):
            return True
    return False


@kernel
def _score(scoring: Scoring, rss: float, rank: int) -> float:
    if rank >= len(scoring.scale):
        return np.inf
    return scoring.scale[rank] * max(rss, scoring.floor) + scoring.shift[rank]


@kernel
def record(scoring: Scoring, best: Best, size: int, rss: float, rank: int, states: Ints) -> None:
    score = _score(scoring, rss, rank)
    if score < best.scores[size] * (1 - TIE):
        best.scores[size], best.rss[size], best.ranks[size] = score, rss, rank
        for variable in range(len(states)):
            best.members[size, variable] = states[variable] == IN


@kernel
def next_step(
    scoring: Scoring, side: Side, states: Ints, starts: Ints, rss: float, rank: int, sign: int
) -> int:
    """The free variable that is best to take in (`sign` 1) or to drop (-1), or -1 if none is."""
    chosen, lowest = -1, np.inf
    for position in range(len(states)):
        variable = position if sign > 0 else len(states) - 1 - position  # ties keep the earlier
        if states[variable] == FREE:
            change, moved = decide(side, 0, 1, variable, states[:0], starts)
            after = side.squares[1, -1] if sign > 0 else rss + change
            score = _score(scoring, after, rank + sign * moved)
            if moved and score < lowest * (1 - TIE):
                chosen, lowest = variable, score
    return chosen


@kernel
def explore(
    problem: Problem, stack: Stack, level: int, best: Best, every_size: bool, nodes: int
) -> int:
    """Visit up to `nodes` nodes. Returns the level to go on from, or -1 once all is proved."""
    forward, backward, states, branches, ranks, copies, floors = stack
    ranked = np.empty((4, states.shape[1]))
    to_beat = best.scores if every_size else np.empty(len(best.scores))
    for _ in range(nodes):
        if not every_size:
            to_beat.fill(best.scores.min())
        if _is_promising(problem, stack, level, to_beat, ranked):
            branch = branches[level]
            for variable in range(states.shape[1]):
                states[level + 1, variable] = states[level, variable]
            states[level, branch], states[level + 1, branch] = OUT, IN
            rank = decide(forward, level, level + 1, branch, states[level], problem.starts)[1]
            level += 1
            ranks[level] = ranks[level - 1] + rank
            copies[level], floors[level] = copies[level - 1], floors[level - 1]
            if rank:  # a variable that adds nothing belongs in no subset
                rss = forward.squares[level, -1]
                record(problem.scoring, best, level, rss, ranks[level], states[level])
                continue
        level -= 1
        if level < 0:
            break
        branch, source = branches[level], copies[level]
        floors[level] += decide(backward, source, level, branch, states[level], problem.starts)[0]
        copies[level] = level
    return level
