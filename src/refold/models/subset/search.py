"""The best subset of each size: step by step, or proved by branch and bound."""

import itertools
import time
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from refold.data.errors import InputError
from refold.data.limits import STORED_VALUES, within_limit
from refold.data.messages import keyword
from refold.data.types import Floats, Ints
from refold.engine.run import CHUNK_BYTES, map_in_parts
from refold.models.subset import kernels
from refold.models.subset.kernels import FREE, IN, OUT, TIE, BestBySize, Bounds, Scoring, SearchSide
from refold.models.subset.regression import ReducedRegression

_SLICE = 20_000_000  # multiplications between looks at the clock and Ctrl-C: some milliseconds
_EVERY_SIZE = 40  # with more variables than this, proving every size gets only a short try
_SHORT_TRY = 10  # slices
_HOPELESS = 4 * _SHORT_TRY  # spent on the optimum alone, whose nodes every size needs too
_MOST_SUBTREES, _SUBTREES_VALUES = 32, 2**24  # searched at a time, and in all their stacks
_ALONE, _ROUND = 2, 2  # slices before any split, and then between comparing the best subsets
_SHORT_TRY_VALUES = 2**23  # the largest stack that is worth allocating for a short try
_REMEDY = (
    f"Use {keyword('search', 'forward')}, which is quick but not exact, or a smaller "
    f"{keyword('max_size')}"
)


@dataclass(eq=False)
class _Subtree:
    """The nodes that a stack has yet to visit, from its `level` back to the root."""

    stack: kernels.NodeStack
    level: int = 0

    @property
    def waiting(self) -> Ints:
        """The levels that have a variable to drop, on the way back."""
        return (self.stack.branches[: self.level] >= 0).nonzero()[0]

    def split(self, starts: Ints) -> "_Subtree":
        """Hand over every other waiting level, which is about half of the work."""
        (forward, backward, *rest), given = self.stack, self.waiting[::2]
        level = int(given[-1])
        sides = _up_to(forward, level), _up_to(backward, level)
        stack = kernels.NodeStack._make([*sides, *map(copy, rest)])
        stack.branches[self.waiting[1::2]] = self.stack.branches[given] = -1
        dropped = stack.branches[level], stack.states[level], starts
        cost, _ = kernels.decide(stack.backward, stack.copies[level], level, *dropped)
        stack.floors[level], stack.copies[level] = stack.floors[level] + cost, level
        return _Subtree(stack, level)


