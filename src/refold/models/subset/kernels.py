"""Branch and bound over subsets: each step takes one free variable in, or drops it.

A node sees the regression from two sides, each a matrix with a row for every column of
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
from refold.engine.compile import inlined_kernel, kernel, summing_kernel

TIE = 1e-10  # scores closer than this, relatively, are equal
SPANNED = 1e-22  # a unit column whose squared residual is smaller adds nothing
FREE, IN, OUT = 0, 1, 2


class Scoring(NamedTuple):
    """A criterion as a function of the RSS and the rank k, of which less is better.

    The score is `scale[k] * max(RSS, floor) + shift[k]`.
    """

    scale: Floats
    shift: Floats
    floor: float


class Bounds(NamedTuple):
    """What the bounds need that is the same at every node."""

    starts: Ints  # variable v has the columns starts[v]:starts[v + 1]
    least_rank: Ints  # that each variable adds, if it adds any
    diagonal: Floats  # the D of the module's docstring
    rounding: float  # how far the backward side may overstate the root of an RSS
    scoring: Scoring


class SearchSide(NamedTuple):
    """The forward or the backward side, with a copy for each level of the stack."""

    rows: Floats
    squares: Floats  # row · row
    products: Floats  # row · y


class NodeStack(NamedTuple):
    """The nodes from the root to the current one. A node's level is how many variables are in."""

    forward: SearchSide
    backward: SearchSide
    states: Ints  # FREE, IN or OUT for each variable
    branches: Ints  # the variable that the next level took in; -1 if another stack will drop it
    ranks: Ints
    copies: Ints  # a level shares its parent's backward side until it drops something
    floors: Floats  # the RSS with every free variable in


class BestBySize(NamedTuple):
    """The best subset found of each size. The score is infinite where there is none."""

    scores: Floats
    rss: Floats
    ranks: Ints
    members: Mask


@summing_kernel
def _project(
    side: SearchSide, source: int, target: int, pivot: int, live: Ints, count: int
) -> float:
    """Project the pivot's row out of the live rows, y first. Returns the change in the RSS."""
    rows, squares, products = side  # indexed in full, since slices would cost more than the sums
    inverse = 1 / squares[source, pivot] if squares[source, pivot] > SPANNED else 0.0
    change, y = products[source, pivot] ** 2 * inverse, live[0]
    for position in range(count):
        row, overlap = live[position], 0.0
        for k in range(rows.shape[2]):
            overlap += rows[source, row, k] * rows[source, pivot, k]
        products[target, row] = overlap * inverse
    for position in range(count):
        row = live[position]
        share, square, product = products[target, row], 0.0, 0.0
        if source == target:  # a loop of its own, or the compiler would not vectorise it
            for k in range(rows.shape[2]):
                rows[target, row, k] = new = rows[target, row, k] - share * rows[target, pivot, k]
                square, product = square + new * new, product + new * rows[target, y, k]
        else:
            for k in range(rows.shape[2]):
                rows[target, row, k] = new = rows[source, row, k] - share * rows[source, pivot, k]
                square, product = square + new * new, product + new * rows[target, y, k]
        squares[target, row], products[target, row] = square, product
    return change


@kernel
def decide(
    side: SearchSide, source: int, target: int, variable: int, states: Ints, starts: Ints
) -> tuple[float, int]:
    """Project a variable out of y and the free ones. Returns the changes in RSS and rank."""
    live, count = np.empty(starts[-1] + 1, np.uint64), np.int64(1)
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
        change += _project(side, source, target, live[count], live, count)
        source = target
    return change, rank


@inlined_kernel
def _in_order(a: float, b: float) -> tuple[float, float]:
    """The lesser and the greater. `min` and `max` would also look for NaN, which is slower."""
    return (a if a < b else b), (a if a > b else b)


@inlined_kernel
def _insert(ranked: Floats, count: int, a: float, b: float, c: float, d: float) -> None:
    """Add a value to each of four sorted rows, with no branch to mispredict."""
    for k in range(count):
        ranked[0, k], a = _in_order(ranked[0, k], a)
        ranked[1, k], b = _in_order(ranked[1, k], b)
        ranked[2, k], c = _in_order(ranked[2, k], c)
        ranked[3, k], d = _in_order(ranked[3, k], d)
    ranked[0, count], ranked[1, count], ranked[2, count], ranked[3, count] = a, b, c, d


@kernel
def _survey(
    bounds: Bounds,
    forward: SearchSide,
    backward: SearchSide,
    states: Ints,
    level: int,
    copy: int,
    ranked: Floats,
) -> tuple[int, int, float]:
    """Fill the rows of `ranked` with what each free variable could change, each row sorted.

    The rows are: minus the bound on its gain, the cost of dropping it alone, the additive bound on
    that cost, and its rank. Returns how many are free, the one to branch on, which changes the RSS
    most, and the most that any one can gain.
    """
    starts, least_rank, diagonal = bounds.starts, bounds.least_rank, bounds.diagonal
    free, branch, top, best_gain = np.int64(0), 0, -1.0, 0.0
    for variable in range(len(starts) - 1):
        if states[level, variable] != FREE:
            continue
        gain = cost = most_gain = least_cost = 0.0
        for j in range(starts[variable], starts[variable + 1]):
            ahead, behind = forward.products[level, j] ** 2, backward.products[copy, j] ** 2
            gain += ahead / max(forward.squares[level, j], SPANNED)
            cost = max(cost, behind / max(backward.squares[copy, j], SPANNED))
            most_gain += ahead / diagonal[j]
            least_cost += behind * diagonal[j]
        cost = max(cost, least_cost)
        is_single = starts[variable + 1] == starts[variable] + 1
        best_gain = max(best_gain, gain if is_single else most_gain)
        _insert(ranked, free, -most_gain, cost, least_cost, float(least_rank[variable]))
        free += 1
        if gain + cost > top:  # the margin gives a tie to the earlier variable
            top, branch = (gain + cost) * (1 + 1e-6), variable
    return int(free), branch, best_gain


