"""More rows than terms: subtract a large fold's cross-products, or use a small one's leverages."""

from functools import partial

import numpy as np
from sklearn.linear_model import Ridge

from refold.data.types import Floats, Ints
from refold.schemes.splits import Reference
from refold.shortcuts.contract import Declined, Job, Memo
from refold.shortcuts.linear.alpha_grid import AlphaGrid
from refold.shortcuts.linear.inverse import Inverse
from refold.shortcuts.linear.route import Equations, Route, inverses_of
from refold.shortcuts.linear.sums import TrainingSums
from refold.shortcuts.linear.working import WIDE

_SMALL_TEST = 24  # rows; a test set up to here, or a quarter of the terms, goes by leverages
_ENOUGH_HEADROOM = 1e3  # on all rows, since a fold has less; below it, QR is worth its cost
_LONG_JOB = 2**24  # values read and written; a shorter job ends before a kernel has loaded


class TallRoute(Route):
    """Predicts large test sets by `TrainingSums`, and small ones by leverages.

    Leverages serve only where the penalty is the same for every split.
    """

    def __init__(self, job: Job, grids: list[AlphaGrid]) -> None:
        self.weightings = [job.data.design.weights]
        adapting = [grid for grid in grids if grid.steps.adapts]
        if adapting and adapting[0].steps.products != "powers" and self.weightings[0] is not None:
            self.weightings.append(None)  # a pipeline's scaler is fitted without weights
        small = job.splits.sizes <= max(_SMALL_TEST, grids[0].working.width // 4)
        small &= job.splits.training is None and not any(grid.alphas[0] for grid in adapting)
        self._is_small, self.large = small, (~small).nonzero()[0]
        super().__init__(job, grids, small.nonzero()[0])
        self.name = "cross-products" if len(self.large) else "leverages"
        self._inverses = Memo(8 * len(self.large) * len(grids) * self.working.width**2)

    def fill(self, targets: Floats, out: Floats) -> None:
        """Write held-out predictions for `targets`, which is (rows, targets)."""
        squares = not self.whole or len(self._inverses) < len(self.large)
        sums, solved = self._sums(self.large, targets, squares)
        if len(self.large):
            solve = partial(self._solve_split, targets.shape[1])
            self._reference_fits = sums.predict(solve, out, solved)
        coefficients = self._solve(self.whole, sums.total[0, :, -targets.shape[1] :])
        self._last = coefficients[0]  # the first target's, on all rows
        splits = self.job.splits
        is_of_rows = not len(self.large) and len(splits.test_rows) == len(splits)
        is_long = self.working.values.size and self.working.values.size + out.size > _LONG_JOB
        if is_of_rows and is_long and targets.shape[1] == 1:
            from refold.shortcuts.linear.single_rows import leave_out_each

            for grid, inverse in zip(self.grids, self.whole, strict=True):
                fit = inverse, np.asarray(grid.members), coefficients[0]
                leave_out_each(self.job, self.working, *fit, targets[:, 0], out[0])
            return
        system = partial(self._system, targets, coefficients)
        self._by_leverages(system, self.working.width, targets, out)

    def of_reference(self, reference: Reference, candidate: int, held_out: Floats) -> Floats:
        """The centred predictions of the reference rows, given the candidate's held-out ones."""
        small = self._is_small[reference.splits]
        fits, n_small = np.empty((len(small), self.working.width)), np.count_nonzero(small)
        if n_small < len(small):
            fits[~small] = self._reference_fits.of(reference.splits[~small], candidate)
        if n_small:
            rows, errors, starts = self._held_out(reference.splits[small], held_out)
            if (weights := self.weightings[0]) is not None:
                errors *= weights[rows]
            sides = np.add.reduceat(self.working.block(rows) * errors[:, np.newaxis], starts)
            axes, gains = self._on_all_rows(candidate)
            fits[small] = self._last[candidate] - (sides @ axes * gains) @ axes.T
        return self.working.predict(fits, reference.rows)

    def of_references(self, reference: Reference, candidate: int, n_targets: int) -> Floats:
        """Likewise for each target, as (targets, splits, rows), if no split went by leverages."""
        if self._is_small[reference.splits].any():
            raise Declined("the splits have no coefficients of their own")
        fits = [self._reference_fits.of(reference.splits, candidate, at) for at in range(n_targets)]
        return self.working.predict(np.array(fits), reference.rows)

    def gcv_residuals(self, target: Floats) -> Floats:
        """Each candidate's residuals on all rows, divided by 1 - df / n."""
        rows, weights = np.arange(len(target)), self.weightings[0]
        total = self._sums(rows[:0], target, squares=True)[0].total
        coefficients = self._solve(self.whole, total[0, :, -1:])[0]
        residuals = target.T - self.working.predict(coefficients, rows)
        size = len(rows) if weights is None else np.count_nonzero(weights)
        df = self.by_candidate([inverse.traces for inverse in self.whole])[:, np.newaxis]
        return residuals / np.where(df < size - 1e-6, 1 - df / size, np.nan)

    def fit(self, candidate: int) -> Floats | None:
        """The coefficients on all rows, for the first of the last targets."""
        return self._last[candidate]

    def _sums(self, chosen: Ints, targets: Floats, squares: bool) -> tuple[TrainingSums, list]:
        """The splits' sums, and the coefficients of any that were solved meanwhile.

        They are taken again if the first show the columns to be too poor.
        """
        sums = TrainingSums(self.job, chosen, self.working, targets, self.weightings, squares)
        if self.whole:
            return sums, []
        self._totals = totals = sums.total[..., : self.working.width]
        if self.working.mixing is not None:
            self.grids = [grid.on_orthonormal(self.working, totals) for grid in self.grids]
        steps = self.grids[0].steps
        if self.working.width > WIDE:  # the other threads would wait long for this inverse
            solve = partial(self._solve_split, targets.shape[1])
            *solved, whole = sums.of_leading(solve, partial(self._invert, totals))
        else:
            solved, whole = [], self._invert(totals)
        # Ridge itself solves by cross-products, so more accuracy would not be its answer.
        can_improve = self.working.mixing is None and steps.intercept and steps.model is not Ridge
        if can_improve and not all((each.headroom > _ENOUGH_HEADROOM).all() for each in whole):
            del sums  # which may be as large as the data
            self._inverses.clear()
            self.working = self.working.orthonormal(self.job)
            return self._sums(chosen, targets, squares)
        self.whole = whole
        return sums, solved

    def _invert(self, grams: Floats) -> list[Inverse]:
        return [grid.invert(grams, self._totals) for grid in self.grids]

    def _solve_split(self, n_targets: int, split: int, sums: Floats) -> Floats:
        inverses = self._inverses.get_or_make(split, self._invert, sums[..., :-n_targets])
        return self._solve(inverses, sums[0, :, -n_targets:])

    def _system(self, targets: Floats, coefficients: Floats, sets: Ints) -> Equations:
        block = self.working.block(sets.ravel())
        fitted = coefficients.reshape(-1, self.working.width) @ block.T
        fitted = fitted.reshape(*coefficients.shape[:2], -1)
        residuals = targets.take(sets.ravel(), axis=0).T[:, np.newaxis] - fitted
        return residuals, partial(self._invert_blocks, block, sets)

    def _invert_blocks(self, block: Floats, sets: Ints) -> Floats:
        """(I - H_SS)⁻¹ for each candidate and set; NaN where it would magnify errors too much."""
        weights, size, parts = self.weightings[0], sets.shape[1], []
        for inverse in self.whole:
            hat = inverse.blocks((block @ inverse.axes).reshape(*sets.shape, -1))
            if weights is not None:
                hat *= weights[sets][:, np.newaxis]
            inverses = inverses_of(np.subtract(np.eye(size), hat, out=hat))
            growth = np.einsum("csii->cs", inverses) - (size - 1)
            inverses[~(np.abs(growth, out=growth) < inverse.headroom[:, np.newaxis])] = np.nan
            parts.append(inverses)
        return self.by_candidate(parts)
