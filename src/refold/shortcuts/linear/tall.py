"""More rows than terms: subtract a large fold's cross-products, or use a small one's leverages."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from sklearn.linear_model import Ridge

from refold.data.types import Floats, Ints
from refold.shortcuts.common import Memo
from refold.shortcuts.contract import Job
from refold.shortcuts.linear.alpha_grid import AlphaGrid
from refold.shortcuts.linear.inverse import Inverse
from refold.shortcuts.linear.leverages import Leverages, inverses_of
from refold.shortcuts.linear.sums import TrainingSums

_SMALL_TEST = 24  # rows; a test set up to here, or a quarter of the terms, goes by leverages
_ENOUGH_HEADROOM = 1e3  # on all rows, since a fold has less; below it, QR is worth its cost


class TallRoute:
    """Predicts large test sets by `TrainingSums`, and small ones by `Leverages`.

    Leverages serve only where the penalty is the same for every split.
    """

    def __init__(self, job: Job, grids: list[AlphaGrid]) -> None:
        self.job, self.grids, self.working = job, grids, grids[0].working
        self.weightings = [job.data.design.weights]
        adapting = [grid for grid in grids if grid.steps.adapts]
        if adapting and adapting[0].steps.products != "powers" and self.weightings[0] is not None:
            self.weightings.append(None)  # a pipeline's scaler is fitted without weights
        small = job.splits.sizes <= max(_SMALL_TEST, self.working.width // 4)
        small &= job.splits.training is None and not any(each.is_penalised for each in adapting)
        self.large = np.flatnonzero(~small)
        self.leverages = Leverages(job, np.flatnonzero(small))
        self.name = "leverages" if small.all() else "cross-products"
        self.whole: list[Inverse] = []  # for each grid, on all rows
        self._totals = np.empty(0)
        self._last = np.empty(0), np.empty(0)  # a target, and its coefficients on all rows
        self._inverses = Memo(8 * len(self.large) * len(grids) * self.working.width**2)

    def fill(self, targets: Floats, out: Floats) -> None:
        """Write held-out predictions for `targets`, which is (rows, targets)."""
        squares = not self.whole or len(self._inverses) < len(self.large)
        sums = self._sums(self.large, targets, squares)
        sums.predict(partial(self._solve_split, targets.shape[1]), out)
        coefficients = self._solve(self.whole, sums.total[0, :, -targets.shape[1] :])
        self._last = targets[:, :1], coefficients[0]
        system = partial(self._system, targets, coefficients)
        self.leverages.fill(system, self.working.width, targets, out)

    def gcv_residuals(self, target: Floats) -> Floats:
        """Each candidate's residuals on all rows, divided by 1 - df / n."""
        rows, weights = np.arange(len(target)), self.weightings[0]
        total = self._sums(rows[:0], target, squares=True).total
        coefficients = self._solve(self.whole, total[0, :, -1:])[0]
        residuals = target.T - self.working.predict(coefficients, rows)
        size = len(rows) if weights is None else np.count_nonzero(weights)
        df = self.traces()[:, np.newaxis]
        return residuals / np.where(df < size - 1e-6, 1 - df / size, np.nan)

    def traces(self) -> Floats:
        """Each candidate's degrees of freedom on all rows."""
        out = np.empty(len(self.job.candidates))
        for grid, inverse in zip(self.grids, self.whole, strict=True):
            out[grid.members] = inverse.traces
        return out

    def fit(self, target: Floats, candidate: int) -> Floats | None:
        """The coefficients on all rows, if `target` was the last one predicted."""
        return self._last[1][candidate] if np.array_equal(target, self._last[0]) else None

    def _sums(self, chosen: Ints, targets: Floats, squares: bool) -> TrainingSums:
        """The splits' sums. They are taken again if the first show the columns to be too poor."""
        while True:
            sums = TrainingSums(self.job, chosen, self.working, targets, self.weightings, squares)
            if self.whole or self._factorise(sums.total):
                return sums

    def _factorise(self, total: Floats) -> bool:
        """Factorise on all rows; or else change to better working columns, and return False."""
        self._totals = totals = total[..., : self.working.width]
        if self.working.mixing is not None:
            self.grids = [grid.on_orthonormal(self.working, totals) for grid in self.grids]
        whole = [grid.invert(totals, totals) for grid in self.grids]
        is_accurate = all((inverse.headroom > _ENOUGH_HEADROOM).all() for inverse in whole)
        # Ridge itself solves by cross-products, so more accuracy would not be its answer.
        steps = self.grids[0].steps
        can_improve = self.working.mixing is None and steps.intercept and steps.model is not Ridge
        if is_accurate or not can_improve:
            self.whole = whole
            return True
        self.working = self.working.orthonormal(self.weightings[0], self.job.n_jobs)
        return False

    def _solve_split(self, n_targets: int, split: int, sums: Floats) -> Floats:
        inverses = self._inverses.get(split, self._invert, sums[..., :-n_targets])
        return self._solve(inverses, sums[0, :, -n_targets:])

    def _system(
        self, targets: Floats, coefficients: Floats, sets: Ints
    ) -> tuple[Floats, Callable[[], Floats]]:
        """See `leverages.System`."""
        block = self.working.block(sets.ravel())
        fitted = coefficients.reshape(-1, self.working.width) @ block.T
        fitted = fitted.reshape(*coefficients.shape[:2], -1)
        residuals = targets.take(sets.ravel(), axis=0).T[:, np.newaxis] - fitted
        return residuals, partial(self._invert_blocks, block, sets)

    def _invert_blocks(self, block: Floats, sets: Ints) -> Floats:
        """(I - H_SS)⁻¹ for each candidate and set; NaN where it would magnify errors too much."""
        weights, size = self.weightings[0], sets.shape[1]
        out = np.empty((len(self.job.candidates), *sets.shape, size))
        for grid, inverse in zip(self.grids, self.whole, strict=True):
            hat = inverse.blocks((block @ inverse.axes).reshape(*sets.shape, -1))
            if weights is not None:
                hat *= weights[sets][:, np.newaxis]
            inverses = inverses_of(np.eye(size) - hat)
            growth = np.abs(np.einsum("csii->cs", inverses) - (size - 1))
            inverses[~(growth < inverse.headroom[:, np.newaxis])] = np.nan
            out[grid.members] = inverses
        return out

    def _invert(self, grams: Floats) -> list[Inverse]:
        return [grid.invert(grams, self._totals) for grid in self.grids]

    def _solve(self, inverses: Sequence[Inverse], sides: Floats) -> Floats:
        """Coefficients of the working columns, (targets, candidates, columns)."""
        out = np.empty((sides.shape[1], len(self.job.candidates), len(sides)))
        for grid, inverse in zip(self.grids, inverses, strict=True):
            out[:, grid.members] = inverse.solve(sides)
        return out
