"""The minimum of a quadratic plus an elastic-net penalty, along a path of falling penalties.

The objective is ½ b'Gb - c'b + l1 Σ|b| + ½ l2 Σb². Once the active terms and their signs are known,
the minimum solves linear equations. So a Cholesky factor of those terms is kept up to date as they
come and go (Osborne, Presnell and Turlach, 2000), which is exact however correlated they are.
Where many change at once, coordinate descent goes first (Friedman, Hastie and Tibshirani, 2010).

Only the terms that pass the strong rule are watched (Tibshirani and others, 2012). The conditions
of optimality are then checked for all the rest.
"""

from typing import Any, NamedTuple

import numpy as np

from refold.data.types import Floats, Ints, Mask
from refold.engine.compile import inlined_kernel, summing_kernel
from refold.shortcuts.lasso.dual import dual_path

_ACCURACY = 1e-9  # of a gradient, as a share of the most that it could be
# A term depends on others if they leave no more than this share of its sum of squares. The factor
# is padded up to that, so any term that is near it is suspect.
COLLINEAR, _NEARLY_COLLINEAR = 1e-9, 1e-7
_MOST_FACTORED = 2048  # terms: 32 MB
_MOST_SWEEPS = 3000
# With fewer, updating the factor costs less than a dozen sweeps. A Gram matrix allows four times as
# many, since its products are made already.
_MANY_CHANGES = 48


class Quadratic(NamedTuple):
    """G and c themselves; or terms (terms, rows) and a target, whose cross-products they are."""

    matrix: Floats
    target: Floats
    is_gram: bool
    size: float  # the length of the target, which sets the scale of rounding
    n_free: int  # the leading terms, with no penalty; as rows, orthogonal to all else
    positive: bool  # whether penalised coefficients may not be negative


class Path(NamedTuple):
    """The minimum at each penalty. Both tables are (terms, penalties)."""

    terms: Ints  # those that are ever active or on the edge, rising, after any free ones
    coefficients: Floats  # NaN from the first penalty that could not be solved
    on_edge: Mask  # whether a term is active, or as strongly pulled as the active ones
    is_tied: Mask  # for each penalty, whether those terms may be collinear