@kernel
def _bound(
    ranked: Floats, free: int, rss: float, best_gain: float, least: float, rounding: float
) -> None:
    """Turn the first row of `ranked` into the least RSS with 1, 2, ... more variables in."""
    for position in range(1, free):
        ranked[2, position] += ranked[2, position - 1]
    ahead = rss = rss * (1 - 1e-14)  # allows for cancellation
    for position in range(free):
        ahead += ranked[0, position]
        last_dropped = free - position - 2
        behind = least
        if last_dropped >= 0:
            behind += max(ranked[1, last_dropped], ranked[2, last_dropped])
        ranked[0, position] = max(ahead, behind - 2 * rounding * np.sqrt(behind))
    ranked[0, 0] = max(ranked[0, 0], rss - best_gain)


@kernel
def _score(scoring: Scoring, rss: float, rank: int) -> float:
    """The score of a subset, which is infinite if its rank is too high to leave a residual."""
    k = min(rank, len(scoring.scale) - 1)
    score = scoring.scale[k] * max(rss, scoring.floor) + scoring.shift[k]
    return score if k == rank else np.inf


@kernel
def record(
    scoring: Scoring, best: BestBySize, size: int, rss: float, rank: int, states: Ints
) -> None:
    """Keep the variables that are in, if they beat the best subset of their size."""
    score = _score(scoring, rss, rank)
    if score < best.scores[size] * (1 - TIE):
        best.scores[size], best.rss[size], best.ranks[size] = score, rss, rank
        for variable in range(len(states)):
            best.members[size, variable] = states[variable] == IN


@kernel
def next_step(
    scoring: Scoring, side: SearchSide, states: Ints, starts: Ints, rss: float, rank: int, sign: int
) -> int:
    """The free variable that is best to take in (`sign` 1) or to drop (-1), or -1 if none is."""
    chosen, lowest, current = -1, np.inf, np.int64(0)  # a literal would compile `decide` twice
    for position in range(len(states)):
        variable = position if sign > 0 else len(states) - 1 - position  # ties keep the earlier
        if states[variable] == FREE:
            column = starts[variable]
            if starts[variable + 1] == column + 1 and side.squares[0, column] > SPANNED:
                # A plain difference loses digits, but shows that most columns cannot be the best.
                gain = side.products[0, column] ** 2 / side.squares[0, column]
                least = side.squares[0, -1] * (1 - TIE) - gain if sign > 0 else rss + gain
                if _score(scoring, least, rank + sign) >= lowest:
                    continue
            change, moved = decide(side, current, current + 1, variable, states[:0], starts)
            after = side.squares[1, -1] if sign > 0 else rss + change
            score = _score(scoring, after, rank + sign * moved)
            if moved and score < lowest * (1 - TIE):
                chosen, lowest = variable, score
    return chosen


@kernel
def explore(
    bounds: Bounds, stack: NodeStack, level: int, best: BestBySize, every_size: bool, nodes: int
) -> int:
    """Visit up to `nodes` nodes. Returns the level to go on from, or -1 once all is proved."""
    forward, backward, states, branches, ranks, copies, floors = stack
    starts, scoring, scores = bounds.starts, bounds.scoring, best.scores
    ranked, optimum = np.empty((4, states.shape[1])), np.inf
    for score in scores:
        optimum = min(optimum, score)
    for _ in range(nodes):
        copy, rss, rank = copies[level], forward.squares[level, -1], ranks[level]
        free, branch, gain = _survey(bounds, forward, backward, states, level, copy, ranked)
        _bound(ranked, free, rss, gain, floors[level], bounds.rounding)
        is_promising = False
        for position in range(min(free, len(scores) - level - 1)):
            rank += int(ranked[3, position])
            to_beat = scores[level + position + 1] if every_size else optimum
            is_promising |= _score(scoring, ranked[0, position], rank) < to_beat * (1 - TIE)
        if is_promising:  # take the variable in; its drop waits at this level
            for variable in range(states.shape[1]):
                states[level + 1, variable] = states[level, variable]
            states[level, branch], states[level + 1, branch], branches[level] = OUT, IN, branch
            added = decide(forward, level, level + 1, branch, states[level], starts)[1]
            ranks[level + 1] = ranks[level] + added
            copies[level + 1], floors[level + 1] = copy, floors[level]
            level += 1
            if added:  # a variable that adds nothing belongs in no subset
                rss = forward.squares[level, -1]
                record(scoring, best, level, rss, ranks[level], states[level])
                optimum = min(optimum, scores[level])
                continue
        level -= 1  # back to the last variable taken in, to drop it instead
        while level >= 0 and branches[level] < 0:
            level -= 1
        if level < 0:
            break
        copy, copies[level] = copies[level], level
        floors[level] += decide(backward, copy, level, branches[level], states[level], starts)[0]
    return level
