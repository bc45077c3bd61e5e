"""As many terms as rows, or more: work with the rows' inner products."""

from collections.abc import Iterator
from functools import partial, reduce
from operator import iadd

import numpy as np

from refold.data.types import Floats, Ints
from refold.models.least_squares import centre
from refold.schemes.splits import Reference
from refold.shortcuts.contract import Declined, Job, Memo
from refold.shortcuts.linear.alpha_grid import AlphaGrid
from refold.shortcuts.linear.inverse import Inverse, invert
from refold.shortcuts.linear.route import Equations, Route, as_slice, inverses_of

_BLOCK_VALUES = 2**16  # few enough for the cache
# Columns are not centred, which spares a copy, if their means' squares are at most this many
# times their variances. The inner products then lose under one digit.
_MOST_OFFSET = 4


class WideRoute(Route):
    """Solves the dual form of ridge: once if the penalty is fixed, and else for each split."""

    name = "inner products of rows"

    def __init__(self, job: Job, grids: list[AlphaGrid]) -> None:
        super().__init__(job, grids, np.arange(len(job.splits)))
        if any(grid.steps.scaling == "columns" for grid in grids):
            raise Declined("there are more polynomial terms than rows, scaled in each fold")
        if not grids[0].steps.intercept:
            raise Declined("there are more terms than rows, and no intercept")
        size, weights = job.splits.n_rows, job.data.design.weights
        self.weights = np.ones(size) if weights is None else weights
        # Whether the inverse on all rows serves every split.
        self._is_fixed = job.splits.training is None and bool(self.weights.all())
        self._is_fixed &= not any(grid.steps.adapts for grid in grids)
        self._folds = Memo(8 * len(job.splits) * len(grids) * size**2)
        self._tables: dict[int, Floats] = {}  # each candidate's reference rows, by split

    def fill(self, targets: Floats, out: Floats) -> None:
        """Write held-out predictions for `targets`, which is (rows, targets)."""
        if any(grid.steps.recentres for grid in self.grids):
            raise Declined("there are more polynomial terms than rows, centred in each fold")
        splits = self.job.splits
        if self._is_fixed:
            self._last = targets[:, 0], self._duals(targets)
            system = partial(self._system, self._last[1])
            self._by_leverages(system, splits.n_rows, targets, out)
            return
        task, work = partial(self._from_fold, targets), 24 * self.working.values.size
        for split, found in enumerate(self.job.on_threads(task, len(splits), item_bytes=work)):
            size = splits.sizes[split]
            out[..., splits.span(split)] = found[..., :size]
            if found.shape[-1] > size:
                self._tables[split] = found[0, :, size:]

    def of_reference(self, reference: Reference, candidate: int, held_out: Floats) -> Floats:
        """The centred predictions of the reference rows, given the candidate's held-out ones."""
        if not self._is_fixed:
            return np.array([self._tables[split][candidate] for split in reference.splits.tolist()])
        (target, duals), roots = self._last, np.sqrt(self.weights)
        rows, errors, starts = self._held_out(reference.splits, held_out)
        axes, gains = self._on_all_rows(candidate)
        sides = np.add.reduceat(axes[rows] * (errors * roots[rows])[:, np.newaxis], starts)
        duals = duals[0, candidate, reference.rows] - (sides * gains) @ axes[reference.rows].T
        # A training row's residual is alpha times its dual, and a held-out row's is known.
        residuals = np.zeros((len(starts), len(target)))
        residuals[:, reference.rows] = self._alpha(candidate) * duals / roots[reference.rows]
        residuals[starts.searchsorted(np.arange(len(rows)), side="right") - 1, rows] = errors
        return (target - residuals)[:, reference.rows]

    def gcv_residuals(self, target: Floats) -> Floats:
        """Each candidate's residuals over 1 - df / n. Alpha cancels, so 0 gives ridge's limit."""
        if not self.weights.all():
            raise Declined("some weights are 0, and there are more terms than rows")
        residuals = self._duals(target)[0] / np.sqrt(self.weights) * len(target)
        traces = [inverse.gains @ np.square(inverse.axes).sum(axis=0) for inverse in self.whole]
        return residuals / self.by_candidate(traces)[:, np.newaxis]

    def fit(self, candidate: int) -> Floats | None:
        """The coefficients on all rows, if the splits needed that fit anyway."""
        if not self._is_fixed:
            return None
        duals, roots, working = self._last[1][0, candidate], np.sqrt(self.weights), self.working
        blocks = self._roughly_centred(np.arange(working.width - 1))
        sums = np.concatenate([(duals * roots) @ block for block in blocks])
        slopes, row = sums * working.units[1:], self.weights.argmax()
        # One row's residual, which is alpha times its dual, gives the intercept.
        fitted = self._last[0][row] - self._alpha(candidate) * duals[row] / roots[row]
        return np.append(fitted - (working.values[row] - working.shift) @ slopes, slopes)

    def _alpha(self, candidate: int) -> float:
        return np.concatenate([grid.alphas for grid in self.grids])[self._order[candidate]]

    def _duals(self, targets: Floats) -> Floats:
        """The weighted residuals on all rows, over alpha: (targets, candidates, rows)."""
        rows = np.arange(len(self.weights))
        self.whole = self.whole or [inverse for inverse, _ in self._invert(rows, rows[:0])]
        return self._solve(self.whole, targets * np.sqrt(self.weights)[:, np.newaxis])

    def _system(self, duals: Floats, sets: Ints) -> Equations:
        return duals.take(sets.ravel(), axis=2), partial(self._invert_blocks, sets)

    def _invert_blocks(self, sets: Ints) -> Floats:
        """Alpha times (I - H_SS)⁻¹, since I - H is alpha times the inverse on all rows."""
        parts = [inverses_of(inverse.blocks(inverse.axes[sets])) for inverse in self.whole]
        return self.by_candidate(parts) / np.sqrt(self.weights[sets])[..., np.newaxis]

    def _from_fold(self, targets: Floats, split: int) -> Floats:
        """One split's predictions, from its own training rows: (targets, candidates, rows).

        Any reference rows follow the test rows.
        """
        train, test = self.job.splits.train(split), self.job.splits.test(split)
        if self.job.reference and split in self.job.reference:
            test = np.concatenate([test, self.job.reference.rows])
        weights = self.weights[train]
        means = weights @ targets[train] / weights.sum()
        sides = (targets[train] - means) * np.sqrt(weights)[:, np.newaxis]
        inverses = self._folds.get_or_make(split, self._invert, train, test)
        parts = [inverse.solve(sides) @ cross for inverse, cross in inverses]
        return self.by_candidate(parts, axis=1) + means[:, np.newaxis, np.newaxis]

    def _invert(self, train: Ints, test: Ints) -> list[tuple[Inverse, Floats]]:
        """Each grid's inverse on the training rows, and their inner products with the test's."""
        kernels, found = {}, []
        constant = np.sqrt(self.weights[train] / self.weights[train].sum())
        for grid in self.grids:
            if grid.steps not in kernels:
                kernels[grid.steps] = self._kernels(grid, train, test)
            kernel, cross = kernels[grid.steps]
            # Centring makes the kernel singular along the constant. Add that direction so that it
            # can be inverted, and project it out afterwards.
            level = kernel.diagonal().mean()
            filled = np.outer(constant, constant * level)
            filled += kernel
            filled.flat[:: len(train) + 1] += level * (constant == 0)
            inverse = invert(filled, np.ones(len(train)), grid.alphas, filled.diagonal())
            inverse.axes -= np.outer(constant, constant @ inverse.axes)
            if grid.steps.tolerance:
                bound = kernel.trace() * np.square(inverse.axes).sum()
                inverse.limit(0.5 / max(grid.steps.tolerance, 1e-10) ** 2 / bound)
            found.append((inverse, cross))
        return found

    def _kernels(self, grid: AlphaGrid, train: Ints, test: Ints) -> tuple[Floats, Floats]:
        """Inner products of the weighted training rows with themselves and with the test rows."""
        weights, columns = self.job.data.design.weights, grid.used[1:] - 1
        is_plain = self._is_fixed and weights is None
        rows = train if is_plain else np.concatenate([train, np.setdiff1d(test, train)])
        blocks = self._roughly_centred(columns) if is_plain else self._centred(grid, rows, train)
        products = (block @ block.T for block in blocks)
        kernel = reduce(iadd, products) if len(columns) else np.zeros((len(rows), len(rows)))
        if is_plain:  # the rest of the means comes off the products
            means = kernel.mean(axis=0)
            kernel -= means
            kernel -= (means - means.mean())[:, np.newaxis]
        places = np.empty(len(self.weights), dtype=int)
        places[rows] = np.arange(len(rows))
        square, cross = kernel[: len(train), : len(train)], kernel[: len(train), places[test]]
        if weights is None:
            return square, cross
        roots = np.sqrt(weights[train])[:, np.newaxis]
        return roots * square * roots.T, roots * cross

    def _roughly_centred(self, columns: Ints) -> Iterator[Floats]:
        """Blocks of these columns in their own units, with means that are small enough."""
        values, at = self.working.values, as_slice(columns)
        shift, units = self.working.shift[at], self.working.units[1:][at]
        spread = np.square(values[:: len(values) // 4 + 1, at] - shift).sum(axis=1).min()
        if shift @ shift <= _MOST_OFFSET * spread and (units == 1).all():
            yield values[:, at]
            return
        for part in self._parts(columns):
            yield self._in_units(values[:, part] - self.working.shift[part], part)

    def _centred(self, grid: AlphaGrid, rows: Ints, train: Ints) -> Iterator[Floats]:
        """Blocks of a grid's columns, centred and scaled as the leading, training rows say."""
        shares = self.weights[train] / self.weights[train].sum()
        # A pipeline's scaler takes no weights.
        is_weighted = grid.steps.products == "powers" or self.job.data.design.weights is None
        scaler_shares = shares if is_weighted else np.full(len(train), 1 / len(train))
        for part in self._parts(grid.used[1:] - 1):
            block = self.working.values[:, part][rows]
            block[len(train) :] -= centre(block[: len(train)], shares)
            if grid.steps.scaling == "none":
                yield self._in_units(block, part)
                continue
            variances = scaler_shares @ np.square(block[: len(train)])
            if scaler_shares is not shares:
                variances -= np.square(scaler_shares @ block[: len(train)])
            block *= 1 / np.sqrt(np.where(variances > 0, variances, 1))
            yield block

    def _parts(self, columns: Ints) -> Iterator[Ints | slice]:
        """Sets of the columns that stay in the cache."""
        size = max(512, _BLOCK_VALUES // len(self.weights))
        return (as_slice(columns[at : at + size]) for at in range(0, len(columns), size))

    def _in_units(self, block: Floats, part: Ints | slice) -> Floats:
        units = self.working.units[1:][part]
        return block if (units == 1).all() else np.multiply(block, units, out=block)