class SubsetFinder:
    """Searches the subsets of up to `max_size` variables, ranked by `criterion`.

    The `deadline` is as `time.time()`, which workers in other processes share.
    """

    def __init__(
        self, regression: ReducedRegression, criterion: str, max_size: int | None, deadline: float
    ) -> None:
        self.regression, self.deadline = regression, deadline
        self._scoring = regression.scoring(criterion)
        most = min(len(regression.variables), len(self._scoring.scale) - 1)
        self._n_sizes = 1 + (most if max_size is None else min(most, max_size))
        self._values = self._n_sizes * regression.rows.size  # the most on one side of the stack
        self._n_slices = 0  # that searches have been given

    def stepwise(self, backward: bool = False) -> BestBySize:
        """Add the variable that helps most, or drop the one missed least, one at a time."""
        starts, sizes = self.regression.starts, self._n_sizes
        order = self._backward_order() if backward and sizes > 1 else None
        states = np.full(len(starts) - 1, FREE)
        members = np.zeros((sizes, len(states)), bool)
        best = BestBySize(np.full(sizes, np.inf), np.zeros(sizes), np.zeros(sizes, int), members)
        side, rank = _side(self.regression.rows, 2), 0
        kernels.record(self._scoring, best, 0, side.squares[0, -1], rank, states)
        for size in range(1, sizes):
            if order is None:
                variable = kernels.next_step(self._scoring, side, states, starts, 0.0, rank, 1)
            else:
                variable = order.pop()
            if variable < 0:
                break
            states[variable] = IN
            added = kernels.decide(side, 0, 0, variable, states, starts)[1]
            if not added:
                break
            rank += added
            kernels.record(self._scoring, best, size, side.squares[0, -1], rank, states)
        return best

    def prove(self, best: BestBySize, every_size: bool) -> None:
        """Improve `best` until its optimum, or its subset of every size, is certain."""
        if not self._explore(best, every_size):
            raise InputError(
                f"The exhaustive search of {len(self.regression.variables):,} variables ran out "
                f"of time. {_REMEDY}, or allow more with {keyword('max_seconds')}."
            )

    def try_every_size(self, best: BestBySize) -> bool:
        """Whether every size could be proved with reasonable effort."""
        if len(self.regression.variables) <= _EVERY_SIZE:
            return self._explore(best, True)
        may_end = self._values <= _SHORT_TRY_VALUES and self._n_slices <= _HOPELESS
        return may_end and self._explore(best, True, is_short=True)

    def _backward_order(self) -> list[int]:
        """The variables in the order that they are dropped."""
        regression, starts, order = self.regression, self.regression.starts, []
        if regression.is_saturated:
            raise InputError(
                f"A backward search starts from all {regression.n_columns:,} columns, which "
                f"{regression.n_rows:,} rows cannot fit. Use {keyword('search', 'forward')}."
            )
        # The ridge gives collinear columns full rank, so they need scores past the true rank.
        scale, shift, floor = self._scoring
        extra = (0, regression.n_columns + 1 - len(scale))
        scoring = Scoring(np.pad(scale, extra, "edge"), np.pad(shift, extra, "edge"), floor)
        side, states = _side(regression.inverse[0], 2), np.full(len(starts) - 1, FREE)
        rss, rank = regression.least_rss, regression.n_columns
        for _ in states:
            order.append(kernels.next_step(scoring, side, states, starts, rss, rank, -1))
            states[order[-1]] = OUT
            cost, lost = kernels.decide(side, 0, 0, order[-1], states, starts)
            rss, rank = rss + cost, rank - lost
        return order

    @cached_property
    def _bounds(self) -> tuple[Bounds, Floats]:
        """The constants of the bounds, and the rows of the backward side."""
        regression, widths = self.regression, np.diff(self.regression.starts)
        least_rank = widths if regression.rank == regression.n_columns else np.ones_like(widths)
        if regression.is_saturated:  # dropping costs nothing, so that side is left empty
            rows, rounding = np.zeros((len(regression.rows), 1)), 0.0
            diagonal = np.full(regression.n_columns, 1e-100)
        else:
            rows, rounding = regression.inverse
            lengths = np.linalg.norm(rows[:-1], axis=1)
            unit = rows[:-1] / lengths[:, np.newaxis]
            # A diagonal D with X'X - D positive definite, by a small margin for rounding.
            diagonal = (1 - 1e-4) / np.linalg.eigvalsh(unit @ unit.T)[-1] / lengths**2
        return Bounds(regression.starts, least_rank, diagonal, rounding, self._scoring), rows

    def _explore(self, best: BestBySize, every_size: bool, is_short: bool = False) -> bool:
        """Run branch and bound, and say whether it finished in time.

        A long search goes in rounds, in which subtrees see only the best subsets of earlier rounds
        and their own. So the nodes that are visited do not depend on the number of threads.
        """
        levels, rows = self._n_sizes, self.regression.rows
        if levels == 1:
            return True
        what = "The memory of an exhaustive search, in numbers,"
        within_limit(what, 2 * self._values, STORED_VALUES, f"{_REMEDY}.")
        bounds, backward = self._bounds
        states = np.full((levels, best.members.shape[1]), FREE)
        branches, ranks, copies = np.zeros((3, levels), int)
        floors = np.full(levels, self.regression.least_rss)
        sides = _side(rows, levels), _side(backward, levels)
        trees = [_Subtree(kernels.NodeStack(*sides, states, branches, ranks, copies, floors))]
        most = min(_MOST_SUBTREES, _SUBTREES_VALUES // (2 * self._values))
        nodes = _SLICE // max(rows.size, 2000) + 1

        def visit(some: list[_Subtree], slices: int, part: slice) -> list[BestBySize]:
            found = [BestBySize._make(map(copy, best)) for _ in some[part]]
            for tree, its_best in zip(some[part], found, strict=True):
                if len(some) > 1 and time.time() > self.deadline:
                    break
                place = tree.stack, tree.level
                tree.level = kernels.explore(bounds, *place, its_best, every_size, slices * nodes)
            return found

        for count in itertools.count(1):
            slices = 1 if len(trees) == 1 else _ROUND
            task = partial(visit, trees, slices)
            self._n_slices += slices * len(trees)
            for found in itertools.chain(*map_in_parts(task, len(trees), CHUNK_BYTES)):
                if (is_better := found.scores < best.scores * (1 - TIE)).any():
                    for kept, new in zip(best, found, strict=True):
                        kept[is_better] = new[is_better]
            trees = [tree for tree in trees if tree.level >= 0]
            if not trees or (is_short and count == _SHORT_TRY) or time.time() > self.deadline:
                break
            n_waiting = [len(tree.waiting) for tree in trees]
            while count >= _ALONE and not is_short and len(trees) < most and any(n_waiting):
                place = n_waiting.index(max(n_waiting))
                trees.append(trees[place].split(bounds.starts))
                n_waiting[place] //= 2
                n_waiting.append(len(trees[-1].waiting))
        return not trees


def _up_to(side: SearchSide, level: int) -> SearchSide:
    """A copy of a side, in which the rows of deeper levels are not set."""
    rows = np.empty(side.rows.shape)
    rows[: level + 1] = side.rows[: level + 1]
    return SearchSide(rows, side.squares.copy(), side.products.copy())


def _side(rows: Floats, levels: int) -> SearchSide:
    """A side that starts from these rows, with room for each level."""
    side = SearchSide(np.empty((levels, *rows.shape)), *np.zeros((2, levels, len(rows))))
    side.rows[0], side.squares[0], side.products[0] = rows, (rows**2).sum(axis=1), rows @ rows[-1]
    return side
