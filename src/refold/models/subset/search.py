"""The best subset of each size: step by step, or proved by branch and bound."""

import time
from functools import cached_property

import numpy as np

from refold.data.errors import InputError
from refold.data.limits import STORED_VALUES, within_limit
from refold.data.messages import keyword
from refold.data.types import Floats
from refold.models.subset import kernels
from refold.models.subset.kernels import FREE, IN, OUT, BestBySize, Bounds, Scoring, SearchSide
from refold.models.subset.regression import ReducedRegression

_SLICE = 20_000_000  # multiplications between looks at the clock and Ctrl-C: some milliseconds
_EVERY_SIZE = 40  # with more variables than this, proving every size gets only a short try
_SHORT_TRY = 10  # slices
_SHORT_TRY_VALUES = 2**23  # the largest stack that is worth allocating for a short try
_REMEDY = (
    f"Use {keyword('search', 'forward')}, which is quick but not exact, or a smaller "
    f"{keyword('max_size')}"
)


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
        return self._values <= _SHORT_TRY_VALUES and self._explore(best, True, _SHORT_TRY)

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

    def _explore(self, best: BestBySize, every_size: bool, slices: float = np.inf) -> bool:
        """Run branch and bound for up to `slices` slices, and say whether it finished in time."""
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
        stack = kernels.NodeStack(*sides, states, branches, ranks, copies, floors)
        level, nodes = 0, _SLICE // max(rows.size, 2000) + 1
        while True:
            level = kernels.explore(bounds, stack, level, best, every_size, nodes)
            slices -= 1
            if level < 0 or not slices or time.time() > self.deadline:
                return level < 0


def _side(rows: Floats, levels: int) -> SearchSide:
    """A side that starts from these rows, with room for each level."""
    side = SearchSide(np.empty((levels, *rows.shape)), *np.zeros((2, levels, len(rows))))
    side.rows[0], side.squares[0], side.products[0] = rows, (rows**2).sum(axis=1), rows @ rows[-1]
    return side
