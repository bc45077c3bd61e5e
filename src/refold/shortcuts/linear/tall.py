"""More rows than terms: subtract a large fold's cross-products, or use a small one's leverages."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from sklearn.linear_model import Ridge

from refold.data.types import Floats, Ints
from refold.shortcuts.common import Memo
from refold.shortcuts.contract import Job
from refold.shortcuts.linear.families import Family
from refold.shortcuts.linear.inverse import Inverse
from refold.shortcuts.linear.leverages import Leverages, inverses_of
from refold.shortcuts.linear.sums import TrainingSums

_SMALL_TEST = 24  # rows; a test set up to here, or a quarter of the terms, goes by leverages
_ENOUGH_SLACK = 1e3  # on all rows, for the folds to draw on; with less, QR is worth its cost


class Tall:
    """Test sets go by `TrainingSums`, or if small by `Leverages` where the penalty is fixed."""

    def __init__(self, job: Job, families: list[Family]) -> None:
        self.job, self.families, self.terms = job, families, families[0].terms
        self.weightings = [job.data.design.weights]
        adapting = [family for family in families if family.recipe.adapts]
        if adapting and adapting[0].recipe.products != "own" and self.weightings[0] is not None:
            self.weightings.append(None)  # a pipeline's scaler is fitted without weights
        small = job.splits.sizes <= max(_SMALL_TEST, self.terms.width // 4)
        small &= job.splits.training is None and not any(each.is_penalised for each in adapting)
        self.large = np.flatnonzero(~small)
        self.leverages = Leverages(job, np.flatnonzero(small))
        self.name = "leverages" if small.all() else "cross-products"
        self.whole: list[Inverse] = []  # for each family, on all rows
        self._totals = np.empty(0)
        self._last = np.empty(0), np.empty(0)  # a target, and its coefficients on all rows
        self._inverses = Memo(8 * len(self.large) * len(families) * self.terms.width**2)

    def fill(self, targets: Floats, out: Floats) -> None:
        """Write held-out predictions for `targets`, which is (rows, targets)."""
        squares = not self.whole or len(self._inverses) < len(self.large)
        sums = self._sums(self.large, targets, squares)
        sums.predict(partial(self._solve_split, targets.shape[1]), out)
        coefficients = self._solve(self.whole, sums.total[0, :, -targets.shape[1] :])
        self._last = targets[:, :1], coefficients[0]
        system = partial(self._system, targets, coefficients)
        self.leverages.fill(system, self.terms.width, targets, out)

    def gcv_residuals(self, target: Floats) -> Floats:
        rows, weights = np.arange(len(target)), self.weightings[0]
        total = self._sums(rows[:0], target, squares=True).total
        coefficients = self._solve(self.whole, total[0, :, -1:])[0]
        residuals = target.T - self.terms.predict(coefficients, rows)
        size = len(rows) if weights is None else np.count_nonzero(weights)
        df = self.traces()[:, np.newaxis]
        return residuals / np.where(df < size - 1e-6, 1 - df / size, np.nan)

    def traces(self) -> Floats:
        """Each candidate's degrees of freedom on all rows."""
        out = np.empty(len(self.job.candidates))
        for family, inverse in zip(self.families, self.whole, strict=True):
            out[family.members] = inverse.traces
        return out

    def fit(self, target: Floats, candidate: int) -> Floats | None:
        """The coefficients on all rows, if `target` was the last one predicted."""
        return self._last[1][candidate] if np.array_equal(target, self._last[0]) else None

    def _sums(self, chosen: Ints, targets: Floats, squares: bool) -> TrainingSums:
        while True:
            sums = TrainingSums(self.job, chosen, self.terms, targets, self.weightings, squares)
            if self.whole or self._settle(sums.total):
                return sums

    def _settle(self, total: Floats) -> bool:
        """Factorise on all rows; or else change to better working columns, and return False."""
        self._totals = totals = total[..., : self.terms.width]
        if self.terms.mixing is not None:
            self.families = [family.mixed(self.terms, totals) for family in self.families]
        whole = [family.invert(totals, totals) for family in self.families]
        is_accurate = all((inverse.slack > _ENOUGH_SLACK).all() for inverse in whole)
        # Ridge itself solves by cross-products, so more accuracy would not be its answer.
        recipe = self.families[0].recipe
        can_improve = self.terms.mixing is None and recipe.intercept and recipe.model is not Ridge
        if is_accurate or not can_improve:
            self.whole = whole
            return True
        self.terms = self.terms.orthonormal(self.weightings[0], self.job.n_jobs)
        return False

    def _solve_split(self, n_targets: int, split: int, sums: Floats) -> Floats:
        inverses = self._inverses.get(split, self._invert, sums[..., :-n_targets])
        return self._solve(inverses, sums[0, :, -n_targets:])

    def _system(
        self, targets: Floats, coefficients: Floats, sets: Ints
    ) -> tuple[Floats, Callable[[], Floats]]:
        block = self.terms.block(sets.ravel())
        fitted = coefficients.reshape(-1, self.terms.width) @ block.T
        fitted = fitted.reshape(*coefficients.shape[:2], -1)
        residuals = targets.take(sets.ravel(), axis=0).T[:, np.newaxis] - fitted
        return residuals, partial(self._invert_blocks, block, sets)

    def _invert_blocks(self, block: Floats, sets: Ints) -> Floats:
        """(I - H_SS)⁻¹ for each candidate and set; NaN where it would magnify errors too much."""
        weights, size = self.weightings[0], sets.shape[1]
        out = np.empty((len(self.job.candidates), *sets.shape, size))
        for family, inverse in zip(self.families, self.whole, strict=True):
            hat = inverse.blocks((block @ inverse.axes).reshape(*sets.shape, -1))
            if weights is not None:
                hat *= weights[sets][:, np.newaxis]
            inverses = inverses_of(np.eye(size) - hat)
            growth = np.abs(np.einsum("csii->cs", inverses) - (size - 1))
            inverses[~(growth < inverse.slack[:, np.newaxis])] = np.nan
            out[family.members] = inverses
        return out

    def _invert(self, grams: Floats) -> list[Inverse]:
        return [family.invert(grams, self._totals) for family in self.families]

    def _solve(self, inverses: Sequence[Inverse], sides: Floats) -> Floats:
        """Coefficients of the working columns, (targets, candidates, columns)."""
        out = np.empty((sides.shape[1], len(self.job.candidates), len(sides)))
        for family, inverse in zip(self.families, inverses, strict=True):
            out[:, family.members] = inverse.solve(sides)
        return out
