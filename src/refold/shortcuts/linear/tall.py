"""More rows than terms: subtract a large fold's cross-products, or use a small one's leverages."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from sklearn.linear_model import Ridge

from refold.data.types import Floats, Ints, Mask
from refold.engine.run import CHUNK_BYTES, run
from refold.schemes.splits import Splits
from refold.shortcuts.common import KEPT_BYTES, Memo
from refold.shortcuts.contract import Job
from refold.shortcuts.linear.families import Family
from refold.shortcuts.linear.inverse import Inverse
from refold.shortcuts.linear.leverages import Leverages, inverses_of
from refold.shortcuts.linear.terms import Products

_ENOUGH_SLACK = 1e3  # on all rows, for the folds to draw on; with less, QR is worth its cost


class Tall:
    def __init__(self, job: Job, families: list[Family]) -> None:
        self.job, self.families, self.terms = job, families, families[0].terms
        self.weightings = [job.data.design.weights]
        adapting = [family for family in families if family.recipe.adapts]
        if adapting and adapting[0].recipe.products != "own" and self.weightings[0] is not None:
            self.weightings.append(None)  # a pipeline's scaler is fitted without weights
        small = job.splits.sizes <= max(16, self.terms.width // 4)
        small &= job.splits.training is None and not any(each.is_penalised for each in adapting)
        self.large = np.flatnonzero(~small)
        self.leverages = Leverages(job, np.flatnonzero(small))
        self.name = "leverages" if small.all() else "cross-products"
        self.whole: list[Inverse] = []  # for each family, on all rows
        self._totals = self._target = self.coefficients = np.empty(0)
        self._inverses = Memo(8 * len(self.large) * len(families) * self.terms.width**2)

    def fill(self, targets: Floats, out: Floats) -> None:
        """Write held-out predictions for `targets`, which is (rows, targets)."""
        splits, n_jobs = self.job.splits, self.job.n_jobs
        squares = not self.whole or len(self._inverses) < len(self.large)
        products = Products(self.terms, targets, self.weightings, squares)
        total = None
        for batch in self._batches(products):
            row_sets, adds = _row_sets(splits, batch)
            sums = products.over(row_sets, n_jobs)
            if total is None:
                total = self._total(products, row_sets, sums)
                if self._settle(total):
                    return self.fill(targets, out)
            for index in range(len(batch)):
                if splits.training is None:
                    np.subtract(total, sums[index], out=sums[index])
                elif adds[index]:
                    sums[index] += sums[index - 1]
            per_row = self.terms.width + out[..., 0].size
            work = 8 * int(splits.sizes[batch].max(initial=0)) * per_row + 16 * total.nbytes
            task = partial(self._predict, batch, sums, targets.shape[1])
            work = min(work, max(CHUNK_BYTES, 4 * total.nbytes))
            for chunk in run(task, len(batch), compiled=True, n_jobs=n_jobs, item_bytes=work):
                for split, predictions in chunk:
                    out[..., splits.span(split)] = predictions
        assert total is not None
        self._target = targets[:, :1]
        self.coefficients = self._solve(self.whole, total[0, :, -targets.shape[1] :])
        self.leverages.fill(partial(self._system, targets), self.terms.width, targets, out)
        return None

    def gcv_residuals(self, target: Floats) -> Floats:
        rows, weights = np.arange(len(target)), self.weightings[0]
        products = Products(self.terms, target, self.weightings, squares=True)
        total = products.over([rows], self.job.n_jobs)[0]
        if self._settle(total):
            return self.gcv_residuals(target)
        residuals = target.T - self.terms.predict(
            self._solve(self.whole, total[0, :, -1:])[0], rows
        )
        size = len(rows) if weights is None else np.count_nonzero(weights)
        for family, inverse in zip(self.families, self.whole, strict=True):
            df = inverse.gains @ ((total[0, :, :-1] @ inverse.axes) * inverse.axes).sum(axis=0)
            residuals[family.members] /= np.where(df < size - 1e-6, 1 - df / size, np.nan)[:, None]
        return residuals

    def fit(self, target: Floats) -> Floats | None:
        """Each candidate's coefficients on all rows, if `target` was the last one predicted."""
        return self.coefficients[0].copy() if np.array_equal(target, self._target) else None

    def _batches(self, products: Products) -> Iterator[Ints]:
        """The large splits, as many at a time as memory allows; once even if there are none."""
        splits = self.job.splits
        each = 8 * (int(np.prod(products.shape)) + (splits.training is not None) * splits.n_rows)
        size = max(1, max(KEPT_BYTES, self.terms.values.nbytes) // each)
        for start in range(0, max(1, len(self.large)), size):
            yield self.large[start : start + size]

    def _total(self, products: Products, row_sets: Sequence[Ints], sums: Floats) -> Floats:
        """The sums over all rows, reusing those of the leading sets that share no row."""
        left, reused = np.ones(self.job.splits.n_rows, dtype=bool), 0
        for rows in row_sets[:100]:
            if not (left[rows].all() and (np.diff(rows) > 0).all()):
                break
            left[rows], reused = False, reused + 1
        return sums[:reused].sum(axis=0) + products.over([np.flatnonzero(left)], self.job.n_jobs)[0]

    def _settle(self, total: Floats) -> bool:
        """Factorise on all rows. True if that called for better working columns, and new sums."""
        if self.whole:
            return False
        self._totals = totals = total[..., : self.terms.width]
        if self.terms.mixing is not None:
            self.families = [family.mixed(self.terms, totals) for family in self.families]
        whole = [family.invert(totals, totals) for family in self.families]
        is_accurate = all((inverse.slack > _ENOUGH_SLACK).all() for inverse in whole)
        # Ridge itself solves by cross-products, so more accuracy would not be its answer.
        if is_accurate or self.terms.mixing is not None or self.families[0].recipe.model is Ridge:
            self.whole = whole
            return False
        self.terms = self.terms.orthonormal(self.weightings[0])
        return True

    def _predict(
        self, batch: Ints, sums: Floats, n_targets: int, chunk: range
    ) -> list[tuple[int, Floats]]:
        found = []
        for index in chunk:
            split = int(batch[index])
            inverses = self._inverses.get(split, self._invert, sums[index, ..., :-n_targets])
            coefficients = self._solve(inverses, sums[index, 0, :, -n_targets:])
            found.append((split, self.terms.predict(coefficients, self.job.splits.test(split))))
        return found

    def _system(self, targets: Floats, sets: Ints) -> tuple[Floats, Callable[[], Floats]]:
        block = self.terms.block(sets.ravel())
        fitted = self.coefficients.reshape(-1, self.terms.width) @ block.T
        fitted = fitted.reshape(*self.coefficients.shape[:2], -1)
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
        with np.errstate(all="ignore"):
            return [family.invert(grams, self._totals) for family in self.families]

    def _solve(self, inverses: Sequence[Inverse], sides: Floats) -> Floats:
        """Coefficients of the working columns, (targets, candidates, columns)."""
        out = np.empty((sides.shape[1], len(self.job.candidates), len(sides)))
        for family, inverse in zip(self.families, inverses, strict=True):
            out[:, family.members] = inverse.solve(sides)
        return out


def _row_sets(splits: Splits, batch: Ints) -> tuple[list[Ints], Mask]:
    """The rows to sum for each split, and whether they add to the training rows of the last."""
    adds = np.zeros(len(batch), dtype=bool)
    if splits.training is None:
        return [splits.test(split) for split in batch], adds
    row_sets: list[Ints] = []
    last = np.full(splits.n_rows, splits.n_rows**2)  # no first split can add to this
    for index, split in enumerate(batch):
        counts = np.bincount(splits.train(split), minlength=splits.n_rows)
        adds[index] = (counts >= last).all()
        new, last = counts - last if adds[index] else counts, counts
        rows = np.flatnonzero(new)
        row_sets.append(np.repeat(rows, new[rows]))
    return row_sets, adds