class State(NamedTuple):
    """What the solver works in."""

    coefficients: Floats
    lengths: Floats  # of the terms
    probe: Floats  # the residuals or, for a Gram matrix, the negated coefficients
    bases: Floats  # 0 or, for a Gram matrix, c
    pulls: Floats  # the negated gradient, matrix @ probe + bases, when it was last computed
    is_watched: Mask
    is_factored: Mask
    # The rest describe the factor, and have a place for each of its terms.
    lower: Floats
    members: Ints
    signs: Floats  # that the coefficients must keep; 0 where there is no constraint
    sides: Floats  # their entries of c
    padding: Floats  # what the factor has on its diagonal beyond G: an earlier l2, or more
    work: Floats

    @classmethod
    def of(cls, quadratic: Quadratic, start: Floats | None = None) -> "State":
        n_terms, n_rows = quadratic.matrix.shape
        room = min(n_terms, n_rows * 3 // 2 + 16, _MOST_FACTORED)
        lengths, pulls = np.empty((2, n_terms))
        is_watched, is_factored = np.zeros((2, n_terms), dtype=bool)
        coefficients = np.zeros(n_terms) if start is None else start.copy()
        factor: Any = np.empty((room, room)), np.empty(room, np.int64), *np.empty((4, room))
        probe = np.empty(n_rows)
        bases = quadratic.target if quadratic.is_gram else np.zeros(n_terms)
        return cls(coefficients, lengths, probe, bases, pulls, is_watched, is_factored, *factor)


def solve_path(quadratic: Quadratic, l1: Floats, l2: Floats, start: Floats | None = None) -> Path:
    """Minimise at each pair of penalties, neither of which may rise along the path."""
    n_terms, state = len(quadratic.matrix), State.of(quadratic, start)
    room, coefficients = len(state.lower), state.coefficients
    has_dual = not quadratic.is_gram and room < min(n_terms, _MOST_FACTORED) and bool(l2[-1] > 0)
    # Most rows are never written, and so take no memory.
    table, on_edge = np.zeros((n_terms, len(l1))), np.zeros((n_terms, len(l1)), dtype=bool)
    is_tied, is_used = np.zeros(len(l1), dtype=bool), np.zeros(n_terms, dtype=bool)
    n_solved = _follow(quadratic, state, l1, l2, has_dual, table, on_edge, is_tied, is_used)
    if has_dual and n_solved < len(l1):
        matrix, target, left = quadratic.matrix, quadratic.target, slice(n_solved, None)
        for found in dual_path(
            matrix, target, l1[left], l2[left], coefficients, quadratic.positive
        ):
            active = np.flatnonzero(found)
            table[active, n_solved], on_edge[active, n_solved] = found[active], True
            is_used[active], n_solved = True, n_solved + 1
    is_used[: max(quadratic.n_free, 1)] = True
    terms = np.flatnonzero(is_used)
    table = table[terms]
    table[:, n_solved:] = np.nan
    return Path(terms, table, on_edge[terms], is_tied)


@inlined_kernel
def solve_again(
    quadratic: Quadratic, state: State, l1: float, l2: float
) -> tuple[Floats, Mask, bool]:
    """For kernels: the minimum of a Gram matrix that has changed, from the state's coefficients.

    It gives a `Path`'s coefficients, `on_edge` and `is_tied`, for all the terms at one penalty.
    """
    n_terms, penalties = len(state.pulls), np.empty((2, 1))
    penalties[0, 0], penalties[1, 0] = l1, l2
    for term in range(n_terms):
        state.is_watched[term] = state.is_factored[term] = False
    table, on_edge = np.zeros((n_terms, 1)), np.zeros((n_terms, 1), np.bool_)
    is_tied, is_used = np.zeros(1, np.bool_), np.zeros(n_terms, np.bool_)
    l1s, l2s, has_dual = penalties[0], penalties[1], not quadratic.is_gram
    if not _follow(quadratic, state, l1s, l2s, has_dual, table, on_edge, is_tied, is_used):
        table[0, 0] = np.nan
    return table[:, 0], is_used, is_tied[0]


@summing_kernel
def _follow(
    quadratic: Quadratic,
    state: State,
    l1s: Floats,
    l2s: Floats,
    has_dual: bool,
    table: Floats,
    on_edge: Mask,
    is_tied: Mask,
    is_used: Mask,
) -> int:
    """Fill in the path, and return the number of penalties that were solved.

    If it `has_dual` to take over, it stops once the factor is full.
    """
    matrix, coefficients, pulls = quadratic.matrix, state.coefficients, state.pulls
    lengths, is_watched, is_factored = state.lengths, state.is_watched, state.is_factored
    probe, bases, positive = state.probe, state.bases, quadratic.positive
    n_terms, n_rows = matrix.shape
    listed, cosines, direction = np.arange(n_terms), np.empty(n_terms), np.zeros(n_rows)
    _set_probe(quadratic, state, listed)
    for term in range(n_terms):
        square = matrix[term, term] if quadratic.is_gram else dot(matrix, term, matrix[term])
        lengths[term], cosines[term] = np.sqrt(max(square, 0.0)), np.inf
        pulls[term] = dot(matrix, term, probe) + bases[term]
    n_factored, visits, refinements, turned = 0, 0.0, np.zeros(1), 0.0
    margin = 10 * _ACCURACY * quadratic.size
    for step in range(len(l1s)):
        l1, l2, count = l1s[step], l2s[step], 0
        strong = max(2 * l1 - l1s[max(step - 1, 0)], 0.8 * l1)
        for term in range(n_terms):
            is_active = is_factored[term] | (coefficients[term] != 0) | (term < quadratic.n_free)
            if abs(pulls[term]) >= strong and not (is_watched[term] or quadratic.is_gram):
                pulls[term] = dot(matrix, term, probe) + bases[term]  # it may be from long ago
            is_watched[term] = (is_active | (abs(pulls[term]) >= strong)) & (lengths[term] > 0)
            listed[count] = term
            count += is_watched[term]
        n_watched = -1
        while n_watched < count:
            n_watched, watched, n_changes = count, listed[:count], 0
            for term in watched:
                is_due = coefficients[term] != 0 or _strength(positive, pulls[term]) > 1.2 * l1
                n_changes += is_due and not is_factored[term]
            is_solved = False
            if n_changes > _MANY_CHANGES * (4 if quadratic.is_gram else 1) + n_factored // 8:
                n_factored = _emptied(state, n_factored)
                visits = _descend(quadratic, state, watched, l1, l2, visits, has_dual)
                is_solved = visits >= 0
            if not is_solved:
                visits = 0.0
                n_factored = _settle(quadratic, state, watched, l1, l2, n_factored, refinements)
                if n_factored < 0 and (
                    has_dual or _descend(quadratic, state, watched, l1, l2, np.nan, has_dual) == -1
                ):
                    return step
                n_factored = max(n_factored, 0)
            # A term's cosine with the residuals changes by no more than they have turned since it
            # was last computed, which clears most terms without reading them.
            length = np.sqrt(dot(probe.reshape(1, n_rows), 0, probe)) + 1e-300
            turn = 0.0
            for row in range(n_rows):
                turn += (probe[row] / length - direction[row]) ** 2
                direction[row] = probe[row] / length
            turned += np.sqrt(turn)
            for term in range(n_terms):
                edge = l1 - margin * lengths[term]
                most = (cosines[term] + turned) * lengths[term] * length
                if (quadratic.is_gram or most >= edge) and not is_watched[term] and lengths[term]:
                    pulls[term] = dot(matrix, term, probe) + bases[term]
                    cosines[term] = abs(pulls[term]) / (lengths[term] * length) - turned
                    if _strength(positive, pulls[term]) >= edge:
                        listed[count], is_watched[term] = term, True
                        count += 1
        for term in listed[:count]:
            edge = l1 - margin * lengths[term]
            is_active = coefficients[term] != 0 or term < quadratic.n_free
            if is_active or _strength(positive, pulls[term]) >= edge:
                table[term, step] = coefficients[term]
                on_edge[term, step] = is_used[term] = True
                is_tied[step] |= l2 == 0 and not is_factored[term]
        for place in range(n_factored if l2 == 0 else 0):
            share = (state.lower[place, place] / lengths[state.members[place]]) ** 2
            is_tied[step] |= share < _NEARLY_COLLINEAR
    return len(l1s)


@summing_kernel
def _settle(
    quadratic: Quadratic,
    state: State,
    watched: Ints,
    l1: float,
    l2: float,
    count: int,
    refinements: Floats,
) -> int:
    """Minimise over the watched terms with the factor. Returns its new size, or -1 on failure.

    Any padding beyond l2 holds a step back towards the last coefficients, and so repeated steps
    reach the minimum. That serves collinear terms, and saves factoring again whenever l2 falls.
    """
    coefficients, members, solution = state.coefficients, state.members, state.work
    matrix, probe, bases, positive = quadratic.matrix, state.probe, state.bases, quadratic.positive
    tolerance, room = _ACCURACY * quadratic.size, len(members)
    pulls, lengths, is_factored = state.pulls, state.lengths, state.is_factored
    # The active terms move first, which takes away most of the others' excess pull.
    is_new, has_changed, has_pulls, is_settled = True, True, False, False
    for _ in range(1000 + 10 * len(watched)):
        # Factor again once the extra steps have cost as much as that would.
        if refinements[0] > 8 + count / 4 + (0 if quadratic.is_gram else len(probe) / 2):
            count, refinements[0], is_new = _emptied(state, count), 0, True
        # Only the strongest join at once, since the others' pull often goes when those have moved.
        least = tolerance if has_pulls else np.inf
        for term in watched if has_pulls else watched[:0]:
            least = max(least, (_strength(positive, pulls[term]) - l1) / lengths[term] / 3)
        for term in watched if has_pulls or is_new else watched[:0]:
            is_active = coefficients[term] != 0 or term < quadratic.n_free
            is_pulled = _strength(positive, pulls[term]) - l1 > least * lengths[term]
            if (is_active or is_pulled) and not is_factored[term]:
                if count == room:
                    return _emptied(state, count) - 1
                _append(quadratic, state, term, count, l1, l2)
                if state.lower[count, count] ** 2 < _NEARLY_COLLINEAR * lengths[term] ** 2:
                    least = np.inf  # another must leave before any more can join
                count, has_changed, is_settled = count + 1, True, False
        is_new = False
        if is_settled:
            return count
        for place in range(count):
            term = members[place]
            held_back = state.padding[place] - (l2 if term >= quadratic.n_free else 0)
            side = state.sides[place] - l1 * state.signs[place] + held_back * coefficients[term]
            solution[place] = side
        _forward(state.lower, solution, count)
        _backward(state.lower, solution, count)
        share, blocking = 1.0, -1
        for place in range(count):
            if solution[place] * state.signs[place] < 0:
                now = coefficients[members[place]]
                if now / (now - solution[place]) <= share:
                    share, blocking = now / (now - solution[place]), place
        is_settled = blocking < 0
        for place in range(count):
            term = members[place]
            change = share * (solution[place] - coefficients[term])
            coefficients[term] += change
            held_back = state.padding[place] - (l2 if term >= quadratic.n_free else 0)
            is_settled &= abs(held_back * change) <= tolerance * state.lengths[term]
        if blocking >= 0:
            coefficients[members[blocking]] = 0
            _remove(state, blocking, count)
            count, has_pulls, has_changed = count - 1, False, True
            continue
        refinements[0] += not is_settled
        has_pulls, has_changed = is_settled or has_changed, False
        if has_pulls:
            _set_probe(quadratic, state, watched)
            for term in watched:
                pulls[term] = 0 if is_factored[term] else dot(matrix, term, probe) + bases[term]
    return _emptied(state, count) - 1


@summing_kernel
def _descend(
    quadratic: Quadratic,
    state: State,
    watched: Ints,
    l1: float,
    l2: float,
    visits: float,
    has_dual: bool,
) -> float:
    """Coordinate descent on the watched terms. Returns the visits to terms so far, or -1.

    It gives up once its visits have cost as much as a factor would, unless they are given as NaN.
    """
    matrix, coefficients, probe = quadratic.matrix, state.coefficients, state.probe
    bases, positive = state.bases, quadratic.positive
    _set_probe(quadratic, state, watched)
    visits_all, per_product = True, 0 if quadratic.is_gram else len(probe)
    for sweep in range(_MOST_SWEEPS):
        largest, n_active = 0.0, 0
        for term in watched:
            old, square = coefficients[term], state.lengths[term] ** 2
            if old == 0 and not visits_all:
                continue
            state.pulls[term] = dot(matrix, term, probe) + bases[term]
            pull = state.pulls[term] + old * square
            new = np.sign(pull) * max(_strength(positive, pull) - l1, 0.0) / (square + l2)
            coefficients[term] = new = pull / square if term < quadratic.n_free else new
            if quadratic.is_gram:
                probe[term] = -new
            elif new != old:
                _add_row(matrix, term, old - new, probe, len(probe))
            largest = max(largest, abs(new - old) * state.lengths[term])
            visits, n_active = visits + 1, n_active + (new != 0)
        is_still = largest <= _ACCURACY * quadratic.size
        if is_still and visits_all:
            return visits
        size = min(n_active, len(state.members))
        factoring = size**2 * (per_product + size / 3) / (3 * len(probe))
        has_room = n_active < 0.8 * len(state.members) or len(state.members) == len(matrix)
        if visits > factoring and visits_all and (has_room or has_dual):
            break
        visits_all = is_still or sweep % 8 == 7
    return -1.0


@summing_kernel
def _append(
    quadratic: Quadratic, state: State, term: int, place: int, l1: float, l2: float
) -> None:
    """Give the factor a last row for this term."""
    matrix, row, square = quadratic.matrix, state.lower[place], state.lengths[term] ** 2
    values, is_free = matrix[term], term < quadratic.n_free
    for earlier in range(place):
        other = state.members[earlier]
        row[earlier] = values[other] if quadratic.is_gram else dot(matrix, other, values)
    _forward(state.lower, row, place)
    left = square - dot(state.lower, place, row[:place])
    state.padding[place] = max(0.0 if is_free else l2, COLLINEAR * square - left, -3 * left)
    row[place] = np.sqrt(left + state.padding[place])
    lean = state.coefficients[term] if state.coefficients[term] else state.pulls[term]
    state.signs[place] = 0 if is_free or not (l1 or quadratic.positive) else np.sign(lean)
    target = quadratic.target
    state.sides[place] = target[term] if quadratic.is_gram else dot(matrix, term, target)
    state.members[place], state.is_factored[term] = term, True


@summing_kernel
def _remove(state: State, place: int, count: int) -> None:
    """Take a row out of the factor, and rotate the later ones back into a triangle."""
    lower, cosines, sines = state.lower, state.work, np.empty(count)
    state.is_factored[state.members[place]] = False
    for row in range(place, count - 1):
        state.members[row], state.signs[row] = state.members[row + 1], state.signs[row + 1]
        state.sides[row], state.padding[row] = state.sides[row + 1], state.padding[row + 1]
        for column in range(place):
            lower[row, column] = lower[row + 1, column]
        carried = lower[row + 1, place]
        for column in range(place, row):
            following = lower[row + 1, column + 1]
            lower[row, column] = cosines[column] * carried + sines[column] * following
            carried = cosines[column] * following - sines[column] * carried
        pivot = lower[row, row] = np.sqrt(carried**2 + lower[row + 1, row + 1] ** 2)
        cosines[row], sines[row] = carried / pivot, lower[row + 1, row + 1] / pivot


@summing_kernel
def _emptied(state: State, count: int) -> int:
    """Take every term out of the factor, and return its new size."""
    for place in range(count):
        state.is_factored[state.members[place]] = False
    return 0


@summing_kernel
def _forward(lower: Floats, values: Floats, count: int) -> None:
    for row in range(count):
        total = 0.0
        for column in range(row):
            total += lower[row, column] * values[column]
        values[row] = (values[row] - total) / lower[row, row]


@summing_kernel
def _backward(lower: Floats, values: Floats, count: int) -> None:
    for row in range(count - 1, -1, -1):
        values[row] /= lower[row, row]
        _add_row(lower, row, -values[row], values, row)


@summing_kernel
def _set_probe(quadratic: Quadratic, state: State, watched: Ints) -> None:
    probe, coefficients = state.probe, state.coefficients
    for row in range(len(probe)):
        probe[row] = -coefficients[row] if quadratic.is_gram else quadratic.target[row]
    for term in watched:
        if coefficients[term] and not quadratic.is_gram:
            _add_row(quadratic.matrix, term, -coefficients[term], probe, len(probe))


@summing_kernel
def _strength(positive: bool, pull: float) -> float:
    """How hard a term is pulled in a direction that it may take."""
    return pull if positive else abs(pull)


@summing_kernel
def dot(matrix: Floats, row: int, values: Floats) -> float:
    total = 0.0
    for column in range(len(values)):
        total += matrix[row, column] * values[column]
    return total


@summing_kernel
def _add_row(matrix: Floats, row: int, times: float, values: Floats, count: int) -> None:
    for column in range(count):
        values[column] += times * matrix[row, column]
